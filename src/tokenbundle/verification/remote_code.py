"""Which code a repo asks to run, and whether it is ours. A subprocess is no sandbox, so other code needs consent."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

from .. import remote
from ..files import read_json, sha256
from ..report import Check, Finding

# The SHA-256 of every remote-code file that was ever released, by name. `make bundle` adds to it.
RELEASED = Path(__file__).with_name("released_code.json")


@dataclass(frozen=True)
class RepoCode:
    has_tokenizer_code: bool
    foreign: tuple[str, ...]
    check: Check  # that every file which the code needs is there


def _is_ours(path: Path) -> bool:
    installed = remote.FOLDER / path.name
    known = json.loads(RELEASED.read_bytes()).get(path.name)
    return known is not None and sha256(path) in (*known, sha256(installed) if installed.is_file() else None)


def inspect_code(folder: Path) -> RepoCode:
    wanted: list[tuple[str, str]] = []  # a module, and what asks for it
    foreign = [name for name in ("custom_generate", "adapter_config.json") if (folder / name).exists()]
    has_tokenizer_code = False
    for name in ("tokenizer_config.json", "config.json"):
        config = read_json(folder / name) if (folder / name).is_file() else {}
        if "configuration_files" in config:
            foreign.append(f"configuration_files in {name}")
        auto_map = config.get("auto_map") or {}
        for auto_class, value in auto_map.items() if isinstance(auto_map, dict) else [("AutoTokenizer", auto_map)]:
            has_tokenizer_code |= auto_class == "AutoTokenizer"
            for reference in filter(None, value if isinstance(value, list) else [value]):
                if found := re.fullmatch(r"(\w[\w-]*)\.\w+", str(reference).replace("--", "/")):
                    wanted.append((found[1], name))
                else:
                    foreign.append(str(reference))

    seen, findings = set(), []
    for module, asker in wanted:
        if (path := folder / f"{module}.py") in seen:
            continue
        seen.add(path)
        if not path.is_file():
            findings.append(Finding(f"{asker} needs {path.name}, which the repo lacks", "put it in the repo's root"))
            continue
        if not _is_ours(path):
            foreign.append(path.name)
        wanted += [
            (found.decode(), path.name) for found in re.findall(rb"(?m)^\s*from \.(\w+) import", path.read_bytes())
        ]
    return RepoCode(
        has_tokenizer_code, tuple(foreign), Check("remote code is complete", len(seen), "files", tuple(findings))
    )
