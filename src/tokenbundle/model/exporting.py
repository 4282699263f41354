"""Writes a bundle back in nanochat's own layout. The bundle is only read as data."""

import pickle
from dataclasses import replace
from pathlib import Path
from typing import Any

import tiktoken
import torch

from ..errors import BundleError
from ..files import file_names, new_folder, read_json, write_json
from ..remote.bundle_ranks import read_rank_folder
from .formats import ORIGIN, nanochat_name, read_config
from .loading import SAVED_SETTINGS
from .network import has_token_rows, identify, name_list, nearest_generation, round_up
from .options import STAGE_FOLDERS, spell_settings
from .results import ExportReport
from .shards import read_shards


def export(bundle: Path, out: Path) -> ExportReport:
    if not bundle.is_dir():
        raise BundleError(f"{bundle}: not a folder; name a nanochat bundle.")
    if (bundle / "adapter_config.json").exists() and not (bundle / "config.json").exists():
        raise BundleError(f"{bundle}: holds only a PEFT adapter; save model.merge_and_unload() and export that.")
    config = read_json(bundle / "config.json") if (bundle / "config.json").exists() else {}
    tensors = {nanochat_name(name): tensor for name, tensor in read_shards(bundle).items()}
    if config.get("architectures") and not tensors:
        raise BundleError(f"{bundle}: config.json names a model, but there is no model.safetensors; save it as one.")
    notes: list[str] = []
    encoding = _read_tokenizer(bundle, notes)
    with new_folder(out) as staging:
        _write_tokenizer(encoding, staging / "tokenizer")
        generation = _write_checkpoint(bundle, config, tensors, encoding.n_vocab, staging, notes) if tensors else None
        files = file_names(staging)
    return ExportReport(str(out), files, encoding.n_vocab, generation, notes)


def _read_tokenizer(bundle: Path, notes: list[str]) -> tiktoken.Encoding:
    try:
        vocabulary = read_rank_folder(bundle / "tokenizer")
    except OSError as error:
        raise BundleError(
            f"{bundle}: has no nanochat tokenizer ({error}); load the original bundle's tokenizer with "
            "trust_remote_code=True and save it here with save_pretrained."
        ) from error
    except ValueError as error:
        raise BundleError(str(error)) from error
    taken = {*vocabulary.ranks.values(), *vocabulary.control_ids.values()}
    added = {text: token_id for text, token_id in _added_tokens(bundle).items() if token_id not in taken}
    if added:
        notes.append(
            f"Added tokens are now control tokens, which nanochat does not look for in text: {name_list(added)}."
        )
    return tiktoken.Encoding(
        "rustbpe",
        pat_str=vocabulary.pattern,
        mergeable_ranks=vocabulary.ranks,
        special_tokens=vocabulary.control_ids | added,
    )


def _added_tokens(bundle: Path) -> dict[str, int]:
    path = bundle / "tokenizer.json"
    try:
        entries = read_json(path).get("added_tokens", []) if path.exists() else []
        return {str(entry["content"]): int(entry["id"]) for entry in entries}
    except (KeyError, TypeError, ValueError) as error:
        raise BundleError(f"{path}: added_tokens is damaged ({error!r}); save the tokenizer again.") from error


def _write_tokenizer(encoding: tiktoken.Encoding, folder: Path) -> None:
    folder.mkdir()
    (folder / "tokenizer.pkl").write_bytes(pickle.dumps(encoding, protocol=4))
    lengths = [0] * encoding.n_vocab
    for token in encoding.token_byte_values():
        lengths[encoding.encode_single_token(token)] = len(token)
    _save(torch.tensor(lengths, dtype=torch.int32), folder / "token_bytes.pt")


def _write_checkpoint(
    bundle: Path, config: dict[str, Any], tensors: dict[str, torch.Tensor], vocab_size: int, out: Path, notes: list[str]
) -> str:
    """Writes the weights and the meta file, and names the generation of nanochat that loads them."""
    sizes, constants = read_config(config, bundle / "config.json")
    if sizes.vocab_size < vocab_size:
        raise BundleError(
            f"{bundle}: the model's vocab_size is {sizes.vocab_size}, but the tokenizer has {vocab_size} ids; "
            "call model.resize_token_embeddings(len(tokenizer)) and save it again."
        )
    if sizes.vocab_size > vocab_size:
        notes.append(f"The model has {sizes.vocab_size} ids and the tokenizer {vocab_size}; the rest is now padding.")
    # nanochat has padded its tables since before its second generation.
    is_padded = config.get("padded_vocab_size") or "resid_lambdas" in tensors
    rows = round_up(vocab_size, 64) if is_padded else vocab_size
    state = {}
    for name, tensor in tensors.items():
        if has_token_rows(name) and tensor.ndim == 2 and len(tensor) >= vocab_size and len(tensor) != rows:
            tensor = torch.cat([tensor[:rows], tensor.new_zeros(max(rows - len(tensor), 0), tensor.shape[1])])
        # nanochat widens bfloat16 where it has to, but not float16.
        state[name] = tensor.float() if tensor.dtype == torch.float16 else tensor

    shapes = {name: tuple(tensor.shape) for name, tensor in state.items()}
    candidates = identify(replace(sizes, vocab_size=vocab_size), shapes, bundle)
    usual = next(iter(candidates.values()))
    network = replace(usual, **constants)
    generation = nearest_generation(candidates, network)
    if edited := network.differences(candidates[generation]):
        notes.append(
            f"Warning: a checkpoint cannot store {spell_settings(edited)}, and nanochat of {generation} has "
            f"{spell_settings(candidates[generation].differences(network))}; edit nanochat/gpt.py to match."
        )
    elif network != usual:
        notes.append(
            f"Warning: only nanochat of {generation} has this model's {spell_settings(network.differences(usual))}."
        )

    stage, step = _origin(config)
    folder = out / STAGE_FOLDERS[stage] / f"d{network.n_layer}"
    folder.mkdir(parents=True)
    _save(state, folder / f"model_{step:06d}.pt")
    meta = {"step": step, "model_config": network.model_config}
    settings = network.differences(usual)
    write_json(folder / f"meta_{step:06d}.json", meta | ({SAVED_SETTINGS: settings} if settings else {}))
    notes.append(f"Set NANOCHAT_BASE_DIR to this folder and load its {stage} model with nanochat of {generation}.")
    return generation


def _origin(config: dict[str, Any]) -> tuple[str, int]:
    """The stage and step that the bundle was packed from, or base and 0 where that is not known."""
    origin = config[ORIGIN] if isinstance(config.get(ORIGIN), dict) else {}
    stage, step = str(origin.get("stage")), origin.get("step")
    return stage if stage in STAGE_FOLDERS else "base", step if type(step) is int and step >= 0 else 0


def _save(data: Any, path: Path) -> None:
    try:
        torch.save(data, path)
    except RuntimeError as error:
        raise BundleError(f"{path.name}: not written; check the free space and run it again.") from error
