"""Holds the new bundle's tokenizer to the old one. `verify` then holds the bundle's readers to the new one."""

from collections.abc import Iterator, Sequence

from ..families import Source
from ..report import Check, Finding
from .vocabulary import IdMap, Vocabulary

_REMEDY = "report this, with the source's tokenizer files"


def _check(name: str, count: int, unit: str, faults: Iterator[Finding]) -> Check:
    first = next(faults, None)
    return Check(name, count, unit, (first,) if first else ())


def _same_tokens(old: Source, new: Source, id_map: IdMap) -> Check:
    before, after = ({i: name for name, i in source.tokenizer.get_vocab().items()} for source in (old, new))
    moved = (i for i in id_map if i in before and after.get(id_map[i]) != before[i])
    faults = (Finding(f"the token {before[i]!r} is not at id {id_map[i]}", _REMEDY, part="table") for i in moved)
    return _check("the base model's tokens have their ids", len(id_map), "ids", faults)


def _text_faults(old: Source, new: Source, id_map: IdMap, texts: Sequence[str]) -> Iterator[Finding]:
    kept, unknown_id = set(id_map.values()), old.reference.unknown_id
    for text in texts:
        before, after = old.reference.encode(text), new.reference.encode(text)
        expected = [id_map[i] for i in before if i in id_map]
        if len(expected) == len(before) and kept.issuperset(after) and after != expected:
            yield Finding("a text with no new or removed token has other tokens", _REMEDY, text, expected, after)
        elif unknown_id not in before and old.reference.decode(before) != new.reference.decode(after):
            yield Finding("a text decodes in another way than with the base model's tokenizer", _REMEDY, text)


def resize_checks(old: Source, new: Source, written: Vocabulary, id_map: IdMap, texts: Sequence[str]) -> list[Check]:
    """`written` is the vocabulary as it was read back from the new bundle."""
    checks = [
        _same_tokens(old, new, id_map),
        _check("texts against the base model's tokenizer", len(texts), "texts", _text_faults(old, new, id_map, texts)),
    ]
    if added := range(max(id_map.values()) + 1, written.size):
        lost = (i for i in added if i not in written.tokens or not written.is_reached(i))
        faults = (Finding(f"no merge reaches the new id {i}", _REMEDY, part="merges") for i in lost)
        checks.append(_check("merges reach each new token", len(added), "ids", faults))
    return checks
