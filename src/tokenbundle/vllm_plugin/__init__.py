"""Teaches vLLM nanochat's network, and any bundle's chats. vLLM calls `register` through its entry point."""

import logging

from ..bundle.model_classes import ARCHITECTURES, MODEL_TYPE

_VLLM_RENDERER = ("vllm.renderers.hf", "HfRenderer")


def register() -> None:
    """Runs in each of vLLM's processes, whatever model is served. So it must load little, and never fail."""
    try:
        from vllm import ModelRegistry
        from vllm.renderers.registry import RENDERER_REGISTRY
        from vllm.transformers_utils.config import _CONFIG_REGISTRY

        renderers = RENDERER_REGISTRY.renderers
    except (ImportError, AttributeError) as error:
        logging.getLogger(__name__).warning("tokenbundle cannot serve bundles with this vLLM (%s); use 0.32.", error)
        return
    from ..remote.configuration_nanochat import NanoChatGPTConfig

    # With a config class of its own, vLLM needs no trust flag, and an older bundle gets the present architectures.
    _CONFIG_REGISTRY[MODEL_TYPE] = NanoChatGPTConfig
    ModelRegistry.register_model(ARCHITECTURES[-1], f"{__name__}.model:NanoChatGPTForCausalLM")
    if renderers.get("hf") == _VLLM_RENDERER:
        renderers["hf"] = (f"{__name__}.choosing", "renderer_for")
