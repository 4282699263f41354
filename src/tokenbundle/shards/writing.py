"""The task that threads and workers run: some spans of a corpus to one shard."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ..families.chats.conversations import ChatEncoder
from ..texts.reading import Batch, Reader, Span
from .direct import DirectEncoder, direct_encoder
from .folder import ShardFolder
from .indexed import DTYPES, index_bytes, llm_c_header
from .manifest import Recipe, Shard, streams


@dataclass(frozen=True)
class Job:
    """What all the tasks of a run share."""

    tokenizer: Any
    folder: ShardFolder
    skip_bad: bool
    chats: ChatEncoder | None = None


Encoded = tuple[list[Any], Any]  # the flat ids, for chats the flat masks too; and each document's length
Encode = Callable[[Sequence[Any], int], Encoded]  # of documents, on some threads


def reader_for(recipe: Recipe, skip_bad: bool, *, packed: bool = False) -> Reader:
    return Reader(field=recipe.field, chat=recipe.chat, lines=recipe.lines, skip_bad=skip_bad, packed=packed)


def _encode_texts(
    tokenizer: Any, direct: DirectEncoder | None, recipe: Recipe, texts: Sequence[str], threads: int
) -> Encoded:
    if direct and not isinstance(texts, list):
        framed, lengths = direct.encode(texts, recipe, threads)
        return [framed], lengths[lengths > 0]
    ids, offsets = tokenizer.encode_arrays(texts, threads)
    frame = [*recipe.prefix, *recipe.suffix]
    lengths = np.diff(offsets) + len(frame)
    ends = np.cumsum(lengths)
    places = [ends - lengths + i for i in range(len(recipe.prefix))] + [ends + i for i in range(-len(recipe.suffix), 0)]
    framed = np.empty(lengths.sum(), DTYPES[recipe.dtype])
    is_text = np.ones(len(framed), bool)
    for marker, at in zip(frame, places, strict=True):
        framed[at], is_text[at] = marker, False
    framed[is_text] = ids.astype(framed.dtype)
    return [framed], lengths[lengths > 0]


def _encode_chats(encoder: ChatEncoder, recipe: Recipe, chats: Sequence[Any], threads: int) -> Encoded:
    rows, masks = encoder.rows(chats, must_train=True)
    ids, offsets = rows.arrays()
    return [ids.astype(DTYPES[recipe.dtype]), masks.arrays()[0].astype(np.uint8)], np.diff(offsets)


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
            reader.reject(batch.file, line, str(error).rstrip(".")[:300])
    return encode(good, threads)


def write_shard(job: Job, item: tuple[str, Sequence[Span]], threads: int, advance: Callable[[int], Any]) -> Shard:
    (name, spans), folder, recipe = item, job.folder, job.folder.recipe
    direct = None if recipe.chat else direct_encoder(job.tokenizer)
    encode: Encode = partial(_encode_texts, job.tokenizer, direct, recipe)
    if job.chats:
        encode = partial(_encode_chats, job.chats, recipe)
    reader = reader_for(recipe, job.skip_bad, packed=direct is not None)
    with folder.explained(), ExitStack() as stack:
        folder.check_begun()
        if (shard := folder.finished(name)) and (job.skip_bad or not shard.skipped_count):
            return shard
        drafts = [stack.enter_context(folder.draft(stream.header_bytes)) for stream in streams(recipe)]
        length_arrays, trained = [np.zeros(0, np.int32)], 0
        for batch in (batch for span in spans for batch in reader.batches(span, advance)):
            arrays, batch_lengths = _encode_batch(encode, reader, batch, threads)
            for draft, array in zip(drafts, arrays, strict=True):
                draft.append(array.view(np.uint8).data)
            length_arrays.append(batch_lengths.astype(np.int32))
            trained += int(np.count_nonzero(arrays[1])) if recipe.chat else len(arrays[0])
        lengths = np.concatenate(length_arrays)
        shard = Shard(
            name, len(lengths), int(lengths.sum(dtype=np.int64)), trained, reader.skipped_count, reader.skipped
        )
        folder.write_receipt(shard)
        # The ids' index comes last: whoever finds it finds a whole shard.
        for draft, stream in reversed(list(zip(drafts, streams(recipe), strict=True))):
            if shard.documents:
                header = llm_c_header(shard.tokens, stream.dtype) if stream.header_bytes else b""
                draft.publish(f"{stream.prefix}{name}.bin", header)
                folder.write(f"{stream.prefix}{name}.idx", index_bytes(lengths, stream.dtype, stream.header_bytes))
    return shard
