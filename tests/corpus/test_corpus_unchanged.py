"""The short cut that reads a bundle without transformers: it gives what the usual reader gives, or nothing."""

import json
import pickle
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import transformers
from corpus_files import TEXTS, write_corpus
from folders import contents
from tokenizers import AddedToken, normalizers

import tokenbundle
from tokenbundle.families import FAMILIES, Options, unchanged_bundle
from tokenbundle.families.summary import Summary
from tokenbundle.families.unchanged_bundle import read_unchanged
from tokenbundle.formats.failures import attempt
from tokenbundle.hub.fetching import opened
from tokenbundle.showing.views import open_view, quick_view
from tokenbundle.verification import SourceOptions

ROOT = Path(__file__).parents[2]
PIECES = [*"ab \n1é", "e\u0301", "\u1ac1\u0323", "\ud83d", "\ude00", "<think>", "Größe", "<|bos|>", "<end>", "<s>"]


def ids_of(tokenizer, text):
    return tokenizer.encode_arrays([text])[0].tolist()


def assert_read_alike(bundle):
    tokenizer, summary, recorded = read_unchanged(bundle, Options())
    source, usual_options = opened(bundle, SourceOptions(Options(), False), None)
    assert (summary, recorded) == (Summary.of(source), usual_options)
    assert not [remark for remark in source.remarks if remark.startswith("Warning")]
    quick, view = quick_view(bundle, Options()), open_view(bundle, Options(), False, list, None)
    shown = [*range(256), *view.ordinary_ids()[-20:].tolist(), *summary.added]
    assert (quick.vocab_size, quick.control_ids) == (view.vocab_size, view.control_ids)
    assert list(map(quick.data, shown)) == list(map(view.data, shown))
    chance, tokenizer = random.Random(0), pickle.loads(pickle.dumps(tokenizer))
    for text in [*TEXTS, *("".join(chance.choices(PIECES, k=6)) for _ in range(150))]:
        ours, usual = (attempt(ids_of, each, text) for each in (tokenizer, source.tokenizer))
        assert ours == usual, ascii(text)


def saved_with_changes(folder, source, normalizer):
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_file=str(source / "tokenizer.json"))
    tokenizer.add_tokens([AddedToken(name, normalized=False) for name in ("<think>", "Größe")])
    tokenizer.add_special_tokens({"eos_token": "<end>"})
    tokenizer.backend_tokenizer.normalizer = normalizer
    tokenizer.save_pretrained(folder)
    return folder


@pytest.mark.parametrize("name", ["nanochat", "ranks", "merges"])
def test_our_classes(bundles, name):
    assert_read_alike(bundles[name])


@pytest.mark.parametrize("code", [False, True])
@pytest.mark.parametrize("normalizer", [normalizers.NFC(), normalizers.NFKC()], ids=["NFC", "NFKC"])
def test_added_tokens_and_normal_forms(bundles, tmp_path, code, normalizer):
    tokenbundle.pack(saved_with_changes(tmp_path / "saved", bundles["merges"], normalizer), tmp_path / "b", code=code)
    assert_read_alike(tmp_path / "b")


@pytest.mark.parametrize("code", [False, True])
def test_a_file_in_the_librarys_older_form(bundles, tmp_path, code):
    description = json.loads((bundles["merges"] / "tokenizer.json").read_bytes())
    description["model"]["merges"] = list(map(" ".join, description["model"]["merges"]))
    del description["model"]["ignore_merges"]
    (tmp_path / "tokenizer.json").write_text(json.dumps(description))
    tokenbundle.pack(tmp_path / "tokenizer.json", tmp_path / "b", code=code)
    assert_read_alike(tmp_path / "b")


def test_ranks_with_options_and_a_gap(bundles, tmp_path):
    options = {"pattern": "qwen", "nfc": True, "special": {"<s>": 2000, "<end>": 2005}, "bos": "<s>", "eos": "<end>"}
    tokenbundle.pack(bundles["nanochat"] / "tokenizer/ranks.tiktoken", tmp_path, add_eos=True, **options)
    assert_read_alike(tmp_path)


@pytest.mark.real
@pytest.mark.parametrize(
    "name", ["gpt2", *(pytest.param(name, marks=pytest.mark.long) for name in ("deepseek", "llama3"))]
)
def test_real_vocabularies(request, tmp_path, name, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    from real_files import fetch

    source, options = fetch(name, request.config.getoption("--real-files"))
    tokenbundle.pack(source, tmp_path, tokenizer_only=True, **options)
    assert_read_alike(tmp_path)


def test_what_it_knows_of_the_families_and_classes_is_true():
    records = {family.name: (family.auto_name, family.document) for family in FAMILIES}
    assert all(records[name] == (kind.auto_name, kind.document) for name, kind in unchanged_bundle.KINDS.items())
    assert set(unchanged_bundle.BUILT_IN) == {family.name for family in FAMILIES if family.built_in}
    for name, marker in unchanged_bundle.DEFAULT_MARKERS.items():
        with_class = getattr(transformers, f"{name.removesuffix('Fast')}Fast")
        tokenizer = with_class(tokenizer_file=str(ROOT / "tokenizer.json"))
        assert tokenizer.bos_token == tokenizer.eos_token == marker


def test_any_change_to_a_bundle_is_left_to_the_usual_reader(bundles, tmp_path, monkeypatch):
    manifest = json.loads((bundles["nanochat"] / "tokenbundle.json").read_bytes())
    wrong = {"vocabulary": "0" * 64, "frame": [[], []], "family": "bpe", "probes": [{"text": "a", "ids": [1]}]}
    changes = [("tokenbundle.json", json.dumps(manifest | {key: value})) for key, value in wrong.items()]
    changes += [(name, "{}") for name in manifest["files"] if not name.endswith(".py")]
    for number, (name, text) in enumerate([*changes, ("added_tokens.json", "{}"), ("tokenbundle.json", "[")]):
        (shutil.copytree(bundles["nanochat"], tmp_path / str(number)) / name).write_text(text)
        assert read_unchanged(tmp_path / str(number), Options()) is None, name
    assert read_unchanged(bundles["nanochat"], Options(add_eos=True)) is None
    assert not any(read_unchanged(bundles[name], Options()) for name in ("spiece", "dendro", "curriculum"))
    monkeypatch.setenv("TOKENBUNDLE_ENGINE", "portable")
    assert read_unchanged(bundles["nanochat"], Options()) is None


def test_the_commands_give_the_usual_results_without_importing_transformers(bundles, tmp_path, monkeypatch):
    bundle, corpus, text = str(bundles["nanochat"]), str(write_corpus(tmp_path / "a.jsonl")), "<|bos|> café"
    script = f"""if True:
        import sys
        from tokenbundle.cli import main
        assert main(["show", {bundle!r}, "--text", {text!r}, "--html", "quick.html"]) == 0
        assert main(["encode", {bundle!r}, {corpus!r}, "--out", "quick"]) == 0
        assert not sys.modules.keys() & {{"transformers", "torch", "huggingface_hub"}}
    """
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
    monkeypatch.setenv("TOKENBUNDLE_ENGINE", "portable")
    tokenbundle.encode(bundle, corpus, out=tmp_path / "usual")
    tokenbundle.show(bundle, text=text, html=tmp_path / "usual.html")
    assert contents(tmp_path / "quick") == contents(tmp_path / "usual")
    assert (tmp_path / "quick.html").read_bytes() == (tmp_path / "usual.html").read_bytes()
