import json
import math
import pickle
import re
import shlex
from pathlib import Path

import pytest
import resizing_cases as cases
import tiny_checkpoints
import torch
from resizing_cases import ids_of, logits, read
from safetensors.torch import load_file, save_file

import tokenbundle
from tokenbundle import BundleError
from tokenbundle.cli import main
from tokenbundle.resizing.corpus import split_corpus

quick = pytest.mark.usefixtures("without_readers")
MODELS = {
    "untied and padded, in shards": {"kind": "llama", "rows": 768, "shard_size": "30KB"},
    "tied, with as many positions as ids": {"kind": "gpt2"},
    "a bias, in bfloat16": {"kind": "phi"},
    "scaled embeddings": {"kind": "gemma"},
}
NAMES = [*MODELS, "nanochat"]


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    found = {name: cases.write_model(folder / options["kind"], **options) for name, options in MODELS.items()}
    tokenbundle.pack(tiny_checkpoints.write_source(folder / "run"), folder / "nanochat")
    return found | {"nanochat": folder / "nanochat"}


def tensors(folder):
    return {name: tensor for path in folder.glob("*.safetensors") for name, tensor in load_file(path).items()}


@quick
@pytest.mark.parametrize("name", NAMES)
def test_trim_keeps_the_logits_of_kept_tokens(name, models, english, tmp_path):
    keep = 267 if name == "nanochat" else 400
    report = tokenbundle.trim(models[name], english, keep=keep, out=tmp_path, measure=False)
    old_ids, ids = cases.old_ids(tmp_path), read(tmp_path)("in the")["input_ids"]
    expected = logits(models[name], [old_ids[i] for i in ids])[:, old_ids]
    torch.testing.assert_close(logits(tmp_path, ids)[:, :keep], expected)
    assert report.parameters == sum(tensor.numel() for tensor in tensors(tmp_path).values())
    before, after = cases.network(models[name]), cases.network(tmp_path)
    assert old_ids[after.config.bos_token_id] == before.config.bos_token_id
    if name != "nanochat":
        assert after.generation_config.eos_token_id == read(tmp_path).eos_token_id
        assert [old_ids[i] for i in after.generation_config.suppress_tokens] == [650]
        assert after.config.vocab_size == (512 if "padded" in name else 400)


@quick
@pytest.mark.parametrize("name", NAMES)
def test_tuning_changes_the_new_rows_alone_and_lowers_the_loss(name, models, tmp_path):
    corpus = cases.write_text(tmp_path / "a.txt", cases.greek(40))
    plain = tokenbundle.extend(models[name], corpus, add=80, out=tmp_path / "plain")
    tuned = tokenbundle.extend(models[name], corpus, add=80, out=tmp_path / "tuned", tune_minutes=60)
    size = plain.vocab_size_before
    ids = ids_of(read(models[name]), "The class is in the module")
    torch.testing.assert_close(logits(tmp_path / "tuned", ids)[:, :size], logits(models[name], ids)[:, :size])
    old, first, last = map(tensors, (models[name], tmp_path / "plain", tmp_path / "tuned"))
    for key, tensor in old.items():
        if first[key].shape == tensor.shape:
            assert torch.equal(last[key], tensor)
        else:
            assert torch.equal(last[key][:size], tensor[:size]) and last[key].dtype == tensor.dtype
            assert tensor.ndim == 1 or not torch.equal(last[key], first[key])
    assert tuned.held_out.bits_per_byte_after < plain.held_out.bits_per_byte_after
    assert tuned.parameters - tuned.parameters_before == sum(last[key].numel() - old[key].numel() for key in old) > 0


@quick
@pytest.mark.one_line
def test_the_report_has_the_bits_per_byte_that_transformers_gives(models, corpus, tmp_path):
    source = models["untied and padded, in shards"]
    figures = tokenbundle.extend(source, corpus, add=20, out=tmp_path).held_out
    texts = split_corpus([corpus.read_text("utf-8")]).held_out
    for folder, reported in ((source, figures.bits_per_byte_before), (tmp_path, figures.bits_per_byte_after)):
        model, tokenizer = cases.network(folder), read(folder)
        rows = [tokenizer(text, return_tensors="pt")["input_ids"] for text in texts]
        nats = sum(model(ids, labels=ids).loss.item() * (ids.shape[1] - 1) for ids in rows)
        assert reported == pytest.approx(nats / math.log(2) / len("".join(texts).encode()), rel=1e-4)


@quick
@pytest.mark.one_line
def test_the_card_names_the_base_and_keeps_its_licence(corpus, tmp_path):
    source = cases.write_model(tmp_path / "models--someone--small/snapshots/abc")
    (source / "README.md").write_text("---\nlicense: apache-2.0\n---\n# Small\nIt scores 99.\n")
    (source / "tf_model.h5").write_bytes(b"the old vocabulary's weights")
    report = tokenbundle.extend(source, corpus, add=5, out=tmp_path / "out", measure=False)
    tokenbundle.pack(tmp_path / "out", tmp_path / "again")
    for card in ((tmp_path / name / "README.md").read_text("utf-8") for name in ("out", "again")):
        assert "\nbase_model: someone/small\n" in card and "\nlicense: apache-2.0\n" in card
        assert "needed more training" in card and "scores 99" not in card
    assert report.needs_training and not (tmp_path / "out/tf_model.h5").exists()


@quick
@pytest.mark.one_line
def test_a_models_own_code_is_not_run_without_trust(corpus, tmp_path):
    source = cases.write_model(tmp_path / "source")
    (source / "modeling_mine.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\n")
    config = json.loads((source / "config.json").read_bytes())
    (source / "config.json").write_text(json.dumps(config | {"auto_map": {"AutoModelForCausalLM": "modeling_mine.M"}}))
    report = tokenbundle.extend(source, corpus, add=5, out=tmp_path / "out")
    assert report.held_out.bits_per_byte_after is None and "--trust-remote-code" in report.notes[0]
    with pytest.raises(BundleError, match="cannot be tuned"):
        tokenbundle.extend(source, corpus, add=5, out=tmp_path / "tuned", tune_minutes=1)
    assert not (tmp_path / "ran").exists()


@quick
@pytest.mark.one_line
def test_an_unknown_table_is_refused_by_name(corpus, tmp_path):
    source = cases.write_model(tmp_path / "source")
    save_file(tensors(source) | {"token_prior": torch.zeros(703)}, source / "new", {"format": "pt"})
    (source / "new").replace(source / "model.safetensors")
    with pytest.raises(BundleError, match="token_prior has a row for each id"):
        tokenbundle.trim(source, corpus, keep=400, out=tmp_path / "out")


@quick
@pytest.mark.one_line
def test_an_extended_nanochat_model_exports(corpus, tmp_path):
    tokenbundle.extend(tiny_checkpoints.write_source(tmp_path / "run"), corpus, add=70, out=tmp_path / "longer")
    tokenbundle.export(tmp_path / "longer", tmp_path / "exported")
    encoding, text = pickle.loads((tmp_path / "exported/tokenizer/tokenizer.pkl").read_bytes()), cases.greek(1, 5)[0]
    ids = encoding.encode_ordinary(text)
    assert max(ids) >= 270 and ids == ids_of(read(tmp_path / "longer"), text)
    assert encoding.encode_single_token("<|bos|>") == tiny_checkpoints.BOS
    tokenbundle.pack(tmp_path / "exported", tmp_path / "again")
    torch.testing.assert_close(logits(tmp_path / "again", ids), logits(tmp_path / "longer", ids))


@quick
@pytest.mark.slow
@pytest.mark.trl
def test_trl_tunes_the_results(models, corpus, tmp_path):
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    tokenbundle.extend(models["untied and padded, in shards"], corpus, add=90, out=tmp_path / "longer")
    tokenbundle.trim(tmp_path / "longer", corpus, keep=400, out=tmp_path / "shorter")
    chats = [[{"role": "user", "content": "?"}, {"role": "assistant", "content": text}] for text in cases.greek(2)]
    for folder in (tmp_path / "longer", tmp_path / "shorter"):
        options = SFTConfig(tmp_path / "runs", max_steps=2, bf16=False, report_to=[], save_strategy="no")
        data = Dataset.from_dict({"messages": chats})
        result = SFTTrainer(cases.network(folder), options, None, data, None, read(folder)).train()
        assert result.global_step == 2 and math.isfinite(result.training_loss)


@pytest.mark.slow
@pytest.mark.one_line
def test_the_manuals_commands(corpus, english, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    cases.write_model(tmp_path / "my-model")
    page = (Path(__file__).parents[2] / "docs/resizing.md").read_text("utf-8")
    smaller = {"hf://HuggingFaceTB/SmolLM2-135M-Instruct": "my-model", "russian.txt": corpus, "english.txt": english}
    smaller |= {"2000": "50", "16000": "690"}
    for line in re.findall(r"(?m)^tokenbundle ((?:extend|trim) .*)", page):
        assert main([str(smaller.get(word, word)) for word in shlex.split(line)]) == 0
    printed = capsys.readouterr().out
    assert "703 -> 753" in printed and "703 -> 690" in printed and "bits per byte" in printed
    assert not list(tmp_path.rglob("*.py"))


@pytest.mark.long
@pytest.mark.parametrize("kind", ["nanochat", "spiece_folder", "llama", "ranks", "gpt2", "curriculum", "model", "run"])
def test_the_results_verify_and_upload(kind, bpe_sources, models, corpus, tmp_path):
    source = (bpe_sources | {"model": models["untied and padded, in shards"], "run": models["nanochat"]})[kind]
    longer = tokenbundle.extend(source, corpus, add=90, out=tmp_path / "longer")
    shorter = tokenbundle.trim(tmp_path / "longer", corpus, keep=330, out=tmp_path / "shorter")
    assert (longer.verified.findings, shorter.verified.findings) == ([], [])
    assert tokenbundle.upload(tmp_path / "shorter", "someone/shorter", rehearse=True).ok


@quick
@pytest.mark.one_line
def test_the_id_map_keeps_its_format(tmp_path):
    """Of the five merged tokens, the corpus needs `the`, which passes through `th`."""
    corpus = cases.write_text(tmp_path / "a.txt", ["the\n"])
    source = tiny_checkpoints.write_source(tmp_path / "run")
    tokenbundle.trim(source, corpus, keep=267, out=tmp_path / "out", tokenizer_only=True)
    frozen = Path(__file__).parents[1] / "frozen/id-map-v1/id_map.json"
    assert (tmp_path / "out/id_map.json").read_bytes() == frozen.read_bytes()
