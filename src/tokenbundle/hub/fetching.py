"""A folder for a name, which may be that of a repo on the Hub."""

import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from .. import own_code
from ..bundle.manifest import read_manifest
from ..bundle.names import TOKENIZER_CODE
from ..bundle.workspace import unchanging
from ..errors import BundleError, CheckFailed
from ..families import Options, Source, bundle_family, live, local_folder, read_source, wrapped
from ..formats.own_classes import own_classes
from ..formats.python_code import CodeName
from ..models import ModelOptions
from ..report import Check
from ..scratch import scratch_folder
from ..verification import Repo, SourceOptions, source_calls
from ..verification.code_process import Recipe
from .addresses import SCHEME, remote_name
from .cache import cached_snapshot, is_offline
from .client import client
from .commit import Commit
from .failures import explained

Place = str | os.PathLike[str]
AnySource = Place | object  # or a tokenizer object


def refuse_empty(place: Place) -> None:
    """An unset shell variable must not stand for the current folder."""
    if place == "":
        raise BundleError("a path is empty", "write . for the current folder.")


@contextmanager
def called(folder: Path, name: str) -> Iterator[None]:
    """Errors name a download as the user knows it, and not by its temporary folder."""
    try:
        yield
    except BundleError as error:
        cause, remedy = (text.replace(str(folder), name) for text in (error.cause, error.remedy))
        place = None if error.place is None else str(error.place).replace(str(folder), name)
        kind = CheckFailed if isinstance(error, CheckFailed) else BundleError
        raise kind(cause, remedy, place=place) from error.__cause__


def name_of(source: AnySource) -> str:
    return os.fspath(source) if isinstance(source, str | os.PathLike) else live.name_of(source)


@contextmanager
def fetched(source: Place, options: ModelOptions | None, token: str | None) -> Iterator[tuple[Place, list[str]]]:
    """A source on this machine, and those of a repo's files that were not downloaded for it.

    A local place stays as it is. `hf://owner/name` comes without weights if `options` is None.
    """
    if not isinstance(source, str | os.PathLike):
        raise BundleError("give a folder or hf://owner/name here, and not an object.", place=name_of(source))
    refuse_empty(source)
    if not (name := remote_name(source, bare=False)):
        yield source, []
        return
    if is_offline():
        with cached_snapshot(*name, with_model=options is not None) as folder, called(folder, str(source)):
            yield folder, []
        return
    with scratch_folder() as scratch, called(scratch / "source", str(source)):
        with explained(name[0], token=token):
            commit = Commit.at(client(token), *name)
            folder = commit.as_source(scratch / "source", options)
        yield folder, [name for name in commit.sizes if not (name.startswith(".") or (folder / name).exists())]


@contextmanager
def local_copy(source: Place, options: ModelOptions | None, token: str | None) -> Iterator[Place]:
    with fetched(source, options, token) as (place, _):
        yield place


@dataclass(frozen=True)
class LocalSource:
    """A source on this machine, whose files give the ids that its user gets."""

    place: Place
    unfetched: list[str]  # of a source on the Hub, the files that were not downloaded
    calls: Check | None = None  # the comparison of a live tokenizer, or a folder's own class, with those files
    staged: own_code.Staged | None = None  # if `place` has copies of the user's own code
    saved_in: Path | None = None  # the folder that such code was saved in, which may also have a model

    @property
    def notes(self) -> tuple[str, ...]:
        return source_calls.notes_on(self.calls)


@contextmanager
def local_source(
    source: AnySource, options: SourceOptions, model: ModelOptions | None, token: str | None
) -> Iterator[LocalSource]:
    """Every command gets its source here. `hf://owner/name` comes without weights if `model` is None."""
    with ExitStack() as stack:
        if code := CodeName.parse(source):
            found = _of_code([Recipe.of(code)], stack.enter_context(scratch_folder()), options)
        elif isinstance(source, str | os.PathLike):
            found = _of_place(*stack.enter_context(fetched(source, model, token)), options, stack)
        else:
            found = _of_object(source, stack.enter_context(scratch_folder()), options)
        if found.place is not source and not (isinstance(source, str) and source.startswith(SCHEME)):
            stack.enter_context(called(Path(found.place), name_of(source)))
        if (folder := local_folder(found.place)) and wrapped.has_own_code(folder):
            stack.enter_context(wrapped.consented(folder))
        yield found


def _of_code(recipes: Iterable[Recipe], scratch: Path, options: SourceOptions, live: object = None) -> LocalSource:
    staged = own_code.stage(recipes, scratch, options, live)
    return LocalSource(staged.folder, [], staged.calls, staged)


@contextmanager
def _reported_with(refusal: BundleError) -> Iterator[None]:
    """`refusal` says why a class's files are not enough. If its code fails too, the error gives both causes."""
    try:
        yield
    except BundleError as error:
        cause = f"{refusal.cause}. Nor can a bundle hold its code: {error.place}: {error.cause}"
        raise BundleError(cause, f"{error.remedy} Or, {refusal.remedy}", place=refusal.place) from error


def _of_place(place: Place, unfetched: list[str], options: SourceOptions, stack: ExitStack) -> LocalSource:
    folder = local_folder(place)
    if folder and wrapped.has_own_code(folder):
        if not options.trust_remote_code:
            cause = f"its tokenizer is its author's own code, in {TOKENIZER_CODE}/, which was not run"
            raise BundleError(cause, "read that code, then pass --trust-remote-code.", place=folder)
        return LocalSource(place, unfetched)
    try:
        return LocalSource(place, unfetched, source_calls.check_place(place, options))
    except BundleError as refusal:
        names = own_classes(folder) if folder and options.trust_remote_code and not bundle_family(folder) else []
        if not (folder and names and (folder / f"{names[-1].rpartition('.')[0]}.py").is_file()):
            raise
        with _reported_with(refusal):
            scratch = stack.enter_context(scratch_folder())
            found = _of_code(own_code.recipes_for_folder(folder, names[-1], scratch / "made"), scratch, options)
        return replace(found, unfetched=unfetched, saved_in=folder)


def _of_object(tokenizer: object, scratch: Path, options: SourceOptions) -> LocalSource:
    """Files that give the object's ids need less trust than its code, so they are tried first."""
    if getattr(tokenizer, "auto_name", None) == wrapped.FAMILY.auto_name:
        return LocalSource(next(live.saved_forms(tokenizer, scratch)), [])
    try:
        path, calls = source_calls.save_object(tokenizer, scratch, options)
        return LocalSource(path, [], calls)
    except BundleError as refusal:
        if not own_code.is_own_object(tokenizer):
            raise
        with nullcontext() if isinstance(refusal, live.NoSavedForm) else _reported_with(refusal):
            return _of_code(own_code.recipes_for_object(tokenizer, scratch / "made"), scratch, options, tokenizer)


def opened(source: AnySource, reading: SourceOptions, token: str | None) -> tuple[Source, Options]:
    """A source that is ready for use, and the options that it was packed with if it is a bundle."""
    reading = replace(reading, is_packed=False)
    with local_source(source, reading, None, token) as local, unchanging(Path(local.place).expanduser()):
        place, options = local.place, reading.tokenizer
        folder = local_folder(place)
        manifest = read_manifest(folder) if folder and bundle_family(folder) else None
        found = read_source(place, options)
        if manifest:
            as_packed = read_source(place) if options != Options() or options.code is not None else found
            if manifest.vocabulary != as_packed.reference.digest():
                raise BundleError(
                    "the vocabulary is not the one that its manifest records", "pack it again.", place=place
                )
        return found, Options.of_manifest(manifest)


@contextmanager
def repo_at(target: Place, revision: str | None, token: str | None, *, may_be_cached: bool = False) -> Iterator[Repo]:
    """With `may_be_cached`, offline mode reads the cache. That may lack files, so it is not what `verify` checks."""
    refuse_empty(target)
    if name := remote_name(target, bare=True):
        repo_id, in_name = name
        if may_be_cached and is_offline():
            with cached_snapshot(repo_id, revision or in_name, with_model=True) as folder, called(folder, repo_id):
                yield Repo.local(folder, repo_id)
            return
        hint = "" if str(target).startswith(SCHEME) else "If you meant a folder, there is none of that name."
        with scratch_folder() as scratch, called(scratch / "repo", repo_id):
            with explained(repo_id, hint, token=token):
                repo = Commit.at(client(token), repo_id, revision or in_name).as_repo(scratch / "repo")
            yield repo
    elif not Path(target).expanduser().is_dir():
        raise BundleError("not a folder", "name a bundle, or a repo as owner/name.", place=target)
    elif revision:
        raise BundleError("a folder has no revisions", "leave --revision out.", place=target)
    else:
        with unchanging(folder := Path(target).expanduser()):
            yield Repo.local(folder)
