# SPDX-License-Identifier: MIT
"""nanochat's network, every generation of it, as a transformers causal language model.

The config says which parts a checkpoint has. Padding is invisible wherever it stands: windows, default positions and
the smear all count real tokens only, so a row gives the same logits in any batch.
"""

from dataclasses import fields
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from transformers import GenerationMixin, PreTrainedModel
from transformers.cache_utils import DynamicCache, DynamicLayer
from transformers.modeling_layers import GradientCheckpointingLayer
from transformers.modeling_outputs import BaseModelOutputWithPast, CausalLMOutputWithPast
from transformers.utils import can_return_tuple

from .configuration_nanochat import NanoChatGPTConfig

# "past_key_values", or "cache" in later releases of transformers 5. Both are accepted as arguments.
CACHE_FIELD = fields(BaseModelOutputWithPast)[1].name
NORM_EPSILON = torch.finfo(torch.float32).eps
ROW_BLOCKS = 32


def norm(x: Tensor) -> Tensor:
    return functional.rms_norm(x.float(), x.shape[-1:], eps=NORM_EPSILON).to(x.dtype)


def is_traced() -> bool:
    """Whether a graph is being recorded, which must then hold for any values of its inputs."""
    return torch.compiler.is_compiling() or torch.jit.is_tracing()


def is_exported() -> bool:
    """Whether a graph is being recorded that must hold for any lengths as well, and can return only tensors."""
    return torch.jit.is_tracing() or getattr(torch.compiler, "is_exporting", bool)()  # torch 2.6 cannot tell.


def project(layer: nn.Module, x: Tensor) -> Tensor:
    """`layer(x)`, but faster for the few tokens of a decoding step where there is no accelerator.

    There, torch multiplies a large matrix by a few vectors on one thread, or at a fraction of the memory's speed. As a
    batch of row blocks it took 50 to 80% of the time on two AMD cores. A layer that anything has wrapped, quantized or
    hooked is called as usual; a subclass of Linear would hide the layers from quantizers.
    """
    if is_traced() or type(layer) is not nn.Linear or layer.in_features < 512 or layer.out_features % ROW_BLOCKS:
        return layer(x)
    is_hooked = layer._forward_hooks or layer._forward_pre_hooks or "forward" in vars(layer)
    is_plain = type(layer.weight) is nn.Parameter and layer.weight.dtype == torch.float32 and layer.bias is None
    is_decoding = x.shape[:-1].numel() <= 64 and not torch.is_grad_enabled()
    if is_hooked or not (is_plain and is_decoding and x.is_cpu) or torch.is_autocast_enabled(x.device.type):
        return layer(x)
    blocks = layer.weight.unflatten(0, (ROW_BLOCKS, -1))
    products = torch.bmm(x.flatten(0, -2).expand(ROW_BLOCKS, -1, -1), blocks.mT)
    return products.transpose(0, 1).reshape(*x.shape[:-1], layer.out_features)


def rotation(config: NanoChatGPTConfig, position_ids: Tensor) -> tuple[Tensor, Tensor]:
    """The factors that turn a head's halves (a, b) into (a cos + b sin, b cos - a sin).

    They are computed on each call: a buffer would be rounded by `model.bfloat16()` and left unset by transformers 5.
    """
    exponents = torch.arange(0, config.head_dim, 2, dtype=torch.float32, device=position_ids.device) / config.head_dim
    angles = position_ids[:, None, :, None] * (1.0 / config.rope_theta**exponents)
    cos, sin = angles.cos(), angles.sin()
    return torch.cat([cos, cos], -1), torch.cat([sin, -sin], -1)


class Layout:
    """Where a call's tokens stand among the cached ones, the padding and, in a packed row, the other documents.

    A slot is a column of the cache. `real` and `document` have an entry for each slot, the new ones last.
    """

    def __init__(self, x: Tensor, cached: int, attention_mask: Tensor | None, position_ids: Tensor | None) -> None:
        shape = (x.shape[0], cached + x.shape[1])
        is_described = attention_mask is not None or position_ids is not None
        if attention_mask is None:
            attention_mask = x.new_ones(shape)
        if attention_mask.shape != shape:
            raise ValueError(
                f"attention_mask has the shape {tuple(attention_mask.shape)}; pass {shape}, "
                f"one entry for each of the {cached} cached and {x.shape[1]} new tokens of a row."
            )
        self.cached = cached
        self.slots = torch.arange(shape[1], device=x.device)
        self.real = attention_mask.to(x.device) != 0
        self.count = self.real.cumsum(-1)
        self.position_ids = (self.count[:, cached:] - 1).clamp(min=0) if position_ids is None else position_ids
        # A real token at position 0 opens a document.
        opens = functional.pad(self.position_ids.to(x.device) == 0, (cached, 0)) & self.real & (self.count > 1)
        self.document = opens.cumsum(-1)
        # A row is plain if it is one document with no padding. A graph cannot ask that of the values.
        self.is_plain = not is_described or (not is_traced() and bool((self.real & ~opens).all()))

    def visible(self, window: int | None) -> Tensor | None:
        """Which slots each new token attends to, or None where plain causal attention does the same."""
        total, new = self.slots.shape[0], slice(self.cached, None)
        reach = total if window is None else window
        if self.is_plain and not is_exported() and total <= reach + 1 and self.cached in (0, total - 1):
            return None
        mask = (self.slots <= self.slots[new, None]) & self.real[:, None]
        mask &= self.count[:, None] >= self.count[:, new, None] - reach
        mask &= self.document[:, None] == self.document[:, new, None]
        # Padding attends to itself, because some kernels give NaN for a query that sees nothing.
        return (mask | (self.slots == self.slots[new, None]))[:, None]

    def previous(self, embeddings: Tensor) -> Tensor:
        """For each new token, the embedding of the last real token before it in its document, or zeros."""
        latest = torch.where(self.real, self.slots, -1).cummax(-1).values
        slot = functional.pad(latest, (1, 0), value=-1)[:, self.cached : -1]
        exists = (slot >= 0) & (self.document.gather(1, slot.clamp(min=0)) == self.document[:, self.cached :])
        rows = torch.arange(slot.shape[0], device=slot.device)[:, None]
        return torch.where(exists[..., None], embeddings[rows, slot], 0)


class NanoChatGPTAttention(nn.Module):
    def __init__(self, config: NanoChatGPTConfig, layer: int) -> None:
        super().__init__()
        self.layer = layer
        self.head_dim = config.head_dim
        self.is_grouped = config.n_kv_head != config.n_head
        # Queries and keys are each multiplied by qk_scale, which is the same as scaling their product.
        self.scale = config.qk_scale**2 * config.head_dim**-0.5
        self.gate_scale = config.value_gate_scale
        self.gate_channels = config.value_gate_channels
        self.c_q = nn.Linear(config.n_embd, config.n_embd, bias=False)
        self.c_k = nn.Linear(config.n_embd, config.n_kv_head * config.head_dim, bias=False)
        self.c_v = nn.Linear(config.n_embd, config.n_kv_head * config.head_dim, bias=False)
        self.c_proj = nn.Linear(config.n_embd, config.n_embd, bias=False)
        if config.has_value_embedding(layer):
            self.ve_gate = nn.Linear(self.gate_channels, config.n_kv_head, bias=False)

    def heads(self, x: Tensor) -> Tensor:
        return x.view(*x.shape[:2], -1, self.head_dim).transpose(1, 2)

    def forward(
        self, x: Tensor, value: Tensor | None, cos: Tensor, sin: Tensor, mask: Tensor | None, cache: DynamicCache | None
    ) -> Tensor:
        q, k, v = project(self.c_q, x), project(self.c_k, x), self.heads(project(self.c_v, x))
        if value is not None:
            gate = self.gate_scale * self.ve_gate(x[..., : self.gate_channels]).sigmoid()
            v = (v + gate.transpose(1, 2)[..., None] * self.heads(value)).to(v.dtype)
        both = self.heads(torch.cat([q, k], -1))
        both = norm(torch.addcmul(both * cos, both.roll(self.head_dim // 2, -1), sin)).to(v.dtype)
        q, k = both.tensor_split([-v.shape[1]], 1)
        if cache is not None:
            k, v = cache.update(k, v, self.layer)
        is_causal = mask is None and x.shape[1] > 1
        y = functional.scaled_dot_product_attention(
            q, k, v, attn_mask=mask, is_causal=is_causal, scale=self.scale, enable_gqa=self.is_grouped
        )
        return project(self.c_proj, y.transpose(1, 2).flatten(2))


class NanoChatGPTMLP(nn.Module):
    def __init__(self, config: NanoChatGPTConfig) -> None:
        super().__init__()
        self.c_fc = nn.Linear(config.n_embd, 4 * config.n_embd, bias=False)
        self.c_proj = nn.Linear(4 * config.n_embd, config.n_embd, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return project(self.c_proj, project(self.c_fc, x).relu().square())


class NanoChatBlock(GradientCheckpointingLayer):
    def __init__(self, config: NanoChatGPTConfig, layer: int) -> None:
        super().__init__()
        self.attn = NanoChatGPTAttention(config, layer)
        self.mlp = NanoChatGPTMLP(config)

    def forward(self, x: Tensor, *attention_inputs: Any) -> Tensor:
        x = x + self.attn(norm(x), *attention_inputs)
        return x + self.mlp(norm(x))


class NanoChatGPTPreTrainedModel(PreTrainedModel):
    config_class = NanoChatGPTConfig
    base_model_prefix = "transformer"
    supports_gradient_checkpointing = True
    _supports_sdpa = True
    _no_split_modules = ["NanoChatBlock"]
    _skip_keys_device_placement = ["past_key_values", "cache"]

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, NanoChatGPTModel):
            # These values switch each mixing step off. transformers guards loaded values against `nn.init` only.
            for name, parameter in module.named_parameters(recurse=False):
                nn.init.constant_(parameter, 1.0 if name == "resid_lambdas" else 0.0)

    def resize_token_embeddings(
        self, new_num_tokens: int | None = None, pad_to_multiple_of: int | None = None, mean_resizing: bool = True
    ) -> nn.Embedding:
        """Also resizes the value embeddings. The padding rows go first, so that no new token inherits one."""
        if new_num_tokens is None and pad_to_multiple_of is None:
            return self.get_input_embeddings()
        for size, multiple in ((self.config.vocab_size, None), (new_num_tokens, pad_to_multiple_of)):
            embeddings = super().resize_token_embeddings(size, multiple, mean_resizing)
            for table in self.base_model.value_embeds.values():
                self._get_resized_embeddings(table, size, multiple, mean_resizing)
        if self.config.padded_vocab_size is not None:
            self.config.padded_vocab_size = self.config.vocab_size
        return embeddings


class NanoChatGPTModel(NanoChatGPTPreTrainedModel):
    """The network up to its last norm."""

    _input_embed_layer = "wte"

    def __init__(self, config: NanoChatGPTConfig) -> None:
        super().__init__(config)
        layers = range(config.n_layer)
        rows = config.padded_vocab_size or config.vocab_size
        # No padding index: the pad token is BOS, whose embedding must be trained.
        self.wte = nn.Embedding(rows, config.n_embd)
        self.h = nn.ModuleList(NanoChatBlock(config, layer) for layer in layers)
        self.value_embeds = nn.ModuleDict()
        for layer in filter(config.has_value_embedding, layers):
            self.value_embeds[str(layer)] = nn.Embedding(rows, config.n_kv_head * config.head_dim)
        if config.residual_lambdas:
            self.resid_lambdas = nn.Parameter(torch.ones(config.n_layer))
            self.x0_lambdas = nn.Parameter(torch.zeros(config.n_layer))
        if config.smear_channels:
            self.smear_gate = nn.Linear(config.smear_channels, 1, bias=False)
            self.smear_lambda = nn.Parameter(torch.zeros(1))
        if config.backout:
            self.backout_lambda = nn.Parameter(torch.zeros(1))
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        past_key_values: DynamicCache | None = None,
        inputs_embeds: Tensor | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        cache: DynamicCache | None = None,
        **kwargs: Any,
    ) -> BaseModelOutputWithPast:
        """`inputs_embeds` replaces the input embeddings only; value embeddings still need `input_ids`."""
        config = self.config
        if input_ids is None and (inputs_embeds is None or self.value_embeds):
            raise ValueError("Pass input_ids: inputs_embeds is enough only for a network without value embeddings.")
        if kwargs.get("output_attentions") or config.output_attentions:
            raise ValueError("Scaled-dot-product attention gives no attention weights; leave output_attentions off.")
        if output_hidden_states is None:
            output_hidden_states = config.output_hidden_states
        cache = self._choose_cache(past_key_values if cache is None else cache, use_cache)

        x = norm(self.wte(input_ids) if inputs_embeds is None else inputs_embeds)
        layout = Layout(x, 0 if cache is None else cache.get_seq_length(), attention_mask, position_ids)
        cos, sin = rotation(config, layout.position_ids)
        windows = [config.window(layer) for layer in range(config.n_layer)]
        masks = {window: layout.visible(window) for window in set(windows)}
        if config.smear_channels:
            gate = self.smear_lambda * self.smear_gate(x[..., : config.smear_channels]).sigmoid()
            x = x + gate * layout.previous(x if cache is None else self._remember(x, cache))

        first = middle = x
        states = []
        for layer, block in enumerate(self.h):
            if output_hidden_states:
                states.append(x)
            if config.residual_lambdas:
                x = self.resid_lambdas[layer].to(x) * x + (self.x0_lambdas[layer] * first).to(x)
            value = self.value_embeds[str(layer)](input_ids) if config.has_value_embedding(layer) else None
            x = block(x, value, cos, sin, masks[windows[layer]], cache)
            if layer == config.n_layer // 2:
                middle = x
        if config.backout:
            x = x - self.backout_lambda.to(x) * middle.to(x)
        x = norm(x)
        return BaseModelOutputWithPast(x, cache, (*states, x) if output_hidden_states else None)

    def _choose_cache(self, cache: DynamicCache | None, use_cache: bool | None) -> DynamicCache | None:
        # A checkpointed layer runs twice, and would add its keys twice.
        recomputes = self.training and torch.is_grad_enabled() and any(b.gradient_checkpointing for b in self.h)
        if cache is None:
            wanted = (self.config.use_cache and not is_exported()) if use_cache is None else use_cache
            return DynamicCache() if wanted and not recomputes else None
        if recomputes:
            raise ValueError("A cache cannot be used while training with gradient checkpointing; drop one of them.")
        if not isinstance(cache, DynamicCache):
            raise ValueError(f"This model needs transformers' default DynamicCache, not a {type(cache).__name__}.")
        return cache

    def _remember(self, embeddings: Tensor, cache: DynamicCache) -> Tensor:
        """Adds embeddings to those of the cached tokens, which the smear needs, and gives them all.

        They are the keys of one more cache layer, so whatever crops, reorders or copies a cache does the same to them.
        """
        while len(cache.layers) <= self.config.n_layer:
            cache.layers.append(DynamicLayer())
        layer = cache.layers[self.config.n_layer]
        if layer.get_seq_length() != cache.get_seq_length():
            raise ValueError("This cache lacks the embeddings of its tokens; pass one that this model has filled.")
        keys, _ = layer.update(embeddings[:, None], embeddings[:, None, :, :1])
        return keys[:, 0]


class NanoChatGPTForCausalLM(NanoChatGPTPreTrainedModel, GenerationMixin):
    """Gives `vocab_size` float32 logits at each position, whatever padding rows the checkpoint has."""

    def __init__(self, config: NanoChatGPTConfig) -> None:
        super().__init__(config)
        self.transformer = NanoChatGPTModel(config)
        self.lm_head = nn.Linear(config.n_embd, config.padded_vocab_size or config.vocab_size, bias=False)
        self.post_init()

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        position_ids: Tensor | None = None,
        past_key_values: DynamicCache | None = None,
        inputs_embeds: Tensor | None = None,
        labels: Tensor | None = None,
        use_cache: bool | None = None,
        output_hidden_states: bool | None = None,
        logits_to_keep: int | Tensor = 0,
        cache: DynamicCache | None = None,
        **kwargs: Any,
    ) -> CausalLMOutputWithPast:
        outputs = self.transformer(
            input_ids,
            attention_mask=attention_mask,
            position_ids=position_ids,
            cache=past_key_values if cache is None else cache,
            inputs_embeds=inputs_embeds,
            use_cache=use_cache,
            output_hidden_states=output_hidden_states,
            return_dict=True,
            **kwargs,
        )
        kept = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep
        logits = project(self.lm_head, outputs.last_hidden_state[:, kept])[..., : self.config.vocab_size].float()
        logits = self.config.logit_softcap * torch.tanh(logits / self.config.logit_softcap)
        loss = None if labels is None else self.loss_function(logits, labels, self.config.vocab_size, **kwargs)
        return CausalLMOutputWithPast(loss, logits, getattr(outputs, CACHE_FIELD), outputs.hidden_states)

    def _prepare_attention_mask_for_generation(self, inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """Without a mask nothing is padding. transformers would guess from the pad token, and so hide BOS."""
        return inputs.new_ones(inputs.shape[:2], dtype=torch.long)
