"""Checks that read a repo's files and run nothing."""

import hashlib
import re
from collections.abc import Collection, Iterable
from pathlib import Path

from ..bundle.manifest import Manifest
from ..bundle.names import MANIFEST, shadowing
from ..files import MAX_JSON_BYTES
from ..formats import tokenizer_json
from ..models.tensors import MAX_HEADER_BYTES
from ..report import Check, Finding
from .repo import Repo

_PICKLE = re.compile(r"(\.(pkl|pickle|dill|joblib|pt|pth|ckpt)|(pytorch_model[^/]*|training_args)\.bin)$")


def check_hashes(repo: Repo, manifest: Manifest) -> Check:
    findings = []
    for name, digest in manifest.files.items():
        if not (found := repo.sha256(name)):
            findings.append(Finding(f"{name} is missing", "copy or upload the bundle again"))
        elif found != digest:
            remedy = "to keep an edit, pack the bundle onto itself; if it is damaged, delete it and pack the source"
            if _differs_in_line_ends(repo.folder / name, digest):
                remedy = "only its line ends have changed; clone again with `git -c core.autocrlf=false clone`"
            findings.append(Finding(f"{name} does not have the hash that {MANIFEST} records", remedy))
    for name in shadowing(manifest.files, repo.names):
        findings.append(Finding(f"{name} is not the bundle's, and may shadow its files", "delete it", warning=True))
    return Check("file hashes", len(manifest.files), "files", tuple(findings))


def _differs_in_line_ends(path: Path, digest: str) -> bool:
    is_small = path.is_file() and path.stat().st_size <= MAX_JSON_BYTES
    return is_small and hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest() == digest


def check_pickles(names: Collection[str]) -> Check:
    pickles = list(filter(_PICKLE.search, names))
    problem = f"the repo holds a pickle, which can run code when it is loaded: {', '.join(pickles[:5])}"
    finding = Finding(problem, "publish JSON, rank files and safetensors instead", warning=True)
    return Check("pickles", len(names), "files", (finding,) if pickles else ())


def check_headers(repo: Repo) -> Check:
    """A clone that was made without its large files is no fault of the repo's."""
    findings = []
    for name in (name for name, shapes in repo.headers.items() if shapes is None):
        path = repo.folder / name
        if path.is_file() and path.stat().st_size < 1024 and path.read_bytes().startswith(b"version https://git-lfs"):
            findings.append(
                Finding(f"{name} is a Git LFS pointer, and was not read", "run `git lfs pull`", warning=True)
            )
        else:
            problem = f"{name} has a header that is damaged, cut off or over the limit of {MAX_HEADER_BYTES >> 20} MB"
            findings.append(Finding(problem, "copy or upload the weights again"))
    return Check("safetensors headers", len(repo.headers), "files", tuple(findings))


def refuse_huge_ids(repo: Repo, declared: Iterable[tuple[str, str, int]]) -> None:
    for name in ("vocab.json", "added_tokens.json"):
        tokenizer_json.refuse_huge_ids(repo.config(name).values(), repo.folder / name)
    for place, _, i in declared:
        tokenizer_json.refuse_huge_ids([i], repo.folder / place)


def declared_ids(repo: Repo) -> list[tuple[str, str, int]]:
    """Each token that a config gives an id outside the table: the place, the token and its id."""
    decoder = repo.config("tokenizer_config.json").get("added_tokens_decoder")
    description = repo.config("tokenizer.json")
    entries = [("added_tokens.json", name, i) for name, i in repo.config("added_tokens.json").items() if type(i) is int]
    for key, token in decoder.items() if isinstance(decoder, dict) else ():
        if isinstance(token, dict) and isinstance(token.get("content"), str) and re.fullmatch("[0-9]{1,18}", key):
            entries.append(("tokenizer_config.json", token["content"], int(key)))
    # `tokenizers` has read this file, so its parts have their proper types.
    entries += [("tokenizer.json", token["content"], token["id"]) for token in description.get("added_tokens") or ()]
    processor = description.get("post_processor") or {}
    for step in processor.get("processors", [processor]):
        for marker in step.get("special_tokens", {}).values():
            pairs = zip(marker["tokens"], marker["ids"], strict=False)
            entries += [("tokenizer.json's post-processor", name, i) for name, i in pairs]
        entries += [
            ("tokenizer.json's post-processor", step[key][0], step[key][1]) for key in ("cls", "sep") if key in step
        ]
    return entries
