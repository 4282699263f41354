"""Conversations from a corpus to ids and masks, for `encode` and `show`."""

import itertools
import json
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...engine.portable import ListRows
from ...errors import BundleError
from ...remote.bundle_chat import pieces_of
from ...remote.bundle_tracing import with_line_numbers
from ...texts.chat_texts import Path, texts_in, unread_columns
from ...texts.chats import LIKE_ASSISTANT, Conversation
from ...texts.records import BadRecord
from ..family import Source
from ..lost_characters import LostCharacters, lost_characters
from .counts import ChatCounts
from .left_out import Losses, check_texts
from .templates import default_template

_NAME, _VALUE = "zebra_tool", "quartz"


class EncodedChats(NamedTuple):
    ids: ListRows
    masks: ListRows
    counts: ChatCounts


def _with_calls(message: dict[str, Any], *, parses: bool, empty_content: bool) -> dict[str, Any]:
    """OpenAI's form has a call's arguments as JSON text and null for no content. Templates differ in what they take."""
    if not isinstance(calls := message.get("tool_calls"), list) or not calls:
        return message
    message = {**message, "content": ""} if empty_content and "content" not in message else message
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


def _check_message(message: dict[str, Any], index: int) -> None:
    role = message["role"]
    if role != "assistant" and role.strip().lower() in LIKE_ASSISTANT:
        raise ValueError(f"message {index} has the role {role!r}, and only 'assistant' is trained on")
    if not (isinstance(message.get("content"), str | list) or message.keys() - {"role", "content", "name", "weight"}):
        raise ValueError(f"message {index} needs a string or a list of parts as its content")


def _is_trained(messages: list[dict[str, Any]]) -> bool:
    return any(message["role"] == "assistant" and message.get("weight") != 0 for message in messages)


def _check_columns(chat: Conversation, texts: list[str]) -> None:
    if str(chat.other_columns.get("label")).lower() == "false":  # TRL's unpaired preferences
        raise BadRecord("its 'label' is false, which marks a bad answer", "leave it out, or pass --ignore label")
    for name in unread_columns(chat, texts):
        raise BadRecord(
            f"the field {name[:60]!r} has text that is not part of the conversation",
            f"put it in a message, or pass --ignore {name[:60]}",
        )


class _Checked(NamedTuple):
    chat: dict[str, Any]  # the messages, and the template's variables
    text: str  # as it is rendered
    texts: dict[Path, str]
    losses: Losses


@dataclass(frozen=True)
class ChatEncoder:
    tokenizer: Any
    has_format: bool  # nanochat's own, which needs no template
    special_ids: dict[str, int]
    lost: LostCharacters | None
    ignore: Collection[str]
    parses_arguments: bool = True
    empty_content: bool = False  # A message of calls alone needs a content of "".

    def _render(self, chat: dict[str, Any]) -> str:
        if self.has_format:
            return "".join([piece.value for piece in pieces_of(chat["messages"])])
        from transformers import PreTrainedTokenizerBase

        variables = {name: value for name, value in chat.items() if name != "messages"}
        try:
            with with_line_numbers():  # Our own method gives the same text, but costs more for each call.
                text = PreTrainedTokenizerBase.apply_chat_template(
                    self.tokenizer, chat["messages"], tokenize=False, **variables
                )
            return str(text)
        except Exception as error:  # A template can raise anything.
            raise ValueError(str(error)) from error

    def _checked(self, conversation: Conversation, must_train: bool) -> _Checked:
        messages = [
            _with_calls(each, parses=self.parses_arguments, empty_content=self.empty_content)
            for each in conversation.messages
        ]
        for index, message in enumerate(messages):
            _check_message(message, index)
        if must_train and not _is_trained(messages):
            weighted = " with a weight of 1" * any(message["role"] == "assistant" for message in messages)
            raise ValueError(f"it has no message from the assistant{weighted}, so nothing would be trained on")
        chat = {"messages": messages, **conversation.variables}
        texts = texts_in(chat)
        _check_columns(conversation, [text for path, text in texts.items() if path[0] == "messages"])
        text = self._render(chat)
        losses = check_texts(self._render, chat, texts, text, self.ignore)
        losses.ignored |= conversation.ignored
        return _Checked(chat, text, texts, losses)

    def _encoded(self, chats: list[dict[str, Any]]) -> list[tuple[list[int], list[int]]]:
        if self.has_format:
            return list(self.tokenizer.encode_chats([pieces_of(chat["messages"], self.tokenizer) for chat in chats]))
        rows: list[tuple[list[int], list[int]]] = []
        for (variables, with_masks), group in itertools.groupby(
            chats, lambda chat: (json.dumps(chat | {"messages": None}, default=str), _is_trained(chat["messages"]))
        ):
            batch = [chat["messages"] for chat in group]
            try:
                found = self.tokenizer.apply_chat_template(
                    batch if len(batch) > 1 else batch[0],  # The error of a batch would number its conversation.
                    return_dict=True,
                    return_assistant_tokens_mask=with_masks,
                    tokenizer_kwargs={"return_attention_mask": False, "verbose": False},
                    **{name: value for name, value in json.loads(variables).items() if name != "messages"},
                )
            except Exception as error:  # A template can raise anything.
                raise ValueError(str(error)) from error
            columns = {name: column if len(batch) > 1 else [column] for name, column in found.items()}
            masks = columns["assistant_masks"] if with_masks else [[0] * len(row) for row in columns["input_ids"]]
            rows += zip(columns["input_ids"], masks, strict=True)
        return rows

    def _typed_markers(self, checked: _Checked, ids: list[int], heads: Collection[str]) -> int:
        """The messages in which a special token's spelling stayed text. In a reply it may have become the token."""
        messages, places = checked.chat["messages"], dict[str, list[Path]]()
        for path, text in checked.texts.items():
            if path not in checked.losses.paths and any(head in text for head in heads):
                for name in [name for name in self.special_ids if name in text]:
                    places.setdefault(name, []).append(path)
        found = set()
        for name, paths in places.items():
            as_text = checked.text.count(name) - ids.count(self.special_ids[name])
            others = [path for path in paths if path[0] != "messages" or messages[path[1]]["role"] != "assistant"]
            kept = paths if as_text > sum(checked.texts[path].count(name) for path in others) else others
            found |= {path[1] for path in kept if path[0] == "messages" and as_text > 0}
        return len(found)

    def rows(self, chats: Sequence[Conversation], *, must_train: bool) -> EncodedChats:
        """Raises ValueError for a conversation that is refused. With `must_train`, so is one that has no reply."""
        try:
            checked = [self._checked(chat, must_train) for chat in chats]
        except RecursionError:
            raise ValueError("JSON that is nested too deeply") from None
        if self.lost:
            self.lost.refuse([each.text for each in checked], has_markers=True)
        rows, counts = self._encoded([each.chat for each in checked]), ChatCounts()
        heads = {name[:2] for name in self.special_ids}
        for each, (ids, _) in zip(checked, rows, strict=True):
            counts.ignored.update(each.losses.ignored)
            counts.removed_reasoning += each.losses.has_reasoning
            counts.typed_markers += self._typed_markers(each, ids, heads)
        return EncodedChats(ListRows([ids for ids, _ in rows]), ListRows([mask for _, mask in rows]), counts)


def _writes_call(tokenizer: Any, *, parses: bool, empty_content: bool) -> bool:
    arguments = json.dumps({"word": _VALUE})
    call = {"id": "call00001", "type": "function", "function": {"name": _NAME, "arguments": arguments}}
    reply = _with_calls({"role": "assistant", "tool_calls": [call]}, parses=parses, empty_content=empty_content)
    try:
        text = tokenizer.apply_chat_template([{"role": "user", "content": "Hello"}, reply], tools=[], tokenize=False)
    except Exception:  # A template can raise anything.
        return False
    return _NAME in text and (_VALUE if parses else arguments) in text


def chat_encoder(source: Source, name: str, ignore: Collection[str] = ()) -> ChatEncoder:
    """`ignore` names the fields whose text the template may leave out."""
    tokenizer = source.tokenizer
    special_ids = {token.content: i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
    encoder = ChatEncoder(tokenizer, bool(source.reference.chat), special_ids, lost_characters(tokenizer), ignore)
    if encoder.has_format:
        return encoder
    if not default_template(tokenizer):
        raise BundleError("it has no chat template for --chat", "pass --chat-template FILE, or chatml.", place=name)
    for parses, empty_content in itertools.product((False, True), repeat=2):
        if _writes_call(tokenizer, parses=parses, empty_content=empty_content):
            return replace(encoder, parses_arguments=parses, empty_content=empty_content)
    return replace(encoder, empty_content=True)
