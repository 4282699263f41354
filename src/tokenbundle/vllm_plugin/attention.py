"""What nanochat's network keeps in vLLM's paged cache: each layer's keys and values, and the previous token."""

import torch
from torch import Tensor, nn
from torch.nn import functional
from vllm.config import VllmConfig
from vllm.distributed import get_tensor_model_parallel_rank
from vllm.model_executor.layers.attention import Attention
from vllm.model_executor.layers.linear import QKVParallelLinear, RowParallelLinear

from ..models.network import round_up
from ..remote.modeling_nanochat import norm

_HEAD_STEP = 32  # vLLM's kernels take heads of these multiples.
_ID_BITS = 31


class PagedAttention(nn.Module):
    """Causal attention on [tokens, heads, size] that sees `window` earlier tokens, or all. Heads may have any size."""

    def __init__(self, vllm_config: VllmConfig, scale: float, window: int | None, prefix: str) -> None:
        super().__init__()
        model, parallel = vllm_config.model_config, vllm_config.parallel_config
        self.heads, self.key_heads = model.get_num_attention_heads(parallel), model.get_num_kv_heads(parallel)
        self.size = round_up(model.hf_config.head_dim, _HEAD_STEP)
        # vLLM's window counts the query's own token.
        keys_seen = window + 1 if window is not None and window + 1 < model.max_model_len else None
        self.attn = Attention(
            self.heads,
            self.size,
            scale,
            self.key_heads,
            cache_config=vllm_config.cache_config,
            quant_config=vllm_config.quant_config,
            per_layer_sliding_window=keys_seen,
            prefix=f"{prefix}.attn",
        )

    def forward(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        size = v.shape[-1]
        if size < self.size:  # Zeros change no product.
            q, k, v = (functional.pad(each, (0, self.size - size)) for each in (q, k, v))
        return self.attn(q.flatten(1), k.flatten(1), v.flatten(1)).unflatten(1, (self.heads, self.size))[..., :size]


class PreviousToken(nn.Module):
    """The id before each token, which the smear needs. It may lie in an earlier chunk, or in another request's prefix.

    Only the paged cache follows a request through all of those. So this is one more attention layer, which sees one
    earlier token and has zero queries: it gives the mean of two values. The values are the bits of the ids, since
    means of bits are exact in every dtype. Means of the embeddings themselves would be rounded in bfloat16.
    """

    def __init__(self, vllm_config: VllmConfig, prefix: str) -> None:
        super().__init__()
        self.mean = PagedAttention(vllm_config, 1.0, 1, prefix)
        self.last_id = vllm_config.model_config.hf_config.vocab_size - 1
        self.dtype = vllm_config.model_config.dtype

    def forward(self, input_ids: Tensor) -> Tensor:
        """A first token gets its own id."""
        places = torch.arange(_ID_BITS, device=input_ids.device)
        bits = ((input_ids[:, None] >> places) & 1).to(self.dtype)
        values = bits[:, None].repeat(1, self.mean.key_heads, 1)
        queries = bits.new_zeros(bits.shape[0], self.mean.heads, _ID_BITS)
        earlier_bits = 2 * self.mean(queries, values, values)[:, 0] - bits > 0.5
        # In vLLM's trial runs, and in a batch's padding, attention gives whatever its memory held.
        return (earlier_bits.long() << places).sum(-1).clamp(max=self.last_id)


class SelfAttention(nn.Module):
    def __init__(self, vllm_config: VllmConfig, layer: int, prefix: str) -> None:
        super().__init__()
        config = vllm_config.model_config.hf_config
        options = {"bias": False, "return_bias": False, "quant_config": vllm_config.quant_config}
        self.head_dim = config.head_dim
        self.gate_scale, self.gate_channels = config.value_gate_scale, config.value_gate_channels
        self.c_qkv = QKVParallelLinear(
            config.n_embd, config.head_dim, config.n_head, config.n_kv_head, prefix=f"{prefix}.c_qkv", **options
        )
        self.c_proj = RowParallelLinear(config.n_embd, config.n_embd, prefix=f"{prefix}.c_proj", **options)
        if config.has_value_embedding(layer):
            self.ve_gate = nn.Linear(self.gate_channels, config.n_kv_head, bias=False)
        # Queries and keys are each multiplied by qk_scale, which is the same as scaling their product.
        scale = config.qk_scale**2 * config.head_dim**-0.5
        self.paged = PagedAttention(vllm_config, scale, config.window(layer), f"{prefix}.paged")
        # With tensor parallelism, a process has only these of the key heads.
        first = get_tensor_model_parallel_rank() // self.c_qkv.num_kv_head_replicas * self.paged.key_heads
        self.own_heads = slice(first, first + self.paged.key_heads)

    def forward(self, x: Tensor, value: Tensor | None, cos: Tensor, sin: Tensor) -> Tensor:
        heads, key_heads = self.paged.heads, self.paged.key_heads
        both, v = self.c_qkv(x).unflatten(1, (-1, self.head_dim)).split([heads + key_heads, key_heads], 1)
        if value is not None:
            gate = self.gate_scale * self.ve_gate(x[:, : self.gate_channels]).sigmoid()
            v = v + (gate[..., None] * value.unflatten(1, (-1, self.head_dim)))[:, self.own_heads]
        both = norm(both * cos + both.roll(self.head_dim // 2, -1) * sin).to(v.dtype)
        q, k = both.split([heads, key_heads], 1)
        return self.c_proj(self.paged(q, k, v).flatten(1))
