"""`pack`, `verify`, `upload` and `load`. They resolve `hf://` names and tokenizer objects first."""

import dataclasses
import os
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tqdm import tqdm
from typing_extensions import Unpack

from .bundle.manifest import read_manifest
from .bundle.names import MANIFEST, TOKENIZER_CODE, may_be_in_a_repo
from .bundle.workspace import Workspace, workspace
from .errors import BundleError
from .exporting import gguf_writer, verify_gguf_file
from .families import Keywords, Options, read_source
from .families.chats.template_tags import add_tags
from .families.options import TokenKeywords
from .hub.addresses import SCHEME, check_branch, check_repo_id
from .hub.client import client, client_for
from .hub.commit import Commit
from .hub.failures import explained
from .hub.fetching import (
    AnySource,
    LocalSource,
    Place,
    called,
    local_source,
    opened,
    refuse_empty,
    repo_at,
)
from .hub.gathering import to_pack
from .hub.local import LocalHub
from .hub.uploading import Published, Target, find_head, publish
from .llamacpp.options import GgufOptions
from .markup import printable
from .models import ModelOptions, OwnNetwork
from .models.wrapped.naming import CODE_FOLDER, ModelCode, is_wrapped
from .packing import Address, CardOptions, ModelChoice, PackOptions, PackReport, pack_for_repo, pack_local
from .report import VerifyReport
from .scratch import scratch_folder
from .verification import Launcher, Repo, SourceOptions, VerifyOptions, verify_repo
from .verification.reference_checks import NamedFunction, check_source, running
from .verification.source_calls import corpus_of, notes_on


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
    download: str | None = None  # where the commit was saved


def _steps(first: str, count: int) -> tqdm:
    """A progress bar, for a terminal only, that is gone before the report is printed."""
    return tqdm(desc=first, total=count, bar_format="[{n}/{total}] {desc}", initial=1, leave=False, disable=None)


def _next(steps: tqdm, name: str) -> None:
    steps.update()
    steps.set_description_str(name)


def _within(steps: tqdm, name: str) -> Callable[[str], None]:
    return lambda detail: steps.set_description_str(f"{name}: {detail}")


def _name_own_files(names: Sequence[str]) -> None:
    """The user learns which of their code and its data will be sent while the upload can still be stopped."""
    if own := [name for name in names if name.startswith((f"{TOKENIZER_CODE}/", f"{CODE_FOLDER}/"))]:
        tqdm.write(printable(f"These files of yours will be sent: {', '.join(own)}."), sys.stderr)


def _globs(globs: str | Sequence[str]) -> Sequence[str]:
    return [globs] if isinstance(globs, str) else list(globs)


def pack(
    source: AnySource,
    out: Place,
    *,
    model: Place | None = None,
    model_code: ModelCode | None = None,
    license: str | None = None,
    description: str | None = None,
    base_model: str | None = None,
    no_dummy_prefix: bool = False,
    tokenizer_only: bool = False,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    replace: bool = False,
    stage: str | None = None,
    tag: str | None = None,
    step: int | None = None,
    dtype: str | None = None,
    settings: Mapping[str, str | float | int] | None = None,
    stock: bool = False,
    corpus: Place | Sequence[Place] = (),
    field: str = "text",
    reference: NamedFunction | None = None,
    trust_remote_code: bool = False,
    token: str | None = None,
    **options: Unpack[TokenKeywords],
) -> PackReport:
    """Writes SOURCE as a bundle in OUT. On failure OUT is as it was, and only `replace` can lose a user's file."""
    refuse_empty(out)
    network = None if model_code is None else OwnNetwork.of(model, model_code, settings)
    checkpoint = ModelOptions(stage, tag, step, dtype, {} if network else settings or {}, stock)
    choice = ModelChoice(checkpoint, None, tokenizer_only, _globs(include), _globs(exclude), network)
    given = PackOptions(
        Options.of({**options, "no_dummy_prefix": no_dummy_prefix}),
        choice,
        CardOptions(license, description, base_model),
        replace=replace,
    )
    reading = SourceOptions(given.source, trust_remote_code, _places(corpus), field, is_verified_later=False)
    with running(reference) as function, to_pack(source, reading, model, given, token) as (origin, chosen):
        notes = origin.notes
        if function:
            notes += notes_on(check_source(function, read_source(origin.place, given.source), corpus_of(reading)))
        chosen = dataclasses.replace(chosen, reference=function.record if function else None)
        report = pack_local(origin.place, Path(out).expanduser(), chosen)
    return dataclasses.replace(report, notes=(*notes, *report.notes))


def load(
    source: AnySource, *, trust_remote_code: bool = False, token: str | None = None, **options: Unpack[Keywords]
) -> Any:
    """A source's or a bundle's tokenizer, from the installed code.

    `trust_remote_code` lets a folder's own tokenizer class be run, in another process, to see that it agrees.
    """
    from .generated import add_reply_methods  # It imports transformers, which some commands never need.

    tokenizer = opened(source, SourceOptions(Options.of(options), trust_remote_code), token)[0].tokenizer
    add_tags(tokenizer)
    add_reply_methods(tokenizer)
    return tokenizer


def verify(
    target: Place,
    *,
    against: AnySource | None = None,
    corpus: Place | Sequence[Place] = (),
    field: str = "text",
    reference: NamedFunction | None = None,
    revision: str | None = None,
    strict: bool = False,
    trust_remote_code: bool = False,
    python: Place | None = None,
    model: Place | None = None,
    model_code: ModelCode | None = None,
    nanochat_code: Place | None = None,
    token: str | None = None,
    **options: Unpack[Keywords],
) -> VerifyReport:
    """Checks a folder, a Hub repo or a GGUF file. A fault is a finding; BundleError means that it could not run."""
    reading = SourceOptions(Options.of(options), trust_remote_code, _places(corpus), field, is_verified_later=True)
    if os.fspath(target).lower().endswith(".gguf") and not Path(target).expanduser().is_dir():
        if reference or revision or python or model_code or nanochat_code:
            cause = "--reference, --revision, --python, --model-code and --nanochat-code are for bundles and repos"
            raise BundleError(cause, "leave them out.", place=target)
        return verify_gguf_file(Path(target).expanduser(), against, _path(model), reading, token, strict=strict)
    network = None if model_code is None else OwnNetwork.of(model, model_code)
    if (folder := None if network else _path(model)) and not folder.is_dir():
        raise BundleError("not a folder", "a checkpoint of your own network needs --model-code.", place=model)
    with _steps("Reading", 2) as steps, repo_at(target, revision, token) as repo, ExitStack() as stack:
        source = None
        if against is not None:
            source = stack.enter_context(local_source(against, reading, _packed_checkpoint(repo), token))
        _next(steps, "Verifying")
        checks = VerifyOptions(
            python=os.path.expanduser(python or sys.executable),
            nanochat_code=_path(nanochat_code),
            model=folder,
            network=network,
            reference=stack.enter_context(running(reference)),
            strict=strict,
            progress=_within(steps, "Verifying"),
        )
        return verify_repo(repo, _held_to(source, reading, checks))


def _held_to(source: LocalSource | None, reading: SourceOptions, checks: VerifyOptions) -> VerifyOptions:
    return dataclasses.replace(
        checks,
        against=source.place if source else None,
        source_calls=source.calls if source else None,
        source=reading.tokenizer,
        corpus=reading.corpus,
        field=reading.field,
        trust_remote_code=reading.trust_remote_code,
    )


def _places(corpus: Place | Sequence[Place]) -> Sequence[Place]:
    return [corpus] if isinstance(corpus, str | os.PathLike) else corpus


def _path(place: Place | None) -> Path | None:
    return None if place is None else Path(place).expanduser()


def _packed_checkpoint(repo: Repo) -> ModelOptions | None:
    """The checkpoint that a bundle's model came from, so that no other is downloaded."""
    found = read_manifest(repo.folder)
    if not (found and (record := found.model)) or is_wrapped(record):
        return None
    return ModelOptions(record.get("stage"), record.get("tag"), record.get("step"))


def upload(
    source: AnySource,
    repo_id: str,
    *,
    rehearse: bool = False,
    rehearse_on: Place | None = None,
    public: bool = False,
    revision: str | None = None,
    create_pr: bool = False,
    keep_download: Place | None = None,
    gguf: bool = False,
    gguf_dtype: str | None = None,
    inexact: bool = False,
    trust_remote_code: bool = False,
    model: Place | None = None,
    model_code: ModelCode | None = None,
    license: str | None = None,
    description: str | None = None,
    base_model: str | None = None,
    no_dummy_prefix: bool = False,
    tokenizer_only: bool = False,
    include: str | Sequence[str] = (),
    exclude: str | Sequence[str] = (),
    replace: bool = False,
    stage: str | None = None,
    tag: str | None = None,
    step: int | None = None,
    dtype: str | None = None,
    settings: Mapping[str, str | float | int] | None = None,
    stock: bool = False,
    corpus: Place | Sequence[Place] = (),
    field: str = "text",
    reference: NamedFunction | None = None,
    nanochat_code: Place | None = None,
    token: str | None = None,
    **options: Unpack[TokenKeywords],
) -> UploadReport:
    """Packs SOURCE, verifies the repo as it will be, commits, downloads that commit and verifies the download.

    With `rehearse` the Hub is a local one that ends with the call, and it never sees the user's token. `rehearse_on`
    is a rehearsal in which the repo starts with a folder's content. `keep_download` is a new folder for the commit.
    """
    repo_id = repo_id.removeprefix(SCHEME)
    check_repo_id(repo_id)
    check_branch(revision)
    target, rehearse = Target(repo_id, public, revision, create_pr), rehearse or rehearse_on is not None
    # A pull request's commit ends up on the branch that it was opened against.
    branch = None if revision in (None, "main") or str(revision).startswith("refs/") else revision
    network = None if model_code is None else OwnNetwork.of(model, model_code, settings)
    checkpoint = ModelOptions(stage, tag, step, dtype, {} if network else settings or {}, stock)
    choice = ModelChoice(checkpoint, None, tokenizer_only, _globs(include), _globs(exclude), network)
    given = PackOptions(
        Options.of({**options, "no_dummy_prefix": no_dummy_prefix}),
        choice,
        CardOptions(license, description, base_model),
        Address(repo_id, branch),
        replace=replace,
        gguf=gguf_writer(source, GgufOptions(gguf_dtype, inexact, _places(corpus), field))
        if gguf or gguf_dtype
        else None,
    )
    if inexact and not given.gguf:
        raise BundleError("--inexact is for a GGUF file", "pass --gguf, or leave it out.")
    reading = SourceOptions(given.source, trust_remote_code, _places(corpus), field, is_verified_later=True)
    with _steps("Packing", 4) as steps, ExitStack() as stack:
        kept = None
        if keep_download is not None:
            refuse_empty(keep_download)
            kept = stack.enter_context(workspace(Path(keep_download).expanduser(), must_be_empty=True))
        local = stack.enter_context(_rehearsal_hub(target, rehearse_on)) if rehearse else None
        api = None if local else client(token, must_write=True)
        origin, chosen = stack.enter_context(to_pack(source, reading, model, given, token))
        function = stack.enter_context(running(reference))
        chosen = dataclasses.replace(chosen, reference=function.record if function else None)
        scratch = stack.enter_context(scratch_folder())
        launcher = stack.enter_context(Launcher(sys.executable))
        launcher.warm_up()  # It imports transformers while this process packs.
        if local:
            api = stack.enter_context(client_for(local))
        head = find_head(api, target, scratch / "head")
        (bundle := scratch / "bundle").mkdir()
        update = pack_for_repo(origin.place, bundle, chosen, head)
        packed = update.report
        _name_own_files(packed.files)

        _next(steps, "Verifying the bundle")
        shared = VerifyOptions(trust_remote_code=trust_remote_code, network=network, launcher=launcher)
        checks = dataclasses.replace(
            _held_to(origin, reading, shared),
            source=update.source,
            reference=function,
            model=chosen.model.folder if packed.model_files else bundle,  # A model that the repo keeps has no source.
            nanochat_code=_path(nanochat_code),
            progress=_within(steps, "Verifying the bundle"),
        )
        before = verify_repo(head.after(bundle, update.plan, f"the bundle for {repo_id}"), checks)
        if not before.ok:
            return UploadReport(repo_id, False, rehearse, packed, before)

        _next(steps, "Uploading")
        if local:
            for path in filter(Path.is_symlink, bundle.rglob("*.safetensors")):  # These are the user's own files.
                local.blobs.offer(path)
        published = publish(api, bundle, update.plan, head, target)
        _next(steps, "Verifying the download")
        after = _verify_download(api, repo_id, published, bundle, kept or scratch / "download", shared)
        download = str(kept.out) if kept else None
        return UploadReport(repo_id, after.ok, rehearse, packed, before, published, after, download)


@contextmanager
def _rehearsal_hub(target: Target, content: Place | None) -> Iterator[LocalHub]:
    if content is not None:
        refuse_empty(content)
    if (folder := _path(content)) and not folder.is_dir():
        raise BundleError("not a folder", "give --rehearse-on a clone or a download of the repo.", place=content)
    with LocalHub() as hub:
        if folder or target.needs_repo:
            try:
                hub.add_repo(target.repo_id, folder, private=not target.public, branch=target.revision)
            except OSError as error:
                raise BundleError(f"{error.strerror}", "check the folder.", place=error.filename or folder) from error
        yield hub


def _verify_download(
    api: Any, repo_id: str, published: Published, bundle: Path, place: Path | Workspace, checks: VerifyOptions
) -> VerifyReport:
    """It needs no source: the hashes and the parent commit tie the download to what has just been verified.

    A workspace gets the whole commit, and keeps it.
    """
    folder = place.staging if isinstance(place, Workspace) else place
    try:
        with called(folder, repo_id):
            with explained(repo_id, token=api.token):
                commit = Commit.at(api, repo_id, published.commit)
                names = list(filter(may_be_in_a_repo, commit.sizes))
                if isinstance(place, Workspace):
                    commit.download(names, folder)
                else:
                    commit.lend(bundle, folder)
                download = commit.as_repo(folder)
            if not (sent := read_manifest(bundle)) or read_manifest(folder) != sent:
                raise BundleError(f"the Hub gives back another {MANIFEST}", "run it again.", place=download.label)
            report = verify_repo(download, dataclasses.replace(checks, is_copy=True))
            if isinstance(place, Workspace):
                place.fill(names)
            return report
    except BundleError as error:
        changes = {"replaced": published.replaced, "removed": published.removed}
        done = "".join(f" It {verb} {', '.join(names)}." for verb, names in changes.items() if names)
        state = f"The upload is complete, but its download was not checked: `tokenbundle verify {repo_id}` does that."
        raise BundleError(f"{error} {state}{done}") from None
