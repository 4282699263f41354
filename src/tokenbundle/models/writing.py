"""Writes a checkpoint into a bundle."""

from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..errors import BundleError
from ..files import copy_remote_code, write_json
from .card import card_section
from .discovery import Checkpoint
from .formats import ORIGIN, RUN, bundle_name, remote_config, run_settings, stock_config
from .loading import Source, load_source
from .network import has_token_rows, name_list
from .options import ModelOptions, spell_settings
from .probes import short_probe
from .reference import reference_logits
from .results import PackedModel
from .shards import write_shards

_RECORDED_LOGITS = 4


def write_model(
    checkpoint: Checkpoint, folder: Path, options: ModelOptions, vocab_size: int, token_ids: Mapping[str, Any]
) -> PackedModel:
    source = load_source(checkpoint, options.settings, may_guess=False)
    if source.network.vocab_size != vocab_size:
        raise BundleError(
            f"the model's vocab_size is {source.network.vocab_size}, but the tokenizer has {vocab_size} ids",
            "use the tokenizer that the model was trained with.",
            place=checkpoint.meta,
        )
    origin = {"stage": checkpoint.stage, "tag": checkpoint.tag, "step": checkpoint.step}
    _write_configs(folder, source, options, token_ids, origin)
    if not options.stock:
        copy_remote_code("modeling_nanochat.py", folder)
    tensors = {
        bundle_name(name, options.stock): tensor[:vocab_size] if options.stock and has_token_rows(name) else tensor
        for name, tensor in source.tensors.items()
    }
    write_shards(tensors, folder, options.dtype)

    record = origin | {
        "generation": source.generation,
        "settings": source.settings,
        "dtype": options.dtype,
        "stock": options.stock,
        "probe": _record_logits(source, options.dtype, checkpoint.weights),
    }
    notes = [f"Took the checkpoint {checkpoint.weights.name} ({checkpoint}): generation {source.generation}."]
    if source.settings:
        notes.append(f"Set {spell_settings(source.settings)}.")
    if options.stock:
        notes.append("This is transformers' own nanochat class: readers need transformers 5, and no trust flag.")
    card = card_section(checkpoint, source, options)
    return PackedModel(record, notes + source.notes, card)


def _write_configs(
    folder: Path, source: Source, options: ModelOptions, token_ids: Mapping[str, Any], origin: Mapping[str, Any]
) -> None:
    common = {
        # Without this, transformers 5 loads a checkpoint of mixed dtypes as bfloat16.
        "dtype": options.dtype or "float32",
        "tie_word_embeddings": False,
        ORIGIN: origin,
    }
    if run := run_settings(source.meta):
        common[RUN] = run
    network = stock_config(source.network) if options.stock else remote_config(source.network)
    write_json(folder / "config.json", {**token_ids, **common, **network})
    write_json(folder / "generation_config.json", {**token_ids, "do_sample": True, "temperature": 0.6, "top_k": 50})


def _record_logits(source: Source, dtype: str | None, file: Path) -> dict[str, Any]:
    """The source's likeliest tokens on a short probe, with which anybody can check a download."""
    probe = short_probe(source.network)
    logits = reference_logits(source.tensors, source.network, probe.ids, probe.positions, dtype)
    if logits.isnan().any():
        names = name_list(name for name, tensor in source.tensors.items() if not tensor.isfinite().all())
        raise BundleError(
            f"the model gives NaN (tensors that are not finite: {names or 'none'})",
            "the run has diverged, so choose an earlier --step.",
            place=file,
        )
    values, top_ids = logits.topk(min(_RECORDED_LOGITS, logits.shape[1]))
    rounded = [[round(value, 5) for value in row] for row in values.tolist()]
    return asdict(probe) | {"top_ids": top_ids.tolist(), "top_logits": rounded}
