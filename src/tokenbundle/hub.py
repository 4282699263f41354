"""Talking to a Hub: its errors in plain words, downloads, and the stand-in for rehearsals."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from unittest import mock

import huggingface_hub
from huggingface_hub import HfApi, constants

from . import manifest as manifests
from .errors import BundleError
from .local_hub import LocalHub
from .model import ModelOptions, needed_files
from .verification import Repo

SCHEME = "hf://"
_REPO_ID = r"\w[\w.-]{0,95}/\w[\w.-]{0,95}"
_SMALL_BYTES, _TOKENIZER_BYTES = 16 << 20, 128 << 20
_TOKENIZER_SUFFIXES = (".json", ".txt", ".model", ".tiktoken", ".jinja", ".py", "tokenizer.pkl")
_LOGIN = "run `hf auth login` with a token that may write, or set HF_TOKEN"


def check_repo_id(repo_id: str) -> None:
    if not re.fullmatch(_REPO_ID, repo_id, re.ASCII) or re.search(r"--|\.\.|[.-](/|$)|\.git$", repo_id):
        raise BundleError(
            f"{repo_id!r} is not a repo id; write it as owner/name, in letters, digits, '-', '_' and '.'."
        )


def remote_name(place: str | os.PathLike[str], *, bare: bool) -> tuple[str, str | None] | None:
    """The repo and revision in `hf://owner/name@revision`. With `bare`, `owner/name` will do if it is no local path."""
    text = place if isinstance(place, str) else ""
    if not text.startswith(SCHEME) and not (
        bare and re.fullmatch(f"{_REPO_ID}(@.+)?", text) and not os.path.exists(text)
    ):
        return None
    repo_id, _, revision = text.removeprefix(SCHEME).rstrip("/").partition("@")
    check_repo_id(repo_id)
    return repo_id, revision or None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


@contextmanager
def explained(repo_id: str, state: str) -> Iterator[None]:
    """Turns the client's errors into one line. Their own text may hold a signed URL, so it is not passed on."""
    try:
        yield
    except BundleError:
        raise
    except Exception as error:  # The two client versions use different HTTP libraries, and wrap their errors.
        causes = list(_causes(error))
        names = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
        statuses = (getattr(getattr(cause, "response", None), "status_code", None) for cause in causes)
        status = next(filter(None, statuses), None)
        if "OfflineModeIsEnabled" in names:
            cause, remedy = "offline mode is on", "unset HF_HUB_OFFLINE"
        elif "RevisionNotFoundError" in names:
            cause, remedy = "there is no such revision", "check its name"
        elif "Invalid metadata" in str(error):
            cause, remedy = "the metadata at the top of README.md is not valid", "mend it"
        elif status == 401:
            cause, remedy = "the Hub answered 401: no valid login, or no such repo", f"check the name, and {_LOGIN}"
        elif status == 403:
            cause, remedy = "the Hub refused (403)", f"use a name that you own or --create-pr, and {_LOGIN}"
        elif status == 404:
            cause, remedy = "the Hub has no such repo or file (404)", "check the name"
        elif status == 412:
            cause, remedy = "someone else changed the branch meanwhile", "run it again"
        elif status == 429:
            cause, remedy = "the Hub is limiting requests (429)", "wait a few minutes and run it again"
        elif status:
            cause, remedy = f"the Hub answered {status}", "run it again later"
        elif names & {
            "ConnectionError",
            "TransportError",
            "RequestException",
            "TimeoutError",
            "LocalEntryNotFoundError",
        }:
            cause, remedy = "the connection to the Hub failed or was dropped", "check the network and run it again"
        elif isinstance(error, OSError):
            cause, remedy = f"a file could not be transferred ({error.strerror or 'it is incomplete'})", "run it again"
        else:
            raise
        raise BundleError(f"{repo_id}: {cause}; {remedy}. {state}".strip()) from None


def logged_in_api(token: str | None) -> HfApi:
    if not (token := token or huggingface_hub.get_token()):
        raise BundleError(f"you are not logged in to the Hub; {_LOGIN}, or try --rehearse.")
    return HfApi(token=token.strip())


@contextmanager
def client_for(hub: LocalHub) -> Iterator[HfApi]:
    """The real client, with the local Hub's own token. While it is in use, the client makes no call elsewhere."""
    settings = {"HF_HUB_DISABLE_XET": True, "HF_HUB_DISABLE_TELEMETRY": True, "HF_HUB_OFFLINE": False}
    direct = {name: ",".join(filter(None, (os.environ.get(name), "127.0.0.1"))) for name in ("no_proxy", "NO_PROXY")}
    # The client keeps its connections, and with them the proxy and offline settings that they were made with.
    reconnect = getattr(huggingface_hub, "close_session", None) or huggingface_hub.utils._http.reset_sessions
    try:
        with mock.patch.multiple(constants, **settings), mock.patch.dict(os.environ, direct):
            reconnect()
            yield HfApi(endpoint=hub.url, token=hub.token)
    finally:
        reconnect()


@dataclass(frozen=True)
class Commit:
    """One commit of a repo, so that all its files belong together."""

    api: HfApi
    repo_id: str
    sha: str
    private: bool | None
    sizes: dict[str, int]

    @staticmethod
    def at(api: HfApi, repo_id: str, revision: str | None) -> "Commit":
        info = api.repo_info(repo_id, revision=revision)
        entries = api.list_repo_tree(repo_id, revision=info.sha, recursive=True)
        return Commit(api, repo_id, info.sha, info.private, {e.path: e.size for e in entries if hasattr(e, "size")})

    def download(self, names: Collection[str], folder: Path) -> None:
        """Into a plain folder. The cache is a new one inside it, so that nothing comes from an earlier download."""
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            if name in self.sizes and not (folder / name).exists():
                self.api.hf_hub_download(
                    self.repo_id, name, revision=self.sha, local_dir=folder, cache_dir=folder / ".cache"
                )

    def _tokenizer_files(self) -> list[str]:
        near = [
            name for name in self.sizes if "/" not in name or name.startswith(("tokenizer/", "additional_", "custom_"))
        ]
        return [name for name in near if name.endswith(_TOKENIZER_SUFFIXES) and self.sizes[name] <= _TOKENIZER_BYTES]

    def _bundle_files(self, folder: Path) -> list[str]:
        self.download([manifests.NAME], folder)
        manifest = manifests.read_manifest(folder)
        return [*manifest.files, "README.md"] if manifest else []

    def as_source(self, folder: Path, model: ModelOptions | None) -> Path:
        """Downloads what `pack` reads: the tokenizer, and unless `model` is None the checkpoint or the weights."""
        bundle = self._bundle_files(folder)
        wanted = [*self._tokenizer_files(), *(name for name in bundle if model or not name.endswith(".safetensors"))]
        if model and not bundle:
            wanted += needed_files(list(self.sizes), model)
            wanted += [
                name for name in self.sizes if "modeling_nanochat.py" in self.sizes and name.endswith(".safetensors")
            ]
        self.download(wanted, folder)
        return folder

    def as_repo(self, folder: Path, label: str) -> Repo:
        """Downloads what `verify` reads. Of a stranger's weights it takes only the shapes."""
        bundle = self._bundle_files(folder)
        small = [
            n
            for n, size in self.sizes.items()
            if not bundle and size <= _SMALL_BYTES and not re.match(r"\.|onnx/|coreml/|runs/", n)
        ]
        self.download([*bundle, *self._tokenizer_files(), *small], folder)
        shapes: dict[str, Any] = dict(Repo.local(folder).shapes)
        for name in self.sizes:
            if re.fullmatch(r"model[^/]*\.safetensors", name) and not (folder / name).exists():
                header = self.api.parse_safetensors_file_metadata(self.repo_id, name, revision=self.sha)
                shapes |= {key: tensor.shape for key, tensor in header.tensors.items()}
        return Repo(label, folder, list(self.sizes), shapes)
