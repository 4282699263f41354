"""Loading and saving a bundle.

transformers' own methods leave data files behind, and each major version writes a config that the other misreads. So
both directions are written out here, and the same tokenizer saves the same bytes on every version.
"""

import json
import os
import re
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase
from transformers.utils import cached_file

MAX_FILE_BYTES = 64 << 20
ROLES = ("bos_token", "eos_token", "unk_token", "pad_token")
HUB_OPTIONS = ("cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token")
# Arguments that say how to load, and config keys that are written afresh. Neither is kept as a setting.
NOT_SETTINGS = {
    *("trust_remote_code", "code_revision", "use_auth_token", "use_fast", "resume_download", "config", "device_map"),
    *("dtype", "torch_dtype", "name_or_path", "is_local", "local_files_only", "backend", "tokenizer_class", "auto_map"),
    *("tokenizer_file", "chat_template", "extra_special_tokens", "model_specific_special_tokens", "model_max_length"),
}


def read_bytes(path: str | os.PathLike[str]) -> bytes:
    with open(path, "rb") as file:
        data = file.read(MAX_FILE_BYTES + 1)
    if len(data) > MAX_FILE_BYTES:
        raise ValueError(f"{path}: over the limit of {MAX_FILE_BYTES >> 20} MB for a tokenizer file; check the path.")
    if data.startswith(b"version https://git-lfs"):
        raise ValueError(f"{path}: this is a Git LFS pointer, not the file itself; run `git lfs pull`.")
    return data


def parse_json(data: bytes, path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        found = json.loads(data)
    except (ValueError, RecursionError) as error:
        place = f" line {error.lineno}" if isinstance(error, json.JSONDecodeError) else ""
        raise ValueError(f"{path}{place}: not valid JSON ({error}); copy the file again from its source.") from error
    if not isinstance(found, dict):
        raise ValueError(f"{path}: not a JSON object; copy the file again from its source.")
    return found


def json_bytes(data: Any) -> bytes:
    return (json.dumps(data, indent=2, sort_keys=True, ensure_ascii=False) + "\n").encode()


class BundleFiles(PreTrainedTokenizerBase):
    """A family sets `auto_name` and `vocab_files_names`, and gives its files from `_state_files`."""

    auto_name: str  # "module.Class", for auto_map

    def _state_files(self) -> dict[str, bytes]:
        raise NotImplementedError

    def _family_settings(self) -> dict[str, Any]:
        return {}

    @classmethod
    def _find_state(cls, find: Callable[[str], str | None]) -> dict[str, str | None]:
        """The constructor's file arguments. `find` gives the local path of a file in the repo, if it has one."""
        return {argument: find(name) for argument, name in cls.vocab_files_names.items()}

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: Any, *init_inputs: Any, **kwargs: Any) -> Any:
        repo = os.fspath(pretrained_model_name_or_path)
        hub = {key: value for key in (*HUB_OPTIONS, "_commit_hash") if (value := kwargs.pop(key, None)) is not None}
        overrides = {key: value for key, value in kwargs.items() if not key.startswith("_")}
        if os.path.isfile(repo):
            return cls(repo, *init_inputs, **overrides)

        def find(name: str) -> str | None:
            return cached_file(repo, name, _raise_exceptions_for_missing_entries=False, **hub)

        config = parse_json(read_bytes(path), path) if (path := find("tokenizer_config.json")) else {}
        if path := find("chat_template.jinja"):
            config["chat_template"] = Path(path).read_text("utf-8-sig")
        files = cls._find_state(find)
        if missing := [cls.vocab_files_names[key] for key, path in files.items() if not (path or overrides.get(key))]:
            raise FileNotFoundError(f"{repo}: there is no {' and no '.join(missing)}; {cls.__name__} needs it.")
        config.pop("tokenizer_file", None)
        return cls(*init_inputs, **{**config, **files, **overrides, "name_or_path": repo})

    def _bundle_files(self) -> dict[str, bytes]:
        files = self._state_files()
        code, entry = Path(__file__).parent, self.auto_name.split(".")[0]
        siblings = re.findall(r"^ *from \.(\w+) import", (code / f"{entry}.py").read_text("utf-8"), re.MULTILINE)
        files |= {f"{name}.py": (code / f"{name}.py").read_bytes() for name in (entry, *siblings)}

        named = {key: token for key, token in self.special_tokens_map.items() if isinstance(token, str)}
        further = {"additional_special_tokens": [name for name in self._special_names() if name not in named.values()]}
        config = {
            key: value
            for key, value in self.init_kwargs.items()
            if key not in NOT_SETTINGS
            and key not in self.SPECIAL_TOKENS_ATTRIBUTES
            and isinstance(value, str | int | float | list | dict | None)
        }
        config |= dict.fromkeys(ROLES) | named | further | self._family_settings()
        for key in ("add_bos_token", "add_eos_token", "padding_side", "truncation_side", "split_special_tokens"):
            config[key] = getattr(self, key)
        config["model_input_names"] = list(self.model_input_names)
        config["added_tokens_decoder"] = {str(i): token.__getstate__() for i, token in self._added.items()}
        if self.model_max_length < 1e20:  # transformers' "no limit" is a number that other JSON readers refuse.
            config["model_max_length"] = self.model_max_length
        if own_roles := {key: named[key] for key in named.keys() - {*ROLES, "sep_token", "cls_token", "mask_token"}}:
            config["extra_special_tokens"] = own_roles
        # With these two keys a repo loads as this class with trust_remote_code, and as the stock class without.
        config["auto_map"] = {"AutoTokenizer": [self.auto_name, self.auto_name]}
        stock = "tokenizer.json" in files
        config["tokenizer_class"] = "PreTrainedTokenizerFast" if stock else self.auto_name.split(".")[1]
        if isinstance(self.chat_template, str):
            files["chat_template.jinja"] = self.chat_template.encode()
        elif self.chat_template:
            config["chat_template"] = [{"name": name, "template": text} for name, text in self.chat_template.items()]
        return files | {
            "tokenizer_config.json": json_bytes(config),
            "special_tokens_map.json": json_bytes(named | further),
        }

    def save_pretrained(
        self,
        save_directory: str | os.PathLike[str],
        legacy_format: bool | None = None,
        filename_prefix: str | None = None,
        push_to_hub: bool = False,
        **kwargs: Any,
    ) -> tuple[str, ...]:
        """Writes the state, the configs and the code: all that `AutoTokenizer` needs."""
        if filename_prefix:
            raise ValueError("a bundle's file names are fixed; save into another folder instead of filename_prefix.")
        files = {Path(save_directory, name): data for name, data in self._bundle_files().items()}
        written = {}
        try:
            for path, data in files.items():
                path.parent.mkdir(parents=True, exist_ok=True)
                written[path] = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
                written[path].write_bytes(data)
            for path, temporary in written.items():
                temporary.replace(path)
        finally:
            for temporary in written.values():
                temporary.unlink(missing_ok=True)
        if (template := Path(save_directory, "chat_template.jinja")) not in files:
            template.unlink(missing_ok=True)  # One from an earlier save would be loaded in place of the config's.
        if push_to_hub:
            options = {key: kwargs[key] for key in ("commit_message", "private", "token") if key in kwargs}
            self.push_to_hub(kwargs.get("repo_id", Path(save_directory).name), **options)
        return tuple(map(str, files))
