"""A tokenizer's Jinja template with the arguments of one call, and what sample chats show of how it ends a reply."""

import functools
import json
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import accumulate, groupby
from typing import Any, NamedTuple

from transformers import PreTrainedTokenizerBase

from ..remote.bundle_template import Guard, Located, Renderer, chat_of, encode_chats, mask_of
from ..remote.bundle_tracing import Run

Message = dict[str, Any]
UNKNOWN_NAME = "unnamed_tool"
QUESTION = {"role": "user", "content": "q"}
ANSWER = {"role": "assistant", "content": "x"}
RESULT = {"role": "tool", "name": "f", "tool_call_id": "call00000", "content": "r"}
# Models also stop at such tokens, which their templates may never write.
_END_NAME = re.compile(r"(?i)end_?of_?(text|turn)|\beo[stm](\b|_)")


class Shape(NamedTuple):
    """Templates differ in the form of message that they take."""

    in_parts: bool
    arguments: object
    text_beside_calls: str | None


SHAPES = [
    Shape(in_parts, arguments, text)
    for in_parts in (False, True)
    for text in ("", None, "x")
    for arguments in ({"x": "x"}, json.dumps({"x": "x"}))
]


def shaped(message: Message, shape: Shape) -> Message:
    text = message.get("content")
    return {**message, "content": [{"type": "text", "text": text}]} if shape.in_parts and text else message


def stand_in(reply: Message, results: Sequence[Message], shape: Shape) -> Message:
    """A short reply with the names and ids of this one's calls, on which the text of their results may depend.

    A reply that was not parsed has its calls in its text. Then the results have to say what was called.
    """
    calls, made = reply.get("tool_calls") or [], []
    for number in range(len(calls) or len(results)):
        call, result = (each[number] if number < len(each) else {} for each in (calls, results))
        name = (call.get("function") or call).get("name") or result.get("name") or UNKNOWN_NAME
        call_id = call.get("id") or result.get("tool_call_id")
        made.append({"type": "function", "function": {"name": name, "arguments": shape.arguments}})
        made[-1] |= {"id": call_id} if call_id else {}
    return shaped(ANSWER | {"content": shape.text_beside_calls, "tool_calls": made} if made else ANSWER, shape)


@dataclass(frozen=True)
class Rendered:
    """A chat, and the place of one reply in it."""

    messages: Sequence[Message]  # with their origins
    runs: list[Run]
    text: str
    start: int
    text_start: int  # Between these two is the reply's own text, as against the template's.
    text_end: int
    end: int

    @property
    def closing(self) -> str:
        return self.text[self.text_end : self.end]

    def through(self, index: int) -> "Rendered":
        """Without what the template writes behind the text of this message."""
        last = max((at for at, (_, origin, _) in enumerate(self.runs) if origin == index), default=None)
        if last is None:
            raise ValueError("the last message cannot be continued, since the chat template does not write it.")
        return replace(self, runs=self.runs[: last + 1])

    def runs_from(self, at: int) -> list[Run]:
        ends = accumulate(len(text) for text, _, _ in self.runs)
        found = zip(self.runs, ends, strict=True)
        return [(text[max(len(text) - (end - at), 0) :], *rest) for (text, *rest), end in found if end > at]  # type: ignore[misc]


@dataclass(frozen=True)
class Style:
    """How a template writes a reply."""

    shape: Shape  # of a plain chat
    openings: tuple[str, ...]  # what it writes between the prompt and a reply's text
    closing: str  # what it writes behind that text when a question follows
    ends: frozenset[str]  # the added tokens that end a reply
    inner: frozenset[str]  # the added tokens that it also writes within one


@functools.lru_cache(maxsize=32)
def _memo(*template_and_tokens: object) -> dict[str, Any]:
    return {}


class ChatFormat:
    def __init__(
        self, tokenizer: Any, variables: Mapping[str, Any], template: str | None = None, *, guards: bool = True
    ) -> None:
        self.tokenizer, self.tools = tokenizer, variables.get("tools")
        self.source = tokenizer.get_chat_template(template, self.tools)
        self.added = {i: token for i, token in tokenizer.added_tokens_decoder.items() if token.content.strip()}
        self._variables = {"tools": None, "documents": None, **variables}
        self._guard = Guard(tokenizer, self.source, is_on=guards)
        stock = functools.partial(PreTrainedTokenizerBase.apply_chat_template, tokenizer, tokenize=False)
        roles = tokenizer.special_tokens_map
        self._renderer = Renderer(stock, self.source, self._variables, roles, self._guard.added_names)
        self.memo = _memo(self.source, str(roles), *self._guard.added_names)  # It outlives this call.
        self.names = {token.content for token in self.added.values()}

    def runs(self, messages: Sequence[Message], with_prompt: bool) -> tuple[Sequence[Message], list[Run]]:
        traced = self._renderer.traced(list(messages))
        return traced, self._renderer.runs(traced, with_prompt)

    def rendered(self, messages: Sequence[Message], index: int, with_prompt: bool) -> Rendered:
        traced, runs = self.runs(messages, with_prompt)
        ((start, end),) = self._renderer.turns.spans(traced, runs, [index], with_prompt)
        edges = accumulate((len(text) for text, _, _ in runs), initial=0)
        places = zip(runs, edges, strict=False)
        own = [
            (at, at + len(text)) for (text, origin, _), at in places if text and origin == index and start <= at < end
        ]
        if not own:
            raise ValueError("the chat template does not write the assistant's message.")
        return Rendered(traced, runs, "".join(run[0] for run in runs), start, own[0][0], own[-1][1], end)

    def markers(self, text: str) -> list[re.Match[str]]:
        return list(self._renderer.turns.marker.finditer(text))

    def located(self, messages: Sequence[Message], runs: Sequence[Run]) -> Located:
        chat = chat_of(runs, messages)
        self._guard.check_sure(chat, (messages, self._variables))
        return encode_chats(self._guard, [chat], {"verbose": False})[1][0]

    def mask(self, messages: Sequence[Message], runs: list[Run], row: Located, with_prompt: bool) -> list[int]:
        """`row` has some of the chat's ids, with their places in its whole text."""
        chat = chat_of(runs, messages)
        trained = self._renderer.trained(messages, runs, chat.trained, with_prompt)
        return mask_of(chat._replace(trained=trained), row)

    def text_of(self, ids: Sequence[int]) -> str:
        """Some decoders would put spaces around added tokens."""
        options = {"skip_special_tokens": False, "clean_up_tokenization_spaces": False}
        if not any(i in self.added for i in ids[-1:]):
            return self.tokenizer.decode(list(ids), **options)
        *_, (_, last) = ((is_added, list(run)) for is_added, run in groupby(ids, self.added.__contains__))
        return self.tokenizer.decode(list(ids[: -len(last)]), **options) + "".join(self.added[i].content for i in last)

    @property
    def style(self) -> Style:
        if "style" not in self.memo:
            self.memo["style"] = self._find_style()
        return self.memo["style"]

    def _samples(self, reply: Message, after: Sequence[Message], shapes: Collection[Shape]) -> Iterator[Rendered]:
        """The reply as the last message and with others behind it, where the template takes that."""
        for following in ([], after):
            for shape in shapes:
                answer = stand_in(reply, after, shape) if RESULT in after else shaped(reply, shape)
                with suppress(Exception):  # A template can raise anything.
                    chat = [shaped(QUESTION, shape), answer, *(shaped(each, shape) for each in following)]
                    yield self.rendered(chat, 1, bool(following))
                    break

    def _find_style(self) -> Style:
        for shape in (SHAPES[0], SHAPES[-1]):
            if len(plain := list(self._samples(ANSWER, [QUESTION], [shape]))) == 2:
                break
        else:
            return Style(SHAPES[0], (), "", frozenset(), frozenset())
        thinker = ANSWER | dict.fromkeys(("reasoning_content", "reasoning", "thinking"), "t")
        samples = [*plain, *self._samples(ANSWER, [RESULT], SHAPES), *self._samples(thinker, [QUESTION], [shape])]
        ends, inner = set[str](), set[str]()
        for sample in samples:
            closers = [found[0] for found in self.markers(sample.closing) if found[0] in self.names]
            inner |= {found[0] for found in self.markers(sample.text[sample.start : sample.text_end])}
            if closers and sample.closing.rstrip().endswith(closers[-1]):
                ends.add(closers[-1])
        openings = sorted({sample.text[sample.start : sample.text_start] for sample in plain}, key=len, reverse=True)
        return Style(shape, tuple(openings), plain[1].closing, frozenset(ends), frozenset(inner))

    @functools.cached_property
    def end_ids(self) -> set[int]:
        """Those at which generation may stop."""
        named = (i for i, token in self.added.items() if token.special and _END_NAME.search(token.content))
        written = (i for i, token in self.added.items() if token.content in self.style.ends)
        return {*named, *written, self.tokenizer.eos_token_id} - {None}

    @functools.cached_property
    def final_ids(self) -> set[int]:
        """Those of `end_ids` behind which a reply never goes on."""
        return {i for i in self.end_ids if i in self.added and self.added[i].content not in self.style.inner}


def takes_parts(tokenizer: Any) -> bool:
    """Whether replies have the parts of nanochat's calculator. Its vocabulary may come with another template."""
    return hasattr(type(tokenizer), "calculator") and "'python_output'" in str(tokenizer.chat_template)


def has_nanochat_format(tokenizer: Any, template: str | None = None) -> bool:
    """That format's class renders chats by itself."""
    template = template or tokenizer.chat_template
    return isinstance(template, str) and template.strip() == getattr(tokenizer, "own_template", None)
