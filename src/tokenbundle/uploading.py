"""Puts a bundle into a repo, in one commit."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import CommitOperationAdd, CommitOperationDelete, HfApi

from . import manifest as manifests
from .errors import BundleError
from .files import sha256
from .hub import Commit, explained
from .packing import README, has_weights
from .verification import shadowing


@dataclass(frozen=True)
class Published:
    commit: str
    url: str
    pull_request: str | None
    private: bool | None
    files: tuple[str, ...]
    removed: tuple[str, ...]
    shadowing: tuple[str, ...]
    notes: tuple[str, ...]


def _head(api: HfApi, repo_id: str, public: bool, revision: str | None) -> Commit:
    api.create_repo(repo_id, private=not public, exist_ok=True)
    if revision and not api.revision_exists(repo_id, revision) and not revision.startswith("refs/"):
        api.create_branch(repo_id, branch=revision, exist_ok=True)
    return Commit.at(api, repo_id, revision)


def publish(
    api: HfApi, bundle: Path, scratch: Path, repo_id: str, *, public: bool, revision: str | None, create_pr: bool
) -> Published:
    """`bundle` is a private copy: its manifest is changed to leave out what the repo's owner wrote."""
    manifest = manifests.read_manifest(bundle)
    assert manifest
    with explained(repo_id, "No file in the repo was changed."):
        head = _head(api, repo_id, public, revision)
        head.download([manifests.NAME, README], scratch)
    try:
        earlier = manifests.read_manifest(scratch)
    except BundleError as error:
        cause = str(error).removeprefix(f"{scratch}/")
        raise BundleError(f"{repo_id}: {cause} To replace it, delete that file from the repo first.") from error
    written = earlier.files if earlier else {}

    notes, names = [], [README]
    if head.private is not None and head.private == public:
        kind = "private" if public else "public"
        notes.append(f"The repo already exists and is {kind}; it stays so. Its settings page can change that.")
    if README in head.sizes and sha256(scratch / README) not in (earlier and earlier.card, sha256(bundle / README)):
        notes.append(f"The repo's {README} was written by hand, and is kept.")
        manifest, names = dataclasses.replace(manifest, card=earlier.card if earlier else None), []
    if "config.json" in manifest.files.keys() & head.sizes.keys() - written.keys() and not has_weights(manifest.files):
        notes.append("The repo's config.json describes a model of its own, and is kept.")
        manifest = manifest.without("config.json")
    manifest.write(bundle)
    names += [*manifest.files, manifests.NAME]
    removed = [name for name in written if name in head.sizes and name not in manifest.files]

    operations = [CommitOperationAdd(name, str(bundle / name)) for name in names]
    operations += [CommitOperationDelete(name, is_folder=False) for name in removed]
    with explained(repo_id, "The repo is either as it was or complete, and the same command finishes the job."):
        commit = api.create_commit(
            repo_id,
            operations,
            commit_message=f"Upload a {manifest.family} bundle with tokenbundle",
            revision=revision,
            create_pr=create_pr,
            parent_commit=head.sha,
        )
    shadows = shadowing([name for name in head.sizes if name not in removed], manifest)
    url = f"{api.endpoint}/{repo_id}"
    return Published(
        commit.oid, url, commit.pr_url, head.private, tuple(names), tuple(removed), tuple(shadows), tuple(notes)
    )
