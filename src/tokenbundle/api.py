"""`pack`, `verify`, `upload` and `export`: the functions behind the commands. They resolve `hf://` names first."""

import dataclasses
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm

from . import models
from .bundle.manifest import read_manifest
from .bundle.names import MANIFEST, README
from .bundle.workspace import unchanging
from .errors import BundleError
from .hub.addresses import SCHEME, check_branch, check_repo_id
from .hub.client import client, client_for
from .hub.commit import Commit
from .hub.failures import explained
from .hub.fetching import Place, called, local_copy, refuse_empty, repo_at
from .hub.local import LocalHub
from .hub.uploading import Published, Target, publish
from .models import ExportReport, ModelOptions
from .packing import Address, PackOptions, PackReport, pack_local
from .report import VerifyReport
from .scratch import scratch_folder
from .verification import Repo, VerifyOptions, verify_repo


@dataclass(frozen=True)
class UploadReport:
    """If `before` found a fault, nothing was sent, and `published` and `after` are None."""

    repo_id: str
    ok: bool
    rehearsal: bool
    packed: PackReport
    before: VerifyReport
    published: Published | None = None
    after: VerifyReport | None = None


def _steps(first: str, count: int) -> tqdm:
    """A progress bar, for a terminal only, that is gone before the report is printed."""
    return tqdm(desc=first, total=count, bar_format="[{n}/{total}] {desc}", initial=1, leave=False, disable=None)


def _next(steps: tqdm, name: str) -> None:
    steps.update()
    steps.set_description_str(name)


def pack(
    source: Place,
    out: Place,
    *,
    no_dummy_prefix: bool = False,
    tokenizer_only: bool = False,
    stage: str | None = None,
    tag: str | None = None,
    step: int | None = None,
    dtype: str | None = None,
    settings: Mapping[str, str | float | int] | None = None,
    stock: bool = False,
    token: str | None = None,
) -> PackReport:
    """Writes SOURCE as a bundle in OUT. On failure OUT is as it was, and no file of the user's is ever lost."""
    refuse_empty(out)
    chosen = ModelOptions(stage, tag, step, dtype, settings or {}, stock)
    with local_copy(source, None if tokenizer_only else chosen, token) as origin:
        return pack_local(origin, Path(out).expanduser(), PackOptions(chosen, tokenizer_only, no_dummy_prefix))


def verify(
    target: Place,
    *,
    against: Place | None = None,
    corpus: Sequence[Place] = (),
    field: str = "text",
    revision: str | None = None,
    trust_remote_code: bool = False,
    python: Place | None = None,
    nanochat_code: Place | None = None,
    token: str | None = None,
) -> VerifyReport:
    """Checks a folder or a Hub repo. A fault is a finding in the report; BundleError means that it could not run."""
    corpora = [corpus] if isinstance(corpus, str | os.PathLike) else corpus
    with _steps("Reading", 2) as steps, repo_at(target, revision, token) as repo, ExitStack() as stack:
        if against is not None:
            against = stack.enter_context(local_copy(against, _packed_checkpoint(repo), token))
        _next(steps, "Verifying")
        program = os.path.expanduser(python or sys.executable)
        return verify_repo(
            repo, VerifyOptions(against, corpora, field, trust_remote_code, program, _path(nanochat_code))
        )


def _path(place: Place | None) -> Path | None:
    return None if place is None else Path(place).expanduser()


def _packed_checkpoint(repo: Repo) -> ModelOptions | None:
    """The checkpoint that a bundle's model came from, so that no other is downloaded."""
    found = read_manifest(repo.folder)
    if not (found and (record := found.model)):
        return None
    return ModelOptions(record.get("stage"), record.get("tag"), record.get("step"))


def upload(
    source: Place,
    repo_id: str,
    *,
    rehearse: bool = False,
    rehearse_on: Place | None = None,
    public: bool = False,
    revision: str | None = None,
    create_pr: bool = False,
    no_dummy_prefix: bool = False,
    tokenizer_only: bool = False,
    stage: str | None = None,
    tag: str | None = None,
    step: int | None = None,
    dtype: str | None = None,
    settings: Mapping[str, str | float | int] | None = None,
    stock: bool = False,
    nanochat_code: Place | None = None,
    token: str | None = None,
) -> UploadReport:
    """Packs SOURCE, verifies it, commits it, downloads that commit and verifies the download.

    With `rehearse` the Hub is a local one that ends with the call, and it never sees the user's token. `rehearse_on`
    is a rehearsal in which the repo starts with a folder's content.
    """
    repo_id = repo_id.removeprefix(SCHEME)
    check_repo_id(repo_id)
    check_branch(revision)
    target, chosen = (
        Target(repo_id, public, revision, create_pr),
        ModelOptions(stage, tag, step, dtype, settings or {}, stock),
    )
    rehearse = rehearse or rehearse_on is not None
    with _steps("Packing", 4) as steps, ExitStack() as stack:
        local = stack.enter_context(_rehearsal_hub(target, rehearse_on)) if rehearse else None
        api = None if local else client(token, must_write=True)
        origin = stack.enter_context(local_copy(source, None if tokenizer_only else chosen, token))
        scratch = stack.enter_context(scratch_folder())
        bundle = scratch / "bundle"
        # A pull request's commit ends up on the branch that it was opened against.
        branch = None if revision in (None, "main") or str(revision).startswith("refs/") else revision
        packed = pack_local(
            origin, bundle, PackOptions(chosen, tokenizer_only, no_dummy_prefix, Address(repo_id, branch))
        )
        packed = dataclasses.replace(packed, out=repo_id)
        _next(steps, "Verifying the bundle")
        options = VerifyOptions(origin, nanochat_code=_path(nanochat_code))
        before = verify_repo(Repo.local(bundle, f"the bundle for {repo_id}"), options)
        if not before.ok:
            return UploadReport(repo_id, False, rehearse, packed, before)

        _next(steps, "Uploading")
        if local:
            api = stack.enter_context(client_for(local))
        published = publish(api, bundle, scratch / "head", target)
        _next(steps, "Verifying the download")
        after = _verify_download(api, repo_id, published, bundle, scratch / "download")
        return UploadReport(repo_id, after.ok, rehearse, packed, before, published, after)


@contextmanager
def _rehearsal_hub(target: Target, content: Place | None) -> Iterator[LocalHub]:
    if content is not None:
        refuse_empty(content)
    if (folder := _path(content)) and not folder.is_dir():
        raise BundleError(f"{content}: not a folder; give --rehearse-on a clone or a download of the repo.")
    with LocalHub() as hub:
        if folder or target.create_pr or (target.revision or "").startswith("refs/"):  # A pull request needs a repo.
            try:
                hub.add_repo(target.repo_id, folder, private=not target.public, branch=target.revision)
            except OSError as error:
                raise BundleError(f"{error.filename or folder}: {error.strerror}; check the folder.") from error
        yield hub


def _verify_download(api: Any, repo_id: str, published: Published, bundle: Path, folder: Path) -> VerifyReport:
    """It needs no source: the hashes tie the download to the bundle, which has just been compared with one."""
    try:
        with called(folder, repo_id):
            with explained(repo_id, token=api.token):
                download = Commit.at(api, repo_id, published.commit).as_repo(folder)
            if not (sent := read_manifest(bundle)) or read_manifest(folder) != sent:
                raise BundleError(f"{download.label}: the Hub gives back another {MANIFEST}; run it again.")
            has_others = set(download.names) - {*sent.files, MANIFEST, README, ".gitattributes"}
            return verify_repo(download, VerifyOptions(is_copy=not has_others))
    except BundleError as error:
        changes = {"replaced": published.replaced, "removed": published.removed}
        done = "".join(f" It {verb} {', '.join(names)}." for verb, names in changes.items() if names)
        state = f"The upload is complete, but its download was not checked: `tokenbundle verify {repo_id}` does that."
        raise BundleError(f"{error} {state}{done}") from None


def export(bundle: Place, out: Place, *, token: str | None = None) -> ExportReport:
    """Writes a nanochat bundle, fine-tuned or not, as a nanochat directory in OUT, which must be new or empty."""
    refuse_empty(out)
    with local_copy(bundle, ModelOptions(), token) as folder, unchanging(Path(folder).expanduser()):
        return models.export(Path(folder).expanduser(), Path(out).expanduser())
