"""Puts a bundle into a repo, in one commit."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi, get_session
from huggingface_hub.errors import BadRequestError
from huggingface_hub.utils import build_hf_headers, hf_raise_for_status

from ..bundle.names import MANIFEST, README, shadowing
from ..bundle.ownership import BundlePlan
from ..errors import BundleError
from ..redaction import reason
from .commit import Commit
from .failures import explained, xet_permit_url
from .head import UNCHANGED, Head

_SECONDS_TO_ANSWER = 60
_ADVISED_FILES = 100  # in one commit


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

    @property
    def needs_repo(self) -> bool:
        """A pull request cannot make its repo."""
        return self.create_pr or (self.revision or "").startswith("refs/")


def find_head(api: HfApi, target: Target, scratch: Path) -> Head:
    return Head(api, target.repo_id, target.revision, scratch, must_exist=target.needs_repo)


def publish(api: HfApi, bundle: Path, plan: BundlePlan, head: Head, target: Target) -> Published:
    """Carries out a plan that was made for `head`, with the files in `bundle`."""
    repo_id, files = target.repo_id, plan.files
    with explained(repo_id, UNCHANGED, token=api.token):
        _refuse_ignored(head, [name for name in files.written if name not in head.names and head.ignoring_rule(name)])
        if README in files.written:
            _check_card(api, repo_id, bundle / README)
        base = head.commit or _new_repo(api, target)
        if target.revision and not head.has_branch:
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


def _new_repo(api: HfApi, target: Target) -> Commit:
    api.create_repo(target.repo_id, private=not target.public, exist_ok=True)
    base = Commit.at(api, target.repo_id, None)
    if base.sizes.keys() - {".gitattributes"}:
        raise BundleError("someone else made the repo meanwhile", f"run it again. {UNCHANGED}", place=target.repo_id)
    return base


def _refuse_ignored(head: Head, names: Iterable[str]) -> None:
    for name in names:
        rule = head.ignoring_rule(name)
        raise BundleError(
            f"{f'the rule {rule}' if rule else 'a rule'} would keep {name} out of the commit",
            f"take that rule out. {UNCHANGED}",
            place=head.place_of(".gitignore"),
        )


def _check_card(api: HfApi, repo_id: str, card: Path) -> None:
    """Has the Hub check the card. The client does so too, but only after the weights are sent."""
    try:
        request = {"content": card.read_bytes().decode(), "repoType": "model"}
    except UnicodeDecodeError:
        raise BundleError("not UTF-8, which the Hub needs", f"save it as UTF-8. {UNCHANGED}", place=README) from None
    url, headers = f"{api.endpoint}/api/validate-yaml", build_hf_headers(token=api.token)
    try:
        hf_raise_for_status(get_session().post(url, json=request, headers=headers, timeout=_SECONDS_TO_ANSWER))
    except BadRequestError as error:
        raise BundleError(
            f"the metadata at the top of {README} is not valid ({reason(error.server_message, api.token)})",
            f"mend it. {UNCHANGED}",
            place=repo_id,
        ) from None


def _send_large_files(
    api: HfApi, bundle: Path, head: Head, plan: BundlePlan, target: Target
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
    # The client would silently leave ignored files out of the commit, and only a private attribute shows them.
    _refuse_ignored(head, [each.path_in_repo for each in additions if getattr(each, "_should_ignore", False)])
    return additions


def _commit(base: Commit, additions: list[CommitOperationAdd], plan: BundlePlan, target: Target) -> CommitInfo:
    deletions = [CommitOperationDelete(name, is_folder=False) for name in plan.files.removed]
    state = "The repo is either as it was or complete, and the same command finishes the job."
    if (count := len(additions) + len(deletions)) > _ADVISED_FILES:
        state += (
            f" The commit has {count:,} files, and the Hub advises at most {_ADVISED_FILES}; if it keeps timing out, "
            "save the model with a larger max_shard_size."
        )
    with explained(base.repo_id, state, token=base.api.token):
        return base.api.create_commit(
            base.repo_id,
            [*additions, *deletions],
            commit_message=f"Upload a {plan.manifest.family} bundle with tokenbundle",
            revision=target.revision,
            create_pr=target.create_pr,
            parent_commit=base.sha,
        )
