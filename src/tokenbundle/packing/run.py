"""Turns a source into a bundle."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import probes
from ..bundle import names
from ..bundle.carrying import Carrier
from ..bundle.destination import Folder
from ..bundle.links import refuse_links_out
from ..bundle.manifest import Manifest
from ..bundle.names import CONFIG, MANIFEST, README
from ..bundle.ownership import Owners, plan_bundle, with_manifest
from ..bundle.workspace import Workspace, unchanging, workspace
from ..errors import BundleError
from ..families import Source, better_witness, bundle_family, frame_of, local_folder, read_reference, read_source
from ..families.defaults import default_files, input_files
from ..files import file_names, sha256, write_json
from ..models import Checkpoint, ModelOptions, find_checkpoint, write_model
from .card import Address, model_card, readdressed


@dataclass(frozen=True)
class PackOptions:
    model: ModelOptions = dataclasses.field(default_factory=ModelOptions)
    tokenizer_only: bool = False
    no_dummy_prefix: bool = False
    address: Address | None = None  # where the bundle is about to be uploaded
    training: Mapping[str, Any] | None = None  # how the vocabulary was made, for the manifest


@dataclass(frozen=True)
class PackReport:
    out: str
    family: str
    vocab_size: int
    engine: str
    files: tuple[str, ...]
    notes: tuple[str, ...]
    replaced: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Staged:
    """A bundle in a staging folder, without its manifest. Packed in place, the user's files are not copied there."""

    source: Source
    manifest: Manifest
    card: str  # the README's hash
    notes: list[str]
    rewritten: tuple[str, ...]  # the user's configs in which we change our own keys


def pack_local(origin: str | os.PathLike[str], out: Path, options: PackOptions) -> PackReport:
    folder = local_folder(origin)
    in_place = bool(folder and out.is_dir() and folder.samefile(out))
    with workspace(out) as space:
        destination = Folder(out)
        with unchanging(folder) if folder and not in_place else nullcontext():
            staged = _stage(origin, space.staging, options, destination if in_place else None)
        return _put_in_place(staged, space, destination)


def _stage(origin: str | os.PathLike[str], staging: Path, options: PackOptions, in_place: Folder | None) -> _Staged:
    folder = local_folder(origin)
    bundle = (in_place or Folder(folder)) if folder and bundle_family(folder) else None
    earlier = bundle.manifest if bundle else None
    source = _read(origin, folder, earlier, options)
    checkpoint = None
    if folder and source.family.takes_checkpoints and not options.tokenizer_only:
        checkpoint = find_checkpoint(folder, options.model)
    if not checkpoint and options.model != ModelOptions():
        raise BundleError(f"{origin}: no nanochat checkpoint is being packed; leave out the options for one.")
    if options.address:
        _refuse_links_in_source(origin, checkpoint)

    notes = list(source.notes)
    source.tokenizer.save_pretrained(staging)
    if source.config:
        write_json(staging / CONFIG, source.config)
    model, record, carrier = None, None, None
    if checkpoint:
        size, control_ids = len(source.tokenizer), source.reference.control_ids
        model = write_model(checkpoint, staging, options.model, vocab_size=size, control_ids=control_ids)
        record = model.record
        notes += model.notes
    if bundle:
        defaults = functools.cache(lambda: default_files(bundle.path))
        carrier = Carrier(bundle, staging, defaults, in_place=bundle is in_place, is_upload=bool(options.address))
        carrier.take_tokenizer_settings()
        if not checkpoint and not options.tokenizer_only:
            record = carrier.take_model()
        notes += carrier.notes

    hashes = {name: sha256(staging / name) for name in file_names(staging)} | (carrier.left_in_place if carrier else {})
    generated = [name for name in sorted(hashes) if not (carrier and name in carrier.adopted)]
    manifest = _describe(source, hashes, generated, record, options, earlier)
    card = model_card(source, options.address, stock="tokenizer.json" in hashes, model=model, manifest=manifest)
    if carrier and record and not model and (earlier_card := carrier.generated_card()):
        card = readdressed(earlier_card, options.address, record)  # Only it has the figures of the run.
    if carrier and carrier.take_card():
        manifest = dataclasses.replace(manifest, card=earlier.card if earlier else None)
    else:
        (staging / README).write_bytes(card.encode())
        manifest = dataclasses.replace(manifest, card=sha256(staging / README))
    return _Staged(source, manifest, sha256(staging / README), notes, tuple(carrier.rewritten if carrier else ()))


def _read(
    origin: str | os.PathLike[str], folder: Path | None, earlier: Manifest | None, options: PackOptions
) -> Source:
    source = read_source(origin)
    if earlier:
        _check_unchanged(origin, source, earlier)
    if folder and (witness := better_witness(folder)):
        _check_agrees(source, witness)
    if options.no_dummy_prefix:
        if not source.without_dummy_prefix:
            raise BundleError(f"{origin}: only SentencePiece has a dummy prefix; leave --no-dummy-prefix out.")
        source = source.without_dummy_prefix()
    return source


def _check_unchanged(origin: object, source: Source, earlier: Manifest) -> None:
    """Packing a damaged bundle would give the damage a manifest that matches it."""
    reference = source.reference
    same_ids = all(reference.encode(probe["text"]) == probe["ids"] for probe in earlier.probes)
    if not same_ids or earlier.vocabulary != reference.digest():
        raise BundleError(
            f"{origin}: the vocabulary is not the one that {MANIFEST} records; pack the source into a new folder, "
            f"or delete {MANIFEST} if you meant to change it."
        )


def _check_agrees(source: Source, witness: Path) -> None:
    ours, theirs = source.reference, read_reference(witness)
    shared = theirs.tokens.keys() & ours.tokens.keys()
    same_ids = ours.encode_all(probes.TEXTS) == theirs.encode_all(probes.TEXTS)
    if not same_ids or any(ours.tokens[i] != theirs.tokens[i] for i in shared):
        raise BundleError(
            f"{witness}: it gives other ids than the {source.title} in the same folder; "
            "name the file that training used, instead of the folder."
        )


def _refuse_links_in_source(origin: str | os.PathLike[str], checkpoint: Checkpoint | None) -> None:
    """A file that the user has named is read wherever it leads. Those that we find in a folder are not."""
    if not (found := input_files(origin)):
        return
    folder, inputs = found
    if checkpoint:
        inputs += [path.relative_to(folder).as_posix() for path in (checkpoint.weights, checkpoint.meta)]
    refuse_links_out(folder, inputs, "put a copy in its place, or `pack` first and upload that bundle")


def _describe(
    source: Source,
    hashes: dict[str, str],
    generated: list[str],
    record: dict[str, Any] | None,
    options: PackOptions,
    earlier: Manifest | None,
) -> Manifest:
    reference = source.reference
    texts = dict.fromkeys(map(reference.accepted, probes.TEXTS))
    training = options.training or (earlier and earlier.training)
    return Manifest(
        family=source.family.name,
        library=reference.library,
        files=hashes,
        generated=generated,
        vocabulary=reference.digest(),
        frame=list(reference.frame or frame_of(source.tokenizer)),
        probes=[{"text": text, "ids": reference.encode(text)} for text in texts],
        chats=reference.chat_records(probes.CHATS),
        model=record,
        training=dict(training) if training else None,
        no_dummy_prefix=options.no_dummy_prefix or bool(earlier and earlier.no_dummy_prefix),
    )


def _put_in_place(staged: _Staged, space: Workspace, destination: Folder) -> PackReport:
    out, staging, source = space.out, space.staging, staged.source
    earlier_defaults = functools.cache(lambda: default_files(out))

    def defaults(name: str) -> Iterator[bytes]:
        if name in (staged.manifest.generated or ()):
            yield (staging / name).read_bytes()
        if name in earlier_defaults():
            yield earlier_defaults()[name]

    destination.refuse_edited_manifest()
    plan = plan_bundle(Owners(destination, defaults), staged.manifest, staged.card, replaceable=staged.rewritten)
    plan.manifest.write(staging)
    files = with_manifest(plan, destination, sha256(staging / MANIFEST)).files
    staying = [name for name in destination.names if name not in files.removed]
    space.swap(files, rewritten=staged.rewritten)

    notes = staged.notes + [f"{out / name} is yours, and was kept." for name in plan.spared]
    for name in names.shadowing(plan.manifest.files, staying):
        notes.append(f"Warning: {out / name} is not the bundle's, and may shadow its files; move it if you can.")
    return PackReport(
        out=str(out),
        family=source.family.name,
        vocab_size=len(source.tokenizer),
        engine=source.tokenizer.engine,
        files=tuple(sorted((*plan.manifest.files, README, MANIFEST))),
        notes=tuple(notes),
        replaced=files.replaced,
        removed=files.removed,
    )
