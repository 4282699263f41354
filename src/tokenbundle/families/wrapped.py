"""A tokenizer that is its author's own code. Reading one runs nothing, and it encodes only with the user's consent."""

import functools
import hashlib
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from ..bundle.names import TOKENIZER_CODE, is_inside
from ..errors import BundleError
from ..files import read_bounded, read_json, sha256
from ..formats import settings
from ..formats.basics import MAX_IDS
from ..formats.failures import attempt
from ..formats.reference import Reference
from ..markup import code_span
from ..remote.tokenization_wrapped import STATE, WrappedTokenizer
from .family import Family, Source
from .options import Options

Id = Annotated[int, msgspec.Meta(ge=0, lt=MAX_IDS)]
_CONSENTED: ContextVar[frozenset[str]] = ContextVar("consented", default=frozenset())


class State(msgspec.Struct, kw_only=True):
    """`tokenizer/wrapped.json`: how to make the author's tokenizer, and what is known of it without running it."""

    format_version: Literal[1] = 1
    files: list[str]
    entry: str  # the file to import
    name: str  # what to take from it
    is_called: bool  # whether `name` is a class or a function that makes the tokenizer
    working_folder: str | None  # where relative paths start while it is made, if it has any
    packages: list[Annotated[str, msgspec.Meta(pattern=r"^[\w.-]+$")]]  # what it imports, by pip's names
    installed: list[str] = []  # the modules that come from a package, although a file has the same name
    texts: Annotated[list[str | None], msgspec.Meta(min_length=1, max_length=MAX_IDS)]  # each id, decoded by itself
    names: dict[Id, str]  # for the ids whose text cannot be their name
    control_ids: dict[str, Id]
    found_in_text: list[str]  # the control tokens that the code recognises in a text
    frame: tuple[list[Id], list[Id]]  # what its `encode` puts around a text
    unknown_id: Id | None
    takes_pairs: bool
    is_joined_text: bool  # A row of ids decodes to their texts, joined.
    example: str  # a short text that it encodes
    behaviour: str  # a hash of the original's ids for the probe texts


def read_state(folder: Path) -> State:
    path = folder / STATE
    if type(version := (data := read_json(path)).get("format_version")) is int and version > 1:
        raise BundleError(f"format {version} is newer than this release reads", "upgrade tokenbundle.", place=path)
    try:
        state = msgspec.convert(data, State, str_keys=True)
    except msgspec.ValidationError as error:
        raise BundleError(f"malformed ({error})", "pack the source again.", place=path) from error
    names = [*state.files, state.entry, f"{state.working_folder or TOKENIZER_CODE}/file"]
    if outside := [name for name in names if not (is_inside(name) and name.startswith(f"{TOKENIZER_CODE}/"))]:
        raise BundleError(f"{outside[0]!r} is not in {TOKENIZER_CODE}/", "pack the source again.", place=path)
    return state


def code_digest(folder: Path) -> str:
    """A hash of all that decides what code runs. Code may evaluate its data, so the data counts too."""
    state = read_state(folder)
    files = [(name, sha256(folder / name) if (folder / name).is_file() else None) for name in state.files]
    return hashlib.sha256(repr((files, state.entry, state.name, state.is_called)).encode()).hexdigest()


def has_own_code(folder: Path) -> bool:
    return (folder / STATE).is_file()


@contextmanager
def consented(folder: Path) -> Iterator[None]:
    """A tokenizer that is read within this block may run, if its code is the same as this folder's."""
    token = _CONSENTED.set(_CONSENTED.get() | {code_digest(folder)})
    try:
        yield
    finally:
        _CONSENTED.reset(token)


def is_consented(folder: Path) -> bool:
    return code_digest(folder) in _CONSENTED.get()


def _reference(tokenizer: WrappedTokenizer, state: State) -> Reference:
    """The author's object, called directly. Before a pack, it is compared with the original files in a new process."""
    before, behind = state.frame
    ordinary = sorted(set(range(len(state.texts))) - set(state.control_ids.values()))
    marker = re.compile("|".join(map(re.escape, state.found_in_text)) or "(?!)")

    def encode(text: str) -> list[int]:
        found = tokenizer.original.encode(text)
        found = getattr(found, "ids", found)
        ids = [int(i) for i in (found.reshape(-1) if hasattr(found, "reshape") else found)]
        return ids[len(before) : len(ids) - len(behind)]

    def decode(ids: list[int]) -> str:
        text = tokenizer.original.decode(ids) if ids else ""
        return text.decode("utf-8", "replace") if isinstance(text, bytes) else text

    @functools.lru_cache(1 << 14)
    def takes(text: str) -> bool:
        return isinstance(attempt(encode, text), list)

    def accepted(text: str) -> str:
        text = text if takes(text) else "".join(filter(takes, text))
        while marker.search(text):
            text = marker.sub("", text)
        return text if takes(text) else ""

    return Reference(
        library=f"{Path(state.entry).name}:{state.name}",
        encode=encode,
        decode=decode,
        tokens={i: tokenizer.data[i] for i in ordinary},
        spellings={i: tokenizer.spellings[i] for i in ordinary},
        control_ids=state.control_ids,
        frame=(before, behind),
        accepted=accepted,
        example=state.example,
        unknown_id=state.unknown_id,
        rules={"behaviour": state.behaviour},
    )


def _read(path: Path, _: Options) -> Source:
    state = read_state(path)
    files = {name: read_bounded(path / name) for name in (STATE, *state.files)}
    config: dict[str, Any] = settings.of_bundle(path)
    tokenizer = WrappedTokenizer(contents=files, may_run=False, **config)
    digest = code_digest(path)
    tokenizer.may_run = digest in _CONSENTED.get()  # This is set afterwards, so the code runs only when it is needed.
    listed = ", ".join(code_span(name) for name in state.files)
    note = f"The tokenizer is its author's own code, unchanged: {listed}."
    note += f" It imports {', '.join(f'`{name}`' for name in state.packages)}." if state.packages else ""
    return Source(
        FAMILY,
        "a hand-written tokenizer",
        tokenizer,
        _reference(tokenizer, state),
        notes=(note,),
        fingerprint=digest,
    )


FAMILY = Family(
    name="wrapped",
    auto_name=WrappedTokenizer.auto_name,
    read=_read,
    files=(STATE,),
    further_files=(f"{TOKENIZER_CODE}/**/*",),
    claims=lambda file: False,
    document=None,
    noun="the user's own code",
    finds_control_tokens=False,
)
