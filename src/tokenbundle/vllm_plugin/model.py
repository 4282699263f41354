"""nanochat's network, every generation of it, in vLLM's layers. A batch is one flat run of tokens."""

import re
from collections.abc import Iterable

import torch
from torch import Tensor, nn
from vllm.compilation.decorators import support_torch_compile
from vllm.config import VllmConfig
from vllm.model_executor.layers.linear import ColumnParallelLinear, RowParallelLinear
from vllm.model_executor.layers.logits_processor import LogitsProcessor
from vllm.model_executor.layers.vocab_parallel_embedding import ParallelLMHead, VocabParallelEmbedding
from vllm.model_executor.model_loader.weight_utils import default_weight_loader
from vllm.sequence import IntermediateTensors

from ..models.formats import nanochat_name
from ..models.network import has_token_rows, name_list
from ..remote.modeling_nanochat import norm, rotation
from .attention import PreviousToken, SelfAttention

_FUSED = re.compile(r"(?<=\.attn\.)c_([qkv])(?=\.)")
_STORED = re.compile(r"(\.weight|_lambdas?)$")  # Quantization adds parameters that no file has.


class MLP(nn.Module):
    def __init__(self, vllm_config: VllmConfig, prefix: str) -> None:
        super().__init__()
        width = vllm_config.model_config.hf_config.n_embd
        options = {"bias": False, "return_bias": False, "quant_config": vllm_config.quant_config}
        self.c_fc = ColumnParallelLinear(width, 4 * width, prefix=f"{prefix}.c_fc", **options)
        self.c_proj = RowParallelLinear(4 * width, width, prefix=f"{prefix}.c_proj", **options)

    def forward(self, x: Tensor) -> Tensor:
        return self.c_proj(self.c_fc(x).relu().square())


class Block(nn.Module):
    def __init__(self, vllm_config: VllmConfig, layer: int, prefix: str) -> None:
        super().__init__()
        self.attn = SelfAttention(vllm_config, layer, f"{prefix}.attn")
        self.mlp = MLP(vllm_config, f"{prefix}.mlp")

    def forward(self, x: Tensor, value: Tensor | None, cos: Tensor, sin: Tensor) -> Tensor:
        x = x + self.attn(norm(x), value, cos, sin)
        return x + self.mlp(norm(x))


@support_torch_compile(dynamic_arg_dims={"input_ids": 0, "positions": 0})
class Transformer(nn.Module):
    """The network up to its last norm."""

    def __init__(self, *, vllm_config: VllmConfig, prefix: str) -> None:
        super().__init__()
        self.config = config = vllm_config.model_config.hf_config
        layers = range(config.n_layer)
        self.wte = VocabParallelEmbedding(config.vocab_size, config.n_embd)
        self.h = nn.ModuleList(Block(vllm_config, layer, f"{prefix}.h.{layer}") for layer in layers)
        self.value_embeds = nn.ModuleDict()
        for layer in filter(config.has_value_embedding, layers):
            self.value_embeds[str(layer)] = VocabParallelEmbedding(
                config.vocab_size, config.n_kv_head * config.head_dim
            )
        if config.residual_lambdas:
            self.resid_lambdas = nn.Parameter(torch.empty(config.n_layer))
            self.x0_lambdas = nn.Parameter(torch.empty(config.n_layer))
        if config.smear_channels:
            self.smear_gate = nn.Linear(config.smear_channels, 1, bias=False)
            self.smear_lambda = nn.Parameter(torch.empty(1))
            # vLLM tells the layers of its cache apart by the number in their names.
            self.previous = PreviousToken(vllm_config, f"{prefix}.h.{config.n_layer}")
        if config.backout:
            self.backout_lambda = nn.Parameter(torch.empty(1))

    def forward(self, input_ids: Tensor, positions: Tensor) -> Tensor:
        config = self.config
        x = norm(self.wte(input_ids))
        cos, sin = (factors[:, 0] for factors in rotation(config, positions[:, None]))
        if config.smear_channels:
            gate = self.smear_lambda * self.smear_gate(x[:, : config.smear_channels]).sigmoid()
            x = x + gate * (positions[:, None] > 0) * norm(self.wte(self.previous(input_ids)))

        first = middle = x
        for layer, block in enumerate(self.h):
            if config.residual_lambdas:
                x = self.resid_lambdas[layer] * x + self.x0_lambdas[layer] * first
            value = self.value_embeds[str(layer)](input_ids) if str(layer) in self.value_embeds else None
            x = block(x, value, cos, sin)
            if layer == config.n_layer // 2:
                middle = x
        if config.backout:
            x = x - self.backout_lambda * middle
        return norm(x)


class NanoChatGPTForCausalLM(nn.Module):
    packed_modules_mapping = {"c_qkv": ["c_q", "c_k", "c_v"]}

    def __init__(self, *, vllm_config: VllmConfig, prefix: str = "") -> None:
        super().__init__()
        if vllm_config.model_config.enable_prompt_embeds:
            raise ValueError("A nanochat model needs the ids of its prompts; leave out --enable-prompt-embeds.")
        self.config = config = vllm_config.model_config.hf_config
        start = f"{prefix}." if prefix else ""
        self.transformer = Transformer(vllm_config=vllm_config, prefix=f"{start}transformer")
        self.lm_head = ParallelLMHead(config.vocab_size, config.n_embd, prefix=f"{start}lm_head")
        self.logits_processor = LogitsProcessor(config.vocab_size)

    def embed_input_ids(self, input_ids: Tensor) -> Tensor:
        return self.transformer.wte(input_ids)

    def forward(
        self,
        input_ids: Tensor,
        positions: Tensor,
        intermediate_tensors: IntermediateTensors | None = None,
        inputs_embeds: Tensor | None = None,
    ) -> Tensor:
        return self.transformer(input_ids, positions)

    def compute_logits(self, hidden_states: Tensor) -> Tensor | None:
        """They are capped in float32, as in training. With tensor parallelism, only one process may get them."""
        logits, cap = self.logits_processor(self.lm_head, hidden_states), self.config.logit_softcap
        return None if logits is None else cap * torch.tanh(logits.float() / cap)

    def load_weights(self, weights: Iterable[tuple[str, Tensor]]) -> set[str]:
        parameters, loaded = dict(self.named_parameters()), set()
        shards: dict[str, set[str]] = {}
        for stored_name, tensor in weights:
            name, shard = _FUSED.sub("c_qkv", stored_name), _FUSED.findall(stored_name)
            if name not in parameters:
                raise ValueError(f"The weights have {stored_name}, which config.json's network lacks; pack them again.")
            if has_token_rows(nanochat_name(name)):
                tensor = tensor[: self.config.vocab_size]
            getattr(parameters[name], "weight_loader", default_weight_loader)(parameters[name], tensor, *shard)
            shards.setdefault(name, set()).update(shard)
            if not shard or len(shards[name]) == 3:
                loaded.add(name)
        # vLLM's own check passes over its linear layers and embeddings, which would keep whatever their memory held.
        if missing := [name for name in parameters if name not in loaded and _STORED.search(name)]:
            raise ValueError(f"The weights lack all or a part of {name_list(missing)}; pack them again.")
        return loaded
