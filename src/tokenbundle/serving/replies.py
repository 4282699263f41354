"""A reply's ids as a message and as text to show, also while they are being generated."""

import os
from collections.abc import Callable, Collection, Sequence
from typing import Any

Message = dict[str, Any]


def message_of(tokenizer: Any, ids: Sequence[int], *, has_parts: bool) -> Message:
    if has_parts:
        return tokenizer.parse_reply(ids)
    text = tokenizer.decode(ids, skip_special_tokens=True, clean_up_tokenization_spaces=False)
    return {"role": "assistant", "content": text}


def shown(message: Message, *, is_whole: bool = True) -> str:
    """A call of the calculator is `<<6*7=42>>`. A reply that is not whole yet gives a prefix of its later text."""
    if isinstance(message["content"], str):
        return message["content"]
    text, before = "", "text"
    for part in message["content"]:
        if (before, part["type"]) == ("python", "python_output"):
            text += "="
        else:
            text += ">>" * (before != "text") + {"text": "", "python": "<<", "python_output": "<<="}[part["type"]]
        text, before = text + part["text"], part["type"]
    return text + ">>" * (is_whole and before != "text")


class ReplyStream:
    """A streamer for `generate`. It keeps the reply's ids, and passes on each piece of text once that is settled."""

    def __init__(
        self, read: Callable[[Sequence[int]], Message], stops: Collection[int], on_text: Callable[[str], object]
    ) -> None:
        self._read, self._stops, self._on_text = read, stops, on_text
        self._has_prompt, self._sent = False, ""
        self.ids: list[int] = []
        self.stop_id: int | None = None

    def put(self, ids: Any) -> None:
        if not self._has_prompt:
            self._has_prompt = True
            return
        for i in ids.flatten().tolist():
            if i in self._stops:
                self.stop_id = i
                break
            self.ids.append(i)
        text = shown(self._read(self.ids), is_whole=False).rstrip("\ufffd")  # The next id may complete a character.
        if text.startswith(self._sent):
            self._send(text)

    def end(self) -> None:
        """`generate` does not call this when it is interrupted, so the work is left to `finish`."""

    def finish(self) -> Message:
        message = self._read(self.ids)
        self._send(shown(message))
        return message

    def _send(self, text: str) -> None:
        new, self._sent = text[len(os.path.commonprefix([self._sent, text])) :], text
        if new:
            self._on_text(new)
