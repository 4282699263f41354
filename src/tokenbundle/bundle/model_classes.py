"""The names of our classes in configs. Earlier releases used names that clash with transformers' own."""

from collections.abc import Mapping
from typing import Any

MODEL_TYPE = "nanochat_gpt"
AUTO_MAP = {
    "AutoConfig": "configuration_nanochat.NanoChatGPTConfig",
    "AutoModel": "modeling_nanochat.NanoChatGPTModel",
    "AutoModelForCausalLM": "modeling_nanochat.NanoChatGPTForCausalLM",
}
# `transformers serve` looks the first name up in transformers itself. vLLM takes the first that it knows.
ARCHITECTURES = ["AutoModelForCausalLM", "NanoChatGPTForCausalLM"]


def _earlier(name: str) -> str:
    return name.replace("NanoChatGPT", "NanoChat")


def with_present_names(config: Mapping[str, Any]) -> dict[str, Any]:
    """A copy of a config in which the earlier names of our classes are replaced. Any other name stays."""
    renamed = {**config}
    if config.get("tokenizer_class") == "CharacterTokenizer" and "auto_map" in config:
        renamed["tokenizer_class"] = "FixedCharacterTokenizer"
    if config.get("model_type") != MODEL_TYPE or not isinstance(auto_map := config.get("auto_map"), dict):
        return renamed
    ours = {auto: name for auto, name in AUTO_MAP.items() if auto_map.get(auto) == _earlier(name)}
    renamed["auto_map"] = auto_map | ours
    if "AutoModelForCausalLM" in ours and config.get("architectures") == [_earlier(ARCHITECTURES[-1])]:
        renamed["architectures"] = ARCHITECTURES
    return renamed
