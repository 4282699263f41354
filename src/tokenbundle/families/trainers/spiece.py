"""Learns a model with the sentencepiece library."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import sentencepiece

from ...engine.learning import in_parts
from ...errors import BundleError
from ...formats.basics import MAX_TOKEN_BYTES
from ..family import Trainer, TrainingJob


def _learn(jobs: Sequence[TrainingJob]) -> list[Path]:
    """The library keeps nothing from one size for the next, so the texts are held for them all."""
    texts = jobs[0].corpus.texts() if len(jobs) == 1 else list(jobs[0].corpus.texts())
    return [_learn_one(job, texts) for job in jobs]


def _learn_one(job: TrainingJob, texts: Iterable[str]) -> Path:
    """A lossless model: no normalisation, spaces kept, and bytes for what it does not know."""
    failures: list[BaseException] = []

    def sentences() -> Iterator[str]:
        try:
            yield from (line for part in in_parts(texts) for line in part.split("\n") if line)
        except (BundleError, KeyboardInterrupt) as error:  # The library would turn it into an error of its own.
            failures.append(error)
            raise

    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=sentences(),
            model_writer=model,
            model_type="unigram" if job.unigram else "bpe",
            vocab_size=job.vocab_size,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
            max_sentence_length=MAX_TOKEN_BYTES,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if not failures:
            raise BundleError(_refusal(str(error), len(job.new_tokens))) from error
    if failures:
        raise failures[0]
    (job.folder / "tokenizer.model").write_bytes(model.getvalue())
    return job.folder / "tokenizer.model"


def _refusal(message: str, new_tokens: int) -> str:
    if found := re.search(r"set it to a value <= (\d+)", message):
        return f"the corpus has pieces for only {int(found[1]) + new_tokens:,} ids; lower --vocab-size, or add text."
    if found := re.search(r"smaller than required_chars\. \d+ vs (\d+)", message):
        return f"the corpus's characters alone need {int(found[1]) + new_tokens:,} ids; raise --vocab-size."
    return f"sentencepiece cannot train on this corpus: {message.strip()}"


TRAINER = Trainer(lambda _: "sentencepiece", _learn, ("<unk>", "<s>", "</s>"), takes_unigram=True)
