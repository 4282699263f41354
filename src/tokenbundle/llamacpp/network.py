"""A transformers model in llama.cpp's terms: its settings, and where each of its tensors goes.

Whatever llama.cpp would compute in another way is refused by name.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from transformers import AutoConfig

from ..bundle.names import CONFIG
from ..errors import BundleError
from ..models.saved import SavedModel

Shape = tuple[int, ...]
# Each class, with its model type and llama.cpp's name for the architecture.
_CLASSES = {
    "LlamaForCausalLM": ("llama", "llama"),
    "MistralForCausalLM": ("mistral", "llama"),
    "Qwen2ForCausalLM": ("qwen2", "qwen2"),
    "Qwen3ForCausalLM": ("qwen3", "qwen3"),
    "GPT2LMHeadModel": ("gpt2", "gpt2"),
}
SUPPORTED = "Llama, Mistral, Qwen 2, Qwen 3 and GPT-2"
EMBEDDINGS, OUTPUT = "token_embd.weight", "output.weight"


@dataclass(frozen=True)
class Slot:
    """A tensor of the GGUF file."""

    origin: str  # its name in the source, without the prefix of the base model
    shape: Shape
    is_transposed: bool = False
    rotary_heads: int = 0  # The halves of each of so many heads are to be interleaved.


@dataclass(frozen=True)
class Network:
    architecture: str
    settings: dict[str, int | float | str]  # by llama.cpp's keys, without the architecture's name
    slots: dict[str, Slot]
    is_tied: bool
    computed: dict[str, np.ndarray] = field(default_factory=dict)  # tensors that the source does not store
    notes: tuple[str, ...] = ()


class _Unsupported(Exception):
    """The argument is the setting, as `config.json` has it."""


def _require(config: Any, **allowed: tuple[object, ...]) -> None:
    for key, values in allowed.items():
        if (value := getattr(config, key, values[0])) not in values:
            raise _Unsupported(f"{key} is {value!r}")


def _linear(name: str, origin: str, shape: Shape, has_bias: bool, **how: Any) -> Iterator[tuple[str, Slot]]:
    yield f"{name}.weight", Slot(f"{origin}.weight", shape, **how)
    if has_bias:
        yield f"{name}.bias", Slot(f"{origin}.bias", shape[:1], rotary_heads=how.get("rotary_heads", 0))


def _gpt2(config: Any) -> Network:
    _require(config, activation_function=("gelu_new", "gelu_pytorch_tanh", "gelu_fast"), scale_attn_weights=(True,))
    _require(config, scale_attn_by_inverse_layer_idx=(False,), add_cross_attention=(False,))
    width, inner = config.n_embd, config.n_inner or 4 * config.n_embd
    slots = {EMBEDDINGS: Slot("wte.weight", (config.vocab_size, width))}
    slots["position_embd.weight"] = Slot("wpe.weight", (config.n_positions, width))
    slots.update(_linear("output_norm", "ln_f", (width,), True))
    layers = {
        "attn_norm": ("ln_1", (width,)),
        "attn_qkv": ("attn.c_attn", (3 * width, width)),
        "attn_output": ("attn.c_proj", (width, width)),
        "ffn_norm": ("ln_2", (width,)),
        "ffn_up": ("mlp.c_fc", (inner, width)),
        "ffn_down": ("mlp.c_proj", (width, inner)),
    }
    for n in range(config.n_layer):
        for name, (origin, shape) in layers.items():
            slots.update(_linear(f"blk.{n}.{name}", f"h.{n}.{origin}", shape, True, is_transposed=len(shape) == 2))
    settings = {
        "block_count": config.n_layer,
        "context_length": config.n_positions,
        "embedding_length": width,
        "feed_forward_length": inner,
        "attention.head_count": config.n_head,
        "attention.layer_norm_epsilon": float(config.layer_norm_epsilon),
    }
    return Network("gpt2", settings, slots, config.tie_word_embeddings)


def _llama3_factors(rope: Mapping[str, Any], base: float, head_size: int) -> np.ndarray:
    """Llama 3.1 slows its long waves down by `factor`, leaves its short ones, and blends those between."""
    waves_in_context = rope["original_max_position_embeddings"] / (
        2 * math.pi * base ** np.linspace(0, 1, head_size // 2, False)
    )
    kept = np.interp(waves_in_context, [rope["low_freq_factor"], rope["high_freq_factor"]], [0, 1])
    return (1 / (kept + (1 - kept) / rope["factor"])).astype(np.float32)


def _rotary(config: Any, architecture: str, head_size: int) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """transformers 5 has these settings in `rope_parameters`, and 4 in `rope_theta` and `rope_scaling`."""
    rope = dict(getattr(config, "rope_parameters", None) or getattr(config, "rope_scaling", None) or {})
    base, old_kind = float(rope.pop("rope_theta", None) or config.rope_theta), rope.pop("type", "default")
    kind, settings = rope.pop("rope_type", old_kind), {"rope.freq_base": base, "rope.dimension_count": head_size}
    if rope.pop("partial_rotary_factor", getattr(config, "partial_rotary_factor", None)) not in (None, 1):
        raise _Unsupported("partial_rotary_factor is not 1")
    if kind == "default":
        return settings, {}
    if kind == "llama3" and architecture == "llama":
        return settings, {"rope_freqs.weight": _llama3_factors(rope, base, head_size)}
    context = rope.pop("original_max_position_embeddings", None) or config.max_position_embeddings
    if kind not in ("linear", "yarn") or rope.keys() != {"factor"}:
        raise _Unsupported(f"the rotary scaling is {kind!r}, with {', '.join(sorted(rope))}")
    scaling = {"rope.scaling.type": kind, "rope.scaling.factor": float(rope["factor"])}
    return settings | scaling | ({"rope.scaling.original_context_length": context} if kind == "yarn" else {}), {}


def _llama_slots(config: Any, architecture: str, head_size: int) -> Iterator[tuple[str, Slot]]:
    width, inner = config.hidden_size, config.intermediate_size
    heads, shared_heads = config.num_attention_heads, config.num_key_value_heads
    is_llama, is_qwen2 = config.model_type == "llama", architecture == "qwen2"
    attention_bias, mlp_bias = is_llama and config.attention_bias, is_llama and config.mlp_bias
    yield EMBEDDINGS, Slot("embed_tokens.weight", (config.vocab_size, width))
    yield "output_norm.weight", Slot("norm.weight", (width,))
    for n in range(config.num_hidden_layers):
        block, layer = f"blk.{n}", f"layers.{n}"
        yield f"{block}.attn_norm.weight", Slot(f"{layer}.input_layernorm.weight", (width,))
        yield f"{block}.ffn_norm.weight", Slot(f"{layer}.post_attention_layernorm.weight", (width,))
        for part, count in (("q", heads), ("k", shared_heads), ("v", shared_heads)):
            # llama.cpp's Llama rotates neighbours in a head, and transformers' its two halves.
            rotary_heads = count if architecture == "llama" and part != "v" else 0
            names, shape = (f"{block}.attn_{part}", f"{layer}.self_attn.{part}_proj"), (count * head_size, width)
            yield from _linear(*names, shape, attention_bias or is_qwen2, rotary_heads=rotary_heads)
            if architecture == "qwen3" and part != "v":
                yield f"{block}.attn_{part}_norm.weight", Slot(f"{layer}.self_attn.{part}_norm.weight", (head_size,))
        yield from _linear(
            f"{block}.attn_output", f"{layer}.self_attn.o_proj", (width, heads * head_size), attention_bias
        )
        for part, shape in (("gate", (inner, width)), ("up", (inner, width)), ("down", (width, inner))):
            yield from _linear(f"{block}.ffn_{part}", f"{layer}.mlp.{part}_proj", shape, mlp_bias)


def _window(config: Any) -> int | None:
    kinds = getattr(config, "layer_types", None) or ()
    has_window = config.model_type == "mistral" or (config.model_type != "llama" and "sliding_attention" in kinds)
    return config.sliding_window if has_window else None


def _llama_like(config: Any, architecture: str) -> Network:
    _require(config, hidden_act=("silu", "swish"), is_causal=(True,))
    head_size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    if architecture == "qwen2" and head_size * config.num_attention_heads != config.hidden_size:
        raise _Unsupported(f"head_dim is {head_size}")
    if architecture == "qwen3":
        _require(config, attention_bias=(False,))
    rotary, computed = _rotary(config, architecture, head_size)
    context, notes = config.max_position_embeddings, []
    if (window := _window(config)) and window < context:
        context = window
        notes.append(f"The file's context is {window:,} tokens, since llama.cpp lacks this model's sliding window.")
    settings = {
        "block_count": config.num_hidden_layers,
        "context_length": context,
        "embedding_length": config.hidden_size,
        "feed_forward_length": config.intermediate_size,
        "attention.head_count": config.num_attention_heads,
        "attention.head_count_kv": config.num_key_value_heads,
        "attention.key_length": head_size,
        "attention.value_length": head_size,
        "attention.layer_norm_rms_epsilon": float(config.rms_norm_eps),
    }
    slots = dict(_llama_slots(config, architecture, head_size))
    return Network(architecture, settings | rotary, slots, config.tie_word_embeddings, computed, tuple(notes))


def network_of(model: SavedModel, tensor_count: int) -> Network:
    stated, place = model.config, model.folder / CONFIG
    if model.adapter is not None:
        remedy = "save model.merge_and_unload(), and export that."
        raise BundleError("it has a PEFT adapter", remedy, place=model.folder)
    if "quantization_config" in stated:
        raise BundleError("the weights are quantized", "export the model that they were made from.", place=place)
    names = stated.get("architectures")
    name = str(names[-1] if isinstance(names, list) and names else stated.get("model_type"))
    model_type, architecture = _CLASSES.get(name, (None, ""))
    if model_type is None or model_type != stated.get("model_type") or stated.get("auto_map"):
        cause = f"the model is a {name}{' with code of its own' * bool(stated.get('auto_map'))}"
        raise BundleError(cause, f"GGUF files are written for transformers' {SUPPORTED}.", place=place)
    try:
        if max(stated.get("num_hidden_layers", 0), stated.get("n_layer", 0)) > tensor_count:
            raise ValueError("it has more layers than the weights have tensors")
        config = AutoConfig.for_model(**stated)
        return _gpt2(config) if architecture == "gpt2" else _llama_like(config, architecture)
    except _Unsupported as error:
        cause = f"{error}, which llama.cpp's {architecture} does not have"
        raise BundleError(cause, "run this model with transformers or vLLM.", place=place) from None
    except Exception as error:  # transformers checks a config with error classes of its own.
        cause = f"a setting is malformed ({' '.join(str(error).split())[:200]})"
        raise BundleError(cause, "save the model again.", place=place) from error
