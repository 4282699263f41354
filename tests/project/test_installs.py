"""The package as users install it, away from the checkout, and its bundles in JavaScript."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
import tiktoken
from references import generated_texts, reference_encoder
from tiktoken.load import load_tiktoken_bpe
from transformers import AutoTokenizer
from vocabularies import DOCUMENTS, NANOCHAT_PATTERN

import tokenbundle

pytestmark = [pytest.mark.installs, pytest.mark.one_line]
ROOT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(("compiler", "said"), [(True, "native"), (False, "portable")])
def test_a_wheel_built_from_a_git_url_rehearses(sources, tmp_path, compiler, said):
    """With a compiler it is built and repaired as a released one is. Neither needs a compiler from then on."""
    bare = os.environ | {"CC": "/no/compiler", "CXX": "/no/compiler", "PATH": str(tmp_path / "env/bin")}
    building = os.environ | ({"CIBUILDWHEEL": "1"} if compiler else {"CC": bare["CC"], "CXX": bare["CXX"]})
    pip = (sys.executable, "-m", "pip")
    run(*pip, "wheel", "--no-deps", "--no-cache-dir", "-w", tmp_path, f"git+{ROOT.as_uri()}", env=building)
    (wheel,) = tmp_path.glob("*.whl")
    if compiler:
        tools = os.environ | {"PATH": f"{sysconfig.get_path('scripts')}{os.pathsep}{os.environ['PATH']}"}
        run(sys.executable, "-m", "auditwheel", "repair", "-w", tmp_path / "repaired", wheel, env=tools)
        (wheel,) = tmp_path.glob("repaired/*manylinux*.whl")
    venv.create(tmp_path / "env", symlinks=True)
    run(*pip, "--python", tmp_path / "env/bin/python", "install", "--no-deps", wheel, env=bare)
    # The dependencies are borrowed. A plain path in a .pth file leaves out the editable install beside them.
    (packages,) = tmp_path.glob("env/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    (metadata,) = packages.glob("tokenbundle-*.dist-info")
    assert "License-Expression: MIT" in (metadata / "METADATA").read_text() and (metadata / "licenses/LICENSE").exists()
    assert bool(list(packages.glob("tokenbundle/_engine*.so"))) == compiler

    command = (tmp_path / "env/bin/tokenbundle", "upload", sources["nanochat"], "demo/nanochat", "--rehearse", "--json")
    report = json.loads(run(*command, cwd=tmp_path, env=bare))
    assert report["ok"] and report["packed"]["engine"] == report["after"]["engine"] == said
    if compiler:
        assert "Verified" in run(tmp_path / "env/bin/python", ROOT / "tools/try_wheel.py", cwd=tmp_path, env=bare)


def test_npms_tokenizers_reads_the_stock_file_with_the_same_ids(sources, bundles, tmp_path, monkeypatch):
    monkeypatch.setenv("TIKTOKEN_CACHE_DIR", "")
    run("npm", "install", "--no-audit", "--prefix", tmp_path, "@huggingface/tokenizers@0.2.0")
    reader = shutil.copy(Path(__file__).with_name("read_with_npm.mjs"), tmp_path)
    ranks = load_tiktoken_bpe(str(ROOT / "tokenizer/ranks.tiktoken"))
    root = tiktoken.Encoding("root", pat_str=NANOCHAT_PATTERN, mergeable_ranks=ranks, special_tokens={})
    texts = [*DOCUMENTS, "12345", "a \ufeffb\ufeff\ufeff c", *generated_texts(2000)]
    for bundle, prefix, ordinary, suffix in [
        (ROOT, [len(ranks)], root.encode_ordinary, []),
        (bundles["gpt2"], [], reference_encoder("gpt2", sources["gpt2"]), [0]),
        (bundles["dendro"], [1], reference_encoder("dendro", None), [2]),
    ]:
        rows = json.loads(run("node", reader, bundle, input=json.dumps(texts)))
        assert [t for t, row in zip(texts, rows, strict=True) if row != [*prefix, *ordinary(t), *suffix]] == [], bundle


def test_npms_jinja_renders_the_template_in_the_config(sources, tmp_path):
    run("npm", "install", "--no-audit", "--prefix", tmp_path, "@huggingface/jinja@0.5")
    reader = shutil.copy(Path(__file__).with_name("render_with_npm.mjs"), tmp_path)
    tokenbundle.pack(sources["gpt2"], tmp_path / "b", special=["<|im_start|>", "<|im_end|>"], chat_template="chatml")
    chat = [{"role": "user", "content": [{"type": "text", "text": "2+2?"}]}, {"role": "assistant", "content": "4"}]
    call = {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "add", "arguments": {"a": 2}}}]}
    for bundle, messages, tools in ((ROOT, chat, None), (tmp_path / "b", [*chat, call], [{"name": "add"}])):
        variables = {"messages": messages, "tools": tools, "add_generation_prompt": True}
        stock = AutoTokenizer.from_pretrained(bundle, trust_remote_code=False)
        expected = stock.apply_chat_template(messages, tools, add_generation_prompt=True, tokenize=False)
        assert json.loads(run("node", reader, bundle, input=json.dumps(variables))) == expected
