"""Conversations from a corpus to ids and masks, for `encode` and `show`."""

import itertools
import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...engine.portable import ListRows
from ...errors import BundleError
from ...remote.bundle_chat import pieces_of
from ...texts.chats import Conversation, variables_of
from ..family import Source
from .templates import default_template

_NAME, _VALUE = "zebra_tool", "quartz"
_LIKE_ASSISTANT = ("assistant", "gpt", "model", "bot", "chatbot", "ai")


def _with_calls(message: Any, *, parses: bool, empty_content: bool) -> Any:
    """OpenAI's form has a call's arguments as JSON text and null for no content. Templates differ in what they take."""
    if not isinstance(message, dict):
        return message
    message = {key: value for key, value in message.items() if value is not None}
    if not isinstance(calls := message.get("tool_calls"), list) or not calls:
        return message
    if empty_content:
        message.setdefault("content", "")
    return message | {"tool_calls": [_with_arguments(call, parses) for call in calls]}


def _with_arguments(call: Any, parses: bool) -> Any:
    if isinstance(call, dict) and isinstance(call.get("function"), dict):
        return call | {"function": _with_arguments(call["function"], parses)}
    if not (parses and isinstance(call, dict) and isinstance(text := call.get("arguments"), str)):
        return call
    try:
        return call | {"arguments": json.loads(text) if text.strip() else {}}
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the arguments of a call of {str(call.get('name'))[:60]!r} are not JSON ({error})") from None


@dataclass(frozen=True)
class ChatEncoder:
    tokenizer: Any
    has_format: bool  # nanochat's own, which needs no template
    parses_arguments: bool = True
    empty_content: bool = False  # A message of calls alone needs a content of "".
    writes_calls: bool = True

    def _prepared(self, chat: Conversation) -> list[Any]:
        messages = [
            _with_calls(each, parses=self.parses_arguments, empty_content=self.empty_content) for each in chat.messages
        ]
        for index, message in enumerate(messages):
            if not isinstance(message, dict) or not isinstance(message.get("role"), str):
                raise ValueError(f"message {index} is not an object with a 'role'")
            if message["role"] != "assistant" and message["role"].strip().lower() in _LIKE_ASSISTANT:
                raise ValueError(
                    f"message {index} has the role {message['role']!r}, and only 'assistant' is trained on"
                )
            if message.get("tool_calls") and not self.writes_calls:
                raise ValueError(f"message {index} has tool calls, which the chat template would leave out")
            if not (isinstance(message.get("content"), str | list) or message.keys() - {"role", "content", "name"}):
                raise ValueError(f"message {index} needs a string or a list of parts as its content")
        return messages

    def rows(self, chats: Sequence[Conversation], *, must_train: bool) -> tuple[ListRows, ListRows]:
        """Raises ValueError for a conversation that is refused. With `must_train`, so is one that has no reply."""
        if self.has_format:
            encoded = self.tokenizer.encode_chats([pieces_of(chat.messages, self.tokenizer) for chat in chats])
            return ListRows([ids for ids, _ in encoded]), ListRows([mask for _, mask in encoded])
        ids: list[list[int]] = []
        masks: list[list[int]] = []
        for variables, group in itertools.groupby(
            chats, lambda chat: json.dumps(variables_of(chat.fields), default=str)
        ):
            batch = [self._prepared(chat) for chat in group]
            has_replies = all(any(message["role"] == "assistant" for message in messages) for messages in batch)
            if must_train and not has_replies:
                raise ValueError("it has no message from the assistant, so nothing would be trained on")
            try:
                found = self.tokenizer.apply_chat_template(
                    batch if len(batch) > 1 or not batch[0] else batch[0],
                    return_dict=True,
                    return_assistant_tokens_mask=has_replies,
                    tokenizer_kwargs={"return_attention_mask": False, "verbose": False},
                    **json.loads(variables),
                )
            except Exception as error:  # A template can raise anything.
                raise ValueError(str(error)) from error
            new = found["input_ids"] if len(batch) > 1 else [found["input_ids"]]
            ids += new
            if has_replies:
                masks += found["assistant_masks"] if len(batch) > 1 else [found["assistant_masks"]]
            else:
                masks += [[0] * len(row) for row in new]
        return ListRows(ids), ListRows(masks)


def _writes_call(tokenizer: Any, *, parses: bool, empty_content: bool) -> bool:
    arguments = json.dumps({"word": _VALUE})
    call = {"id": "call00001", "type": "function", "function": {"name": _NAME, "arguments": arguments}}
    reply = _with_calls({"role": "assistant", "tool_calls": [call]}, parses=parses, empty_content=empty_content)
    try:
        text = tokenizer.apply_chat_template([{"role": "user", "content": "Hello"}, reply], tools=[], tokenize=False)
    except Exception:  # A template can raise anything.
        return False
    return _NAME in text and (_VALUE if parses else arguments) in text


def chat_encoder(source: Source, name: str) -> ChatEncoder:
    tokenizer = source.tokenizer
    if source.reference.chat:
        return ChatEncoder(tokenizer, has_format=True)
    if not default_template(tokenizer):
        raise BundleError("it has no chat template for --chat", "pass --chat-template FILE, or chatml.", place=name)
    for parses, empty_content in itertools.product((False, True), repeat=2):
        if _writes_call(tokenizer, parses=parses, empty_content=empty_content):
            return ChatEncoder(tokenizer, False, parses, empty_content)
    return ChatEncoder(tokenizer, False, writes_calls=False)
