"""Learns ranks with rustbpe, as nanochat does."""

from collections.abc import Collection, Iterator
from itertools import count
from pathlib import Path

from ...engine.learning import in_parts
from ...errors import BundleError
from ...extras import optional_package
from ...files import write_files
from ...formats.patterns import NANOCHAT_PATTERN, check_pattern
from ...formats.ranks import RankVocabulary, checked_ranks
from ...remote.bundle_chat import SPECIAL_TOKENS
from ..family import Trainer, TrainingJob


def _tokens(job: TrainingJob, wanted: int) -> tuple[list[bytes], str]:
    """The tokens by rank, and the pattern."""
    pattern = job.options.regex or NANOCHAT_PATTERN
    try:
        check_pattern(pattern, "--pattern")
    except ValueError as error:
        raise BundleError(str(error)) from error
    trainer = optional_package("rustbpe", "corpus").Tokenizer()
    trainer.train_from_iterator(in_parts(job.normal_texts), wanted, pattern=pattern)
    tokens = [bytes(token) for token, _ in sorted(trainer.get_mergeable_ranks(), key=lambda pair: pair[1])]
    if len(tokens) < wanted:
        raise job.too_few(wanted - len(tokens))
    return tokens, pattern


def _learn_for_nanochat(job: TrainingJob, folder: Path) -> Path:
    tokens, pattern = _tokens(job, job.vocab_size - len(SPECIAL_TOKENS))
    control_ids = {name: len(tokens) + i for i, name in enumerate(SPECIAL_TOKENS)}
    write_files(folder, RankVocabulary(dict(zip(tokens, count())), pattern, control_ids).nanochat_files())
    return folder


def _free_ids(taken: Collection[int | None]) -> Iterator[int]:
    return (i for i in count() if i not in taken)


def _learn_with_any_tokens(job: TrainingJob, folder: Path) -> Path:
    """The ranks go around the ids that control tokens are given. The other control tokens come last."""
    special, size = job.options.special, job.vocab_size + len(job.new_tokens)
    if past := [name for name, i in special.items() if i is not None and i >= size]:
        raise BundleError(f"--special {past[0]!r}: its id is not below --vocab-size", "give a lower one, or none.")
    tokens, pattern = _tokens(job, job.vocab_size)
    free = _free_ids(set(special.values()))
    ranks = {token: next(free) for token in tokens}
    control_ids = {name: next(free) if i is None else i for name, i in special.items()}
    try:
        vocabulary = checked_ranks(ranks, pattern, control_ids, "the learned vocabulary", "the learned vocabulary")
    except ValueError as error:
        raise BundleError(str(error)) from error
    write_files(folder, vocabulary.bpe_files("NFC" if job.options.nfc else None))
    return folder


NANOCHAT = Trainer("rustbpe", _learn_for_nanochat, tuple(SPECIAL_TOKENS), takes_pattern=True, mends_surrogates=True)
ANY_TOKENS = Trainer("rustbpe", _learn_with_any_tokens, (), takes_pattern=True, takes_nfc=True, mends_surrogates=True)
