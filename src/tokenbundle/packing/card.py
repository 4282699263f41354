"""The model card, and the examples in it that `verify` may run."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ..bundle.manifest import Manifest
from ..families import Source
from ..markup import code_span
from ..models import PackedModel, card_examples

PLACEHOLDER = "path/to/this/bundle"
_MOST_CONTROLS = 32
_NEEDS, _STOCK_MODEL_NEEDS = "It needs transformers 4.57 or later", "It needs transformers 5 or later"
_REVISION = re.compile(r'(?<=from_pretrained\(repo, )(revision="(\\.|[^"\\\n])*", )?')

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


def model_card(
    source: Source, address: Address | None, *, stock: bool, model: PackedModel | None, manifest: Manifest
) -> str:
    """`stock` says whether the bundle has a `tokenizer.json`."""
    repo_id, training = address.repo_id if address else None, manifest.training

    def block(example: str) -> str:
        return f'```python\nrepo = "{PLACEHOLDER}"\n\n{example}```'

    tags = "".join(f"- {tag}\n" for tag in ("tokenizer", "tokenbundle", source.family.name))
    task = "pipeline_tag: text-generation\n" if model else ""
    needs = _NEEDS + "".join(f" and `{package}`" for package in source.family.packages) + "."
    if stock:
        needs += " Plain text gets the same ids with no remote code, from `tokenizer.json`."
    paragraphs = [
        f"---\nlibrary_name: transformers\n{task}tags:\n{tags}---",
        f"# {code_span(repo_id) if repo_id else source.title}",
        f"A tokenizer of {len(source.tokenizer):,} ids ({source.title}){', with its model' if model else ''}.",
        block(LOAD_EXAMPLE),
        needs,
    ]
    if source.reference.chat:
        paragraphs += [
            "## Chat",
            "With `trust_remote_code=True`, chats get the ids and the mask of nanochat's training code, and a marker "
            "that someone types in a message stays text.",
            block(CHAT_EXAMPLE),
        ]
    if model:
        paragraphs += [model.card.strip(), block(model.example)]
    paragraphs += ["## Tokenizer", _control_tokens(source.reference.control_ids), *source.notes]
    if training and training.get("description"):
        paragraphs.append(f"Trained on: {code_span(str(training['description']))}")
    paragraphs.append(
        "`tokenbundle.json` holds the hash of each file, and probe texts with the ids from "
        f"{source.reference.library}. `tokenbundle verify` checks a download against them."
    )
    return readdressed("\n\n".join(paragraphs) + "\n", address, manifest.model)


def _control_tokens(control_ids: Mapping[str, int]) -> str:
    listed = [f"{code_span(name)} {i}" for name, i in list(control_ids.items())[:_MOST_CONTROLS]]
    more = " and more" if len(control_ids) > _MOST_CONTROLS else ""
    return f"Control tokens: {', '.join(listed) or 'none'}{more}."


def examples_in(readme: str, *, with_model: bool) -> list[str]:
    """Those of our own examples that a card holds, without the line that sets `repo`."""
    known = [LOAD_EXAMPLE, CHAT_EXAMPLE, *(card_examples() if with_model else ())]
    readme = _REVISION.sub("", readme)
    return [code for code in known if f'"\n\n{code}```' in readme]


def readdressed(card: str, address: Address | None, model: Mapping[str, Any] | None) -> str:
    """A generated card, made true of this address and of the model with this record in the manifest."""
    if model and model.get("stock"):
        card = card.replace(f"\n{_NEEDS}", f"\n{_STOCK_MODEL_NEEDS}")
    if not address:
        return card
    card = re.sub(r"(?m)^# `.*`$", f"# {code_span(address.repo_id)}", card, count=1)
    card = re.sub(r'(?m)^(```python\nrepo = )"[^"\n]*"$', rf'\1"{address.repo_id}"', card)
    revision = f"revision={json.dumps(address.branch, ensure_ascii=False)}, " if address.branch else ""
    return _REVISION.sub(lambda _: revision, card)
