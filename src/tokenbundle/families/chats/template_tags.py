"""Gives a chat template real `{% generation %}` tags, which TRL and transformers' own classes need for a mask.

The template's loop over the messages stays as it is. Each turn that it writes is caught, and the assistant's is written
out again with tags behind its header, so the text cannot change. The result is kept only if it gives, on chats of
several shapes, the masks that our classes find without tags.

A template that takes tools is left alone. TRL knows many of those by their exact text, and has tagged twins of them.
"""

import functools
import re
import warnings
from collections.abc import Iterator
from typing import Any

_LOOP_TAG = re.compile(r"(\{%[-+]?)\s*(?:for\s+(\w+)\s.*?|for\s.*?|(endfor)\s*)([-+]?%\})", re.DOTALL)
_LEFT_ALONE = re.compile(r"\{%[-+]?\s*(generation|continue|break)\b|\btools\b|\btool_calls\b|\bwhole_turn\b")
_OPENING = "{% set whole_turn "
_CLOSING = (
    " endset %}{% if NAME['role'] == 'assistant' %}{{ whole_turn[:SIZE] }}{% generation %}{{ whole_turn[SIZE:] }}"
    "{% endgeneration %}{% else %}{{ whole_turn }}{% endif %}"
)
_ADDED = re.compile(
    re.escape(_OPENING) + r"[-+]?%\}|\{%[-+]?" + re.escape(_CLOSING).replace("NAME", r"\w+").replace("SIZE", r"\d+")
)
_SHAPES = ("ua", "uaua", "uauau", "suaua", "aua", "uaau")
_ROLES = {"s": "system", "u": "user", "a": "assistant"}
_TEXTS = ("Hi there", " Fine.\n", "<think>\nwhy\n</think>\n\nSo", "", "2")


def without_added_tags(template: str) -> str:
    return _ADDED.sub("", template)


def _candidates(template: str, header_sizes: set[int]) -> Iterator[str]:
    """The template with tags in each of its outermost loops in turn. White space is trimmed where it was before."""
    open_loops = []
    for tag in _LOOP_TAG.finditer(template):
        if not tag[3]:
            open_loops.append(tag)
        elif open_loops and (loop := open_loops.pop())[2] and not open_loops:
            for size in sorted(header_sizes, reverse=True):
                closing = tag[1] + _CLOSING.replace("NAME", loop[2]).replace("SIZE", str(size))
                body = template[loop.end() : tag.start()]
                yield template[: loop.end()] + _OPENING + loop[4] + body + closing + template[tag.start() :]


def _outcomes(tokenizer: Any, template: str) -> Iterator[tuple[list[int], list[int]] | None]:
    """The ids and the mask of each sample chat. None for one that the template refuses."""
    for shape in _SHAPES:
        for shift in range(len(_TEXTS)):
            texts = _TEXTS[shift:] + _TEXTS[:shift]
            chat = [{"role": _ROLES[role], "content": text} for role, text in zip(shape, texts, strict=False)]
            options = {"return_dict": True, "return_assistant_tokens_mask": True, "chat_template": template}
            try:
                found = tokenizer.apply_chat_template(chat, add_generation_prompt=shape[-1] == "u", **options)
                yield found["input_ids"], found["assistant_masks"]
            except Exception:  # A template can raise anything.
                yield None


def add_tags(tokenizer: Any) -> None:
    """Adds the tags to the tokenizer's template, unless they would change a sample chat's ids or mask."""
    template = tokenizer.chat_template
    if not isinstance(template, str) or _LEFT_ALONE.search(template):
        return
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # An empty reply may have an empty mask.
        if (wanted := list(_outcomes(tokenizer, template)))[0] is None:
            return
        render = functools.partial(tokenizer.apply_chat_template, [{"role": "user", "content": "Hi"}], tokenize=False)
        header_size = len(render(add_generation_prompt=True)) - len(render())
        for candidate in _candidates(template, {max(header_size, 0), 0}):
            pairs = zip(wanted, _outcomes(tokenizer, candidate), strict=True)
            if all(right is None or found == right for right, found in pairs):
                tokenizer.chat_template = candidate
                return
