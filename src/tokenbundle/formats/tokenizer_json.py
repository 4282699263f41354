"""Any `tokenizer.json`, as the `tokenizers` library reads it."""

import dataclasses
import functools
import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders

from ..errors import BundleError
from ..files import read_bounded, sha256
from .basics import ALPHABET, MAX_IDS, Added
from .digest import rules_digest
from .failures import Failure, attempt
from .patterns import patterns_of
from .reference import Frame, Reference, frame_in

_BYTES = {ord(char): byte for byte, char in enumerate(ALPHABET)}


def load(path: Path) -> Tokenizer:
    data = read_bounded(path)
    library = attempt(lambda: Tokenizer.from_str(data.decode("utf-8-sig")))
    if isinstance(library, Failure):
        raise BundleError(f"not a tokenizer.json that `tokenizers` reads ({library})", "save it again.", place=path)
    refuse_huge_ids(library.get_vocab().values(), path)
    return library


def refuse_huge_ids(ids: Iterable[object], path: Path) -> None:
    """The libraries make room for every id below the largest."""
    if huge := [i for i in ids if isinstance(i, int) and i >= MAX_IDS]:
        raise BundleError(f"the id {huge[0]} is over the limit of {MAX_IDS:,} ids", "restore the file.", place=path)


def make_plain(library: Tokenizer) -> None:
    """Turns off truncation, padding and the recognition of special tokens."""
    library.no_truncation()
    library.no_padding()
    library.encode_special_tokens = True


def _control_ids(library: Tokenizer) -> dict[str, int]:
    return {token.content: i for i, token in library.get_added_tokens_decoder().items() if token.special}


def _spellings(library: Tokenizer) -> dict[int, str]:
    controls = _control_ids(library)
    return dict(sorted((i, name) for name, i in library.get_vocab().items() if name not in controls))


def token_table(library: Tokenizer) -> dict[int, bytes]:
    """The text that each ordinary id stands for."""
    spellings = _spellings(library)
    texts = library.decode_batch([[i] for i in spellings])
    tokens = {i: text.encode() for i, text in zip(spellings, texts, strict=True)}
    if isinstance(library.decoder, decoders.ByteLevel):  # Decoding has lost the bytes of split characters.
        for i, name in spellings.items():
            if b"\xef\xbf\xbd" in tokens[i] and all(ord(char) in _BYTES for char in name):
                tokens[i] = name.translate(_BYTES).encode("latin-1")
    return tokens


def _frame(library: Tokenizer) -> Frame | None:
    """None if the file adds nothing, since training code often adds the markers itself."""
    framed = library.encode("a")
    if 0 not in (added := framed.special_tokens_mask) or 1 not in added:
        return None
    return framed.ids[: added.index(0)], framed.ids[len(added) - added[::-1].index(0) :]


def _ids_of_rare_text(library: Tokenizer) -> list[int]:
    """A unigram model does not say which id is the unknown one, so it is given a very rare character."""
    found = attempt(lambda: library.encode("\U00013000", add_special_tokens=False).ids)
    return found if isinstance(found, list) else []


def title_of(library: Tokenizer) -> str:
    kind = type(library.model).__name__
    is_byte_level = kind == "BPE" and isinstance(library.decoder, decoders.ByteLevel)
    return "byte-level BPE" if is_byte_level else f"{kind} in tokenizer.json"


def with_added_tokens(description: Mapping[str, Any], added: Mapping[int, Added]) -> dict[str, Any]:
    """`tokenizers` numbers added tokens on from the model's own, so ids with gaps must be in the model."""
    model, tokens = description["model"], sorted(added.items())
    if isinstance(vocab := model["vocab"], dict):
        outside = {token.content: i for i, token in tokens if token.content not in vocab}
        if list(outside.values()) != list(range(len(vocab), len(vocab) + len(outside))):
            model = model | {"vocab": vocab | outside}
    return {**description, "model": model, "added_tokens": [{"id": i, **token._asdict()} for i, token in tokens]}


def whole_reference(text: str, place: Path) -> Reference:
    """The reference for a bundle's own `tokenizer.json`, whose post-processor adds all the markers of a call."""
    library, description = Tokenizer.from_str(text), json.loads(text)
    patterns = patterns_of(description["pre_tokenizer"]) if description.get("pre_tokenizer") else None
    return dataclasses.replace(
        reference_of(library, place, rules_digest(description)),
        frame=frame_in(library),
        pattern=patterns[0] if patterns and len(patterns) == 1 else None,
        normal_form=(description.get("normalizer") or {}).get("type"),
    )


def read(path: Path) -> Reference:
    return reference_of(load(path), path, sha256(path))


def reference_of(library: Tokenizer, path: Path, rules: str) -> Reference:
    make_plain(library)
    if isinstance(frame := attempt(_frame, library), Failure):
        raise BundleError(f"`tokenizers` cannot encode with it ({frame})", "save it again.", place=path)
    finder = functools.cache(lambda: Tokenizer.from_str(library.to_str()))  # A copy finds control tokens again.
    return Reference(
        library="tokenizers",
        encode=lambda text: library.encode(text, add_special_tokens=False).ids,
        decode=library.decode,
        tokens=token_table(library),
        spellings=_spellings(library),
        control_ids=_control_ids(library),
        frame=frame,
        unknown_id=next(iter(set(_control_ids(library).values()) & set(_ids_of_rare_text(library))), None),
        rules=rules,
        added={i: Added.of(token) for i, token in library.get_added_tokens_decoder().items()},
        finds_added=True,
        marked=lambda _: lambda text: finder().encode(text, add_special_tokens=False).ids,
        original=library,
    )
