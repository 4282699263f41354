"""A plain table with its rule: checking one that a user gives, and `tokenizer/table.json`, where a bundle keeps it."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
import regex

from ..errors import BundleError
from ..files import json_bytes, parse_json
from .basics import MAX_IDS, MAX_TOKEN_BYTES, read_bytes, spell, unspell
from .patterns import MAX_PATTERN_CHARS, PATTERNS
from .table_files import Entry, TableFile

STATE_PATH = "tokenizer/table.json"
FORMAT_VERSION = 1
Split = Literal["characters", "bytes", "words", "longest"]
SPLITS = get_args(Split)
CHOICE = f"--split {'|'.join(SPLITS)} or --pattern REGEX"
FIRST_BYTE, FIRST_MERGED = 3, 259  # llama2.c's table has three control tokens, then the bytes, then all others.
_MOST_BYTES_OF_A_MATCH = 512  # The longest match is a regex, which nests as deep as a token is long.
_MARKER = re.compile(r"[<[]\S+[>\]]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_Id = Annotated[int, msgspec.Meta(ge=0, lt=MAX_IDS)]


@dataclasses.dataclass(frozen=True)
class Table:
    split: Literal["characters", "bytes", "words", "longest", "pattern", "scores"]
    tokens: dict[str, _Id]
    control_ids: dict[str, _Id]  # the tokens that options gave, and llama2.c's three
    is_byte_level: bool  # The tokens are bytes, in GPT-2's spelling.
    pattern: str | None = None
    dialect: Literal["re", "regex"] = "re"  # the Python module that reads the pattern
    joiner: Literal["", " "] = ""  # what decoding puts between tokens
    unk: str | None = None
    scores: list[float] | None = None  # by id

    @property
    def ids(self) -> dict[str, int]:
        return self.tokens | self.control_ids

    def compiled(self, pattern: str | None = None) -> Any:
        """The table's pattern, or a part of it."""
        return (regex if self.dialect == "regex" else re).compile(pattern or self.pattern)

    def state(self) -> bytes:
        return json_bytes({"format_version": FORMAT_VERSION, **vars(self)})

    def unreachable(self) -> list[str]:
        """The tokens that the rule does not cut out of their own text."""
        if self.split in ("longest", "scores"):
            return []
        whole = self.compiled() if self.pattern else re.compile(r"\S+" if self.split == "words" else "(?s).")
        return [name for name in self.tokens if not whole.fullmatch(name)]


def read_state(path: Path) -> Table:
    state = parse_json(read_bytes(path), path)
    if type(version := state.get("format_version")) is int and version > FORMAT_VERSION:
        raise BundleError(f"format {version} is newer than this release", "upgrade tokenbundle.", place=path)
    try:
        table = msgspec.convert(state, Table)
    except (msgspec.ValidationError, UnicodeEncodeError) as error:
        raise BundleError(f"it is malformed ({error})", "pack the source again.", place=path) from error
    lacking = [field.name for field in dataclasses.fields(Table) if field.name not in state]
    if lacking := lacking if version == FORMAT_VERSION else ["format_version"]:
        raise BundleError(f"it has no {lacking[0]}", "pack the source again.", place=path)
    _distinct([Entry(*each) for each in (*table.tokens.items(), *table.control_ids.items())], path)
    return checked(table, path)


def table_of(file: TableFile, split: Any, pattern: str | None, path: Path) -> Table:
    """`split` and `pattern` are the user's rule. The table has no unknown token yet."""
    if not file.entries or (file.form == "lines" and file.entries[0].token == ""):
        raise BundleError("it has no token", "copy the file again from its source.", place=path)
    if own := {"rwkv": "longest", "llama2.c": "scores"}.get(file.form):
        if pattern or split not in (None, own):
            flag = "--pattern" if pattern else "--split"
            raise BundleError("it says itself how text is split", f"leave {flag} out.", place=path)
        split = own
    if not (split or pattern):
        other = {
            "vocab.json": " A BPE vocabulary needs its merges.txt beside it.",
            "vocab.txt": " For a WordPiece vocabulary, such as BERT's, give the folder that transformers saved.",
        }
        remedy = f"pass {CHOICE}, as training did.{other.get(path.name, '')}"
        raise BundleError("a table does not say how text is cut into its tokens", remedy, place=path)
    if pattern in PATTERNS:
        raise BundleError(f"the pattern {pattern} is for BPE, and a table has no merges", f"pass {CHOICE}.", place=path)
    if split == "scores":
        return _scored(file, path)
    is_byte_level = split == "bytes" or (split == "longest" and any(type(e.token) is bytes for e in file.entries))
    entries = _of_bytes(file.entries) if split == "bytes" else file.entries
    tokens = _distinct([entry._replace(token=_spelled(entry.token, is_byte_level)) for entry in entries], path)
    dialect: Any = "regex" if pattern and re.search(r"\\[pP]\{", pattern) else "re"
    table = checked(Table(split or "pattern", tokens, {}, is_byte_level, pattern, dialect), path)
    # Where the pattern would take two tokens in a row for one, the text had something between them.
    glued = sum(bool(table.compiled().fullmatch(name * 2)) for name in tokens) if pattern else 0
    has_spaces = split == "words" or (2 * glued > len(tokens) and not any(" " in name for name in tokens))
    return dataclasses.replace(table, joiner=" " if has_spaces else "")


def _spelled(token: object, is_byte_level: bool) -> object:
    if is_byte_level and isinstance(token, str) and not _SURROGATE.search(token):
        token = token.encode()
    return spell(token) if is_byte_level and isinstance(token, bytes) else token


def _of_bytes(entries: Sequence[Entry]) -> Iterator[Entry]:
    """A byte may be a number, `<0x41>`, or a character of Latin-1 or of GPT-2's alphabet. The two never disagree."""
    names = [entry.token for entry in entries if isinstance(entry.token, str)]
    has_numbers = any(re.fullmatch("[0-9]{2,3}", name) for name in names)
    for entry in entries:
        token = entry.token
        if isinstance(token, str):
            if has_numbers and re.fullmatch("[0-9]{1,3}", token):
                token = int(token)
            elif re.fullmatch("<0x[0-9A-Fa-f]{2}>", token):
                token = int(token[3:5], 16)
            elif len(token) == 1:
                token = ord(token) if ord(token) < 256 else unspell(token) or token
        yield entry._replace(token=bytes([token]) if type(token) is int and 0 <= token < 256 else token)


def _scored(file: TableFile, path: Path) -> Table:
    try:
        names = [bytes.decode(entry.token) for entry in file.entries]  # type: ignore[arg-type]
    except UnicodeDecodeError as error:
        raise BundleError("a token is not UTF-8", "export the file again with llama2.c.", place=path) from error
    names[:FIRST_BYTE] = map(str.strip, names[:FIRST_BYTE])  # The export puts line ends around BOS and EOS.
    ids = list(_distinct([Entry(name, i) for i, name in enumerate(names)], path).items())
    return checked(Table("scores", dict(ids[FIRST_BYTE:]), dict(ids[:FIRST_BYTE]), False, scores=file.scores), path)


def _distinct(entries: Sequence[Entry], path: Path) -> dict[str, int]:
    ids: dict[str, int] = {}
    names: dict[int, str] = {}
    for token, i, line in entries:
        place = path if line is None else f"{path} line {line}"
        if not isinstance(token, str) or not 0 < len(token) <= MAX_TOKEN_BYTES or _SURROGATE.search(token):
            remedy = f"give each as text of 1 to {MAX_TOKEN_BYTES:,} characters; bytes need --split bytes or longest."
            raise BundleError(f"{_shown(token)} is no token", remedy, place=place)
        if type(i) is not int or not 0 <= i < MAX_IDS:
            remedy = f"give each token with a whole number below {MAX_IDS:,}, alone or under the key stoi."
            raise BundleError(f"the id of {_shown(token)} is {_shown(i)}", remedy, place=place)
        if token in ids or i in names:
            cause = f"{_shown(token)} has the ids {ids.get(token)} and {i}"
            cause = cause if token in ids else f"{_shown(names[i])} and {_shown(token)} both have the id {i}"
            raise BundleError(cause, "keep the one that training used.", place=place)
        ids[token], names[i] = i, token
    return {names[i]: i for i in sorted(names)}


def _shown(value: object) -> str:
    if isinstance(value, str | bytes):
        return repr(value[:60])
    is_short = value is None or (isinstance(value, int | float) and abs(value) < 1e18)
    return repr(value) if is_short else f"a {type(value).__name__}"


def checked(table: Table, path: Path) -> Table:
    """Refuses a table that its rule cannot run on."""
    if fault := next(_faults(table), None):
        raise BundleError(fault, "check the file and the rule.", place=path)
    return table


def _faults(table: Table) -> Iterator[str]:
    if not table.tokens:
        yield "it has no token"
    if table.unk is not None and table.unk not in table.ids:
        yield f"the unknown token {_shown(table.unk)} is not in the table"
    if (table.split == "pattern") != bool(table.pattern) or (table.split == "scores") != bool(table.scores):
        yield f"the rule {table.split} does not go with its pattern or its scores"
    if table.is_byte_level != (table.split == "bytes") and table.split != "longest":
        yield f"the rule {table.split} does not go with its kind of tokens"
    if table.is_byte_level and not all(map(unspell, table.tokens)):
        yield "a token does not spell bytes"
    if table.split == "longest" and max(map(len, table.tokens)) > _MOST_BYTES_OF_A_MATCH:
        yield f"a token is longer than {_MOST_BYTES_OF_A_MATCH:,}, the limit for the longest match"
    if table.pattern:
        try:
            if len(table.pattern) > MAX_PATTERN_CHARS or table.compiled().fullmatch(""):
                yield f"the pattern matches the empty text, or is longer than {MAX_PATTERN_CHARS:,} characters"
        except (re.error, regex.error, RecursionError, OverflowError) as error:
            yield f"Python cannot read the pattern ({error})"
    if table.scores:
        if any(table.tokens.get(f"<0x{byte:02X}>") != FIRST_BYTE + byte for byte in range(256)):
            yield "the ids 3 to 258 are not the 256 bytes, which llama2.c takes them for"
        if sorted(table.tokens.values()) != list(range(FIRST_BYTE, len(table.scores))):
            yield "the tokens and the scores do not match"
        if " " not in table.tokens or any("\0" in name for name in table.tokens):
            yield "it has no token for a space, or one with a null byte"


def check_fit(table: Table, named: Sequence[str], path: Path) -> list[str]:
    """Refuses a rule that does not fit the table. Gives the tokens that no text has and that the user has not named.

    A table may have such tokens: markers, and for a pattern a few that an earlier pattern gave.
    """
    spare = [name for name in table.unreachable() if name not in named]
    odd = [name for name in spare if not _MARKER.fullmatch(name)]
    if table.pattern and 2 * len(odd) <= len(table.tokens):
        odd = [name for name in odd if name != "".join(name.split())]
    if odd:
        rule = "the pattern" if table.pattern else f"--split {table.split}"
        token = (unspell(odd[0]) or b"").decode("utf-8", "replace") if table.is_byte_level else odd[0]
        raise BundleError(
            f"{rule} never gives {len(odd):,} of its tokens, such as {_shown(token)} (id {table.tokens[odd[0]]})",
            "pass the rule that training used, or name such a control token with --special.",
            place=path,
        )
    return spare
