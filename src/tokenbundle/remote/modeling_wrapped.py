# SPDX-License-Identifier: MIT
"""Makes a transformers model of the author's own network, whose code lies unchanged in `model_code/`.

The network takes ids and nothing else. So padding is moved behind each row's tokens, where a causal network does not
see it, and generation runs the whole text again for each new token.
"""

import dataclasses
import json
import operator
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn
from transformers import GenerationConfig, GenerationMixin, PreTrainedModel
from transformers.modeling_outputs import CausalLMOutputWithPast
from transformers.utils import cached_file, can_return_tuple

from .bundle_user_code import UserCode, read_files
from .configuration_wrapped import WrappedConfig

_CODE_FOLDER = "model_code"
_HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")
_UNSUPPORTED_AT_LOADING = ("quantization_config", "load_in_4bit", "load_in_8bit", "variant", "state_dict", "gguf_file")
_UNSUPPORTED_INPUTS = ("inputs_embeds", "past_key_values", "output_attentions", "output_hidden_states")


def _refuse(options: Mapping[str, Any], names: tuple[str, ...]) -> None:
    if given := [name for name in names if options.get(name) is not None and options[name] is not False]:
        raise ValueError(f"This model wraps a network that only maps ids to logits, so it cannot take {given[0]}.")


def _first_names(tensors: Mapping[str, Tensor]) -> dict[str, str]:
    """For each name, the first name of the same tensor. Tied weights are stored once, under that name."""
    first: dict[object, str] = {}
    return {
        name: first.setdefault((tensor.data_ptr() or name, tensor.shape, tensor.stride()), name)
        for name, tensor in tensors.items()
    }


class WrappedForCausalLM(PreTrainedModel, GenerationMixin):
    """`network` is the author's module."""

    config_class = WrappedConfig

    def __init__(self, config: WrappedConfig, **hub_options: Any) -> None:
        super().__init__(config)
        names = [f"{_CODE_FOLDER}/{name}" for name in config.code_files]
        self.code = read_files(config.name_or_path, names, hub_options)
        code = UserCode({name: self.code[f"{_CODE_FOLDER}/{name}"] for name in config.code_files}, config.code_files[0])
        with code.running(working_folder="") as module:
            builder = operator.attrgetter(config.builder)(module)
            if config.arguments_class is None:
                self.network = builder(**config.arguments)
            elif dataclasses.is_dataclass(getattr(module, config.arguments_class)):
                self.network = builder(getattr(module, config.arguments_class)(**config.arguments))
            else:
                raise ValueError(f"arguments_class {config.arguments_class!r} in config.json is not a dataclass.")
        self.post_init()

    def init_weights(self) -> None:
        """The author's code has done that."""

    @classmethod
    def from_pretrained(cls, repo: Any, *, config: WrappedConfig | None = None, **options: Any) -> Any:
        """Builds the network as its author does, and then loads a state dict. `dtype` converts the weights.

        transformers would build it on the meta device, and lose each table that the code computes and does not save.
        """
        _refuse(options, _UNSUPPORTED_AT_LOADING)
        hub = {key: options[key] for key in _HUB_OPTIONS if options.get(key) is not None}
        config = config or WrappedConfig.from_pretrained(repo, **hub)
        config.name_or_path = str(repo)
        model = cls(config, **hub)
        model._load_weights(str(repo), hub)
        model.generation_config = options.get("generation_config") or GenerationConfig.from_pretrained(repo, **hub)

        if (dtype := options.get("dtype") or options.get("torch_dtype")) not in (None, "auto"):
            for tensor in filter(torch.is_floating_point, model.state_dict(keep_vars=True).values()):
                tensor.data = tensor.data.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)
        if (device := options.get("device_map")) == "auto":
            model.to("cuda" if torch.cuda.is_available() else "cpu")
        elif isinstance(device, Mapping) and device.keys() != {""}:
            raise ValueError("This model runs on one device; give device_map the name of that device.")
        elif device is not None:
            model.to(device[""] if isinstance(device, Mapping) else device)
        if adapter := (options.get("adapter_kwargs") or {}).get("_adapter_model_path"):  # a private name
            model.load_adapter(adapter, adapter_kwargs={"revision": options["adapter_kwargs"].get("revision")})
        loading: dict[str, list[str]] = {"missing_keys": [], "unexpected_keys": [], "mismatched_keys": []}
        return (model.eval(), loading) if options.get("output_loading_info") else model.eval()

    def _load_weights(self, repo: str, hub: Mapping[str, Any]) -> None:
        try:
            paths = [cached_file(repo, "model.safetensors", **hub)]
        except OSError:
            index = json.loads(Path(cached_file(repo, "model.safetensors.index.json", **hub)).read_bytes())
            paths = [cached_file(repo, name, **hub) for name in sorted(set(index["weight_map"].values()))]
        tensors = {name: tensor for path in paths for name, tensor in load_file(path).items()}
        tied = {name: tensors[first] for name, first in _first_names(self.state_dict()).items() if first in tensors}
        self.load_state_dict(tied | tensors)

    def save_pretrained(self, save_directory: Any, *args: Any, state_dict: Any = None, **options: Any) -> None:
        """Also saves the author's files."""
        for name, data in self.code.items():
            Path(save_directory, name).parent.mkdir(parents=True, exist_ok=True)
            Path(save_directory, name).write_bytes(data)
        tensors, first = self.state_dict() if state_dict is None else state_dict, _first_names(self.state_dict())
        untied = {name: tensor for name, tensor in tensors.items() if first.get(name, name) == name}
        super().save_pretrained(save_directory, *args, state_dict=untied, **options)

    def get_input_embeddings(self) -> nn.Module:
        tables = (module for module in self.network.modules() if isinstance(module, nn.Embedding))
        return next((table for table in tables if table.num_embeddings >= self.config.vocab_size), None)

    def resize_token_embeddings(self, *args: Any, **options: Any) -> nn.Module:
        raise NotImplementedError("The author's code decides the number of embedding rows, so it cannot change.")

    @can_return_tuple
    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        logits_to_keep: int | Tensor = 0,
        **kwargs: Any,
    ) -> CausalLMOutputWithPast:
        """Padding may be anywhere in a row. It gets the logits of the token before it, and adds nothing to the loss."""
        _refuse(kwargs, _UNSUPPORTED_INPUTS)
        is_token = torch.ones_like(input_ids, dtype=torch.bool) if attention_mask is None else attention_mask.bool()
        if is_token.shape != input_ids.shape:
            raise ValueError("attention_mask must have the shape of input_ids.")
        counts, positions = is_token.cumsum(1), kwargs.get("position_ids")
        if positions is not None and (is_token & (counts > 1) & (positions <= positions.roll(1, 1))).any():
            raise ValueError("This network numbers the positions itself, so a row cannot hold several texts.")
        length, limit = int(counts.max()), self.config.max_input_length
        if limit and length > limit:
            raise ValueError(f"A row has {length} tokens, and this network takes at most {limit}; truncate the text.")

        tokens_first = is_token.int().argsort(dim=1, descending=True, stable=True)
        ids = input_ids.masked_fill(~is_token, 0).gather(1, tokens_first)[:, :length]
        kept = slice(-logits_to_keep, None) if isinstance(logits_to_keep, int) else logits_to_keep
        logits, loss = self._logits_at(ids.contiguous(), (counts - 1).clamp(min=0)[:, kept]), None
        if labels is not None:
            labels = labels.masked_fill(~is_token | (counts == 1), -100)  # Nothing predicts a row's first token.
            loss = self.loss_function(logits, labels, self.config.vocab_size, **kwargs)
        return CausalLMOutputWithPast(loss, logits)

    def _logits_at(self, ids: Tensor, positions: Tensor) -> Tensor:
        """For each row of `ids`, the logits at that row's `positions`."""
        rows, calling = torch.arange(len(ids), device=ids.device)[:, None], self.config.calling
        if calling == "all":  # Some networks refuse a single id.
            return self._call(ids.repeat(1, 2) if ids.shape[1] == 1 else ids)[rows, positions]
        if calling == "targets" and positions.shape[1] > 1:
            return self._call(ids, ids)[rows, positions]
        ends, index = positions.unique(return_inverse=True)
        logits = None
        for number, end in enumerate(ends.tolist()):
            wanted = (positions == end).any(1)
            last = self._call(ids[wanted, : end + 1].contiguous())[:, -1]
            logits = last.new_zeros(len(ids), len(ends), last.shape[1]) if logits is None else logits
            logits[wanted, number] = last
        assert logits is not None
        return logits[rows, index]

    def _call(self, ids: Tensor, *targets: Tensor) -> Tensor:
        """The network may give its logits alone, or among other things."""
        output = self.network(ids, *targets)
        if isinstance(output, Mapping) or dataclasses.is_dataclass(output):
            output = output["logits"] if isinstance(output, Mapping) else vars(output)["logits"]
        parts = output if isinstance(output, tuple | list) else [output]
        tensors = (part for part in parts if isinstance(part, Tensor) and part.ndim > 1)
        logits = next(tensor for tensor in tensors if tensor.shape[-1] == self.config.vocab_size)
        return logits.reshape(len(ids), -1, self.config.vocab_size)

    def prepare_inputs_for_generation(
        self, input_ids: Tensor, attention_mask: Tensor | None = None, **kwargs: Any
    ) -> dict[str, Any]:
        """Past its limit the network sees each row's latest tokens, as in nanoGPT's own `generate`."""
        mask = torch.ones_like(input_ids) if attention_mask is None else attention_mask
        if limit := self.config.max_input_length:
            mask = mask * (mask.flip(1).cumsum(1).flip(1) <= limit)
        return {"input_ids": input_ids, "attention_mask": mask, "logits_to_keep": 1}

    # BEGIN private names
    @classmethod
    def _supports_default_dynamic_cache(cls) -> bool:
        return False

    def _prepare_attention_mask_for_generation(self, inputs: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        """Without a mask nothing is padding. transformers would guess from the pad token, which may be BOS."""
        return inputs.new_ones(inputs.shape[:2], dtype=torch.long)

    # END private names
