# SPDX-License-Identifier: MIT
"""The transformers class. It holds a table, a codec and perhaps a chat format, and passes each call on to them."""

import functools
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import AddedToken, Tokenizer
from transformers import BatchEncoding, PreTrainedTokenizerBase

from .bundle_arguments import NO_PAIRS, Request
from .bundle_calls import Call
from .bundle_config import TEMPLATE_NAME, apply_config, as_added, config_files, framing_of
from .bundle_files import code_files, parse_json, read_bytes, set_aside, write_files
from .bundle_library import stock_json
from .bundle_offsets import locate_texts
from .bundle_parts import ChatFormat, ChatOptions, Codec, Decoder, FilePath, Rows, Stream, Table
from .bundle_portable import ListRows
from .bundle_private import HUB_OPTIONS, LazyBatch, TransformersHooks, UnpaddedBatch, find_file
from .bundle_table import checked_ids, plain
from .bundle_template_call import ChatCall, TemplateAttribute, control_tokens, warn_of_empty_masks
from .bundle_template_ids import TemplateEncoder
from .bundle_template_plans import TemplateChats

_FRAME_OPTIONS = {"add_special_tokens", "split_special_tokens"}
_USUAL_INPUTS = ["input_ids", "attention_mask"]


class _Derived:
    """What a tokenizer has worked out from its settings and added tokens. A change to either starts a new one."""

    def __init__(self) -> None:
        self.usual_call: Call | None = None
        self.calls: dict[tuple[bool, bool | None], Call] = {}
        self.decoders: dict[bool, Decoder] = {}
        self.added_tokens: dict[int, AddedToken] | None = None
        self.backend: Tokenizer | None = None
        self.template_chats: TemplateChats | None = None

    def __reduce__(self) -> tuple[object, ...]:
        """Pickles as an empty one: `datasets` hashes a tokenizer's `__dict__`, before and after use."""
        return _Derived, ()


class BundleTokenizer(TransformersHooks):
    """A family sets `auto_name` and `vocab_files_names`, and hands its parts and the config to `__init__`."""

    auto_name: str  # "module.Class", for auto_map
    vocab_files_names: dict[str, str] = {}  # for each file argument of the family's `__init__`, its name in a bundle
    config_class_name = ""  # for `tokenizer_class`, if transformers has a class of its own with this one's name
    takes_pairs = True
    finds_control_tokens = True  # in the text of a plain call
    is_fast = True
    model_input_names = ["input_ids", "attention_mask"]
    add_bos_token = add_eos_token = False  # These hide the properties of a stock class further along the bases.

    def __init__(self, table: Table, codec: Codec, chat_format: ChatFormat | None, config: Mapping[str, Any]) -> None:
        self.table, self.codec, self.chat_format = table, codec, chat_format
        # Not `super()`: where a family is also a PreTrainedTokenizerFast, that would build a backend.
        PreTrainedTokenizerBase.__init__(self, **apply_config(config, table))
        self.add_bos_token = config.get("add_bos_token", False)
        self.add_eos_token = config.get("add_eos_token", False)
        self._derived = _Derived()
        _ = codec.encoder  # It is built now, so that a forced engine that is missing fails the loading.

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        object.__setattr__(self, "_derived", _Derived())

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "deprecation_warnings": {}}

    # Loading and saving. transformers' own methods leave data files behind.

    @classmethod
    def _find_state(cls, find: Callable[[str], str | None]) -> dict[str, str | None]:
        """The file arguments of `__init__`. `find` gives the local path of a file in the repo, if it has one."""
        return {argument: find(name) for argument, name in cls.vocab_files_names.items()}

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: FilePath, *init_inputs: object, **kwargs: object) -> Any:
        make: Callable[..., BundleTokenizer] = cls  # Each family has arguments of its own.
        repo = os.fspath(pretrained_model_name_or_path)
        hub_options = {key: kwargs[key] for key in HUB_OPTIONS if kwargs.get(key) is not None}
        overrides = {key: value for key, value in kwargs.items() if key not in HUB_OPTIONS and not key.startswith("_")}
        if os.path.isfile(repo):
            return make(repo, *init_inputs, **overrides)

        find = functools.partial(find_file, repo, hub_options)
        config = parse_json(read_bytes(path), path) if (path := find("tokenizer_config.json")) else {}
        config.pop("tokenizer_file", None)
        if path := find(TEMPLATE_NAME):
            config["chat_template"] = Path(path).read_text("utf-8-sig")
        files = cls._find_state(find)
        if missing := [cls.vocab_files_names[key] for key, path in files.items() if not (path or overrides.get(key))]:
            raise FileNotFoundError(f"{repo}: there is no {' and no '.join(missing)}; {cls.__name__} needs it.")
        return make(*init_inputs, **{**config, **files, **overrides, "name_or_path": repo})

    def save_pretrained(
        self,
        save_directory: FilePath,
        legacy_format: bool | None = None,
        filename_prefix: str | None = None,
        push_to_hub: bool = False,
        **kwargs: object,
    ) -> tuple[str, ...]:
        """Writes the state, the configs and the code: all that `AutoTokenizer` needs."""
        if filename_prefix:
            raise ValueError("a bundle's file names are fixed; save into another folder instead of filename_prefix.")
        files = self.codec.files()
        if stock := self._stock_json():
            files["tokenizer.json"] = stock.encode()
        entry = Path(__file__).with_name(self.auto_name.split(".")[0] + ".py")
        files |= code_files(entry if entry.exists() else Path(inspect.getfile(type(self))))
        files |= config_files(self, self.table, self.auto_name, has_stock_file=stock is not None)
        paths = write_files(save_directory, files)
        if TEMPLATE_NAME not in files:
            set_aside(Path(save_directory, TEMPLATE_NAME))  # Readers would take it for this tokenizer's template.
        if push_to_hub:
            options = {key: kwargs[key] for key in ("commit_message", "private", "token") if key in kwargs}
            self.push_to_hub(kwargs.get("repo_id", Path(save_directory).name), **options)
        return tuple(map(str, paths))

    def _stock_json(self) -> str | None:
        model, call = self.codec.stock_model(), self.plain_call()
        return stock_json(model, self.table, call.prefix, call.suffix, call.framing) if model else None

    def stock_backend(self) -> Tokenizer | None:
        """An equal `tokenizers.Tokenizer`, if there is one: `backend_tokenizer`. Changing it changes nothing here."""
        derived = self._derived
        if derived.backend is None and (stock := self._stock_json()):
            derived.backend = Tokenizer.from_str(stock)
        return derived.backend

    # The table

    def __len__(self) -> int:
        return len(self.table.spellings)

    @property
    def vocab_size(self) -> int:
        """The ids that the model was trained with, control tokens included. `len` also counts later ones."""
        return self.table.base_size

    def get_vocab(self) -> dict[str, int]:
        return dict(self.table.ids)

    def get_added_vocab(self) -> dict[str, int]:
        return {token.content: i for i, token in sorted(self.table.added.items())}

    vocab = property(get_vocab)
    added_tokens_encoder = property(get_added_vocab)

    @property
    def added_tokens_decoder(self) -> dict[int, AddedToken]:
        derived = self._derived
        if derived.added_tokens is None:
            derived.added_tokens = {i: AddedToken(**token._asdict()) for i, token in sorted(self.table.added.items())}
        return dict(derived.added_tokens)

    def add_tokens(self, new_tokens: object, special_tokens: bool = False) -> int:
        if not new_tokens:
            return 0
        size = len(self)
        given = new_tokens if isinstance(new_tokens, list | tuple) else [new_tokens]
        try:
            for token in given:
                self.table.add(as_added(token, special=special_tokens))
        finally:
            self._derived = _Derived()
        return len(self) - size

    def _unknown_id(self, token: str) -> int | None:
        return self.table.ids.get(str(self.unk_token)) if self.unk_token else None

    def convert_tokens_to_ids(self, tokens: Any) -> Any:
        if tokens is None:
            return None
        if isinstance(tokens, str | AddedToken):
            found = self.table.ids.get(str(tokens))
            return self._unknown_id(str(tokens)) if found is None else found
        return [self.convert_tokens_to_ids(token) for token in tokens]

    def convert_ids_to_tokens(self, ids: object, skip_special_tokens: bool = False) -> Any:
        table, ids = self.table, plain(ids)
        is_many = isinstance(ids, Iterable)
        skips, data = skip_special_tokens and is_many, table.decoded(skip_special_tokens)
        tokens = [table.spellings[i] for i in checked_ids(ids, data) if data[i] or not skips]
        return tokens if is_many else tokens[0]

    def token_bytes(self) -> list[int]:
        """For each id, the bytes of text that it stands for: 0 for control tokens. Bits per byte divides by these."""
        return [len(data or b"") for data in self.table.decoded(True)]

    # Encoding

    @property
    def engine(self) -> str:
        """Either "native" or "portable". Both give the same ids."""
        return self.codec.engine

    def plain_call(self, add_special_tokens: bool = True, split_special_tokens: bool | None = None) -> Call:
        """The settings of a call that neither cuts nor pads."""
        derived, key = self._derived, (add_special_tokens, split_special_tokens)
        if call := derived.calls.get(key):
            return call
        as_text = self.split_special_tokens if split_special_tokens is None else split_special_tokens
        markers = self.table.markers(
            control_tokens=self.finds_control_tokens and not as_text, later_special_tokens=not as_text
        )
        prefix = [self.bos_token_id] if add_special_tokens and self.add_bos_token and self.bos_token else []
        suffix = [self.eos_token_id] if add_special_tokens and self.add_eos_token and self.eos_token else []
        framing = framing_of(self.init_kwargs, self.table, prefix, suffix)
        call = derived.calls[key] = Call(self.table, self.codec, markers, prefix, suffix, framing)
        derived.usual_call = derived.calls.get((True, None))
        return call

    def encode_ordinary(self, text: str) -> list[int]:
        """The ids of the text as the vocabulary alone gives them: no token is added or recognised."""
        try:
            return self.codec.encoder.encode(text)
        except UnicodeError:
            return self.codec.encoder.encode(self.codec.mended(text))

    def encode_arrays(self, texts: Iterable[str], num_threads: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """`(ids, offsets)`, with no control token added or recognised: text i has `ids[offsets[i]:offsets[i + 1]]`."""
        return self.plain_call(False, True).batch_rows(texts, num_threads).arrays()

    def encode(self, text: object, *args: object, **kwargs: Any) -> Any:
        if type(text) is str and not args and kwargs.keys() <= _FRAME_OPTIONS:
            return self.plain_call(**kwargs).ids(text)
        return super().encode(text, *args, **kwargs)

    def __call__(self, text: object = None, *args: object, **kwargs: Any) -> BatchEncoding:
        # For one short text, transformers' handling of arguments takes ten times as long as the encoding.
        if args or (kwargs and kwargs.keys() - _FRAME_OPTIONS) or self.model_input_names != _USUAL_INPUTS:
            return super().__call__(text, *args, **kwargs)
        call = self.plain_call(**kwargs) if kwargs else self._derived.usual_call or self.plain_call()
        if type(text) is str:
            ids = call.ids(text)
            longest = len(ids)
            result = object.__new__(LazyBatch)  # Its `__init__` alone would double the time.
            result.data = {"input_ids": ids, "attention_mask": [1] * longest}
            result.locate_rows = functools.partial(locate_texts, call, (text,))
        elif type(text) is list and set(map(type, text)) == {str}:
            texts = tuple(text)
            rows = call.rows(texts).lists(call.prefix, call.suffix)
            lengths = list(map(len, rows))
            longest = max(lengths)
            result = UnpaddedBatch.of(rows, lengths, functools.partial(locate_texts, call, texts))
        else:
            return super().__call__(text, **kwargs)
        if longest > self.model_max_length:
            self.warn_if_too_long(longest)
        return result

    def tokenize(
        self, text: str, pair: str | None = None, add_special_tokens: bool = False, **kwargs: object
    ) -> list[str]:
        encoded = self.encode_with_options(text, pair, {"add_special_tokens": add_special_tokens, **kwargs})
        return self.convert_ids_to_tokens(encoded["input_ids"])

    def encode_with_options(self, text: object, text_pair: object, options: Mapping[str, Any]) -> BatchEncoding:
        """Any call, once transformers has worked out its padding and truncation strategies."""
        if options.get("sanitize_control_tokens"):
            raise ValueError("sanitize_control_tokens is for chats; for a plain text pass split_special_tokens=True.")
        call = self.plain_call(bool(options.get("add_special_tokens", True)), options.get("split_special_tokens"))
        return Request(self, call, options).encode(text, text_pair, takes_pairs=self.takes_pairs)

    def _framed(self, first: Sequence[int], second: Sequence[int] | None) -> list[tuple[int, int]]:
        """Each id with its type id."""
        call = self.plain_call()
        if second is None:
            return [(i, 0) for i in (*call.prefix, *first, *call.suffix)]
        if not self.takes_pairs:
            raise ValueError(NO_PAIRS)
        texts, template = {"$A": first, "$B": second}, call.pair_template()
        return [(i, type_id) for item, type_id in template for i in (texts[item] if isinstance(item, str) else [item])]

    def num_special_tokens_to_add(self, pair: bool = False) -> int:
        return len(self.plain_call().pair_template()) - 2 if pair else len(self._framed([], None))

    def build_inputs_with_special_tokens(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        return [i for i, _ in self._framed(token_ids_0, token_ids_1)]

    def create_token_type_ids_from_sequences(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None
    ) -> list[int]:
        return [type_id for _, type_id in self._framed(token_ids_0, token_ids_1)]

    def get_special_tokens_mask(
        self, token_ids_0: list[int], token_ids_1: list[int] | None = None, already_has_special_tokens: bool = False
    ) -> list[int]:
        if already_has_special_tokens:
            return super().get_special_tokens_mask(token_ids_0, token_ids_1, True)
        blanks = [[-1] * len(ids) for ids in (token_ids_0, token_ids_1) if ids is not None]
        return [int(i >= 0) for i in self.build_inputs_with_special_tokens(*blanks)]

    # Decoding

    def _decoder(self, skip_special_tokens: bool) -> Decoder:
        decoders = self._derived.decoders
        if skip_special_tokens not in decoders:
            decoders[skip_special_tokens] = self.codec.decoder(self.table, skip_special_tokens)
        return decoders[skip_special_tokens]

    def decode(self, token_ids: object, skip_special_tokens: bool = False, *_: object, **kwargs: object) -> Any:
        """The text of some ids, or a list of texts for rows of them. Spaces are never "cleaned up"."""
        if type(token_ids) is list:
            ids = token_ids
        else:
            values = plain(token_ids["input_ids"] if isinstance(token_ids, Mapping) else token_ids)
            ids = list(values) if isinstance(values, Iterable) else [values]
        first = ids[0] if ids else 0
        if type(first) is not int and (isinstance(first, list | tuple) or getattr(first, "ndim", None)):
            return self.batch_decode(ids, skip_special_tokens)
        return self._decoder(skip_special_tokens).decode(ids)

    def batch_decode(
        self, sequences: Iterable[object], skip_special_tokens: bool = False, *_: object, **kwargs: object
    ) -> list[str]:
        return [self.decode(ids, skip_special_tokens=skip_special_tokens) for ids in sequences]

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        ids = self.table.ids
        if unknown := [token for token in tokens if token not in ids]:
            raise ValueError(f"{unknown[0]!r} is not a token of this vocabulary.")
        return self._decoder(False).decode([ids[token] for token in tokens])

    def stream_decoder(self, *, skip_special_tokens: bool = False) -> Stream:
        return self._decoder(skip_special_tokens).stream()

    # Chats

    chat_template = TemplateAttribute()

    def chat_rows(self, conversations: Sequence[object]) -> tuple[Rows, Rows]:
        """For each list of messages, a row of ids in the chat format and a row that is 1 where they are trained on."""
        if self.chat_format is None:
            raise ValueError(f"{type(self).__name__} has no chat format; use apply_chat_template.")
        return self.plain_call(False, True).chat_rows(self.chat_format.runs(conversations, ChatOptions(), self.table))

    def _template_chats(self) -> TemplateChats:
        derived = self._derived
        if derived.template_chats is None:
            unknown_id = None if self.unk_token in (self.bos_token, self.eos_token) else self.unk_token_id
            control_ids = control_tokens(self, self.table.added)
            derived.template_chats = TemplateChats(TemplateEncoder(self.plain_call(False), control_ids, unknown_id))
        return derived.template_chats

    def _chat_request(self, call: ChatCall) -> Request:
        options = self.with_strategies(call.options) | {"is_batch": call.is_batch}
        return Request(self, self.plain_call(False, True), options)

    def _by_format(self, chat_format: ChatFormat, call: ChatCall) -> Any:
        names = ("add_generation_prompt", "continue_final_message", "tools", "documents")
        options = ChatOptions(**{name: call.arguments[name] for name in names}, is_batch=call.is_batch)
        if not call.tokenizes:
            texts = chat_format.texts(call.conversations, options)
            return texts if call.is_batch else texts[0]
        runs = chat_format.runs(call.conversations, options, self.table)
        rows, masks = self.plain_call(False, True).chat_rows(runs)
        return self._chat_request(call).encode_chats(
            rows, masks if call.with_masks else None, lambda: [runs.items[a:b] for a, b in pairwise([0, *runs.ends])]
        )

    def _by_template(self, source: str, call: ChatCall) -> Any:
        stock = functools.partial(PreTrainedTokenizerBase.apply_chat_template, self)
        if not call.tokenizes:
            return call.texts(stock, source)
        chats, markers = self._template_chats(), self.special_tokens_map
        ids, masks = map(list, zip(*chats.encode(stock, source, call, markers), strict=True))
        call.conversations = [list(messages) for messages in call.conversations]  # People go on to append the reply.
        sides = functools.partial(chats.cut_texts, stock, source, call, markers)
        return self._chat_request(call).encode_chats(ListRows(ids), ListRows(masks) if call.with_masks else None, sides)

    @functools.wraps(PreTrainedTokenizerBase.apply_chat_template, assigned=())  # for its signature
    def apply_chat_template(self, conversation: object, *args: object, **kwargs: object) -> Any:
        """As in transformers, but a typed marker stays text, and a mask needs no tags in the template."""
        call = ChatCall(PreTrainedTokenizerBase.apply_chat_template, conversation, args, kwargs)
        source, chat_format = call.source(self), self.chat_format
        if chat_format and chat_format.handles(source) and (call.sanitizes or not call.tokenizes):
            result = self._by_format(chat_format, call)
        else:
            result = self._by_template(source, call)
        if call.with_masks:
            masks = result["assistant_masks"]
            warn_of_empty_masks(masks if call.is_batch or call.options["return_tensors"] else [masks])
        return result["input_ids"] if call.tokenizes and not call.gives_dict else result
