"""Puts a bundle into a repo, in one commit."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import CommitInfo, CommitOperationAdd, CommitOperationDelete, HfApi

from . import manifest as manifests
from .card import README
from .errors import BundleError
from .files import sha256
from .hub import Commit, explained
from .manifest import Manifest
from .packing import CONFIG, has_weights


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


@dataclass(frozen=True)
class _Plan:
    manifest: Manifest
    added: list[str]
    removed: list[str]
    notes: list[str]


def publish(
    api: HfApi, bundle: Path, scratch: Path, repo_id: str, *, public: bool, revision: str | None, create_pr: bool
) -> Published:
    """`bundle` is a private copy: its manifest is changed to leave out what the repo's owner wrote."""
    with explained(repo_id, "No file in the repo was changed."):
        head = _head(api, repo_id, public, revision)
        plan = _plan(bundle, head, scratch)
        plan.manifest.write(bundle)
        changed = bool(plan.removed) or not _holds(head, bundle, plan, scratch)
    if head.private is not None and head.private == public:
        kind = "private" if public else "public"
        plan.notes.append(f"The repo already exists and is {kind}; it stays so. Its settings page can change that.")
    commit = _commit(head, bundle, plan, revision, create_pr) if changed else None
    return Published(
        commit=commit.oid if commit else head.sha,
        changed=changed,
        url=f"{api.endpoint}/{repo_id}",
        pull_request=commit.pr_url if commit else None,
        private=head.private,
        files=tuple(plan.added),
        removed=tuple(plan.removed),
        shadowing=tuple(plan.manifest.shadowed_by(name for name in head.sizes if name not in plan.removed)),
        notes=tuple(plan.notes),
    )


def _holds(head: Commit, bundle: Path, plan: _Plan, scratch: Path) -> bool:
    """Whether the repo has every file already. The manifest goes first, since it differs if another file does."""
    return all(
        name in head.sizes and head.sha256(name, scratch) == (plan.manifest.files.get(name) or sha256(bundle / name))
        for name in (manifests.NAME, *plan.added)
    )


def _commit(head: Commit, bundle: Path, plan: _Plan, revision: str | None, create_pr: bool) -> CommitInfo:
    operations = [CommitOperationAdd(name, str(bundle / name)) for name in plan.added]
    operations += [CommitOperationDelete(name, is_folder=False) for name in plan.removed]
    with explained(head.repo_id, "The repo is either as it was or complete, and the same command finishes the job."):
        return head.api.create_commit(
            head.repo_id,
            operations,
            commit_message=f"Upload a {plan.manifest.family} bundle with tokenbundle",
            revision=revision,
            create_pr=create_pr,
            parent_commit=head.sha,
        )


def _head(api: HfApi, repo_id: str, public: bool, revision: str | None) -> Commit:
    api.create_repo(repo_id, private=not public, exist_ok=True)
    if revision and not revision.startswith("refs/") and not api.revision_exists(repo_id, revision):
        api.create_branch(repo_id, branch=revision, exist_ok=True)
    return Commit.at(api, repo_id, revision)


def _plan(bundle: Path, head: Commit, scratch: Path) -> _Plan:
    manifest, earlier = manifests.read_manifest(bundle), _earlier_manifest(head, scratch)
    assert manifest
    written, earlier_card = (earlier.files, earlier.card) if earlier else ({}, None)

    def is_owners(name: str, *ours: str | None) -> bool:
        return name in head.sizes and head.sha256(name, scratch) not in ours

    added, notes = [README], []
    if is_owners(README, earlier_card, sha256(bundle / README)):
        notes.append(f"The repo's {README} was written or edited by hand, and is kept.")
        manifest, added = dataclasses.replace(manifest, card=earlier_card), []
    has_own_config = CONFIG in manifest.files and is_owners(CONFIG, written.get(CONFIG), manifest.files[CONFIG])
    if has_own_config and not has_weights(manifest.files):
        notes.append(f"The repo's {CONFIG} describes a model of its own, and is kept.")
        manifest, written = manifest.without(CONFIG), {name: written[name] for name in written if name != CONFIG}

    removed = []
    for name, digest in written.items():
        if name in manifest.files or name not in head.sizes:
            continue
        if is_owners(name, digest):
            notes.append(f"The repo's {name} has changed since an earlier bundle put it there, and is kept.")
        else:
            removed.append(name)
    return _Plan(manifest, [*added, *manifest.files, manifests.NAME], removed, notes)


def _earlier_manifest(head: Commit, scratch: Path) -> Manifest | None:
    head.download([manifests.NAME], scratch)
    try:
        return manifests.read_manifest(scratch)
    except BundleError as error:
        cause = str(error).removeprefix(f"{scratch / manifests.NAME}: ").rpartition("; ")[0]
        raise BundleError(
            f"{head.repo_id}: its {manifests.NAME} cannot be read ({cause}); upgrade tokenbundle, or delete that file "
            "from the repo. No file in the repo was changed."
        ) from error
