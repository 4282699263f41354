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
PROCESSOR_TEMPLATE = "chat_template.json"  # Only processors read it, and they prefer it to TEMPLATE.
PROCESSOR_CONFIG = "processor_config.json"
PROCESSOR_CONFIGS = (PROCESSOR_CONFIG, "preprocessor_config.json", "video_preprocessor_config.json")
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors"
TOKENIZER_CODE = "tokenizer_code"  # the folder of a user's own tokenizer, with its data
GGUF = "model.gguf"
MODULES = "modules.json"  # sentence-transformers' list of a model's parts

_LOADED_WEIGHTS = re.compile(r"model(-\d+-of-\d+)?\.safetensors|model\.safetensors\.index\.json")
_ANY_WEIGHTS = re.compile(r"[^/]+\.(safetensors|gguf|h5|msgpack|onnx)|(pytorch|adapter)_model[^/]*\.bin")
# Loaders look for these beside a model's weights, though no config names them.
_MODEL_SETTINGS = re.compile(
    r"(generation_config|(video_)?preprocessor_config|processor_config|chat_template|quantiz(e|ation)_config)\.json"
    r"|(config|adapter_config|modules|config_sentence_transformers|sentence_\w+_config|router_config)\.json"
    r"|custom_generate/[^/]+"
)
_TOKENIZER_FOLDERS = ("tokenizer/", f"{TOKENIZER_CODE}/", "additional_chat_templates/")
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


def holds_tensors(name: str) -> bool:
    """A large file, which is linked or taken on its hash wherever a copy or a download can be spared."""
    return name.endswith((".safetensors", ".gguf"))


def is_any_weights(name: str) -> bool:
    """Weights of any format, in any folder."""
    return is_weights(name) or bool(_ANY_WEIGHTS.fullmatch(name.rpartition("/")[2]))


def marks_model(name: str) -> bool:
    """Whether a file shows that its repo has a model. Weights in a subfolder may be only a trainer's checkpoint."""
    return name == MODULES or ("/" not in name and is_any_weights(name))


def is_model_setting(name: str) -> bool:
    return bool(_MODEL_SETTINGS.fullmatch(name))


def is_model_part(name: str) -> bool:
    """Whether a bundle's file belongs to its model. The model's code and licence do not count."""
    is_in_a_module = "/" in name and not name.startswith(_TOKENIZER_FOLDERS)
    return is_any_weights(name) or is_model_setting(name) or is_in_a_module


def is_vocabulary(name: str) -> bool:
    """Whether a bundle's file holds a part of the vocabulary, and not code, settings or the model."""
    is_setting = name in (MANIFEST, README, TOKENIZER_CONFIG, SPECIAL_TOKENS_MAP) or name.endswith((".py", ".jinja"))
    return not (is_setting or is_model_part(name))


def has_model(bundle: Collection[str]) -> bool:
    return any(map(is_weights, bundle)) or ADAPTER_CONFIG in bundle or MODULES in bundle


def rival_weights(bundle: Collection[str], names: Iterable[str]) -> list[str]:
    """Of a repo's files, those of another model that has the same place as the bundle's."""
    has_weights = any(map(is_loaded_weights, bundle))
    return [name for name in names if has_weights and name not in bundle and is_loaded_weights(name)]


def shadowing(bundle: Collection[str], names: Collection[str]) -> list[str]:
    """Of a repo's files, those outside the bundle that a reader might load in place of its own."""
    return [name for name in names if name not in bundle and _SHADOWING.fullmatch(name)] + rival_weights(bundle, names)
