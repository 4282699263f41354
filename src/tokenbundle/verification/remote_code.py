"""Which code a repo asks to run, and whether it is ours. A subprocess is no sandbox, so other code needs consent."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..bundle.names import ADAPTER_CONFIG, TOKENIZER_CODE
from ..bundle.released import is_released, siblings_of
from ..errors import BundleError
from ..families import wrapped
from ..files import sha256
from ..models.wrapped import naming
from ..report import Check, Finding
from .repo import Repo

# A config may name another repo's kernel as its attention, and transformers then downloads and runs that.
_KERNEL = re.compile(r'_implementation\w*": (?:\{[^}]*?)?"([^"]*/[^"]*)"')


@dataclass(frozen=True)
class RepoCode:
    has_tokenizer_code: bool
    foreign: tuple[str, ...]  # what loading with trust might run, and is not ours
    check: Check  # that every file which the code needs is there

    def refusal(self, repo: Repo) -> BundleError:
        return BundleError(
            f"it has code that is not ours ({', '.join(self.foreign[:5])}), which was not run",
            "read that code, then pass --trust-remote-code.",
            place=repo.label,
        )


def _named_classes(config: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each Auto class in a config, with a class that it names."""
    auto_map = config.get("auto_map") or {}
    if not isinstance(auto_map, dict):  # the old form
        auto_map = {"AutoTokenizer": auto_map}
    for auto_class, value in auto_map.items():
        for name in filter(None, value if isinstance(value, list) else [value]):
            yield auto_class, str(name)


def foreign_files(folder: Path, entry: str) -> list[str]:
    """Of a code file and all that it imports from the folder, the files that no release of ours has."""
    files = [entry]
    for name in files:
        if os.path.isfile(folder / name):
            files += [each for each in siblings_of((folder / name).read_bytes()) if each not in files]
    return [name for name in files if os.path.isfile(folder / name) and not is_released(name, sha256(folder / name))]


def inspect_code(repo: Repo) -> RepoCode:
    wanted: dict[str, str] = {}  # a file, and what asks for it
    foreign = [name for name in ("custom_generate", ADAPTER_CONFIG) if (repo.folder / name).exists()]
    foreign += _KERNEL.findall(json.dumps(repo.config("config.json")))
    findings, has_tokenizer_code = [], False
    for file in ("tokenizer_config.json", "config.json"):
        config = repo.config(file)
        if "configuration_files" in config:
            foreign.append(f"configuration_files in {file}")
        for auto_class, name in _named_classes(config):
            has_tokenizer_code |= auto_class == "AutoTokenizer"
            if "--" not in name and (found := re.fullmatch(r"(\w[\w-]*)\.\w+", name)):
                wanted.setdefault(f"{found[1]}.py", file)
                continue
            foreign.append(name)
            if auto_class == "AutoTokenizer" and "--" in name:
                problem = f"{file} needs {name}, which is in another repo, and this one lacks"
                findings.append(Finding(problem, "copy that code here, and name it in auto_map as module.Class"))

    queue = list(wanted)
    for file in queue:
        if not os.path.isfile(path := repo.folder / file):
            findings.append(Finding(f"{wanted[file]} needs {file}, which the repo lacks", "put it in the repo's root"))
            continue
        if not is_released(file, sha256(path)):
            foreign.append(file)
        for sibling in siblings_of(path.read_bytes()):
            if sibling not in wanted:
                wanted[sibling] = file
                queue.append(sibling)
    if naming.REMOTE_FILES[0] in wanted:  # Our two wrappers run the code of the repo's author.
        foreign.append(naming.CODE_FOLDER)
    if f"{str(wrapped.FAMILY.auto_name).partition('.')[0]}.py" in wanted:
        foreign.append(TOKENIZER_CODE)
    check = Check("remote code is complete", len(wanted), "files", tuple(dict.fromkeys(findings)))
    return RepoCode(has_tokenizer_code, tuple(foreign), check)
