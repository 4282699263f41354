"""Writes a bundle back in nanochat's own layout. The bundle is only read as data."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from ..bundle.names import ADAPTER_CONFIG
from ..bundle.workspace import workspace
from ..errors import BundleError
from ..files import read_json, write_json
from .export_tokenizer import read_encoding, write_encoding
from .formats import ORIGIN, RUN, nanochat_name, read_config, run_settings
from .loading import SAVED_SETTINGS
from .network import Network, has_token_rows, identify, nearest_generation, open_constants, round_up
from .options import STAGE_FOLDERS, spell_settings
from .results import ExportReport
from .shards import read_shards


def export(bundle: Path, out: Path) -> ExportReport:
    if not bundle.is_dir():
        raise BundleError("not a folder", "name a nanochat bundle.", place=bundle)
    tensors = {nanochat_name(name): tensor for name, tensor in read_shards(bundle).items()}
    if not tensors and (bundle / ADAPTER_CONFIG).exists():
        raise BundleError("holds only a PEFT adapter", "save model.merge_and_unload() and export that.", place=bundle)
    config = read_json(bundle / "config.json") if tensors or (bundle / "config.json").exists() else {}
    if not tensors and config.get("architectures"):
        raise BundleError(
            "config.json names a model, but there is no model.safetensors", "save it as one.", place=bundle
        )
    encoding, notes = read_encoding(bundle)
    with workspace(out, must_be_empty=True) as space:
        staging = space.staging
        write_encoding(encoding, staging / "tokenizer")
        generation = _write_checkpoint(bundle, config, tensors, encoding.n_vocab, staging, notes) if tensors else None
        files = space.fill()
    return ExportReport(str(out), files, encoding.n_vocab, generation, notes)


def _write_checkpoint(
    bundle: Path, config: dict[str, Any], tensors: dict[str, torch.Tensor], vocab_size: int, out: Path, notes: list[str]
) -> str:
    """Writes the weights and the meta file, adds to the notes, and names the generation of nanochat that fits."""
    sizes, constants = read_config(config, bundle / "config.json")
    if sizes.vocab_size < vocab_size:
        raise BundleError(
            f"the model's vocab_size is {sizes.vocab_size}, but the tokenizer has {vocab_size} ids",
            "call model.resize_token_embeddings(len(tokenizer)) and save it again.",
            place=bundle,
        )
    if sizes.vocab_size > vocab_size:
        notes.append(f"The model has {sizes.vocab_size} ids; only the tokenizer's {vocab_size} now get logits.")
    # nanochat has padded its tables since before its second generation.
    rows = round_up(vocab_size, 64) if config.get("padded_vocab_size") or "resid_lambdas" in tensors else vocab_size
    state = {name: _for_nanochat(name, tensor, vocab_size, rows) for name, tensor in tensors.items()}

    shapes = {name: tuple(tensor.shape) for name, tensor in state.items()}
    candidates = identify(replace(sizes, vocab_size=vocab_size), shapes, bundle)
    usual = next(iter(candidates.values()))
    network = replace(usual, **constants)
    generation = nearest_generation(candidates, network)
    if settings := network.differences(usual):
        notes.append(_warning(settings, network, generation, candidates[generation]))

    stage, step = _origin(config)
    folder = out / STAGE_FOLDERS[stage] / f"d{network.n_layer}"
    folder.mkdir(parents=True)
    try:
        torch.save(state, folder / f"model_{step:06d}.pt")
    except RuntimeError as error:
        raise OSError("the weights were cut short; is the disk full?") from error
    meta = run_settings(config.get(RUN)) | {"step": step, "model_config": network.model_config}
    settings |= {name: getattr(network, name) for name in open_constants(candidates)}
    meta |= {SAVED_SETTINGS: settings} if settings else {}
    write_json(folder / f"meta_{step:06d}.json", meta)
    notes.append(f"Set NANOCHAT_BASE_DIR to this folder and load its {stage} model with nanochat of {generation}.")
    return generation


def _for_nanochat(name: str, tensor: torch.Tensor, vocab_size: int, rows: int) -> torch.Tensor:
    """A table with the padding rows that nanochat expects, and no float16, which nanochat does not widen."""
    if has_token_rows(name) and tensor.ndim == 2 and vocab_size <= len(tensor) != rows:
        tensor = torch.cat([tensor[:rows], tensor.new_zeros(max(rows - len(tensor), 0), tensor.shape[1])])
    return tensor.float() if tensor.dtype == torch.float16 else tensor


def _warning(settings: dict[str, Any], network: Network, generation: str, nearest: Network) -> str:
    start = f"Warning: a checkpoint cannot store {spell_settings(settings)}"
    if network == nearest:
        return f"{start}; only nanochat of {generation} has that in its code."
    theirs = spell_settings(nearest.differences(network))
    return f"{start}, and nanochat of {generation} has {theirs}; edit nanochat/gpt.py to match."


def _origin(config: dict[str, Any]) -> tuple[str, int]:
    """The stage and step that the bundle was packed from, or base and 0 where that is not known."""
    origin = config[ORIGIN] if isinstance(config.get(ORIGIN), dict) else {}
    stage, step = str(origin.get("stage")), origin.get("step")
    return stage if stage in STAGE_FOLDERS else "base", step if type(step) is int and step >= 0 else 0
