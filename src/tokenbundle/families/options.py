"""What a user may say about a source: its pattern, its control tokens, its markers and its chat template."""

import dataclasses
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from ..bundle.manifest import Manifest
from ..errors import BundleError
from ..files import decoded, read_bounded
from ..formats.basics import MAX_IDS, MAX_TOKEN_BYTES
from ..formats.patterns import pattern_of
from ..formats.tables import CHOICE, SPLITS
from ..formats.template_file import read_template

Special = tuple[str, int | None]  # a control token, and its id if one is given
_WITH_ID = re.compile(r"(.+)=([0-9]{1,18})", re.DOTALL)


class TokenKeywords(TypedDict, total=False):
    pattern: str | None
    split: str | None
    unk: str | None
    nfc: bool
    special: str | Iterable[str] | Mapping[str, int | None] | None
    special_tokens: str | os.PathLike[str] | None
    bos: str | None
    eos: str | None
    pad: str | None
    add_bos: bool | None
    add_eos: bool | None
    chat_template: str | os.PathLike[str] | None
    code: bool | None


class Keywords(TokenKeywords, total=False):
    """The options, as every function that takes a source takes them."""

    no_dummy_prefix: bool


@dataclass(frozen=True)
class Options:
    pattern: str | None = None  # a name or a regex
    split: str | None = None  # These two are for a plain table.
    unk: str | None = None
    nfc: bool = False
    special: Mapping[str, int | None] = field(default_factory=dict)
    bos: str | None = None
    eos: str | None = None
    pad: str | None = None
    add_bos: bool | None = None
    add_eos: bool | None = None
    no_dummy_prefix: bool = False
    chat_template: str | None = None  # its text
    # These two change no id. The first says whether a bundle is to have our class, where the family is not to decide.
    code: bool | None = field(default=None, compare=False)
    adds_tags: bool = field(default=True, compare=False)  # to a chat template that has none, where that can be done

    @staticmethod
    def of(keywords: Mapping[str, Any]) -> "Options":
        given = dict(keywords)
        listed, file = given.pop("special", None) or (), given.pop("special_tokens", None)
        if unknown := given.keys() - Keywords.__annotations__.keys():
            raise TypeError(f"got an unexpected keyword argument {min(unknown)!r}")
        special = _checked(_in_file(Path(file).expanduser()), str(file), {}) if file is not None else {}
        texts = [listed] if isinstance(listed, str) else listed
        tokens = texts.items() if isinstance(texts, Mapping) else map(_in_text, texts)
        if (template := given.get("chat_template")) is not None:
            given["chat_template"] = read_template(template)
        options = Options(special=_checked(tokens, "--special", special), **given)
        if options.pattern is not None:
            pattern_of(options.pattern)
        if options.split is not None and (options.split not in SPLITS or options.pattern is not None):
            raise BundleError(f"--split {options.split!r}: a table has one rule", f"pass either {CHOICE}.")
        return options

    @staticmethod
    def of_manifest(manifest: Manifest | None) -> "Options":
        """The options that a bundle was packed with."""
        record: dict[str, Any] = dict((manifest and manifest.options) or {})
        known = {key: value for key, value in record.items() if key in Options.__dataclass_fields__}
        known |= {
            "special": dict(known.get("special", ())),
            "no_dummy_prefix": bool(manifest and manifest.no_dummy_prefix),
        }
        return Options(**known)

    def record(self) -> dict[str, Any]:
        """The options that were given. The control tokens are a list, since their order decides their ids."""
        default = Options()
        given = {key: value for key, value in vars(self).items() if value != getattr(default, key)}
        given = {key: value for key, value in given.items() if key not in ("code", "adds_tags")}
        return given | ({"special": list(self.special.items())} if self.special else {})

    def over(self, earlier: "Options") -> "Options":
        given: dict[str, Any] = {**self.record(), "special": {**earlier.special, **self.special}}
        return dataclasses.replace(earlier, **given, code=self.code, adds_tags=self.adds_tags)

    @property
    def regex(self) -> str | None:
        return None if self.pattern is None else pattern_of(self.pattern)

    @property
    def markers(self) -> dict[str, str]:
        """The markers that the options name, by their roles."""
        named = {"bos": self.bos, "eos": self.eos, "pad": self.pad}
        return {role: name for role, name in named.items() if name is not None}

    def special_ids(self, known: Mapping[str, int], taken: Iterable[int], place: object) -> dict[str, int]:
        """The id of each control token: from `known` if the source has it, or else the next after all `taken`."""
        used = {*taken, *known.values()}
        next_id, asked = max(used, default=-1) + 1, set(self.special.values())
        ids = {}
        for name, wanted in self.special.items():
            if name in known and wanted not in (None, known[name]):
                raise BundleError(
                    f"it gives {name!r} the id {known[name]}, not {wanted}", f"leave ={wanted} out.", place=place
                )
            if name not in known and wanted in used:
                raise BundleError(
                    f"another token has the id {wanted}", f"give {name!r} a free id, or none.", place=place
                )
            while next_id in asked:
                next_id += 1
            ids[name] = known.get(name, next_id if wanted is None else wanted)
            next_id += ids[name] == next_id
        return ids


def _in_text(text: str) -> Special:
    found = _WITH_ID.fullmatch(text) if isinstance(text, str) else None
    return (found[1], int(found[2])) if found else (text, None)


def _in_file(path: Path) -> list[Special]:
    return parse_special_tokens(decoded(read_bounded(path), path).removeprefix("\ufeff"), path)


class _Members(list[Any]):
    """A JSON object as its pairs, so that a repeated name is seen."""


def parse_special_tokens(text: str, path: Path) -> list[Special]:
    """A JSON object of ids, a JSON list of names, or lines of TOKEN or TOKEN=ID."""
    if not re.match(r'\s*[{[]\s*["}\]{]', text) and path.suffix != ".json":
        tokens = list(_in_lines(text, path))
    else:
        try:
            found = json.loads(text, object_pairs_hook=_Members)
        except (ValueError, RecursionError) as error:
            raise BundleError(f"not valid JSON ({error})", "mend it, or list one token a line.", place=path) from error
        if not isinstance(found, list):
            raise BundleError("it has no tokens", "give a JSON object of tokens and their ids, or a list.", place=path)
        tokens = found if isinstance(found, _Members) else [(name, None) for name in found]
    if not tokens:
        raise BundleError("it lists no token", "check the path, or leave --special-tokens out.", place=path)
    return tokens


def _in_lines(text: str, path: Path) -> Iterator[Special]:
    for number, line in enumerate(re.split("\r\n|\r|\n", text), 1):
        line = line.strip()
        if re.match("```|~~~|`.+`,?(=[0-9]+)?$", line):
            raise BundleError(
                f"{line[:60]!r} is Markdown, and not a token",
                "take the fence or the backticks out, or make the file a JSON list.",
                place=f"{path} line {number}",
            )
        if re.search(r"[\s\0]|[>\]][,;:][0-9]*$|^[\"'].*[\"'],?$", line):
            raise BundleError(
                f"{line[:60]!r} is not plainly one token",
                "write TOKEN or TOKEN=ID, with no space or quotes, or make the file a JSON list.",
                place=f"{path} line {number}",
            )
        if line:
            yield _in_text(line)


def _checked(tokens: Iterable[Special], place: str, special: dict[str, int | None]) -> dict[str, int | None]:
    """Adds the tokens to `special`."""
    owners = {i: name for name, i in special.items()}
    for name, i in tokens:
        if not isinstance(name, str) or not 0 < len(name) <= MAX_TOKEN_BYTES or re.search("[\ud800-\udfff]", name):
            raise BundleError(
                f"{str(name)[:60]!r} is no token", f"give text of 1 to {MAX_TOKEN_BYTES} characters.", place=place
            )
        if i is not None and (type(i) is not int or not 0 <= i < MAX_IDS):
            raise BundleError(
                f"the id of {name!r} is {repr(i)[:60]}", f"give a whole number below {MAX_IDS:,}.", place=place
            )
        if special.setdefault(name, i) != i or (i is not None and owners.setdefault(i, name) != name):
            raise BundleError(f"{name!r}, or its id, is given twice and in two ways", "give each once.", place=place)
    return special
