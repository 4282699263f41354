"""Runs in a new process: builds a user's network from its checkpoint, finds out how it is called, and gives its logits.

It imports nothing of tokenbundle's, nor of the wrapper that it is compared with. The arguments are a request's file and
the file for the response.
"""

import dataclasses
import importlib
import inspect
import json
import operator
import os
import random
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor

Values = dict[str, Any]
CONTEXT_NAMES = ("block_size", "max_seq_len", "sequence_len", "context_length", "max_position_embeddings", "n_ctx")
LONGEST_TRIAL = 4096  # A longer limit is not looked for, since each trial runs the network.
PROBE_LENGTH, PROBE_POSITIONS = 48, 8
SYSTEM_FOLDERS = ("/proc", "/sys", "/dev", "/etc", "/usr")
ADAPT = "give --model-code a small module around it, whose forward(ids) takes [batch, time] and gives the logits"


class Refusal(Exception):
    """The arguments are a cause and a remedy."""


@contextmanager
def users_code(task: str, remedy: str) -> Iterator[None]:
    try:
        yield
    except Refusal:
        raise
    except (Exception, SystemExit) as error:  # The user's code may raise anything.
        frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename.startswith(os.getcwd())]
        place = f" in {os.path.relpath(frames[-1].filename)} line {frames[-1].lineno}" if frames else ""
        if isinstance(error, FileNotFoundError):
            remedy = "pass --include for a data file beside the code, or take the reading of it out of the code"
        elif isinstance(error, ModuleNotFoundError):
            remedy = "install that package, or put the module beside the code"
        words = " ".join(str(error).replace(os.getcwd() + os.sep, "").split())[:300]
        raise Refusal(f"{task} fails{place} ({type(error).__name__}: {words})", remedy) from error


def watch_files() -> list[str]:
    """From now on, the list gets each file that is opened and is neither the code's own nor this Python's."""
    folders = [os.getcwd(), tempfile.gettempdir(), sys.prefix, sys.base_prefix, *sys.path, *SYSTEM_FOLDERS]
    allowed, opened = tuple(os.path.join(os.path.realpath(folder), "") for folder in folders), list[str]()

    def hook(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and not isinstance(arguments[0], int):
            path = os.path.realpath(os.fsdecode(arguments[0]))
            is_import = sys._getframe(1).f_code.co_filename.startswith("<frozen importlib")
            if not (is_import or path.startswith(allowed)) and os.path.isfile(path):
                opened.append(path)

    sys.addaudithook(hook)
    return opened


def config_class_of(builder: Any, module: ModuleType, given: Values) -> str | None:
    """The name of the dataclass to fill, for a builder like `GPT(config)` whose one argument is no setting."""
    parameters = inspect.signature(builder).parameters.values()
    required = [each for each in parameters if each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD]
    if len(required) != 1 or required[0].name in given:
        return None
    classes = {name: each for name, each in vars(module).items() if inspect.isclass(each)}
    names = [name for name, each in classes.items() if dataclasses.is_dataclass(each)]
    if required[0].annotation is not inspect.Parameter.empty:
        names = [name for name in names if required[0].annotation in (name, classes[name])]
    return names[0] if len(names) == 1 else None


def build(request: Values) -> tuple[torch.nn.Module, Values]:
    """The checkpoint's own settings fill in those that the builder takes and the user has not given."""
    name, given, recorded = request["builder"], request["settings"], request["recorded"]
    entry = Path(request["entry"])
    sys.path[:0] = [str(folder.absolute()) for folder in entry.parents]
    with users_code(f"importing {entry}", "keep the network in a file that does no training and needs no GPU"):
        module = importlib.import_module(".".join(entry.with_suffix("").parts))
    with users_code(f"finding {name}", "name a class or a function that the file defines"):
        builder = operator.attrgetter(name)(module)
        config_class = config_class_of(builder, module, recorded | given)
        takes = inspect.signature(getattr(module, config_class) if config_class else builder).parameters
    takes_all = not given and any(each.kind is each.VAR_KEYWORD for each in takes.values())
    arguments = {key: value for key, value in recorded.items() if takes_all or key in takes} | given
    remedy = (
        "pass each of its arguments as --set KEY=VALUE, or name a function that builds the network from such values"
    )
    with users_code(f"calling {name}", remedy):
        copy = json.loads(json.dumps(arguments))
        network = builder(getattr(module, config_class)(**copy)) if config_class else builder(**copy)
    if not isinstance(network, torch.nn.Module):
        raise Refusal(f"{name} gives a {type(network).__name__}", "it must give a torch.nn.Module")
    return network.eval(), {"arguments": arguments, "arguments_class": config_class}


def stated_settings(network: torch.nn.Module) -> Values:
    """The plain values that the network keeps, by itself or in a config."""
    own = {key: value for key, value in vars(network).items() if not key.startswith("_")}
    groups = [own, *(each if isinstance(each, dict) else getattr(each, "__dict__", {}) for each in own.values())]
    return {key: value for group in groups for key, value in group.items() if type(value) in (int, float, bool, str)}


def listed(names: list[str]) -> str:
    return ", ".join(names[:4]) + (f" and {len(names) - 4:,} more" if len(names) > 4 else "")


def matched(stored: list[str], own: list[str]) -> dict[str, str]:
    """The network's name for each stored one, without the prefixes of torch.compile, DDP and other wrappers."""
    plain = {name.replace("_orig_mod.", ""): name for name in own}
    names = whole = [name.replace("_orig_mod.", "") for name in stored]
    while plain.keys().isdisjoint(names) and len({name.partition(".")[0] for name in names}) == 1 and all(names):
        names = [name.partition(".")[2] for name in names]
    if plain.keys().isdisjoint(names):  # The network may itself be a module around the one that was trained.
        prefixes = {name.removesuffix(whole[0]) for name in plain if name.endswith(f".{whole[0]}")}
        names = [min(prefixes, key=len, default="") + name for name in whole]
    if len(set(names)) < len(names):
        raise Refusal("the checkpoint has a tensor with and without the prefix _orig_mod", "save it again")
    return {each: plain.get(name, name) for each, name in zip(stored, names, strict=True)}


def load(network: torch.nn.Module, stored: Mapping[str, Tensor], dtype: str | None) -> dict[str, str]:
    """Gives the tensors to publish: the network's first name for each, with its name in the checkpoint."""
    own = network.state_dict()
    if others := [name for name, value in own.items() if not isinstance(value, Tensor) or value.device.type != "cpu"]:
        raise Refusal(f"the network's {listed(others)} is no tensor on the CPU", "build it there")
    origins = {name: each for each, name in matched(list(stored), list(own)).items()}
    ties: dict[object, list[str]] = {}
    for name, tensor in own.items():
        ties.setdefault((tensor.data_ptr() or name, tensor.shape, tensor.stride()), []).append(name)
    found = {names[0]: [origins[name] for name in names if name in origins] for names in ties.values()}
    shapes = {name: (list(stored[origins[name]].shape), list(own[name].shape)) for name in own if name in origins}
    faults = {
        "the checkpoint lacks": [name for name in found if not found[name]],
        "the network lacks": [name for name in origins if name not in own],
        "the shapes differ in": [f"{name} ({a} saved, {b} built)" for name, (a, b) in shapes.items() if a != b],
    }
    if causes := [f"{fault} {listed(names)}" for fault, names in faults.items() if names]:
        raise Refusal("; ".join(causes), "give --set the sizes that the checkpoint was trained with")
    for first, *others in found.values():
        if untied := [name for name in others if not stored[name].equal(stored[first])]:
            raise Refusal(f"the network ties {first} to {untied[0]}, and the checkpoint does not", "untie them")
    with torch.no_grad():
        for name, (origin, *_) in found.items():
            tensor = stored[origin]
            own[name].copy_(tensor.to(getattr(torch, dtype)) if dtype and tensor.is_floating_point() else tensor)
    return {name: origin for name, (origin, *_) in found.items()}


def logits_in(output: Any, rows: int, vocab_size: int) -> Tensor:
    """As [batch, time, ids]. Among several tensors, the logits are the narrowest that has room for every id."""
    if isinstance(output, Mapping) or dataclasses.is_dataclass(output):
        output = output["logits"] if isinstance(output, Mapping) else vars(output)["logits"]
    parts = output if isinstance(output, tuple | list) else [output]
    tensors = [part for part in parts if isinstance(part, Tensor) and part.ndim > 1]
    if not (widths := [tensor.shape[-1] for tensor in tensors]):
        raise Refusal("the network gives no logits", ADAPT)
    if max(widths) < vocab_size:
        cause = f"the network gives {max(widths):,} logits, and the tokenizer has {vocab_size:,} ids"
        raise Refusal(cause, "use the tokenizer that it was trained with")
    if widths.count(width := min(each for each in widths if each >= vocab_size)) > 1:
        raise Refusal("the network gives several tensors that could be its logits", ADAPT)
    return tensors[widths.index(width)].reshape(rows, -1, width).float()


def calling_of(call: Callable[..., Tensor], ids: Tensor, tolerance: float) -> str:
    """How to get the logits at every position. A row's own logits on each of its prefixes are the measure."""
    ends = range(2, ids.shape[1] + 1)
    alone = torch.cat([torch.stack([call(row[None, :end])[0, -1] for end in ends])[None] for row in ids])

    def agrees(found: Tensor, expected: Tensor) -> bool:
        gap = tolerance * max(1.0, float(expected.amax(-1).abs().max()))
        return found.shape == expected.shape and torch.allclose(found, expected, rtol=0, atol=gap)

    if alone.isnan().any():
        raise Refusal("the network gives NaN", "the run has diverged, so choose an earlier checkpoint")
    if not agrees(call(ids[:1])[0, -1], alone[0, -1]):
        raise Refusal("the network gives other logits at each call", "turn its dropout off when `training` is false")
    plain = call(ids)
    if plain.shape[1] == 1 and agrees(plain[:, 0], alone[:, -1]):
        with suppress(Exception):  # It may take no targets, or give only a loss with them.
            if agrees(call(ids, ids)[:, 1:], alone):
                return "targets"
        return "last"
    if not agrees(plain[:, 1:], alone):
        raise Refusal("the logits at a position depend on later ids or on other rows", f"if it is causal, {ADAPT}")
    return "all"


def input_limit(call: Callable[..., Tensor], calling: str, stated: int | None) -> int | None:
    """The most ids that the network takes, by trial. A network that states its context is tried just beyond that."""

    def takes(length: int) -> bool:
        try:
            return call(torch.zeros(1, length, dtype=torch.long)).shape[1] == (length if calling == "all" else 1)
        except Exception:
            return False

    if stated:
        return None if takes(stated + 1) else stated
    low = 2
    while takes(2 * low):
        if (low := 2 * low) > LONGEST_TRIAL:
            return None
    if not takes(low + 1):
        return low
    high = 2 * low
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (middle, high) if takes(middle) else (low, middle)
    return low


def study(request: Values) -> Values:
    path, vocab_size = request["checkpoint"], request["vocab_size"]
    is_torch = not path.endswith(".safetensors")
    content = torch.load(path, map_location="cpu", weights_only=True, mmap=True) if is_torch else load_file(path)
    opened = watch_files()
    network, built = build(request)
    tensors = load(network, content if request["key"] is None else content[request["key"]], request["dtype"])
    stated = stated_settings(network)
    context = next((value for name in CONTEXT_NAMES if type(value := stated.get(name)) is int and value > 1), None)
    is_half = any(each.dtype in (torch.float16, torch.bfloat16) for each in network.parameters())
    tolerance = 3e-2 if is_half else 1e-4  # as a share of the largest logit

    def call(ids: Tensor, *targets: Tensor) -> Tensor:
        return logits_in(network(ids.contiguous(), *targets), len(ids), vocab_size)

    generator = random.Random(0)
    ids = [int(generator.random() * vocab_size) for _ in range(PROBE_LENGTH)]
    with users_code("running the network", ADAPT), torch.no_grad():
        call(torch.zeros(1, 2, dtype=torch.long))  # A tokenizer that is too large shows here, before its ids are used.
        calling = calling_of(call, torch.tensor([ids[:6], ids[6:12]])[:, :context], tolerance)
        limit = None if context and context > LONGEST_TRIAL else input_limit(call, calling, context)
        ids = ids[:limit]
        positions = sorted({1 + (len(ids) - 2) * step // (PROBE_POSITIONS - 1) for step in range(PROBE_POSITIONS)})
        logits = [call(torch.tensor([ids[: position + 1]]))[0, -1].tolist() for position in positions]
    if opened:
        remedy = "take that out of the code, or keep the file beside the code, open it from there and pass --include"
        raise Refusal(f"the code opens {opened[0]}, which readers will not have", remedy)
    return built | {
        "tensors": tensors,
        "stated": stated,
        "calling": calling,
        "limit": limit,
        "context": limit or context,
        "tolerance": tolerance,
        "ids": ids,
        "positions": positions,
        "logits": logits,
        "modules": sorted({name.partition(".")[0] for name in sys.modules}),
    }


if __name__ == "__main__":
    asked = json.loads(Path(sys.argv[1]).read_bytes())
    sys.dont_write_bytecode, answered, sys.argv = True, sys.argv[2], sys.argv[:1]
    os.chdir(asked["folder"])
    try:
        response = study(asked)
    except Refusal as refusal:
        response = {"refusal": refusal.args}
    Path(answered).write_text(json.dumps(response), "utf-8")
