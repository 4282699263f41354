"""Compares two tokenizers part by part. A part that is the same in both is proved; for any other, a text is sought."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from .. import probes
from ..formats.failures import attempt
from ..report import Check, Finding, Part
from . import merge_texts, normaliser_texts, texts
from .comparing import Comparison
from .differences import TABLE_REMEDY, with_cause
from .id_checks import decoding_faults
from .parts import PIECES, RANKS, Parts
from .regexes import code_points
from .split_texts import SplitSearch, SplitTexts

_SCORE_TOLERANCE = 1e-4  # Scores are written as decimals, from 32 or 64 bits.
_SP_UNIGRAM = 1
_MOST_SUSPECTS = 2000


def _shown(steps: Sequence[Mapping[str, object]]) -> str:
    return ", ".join(str(step["type"]) for step in steps) or "none"


def search_by_texts(comparison: Comparison, parts: Parts | None, tokens: Mapping[int, bytes]) -> Check:
    """For tokenizers whose parts cannot be matched. It tries texts that are built from the right tokenizer's parts."""

    def aimed() -> Iterator[str]:
        yield from normaliser_texts.rule_texts(parts.normalizer if parts else [])
        yield from texts.token_texts(tokens)
        yield from normaliser_texts.blocks(code_points())
        yield from texts.joined(normaliser_texts.decomposed())
        if any(len(token) > 1 for token in tokens.values()):
            yield from merge_texts.contest_texts(tokens)
            yield from SplitTexts([parts, None], texts.words_of(tokens)).strings()

    count, found = comparison.search(aimed(), None, comparison.differs("ids"), "")
    findings = filter(None, [with_cause(found, tokens, parts.pieces() if parts else None)])
    return Check(
        f"ids of {comparison.other.name}, against {comparison.right.name}",
        count,
        "texts",
        tuple(findings),
        comparison.other.label,
    )


class PartChecks:
    def __init__(self, comparison: Comparison, right: Parts, other: Parts) -> None:
        self.comparison, self.right, self.other = comparison, right, other

    @cached_property
    def tokens(self) -> dict[int, bytes]:
        added = self.comparison.right.added
        return {i: self.right.data_of(name) for i, name in sorted(self.right.model.names.items()) if i not in added}

    def __iter__(self) -> Iterator[Check]:
        """Each fault is reported for one part only: later searches skip the texts in which that fault shows."""
        kinds = self.right.model.kind, self.other.model.kind
        steps = [self.table, self._normaliser, self._split, self._merges, self._scores, self._settings]
        if PIECES in kinds and kinds[0] != kinds[1]:
            steps = [self.table, self._converted_pieces, self._unlike]
        elif kinds[0] != kinds[1] and set(kinds) != {RANKS, "BPE"}:
            steps = [self.table, self._normaliser, self._split, self._unlike]
        for step in (*steps, self._decoder):
            if check := step():
                yield check
                if not check.ok and check.part not in ("normaliser", "split pattern"):
                    break  # The later parts cannot be compared until this one is right.
        self.comparison.known_faults.clear()

    def _note_fault(self, one: Callable[[str], object] | None, other: Callable[[str], object] | None) -> None:
        self.comparison.known_faults.append(
            lambda text: not (one and other) or attempt(one, text) != attempt(other, text)
        )

    def table(self) -> Check | None:
        comparison, right, other = self.comparison, self.right.model.names, self.other.model.names
        added = comparison.right.added
        if right is other:
            return comparison.proof("table", len(right), "ids")
        wrong = sorted(i for i, name in right.items() if other.get(i) != name and i not in added)
        more = [i for i in other.keys() - right.keys() if i not in comparison.other.added and i not in added]
        if not wrong and comparison.right.new_ids:
            return comparison.sampling("table", len(right), unit="ids")
        if not wrong and not more:
            return comparison.proof("table", len(right), "ids")
        ids = {name: i for i, name in other.items()}
        if 2 * sum(name in ids for name in right.values()) < len(right):  # Its tokens are spelled in another way.
            return search_by_texts(comparison, self.right, self.tokens)
        data = [self.tokens[i] for i in wrong[:_MOST_SUSPECTS]]
        data += [self.other.data_of(other[i]) for i in (*wrong, *sorted(more))[:_MOST_SUSPECTS] if i in other]
        problem = f"{comparison.differs('table')}: "
        if wrong:
            first = wrong[0]
            problem += f"ids stand for other tokens ({len(wrong):,} of them; "
            problem += f"{first} is {repr(other[first]) if first in other else 'missing'}, not {right[first]!r})"
        else:
            problem += f"it has {len(more):,} more tokens, such as {other[min(more)]!r}"
        count, found = comparison.search(merge_texts.as_texts(data), "table", problem, TABLE_REMEDY)
        if not found:
            in_words = itertools.chain(*map(merge_texts.in_contexts, data[:100]))
            aimed = itertools.chain(merge_texts.as_texts(in_words), merge_texts.suspect_texts(wrong, self.tokens))
            count, found = comparison.search(aimed, "table", problem, TABLE_REMEDY)
        if wrong and not found:  # No text gives this id, but a model may, and then it decodes to another.
            moved = [ids[right[first]]] if right[first] in ids else []
            found = Finding(problem, TABLE_REMEDY, right[first], [first], moved, part="table")
        return comparison.sampling("table", count, found)

    def _normaliser(self) -> Check:
        comparison, right, other = self.comparison, self.right, self.other
        if right.normalizer == other.normalizer:
            return comparison.proof("normaliser", len(right.normalizer), "steps")
        one, two = right.normalize(), other.normalize()
        if not (one and two):
            return self._unlike()
        problem = f"{comparison.differs('normaliser')}: the text is normalised in another way"
        if _shown(other.normalizer) != _shown(right.normalizer):
            problem += f" ({_shown(other.normalizer)}, not {_shown(right.normalizer)})"
        aimed = normaliser_texts.differing([*right.normalizer, *other.normalizer], one, two)
        remedy = "make the normaliser the one used in training"
        _, found = comparison.search(aimed, "normaliser", problem, remedy)
        if not found and right.split == other.split:  # Otherwise the split pattern is the likelier cause.
            found = comparison.search_beside_markers("normaliser", problem, remedy)
        if found:
            self._note_fault(one, two)
        return comparison.sampling("normaliser", len(normaliser_texts.every_code_point()), found, unit="code points")

    def _split(self) -> Check:
        comparison, right, other = self.comparison, self.right, self.other
        if right.split == other.split:
            return comparison.proof("split pattern", len(right.split), "steps")
        aimed, one, two = SplitTexts([right, other], texts.words_of(self.tokens)), right.pieces(), other.pieces()
        # Only its own library knows how a pattern of tiktoken's splits, so then ids are compared on every string.
        is_read = not any("library" in step for step in (*right.split, *other.split))
        search = SplitSearch(aimed, one, two) if one and two and is_read else None
        remedy = "copy the split pattern, or pre-tokenizer, of training"
        count, found = comparison.search(
            search or aimed.strings(), "split pattern", comparison.differs("split pattern"), remedy
        )
        if found and (guess := with_cause(found, self.tokens, None)) and guess.part in ("split pattern", "merges"):
            problem = guess.problem.replace(" or merged", "") if guess.part == "split pattern" else found.problem
            found = dataclasses.replace(found, problem=problem)
        if found := found or comparison.search_beside_markers(
            "split pattern", comparison.differs("split pattern"), remedy
        ):
            self._note_fault(one, two)
        return comparison.sampling("split pattern", search.count if search else count, found)

    def _settings(self) -> Check:
        comparison, right, other = self.comparison, self.right.model.settings, self.other.model.settings
        keys = sorted(key for key in {*right, *other} if right.get(key) != other.get(key) and key != "dropout")
        if keys == ["ignore_merges"] and self._builds_every_token():
            keys = []
        if not keys:
            return comparison.proof("model settings", len(right), "settings")

        def aimed() -> Iterator[str]:
            limits = [value for value in (*right.values(), *other.values()) if type(value) is int and value < 1 << 16]
            yield from (*probes.TEXTS, *("a" * (limit + step) for limit in limits for step in (0, 1)))
            yield from merge_texts.as_texts(self.other.data_of(name) for name in self.right.model.names.values())
            yield from normaliser_texts.blocks(code_points())

        problem = f"{comparison.differs('model settings')}: {', '.join(keys)}"
        return comparison.sampling(
            "model settings", *comparison.search(aimed(), "model settings", problem, "set them as in training")
        )

    def _builds_every_token(self) -> bool:
        """If the merges build every token, `ignore_merges` makes no difference."""
        model = next(parts.model for parts in (self.right, self.other) if not parts.model.settings.get("ignore_merges"))
        names = (name for i, name in self.right.model.names.items() if i not in self.comparison.right.added)
        return "unk_token" not in model.settings and all(
            [part.value for part in model.library.tokenize(name)] == [name] for name in names
        )

    def _merges(self) -> Check | None:
        comparison, right, other = self.comparison, self.right.model, self.other.model
        if comparison.right.new_ids:
            return self._old_merges()
        if right.kind == other.kind == RANKS:
            return comparison.proof("merges", len(right.names), "ranks")  # Ranks have no merges besides their table.
        if right.merges is not None and other.merges is not None:
            if np.array_equal(right.merges, other.merges):
                return comparison.proof("merges", len(right.merges), "merges")
            suspects = merge_texts.suspects_of_merges(right.merges, other.merges)
        elif RANKS in (right.kind, other.kind):
            ranks, merged = (right, other) if right.kind == RANKS else (other, right)
            if not (suspects := merge_texts.suspects_of_ranks(ranks.names, merged)):
                return comparison.proof("merges", len(ranks.names), "ranks")
        else:
            return None
        return self._aim_at("merges", suspects)

    def _old_merges(self) -> Check | None:
        """In an extension, only the merges that build the source's tokens are compared, and nothing is proved."""
        right, other = self.right.model, self.other.model
        if other.merges is None:
            return None if right.merges is None else self._unlike()
        old = other.merges[~np.isin(other.merges[:, 2], list(self.comparison.right.new_ids))]
        if right.merges is None:
            return self._aim_at("merges", merge_texts.suspects_of_ranks(right.names, other))
        return self._aim_at("merges", merge_texts.suspects_of_merges(right.merges, old))

    def _aim_at(self, part: Part, suspects: list[int]) -> Check:
        comparison, name = self.comparison, self.right.model.names.get(suspects[0]) if suspects else None
        what = "a merge is missing, new or out of order" if part == "merges" else "a score has changed"
        problem = f"{comparison.differs(part)}: {what} (for {len(suspects):,} tokens, such as {name!r})"
        aimed = merge_texts.suspect_texts(suspects, self.tokens)
        if len(suspects) > 100:
            aimed = itertools.chain(aimed, merge_texts.contest_texts(self.tokens))
        return comparison.sampling(
            part, *comparison.search(aimed, part, problem, f"restore all the {part} of training, in order")
        )

    def _changed_scores(self, tolerance: float) -> list[int]:
        """The largest change first."""
        pairs = zip(self.right.model.scores or (), self.other.model.scores or (), strict=False)
        changes = [(-abs(a - b), i) for i, (a, b) in enumerate(pairs) if abs(a - b) > tolerance]
        return [i for _, i in sorted(changes)]

    def _scores(self) -> Check | None:
        if (scores := self.right.model.scores) is None:
            return None
        if not (changed := self._changed_scores(0)):
            return None if self.comparison.right.new_ids else self.comparison.proof("scores", len(scores), "scores")
        check = self._aim_at("scores", changed)
        is_unigram = self.right.model.settings.get("model_type", _SP_UNIGRAM) == _SP_UNIGRAM
        large = [i for i in self._changed_scores(_SCORE_TOLERANCE) if i in self.tokens]
        if check.findings or not (is_unigram and large):
            return check
        # Scores are summed along a word, so some word must get other ids, although the search found none.
        name = self.right.model.names[large[0]]
        problem = f"{self.comparison.differs('scores')} ({len(large):,} of them, such as that of {name!r})"
        return self.comparison.sampling(
            "scores", check.count, Finding(problem, "restore the scores of training", part="scores")
        )

    def _converted_pieces(self) -> Check | None:
        """Compares a SentencePiece model with its conversion. Their rules differ, so nothing is proved."""
        right, other = self.right.model, self.other.model
        if other.scores:
            return self._aim_at("scores", [i for i in self._changed_scores(_SCORE_TOLERANCE) if i in self.tokens])
        if not right.scores or other.merges is None:
            return None
        names = {i: right.names[i] for i in self.tokens}
        return self._aim_at("merges", merge_texts.suspects_of_ranks(names, other, [-score for score in right.scores]))

    def _unlike(self) -> Check:
        return search_by_texts(self.comparison, self.right, self.tokens)

    def _decoder(self) -> Check:
        comparison, right, other = self.comparison, self.right, self.other
        if right.decoder == other.decoder:
            return comparison.proof("decoder", len(right.decoder), "steps")
        samples = list(
            comparison.usable(
                [*normaliser_texts.rule_texts([*right.decoder, *other.decoder]), *texts.probe_texts(self.tokens)]
            )
        )
        ids = list(self.tokens)
        cases = [*zip(samples, comparison.right.ordinary(samples), strict=True), *((None, [i]) for i in ids)]
        cases += [(None, ids[at : at + 8]) for at in range(0, len(ids), 7)]
        is_exact = (right.model.kind == PIECES) == (other.model.kind == PIECES)
        return comparison.sampling("decoder", *decoding_faults(comparison, cases, exact=is_exact))
