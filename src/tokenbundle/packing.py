"""Turns a source into a bundle."""

import dataclasses
import os
import shutil
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import manifest as manifests
from . import probes
from .card import README, model_card, with_repo
from .errors import BundleError
from .files import copy_remote_code, file_names, move_files, read_json, sha256, staging_folder, write_json
from .manifest import Manifest, read_manifest
from .model import ModelOptions, find_checkpoint, write_model
from .sources import Source, better_witness, bundle_family, frame_of, local_folder, read_reference, read_source, spiece

CONFIG = "config.json"


@dataclass(frozen=True)
class PackOptions:
    model: ModelOptions = dataclasses.field(default_factory=ModelOptions)
    tokenizer_only: bool = False
    no_dummy_prefix: bool = False
    repo_id: str | None = None  # for the model card
    training: Mapping[str, Any] | None = None  # how the vocabulary was made, for the manifest


@dataclass(frozen=True)
class PackReport:
    out: str
    family: str
    vocab_size: int
    engine: str
    files: tuple[str, ...]
    notes: tuple[str, ...]


def pack_local(origin: str | os.PathLike[str], out: Path, options: PackOptions) -> PackReport:
    source, folder = read_source(origin), local_folder(origin)
    bundle = folder if folder and bundle_family(folder) else None
    earlier = read_manifest(bundle) if bundle else None
    if earlier:
        _check_unchanged(origin, source, earlier)
    if folder and (witness := better_witness(folder)):
        _check_agrees(source, witness)
    if options.no_dummy_prefix:
        if source.family != "spiece":
            raise BundleError(f"{origin}: only SentencePiece has a dummy prefix; leave --no-dummy-prefix out.")
        source = spiece.without_dummy_prefix(source)
    checkpoint = None
    if folder and source.family == "nanochat" and not options.tokenizer_only:
        checkpoint = find_checkpoint(folder, options.model)
    if not checkpoint and options.model != ModelOptions():
        raise BundleError(f"{origin}: no nanochat checkpoint is being packed; leave out the options for one.")

    notes, size = list(source.notes), len(source.tokenizer)
    with staging_folder(out) as staging:
        source.tokenizer.save_pretrained(staging)
        if source.config:
            write_json(staging / CONFIG, source.config)
        model, record = None, None
        if checkpoint:
            control_ids = source.reference.control_ids
            model = write_model(checkpoint, staging, options.model, vocab_size=size, control_ids=control_ids)
            record = model.record
            notes += model.notes
        elif bundle and not options.tokenizer_only:
            record = _carry_model(bundle, earlier, staging)
        manifest = _describe(source, staging, record, options, earlier)

        stock = "tokenizer.json" in manifest.files
        card = model_card(source, options.repo_id, stock=stock, model=model, training=manifest.training)
        if record and not model:  # The run's figures came from the checkpoint, and are only in the earlier card.
            card = _earlier_card(bundle, earlier, options.repo_id) or card
        manifest = _write_card(staging, card, manifest, bundle, earlier)
        manifest = _replace(staging, out, manifest, notes)
    files = tuple(sorted((*manifest.files, README, manifests.NAME)))
    return PackReport(str(out), source.family, size, source.tokenizer.engine, files, tuple(notes))


def _check_unchanged(origin: object, source: Source, earlier: Manifest) -> None:
    """Packing a damaged bundle would give the damage a manifest that matches it."""
    reference = source.reference
    same_ids = all(reference.encode(probe["text"]) == probe["ids"] for probe in earlier.probes)
    if not same_ids or earlier.vocabulary != reference.digest():
        raise BundleError(
            f"{origin}: the vocabulary is not the one that {manifests.NAME} records; pack it again from the source, "
            f"or delete {manifests.NAME} if you meant to change it."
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


def is_weights(name: str) -> bool:
    return "/" not in name and name.startswith("model") and name.endswith((".safetensors", ".safetensors.index.json"))


def has_weights(names: Iterable[str]) -> bool:
    return any(map(is_weights, names))


def _carry_model(bundle: Path, earlier: Manifest | None, staging: Path) -> dict[str, Any] | None:
    """Copies a bundle's weights, fine-tuned or not. Gives the manifest's record of them if it has one."""
    record = earlier.model if earlier else None
    weights = list(filter(is_weights, sorted(os.listdir(bundle))))
    if earlier and record:
        for name in filter(is_weights, {*earlier.files, *weights}):
            if name not in weights or earlier.files.get(name) != sha256(bundle / name):
                raise BundleError(
                    f"{bundle / name}: not the weights that {manifests.NAME} records; pack them again from the "
                    f"source, or delete {manifests.NAME} if you have trained them further."
                )
    if not weights:
        return None
    config = read_json(bundle / CONFIG)
    if config.get("model_type") == "nanochat_gpt":
        copy_remote_code("modeling_nanochat.py", staging)
    elif config.get("auto_map"):
        raise BundleError(f"{bundle}: its model has code of its own, which is not packed; pass --tokenizer-only.")
    for name in (*weights, CONFIG, "generation_config.json"):
        if (bundle / name).is_file():
            shutil.copyfile(bundle / name, staging / name)
    return record


def _describe(
    source: Source, staging: Path, record: dict[str, Any] | None, options: PackOptions, earlier: Manifest | None
) -> Manifest:
    reference = source.reference
    texts = dict.fromkeys(map(reference.accepted, probes.TEXTS))
    training = options.training or (earlier and earlier.training)
    return Manifest(
        family=source.family,
        library=reference.library,
        files={name: sha256(staging / name) for name in file_names(staging)},
        card=None,
        vocabulary=reference.digest(),
        frame=list(reference.frame or frame_of(source.tokenizer)),
        probes=[{"text": text, "ids": reference.encode(text)} for text in texts],
        chats=reference.chat_records(probes.CHATS),
        model=record,
        training=dict(training) if training else None,
        no_dummy_prefix=options.no_dummy_prefix or bool(earlier and earlier.no_dummy_prefix),
    )


def _earlier_card(bundle: Path | None, earlier: Manifest | None, repo_id: str | None) -> str | None:
    """The card that an earlier pack generated, if nobody has edited it."""
    if not (bundle and earlier and (bundle / README).is_file() and earlier.card == sha256(bundle / README)):
        return None
    card = (bundle / README).read_text("utf-8")
    return with_repo(card, repo_id) if repo_id else card


def _write_card(
    staging: Path, card: str, manifest: Manifest, bundle: Path | None, earlier: Manifest | None
) -> Manifest:
    """Writes the new `card`, unless the bundle that is being packed has its owner's."""
    generated = earlier.card if earlier else None
    readme = bundle / README if bundle and (bundle / README).is_file() else None
    is_edited = readme and generated != sha256(readme)
    if readme and is_edited and (generated or readme.read_bytes().removeprefix(b"\xef\xbb\xbf").startswith(b"---")):
        # Its owner edited it, or wrote it as a card. Any other README is about something else, such as a project.
        shutil.copyfile(readme, staging / README)
        return dataclasses.replace(manifest, card=generated)
    (staging / README).write_bytes(card.encode())
    return dataclasses.replace(manifest, card=sha256(staging / README))


def _replace(staging: Path, out: Path, manifest: Manifest, notes: list[str]) -> Manifest:
    """Moves the bundle into OUT. Only files that an earlier pack wrote there are replaced or removed."""
    old = read_manifest(out)
    written, old_card = (old.files, old.card) if old else ({}, None)

    def is_unchanged(name: str) -> bool:
        return (out / name).is_file() and sha256(out / name) in (written.get(name), manifest.files.get(name))

    def is_foreign(name: str) -> bool:
        # Packing again mends a damaged file. But a model that was saved over the bundle's is its owner's work.
        is_mended = name in written and (out / name).is_file() and not is_weights(name) and name != CONFIG
        return os.path.lexists(out / name) and not is_mended and not is_unchanged(name)

    if (out / README).exists() and sha256(out / README) not in (old_card, sha256(staging / README)):
        (staging / README).unlink()
        manifest = dataclasses.replace(manifest, card=old_card)
        notes.append(f"{out / README} is yours, and was kept.")
    kept = []
    if CONFIG in manifest.files and is_foreign(CONFIG) and not has_weights(manifest.files):
        (staging / CONFIG).unlink()
        manifest, kept = manifest.without(CONFIG), [CONFIG]
    if foreign := list(filter(is_foreign, manifest.files)):
        raise BundleError(
            f"{out / foreign[0]}: pack did not write this file, and would replace it; name another folder, or move it."
        )
    stale = [name for name in written if name not in manifest.files and (out / name).is_file()]
    removed = tuple(filter(is_unchanged, stale))
    notes += [f"{out / name} is yours, and was kept." for name in dict.fromkeys(kept + stale) if name not in removed]
    manifest.write(staging)
    move_files(staging, out, removed)
    for name in manifest.shadowed_by(file_names(out)):
        notes.append(f"Warning: {out / name} is not the bundle's, and may shadow its files; delete it.")
    return manifest
