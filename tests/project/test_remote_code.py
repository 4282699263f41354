"""The rules that keep remote code easy to audit, and the manual's page about it."""

import ast
import functools
import inspect
import json
import re
import sys
from pathlib import Path

import tokenizers
import transformers
from transformers import AutoTokenizer, PreTrainedTokenizer, PreTrainedTokenizerFast

import tokenbundle

ROOT = Path(__file__).parents[2]
PATHS = [path for path in ROOT.glob("*_*.py") if re.match("bundle|configuration|modeling|tokenization", path.name)]
PATHS += ROOT.glob("src/tokenbundle/remote/[a-z]*.py")
CODE = {path.name: path.read_text("utf-8") for path in PATHS}
DENDRO = "tokenization_dendro_omni.py"
PAGE = (ROOT / "docs/remote-code.md").read_text("utf-8")


def nodes(code, *kinds):
    return [node for node in ast.walk(ast.parse(code)) if isinstance(node, kinds)]


def siblings(name):
    return {f"{node.module}.py" for node in nodes(CODE[name], ast.ImportFrom) if node.level}


@functools.cache
def needed(name):
    return {found for sibling in siblings(name) for found in (sibling, *needed(sibling))}


def packages(name):
    modules = [node.module for node in nodes(CODE[name], ast.ImportFrom) if not node.level]
    modules += [alias.name for node in nodes(CODE[name], ast.Import) for alias in node.names]
    return {module.split(".")[0] for module in modules}


def test_our_classes_build_on_those_of_transformers(bundles):
    for name, folder in bundles.items():
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
        has_stock_file = (folder / "tokenizer.json").is_file()
        assert isinstance(tokenizer, PreTrainedTokenizerFast if has_stock_file else PreTrainedTokenizer)
        assert has_stock_file == (name not in ("spiece", "curriculum", "character"))


def python_in(folder):
    return {path.name: path.read_text("utf-8").count("\n") for path in folder.glob("*.py")}


def test_each_bundle_is_small(bundles, tmp_path):
    """The aim is about 1,000 lines for nanochat and 800 for the others. Those listed are larger, and may not grow."""
    larger = {"nanochat": 1320, "curriculum": 1040, "gpt2": 1040}
    for name, folder in bundles.items():
        assert len(python_in(folder)) <= (4 if name == "nanochat" else 2), name
        assert sum(python_in(folder).values()) <= larger.get(name, 900), name
    tokenbundle.pack("dendro", tmp_path, chat_template="chatml", special=["<|im_start|>", "<|im_end|>"])
    added = {name: lines for name, lines in python_in(tmp_path).items() if name != DENDRO}
    assert len(added) == 2 and sum(added.values()) <= 1300
    assert len(python_in(ROOT)) <= 14


def test_no_config_names_a_class_of_transformers_for_ours(bundles):
    """transformers would take its own, and not ask for trust."""
    for folder in bundles.values():
        name = json.loads((folder / "tokenizer_config.json").read_bytes())["tokenizer_class"]
        assert name == "PreTrainedTokenizerFast" or not hasattr(transformers, name)


def test_an_entry_file_names_just_the_siblings_that_it_needs():
    assert not siblings(DENDRO)
    for name in CODE:
        assert "None.py" not in siblings(name), f"{name}: loaders miss `from . import name`"
        assert siblings(name) == needed(name), name


def test_only_the_hook_is_taken_from_the_package():
    imports = [ast.unparse(node) for code in CODE.values() for node in nodes(code, ast.Import, ast.ImportFrom)]
    assert {line for line in imports if "tokenbundle" in line} == {"from tokenbundle import HookV1 as package"}


def private_names_of_the_libraries():
    classes = (*PreTrainedTokenizerFast.__mro__[:-1], transformers.BatchEncoding, transformers.StopStringCriteria)
    files = {*map(inspect.getfile, classes), inspect.getfile(transformers.utils.cached_file)}
    names = {name for file in files for name in re.findall(r"\b_[a-z]\w+", Path(file).read_text("utf-8"))}
    names |= {name for cls in (tokenizers.Tokenizer, tokenizers.Encoding) for name in dir(cls) if name[1] != "_"}
    return {name for name in names if name.startswith("_")} - {"_id", "_ids", "_token"}  # These are endings.


def test_private_names_lie_in_marked_places():
    """`_convert_id_to_token` and its twin are what transformers asks of any tokenizer that is written in Python."""
    private = private_names_of_the_libraries() - {"_convert_id_to_token", "_convert_token_to_id"} | {"__orig_bases__"}
    for file in CODE.keys() - {"modeling_nanochat.py"}:
        unmarked = re.sub(r"(?s)# BEGIN private names.*?# END private names", lambda found: "#", CODE[file])
        unmarked = re.sub(r"(?m)^.*# .*private name.*$", "", unmarked)
        assert {name for name in re.findall(r"\b_\w+", unmarked) if name in private} == set(), file


def test_each_file_opens_with_its_licence():
    for name, code in CODE.items():
        assert code.startswith("# SPDX-License-Identifier: MIT\n") and code.count("SPDX") == 1, name


def test_the_manual_lists_each_files_imports():
    harmless = set(re.findall(r"`(\w+)`", re.search(r"only\s+compute:(.*?)\n\n", PAGE, re.DOTALL)[1]))
    rows = re.findall(r"(?m)^\| `(\w+\.py)` \|[^|]*\|([^|]*)\|", PAGE)
    assert harmless <= sys.stdlib_module_names
    assert {name: set(re.findall(r"`(\w+)`", cell)) for name, cell in rows} == {
        name: packages(name) - harmless for name in CODE
    }


def test_the_code_does_none_of_what_the_manual_rules_out():
    for file, code in CODE.items():
        called = {ast.unparse(node.func) for node in nodes(code, ast.Call)}
        ruled_out = r"print|eval|exec|__import__|pickle\.loads?|Auto\w+\.register|os\.(system|popen|remove|exec\w+)"
        assert [name for name in called if re.fullmatch(ruled_out, name)] == [], file
        assert "os.environ" not in code and "getenv" not in code, file
