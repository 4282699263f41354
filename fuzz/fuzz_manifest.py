"""Fuzzes all that reads a repo's manifest, configs and weight headers. Anything but a BundleError is a fault.

    make fuzz-manifest FUZZ_SECONDS=600

A case picks one file of a small bundle with a model, or of its source. It then replaces values in that file's JSON,
which reaches further than random bytes do, or splices bytes into the file.
"""

import json
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import atheris

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from tiny_checkpoints import write_source

with atheris.instrument_imports(include=["tokenbundle"]):
    from tokenbundle import BundleError, pack
    from tokenbundle.bundle.manifest import read_manifest
    from tokenbundle.bundle.names import MANIFEST
    from tokenbundle.families import read_reference
    from tokenbundle.models import ModelOptions, check_model, exporting, find_checkpoint, loading, shards, tensors
    from tokenbundle.verification import Repo, file_stages

SCRATCH = tempfile.TemporaryDirectory()
SOURCE, BUNDLE = write_source(Path(SCRATCH.name, "source")), Path(SCRATCH.name, "bundle")
shards.MAX_SHARD_BYTES = 100_000  # so that there is an index
pack(SOURCE, BUNDLE)
VALUES = (None, True, 0, -1, 1, 3, 2**31, 10**30, 1.5, float("nan"), "", "a", "../a", "a.b", "a/b--c.d", "\ud800", "\0")
VALUES += ([], [[]], [None], [1], ["a", "a"], {}, {"a": None}, {"0": {}}, [{}])


def check_weights() -> None:
    repo = Repo.local(BUNDLE)
    tensors.embedding_rows(repo.shapes, repo.config("config.json"))


def check_files() -> None:
    """All that `verify` does before it starts a process."""
    repo, manifest = Repo.local(BUNDLE), read_manifest(BUNDLE)
    list(file_stages.check_files(repo, manifest))
    code, stock = file_stages.read_code(repo).code, file_stages.read_tokenizer_json(repo)
    if stock:
        stock.check_settings()
    list(file_stages.check_recorded_vocabulary(file_stages.read_contents(repo, manifest, code, stock), manifest))
    check_weights()


def check_manifest() -> None:
    if not (manifest := read_manifest(BUNDLE)):
        return
    assert all((BUNDLE / name).resolve().is_relative_to(BUNDLE.resolve()) for name in manifest.files)
    manifest.write(BUNDLE)
    assert json.dumps(asdict(read_manifest(BUNDLE)), sort_keys=True) == json.dumps(asdict(manifest), sort_keys=True)
    if manifest.model is not None:
        check_record(manifest.model)


def check_record(record: dict[str, Any]) -> None:
    def logits(script: str, request: Any) -> Any:
        return {"logits": [[[0.0] * 9] * len(probe["positions"]) for probe in request["probes"]]}

    check_model(BUNDLE, record, logits, source=None, nanochat_code=None, python=sys.executable)


def check_config() -> None:
    check_files()
    with tempfile.TemporaryDirectory() as out:
        exporting.export(BUNDLE, Path(out))


def check_meta() -> None:
    checkpoint = find_checkpoint(SOURCE, ModelOptions())
    assert checkpoint
    loading.load_source(checkpoint, {})


def check_stock_file() -> None:
    check_files()
    read_reference(BUNDLE / "tokenizer.json")


TARGETS: list[tuple[Path, Callable[[], Any]]] = [
    *[(BUNDLE / MANIFEST, check_manifest)] * 4,
    (BUNDLE / "config.json", check_config),
    (BUNDLE / "generation_config.json", check_files),
    (BUNDLE / "tokenizer_config.json", check_config),
    (BUNDLE / "tokenizer.json", check_stock_file),
    (BUNDLE / shards.INDEX_FILE, lambda: shards.read_shards(BUNDLE)),
    (min(BUNDLE.glob("*.safetensors")), check_weights),
    (next(SOURCE.rglob("meta_*.json")), check_meta),
]


def change(value: Any, choices: Any) -> Any:
    """The JSON value with one of its parts replaced or removed."""
    if not (value and isinstance(value, dict | list) and choices.ConsumeIntInRange(0, 7)):
        return json.loads(json.dumps(choices.PickValueInList(list(VALUES))))
    key = choices.PickValueInList(list(value if isinstance(value, dict) else range(len(value))))
    if choices.ConsumeIntInRange(0, 7) == 7:
        del value[key]
    else:
        value[key] = change(value[key], choices)
    return value


def check(case: bytes) -> None:
    choices = atheris.FuzzedDataProvider(case)
    path, read = choices.PickValueInList(TARGETS)
    original = path.read_bytes()
    if path.suffix == ".json" and (count := choices.ConsumeIntInRange(0, 3)):
        value = json.loads(original)
        for _ in range(count):
            value = change(value, choices)
        data = json.dumps(value).encode()
    else:
        at, cut = choices.ConsumeIntInRange(0, min(len(original), 4000)), choices.ConsumeIntInRange(0, 20)
        data = original[:at] + choices.ConsumeBytes(100) + original[at + cut :]
    path.write_bytes(data)
    try:
        with suppress(BundleError):
            read()
    finally:
        path.write_bytes(original)


if __name__ == "__main__":
    if len(sys.argv) > 1 and not Path(sys.argv[1]).exists():
        Path(sys.argv[1]).mkdir(parents=True)
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
