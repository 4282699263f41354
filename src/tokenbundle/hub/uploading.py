"""Puts a bundle into a repo, in one commit."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi, get_session
from huggingface_hub.errors import BadRequestError, RepositoryNotFoundError, RevisionNotFoundError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from ..bundle.manifest import Manifest, read_manifest
from ..bundle.names import MANIFEST, README, shadowing
from ..bundle.ownership import BundlePlan, Owners, plan_bundle, with_manifest
from ..errors import BundleError
from ..files import read_bounded, sha256
from ..redaction import reason
from .commit import Commit
from .failures import explained, xet_permit_url
from .rules import ignoring_rule

_UNCHANGED = "No file in the repo was changed."
_SECONDS_TO_ANSWER = 60


@dataclass(frozen=True)
class Published:
    """`changed` is false if the repo held all of it already, so that no commit was made."""

    commit: str
    changed: bool
    url: str
    pull_request: str | None
    private: bool | None
    files: tuple[str, ...]
    removed: tuple[str, ...]
    shadowing: tuple[str, ...]
    notes: tuple[str, ...]
    replaced: tuple[str, ...] = ()
    kept: tuple[str, ...] = ()  # the repo's files that are not the bundle's


@dataclass(frozen=True)
class Target:
    repo_id: str
    public: bool = False
    revision: str | None = None
    create_pr: bool = False


class _Head:
    """The commit that an upload builds on, as a `Destination`. A repo that is yet to be made has none."""

    def __init__(self, repo_id: str, commit: Commit | None, scratch: Path) -> None:
        self._repo_id, self._commit, self._scratch = repo_id, commit, scratch
        self.names: Collection[str] = commit.sizes if commit else ()

    @cached_property
    def manifest(self) -> Manifest | None:
        if not self._commit:
            return None
        self._commit.download([MANIFEST], self._scratch)
        try:
            return read_manifest(self._scratch)
        except BundleError as error:
            cause = str(error).removeprefix(f"{self._scratch / MANIFEST}: ").rpartition("; ")[0]
            raise BundleError(
                f"{self._repo_id}: its {MANIFEST} cannot be read ({cause}); upgrade tokenbundle, or delete that file "
                f"from the repo. {_UNCHANGED}"
            ) from error

    def place_of(self, name: str) -> str:
        return f"{self._repo_id}/{name}"

    def sha256(self, name: str) -> str | None:
        return self._commit.sha256(name, self._scratch) if self._commit and name in self.names else None

    def read(self, name: str) -> bytes:
        assert self._commit
        self._commit.download([name], self._scratch)
        return read_bounded(self._scratch / name)

    def is_linked(self, name: str) -> bool:
        return False

    def obstacle(self, name: str) -> str | None:
        if any(other.startswith(f"{name}/") for other in self.names):
            return f"{self.place_of(name)}: a folder is in the way"
        files = (parent for parent in map(str, PurePosixPath(name).parents) if parent in self.names)
        return next((f"{self.place_of(file)}: a file is in the way of {name}" for file in files), None)

    def ignoring_rule(self, name: str) -> str | None:
        return ignoring_rule(self.read(".gitignore"), name) if ".gitignore" in self.names else None


def publish(api: HfApi, bundle: Path, scratch: Path, target: Target) -> Published:
    """`bundle` is a private copy: its manifest is changed to fit the repo."""
    repo_id = target.repo_id
    with explained(repo_id, _UNCHANGED, token=api.token):
        base, has_branch = _base(api, target)
        head = _Head(repo_id, base, scratch)
        plan = _plan(bundle, head)
        files = plan.files
        _refuse_ignored(head, [name for name in files.written if name not in head.names and head.ignoring_rule(name)])
        if README in files.written:
            _check_card(api, repo_id, bundle / README)
        if not base:
            base = _new_repo(api, target)
        if target.revision and not has_branch:
            api.create_branch(repo_id, branch=target.revision, revision=base.sha, exist_ok=True)
        additions = _send_large_files(api, bundle, head, plan, target)
    commit = _commit(base, additions, plan, target) if files.written or files.removed else None

    notes = [f"The repo's {name} is yours, and was kept." for name in plan.spared]
    if base.private is not None and base.private == target.public:
        kind = "private" if target.public else "public"
        notes.append(f"The repo already exists and is {kind}; it stays so. Its settings page can change that.")
    ours = (*([] if README in plan.spared else [README]), *plan.manifest.files, MANIFEST)
    kept = [name for name in base.sizes if name not in ours and name not in files.removed]
    return Published(
        commit=commit.oid if commit else base.sha,
        changed=commit is not None,
        url=f"{api.endpoint}/{repo_id}",
        pull_request=commit.pr_url if commit else None,
        private=base.private,
        files=ours,
        removed=files.removed,
        shadowing=tuple(shadowing(plan.manifest.files, kept)),
        notes=tuple(notes),
        replaced=files.replaced,
        kept=tuple(kept),
    )


def _base(api: HfApi, target: Target) -> tuple[Commit | None, bool]:
    """The commit to build on, or None if there is no such repo, and whether the branch is there."""
    repo_id, revision = target.repo_id, target.revision
    must_exist = target.create_pr or (revision or "").startswith("refs/")
    try:
        return Commit.at(api, repo_id, revision), True
    except RevisionNotFoundError:
        if must_exist:
            raise
        return Commit.at(api, repo_id, None), False
    except RepositoryNotFoundError as error:
        if must_exist and error.response.status_code == 401:  # The Hub does not know who is asking.
            raise
        if must_exist:
            raise BundleError(
                f"{repo_id}: there is no such repo, or your token cannot see it, and a pull request needs one; check "
                "the name. Nothing was made."
            ) from None
        return None, revision in (None, "main")


def _new_repo(api: HfApi, target: Target) -> Commit:
    api.create_repo(target.repo_id, private=not target.public, exist_ok=True)
    base = Commit.at(api, target.repo_id, None)
    if base.sizes.keys() - {".gitattributes"}:
        raise BundleError(f"{target.repo_id}: someone else made the repo meanwhile; run it again. {_UNCHANGED}")
    return base


def _plan(bundle: Path, head: _Head) -> BundlePlan:
    offer = read_manifest(bundle)
    assert offer
    plan = plan_bundle(Owners(head), offer, sha256(bundle / README), replaceable=(*offer.files, README))
    plan.manifest.write(bundle)
    return with_manifest(plan, head, sha256(bundle / MANIFEST))


def _refuse_ignored(head: _Head, names: Iterable[str]) -> None:
    for name in names:
        rule = head.ignoring_rule(name)
        raise BundleError(
            f"{head.place_of('.gitignore')}: {f'the rule {rule}' if rule else 'a rule'} would keep {name} out of the "
            f"commit; take that rule out. {_UNCHANGED}"
        )


def _check_card(api: HfApi, repo_id: str, card: Path) -> None:
    """The client asks this too, but only once the repo is made and the weights are sent."""
    try:
        request = {"content": card.read_bytes().decode(), "repoType": "model"}
    except UnicodeDecodeError:
        raise BundleError(f"{README}: not UTF-8, which the Hub needs; save it as UTF-8. {_UNCHANGED}") from None
    url, headers = f"{api.endpoint}/api/validate-yaml", build_hf_headers(token=api.token)
    try:
        hf_raise_for_status(get_session().post(url, json=request, headers=headers, timeout=_SECONDS_TO_ANSWER))
    except BadRequestError as error:
        raise BundleError(
            f"{repo_id}: the metadata at the top of {README} is not valid ({reason(error.server_message, api.token)}); "
            f"mend it. {_UNCHANGED}"
        ) from None


def _send_large_files(
    api: HfApi, bundle: Path, head: _Head, plan: BundlePlan, target: Target
) -> list[CommitOperationAdd]:
    additions = [CommitOperationAdd(name, str(bundle / name)) for name in plan.files.written]
    try:
        api.preupload_lfs_files(
            target.repo_id, additions, revision=target.revision, create_pr=target.create_pr, free_memory=False
        )
    except OSError as error:
        if url := xet_permit_url(error, api.endpoint):
            headers = build_hf_headers(token=api.token)
            hf_raise_for_status(get_session().get(url, headers=headers, timeout=_SECONDS_TO_ANSWER))
        raise
    # The client would leave these out of the commit without a word, and has no public way to tell of them.
    _refuse_ignored(head, [each.path_in_repo for each in additions if getattr(each, "_should_ignore", False)])
    return additions


def _commit(base: Commit, additions: list[CommitOperationAdd], plan: BundlePlan, target: Target) -> CommitInfo:
    deletions = [CommitOperationDelete(name, is_folder=False) for name in plan.files.removed]
    state = "The repo is either as it was or complete, and the same command finishes the job."
    with explained(base.repo_id, state, token=base.api.token):
        return base.api.create_commit(
            base.repo_id,
            [*additions, *deletions],
            commit_message=f"Upload a {plan.manifest.family} bundle with tokenbundle",
            revision=target.revision,
            create_pr=target.create_pr,
            parent_commit=base.sha,
        )
