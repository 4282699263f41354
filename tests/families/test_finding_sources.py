"""Which file of a folder is the source, and which kind of file it is."""

import base64
import importlib.resources
import json
import shutil

import pytest
import transformers
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import AutoTokenizer
from transformers.convert_slow_tokenizer import TikTokenConverter
from vocabularies import (
    GPT2_PATTERN,
    NANOCHAT_PATTERN,
    OTHER,
    byte_level,
    encoding_of,
    trained_ranks,
    wordpiece,
    write_ranks,
    write_saved,
)

from tokenbundle import BundleError, load, pack

TEXTS = ["Hello world", "He's 1234 2025", OTHER]


def write_mistral_tekken(folder):
    folder.mkdir()
    ranks = sorted(trained_ranks().items(), key=lambda item: item[1])
    vocab = [{"rank": i, "token_bytes": base64.b64encode(token).decode(), "token_str": None} for token, i in ranks]
    config = {"pattern": NANOCHAT_PATTERN, "default_vocab_size": 930, "default_num_special_tokens": 30}
    config |= {"num_vocab_tokens": 900, "version": "v3"}
    (folder / "tekken.json").write_text(json.dumps({"config": config, "vocab": vocab}))
    return folder


@pytest.mark.one_line
def test_tekken_wins_over_a_tokenizer_json_with_another_pattern(tmp_path):
    from mistral_common.tokens.tokenizers.tekken import Tekkenizer

    folder = write_mistral_tekken(tmp_path / "source")
    converted = TikTokenConverter(str(write_ranks(tmp_path / "ranks", trained_ranks())), GPT2_PATTERN).tokenizer()
    model = json.loads(converted.to_str())["model"]
    vocab = {name: i + 30 for name, i in model["vocab"].items()}
    library = Tokenizer(models.BPE(vocab, list(map(tuple, model["merges"]))))
    library.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    write_saved(folder, library, added_tokens_decoder={"25": {"content": "<|plan|>", "special": True}})

    report, theirs = pack(folder, tmp_path / "out"), Tekkenizer.from_file(folder / "tekken.json")
    ours = AutoTokenizer.from_pretrained(report.out, trust_remote_code=True)
    assert ours(TEXTS)["input_ids"] == [theirs.encode(text, bos=True, eos=False) for text in TEXTS]
    assert ours.encode("<|plan|>") == [1, 25]
    assert any(note.startswith("Warning: tokenizer.json gives other ids than tekken.json") for note in report.notes)


@pytest.mark.slow
@pytest.mark.one_line
@pytest.mark.parametrize("kind", ["tekken", pytest.param("sentencepiece", marks=pytest.mark.slow)])
@pytest.mark.parametrize("mode", ["test", "finetuning"])
def test_mistral_commons_class_is_a_source(kind, mode, tmp_path):
    file = write_mistral_tekken(tmp_path / "source") / "tekken.json" if kind == "tekken" else mistral_v3()
    source = transformers.MistralCommonBackend(file, mode=mode)
    report, texts = pack(source, tmp_path / "out"), [*TEXTS, "a[INST]b"]
    ours = AutoTokenizer.from_pretrained(report.out, trust_remote_code=True)
    assert ours(texts)["input_ids"] == source(texts)["input_ids"] and ours.encode("a")[0] == 1


def mistral_v3():
    return importlib.resources.files("mistral_common") / "data/mistral_instruct_tokenizer_240323.model.v3"


@pytest.mark.slow
@pytest.mark.one_line
def test_a_control_piece_that_a_llama_config_renames(tmp_path):
    (folder := tmp_path / "source").mkdir()
    shutil.copyfile(mistral_v3(), folder / "tokenizer.model")
    added = {"20": {"content": "<|im_start|>", "special": True}}
    config = {"tokenizer_class": "LlamaTokenizer", "add_bos_token": True, "added_tokens_decoder": added}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    pack(folder, tmp_path / "out")
    ours = AutoTokenizer.from_pretrained(tmp_path / "out", trust_remote_code=True)
    assert ours(TEXTS)["input_ids"] == SentencePieceProcessor(str(mistral_v3()), add_bos=True).encode(TEXTS)
    assert (ours.encode("<|im_start|>"), len(ours)) == ([1, 20], 32768)


@pytest.mark.parametrize("name", ["tokenizer.json", "tekken.json", "vocab.json", "merges.txt", "tokenizer.pkl"])
def test_a_rank_file_may_have_any_name(name, tmp_path):
    file = write_ranks(tmp_path / name, trained_ranks())
    assert load(file, pattern="nanochat")(TEXTS)["input_ids"] == encoding_of(trained_ranks()).encode_batch(TEXTS)


def test_a_trainers_output_folder_names_its_latest_checkpoint(tmp_path):
    for step in (2, 10):
        (tmp_path / f"run/checkpoint-{step}").mkdir(parents=True)
        (tmp_path / f"run/checkpoint-{step}/model.safetensors").touch()
    with pytest.raises(BundleError, match=r"name its tokenizer, and pass --model .*checkpoint-10\.$"):
        load(tmp_path / "run")
    write_saved(tmp_path / "run/checkpoint-2", byte_level())
    with pytest.raises(BundleError, match=r"name .*run/checkpoint-2\.$"):
        load(tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize("make", [byte_level, wordpiece])
def test_a_bare_tokenizer_gives_the_same_inputs_on_transformers_4_and_5(make, tmp_path):
    pack(make(), tmp_path / "out")
    for trust in (False, True):
        reader = AutoTokenizer.from_pretrained(tmp_path / "out", trust_remote_code=trust)
        assert list(reader("a")) == ["input_ids", "attention_mask"]
