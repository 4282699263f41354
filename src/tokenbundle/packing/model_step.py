"""Chooses the model that goes with a tokenizer, and adds it to the bundle."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from ..bundle.destination import Destination
from ..bundle.links import refuse_links_out
from ..bundle.manifest import Manifest
from ..bundle.names import CONFIG, GGUF, MANIFEST, is_any_weights
from ..bundle.ownership import Owners
from ..bundle.released import is_installed, is_released, is_released_name
from ..errors import BundleError
from ..families import Source
from ..files import copy_remote_code, file_names, read_json, sha256
from ..models import Checkpoint, ModelOptions, OwnNetwork, find_checkpoint, saved, settings_in_meta, write_model
from ..models.discovery import checkpoint_at
from ..models.options import parse_settings, spell_settings
from ..models.saved import SavedModel
from ..models.wrapped.naming import is_wrapped
from .draft import Draft
from .kept_model import KeptModel
from .network_step import add_network
from .options import ModelChoice, PackOptions
from .remaining_files import matches

TURN_END = "<|assistant_end|>"
Chosen = Checkpoint | SavedModel | OwnNetwork | None


def choose(
    origin: str | os.PathLike[str], folder: Path | None, source: Source, choice: ModelChoice, *, is_bundle: bool
) -> Chosen:
    """A bundle's own model is not chosen here: it is copied with the owner's other files."""
    found: Chosen = None
    if (choice.folder or choice.network) and choice.tokenizer_only:
        raise BundleError("--model and --tokenizer-only contradict each other", "leave one out.")
    if choice.network:
        if choice.checkpoint != ModelOptions(dtype=choice.checkpoint.dtype):
            raise BundleError("--stage, --tag, --step and --stock do not go with --model-code", "leave them out.")
        return choice.network
    if choice.folder:
        if not choice.folder.is_dir() or not (found := saved.find_saved_model(choice.folder)):
            raise BundleError(
                "no model is saved here",
                "give --model a folder in which save_pretrained has written config.json and model.safetensors, or an "
                "adapter. A checkpoint of your own network needs --model-code FILE.py:NAME.",
                place=choice.folder,
            )
    elif folder and not choice.tokenizer_only:
        found = find_checkpoint(folder, choice.checkpoint) if source.family.takes_checkpoints else None
        if not found and not is_bundle and not (found := saved.find_saved_model(folder)):
            saved.refuse_missing_weights(folder)
    if not isinstance(found, Checkpoint) and choice.checkpoint != ModelOptions():
        raise BundleError("no nanochat checkpoint is being packed", "leave out the options for one.", place=origin)
    return found


def end_with_the_turn(draft: Draft, chosen: Chosen, earlier: Manifest | None) -> None:
    """Gives a chat-tuned checkpoint's tokenizer the EOS that ends a reply, and says so.

    Grammars and most servers know one EOS, the tokenizer's. PAD stays BOS, so collators do not mask the end of a turn.
    """
    tokenizer, control_ids = draft.source.tokenizer, draft.source.reference.control_ids
    record = (draft.kept.record if draft.kept else None) or (earlier.model if earlier and not chosen else None)
    if isinstance(chosen, Checkpoint):
        stage = chosen.stage
    elif isinstance(chosen, OwnNetwork):
        stage = fork.stage if (fork := checkpoint_at(chosen.checkpoint)) else None
    elif record:
        stage = record.get("stage")
    else:
        return
    if stage == "base" or TURN_END not in control_ids or tokenizer.eos_token == TURN_END:
        return
    if stage is None or tokenizer.add_eos_token:
        cause = "a flat folder does not tell the stage" if stage is None else "a plain call adds it to each text"
        draft.notes.append(
            f"EOS stays {tokenizer.eos_token}, since {cause}. For a chat model, pass --eos '{TURN_END}'."
        )
        return
    tokenizer.eos_token = TURN_END
    draft.notes.append(f"EOS is {TURN_END}, since a model of the stage {stage} ends its replies with it.")


def add_model(draft: Draft, chosen: Chosen, options: PackOptions, destination: Destination) -> None:
    if isinstance(chosen, SavedModel):
        _add_saved_model(draft, chosen, options)
    elif isinstance(chosen, OwnNetwork):
        add_network(draft, chosen, options, destination)
    elif chosen:
        _add_checkpoint(draft, chosen, options.model.checkpoint, destination)
    elif draft.kept:
        _make_room_for(draft, draft.kept, destination)


def add_gguf(draft: Draft, options: PackOptions) -> None:
    if not options.gguf:
        if draft.kept and GGUF in draft.kept.files:
            draft.notes.append(f"Warning: {GGUF} was kept, with the markers and the chat template that it had.")
        return
    if draft.record or not draft.saved:
        cause = "llama.cpp does not have this network" if draft.record else "the source has no model"
        raise BundleError(f"--gguf needs a model that transformers has saved, and {cause}", "leave it out.")
    draft.gguf = options.gguf(draft.source, draft.saved, draft.staging / GGUF)
    draft.copies.drop(GGUF)
    draft.included = [name for name in draft.included if name != GGUF]
    draft.notes += draft.gguf.notes


def _add_saved_model(draft: Draft, model: SavedModel, options: PackOptions) -> None:
    """The model's files are the user's in the bundle too. Code of ours among them is brought up to date."""
    if faults := saved.misfits(model, draft.source.tokenizer):
        raise BundleError(faults[0])
    files = [
        name for name in model.files if not (saved.LICENCES.fullmatch(name) and matches(name, options.model.exclude))
    ]
    # People link large files, and a copy of weights hides nothing.
    refuse_links_out(model.folder, [name for name in files if options.is_upload or not is_any_weights(name)])
    for name in files:
        if not is_released_name(name):
            draft.copies.add(name, model.folder / name, is_users=True)
        elif is_released(name, sha256(model.folder / name)):
            copy_remote_code(name, draft.staging)
        else:
            raise BundleError(
                "a file of the bundle has this name",
                "rename it, here and in config.json's auto_map, or pass --tokenizer-only.",
                place=model.folder / name,
            )
    draft.saved, draft.model_folder, draft.model_files = model, model.folder, files
    draft.notes += saved.remarks(model, draft.source.tokenizer)


def _add_checkpoint(draft: Draft, checkpoint: Checkpoint, options: ModelOptions, destination: Destination) -> None:
    staging = draft.staging
    before = set(file_names(staging)) - {CONFIG}
    token_ids = {key: value for key, value in read_json(staging / CONFIG).items() if key.endswith("_token_id")}
    if carried := _earlier_settings(checkpoint, options, destination):
        options = dataclasses.replace(options, settings={**carried, **options.settings})
        draft.notes.append(
            f"Kept --set {spell_settings(carried)} from the earlier bundle; pass another value to change it."
        )
    packed = write_model(checkpoint, staging, options, vocab_size=len(draft.source.tokenizer), token_ids=token_ids)
    draft.packed, draft.record, draft.model_files = packed, packed.record, sorted(set(file_names(staging)) - before)
    draft.converted = [os.fspath(checkpoint.weights), os.fspath(checkpoint.meta)]
    draft.notes += packed.notes


def _earlier_settings(checkpoint: Checkpoint, options: ModelOptions, destination: Destination) -> dict[str, Any]:
    """The `--set` values of the destination's model, unless the command or the checkpoint has its own."""
    record = destination.manifest.model if destination.manifest else None
    if is_wrapped(record) or not (record and isinstance(settings := record.get("settings"), dict) and settings):
        return {}
    own = {*options.settings, *settings_in_meta(checkpoint)}
    return parse_settings({key: settings[key] for key in settings if key not in own}, destination.place_of(MANIFEST))


def _make_room_for(draft: Draft, kept: KeptModel, destination: Destination) -> None:
    """The kept model's config takes the place of the tokenizer's own, and our code for the model stays current."""
    if kept.files:
        (draft.staging / CONFIG).unlink(missing_ok=True)
        draft.copies.drop(CONFIG)
    for name in kept.code:
        if is_installed(name) and Owners(destination).is_ours(name):
            copy_remote_code(name, draft.staging)
    draft.record = kept.record
    draft.notes += kept.notes
