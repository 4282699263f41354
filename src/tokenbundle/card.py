"""The model card, and the examples in it that `verify` may run."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from .markup import code_span
from .model import PackedModel
from .sources import Source

PLACEHOLDER = "path/to/this/bundle"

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


def model_card(
    source: Source, repo_id: str | None, *, stock: bool, model: PackedModel | None, training: Mapping[str, Any] | None
) -> str:
    def block(example: str) -> str:
        return f'```python\nrepo = "{repo_id or PLACEHOLDER}"\n\n{example.rstrip()}\n```'

    tags = "".join(f"- {tag}\n" for tag in ("tokenizer", "tokenbundle", source.family))
    task = "pipeline_tag: text-generation\n" if model else ""
    controls = [code_span(name) + f" {i}" for name, i in source.reference.control_ids.items()]
    paragraphs = [
        f"---\nlibrary_name: transformers\n{task}tags:\n{tags}---",
        f"# {code_span(repo_id) if repo_id else source.title}",
        f"A tokenizer of {len(source.tokenizer):,} ids ({source.title}){', with its model' if model else ''}.",
        block(LOAD_EXAMPLE),
        "It needs transformers 4.57 or later"
        + (" and `sentencepiece`. " if source.family == "spiece" else ". ")
        + ("Plain text gets the same ids with no remote code, from `tokenizer.json`." if stock else ""),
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
    paragraphs += ["## Tokenizer", f"Control tokens: {', '.join(controls[:32])}{' and more' * (len(controls) > 32)}."]
    paragraphs += source.notes
    if training and training.get("description"):
        paragraphs.append(f"Trained on: {code_span(str(training['description']))}")
    paragraphs.append(
        f"`tokenbundle.json` holds the hash of each file, and probe texts with the ids from {source.reference.library}. "
        "`tokenbundle verify` checks a download against them."
    )
    return "\n\n".join(paragraph.rstrip() for paragraph in paragraphs) + "\n"


def examples_in(readme: str) -> Iterator[str]:
    """The code of each example in a card that has the form of ours, without the line that sets `repo`."""
    return (found[1] for found in re.finditer(r'(?ms)^```python\nrepo = "[^"\n]*"\n\n(.*?)^```$', readme))


def with_repo(card: str, repo_id: str) -> str:
    return re.sub(r'(?m)^(```python\nrepo = )"[^"\n]*"$', rf'\1"{repo_id}"', card)
