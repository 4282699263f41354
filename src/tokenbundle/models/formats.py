"""A network's tensor names and `config.json` in a bundle: for our class, or for transformers' own ("stock")."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from ..bundle.model_classes import ARCHITECTURES, AUTO_MAP, MODEL_TYPE
from ..errors import BundleError
from .network import Network, identify, read_sizes
from .options import SETTINGS, parse_settings

STOCK_MODEL_TYPE = "nanochat"
# Where in nanochat's layout the weights came from. It is in config.json, which outlives fine-tuning, for `export`.
ORIGIN = "nanochat_checkpoint"
# The run's settings, which nanochat's tuning scripts inherit from a meta file. They are there for the same reason.
RUN = "nanochat_run"
_RUN_SIZES = ("max_seq_len", "device_batch_size", "total_batch_size")
_RUN_OPTIONS = (*_RUN_SIZES, "embedding_lr", "unembedding_lr", "matrix_lr")  # in `user_config`

# Replacements from nanochat's names to the stock class's; they also work from right to left.
_STOCK_NAMES = {
    "transformer.wte.": "model.embed_tokens.",
    "transformer.h.": "model.layers.",
    ".attn.c_q.": ".self_attn.q_proj.",
    ".attn.c_k.": ".self_attn.k_proj.",
    ".attn.c_v.": ".self_attn.v_proj.",
    ".attn.c_proj.": ".self_attn.o_proj.",
    ".mlp.c_fc.": ".mlp.fc1.",
    ".mlp.c_proj.": ".mlp.fc2.",
}
_STOCK_SIZES = {
    "sequence_len": "max_position_embeddings",
    "vocab_size": "vocab_size",
    "n_layer": "num_hidden_layers",
    "n_head": "num_attention_heads",
    "n_kv_head": "num_key_value_heads",
    "n_embd": "hidden_size",
}


def bundle_name(name: str, stock: bool) -> str:
    """Our class keeps nanochat's names, but everything except the output layer belongs to its `transformer`."""
    if not stock:
        return name if name.startswith(("transformer.", "lm_head.")) else f"transformer.{name}"
    for theirs, ours in _STOCK_NAMES.items():
        name = name.replace(theirs, ours)
    return name


def nanochat_name(name: str) -> str:
    """Undoes `bundle_name`, of either kind."""
    for theirs, ours in _STOCK_NAMES.items():
        name = name.replace(ours, theirs)
    return name if name.startswith(("transformer.wte.", "transformer.h.")) else name.removeprefix("transformer.")


def run_settings(meta: object) -> dict[str, Any]:
    """The numbers in a meta file that say how to go on training.

    Other options stay out, since they may be private. So do results, which tuning would make untrue.
    """

    def numbers(group: object, keys: Sequence[str]) -> dict[str, float]:
        found = {key: group.get(key) for key in keys} if isinstance(group, dict) else {}
        return {key: value for key, value in found.items() if isinstance(value, int | float) and abs(value) < math.inf}

    sizes = numbers(meta, _RUN_SIZES)
    options = numbers(meta.get("user_config"), _RUN_OPTIONS) if isinstance(meta, dict) else {}
    return sizes | ({"user_config": options} if options else {})


def remote_config(network: Network) -> dict[str, Any]:
    return asdict(network) | {"model_type": MODEL_TYPE, "auto_map": AUTO_MAP, "architectures": ARCHITECTURES}


def stock_config(network: Network) -> dict[str, Any]:
    if network.residual_lambdas or network.qk_scale != 1 or "S" in (network.window_pattern or "").upper():
        raise BundleError(
            "--stock: transformers' own class is the October 2025 network, without lambdas, value embeddings, short "
            "windows or qk_scale, and would give wrong logits for this checkpoint",
            "leave out --stock.",
        )
    return {stock: getattr(network, name) for name, stock in _STOCK_SIZES.items()} | {
        "model_type": STOCK_MODEL_TYPE,
        "architectures": ["NanoChatForCausalLM"],
        "intermediate_size": 4 * network.n_embd,
        "hidden_act": "relu2",
        "rms_norm_eps": 2.0**-23,
        "rope_parameters": {"rope_type": "default", "rope_theta": network.rope_theta},
        "final_logit_softcapping": network.logit_softcap,
        # The class makes the pad token its embedding's padding index, which would freeze BOS.
        "pad_token_id": None,
        # The class has no padding rows; this tells `export` to put them back.
        "padded_vocab_size": network.padded_vocab_size,
    }


def read_config(config: dict[str, Any], path: Path) -> tuple[Network, dict[str, Any]]:
    """The sizes and the constants in a `config.json` of either kind."""
    if config.get("model_type") == STOCK_MODEL_TYPE:
        rope = config.get("rope_parameters") or config
        if not isinstance(rope, dict) or rope.get("rope_type", "default") != "default":
            raise BundleError("nanochat has no such rope_parameters", "restore the default kind.", place=path)
        constants = {"rope_theta": rope.get("rope_theta"), "logit_softcap": config.get("final_logit_softcapping")}
        config = {name: config.get(stock) for name, stock in _STOCK_SIZES.items()} | constants
    elif config.get("model_type") != MODEL_TYPE:
        raise BundleError(
            f"model_type {config.get('model_type')!r} is not nanochat", "name a nanochat bundle.", place=path
        )
    settings = {name: config[name] for name in SETTINGS if config.get(name) is not None}
    return read_sizes(config, f"{path}:"), parse_settings(settings, f"{path}:")


def check_sizes(config: dict[str, Any], shapes: Mapping[str, Sequence[int]], path: Path) -> None:
    """Refuses a `config.json` that does not describe these tensors, before anything is built at its sizes."""
    sizes, _ = read_config(config, path)
    network, *_ = identify(sizes, {nanochat_name(name): tuple(shape) for name, shape in shapes.items()}, path).values()
    for name, value in asdict(network).items():
        if config["model_type"] == MODEL_TYPE and name not in SETTINGS and config.get(name, value) != value:
            raise BundleError(
                f"{name} is {config[name]!r}, but the weights need {value}", "restore the file.", place=path
            )
