"""Compares ids on the user's own texts, a batch at a time."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor

from tqdm import tqdm

from ..errors import BundleError
from ..families import Reference
from ..formats.failures import Failure
from ..redaction import plain_url
from ..report import Check
from ..texts import read_texts
from .comparing import Comparison
from .id_checks import Sample, check_texts
from .reader import batches

_BATCH_CHARS = 1 << 21


def refuse_empty_corpus(places: Sequence[str | os.PathLike[str]], field: str) -> None:
    """A comparison of no text could not fail."""
    for place in places:
        if not any(read_texts(place, field=field)):
            raise BundleError(
                "the corpus has no text", "check the file and --field.", place=plain_url(os.fspath(place))
            )


def check_corpus(
    files: Sequence[str | os.PathLike[str]],
    field: str,
    comparisons: Sequence[Comparison],
    reference: Reference,
    pool: Executor,
) -> tuple[list[Check], int]:
    """A check for each reader, and the number of texts that the source's library fails on."""
    totals, failed = [Check("corpus", 0, "texts", (), comparison.other.label) for comparison in comparisons], 0
    for batch in corpus_batches(files, field):
        sample = Sample.of(batch, reference)
        # A text with something that the vocabulary lacks is compared without that part, and counts as failed.
        shortened = reference.encode_all([text for text in batch if reference.accepted(text) != text])
        failed += len(batch) - len(sample.texts) + sum(isinstance(ids, Failure) for ids in shortened)
        jobs = [pool.submit(check_texts, "corpus", comparison, reference, sample) for comparison in comparisons]
        totals = [_joined(total, job.result()) for total, job in zip(totals, jobs, strict=True)]
    return totals, failed


def _joined(total: Check, more: Check) -> Check:
    return dataclasses.replace(total, count=total.count + more.count, findings=total.findings or more.findings)


def corpus_batches(files: Sequence[str | os.PathLike[str]], field: str) -> Iterator[list[str]]:
    texts = tqdm(read_texts(files, field=field), "corpus", unit=" texts", leave=False, disable=None)
    return batches(texts, _BATCH_CHARS)
