"""What a folder's configs say of its tokenizer, as arguments for one of our classes."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..bundle.names import ADDED_TOKENS, SPECIAL_TOKENS_MAP, STOCK_FILE, TEMPLATE, TOKENIZER_CONFIG
from ..errors import BundleError
from ..files import read_json
from .basics import MAX_IDS, Added, read_bytes
from .template_file import template_text

ROLES = ("bos_token", "eos_token", "unk_token", "pad_token", "sep_token", "cls_token", "mask_token")
NAMED_TEMPLATES = "additional_chat_templates"
FILES = (TOKENIZER_CONFIG, SPECIAL_TOKENS_MAP, ADDED_TOKENS, STOCK_FILE, TEMPLATE)
# Keys that tell one of transformers' classes how to build itself, or where its files were. All others are carried over.
_OF_THE_CLASS = re.compile(
    r".*_files?|init_inputs|vocab|merges|tokenizer_class|auto_map|backend|name_or_path|is_local|local_files_only"
    r"|use_fast|from_slow|legacy|errors|extra_ids|sp_model_kwargs|add_prefix_space|trim_offsets|do_lower_case"
    r"|keep_accents|remove_space|strip_accents|spaces_between_special_tokens|use_default_system_prompt"
    r"|fix_mistral_regex|tokenizer_object|max_len|tokenizer_padding"
)
# transformers saves these keys after a call with truncation or padding.
LEFT_BY_A_CALL = ("max_length", "stride", "truncation_strategy", "pad_to_multiple_of", "pad_token_type_id")


def file_names(folder: Path) -> list[str]:
    """The files of a folder that hold settings."""
    templates = [f"{NAMED_TEMPLATES}/{path.name}" for path in sorted(folder.glob(f"{NAMED_TEMPLATES}/*.jinja"))]
    return [name for name in (*FILES, *templates) if (folder / name).is_file()]


def json_in(folder: Path, name: str) -> dict[str, Any]:
    return read_json(folder / name) if (folder / name).is_file() else {}


def mapped_classes(config: Mapping[str, Any]) -> list[str]:
    """The tokenizer classes in a config's `auto_map`, in any of its spellings. A fast class comes last."""
    auto_map = config.get("auto_map")
    names = auto_map.get("AutoTokenizer") if isinstance(auto_map, dict) else auto_map
    return list(dict.fromkeys(str(name) for name in (names if isinstance(names, list) else [names]) if name))


def own_code(folder: Path) -> str | None:
    """The class that the `auto_map` of a folder's tokenizer config names."""
    return next(reversed(mapped_classes(json_in(folder, TOKENIZER_CONFIG))), None)


def carried(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if not (_OF_THE_CLASS.fullmatch(key) or key in LEFT_BY_A_CALL)}


def content_of(token: object) -> object:
    return token.get("content") if isinstance(token, dict) else token


def check_markers(folder: Path) -> None:
    """transformers would take a marker with no text for the unknown token, and look that one up without end."""
    for file in (TOKENIZER_CONFIG, SPECIAL_TOKENS_MAP):
        config = json_in(folder, file)
        for role in ROLES:
            if config.get(role) and not content_of(config[role]):
                raise BundleError(
                    f"its {role} has no 'content'", "name a token, or set it to null.", place=folder / file
                )


def as_decoder(added: Mapping[int, Added]) -> dict[str, Any]:
    return {str(i): token._asdict() for i, token in sorted(added.items())}


def added_in(config: Mapping[str, Any]) -> dict[int, Added]:
    return {int(key): _added(token) for key, token in (config.get("added_tokens_decoder") or {}).items()}


def added_of(description: Mapping[str, Any]) -> dict[int, Added]:
    """The added tokens of a `tokenizer.json`."""
    return {token["id"]: _added(token) for token in description.get("added_tokens") or ()}


def _added(token: Mapping[str, Any]) -> Added:
    """A field that is left out has the default of `tokenizers.AddedToken`."""
    special = bool(token.get("special"))
    flags = {name: bool(token.get(name)) for name in ("single_word", "lstrip", "rstrip")}
    return Added(token["content"], **flags, normalized=bool(token.get("normalized", not special)), special=special)


def special_names(config: Mapping[str, Any]) -> set[object]:
    extra = config.get("extra_special_tokens") or ()
    tokens = [*map(config.get, ROLES), *(config.get("additional_special_tokens") or ())]
    return set(map(content_of, [*tokens, *(extra.values() if isinstance(extra, dict) else extra)]))


def listed_tokens(folder: Path) -> Iterator[tuple[str, int, Added]]:
    """Each file that lists an added token, with the id and the token. The file whose flags win comes last."""
    config = json_in(folder, TOKENIZER_CONFIG)
    special = special_names(config) | special_names(json_in(folder, SPECIAL_TOKENS_MAP))
    named = ({"id": i, "content": name} for name, i in json_in(folder, ADDED_TOKENS).items())
    decoded = ({"id": int(key), **token} for key, token in (config.get("added_tokens_decoder") or {}).items())
    in_file = json_in(folder, STOCK_FILE).get("added_tokens") or ()
    for file, tokens in ((ADDED_TOKENS, named), (STOCK_FILE, in_file), (TOKENIZER_CONFIG, decoded)):
        for token in tokens:
            i, name = token.get("id"), token.get("content")
            if type(i) is not int or not 0 <= i < MAX_IDS or not isinstance(name, str):
                raise BundleError(
                    f"{str(name)[:60]!r} needs an id below {MAX_IDS:,}", "mend the file.", place=folder / file
                )
            yield file, i, _added(token | {"special": True} if name in special else token)


def declared(folder: Path) -> dict[str, Any]:
    """The added tokens wherever they are listed, the markers, the template and the other settings."""
    config = carried(json_in(folder, TOKENIZER_CONFIG))
    for key, value in json_in(folder, SPECIAL_TOKENS_MAP).items():
        config[key] = config.get(key) or value
    added: dict[int, Added] = {}
    places: dict[int | str, tuple[str, int, str]] = {}  # by id and by name
    for file, i, token in listed_tokens(folder):
        for entry in (i, token.content):
            other_file, other_id, other = places.setdefault(entry, (file, i, token.content))
            if (other_id, other) != (i, token.content):
                raise BundleError(
                    f"it gives {token.content!r} the id {i}, but {other_file} gives {other!r} the id {other_id}",
                    "delete the entry that training did not use.",
                    place=folder / file,
                )
        added[i] = token
    if added:
        config["added_tokens_decoder"] = as_decoder(added)
    return config | _templates(folder)


def _templates(folder: Path) -> dict[str, Any]:
    templates = {
        "default" if name == TEMPLATE else Path(name).stem: template_text(read_bytes(folder / name), folder / name)
        for name in file_names(folder)
        if name.endswith(".jinja")
    }
    return {"chat_template": templates["default"] if list(templates) == ["default"] else templates} if templates else {}


def of_bundle(folder: Path) -> dict[str, Any]:
    """The arguments that `from_pretrained` would give one of our classes, but for its files. A BOM does no harm."""
    config = {key: value for key, value in json_in(folder, TOKENIZER_CONFIG).items() if not key.endswith("_file")}
    return config | _templates(folder) | {"name_or_path": str(folder)}


def check_carried(tokenizer: Any, config: Mapping[str, Any], place: Path) -> None:
    """Refuses an added token that our class has skipped because its name, such as `Ġ`, spells other bytes."""
    found = tokenizer.get_added_vocab()
    for i, token in added_in(config).items():
        if found.get(token.content) != i and tokenizer.encode(token.content, add_special_tokens=False)[-1:] != [i]:
            cause = f"its added token {token.content!r} cannot be carried over, since that name spells other text"
            raise BundleError(f"{cause} in the vocabulary", "take it out of the configs.", place=place)
