# SPDX-License-Identifier: MIT
"""What our tokenizers add to transformers' own classes, which do the padding, the truncation and the tensors.

`FastBundleTokenizer` is for a family whose ids `tokenizer.json` gives exactly, and `PythonBundleTokenizer` for any
other. Both save a bundle that transformers 4 and 5 can read, and both use tokenbundle's engine where it is installed.
"""

import base64
import codecs
import functools
import importlib
import inspect
import json
import logging
import os
import re
import tempfile
import threading
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, processors
from transformers import BatchEncoding, PreTrainedTokenizer, PreTrainedTokenizerBase, PreTrainedTokenizerFast
from transformers.dynamic_module_utils import get_class_from_dynamic_module

package: Any
try:
    from tokenbundle import HookV1 as package
except ImportError:
    package = None

FilePath = str | os.PathLike[str]
Span = tuple[int, int]  # the start and end of some characters in a text
Layout = list[tuple[int | str, int]]  # the markers' ids around "$A" and "$B", each with its type id

ROLES = ("bos_token", "eos_token", "unk_token", "pad_token")
_USUAL_INPUTS = ["input_ids", "attention_mask"]
RANKS = "tokenizer/ranks.tiktoken"
TEMPLATE_CODE = "bundle_template.apply_guarded_template"
# GPT-2's way to spell any bytes as printable text: the 68 that are not printable move up to U+0100.
_MOVED = [*range(33), *range(127, 161), 173]
ALPHABET = "".join(chr(256 + _MOVED.index(byte) if byte in _MOVED else byte) for byte in range(256))
_BYTE_OF_CHARACTER = {ord(char): byte for byte, char in enumerate(ALPHABET)}

_TOKEN_FIELDS = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")
_STANDARD_ROLES = PreTrainedTokenizerBase.SPECIAL_TOKENS_ATTRIBUTES
_NO_PAIRS = "this tokenizer takes no text pair; use apply_chat_template, or join the two texts."
_MARKER_SWITCHES = ("add_bos_token", "add_eos_token")
_SWITCHES = ("padding_side", "truncation_side", "split_special_tokens", "model_input_names")
# Keys of a saved config that describe one load or one call, or that only one major version understands.
_NOT_SETTINGS = re.compile(r".*_file|backend|is_local|local_files_only|use_fast|(extra|model_specific)_special_tokens")


def unspell(spelling: str) -> bytes:
    return codecs.charmap_encode(spelling, "strict", _BYTE_OF_CHARACTER)[0]


def json_bytes(data: object) -> bytes:
    return (json.dumps(data, indent=2, sort_keys=True, ensure_ascii=False) + "\n").encode()


def read_state(data: bytes, name: str) -> dict[str, Any]:
    state = json.loads(data)
    if state["format_version"] > 1:
        raise ValueError(f"{name}: format {state['format_version']} is newer than this code; upgrade tokenbundle.")
    return state


def refuse_surrogates(text: str) -> str:
    try:
        str.encode(text)
    except UnicodeEncodeError as error:
        raise ValueError(f"the text has a lone surrogate, {text[error.start]!a}, at position {error.start}.") from None
    return text


def replace_surrogates(text: str) -> str:
    """As in tiktoken: a pair of surrogates is its character, and a lone one is U+FFFD."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def checked_ids(ids: Any, size: int | None = None) -> list[int]:
    """One id, or a list, array or tensor of them, as a list of ints. With a `size`, each must be below it."""
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    ids = list(ids) if isinstance(ids, (list, Iterable)) else [ids]
    if set(map(type, ids)) <= {int} and min(ids, default=0) >= 0 and (size is None or max(ids, default=0) < size):
        return ids
    ids = [value.tolist() if hasattr(value, "tolist") else value for value in ids]
    for position, value in enumerate(ids):
        if type(value) is not int or value < 0 or (size is not None and value >= size):
            raise ValueError(f"{value!r} at position {position} is not an id of this vocabulary.")
    return ids


def _each_text(change: Callable[[str], str], texts: Any) -> Any:
    """Applies a change to one text, or to those in a batch of texts, pairs or words."""
    if isinstance(texts, str):
        return change(texts)
    return type(texts)([_each_text(change, text) for text in texts]) if isinstance(texts, (list, tuple)) else texts


def added_token(token: Any) -> Any:
    """A config gives a token by its name, or as a dict of its fields."""
    return AddedToken(**{key: token[key] for key in _TOKEN_FIELDS if key in token}) if type(token) is dict else token


def _without_markers(data: Any, key: object = None) -> Any:
    """A copy of a chat's data in which no text could spell a control token, or a part of one."""
    if isinstance(data, str):
        return data if key in ("role", "type") and data.isidentifier() else re.sub(r"\S", "x", data)
    if isinstance(data, Mapping):
        return {_without_markers(name, "type"): _without_markers(item, name) for name, item in data.items()}
    return [_without_markers(item) for item in data] if isinstance(data, list | tuple) else data


class Derived(dict[object, Any]):
    """A tokenizer's cache. It pickles as empty, since `datasets` keys its own cache by the tokenizer's pickle."""

    def __init__(self) -> None:
        self.locks: dict[int, Any] = {}  # by process, since a fork would otherwise inherit a lock that is held
        self.accelerator = package.Accelerator() if package else None

    def __reduce__(self) -> tuple[object, ...]:
        return Derived, ()


class TokenizerExtras(PreTrainedTokenizerBase):
    """The engine, guarded chats and the methods that transformers lacks. By default they use a `tokenizers` backend."""

    derived: Derived
    template_code: Callable[..., Any] | None = None  # `apply_guarded_template`, if the bundle has its files
    takes_pairs = True
    mend_text = staticmethod(refuse_surrogates)  # for a text that the backend refuses

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "deprecation_warnings": {}}

    @property
    def engine(self) -> str:
        """Either "native" or "portable". Both give the same ids."""
        return self.derived.accelerator.engine(self) if self.derived.accelerator else "portable"

    @functools.wraps(PreTrainedTokenizerBase.__call__, assigned=())  # copies the stock signature
    def __call__(self, *args: object, **kwargs: object) -> Any:
        accelerator, stock = self.derived.accelerator, super().__call__
        if not accelerator and self.model_input_names == _USUAL_INPUTS and (found := self._encode_short(args, kwargs)):
            return BatchEncoding({"input_ids": found.ids, "attention_mask": found.attention_mask}, found)
        return accelerator.call(self, stock, args, kwargs) if accelerator else stock(*args, **kwargs)

    @functools.wraps(PreTrainedTokenizerBase.encode, assigned=())
    def encode(self, *args: object, **kwargs: object) -> Any:
        accelerator, stock = self.derived.accelerator, super().encode
        if not accelerator and (found := self._encode_short(args, kwargs)):
            return found.ids
        return accelerator.encode(self, stock, args, kwargs) if accelerator else stock(*args, **kwargs)

    def _encode_short(self, args: Sequence[Any], options: Mapping[str, object]) -> Any:
        """Gives one short text straight to the backend. Our lock would add a fifth to transformers' time for it."""
        is_short = len(args) == 1 and type(args[0]) is str and len(args[0]) < 500
        is_our_class = type(self).__module__.endswith(self.auto_name.partition(".")[0])  # A subclass may change ids.
        if not (is_short and is_our_class and self.is_fast and options.keys() <= {"add_special_tokens"}):
            return None
        backend = self.backend_tokenizer
        with self._lock():
            if backend.padding or backend.truncation or backend.encode_special_tokens != self.split_special_tokens:
                return None
            found = backend.encode(self.prepare_text(self.mend_text(args[0])), **options)
        return found if len(found) <= self.model_max_length else None  # transformers warns of a longer one.

    def add_tokens(self, new_tokens: object, special_tokens: bool = False) -> int:
        try:
            with self._lock():
                return super().add_tokens(new_tokens, special_tokens)
        finally:
            self.derived.clear()

    def _lock(self) -> Any:
        return self.derived.locks.setdefault(os.getpid(), threading.RLock())

    def encode_ordinary(self, text: str) -> list[int]:
        """The ids of the text as the vocabulary alone gives them: no token is added or recognised."""
        ids = self.derived.accelerator and self.derived.accelerator.encode_ordinary(self, text)
        return self.encode_whole(self.prepare_text(self.mend_text(text))) if ids is None else ids

    def prepare_text(self, text: str) -> str:
        return text

    def encode_whole(self, text: str) -> list[int]:
        backend = self.backend_tokenizer
        bare = Tokenizer(backend.model)
        bare.normalizer, bare.pre_tokenizer = backend.normalizer, backend.pre_tokenizer
        return bare.encode(text).ids

    def encode_arrays(self, texts: Iterable[str], num_threads: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """`(ids, offsets)`, with no control token added or recognised: text i has `ids[offsets[i]:offsets[i + 1]]`."""
        if isinstance(texts, str):
            raise TypeError("texts must be a list of str; for one text, pass [text].")
        texts = list(texts)
        if num_threads < 0 or not all(issubclass(kind, str) for kind in set(map(type, texts))):
            raise ValueError("each text must be a str, and num_threads a count, or 0 to let the engine choose.")
        if arrays := self.derived.accelerator and self.derived.accelerator.encode_arrays(self, texts, num_threads):
            return arrays
        options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
        rows = self(texts, **options)["input_ids"] if texts else []
        return np.fromiter(chain.from_iterable(rows), np.uint32), np.cumsum([0, *map(len, rows)])

    @property
    def table(self) -> SimpleNamespace:
        """For grammar engines: `table.decoded(True)` has the bytes of each id, and none for control tokens."""
        return SimpleNamespace(decoded=lambda skip_special_tokens: list(self.token_data(skip_special_tokens)))

    def token_data(self, skip_special_tokens: bool) -> list[bytes]:
        """The bytes that each id decodes to. An id that is not used has none."""
        key = ("token data", skip_special_tokens)
        if key not in self.derived or (self.is_fast and self.backend_tokenizer.id_to_token(len(self.derived[key]))):
            data, added = self._vocabulary_data(), self.added_tokens_decoder
            for i, token in added.items():
                if token.special or i not in data:
                    data[i] = b"" if token.special and skip_special_tokens else token.content.encode()
            self.derived[key] = [data.get(i, b"") for i in range(max(data) + 1)]
        return self.derived[key]

    def _vocabulary_data(self) -> dict[int, bytes]:
        if not isinstance(self.backend_tokenizer.decoder, decoders.ByteLevel):
            raise ValueError("the tokens of this vocabulary do not stand for fixed bytes; use decode.")
        vocab = self.backend_tokenizer.get_vocab(with_added_tokens=False)
        return {i: unspell(name) for name, i in vocab.items() if not name.strip(ALPHABET)}

    def token_bytes(self) -> list[int]:
        """For each id, the bytes of text that it stands for: 0 for control tokens. Bits per byte divides by these."""
        return list(map(len, self.token_data(True)))

    def stream_decoder(self, *, skip_special_tokens: bool = False) -> Any:
        if not package:
            raise NotImplementedError("stream_decoder needs the tokenbundle package; install it.")
        return package.stream_decoder(self, skip_special_tokens)

    @functools.wraps(PreTrainedTokenizerBase.apply_chat_template, assigned=())
    def apply_chat_template(self, *args: object, **kwargs: object) -> Any:
        """As in transformers, but a typed marker stays text, and a mask needs no tags in the template."""
        bound = inspect.signature(super().apply_chat_template).bind(*args, **kwargs)
        bound.apply_defaults()  # They differ between the versions of transformers.
        return self._chat(bound.arguments.pop("kwargs") | bound.arguments)

    def _chat(self, call: dict[str, Any]) -> Any:
        if guarded := self.template_code or (package and package.template_code()):
            return guarded(self, call)
        stock, remedy = super().apply_chat_template, "install tokenbundle, or pack the template with --chat-template."
        if call.pop("sanitize_control_tokens", None) is not False and call["tokenize"]:
            fixed = {"chat_template": call["chat_template"], "tokenize": False, "return_assistant_tokens_mask": False}
            fixed |= {"return_dict": False, "continue_final_message": False}
            typed, blank = (stock(**each | fixed) for each in (call, _without_markers(call)))
            if self._control_tokens_in(typed) - self._control_tokens_in(blank):
                raise ValueError(f"a message spells a control token, and this bundle cannot keep it text; {remedy}")
        template = self.get_chat_template(call["chat_template"], call["tools"])
        tags_suffice = self.is_fast and re.search(r"{%-?\s*generation", template)
        if call["return_assistant_tokens_mask"] and (not tags_suffice or re.search("'weight': (0|False)", repr(call))):
            raise ValueError(f"this bundle lacks the code that finds the assistant's turns; {remedy}")
        return stock(**call)

    def _control_tokens_in(self, texts: str | list[str]) -> Counter[int]:
        ids = self.encode("".join(texts), add_special_tokens=False, split_special_tokens=False, verbose=False)
        special = {i for i, token in self.added_tokens_decoder.items() if token.special}
        return Counter(filter(special.__contains__, ids))

    # BEGIN private names. Every private name of transformers that this file uses is between here and END.

    def _encode_plus(self, text: Any, text_pair: Any = None, *args: object, **options: Any) -> Any:
        return self._encode_safely(super()._encode_plus, (text, text_pair), args, options)

    def _batch_encode_plus(self, batch_text_or_text_pairs: Any, *args: object, **options: Any) -> Any:
        """Only transformers 4 calls this. In 5, batches go to `_encode_plus`."""
        return self._encode_safely(super()._batch_encode_plus, (batch_text_or_text_pairs,), args, options)

    @classmethod
    def _from_pretrained(cls, files: dict[str, Any], *args: object, **kwargs: object) -> Any:
        """transformers 5 would drop `add_bos_token` and `add_eos_token` from the config."""
        path = files.get("tokenizer_config_file")
        config = json.loads(Path(path).read_bytes()) if path else {}
        markers = {key: config[key] for key in _MARKER_SWITCHES if key in config}
        return super()._from_pretrained(files, *args, **markers | kwargs)

    def _convert_token_to_id_with_added_voc(self, token: str) -> int | None:
        """With an unknown token that the vocabulary lacks, transformers would look for that one without end."""
        is_lacking = self.is_fast and token == self.unk_token and self.backend_tokenizer.token_to_id(token) is None
        return None if is_lacking else super()._convert_token_to_id_with_added_voc(token)

    # END private names

    def _encode_safely(self, stock: Callable[..., Any], texts: Any, args: Any, options: dict[str, Any]) -> Any:
        """transformers keeps a call's padding and truncation in the backend, so one thread at a time may use it."""
        is_one_text = type(texts[0]) is str and texts[-1] is None
        if not (is_one_text or self.takes_pairs) and _has_pair(*texts, words=options.get("is_split_into_words", False)):
            raise ValueError(_NO_PAIRS)
        if not self.is_fast:
            if options.get("return_offsets_mapping"):
                raise NotImplementedError("offsets for this family need the tokenbundle package; install it.")
            as_text = options.get("split_special_tokens")
            return stock(*_each_text(functools.partial(self.cut, as_text=as_text), texts), *args, **options)
        backend = self.backend_tokenizer
        prepared = (self.prepare_text(texts[0]), None) if is_one_text else _each_text(self.prepare_text, texts)
        with self._lock():
            try:
                return stock(*prepared, *args, **options)
            except TypeError:  # The backend raises this for a lone surrogate.
                return stock(*_each_text(lambda text: self.prepare_text(self.mend_text(text)), texts), *args, **options)
            finally:
                backend.no_padding()
                backend.no_truncation()
                backend.encode_special_tokens = self.split_special_tokens


def _has_pair(text: Any, text_pair: Any = None, *, words: bool) -> bool:
    entries = [entry for entry in text if not isinstance(entry, str)] if isinstance(text, list | tuple) else []
    return text_pair is not None or any(len(entry) == 2 and not (words and type(entry[0]) is str) for entry in entries)


class BundleTokenizer(TokenizerExtras):
    """Loading, saving, decoding, and the markers that a call adds."""

    auto_name: str  # "module.Class", for auto_map
    own_template: str | None = None  # one that the class itself renders, with no template code
    model_input_names = ["input_ids", "attention_mask"]
    add_bos_token: bool | None = None  # These hide the properties that only transformers 5 has.
    add_eos_token: bool | None = None

    def __init__(self, files: Mapping[str, bytes], control_ids: Mapping[str, int], config: Mapping[str, Any]) -> None:
        """`files` are the vocabulary's own, by their names in a bundle. `config` is as in `tokenizer_config.json`."""
        self.derived, self.vocabulary_files, self.control_ids = Derived(), dict(files), dict(control_ids)
        config = {key: added_token(value) if key.endswith("_token") else value for key, value in config.items()}
        switches = {key: config.pop(key) for key in _MARKER_SWITCHES if config.get(key) is not None}
        added = {i: AddedToken(name, normalized=False, special=True) for name, i in control_ids.items()}
        added |= {int(i): added_token(token) for i, token in (config.get("added_tokens_decoder") or {}).items()}
        # Special tokens have a standard role, a role of the model's own, or none. `extra_special_tokens` is a dict of
        # the second kind in transformers 4, and a list of the third kind in transformers 5.
        extra = config.pop("extra_special_tokens", None) or {}
        own_roles = config.pop("model_specific_special_tokens", {}) | (extra if isinstance(extra, dict) else {})
        listed = [*(config.get("additional_special_tokens") or ()), *(() if isinstance(extra, dict) else extra)]
        special = [token for _, token in sorted(added.items()) if token.special]
        listed = list(dict.fromkeys(str(added_token(token)) for token in special + listed))
        with_role = {str(value) for key, value in (config | own_roles).items() if key.endswith("_token")}
        config["additional_special_tokens"] = [name for name in listed if name not in with_role]
        is_version_4 = "additional_special_tokens" in self.SPECIAL_TOKENS_ATTRIBUTES
        config["extra_special_tokens" if is_version_4 else "model_specific_special_tokens"] = own_roles
        super().__init__(**config | {"added_tokens_decoder": added, "clean_up_tokenization_spaces": False})
        self.__dict__.update(switches)
        for i, token in added.items():
            if (found := self.convert_tokens_to_ids(token.content)) != i:
                raise ValueError(f"tokenizer_config.json: {token.content!r} has the id {found}, and not {i}.")

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: FilePath, *args: object, **kwargs: Any) -> Any:
        repo = os.fspath(pretrained_model_name_or_path)
        if os.path.isfile(repo):
            return cls(repo, *args, **kwargs)  # type: ignore[arg-type]

        def is_news(record: logging.LogRecord) -> bool:
            """The config names the stock class, for readers without trust. transformers 4 would warn of that."""
            return "is not the same type as the class" not in str(record.msg)

        log = logging.getLogger("transformers.tokenization_utils_base")
        log.addFilter(is_news)
        try:
            tokenizer = super().from_pretrained(repo, *args, **kwargs)
        finally:
            log.removeFilter(is_news)
        # A plain import of the template files would have transformers demand them of every bundle.
        if kwargs.get("trust_remote_code") and "ChatTemplate" in tokenizer.init_kwargs.get("auto_map", ()):
            options = {key: value for key, value in kwargs.items() if key in ("cache_dir", "local_files_only", "token")}
            commit = None if os.path.isdir(repo) else re.fullmatch("[0-9a-f]{40}", Path(__file__).parent.name)
            options["revision"] = commit[0] if commit else kwargs.get("revision")  # that of the code running now
            tokenizer.template_code = get_class_from_dynamic_module(TEMPLATE_CODE, repo, **options)
        return tokenizer

    def save_pretrained(
        self,
        save_directory: FilePath,
        legacy_format: bool | None = None,
        filename_prefix: str | None = None,
        push_to_hub: bool = False,
        **kwargs: object,
    ) -> tuple[str, ...]:
        """Writes the vocabulary, the configs and the code: all that `AutoTokenizer` needs, on either major version."""
        with tempfile.TemporaryDirectory() as folder, self._lock():
            super().save_pretrained(folder)
            stock = {path.relative_to(folder).as_posix(): path.read_bytes() for path in Path(folder).rglob("*.j*")}
        files = {name: data for name, data in stock.items() if name.endswith(".jinja")} | self.vocabulary_files
        if self.is_fast:
            backend = json.loads(stock["tokenizer.json"]) | {"truncation": None, "padding": None}
            text = json.dumps(backend, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
            files["tokenizer.json"] = text.encode()
        files |= self._code_files()
        files |= self._config_files(json.loads(stock["tokenizer_config.json"]), "bundle_template.py" in files)
        saved = self._write(save_directory, files, filename_prefix)
        if push_to_hub:
            self.push_to_hub(kwargs.pop("repo_id", Path(save_directory).name), **kwargs)
        return saved

    def save_vocabulary(self, save_directory: FilePath, filename_prefix: str | None = None) -> tuple[str, ...]:
        files = self.vocabulary_files or {"tokenizer.json": self.backend_tokenizer.to_str().encode()}
        return self._write(save_directory, files, filename_prefix)

    @staticmethod
    def _write(folder: FilePath, files: Mapping[str, bytes], filename_prefix: str | None) -> tuple[str, ...]:
        """No file takes its place until all are written, so a full disk spoils nothing."""
        if filename_prefix:
            raise ValueError("a bundle's file names are fixed; save into another folder instead of filename_prefix.")
        os.makedirs(folder, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".", dir=folder) as scratch:
            for number, data in enumerate(files.values()):
                Path(scratch, str(number)).write_bytes(data)
            for number, name in enumerate(files):
                Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
                Path(scratch, str(number)).replace(Path(folder, name))
        return tuple(str(Path(folder, name)) for name in files)

    def _code_files(self) -> dict[str, bytes]:
        module = self.auto_name.split(".")[0]
        entries = [each.__module__ for each in type(self).__mro__ if each.__module__.endswith(module)][:1]
        template = self.chat_template
        if template and not (isinstance(template, str) and template.strip() == self.own_template):
            guarded = self.template_code or (package and package.template_code())
            entries += [guarded.__module__] if guarded else []
        modules = [importlib.import_module(name) for name in entries]
        for entry in modules.copy():
            siblings = re.findall(r"(?m)^from (\.\w+) import", inspect.getsource(entry))
            modules += [importlib.import_module(name, entry.__package__) for name in siblings]
        return {path.name: path.read_bytes() for path in map(Path, map(inspect.getfile, modules))}

    def _config_files(self, stock: Mapping[str, Any], has_template_code: bool) -> dict[str, bytes]:
        """transformers 4 and 5 each write a config that the other misreads. These files are the same from both."""
        added = sorted(self.added_tokens_decoder.items())
        roles = {role: name for role, name in self.special_tokens_map.items() if isinstance(name, str)}
        without_role = [token.content for _, token in added if token.special and token.content not in roles.values()]
        special_tokens = {**roles, "additional_special_tokens": without_role}
        config = {key: value for key, value in stock.items() if not _NOT_SETTINGS.fullmatch(key)}
        config |= {key: getattr(self, key) for key in _SWITCHES} | dict.fromkeys(ROLES) | special_tokens
        config |= {key: getattr(self, key) for key in _MARKER_SWITCHES if getattr(self, key) is not None}
        config["added_tokens_decoder"] = {str(i): {key: getattr(t, key) for key in _TOKEN_FIELDS} for i, t in added}
        if own_roles := {role: name for role, name in roles.items() if role not in _STANDARD_ROLES}:
            config["extra_special_tokens"] = own_roles
        if self.model_max_length > 1e20:  # transformers' "no limit" is a number that other JSON readers refuse.
            del config["model_max_length"]
        if not config.get("add_prefix_space"):
            config.pop("add_prefix_space", None)
        if isinstance(template := self.chat_template, dict):
            template = [{"name": name, "template": text} for name, text in template.items()]
        if template:
            config["chat_template"] = template  # for readers that look nowhere else. For all others the files win.
        config["auto_map"] = {"AutoTokenizer": [self.auto_name] * 2}
        config["auto_map"] |= {"ChatTemplate": TEMPLATE_CODE} if has_template_code else {}
        config |= self.config_without_trust
        return {"tokenizer_config.json": json_bytes(config), "special_tokens_map.json": json_bytes(special_tokens)}

    def marker_layout(self, pair: bool) -> Layout:
        """What `add_bos_token` and `add_eos_token` put around one text, or around each of two."""
        before = [self.bos_token_id] if self.add_bos_token and self.bos_token else []
        behind = [self.eos_token_id] if self.add_eos_token and self.eos_token else []
        stated = self.init_kwargs.get("pair_template") if pair else None
        layout = [(name if name[0] == "$" else self.convert_tokens_to_ids(name), n) for name, n in stated or ()]
        items = [item for item, _ in layout]
        if items[: len(before) + 1] == [*before, "$A"] and items[-len(behind) - 1 :] == ["$B", *behind]:
            return layout
        return [(item, n) for n, text in enumerate(["$A", "$B"][: 1 + pair]) for item in (*before, text, *behind)]

    def _with_markers(self, first: Sequence[int], second: Sequence[int] | None) -> list[tuple[int, int]]:
        if second is not None and not self.takes_pairs:
            raise ValueError(_NO_PAIRS)
        texts, layout = {"$A": first, "$B": second or []}, self.marker_layout(second is not None)
        return [(i, type_id) for item, type_id in layout for i in (texts[item] if isinstance(item, str) else [item])]

    def build_inputs_with_special_tokens(self, token_ids_0: Any, token_ids_1: Any = None) -> list[int]:
        return [i for i, _ in self._with_markers(token_ids_0, token_ids_1)]

    def create_token_type_ids_from_sequences(self, token_ids_0: Any, token_ids_1: Any = None) -> list[int]:
        return [type_id for _, type_id in self._with_markers(token_ids_0, token_ids_1)]

    def get_special_tokens_mask(
        self, token_ids_0: Any, token_ids_1: Any = None, already_has_special_tokens: bool = False
    ) -> list[int]:
        if already_has_special_tokens:
            return super().get_special_tokens_mask(token_ids_0, token_ids_1, True)
        blanks = [[-1] * len(ids) for ids in (token_ids_0, token_ids_1) if ids is not None]
        return [int(i >= 0) for i in self.build_inputs_with_special_tokens(*blanks)]

    def decode(self, token_ids: Any, skip_special_tokens: bool = False, *_: object, **kwargs: object) -> Any:
        """Spaces are never "cleaned up". An id past the table is passed over, since models pad their output layer."""
        ids = token_ids["input_ids"] if type(token_ids) is not list and isinstance(token_ids, Mapping) else token_ids
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        if isinstance(ids, list | tuple) and ids and type(ids[0]) is not int and np.ndim(ids[0]):
            return self.batch_decode(ids, skip_special_tokens)
        text = self.derived.accelerator and self.derived.accelerator.decode(self, ids, skip_special_tokens)
        return self._decode_row(ids, skip_special_tokens) if text is None else text

    def _decode_row(self, ids: object, skip_special_tokens: bool) -> str:
        data = self.token_data(skip_special_tokens)
        return b"".join([data[i] for i in checked_ids(ids) if i < len(data)]).decode("utf-8", "replace")

    def batch_decode(self, sequences: Any, skip_special_tokens: bool = False, *_: object, **kwargs: object) -> Any:
        return [self.decode(ids, skip_special_tokens=skip_special_tokens) for ids in sequences]


class FastBundleTokenizer(BundleTokenizer, PreTrainedTokenizerFast):
    """`config` has a `tokenizer_file` or a `tokenizer_object`, as for the stock class."""

    config_without_trust = {"tokenizer_class": "PreTrainedTokenizerFast"}

    def __init__(self, files: Mapping[str, bytes], control_ids: Mapping[str, int], config: Mapping[str, Any]) -> None:
        super().__init__(files, control_ids, config)
        if "add_prefix_space" in config and isinstance(self.backend_tokenizer.pre_tokenizer, pre_tokenizers.ByteLevel):
            self.backend_tokenizer.pre_tokenizer.add_prefix_space = bool(config["add_prefix_space"])
        self.update_post_processor()

    @classmethod
    def convert_to_native_format(cls, trust_remote_code: bool = False, **config: object) -> dict[str, object]:
        """transformers 5 would build a backend from the vocabulary alone, with no split pattern and no decoder."""
        return config

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if re.fullmatch("(add_)?[be]os_token(_id)?", name):
            self.update_post_processor()

    def update_post_processor(self) -> None:
        """Has the backend add the markers that the settings ask for. With no such settings it stays as it is."""
        if (self.add_bos_token, self.add_eos_token) == (None, None):
            return
        layouts = [BundleTokenizer.marker_layout(self, pair) for pair in (False, True)]
        if layouts[0] != self.marker_layout(False):
            names = {i: self.convert_ids_to_tokens(i) for i, _ in chain(*layouts) if isinstance(i, int)}
            single, pair = ([f"{names.get(item, item)}:{n}" for item, n in layout] for layout in layouts)  # type: ignore[arg-type]
            markers = [(name, i) for i, name in names.items()]
            self.backend_tokenizer.post_processor = processors.TemplateProcessing(single, pair, markers)

    def marker_layout(self, pair: bool) -> Layout:
        probe = Tokenizer(models.WordLevel({"$A": 0, "$B": 1}, "$A"))
        probe.post_processor = self.backend_tokenizer.post_processor
        found = probe.encode("$A", "$B" if pair else None)
        columns = zip(found.ids, found.tokens, found.special_tokens_mask, found.type_ids, strict=True)
        return [(i if is_marker else name, type_id) for i, name, is_marker, type_id in columns]

    @property
    def vocab_size(self) -> int:
        """The ids that the model was trained with, control tokens and gaps included. `len` also counts later ones."""
        if "vocab size" not in self.derived:
            ordinary = self.backend_tokenizer.get_vocab(with_added_tokens=False)
            self.derived["vocab size"] = max(chain(ordinary.values(), self.control_ids.values())) + 1
        return self.derived["vocab size"]

    def __len__(self) -> int:
        size = self.derived.get("length") or self.vocab_size
        while self.backend_tokenizer.id_to_token(size) is not None:
            size += 1
        self.derived["length"] = size
        return size

    def _decode_row(self, ids: object, skip_special_tokens: bool) -> str:
        """The library's byte-level decoder would garble an added token such as "Größe"."""
        if isinstance(self.backend_tokenizer.decoder, decoders.ByteLevel):
            return super()._decode_row(ids, skip_special_tokens)
        return self.backend_tokenizer.decode(checked_ids(ids), skip_special_tokens=skip_special_tokens)

    def train_new_from_iterator(self, *args: object, **kwargs: object) -> PreTrainedTokenizerFast:
        """Gives a stock tokenizer, since a new vocabulary has none of this family's own files."""
        settings = {key: getattr(self, key) for key in (*_SWITCHES, "chat_template", "model_max_length")}
        stock = PreTrainedTokenizerFast(tokenizer_object=self.backend_tokenizer, **settings, **self.special_tokens_map)
        return stock.train_new_from_iterator(*args, **kwargs)


class Part(NamedTuple):
    """A stretch of a text: either an added token, or ordinary text, which has no `token_id`."""

    start: int
    end: int
    token_id: int | None = None


class CutText(str):
    """A text whose added tokens have been found."""

    parts: list[Part]


class PythonBundleTokenizer(BundleTokenizer, PreTrainedTokenizer):
    """A family gives the spelling and the bytes of each id, and `encode_part`."""

    finds_control_tokens = True  # in the text of a plain call
    add_bos_token = add_eos_token = False

    def __init__(self, spellings: Sequence[str], data: Sequence[bytes], *args: Any) -> None:
        self.spellings, self.data = list(spellings), list(data)
        self.ids = {spelling: i for i, spelling in enumerate(spellings)}
        super().__init__(*args)

    @property
    def config_without_trust(self) -> dict[str, object]:
        """Without trust, transformers 5 would build a wrong tokenizer. The invalid padding makes it raise instead."""
        refusal = {"direction": "this tokenizer needs trust_remote_code=True"}
        return {"tokenizer_class": self.auto_name.split(".")[1], "tokenizer_padding": refusal}

    @property
    def vocab_size(self) -> int:
        return len(self.spellings)

    def get_vocab(self) -> dict[str, int]:
        return self.ids | self.get_added_vocab()

    vocab = property(get_vocab)

    def _convert_token_to_id(self, token: str) -> int | None:
        return self.ids.get(token, self.ids.get(self.unk_token))

    def _convert_id_to_token(self, index: int) -> str | None:
        return self.spellings[index] if checked_ids(index)[0] < len(self.spellings) else None

    def _vocabulary_data(self) -> dict[int, bytes]:
        return dict(enumerate(self.data))

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        return self.decode(self.convert_tokens_to_ids(tokens), skip_special_tokens=False)

    def tokens_to_find(self, in_chat: bool = False) -> dict[int, AddedToken]:
        added = self.added_tokens_decoder.items()
        return {i: t for i, t in added if in_chat or self.finds_control_tokens or t.content not in self.control_ids}

    def cut(self, text: str, as_text: bool | None = None, in_chat: bool = False) -> CutText:
        """Finds added tokens by the rules of `tokenizers`. With `as_text`, special ones stay text."""
        if isinstance(text, CutText):
            return text
        key = ("finder", self.split_special_tokens if as_text is None else as_text, in_chat)
        if key not in self.derived:
            tokens, finder = self.tokens_to_find(in_chat), Tokenizer(models.WordLevel({"": 0}, ""))
            finder.add_tokens(list(tokens.values()))
            finder.encode_special_tokens = key[1]
            starts = {token.content[:2] for token in tokens.values() if not (token.special and key[1])}
            self.derived[key] = finder, starts, {finder.token_to_id(token.content): i for i, token in tokens.items()}
        (finder, starts, ids), cut = self.derived[key], CutText(self.prepare_text(self.mend_text(text)))
        found = finder.encode(cut) if any(start in cut for start in starts) else None
        rows = zip(found.offsets, found.ids, strict=True) if found else [((0, len(cut)), 0)]
        cut.parts = [Part(start, end, ids.get(i)) for (start, end), i in rows]
        return cut

    def encode_part(self, text: CutText, index: int) -> list[int]:
        """The ids of one of the text's ordinary parts."""
        raise NotImplementedError

    def locate_part(self, text: CutText, index: int) -> list[tuple[int, Span]]:
        """Each id of a part, with the characters that it covers. A token with a part of a character covers it all."""
        (start, end, _), ids = text.parts[index], self.encode_part(text, index)
        edges = np.cumsum([0, *(len(self.data[i]) for i in ids)])
        character_of_byte = start - 1 + np.cumsum(np.frombuffer(text[start:end].encode(), np.uint8) & 0xC0 != 0x80)
        starts, ends = character_of_byte[edges[:-1]], character_of_byte[edges[1:] - 1] + 1
        return list(zip(ids, zip(starts.tolist(), ends.tolist(), strict=True), strict=True))

    def locate(self, text: CutText) -> list[tuple[int, Span]]:
        located: list[tuple[int, Span]] = []
        for index, (start, end, token_id) in enumerate(text.parts):
            located += self.locate_part(text, index) if token_id is None else [(token_id, (start, end))]
        return located

    def encode_whole(self, text: str) -> list[int]:
        whole = CutText(text)
        whole.parts = [Part(0, len(text))]
        return self.encode_part(whole, 0)

    def tokenize(self, text: str, **kwargs: Any) -> list[str]:
        text, tokens = self.cut(text, kwargs.get("split_special_tokens")), list[str]()
        for index, part in enumerate(text.parts):
            if part.token_id is None:
                tokens += map(self.spellings.__getitem__, self.encode_part(text, index))
            else:
                tokens.append(self.convert_ids_to_tokens(part.token_id))
        return tokens


class TiktokenTokenizer(PythonBundleTokenizer):
    """For a split pattern that `tokenizers` and tiktoken may read differently. Readers need tiktoken installed."""

    mend_text = staticmethod(replace_surrogates)

    def __init__(self, state: Mapping[str, Any], files: Mapping[str, bytes], control_ids: Any, config: Any) -> None:
        fields = files[RANKS].removeprefix(codecs.BOM_UTF8).split()
        tokens = {int(rank): base64.b64decode(token) for token, rank in zip(fields[::2], fields[1::2], strict=True)}
        self.ranks, self.state = {token: i for i, token in tokens.items()}, state
        names = {i: token.decode("latin-1").translate(ALPHABET) for i, token in tokens.items()}
        names |= {i: name for name, i in control_ids.items()}
        ids = range(max(names) + 1)
        spellings = [names.get(i, f"<unused {i}>") for i in ids]
        super().__init__(spellings, [tokens.get(i, b"") for i in ids], files, control_ids, config)

    def prepare_text(self, text: str) -> str:
        return unicodedata.normalize("NFC", text) if self.state.get("normal_form") else text

    def encode_part(self, text: CutText, index: int) -> list[int]:
        try:
            from tiktoken import Encoding
        except ImportError as error:
            raise ImportError("only tiktoken reads this tokenizer's split pattern; install it.") from error
        if "encoding" not in self.derived:
            vocabulary = {"pat_str": self.state["pattern"], "mergeable_ranks": self.ranks}
            self.derived["encoding"] = Encoding("bundle", **vocabulary, special_tokens={})
        part = text[text.parts[index].start : text.parts[index].end]
        if self.derived["encoding"].decode(ids := self.derived["encoding"].encode_ordinary(part)) != part:
            raise ValueError(f"the split pattern does not match all of {part[:40]!r}, so text would be dropped.")
        return ids
