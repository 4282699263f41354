"""What a card says of a bundle's model: what it is for, and how it is loaded."""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from ..bundle.model_classes import ARCHITECTURES
from ..bundle.names import ADAPTER_CONFIG, CONFIG, GENERATION_CONFIG, MODULES, PROCESSOR_CONFIGS, PROCESSOR_TEMPLATE
from ..families import Source
from ..families.chats.templates import end_of_reply
from ..formats.failures import Failure, attempt
from ..markup import code_span
from ..models.adapters import BASE_KEY, base_repo
from . import card_examples as tasks
from .card_examples import Task

_STOPS = ("<|assistant_end|>", "<|bos|>")
_BY_CLASS = {
    "ForCausalLM": tasks.COMPLETION,
    "LMHeadModel": tasks.COMPLETION,
    "ForSequenceClassification": tasks.TEXT_CLASSES,
    "ForTokenClassification": tasks.TOKEN_CLASSES,
    "ForMaskedLM": tasks.FILLING,
    "ForQuestionAnswering": tasks.ANSWERING,
    "ForCTC": tasks.TRANSCRIBING_BY_FRAMES,
}
_BY_ADAPTER = {
    "CAUSAL_LM": tasks.COMPLETION,
    "SEQ_2_SEQ_LM": tasks.TEXT_TO_TEXT,
    "SEQ_CLS": tasks.TEXT_CLASSES,
    "TOKEN_CLS": tasks.TOKEN_CLASSES,
    "QUESTION_ANS": tasks.ANSWERING,
    "FEATURE_EXTRACTION": tasks.FEATURES,
}
_BY_EMBEDDER = {"SparseEncoder": tasks.SPARSE_EMBEDDING, "CrossEncoder": tasks.RANKING}


@dataclass(frozen=True)
class ModelSection:
    task: Task
    network: str  # for the card's first sentence, which it follows
    details: str = ""  # paragraphs for a section of their own
    has_code: bool | None = None  # False if trust must be refused, and None if it is not asked for
    is_adapter: bool = False  # with no base in the repo
    is_saved: bool = False  # by transformers, and not converted by us
    base: str | None = None
    packages: tuple[str, ...] = ()  # what readers need besides transformers


def language_task(source: Source, *, may_chat: bool) -> Task:
    """A model chats only if its tokenizer can."""
    chat = [{"role": "user", "content": tasks.QUESTION}]
    can_chat = may_chat and source.tokenizer.chat_template
    if can_chat and not isinstance(attempt(source.tokenizer.apply_chat_template, chat), Failure):
        return tasks.CHAT
    return tasks.COMPLETION


def checkpoint_section(source: Source, record: Mapping[str, Any], table: str | None) -> ModelSection:
    """For a nanochat model, with the table of its figures."""
    stops = " or ".join(f"`{name}`" for name in _STOPS if name in source.reference.control_ids)
    sampling = "by default samples at temperature 0.6 from the 50 likeliest tokens."
    generation = f"Generation stops at {stops}, and {sampling}" if stops else f"Generation {sampling}"
    task = language_task(source, may_chat=record.get("stage") != "base")
    details = f"{table.strip()}\n\n{generation}" if table else generation
    return ModelSection(task, "with nanochat's network", details, has_code=not record.get("stock"))


def _architecture(config: Mapping[str, Any]) -> str:
    names = config.get("architectures")
    if not (isinstance(names, list) and names):
        return str(config.get("model_type", "model"))
    return str(names[-1] if names == ARCHITECTURES else names[0])


def _task_of(config: Mapping[str, Any], source: Source, files: Collection[str]) -> Task:
    name, has_processor = _architecture(config), any(each in files for each in PROCESSOR_CONFIGS)
    generates = name.endswith("ForConditionalGeneration")
    if has_processor and "vision_config" in config:
        if name in ("CLIPModel", "SiglipModel"):
            return tasks.IMAGE_MATCHING
        chats = source.tokenizer.chat_template or PROCESSOR_TEMPLATE in files
        return tasks.LOADING if not generates else tasks.IMAGE_CHAT if chats else tasks.IMAGE_COMPLETION
    if "sentence_transformers" in config or "sbert_ce_default_activation_function" in config:
        return tasks.RANKING
    if task := next((task for ending, task in _BY_CLASS.items() if name.endswith(ending)), None):
        return tasks.FEATURES if task is tasks.FILLING and not source.tokenizer.mask_token else task
    if config.get("is_encoder_decoder"):
        return tasks.LOADING if not generates else tasks.TRANSCRIBING if has_processor else tasks.TEXT_TO_TEXT
    return tasks.FEATURES if name.endswith("Model") and not has_processor else tasks.LOADING


def _ends_its_turn(source: Source, configs: Collection[Mapping[str, Any]]) -> bool:
    """Many base models come with a template. A model that was tuned to chat also stops where a reply ends."""
    stated = (config.get("eos_token_id") for config in configs)
    stops = [i for ids in stated for i in (ids if isinstance(ids, list) else [ids])]
    return end_of_reply(source.tokenizer) in (None, source.tokenizer.eos_token_id, *stops)


def saved_model_section(source: Source, files: Collection[str], read: Callable[[str], dict[str, Any]]) -> ModelSection:
    """`read` gives the content of one of the model's JSON files."""
    config, generation, adapter, embedder = (
        read(name) if name in files else {}
        for name in (CONFIG, GENERATION_CONFIG, ADAPTER_CONFIG, "config_sentence_transformers.json")
    )
    own_classes, is_adapter = config.get("auto_map") or (), bool(adapter) and not config
    if MODULES in files:
        task = _BY_EMBEDDER.get(str(embedder.get("model_type")), tasks.EMBEDDING)
    elif is_adapter:
        task = _BY_ADAPTER.get(str(adapter.get("task_type")), tasks.LOADING)
    else:
        task = _task_of(config, source, files)
        if any(name.startswith("AutoModel") for name in own_classes) and task.loader not in own_classes:
            task = tasks.COMPLETION if tasks.COMPLETION.loader in own_classes else tasks.LOADING
    if task is tasks.COMPLETION:
        task = language_task(source, may_chat=_ends_its_turn(source, (config, generation)))
    name = _architecture(config)
    base = base_repo(adapter if is_adapter else {BASE_KEY: config.get("_name_or_path")})
    return ModelSection(
        task,
        "as a PEFT adapter" if is_adapter else f"of the class {code_span(name)}" if config else "",
        "It has a PEFT adapter, which transformers applies only if `peft` is installed." * bool(adapter and config),
        has_code=any(name.endswith(".py") for name in files) or bool(own_classes) or None,
        is_adapter=is_adapter and not task.is_of_sentence_transformers,
        is_saved=True,
        base=base if base and (is_adapter or re.fullmatch("[^/]+/[^/]+", base)) else None,
        packages=("sentence-transformers",) * task.is_of_sentence_transformers + ("peft",) * bool(adapter),
    )
