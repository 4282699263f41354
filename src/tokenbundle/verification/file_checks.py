"""Checks that read a repo's files and run nothing."""

import re
from collections.abc import Collection

from ..files import sha256
from ..manifest import NAME, Manifest
from ..report import Check, Finding
from .repo import Repo

_PICKLE = re.compile(r"(\.(pkl|pickle|dill|joblib|pt|pth|ckpt)|(pytorch_model[^/]*|training_args)\.bin)$")
_TOKEN_TABLES = (
    re.compile(r"(^|\.)(wte|embed(_tokens|_in|ding)?|(word|tok|token)_emb(eddings?)?|shared)\.weight$"),
    re.compile(r"(^|\.)(lm_head|embed_out)\.weight$"),
)


def check_hashes(repo: Repo, manifest: Manifest) -> Check:
    findings = []
    for name, digest in manifest.files.items():
        if not (repo.folder / name).is_file():
            findings.append(Finding(f"{name} is missing", "copy or upload the bundle again"))
        elif sha256(repo.folder / name) != digest:
            remedy = "pack the bundle again: from the source if it is damaged, or from itself to keep an edit"
            findings.append(Finding(f"{name} does not have the hash that {NAME} records", remedy))
    for name in manifest.shadowed_by(repo.names):
        findings.append(Finding(f"{name} is not the bundle's, and may shadow its files", "delete it", warning=True))
    return Check("file hashes", len(manifest.files), "files", tuple(findings))


def check_pickles(names: Collection[str]) -> Check:
    pickles = list(filter(_PICKLE.search, names))
    problem = f"the repo holds a pickle, which can run code when it is loaded: {', '.join(pickles[:5])}"
    finding = Finding(problem, "publish JSON, rank files and safetensors instead", warning=True)
    return Check("pickles", len(names), "files", (finding,) if pickles else ())


def embedding_rows(repo: Repo) -> dict[str, int]:
    """How many ids the model has room for, by each tensor or setting that tells."""
    rows = {}
    for pattern in _TOKEN_TABLES:
        # A model of several parts may have smaller tables, for sounds or images.
        tables = [(shape[0], name) for name, shape in repo.shapes.items() if pattern.search(name) and len(shape) == 2]
        if tables:
            count, name = max(tables)
            rows[name] = count
    config = repo.config("config.json")
    for part in (config, config.get("text_config")):
        if isinstance(part, dict) and type(part.get("vocab_size")) is int:
            rows["vocab_size in config.json"] = part["vocab_size"]
    return rows


def declared_ids(repo: Repo) -> list[tuple[str, str, int]]:
    """Each added token that the configs list: the file, the token and its id."""
    decoder = repo.config("tokenizer_config.json").get("added_tokens_decoder")
    listed = repo.config("tokenizer.json").get("added_tokens")
    entries = []
    if isinstance(decoder, dict):
        entries += [("tokenizer_config.json", token, key) for key, token in decoder.items()]
    if isinstance(listed, list):
        entries += [("tokenizer.json", token, str(token.get("id"))) for token in listed if isinstance(token, dict)]
    return [
        (file, token["content"], int(key))
        for file, token, key in entries
        if isinstance(token, dict) and isinstance(token.get("content"), str) and re.fullmatch("[0-9]{1,18}", key)
    ]
