"""Compares the tokenizer of a GGUF file with its source, part by part."""

import dataclasses
import re
from collections.abc import Iterable, Iterator, Mapping

from gguf import TokenType

from ..formats.basics import ALPHABET, Added
from ..formats.patterns import PATTERNS, library_pattern
from ..report import Check, Finding, LeftOut
from ..verification import texts
from ..verification.added_checks import check_added
from ..verification.comparing import Comparison
from ..verification.differences import shrunk_difference
from ..verification.part_checks import PartChecks, search_by_texts
from ..verification.parts import PIECES, Parts
from ..verification.regexes import patterns_in
from ..verification.split_texts import SplitSearch, SplitTexts
from .original import Original
from .tokenizer import GgufTokenizer
from .vocabulary import BY_SCORES, BYTE_LEVEL, Vocabulary

_SP_BPE = 2
_SPACES = "spaces at the start of a text and beside added tokens"
_INEXACT = "llama.cpp has no such setting; run the model with transformers or vLLM where its ids must be exact"
# A line end, and then white space to the end of the token, which may stop within a character.
_INDENT = re.compile(rb"[\r\n][\t\x0b\x0c \x80-\xff]+\Z")


def _unproved(comparison: Comparison, why: str, text: str | None = None) -> Finding:
    return Finding(f"no proof holds {comparison.other.name} to the source's ids: {why}", _INEXACT, text)


class _ByteLevelChecks(PartChecks):
    """Here a split that differs is a fault, even if no text was found that gets other ids."""

    def _differs_only_at_the_end(self) -> bool:
        """cl100k's pattern is Llama 3's, but that white space at the end of a text is not cut behind its last line end.

        That changes no id if no token could lie across the cut, and if merges build every token of white space.
        """
        patterns = patterns_in(self.right.split) + patterns_in(self.other.split)
        if patterns != [library_pattern(PATTERNS["cl100k"]), PATTERNS["llama3"]] or len(self.right.split) != 2:
            return False
        built = set(self.other.model.merges[:, 2].tolist() if self.other.model.merges is not None else ())
        blank = (i for i, token in self.tokens.items() if len(token) > 1 and token.decode("utf-8", "replace").isspace())
        return built.issuperset(blank) and not any(map(_INDENT.search, self.tokens.values()))

    def _split(self) -> Check:
        comparison, one, other = self.comparison, self.right.pieces(), self.other.pieces()
        if self._differs_only_at_the_end():
            return comparison.proof("split pattern", len(self.right.split), "steps")
        if (check := super()._split()).proved or not check.ok:
            return check
        if not (one and other) or any("library" in step for step in self.right.split):
            return dataclasses.replace(check, findings=(_unproved(comparison, "only tiktoken reads its pattern"),))
        text = next(iter(SplitSearch(SplitTexts([self.right, self.other], ()), one, other)), None)
        found = () if text is None else (_unproved(comparison, "it cuts a text in other places", text),)
        return dataclasses.replace(check, findings=found)


def _has_same_rules(right: Parts, vocabulary: Vocabulary) -> bool:
    """Whether this is a model of SentencePiece's BPE that does just what llama.cpp does."""
    if right.model.kind != PIECES or not (scores := right.model.scores):
        return False
    settings, (rules,) = right.model.settings, right.normalizer
    return (
        (settings["model_type"], settings["byte_fallback"], settings["treat_whitespace_as_suffix"]) == (_SP_BPE, 1, 0)
        and not (rules["precompiled_charsmap"] or rules["remove_extra_whitespaces"])
        and (rules["escape_whitespaces"], rules["add_dummy_prefix"]) == (True, vocabulary.adds_space)
        and all(
            kind != TokenType.UNUSED or vocabulary.types[i] != kind for i, kind in enumerate(settings["piece types"])
        )
        and list(scores) == list(vocabulary.scores[: len(scores)])
    )


def _as_warning_if_only_spaces(finding: Finding | None, vocabulary: Vocabulary) -> Finding | None:
    """No file can keep llama.cpp from putting SentencePiece's space there. `check_chats` allows no such difference."""
    if not (finding and vocabulary.model == BY_SCORES and finding.expected is not None and finding.found is not None):
        return finding
    tokens = dict(enumerate(vocabulary.tokens))
    right, found = ("".join(tokens.get(i, "") for i in ids) for ids in (finding.expected, finding.found))
    if right == found or right.replace("▁", "") != found.replace("▁", ""):
        return finding
    problem = f"in a raw prompt, llama.cpp differs in the spaces of {finding.text!r}"
    return dataclasses.replace(finding, problem=problem, remedy="send such a prompt as ids", warning=True, part=None)


def _by_scores(comparison: Comparison, right: Parts, tokenizer: GgufTokenizer) -> Iterator[Check]:
    parts, vocabulary = PartChecks(comparison, right, tokenizer.parts), tokenizer.vocabulary
    if table := parts.table():
        yield table
        if not table.ok:
            return
    if _has_same_rules(right, vocabulary):
        yield comparison.proof("scores", len(right.model.scores or ()), "scores")
        yield comparison.proof("normaliser", 1, "steps")
        return
    if comparison.right.ordinary(["a"]) == tokenizer.ordinary(["a"]):
        _, found = comparison.search([" a"], "normaliser", comparison.differs("normaliser"), _INEXACT)
        if found := _as_warning_if_only_spaces(found, vocabulary):
            yield Check("a text that starts with a space", 1, "texts", (found,))
            comparison.known_faults.append(lambda text: text.startswith((" ", "▁")))
    check = search_by_texts(comparison, right, parts.tokens)
    if check.ok and right.model.kind != "BPE" and right.model.settings.get("model_type") != _SP_BPE:
        check = dataclasses.replace(check, findings=(_unproved(comparison, "the source is no BPE"),))
    yield check


def _by_rule(comparison: Comparison, tokens: Mapping[int, bytes]) -> Check:
    """For a source whose ids come from code. If each token is one byte or one character, no split can matter."""
    check = search_by_texts(comparison, None, tokens)
    if check.ok and any(len(token.decode("utf-8", "replace")) > 1 for token in tokens.values()):
        return dataclasses.replace(check, findings=(_unproved(comparison, "the source splits by a rule in code"),))
    return check


def _overlapping(tokens: Iterable[Added]) -> Iterator[str]:
    """Texts in which the end of one added token is the start of another."""
    names = sorted((token.content for token in tokens), key=len)
    longest_with_start = {name[:size]: name for name in names for size in range(1, min(len(name), 64))}
    for name in names:
        ends = (name[-size:] for size in range(1, min(len(name), 64)))
        yield from (name + longest_with_start[end][len(end) :] for end in ends if end in longest_with_start)


def _added(comparison: Comparison, original: Original, vocabulary: Vocabulary) -> Check:
    right, other = original.library, comparison.other
    check = check_added(comparison, right.added, right.reference.tokens, is_read=False)
    overlapping = list(filter(comparison.accepts, _overlapping(right.added.values())))
    problem = f"{comparison.differs('added tokens')}: of two that overlap, llama.cpp takes the longer"
    overlap = shrunk_difference(overlapping, right.marked, other.marked, problem, _INEXACT, "added tokens")
    found = [_as_warning_if_only_spaces(finding, vocabulary) for finding in (*check.findings, overlap)]
    for i, token in right.added.items():
        if i not in other.added or other.added[i].content != token.content:
            problem = f"{comparison.differs('added tokens')}: {token.content!r} is not one with the id {i}"
            found.append(Finding(problem, "give it that id, as a control or user-defined token", part="added tokens"))
            break
    faults = sorted(filter(None, found), key=lambda finding: finding.warning)
    return dataclasses.replace(check, findings=tuple(faults[:1]))


def check_tokenizer(original: Original, tokenizer: GgufTokenizer) -> Iterator[Check]:
    """Where llama.cpp's way with this file is not known, only the table is compared."""
    vocabulary, right, parts = tokenizer.vocabulary, original.library, original.parts
    comparison = Comparison(right, tokenizer)
    if not tokenizer.is_known:
        if vocabulary.model == BYTE_LEVEL and parts:
            yield from filter(None, [PartChecks(comparison, parts, tokenizer.parts).table()])
        return
    if not parts:
        checks = [_by_rule(comparison, right.reference.tokens)]
    elif vocabulary.model == BY_SCORES:
        checks = list(_by_scores(comparison, parts, tokenizer))
    else:
        checks = list(_ByteLevelChecks(comparison, parts, tokenizer.parts))
    yield from checks
    if all(check.ok for check in checks):  # Where ordinary text differs, so does the text beside a token.
        yield _added(comparison, original, vocabulary)
        sample = texts.probe_texts(right.reference.tokens)[::4]
        count, found = comparison.search(sample, None, comparison.differs("ids"), _INEXACT)
        yield Check("probe texts", count, "texts", (found,) if found else ())


def missing_bytes(vocabulary: Vocabulary) -> set[int]:
    """Those that UTF-8 uses."""
    tokens = set(vocabulary.tokens)
    used = (byte for byte in range(0xF5) if byte not in (0xC0, 0xC1))
    return {byte for byte in used if vocabulary.model == BYTE_LEVEL and ALPHABET[byte] not in tokens}


def limits(tokenizer: GgufTokenizer, checks: Iterable[Check]) -> Iterator[LeftOut]:
    """The texts on which llama.cpp may give other ids although every part is right."""
    vocabulary = tokenizer.vocabulary
    if vocabulary.model == BYTE_LEVEL and len(vocabulary.merges) > 1:
        yield LeftOut(
            "Letters and digits that are newer than Unicode 15.1, which llama.cpp takes for signs, and ſ in a "
            "contraction, which it does not take for s.",
            "letters newer than Unicode 15.1",
        )
    if missing_bytes(vocabulary):
        yield LeftOut(
            "Text with a byte that has no token. llama.cpp drops it too, but does not merge the tokens around it.",
            "bytes that the vocabulary lacks",
        )
    if vocabulary.model == BY_SCORES and any(check.findings and check.ok for check in checks):
        yield LeftOut(f"In raw prompts, {_SPACES}: llama.cpp adds one there.", _SPACES)
