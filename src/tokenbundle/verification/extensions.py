"""Recognises a vocabulary that only extends its source: every id of the source keeps its token, and there are more.

A text then gets other ids than in the source only if it gets one of the new ids. The comparisons pass over such texts,
and every other difference is still a fault.
"""

from collections.abc import Iterator, Sequence

from ..report import Check, Extension, Finding, LeftOut
from . import merge_texts
from .comparing import LibraryTokenizer
from .corpus_checks import corpus_batches
from .json_file_checks import JsonFile
from .options import VerifyOptions
from .reader import Reader, TooSlow
from .table_checks import later_added_tokens

_MOST_TRIED = 2000


def new_ids(source: LibraryTokenizer, repo: LibraryTokenizer | JsonFile | None) -> frozenset[int]:
    """The repo's new ordinary ids. Tokens that only fill a gap, and that no text gives, do not make an extension."""
    if not (repo and source.parts and repo.parts):
        return frozenset()
    old, names = source.parts.model.names, repo.parts.model.names
    if any(names.get(i) != name for i, name in old.items() if i not in source.added):
        return frozenset()
    new = frozenset(names.keys() - old.keys() - source.added.keys() - repo.added.keys())
    texts = list(merge_texts.as_texts(repo.parts.data_of(names[i]) for i in sorted(new)[:_MOST_TRIED]))
    is_used = any(isinstance(ids, list) and not new.isdisjoint(ids) for ids in repo.ordinary(texts))
    return new if is_used else frozenset()


def check_extension(
    source: LibraryTokenizer, running: Sequence[Reader], loaded: Sequence[Reader], options: VerifyOptions
) -> Iterator[Check | LeftOut | Extension]:
    """Reports the new tokens of a repo with no fault. `running` are the `loaded` readers that still answer."""
    added = later_added_tokens(loaded[0], source.reference) if loaded else {}
    if not (new := source.new_ids | added.keys()):
        return
    if source.new_ids:  # The check of the control tokens warns of added ones.
        problem = (
            f"the vocabulary extends the source's by {len(source.new_ids):,} tokens, from id {min(source.new_ids)}"
        )
        finding = Finding(problem, "train the model on them, or restore the vocabulary", warning=True, part="table")
        yield Check("new tokens", len(source.new_ids), "ids", (finding,))
    yield LeftOut("Texts that get one of the new ids: the source has no right ids for them.", "the new tokens")
    if not (options.corpus and running):
        yield Extension(len(new))
        return
    try:
        count, changed, warning = _changed_texts(source, running[0], new, options)
    except TooSlow as late:
        yield running[0].check("time limit", 1, "limits", [late.finding])
        return
    yield Check("new ids in the corpus", count, "documents", (warning,) if warning else ())
    yield Extension(len(new), count, changed)


def _changed_texts(
    source: LibraryTokenizer, reader: Reader, new: frozenset[int], options: VerifyOptions
) -> tuple[int, int, Finding | None]:
    """How many texts the corpus has, how many get a new id, and a warning that shows the shortest of those."""
    count, changed = 0, 0
    shortest: tuple[str, list[int]] | None = None
    for batch in corpus_batches(options.corpus, options.field):
        count += len(batch)
        for text, ids in zip(batch, reader.marked(batch), strict=True):
            if isinstance(ids, list) and not new.isdisjoint(ids):
                changed += 1
                shortest = (text, ids) if shortest is None or len(text) < len(shortest[0]) else shortest
    if shortest is None:
        return count, 0, None
    text, found = shortest
    (old,) = source.marked([text])
    problem = f"the new tokens change the ids of {changed:,} of the corpus's {count:,} texts"
    remedy = "encode the corpus again before you train on it with this vocabulary"
    return count, changed, Finding(problem, remedy, text, old if isinstance(old, list) else None, found, warning=True)
