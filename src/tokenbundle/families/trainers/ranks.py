"""Learns ranks as nanochat's rustbpe does: on the engine or, where that cannot split the text, with rustbpe itself."""

import unicodedata
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial
from itertools import count
from pathlib import Path

from ...engine.learning import CountedPieces, Learner, Splitting, in_parts, splitter_of, tokens_with
from ...errors import BundleError
from ...extras import optional_package
from ...files import write_files
from ...formats.patterns import NANOCHAT_PATTERN, check_pattern
from ...formats.ranks import RankVocabulary, checked_ranks
from ...remote.bundle_chat import SPECIAL_TOKENS
from ..family import ENGINE_LIBRARY, Trainer, TrainingJob
from ..options import Options


def _pattern(options: Options) -> str:
    return options.regex or NANOCHAT_PATTERN


def _library(options: Options) -> str:
    return ENGINE_LIBRARY if splitter_of(_pattern(options)) else "rustbpe"


def _tokens(job: TrainingJob, wanted: int) -> list[bytes]:
    """The tokens by rank. There are fewer if the corpus has no more pairs."""
    pattern, nfc = _pattern(job.options), job.options.nfc
    try:
        check_pattern(pattern, "--pattern")
    except ValueError as error:
        raise BundleError(str(error)) from error
    if splitter := splitter_of(pattern):
        splitting = Splitting(splitter, in_parts=True, nfc=nfc)
        tokens = [bytes([byte]) for byte in range(256)]
        return tokens_with(tokens, Learner(CountedPieces(job.corpus.counted(splitting)), 256, wanted - 256).merges())
    trainer = optional_package("rustbpe", "corpus").Tokenizer()
    texts = map(partial(unicodedata.normalize, "NFC"), job.corpus.texts()) if nfc else job.corpus.texts()
    trainer.train_from_iterator(in_parts(texts), wanted, pattern=pattern)
    return [bytes(token) for token, _ in sorted(trainer.get_mergeable_ranks(), key=lambda pair: pair[1])]


def _learn(jobs: Sequence[TrainingJob], write: Callable[[TrainingJob, list[bytes]], None], controls: int) -> list[Path]:
    """A smaller vocabulary is the start of the largest."""
    tokens = _tokens(jobs[-1], wanted := jobs[-1].vocab_size - controls)
    if len(tokens) < wanted:
        raise jobs[-1].too_few(wanted - len(tokens))
    for job in jobs:
        write(job, tokens[: job.vocab_size - controls])
    return [job.folder for job in jobs]


def _write_for_nanochat(job: TrainingJob, tokens: list[bytes]) -> None:
    control_ids = {name: len(tokens) + i for i, name in enumerate(SPECIAL_TOKENS)}
    vocabulary = RankVocabulary(dict(zip(tokens, count())), _pattern(job.options), control_ids)
    write_files(job.folder, vocabulary.nanochat_files())


def _learn_for_nanochat(jobs: Sequence[TrainingJob]) -> list[Path]:
    return _learn(jobs, _write_for_nanochat, len(SPECIAL_TOKENS))


def _free_ids(taken: Collection[int | None]) -> Iterator[int]:
    return (i for i in count() if i not in taken)


def _write_with_any_tokens(job: TrainingJob, tokens: list[bytes]) -> None:
    """The ranks go around the ids that control tokens are given. The other control tokens come last."""
    special, pattern = job.options.special, _pattern(job.options)
    free = _free_ids(set(special.values()))
    ranks = {token: next(free) for token in tokens}
    control_ids = {name: next(free) if i is None else i for name, i in special.items()}
    try:
        vocabulary = checked_ranks(ranks, pattern, control_ids, "the learned vocabulary", "the learned vocabulary")
    except ValueError as error:
        raise BundleError(str(error)) from error
    write_files(job.folder, vocabulary.bpe_files("NFC" if job.options.nfc else None))


def _learn_with_any_tokens(jobs: Sequence[TrainingJob]) -> list[Path]:
    size = jobs[0].vocab_size + len(jobs[0].new_tokens)
    if past := [name for name, i in jobs[0].options.special.items() if i is not None and i >= size]:
        raise BundleError(f"--special {past[0]!r}: its id is not below --vocab-size", "give a lower one, or none.")
    return _learn(jobs, _write_with_any_tokens, 0)


_of_ranks = partial(Trainer, _library, takes_pattern=True, mends_surrogates=True, pattern=_pattern)
NANOCHAT = _of_ranks(_learn_for_nanochat, tuple(SPECIAL_TOKENS))
ANY_TOKENS = _of_ranks(_learn_with_any_tokens, (), takes_nfc=True)
