"""In offline mode, a repo is read from the Hub client's cache, as `AutoTokenizer` reads it."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from huggingface_hub import constants
from huggingface_hub.file_download import repo_folder_name

from ..bundle.names import CONFIG, is_any_weights
from ..errors import BundleError
from ..files import file_names
from ..formats.settings import json_in
from .addresses import check_branch


def is_offline() -> bool:
    return bool(constants.HF_HUB_OFFLINE)


@contextmanager
def cached_snapshot(repo_id: str, revision: str | None, *, with_model: bool) -> Iterator[Path]:
    """The cache holds only the files that somebody has downloaded, so an error says where the files came from."""
    check_branch(revision)
    repo = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=repo_id, repo_type="model"))
    branch = repo / "refs" / (revision or "main")
    folder = repo / "snapshots" / (branch.read_text("utf-8").strip() if branch.is_file() else revision or "main")
    remedy = f"unset HF_HUB_OFFLINE, or first run `hf download {repo_id}` while you are online"
    if not folder.is_dir():
        which = f"its revision {revision}" if revision else "it"
        raise BundleError(f"offline mode is on, and the cache does not hold {which}", f"{remedy}.", place=repo_id)
    if with_model and json_in(folder, CONFIG).get("architectures") and not any(map(is_any_weights, file_names(folder))):
        raise BundleError("offline mode is on, and the cache does not hold its weights", f"{remedy}.", place=repo_id)
    try:
        yield folder
    except BundleError as error:
        remedy = f"{error.remedy} Offline mode is on, so only the cached files were read.".strip()
        raise BundleError(error.cause, remedy, place=error.place) from error.__cause__
