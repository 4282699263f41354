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
from .card import model_card, with_repo
from .errors import BundleError
from .files import copy_remote_code, file_names, move_files, read_json, sha256, staging_folder, write_json
from .manifest import Manifest, read_manifest
from .model import ModelOptions, PackedModel, find_checkpoint, write_model
from .sources import Source, bundle_family, read_source, spiece

README = "README.md"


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
    source = read_source(origin)
    folder = Path(origin).expanduser() if origin != source.family and Path(origin).expanduser().is_dir() else None
    bundle = folder if folder and bundle_family(folder) else None
    earlier = read_manifest(bundle) if bundle else None
    if bundle and earlier and earlier.vocabulary != source.reference.digest():
        raise _changed_since(bundle)
    if bundle and earlier and any(source.reference.encode(p["text"]) != p["ids"] for p in earlier.probes):
        raise _changed_since(bundle)
    if options.no_dummy_prefix:
        if source.family != "spiece":
            raise BundleError(f"{origin}: only SentencePiece has a dummy prefix; leave --no-dummy-prefix out.")
        source = spiece.without_dummy_prefix(source)
    checkpoint = None
    if folder and not bundle and source.family == "nanochat" and not options.tokenizer_only:
        checkpoint = find_checkpoint(folder, options.model)
    if not checkpoint and options.model != ModelOptions():
        raise BundleError(f"{origin}: no nanochat checkpoint is being packed; leave out the options for one.")
    try:
        engine = source.tokenizer.engine
    except (RuntimeError, ValueError) as error:
        raise BundleError(str(error)) from error

    notes = list(source.notes)
    with staging_folder(out) as staging:
        source.tokenizer.save_pretrained(staging)
        if source.config:
            write_json(staging / "config.json", source.config)
        model, record = None, None
        if checkpoint:
            sizes = {"vocab_size": len(source.tokenizer), "control_ids": source.reference.control_ids}
            model = write_model(checkpoint, staging, options.model, **sizes)  # type: ignore[arg-type]
            record = model.record
            notes += model.notes
        elif bundle and not options.tokenizer_only:
            record = _carry_model(bundle, earlier, staging)
        training = options.training or (earlier and earlier.training) or None
        manifest = _describe(source, staging, model, record, training, options.repo_id)
        if bundle and _has_own_card(bundle, earlier, with_model=record is not None):
            shutil.copyfile(bundle / README, staging / README)
            manifest = _renamed_card(manifest, earlier, staging, options.repo_id)
        manifest = _replace(staging, out, manifest, notes)
    return PackReport(str(out), source.family, len(source.tokenizer), engine, tuple(manifest.files), tuple(notes))


def _changed_since(bundle: Path) -> BundleError:
    return BundleError(
        f"{bundle}: the vocabulary is not the one that {manifests.NAME} records; pack it again from the source, "
        f"or delete {manifests.NAME} if you meant to change it."
    )


def _is_model_file(name: str) -> bool:
    return "/" not in name and name.startswith("model") and name.endswith((".safetensors", ".safetensors.index.json"))


def has_weights(names: Iterable[str]) -> bool:
    return any(map(_is_model_file, names))


def _carry_model(bundle: Path, earlier: Manifest | None, staging: Path) -> dict[str, Any] | None:
    """Copies a bundle's weights, fine-tuned or not. Gives the manifest's record of them if it still holds."""
    if not (weights := [name for name in sorted(os.listdir(bundle)) if _is_model_file(name)]):
        return None
    config = read_json(bundle / "config.json")
    if config.get("model_type") == "nanochat_gpt":
        copy_remote_code("modeling_nanochat.py", staging)
    elif config.get("auto_map"):
        raise BundleError(f"{bundle}: its model has code of its own, which is not packed; pass --tokenizer-only.")
    names = [*weights, *(name for name in ("config.json", "generation_config.json") if (bundle / name).is_file())]
    for name in names:
        shutil.copyfile(bundle / name, staging / name)
    if not (earlier and earlier.model):
        return None
    if changed := [name for name in weights if earlier.files.get(name) != sha256(staging / name)]:
        raise BundleError(
            f"{bundle / changed[0]}: not the weights that {manifests.NAME} records; pack them again from the source, "
            f"or delete {manifests.NAME} if you have trained them further."
        )
    return earlier.model


def _describe(
    source: Source,
    staging: Path,
    model: PackedModel | None,
    record: dict[str, Any] | None,
    training: Mapping[str, Any] | None,
    repo_id: str | None,
) -> Manifest:
    """Writes the card, and gives the manifest."""
    reference = source.reference
    files = {name: sha256(staging / name) for name in file_names(staging)}
    card = model_card(source, repo_id, stock="tokenizer.json" in files, model=model, training=training)
    (staging / README).write_bytes(card.encode())
    framed = source.tokenizer.build_inputs_with_special_tokens([-1])
    texts = dict.fromkeys(map(reference.accepted, probes.TEXTS))
    chats = (
        [dict(zip(("ids", "mask"), reference.chat(c), strict=True), messages=c) for c in probes.CHATS]
        if reference.chat
        else []
    )
    return Manifest(
        family=source.family,
        library=reference.library,
        files=files,
        card=sha256(staging / README),
        vocabulary=reference.digest(),
        frame=list(reference.frame or (framed[: framed.index(-1)], framed[framed.index(-1) + 1 :])),
        probes=[{"text": text, "ids": reference.encode(text)} for text in texts],
        chats=chats,
        model=record,
        training=dict(training) if training else None,
    )


def _has_own_card(bundle: Path, manifest: Manifest | None, *, with_model: bool) -> bool:
    """Whether a bundle's README goes with it: one that its owner edited or wrote as a card, or one about its model."""
    if not (readme := bundle / README).is_file():
        return False
    if manifest and manifest.card:
        return with_model or manifest.card != sha256(readme)
    return readme.read_bytes().removeprefix(b"\xef\xbb\xbf").startswith(b"---")


def _renamed_card(manifest: Manifest, earlier: Manifest | None, staging: Path, repo_id: str | None) -> Manifest:
    """A generated card that is carried over stays a generated one, and its examples get the repo's name."""
    if not earlier or earlier.card != sha256(staging / README):
        return manifest
    if repo_id:
        (staging / README).write_bytes(with_repo((staging / README).read_text("utf-8"), repo_id).encode())
    return dataclasses.replace(manifest, card=sha256(staging / README))


def _replace(staging: Path, out: Path, manifest: Manifest, notes: list[str]) -> Manifest:
    """Moves the bundle into OUT. Only files that an earlier pack wrote there are replaced or removed."""
    old = read_manifest(out)
    written = old.files if old else {}

    def is_foreign(name: str) -> bool:
        if not os.path.lexists(out / name) or (name in written and not _is_model_file(name)):
            return False
        return not (out / name).is_file() or sha256(out / name) not in (written.get(name), manifest.files.get(name))

    if (out / README).exists() and sha256(out / README) not in (old and old.card, sha256(staging / README)):
        (staging / README).unlink()
        manifest = dataclasses.replace(manifest, card=old.card if old else None)
        notes.append(f"{out / README} is yours, and was kept.")
    if "config.json" in manifest.files and is_foreign("config.json") and not has_weights(manifest.files):
        (staging / "config.json").unlink()
        manifest = manifest.without("config.json")
        notes.append(f"{out / 'config.json'} is yours, and was kept.")
    if foreign := [name for name in manifest.files if is_foreign(name)]:
        raise BundleError(
            f"{out / foreign[0]}: pack did not write this file, and would replace it; name another folder."
        )
    stale = [name for name in written.keys() - manifest.files.keys() if (out / name).is_file()]
    manifest.write(staging)
    move_files(staging, out, tuple(name for name in stale if sha256(out / name) == written[name]))
    return manifest
