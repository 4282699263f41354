"""The names under which transformers finds our classes, and the markers of a chat-tuned checkpoint."""

import inspect
import json

import pytest
import torch
import transformers
from folders import adopt_as_the_first_release_did, contents, edit_json, first_release
from tiny_checkpoints import ASSISTANT_END, BOS, CONTROL_IDS, assert_close, random_ids, write_source
from transformers import AutoModelForCausalLM, AutoTokenizer

import tokenbundle
from tokenbundle.remote import configuration_nanochat, modeling_nanochat

ARCHITECTURES = ["AutoModelForCausalLM", "NanoChatGPTForCausalLM"]
AUTO_MAP = {
    "AutoConfig": "configuration_nanochat.NanoChatGPTConfig",
    "AutoModel": "modeling_nanochat.NanoChatGPTModel",
    "AutoModelForCausalLM": "modeling_nanochat.NanoChatGPTForCausalLM",
}
OLD_NAMES = {
    "architectures": ["NanoChatForCausalLM"],
    "auto_map": {auto: name.replace("GPT", "") for auto, name in AUTO_MAP.items()},
}
SFT = "chatsft_checkpoints/d3"


def config_of(folder, name="config.json"):
    return json.loads((folder / name).read_bytes())


def names_in(folder):
    return config_of(folder)["architectures"], config_of(folder)["auto_map"]


def markers(folder):
    """EOS and PAD, on which readers with and without trust must agree."""
    ours, stock = (AutoTokenizer.from_pretrained(folder, trust_remote_code=trust) for trust in (True, False))
    assert (ours.eos_token_id, ours.pad_token_id) == (stock.eos_token_id, stock.pad_token_id)
    return ours.eos_token_id, ours.pad_token_id


def older_bundle(source, folder):
    """Format 2, with the names and the EOS that every checkpoint got at first."""
    tokenbundle.pack(source, folder, eos="<|bos|>")
    edit_json(folder / "config.json", **OLD_NAMES)
    edit_json(folder / "tokenbundle.json", options=None, added_tokens=None)
    adopt_as_the_first_release_did(folder, "config.json")
    return folder


@pytest.fixture
def source(tmp_path):
    return write_source(tmp_path / "source", place=SFT)


@pytest.fixture
def bundle(source, tmp_path):
    tokenbundle.pack(source, tmp_path / "bundle")
    return tmp_path / "bundle"


def test_no_class_has_the_name_of_one_in_transformers():
    modules = (configuration_nanochat, modeling_nanochat)
    classes = {c for m in modules for c in vars(m).values() if inspect.isclass(c) and c.__module__ == m.__name__}
    assert len(classes) == 8
    assert [each for each in classes if hasattr(transformers, each.__name__)] == []


def test_answering_yes_to_the_trust_prompt_gives_our_class(bundle, monkeypatch):
    monkeypatch.setattr("builtins.input", lambda prompt: "y")
    model = AutoModelForCausalLM.from_pretrained(bundle)
    assert type(model).__name__ == "NanoChatGPTForCausalLM"


def test_a_saved_model_has_its_code_and_both_architectures(bundle, tmp_path):
    model = AutoModelForCausalLM.from_pretrained(bundle, trust_remote_code=True)
    model.save_pretrained(tmp_path / "saved")
    assert names_in(bundle) == names_in(tmp_path / "saved") == (ARCHITECTURES, AUTO_MAP)
    again = AutoModelForCausalLM.from_pretrained(tmp_path / "saved", trust_remote_code=True)
    assert torch.equal(again(random_ids(9)).logits, model(random_ids(9)).logits)
    tokenbundle.pack(bundle, tmp_path / "both", model=tmp_path / "saved")
    assert "the class `NanoChatGPTForCausalLM`" in (tmp_path / "both/README.md").read_text()


@pytest.mark.parametrize("out", ["first_release", "copy"])
def test_packing_the_first_releases_bundle_renames_its_classes(out, tmp_path):
    old, ids = first_release("model", tmp_path / "first_release"), random_ids(9)
    before = config_of(old)
    expected = AutoModelForCausalLM.from_pretrained(old, trust_remote_code=True, dtype=torch.float32)(ids).logits
    tokenbundle.pack(old, tmp_path / out)
    assert config_of(tmp_path / out) == before | {"architectures": ARCHITECTURES, "auto_map": AUTO_MAP}
    new = (tmp_path / out).rename(tmp_path / f"renamed_{out}")  # transformers 4 keeps a module for each folder's name.
    model = AutoModelForCausalLM.from_pretrained(new, trust_remote_code=True, dtype=torch.float32)
    assert type(model).__name__ == "NanoChatGPTForCausalLM"
    assert_close(model(ids).logits, expected)
    assert markers(new) == (BOS, BOS)


def test_a_checkpoint_is_packed_over_the_first_releases_bundle(tmp_path):
    old = first_release("model", tmp_path / "old")
    tokenbundle.pack(write_source(tmp_path / "source"), old)
    assert names_in(old) == (ARCHITECTURES, AUTO_MAP)


def test_an_older_chat_bundle_becomes_what_its_source_gives_today(source, bundle, tmp_path):
    old = older_bundle(source, tmp_path / "old")
    assert any("EOS is <|assistant_end|>" in note for note in tokenbundle.pack(old, old).notes)
    assert contents(old) == contents(bundle)
    assert tokenbundle.pack(old, old).replaced == ()


def test_an_edited_config_keeps_all_but_our_names(source, tmp_path):
    old = older_bundle(source, tmp_path / "old")
    edit_json(old / "config.json", mine=1, auto_map=OLD_NAMES["auto_map"] | {"AutoModel": "modeling_nanochat.Layout"})
    notes = tokenbundle.pack(old, old).notes
    assert names_in(old) == (ARCHITECTURES, AUTO_MAP | {"AutoModel": "modeling_nanochat.Layout"})
    assert config_of(old)["mine"] == 1 and "config.json" not in config_of(old, "tokenbundle.json")["generated"]
    assert any("Rewrote our keys architectures, auto_map" in note for note in notes)


@pytest.mark.parametrize(
    ("place", "eos"),
    [
        ("base_checkpoints/d3", BOS),
        (".", BOS),
        ("mid_checkpoints/d3", ASSISTANT_END),
        (SFT, ASSISTANT_END),
        ("chatrl_checkpoints/d3", ASSISTANT_END),
    ],
)
def test_the_stage_decides_eos(place, eos, tmp_path):
    notes = tokenbundle.pack(write_source(tmp_path / "source", place=place), tmp_path / "bundle").notes
    assert markers(tmp_path / "bundle") == (eos, BOS)
    assert any("pass --eos '<|assistant_end|>'" in note for note in notes) == (place == ".")
    for name in ("config.json", "generation_config.json"):
        config = config_of(tmp_path / "bundle", name)
        assert (config["eos_token_id"], config["pad_token_id"]) == ([ASSISTANT_END, BOS], BOS)


def test_markers_from_options_stay_and_reach_the_models_configs(source, tmp_path):
    folder, other = tmp_path / "bundle", CONTROL_IDS["<|output_end|>"]
    tokenbundle.pack(source, folder, eos="<|bos|>", pad="<|output_end|>")
    tokenbundle.pack(folder, folder)
    assert markers(folder) == (BOS, other)
    assert config_of(folder, "generation_config.json")["pad_token_id"] == other


def test_the_closer_of_another_template_is_a_stop_too(source, tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text(
        "{% for m in messages %}<|output_start|>{{ m.role }}:{{ m.content }}<|output_end|>{% endfor %}"
        "{% if add_generation_prompt %}<|output_start|>assistant:{% endif %}"
    )
    tokenbundle.pack(source, tmp_path / "bundle", chat_template=template)
    stops = config_of(tmp_path / "bundle", "generation_config.json")["eos_token_id"]
    assert stops == [ASSISTANT_END, BOS, CONTROL_IDS["<|output_end|>"]]


def test_an_eos_that_a_plain_call_adds_stays(source, tmp_path):
    tokenbundle.pack(source, tmp_path / "bundle", add_eos=True)
    assert AutoTokenizer.from_pretrained(tmp_path / "bundle", trust_remote_code=True)("a").input_ids == [BOS, 97, BOS]


@pytest.mark.parametrize("out", ["bundle", "copy"])
def test_an_eos_that_the_owner_has_set_stays(out, bundle, tmp_path):
    for name in ("tokenizer_config.json", "special_tokens_map.json"):
        edit_json(bundle / name, eos_token="<|bos|>")
    for origin in (bundle, tmp_path / out):
        tokenbundle.pack(origin, tmp_path / out)
        assert markers(tmp_path / out) == (BOS, BOS)
