"""Compares the outputs of a saved model in a repo with those of its source. `models/run_saved.py` runs both."""

import importlib.util
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from huggingface_hub import constants

from ..bundle.manifest import Manifest
from ..bundle.names import ADAPTER_CONFIG, CONFIG, is_loaded_weights
from ..bundle.released import is_released
from ..child import run_child
from ..errors import BundleError
from ..families import Options, bundle_family
from ..files import read_json, sha256
from ..models import adapters, named_files
from ..models.memory import fits_in_memory
from ..models.saved import SavedModel, find_saved_model
from ..report import Check, Finding, LeftOut
from .options import VerifyOptions
from .remote_code import inspect_code
from .repo import Repo

_SCRIPT = Path(adapters.__file__).with_name("run_saved.py")
_NAME = "outputs equal the source's"
_MOST_NAMED = 3


def left_out(cause: str) -> LeftOut:
    return LeftOut(f"Comparing the model's outputs with its source's: {cause}.", "the model's outputs")


def check_saved_model(
    repo: Repo, manifest: Manifest | None, options: VerifyOptions, source_folder: Path | None, examples: Sequence[str]
) -> Iterator[Check | LeftOut]:
    if source_folder and source_folder.samefile(repo.folder):
        yield left_out("the model has no other source than this repo")
        return
    if any(name.endswith(".safetensors") and not (repo.folder / name).is_file() for name in repo.names):
        yield left_out("the weights were not downloaded")
        return
    try:
        source = find_saved_model(source_folder) if source_folder else None
    except BundleError as error:
        yield left_out(f"the source's model cannot be read ({error})")
        return
    if not source:
        yield left_out("pass --against the folder that the model was saved in")
        return
    try:
        model = find_saved_model(repo.folder)
    except BundleError as error:
        problem = f"{error.place or repo.folder}: {error.cause}".replace(str(repo.folder), "the repo")
        yield Check("the model is complete", 1, "models", (Finding(problem, error.remedy.rstrip(".")),))
        return
    if not model:
        yield left_out("the repo has no safetensors weights")
        return
    yield from _check_base(model)
    yield from _compare(source, model, manifest, options, examples)


def _check_base(model: SavedModel) -> Iterator[Check]:
    if model.adapter is None or model.config:
        return
    problem = (
        f"the adapter's base, {adapters.base_name(model.adapter)!r}, is no repo on the Hub, so only this machine has it"
    )
    remedy = f"upload the base, and set {adapters.BASE_KEY} in {ADAPTER_CONFIG} to its repo"
    findings = () if adapters.base_repo(model.adapter) else (Finding(problem, remedy, warning=True),)
    yield Check("readers can find the adapter's base", 1, "models", findings)


def _base_of(model: SavedModel) -> Path | None:
    return adapters.base_folder(model.adapter) if model.adapter is not None and not model.config else None


def foreign_code(model: SavedModel) -> list[str]:
    """The code that is not ours and that loading the model with trust might run."""
    foreign = [name for name in inspect_code(Repo.local(model.folder)).foreign if name != ADAPTER_CONFIG]
    for _, kind in named_files.named_classes(model.folder, model.files):
        foreign += [] if f"{kind.rpartition('.')[0]}.py" in model.files else [kind]
    code = [name for name in model.files if name.endswith(".py")]
    foreign += [name for name in code if not is_released(name, sha256(model.folder / name))]
    if base := _base_of(model):
        foreign += [f"{name} of the adapter's base" for name in inspect_code(Repo.local(base)).foreign]
    return list(dict.fromkeys(foreign))


def _cause_not_to_run(model: SavedModel, options: VerifyOptions) -> LeftOut | None:
    weights = [model.folder / name for name in model.files if name.endswith(".safetensors")]
    if model.adapter is not None and not model.config:
        base = _base_of(model)
        if not (of_base := [path for path in base.iterdir() if is_loaded_weights(path.name)] if base else []):
            return left_out(f"the adapter's base, {adapters.base_name(model.adapter)!r}, is not on this machine")
        weights += of_base
    if not importlib.util.find_spec("torch"):
        return left_out("torch is not installed")
    if not fits_in_memory(size := sum(path.stat().st_size for path in weights)):
        return left_out(f"its {size / 1e9:,.1f} GB of weights do not fit in the free memory")
    if (foreign := foreign_code(model)) and not options.trust_remote_code:
        return left_out(f"it has code that is not ours ({', '.join(foreign[:_MOST_NAMED])}); pass --trust-remote-code")
    return None


def _side(model: SavedModel, options: VerifyOptions) -> dict[str, Any]:
    """Without the user's consent, trust is given only to a folder that needs it for code of ours."""
    configs = [model.config, read_json(base / CONFIG) if (base := _base_of(model)) else {}]
    needs_trust = inspect_code(Repo.local(model.folder)).has_tokenizer_code or any("auto_map" in c for c in configs)
    trust = options.trust_remote_code or (needs_trust and not foreign_code(model))
    return {"folder": str(model.folder.absolute()), "trust": trust}


def _has_same_tokenizer(source: SavedModel, manifest: Manifest | None, options: VerifyOptions) -> bool:
    """Whether the tokenizer in the source's folder should give what the repo's gives."""
    if options.against is None or not source.folder.samefile(Path(options.against).expanduser()):
        return False
    recorded = Options() if bundle_family(source.folder) else Options.of_manifest(manifest)
    # transformers cannot load a vocabulary file that has no config, such as a pickle or a rank file.
    is_saved = any((source.folder / name).is_file() for name in ("tokenizer_config.json", "tokenizer.json"))
    may_load = options.trust_remote_code or not foreign_code(source)
    return is_saved and may_load and options.source == recorded == Options()


def _compare(
    source: SavedModel, model: SavedModel, manifest: Manifest | None, options: VerifyOptions, examples: Sequence[str]
) -> Iterator[Check | LeftOut]:
    if cause := _cause_not_to_run(model, options):
        yield cause
        return
    options.progress("running the source's model and the bundle's")
    request = {
        "source": _side(source, options),
        "bundle": _side(model, options),
        "same_tokenizer": _has_same_tokenizer(source, manifest, options),
        "examples": list(examples),
        "working_folder": os.getcwd(),
    }
    # The process is offline. It finds an adapter's base in the user's cache.
    env = {"CUDA_VISIBLE_DEVICES": ""} | ({"HF_HUB_CACHE": constants.HF_HUB_CACHE} if _base_of(model) else {})
    response = run_child(_SCRIPT, request, python=options.python, env=env)
    if "failed" in response:
        yield from _failure(response, source, model)
        return
    findings = [
        Finding(
            f"the repo's model and the source's differ in {name}: {how}",
            "pass --include for each file that the model reads and that was left behind",
        )
        for name, how in list(response["differences"].items())[:1]
    ]
    if missing := response["missing"]:
        problem = f"the weights lack {', '.join(missing[:_MOST_NAMED])}, so readers get random values there"
        findings.append(Finding(problem, "save the model again from the class that config.json names", warning=True))
    yield Check(_NAME, response["count"], "numbers", tuple(findings))
    if examples:  # A model may be sound and not take the example that its class suggests.
        errors = (error.replace(str(model.folder.absolute()), "the repo") for error in response["example_errors"])
        remedy = "pack the source, and put your own example into the bundle's README.md"
        failed = (Finding(f"the example in the model card fails ({error})", remedy, warning=True) for error in errors)
        yield Check("model card", len(examples), "examples", tuple(failed))


def _failure(response: Mapping[str, Any], source: SavedModel, model: SavedModel) -> Iterator[Check | LeftOut]:
    error = response["error"].replace(str(model.folder.absolute()), "the repo")
    if response["failed"] == "bundle":
        problem = f"the source's model runs, and the repo's does not: {error}"
        remedy = "pass --include for each file that the model reads and that was left behind"
    elif response["is_of_this_machine"] or (foreign_code(source) and not response["is_about_a_file"]):
        yield left_out(error.rstrip("."))  # A model's own code may have been written for another transformers.
        return
    else:
        problem = f"the model in {source.folder} does not load: {error}"
        remedy = "restore the file that it lacks, or save the model again"
    yield Check("the model loads", 1, "models", (Finding(problem, remedy),))
