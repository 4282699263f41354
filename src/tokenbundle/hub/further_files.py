"""Downloads what a pack needs besides its source's usual files: an adapter's base, and files for `--include`."""

import importlib.util
import os
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ..bundle.names import CONFIG, GENERATION_CONFIG, is_loaded_weights
from ..errors import BundleError
from ..models import adapters
from ..models.memory import fits_in_memory
from ..packing import ModelChoice
from ..packing.remaining_files import included
from .addresses import remote_name
from .client import client
from .commit import Commit
from .failures import explained


def fetch_included(
    source: object, folder: str | os.PathLike[str], unfetched: Collection[str], choice: ModelChoice, token: str | None
) -> list[str]:
    """Adds the files that `--include` asks for to the download of a source. Returns the files that remain."""
    wanted = included(unfetched, choice)
    if wanted and (name := remote_name(str(source), bare=False)):
        with explained(name[0], token=token):
            Commit.at(client(token), *name).download(wanted, Path(folder))
    return [name for name in unfetched if name not in wanted]


def fetch_base(folder: Path, token: str | None, *, with_weights: bool) -> None:
    """Puts the base into the Hub client's own cache: its config, and its weights if the model can be run here.

    A base that cannot be had is no error: the checks that need it say that they were left out.
    """
    adapter = adapters.adapter_alone(folder)
    if adapter is None or not (repo_id := adapters.base_repo(adapter)):
        return
    with_weights = with_weights and all(map(importlib.util.find_spec, ("torch", "peft")))
    cached = adapters.base_folder(adapter)
    if cached and not (with_weights and not any(is_loaded_weights(path.name) for path in cached.iterdir())):
        return
    revision = adapters.base_revision(adapter)
    with suppress(BundleError), explained(repo_id, token=token):
        api = client(token)
        sizes = Commit.at(api, repo_id, revision).sizes
        weights = list(filter(is_loaded_weights, sizes))
        wanted = [CONFIG]
        if with_weights and fits_in_memory(sum(sizes[name] for name in weights)):
            wanted += [GENERATION_CONFIG, *weights, *(name for name in sizes if name.endswith(".py"))]
        api.snapshot_download(repo_id, revision=revision, allow_patterns=wanted)
