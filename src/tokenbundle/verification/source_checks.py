"""Holds the files of a repo to the source, with no reader: a bundle's own vocabulary, and `tokenizer.json`."""

from collections.abc import Iterator

from ..report import Check
from .added_checks import check_added
from .expectations import Expectations
from .id_checks import check_texts, pair_fault
from .part_checks import PartChecks, search_alone
from .parts import PIECES, Parts
from .sides import Duel, ReferenceSide, Side


def compare_parts(source: ReferenceSide, side: Side, parts: Parts | None) -> list[Check]:
    duel, right = Duel(source, side), source.reference
    if source.parts and parts:
        return list(PartChecks(duel, source.parts, parts))
    other = side.reference if isinstance(side, ReferenceSide) else None
    if other and (right.library, right.tokens, right.rules) == (other.library, other.tokens, other.rules):
        merges = [duel.proof("merges", len(right.rules), "merges")] if right.rules else []
        return [duel.proof("table", len(right.tokens), "ids"), *merges]  # One rule in code gives the ids of both.
    return [search_alone(duel, source.parts, right.tokens)]


def compare_stock_file(wanted: Expectations) -> Iterator[Check]:
    source, stock = wanted.source, wanted.stock
    if not (source and stock):
        return
    checks = compare_parts(source, stock, stock.parts)
    yield from checks
    duel, reference, is_sound = Duel(source, stock), source.reference, all(check.ok for check in checks)
    is_alike = not (source.parts and source.parts.model.kind == PIECES)
    tokens = {i: token for i, token in source.added.items() if is_alike or i in reference.added or i in stock.added}
    # Where ordinary text differs, so does the text beside a token.
    if (added := check_added(duel, tokens, reference.tokens, is_read=True, is_alike=is_alike)).ok or is_sound:
        yield added
    if not is_sound:
        return
    if wanted.pair and (fault := pair_fault(duel, wanted.pair, stock.pair())):
        yield duel.sampling("framing", 1, fault, unit="pairs")
    yield check_texts("tokenizer.json alone", duel, reference, wanted.probes)
