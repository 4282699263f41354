"""The rules that keep remote code easy to audit, and the manual's page about it."""

import ast
import functools
import inspect
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
import tokenizers
import transformers
from transformers import AutoTokenizer, PreTrainedTokenizerBase, PreTrainedTokenizerFast

ROOT = Path(__file__).parents[2]
PATHS = [path for path in ROOT.glob("*_*.py") if re.match("bundle|configuration|modeling|tokenization", path.name)]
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


def names_in(code):
    """Each name that the code defines, uses, passes or quotes, with its line."""
    fields = {ast.Attribute: "attr", ast.Name: "id", ast.FunctionDef: "name", ast.keyword: "arg", ast.alias: "name"}
    fields[ast.Constant] = "value"
    found = [(getattr(node, fields[type(node)]), node.lineno) for node in nodes(code, *fields)]
    return [(name, line) for name, line in found if isinstance(name, str)]


def test_a_tokenizer_has_at_most_three_classes_of_ours(bundles):
    for name, folder in bundles.items():
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
        ours = [base for base in type(tokenizer).__mro__ if base.__module__.startswith("transformers_modules.")]
        assert 1 <= len(ours) <= 3, ours
        assert isinstance(tokenizer, PreTrainedTokenizerBase)
        assert isinstance(tokenizer, PreTrainedTokenizerFast) == (name in ("nanochat", "dendro", "ranks", "merges"))


def test_no_config_names_a_class_of_transformers_for_ours(bundles):
    """transformers would take its own, and not ask for trust."""
    for folder in bundles.values():
        name = json.loads((folder / "tokenizer_config.json").read_bytes())["tokenizer_class"]
        assert name == "PreTrainedTokenizerFast" or not hasattr(transformers, name)


def test_a_nanochat_bundle_says_any_at_most_80_times():
    files = {"tokenization_nanochat.py", *needed("tokenization_nanochat.py"), "modeling_nanochat.py"}
    assert sum(len(re.findall(r"\bAny\b", CODE[name])) for name in files) <= 80


def test_an_entry_file_names_just_the_siblings_that_it_needs():
    assert not [node for node in ast.parse(CODE[DENDRO]).body if isinstance(node, ast.ImportFrom) and node.level]
    for name in CODE:
        assert "None.py" not in siblings(name), f"{name}: loaders miss `from . import name`"
        if not name.startswith("bundle_"):
            assert siblings(name) == needed(name), name


def test_only_the_engine_is_taken_from_the_package():
    imports = [node for code in CODE.values() for node in nodes(code, ast.Import, ast.ImportFrom)]
    assert [ast.unparse(node) for node in imports if "tokenbundle" in ast.unparse(node)] == [
        "from tokenbundle import _engine"
    ]


@pytest.mark.one_line
def test_the_parts_import_no_transformers():
    boundary = {"bundle_arguments.py", "bundle_config.py", "bundle_private.py", "bundle_tokenizer.py"}
    boundary.add("bundle_template_stock.py")
    parts = [name.removesuffix(".py") for name in CODE if name.startswith("bundle_") and name not in boundary]
    imports = "; ".join(f"import tokenbundle.remote.{part}" for part in parts)
    code = f"import sys; {imports}; print('transformers' in sys.modules)"
    assert len(parts) > 10 and subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def private_names_of_the_libraries():
    classes = (*PreTrainedTokenizerFast.__mro__[:-1], transformers.BatchEncoding, transformers.StopStringCriteria)
    files = {*map(inspect.getfile, classes), inspect.getfile(transformers.utils.cached_file)}
    names = {name for file in files for name in re.findall(r"\b_[a-z]\w+", Path(file).read_text("utf-8"))}
    names |= {name for cls in (tokenizers.Tokenizer, tokenizers.Encoding) for name in dir(cls) if name[1] != "_"}
    return {name for name in names if name.startswith("_")} - {"_id", "_ids", "_token"}  # These are endings.


def test_private_names_lie_in_one_file_and_one_block():
    private = private_names_of_the_libraries() | {"__orig_bases__"}
    begin, end = (CODE[DENDRO].count("\n", 0, CODE[DENDRO].index(f"# {word} private")) for word in ("BEGIN", "END"))
    uses = {}
    for file in CODE.keys() - {"modeling_nanochat.py"}:
        found = [(name, line) for name, line in names_in(CODE[file]) if name in private]
        found += [(n.attr, n.lineno) for n in nodes(CODE[file], ast.Attribute) if re.match("__[gs]etstate", n.attr)]
        uses[file] = {name for name, line in found if not (file == DENDRO and begin < line <= end)}
    assert {"_encode_plus", "_encodings", "__setstate__"} <= uses.pop("bundle_private.py")
    assert {file: names for file, names in uses.items() if names} == {}
    assert CODE["bundle_private.py"].count("\n") < 160


def test_nothing_is_used_that_tokenizers_1_removes():
    """These are gone from the wheel of 1.0.1, or take other arguments there."""
    removed = {"encode_batch_fast", "from_buffer", "post_process", "enable_truncation", "no_truncation"}
    removed |= {"enable_padding", "no_padding", "decode_batch", "normalize_str", "encode_special_tokens"}
    removed |= {"pre_tokenize_str", "pre_tokenizers", "processors"}
    for file, code in CODE.items():
        asked_for = set(re.findall(r'hasattr\(\w+, "(\w+)"\)', code))
        used = {node.attr for node in nodes(code, ast.Attribute)} | {node.name for node in nodes(code, ast.alias)}
        assert (used - asked_for) & removed == set(), file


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
    variables = {name for code in CODE.values() for name in re.findall(r'environ\S*?"(\w+)"', code)}
    assert variables == set(re.findall(r"`(\w+)`", re.search("environment variables.*", PAGE)[0]))
