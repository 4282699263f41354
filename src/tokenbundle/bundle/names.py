"""The files of a repo that have a meaning by their names."""

import re
from collections.abc import Collection, Iterable

MANIFEST = "tokenbundle.json"
README = "README.md"
CONFIG = "config.json"
GENERATION_CONFIG = "generation_config.json"
TOKENIZER_CONFIG = "tokenizer_config.json"
SPECIAL_TOKENS_MAP = "special_tokens_map.json"
ADDED_TOKENS = "added_tokens.json"
STOCK_FILE = "tokenizer.json"
TEMPLATE = "chat_template.jinja"

_LOADED_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors|model\.safetensors\.index\.json")
_ANY_WEIGHTS = re.compile(r"[^/]+\.(safetensors|gguf|h5|msgpack|onnx)|(pytorch|adapter)_model[^/]*\.bin")
# transformers reads these when they are there, whatever else a repo holds.
_SHADOWING = re.compile(
    r"tokenizer\.json|tokenizer\.model|tekken\.json|added_tokens\.json|chat_template\.(jinja|json)|adapter_config\.json"
    r"|(additional_chat_templates|custom_generate)/.*"
)


def is_inside(name: str) -> bool:
    """Whether a name that was read from a file stays in its folder, and out of `.git`."""
    is_plain = name.isprintable() and not re.search(r"[\\:]", name)
    return is_plain and all(0 < len(part.encode()) < 256 and part[0] != "." for part in name.split("/"))


def may_be_in_a_repo(name: str) -> bool:
    """As `is_inside`, but hidden names such as `.gitattributes` will do."""
    parts = name.lower().split("/")
    is_reserved = any(part.rstrip(". ") in ("", ".git", ".tokenbundle") for part in parts)
    return not is_reserved and is_inside(re.sub(r"(^|/)\.", r"\1_", name))


def is_weights(name: str) -> bool:
    """Weights of the kind that a bundle holds."""
    return "/" not in name and name.startswith("model") and name.endswith((".safetensors", ".safetensors.index.json"))


def is_loaded_weights(name: str) -> bool:
    """Weights that transformers loads when it is not asked for a variant."""
    return bool(_LOADED_WEIGHTS.fullmatch(name))


def is_any_weights(name: str) -> bool:
    return is_weights(name) or bool(_ANY_WEIGHTS.fullmatch(name))


def rival_weights(bundle: Collection[str], names: Iterable[str]) -> list[str]:
    """Of a repo's files, those of another model that has the same place as the bundle's."""
    has_model = any(map(is_loaded_weights, bundle))
    return [name for name in names if has_model and name not in bundle and is_loaded_weights(name)]


def shadowing(bundle: Collection[str], names: Collection[str]) -> list[str]:
    """Of a repo's files, those outside the bundle that a reader might load in place of its own."""
    return [name for name in names if name not in bundle and _SHADOWING.fullmatch(name)] + rival_weights(bundle, names)
