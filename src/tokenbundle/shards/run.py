"""`encode`: a corpus to shards of ids."""

import dataclasses
import hashlib
import os
import time
from collections import Counter
from collections.abc import Iterable
from contextlib import closing, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from typing_extensions import Unpack

from ..bundle.workspace import locked
from ..errors import BundleError
from ..families import Keywords, Options, Source
from ..families.chats.conversations import ChatEncoder, chat_encoder
from ..families.chats.template_tags import without_added_tags
from ..families.lost_characters import lost_characters
from ..hub.fetching import AnySource, name_of, opened
from ..texts.chats import ignored_names
from ..texts.places import CorpusFile, Location, Place, Places, as_list, explained, find_files
from ..texts.reading import MAX_LISTED, Span, bytes_of
from ..texts.samples import first_texts, holds_chats
from ..verification import SourceOptions
from . import planning
from .folder import ShardFolder
from .indexed import HEADER_BYTES
from .manifest import NAME, Recipe, Shard, json_bytes, shard_name
from .runners import Runner, Threads, cluster_at
from .writing import Job, reader_for, write_shard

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


def _frame(source: Source, given: Options, recorded: Options, name: str) -> tuple[list[int], list[int]]:
    """What goes around each document: the family's markers, or else a plain call's with EOS. Options outrank both."""
    tokenizer, roles = source.tokenizer, source.family.document
    ids = {"bos": tokenizer.bos_token_id, "eos": tokenizer.eos_token_id}
    if roles is None:
        before, behind = source.reference.frame or ([], [])
        behind = behind or ([] if ids["eos"] is None else [ids["eos"]])
        before = before or ([] if behind or ids["bos"] is None else [ids["bos"]])
    else:
        before, behind = ([ids[role]] if role in roles else [] for role in ("bos", "eos"))

    def side(role: str, usual: list[int], wanted: bool | None, was_wanted: bool | None) -> list[int]:
        chosen = [] if wanted is False else usual or ([ids[role]] if wanted or was_wanted else [])
        if None in chosen:
            raise BundleError(f"it has no {role}_token to mark documents with", f"name one with --{role}.", place=name)
        return chosen

    return side("bos", before, given.add_bos, recorded.add_bos), side("eos", behind, given.add_eos, recorded.add_eos)


def _fingerprints(source: Source, frame: tuple[list[int], list[int]], chats: ChatEncoder | None) -> tuple[str, str]:
    """A hash of all that decides the ids, and one of the tokenizer alone. A source shares them with its bundle."""
    tokenizer = source.tokenizer
    added = [
        [i, token.content, token.lstrip, token.rstrip, token.single_word]
        for i, token in sorted(tokenizer.added_tokens_decoder.items())
        if not token.special
    ]
    parts: list[Any] = [source.family.name, source.reference.digest(), source.fingerprint, added, len(tokenizer)]
    of_tokenizer = hashlib.sha256(json_bytes([*parts, tokenizer.get_added_vocab()])).hexdigest()
    parts.append(frame)
    if chats and not chats.has_format:
        parts += [
            without_added_tags(template) if isinstance(template := tokenizer.chat_template, str) else template,
            tokenizer.get_added_vocab(),
            tokenizer.bos_token,
            tokenizer.eos_token,
        ]
    return hashlib.sha256(json_bytes(parts)).hexdigest(), of_tokenizer


def _stamps(files: list[CorpusFile]) -> list[Any]:
    """Tells whether a file was written to. Only local files are asked, since a store would take a request for each."""
    stamps = []
    for file in files:
        with explained(file, "check the path."):
            found = os.stat(file.location.path) if file.location.is_local else None
        stamps.append(found and (found.st_size, found.st_mtime_ns))
    return stamps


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


@dataclass(frozen=True)
class _Outcome:
    recipe: Recipe
    shards: list[Shard]
    written: list[Shard]
    read_bytes: int


def _write_all(runner: Runner, job: Job, files: list[CorpusFile], out: Location) -> _Outcome:
    recipe, skip_bad, stamps = job.folder.recipe, job.skip_bad, _stamps(files)
    groups = planning.survey_groups(files, recipe.shard_bytes)
    sizes = [sum(file.size_bytes for file in group) for group in groups]
    found = runner.run("hashing", planning.survey_all, (recipe.shard_bytes, recipe.lines), groups, sizes)
    surveys = [survey for group in found for survey in group]
    recipe = dataclasses.replace(recipe, inputs=[survey.input for survey in surveys])
    plan = {shard_name(i): spans for i, spans in enumerate(planning.shard_spans(surveys, recipe.shard_bytes))}

    folder = ShardFolder(out, recipe)
    shards = {shard.name: shard for shard in folder.check(recipe, inputs=True)}
    if not skip_bad and (bad := next((shard.skipped for shard in shards.values() if shard.skipped), None)):
        raise BundleError(f"{bad[0]}", "an earlier run skipped it, so pass --skip-bad again.")
    due = [name for name in plan if name not in shards]
    sizes = [sum(size for _, size in plan[name]) for name in due]
    written: list[Shard] = []
    if due or not out.fs.exists((out / NAME).path):
        folder.begin(recipe, list(shards.values()))
        items = [(name, [span for span, _ in plan[name]]) for name in due]
        written = runner.run("encoding", write_shard, dataclasses.replace(job, folder=folder), items, sizes)
        shards |= {shard.name: shard for shard in written}
        for file, before, after in zip(files, stamps, _stamps(files), strict=True):
            if before != after:
                raise BundleError("it changed while it was being read", f"delete {out}, and run it again.", place=file)
        if not any(shard.documents for shard in shards.values()):
            folder.tidy()
            cause = next((f" ({shard.skipped[0]})" for shard in shards.values() if shard.skipped), "")
            raise BundleError(f"the corpus has no document{cause}", "check the files and --field.", place=files[0])
        folder.end(recipe, [shards[name] for name in plan])
    folder.tidy()
    return _Outcome(recipe, [shards[name] for name in plan], written, sum(sizes))


def encode(
    bundle: AnySource,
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
    given, name = Options.of(options), name_of(bundle)
    reading = SourceOptions(given, trust_remote_code, sample=lambda: first_texts(() if chat else files, field))
    source, recorded = opened(bundle, reading, token)
    engine = source.tokenizer.engine
    notes += [remark for remark in source.remarks if remark.startswith("Warning")]
    chats = chat_encoder(source, name, ignore) if chat else None
    if engine == "native":
        source.tokenizer.derived.accelerator.native_encoder(source.tokenizer).reset_cache(
            threads * _CACHE_ENTRIES_FOR_A_THREAD
        )
    prefix, suffix = ([], []) if chats and not chats.has_format else _frame(source, given, recorded, name)
    if not prefix and not suffix and not chat:
        notes.append("No marker parts the documents, and those with no token are left out. --eos names a marker.")
    size = max(source.tokenizer.get_vocab().values()) + 1 if not source.family.auto_name else len(source.tokenizer)
    fingerprint, tokenizer_fingerprint = _fingerprints(source, (prefix, suffix), chats)
    recipe = Recipe(
        bundle=name,
        family=source.family.name,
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
    # The likely mistakes are caught before the whole corpus has been hashed.
    job = Job(
        source.tokenizer,
        ShardFolder(location, recipe),
        skip_bad,
        chats,
        None if chat else lost_characters(source.tokenizer),
    )
    job.folder.check(recipe, inputs=False)
    with closing(reader_for(recipe, skip_bad).batches(Span(files[0]))) as batches:
        next(batches, None)
    if spool := files[0].spool:  # The caller's generator runs on the caller's thread.
        spool.fill()
        files = [dataclasses.replace(files[0], size_bytes=spool.size_bytes)]

    started = time.perf_counter()
    with (
        locked(Path(location.path)) if location.is_local else nullcontext(),
        cluster_at(scheduler) if scheduler else nullcontext(Threads(threads)) as runner,
    ):
        outcome = _write_all(runner, job, files, location)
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
