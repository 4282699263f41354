"""A source that needs no code gets none, unless `--code` asks for it. `--no-code` leaves ours out where it can."""

import json

import pytest
from folders import contents
from references import generated_texts, reference_encoder
from transformers import AutoTokenizer
from vocabularies import byte_level, wordpiece, write_saved

from tokenbundle import BundleError, load, pack, verify

TEXTS = list(generated_texts(50))
TEMPLATE = "{% for m in messages %}{{ m.role + ': ' + m.content + eos_token }}{% endfor %}"


def code_in(folder):
    return sorted(path.name for path in folder.glob("*.py"))


@pytest.mark.parametrize("make", [byte_level, wordpiece])
def test_a_folder_that_transformers_loads_gets_code_only_on_request(make, tmp_path):
    library = make()
    library.add_special_tokens(["<e>"])
    source = write_saved(tmp_path / "source", library, eos_token="<e>", chat_template=TEMPLATE)
    pack(source, tmp_path / "bare")
    pack(source, tmp_path / "guarded", code=True)
    assert code_in(tmp_path / "bare") == []
    assert code_in(tmp_path / "guarded") == [
        *("bundle_base.py", "bundle_template.py", "bundle_tracing.py", "tokenization_bpe.py")
    ]
    chat, right = [{"role": "user", "content": "a<e>"}], [row.ids for row in library.encode_batch(TEXTS)]
    for name, count in (("bare", 2), ("guarded", 1)):
        tokenizer = AutoTokenizer.from_pretrained(tmp_path / name, trust_remote_code=True)
        assert tokenizer(TEXTS)["input_ids"] == right
        assert tokenizer.apply_chat_template(chat, return_dict=False).count(tokenizer.eos_token_id) == count
        pack(tmp_path / name, tmp_path / f"{name}_again")
        assert contents(tmp_path / f"{name}_again") == contents(tmp_path / name)


def test_load_gives_the_engine_and_guarded_chats_and_saves_no_code(tmp_path):
    library = byte_level("<e>")
    tokenizer = load(write_saved(tmp_path / "source", library, eos_token="<e>", chat_template=TEMPLATE))
    assert tokenizer.engine == "native" and tokenizer(TEXTS)["input_ids"] == [library.encode(t).ids for t in TEXTS]
    assert tokenizer.apply_chat_template([{"role": "user", "content": "<e>"}], return_dict=False).count(0) == 1
    tokenizer.save_pretrained(tmp_path / "saved")
    assert code_in(tmp_path / "saved") == []
    assert "auto_map" not in json.loads((tmp_path / "saved/tokenizer_config.json").read_bytes())


def test_a_bundle_can_gain_and_lose_our_code_in_place(tmp_path):
    pack(write_saved(tmp_path / "source", byte_level("<e>"), eos_token="<e>"), bundle := tmp_path / "bundle")
    pack(bundle, bundle, code=True)
    assert code_in(bundle) == ["bundle_base.py", "tokenization_bpe.py"]
    pack(bundle, bundle, code=False)
    assert code_in(bundle) == [] and load(bundle).eos_token == "<e>"


@pytest.mark.parametrize("name", ["nanochat", "dendro", "gpt2", "ranks"])
def test_no_code_where_the_stock_file_is_exact(sources, bundles, name, tmp_path):
    assert pack(sources[name], tmp_path / "out", code=False).family == "stock" and code_in(tmp_path / "out") == []
    bare, ours = AutoTokenizer.from_pretrained(tmp_path / "out"), load(bundles[name])
    assert bare(TEXTS, add_special_tokens=False)["input_ids"] == list(
        map(reference_encoder(name, sources[name]), TEXTS)
    )
    assert dict(bare(TEXTS)) == dict(ours(TEXTS))


@pytest.mark.slow
@pytest.mark.one_line
@pytest.mark.parametrize(("name", "code"), [("nanochat", False), ("dendro", False), ("gpt2", False), ("merges", True)])
def test_either_choice_verifies_against_its_source(sources, name, code, tmp_path):
    pack(sources[name], tmp_path / "out", code=code)
    report = verify(tmp_path / "out", against=sources[name])
    assert report.ok, report.findings


@pytest.mark.parametrize("name", ["spiece", "curriculum", "character"])
def test_no_code_is_refused_where_no_stock_file_is_exact(sources, name, tmp_path):
    with pytest.raises(BundleError, match="no tokenizer.json gives its ids exactly"):
        pack(sources[name], tmp_path / "out", code=False)


@pytest.mark.parametrize("model_type", ["phi3", "llama"])
def test_a_sentencepiece_bundle_gives_its_ids_or_an_error(sources, model_type, tmp_path):
    """For some types of model, transformers 5 drops `auto_map` and converts `tokenizer.model` in its own way."""
    pack(sources["spiece"], tmp_path / "out")
    (tmp_path / "out/config.json").write_text(json.dumps({"model_type": model_type}))
    with pytest.raises((ValueError, OSError), match="trust_remote_code=True"):
        AutoTokenizer.from_pretrained(tmp_path / "out", trust_remote_code=False)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out", trust_remote_code=True)
    assert tokenizer(TEXTS)["input_ids"] == list(map(reference_encoder("spiece", sources["spiece"]), TEXTS))


@pytest.mark.hub
def test_flan_t5_goes_up_as_it_is(tmp_path):
    pack("hf://google/flan-t5-small", tmp_path, tokenizer_only=True)
    assert code_in(tmp_path) == []
    assert (tmp_path / "tokenizer.json").is_file()
    ours, theirs = (AutoTokenizer.from_pretrained(place) for place in (tmp_path, "google/flan-t5-small"))
    assert type(ours) is type(theirs) and ours(TEXTS) == theirs(TEXTS)
