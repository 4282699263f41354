"""Learns a running tokenizer's table, markers and settings, by calling it."""

import hashlib
import itertools
import json
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..errors import BundleError
from ..formats.basics import MAX_IDS
from ..formats.reference import Frame
from ..probes import GREETING
from ..verification import call_script
from ..verification.code_process import RunningCode
from ..verification.texts import alone_and_between_words, probe_texts

_SAMPLES, _PAIRS = 300, 40
Rows = Mapping[str, list[int]]  # texts, with their ids


@dataclass(frozen=True)
class Description:
    state: dict[str, Any]  # the fields of `wrapped.State` that do not concern files
    config: dict[str, Any]  # as in tokenizer_config.json
    rows: Rows  # the texts that were tried and that the code encodes
    is_pretrained: bool  # It is a subclass of transformers' classes.


def describe(code: RunningCode, more_texts: Sequence[str]) -> Description:
    facts = code.ask("facts")
    if not 0 < facts["size"] <= MAX_IDS:
        raise BundleError(
            f"its size, {facts['size']:,}, is over the limit of {MAX_IDS:,}" if facts["size"] else "it has no size",
            "give it a vocab_size, or a __len__.",
            place=code.recipe.label,
        )
    decoded = code.decode([[i] for i in range(facts["size"])])
    texts = [None if text is None or "\ufffd" in text else text for text in decoded]
    samples = _samples(code, [i for i, text in enumerate(texts) if text and i not in dict(facts["markers"])])
    words = {i: text.encode() for i, text in enumerate(texts) if text}
    rows = _rows(code, [*probe_texts(words), *samples], len(texts))
    behaviour = hashlib.sha256(json.dumps(list(rows.items())).encode()).hexdigest()

    roles, control_ids, frame = _markers(code, facts, texts, rows)
    marked = [text for name in control_ids for text in (name, *(f"{s}{name}{s} {name}" for s in samples[:2]))]
    own = alone_and_between_words(facts["strings"])
    rows |= _rows(code, [*filter(None, texts), *marked, *own, *more_texts], len(texts))
    if not all(_is_framed(ids, frame) for ids in rows.values()):
        frame = ([], [])
    inner = {text: ids[len(frame[0]) : len(ids) - len(frame[1])] for text, ids in rows.items()}
    if not any(inner.values()):
        raise BundleError("its encode gives no ids for any text", "mend it.", place=code.recipe.label)

    names = _names(texts, dict(facts["names"]), control_ids)
    name_of = {i: name for name, i in control_ids.items()}
    config = {key: value for key, value in facts["settings"].items() if value is not None}
    config |= {f"{role}_token": name_of[i] for role, i in roles.items()}
    config |= {"add_bos_token": bool(frame[0]), "add_eos_token": bool(frame[1])}
    kept = [text for text in dict.fromkeys(samples) if _is_known(inner.get(text), name_of)]
    layout = _pair_layout(code, {text: inner[text] for text in kept}, frame) if facts["is_pretrained"] else None
    if layout:
        config["pair_template"] = [
            (item if isinstance(item, str) else names.get(item, texts[item]), n) for item, n in layout
        ]
    state = {
        "texts": texts,
        "names": names,
        "control_ids": control_ids,
        "found_in_text": [name for name, i in control_ids.items() if _finds(inner.get(name, []), i, roles)],
        "frame": frame,
        "unknown_id": roles.get("unk"),
        "takes_pairs": bool(layout) or not facts["is_pretrained"],
        "is_joined_text": _is_joined_text(code, texts, [ids for ids in inner.values() if len(ids) > 1], name_of),
        "example": next(
            (text for text in (GREETING, *kept) if _is_known(inner.get(text), name_of)), max(inner, key=len)
        ),
        "behaviour": behaviour,
    }
    return Description(state, config, rows, facts["is_pretrained"])


def _samples(code: RunningCode, ids: Sequence[int]) -> list[str]:
    """What rows of ids decode to. A tokenizer of DNA or of chess moves takes such texts, and few others."""
    rng = random.Random(0)
    rows = [rng.choices(ids, k=rng.randint(2, 16)) for _ in range(_SAMPLES if ids else 0)]
    return [text for text in code.decode(rows) if text]


def _rows(code: RunningCode, texts: Sequence[str], size: int) -> dict[str, list[int]]:
    texts = list(dict.fromkeys(texts))
    rows = {text: ids for text, ids in zip(texts, code.encode(texts), strict=True) if ids is not None}
    for text, ids in sorted(rows.items(), key=lambda row: len(row[0])):
        if outside := [i for i in ids if not 0 <= i < size]:
            raise BundleError(
                f"it gives the id {outside[0]} for {text[:60]!r}, although its size is {size:,}",
                "make vocab_size count every id, markers included.",
                place=code.recipe.label,
            )
    if not rows:
        code.ask("encode_or_raise", "a")
    return rows


def _markers(
    code: RunningCode, facts: Mapping[str, Any], texts: Sequence[str | None], rows: Rows
) -> tuple[dict[str, int], dict[str, int], Frame]:
    """The id of each role, the id of each control token, and what `encode` puts around every text."""

    def is_ordinary(i: int) -> bool:
        """Some tokenizers pad with a line end, or end a text with a zero byte. Such a token must stay text."""
        text = texts[i] or ""
        return len(text) == 1 and (code.encode([text * 2])[0] or []).count(i) >= 2 and i != facts["roles"].get("unk")

    roles = {role: i for role, i in facts["roles"].items() if not is_ordinary(i)}
    markers = {i: name for i, name in facts["markers"] if not is_ordinary(i)}
    frame: Frame = ([], [])
    for role, side, end in (("bos", frame[0], 0), ("eos", frame[1], -1)):
        edges = {ids[end] if len(ids) > len(frame[0]) else None for ids in rows.values()}
        i = edges.pop() if len(edges) == 1 else None
        if i is not None and (i in markers or "" in rows) and not is_ordinary(i):
            side.append(i)
            roles[role] = i
            markers.setdefault(i, None)
    control_ids: dict[str, int] = {}
    for i, name in sorted(markers.items()):
        by_role = [f"<{role}>" for role in roles if roles[role] == i]
        choices = [name, texts[i], *by_role, f"<id {i}>"]
        control_ids[next(each for each in choices if each and len(each) > 1 and each not in control_ids)] = i
    return roles, control_ids, frame


def _is_known(ids: list[int] | None, markers: Mapping[int, str]) -> bool:
    """Whether a text has ids, and neither the unknown token nor another marker among them."""
    return bool(ids) and markers.keys().isdisjoint(ids or ())


def _is_framed(ids: list[int], frame: Frame) -> bool:
    return ids == [*frame[0], *ids[len(frame[0]) : len(ids) - len(frame[1])], *frame[1]]


def _finds(ids: list[int], marker: int, roles: Mapping[str, int]) -> bool:
    """Whether the ids of a marker's name show that the code recognises it."""
    return ids == [marker] or (marker in ids and marker != roles.get("unk"))


def _names(
    texts: Sequence[str | None], own: Mapping[int, str | None], control_ids: Mapping[str, int]
) -> dict[int, str]:
    """transformers needs a name for each id, and no name twice. Gives those that are not the id's text."""
    ids = dict(control_ids)
    for i in sorted(set(range(len(texts))) - set(ids.values())):
        choices = itertools.chain([own.get(i), texts[i]], (f"<id {i}>" + "'" * n for n in itertools.count()))
        ids[next(name for name in choices if name and name not in ids)] = i
    return {i: name for name, i in ids.items() if name != texts[i]}


def _is_joined_text(
    code: RunningCode, texts: Sequence[str | None], rows: Sequence[list[int]], markers: Mapping[int, str]
) -> bool:
    if not all(text or i in markers for i, text in enumerate(texts)):
        return False
    rows = [ids for ids in rows if markers.keys().isdisjoint(ids)]
    return code.decode(rows) == ["".join(texts[i] or "" for i in ids) for ids in rows]


def _pair_layout(code: RunningCode, inner: Rows, frame: Frame) -> list[tuple[int | str, int]] | None:
    """How a transformers subclass lays a pair out, with the type ids. None if no one layout gives all its answers."""
    pairs = list(itertools.pairwise(inner))[:_PAIRS]
    answers = [code.ask("answers", way, pairs) for way in (call_script.PAIR, call_script.TYPE_IDS)]
    layouts: set[tuple[Any, ...]] = set()
    for (first, second), ids, type_ids in zip(pairs, *answers, strict=True):
        if not ids or len(ids) != len(type_ids or ()):
            return None
        start, end = len(frame[0]), len(ids) - len(frame[1])
        between = range(start + len(inner[first]), end - len(inner[second]))
        if ids != [*frame[0], *inner[first], *(ids[at] for at in between), *inner[second], *frame[1]]:
            return None
        items = [*frame[0], *["$A"] * len(inner[first]), *(ids[at] for at in between)]
        items += [*["$B"] * len(inner[second]), *frame[1]]
        columns = list(zip(items, type_ids, strict=True))
        is_repeat = [False, *(isinstance(b[0], str) and a == b for a, b in itertools.pairwise(columns))]
        layouts.add(tuple(column for column, repeats in zip(columns, is_repeat, strict=True) if not repeats))
    return list(layouts.pop()) if len(layouts) == 1 else None
