# SPDX-License-Identifier: MIT
"""`tokenizer_config.json`, in both directions.

Each major version of transformers writes a config that the other misreads. So it is written out here, and the same
tokenizer saves the same bytes on every version.
"""

from collections.abc import Mapping
from typing import Any

from tokenizers import AddedToken
from transformers import PreTrainedTokenizerBase

from .bundle_files import json_bytes
from .bundle_parts import Added, Framing, Item, Table
from .bundle_template_call import stored_template

TEMPLATE_NAME = "chat_template.jinja"
ROLES = ("bos_token", "eos_token", "unk_token", "pad_token")
_STANDARD_ROLES = {*ROLES, "sep_token", "cls_token", "mask_token"}
_SWITCHES = ("add_bos_token", "add_eos_token", "padding_side", "truncation_side", "split_special_tokens")
# Arguments that say how to load, and config keys that are written afresh. Neither is kept as a setting.
_NOT_SETTINGS = {
    *("trust_remote_code", "code_revision", "use_auth_token", "use_fast", "resume_download", "config", "device_map"),
    *("dtype", "torch_dtype", "name_or_path", "is_local", "local_files_only", "backend", "tokenizer_class", "auto_map"),
    *("tokenizer_file", "chat_template", "extra_special_tokens", "model_specific_special_tokens", "model_max_length"),
}


def as_added(token: object, *, special: bool) -> Added:
    """A caller's token. With `special` it becomes a special one; without, it stays as it is."""
    if isinstance(token, str):
        return Added(token, normalized=not special, special=special)
    if not isinstance(token, AddedToken):
        raise TypeError(f"a token is a str or an AddedToken, not {type(token).__name__}.")
    is_special = special or token.special
    return Added(token.content, token.single_word, token.lstrip, token.rstrip, token.normalized, is_special)


def _from_config(token: object) -> Added:
    """A config gives a special token by its name alone, or any token with its fields."""
    if isinstance(token, dict):
        token = AddedToken(**{key: token[key] for key in Added._fields if key in token})
    return as_added(token, special=isinstance(token, str))


def _add_saved_tokens(table: Table, saved: Mapping[str, object]) -> None:
    for saved_id in sorted(saved, key=int):
        token = _from_config(saved[saved_id])
        table.add(token)
        if (found := table.ids.get(token.content)) != int(saved_id):
            raise ValueError(
                f"tokenizer_config.json gives {token.content!r} the id {saved_id}, but the vocabulary gives it "
                f"{found}; take both files from one tokenizer."
            )


def apply_config(config: Mapping[str, Any], table: Table) -> dict[str, object]:
    """Adds the config's tokens to the table. Gives the arguments for the installed transformers' own `__init__`."""
    arguments = dict(config)
    _add_saved_tokens(table, arguments.pop("added_tokens_decoder", None) or {})

    # Special tokens have a standard role, a role of the model's own, or none. `extra_special_tokens` is a dict of
    # the second kind in transformers 4, and a list of the third kind in transformers 5.
    own_roles = dict(arguments.pop("model_specific_special_tokens", None) or {})
    without_role = list(arguments.pop("additional_special_tokens", None) or ())
    extra = arguments.pop("extra_special_tokens", None) or ()
    if isinstance(extra, dict):
        own_roles |= extra
    else:
        without_role += extra
    known_roles = PreTrainedTokenizerBase.SPECIAL_TOKENS_ATTRIBUTES
    roles = {role: _from_config(arguments[role]) for role in known_roles if arguments.get(role)}
    with_role = [*roles.values(), *map(_from_config, own_roles.values())]

    declared = [*with_role, *map(_from_config, without_role)]
    for token in [token for token in declared if table.ids.get(token.content) not in table.added]:
        table.add(token._replace(special=True))

    is_transformers_4 = "additional_special_tokens" in known_roles
    arguments["extra_special_tokens" if is_transformers_4 else "model_specific_special_tokens"] = own_roles
    arguments |= {role: token.content for role, token in roles.items()}
    named = {token.content for token in with_role}
    arguments["additional_special_tokens"] = [name for name in table.special_names() if name not in named]
    arguments["clean_up_tokenization_spaces"] = False
    return arguments


def framing_of(config: Mapping[str, Any], table: Table, prefix: list[int], suffix: list[int]) -> Framing:
    """The config's `pair_template` goes with the frame that it was made for. With no frame, its type ids still hold."""
    pair: list[tuple[Item, int]] = [
        (name if name in ("$A", "$B") else table.ids[name], type_id)
        for name, type_id in config.get("pair_template") or ()
    ]
    items = [item for item, _ in pair]
    if not prefix and not suffix:
        pair = [(item, type_id) for item, type_id in pair if isinstance(item, str)]
    elif items[: len(prefix) + 1] != [*prefix, "$A"] or items[-len(suffix) - 1 :] != ["$B", *suffix]:
        pair = []
    trimming = config.get("offset_trimming")
    return Framing(pair, trims_offsets=bool(trimming), keeps_first_space=trimming == "but_first_space")


def _settings(tokenizer: PreTrainedTokenizerBase) -> dict[str, object]:
    """What the tokenizer was made with, unknown keys included, and its switches as they are now."""
    left_out = {*_NOT_SETTINGS, *tokenizer.SPECIAL_TOKENS_ATTRIBUTES}
    settings: dict[str, object] = {
        key: value
        for key, value in tokenizer.init_kwargs.items()
        if key not in left_out and isinstance(value, str | int | float | list | dict | None)
    }
    settings |= {key: getattr(tokenizer, key) for key in _SWITCHES}
    settings["model_input_names"] = list(tokenizer.model_input_names)
    if tokenizer.model_max_length < 1e20:  # transformers' "no limit" is a number that other JSON readers refuse.
        settings["model_max_length"] = tokenizer.model_max_length
    return settings


def config_files(
    tokenizer: PreTrainedTokenizerBase, table: Table, auto_name: str, *, has_stock_file: bool
) -> dict[str, bytes]:
    roles = {role: token for role, token in tokenizer.special_tokens_map.items() if isinstance(token, str)}
    without_role = [name for name in table.special_names() if name not in roles.values()]
    special_tokens = {**roles, "additional_special_tokens": without_role}

    config = _settings(tokenizer) | dict.fromkeys(ROLES) | special_tokens
    config["added_tokens_decoder"] = {str(i): token._asdict() for i, token in table.added.items()}
    if own_roles := {role: token for role, token in roles.items() if role not in _STANDARD_ROLES}:
        config["extra_special_tokens"] = own_roles
    own_name = tokenizer.config_class_name or auto_name.split(".")[1]
    # With these two keys a repo loads as our class with trust_remote_code, and as the stock class without.
    config["auto_map"] = {"AutoTokenizer": [auto_name, auto_name]}
    config["tokenizer_class"] = "PreTrainedTokenizerFast" if has_stock_file else own_name

    files, template = {}, stored_template(tokenizer.chat_template)
    if isinstance(template, str):
        files[TEMPLATE_NAME] = template.encode()
        config["chat_template"] = template  # for readers that look nowhere else. For all others the file wins.
    elif template:
        config["chat_template"] = [{"name": name, "template": text} for name, text in template.items()]
    return files | {"tokenizer_config.json": json_bytes(config), "special_tokens_map.json": json_bytes(special_tokens)}
