"""Finds the files of a corpus, on any fsspec file system, and tells their formats from their names."""

import glob
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import fsspec
from fsspec.implementations.local import LocalFileSystem

from ..errors import BundleError, causes
from ..redaction import plain_url, reason
from .iterables import NAME, Spool, SpoolReader, places_or_spool

Place = str | os.PathLike[str]
Places = Place | Iterable[Any]  # or, in place of files, the texts or records themselves

_COMPRESSIONS = {".gz": "gzip", ".gzip": "gzip", ".zst": "zstd", ".zstd": "zstd"}
_FORMATS = {
    **dict.fromkeys((".jsonl", ".ndjson", ".json"), "jsonl"),
    **dict.fromkeys((".parquet", ".pq"), "parquet"),
    **dict.fromkeys((".arrow", ".arrows", ".feather"), "arrow"),
    **dict.fromkeys((".csv", ".tsv"), "csv"),
}
TABLE_FORMATS = ("parquet", "arrow")
TEXT_SUFFIXES = (".txt", ".text", ".md", ".rst")
_UNREAD_SUFFIXES = (".xlsx", ".zip", ".tar", ".tgz", ".bz2", ".xz", ".pdf")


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
        with explained(plain_url(text), "check the address."):
            fs, path = fsspec.url_to_fs(text)
            try:
                fs.info(path)  # Missing credentials or a wrong address show here, and not halfway through.
            except FileNotFoundError as error:
                # Over HTTP, fsspec gives this for every failure, with the true one as its cause.
                if _is_http(path) and not _is_pattern(path) and error.__cause__:
                    raise
        return Location(fs, path)

    @property
    def is_local(self) -> bool:
        return isinstance(self.fs, LocalFileSystem)

    def __truediv__(self, name: str) -> "Location":
        return Location(self.fs, f"{self.path.rstrip('/')}/{name}")

    def __str__(self) -> str:
        return self.path if self.is_local else plain_url(self.fs.unstrip_protocol(self.path))


def _is_http(path: str) -> bool:
    return path.startswith(("http://", "https://"))


def _is_pattern(path: str) -> bool:
    """In a web address, a question mark starts the query."""
    return glob.has_magic(path.partition("?")[0] if _is_http(path) else path)


def _failure(error: Exception, remedy: str) -> str:
    chain = list(causes(error))
    for cause in chain:
        if type(status := getattr(cause, "status", None)) is int and status >= 400:  # aiohttp's
            if status in (401, 403):
                remedy = "check the login, or get a new link if this one has expired."
            elif status in (408, 429) or status >= 500:
                remedy = "run it again later."
            return f"the server answered {status} ({reason(getattr(cause, 'message', ''))}); {remedy}"
    if isinstance(error, OSError) and error.strerror:
        return f"{reason(error.strerror)}; {remedy}"
    if isinstance(error, FileNotFoundError):
        if not error.__cause__ or isinstance(error.__cause__, FileNotFoundError | KeyError):
            return f"no such file; {remedy}"
        return f"{reason(error.__cause__) or type(error.__cause__).__name__}; {remedy}"
    return f"{reason(error) or type(error).__name__}; {remedy}"


@contextmanager
def explained(where: object, remedy: str) -> Iterator[None]:
    """Names the place in an error from a file system. The error is not chained, since it may quote a signed URL."""
    try:
        yield
    except (BundleError, CancelledError):
        raise
    except Exception as error:  # Each store's client has classes of its own.
        raise BundleError(f"{_failure(error, remedy)}", place=where) from None


@dataclass(frozen=True)
class CorpusFile:
    location: Location
    size_bytes: int
    spool: Spool | None = None  # for an iterable, which has no location and no known size

    def __str__(self) -> str:
        return NAME if self.spool else str(self.location)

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
        return "jsonl" if self.spool else _FORMATS.get(self.suffix, "text")

    def open(self, block_bytes: int | None = None) -> Any:
        """The bytes as they are stored. `block_bytes` is how far a store reads ahead, in place of its default."""
        if self.spool:
            return SpoolReader(self.spool)
        with explained(self, "check the path."):
            file = self.location.fs.open(self.location.path, "rb", block_bytes)
        return file if self.location.is_local else _FromStore(self, file)


class _FromStore(io.RawIOBase):
    """Names a store's failure for what it is, before a decompressor or a parser can take it for a damaged file."""

    def __init__(self, source: CorpusFile, file: Any) -> None:
        self._source, self._file = source, file

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return int(self._file.tell())

    def seek(self, offset: int, whence: int = 0) -> int:
        with explained(self._source, "download the file first."):
            self._file.seek(offset, whence)
        return self.tell()

    def read(self, size: int = -1) -> bytes:
        """A stream gives what has arrived so far, and its readers would take a short answer for the end."""
        parts, count = [], 0
        with explained(self._source, "run it again, or download the file first."):
            while count != size and (part := self._file.read(size - count if size >= 0 else -1)):
                parts.append(part)
                count += len(part)
            if count != size and self.tell() < self._source.size_bytes:
                raise EOFError(f"the store sent only {self.tell():,} of its {self._source.size_bytes:,} bytes")
        return b"".join(parts)

    def close(self) -> None:
        super().close()
        self._file.close()


def _data_rank(file: CorpusFile) -> int | None:
    """A folder gives its files of the lowest rank. Beside a data set, a CSV or plain JSON file is often about it."""
    if file.suffix == ".json" and not file.compression:
        return None if file.name in ("dataset_info.json", "dataset_infos.json", "state.json") else 2
    if file.suffix in TEXT_SUFFIXES:
        return None if re.fullmatch(r"(readme|licen[cs]e)\.\w+", file.name.lower()) else 0
    if file.format == "arrow":
        return None if file.name.startswith("cache-") else 1  # `map` leaves those beside a saved data set.
    return {"jsonl": 0, "parquet": 0, "csv": 1}.get(file.format)


def _names_in(index: Location, key: str) -> list[str]:
    """The splits or the files that one of `datasets`' own JSON files lists. Another file of that name lists none."""
    if not index.fs.isfile(index.path):
        return []
    try:
        found = json.loads(index.fs.cat_file(index.path))
    except ValueError:
        return []
    listed = found.get(key, []) if isinstance(found, dict) else []
    return [each["filename"] if isinstance(each, dict) else each for each in listed]


def _saved_dataset(folder: Location) -> list[CorpusFile]:
    """The files of what `save_to_disk` wrote, or none if this is another kind of folder."""
    if len(splits := _names_in(folder / "dataset_dict.json", "splits")) > 1:
        raise BundleError(
            f"it holds the splits {', '.join(splits)}",
            f"name those to read, such as {folder / splits[0]}.",
            place=folder,
        )
    folder = folder / splits[0] if splits else folder
    files = []
    for name in _names_in(folder / "state.json", "_data_files"):
        with explained(location := folder / PurePosixPath(name).name, "save the data set again."):
            files.append(CorpusFile(location, location.fs.size(location.path)))
    return files


def _listed(fs: Any, found: dict[str, dict[str, Any]]) -> list[CorpusFile]:
    # A listing describes a link itself, and the Hub's cache is all links.
    infos = {path: fs.info(path) if info.get("islink") else info for path, info in sorted(found.items())}
    return [CorpusFile(Location(fs, path), info["size"] or 0) for path, info in infos.items() if info["type"] == "file"]


def _files_at(location: Location, notes: list[str]) -> list[CorpusFile]:
    fs, path = location.fs, location.path
    if fs.isfile(path):
        return [CorpusFile(location, fs.size(path) or 0)]
    if fs.isdir(path):
        if files := _saved_dataset(location):
            return files
        found = fs.find(path, detail=True)
        visible = {name: info for name, info in found.items() if "/." not in name[len(path) :]}
        ranked = [(rank, file) for file in _listed(fs, visible) if (rank := _data_rank(file)) is not None]
        lowest = min((rank for rank, _ in ranked), default=None)
        if not (files := [file for rank, file in ranked if rank == lowest]):
            raise BundleError(
                "it holds no .txt, .md, .jsonl, .json, .csv, .parquet or .arrow file",
                "name other text with a glob, such as 'folder/**/*.py'.",
                place=location,
            )
        left_out = visible.keys() - {file.location.path for file in files}  # links to folders too
        if others := [name[len(path) :].lstrip("/") for name in sorted(left_out)]:
            listed = ", ".join(others[:3]) + (f" and {len(others) - 3:,} more" if len(others) > 3 else "")
            notes.append(f"Passed over in {location}: {listed}. To read those, name them or use a glob.")
        return files
    if _is_pattern(path):
        found = fs.glob(path, detail=True)
        hidden = path.count("/.")  # As in a shell, a wildcard matches no hidden name.
        if files := _listed(fs, {name: info for name, info in found.items() if name.count("/.") <= hidden}):
            return files
        raise BundleError("no file matches", "check the pattern.", place=location)
    if fs.exists(path):
        raise BundleError("not a regular file", "save a pipe's output to a file first.", place=location)
    raise BundleError("no such file or folder", "check the path.", place=location)


def as_list(places: Places) -> list[Any]:
    """The places. An iterable of texts or records becomes one `CorpusFile`, which `find_files` takes for a place."""
    if isinstance(places, str | os.PathLike):
        return [places]
    found = places_or_spool(places)
    return [CorpusFile(Location(None, ""), 0, found)] if isinstance(found, Spool) else found


def find_files(places: Places, notes: list[str] | None = None) -> list[CorpusFile]:
    """The files in the order given, with those of a folder or a glob sorted by path. `notes` gets what was left out."""
    files = []
    for place in [places] if isinstance(places, str | os.PathLike) else places:
        if isinstance(place, CorpusFile):
            files.append(place)
            continue
        if not isinstance(place, str | os.PathLike):
            raise BundleError("the corpus mixes paths and records", "give only the one or the other.")
        if not os.fspath(place):
            raise BundleError("a corpus has an empty name", "give a file, a folder or a glob.")
        location = Location.of(place)
        with explained(location, "check the path."):
            files += _files_at(location, [] if notes is None else notes)
    if not files:
        raise BundleError("no corpus was named", "give files, folders or globs.")
    for file in files:
        if file.suffix in _UNREAD_SUFFIXES or (file.compression and file.format in TABLE_FORMATS):
            raise BundleError("this format is not read", "convert it to text, JSON Lines or Parquet.", place=file)
    return files
