import ast
import graphlib
import importlib.util
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

import tokenbundle
from tokenbundle.files import sha256
from tokenbundle.verification.remote_code import RELEASED

pytestmark = pytest.mark.one_line
ROOT = Path(__file__).parents[2]
REMOTE_CODE = [p for p in ROOT.glob("*_*.py") if re.match("bundle|configuration|modeling|tokenization", p.name)]
LAYERS = {"sources": 1, "manifest": 1, "packing": 2, "verification": 2, "hub": 3, "commands": 4, "cli": 5}


def import_graph():
    paths = {".".join(p.relative_to(ROOT / "src").with_suffix("").parts): p for p in (ROOT / "src").rglob("*.py")}
    modules = {name.removesuffix(".__init__") for name in paths}
    graph = {}
    for name, path in paths.items():
        found = graph[name.removesuffix(".__init__")] = set()
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = importlib.util.resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
                found |= {f"{base}.{a.name}" if f"{base}.{a.name}" in modules else base for a in node.names} & modules
    return {name: found - {"tokenbundle"} for name, found in graph.items() if name != "tokenbundle"}


def test_imports_run_one_way():
    graph, highest = import_graph(), {}
    assert "tokenbundle.sources" in graph["tokenbundle.packing"]
    for name in graphlib.TopologicalSorter(graph).static_order():  # This raises on a cycle.
        own = LAYERS.get(name.split(".")[1], 0)
        reached = max((highest[other] for other in graph[name]), default=0)
        assert not own or reached <= own, name
        highest[name] = max(own, reached)


def test_importing_the_package_loads_no_other():
    code = "import sys; before = set(sys.modules); import tokenbundle; print(*set(sys.modules) - before)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {name.split(".")[0] for name in loaded} - sys.stdlib_module_names == {"tokenbundle"}


def test_the_root_bundle_and_the_released_hashes_are_current(tmp_path):
    """`make bundle` mends both."""
    released = json.loads(RELEASED.read_bytes())
    assert [path.name for path in REMOTE_CODE if sha256(path) not in released.get(path.name, ())] == []
    tokenbundle.pack(ROOT, tmp_path)
    packed, root = (json.loads((folder / "tokenbundle.json").read_bytes()) for folder in (tmp_path, ROOT))
    assert packed | {"card": None} == root  # The root's README is the project's, and no model card.
    assert root["files"] == {name: sha256(ROOT / name) for name in root["files"]}
