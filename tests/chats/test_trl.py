"""TRL's assistant-only loss, on an untagged template that it does not know."""

import pytest
from chat_cases import CHATML, PLAIN, TAGGED_CHATML, assistant, user
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig, LlamaForCausalLM

import tokenbundle

pytestmark = [pytest.mark.trl, pytest.mark.slow]
CHATS = [PLAIN, [user("Hello!"), assistant("Hello!")], [user("2+2?"), assistant("\n4")]]


def trainer_of(model, tokenizer, folder, **options):
    from datasets import Dataset
    from trl import SFTConfig, SFTTrainer

    options |= {"assistant_only_loss": True, "max_steps": 2, "bf16": False, "report_to": [], "save_strategy": "no"}
    data = Dataset.from_dict({"messages": CHATS})
    return SFTTrainer(model, SFTConfig(folder, per_device_train_batch_size=3, **options), None, data, None, tokenizer)


def labels_of(trainer):
    return trainer.data_collator(list(trainer.train_dataset))["labels"].tolist()


def check_training(model, ours, stock, folder, **options):
    stock.chat_template = TAGGED_CHATML
    trainer = trainer_of(model, ours, folder, **options)
    assert labels_of(trainer) == labels_of(trainer_of(model, stock, folder))
    assert trainer.train().global_step == 2
    trainer.save_model(folder / "tuned")
    saved = AutoTokenizer.from_pretrained(folder / "tuned", trust_remote_code=False)
    for chat in CHATS:
        right = stock.apply_chat_template(chat, chat_template=CHATML, tokenize=False)
        assert saved.apply_chat_template(chat, tokenize=False) == right


@pytest.mark.parametrize("name", ["merges", "dendro", "stock"])
def test_a_tiny_model(chat_bundles, tmp_path, name):
    stock = AutoTokenizer.from_pretrained(chat_bundles[name], trust_remote_code=False)
    ours = AutoTokenizer.from_pretrained(chat_bundles[name], trust_remote_code=True)
    if name == "stock":
        ours = tokenbundle.load(chat_bundles[name])
        ours.eos_token = stock.eos_token = "<|im_end|>"
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    check_training(
        LlamaForCausalLM(LlamaConfig(vocab_size=len(ours), **sizes)), ours, stock, tmp_path, dataset_num_proc=2
    )


@pytest.mark.hub
def test_smollm2(chatml_file, tmp_path):
    source, bundle = "hf://HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path / "b"
    tokenbundle.pack(source, bundle, chat_template=chatml_file, code=True)
    ours, stock = (AutoTokenizer.from_pretrained(bundle, trust_remote_code=trust) for trust in (True, False))
    check_training(AutoModelForCausalLM.from_pretrained(bundle, dtype="float32"), ours, stock, tmp_path)
