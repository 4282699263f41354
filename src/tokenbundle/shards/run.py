"""`encode`: a corpus to shards of ids."""

import dataclasses
import os
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path

from typing_extensions import Unpack

from ..bundle.workspace import locked
from ..errors import BundleError
from ..families import Keywords, Options
from ..texts.chats import ignored_names
from ..texts.places import Location, Place, Places, as_list, find_files
from ..texts.reading import MAX_LISTED, Reader, Span, bytes_of
from ..texts.samples import first_texts, holds_chats
from .completing import complete
from .direct import row_encoder_of
from .folder import ShardFolder
from .indexed import HEADER_BYTES
from .manifest import Recipe
from .opening import document_frame, fingerprints, open_tokenizer
from .runners import Threads, cluster_at
from .writing import Job, reader_options

MAX_THREADS = 256
_CACHE_ENTRIES_FOR_A_THREAD = 1 << 19  # the engine's own bound, which by default it allows once for each core


@dataclass(frozen=True)
class EncodeReport:
    """The counts are of the whole output. The speed is of this run's part of it."""

    out: str
    fingerprint: str
    engine: str
    dtype: str
    documents: int
    tokens: int
    trained_tokens: int | None  # for chats
    shards: int
    kept_shards: int  # those that an earlier run had finished
    input_bytes: int
    seconds: float
    bytes_per_second: float
    tokens_per_second: float
    skipped_count: int
    skipped: tuple[str, ...]
    notes: tuple[str, ...]
    ignored: dict[str, int]  # for each field that was let go, the conversations that had text in it
    removed_reasoning: int  # conversations from which the template took earlier reasoning
    typed_markers: int  # messages in which a special token's spelling stayed text


def _thread_count(threads: int, scheduler: str | None) -> int:
    if not 0 <= threads <= MAX_THREADS:
        raise BundleError(f"--threads is {threads}", f"give 1 to {MAX_THREADS}, or 0 for one on each core.")
    if threads and scheduler:
        raise BundleError("with --scheduler the workers decide the threads", "leave --threads out.")
    try:
        from .._engine import usable_cores  # It knows a container's quota.

        cores = usable_cores()
    except ImportError:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return threads or min(cores or 1, MAX_THREADS)


def encode(
    bundle: Place | object,
    corpus: Places,
    *,
    out: Place,
    field: str | None = None,
    chat: bool = False,
    lines: bool = False,
    skip_bad: bool = False,
    ignore: str | Iterable[str] = (),
    shard_mb: float = 64,
    layout: str = "megatron",
    threads: int = 0,
    scheduler: str | None = None,
    trust_remote_code: bool = False,
    token: str | None = None,
    **options: Unpack[Keywords],
) -> EncodeReport:
    """Writes the corpus as shards in OUT, or finishes what the same call began there.

    The corpus is files, or an iterable of texts or records. `field` is "text" by default; the keys of a conversation
    tell its form. `ignore` names fields of conversations that may go. A shard takes about `shard_mb` of the files.
    """
    threads, shard_bytes = _thread_count(threads, scheduler), bytes_of(shard_mb, "--shard-mb")
    if layout not in HEADER_BYTES:
        raise BundleError(f"--layout is {layout!r}", f"give {' or '.join(HEADER_BYTES)}.")
    if out == "":
        raise BundleError("--out is empty", "write . for the current folder.")
    notes: list[str] = []
    files, location, ignore = find_files(as_list(corpus), notes), Location.of(out), ignored_names(ignore)
    if scheduler and files[0].spool:
        raise BundleError("a cluster's workers cannot read an iterable", "save it where they can, and name the files.")
    if not chat and (chat := holds_chats(files[0], field, ignore)):
        notes.append("The records are conversations, so they were encoded as with --chat.")
    if ignore and not chat:
        raise BundleError("--ignore is for the fields of conversations", "pass --chat, or leave it out.")
    if chat and layout == "llm.c":
        raise BundleError("llm.c's layout has no mask, so the prompts would be trained on", "leave --layout out.")
    given = Options.of(options)
    opened = open_tokenizer(
        bundle,
        given,
        chat=chat,
        ignore=ignore,
        trust_remote_code=trust_remote_code,
        sample=lambda: first_texts(() if chat else files, field),
        token=token,
    )
    notes += opened.warnings
    if (engine := opened.tokenizer.engine) == "native":
        row_encoder_of(opened.tokenizer).vocabulary.bare_encoder.reset_cache(threads * _CACHE_ENTRIES_FOR_A_THREAD)
    prefix, suffix = document_frame(opened, given)
    if not prefix and not suffix and not chat:
        notes.append("No marker parts the documents, and those with no token are left out. --eos names a marker.")
    size = opened.summary.vocab_size
    fingerprint, tokenizer_fingerprint = fingerprints(opened, (prefix, suffix))
    recipe = Recipe(
        bundle=opened.name,
        family=opened.summary.family,
        fingerprint=fingerprint,
        tokenizer_fingerprint=tokenizer_fingerprint,
        vocab_size=size,
        dtype="uint16" if size <= 1 << 16 else "int32",
        prefix=prefix,
        suffix=suffix,
        field=("messages" if chat else "text") if field is None else field,
        chat=chat,
        lines=lines,
        shard_bytes=shard_bytes,
        layout=layout,
        ignore=ignore,
        inputs=[],
    )
    # The likely mistakes are caught before a cluster is called or anything is written.
    job = Job(opened.tokenizer, ShardFolder(location, recipe), skip_bad, opened.chats, opened.lost)
    job.folder.check(recipe, inputs=False)
    with closing(Reader(**reader_options(recipe, skip_bad)).batches(Span(files[0]))) as batches:
        next(batches, None)
    if spool := files[0].spool:  # The caller's generator runs on the caller's thread.
        spool.fill()
        files = [dataclasses.replace(files[0], size_bytes=spool.size_bytes)]

    started = time.perf_counter()
    with (
        locked(Path(location.path)) if location.is_local else nullcontext(),
        cluster_at(scheduler) if scheduler else nullcontext(Threads(threads)) as runner,
    ):
        outcome = complete(runner, job, files, location)
    seconds = time.perf_counter() - started
    shards = [shard for shard in outcome.shards if shard.documents]
    return EncodeReport(
        out=str(location),
        fingerprint=recipe.fingerprint,
        engine=engine,
        dtype=recipe.dtype,
        documents=sum(shard.documents for shard in shards),
        tokens=sum(shard.tokens for shard in shards),
        trained_tokens=sum(shard.trained_tokens for shard in shards) if chat else None,
        shards=len(shards),
        kept_shards=len(shards) - sum(shard.documents > 0 for shard in outcome.written),
        input_bytes=sum(found.size_bytes for found in outcome.recipe.inputs),
        seconds=seconds,
        bytes_per_second=outcome.read_bytes / seconds,
        tokens_per_second=sum(shard.tokens for shard in outcome.written) / seconds,
        skipped_count=sum(shard.skipped_count for shard in outcome.shards),
        skipped=tuple([line for shard in outcome.shards for line in shard.skipped][:MAX_LISTED]),
        notes=tuple(notes),
        ignored=dict(sum((Counter(shard.ignored) for shard in shards), Counter[str]())),
        removed_reasoning=sum(shard.removed_reasoning for shard in shards),
        typed_markers=sum(shard.typed_markers for shard in shards),
    )
