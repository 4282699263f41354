"""One commit of a repo, and downloads from it."""

import dataclasses
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import HfApi
from huggingface_hub.errors import SafetensorsParsingError

from ..bundle.manifest import Manifest, read_manifest
from ..bundle.names import GGUF, MANIFEST, MODULES, README, TOKENIZER_CODE, holds_tensors, is_inside, is_weights
from ..families import bundle_family
from ..files import link_or_copy, sha256
from ..models import ModelOptions, needed_files
from ..models.named_files import all_modules, module_list
from ..models.saved import model_files
from ..models.tensors import Shapes
from ..models.wrapped.naming import CODE_FOLDER
from ..verification import Repo

_SMALL_BYTES, _TOKENIZER_BYTES = 16 << 20, 256 << 20
_TOKENIZER_FILE = re.compile(
    r"(tokenizer/|additional_\w+/|custom_\w+/)?([^/]+\.(json|txt|model|tiktoken|jinja|py)|tokenizer\.pkl)"
    rf"|({TOKENIZER_CODE}|{CODE_FOLDER})/.+"
)
_NOT_FOR_TOKENIZERS = re.compile(r"(\.|onnx/|coreml/|runs/).*|.*\.(png|jpe?g|gif|pdf|onnx|gguf|safetensors)")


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

    def without(self, names: Collection[str]) -> "Commit":
        """The same commit, as if it lacked these files."""
        sizes = {name: size for name, size in self.sizes.items() if name not in names}
        hashes = {name: digest for name, digest in self.lfs_hashes.items() if name in sizes}
        return dataclasses.replace(self, sizes=sizes, lfs_hashes=hashes)

    def download(self, names: Collection[str], folder: Path) -> None:
        """Downloads into a plain folder, with a new cache inside it, so nothing comes from an earlier download."""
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

    def lend(self, bundle: Path, folder: Path) -> None:
        """Links the bundle's weights into the download, where the Hub reports the same hash for them."""
        folder.mkdir(parents=True, exist_ok=True)
        for name, digest in self.lfs_hashes.items():
            if holds_tensors(name) and (bundle / name).is_file() and sha256(bundle / name) == digest:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                link_or_copy(bundle / name, folder / name)

    def _tokenizer_files(self) -> list[str]:
        return [n for n, size in self.sizes.items() if _TOKENIZER_FILE.fullmatch(n) and size <= _TOKENIZER_BYTES]

    def _bundle_files(self, folder: Path) -> list[str]:
        self.download([MANIFEST], folder)
        manifest = read_manifest(folder)
        return [*manifest.files, README] if manifest else []

    def as_source(self, folder: Path, model: ModelOptions | None) -> Path:
        """Downloads what `pack` reads: the tokenizer, and unless `model` is None the checkpoint or the weights."""
        bundle = self._bundle_files(folder)
        self.download([*self._tokenizer_files(), *(n for n in bundle if not holds_tensors(n))], folder)
        if model and not bundle_family(folder) and (checkpoint := needed_files(list(self.sizes), model)):
            self.download(checkpoint, folder)
        elif model and ((saved := model_files(self.sizes, self.repo_id)) or bundle):
            self.download([README, *saved, *(name for name in bundle if name != GGUF)], folder)
            modules = tuple(f"{name}/" for name, _ in module_list(folder) if name) if MODULES in saved else ()
            self.download([name for name in self.sizes if name.startswith(modules) and is_inside(name)], folder)
            self.download(self._routed_files(folder) if MODULES in saved else (), folder)
        return folder

    def _routed_files(self, folder: Path) -> list[str]:
        """The files of the modules inside a Router, which only its downloaded config names."""
        modules = tuple(f"{name}/" for name, _ in all_modules(folder) if name)
        return [name for name in self.sizes if name.startswith(modules) and is_inside(name)]

    def files_to_verify(self, manifest: Manifest | None) -> list[str]:
        """The files that `verify` reads. Of weights that will not be run it needs only the shapes and the hash."""
        if manifest:
            wanted = [*manifest.files, README]
            unread = [name for name in self.lfs_hashes if holds_tensors(name) and not manifest.model]
            wanted = [name for name in wanted if name not in unread]
        else:  # A stranger's code may open any file.
            small = (name for name, size in self.sizes.items() if size <= _SMALL_BYTES)
            wanted = [name for name in small if not _NOT_FOR_TOKENIZERS.fullmatch(name)]
        return [name for name in dict.fromkeys([*wanted, *self._tokenizer_files()]) if name in self.sizes]

    def headers_outside(self, folder: Path) -> dict[str, Shapes | None]:
        """The shapes in each file of weights that the folder lacks."""
        weights = (name for name in self.sizes if is_weights(name) and name.endswith(".safetensors"))
        return {name: self._shapes(name) for name in weights if not (folder / name).exists()}

    def as_repo(self, folder: Path) -> Repo:
        """Downloads what `verify` reads."""
        self.download([MANIFEST], folder)
        self.download(self.files_to_verify(read_manifest(folder)), folder)
        headers = {**Repo.local(folder).headers, **self.headers_outside(folder)}
        return Repo(self.label, folder, list(self.sizes), headers, self.lfs_hashes)

    def _shapes(self, name: str) -> dict[str, list[int]] | None:
        try:
            header = self.api.parse_safetensors_file_metadata(self.repo_id, name, revision=self.sha)
        except SafetensorsParsingError:
            return None
        return {key: tensor.shape for key, tensor in header.tensors.items()}
