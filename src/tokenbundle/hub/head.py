"""The commit that an upload builds on, and the repo as it will be after the upload's own commit."""

import shutil
from collections.abc import Collection
from functools import cached_property
from pathlib import Path, PurePosixPath

from huggingface_hub import HfApi
from huggingface_hub.errors import RepositoryNotFoundError, RevisionNotFoundError

from ..bundle.manifest import Manifest, read_manifest
from ..bundle.names import MANIFEST
from ..bundle.ownership import BundlePlan
from ..errors import BundleError
from ..files import file_names, link_or_copy, read_bounded
from ..verification import Repo
from .commit import Commit
from .failures import explained
from .rules import ignoring_rule

UNCHANGED = "No file in the repo was changed."


class Head:
    """A `Destination` that downloads files when they are needed. A repo that is yet to be made has no `commit`."""

    def __init__(self, api: HfApi, repo_id: str, revision: str | None, scratch: Path, *, must_exist: bool) -> None:
        self._api, self._repo_id, self._scratch = api, repo_id, scratch
        with explained(repo_id, UNCHANGED, token=api.token):
            self.commit, self.has_branch = _find(api, repo_id, revision, must_exist=must_exist)
        self.names: Collection[str] = self.commit.sizes if self.commit else ()

    def _download(self, name: str) -> Path:
        if self.commit:
            with explained(self._repo_id, UNCHANGED, token=self._api.token):
                self.commit.download([name], self._scratch)
        return self._scratch / name

    @cached_property
    def manifest(self) -> Manifest | None:
        self._download(MANIFEST)
        try:
            return read_manifest(self._scratch)
        except BundleError as error:
            raise BundleError(
                f"its {MANIFEST} cannot be read ({error.cause})",
                f"upgrade tokenbundle, or delete that file from the repo. {UNCHANGED}",
                place=self._repo_id,
            ) from error

    def place_of(self, name: str) -> str:
        return f"{self._repo_id}/{name}"

    def sha256(self, name: str) -> str | None:
        if not (self.commit and name in self.names):
            return None
        with explained(self._repo_id, UNCHANGED, token=self._api.token):
            return self.commit.sha256(name, self._scratch)

    def read(self, name: str) -> bytes:
        return read_bounded(self._download(name))

    def tokenizer_folder(self) -> Path:
        assert self.commit
        with explained(self._repo_id, UNCHANGED, token=self._api.token):
            return self.commit.as_source(self._scratch, None)

    def is_linked(self, name: str) -> bool:
        return False

    def obstacle(self, name: str) -> str | None:
        if any(other.startswith(f"{name}/") for other in self.names):
            return f"{self.place_of(name)}: a folder is in the way"
        files = (parent for parent in map(str, PurePosixPath(name).parents) if parent in self.names)
        return next((f"{self.place_of(file)}: a file is in the way of {name}" for file in files), None)

    def ignoring_rule(self, name: str) -> str | None:
        return ignoring_rule(self.read(".gitignore"), name) if ".gitignore" in self.names else None

    def after(self, bundle: Path, plan: BundlePlan, label: str) -> Repo:
        """The repo as it will be. The files that stay and that `verify` reads are added to the bundle's folder."""
        for name in plan.spared:
            if name not in plan.manifest.files:
                (bundle / name).unlink(missing_ok=True)
        staged = file_names(bundle)
        if not (self.commit and set(self.names) - {*staged, *plan.files.removed, ".gitattributes"}):
            return Repo.local(bundle, label)
        staying = self.commit.without([*staged, *plan.files.removed])
        with explained(self._repo_id, UNCHANGED, token=self._api.token):
            for name in staying.files_to_verify(plan.manifest):
                (bundle / name).parent.mkdir(parents=True, exist_ok=True)
                put = link_or_copy if name.endswith(".safetensors") else shutil.copyfile
                put(self._download(name), bundle / name)
            headers = {**staying.headers_outside(bundle), **Repo.local(bundle).headers}
        return Repo(label, bundle, sorted([*staged, *staying.sizes]), headers, staying.lfs_hashes)


def _find(api: HfApi, repo_id: str, revision: str | None, *, must_exist: bool) -> tuple[Commit | None, bool]:
    """The commit to build on, or None if there is no such repo, and whether the branch is there."""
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
                "there is no such repo, or your token cannot see it, and a pull request needs one",
                "check the name. Nothing was made.",
                place=repo_id,
            ) from None
        return None, revision in (None, "main")
