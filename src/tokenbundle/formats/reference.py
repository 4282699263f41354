"""The right ids for a source, from a library that shares no code with our tokenizers."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from tokenizers import AddedToken, Tokenizer, models, normalizers

from ..probes import GREETING
from .basics import Added, Item
from .digest import table_digest
from .failures import Failure, attempt

Frame = tuple[list[int], list[int]]  # the ids that a plain call puts before and behind a text
Chat = Sequence[Mapping[str, Any]]
Encode = Callable[[str], list[int]]
_MOST_MARKED = 64


@dataclass(frozen=True)
class Reference:
    """The source's own library. None of it may go through our tokenizer classes or the engine."""

    library: str
    encode: Callable[[str], list[int]]  # for ordinary text: nothing is added or recognised
    decode: Callable[[list[int]], str]
    tokens: Mapping[int, bytes]  # the ordinary ids, and the text that each stands for
    spellings: Mapping[int, str]  # how each of those ids is spelled
    control_ids: Mapping[str, int]
    frame: Frame | None = None  # None where the source's files do not say
    chat: Callable[[Chat], tuple[list[int], list[int]]] | None = None  # ids and mask
    accepted: Callable[[str], str] = str  # a text without the characters that the family refuses
    example: str = GREETING  # a short text that it accepts, for the card and for checks of a plain call
    unknown_id: int | None = None  # the id for text that the vocabulary lacks
    rules: Any = None  # what decides ids besides the table, as JSON data: a split pattern, merges or scores
    added: Mapping[int, Added] = field(default_factory=dict)  # from configs and options; they are not in the digest
    marked: Callable[[Mapping[int, Added]], Encode] | None = None  # if text beside a token needs its context
    pattern: str | None = None  # the one regex that splits text, if there is one
    normal_form: str | None = None
    finds_added: bool = False  # `encode` finds the plain ones of `added`
    original: Any = None  # the library's own object, whose parts `verify` reads; None where a rule gives the ids

    def all_added(self) -> dict[int, Added]:
        return {i: Added(name) for name, i in self.control_ids.items()} | dict(self.added)

    def plain_added(self) -> list[str]:
        """The added tokens that are not special, unless `encode` finds them in text by itself."""
        return [token.content for token in self.added.values() if not token.special and not self.finds_added]

    def marked_encoder(self, tokens: Mapping[int, Added]) -> Encode:
        """An encoder that recognises these tokens in text."""
        if self.marked:
            return self.marked(tokens)
        cut = cutter(tokens, self.normal_form)
        return lambda text: [i for part in cut(text) for i in (self.encode(part) if isinstance(part, str) else [part])]

    def encode_all(self, texts: Sequence[str]) -> list[list[int] | Failure]:
        """Each text's ids, or the library's error. tiktoken panics on a million spaces, for instance."""
        return [attempt(self.encode, text) for text in texts]

    def chat_records(self, chats: Sequence[Chat]) -> list[Any]:
        """Each conversation with its ids and mask, as a manifest holds them. Empty if there is no chat format."""
        records = []
        for chat in chats:
            with suppress(KeyError):  # The vocabulary lacks a marker that only some chats need.
                if self.chat:
                    ids, mask = self.chat(chat)
                    records.append({"messages": chat, "ids": ids, "mask": mask})
        return records

    def digest(self) -> str:
        return table_digest(sorted(self.tokens.items()), self.control_ids, self.rules)


def cutter(tokens: Mapping[int, Added], normal_form: str | None) -> Callable[[str], list[Item]]:
    """Cuts a text into ordinary parts and these tokens' ids, by the `tokenizers` library's rules."""
    ordinary = "\uffff\ufffe"
    library = Tokenizer(models.WordLevel({ordinary: 0}, ordinary))
    if normal_form:
        library.normalizer = getattr(normalizers, normal_form)()
    library.add_tokens([AddedToken(**token._asdict()) for token in tokens.values()])
    ids = {library.token_to_id(token.content): i for i, token in tokens.items()}

    def cut(text: str) -> list[Item]:
        found = library.encode(text)
        return [ids.get(i, text[start:end]) for i, (start, end) in zip(found.ids, found.offsets, strict=True)]

    return cut


def marked_texts(tokens: Mapping[int, Added]) -> list[str]:
    """Texts with added tokens beside letters, spaces and each other. Only the first and last of each kind are used."""
    kinds: dict[tuple[object, ...], list[str]] = {}
    for _, token in sorted(tokens.items()):
        kinds.setdefault(token[1:], []).append(token.content)
    half = _MOST_MARKED // 2
    names = dict.fromkeys(name for found in kinds.values() for name in (*found[:half], *found[-half:]))
    return [text for name in names for text in (name, f"a{name}b", f"the {name} end", f"{name}\nok{name}{name} ")]


def frame_of(tokenizer: Any) -> Frame:
    framed = tokenizer.build_inputs_with_special_tokens([-1])
    text_at = framed.index(-1)
    return framed[:text_at], framed[text_at + 1 :]


def marker_layout(library: Tokenizer, *, pair: bool) -> list[tuple[Item, int]]:
    """What the post-processor makes of one text or two: ids, "$A" and "$B", each with its type id."""
    probe = Tokenizer(models.WordLevel({"$A": 0, "$B": 1}, "$A"))
    if library.post_processor is not None:
        probe.post_processor = library.post_processor
    found = probe.encode("$A", "$B" if pair else None)
    columns = zip(found.ids, found.tokens, found.special_tokens_mask, found.type_ids, strict=True)
    return [(i if is_marker else text, type_id) for i, text, is_marker, type_id in columns]


def frame_in(library: Tokenizer) -> Frame:
    items = [item for item, _ in marker_layout(library, pair=False)]
    before, behind = items[: items.index("$A")], items[items.index("$A") + 1 :]
    return [i for i in before if isinstance(i, int)], [i for i in behind if isinstance(i, int)]


def byte_alphabet() -> dict[int, str]:
    """The character that GPT-2 spells each byte with. It is worked out here, apart from the remote code's."""
    printable = [byte for byte in range(256) if chr(byte).isprintable() and byte != ord(" ")]
    others = [byte for byte in range(256) if byte not in printable]
    return {byte: chr(byte) for byte in printable} | {byte: chr(256 + n) for n, byte in enumerate(others)}


def decoder_of(tokens: Mapping[int, bytes]) -> Callable[[list[int]], str]:
    return lambda ids: b"".join(tokens[i] for i in ids).decode("utf-8", "replace")
