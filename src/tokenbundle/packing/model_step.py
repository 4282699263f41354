"""Chooses the model that goes with a tokenizer, and adds it to the bundle."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from ..bundle.carrying import Carried
from ..bundle.destination import Folder
from ..bundle.links import refuse_links_out
from ..bundle.manifest import Manifest
from ..bundle.names import README, is_any_weights
from ..bundle.released import is_released, is_released_name
from ..errors import BundleError
from ..families import Source
from ..files import copy_remote_code, sha256
from ..models import Checkpoint, ModelOptions, find_checkpoint, saved
from ..models.saved import SavedModel

_TURN_END = "<|assistant_end|>"


@dataclass(frozen=True)
class ModelChoice:
    checkpoint: ModelOptions = field(default_factory=ModelOptions)
    folder: Path | None = None  # --model
    tokenizer_only: bool = False


def choose(
    origin: str | os.PathLike[str], folder: Path | None, source: Source, choice: ModelChoice, *, is_bundle: bool
) -> Checkpoint | SavedModel | None:
    """A bundle's own model is not chosen here: it is carried over with the owner's other files."""
    found: Checkpoint | SavedModel | None = None
    if choice.folder and choice.tokenizer_only:
        raise BundleError("--model and --tokenizer-only contradict each other; leave one out.")
    if choice.folder:
        if not choice.folder.is_dir() or not (found := saved.find_saved_model(choice.folder)):
            raise BundleError(
                f"{choice.folder}: no model is saved here; give --model a folder in which save_pretrained has written "
                "config.json and model.safetensors."
            )
    elif folder and not choice.tokenizer_only:
        found = find_checkpoint(folder, choice.checkpoint) if source.family.takes_checkpoints else None
        if not found and not is_bundle:
            found = saved.find_saved_model(folder)
    if not isinstance(found, Checkpoint) and choice.checkpoint != ModelOptions():
        raise BundleError(f"{origin}: no nanochat checkpoint is being packed; leave out the options for one.")
    return found


def end_with_the_turn(source: Source, chosen: Checkpoint | SavedModel | None, earlier: Manifest | None) -> list[str]:
    """Gives a chat-tuned checkpoint's tokenizer the EOS that ends a reply, and says so.

    Grammars and most servers know one EOS, the tokenizer's. PAD stays BOS, so collators do not mask the end of a turn.
    """
    tokenizer, control_ids = source.tokenizer, source.reference.control_ids
    if isinstance(chosen, Checkpoint):
        stage = chosen.stage
    elif not chosen and earlier and earlier.model:
        stage = earlier.model.get("stage")
    else:
        return []
    if stage == "base" or _TURN_END not in control_ids or tokenizer.eos_token == _TURN_END:
        return []
    if stage is None or tokenizer.add_eos_token:
        cause = "a flat folder does not tell the stage" if stage is None else "a plain call adds it to each text"
        return [f"EOS stays {tokenizer.eos_token}, since {cause}. For a chat model, pass --eos '{_TURN_END}'."]
    tokenizer.eos_token = _TURN_END
    return [f"EOS is {_TURN_END}, since a model of the stage {stage} ends its replies with it."]


def carry(model: SavedModel, staging: Path, carried: Carried, *, is_upload: bool) -> None:
    """The model's files are the user's in the bundle too. Code of ours among them is brought up to date."""
    # People link large files, and a copy of weights hides nothing.
    refuse_links_out(model.folder, [name for name in model.files if is_upload or not is_any_weights(name)])
    for name in model.files:
        if not is_released_name(name):
            carried.take(name, model.folder / name, is_theirs=True)
        elif is_released(name, sha256(model.folder / name)):
            copy_remote_code(name, staging)
        else:
            raise BundleError(
                f"{model.folder / name}: a file of the bundle has this name; rename it, here and in config.json's "
                "auto_map, or pass --tokenizer-only."
            )


def own_card(model: SavedModel) -> bytes | None:
    """The README beside a model, if it has a card's metadata and is not one that we generated."""
    folder = Folder(model.folder)
    if not (path := model.folder / README).is_file() or (folder.manifest and folder.manifest.card == sha256(path)):
        return None
    refuse_links_out(model.folder, [README])
    data = path.read_bytes()
    return data if data.lstrip(b"\xef\xbb\xbf").startswith(b"---") else None
