"""Stands in for vLLM's default renderer, which every tokenizer but a bundle's still gets, unchanged."""

import logging
from pathlib import Path
from typing import Any

from vllm.config import VllmConfig
from vllm.renderers.hf import HfRenderer

_LOG = logging.getLogger(__name__)


def renderer_for(config: VllmConfig, tokenizer: Any) -> HfRenderer:
    if not getattr(tokenizer, "init_kwargs", {}).get("auto_map"):
        return HfRenderer(config, tokenizer)

    from vllm.tokenizers.hf import get_cached_tokenizer
    from vllm.tokenizers.registry import tokenizer_args_from_config

    from ..bundle.released import is_released, is_released_name
    from ..families import bundle_family, read_source
    from ..families.wrapped import has_own_code
    from ..files import sha256
    from .chats import BundleRenderer

    _, folder, *_ = tokenizer_args_from_config(config.model_config)  # For a repo, this is the download.
    if not bundle_family(Path(folder)):
        return HfRenderer(config, tokenizer)
    code = (path for path in sorted(Path(folder).glob("*.py")) if is_released_name(path.name))
    edited = [path.name for path in code if not is_released(path.name, sha256(path))]
    takes_own_tokenizer = bool(edited or has_own_code(Path(folder))) and config.model_config.trust_remote_code
    for name in edited:
        if name.startswith(("modeling_", "configuration_")) or not takes_own_tokenizer:
            _LOG.warning("%s of this bundle is edited or newer than tokenbundle, whose own code runs instead.", name)
    if not takes_own_tokenizer:
        # The stock class cannot keep a typed marker as text, nor can older code with every template.
        installed = read_source(folder).tokenizer
        installed.name_or_path, installed.truncation_side = tokenizer.name_or_path, tokenizer.truncation_side
        tokenizer = get_cached_tokenizer(installed)
    return BundleRenderer(config, tokenizer)
