"""The model card, and the examples in it that `verify` may run."""

import re
from collections.abc import Mapping
from typing import Any

from .markup import code_span
from .model import PackedModel, card_examples
from .sources import Source

README = "README.md"
PLACEHOLDER = "path/to/this/bundle"
_MOST_CONTROLS = 32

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
    """`stock` says whether the bundle has a `tokenizer.json`."""

    def block(example: str) -> str:
        return f'```python\nrepo = "{repo_id or PLACEHOLDER}"\n\n{example}```'

    tags = "".join(f"- {tag}\n" for tag in ("tokenizer", "tokenbundle", source.family))
    task = "pipeline_tag: text-generation\n" if model else ""
    needs = "It needs transformers 4.57 or later" + (" and `sentencepiece`." if source.family == "spiece" else ".")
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
    return "\n\n".join(paragraphs) + "\n"


def _control_tokens(control_ids: Mapping[str, int]) -> str:
    listed = [f"{code_span(name)} {i}" for name, i in list(control_ids.items())[:_MOST_CONTROLS]]
    more = " and more" if len(control_ids) > _MOST_CONTROLS else ""
    return f"Control tokens: {', '.join(listed) or 'none'}{more}."


def examples_in(readme: str, *, with_model: bool) -> list[str]:
    """Those of our own examples that a card holds, without the line that sets `repo`."""
    known = [LOAD_EXAMPLE, CHAT_EXAMPLE, *(card_examples() if with_model else ())]
    return [code for code in known if f'"\n\n{code}```' in readme]


def with_repo(card: str, repo_id: str) -> str:
    return re.sub(r'(?m)^(```python\nrepo = )"[^"\n]*"$', rf'\1"{repo_id}"', card)
