"""The ids and the sizes that a bundle's configs name."""

import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from ..bundle.names import ADDED_TOKENS, MANIFEST, STOCK_FILE, TOKENIZER_CONFIG
from ..files import file_names, read_json, write_json

ID_MAP = "id_map.json"
_NOT_CONFIGS = re.compile(rf"{MANIFEST}|{STOCK_FILE}|{ID_MAP}|vocab\.json|tokenizer/.*|.*\.index\.json")
# Every whole number below such a key is an id.
_ID_KEY = re.compile(
    r"(.*_)?(token_ids?|token_index|suppress_tokens)|(bad|force)_words_ids|(lang|task)_to_id"
    r"|(bos|eos|pad|unk|mask)_(index|id)|(blank|padding)_idx|compatibility_reserved_ids"
)
_SIZE_KEY = re.compile(r"((padded|unpadded|true|decoder|encoder|src|tgt|text)_)?vocab_size|n_vocab|embedding_size")
Change = Callable[[int], int]


def _ids_changed(value: Any, change: Change) -> Any:
    if isinstance(value, dict):
        return {key: _ids_changed(each, change) for key, each in value.items()}
    if isinstance(value, list):
        return [_ids_changed(each, change) for each in value]
    return change(value) if type(value) is int and value >= 0 else value


def _changed(config: Any, new_id: Change, new_size: Change) -> Any:
    if not isinstance(config, dict):
        return config
    result: dict[str, Any] = {}
    for key, value in config.items():
        if key == "added_tokens_decoder" and value:
            result[key] = {str(new_id(int(i))): token for i, token in value.items()}
        elif key == "forced_decoder_ids" and value:
            result[key] = [[position, _ids_changed(i, new_id)] for position, i in value]
        elif key == "sequence_bias" and isinstance(value, list):
            result[key] = [[_ids_changed(ids, new_id), bias] for ids, bias in value]
        elif _ID_KEY.fullmatch(key):
            result[key] = _ids_changed(value, new_id)
        elif _SIZE_KEY.fullmatch(key) and type(value) is int:
            result[key] = new_size(value)
        else:
            result[key] = _changed(value, new_id, new_size)
    return result


def _configs(folder: Path) -> dict[str, dict[str, Any]]:
    names = [name for name in file_names(folder) if name.endswith("config.json") or "/" not in name]
    names = [name for name in names if name.endswith(".json") and not _NOT_CONFIGS.fullmatch(name)]
    return {name: read_json(folder / name) for name in names if (folder / name).read_bytes().lstrip()[:1] == b"{"}


def _file_changed(name: str, config: dict[str, Any], new_id: Change, new_size: Change) -> dict[str, Any]:
    return _ids_changed(config, new_id) if name == ADDED_TOKENS else _changed(config, new_id, new_size)


def named_ids(folder: Path) -> dict[int, str]:
    """Each id that a config names, with that config."""
    found: dict[int, str] = {}

    def note(name: str, i: int) -> int:
        found[i] = name
        return i

    for name, config in _configs(folder).items():
        _file_changed(name, config, partial(note, name), int)
    return found


def drop_stages(folder: Path) -> None:
    """A curriculum records the first and the last id of each stage, which a trim may remove."""
    if (config := read_json(folder / TOKENIZER_CONFIG)).pop("stages", None):
        write_json(folder / TOKENIZER_CONFIG, config)


def rewrite_configs(folder: Path, new_id: Change, new_size: Change) -> None:
    for name, config in _configs(folder).items():
        if (changed := _file_changed(name, config, new_id, new_size)) != config:
            write_json(folder / name, changed)
