"""The generations of nanochat's network: which one a checkpoint is, and which tensors it must then have."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..errors import BundleError
from .options import SETTINGS, parse_settings

SIZES = ("sequence_len", "vocab_size", "n_layer", "n_head", "n_kv_head", "n_embd")

Shapes = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Network:
    """The fields of `NanoChatGPTConfig`, which explains them."""

    sequence_len: int
    vocab_size: int
    n_layer: int
    n_head: int
    n_kv_head: int
    n_embd: int
    window_pattern: str | None = None
    short_window: int | None = None
    padded_vocab_size: int | None = None
    residual_lambdas: bool = False
    value_gate_channels: int = 0
    smear_channels: int = 0
    backout: bool = False
    rope_theta: float = 1e4
    qk_scale: float = 1.0
    value_gate_scale: float = 2.0
    logit_softcap: float = 15.0

    @property
    def model_config(self) -> dict[str, Any]:
        """What nanochat's meta file says of this network."""
        pattern = {} if self.window_pattern is None else {"window_pattern": self.window_pattern}
        return {name: getattr(self, name) for name in SIZES} | pattern

    def differences(self, other: "Network") -> dict[str, Any]:
        """The settings that would turn the other network's constants into this one's."""
        return {name: getattr(self, name) for name in SETTINGS if getattr(self, name) != getattr(other, name)}


def generations(first: Network) -> dict[str, Network]:
    """A network of the first generation as each later one would build it. Each step lists what changed."""
    length = first.sequence_len
    changes: dict[str, dict[str, Any]] = {
        "2025-10-13": {"short_window": length // 2},
        "2026-01-11": {"residual_lambdas": True},
        "2026-01-18": {"value_gate_channels": 32},
        "2026-03-03": {"logit_softcap": 20.0},
        "2026-03-09": {
            "value_gate_channels": 12,
            "rope_theta": 1e5,
            "qk_scale": 1.15,
            "value_gate_scale": 3.0,
            "short_window": round_up(length, 384) // 3,
            "logit_softcap": 15.0,
        },
        "2026-03-14": {
            "smear_channels": 24,
            "backout": True,
            "qk_scale": 1.2,
            "short_window": round_up(length, 512) // 4,
        },
    }
    network, networks = first, {}
    for name, change in changes.items():
        network = replace(network, **change)
        networks[name] = network if network.window_pattern else replace(network, short_window=None)
    return networks


def identify(first: Network, shapes: Shapes, file: Path) -> dict[str, Network]:
    """The generations that have exactly these tensors, the likelier first. Anything else is refused by name."""
    if first.n_layer > len(shapes):
        raise BundleError(f"{len(shapes)} tensors cannot be {first.n_layer} layers", "check n_layer.", place=file)
    padded = round_up(first.vocab_size, 64)
    if padded != first.vocab_size and shapes.get("transformer.wte.weight", ())[:1] == (padded,):
        first = replace(first, padded_vocab_size=padded)
    name = _newest_sign(shapes)
    networks = generations(first)
    expected = tensor_shapes(networks[name])
    wrong = [key for key in expected if key in shapes and shapes[key] != expected[key]]
    faults = {
        "unknown tensors": [key for key in shapes if key not in expected],
        "missing tensors": [key for key in expected if key not in shapes],
        "wrong shapes": [f"{key} is {list(shapes[key])} instead of {list(expected[key])}" for key in wrong],
    }
    if any(faults.values()):
        listed = "; ".join(f"{kind}: {name_list(names)}" for kind, names in faults.items() if names)
        raise BundleError(
            f"not nanochat's {name} network at the configured sizes ({listed})",
            "check that the weights and their sizes come from one run. A fork with layers of its own goes up with its "
            "code: pass --model CHECKPOINT --model-code nanochat/gpt.py:GPT.",
            place=file,
        )
    return {key: network for key, network in networks.items() if tensor_shapes(network) == expected}


def open_constants(candidates: Mapping[str, Network]) -> list[str]:
    """The constants in which generations with the same tensors differ."""
    return [name for name in SETTINGS if len({getattr(network, name) for network in candidates.values()}) > 1]


def nearest_generation(candidates: Mapping[str, Network], network: Network) -> str:
    """The candidate with the fewest constants that differ from the network's."""
    return min(candidates, key=lambda name: len(network.differences(candidates[name])))


def read_sizes(config: Any, place: str) -> Network:
    """The first-generation network with the sizes and window pattern in a `model_config` or a `config.json`."""
    if not isinstance(config, dict):
        raise BundleError(f"{place} is missing or not an object", "restore the file.")
    for name in SIZES:
        if type(config.get(name)) is not int or not 0 < config[name] < 2**31:
            found = repr(config[name]) if name in config else "missing"
            raise BundleError(f"{place} {name} is {found}", "it must be a positive whole number.")
    pattern = {} if config.get("window_pattern") is None else {"window_pattern": config["window_pattern"]}
    network = Network(**{name: config[name] for name in SIZES}, **parse_settings(pattern, place))
    if network.n_embd % (2 * network.n_head) or network.n_head % network.n_kv_head:
        raise BundleError(
            f"{place} n_embd {network.n_embd}, n_head {network.n_head} and n_kv_head {network.n_kv_head} do not fit",
            "n_head must be a multiple of n_kv_head, and split n_embd into heads of an even size.",
        )
    return network


def tensor_shapes(network: Network) -> dict[str, tuple[int, ...]]:
    """Every tensor of a checkpoint, under nanochat's names."""
    width, rows = network.n_embd, network.padded_vocab_size or network.vocab_size
    key_width = width // network.n_head * network.n_kv_head
    shapes: dict[str, tuple[int, ...]] = {"transformer.wte.weight": (rows, width), "lm_head.weight": (rows, width)}
    for layer in range(network.n_layer):
        block = f"transformer.h.{layer}"
        shapes[f"{block}.attn.c_q.weight"] = shapes[f"{block}.attn.c_proj.weight"] = (width, width)
        shapes[f"{block}.attn.c_k.weight"] = shapes[f"{block}.attn.c_v.weight"] = (key_width, width)
        shapes[f"{block}.mlp.c_fc.weight"] = (4 * width, width)
        shapes[f"{block}.mlp.c_proj.weight"] = (width, 4 * width)
        if network.value_gate_channels and (network.n_layer - layer) % 2:
            shapes[f"{block}.attn.ve_gate.weight"] = (network.n_kv_head, network.value_gate_channels)
            shapes[f"value_embeds.{layer}.weight"] = (rows, key_width)
    if network.residual_lambdas:
        shapes["resid_lambdas"] = shapes["x0_lambdas"] = (network.n_layer,)
    if network.smear_channels:
        shapes["smear_gate.weight"] = (1, network.smear_channels)
        shapes["smear_lambda"] = (1,)
    if network.backout:
        shapes["backout_lambda"] = (1,)
    return shapes


def has_token_rows(name: str) -> bool:
    """Whether a tensor has one row for each id, and perhaps padding rows after those."""
    return name.startswith(("transformer.wte.", "lm_head.", "value_embeds."))


def round_up(number: int, multiple: int) -> int:
    return -(-number // multiple) * multiple


def name_list(names: Iterable[str], most: int = 12) -> str:
    names = list(names)
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def _newest_sign(shapes: Shapes) -> str:
    """Any one tensor of a generation is enough, so that a lost tensor is reported and not taken for an older model."""
    gate_widths = [shape[-1:] for name, shape in shapes.items() if name.endswith(".ve_gate.weight")]
    if shapes.keys() & {"smear_lambda", "smear_gate.weight", "backout_lambda"}:
        return "2026-03-14"
    if gate_widths.count((12,)) > gate_widths.count((32,)):
        return "2026-03-09"
    if gate_widths or any(name.startswith("value_embeds.") for name in shapes):
        return "2026-01-18"
    return "2026-01-11" if shapes.keys() & {"resid_lambdas", "x0_lambdas"} else "2025-10-13"
