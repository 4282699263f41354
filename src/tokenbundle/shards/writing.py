"""The task that threads and workers run: some parts of a corpus to one shard."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from ..families.chats.counts import ChatCounts
from ..families.lost_characters import LostCharacters
from ..texts.reading import Batch, Reader
from .direct import DirectEncoder, direct_encoder, may_lose_text
from .folder import ShardFolder
from .indexed import DTYPES, index_bytes, llm_c_header
from .manifest import PartHash, Recipe, Shard, streams
from .parts import Hasher, Part, PartReader

if TYPE_CHECKING:
    from ..families.chats.conversations import ChatEncoder


@dataclass(frozen=True)
class Job:
    """What all the tasks of a run share."""

    tokenizer: Any
    folder: ShardFolder
    skip_bad: bool
    chats: "ChatEncoder | None" = None
    lost: LostCharacters | None = None


class Encoded(NamedTuple):
    arrays: list[Any]  # the flat ids, and for chats the flat masks
    lengths: Any  # of each document
    counts: ChatCounts | None = None


Encode = Callable[[Sequence[Any], int], Encoded]  # of documents, on some threads


def reader_options(recipe: Recipe, skip_bad: bool) -> dict[str, Any]:
    return {
        "field": recipe.field,
        "chat": recipe.chat,
        "lines": recipe.lines,
        "ignore": recipe.ignore,
        "skip_bad": skip_bad,
    }


def _encode_texts(
    job: Job, direct: DirectEncoder | None, recipe: Recipe, texts: Sequence[str], threads: int
) -> Encoded:
    if job.lost:
        job.lost.refuse(texts if isinstance(texts, list) else may_lose_text(job.lost, texts))
    if direct and not isinstance(texts, list):
        framed, lengths = direct.encode(texts, recipe, threads)
        return Encoded([framed], lengths[lengths > 0])
    ids, offsets = job.tokenizer.encode_arrays(texts, threads)
    frame = [*recipe.prefix, *recipe.suffix]
    lengths = np.diff(offsets) + len(frame)
    ends = np.cumsum(lengths)
    places = [ends - lengths + i for i in range(len(recipe.prefix))] + [ends + i for i in range(-len(recipe.suffix), 0)]
    framed = np.empty(lengths.sum(), DTYPES[recipe.dtype])
    is_text = np.ones(len(framed), bool)
    for marker, at in zip(frame, places, strict=True):
        framed[at], is_text[at] = marker, False
    framed[is_text] = ids.astype(framed.dtype)
    return Encoded([framed], lengths[lengths > 0])


def _encode_chats(encoder: "ChatEncoder", recipe: Recipe, chats: Sequence[Any], threads: int) -> Encoded:
    rows, masks, counts = encoder.rows(chats, must_train=True)
    ids, offsets = rows.arrays()
    return Encoded([ids.astype(DTYPES[recipe.dtype]), masks.arrays()[0].astype(np.uint8)], np.diff(offsets), counts)


def _encode_batch(encode: Encode, reader: Reader, batch: Batch, threads: int) -> Encoded:
    try:
        return encode(batch.documents, threads)
    except ValueError:
        good = []
    for document, line in zip(batch.documents, batch.lines, strict=True):
        try:
            encode([document], 1)
            good.append(document)
        except ValueError as error:
            reader.refuse(batch.file, line, error, unit=batch.unit)
    return encode(good, threads)


def write_shard(job: Job, item: tuple[str, Sequence[Part]], threads: int, advance: Callable[[int], Any]) -> Shard:
    (name, parts), folder, recipe = item, job.folder, job.folder.recipe
    direct = None if recipe.chat else direct_encoder(job.tokenizer)
    encode: Encode = partial(_encode_texts, job, direct, recipe)
    if job.chats:
        encode = partial(_encode_chats, job.chats, recipe)
    reader = PartReader(parts[0], packed=direct is not None, **reader_options(recipe, job.skip_bad))
    hashes: list[PartHash] = []

    def batches() -> Iterator[Batch]:
        for part in parts:
            reader.part, hasher = part, Hasher(part)
            yield from reader.batches(hasher.span, advance)
            hashes.append(hasher.result())

    with folder.explained(), ExitStack() as stack:
        folder.check_begun()
        if (shard := folder.finished(name)) and (job.skip_bad or not shard.skipped_count):
            return shard
        drafts = [stack.enter_context(folder.draft(stream.header_bytes)) for stream in streams(recipe)]
        length_arrays, trained, counts = [np.zeros(0, np.int32)], 0, ChatCounts()
        for batch in batches():
            arrays, batch_lengths, batch_counts = _encode_batch(encode, reader, batch, threads)
            counts.add(batch_counts or ChatCounts())
            for draft, array in zip(drafts, arrays, strict=True):
                draft.append(array.view(np.uint8).data)
            length_arrays.append(batch_lengths.astype(np.int32))
            trained += int(np.count_nonzero(arrays[1])) if recipe.chat else len(arrays[0])
        lengths = np.concatenate(length_arrays)
        shard = Shard(
            name,
            len(lengths),
            int(lengths.sum(dtype=np.int64)),
            trained,
            reader.skipped_count,
            reader.skipped,
            dict(counts.ignored),
            counts.removed_reasoning,
            counts.typed_markers,
            hashes,
            reader.unplaced,
        )
        folder.write_receipt(shard)
        # The ids' index comes last: whoever finds it finds a whole shard.
        for draft, stream in reversed(list(zip(drafts, streams(recipe), strict=True))):
            if shard.documents:
                header = llm_c_header(shard.tokens, stream.dtype) if stream.header_bytes else b""
                draft.publish(f"{stream.prefix}{name}.bin", header)
                folder.write(f"{stream.prefix}{name}.idx", index_bytes(lengths, stream.dtype, stream.header_bytes))
    return shard
