"""The model card. It introduces what is published, shows one example of its job, and says what is checked."""

import json
import re
import shlex
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from ..bundle.manifest import Manifest
from ..bundle.names import GGUF, STOCK_FILE
from ..errors import BundleError
from ..families import Source, frame_of
from ..families.chats.templates import template_facts
from ..markup import code_span, plain_markdown
from ..report import VerifyReport, named
from .card_examples import CHAT, COMPLETION, ENCODING, IMAGE_CHAT, MASKING, Task, example, text_in
from .card_merging import REVISION
from .card_models import ModelSection

PLACEHOLDER = "path/to/this/bundle"
_MOST_CONTROLS = 32
_REPO_ID = re.compile(r"\w[\w.-]{0,95}(/\w[\w.-]{0,95})?", re.ASCII)
# The Hub's ids of the licences that their first lines tell.
_LICENCE_STARTS = {"apache-2.0": r"\s*Apache License\s+Version 2\.0", "mit": r"\s*(The )?MIT License"}


@dataclass(frozen=True)
class Address:
    """Where readers will find a bundle. `branch` is None for the one that they get without asking."""

    repo_id: str
    branch: str | None = None


@dataclass(frozen=True)
class CardOptions:
    license: str | None = None
    description: str | None = None
    base_model: str | None = None

    def __post_init__(self) -> None:
        if self.license is not None:
            if not re.fullmatch(r"[a-zA-Z][\w.+-]{0,63}", self.license, re.ASCII):
                remedy = "give the Hub's id for it, such as mit or apache-2.0."
                raise BundleError("not a licence's id", remedy, place=f"--license {self.license!r}")
            object.__setattr__(self, "license", self.license.lower())
        if self.base_model is not None:
            object.__setattr__(self, "base_model", self.base_model.removeprefix("hf://"))
            if not _REPO_ID.fullmatch(self.base_model):
                raise BundleError("not a repo's id", "give owner/name.", place=f"--base-model {self.base_model!r}")

    @staticmethod
    def of_manifest(manifest: Manifest | None) -> "CardOptions":
        recorded = (manifest and manifest.options) or {}
        return CardOptions(recorded.get("license"), recorded.get("description"), recorded.get("base_model"))

    def over(self, earlier: "CardOptions") -> "CardOptions":
        """An empty description takes the earlier one away."""
        description = earlier.description if self.description is None else self.description
        return CardOptions(self.license or earlier.license, description, self.base_model or earlier.base_model)


@dataclass(frozen=True)
class CardSubject:
    """What a card is about."""

    source: Source
    manifest: Manifest
    address: Address | None = None
    model: ModelSection | None = None
    licence_text: str = ""  # the start of the model's LICENSE file
    gguf: VerifyReport | None = None  # the checks of a GGUF file that was written for this bundle

    @property
    def resized(self) -> dict[str, Any]:
        record = (self.manifest.training or {}).get("resized")
        return record if isinstance(record, dict) else {}

    @property
    def base(self) -> str | None:
        """The repo of the model that this one was made from."""
        resized = str(self.resized.get("base")) if self.resized.get("base_is_repo") else None
        base = CardOptions.of_manifest(self.manifest).base_model or resized or (self.model.base if self.model else None)
        return None if self.address and base == self.address.repo_id else base

    @property
    def trust(self) -> bool | None:
        """What the examples pass as `trust_remote_code`. None if nothing asks for it."""
        of_model = self.model.has_code if self.model else None
        return of_model if of_model is not None else bool(self.source.family.auto_name) or None


def _metadata(about: CardSubject) -> str:
    model, family = about.model, about.source.family
    library = "peft" if model and model.is_adapter else "transformers"
    tags = ["tokenbundle", *["gguf"] * (GGUF in about.manifest.files)] if model else ["tokenizer", "tokenbundle"]
    entries = {
        "base_model": about.base,
        "library_name": "sentence-transformers" if model and model.task.is_of_sentence_transformers else library,
        "license": next((name for name, start in _LICENCE_STARTS.items() if re.match(start, about.licence_text)), None),
        "pipeline_tag": model and model.task.pipeline_tag,
        "tags": tags + [family.name] * bool(family.auto_name and not model),
    }
    return f"---\n{yaml.safe_dump({key: value for key, value in entries.items() if value})}---"


def _introduction(about: CardSubject) -> Iterator[str]:
    source, model, size = about.source, about.model, len(about.source.tokenizer)
    title = model.task.noun.capitalize() if model else source.title
    yield f"# {code_span(about.address.repo_id) if about.address else title}"
    if model:
        based = f" It is based on {code_span(about.base)}." if about.base and not about.resized else ""
        yield f"A {' '.join(filter(None, (model.task.noun, model.network)))}.{based}"
    else:
        yield f"A tokenizer of {size:,} ids ({source.title})."
    if record := about.resized:
        text, old_size = f"It was made from {code_span(str(record.get('base')))}", record.get("base_vocab_size")
        if type(old_size) is int and old_size < size:
            text += f" with `tokenbundle extend`. The first {old_size:,} ids are those of that base."
        else:
            text += " with `tokenbundle trim`. `id_map.json` lists the id that each token has in that base."
        yield text + " When it was made, the model needed more training." * bool(record.get("needs_training"))


def _example(about: CardSubject, task: Task) -> str:
    model, address, reference = about.model, about.address, about.source.reference
    text = text_in(task) or ""
    code = example(
        task,
        trust=about.trust,
        is_adapter=bool(model and model.is_adapter),
        keeps_dtype=bool(model and model.is_saved),
        # A small vocabulary may lack the letters of the usual text.
        text=text if task is not ENCODING and reference.accepted(text) == text else reference.example,
    )
    revision = f", revision={json.dumps(address.branch, ensure_ascii=False)}" if address and address.branch else ""
    repo = address.repo_id if address else PLACEHOLDER
    return f'```python\nrepo = "{repo}"\n\n{REVISION.sub(lambda _: revision, code)}```'


def _needs(about: CardSubject) -> str:
    version = "5" if about.manifest.model and about.manifest.model.get("stock") else "4.57"
    packages = (*about.source.family.packages, *(about.model.packages if about.model else ()))
    text = f"It needs transformers {version} or later" + "".join(f" and `{package}`" for package in packages) + "."
    if about.trust:
        text += " `trust_remote_code=True` runs the Python files of this repo."
    if about.trust and not about.model and STOCK_FILE in about.manifest.files:
        text += " Without it, plain text gets the same ids from `tokenizer.json`."
    return text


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


def _about_chats(source: Source) -> str:
    if not source.family.auto_name:
        return "A marker that someone types in a message becomes its token, so take markers out of what users type."
    text_stays = "a marker that someone types in a message stays text"
    if source.reference.chat:
        about = f"Chats get the ids and the mask of nanochat's training code, and {text_stays}."
    else:
        about = f"An assistant mask needs no tags in the template, and {text_stays}."
    return (
        f"{about} That holds only where the tokenizer's `apply_chat_template` gives the ids. A processor, or a server "
        "such as vLLM without tokenbundle's plugin, encodes the chat's text, and there a typed marker is not guarded."
    )


def _usage(about: CardSubject) -> Iterator[str]:
    source, task = about.source, about.model.task if about.model else ENCODING
    yield from ("## Usage", _example(about, task), _needs(about))
    if task in (ENCODING, COMPLETION, CHAT):
        yield from _frame_advice(source)
    if task in (CHAT, IMAGE_CHAT):
        yield _about_chats(source)
    elif task is ENCODING and source.tokenizer.chat_template:
        yield from ("## Chat", _about_chats(source))
        if source.family.auto_name and template_facts(source).takes_plain_chats:
            yield _example(about, MASKING)


def gguf_section(about: CardSubject) -> str:
    """It is empty if the bundle has no such file."""
    if GGUF not in about.manifest.files or not (address := about.address):
        return ""
    program = "llama-cli" if about.model and about.model.task is CHAT else "llama-completion -no-cnv"
    prompt = "" if program == "llama-cli" else f' -n 32 -p "{text_in(COMPLETION)}"'
    branch = f" --revision {shlex.quote(address.branch)}" if address.branch else ""
    download = f"hf download {address.repo_id} {GGUF}{branch} --local-dir ."
    text = f"## llama.cpp\n\n```sh\n{download}\n{program} -m {GGUF}{prompt}\n```"
    if not (checks := about.gguf):
        return text
    if not checks.ok:
        parts = dict.fromkeys(str(finding.part or "ids") for finding in checks.findings if not finding.warning)
        return (
            f"{text}\n\n**llama.cpp gives some texts other ids than training did.** It differs in: {', '.join(parts)}."
        )
    but = f", but for {' and '.join(checks.not_covered)}" if checks.not_covered else ""
    return f"{text}\n\nThe file's tokenizer was compared with this repo's, and gives the same ids{but}."


def _tokenizer_section(about: CardSubject) -> Iterator[str]:
    source, training = about.source, about.manifest.training
    control_ids = {token.content: i for i, token in sorted(source.reference.all_added().items()) if token.special}
    yield "## Tokenizer"
    if about.model:
        yield f"It has {len(source.tokenizer):,} ids ({source.title})."
    yield from (_control_tokens(control_ids), *source.notes)
    if training and training.get("description"):
        yield f"Trained on: {code_span(str(training['description']))}"


def _checks_section(about: CardSubject) -> Iterator[str]:
    """A card is written before its bundle is checked, so it names only what every upload must pass."""
    reference, model = about.source.reference, about.model
    passed = [
        f"Loaded in a new process, the tokenizer gives its source's ids, according to {named(reference.library)}."
    ]
    if reference.chat and (not model or model.task is CHAT):
        passed.append("Chats get the ids and the masks of nanochat's training code.")
    passed.append("The tokenizer gives the same ids after `save_pretrained` and another load.")
    if model and model.is_saved:
        passed.append("The weights are the files that were saved, byte for byte.")
    elif model:
        passed.append("The model loads, and gives the logits that were recorded when it was packed.")
    yield "## Verification"
    yield "`tokenbundle upload` publishes a repo only if it passes these checks:"
    yield "\n".join(f"- {line}" for line in passed)
    yield (
        "`tokenbundle.json` holds the hash of each file, and probe texts with their ids. `tokenbundle verify` checks a "
        "download against them."
    )


def model_card(about: CardSubject) -> str:
    details = ["## Model", about.model.details] if about.model and about.model.details else []
    paragraphs = [_metadata(about), *_introduction(about), *_usage(about), gguf_section(about), *details]
    paragraphs += [*_tokenizer_section(about), *_checks_section(about)]
    card = "\n\n".join(filter(None, paragraphs)) + "\n"
    return with_card_options(card.encode(), CardOptions.of_manifest(about.manifest)).decode()


def with_card_options(card: bytes, options: CardOptions) -> bytes:
    """Sets the licence and the base in a card's metadata, and puts the description under its title. All else stays."""
    parts = re.fullmatch(rb"(?s)((?:\xef\xbb\xbf)?---\r?\n)(.*?\n)??(---[ \t]*(?:\r?\n|\Z))(\s*# [^\n]*\n)?(.*)", card)
    start, metadata, end, title, body = parts.groups(b"") if parts else (b"---\n", b"", b"---\n", b"", card)
    for key, value in (("base_model", options.base_model), ("license", options.license)):
        if value:
            others = re.sub(rb"(?m)^%s[ \t]*:.*\n(?:[ \t-].*\n)*" % key.encode(), b"", metadata)
            metadata = yaml.safe_dump({key: value}).encode() + others
    if options.description and (paragraph := b"\n%s\n" % plain_markdown(options.description).encode()) not in body:
        body = paragraph + (b"" if body.startswith((b"\n", b"\r")) else b"\n") + body
    return card if options == CardOptions() else b"".join((start, metadata, end, title, body))


def _control_tokens(control_ids: Mapping[str, int]) -> str:
    listed = [f"{code_span(name)} {i}" for name, i in list(control_ids.items())[:_MOST_CONTROLS]]
    more = " and more" if len(control_ids) > _MOST_CONTROLS else ""
    return f"Control tokens: {', '.join(listed) or 'none'}{more}."
