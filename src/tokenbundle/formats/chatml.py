"""The response template of the built-in `chatml`, with which transformers reads a reply's tool calls."""

import functools
from typing import Any

from .template_file import read_template

_chatml = functools.cache(lambda: read_template("chatml").strip())


def is_chatml(template: object) -> bool:
    return isinstance(template, str) and template.strip() == _chatml()


def chatml_response(eos_token: str | None) -> dict[str, Any]:
    calls = {"open_pattern": r"\n?<tool_call>", "close": "</tool_call>", "content": "json", "repeats": True}
    ends = sorted({"<|im_end|>", eos_token or "<|im_end|>"})
    return {
        "defaults": {"role": "assistant", "content": ""},
        "start_anchor": "<|im_start|>assistant\n",
        "fields": {
            "tool_calls": calls | {"transform": {"type": "function", "function": "{content}"}},
            "content": {"close": ends, "content_args": {"strip": False}, "repeats": True, "join": ""},
        },
    }


def response_for(template: str, eos_token: str | None, present: Any) -> Any:
    """The response template of a tokenizer that is given this chat template. That of `chatml` goes when it does."""
    if is_chatml(template):
        return chatml_response(eos_token)
    return None if present == chatml_response(eos_token) else present
