# SPDX-License-Identifier: MIT
"""`apply_chat_template` for any Jinja template: a typed marker stays text, and a mask needs no tags.

The template is rendered once, with the origin of each character. The tokenizer then encodes that text as it does any
other. Only if the caller has had a hand in a control token is the text encoded again, with that spelling disguised.
"""

import copy
import functools
import json
import os
import re
import warnings
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, compress, groupby, pairwise
from typing import Any, NamedTuple

from tokenizers import AddedToken, Regex, Tokenizer, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerBase

from .bundle_tracing import (
    GIVEN,
    OWN,
    UNSURE,
    Run,
    Value,
    as_data,
    compiled_template,
    traced,
    traced_data,
    with_line_numbers,
)

package: Any
try:
    from tokenbundle import HookV1 as package
except ImportError:
    package = None

Span = tuple[int, int]  # the start and end of some characters in a text
Messages = Sequence[dict[str, Value]]
Located = Sequence[tuple[int, Span]]  # a chat's ids, each with the characters that it covers

_ROLE = re.compile(r"\w{1,64}")
_USUAL_ROLES = ("system", "developer", "user", "assistant", "model", "tool", "ipython", "function", "observation")
# The arguments of `apply_chat_template` that the template does not see.
NOT_VARIABLES = {
    *("conversation", "chat_template", "tokenize", "sanitize_control_tokens", "return_dict", "tokenizer_kwargs"),
    *("padding", "truncation", "max_length", "return_tensors", "return_assistant_tokens_mask"),
}


class Chat(NamedTuple):
    text: str
    typed: list[Span]  # the caller's text
    replies: list[Span]  # the part of that which is in the assistant's messages
    trained: list[Span]
    unsure: list[Span]  # where the template's text and the caller's cannot be told apart


def overlaps(spans: Sequence[Span], start: int, end: int) -> bool:
    """`spans` are in order, and none is empty."""
    before = bisect_left(spans, (end,))
    return before > 0 and spans[before - 1][1] > start


def apply_guarded_template(tokenizer: Any, call: Mapping[str, Any]) -> Any:
    """`call` has each argument of the installed transformers' `apply_chat_template`, by its name."""
    conversation, with_masks = call["conversation"], call["return_assistant_tokens_mask"]
    if call["continue_final_message"] and (call["add_generation_prompt"] or with_masks):
        raise ValueError("continue_final_message goes with neither add_generation_prompt nor an assistant mask.")
    if with_masks and not (call["return_dict"] and call["tokenize"]):
        raise ValueError("return_assistant_tokens_mask=True needs return_dict=True and tokenize=True.")
    first = conversation[0] if isinstance(conversation, list | tuple) and conversation else None
    is_batch = isinstance(first, list | tuple) or hasattr(first, "messages")
    conversations = [
        each.get("messages") if isinstance(each, Mapping) else getattr(each, "messages", each)
        for each in (conversation if is_batch else [conversation])
    ]
    source = tokenizer.get_chat_template(call["chat_template"], call["tools"])
    arguments = {name: value for name, value in call.items() if name not in NOT_VARIABLES}
    stock = functools.partial(PreTrainedTokenizerBase.apply_chat_template, tokenizer, tokenize=False)
    if not call["tokenize"]:
        with with_line_numbers():
            return stock(conversations if is_batch else conversations[0], chat_template=source, **arguments)

    overflows = (call["tokenizer_kwargs"] or {}).get("return_overflowing_tokens")
    if overflows and (with_masks or not tokenizer.is_fast):
        raise ValueError("this chat cannot overflow into further rows; leave return_overflowing_tokens out.")
    if not any(map(_has_generated_ids, conversations)):
        guard = Guard(tokenizer, source, is_on=call.get("sanitize_control_tokens") is not False)
        renderer = Renderer(stock, source, arguments, tokenizer.special_tokens_map, guard.added_names)
        result = _encoded(guard, _chats(guard, renderer, conversations, call, is_batch), call)
    elif hasattr(package, "chats_with_generated_ids"):
        result = package.chats_with_generated_ids(tokenizer, conversations, call)
    else:
        raise ValueError("a reply has 'generated_ids'; install or upgrade tokenbundle to use them, or take them out.")
    if with_masks and (empty := [number for number, mask in enumerate(result["assistant_masks"]) if 1 not in mask]):
        cause = "it has no message from the assistant with a weight of 1, or max_length has cut that off"
        warnings.warn(f"the assistant mask of conversation {empty[0]} is all zeros: {cause}.", stacklevel=4)
    if not (is_batch or call["return_tensors"] or overflows):
        result.update({name: column[0] for name, column in result.items()})
    result.convert_to_tensors(call["return_tensors"])
    return result if call["return_dict"] else result["input_ids"]


def _has_generated_ids(messages: object) -> bool:
    dicts = (each for each in messages if isinstance(each, dict)) if isinstance(messages, list | tuple) else ()
    return any(each.get("generated_ids") is not None and each.get("role") == "assistant" for each in dicts)


def _chats(guard: "Guard", renderer: "Renderer", given: Value, call: Mapping[str, Any], is_batch: bool) -> list[Chat]:
    chats, arguments = [], [value for name, value in call.items() if name not in NOT_VARIABLES]
    for number, messages in enumerate(given):
        try:
            chats.append(chat := renderer.chat(messages, with_mask=call["return_assistant_tokens_mask"]))
            guard.check_sure(chat, (messages, arguments))
        except ValueError as error:
            if not is_batch or type(error) is not ValueError:
                raise
            raise ValueError(f"conversation {number}: {error}") from None
    return chats


def _encoded(guard: "Guard", chats: list[Chat], call: Mapping[str, Any]) -> Any:
    options = {key: call[key] for key in ("padding", "truncation", "max_length")} | (call["tokenizer_kwargs"] or {})
    result, rows = encode_chats(guard, chats, options)
    if call["return_assistant_tokens_mask"]:
        result["assistant_masks"] = [mask_of(chat, row) for chat, row in zip(chats, rows, strict=True)]
    return result


def encode_chats(guard: "Guard", chats: list[Chat], options: Mapping[str, Any]) -> tuple[Any, Sequence[Located]]:
    encode = _encode_with_backend if guard.tokenizer.is_fast else _encode_in_python
    return encode(guard, chats, {"split_special_tokens": False, **options, "add_special_tokens": False})


def mask_of(chat: Chat, row: Located) -> list[int]:
    """A token is trained on if any of it is. Padding covers no character."""
    mask, spans = [], iter(chat.trained)
    first, last = next(spans, (0, 0))
    for _, (start, end) in row:
        while 0 < last <= start:
            first, last = next(spans, (0, 0))
        mask.append(int(first < end and start < last))
    return mask


class Guard:
    """Knows which control tokens of a chat are forged, which means that the caller has had a hand in them.

    In a reply, only those that the template uses as markers count: people train models to write tokens of their own.
    """

    def __init__(self, tokenizer: Any, source: str, *, is_on: bool) -> None:
        added = tokenizer.added_tokens_decoder
        listed = getattr(tokenizer, "chat_control_tokens", None) or tokenizer.init_kwargs.get("chat_control_tokens")
        controls = {i: t.content for i, t in added.items() if t.special or t.content in (listed or ())}
        self.tokenizer, self.controls = tokenizer, controls if is_on else {}
        self.added_names = [token.content for token in added.values()]
        self._names = set(self.controls.values())
        self._lengths = sorted({len(name) for name in self._names})
        self._head = re.compile("(?=" + ("|".join({re.escape(name[:2]) for name in self._names}) or "(?!)") + ")")
        roles = tokenizer.special_tokens_map.items()
        self._template_text = source + "".join(name for role, name in roles if role in source and type(name) is str)
        self._unknown = tokenizer.unk_token not in (tokenizer.bos_token, tokenizer.eos_token) and tokenizer.unk_token

    def _is_marker(self, name: str, chat: Chat) -> bool:
        """Some templates join their markers from pieces, often from a message's role."""
        edges = [0, *(edge for span in chat.typed for edge in span), len(chat.text)]
        own = " ".join(chat.text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
        twins = {name.replace(role, other) for role in _USUAL_ROLES for other in ("user", "assistant")}
        return any(each in self._template_text or each in own for each in {name, *twins})

    def _forged(self, chat: Chat, found: Iterator[tuple[str, int, int]]) -> Iterator[Span]:
        is_marker = functools.cache(lambda name: self._is_marker(name, chat))
        for name, start, end in found:
            if overlaps(chat.typed, start, end):
                is_in_reply = overlaps(chat.replies, start, start + 1) and overlaps(chat.replies, end - 1, end)
                if not is_in_reply or is_marker(name):
                    yield start, end

    def _spellings(self, text: str) -> Iterator[tuple[str, int, int]]:
        for at in (head.start() for head in self._head.finditer(text)):
            names = (text[at : at + length] for length in self._lengths)
            yield from ((name, at, at + len(name)) for name in names if name in self._names)

    def forged_tokens(self, chat: Chat, row: Located) -> list[Span]:
        """This also finds those that a normaliser has made, or that the vocabulary gives for ordinary text."""

        def found() -> Iterator[tuple[str, int, int]]:
            for name, (start, end) in [(self.controls[i], span) for i, span in row if i in self.controls]:
                text = chat.text[start:end]  # It may have taken the white space around it.
                start += len(text) - len(text.lstrip()) if text.strip() else 0
                is_unknown_text = text.strip() != name and (name == self._unknown or "unk" in name.lower())
                if len(name) > 1 and text and not is_unknown_text:
                    yield name, start, start + len(text.strip() or text)

        return list(self._forged(chat, found()))

    def disguised(self, chats: Sequence[Chat]) -> tuple[list[str], dict[str, str]]:
        """The texts with one of the caller's characters changed in each forged spelling, and each one's stand-in."""
        used, texts, stand_ins = set("".join(chat.text for chat in chats)), [], dict[str, str]()
        unused = (char for char in map(chr, range(0x10FFFD, 0xFFFF, -1)) if char not in used)
        for chat in chats:
            chars = list(chat.text)
            for start, end in self._forged(chat, self._spellings(chat.text)):
                at = next(at for at in range(start, end) if overlaps(chat.typed, at, at + 1))
                chars[at] = stand_ins.get(chat.text[at]) or stand_ins.setdefault(chat.text[at], next(unused))
            texts.append("".join(chars))
        return texts, stand_ins

    def check_sure(self, chat: Chat, given: object) -> None:
        """A token in mixed text is the template's only if nothing that the caller gave could have begun it."""
        if chat.unsure:
            data = json.dumps(traced_data(given, GIVEN), ensure_ascii=False, default=str)
            strings = "".join(re.findall(r'"((?:[^"\\]|\\.)*)"', data))
            for name, start, end in self._spellings(chat.text):
                if overlaps(chat.unsure, start, end) and name[0] in strings:
                    raise ValueError(
                        "the chat template puts its own text and a message's through one filter, so that "
                        f"{name!r} may be either's; write the two out one after the other."
                    )

    def refuse_forged(self, chat: Chat, row: Located) -> None:
        for start, end in self.forged_tokens(chat, row):
            if (name := chat.text[start:end]) != self._unknown and "unk" not in name.lower():
                raise ValueError(f"this vocabulary has no way to write {name!r} as text; take it out of the message.")


def _twin(guard: Guard, stand_ins: Mapping[str, str]) -> Any:
    """A copy of the tokenizer whose normaliser takes the disguises off, once added tokens have been looked for."""
    backend, twin, names = guard.tokenizer.backend_tokenizer, copy.copy(guard.tokenizer), set(guard.controls.values())
    other = twin._tokenizer = Tokenizer(backend.model)  # the one private name of transformers in this file
    undo = [normalizers.Replace(stand_in, char) for char, stand_in in stand_ins.items()]
    other.normalizer = normalizers.Sequence([*undo, *filter(None, [backend.normalizer])])
    other.pre_tokenizer, other.post_processor = backend.pre_tokenizer, backend.post_processor
    for _, token in sorted(backend.get_added_tokens_decoder().items()):
        flags = {flag: getattr(token, flag) for flag in ("single_word", "lstrip", "rstrip", "special")}
        is_normalized = token.normalized and token.content not in names  # or the normaliser could make one
        other.add_tokens([AddedToken(token.content, normalized=is_normalized, **flags)])
    # A model such as a unigram has control tokens among its pieces, so what is left of their spellings is split.
    pieces = [name for name in names if len(name) > 1 and backend.model.token_to_id(name) is not None]
    if pieces and type(backend.model).__name__ != "BPE":
        pattern = Regex("|".join(f"{re.escape(name[0])}(?={re.escape(name[1:])})" for name in pieces))
        steps = [backend.pre_tokenizer, pre_tokenizers.Split(pattern, "merged_with_previous")]
        other.pre_tokenizer = pre_tokenizers.Sequence([step for step in steps if step is not None])
    return twin


def _encode_with_backend(guard: Guard, chats: list[Chat], options: dict[str, Any]) -> tuple[Any, Sequence[Located]]:
    def rows_of(result: Any) -> list[tuple[Chat, Located]]:
        numbers = result.get("overflow_to_sample_mapping", range(len(chats)))
        spans = result["offset_mapping"] if options.get("return_offsets_mapping") else result.pop("offset_mapping")
        rows = zip(numbers, result["input_ids"], spans, strict=True)
        return [(chats[number], list(zip(*row, strict=True))) for number, *row in rows]

    with_offsets = options | {"return_offsets_mapping": True}
    rows = rows_of(result := guard.tokenizer([chat.text for chat in chats], **with_offsets))
    if any(guard.forged_tokens(*row) for row in rows):
        texts, stand_ins = guard.disguised(chats)
        rows = rows_of(result := PreTrainedTokenizerBase.__call__(_twin(guard, stand_ins), texts, **with_offsets))
        for row in rows:
            guard.refuse_forged(*row)
    return result, [row for _, row in rows]


def _encode_in_python(guard: Guard, chats: list[Chat], options: dict[str, Any]) -> tuple[Any, Sequence[Located]]:
    """One of our Python classes takes texts that have been cut at their added tokens already."""
    tokenizer, texts, rows = guard.tokenizer, [], []
    for chat, disguised in zip(chats, guard.disguised(chats)[0], strict=True):
        text = tokenizer.cut(chat.text, True)
        text.parts = tokenizer.cut(disguised, options["split_special_tokens"], in_chat=True).parts
        row = tokenizer.locate(text)
        # Some vocabularies give a control token for ordinary text. That then goes character by character.
        if cuts := sorted({at for start, end in guard.forged_tokens(chat, row) for at in range(start + 1, end)}):
            text.parts = [
                part._replace(start=start, end=end)
                for part in text.parts
                for start, end in pairwise(
                    [part.start, *cuts[bisect_left(cuts, part.start + 1) : bisect_left(cuts, part.end)], part.end]
                )
            ]
            guard.refuse_forged(chat, row := tokenizer.locate(text))
        texts.append(text)
        rows.append(row)
    result = tokenizer(texts, **options)
    for number, (ids, row) in enumerate(zip(result["input_ids"], rows, strict=True)):
        kept = row[max(len(row) - len(ids), 0) :] if tokenizer.truncation_side == "left" else row[: len(ids)]
        pads = [(-1, (0, 0))] * (len(ids) - len(kept))
        rows[number] = pads + kept if (options.get("padding_side") or tokenizer.padding_side) == "left" else kept + pads
    return result, rows


def _is_plain(messages: Sequence[Value]) -> bool:
    """Whether each message is just a role and a string."""
    for message in messages:
        if type(message) is not dict or len(message) != 2:
            return False
        if type(message.get("role")) is not str or type(message.get("content")) is not str:
            return False
    return True


def _traced_message(message: object, index: int) -> dict[str, Value]:
    """A role is the template's own text if it is one word, since some templates build their markers from it."""
    message = as_data(message)
    if not isinstance(message, Mapping):
        raise ValueError(f"message {index} is a {type(message).__name__}; give a dict with 'role' and 'content'.")
    fields = {key if key in ("role", "content") else traced_data(key, index): value for key, value in message.items()}
    return {
        key: str.__str__(value)
        if key == "role" and isinstance(value, str) and _ROLE.fullmatch(value)
        else traced_data(value, index)
        for key, value in fields.items()
    }


def chat_of(runs: Sequence[Run], messages: Messages) -> Chat:
    chat = Chat("".join([run[0] for run in runs]), [], [], [], [])
    _, typed, replies, trained, unsure = chat
    at = 0
    for text, origin, is_tagged in runs:
        start, at = at, at + len(text)
        if origin != OWN and text:
            (unsure if origin == UNSURE else typed).append((start, at))
        if origin >= 0 and text and messages[origin].get("role") == "assistant":
            replies.append((start, at))
        if is_tagged and text:
            trained.append((trained.pop()[0] if trained and trained[-1][1] == start else start, at))
    return chat


def weights_of(messages: Messages) -> dict[int, bool]:
    """Whether each reply, by its index, is trained on."""
    weights = {at: each.get("weight") for at, each in enumerate(messages) if each.get("role") == "assistant"}
    for index, weight in weights.items():
        if weight not in (None, 0, 1):
            raise ValueError(f"message {index} has the weight {weight!r}; give 0 or 1.")
    return {index: weight != 0 for index, weight in weights.items()}


def _weighted(tagged: Sequence[Span], runs: Sequence[Run], weights: Mapping[int, bool]) -> Iterator[Span]:
    """A tagged span belongs to the replies whose text it has. One with none belongs to those that it lies between."""
    starts = accumulate((len(run[0]) for run in runs), initial=0)
    pieces = [(start, run[1]) for start, run in zip(starts, runs, strict=False) if run[1] >= 0 and run[0]]
    latest = [*accumulate((origin for _, origin in pieces), max, initial=0), max(weights)]
    for start, end in tagged:
        first, last = bisect_left(pieces, (start,)), bisect_left(pieces, (end,))
        near = {origin for _, origin in pieces[first:last]} or range(latest[first], latest[first + 1] + 1)
        owners = sorted(index for index in near if index in weights)
        if len({weights[index] for index in owners}) > 1:
            raise ValueError(f"message {owners[-1]}: the template joins it to a reply of another weight.")
        if not owners or weights[owners[0]]:
            yield start, end


class Renderer:
    """A template with the arguments of one call."""

    def __init__(
        self,
        stock: Callable[..., Value],
        source: str,
        arguments: Mapping[str, Value],
        markers: Mapping[str, object],
        added_tokens: Collection[str],
    ) -> None:
        self._stock, self._source, self._arguments = stock, source, arguments
        self._template = compiled_template(source)
        self._with_prompt = arguments.get("add_generation_prompt", False)
        self._added_tokens = added_tokens
        variables = {name: value for name, value in arguments.items() if name != "continue_final_message"}
        if any(isinstance(value, list | tuple | Mapping) for value in variables.values()):
            variables |= self._as_stock_has_it([{"role": "user", "content": ""}], variables, list(variables)) or {}
        self._variables = dict(markers) | {
            name: value if name.endswith("_token") else traced_data(value, GIVEN) for name, value in variables.items()
        }

    def _as_stock_has_it(self, messages: object, variables: Mapping[str, object], names: Sequence[str]) -> Value:
        """Each version of transformers prepares the data in its own way, so it is asked. None if that is not JSON."""
        listed = ", ".join(f"{name!r}: {name}" for name in names if name.isidentifier())
        try:
            text = self._stock(messages, chat_template=f"{{{{ {{{listed}}} | tojson }}}}", **variables)
        except TypeError as error:
            if "JSON" in str(error) or "keys must be" in str(error):
                return None
            raise
        return json.loads(text)

    def runs(self, messages: Messages, with_prompt: bool) -> list[Run]:
        return self._template.runs({**self._variables, "messages": messages, "add_generation_prompt": with_prompt})

    def traced(self, messages: Value) -> list[dict[str, Value]]:
        if not isinstance(messages, list | tuple) or not messages:
            raise ValueError("message 0 is missing: a conversation is a list of messages.")
        if _is_plain(messages):
            return [
                {**message, "content": traced(message["content"], index)}
                if message["role"] in _USUAL_ROLES
                else _traced_message(message, index)
                for index, message in enumerate(messages)
            ]
        if not any(isinstance(message, str | list | int | None) for message in messages):
            messages = (self._as_stock_has_it(list(messages), {}, ["messages"]) or {"messages": messages})["messages"]
        return [_traced_message(message, index) for index, message in enumerate(messages)]

    def _unclosed(self, messages: Value, traced_messages: Messages) -> Chat:
        """transformers adds a word to the last message and cuts the text there. It is asked where that is."""
        with with_line_numbers():
            text = self._stock(list(messages), chat_template=self._source, **self._arguments)
        field = self._arguments["continue_final_message"]
        holder, key = traced_messages[-1], field if isinstance(field, str) else "content"
        if isinstance(holder[key], list | tuple):
            holder, key = next(part for part in reversed(holder[key]) if "text" in part), "text"
        holder[key] = traced(f"{holder[key]}x", index := len(traced_messages) - 1)
        chat = chat_of(self.runs(traced_messages, False), traced_messages)
        if not chat.text.startswith(text):
            raise ValueError(f"message {index} cannot be continued, since the template rewrites it as it grows.")
        return chat._replace(text=text, trained=[])

    def trained(self, messages: Messages, runs: list[Run], tagged: list[Span], with_prompt: bool) -> list[Span]:
        weights = weights_of(messages)
        if self._template.has_tags:
            if weights and not tagged:
                raise ValueError(
                    f"message {min(weights)} is the assistant's, but the chat template's {{% generation %}} tags mark "
                    "nothing; put them around what the assistant writes, or take them out."
                )
            return tagged if all(weights.values()) else list(_weighted(tagged, runs, weights))
        return list(compress(self.turns.spans(messages, runs, weights, with_prompt), weights.values()))

    @cached_property
    def turns(self) -> "Turns":
        text = self._source + "".join(value for value in self._variables.values() if isinstance(value, str))
        markers = [name for name in self._added_tokens if name in text and name.strip()]
        return Turns(self.runs, markers, self._variables.get("eos_token"), self._template.prompt_is_fixed)

    def chat(self, messages: object, *, with_mask: bool) -> Chat:
        traced_messages = self.traced(messages)
        if self._arguments.get("continue_final_message"):
            return self._unclosed(messages, traced_messages)
        runs = self.runs(traced_messages, self._with_prompt)
        chat = chat_of(runs, traced_messages)
        if with_mask:
            return chat._replace(trained=self.trained(traced_messages, runs, chat.trained, self._with_prompt))
        return chat


# Where a template has no `generation` tags, `Turns` finds what the assistant would generate.
#
# A rendering knows where the text of each message is, and calls the rest gaps. A reply starts where the gap before it
# stops matching the generation prompt, and ends at the marker that closes it in the gap behind. Nothing that a caller
# wrote is ever searched for, and it does not matter if the template rewrites earlier turns. The prompt and the closing
# marker come from rendering the chat up to that turn. A long chat is cut down to a few messages for that, and equal
# gaps are looked into once, so time grows linearly.

_WHOLE_MESSAGES = 16  # Up to here a chat is not cut down.
_MARKER = r"<[^<>\s]+>|\[/?[A-Z_]+\]"
_REASONING = re.compile(r"(?i)[<[][^<>[\s]*(think|thought|reason)[^<>\]\s]*[>\]]|<[^<>\s]+>(?=thought|analysis)")
_OTHER_ROLE = r"(?i:(?:[<[][^<>\s]*?)?(?<![a-z])(?:user|human|system|developer)(?![a-z]))"
_UNIT = re.compile(r"(\d+)|\S")
_REMEDY = "put {% generation %} and {% endgeneration %} around what the assistant writes in the chat template"


class _Unknown(Exception):
    """Why a reply's span cannot be known."""


class _Reply(NamedTuple):
    """The gaps before and behind the reply in a chat of one exchange."""

    opening: str
    closing: str


class _Layout:
    """Gap k lies before piece k, and a last one behind them all. Tools and documents are blanked out of gaps."""

    def __init__(self, runs: Sequence[Run]) -> None:
        self.runs = runs
        self.origins: list[int] = []  # of each piece
        self.gaps: list[str] = []
        self.starts = [0]  # of each gap
        at, gap = 0, ""
        for text, origin, _ in runs:
            at += len(text)
            if origin == OWN:
                gap += text
            elif not text and origin in self._with_text:  # An empty piece is kept only to place an empty message.
                continue
            elif origin >= 0:
                self.origins.append(origin)
                self.gaps.append(gap)
                self.starts.append(at)
                gap = ""
            elif origin == UNSURE:
                raise _Unknown("a filter mixes the template's text with the messages'")
            else:
                gap += "\0" * len(text)
        self.gaps.append(gap)

    @cached_property
    def _with_text(self) -> set[int]:
        return {origin for text, origin, _ in self.runs if text}

    @cached_property
    def text(self) -> str:
        return "".join([run[0] for run in self.runs])

    def origin_before(self, gap: int) -> int | None:
        return self.origins[gap - 1] if gap else None

    def piece(self, number: int) -> str:
        return self.text[self.starts[number] + len(self.gaps[number]) : self.starts[number + 1]]


def _shared(one: str, other: str) -> int:
    return len(os.path.commonprefix([one, other]))


def _alike(one: str, other: str, start: int = 0) -> tuple[int, bool]:
    """How far `other` goes on from `start` as `one` does, white space and numbers aside, and if that is all of it."""
    units, end = _UNIT.finditer(other, start), start
    for unit in _UNIT.finditer(one):
        if not (found := next(units, None)) or (found[0] != unit[0] and not (found[1] and unit[1])):
            return end, False
        end = found.end()
    return end, True


def _behind(prompt: str, gap: str, starts: Iterable[int] = (0,)) -> int | None:
    """Where the prompt ends, if the gap has the like of it at one of these places."""
    for end, is_whole in (_alike(prompt, gap, start) for start in starts):
        if is_whole:
            return end + _shared(prompt[len(prompt.rstrip()) :], gap[end:])
    return None


def _after_space(text: str, at: int) -> int:
    return len(text) - len(text[at:].lstrip())


def _contexts(messages: Messages, index: int) -> Iterator[Messages]:
    """The messages before this one: first only those that lead up to it, and then all."""
    if index > _WHOLE_MESSAGES:
        start = index
        while start and messages[start - 1].get("role") != "assistant":
            start -= 1
        head = [message for message in messages[:1] if message.get("role") in ("system", "developer")]
        if start and messages[start].get("role") != "user":  # Tools have answered, or the assistant goes on.
            asked = next((at for at in range(start, -1, -1) if messages[at].get("role") == "user"), None)
            head += [messages[at] for at in (asked, start - 1) if at is not None]
        if start:
            yield [*head, *messages[start:index]]
    yield messages[:index]


class Turns:
    """`render` takes messages, and whether to add the generation prompt. `markers` are the added tokens in use."""

    def __init__(
        self,
        render: Callable[[Messages, bool], list[Run]],
        markers: Collection[str],
        eos: object,
        prompt_is_fixed: bool,
    ) -> None:
        self._render, self._eos, self._prompt_is_fixed = render, eos, prompt_is_fixed
        self.marker = re.compile("|".join([*map(re.escape, sorted(markers, key=len, reverse=True)), _MARKER]))
        self._reply_starts: dict[tuple[str, object], int] = {}
        self._reply_ends: dict[tuple[object, ...], tuple[int, int]] = {}

    def _probe(self, messages: Messages, with_prompt: bool = False) -> _Layout:
        try:
            return _Layout(self._render(messages, with_prompt))
        except Exception as error:  # A template can raise anything.
            raise _Unknown(f"the chat cannot be rendered up to there ({error})") from error

    def _plain(self, *roles: str, with_prompt: bool = False) -> list[str]:
        """The gaps between messages of these roles. Some templates take only lists of parts, or parts of their own."""
        for form in ("x", [{"type": "text", "text": "x"}], None):
            contents = [form or self._contents.get(role) for role in roles]
            chat = [{"role": role, "content": traced_data(contents[at], at)} for at, role in enumerate(roles)]
            with suppress(_Unknown):
                origins = (layout := self._probe(chat, with_prompt)).origins
                if [origin for origin, _ in groupby(origins)] == list(range(len(roles))):
                    return [*(layout.gaps[origins.index(at)] for at in range(len(roles))), layout.gaps[-1]]
        raise _Unknown("the template does not write each message of a plain chat once")

    @cached_property
    def _prompt(self) -> str:
        """What `add_generation_prompt` adds. With nothing, the user's turn must have opened the assistant's."""
        closed, opened = self._plain("user")[-1], self._plain("user", with_prompt=True)[-1]
        if opened == closed and not _REASONING.search(opened) and not _alike(self._plain_reply.opening, opened)[1]:
            raise _Unknown("the template has no generation prompt")
        return opened[_shared(closed, opened) :]

    @cached_property
    def _lead_in(self) -> str:
        """Words with which the prompt starts the reply off, and which a finished turn does not have."""
        opened = self._plain("user", with_prompt=True)[-1]
        rest = opened.removeprefix(self._plain_reply.opening)
        return rest if rest.strip() and self.marker.search(self._prompt.removesuffix(rest)) and rest != opened else ""

    def _header_of(self, prompt: str) -> str:
        """A prompt may go on to open a block of reasoning, which a reply need not have."""
        return prompt[: block.start()] if (block := _REASONING.search(prompt)) else prompt.removesuffix(self._lead_in)

    @cached_property
    def _next_turn(self) -> str:
        """The start of another turn that the template writes behind a last reply, if it does."""
        (before_user, asked), replied = self._plain("user"), self._plain_reply.closing
        after_user, after_reply = self.marker.findall(asked), list(self.marker.finditer(replied))
        if not self._prompt and after_user and after_reply and after_user[-1] == after_reply[-1][0]:
            closers = [found for found in after_reply if found[0] == after_user[0] and len(after_user) > 1]
            closers = closers or [found for found in after_reply if found[0] not in after_user][-1:]
            if not closers:
                raise _Unknown("the template opens a turn behind every message")
            return replied[closers[0].end() :].lstrip()
        openers = {*self.marker.findall(before_user)} - {*after_user} | {*self.marker.findall(self._prompt)[:1]}
        pattern = re.compile("|".join([*(re.escape(name) for name in openers if name != self._eos), _OTHER_ROLE]))
        found = pattern.search(replied, after_reply[0].end() if after_reply else 0)
        return found[0] if found else ""

    @cached_property
    def _plain_reply(self) -> _Reply:
        return _Reply(*self._plain("user", "assistant")[1:])

    @cached_property
    def _between_turns(self) -> str:
        return self._plain("user", "assistant", "user")[2].lstrip()

    def spans(self, messages: Messages, runs: Sequence[Run], replies: Collection[int], with_prompt: bool) -> list[Span]:
        """Of the replies with these indices."""
        spans: list[Span] = []
        index = min(replies, default=0)
        self._contents = {str(message.get("role")): message.get("content") for message in messages[: index + 1]}
        try:
            layout = _Layout(runs)
            places: dict[int, list[int]] = {}
            for number, origin in enumerate(layout.origins):
                places.setdefault(origin, []).append(number)
            for index in replies:
                is_last = index == len(messages) - 1 and not with_prompt
                spans.append(self._span(messages, index, layout, places, is_last))
                if len(spans) > 1 and spans[-1][0] < spans[-2][1]:
                    raise _Unknown("the template joins it to the reply before it")
        except _Unknown as cause:
            problem = f"message {index}: what the assistant writes is not known, since {cause}"
            raise ValueError(f"{problem}; {_REMEDY}.") from None
        return spans

    def _span(
        self, messages: Messages, index: int, layout: _Layout, places: dict[int, list[int]], is_last: bool
    ) -> Span:
        if pieces := places.get(index):
            first = last = pieces[0]
            while last < len(layout.origins) and layout.origins[last] == index:
                last += 1
            if pieces[-1] >= last:  # A tool's name may be repeated with its result.
                inside = {layout.piece(number) for number in range(first, last)}
                if any(layout.piece(n).strip() and layout.piece(n) not in inside for n in pieces[last - first :]):
                    raise _Unknown("the template writes other messages into the middle of it")
        else:  # It is empty, and lies in the gap behind the nearest message that is not.
            first = last = next((places[at][-1] + 1 for at in range(index - 1, -1, -1) if at in places), 0)
        start = self._start(messages, index, layout, first)
        gaps = layout.gaps[first + 1 : last + 1] or [layout.gaps[first][start:]]
        key = (is_last and last == len(layout.origins), first == last, *gaps)
        if not (found := self._reply_ends.get(key)):
            closing = (
                gaps[-1] if key[0] else self._closing(messages, index, layout.gaps[first][:start] * (first == last))
            )
            found = self._reply_ends[key] = self._end(gaps, closing)
        gap_start = layout.starts[first + 1 + found[0]] if last > first else layout.starts[first] + start
        span = layout.starts[first] + start, gap_start + found[1]
        if span[0] >= span[1]:
            raise _Unknown("the template writes nothing for it")
        return span

    def _start(self, messages: Messages, index: int, layout: _Layout, gap_number: int) -> int:
        """How far into this gap the reply starts."""
        gap, before = layout.gaps[gap_number], layout.origin_before(gap_number)
        is_usual = before == index - 1
        key = (gap, messages[index - 1].get("role"))
        if is_usual and (known := self._reply_starts.get(key)) is not None:
            return known
        prompt, header = self._prompt, self._header_of(self._prompt).rstrip()
        cause = _Unknown("it does not stand behind the template's generation prompt")
        if not index:  # Few templates can render a chat of no messages, so the prompt is looked for in their text.
            if not header or (at := gap.rfind(header)) < 0:
                raise cause
            return at + (self._prompt_length(prompt, gap[at:]) or 0)
        for context in _contexts(messages, index) if is_usual else [messages[:index]]:
            try:
                probe = self._probe(context, with_prompt=True)
            except _Unknown as error:
                cause = error
                continue
            opening = probe.gaps[-1]
            if probe.origin_before(len(probe.origins)) != before:
                continue
            may_go_on = len(opening) > len(gap) and opening.startswith(gap)
            if may_go_on and layout.text.startswith(opening, layout.starts[gap_number]):
                return len(opening)  # The reply's own text repeats the end of the prompt, such as "<think>".
            if (length := self._prompt_length(opening, gap)) is not None:
                if header and gap.startswith(header, length):  # The template gave no prompt at this turn.
                    length += self._prompt_length(prompt, gap[length:]) or 0
            elif (length := self._loose_prompt_length(opening, gap, key[1] if is_usual else None)) is None:
                continue
            if self._prompt_is_fixed and is_usual and not may_go_on:
                self._reply_starts[key] = length
            return length
        raise cause

    def _loose_prompt_length(self, opening: str, gap: str, role_before: object) -> int | None:
        """For a template that ends a chat otherwise than it goes on with one. `opening` ends with the prompt."""
        header = self._header_of(self._prompt).strip()
        lengths = [_behind(opening, gap), _behind(self._header_of(opening), gap)]
        if role_before and header:
            starts = [found.start() for found in re.finditer(re.escape(header[0]), gap)]
            lengths += [_behind(each, gap, starts) for each in (self._prompt, self._header_of(self._prompt))]
        if role_before == "tool":  # The assistant's turn may go on behind a result.
            lengths.append(_behind(opening.removesuffix(self._prompt), gap))
        return next((length for length in lengths if length is not None), None)

    def _prompt_length(self, prompt: str, gap: str) -> int | None:
        """How much of a gap is the prompt. None if the gap starts otherwise."""
        header = self._header_of(prompt)
        if not gap.startswith(header.rstrip()) or _alike(header, gap)[0] > len(header.rstrip()):  # as 2 and 20
            return None
        if gap.startswith(prompt):
            # Line ends in a row are one token, which the model is given and never generates.
            return len(gap) - len(gap[len(prompt) :].lstrip("\n")) if prompt.endswith("\n") else len(prompt)
        length = _shared(header, gap)
        if (block := _REASONING.search(prompt)) and block[0] in self._plain_reply.opening:
            end = f"{block[0][0]}/{block[0][1:]}"  # An earlier turn's prompt may have been rewritten to "</think>".
            length += len(end) * gap.startswith(end, length)
        return length

    def _closing(self, messages: Messages, index: int, opening: str) -> str:
        """The gap behind a reply when that is the last message. For an empty reply, that has its `opening` too."""
        for context in _contexts(messages, index):
            try:
                closing = self._probe([*context, messages[index]]).gaps[-1]
            except _Unknown:
                continue
            if closing.startswith(opening):
                return closing[len(opening) :]
        if not opening:
            raise _Unknown("the chat cannot be rendered up to there")
        return self._plain_reply.closing

    def _end(self, gaps: Sequence[str], closing: str) -> tuple[int, int]:
        """In which of the gaps behind a reply's pieces it ends, and where."""
        if self._next_turn and (at := closing.find(self._next_turn, 1)) > 0:
            closing = closing[:at]
        number = next((n for n in reversed(range(len(gaps))) if gaps[n].startswith(closing)), len(gaps) - 1)
        gap, first = gaps[number], self.marker.search(closing)
        shared, is_whole = _alike(closing, gap)
        goes_on_with_text = not (is_whole or self.marker.match(gap, _after_space(gap, shared)))
        if first and goes_on_with_text and shared <= (at := gap.find(first[0])):  # They differ before that marker.
            shared, is_whole = _alike(closing[first.start() :], gap, at)
        markers = list(self.marker.finditer(gap))
        shared = next((found.start() for found in markers if found.start() < shared < found.end()), shared)
        closers = [found for found in markers if found.end() <= shared]
        following = self.marker.match(gap, _after_space(gap, shared))
        if not self._plain_reply.closing.strip() and not (closers and self._between_turns.startswith(closers[-1][0])):
            # It is the next turn's first marker that ends this one.
            return number, following.end() if following else len(gap[: _after_space(gap, shared)].rstrip(" "))
        if closers:
            end = closers[-1].end()
        elif first and following:  # A last reply has a closing marker of its own.
            end = following.end()
        elif is_whole:
            end = shared
        else:
            raise _Unknown("no marker ends it")
        return number, len(gap[: _after_space(gap, end)].rstrip(" "))  # A space goes with the next turn's first word.
