"""The ids that follow a generated reply: the end of its turn, the next messages, and the generation prompt.

The template renders the last few messages, with a short stand-in for each earlier reply, and the text is cut behind
the last stand-in. So the cost does not grow with the chat. A template that counts turns or calls gives another text
when one more exchange is put in front, and for such a template the whole chat is rendered.
"""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

from ..remote.bundle_base import checked_ids
from ..remote.bundle_chat import ASSISTANT_END, ASSISTANT_START, messages_of
from ..remote.bundle_template import Located
from ..remote.bundle_tracing import as_data
from .chat_format import (
    ANSWER,
    QUESTION,
    RESULT,
    SHAPES,
    UNKNOWN_NAME,
    ChatFormat,
    Message,
    Rendered,
    Shape,
    has_nanochat_format,
    shaped,
    stand_in,
)

_LAST_IDS = 64  # No template closes a turn with more.
# A reply may end with the marker that opens the next turn, as GLM's do. That marker is needed whatever was sampled.
_OPENER = re.compile(r"(?i)user|human|observation|tool.?(response|result|output)")
_SEARCHED_FOR = re.compile(r"""(['"])([^'"\n]+)\1\s+(?:not\s+)?in\s""")


def _role(message: object) -> object:
    return as_data(message).get("role")


def _reply_before(messages: Sequence[Message], end: int) -> int | None:
    return next((at for at in reversed(range(end)) if _role(messages[at]) == "assistant"), None)


def _results(messages: Sequence[Message], reply: int) -> list[Message]:
    following = (messages[at] for at in range(reply + 1, len(messages)))
    return list(takewhile(lambda message: message.get("role") == "tool", following))


def _render(form: ChatFormat, messages: Sequence[Message], reply: int, with_prompt: bool) -> Rendered:
    """With stand-ins for this reply and the earlier ones, in the first shape that the template takes."""

    def in_shape(shape: Shape, with_calls: bool) -> Iterator[Message]:
        for at, message in enumerate(messages):
            if at > reply or message.get("role") != "assistant":
                yield message
            else:
                yield stand_in(message, _results(messages, at), shape) if with_calls else shaped(ANSWER, shape)

    errors = []
    shapes = sorted(SHAPES, key=lambda shape: shape.in_parts != form.style.shape.in_parts)
    for shape, with_calls in [*((shape, True) for shape in shapes), (shapes[0], False)]:
        try:
            return form.rendered(list(in_shape(shape, with_calls)), reply, with_prompt)
        except Exception as error:  # A template can raise anything.
            errors.append(error)
    raise ValueError(f"the chat template cannot go on from this reply: {errors[0]}") from errors[0]


def _has_switches(form: ChatFormat) -> bool:
    """Whether a word in an early message, such as "/no_think", can change all later prompts."""

    def endings(first_text: str) -> Iterator[str]:
        for following in (QUESTION, RESULT):
            chat = [shaped(each, form.style.shape) for each in (QUESTION | {"content": first_text}, ANSWER, following)]
            with suppress(ValueError):
                yield (found := _render(form, chat, 1, True)).text[found.text_end :]

    if "switches" not in form.memo:
        words = {found[2] for found in _SEARCHED_FOR.finditer(form.source)}
        form.memo["switches"] = len({tuple(endings(f"q {word}")) for word in ("", *words)}) > 1
    return form.memo["switches"]


def _earlier_exchange(following: Sequence[Message], question: Message) -> list[Message]:
    """It has whatever a template may count in the messages that follow the reply: turns, calls and images."""
    question = next((message for message in following if message.get("role") == "user"), question)
    results = [each | {"tool_call_id": f"early{at:04}"} for at, each in enumerate(_results(following, 0))]
    return [question, ANSWER, *([*results, ANSWER] if results else [])]


def _rendered_end(form: ChatFormat, messages: Sequence[Message], reply: int, end: int, with_prompt: bool) -> Rendered:
    """The chat up to `end`, with as few of the messages before `reply` as give the same text behind it."""

    def after(*earlier: Message) -> Rendered:
        chat = [as_data(message) for message in (*earlier, *messages[reply:end])]
        return _render(form, chat, len(earlier), with_prompt)

    system = list(takewhile(lambda message: _role(message) in ("system", "developer"), messages))
    previous = _reply_before(messages, reply) or 0
    if previous > len(system) + 1 and not _has_switches(form):
        one, other = (shaped(QUESTION | {"content": text}, form.style.shape) for text in ("q", "another"))
        earlier = _earlier_exchange([as_data(message) for message in messages[reply:end]], one)
        with suppress(ValueError):
            short = after(*system, one, *messages[previous:reply])
            longer = after(*system, *earlier, other, *messages[previous:reply])
            if short.text[short.text_end :] == longer.text[longer.text_end :]:
                return short
    return after(*messages[:reply])


def _closing(form: ChatFormat, found: Rendered, index: int) -> tuple[int, int]:
    """Where the text that closes the turn starts and ends. What closes the stand-in's call is not part of it."""
    plain = form.style.closing
    if not found.messages[index].get("tool_calls"):
        return found.text_end, found.end
    for closing in (plain.rstrip(), plain.strip()) if plain.strip() else ():
        if (at := found.text.find(closing, found.text_end, found.end + len(plain))) >= 0:
            return at, max(found.end, at + len(closing))
    markers = form.markers(found.closing)
    return found.text_end + (markers[-1].start() if markers else len(found.closing.rstrip())), found.end


def _sampled_part(form: ChatFormat, closing: str, ids: Sequence[int]) -> int:
    """How much of the closing text the model has written, or has made needless by ending in its own way."""
    markers = form.markers(closing)
    tokens = [found for found in markers if found[0] in form.names]
    sampled, text = {form.added[i].content for i in ids if i in form.added}, form.text_of(ids)
    edges = {found.end() for found in (*markers, *re.finditer(r"\s|\S+", closing))}
    for edge in sorted(edges, reverse=True):
        is_real = all(found[0] in sampled for found in tokens if found.start() < edge)  # and not spelled out
        if is_real and text.endswith(closing[:edge]):
            return edge
    last = form.added[ids[-1]].content if ids and ids[-1] in form.added else None
    if same := [found for found in tokens if found[0] == last]:
        return same[-1].end()
    if tokens and ids and ids[-1] in form.end_ids:
        return tokens[-1].start() if _OPENER.search(tokens[-1][0]) else tokens[-1].end()
    return 0


def _located_from(form: ChatFormat, found: Rendered, cut: int) -> Located:
    """Some tokenizers treat the start of a text apart, so the encoding starts before the cut if a token ends there."""
    for first in (found.text_end - 1, cut):
        row = []
        for i, (left, right) in form.located(found.messages, found.runs_from(first)):
            left, right = first + left, first + right
            if i in form.added:  # It may have taken the white space around it.
                left = max(left, found.text.find(form.added[i].content, left, right))
            row.append((i, (left, right)))
        if not any(left < cut < right and i not in form.added for i, (left, right) in row):
            break
    return [(i, place) for i, place in row if place[0] >= cut]


def ids_after(
    form: ChatFormat,
    ids: Sequence[int],
    messages: Sequence[Message],
    span: range,
    *,
    with_prompt: bool,
    with_mask: bool = False,
    is_unclosed: bool = False,
) -> tuple[list[int], list[int]]:
    """The ids and the mask of the messages in `span`, which follow a reply that ends with these `ids`."""
    reply = span.start - 1
    try:
        found = _rendered_end(form, messages, reply, span.stop, with_prompt)
    except ValueError as error:
        raise ValueError(f"message {reply}: {error}") from error
    index = len(found.messages) - len(span) - 1
    start, end = _closing(form, found, index)
    cut = start + _sampled_part(form, found.text[start:end], ids[-_LAST_IDS:])
    if is_unclosed:
        found = found.through(len(found.messages) - 1)
    rest = found.runs_from(cut)
    written = {origin for text, origin, _ in rest if text}
    for at, message in enumerate(found.messages[index + 1 :], 1):
        if str(message.get("content") or "").strip() and index + at not in written:
            raise ValueError(f"message {reply + at}: the chat template does not write it behind the reply before it.")
    if any(origin == index and UNKNOWN_NAME in text for text, origin, _ in rest):
        raise ValueError(f"message {reply + 1}: the chat template writes which tool this is from; give it a 'name'.")

    row = _located_from(form, found, cut)
    mask = [0] * len(row)
    if with_mask and any(message.get("role") == "assistant" for message in found.messages[index + 1 :]):
        trained = form.mask(found.messages, found.runs, row, with_prompt)
        mask = [int(flag and right > end) for flag, (_, (_, right)) in zip(trained, row, strict=True)]
    return [i for i, _ in row], mask


def ids_to_append(
    tokenizer: Any,
    ids: Any,
    messages: Any,
    *,
    add_generation_prompt: bool = True,
    chat_template: str | None = None,
    **variables: Any,
) -> list[int]:
    """The ids that turn `ids`, which end with the last reply in `messages`, into the next prompt.

    The keywords are those of `apply_chat_template` that reach the template, such as `tools`.
    """
    messages, last_ids = messages_of(messages), checked_ids(ids[-_LAST_IDS:])
    if not isinstance(messages, list | tuple) or (reply := _reply_before(messages, len(messages))) is None:
        raise ValueError("messages must be the whole chat, with the assistant's reply and the messages behind it.")
    if has_nanochat_format(tokenizer, chat_template):
        chat = [QUESTION, ANSWER, *messages[reply + 1 :]]
        options = {"add_generation_prompt": add_generation_prompt, "return_dict": False, "chat_template": chat_template}
        row, end = tokenizer.apply_chat_template(chat, **options, **variables), tokenizer.marker_id(ASSISTANT_END)
        return row[row.index(end, row.index(tokenizer.marker_id(ASSISTANT_START))) + (last_ids[-1:] == [end]) :]
    form = ChatFormat(tokenizer, variables, chat_template)
    if last_ids[-1:] == [tokenizer.pad_token_id] and tokenizer.pad_token_id in form.added.keys() - form.end_ids:
        raise ValueError("the ids end with padding; cut it off, as parse_reply does for 'generated_ids'.")
    span = range(reply + 1, len(messages))
    return ids_after(form, last_ids, messages, span, with_prompt=add_generation_prompt)[0]
