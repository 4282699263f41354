"""The right ids for a source, from a library that shares no code with our tokenizers."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

Result = TypeVar("Result")
Frame = tuple[list[int], list[int]]  # the ids that a plain call puts before and behind a text
Chat = Sequence[Mapping[str, Any]]


@dataclass(frozen=True)
class Reference:
    """The source's own library. None of it may go through our tokenizer classes or the engine."""

    library: str
    encode: Callable[[str], list[int]]  # for ordinary text: nothing is added or recognised
    decode: Callable[[list[int]], str]
    tokens: Mapping[int, bytes]  # the ordinary ids, and the text that each stands for
    spellings: Mapping[int, str]  # their usual names
    control_ids: Mapping[str, int]
    frame: Frame | None = None  # None where the source's files do not say
    chat: Callable[[Chat], tuple[list[int], list[int]]] | None = None  # ids and mask
    accepted: Callable[[str], str] = str  # a text without the characters that the family refuses
    unknown_id: int | None = None  # the id for text that the vocabulary lacks
    rules: Any = None  # what decides ids besides the table, as JSON data: a split pattern, merges or scores

    def encode_all(self, texts: Sequence[str]) -> list[list[int] | str]:
        """Each text's ids, or the library's error. tiktoken panics on a million spaces, for instance."""
        return [attempt(self.encode, text) for text in texts]

    def chat_records(self, chats: Sequence[Chat]) -> list[Any]:
        """Each conversation with its ids and mask, as a manifest holds them. Empty if there is no chat format."""
        rendered = map(self.chat, chats) if self.chat else ()
        return [
            {"messages": chat, "ids": ids, "mask": mask} for chat, (ids, mask) in zip(chats, rendered, strict=False)
        ]

    def digest(self) -> str:
        """Manifests record this, so it may change only with their format version."""
        tokens = sorted((i, token.hex()) for i, token in self.tokens.items())
        return hashlib.sha256(json.dumps([tokens, sorted(self.control_ids.items()), self.rules]).encode()).hexdigest()


def attempt(function: Callable[..., Result], *arguments: Any, **options: Any) -> Result | str:
    """A library call's result, or its error as a str. Rust libraries raise Exception itself, or panic."""
    try:
        return function(*arguments, **options)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return f"{type(error).__name__}: {error}"


def frame_of(tokenizer: Any) -> Frame:
    framed = tokenizer.build_inputs_with_special_tokens([-1])
    text_at = framed.index(-1)
    return framed[:text_at], framed[text_at + 1 :]


def byte_alphabet() -> dict[int, str]:
    """The character that GPT-2 spells each byte with. It is worked out here, apart from the remote code's."""
    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    others = [byte for byte in range(256) if byte not in printable]
    return {byte: chr(byte) for byte in printable} | {byte: chr(256 + n) for n, byte in enumerate(others)}


def decoder_of(tokens: Mapping[int, bytes]) -> Callable[[list[int]], str]:
    return lambda ids: b"".join(tokens[i] for i in ids).decode("utf-8", "replace")
