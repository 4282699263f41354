"""The table of a tokenizer: look-ups, added tokens and decoding."""

import codecs
import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from tokenizers import AddedToken
from transformers import PreTrainedTokenizerBase


def checked_ids(ids: Any, table: Sequence[Any]) -> list[int]:
    """One id, or a list, array or tensor of them, as a list of ints that the table has."""
    ids = ids.tolist() if hasattr(ids, "tolist") else ids
    checked = []
    for position, value in enumerate(ids if isinstance(ids, Iterable) else [ids]):
        number = value if type(value) is int else value.tolist() if hasattr(value, "tolist") else value
        if not isinstance(number, int) or isinstance(number, bool):
            raise ValueError(f"{value!r} at position {position} is not an id; ids are ints.")
        if not 0 <= number < len(table) or table[number] is None:
            raise ValueError(f"id {number} at position {position} is not in this vocabulary of {len(table)} ids.")
        checked.append(operator.index(number))
    return checked


class StreamDecoder:
    """Decodes id by id. All that `step` and the last `flush` give, joined, equals one `decode` of the ids."""

    def __init__(self, table: Sequence[Any]) -> None:
        self._table = table
        self._utf8 = codecs.getincrementaldecoder("utf-8")("replace")

    def step(self, token_ids: Any) -> str:
        """The text that one more id, or several, complete."""
        return self._utf8.decode(b"".join([self._table[i] for i in checked_ids(token_ids, self._table)]))

    def flush(self) -> str:
        """What is left of an unfinished character. The decoder can then start on a new text."""
        return self._utf8.decode(b"", True)


class Derived(dict[Any, Any]):
    """Pickles and copies as an empty one. `datasets` hashes a tokenizer's `__dict__`, passing over `__getstate__`."""

    def __reduce__(self) -> Any:
        return Derived, ()


class BundleTable(PreTrainedTokenizerBase):
    """`spellings` and `data` give each id's name and its bytes, or None for an id that is not used.

    Whatever is derived from them (engines, caches, regexes) lives in `_derived`. That is never pickled, so
    `datasets` sees the same tokenizer before and after use.
    """

    model_input_names = ["input_ids", "attention_mask"]

    def __init__(
        self, spellings: list[str | None], data: list[bytes | None], control_ids: Mapping[str, int], **kwargs: Any
    ) -> None:
        self._derived = Derived()
        self._spellings, self._data, self._base_size = spellings, data, len(spellings)
        self._ids: dict[Any, int] = dict(zip(spellings, range(len(spellings)), strict=True))
        self._ids.pop(None, None)
        self._ids |= control_ids
        self._added = {i: AddedToken(name, special=True, normalized=False) for name, i in control_ids.items()}

        for saved_id, token in sorted((int(i), t) for i, t in (kwargs.pop("added_tokens_decoder", None) or {}).items()):
            token = _as_token(token)
            self._add_tokens([token])
            if (found := self._ids.get(token.content)) != saved_id:
                raise ValueError(
                    f"tokenizer_config.json gives {token.content!r} the id {saved_id}, but the vocabulary gives it "
                    f"{found}; take both files from one tokenizer."
                )

        # transformers 5 renamed the list of further special tokens to the name of 4's dict of them.
        extra = kwargs.pop("extra_special_tokens", None) or {}
        by_name = {
            **(kwargs.pop("model_specific_special_tokens", None) or {}),
            **(extra if type(extra) is dict else {}),
        }
        listed = [*(kwargs.pop("additional_special_tokens", None) or ()), *(() if type(extra) is dict else extra)]
        is_v4 = "additional_special_tokens" in self.SPECIAL_TOKENS_ATTRIBUTES
        kwargs["extra_special_tokens" if is_v4 else "model_specific_special_tokens"] = by_name
        roles = {key: _as_token(kwargs[key]) for key in self.SPECIAL_TOKENS_ATTRIBUTES if kwargs.get(key)}
        kwargs |= {key: token.content for key, token in roles.items()}
        declared = [*roles.values(), *map(_as_token, [*by_name.values(), *listed])]
        self._add_tokens([t for t in declared if self._ids.get(t.content) not in self._added], special_tokens=True)
        named = {*map(str, roles.values()), *map(str, by_name.values())}
        kwargs["additional_special_tokens"] = [name for name in self._special_names() if name not in named]
        kwargs["clean_up_tokenization_spaces"] = False
        PreTrainedTokenizerBase.__init__(self, **kwargs)

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        self._forget_settings()

    def _forget_settings(self) -> None:
        """Drops what was derived from settings and added tokens. The encoder depends on neither, and stays."""
        derived = self.__dict__["_derived"]
        for key in [key for key in list(derived) if key != "encoder"]:
            derived.pop(key, None)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_derived": Derived(), "deprecation_warnings": {}}

    def __len__(self) -> int:
        return len(self._spellings)

    @property
    def vocab_size(self) -> int:
        """The ids that the model was trained with, control tokens included. `len` also counts later ones."""
        return self._base_size

    def get_vocab(self) -> dict[str, int]:
        return dict(self._ids)

    @property
    def vocab(self) -> dict[str, int]:
        return self.get_vocab()

    @property
    def added_tokens_decoder(self) -> dict[int, AddedToken]:
        return dict(sorted(self._added.items()))

    @property
    def added_tokens_encoder(self) -> dict[str, int]:
        return self.get_added_vocab()

    def get_added_vocab(self) -> dict[str, int]:
        return {token.content: i for i, token in self.added_tokens_decoder.items()}

    def _special_names(self) -> list[str]:
        return [token.content for token in self.added_tokens_decoder.values() if token.special]

    def _add_tokens(self, new_tokens: Sequence[str | AddedToken], special_tokens: bool = False) -> int:
        size = len(self)
        for token in new_tokens:
            if not isinstance(token, str | AddedToken):
                raise TypeError(f"a token is a str or an AddedToken, not {type(token).__name__}.")
            content, known = str(token), self._ids.get(str(token))
            if not content or (known is not None and self._data[known] != content.encode()):
                continue  # It spells other bytes, as "Ġ" does a space; matching it in text would change the text.
            special = special_tokens or getattr(token, "special", False)
            special = special or (known in self._added and self._added[known].special)
            options = {"normalized": not special} if isinstance(token, str) else token.__getstate__()
            if known is None:
                self._data.append(content.encode())
                known = self._ids[content] = len(self)
                self._spellings.append(content)
            self._added[known] = AddedToken(**{**options, "content": content, "special": special})
        self._forget_settings()
        return len(self) - size

    def _unknown_id(self, token: str) -> int | None:
        return self.unk_token_id

    def convert_tokens_to_ids(self, tokens: Any) -> Any:
        if tokens is None:
            return None
        if isinstance(tokens, str | AddedToken):
            found = self._ids.get(str(tokens))
            return self._unknown_id(str(tokens)) if found is None else found
        return [self.convert_tokens_to_ids(token) for token in tokens]

    def convert_ids_to_tokens(self, ids: Any, skip_special_tokens: bool = False) -> Any:
        ids = ids.tolist() if hasattr(ids, "tolist") else ids
        table = self._table(skip_special_tokens and isinstance(ids, Iterable))
        tokens = [self._spellings[i] for i in checked_ids(ids, table) if table[i]]
        return tokens if isinstance(ids, Iterable) else tokens[0]

    def convert_tokens_to_string(self, tokens: list[str]) -> str:
        if unknown := [token for token in tokens if token not in self._ids]:
            raise ValueError(f"{unknown[0]!r} is not a token of this vocabulary.")
        return self._decode([self._ids[token] for token in tokens])

    def token_bytes(self) -> list[int]:
        """For each id, the bytes of text that it stands for: 0 for control tokens. Bits per byte divides by these."""
        return [len(data or b"") for data in self._table(True)]

    def _table(self, skip_special_tokens: bool) -> list[bytes | None]:
        """The bytes that each id decodes to."""
        if not skip_special_tokens:
            return self._data
        if (table := self._derived.get("table")) is None:
            skipped = set(self._special_names())  # By name, so that a retired id goes with its token.
            table = [b"" if name in skipped else data for name, data in zip(self._spellings, self._data, strict=True)]
            self._derived["table"] = table
        return table

    def decode(self, token_ids: Any, skip_special_tokens: bool = False, *_: Any, **kwargs: Any) -> Any:
        """The text of some ids, or a list of texts for rows of them. Spaces are never "cleaned up"."""
        ids = token_ids
        if type(ids) is not list:
            ids = ids["input_ids"] if isinstance(ids, Mapping) else ids
            ids = ids.tolist() if hasattr(ids, "tolist") else ids
            ids = list(ids) if isinstance(ids, Iterable) else [ids]
        if ids and (isinstance(ids[0], list | tuple) or getattr(ids[0], "ndim", None)):
            return self.batch_decode(ids, skip_special_tokens)
        return self._decode(ids, skip_special_tokens)

    def batch_decode(self, sequences: Any, skip_special_tokens: bool = False, *_: Any, **kwargs: Any) -> list[str]:
        return [self.decode(ids, skip_special_tokens=skip_special_tokens) for ids in sequences]

    def _decode(self, token_ids: list[Any], skip_special_tokens: bool = False, **kwargs: Any) -> str:
        table: list[Any] = self._table(skip_special_tokens)
        return b"".join([table[i] for i in checked_ids(token_ids, table)]).decode("utf-8", "replace")

    def stream_decoder(self, *, skip_special_tokens: bool = False) -> Any:
        return StreamDecoder(self._table(skip_special_tokens))


def _as_token(value: Any) -> AddedToken:
    """A token as tokenizer_config.json or a caller gives it."""
    if isinstance(value, dict):
        fields = ("content", "single_word", "lstrip", "rstrip", "normalized", "special")
        return AddedToken(**{key: value[key] for key in fields if key in value})
    return AddedToken(value, special=True, normalized=False) if isinstance(value, str) else value
