"""Real trainers on packed rows: the loss is that of the conversations run one at a time."""

from pathlib import Path

import pytest
import torch
from corpus_files import CHATS, write_corpus
from manual import examples
from transformers import DataCollatorWithFlattening, LlamaConfig, LlamaForCausalLM, Trainer, TrainingArguments

import tokenbundle
from tokenbundle.remote.configuration_nanochat import NanoChatGPTConfig
from tokenbundle.remote.modeling_nanochat import NanoChatGPTForCausalLM

FROZEN = Path(__file__).parents[1] / "frozen/shards-v1/text"
SETTINGS = {"per_device_train_batch_size": 16, "max_steps": 1, "report_to": [], "use_cpu": True, "disable_tqdm": True}


@pytest.fixture(scope="module")
def shards(bundles, tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainers")
    corpus = write_corpus(folder / "chats.jsonl", CHATS[4:15], "messages")
    tokenbundle.encode(bundles["nanochat"], corpus, out=folder / "data", chat=True)
    return tokenbundle.Shards(folder / "data")


def tiny_model(name, vocab_size):
    """Its weights are large, so that what a token sees makes a clear difference."""
    torch.manual_seed(0)
    if name == "nanochat":
        parts = {"smear_channels": 8, "value_gate_channels": 8, "window_pattern": "SL", "short_window": 16}
        config = NanoChatGPTConfig(vocab_size=vocab_size, n_layer=2, n_head=2, n_kv_head=2, n_embd=16, **parts)
        model = NanoChatGPTForCausalLM(config)
    else:
        sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
        model = LlamaForCausalLM(LlamaConfig(vocab_size=vocab_size, attn_implementation=name, **sizes))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.7)
    return model


@torch.no_grad()
def loss_apart(model, shards):
    losses = []
    for index, document in enumerate(shards):
        ids = torch.tensor(document.tolist())
        each = torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
        losses += each[shards.mask(index)[1:].tolist()].tolist()
    return pytest.approx(sum(losses) / len(losses), rel=1e-5)


@pytest.mark.parametrize("name", ["sdpa", "eager", "nanochat"])
@pytest.mark.parametrize("has_collator", [True, False])
def test_trainer(shards, bundles, tmp_path, name, has_collator):
    model, dataset = tiny_model(name, shards.vocab_size), shards.dataset(200)
    expected, batch = loss_apart(model, shards), dataset.collate(list(dataset))
    assert model(**batch).loss.item() == expected
    assert model(batch["input_ids"], labels=batch["labels"]).loss.item() != expected
    given = {"data_collator": dataset.collate, "processing_class": tokenbundle.load(bundles["nanochat"])}
    arguments = TrainingArguments(tmp_path, save_strategy="no", **SETTINGS)
    trainer = Trainer(model, arguments, train_dataset=dataset, **(given if has_collator else {}))
    assert trainer.evaluate(dataset)["eval_loss"] == expected
    assert trainer.train().training_loss == expected


def test_a_collator_that_would_join_the_documents_is_stopped(shards, bundles, tmp_path):
    model, tokenizer = tiny_model("sdpa", shards.vocab_size), tokenbundle.load(bundles["nanochat"])
    arguments = TrainingArguments(tmp_path, **SETTINGS)
    with pytest.raises(tokenbundle.BundleError, match="pass data_collator=dataset.collate"):
        Trainer(model, arguments, train_dataset=shards.dataset(200), processing_class=tokenizer).train()


def test_flash_attention_gets_the_bounds_that_transformers_gives_it():
    dataset = tokenbundle.Shards(FROZEN).dataset(16)
    batch = dataset.collate(list(dataset))
    pieces = torch.tensor_split(batch["input_ids"].flatten(), (batch["position_ids"].flatten() == 0).nonzero()[1:, 0])
    theirs = DataCollatorWithFlattening(return_flash_attn_kwargs=True)([{"input_ids": ids.tolist()} for ids in pieces])
    for name in ("cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"):
        torch.testing.assert_close(batch[name], theirs[name])


@pytest.mark.trl
@pytest.mark.slow
@pytest.mark.parametrize("name", ["sdpa", "nanochat"])
def test_sft_trainer(shards, bundles, tmp_path, name):
    from trl import SFTConfig, SFTTrainer

    model, tokenizer = tiny_model(name, shards.vocab_size), tokenbundle.load(bundles["nanochat"])
    expected, rows = loss_apart(model, shards), shards.dataset(1100).for_trl()  # TRL's own limit is 1,024.
    config = SFTConfig(tmp_path, dataset_kwargs={"skip_prepare_dataset": True}, bf16=False, **SETTINGS)
    trainer = SFTTrainer(model, config, train_dataset=rows, eval_dataset=rows, processing_class=tokenizer)
    assert trainer.evaluate()["eval_loss"] == expected
    assert trainer.train().training_loss == expected


@pytest.mark.trl
@pytest.mark.slow
def test_the_manuals_examples_run(bundles, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bundle = bundles["nanochat"]
    tokenbundle.encode(bundle, write_corpus(tmp_path / "a.jsonl"), out="data")
    report = tokenbundle.encode(
        bundle, write_corpus(tmp_path / "b.jsonl", CHATS, "messages"), out="chat-data", chat=True
    )
    tokenizer = tokenbundle.load(bundle)
    names = {"model": tiny_model("sdpa", len(tokenizer)), "tokenizer": tokenizer, "SETTINGS": SETTINGS}
    for code in examples("shards.md", "python"):
        exec(code.replace("2048", "128").replace("0.01", "0.2").replace('("run"', '("run", **SETTINGS'), names)
    assert names["trainer"].state.global_step == 1 and names["dataset"].documents > report.documents
