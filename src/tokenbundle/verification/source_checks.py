"""Compares a bundle's own vocabulary, and `tokenizer.json`, with the source. No reader is needed."""

from collections.abc import Iterator

from ..report import Check
from .added_checks import check_added
from .comparing import Comparable, Comparison, LibraryTokenizer
from .expectations import Expectations
from .id_checks import check_texts, pair_fault
from .part_checks import PartChecks, search_by_texts
from .parts import PIECES, Parts


def compare_parts(source: LibraryTokenizer, tokenizer: Comparable, parts: Parts | None) -> list[Check]:
    comparison, right = Comparison(source, tokenizer), source.reference
    if source.parts and parts:
        return list(PartChecks(comparison, source.parts, parts))
    other = tokenizer.reference if isinstance(tokenizer, LibraryTokenizer) else None
    if other and (right.library, right.tokens, right.rules) == (other.library, other.tokens, other.rules):
        merges = [comparison.proof("merges", len(right.rules), "merges")] if isinstance(right.rules, list) else []
        return [comparison.proof("table", len(right.tokens), "ids"), *merges]  # One rule in code gives the ids of both.
    return [search_by_texts(comparison, source.parts, right.tokens)]


def compare_tokenizer_json(wanted: Expectations) -> Iterator[Check]:
    source, json_file = wanted.source, wanted.json_file
    if not (source and json_file):
        return
    checks = compare_parts(source, json_file, json_file.parts)
    yield from checks
    comparison, reference, is_sound = Comparison(source, json_file), source.reference, all(check.ok for check in checks)
    is_alike = not (source.parts and source.parts.model.kind == PIECES)
    tokens = {i: token for i, token in source.added.items() if is_alike or i in reference.added or i in json_file.added}
    # Where ordinary text differs, so does the text beside a token.
    if (added := check_added(comparison, tokens, reference.tokens, is_read=True, is_alike=is_alike)).ok or is_sound:
        yield added
    if not is_sound:
        return
    if wanted.pair and (fault := pair_fault(comparison, wanted.pair, json_file.pair())):
        yield comparison.sampling("framing", 1, fault, unit="pairs")
    yield check_texts("tokenizer.json alone", comparison, reference, wanted.probes)
