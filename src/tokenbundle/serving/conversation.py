"""One chat with a loaded model: its messages, how much of them fits, and where a reply stops."""

import functools
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

from jinja2 import TemplateError

from ..errors import BundleError
from ..generated.chat_format import ChatFormat, takes_parts
from ..redaction import reason
from ..remote.bundle_chat import TOOL_MARKERS
from .loading import Loaded
from .replies import Message, ReplyStream, message_of, shown

Stop = Literal["end", "length", "interrupted", "refused"]


@dataclass(frozen=True)
class Reply:
    text: str
    ids: tuple[int, ...]  # without the one that ended it
    stop: Stop
    notes: tuple[str, ...] = ()


def _ids_in(setting: int | Sequence[int] | None) -> set[int]:
    return {setting} if isinstance(setting, int) else set(setting or ())


class Conversation:
    def __init__(self, loaded: Loaded, system: str | None, max_new_tokens: int, temperature: float | None) -> None:
        self._label, self._tokenizer, self._model = loaded.label, loaded.tokenizer, loaded.model
        self._max_new_tokens, self._notes = max_new_tokens, loaded.notes
        self._system: list[Message] = [] if system is None else [{"role": "system", "content": system}]
        self._turns: list[Message] = []
        self._forgotten = 0  # the number of early turns that no longer fit the context
        config = self._model.config.get_text_config()
        self._context: int | None = getattr(config, "max_position_embeddings", None)
        self._has_parts = takes_parts(self._tokenizer)
        added = self._tokenizer.added_tokens_decoder
        self._controls = {i: token.content for i, token in added.items() if token.special}
        # Many repos declare only the end of a document, so the token with which the template ends a turn counts.
        self._ends = _ids_in(self._model.generation_config.eos_token_id) | _ids_in(self._tokenizer.eos_token_id)
        with suppress(TemplateError, ValueError):  # The first message reports such a template.
            self._ends |= ChatFormat(self._tokenizer, {}).final_ids
        # nanochat's format has no place in a reply for any control token but the calculator's.
        self._stops = self._ends | {
            i for i, name in self._controls.items() if self._has_parts and name not in TOOL_MARKERS
        }

        # A model may have rows that no token stands for.
        unused = set(range(config.vocab_size)) - set(self._tokenizer.get_vocab().values())
        self._options: dict[str, Any] = {"num_beams": 1, "num_return_sequences": 1, "tokenizer": self._tokenizer}
        if self._stops:
            self._options |= {"eos_token_id": sorted(self._stops), "pad_token_id": min(self._stops)}
        if unused:
            self._options["suppress_tokens"] = sorted(unused | _ids_in(self._model.generation_config.suppress_tokens))
        if temperature is not None:
            self._options |= {"do_sample": True, "temperature": temperature} if temperature else {"do_sample": False}
        if self._has_parts and set(TOOL_MARKERS) <= self._tokenizer.get_added_vocab().keys():
            self._options["logits_processor"] = [self._tokenizer.calculator()]

    @property
    def messages(self) -> list[Message]:
        return [*self._system, *self._turns]

    def _ids(self, messages: Sequence[Message], **options: bool) -> list[int]:
        try:
            return self._tokenizer.apply_chat_template(messages, return_dict=True, **options)["input_ids"]
        except (TemplateError, ValueError, TypeError) as error:
            cause = f"its chat template fails on this chat ({reason(error)})"
            raise BundleError(cause, "change the message, or try `verify` on it.", place=self._label) from error

    def _prompt(self, question: Message) -> tuple[list[int], int]:
        """The prompt's ids, and how many earlier messages are left out so that a reply has room."""
        for forgotten in range(self._forgotten, len(self._turns) + 1, 2):
            ids = self._ids([*self._system, *self._turns[forgotten:], question], add_generation_prompt=True)
            if not self._context or len(ids) + min(self._max_new_tokens, self._context // 4) <= self._context:
                break
        if self._context and len(ids) >= self._context:
            sizes = f"makes a prompt of {len(ids):,} tokens, and the model's context has {self._context:,}"
            raise BundleError(f"the message {sizes}", "shorten it.")
        return ids, forgotten

    def reply(self, text: str, on_text: Callable[[str], object]) -> Reply:
        """Ctrl-C stops the reply, and what was said so far stays in the chat. An error leaves the chat as it was."""
        question = {"role": "user", "content": text}
        ids, forgotten = self._prompt(question)
        room = min(self._max_new_tokens, self._context - len(ids)) if self._context else self._max_new_tokens
        read = functools.partial(message_of, self._tokenizer, has_parts=self._has_parts)
        stream = ReplyStream(read, self._stops, on_text)
        stop: Stop
        try:
            self._generate(ids, room, stream)
            stop = "length" if len(stream.ids) >= room else "end"
        except KeyboardInterrupt as interrupt:
            if type(interrupt) is not KeyboardInterrupt:  # The command line raises a subclass for SIGTERM.
                raise
            stop = "interrupted"
        message = stream.finish()

        notes = list(self._notes)
        if forgotten > self._forgotten:
            notes.append(f"The context is full, so the model no longer sees the first {forgotten:,} messages.")
        if stop == "length":
            cause = "--max-new-tokens" if room == self._max_new_tokens else "the end of the model's context"
            notes.append(f"The reply was cut at token {room:,} by {cause}.")
        if stream.stop_id is not None and stream.stop_id not in self._ends:
            notes.append(f"The reply was cut where the model wrote {self._controls[stream.stop_id]}.")
        self._turns += [question, message]
        self._forgotten, self._notes = forgotten, ()
        return Reply(shown(message), tuple(stream.ids), stop, tuple(notes))

    def _generate(self, ids: list[int], room: int, stream: ReplyStream) -> None:
        import torch

        prompt = torch.tensor([ids], device=self._model.device)
        try:
            self._model.generate(
                prompt, attention_mask=torch.ones_like(prompt), max_new_tokens=room, streamer=stream, **self._options
            )
        except (RuntimeError, ValueError, IndexError) as error:
            raise BundleError(
                f"the model failed ({reason(error)})", "try `verify` on it.", place=self._label
            ) from error
