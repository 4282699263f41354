"""A folder's or a repo's tokenizer and model, in this process. Every check runs before weights are read."""

import shutil
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..bundle.manifest import read_manifest
from ..bundle.names import CONFIG, is_loaded_weights
from ..errors import BundleError
from ..extras import optional_package
from ..families import bundle_family
from ..files import link_or_copy
from ..hub.addresses import SCHEME, remote_name
from ..hub.client import client
from ..hub.commit import Commit
from ..hub.failures import explained
from ..hub.fetching import Place, called, opened, repo_at
from ..models.formats import ORIGIN
from ..models.saved import model_files
from ..redaction import reason
from ..scratch import scratch_folder
from ..verification import Repo, SourceOptions
from ..verification.remote_code import RepoCode, inspect_code


@dataclass(frozen=True)
class Loaded:
    label: str
    tokenizer: Any
    model: Any
    notes: tuple[str, ...]


class _CachedCommit(Commit):
    """People chat with one model many times, so its files stay in the Hub client's own cache."""

    def download(self, names: Collection[str], folder: Path) -> None:
        for name in names:
            if name in self.sizes and not (path := folder / name).exists():
                cached = Path(self.api.hf_hub_download(self.repo_id, name, revision=self.sha))
                path.parent.mkdir(parents=True, exist_ok=True)
                (link_or_copy if name.endswith(".safetensors") else shutil.copyfile)(cached, path)


@contextmanager
def loaded(target: Place, revision: str | None, trust_remote_code: bool, token: str | None) -> Iterator[Loaded]:
    if not (name := remote_name(target, bare=True)):
        with repo_at(target, revision, token, may_be_cached=True) as repo:
            yield _with_model(repo, _tokenizer(repo, trust_remote_code), trust_remote_code)
        return
    repo_id, in_name = name
    hint = "" if str(target).startswith(SCHEME) else "If you meant a folder, there is none of that name."
    with scratch_folder() as scratch, called(folder := scratch / "repo", repo_id):
        with explained(repo_id, hint, token=token):
            commit = _CachedCommit(**vars(Commit.at(client(token), repo_id, revision or in_name)))
            repo = Repo(commit.label, commit.as_source(folder, None), list(commit.sizes), {})
        tokenizer = _tokenizer(repo, trust_remote_code)
        with explained(repo_id, token=token):
            commit.download(list(filter(is_loaded_weights, model_files(repo.names, repo_id))), folder)
        yield _with_model(repo, tokenizer, trust_remote_code)


@contextmanager
def _loading(part: str, repo: Repo) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # transformers, torch and a repo's own code raise nearly every class.
        raise BundleError(
            f"its {part} does not load ({reason(error)})", "try `verify` on it.", place=repo.label
        ) from error


def _allowed_code(repo: Repo, trust_remote_code: bool) -> RepoCode:
    code = inspect_code(repo)
    for finding in code.check.findings:
        raise BundleError(f"{finding.problem}", f"{finding.remedy}.", place=repo.label)
    if code.foreign and not trust_remote_code:
        raise code.refusal(repo)
    return code


def _tokenizer(repo: Repo, trust_remote_code: bool) -> Any:
    """Uses the installed code if that gives the same tokenizer, so that an old bundle has the calculator too."""
    if CONFIG not in repo.names or not any(map(is_loaded_weights, repo.names)):
        raise BundleError(
            f"there is no model to talk to, which takes {CONFIG} and safetensors weights",
            "pack a nanochat checkpoint or a saved model, or add one with `pack --model`.",
            place=repo.label,
        )
    manifest = read_manifest(repo.folder)
    if manifest and manifest.model and manifest.model.get("stage") == "base":
        raise BundleError(
            "this is a base model, which continues text and was not tuned to chat",
            "pack a mid, sft or rl checkpoint.",
            place=repo.label,
        )
    code = _allowed_code(repo, trust_remote_code)
    optional_package("torch", "model")
    if code.has_tokenizer_code and (code.foreign or not bundle_family(repo.folder)):
        from transformers import AutoTokenizer

        with _loading("tokenizer", repo):
            tokenizer = AutoTokenizer.from_pretrained(repo.folder, trust_remote_code=True)
    else:
        tokenizer = opened(repo.folder, SourceOptions(trust_remote_code=trust_remote_code), None)[0].tokenizer
    if not tokenizer.chat_template:
        raise BundleError(
            "it has no chat template, as is usual for a base model",
            "if it was tuned to chat, pack it with --chat-template.",
            place=repo.label,
        )
    return tokenizer


def _with_model(repo: Repo, tokenizer: Any, trust_remote_code: bool) -> Loaded:
    import torch
    from transformers import AutoModelForCausalLM

    config = repo.config(CONFIG)
    trusts = trust_remote_code or "AutoModelForCausalLM" in (config.get("auto_map") or ())
    with _loading("model", repo):
        model, loading = AutoModelForCausalLM.from_pretrained(
            repo.folder, trust_remote_code=trusts, dtype="auto", use_safetensors=True, output_loading_info=True
        )
        model.to("cuda" if torch.cuda.is_available() else "cpu")
    if missing := sorted(loading["missing_keys"]):  # transformers has filled them with random numbers.
        raise BundleError(f"its weights lack {', '.join(missing[:5])}", "save the model again.", place=repo.label)
    notes = []
    if unused := sorted(loading["unexpected_keys"]):
        notes.append(f"{type(model).__name__} does not use {len(unused):,} of the tensors, such as {unused[0]}.")
    if isinstance(origin := config.get(ORIGIN), dict) and origin.get("stage") == "base":
        notes.append("These weights began as a base model's. Unless they were tuned since, they cannot chat.")
    return Loaded(repo.label, tokenizer, model, tuple(notes))
