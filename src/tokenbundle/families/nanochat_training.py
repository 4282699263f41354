"""Learns ranks with rustbpe, as nanochat does."""

from pathlib import Path

from ..errors import BundleError
from ..extras import optional_package
from ..remote.bundle_bpe import NANOCHAT_PATTERN
from ..remote.bundle_chat import SPECIAL_TOKENS
from ..remote.bundle_ranks import RankVocabulary
from .family import Lesson, Trainer
from .learning import in_parts


def _learn(lesson: Lesson, folder: Path) -> Path:
    vocab_size = lesson.vocab_size
    trainer = optional_package("rustbpe", "corpus").Tokenizer()
    trainer.train_from_iterator(in_parts(lesson.texts), vocab_size - len(SPECIAL_TOKENS), pattern=NANOCHAT_PATTERN)
    ranks = {bytes(token): rank for token, rank in trainer.get_mergeable_ranks()}
    if (most := len(ranks) + len(SPECIAL_TOKENS)) < vocab_size:
        raise BundleError(f"the corpus has pairs for only {most:,} ids; lower --vocab-size, or add text.")
    control_ids = {name: len(ranks) + i for i, name in enumerate(SPECIAL_TOKENS)}
    (folder / "tokenizer").mkdir()
    for name, data in RankVocabulary(ranks, NANOCHAT_PATTERN, control_ids).files().items():
        (folder / "tokenizer" / name).write_bytes(data)
    return folder


TRAINER = Trainer("rustbpe", 256 + len(SPECIAL_TOKENS), _learn, mends_surrogates=True)
