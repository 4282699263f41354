"""Checks a bundle's model: its tensors against the source's, and its logits against another implementation's."""

from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from ..child import run_child
from ..errors import BundleError
from ..files import read_json
from ..report import Check, Finding
from .discovery import find_checkpoint
from .formats import bundle_name, nanochat_name, read_config
from .loading import Source, load_source
from .network import has_token_rows, name_list
from .options import SETTINGS, ModelOptions
from .probes import Probe, long_probe
from .reference import reference_logits
from .shards import read_shards, shard_files, stored_dtype

# Both sides run in float32. Rounding moves a logit by up to about 2e-5; the smallest edit of a constant that
# nanochat has made (qk_scale from 1.15 to 1.2) moves one by more than 0.1.
TOLERANCE = 1e-3
PACK_AGAIN = "pack it again from the source"


def check_model(
    folder: Path,
    record: Mapping[str, Any],
    run: Callable[[str, Any], Any],
    source: Path | None,
    nanochat_code: Path | None,
    python: str,
) -> list[Check]:
    if nanochat_code is not None and not (nanochat_code / "nanochat" / "gpt.py").is_file():
        raise BundleError(
            "no nanochat/gpt.py here", "give --nanochat-code the root of a checkout.", place=nanochat_code
        )
    options, recorded, top_ids, top_logits = _read_record(record, folder)
    original = None if source is None else _load_original(source, options)
    try:
        tensors = read_shards(folder)
        sizes, constants = read_config(read_json(folder / "config.json"), folder / "config.json")
    except BundleError as error:
        return [not_loaded(str(error))]
    checks = [] if original is None else [_compare_tensors(tensors, original, options)]

    network = replace(sizes, **constants) if original is None else original.network
    probe = long_probe(network)
    probes = [recorded, probe] if source or nanochat_code else [recorded]
    request = {"folder": str(folder.absolute()), "stock": options.stock, "probes": list(map(asdict, probes))}
    response = run(str(Path(__file__).with_name("run_bundle.py")), request)
    if "error" in response:
        return [*checks, not_loaded(response["error"])]
    logits = [torch.tensor(each) for each in response["logits"]]

    found = logits[0].gather(1, top_ids.clamp(0, logits[0].shape[1] - 1))
    checks.append(_compare_logits("the recorded ones", found, top_logits, recorded, PACK_AGAIN))
    if nanochat_code is not None:
        # A fork may keep its constants in the meta file, and its checkout then needs them.
        model_config = ({} if original is None else original.meta["model_config"]) | network.model_config
        response = _run_checkout(nanochat_code, folder, list(tensors), model_config, probe, python)
        checks.append(_compare_with_checkout(response, logits[1], probe))
    elif original is not None:
        expected = reference_logits(original.tensors, network, probe.ids, probe.positions, options.dtype)
        checks.append(_compare_logits("the plain formulas'", logits[1], expected, probe, PACK_AGAIN))
    return checks


def holds_checkpoint_of(source: Path, bundle: Path, record: Mapping[str, Any]) -> bool:
    """The tensors decide, since another run may have a checkpoint of the same name."""
    try:
        options, *_ = _read_record(record, bundle)
        return _compare_tensors(read_shards(bundle), _load_original(source, options), options).ok
    except BundleError:
        return False


def _read_record(record: Mapping[str, Any], folder: Path) -> tuple[ModelOptions, Probe, torch.Tensor, torch.Tensor]:
    try:
        options = ModelOptions(**{key: record[key] for key in ("stage", "tag", "step", "dtype", "settings", "stock")})
        saved = record["probe"]
        probe = Probe(list(map(int, saved["ids"])), list(map(int, saved["positions"])))
        top_ids = torch.tensor(saved["top_ids"], dtype=torch.long).view(len(probe.positions), -1)
        return options, probe, top_ids, torch.tensor(saved["top_logits"]).view(top_ids.shape)
    except (BundleError, AttributeError, KeyError, TypeError, ValueError, RuntimeError) as error:
        raise BundleError(
            f"the manifest's model entry is damaged ({error!r})", f"{PACK_AGAIN}.", place=folder
        ) from error


def _load_original(source: Path, options: ModelOptions) -> Source:
    try:
        checkpoint = find_checkpoint(source, options)
    except BundleError:
        # The same files may since have been copied into a flat folder.
        checkpoint = find_checkpoint(source, ModelOptions(step=options.step))
        if checkpoint is not None and checkpoint.stage is not None:
            raise
    assert checkpoint is not None, "the options name a step"
    return load_source(checkpoint, options.settings)


def not_loaded(reason: str) -> Check:
    finding = Finding(f"the model does not load: {' '.join(reason.split())}", PACK_AGAIN)
    return Check("the model loads", 1, "models", (finding,))


def _compare_tensors(tensors: Mapping[str, torch.Tensor], source: Source, options: ModelOptions) -> Check:
    rows = source.network.vocab_size
    expected = {
        bundle_name(name, options.stock): tensor[:rows] if options.stock and has_token_rows(name) else tensor
        for name, tensor in source.tensors.items()
    }
    return compare_weights(tensors, expected, options.dtype)


def compare_weights(
    tensors: Mapping[str, torch.Tensor], originals: Mapping[str, torch.Tensor], dtype: str | None
) -> Check:
    """`originals` are the source's tensors under their names in the bundle, before `--dtype` rounded them."""

    def arrived(name: str) -> bool:
        found, expected = tensors[name], originals[name].to(stored_dtype(originals[name], dtype))
        same_kind = (found.dtype, found.shape) == (expected.dtype, expected.shape)
        return same_kind and torch.equal(*(each.contiguous().view(-1).view(torch.uint8) for each in (found, expected)))

    faults = {
        "the bundle lacks": [name for name in originals if name not in tensors],
        "the source has no": [name for name in tensors if name not in originals],
        "the bundle and the source differ in": [name for name in originals if name in tensors and not arrived(name)],
    }
    remedy = f"check that this is the run that was packed, or {PACK_AGAIN}"
    findings = tuple(Finding(f"{fault} {name_list(found)}", remedy) for fault, found in faults.items() if found)
    return Check("weights equal the source's, bit for bit", len(originals), "tensors", findings)


def _compare_logits(other: str, found: torch.Tensor, expected: torch.Tensor, probe: Probe, remedy: str) -> Check:
    problem = None
    if found.shape != expected.shape:
        problem = f"the model gives {found.shape[-1]} logits at a position, and {other} number {expected.shape[-1]}"
    elif (gaps := (found - expected).abs().nan_to_num(torch.inf).amax(-1)).max() > TOLERANCE:
        position = probe.positions[int((gaps > TOLERANCE).nonzero()[0])]
        problem = f"the model's logits differ from {other} by up to {gaps.max():.3g}, first seen at position {position}"
    return Check(f"logits equal {other}", expected.numel(), "logits", (Finding(problem, remedy),) if problem else ())


def _run_checkout(
    checkout: Path, folder: Path, names: list[str], model_config: dict[str, Any], probe: Probe, python: str
) -> dict[str, Any]:
    request = {
        "checkout": str(checkout.absolute()),
        "files": [str(path.absolute()) for path in shard_files(folder)],
        "names": {name: nanochat_name(name) for name in names},
        "token_tables": list(filter(has_token_rows, map(nanochat_name, names))),
        "model_config": model_config,
        "probe": asdict(probe),
    }
    env = {"NANOCHAT_DTYPE": "float32", "CUDA_VISIBLE_DEVICES": ""}
    try:
        return run_child(Path(__file__).with_name("run_checkout.py"), request, python=python, env=env)
    except BundleError as error:
        raise BundleError(
            f"its nanochat/gpt.py did not run on the CPU ({error})",
            "install what it imports, or leave out --nanochat-code.",
            place=checkout,
        ) from error


def _compare_with_checkout(response: Mapping[str, Any], found: torch.Tensor, probe: Probe) -> Check:
    remedy = "give the checkout that trained the model"
    if "different" in response:
        problem = f"the checkout's network and the bundle do not agree on {name_list(response['different'])}"
        return Check("the checkout has the bundle's tensors", 1, "networks", (Finding(problem, remedy),))
    remedy += f"; if its constants are not those in config.json, pack again with --set ({', '.join(SETTINGS)})"
    return _compare_logits("the nanochat checkout's", found, torch.tensor(response["logits"]), probe, remedy)
