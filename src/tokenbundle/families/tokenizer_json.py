"""Any `tokenizer.json`, as the `tokenizers` library reads it."""

import functools
from collections.abc import Iterable
from pathlib import Path

from tokenizers import AddedToken, Tokenizer, decoders

from ..errors import BundleError
from ..files import read_bounded, sha256
from ..remote.bundle_bpe import MAX_IDS
from ..remote.bundle_library import ALPHABET
from ..remote.bundle_parts import Added
from .reference import Frame, Reference, attempt

_BYTES = {ord(char): byte for byte, char in enumerate(ALPHABET)}


def load(path: Path) -> Tokenizer:
    data = read_bounded(path)
    library = attempt(lambda: Tokenizer.from_str(data.decode("utf-8-sig")))
    if isinstance(library, str):
        raise BundleError(f"{path}: not a tokenizer.json that `tokenizers` reads ({library}); save it again.")
    refuse_huge_ids(library.get_vocab().values(), path)
    return library


def refuse_huge_ids(ids: Iterable[object], path: Path) -> None:
    """The libraries make room for every id below the largest."""
    if huge := [i for i in ids if isinstance(i, int) and i >= MAX_IDS]:
        raise BundleError(f"{path}: the id {huge[0]} is over the limit of {MAX_IDS:,} ids; restore the file.")


def make_plain(library: Tokenizer) -> None:
    """Afterwards it takes all text as ordinary, and neither cuts nor pads."""
    library.no_truncation()
    library.no_padding()
    library.encode_special_tokens = True


def added_token(token: AddedToken) -> Added:
    return Added(*(getattr(token, name) for name in Added._fields))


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
    """A unigram model does not say which id is the unknown one, so it is asked for a character that nobody has."""
    found = attempt(lambda: library.encode("\U00013000", add_special_tokens=False).ids)
    return found if isinstance(found, list) else []


def read(path: Path) -> Reference:
    return reference_of(load(path), path, sha256(path))


def reference_of(library: Tokenizer, path: Path, rules: str) -> Reference:
    make_plain(library)
    if isinstance(frame := attempt(_frame, library), str):
        raise BundleError(f"{path}: `tokenizers` cannot encode with it ({frame}); save it again.")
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
        added={i: added_token(token) for i, token in library.get_added_tokens_decoder().items()},
        finds_added=True,
        marked=lambda _: lambda text: finder().encode(text, add_special_tokens=False).ids,
        original=library,
    )
