# SPDX-License-Identifier: MIT
"""The sizes and constants of a nanochat network. Tokenizer-only bundles ship this file too, so it needs no torch."""

from typing import Any

from transformers import PretrainedConfig

# `transformers serve` looks the first name up in transformers itself. vLLM takes the first that it knows.
ARCHITECTURES = ("AutoModelForCausalLM", "NanoChatGPTForCausalLM")


class NanoChatGPTConfig(PretrainedConfig):
    """Describes any generation of nanochat's network; the defaults are its October 2025 model of 20 layers.

    The sizes keep nanochat's names and also answer to transformers'. The other fields:

    - `window_pattern`: "S" (short) and "L" (long), repeated over the layers; None means no windows at all.
    - `short_window`: how many earlier tokens an "S" layer sees. An "L" layer sees `sequence_len` of them.
    - `padded_vocab_size`: rows in each embedding table and in the output layer, if more than `vocab_size`.
    - `residual_lambdas`: each layer rescales its input and mixes the first layer's input back in.
    - `value_gate_channels`: the width of the gate on value embeddings; 0 means no value embeddings.
    - `smear_channels`: the width of the gate that mixes in the previous token's embedding; 0 means no smear.
    - `backout`: part of the middle layer's output is subtracted before the output layer.
    """

    # transformers 5 uses "nanochat" for a class of its own, which knows only the first generation.
    model_type = "nanochat_gpt"
    keys_to_ignore_at_inference = ["past_key_values", "cache"]
    attribute_map = {
        "num_hidden_layers": "n_layer",
        "hidden_size": "n_embd",
        "num_attention_heads": "n_head",
        "num_key_value_heads": "n_kv_head",
        "max_position_embeddings": "sequence_len",
        "final_logit_softcapping": "logit_softcap",
    }

    def __init__(
        self,
        sequence_len: int = 2048,
        vocab_size: int = 65536,
        n_layer: int = 20,
        n_head: int = 10,
        n_kv_head: int = 10,
        n_embd: int = 1280,
        window_pattern: str | None = None,
        short_window: int | None = None,
        padded_vocab_size: int | None = None,
        residual_lambdas: bool = False,
        value_gate_channels: int = 0,
        smear_channels: int = 0,
        backout: bool = False,
        rope_theta: float = 10000.0,
        qk_scale: float = 1.0,
        value_gate_scale: float = 2.0,
        logit_softcap: float = 15.0,
        use_cache: bool = True,
        **kwargs: Any,
    ) -> None:
        self.sequence_len = sequence_len
        self.vocab_size = vocab_size
        self.n_layer = n_layer
        self.n_head = n_head
        self.n_kv_head = n_kv_head
        self.n_embd = n_embd
        self.window_pattern = window_pattern
        self.short_window = short_window
        self.padded_vocab_size = padded_vocab_size
        self.residual_lambdas = residual_lambdas
        self.value_gate_channels = value_gate_channels
        self.smear_channels = smear_channels
        self.backout = backout
        self.rope_theta = rope_theta
        self.qk_scale = qk_scale
        self.value_gate_scale = value_gate_scale
        self.logit_softcap = logit_softcap
        self.use_cache = use_cache
        kwargs.setdefault("tie_word_embeddings", False)
        super().__init__(**kwargs)

    def __setattr__(self, name: str, value: object) -> None:
        """`save_pretrained` names the model's class alone, and an older config names transformers' own."""
        if name == "architectures" and value in (["NanoChatGPTForCausalLM"], ["NanoChatForCausalLM"]):
            value = list(ARCHITECTURES)
        super().__setattr__(name, value)

    @property
    def head_dim(self) -> int:
        return self.n_embd // self.n_head

    def window(self, layer: int) -> int | None:
        """How many earlier tokens a query sees in this layer; None means all of them."""
        if self.window_pattern is None:
            return None
        is_short = self.window_pattern[layer % len(self.window_pattern)].upper() == "S" and layer < self.n_layer - 1
        if is_short and self.short_window is None:
            raise ValueError(f"window_pattern {self.window_pattern!r} has short layers; set short_window as well.")
        return self.short_window if is_short else self.sequence_len

    def has_value_embedding(self, layer: int) -> bool:
        """Every second layer has one, counting back from the last."""
        return self.value_gate_channels > 0 and layer % 2 == (self.n_layer - 1) % 2


# Programs import it by this name. The class cannot have it: transformers would take it for its own.
NanoChatConfig = NanoChatGPTConfig
