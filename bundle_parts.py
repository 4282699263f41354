# SPDX-License-Identifier: MIT
"""The three parts that a tokenizer holds, as protocols. Read this file first; it runs nothing.

A table knows ids, spellings, bytes and added tokens. A codec turns ordinary text into ids and back. A chat format
turns messages into runs of text and ids. None of them imports transformers.
"""

from collections.abc import Mapping, Sequence
from functools import cached_property
from os import PathLike
from typing import NamedTuple, Protocol

import numpy as np

FilePath = str | PathLike[str]
Item = str | int  # a text to encode, or an id to pass through
Span = tuple[int, int]  # the start and end of some characters in a text
Json = dict[str, object]


class Added(NamedTuple):
    """A token that is found in text before the codec sees it. The fields are those of `tokenizers.AddedToken`."""

    content: str
    single_word: bool = False
    lstrip: bool = False
    rstrip: bool = False
    normalized: bool = False
    special: bool = True


class CutText(NamedTuple):
    """A text as ordinary parts and ids, each with the number of characters that it takes up."""

    text: str
    parts: list[tuple[Item, int]]


class Rows(Protocol):
    """Rows of ids: the engine's flat array, or lists."""

    def longest(self) -> int: ...

    def join(self, ends: list[int]) -> None:
        """Makes one row of each run of rows that stops at one of `ends`."""

    def truncate(self, limit: int, left: bool) -> None: ...

    def filled(self, values: list[int]) -> "Rows":
        """Rows of the same lengths, each full of its value."""

    def lists(self, prefix: list[int], suffix: list[int]) -> list[list[int]]: ...

    def ones(self, extra: int) -> list[list[int]]: ...

    def matrix(
        self, prefix: list[int], suffix: list[int], width: int, pad: int, left: bool
    ) -> tuple[np.ndarray, np.ndarray]:
        """The padded ids, and their attention mask."""

    def arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """The flat ids, and the offset of each row. This may leave no rows behind."""


class Encoder(Protocol):
    """The engine's `Encoder`, or a portable one. It raises `UnicodeError` for text that the codec must look at."""

    def encode(self, text: str) -> list[int]: ...

    def encode_rows(self, items: Sequence[Item], limit: int | None, threads: int) -> Rows:
        """One row for each item. A row may be cut short once it has `limit` ids."""

    def containing(self, items: Sequence[Item], start: str) -> list[int]:
        """The places of the texts that may have `start` in them."""

    def reset_cache(self, capacity: int | None) -> None:
        """Empties the piece cache and bounds its entries. None gives the default bound."""

    def cache_info(self) -> dict[str, int]: ...


class Markers(Protocol):
    """Finds some added tokens in text."""

    start: str  # Every one of them begins with this.

    def likely_in(self, items: Sequence[Item], encoder: Encoder) -> list[int]:
        """The places of the texts that may have one."""

    def occur_in(self, text: str) -> bool: ...

    def cut(self, text: str) -> list[tuple[Item, int]]:
        """The text as ordinary parts and ids, each with the number of characters that it takes up."""


class Table(Protocol):
    """Add tokens through the tokenizer, which keeps things that it has derived from the table."""

    spellings: list[str | None]  # by id; None for an id that is not used
    data: list[bytes | None]  # the bytes that each id decodes to
    ids: dict[str, int]  # by spelling
    added: dict[int, Added]  # the control tokens, and all that were added later
    base_size: int  # how many ids the model was trained with
    normal_form: str | None  # in which added tokens that are `normalized` are looked for

    def add(self, token: Added) -> None: ...

    def special_names(self) -> list[str]: ...

    def decoded(self, skip_special_tokens: bool) -> list[bytes | None]:
        """`data`, or a copy in which special tokens have no bytes."""

    def markers(self, *, control_tokens: bool, later_special_tokens: bool) -> Markers:
        """Finds the plain added tokens, and those special ones that are asked for."""

    def new_markers(self, tokens: Mapping[int, Added]) -> Markers:
        """Finds just these."""

    def in_place_of(self, part: str, text: str, *, follows: bool = False, precedes: bool = False) -> str:
        """`text`, to be encoded where a part of a cut text was. It may follow or precede more of that part."""


class Stream(Protocol):
    """Decodes id by id. All that `step` and the last `flush` give, joined, equals one `decode` of the ids."""

    def step(self, token_ids: object) -> str:
        """The text that one more id, or several, complete."""

    def flush(self) -> str:
        """What is left of an unfinished character. The stream can then start on a new text."""


class Decoder(Protocol):
    def decode(self, ids: Sequence[object]) -> str:
        """Anything that is not an id of the table is a `ValueError` with its position."""

    def stream(self) -> Stream: ...


class StockModel(NamedTuple):
    """A byte-level BPE as the `tokenizers` library takes it, in GPT-2's spelling."""

    pre_tokenizer: Json
    vocab: dict[str, int]
    merges: list[tuple[str, str]]
    whole_pieces: bool = False  # A piece that is itself a token is not merged.
    normal_form: str | None = None  # such as "NFC"


class Framing(NamedTuple):
    """What a tokenizer does to its texts' tokens besides putting BOS and EOS around each."""

    # How a pair is laid out: markers' ids, "$A" and "$B", each with its type id. By default each text is framed.
    pair: Sequence[tuple[Item, int]] = ()
    trims_offsets: bool = False  # A token's offsets leave out its outer spaces,
    keeps_first_space: bool = False  # apart from a single one at the start of the text.


class Codec(Protocol):
    @property
    def encoder(self) -> Encoder: ...

    @property
    def engine(self) -> str:
        """Either "native" or "portable". Both give the same ids."""

    def mended(self, text: str, start: int = 0) -> str:
        """The text to use if the encoder refuses this one, or a `ValueError` with a position counted from `start`."""

    def locate(self, text: str, table: Table) -> tuple[list[int], list[Span]]:
        """The ids of ordinary text, and the characters that each covers."""

    def word_starts(self, text: str) -> list[int]: ...

    def decoder(self, table: Table, skip_special_tokens: bool) -> Decoder: ...

    def files(self) -> dict[str, bytes]:
        """Its own files, by their names in a bundle."""

    def stock_model(self) -> StockModel | None:
        """None unless `tokenizers` can give exactly the same ids."""


class ChatOptions(NamedTuple):
    add_generation_prompt: bool = False
    continue_final_message: bool = False
    tools: Sequence[object] | None = None
    documents: Sequence[Mapping[str, str]] | None = None
    is_batch: bool = False  # An error then says which conversation it is about.


class Runs(NamedTuple):
    """Conversations, one after another."""

    items: list[Item]  # Each text is encoded by itself, and no special token is found in it.
    trained: list[int]  # for each item, 1 if it is trained on
    ends: list[int]  # for each conversation, where its items stop


class ChatFormat(Protocol):
    def handles(self, template: str) -> bool:
        """Whether this format stands for that Jinja template."""

    def runs(self, conversations: Sequence[object], options: ChatOptions, table: Table) -> Runs: ...

    def texts(self, conversations: Sequence[object], options: ChatOptions) -> list[str]: ...


def state_without_caches(part: object) -> dict[str, object]:
    """What a part pickles. It is the same before and after use, or `datasets` would lose its cache."""
    cached = {name for name in vars(part) if isinstance(getattr(type(part), name, None), cached_property)}
    return {name: value for name, value in vars(part).items() if name not in cached}
