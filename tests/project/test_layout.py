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
from tokenbundle.bundle.released import RELEASED
from tokenbundle.families import FAMILIES
from tokenbundle.files import sha256

pytestmark = pytest.mark.one_line
ROOT = Path(__file__).parents[2]
REMOTE_CODE = [p for p in ROOT.glob("*_*.py") if re.match("bundle|configuration|modeling|tokenization", p.name)]
REMOTE_CODE += ROOT.glob("src/tokenbundle/remote/[a-z]*.py")
# From the bottom up. Within a layer, imports must still have no cycle.
LAYERS = [
    {"remote"},
    {"errors", "extras", "files", "markup", "redaction", "report", "probes", "temp_cleanup", "scratch", "child"},
    {"tokenizers", "bundle", "texts"},
    {"formats"},
    {"megatron", "engine", "generated"},
    {"hook"},
    {"models", "families"},
    {"packing"},
    {"verification"},
    {"own_code", "llamacpp"},
    {"hub"},
    {"training", "showing", "shards", "serving", "vllm_plugin", "examples"},
    {"api", "exporting", "resizing", "cli", "__main__"},
]
SOURCES = {".".join(p.relative_to(ROOT / "src").with_suffix("").parts): p for p in (ROOT / "src").rglob("*.py")}
SOURCES = {name: path for name, path in SOURCES.items() if path not in REMOTE_CODE}


def imports_of(name, code):
    """The project's modules that some code names in an import, wherever that stands."""
    modules = {each.removesuffix(".__init__") for each in SOURCES}
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Import):
            yield from {alias.name for alias in node.names} & modules
        elif isinstance(node, ast.ImportFrom):
            base = importlib.util.resolve_name("." * node.level + (node.module or ""), name.rpartition(".")[0])
            yield from {f"{base}.{a.name}" if f"{base}.{a.name}" in modules else base for a in node.names} & modules
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(("import_module", "__import__")):
            is_outside = isinstance(node.args[0], ast.Constant) and not re.match(r"\.|tokenbundle", node.args[0].value)
            is_outside |= name.endswith(".run_original")  # This script imports a user's network.
            assert is_outside or name in ("tokenbundle.extras", "tokenbundle.tokenizers"), (
                f"{name} imports by a computed name"
            )


def check_layers(codes):
    graph = {
        name.removesuffix(".__init__"): set(imports_of(name, code)) - {"tokenbundle"} for name, code in codes.items()
    }
    graphlib.TopologicalSorter(graph).prepare()
    packages = {}
    for name, found in graph.items():
        package = name.split(".")[1]
        packages.setdefault(package, set()).update({other.split(".")[1] for other in found} - {package})
    layer = {package: height for height, names in enumerate(LAYERS) for package in names}
    assert packages.keys() == layer.keys()
    assert [(name, other) for name, found in packages.items() for other in found if layer[other] > layer[name]] == []
    graphlib.TopologicalSorter(packages).prepare()


@pytest.fixture
def codes():
    return {name: path.read_text("utf-8") for name, path in SOURCES.items() if name != "tokenbundle.__init__"}


def test_imports_run_down_the_layers(codes):
    check_layers(codes)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "late"),
    [
        ("tokenbundle.texts.places", "from ..verification import texts"),
        ("tokenbundle.texts.places", "import tokenbundle.hub.rules"),
        ("tokenbundle.families.family", "from ..models import options"),  # with the next line, a cycle of packages
    ],
)
def test_a_late_import_is_seen(name, late, codes):
    codes["tokenbundle.models.card"] += "from ..families import options\n"
    check_layers(codes)
    codes[name] += f"def late():\n    {late}\n"
    with pytest.raises((AssertionError, graphlib.CycleError)):
        check_layers(codes)


def test_only_the_families_know_a_familys_name(codes):
    names = {family.name for family in FAMILIES}
    others = {"tokenbundle.models.formats", "tokenbundle.models.checking"}  # transformers' model type; a checkout
    others |= {"tokenbundle.formats.patterns", "tokenbundle.engine.vocabularies"}  # the names of split patterns
    others |= {"tokenbundle.exporting", "tokenbundle.cli.publishing"}  # the name of a format to export to
    found = [
        (name, node.value)
        for name, code in codes.items()
        for node in ast.walk(ast.parse(re.sub(r'(?<=get\()"stock"|"stock"(?=[]:])', "0", code)))  # a model's option
        if isinstance(node, ast.Constant) and node.value in names
        if not name.startswith("tokenbundle.families") and name not in others
    ]
    assert found == []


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
    del packed["card_parts"]  # The root's README is the project's, and no model card.
    assert packed | {"card": None} == root
    assert root["files"] == {name: sha256(ROOT / name) for name in root["files"]}
