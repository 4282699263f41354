"""The model card, and the examples in it that `verify` may run."""

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from ..bundle.manifest import Manifest
from ..bundle.model_classes import ARCHITECTURES
from ..bundle.names import MODULES, STOCK_FILE
from ..errors import BundleError
from ..families import Source, frame_of
from ..families.chats.templates import STOCK_CHATS, template_facts
from ..markup import code_span, plain_markdown
from ..models.adapters import base_repo
from ..models.card_examples import card_example, card_examples
from ..probes import GREETING
from .card_merging import REVISION

PLACEHOLDER = "path/to/this/bundle"
_MOST_CONTROLS = 32
_NEEDS, _STOCK_MODEL_NEEDS = "It needs transformers 4.57 or later", "It needs transformers 5 or later"
_STOPS = ("<|assistant_end|>", "<|bos|>")
_PLAIN = re.compile(r"[\w !#-/:-@\[\]^{-~]")
_EXAMPLE_TEXT = re.compile(rf'(?m)^ids = tokenizer\(("(?:{_PLAIN.pattern}|\\U[0-9a-f]{{8}})*")\)')
_PEFT_TASKS = {
    "CAUSAL_LM": "ForCausalLM",
    "SEQ_2_SEQ_LM": "ForSeq2SeqLM",
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
    "FEATURE_EXTRACTION": "ForFeatureExtraction",
}

LOAD_EXAMPLE = """\
from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(repo, trust_remote_code=True)
ids = tokenizer("Hello world")["input_ids"]
print(ids, tokenizer.decode(ids, skip_special_tokens=True))
"""
CHAT_EXAMPLE = """\
from transformers import AutoTokenizer

tokenizer = AutoTokenizer.from_pretrained(repo, trust_remote_code=True)
messages = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "ok"}]
chat = tokenizer.apply_chat_template(messages, return_dict=True, return_assistant_tokens_mask=True)
print(chat["input_ids"], chat["assistant_masks"])
"""


@dataclass(frozen=True)
class Address:
    """Where readers will find a bundle. `branch` is None for the one that they get without asking."""

    repo_id: str
    branch: str | None = None


@dataclass(frozen=True)
class CardOptions:
    license: str | None = None
    description: str | None = None

    def __post_init__(self) -> None:
        if self.license is not None:
            if not re.fullmatch(r"[a-zA-Z][\w.+-]{0,63}", self.license, re.ASCII):
                remedy = "give the Hub's id for it, such as mit or apache-2.0."
                raise BundleError("not a licence's id", remedy, place=f"--license {self.license!r}")
            object.__setattr__(self, "license", self.license.lower())

    @staticmethod
    def of_manifest(manifest: Manifest | None) -> "CardOptions":
        recorded = (manifest and manifest.options) or {}
        return CardOptions(recorded.get("license"), recorded.get("description"))

    def over(self, earlier: "CardOptions") -> "CardOptions":
        """An empty description takes the earlier one away."""
        description = earlier.description if self.description is None else self.description
        return CardOptions(self.license or earlier.license, description)


@dataclass(frozen=True)
class ModelSection:
    text: str
    example: str  # It uses a variable `repo`, which the card sets.
    generates_text: bool


def checkpoint_section(source: Source, record: Mapping[str, Any], table: str | None) -> ModelSection:
    """For a nanochat model, with the table of its figures. The example chats only if the tokenizer can."""
    stops = " or ".join(f"`{name}`" for name in _STOPS if name in source.reference.control_ids)
    sampling = "by default samples at temperature 0.6 from the 50 likeliest tokens."
    generation = f"Generation stops at {stops}, and {sampling}" if stops else f"Generation {sampling}"
    chats = record.get("stage") != "base" and template_facts(source).takes_plain_chats
    example = card_example(chats=chats, stock=bool(record.get("stock")))
    return ModelSection(f"{(table or 'A nanochat model.').strip()}\n\n{generation}", example, True)


def _architecture(config: Mapping[str, Any]) -> str:
    names = config.get("architectures")
    if not (isinstance(names, list) and names):
        return str(config.get("model_type", "model"))
    return str(names[-1] if names == ARCHITECTURES else names[0])


def saved_model_section(
    config: Mapping[str, Any], adapter: Mapping[str, Any] | None, files: Collection[str]
) -> ModelSection:
    trust = ", trust_remote_code=True" if any(name.endswith(".py") for name in files) else ""
    if MODULES in files:
        example = f"from sentence_transformers import SentenceTransformer\n\nmodel = SentenceTransformer(repo{trust})\n"
        return ModelSection("A model of sentence-transformers, as that library saved it.", example, False)
    if adapter is not None and not config:
        task, base = adapter.get("task_type"), base_repo(adapter)
        loader = f"AutoPeftModel{_PEFT_TASKS.get(str(task), '')}"
        example = f'from peft import {loader}\n\nmodel = {loader}.from_pretrained(repo, dtype="auto"{trust})\n'
        return ModelSection(f"A PEFT adapter{f' for {code_span(base)}' if base else ''}.", example, task == "CAUSAL_LM")
    name, has_code = _architecture(config), bool(config.get("auto_map"))
    is_causal = name.endswith(("ForCausalLM", "LMHeadModel"))
    loader = "AutoModelForCausalLM" if is_causal else name
    if loader == name and (has_code or not re.fullmatch("[A-Z][A-Za-z0-9_]*", name)):
        loader = "AutoModel"
    trust = ", trust_remote_code=True" if has_code else ""
    example = f'from transformers import {loader}\n\nmodel = {loader}.from_pretrained(repo, dtype="auto"{trust})\n'
    text = f"A {code_span(name)}, as `save_pretrained` wrote it."
    text += "" if adapter is None else " It has a PEFT adapter, which transformers applies only if `peft` is installed."
    return ModelSection(text, example, is_causal)


def _frame_advice(source: Source) -> list[str]:
    """A paragraph on the markers that a call adds, since other tools may add them a second time."""
    before, behind = source.reference.frame or frame_of(source.tokenizer)
    if not before and not behind:
        return []
    tasks = "every task" if behind else "perplexity tasks"
    return [
        f"A plain call adds {' and '.join(name for name, ids in (('BOS', before), ('EOS', behind)) if ids)}. Pass "
        "`add_special_tokens=False` for text that has its markers, such as a rendered chat, and "
        f"`add_bos_token=False` to lm-eval for {tasks}."
    ]


def _chat_section(source: Source, example: str) -> list[str]:
    if not source.tokenizer.chat_template:
        return []
    text_stays = "a marker that someone types in a message stays text"
    if source.reference.chat:
        exact = "chats get the ids and the mask of nanochat's training code"
        about = f"With `trust_remote_code=True`, {exact}, and {text_stays}."
    elif source.family.auto_name:
        about = f"With `trust_remote_code=True`, {text_stays}, and an assistant mask needs no tags in the template."
    else:
        about = f"{STOCK_CHATS} `AutoTokenizer` turns a marker that someone types in a message into its token."
    if source.reference.chat or source.family.auto_name:
        about += (
            " That holds only where the tokenizer's `apply_chat_template` gives the ids. A processor, or a server such"
            " as vLLM without tokenbundle's plugin, encodes the chat's text, and there a typed marker is not guarded."
        )
    has_example = source.family.auto_name and template_facts(source).takes_plain_chats
    return ["## Chat", about, *([example] if has_example else [])]


def _quoted(text: str) -> str:
    """A Python literal, with nothing in it that could end a block of Markdown."""
    return '"' + "".join(char if _PLAIN.fullmatch(char) else f"\\U{ord(char):08x}" for char in text) + '"'


def _base_model(training: Mapping[str, Any] | None, size: int) -> tuple[str, list[str]]:
    """The metadata and the paragraphs for a bundle that `extend` or `trim` made."""
    if not isinstance(record := (training or {}).get("resized"), dict):
        return "", []
    base, old_size = str(record.get("base")), record.get("base_vocab_size")
    text = f"It was made from {code_span(base)}"
    if type(old_size) is int and old_size < size:
        text += f" with `tokenbundle extend`. The first {old_size:,} ids are those of that base."
    else:
        text += " with `tokenbundle trim`. `id_map.json` lists the id that each token has in that base."
    text += " When it was made, the model needed more training." if record.get("needs_training") else ""
    return yaml.safe_dump({"base_model": base}) if record.get("base_is_repo") else "", [text]


def model_card(source: Source, address: Address | None, *, model: ModelSection | None, manifest: Manifest) -> str:
    repo_id, training = address.repo_id if address else None, manifest.training

    def block(example: str) -> str:
        revision = f"revision={json.dumps(address.branch, ensure_ascii=False)}, " if address and address.branch else ""
        return f'```python\nrepo = "{repo_id or PLACEHOLDER}"\n\n{REVISION.sub(lambda _: revision, example)}```'

    tags = "".join(f"- {tag}\n" for tag in ("tokenizer", "tokenbundle", source.family.name))
    task = "pipeline_tag: text-generation\n" if model and model.generates_text else ""
    needs = _STOCK_MODEL_NEEDS if manifest.model and manifest.model.get("stock") else _NEEDS
    needs += "".join(f" and `{package}`" for package in source.family.packages) + "."
    if not source.family.auto_name:
        needs += " The tokenizer has no remote code, so `trust_remote_code` can be left out."
    elif STOCK_FILE in manifest.files:
        needs += " Plain text gets the same ids with no remote code, from `tokenizer.json`."
    base_metadata, about_base = _base_model(training, len(source.tokenizer))
    paragraphs = [
        f"---\n{base_metadata}library_name: transformers\n{task}tags:\n{tags}---",
        f"# {code_span(repo_id) if repo_id else source.title}",
        f"A tokenizer of {len(source.tokenizer):,} ids ({source.title}){', with its model' if model else ''}.",
        *about_base,
        block(LOAD_EXAMPLE.replace(json.dumps(GREETING), _quoted(source.reference.example))),
        needs,
        *_frame_advice(source),
    ]
    paragraphs += _chat_section(source, block(CHAT_EXAMPLE))
    if model:
        paragraphs += ["## Model", model.text, block(model.example)]
    control_ids = {token.content: i for i, token in sorted(source.reference.all_added().items()) if token.special}
    paragraphs += ["## Tokenizer", _control_tokens(control_ids), *source.notes]
    if training and training.get("description"):
        paragraphs.append(f"Trained on: {code_span(str(training['description']))}")
    paragraphs.append(
        "`tokenbundle.json` holds the hash of each file, and probe texts with the ids from "
        f"{source.reference.library}. `tokenbundle verify` checks a download against them."
    )
    card = "\n\n".join(paragraphs) + "\n"
    return with_card_options(card.encode(), CardOptions.of_manifest(manifest)).decode()


def with_card_options(card: bytes, options: CardOptions) -> bytes:
    """Sets the licence in a card's metadata, and puts the description under its title. All else stays."""
    parts = re.fullmatch(rb"(?s)((?:\xef\xbb\xbf)?---\r?\n)(.*?\n)??(---[ \t]*(?:\r?\n|\Z))(\s*# [^\n]*\n)?(.*)", card)
    start, metadata, end, title, body = parts.groups(b"") if parts else (b"---\n", b"", b"---\n", b"", card)
    if options.license:
        others = re.sub(rb"(?m)^license[ \t]*:.*\n(?:[ \t-].*\n)*", b"", metadata)
        metadata = yaml.safe_dump({"license": options.license}).encode() + others
    if options.description and (paragraph := b"\n%s\n" % plain_markdown(options.description).encode()) not in body:
        body = paragraph + (b"" if body.startswith((b"\n", b"\r")) else b"\n") + body
    return card if options == CardOptions() else b"".join((start, metadata, end, title, body))


def _control_tokens(control_ids: Mapping[str, int]) -> str:
    listed = [f"{code_span(name)} {i}" for name, i in list(control_ids.items())[:_MOST_CONTROLS]]
    more = " and more" if len(control_ids) > _MOST_CONTROLS else ""
    return f"Control tokens: {', '.join(listed) or 'none'}{more}."


def examples_in(readme: str, *, with_model: bool) -> list[str]:
    """Those of our own examples that a card holds, without the line that sets `repo`."""
    loading = (LOAD_EXAMPLE.replace(json.dumps(GREETING), text) for text in _EXAMPLE_TEXT.findall(readme)[:1])
    known = [*loading, CHAT_EXAMPLE, *(card_examples() if with_model else ())]
    readme = REVISION.sub("", readme)
    return [code for code in known if f'"\n\n{code}```' in readme]
