# SPDX-License-Identifier: MIT
"""Dendro's tokenizer: UTF-8 bytes with nothing learned. Byte b is id b + 3, after `<pad>`, `<bos>` and `<eos>`.

This file stands alone, so it does not use bundle_base.py. `DendroByteTokenizer` is a transformers class where
transformers is installed, and otherwise a small class with the same calls. Both take their ids from `_Bytes`.
"""

import codecs
import copy
import functools
import inspect
import json
import logging
import os
import re
import tempfile
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

try:
    from tokenizers import AddedToken, Tokenizer
    from transformers import BatchEncoding, PreTrainedTokenizerFast, dynamic_module_utils
except ImportError:
    PreTrainedTokenizerFast = None

package: Any
try:
    from tokenbundle import HookV1 as package
except ImportError:
    package = None

FilePath = str | os.PathLike[str]

PAD_TOKEN, BOS_TOKEN, EOS_TOKEN = "<pad>", "<bos>", "<eos>"
BYTE_OFFSET = 3
MAX_LENGTH = 131_072
VOCAB_NAME = "dendro_vocab.json"

_CONTROLS = (PAD_TOKEN, BOS_TOKEN, EOS_TOKEN)
_BOS, _EOS = 1, 2
_VOCAB = {token: i for i, token in enumerate([*_CONTROLS, *(f"<0x{byte:02X}>" for byte in range(256))])}
_DATA = [*(token.encode() for token in _CONTROLS), *(bytes([byte]) for byte in range(256))]
_ORDINARY_DATA = [b""] * BYTE_OFFSET + _DATA[BYTE_OFFSET:]
# UTF-8 has no byte over 0xF4, so the ids of any text fit in bytes, and whole buffers can be translated.
_TO_IDS = bytes((byte + BYTE_OFFSET) % 256 for byte in range(256))
_TO_BYTES = bytes((i - BYTE_OFFSET) % 256 for i in range(256))
_CONTROL_SPELLINGS = [name.encode().translate(_TO_IDS) for name in _CONTROLS]
_ANY_CONTROL = re.compile(b"|".join(map(re.escape, _CONTROL_SPELLINGS)))
_TOKEN_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")
_AUTO_NAME = "tokenization_dendro_omni.DendroByteTokenizer"
_TEMPLATE_CODE = "bundle_template.apply_guarded_template"
_ROLES = {"pad_token": PAD_TOKEN, "bos_token": BOS_TOKEN, "eos_token": EOS_TOKEN}
_SETTINGS: dict[str, object] = {
    "model_max_length": MAX_LENGTH,
    "padding_side": "right",
    "truncation_side": "right",
    "split_special_tokens": False,
}


def _byte_ids(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"text must be a str, not {type(text).__name__}.")
    try:
        return text.encode().translate(_TO_IDS)
    except UnicodeEncodeError as error:
        raise ValueError(f"the text has a lone surrogate, {text[error.start]!a}, at position {error.start}.") from None


def _refuse_surrogates(texts: Iterable[object]) -> None:
    for text in texts:
        if isinstance(text, str):
            _byte_ids(text)
        elif isinstance(text, list | tuple):
            _refuse_surrogates(text)


def _plain(value: object) -> object:
    """An array or tensor as lists, and one of their numbers as Python's own."""
    return value.tolist() if hasattr(value, "tolist") else value


def _checked(token_ids: object) -> list[int]:
    values = _plain(token_ids)
    ids: list[Any] = list(values) if isinstance(values, Iterable) else [values]
    if set(map(type, ids)) <= {int} and min(ids, default=0) >= 0:
        return ids
    checked = []
    for position, value in enumerate(map(_plain, ids)):
        if type(value) is not int or value < 0:
            raise ValueError(f"{value!r} at position {position} is not an id; ids are ints from 0.")
        checked.append(value)
    return checked


def _strategies(padding: object, truncation: object, max_length: int | None) -> tuple[object, object]:
    """Each as a strategy's name or True, and False where it is off. transformers' enums are taken too."""
    padding, truncation = getattr(padding, "value", padding), getattr(truncation, "value", truncation)
    if padding not in (True, False, "longest", "max_length", "do_not_pad"):
        raise ValueError(f"padding is {padding!r}; give True, False, 'longest' or 'max_length'.")
    if truncation not in (True, False, None, "longest_first", "only_first", "only_second", "do_not_truncate"):
        raise ValueError(f"truncation is {truncation!r}; give True, False, 'only_first' or 'only_second'.")
    if truncation is None:
        truncation = padding is False and max_length is not None  # as in transformers
    return False if padding == "do_not_pad" else padding, False if truncation == "do_not_truncate" else truncation


def _frame(add_special_tokens: bool, add_bos: bool | None, add_eos: bool | None) -> tuple[bool, bool]:
    """Whether a call adds `<bos>`, and whether `<eos>`."""
    has_bos = add_special_tokens if add_bos is None else add_bos
    has_eos = add_special_tokens if add_eos is None else add_eos
    return bool(has_bos), bool(has_eos)


def _tokens_of(ids: object, names: Sequence[str]) -> str | list[str]:
    ids = _plain(ids)
    checked = _checked(ids)
    if max(checked, default=0) >= len(names):
        raise ValueError(f"id {max(checked)} at position {checked.index(max(checked))} is past the {len(names)} ids.")
    return [names[i] for i in checked] if isinstance(ids, Iterable) else names[checked[0]]


def _entries(text: object, text_pair: object) -> list[Sequence[str]]:
    """A call's texts as a batch, in which each entry is one text or a pair."""
    if isinstance(text, str):
        batch: Sequence[object] = [(text, text_pair) if text_pair else text]
    elif not isinstance(text, list | tuple):
        raise ValueError(f"text must be a str or a list of str, not {type(text).__name__}.")
    elif text_pair is None:
        batch = text
    elif isinstance(text_pair, str) or not isinstance(text_pair, Collection) or len(text_pair) != len(text):
        raise ValueError(f"text_pair must be a list as long as text, which has {len(text)}.")
    else:
        batch = list(zip(text, text_pair, strict=True))
    entries: list[Sequence[str]] = []
    for entry in batch:
        if isinstance(entry, str):
            entries.append([entry])
        elif isinstance(entry, list | tuple) and all(isinstance(side, str) for side in entry):
            entries.append(entry)
        else:
            raise ValueError(f"text {len(entries)} must be a str or a pair of them.")
    return entries


def _is_pair(text: object, text_pair: object) -> bool:
    """Whether the first entry of a call is a pair."""
    if not isinstance(text, list | tuple):
        return bool(text_pair)
    return text_pair is not None or any(isinstance(entry, list | tuple) and len(entry) == 2 for entry in text[:1])


def _with_control_ids(ids: bytes) -> bytes:
    """The ids that spell a control token become that token's id."""
    return _ANY_CONTROL.sub(lambda found: bytes([_CONTROL_SPELLINGS.index(found[0])]), ids)


def _truncated(sides: list[bytes], room: int, strategy: object, left: bool) -> list[bytes]:
    """Cuts one text or a pair down to `room` ids, as `tokenizers` does."""
    sizes = [len(side) for side in sides]
    excess = sum(sizes) - room
    if excess <= 0:
        return sides
    if strategy in ("only_first", "only_second"):
        which = 1 if strategy == "only_second" else 0
        if which >= len(sizes) or sizes[which] <= excess:
            raise ValueError(f"truncation={strategy!r} cannot bring this text down to max_length.")
        sizes[which] -= excess
    elif len(sizes) == 1:
        sizes = [room]
    else:
        shorter, longer = (1, 0) if sizes[0] > sizes[1] else (0, 1)
        sizes[shorter] = min(sizes[shorter], room // 2)
        sizes[longer] = room - sizes[shorter]
    return [side[len(side) - size :] if left else side[:size] for side, size in zip(sides, sizes, strict=True)]


def _framed(sides: Iterable[bytes], bos: bytes, eos: bytes) -> bytes:
    """`bos A eos`, or `bos A eos B eos`."""
    return bos + eos.join(sides) + eos


def _type_ids(sides: Sequence[bytes], bos: bytes, eos: bytes) -> list[int]:
    return [0] * len(bos) + [min(n, 1) for n, side in enumerate(sides) for _ in side + eos]


def _special_tokens_mask(sides: Sequence[bytes], bos: bytes, eos: bytes) -> list[int]:
    return list(_framed([bytes(len(side)) for side in sides], b"\1" * len(bos), b"\1" * len(eos)))


def _padded(rows: list[list[int]], width: int, pad: int, left: bool) -> list[list[int]]:
    if left:
        return [[pad] * (width - len(row)) + row for row in rows]
    return [row + [pad] * (width - len(row)) for row in rows]


def _tensors(data: Mapping[str, list[list[int]]], kind: object) -> Mapping[str, object]:
    if len(set(map(len, data["input_ids"]))) > 1:
        raise ValueError("rows of different lengths make no tensor; pass padding=True, and truncation=True if needed.")
    try:
        if kind == "pt":
            import torch

            return {key: torch.tensor(rows, dtype=torch.long) for key, rows in data.items()}
        if kind == "np":
            import numpy

            return {key: numpy.array(rows, numpy.int64) for key, rows in data.items()}
    except ImportError as error:
        raise ImportError(f"return_tensors={kind!r} needs {error.name}; install it.") from error
    raise ValueError(f"return_tensors is {kind!r}; ask for 'pt' or 'np'.")


class _Stream:
    """Decodes id by id. All that `step` and the last `flush` give, joined, equals one `decode` of the ids."""

    def __init__(self, tokenizer: "_Bytes", skip_special_tokens: bool) -> None:
        self._owner, self._skip = tokenizer, skip_special_tokens
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")

    def step(self, token_ids: object) -> str:
        return self._utf8.decode(self._owner._bytes_of(token_ids, self._skip))

    def flush(self) -> str:
        return self._utf8.decode(b"", True)


class _Bytes:
    """The byte logic that both classes share."""

    byte_offset = BYTE_OFFSET
    engine = "portable"
    model_input_names = ["input_ids", "attention_mask"]
    model_max_length: int
    padding_side: str
    truncation_side: str
    split_special_tokens: bool
    pad_token_id: int | None

    @staticmethod
    def _check_files(vocab_file: FilePath | None, config: dict[str, object]) -> None:
        try:
            same = not vocab_file or json.loads(Path(vocab_file).read_bytes()) == _VOCAB
        except ValueError:
            same = False
        if not same or config.pop("byte_offset", BYTE_OFFSET) != BYTE_OFFSET:
            raise ValueError(
                f"{vocab_file or 'byte_offset'}: this is not Dendro's table, and other ids would ruin a model."
            )

    def __call__(self, text: object, text_pair: object = None, **options: Any) -> Any:
        return self._call_bytes(text, text_pair, **options)

    def encode(self, text: str, text_pair: str | None = None, add_special_tokens: bool = True, **options: Any) -> Any:
        return self(text, text_pair, add_special_tokens=add_special_tokens, **options)["input_ids"]

    def encode_bytes(self, text: str, *, add_bos: bool = False, add_eos: bool = False) -> list[int]:
        """All text is bytes here, the spellings of control tokens too."""
        return list(bytes([_BOS] * add_bos) + _byte_ids(text) + bytes([_EOS] * add_eos))

    raw_encode = encode_ordinary = encode_bytes

    def encode_arrays(self, texts: Iterable[str], num_threads: int = 0) -> tuple[Any, Any]:
        """`(ids, offsets)`, with no control token added or recognised: text i has `ids[offsets[i]:offsets[i + 1]]`."""
        try:
            import numpy
        except ImportError as error:
            raise ImportError("encode_arrays needs numpy; install it.") from error
        if isinstance(texts, str):
            raise TypeError("texts must be a list of str; for one text, pass [text].")
        rows = [_byte_ids(text) for text in texts]
        offsets = numpy.array([0, *accumulate(map(len, rows))], numpy.int64)
        return numpy.frombuffer(b"".join(rows), numpy.uint8).astype(numpy.uint32), offsets

    def _table(self, skip_special_tokens: bool) -> list[bytes]:
        return _ORDINARY_DATA if skip_special_tokens else _DATA

    def _bytes_of(self, ids: object, skip_special_tokens: bool) -> bytes:
        ids = _checked(ids)
        if max(ids, default=0) < 256 and (skip_special_tokens or min(ids, default=BYTE_OFFSET) >= BYTE_OFFSET):
            return bytes(ids).translate(_TO_BYTES, bytes(range(BYTE_OFFSET)))
        table = self._table(skip_special_tokens)
        return b"".join([table[i] for i in ids if i < len(table)])  # Models pad their output layer past the table.

    def decode_bytes(self, ids: object, *, skip_special_tokens: bool = True) -> str:
        return self._bytes_of(ids, skip_special_tokens).decode("utf-8", "replace")

    def raw_decode(self, token_ids: object, skip_special_tokens: bool = True, **kwargs: object) -> str:
        return self.decode_bytes(token_ids, skip_special_tokens=skip_special_tokens)

    def stream_decoder(self, *, skip_special_tokens: bool = False) -> _Stream:
        return _Stream(self, skip_special_tokens)

    def token_bytes(self) -> list[int]:
        return [len(data) for data in self._table(True)]

    def build_inputs_with_special_tokens(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        return [_BOS, *token_ids_0, _EOS, *([] if token_ids_1 is None else [*token_ids_1, _EOS])]

    def create_token_type_ids_from_sequences(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        return [0] * (len(token_ids_0) + 2) + [1] * (0 if token_ids_1 is None else len(token_ids_1) + 1)

    def _call_bytes(
        self,
        text: object,
        text_pair: object = None,
        *,
        add_special_tokens: bool = True,
        add_bos: bool | None = None,
        add_eos: bool | None = None,
        padding: object = False,
        truncation: object = None,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        split_special_tokens: bool | None = None,
        return_tensors: object = None,
        return_token_type_ids: bool | None = None,
        return_attention_mask: bool | None = None,
        return_special_tokens_mask: bool = False,
        verbose: bool = True,
    ) -> Mapping[str, object]:
        """The arguments are those of a transformers call. Until the last step a row of ids is a `bytes`."""
        padding, truncation = _strategies(padding, truncation, max_length)
        max_length = self.model_max_length if max_length is None else max_length
        has_bos, has_eos = _frame(add_special_tokens, add_bos, add_eos)
        bos, eos = bytes([_BOS] * has_bos), bytes([_EOS] * has_eos)
        as_text = self.split_special_tokens if split_special_tokens is None else split_special_tokens

        batch = []
        for entry in _entries(text, text_pair):
            sides = [_byte_ids(side) if as_text else _with_control_ids(_byte_ids(side)) for side in entry]
            if truncation:
                room = max_length - len(bos) - len(eos) * len(sides)
                if room < 0:
                    raise ValueError(f"max_length {max_length} leaves no room for the tokens that this tokenizer adds.")
                sides = _truncated(sides, room, truncation, left=self.truncation_side == "left")
            batch.append(sides)

        rows = [list(_framed(sides, bos, eos)) for sides in batch]
        columns = {"input_ids": rows}
        if return_token_type_ids:
            columns["token_type_ids"] = [_type_ids(sides, bos, eos) for sides in batch]
        if return_attention_mask is not False:
            columns["attention_mask"] = [[1] * len(row) for row in rows]
        if return_special_tokens_mask:
            columns["special_tokens_mask"] = [_special_tokens_mask(sides, bos, eos) for sides in batch]

        if padding:
            if self.pad_token_id is None:
                raise ValueError("padding needs a pad_token, and this tokenizer has none.")
            width = max_length if padding == "max_length" else max(map(len, rows), default=0)
            width += -width % (pad_to_multiple_of or 1)
            pads = {"input_ids": self.pad_token_id, "token_type_ids": 0, "attention_mask": 0, "special_tokens_mask": 1}
            left = (padding_side or self.padding_side) == "left"
            columns = {name: _padded(column, width, pads[name], left) for name, column in columns.items()}
        if return_tensors:
            return _tensors(columns, getattr(return_tensors, "value", return_tensors))
        return {name: column[0] for name, column in columns.items()} if isinstance(text, str) else columns

    def _write_bundle(self, folder: FilePath, roles: Mapping[str, object], more: Mapping[str, object]) -> list[str]:
        """The same config from either class and on every transformers. `more` has further keys for it."""
        config = {"auto_map": {"AutoTokenizer": [_AUTO_NAME, _AUTO_NAME]}, "byte_offset": BYTE_OFFSET, **more, **roles}
        config |= {key: getattr(self, key) for key in _SETTINGS}
        config |= {"model_input_names": list(self.model_input_names), "clean_up_tokenization_spaces": False}
        named = {role: token for role, token in roles.items() if token}
        tables = {VOCAB_NAME: _VOCAB, "tokenizer_config.json": config, "special_tokens_map.json": named}
        files = {name: json.dumps(data, indent=2, sort_keys=True).encode() + b"\n" for name, data in tables.items()}
        files[Path(__file__).name] = Path(__file__).read_bytes()
        return [_write(Path(folder, name), data) for name, data in files.items()]


_BYTE_OPTIONS = set(_Bytes._call_bytes.__kwdefaults__ or ())


def _write(path: Path, data: bytes) -> str:
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{os.getpid()}")
    temporary.write_bytes(data)
    return str(temporary.replace(path))


class _PlainTokenizer(_Bytes):
    """For machines without transformers."""

    vocab_size = len(_VOCAB)
    pad_token: str | None
    bos_token: str | None
    eos_token: str | None

    def __init__(self, vocab_file: FilePath | None = None, **config: Any) -> None:
        self._check_files(vocab_file, config)
        if len(config.get("added_tokens_decoder", ())) > len(_CONTROLS):
            raise ValueError("tokenizer_config.json has added tokens, which need transformers; install it.")
        for key, default in (_SETTINGS | _ROLES).items():
            setattr(self, key, config.get(key, default))

    pad_token_id = property(lambda self: self.convert_tokens_to_ids(self.pad_token))
    bos_token_id = property(lambda self: self.convert_tokens_to_ids(self.bos_token))
    eos_token_id = property(lambda self: self.convert_tokens_to_ids(self.eos_token))

    def __len__(self) -> int:
        return len(_VOCAB)

    def get_vocab(self) -> dict[str, int]:
        return dict(_VOCAB)

    def convert_tokens_to_ids(self, tokens: Any) -> Any:
        if tokens is None or isinstance(tokens, str):
            return None if tokens is None else _VOCAB.get(tokens, _EOS)
        return [_VOCAB.get(token, _EOS) for token in tokens]

    def convert_ids_to_tokens(self, ids: object) -> Any:
        return _tokens_of(ids, list(_VOCAB))

    def decode(self, token_ids: object, skip_special_tokens: bool = True, **kwargs: object) -> str:
        return self.raw_decode(token_ids, skip_special_tokens)

    def batch_decode(
        self, sequences: Iterable[object], skip_special_tokens: bool = True, **kwargs: object
    ) -> list[str]:
        return [self.decode(ids, skip_special_tokens) for ids in sequences]

    def save_pretrained(self, save_directory: FilePath) -> tuple[str, ...]:
        roles = {role: getattr(self, role) for role in _ROLES}
        return tuple(self._write_bundle(save_directory, roles, {"tokenizer_class": "DendroByteTokenizer"}))

    @classmethod
    def from_pretrained(cls, folder: FilePath, **overrides: object) -> "_PlainTokenizer":
        config = Path(folder, "tokenizer_config.json")
        settings = json.loads(config.read_bytes()) if config.exists() else {}
        return cls(Path(folder, VOCAB_NAME), **(settings | overrides))


def _backend_json(vocab: Mapping[str, int], *, has_bos: bool = True, has_eos: bool = True) -> str:
    """The same tokenizer for the `tokenizers` library. All its versions read this, while their classes differ."""

    def step(kind: str, name: str, type_id: int) -> list[object]:
        return [{kind: {"id": name, "type_id": type_id}}]

    first = step("SpecialToken", BOS_TOKEN, 0) * has_bos + step("Sequence", "A", 0)
    first += step("SpecialToken", EOS_TOKEN, 0) * has_eos
    second = step("Sequence", "B", 1) + step("SpecialToken", EOS_TOKEN, 1) * has_eos
    markers = {name: {"id": name, "ids": [_VOCAB[name]], "tokens": [name]} for name in (BOS_TOKEN, EOS_TOKEN)}
    flags = dict.fromkeys(_TOKEN_FLAGS, False) | {"special": True}
    frame = {"type": "TemplateProcessing", "single": first, "pair": first + second, "special_tokens": markers}
    return json.dumps(
        {
            "version": "1.0",
            "added_tokens": [{"id": i, "content": name, **flags} for i, name in enumerate(_CONTROLS)],
            "post_processor": frame,
            "decoder": {"type": "Sequence", "decoders": [{"type": "ByteFallback"}, {"type": "Fuse"}]},
            "model": {"type": "BPE", "vocab": vocab, "merges": [], "byte_fallback": True},
        }
    )


class _Additions:
    """What follows from the tokens that were added to a tokenizer, so that no call has to go through them all."""

    def __init__(self, added: "Mapping[int, AddedToken] | None" = None) -> None:
        self.is_known = added is not None
        self.exist = len(added or ()) > len(_CONTROLS)
        later = [token for i, token in sorted((added or {}).items()) if i >= len(_VOCAB)]
        self.names = [*_VOCAB, *(token.content for token in later)]
        self.data = _DATA + [token.content.encode() for token in later]
        self.ordinary_data = _ORDINARY_DATA + [b"" if token.special else token.content.encode() for token in later]
        self.idle_backends: list[Tokenizer] = []  # copies that no call is using

    def __reduce__(self) -> tuple[object, ...]:
        """Pickles as one that is not known yet: `datasets` hashes a tokenizer before and after use."""
        return _Additions, ()


if PreTrainedTokenizerFast is not None:
    # BEGIN private names. Every use of a private name of transformers or tokenizers is between here and END.

    class _LazyBatch(BatchEncoding):
        """Makes the same call on the stock class when `tokens()`, `word_ids()` or the like are first used."""

        __orig_bases__ = (BatchEncoding,)  # dill would otherwise take the parent's generic bases.
        is_fast = True
        stock_call: Callable[[], BatchEncoding]

        @classmethod
        def of(cls, data: object, n_sequences: int, stock_call: Callable[[], BatchEncoding]) -> "_LazyBatch":
            batch = cls(data, n_sequences=n_sequences)
            batch.stock_call = stock_call
            del batch._encodings
            return batch

        def __getattr__(self, name: str) -> object:
            if name != "_encodings":
                return super().__getattr__(name)
            self._encodings = self.stock_call().encodings
            return self._encodings

        def __reduce__(self) -> tuple[object, ...]:
            return BatchEncoding, (self.data, self._encodings)

    class _StockTokenizer(PreTrainedTokenizerFast):
        def _convert_token_to_id_with_added_voc(self, token: str) -> int:
            found = self.backend_tokenizer.token_to_id(token)
            return _EOS if found is None else found

        def _present_settings(self) -> dict[str, object]:
            return {**vars(self), "_special_tokens_map": dict(self._special_tokens_map)}

        @staticmethod
        def _stock_twin(settings: Mapping[str, object], backend: Tokenizer) -> PreTrainedTokenizerFast:
            """The stock class with these settings. It writes each call's padding and truncation into its backend."""
            twin = object.__new__(PreTrainedTokenizerFast)
            twin.__dict__.update(settings, _tokenizer=backend)
            return twin

    # END private names

    class DendroByteTokenizer(_Bytes, _StockTokenizer):
        """Ordinary calls translate whole buffers. Others borrow a copy of the backend, so threads are safe."""

        vocab_files_names = {"vocab_file": VOCAB_NAME}
        __slotnames__: list[str] = []  # The first pickle would add this to the class, which `datasets` hashes.

        template_code: Callable[..., Any] | None = None  # `apply_guarded_template`, if the bundle has its files

        def __init__(self, vocab_file: FilePath | None = None, **config: object) -> None:
            self._check_files(vocab_file, config)
            for key in ("tokenizer_file", "add_bos_token", "add_eos_token"):
                config.pop(key, None)
            self._known_additions = _Additions()
            backend = Tokenizer.from_str(_backend_json(_VOCAB))
            super().__init__(tokenizer_object=backend, **(_SETTINGS | _ROLES | config))

        @classmethod
        def convert_to_native_format(cls, trust_remote_code: bool = False, **config: object) -> dict[str, object]:
            """transformers 5 would rebuild the backend from the vocabulary, and lose its decoder."""
            return config

        @classmethod
        def from_pretrained(cls, pretrained_model_name_or_path: FilePath, *args: object, **options: Any) -> Any:
            def quiet(record: logging.LogRecord) -> bool:
                """The config names the stock class, for readers without trust. transformers 4 would warn of that."""
                return "is not the same type as the class" not in str(record.msg)

            repo, log = (
                os.fspath(pretrained_model_name_or_path),
                logging.getLogger("transformers.tokenization_utils_base"),
            )
            log.addFilter(quiet)
            try:
                tokenizer = super().from_pretrained(repo, *args, **options)
            finally:
                log.removeFilter(quiet)
            # A plain import of the template files would have transformers demand them of every bundle.
            if options.get("trust_remote_code") and "ChatTemplate" in tokenizer.init_kwargs.get("auto_map", ()):
                hub = {
                    key: value for key, value in options.items() if key in ("cache_dir", "local_files_only", "token")
                }
                commit = None if os.path.isdir(repo) else re.fullmatch("[0-9a-f]{40}", Path(__file__).parent.name)
                hub["revision"] = commit[0] if commit else options.get("revision")  # that of the code running now
                tokenizer.template_code = dynamic_module_utils.get_class_from_dynamic_module(
                    _TEMPLATE_CODE, repo, **hub
                )
            return tokenizer

        def update_post_processor(self) -> None:
            """The frame is fixed; `add_bos` and `add_eos` change it for one call."""

        def add_tokens(self, new_tokens: object, special_tokens: bool = False) -> int:
            try:
                return super().add_tokens(new_tokens, special_tokens)
            finally:
                self._known_additions = _Additions()

        def _additions(self) -> _Additions:
            known = self._known_additions
            has_grown = self.backend_tokenizer.id_to_token(len(known.names)) is not None  # behind `add_tokens`' back
            if has_grown or not known.is_known:
                known = self._known_additions = _Additions(self.added_tokens_decoder)
            return known

        @functools.wraps(PreTrainedTokenizerFast.apply_chat_template, assigned=())  # for its signature
        def apply_chat_template(self, *args: object, **kwargs: object) -> Any:
            """As in transformers, but a typed marker stays text, and a mask needs no tags in the template."""
            bound = inspect.signature(super().apply_chat_template).bind(*args, **kwargs)
            bound.apply_defaults()
            call = bound.arguments.pop("kwargs") | bound.arguments
            if guarded := self.template_code or (package and package.template_code()):
                return guarded(self, call)
            remedy = "install tokenbundle, or pack the template with --chat-template."
            given = json.dumps({**call, "chat_template": None}, ensure_ascii=False, default=str)
            sanitizes = call.pop("sanitize_control_tokens", None) is not False and call["tokenize"]
            if sanitizes and any(name[:-1] in given or name[1:] in given for name in self.all_special_tokens):
                raise ValueError(f"a message spells a control token, and this bundle cannot keep it text; {remedy}")
            template = self.get_chat_template(call["chat_template"], call["tools"])
            tags_suffice = re.search(r"{%-?\s*generation", template) and not re.search('"weight": (0|false)', given)
            if call["return_assistant_tokens_mask"] and not tags_suffice:
                raise ValueError(f"this bundle lacks the code that finds the assistant's turns; {remedy}")
            return super().apply_chat_template(**call)

        def __call__(self, text: object = None, text_pair: object = None, *args: object, **options: Any) -> Any:
            additions, settings = self._additions(), self._present_settings()
            is_plain = options.keys() <= _BYTE_OPTIONS and self.model_input_names == _Bytes.model_input_names
            if is_plain and not args and not additions.exist:
                # The result keeps all that it needs, so nothing that changes later can change its word ids.
                sides = copy.copy(text), copy.copy(text_pair)
                return _LazyBatch.of(
                    self._call_bytes(text, text_pair, **options),
                    2 if _is_pair(text, text_pair) else 1,
                    lambda: self._stock_call(settings, Tokenizer.from_str(_backend_json(_VOCAB)), *sides, **options),
                )
            try:
                backend = additions.idle_backends.pop()
            except IndexError:
                backend = copy.deepcopy(self.backend_tokenizer)
            try:
                return self._stock_call(settings, backend, text, text_pair, *args, **options)
            finally:
                additions.idle_backends.append(backend)

        def _stock_call(
            self,
            settings: Mapping[str, object],
            backend: Tokenizer,
            *args: object,
            add_special_tokens: bool = True,
            add_bos: bool | None = None,
            add_eos: bool | None = None,
            **options: object,
        ) -> BatchEncoding:
            _refuse_surrogates(args[:2])
            has_bos, has_eos = _frame(add_special_tokens, add_bos, add_eos)
            only_frame = Tokenizer.from_str(_backend_json({}, has_bos=has_bos, has_eos=has_eos))
            backend.post_processor = only_frame.post_processor
            return self._stock_twin(settings, backend)(*args, **options)

        def tokenize(self, text: str, pair: str | None = None, add_special_tokens: bool = False, **options: Any) -> Any:
            return self.convert_ids_to_tokens(self.encode(text, pair, add_special_tokens, **options))

        def _table(self, skip_special_tokens: bool) -> list[bytes]:
            additions = self._additions()
            return additions.ordinary_data if skip_special_tokens else additions.data

        def decode(self, token_ids: object, skip_special_tokens: bool = False, *_: object, **kwargs: object) -> Any:
            ids = _plain(token_ids)
            if isinstance(ids, list | tuple) and ids and isinstance(_plain(ids[0]), list | tuple):
                return self.batch_decode(ids, skip_special_tokens)
            return self.raw_decode(ids, skip_special_tokens)

        def batch_decode(
            self, sequences: Iterable[object], skip_special_tokens: bool = False, *_: object, **kwargs: object
        ) -> list[str]:
            return [self.decode(ids, skip_special_tokens) for ids in sequences]

        def convert_tokens_to_string(self, tokens: list[str]) -> str:
            return self.decode(self.convert_tokens_to_ids(tokens))

        def convert_ids_to_tokens(self, ids: object, skip_special_tokens: bool = False) -> str | list[str]:
            tokens = _tokens_of(ids, self._additions().names)
            if isinstance(tokens, str) or not skip_special_tokens:
                return tokens
            skipped = set(self.all_special_tokens)
            return [token for token in tokens if token not in skipped]

        def get_special_tokens_mask(
            self, token_ids_0: list[int], token_ids_1: list[int] | None = None, already_has_special_tokens: bool = False
        ) -> list[int]:
            if already_has_special_tokens:
                return super().get_special_tokens_mask(token_ids_0, token_ids_1, True)
            return [1, *[0] * len(token_ids_0), 1, *([] if token_ids_1 is None else [*[0] * len(token_ids_1), 1])]

        def save_pretrained(
            self,
            save_directory: FilePath,
            legacy_format: bool | None = None,
            filename_prefix: str | None = None,
            push_to_hub: bool = False,
            **kwargs: object,
        ) -> tuple[str, ...]:
            if filename_prefix:
                raise ValueError(
                    "a bundle's file names are fixed; save into another folder instead of filename_prefix."
                )
            with tempfile.TemporaryDirectory() as folder:
                super().save_pretrained(folder)
                stock = json.loads(Path(folder, "tokenizer_config.json").read_bytes())
                files = {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("*.jinja")}
            # Each major version of transformers writes some keys that the other misreads.
            left_out = r".*_(file|special_tokens)|backend|is_local|local_files_only|use_fast|auto_map|add_prefix_space"
            more = {key: value for key, value in stock.items() if not re.fullmatch(left_out, key)}
            more["tokenizer_class"] = "PreTrainedTokenizerFast"  # the class for readers without trust
            added = sorted(self.added_tokens_decoder.items())
            roles = dict.fromkeys(_ROLES) | {key: t for key, t in self.special_tokens_map.items() if isinstance(t, str)}
            fields = ("content", *_TOKEN_FLAGS)
            more["added_tokens_decoder"] = {str(i): {key: getattr(token, key) for key in fields} for i, token in added}
            if listed := [token.content for _, token in added if token.special and token.content not in roles.values()]:
                more["additional_special_tokens"] = listed
            if self.chat_template:
                more["chat_template"] = self.chat_template
                if guarded := self.template_code or (package and package.template_code()):
                    more["auto_map"] = {"AutoTokenizer": [_AUTO_NAME, _AUTO_NAME], "ChatTemplate": _TEMPLATE_CODE}
                    for name in ("bundle_template.py", "bundle_tracing.py"):
                        files[Path(name)] = Path(inspect.getfile(guarded)).with_name(name).read_bytes()
            backend = json.loads(self.backend_tokenizer.to_str()) | {"truncation": None, "padding": None}
            files[Path("tokenizer.json")] = json.dumps(backend, ensure_ascii=False, separators=(",", ":")).encode()
            saved = [_write(Path(save_directory, name), data) for name, data in files.items()]
            saved += self._write_bundle(save_directory, roles, more)
            if push_to_hub:
                self.push_to_hub(kwargs.pop("repo_id", Path(save_directory).name), **kwargs)
            return tuple(saved)

        def save_vocabulary(self, save_directory: FilePath, filename_prefix: str | None = None) -> tuple[str]:
            name = f"{filename_prefix}-{VOCAB_NAME}" if filename_prefix else VOCAB_NAME
            return (_write(Path(save_directory, name), json.dumps(_VOCAB, indent=2, sort_keys=True).encode() + b"\n"),)

        def train_new_from_iterator(self, *args: object, **kwargs: object) -> Any:
            raise ValueError("Dendro's table is fixed, and learns nothing; use `tokenbundle train` for a vocabulary.")

else:
    DendroByteTokenizer = _PlainTokenizer  # type: ignore[misc,assignment]
