"""Finds the files of a corpus, on any fsspec file system, and tells their formats from their names."""

import glob
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from ..errors import BundleError

Place = str | os.PathLike[str]
Places = Place | Iterable[Place]

_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd"}
_FORMATS = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "jsonl", ".parquet": "parquet", ".pq": "parquet"}
TEXT_SUFFIXES = (".txt", ".text", ".md", ".rst")
_UNREAD_SUFFIXES = (".csv", ".tsv", ".arrow", ".xlsx", ".zip", ".tar", ".tgz", ".bz2", ".xz", ".pdf")


@dataclass(frozen=True)
class Location:
    """A file or a folder. It can be pickled and sent to a worker."""

    fs: Any
    path: str

    @staticmethod
    def of(place: Place) -> "Location":
        text = os.fspath(place)
        if "://" not in text:
            return Location(LocalFileSystem(), LocalFileSystem._strip_protocol(text))
        try:
            fs, path = fsspec.url_to_fs(text)
            with suppress(FileNotFoundError):
                fs.info(path)  # Missing credentials or a wrong address show here, and not halfway through.
        except Exception as error:  # Each store's client has classes of its own.
            raise BundleError(f"{without_secrets(text)}: {without_secrets(str(error))}") from error
        return Location(fs, path)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def __truediv__(self, name: str) -> "Location":
        return Location(self.fs, f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.path if self.is_local else without_secrets(self.fs.unstrip_protocol(self.path))


def without_secrets(text: str) -> str:
    """Takes logins and queries out of URLs: either may hold an access token."""
    return re.sub(r"(://)(?:[^/\s]*@)?([^?\s]*)(?:\?\S*)?", r"\1\2", text)


@contextmanager
def explained(where: object, remedy: str) -> Iterator[None]:
    """Names the place in an error from a file system."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or ("no such file" if isinstance(error, FileNotFoundError) else str(error))
        raise BundleError(f"{where}: {without_secrets(cause)}; {remedy}") from error


@dataclass(frozen=True)
class CorpusFile:
    location: Location
    size_bytes: int

    def __str__(self) -> str:
        return str(self.location)

    @property
    def name(self) -> str:
        return PurePosixPath(str(self)).name

    @property
    def compression(self) -> str | None:
        return _COMPRESSIONS.get(PurePosixPath(self.name.lower()).suffix)

    @property
    def suffix(self) -> str:
        name = PurePosixPath(self.name.lower())
        return (name.with_suffix("") if self.compression else name).suffix

    @property
    def format(self) -> str:
        return _FORMATS.get(self.suffix, "text")

    def open(self) -> Any:
        """The bytes as they are stored."""
        return self.location.fs.open(self.location.path, "rb")


def _is_data(file: CorpusFile) -> bool:
    """Data sets come with a README, a licence and some plain `.json` about themselves."""
    if file.suffix == ".json":
        return file.compression is not None
    if file.suffix in TEXT_SUFFIXES:
        return not re.fullmatch(r"(readme|licen[cs]e)\.\w+", file.name.lower())
    return file.suffix in _FORMATS


def _listed(fs: Any, found: dict[str, dict[str, Any]]) -> list[CorpusFile]:
    # A listing describes a link itself, and the Hub's cache is all links.
    infos = {path: fs.info(path) if info.get("islink") else info for path, info in sorted(found.items())}
    return [CorpusFile(Location(fs, path), info["size"] or 0) for path, info in infos.items() if info["type"] == "file"]


def _files_at(location: Location, notes: list[str]) -> list[CorpusFile]:
    fs, path = location.fs, location.path
    if fs.isfile(path):
        return [CorpusFile(location, fs.size(path) or 0)]
    if fs.isdir(path):
        found = fs.find(path, detail=True)
        visible = {name: info for name, info in found.items() if "/." not in name[len(path) :]}
        if not (files := [file for file in _listed(fs, visible) if _is_data(file)]):
            raise BundleError(
                f"{location}: it holds no .txt, .md, .jsonl or .parquet file; name other text with a glob, "
                "such as 'folder/**/*.py'."
            )
        left_out = visible.keys() - {file.location.path for file in files}  # links to folders too
        if others := [name[len(path) :].lstrip("/") for name in sorted(left_out)]:
            listed = ", ".join(others[:3]) + (f" and {len(others) - 3:,} more" if len(others) > 3 else "")
            notes.append(f"Passed over in {location}: {listed}. To read those, name them or use a glob.")
        return files
    if glob.has_magic(path):
        found = fs.glob(path, detail=True)
        hidden = path.count("/.")  # As in a shell, a wildcard matches no hidden name.
        if files := _listed(fs, {name: info for name, info in found.items() if name.count("/.") <= hidden}):
            return files
        raise BundleError(f"{location}: no file matches; check the pattern.")
    if fs.exists(path):
        raise BundleError(f"{location}: not a regular file; save a pipe's output to a file first.")
    raise BundleError(f"{location}: no such file or folder; check the path.")


def as_list(places: Places) -> list[Place]:
    return [places] if isinstance(places, str | os.PathLike) else list(places)


def find_files(places: Places, notes: list[str] | None = None) -> list[CorpusFile]:
    """The files in the order given, with those of a folder or a glob sorted by path. `notes` gets what was left out."""
    files = []
    for place in as_list(places):
        if not os.fspath(place):
            raise BundleError("a corpus has an empty name; give a file, a folder or a glob.")
        location = Location.of(place)
        with explained(location, "check the path."):
            files += _files_at(location, [] if notes is None else notes)
    if not files:
        raise BundleError("no corpus was named; give files, folders or globs.")
    for file in files:
        if file.suffix in _UNREAD_SUFFIXES or (file.compression and file.format == "parquet"):
            raise BundleError(f"{file}: this format is not read; convert it to text, JSON Lines or Parquet.")
    return files
