"""Talking to a Hub: its errors in plain words, downloads, and the client for rehearsals."""

import os
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import huggingface_hub
from huggingface_hub import HfApi, constants
from huggingface_hub.errors import SafetensorsParsingError

from . import manifest as manifests
from .card import README
from .errors import BundleError
from .files import sha256
from .local_hub import LocalHub
from .model import ModelOptions, needed_files
from .packing import is_weights
from .sources import bundle_family
from .verification import Repo

SCHEME = "hf://"
_REPO_ID = r"\w[\w.-]{0,95}/\w[\w.-]{0,95}"
_SMALL_BYTES, _TOKENIZER_BYTES = 16 << 20, 256 << 20
_TOKENIZER_FILE = re.compile(
    r"(tokenizer/|additional_\w+/|custom_\w+/)?([^/]+\.(json|txt|model|tiktoken|jinja|py)|tokenizer\.pkl)"
)
_NOT_FOR_TOKENIZERS = re.compile(r"(\.|onnx/|coreml/|runs/).*|.*\.(png|jpe?g|gif|pdf|onnx|gguf|safetensors)")

_LOGIN = "run `hf auth login` with a token that may write, or set HF_TOKEN"
_BY_CLASS = {
    "OfflineModeIsEnabled": "offline mode is on; unset HF_HUB_OFFLINE",
    "RevisionNotFoundError": "there is no such revision; check its name",
    "GatedRepoError": "the repo is gated; ask for access on its page, and run `hf auth login`",
}
_BY_STATUS = {
    401: f"the Hub answered 401: no valid login, or no such repo; check the name, and {_LOGIN}",
    403: f"the Hub refused (403); check the name and your rights to it, and {_LOGIN}",
    404: "the Hub has no such repo or file (404); check the name",
    412: "someone else changed the branch meanwhile; run it again",
    429: "the Hub is limiting requests (429); wait a few minutes and run it again",
}
_CONNECTION_ERRORS = {
    "ConnectionError",
    "TransportError",
    "RequestException",
    "TimeoutError",
    "LocalEntryNotFoundError",
}


def check_repo_id(repo_id: str) -> None:
    if not re.fullmatch(_REPO_ID, repo_id, re.ASCII) or re.search(r"--|\.\.|[.-](/|$)|\.git$", repo_id):
        raise BundleError(
            f"{repo_id!r} is not a repo id; write it as owner/name, in letters, digits, '-', '_' and '.'."
        )


def check_branch(name: str | None) -> None:
    if name is not None and (not name.isprintable() or re.search(r"^$|[ ~^:?*[\\]|\.\.|@\{|^[/-]|[/.]$", name)):
        raise BundleError(f"--revision {name!r}: git takes no such branch name; use letters, digits, '-', '_' and '/'.")


def remote_name(place: str | os.PathLike[str], *, bare: bool) -> tuple[str, str | None] | None:
    """The repo and revision in `hf://owner/name@revision`. With `bare`, `owner/name` will do if it is no local path."""
    if not isinstance(place, str):
        return None
    is_bare_name = bare and re.fullmatch(f"{_REPO_ID}(@.+)?", place) and not os.path.exists(place)
    if not (place.startswith(SCHEME) or is_bare_name):
        return None
    repo_id, _, revision = place.removeprefix(SCHEME).rstrip("/").partition("@")
    check_repo_id(repo_id)
    return repo_id, revision or None


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error:
        yield error
        error = error.__cause__ or error.__context__


def _explanation(error: Exception) -> str | None:
    """The two client versions use different HTTP libraries, and wrap their errors, so classes go by name."""
    causes = list(_causes(error))
    classes = {kind.__name__ for cause in causes for kind in type(cause).__mro__}
    if known := classes & _BY_CLASS.keys():
        return _BY_CLASS[min(known)]
    if "Invalid metadata" in str(error):
        return f"the metadata at the top of {README} is not valid; mend it"
    for cause in causes:
        if status := getattr(getattr(cause, "response", None), "status_code", None):
            return _BY_STATUS.get(status, f"the Hub answered {status}; run it again later")
    if classes & _CONNECTION_ERRORS:
        return "the connection to the Hub failed or was dropped; check the network and run it again"
    if isinstance(error, OSError):
        return f"a file could not be transferred ({error.strerror or 'it is incomplete'}); run it again"
    if "JSONDecodeError" in classes:
        return "the Hub's answer is cut off, or not the Hub's; check the network and any proxy, and run it again"
    return None


@contextmanager
def explained(repo_id: str, state: str) -> Iterator[None]:
    """Turns the client's errors into one line. Their own text may hold a signed URL, so it is not passed on."""
    try:
        yield
    except BundleError:
        raise
    except Exception as error:
        if (explanation := _explanation(error)) is None:
            raise
        raise BundleError(f"{repo_id}: {explanation}. {state}".strip()) from None


def client(token: str | None, *, must_write: bool = False) -> HfApi:
    """The client for the real Hub, with the given token or the user's login."""
    token = (token or huggingface_hub.get_token() or "").strip()
    if must_write and not token:
        raise BundleError(f"you are not logged in to the Hub; {_LOGIN}, or try --rehearse.")
    if re.search(r"[^!-~]", token):  # HTTP libraries would quote it in their error.
        raise BundleError(f"the access token has a space or another character that no token has; {_LOGIN}.")
    return HfApi(token=token or None)


@contextmanager
def client_for(hub: LocalHub) -> Iterator[HfApi]:
    """The real client, with the local Hub's own token, and with its calls to other services switched off."""
    # Leave constants.ENDPOINT alone: version 0.36 needs its old value to point a download's URL at another endpoint.
    quiet = mock.patch.multiple(constants, HF_HUB_DISABLE_XET=True, HF_HUB_DISABLE_TELEMETRY=True, HF_HUB_OFFLINE=False)
    direct = {name: ",".join(filter(None, (os.environ.get(name), "127.0.0.1"))) for name in ("no_proxy", "NO_PROXY")}
    # The client keeps its connections, and with them the proxy and offline settings that they were made with.
    reconnect = getattr(huggingface_hub, "close_session", None) or huggingface_hub.utils._http.reset_sessions
    try:
        with quiet, mock.patch.dict(os.environ, direct):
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
    lfs_hashes: dict[str, str]

    @staticmethod
    def at(api: HfApi, repo_id: str, revision: str | None) -> "Commit":
        info = api.repo_info(repo_id, revision=revision)
        entries = api.list_repo_tree(repo_id, revision=info.sha, recursive=True)
        files = [entry for entry in entries if hasattr(entry, "size")]
        sizes = {file.path: file.size for file in files}
        return Commit(api, repo_id, info.sha, info.private, sizes, {f.path: f.lfs.sha256 for f in files if f.lfs})

    @property
    def label(self) -> str:
        return f"{self.repo_id}@{self.sha[:12]}"

    def download(self, names: Collection[str], folder: Path) -> None:
        """Into a plain folder. The cache is a new one inside it, so that nothing comes from an earlier download."""
        folder.mkdir(parents=True, exist_ok=True)
        for name in names:
            if name in self.sizes and not (folder / name).exists():
                self.api.hf_hub_download(
                    self.repo_id, name, revision=self.sha, local_dir=folder, cache_dir=folder / ".cache"
                )

    def sha256(self, name: str, folder: Path) -> str:
        """The listing has a large file's hash. A small file is downloaded for it."""
        if name in self.lfs_hashes:
            return self.lfs_hashes[name]
        self.download([name], folder)
        return sha256(folder / name)

    def _tokenizer_files(self) -> list[str]:
        return [n for n, size in self.sizes.items() if _TOKENIZER_FILE.fullmatch(n) and size <= _TOKENIZER_BYTES]

    def _bundle_files(self, folder: Path) -> list[str]:
        self.download([manifests.NAME], folder)
        manifest = manifests.read_manifest(folder)
        return [*manifest.files, README] if manifest else []

    def as_source(self, folder: Path, model: ModelOptions | None) -> Path:
        """Downloads what `pack` reads: the tokenizer, and unless `model` is None the checkpoint or the weights."""
        bundle = self._bundle_files(folder)
        self.download([*self._tokenizer_files(), *(n for n in bundle if not n.endswith(".safetensors"))], folder)
        if model and bundle_family(folder):
            self.download([README, *filter(is_weights, self.sizes)], folder)
        elif model:
            self.download(needed_files(list(self.sizes), model), folder)
        return folder

    def as_repo(self, folder: Path) -> Repo:
        """Downloads what `verify` reads. Of a stranger's weights it takes only the shapes."""
        wanted = self._bundle_files(folder)
        if not wanted:  # A stranger's code may open any file.
            small = (name for name, size in self.sizes.items() if size <= _SMALL_BYTES)
            wanted = [name for name in small if not _NOT_FOR_TOKENIZERS.fullmatch(name)]
        self.download([*wanted, *self._tokenizer_files()], folder)
        headers = dict(Repo.local(folder).headers)
        for name in self.sizes:
            if is_weights(name) and name.endswith(".safetensors") and not (folder / name).exists():
                headers[name] = self._shapes(name)
        return Repo(self.label, folder, list(self.sizes), headers)

    def _shapes(self, name: str) -> dict[str, list[int]] | None:
        try:
            header = self.api.parse_safetensors_file_metadata(self.repo_id, name, revision=self.sha)
        except SafetensorsParsingError:
            return None
        return {key: tensor.shape for key, tensor in header.tensors.items()}
