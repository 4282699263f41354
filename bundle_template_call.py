# SPDX-License-Identifier: MIT
"""What a tokenizer's class needs for chats by a template: the arguments of a call, and its `chat_template`."""

import functools
import inspect
import re
import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from .bundle_jinja import with_line_numbers
from .bundle_template import Chat, Renderer, Spellings, Stock
from .bundle_tracing import Value

_TAG = re.compile(r"\{%-?\s*generation\s*-?%\}")
_FOR_TRL = "{#+ The tokenizer finds the assistant's turns itself, as if they had {% generation %} tags. #}"


class _ShownToTrl(str):
    """A template with a comment behind it. It still equals the template, so that TRL knows those that it ships."""

    template: str

    def __eq__(self, other: object) -> bool:
        return self.template == other or str.__eq__(self, other) is True

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.template)


def _shown(template: Value) -> Value:
    """TRL asks for masks only if the template's text has a tag. Other programs get the template as it is."""
    if "trl" not in sys.modules or not template:
        return template
    if isinstance(template, dict):
        return {name: _shown(each) for name, each in template.items()}
    if _TAG.search(template):
        return template
    shown = _ShownToTrl(template.removesuffix("\n").removesuffix("\r") + _FOR_TRL)  # Jinja drops one last line end.
    shown.template = template
    return shown


def stored_template(template: Value) -> Value:
    if isinstance(template, dict) and any(type(each) is _ShownToTrl for each in template.values()):
        return {name: stored_template(each) for name, each in template.items()}
    return template.template if type(template) is _ShownToTrl else template


class TemplateAttribute:
    """A tokenizer's `chat_template`. Its `__dict__` has the template as it was given."""

    def __get__(self, tokenizer: object, owner: object = None) -> Value:
        return self if tokenizer is None else _shown(vars(tokenizer).get("chat_template"))

    def __set__(self, tokenizer: object, template: object) -> None:
        tokenizer.__dict__["chat_template"] = stored_template(template)


def control_tokens(tokenizer: Any, added: Mapping[int, Value]) -> dict[int, str]:
    """The special tokens, and those that the config lists in `chat_control_tokens`, as transformers 5 has it."""
    listed = getattr(tokenizer, "chat_control_tokens", None) or tokenizer.init_kwargs.get("chat_control_tokens") or ()
    return {i: token.content for i, token in added.items() if token.special or token.content in listed}


def warn_of_empty_masks(masks: Value) -> None:
    """`masks` has a row for each conversation."""
    if (empty := next((number for number, mask in enumerate(masks) if 1 not in mask), None)) is not None:
        cause = "it has no message from the assistant, or max_length has cut that off"
        warnings.warn(f"the assistant mask of conversation {empty} is all zeros: {cause}.", stacklevel=2)


@functools.cache
def _defaults_of(function: Stock) -> dict[str, object]:
    """Its arguments after the conversation, in order."""
    parameters = list(inspect.signature(function).parameters.values())[2:]
    return {p.name: p.default for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD}


class ChatCall:
    """A call of `apply_chat_template`. `function` is the installed transformers' own: versions differ in defaults."""

    def __init__(self, function: Stock, conversation: Value, args: Sequence[object], kwargs: Value) -> None:
        defaults = _defaults_of(function)
        given = {**defaults, **dict(zip(defaults, args, strict=False)), **kwargs}
        self.options = {key: given[key] for key in ("padding", "truncation", "max_length", "return_tensors")}
        self.options |= given["tokenizer_kwargs"] or {}
        self.splits_markers = bool(self.options.get("split_special_tokens"))  # the template's too
        self.sanitizes = given.pop("sanitize_control_tokens", None) is not False
        self._template = given["chat_template"]
        self.tokenizes, self.gives_dict = given["tokenize"], given["return_dict"]
        self.with_masks = given["return_assistant_tokens_mask"]
        for_template = ("tools", "documents", "add_generation_prompt", "continue_final_message")
        self.arguments = {key: value for key, value in given.items() if key in for_template or key not in defaults}

        first = conversation[0] if isinstance(conversation, list | tuple) and conversation else None
        self.is_batch = isinstance(first, list | tuple) or hasattr(first, "messages")
        self.conversations: list[Value] = list(map(messages_of, conversation if self.is_batch else [conversation]))
        if given["continue_final_message"] and (given["add_generation_prompt"] or self.with_masks):
            raise ValueError("continue_final_message goes with neither add_generation_prompt nor an assistant mask.")
        if self.with_masks and not (self.gives_dict and self.tokenizes):
            raise ValueError("return_assistant_tokens_mask=True needs return_dict=True and tokenize=True.")

    def source(self, tokenizer: Any) -> str:
        return stored_template(tokenizer.get_chat_template(self._template, self.arguments["tools"]))

    def texts(self, stock: Stock, source: str) -> Value:
        conversations = self.conversations if self.is_batch else self.conversations[0]
        with with_line_numbers():
            return stock(conversations, chat_template=source, tokenize=False, **self.arguments)

    def chat(self, number: int, renderer: Renderer, spellings: Spellings) -> Chat:
        try:
            messages = self.conversations[number]
            chat = renderer.chat(messages, spellings if self.sanitizes else None, with_mask=self.with_masks)
        except ValueError as error:
            if not self.is_batch or type(error) is not ValueError:
                raise
            raise ValueError(f"conversation {number}: {error}") from None
        return chat._replace(typed=[(0, len(chat.text))]) if self.splits_markers else chat


def messages_of(conversation: object) -> object:
    """A conversation is a list of messages, or has one under the name `messages`."""
    if type(conversation) is list:
        return conversation
    if isinstance(conversation, Mapping):
        return conversation.get("messages")
    return getattr(conversation, "messages", conversation)
