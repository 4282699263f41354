# SPDX-License-Identifier: MIT
"""A short cut for chats of plain messages whose roles have come up before: it skips Jinja and the search for markers.

The template is rendered once with a `Slot` for each content. If it never looks into one, then every chat of those roles
is that rendering, filled in. A chat that has an added token, or anything else unusual, takes the long way.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from .bundle_parts import Added, CutText
from .bundle_template import Renderer, Stock, is_plain, overlaps
from .bundle_template_call import ChatCall
from .bundle_template_ids import Encoded, TemplateEncoder, placed

_MOST_RENDERERS, _MOST_PLANS, _MOST_MESSAGES = 8, 512, 1024
Shape = tuple[str | None, ...]  # each message's role, and None behind that of an empty one


class _Step(NamedTuple):
    """Ids that are the same in each chat, with their mask, and then a text around one message's content."""

    ids: list[int]
    mask: list[int]
    untrained: list[int] | None  # the ids of the text's start, if the rest of it is trained on
    head: str
    message: int
    tail: str
    part: str  # that text as it was cut, with the slot in it


class _Plan(NamedTuple):
    steps: list[_Step]
    ids: list[int]  # behind the last step
    mask: list[int]


def _shape_of(messages: object) -> Shape | None:
    if type(messages) is not list or len(messages) > _MOST_MESSAGES or not is_plain(messages):
        return None
    shape: list[str | None] = []
    for message in messages:
        shape += (message["role"],) if message["content"] else (message["role"], None)
    return tuple(shape)


def _stands_firm(token: Added, others: Sequence[Added]) -> bool:
    """Whether it is found just the same whatever text is beside it."""
    name = token.content
    is_overlapped = any(name[0] in other.content[1:] or other.content[:-1].startswith(name) for other in others)
    if token.normalized:  # Those that are not are found first.
        is_overlapped |= any(not other.normalized and other.content[0] in name[1:] for other in others)
    return not (token.lstrip or token.rstrip or token.single_word or is_overlapped)


class TemplateChats:
    """Encodes the chats of calls. It keeps what it learns, so make a new one when the tokenizer changes."""

    def __init__(self, encoder: TemplateEncoder) -> None:
        self.encoder = encoder
        self._kept: dict[object, tuple[Renderer, dict[Shape, _Plan | bool]]] = {}

    def _renderer(
        self, stock: Stock, source: str, call: ChatCall, markers: Mapping[str, object]
    ) -> tuple[Renderer, dict[Shape, _Plan | bool]]:
        """With its plans. True stands for a shape that has come up once, and False for one that has no plan."""
        key = (source, call.with_masks, call.sanitizes, repr(markers), *map(repr, call.arguments.items()))
        if not (kept := self._kept.get(key)):
            kept = Renderer(stock, source, call.arguments, markers, self.encoder.added_names), {}
            is_simple = all(isinstance(value, str | int | None) for value in call.arguments.values())
            if is_simple and "strftime_now" not in source and "random" not in source:
                self._kept = {**self._kept, key: kept} if len(self._kept) < _MOST_RENDERERS else {key: kept}
        return kept

    def _plan(self, renderer: Renderer, messages: Sequence[Mapping[str, str]], with_masks: bool) -> _Plan | None:
        encoder, table = self.encoder, self.encoder.table
        chat, slots = renderer.with_slots(messages, with_mask=with_masks)
        parts = encoder.cut(chat)
        added = list(table.added.values())
        markers = {item for item, _ in parts if isinstance(item, int)}
        if not all(_stands_firm(table.added[i], added) for i in markers):
            return None
        steps, ids, mask = [], [], []
        for (item, start, end), row in zip(placed(parts), *encoder.rows([parts]), strict=True):
            inside = [at for at in range(start, end) if at in slots]
            if isinstance(item, str) and (len(item) != end - start or not encoder.is_ordinary(row)):
                return None
            if not inside:
                ids += row
                mask += encoder.mask(
                    [(a - start, b - start) for a, b in chat.spans_in(start, end)], [(item, end - start)], [row]
                )
                continue
            if isinstance(item, int) or len(inside) > 1:
                return None
            at, untrained = inside[0] - start, None
            if overlaps(chat.trained, start, end):
                (first, last), *others = chat.spans_in(start, end)
                if others or first > start + at or last < end:
                    return None
                untrained = encoder.ids_of_head(item, first - start) if first > start else []
            steps.append(_Step(ids, mask, untrained, item[:at], slots[inside[0]], item[at + 1 :], item))
            ids, mask = [], []
        return _Plan(steps, ids, mask)

    def _plan_for(
        self, renderer: Renderer, plans: dict[Shape, _Plan | bool], call: ChatCall, messages: object
    ) -> _Plan | None:
        if not (shape := _shape_of(messages)):
            return None
        plan = plans.get(shape)
        if plan is None and len(plans) >= _MOST_PLANS:
            plans.clear()
        if plan is True:
            plan = False
            with suppress(Exception):  # The template has looked into a slot. Any other error comes again.
                plan = self._plan(renderer, messages, call.with_masks) or False  # type: ignore[arg-type]
        plans[shape] = True if plan is None else plan
        return plan or None  # type: ignore[return-value]

    def _filled(self, plan: _Plan, rows: Sequence[list[int]]) -> Encoded | None:
        ids: list[int] = []
        mask: list[int] = []
        is_ordinary, count_within = self.encoder.is_ordinary, self.encoder.count_within
        for (fixed_ids, fixed_mask, untrained, _, _, _, _), row in zip(plan.steps, rows, strict=True):
            ids += fixed_ids
            ids += row
            mask += fixed_mask
            if not is_ordinary(row):
                return None
            count = len(row) if untrained is None else count_within(untrained, row)
            mask += [0] * count
            mask += [1] * (len(row) - count)
        ids += plan.ids
        mask += plan.mask
        return ids, mask

    def _by_plans(
        self, planned: Mapping[int, _Plan], conversations: Sequence[Sequence[Mapping[str, str]]]
    ) -> dict[int, Encoded]:
        encoder, in_place_of = self.encoder, self.encoder.table.in_place_of
        texts: list[str] = []
        for number, plan in planned.items():
            messages = conversations[number]
            for _, _, _, head, index, tail, part in plan.steps:
                text = f"{head}{messages[index]['content']}{tail}"
                texts.append(text if type(part) is str else in_place_of(part, text))
        marked = encoder.with_added_tokens(texts)
        try:
            rows = encoder.ordinary_rows(
                ["" if at in marked else text for at, text in enumerate(texts)] if marked else texts
            )
        except UnicodeError:
            return {}
        found, start = {}, 0
        for number, plan in planned.items():
            end = start + len(plan.steps)
            if (not marked or marked.isdisjoint(range(start, end))) and (filled := self._filled(plan, rows[start:end])):
                found[number] = filled
            start = end
        return found

    def cut_texts(self, stock: Stock, source: str, call: ChatCall, markers: Mapping[str, object]) -> list[CutText]:
        renderer, encoder = self._renderer(stock, source, call, markers)[0], self.encoder
        return [encoder.cut_text(call.chat(n, renderer, encoder.spellings)) for n in range(len(call.conversations))]

    def encode(self, stock: Stock, source: str, call: ChatCall, markers: Mapping[str, object]) -> list[Encoded]:
        """For each conversation, its ids and its mask."""
        (renderer, plans), encoder = self._renderer(stock, source, call, markers), self.encoder
        found: dict[int, Encoded] = {}
        if call.sanitizes and not call.arguments["continue_final_message"] and not call.splits_markers:
            each = (self._plan_for(renderer, plans, call, messages) for messages in call.conversations)
            found = self._by_plans({n: plan for n, plan in enumerate(each) if plan}, call.conversations)
        rest = [number for number in range(len(call.conversations)) if number not in found]
        chats = [call.chat(number, renderer, encoder.spellings) for number in rest]
        found.update(zip(rest, encoder.encode(chats), strict=True))
        return [found[number] for number in range(len(found))]
