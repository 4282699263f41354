"""Checks that read a repo's files and run nothing."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

from ..files import read_json, sha256
from ..manifest import NAME, Manifest
from ..report import Check, Finding

PICKLES = (".pkl", ".pickle", ".pt", ".pth", ".ckpt", ".joblib", "pytorch_model.bin", "training_args.bin")
# transformers reads these when they are there, whatever else a repo holds.
_SHADOWING = re.compile(
    r"tokenizer\.json|tokenizer\.model|tekken\.json|added_tokens\.json|chat_template\.(jinja|json)|adapter_config\.json"
    r"|(additional_chat_templates|custom_generate)/.*"
)
_EMBEDDING = re.compile(r"(^|\.)(wte|embed_tokens|word_embeddings|embed_in|tok_embeddings|shared|lm_head)\.weight$")


def shadowing(names: Collection[str], manifest: Manifest) -> list[str]:
    """The files outside a bundle that a reader would load in place of its own."""
    sharded = "model.safetensors.index.json" in manifest.files
    others = (name for name in names if name not in manifest.files)
    return [name for name in others if _SHADOWING.fullmatch(name) or (sharded and name == "model.safetensors")]


def check_hashes(folder: Path, names: Collection[str], manifest: Manifest) -> Check:
    findings = []
    for name, digest in manifest.files.items():
        if not (folder / name).is_file():
            findings.append(Finding(f"{name} is missing", "copy or upload the bundle again"))
        elif sha256(folder / name) != digest:
            remedy = "pack the bundle again: from the source if it is damaged, or from itself to keep an edit"
            findings.append(Finding(f"{name} does not have the hash that {NAME} records", remedy))
    for name in shadowing(names, manifest):
        findings.append(Finding(f"{name} is not the bundle's, and may shadow its files", "delete it", warning=True))
    return Check("file hashes", len(manifest.files), "files", tuple(findings))


def check_pickles(names: Collection[str]) -> Check:
    pickles = [name for name in names if name.endswith(PICKLES) or re.search(r"pytorch_model-.*\.bin$", name)]
    problem = f"the repo holds a pickle, which can run code when it is loaded: {', '.join(pickles[:5])}"
    finding = Finding(problem, "publish JSON, rank files and safetensors instead", warning=True)
    return Check("pickles", len(names), "files", (finding,) if pickles else ())


def check_stock_settings(folder: Path) -> Check:
    stock = read_json(folder / "tokenizer.json")
    findings = tuple(
        Finding(
            f"tokenizer.json has {key} left in it ({json.dumps(stock[key])[:200]}), which `tokenizers` applies to every text",
            f'set "{key}" to null; a save after a call with {key} writes it there',
        )
        for key in ("truncation", "padding")
        if stock.get(key)
    )
    return Check("tokenizer.json", 2, "settings", findings)


def safetensors_shapes(path: Path) -> Iterator[tuple[str, Any]]:
    """Nothing for a damaged file, which the hashes and the model's own checks report."""
    with path.open("rb") as file:
        try:
            header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), 1 << 26)))
            yield from [(name, list(tensor["shape"])) for name, tensor in header.items() if name != "__metadata__"]
        except (ValueError, AttributeError, LookupError, TypeError):
            return


def check_embedding_rows(folder: Path, shapes: Mapping[str, Any], size: int) -> Check | None:
    """None where the repo says nothing about a model."""
    rows = {name: shape[0] for name, shape in shapes.items() if _EMBEDDING.search(name) and len(shape) == 2}
    config = read_json(folder / "config.json") if (folder / "config.json").is_file() else {}
    if type(config.get("vocab_size")) is int:
        rows["vocab_size in config.json"] = config["vocab_size"]
    findings = tuple(
        Finding(
            f"the tokenizer has {size:,} ids, more than the {count:,} embedding rows ({name})",
            "call resize_token_embeddings and train the new rows, or remove the added tokens",
        )
        for name, count in rows.items()
        if count < size
    )
    return Check("embedding rows", len(rows), "sizes", findings[:1]) if rows else None
