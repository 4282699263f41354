"""Dendro's tokenizer: UTF-8 bytes with nothing learned. Byte b is id b + 3, after `<pad>`, `<bos>` and `<eos>`.

This file stands alone. `DendroByteTokenizer` is a transformers class where transformers is installed, and otherwise a
small class with the same calls. Both take their ids from `_Bytes`.
"""

import codecs
import copy
import json
import logging
import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

try:
    from tokenizers import AddedToken, Tokenizer, decoders, models, processors
    from transformers import BatchEncoding, PreTrainedTokenizerFast
except ImportError:
    PreTrainedTokenizerFast = None

PAD_TOKEN, BOS_TOKEN, EOS_TOKEN = "<pad>", "<bos>", "<eos>"
BYTE_OFFSET = 3
MAX_LENGTH = 131_072
VOCAB_NAME = "dendro_vocab.json"

_CONTROLS = (PAD_TOKEN, BOS_TOKEN, EOS_TOKEN)
_BOS, _EOS = 1, 2
_VOCAB = {token: i for i, token in enumerate([*_CONTROLS, *(f"<0x{byte:02X}>" for byte in range(256))])}
_DATA = [*(token.encode() for token in _CONTROLS), *(bytes([byte]) for byte in range(256))]
# UTF-8 has no byte over 0xF4, so the ids of any text fit in bytes, and whole buffers can be translated.
_TO_IDS = bytes((byte + BYTE_OFFSET) % 256 for byte in range(256))
_TO_BYTES = bytes((i - BYTE_OFFSET) % 256 for i in range(256))
_AUTO_NAME = "tokenization_dendro_omni.DendroByteTokenizer"
_ROLES = {"pad_token": PAD_TOKEN, "bos_token": BOS_TOKEN, "eos_token": EOS_TOKEN}
_SETTINGS = {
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


def _refuse_surrogates(texts: Any) -> None:
    for text in texts:
        if isinstance(text, str):
            _byte_ids(text)
        elif isinstance(text, list | tuple):
            _refuse_surrogates(text)


def _checked(ids: Any) -> list[int]:
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    ids = list(ids) if isinstance(ids, Iterable) else [ids]
    if set(map(type, ids)) - {int} or min(ids, default=0) < 0:
        ids = [value.tolist() if hasattr(value, "tolist") else value for value in ids]
        for position, value in enumerate(ids):
            if type(value) is not int or value < 0:
                raise ValueError(f"{value!r} at position {position} is not an id; ids are ints from 0.")
    return ids


def _cut(sides: list[bytes], room: int, strategy: Any, left: bool) -> list[bytes]:
    """Truncates one text or a pair as `tokenizers` does."""
    sizes = [len(side) for side in sides]
    if sum(sizes) <= room:
        return sides
    if strategy in ("only_first", "only_second"):
        which = int(strategy == "only_second")
        if which >= len(sizes) or sizes[which] <= sum(sizes) - room:
            raise ValueError(f"truncation={strategy!r} cannot bring this text down to max_length.")
        sizes[which] -= sum(sizes) - room
    elif len(sizes) == 1:
        sizes = [room]
    else:
        shorter = int(sizes[0] > sizes[1])
        sizes[shorter] = min(sizes[shorter], room // 2)
        sizes[1 - shorter] = room - sizes[shorter]
    return [side[len(side) - size :] if left else side[:size] for side, size in zip(sides, sizes, strict=True)]


def _tensors(data: dict[str, Any], kind: Any) -> dict[str, Any]:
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
        self._tokenizer, self._skip = tokenizer, skip_special_tokens
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")

    def step(self, token_ids: Any) -> str:
        return self._utf8.decode(self._tokenizer._bytes_of(token_ids, self._skip))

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
    pad_token_id: Any

    @staticmethod
    def _check_files(vocab_file: Any, config: dict[str, Any]) -> None:
        try:
            same = not vocab_file or json.loads(Path(vocab_file).read_bytes()) == _VOCAB
        except ValueError:
            same = False
        if not same or config.pop("byte_offset", BYTE_OFFSET) != BYTE_OFFSET:
            raise ValueError(
                f"{vocab_file or 'byte_offset'}: this is not Dendro's table, and other ids would ruin a model."
            )

    def __call__(self, text: Any, text_pair: Any = None, **options: Any) -> Any:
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
        return [b"", b"", b"", *_DATA[BYTE_OFFSET:]] if skip_special_tokens else _DATA

    def _bytes_of(self, ids: Any, skip_special_tokens: bool) -> bytes:
        ids = _checked(ids)
        if max(ids, default=0) < 256 and (skip_special_tokens or min(ids, default=BYTE_OFFSET) >= BYTE_OFFSET):
            return bytes(ids).translate(_TO_BYTES, bytes(range(BYTE_OFFSET)))
        table = self._table(skip_special_tokens)
        return b"".join([table[i] for i in ids if i < len(table)])  # Models pad their output layer past the table.

    def decode_bytes(self, ids: Any, *, skip_special_tokens: bool = True) -> str:
        return self._bytes_of(ids, skip_special_tokens).decode("utf-8", "replace")

    def raw_decode(self, token_ids: Any, skip_special_tokens: bool = True, **kwargs: Any) -> str:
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
        text: Any,
        text_pair: Any = None,
        *,
        add_special_tokens: bool = True,
        add_bos: bool | None = None,
        add_eos: bool | None = None,
        padding: Any = False,
        truncation: Any = None,
        max_length: int | None = None,
        pad_to_multiple_of: int | None = None,
        padding_side: str | None = None,
        split_special_tokens: bool | None = None,
        return_tensors: Any = None,
        return_token_type_ids: bool | None = None,
        return_attention_mask: bool | None = None,
        return_special_tokens_mask: bool = False,
        verbose: bool = True,
    ) -> dict[str, Any]:
        padding, truncation = getattr(padding, "value", padding), getattr(truncation, "value", truncation)
        if padding not in (True, False, "longest", "max_length", "do_not_pad"):
            raise ValueError(f"padding is {padding!r}; give True, False, 'longest' or 'max_length'.")
        if truncation not in (True, False, None, "longest_first", "only_first", "only_second", "do_not_truncate"):
            raise ValueError(f"truncation is {truncation!r}; give True, False, 'only_first' or 'only_second'.")
        if truncation is None and padding is False:
            truncation = max_length is not None
        max_length = self.model_max_length if max_length is None else max_length
        bos, eos = (bool(add_special_tokens if wanted is None else wanted) for wanted in (add_bos, add_eos))
        as_text = self.split_special_tokens if split_special_tokens is None else split_special_tokens

        single = isinstance(text, str)
        if not single and not isinstance(text, list | tuple):
            raise ValueError(f"text must be a str or a list of str, not {type(text).__name__}.")
        if text_pair is not None and not single and (isinstance(text_pair, str) or len(text_pair) != len(text)):
            raise ValueError(f"text_pair must be a list as long as text, which has {len(text)}.")
        if single:
            text, text_pair = [text], [text_pair] if text_pair else None
        rows: list[bytes] = []
        types, marks = [], []
        for row in text if text_pair is None else zip(text, text_pair, strict=True):
            if not all(isinstance(side, str) for side in (row if isinstance(row, list | tuple) else [row])):
                raise ValueError(f"text {len(rows)} must be a str or a pair of them.")
            sides = [_byte_ids(side) for side in ([row] if isinstance(row, str) else row)]
            for i, name in enumerate(() if as_text else _CONTROLS):
                sides = [side.replace(_byte_ids(name), bytes([i])) for side in sides]
            if truncation and truncation != "do_not_truncate":
                if (room := max_length - bos - eos * len(sides)) < 0:
                    raise ValueError(f"max_length {max_length} leaves no room for the tokens that this tokenizer adds.")
                sides = _cut(sides, room, truncation, self.truncation_side == "left")
            rows.append(bytes([_BOS] * bos) + b"".join(side + bytes([_EOS] * eos) for side in sides))
            types.append(bytes(bos + len(sides[0]) + eos).ljust(len(rows[-1]), b"\1") if return_token_type_ids else b"")
            marks.append(b"\1" * bos + b"".join(bytes(len(side)) + b"\1" * eos for side in sides))

        width = 0
        if padding and padding != "do_not_pad":
            if self.pad_token_id is None:
                raise ValueError("padding needs a pad_token, and this tokenizer has none.")
            width = max_length if padding == "max_length" else max(map(len, rows), default=0)
            width += -width % (pad_to_multiple_of or 1)
        left = (padding_side or self.padding_side) == "left"

        def padded(table: Iterable[Any], pad: int) -> list[list[int]]:
            return [[pad] * (width - len(r)) + list(r) if left else list(r) + [pad] * (width - len(r)) for r in table]

        data = {"input_ids": padded(rows, self.pad_token_id) if width else list(map(list, rows))}
        if return_token_type_ids:
            data["token_type_ids"] = padded(types, 0)
        if return_attention_mask is not False:
            ones = [[1] * len(row) for row in rows]
            data["attention_mask"] = padded(ones, 0) if width else ones
        if return_special_tokens_mask:
            data["special_tokens_mask"] = padded(marks, 1)
        if return_tensors:
            return _tensors(data, getattr(return_tensors, "value", return_tensors))
        return {key: table[0] for key, table in data.items()} if single else data

    def _write_bundle(
        self, folder: str | os.PathLike[str], roles: Mapping[str, Any], more: Mapping[str, Any]
    ) -> list[str]:
        """The same config from either class and on every transformers. `more` has further keys for it."""
        config = {**{key: getattr(self, key) for key in _SETTINGS}, **roles, **more}
        config |= {"auto_map": {"AutoTokenizer": [_AUTO_NAME, _AUTO_NAME]}, "byte_offset": BYTE_OFFSET}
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

    def __init__(self, vocab_file: str | os.PathLike[str] | None = None, **config: Any) -> None:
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

    def convert_ids_to_tokens(self, ids: Any) -> Any:
        return _tokens_of(ids, list(_VOCAB))

    def decode(self, token_ids: Any, skip_special_tokens: bool = True, **kwargs: Any) -> str:
        return self.raw_decode(token_ids, skip_special_tokens)

    def batch_decode(self, sequences: Iterable[Any], skip_special_tokens: bool = True, **kwargs: Any) -> list[str]:
        return [self.decode(ids, skip_special_tokens) for ids in sequences]

    def save_pretrained(self, save_directory: str | os.PathLike[str]) -> tuple[str, ...]:
        roles = {role: getattr(self, role) for role in _ROLES}
        return tuple(self._write_bundle(save_directory, roles, {"tokenizer_class": "DendroByteTokenizer"}))

    @classmethod
    def from_pretrained(cls, folder: str | os.PathLike[str], **overrides: Any) -> "_PlainTokenizer":
        config = Path(folder, "tokenizer_config.json")
        return cls(Path(folder, VOCAB_NAME), **(json.loads(config.read_bytes()) if config.exists() else {}) | overrides)


def _tokens_of(ids: Any, names: Sequence[str]) -> Any:
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    checked = _checked(ids)
    if max(checked, default=0) >= len(names):
        raise ValueError(f"id {max(checked)} at position {checked.index(max(checked))} is past the {len(names)} ids.")
    return [names[i] for i in checked] if isinstance(ids, Iterable) else names[checked[0]]


def _template(bos: bool, eos: bool) -> Any:
    single = [f"{BOS_TOKEN}:0"] * bos + ["$A:0"] + [f"{EOS_TOKEN}:0"] * eos
    pair = [*single, "$B:1"] + [f"{EOS_TOKEN}:1"] * eos
    return processors.TemplateProcessing(
        single=single, pair=pair, special_tokens=[(BOS_TOKEN, _BOS), (EOS_TOKEN, _EOS)]
    )


if PreTrainedTokenizerFast is not None:

    class _Encoded(BatchEncoding):
        """Asks the backend for `tokens()`, `word_ids()` and the like on first use."""

        __orig_bases__ = (BatchEncoding,)  # dill would otherwise take the parent's generic bases.
        is_fast = True

        def __getattr__(self, name: str) -> Any:
            if name != "_encodings":
                return super().__getattr__(name)
            self._encodings = self.__dict__["_stock_call"]().encodings
            return self._encodings

        def __reduce__(self) -> Any:
            return BatchEncoding, (self.data, self._encodings)

    class DendroByteTokenizer(_Bytes, PreTrainedTokenizerFast):
        """Ordinary calls translate whole buffers. Others get their own copy of the backend, so threads are safe."""

        vocab_files_names = {"vocab_file": VOCAB_NAME}
        __slotnames__: list[str] = []  # The first pickle would add this to the class, which `datasets` hashes.

        def __init__(self, vocab_file: str | os.PathLike[str] | None = None, **config: Any) -> None:
            self._check_files(vocab_file, config)
            backend = Tokenizer(models.BPE(_VOCAB, [], byte_fallback=True))
            backend.add_special_tokens([AddedToken(name, special=True, normalized=False) for name in _CONTROLS])
            backend.decoder = decoders.Sequence([decoders.ByteFallback(), decoders.Fuse()])
            backend.post_processor = _template(True, True)
            for key in ("tokenizer_file", "add_bos_token", "add_eos_token"):
                config.pop(key, None)
            super().__init__(tokenizer_object=backend, **(_SETTINGS | _ROLES | config))

        @classmethod
        def convert_to_native_format(cls, trust_remote_code: bool = False, **config: Any) -> dict[str, Any]:
            return config

        @classmethod
        def from_pretrained(cls, *args: Any, **options: Any) -> Any:
            """The config names the stock class, for readers without trust. transformers 4 would warn of that."""
            log = logging.getLogger("transformers.tokenization_utils_base")
            log.addFilter(quiet := lambda record: "is not the same type as the class" not in str(record.msg))
            try:
                return super().from_pretrained(*args, **options)
            finally:
                log.removeFilter(quiet)

        def update_post_processor(self) -> None:
            """The frame is fixed; `add_bos` and `add_eos` change it for one call."""

        def _has_added_tokens(self) -> bool:
            return len(self._tokenizer.get_added_tokens_decoder()) > len(_CONTROLS)

        def __call__(self, text: Any = None, text_pair: Any = None, *args: Any, **options: Any) -> Any:
            plain = options.keys() <= _BYTE_OPTIONS and self.model_input_names == _Bytes.model_input_names
            if args or not plain or self._has_added_tokens():
                return self._stock_call(text, text_pair, *args, **options)
            out = _Encoded(self._call_bytes(text, text_pair, **options), n_sequences=1)
            text, text_pair = copy.copy(text), copy.copy(text_pair)
            out._stock_call = lambda: self._stock_call(text, text_pair, **options)
            del out._encodings
            return out

        def _stock_call(
            self, *args: Any, add_bos: bool | None = None, add_eos: bool | None = None, **options: Any
        ) -> Any:
            _refuse_surrogates(args[:2])
            framed = options.pop("add_special_tokens", True)
            twin = object.__new__(PreTrainedTokenizerFast)
            twin.__dict__ |= {**self.__dict__, "_tokenizer": copy.deepcopy(self._tokenizer)}
            twin._tokenizer.post_processor = _template(*(bool(framed if w is None else w) for w in (add_bos, add_eos)))
            return twin(*args, **options)

        def tokenize(self, text: str, pair: str | None = None, add_special_tokens: bool = False, **options: Any) -> Any:
            return self.convert_ids_to_tokens(self.encode(text, pair, add_special_tokens, **options))

        def _table(self, skip_special_tokens: bool) -> list[bytes]:
            later = [token for i, token in sorted(self.added_tokens_decoder.items()) if i >= len(_VOCAB)]
            more = [b"" if token.special and skip_special_tokens else token.content.encode() for token in later]
            return super()._table(skip_special_tokens) + more

        def decode(self, token_ids: Any, skip_special_tokens: bool = False, *_: Any, **kwargs: Any) -> Any:
            ids = token_ids.tolist() if hasattr(token_ids, "tolist") else token_ids
            first = ids[0] if isinstance(ids, list | tuple) and ids else None
            if isinstance(first, list | tuple) or getattr(first, "ndim", None):
                return self.batch_decode(ids, skip_special_tokens)
            return self.raw_decode(ids, skip_special_tokens)

        def batch_decode(self, sequences: Any, skip_special_tokens: bool = False, *_: Any, **kwargs: Any) -> list[str]:
            return [self.decode(ids, skip_special_tokens) for ids in sequences]

        def convert_tokens_to_string(self, tokens: list[str]) -> str:
            return self.decode(self.convert_tokens_to_ids(tokens))

        def _convert_token_to_id_with_added_voc(self, token: str) -> int:
            found = self._tokenizer.token_to_id(token)
            return _EOS if found is None else found

        def convert_ids_to_tokens(self, ids: Any, skip_special_tokens: bool = False) -> Any:
            later = [token.content for i, token in sorted(self.added_tokens_decoder.items()) if i >= len(_VOCAB)]
            tokens, skipped = _tokens_of(ids, [*_VOCAB, *later]), self.all_special_tokens if skip_special_tokens else ()
            return tokens if isinstance(tokens, str) else [token for token in tokens if token not in skipped]

        def get_special_tokens_mask(
            self, token_ids_0: list[int], token_ids_1: list[int] | None = None, already_has_special_tokens: bool = False
        ) -> list[int]:
            if already_has_special_tokens:
                return super().get_special_tokens_mask(token_ids_0, token_ids_1, True)
            return [1, *[0] * len(token_ids_0), 1, *([] if token_ids_1 is None else [*[0] * len(token_ids_1), 1])]

        def save_pretrained(
            self,
            save_directory: Any,
            legacy_format: Any = None,
            filename_prefix: Any = None,
            push_to_hub: bool = False,
            **kwargs: Any,
        ) -> tuple[str, ...]:
            if filename_prefix:
                raise ValueError(
                    "a bundle's file names are fixed; save into another folder instead of filename_prefix."
                )
            added = self.added_tokens_decoder
            roles = dict.fromkeys(_ROLES) | {key: t for key, t in self.special_tokens_map.items() if isinstance(t, str)}
            more: dict[str, Any] = {"tokenizer_class": "PreTrainedTokenizerFast"}  # the class for readers without trust
            more["added_tokens_decoder"] = {str(i): token.__getstate__() for i, token in added.items()}
            if listed := [t.content for i, t in sorted(added.items()) if t.special and t.content not in roles.values()]:
                more["additional_special_tokens"] = listed
            if self.chat_template:
                more["chat_template"] = self.chat_template
            backend = copy.deepcopy(self._tokenizer)
            backend.no_padding()
            backend.no_truncation()
            saved = [_write(Path(save_directory, "tokenizer.json"), backend.to_str().encode())]
            saved += self._write_bundle(save_directory, roles, more)
            if push_to_hub:
                options = {key: kwargs[key] for key in ("commit_message", "private", "token") if key in kwargs}
                self.push_to_hub(kwargs.get("repo_id", Path(save_directory).name), **options)
            return tuple(saved)

else:
    DendroByteTokenizer = _PlainTokenizer  # type: ignore[misc,assignment]
