"""`pack`, `verify`, `upload` and `export`: the functions behind the commands. They resolve `hf://` names first."""

import dataclasses
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import HfApi

from . import hub, manifest, model
from .errors import BundleError
from .local_hub import LocalHub
from .model import ExportReport, ModelOptions
from .packing import PackOptions, PackReport, pack_local
from .report import VerifyReport
from .uploading import Published, publish
from .verification import Repo, VerifyOptions, verify_repo

Place = str | os.PathLike[str]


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


@contextmanager
def _scratch() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="tokenbundle-") as folder:
        yield Path(folder)


@contextmanager
def local_copy(place: Place, options: ModelOptions | None, token: str | None, *, bare: bool = False) -> Iterator[Place]:
    """A local place as it is, or a download of `hf://owner/name`, without weights if `options` is None."""
    if not (name := hub.remote_name(place, bare=bare)):
        yield place
        return
    with _scratch() as scratch:
        with hub.explained(name[0], ""):
            folder = hub.Commit.at(HfApi(token=token), *name).as_source(scratch / "source", options)
        try:
            yield folder
        except BundleError as error:
            raise BundleError(str(error).replace(str(folder), str(place))) from error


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
    """Writes SOURCE as a bundle in OUT. On failure OUT is as it was, and files that are not a bundle's are never lost."""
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
    with ExitStack() as stack:
        if name := hub.remote_name(target, bare=True):
            with hub.explained(name[0], "If you meant a folder, there is none of that name."):
                commit = hub.Commit.at(HfApi(token=token), name[0], revision or name[1])
                repo = commit.as_repo(stack.enter_context(_scratch()) / "repo", f"{name[0]}@{commit.sha[:12]}")
        elif not Path(target).expanduser().is_dir():
            raise BundleError(f"{target}: not a folder; name a bundle, or a repo as owner/name.")
        elif revision:
            raise BundleError(f"{target}: a folder has no revisions; leave --revision out.")
        else:
            repo = Repo.local(Path(target).expanduser())
        if against is not None:
            found = manifest.read_manifest(repo.folder)
            record = found.model if found else None
            chosen = ModelOptions(record.get("stage"), record.get("tag"), record.get("step")) if record else None
            against = stack.enter_context(local_copy(against, chosen, token))
        corpora = [corpus] if isinstance(corpus, str | os.PathLike) else corpus
        checkout = Path(nanochat_code) if nanochat_code else None
        return verify_repo(
            repo,
            VerifyOptions(against, corpora, field, trust_remote_code, os.fspath(python or sys.executable), checkout),
        )


def upload(
    source: Place,
    repo_id: str,
    *,
    rehearse: bool = False,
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

    With `rehearse` the Hub is a local one that ends with the call, and it never sees the user's token.
    """
    repo_id = repo_id.removeprefix(hub.SCHEME)
    hub.check_repo_id(repo_id)
    chosen = ModelOptions(stage, tag, step, dtype, settings or {}, stock)
    api = None if rehearse else hub.logged_in_api(token)
    with ExitStack() as stack:
        origin = stack.enter_context(local_copy(source, None if tokenizer_only else chosen, token))
        scratch = stack.enter_context(_scratch())
        bundle = scratch / "bundle"
        packed = pack_local(origin, bundle, PackOptions(chosen, tokenizer_only, no_dummy_prefix, repo_id))
        # With the prefix off, the source's own ids are no longer the right ones; the manifest has those that are.
        options = VerifyOptions(
            None if no_dummy_prefix else origin, nanochat_code=Path(nanochat_code) if nanochat_code else None
        )
        before = verify_repo(dataclasses.replace(Repo.local(bundle), label=f"the bundle for {repo_id}"), options)
        if not before.ok:
            return UploadReport(repo_id, False, rehearse, packed, before)

        api = api or stack.enter_context(hub.client_for(stack.enter_context(LocalHub())))
        published = publish(
            api, bundle, scratch / "head", repo_id, public=public, revision=revision, create_pr=create_pr
        )
        with hub.explained(repo_id, "The upload is complete, but its download was not checked."):
            commit = hub.Commit.at(api, repo_id, published.commit)
            download = commit.as_repo(scratch / "download", f"{repo_id}@{commit.sha[:12]}")
        if manifest.read_manifest(download.folder) != manifest.read_manifest(bundle):
            raise BundleError(f"{download.label}: the Hub gives back another {manifest.NAME}; run it again.")
        # The hashes tie the download to the bundle, whose tensors have just been compared with the checkpoint's.
        after = verify_repo(download, VerifyOptions())
        return UploadReport(repo_id, after.ok, rehearse, packed, before, published, after)


def export(bundle: Place, out: Place, *, token: str | None = None) -> ExportReport:
    """Writes a nanochat bundle, fine-tuned or not, as a nanochat directory in OUT, which must be new or empty."""
    with local_copy(bundle, ModelOptions(), token) as folder:
        return model.export(Path(folder).expanduser(), Path(out).expanduser())
