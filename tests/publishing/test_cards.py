"""A card is that of the thing published, and its one example does the model's job."""

import re

import pytest
import transformers
import yaml
from folders import edit_json, write_files
from tiny_checkpoints import write_source
from tiny_models import SIZES, TEMPLATE, llama, write_adapter, write_embedder, write_llama, write_llava, write_tokenizer

from tokenbundle import BundleError, pack, upload
from tokenbundle.packing.card_examples import examples_in

TURNS = TEMPLATE.replace("{% endfor %}", "{% endfor %}{% if add_generation_prompt %}[CLS]assistant {% endif %}")


def card_of(source, out, **options):
    pack(source, out, **options)
    _, metadata, text = (out / "README.md").read_text("utf-8").split("---\n", 2)
    return yaml.safe_load(metadata), text


def chat_model(folder, *, eos_token="[SEP]"):
    llama().save_pretrained(folder)
    return write_tokenizer(folder, chat_template=TURNS, eos_token=eos_token)


def bert(head):
    def write(folder):
        getattr(transformers, f"Bert{head}")(transformers.BertConfig(vocab_size=600, **SIZES)).save_pretrained(folder)
        return write_tokenizer(folder, mask_token="[MASK]")

    return write


def t5(folder):
    config = transformers.T5Config(vocab_size=600, d_model=8, d_ff=8, d_kv=8, num_layers=1, num_heads=1)
    config.decoder_start_token_id, config.eos_token_id = 0, None
    transformers.T5ForConditionalGeneration(config).save_pretrained(folder)
    return write_tokenizer(folder)


@pytest.mark.parametrize(
    ("write", "task", "library", "noun"),
    [
        (chat_model, "text-generation", "transformers", "chat model"),
        (lambda folder: chat_model(folder, eos_token="[MASK]"), "text-generation", "transformers", "base language"),
        (write_llama, "text-generation", "transformers", "base language model"),
        (bert("ForSequenceClassification"), "text-classification", "transformers", "text classifier"),
        (bert("ForTokenClassification"), "token-classification", "transformers", "token classifier"),
        (bert("ForMaskedLM"), "fill-mask", "transformers", "masked language model"),
        (bert("ForQuestionAnswering"), "question-answering", "transformers", "question-answering model"),
        (bert("Model"), "feature-extraction", "transformers", "text encoder"),
        (t5, None, "transformers", "text-to-text model"),
        (lambda to: write_adapter(to, write_llama(to.parent / "base")), "text-generation", "peft", "base language"),
        pytest.param(
            lambda folder: write_embedder(folder, folder.parent),
            *("sentence-similarity", "sentence-transformers", "sentence embedding model"),
            marks=[pytest.mark.slow, pytest.mark.one_line],
        ),
        (lambda folder: write_llava(folder, folder.parent), "image-text-to-text", "transformers", "vision-language"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_each_kind_of_model_has_its_task_and_one_example_that_runs(write, task, library, noun, tmp_path, capsys):
    metadata, text = card_of(write(tmp_path / "source"), tmp_path / "out")
    assert (metadata.get("pipeline_tag"), metadata["library_name"]) == (task, library) and f"\nA {noun}" in text
    assert not re.search("trust_remote_code|## Chat|nanochat", text) and text.count("```python") == 1
    capsys.readouterr()
    _, (example,) = examples_in(text)
    exec(example, {"repo": str(tmp_path / "out")})
    assert capsys.readouterr().out


def test_a_tokenizer_alone_asks_for_trust_only_if_it_has_code(tmp_path):
    source = write_tokenizer(tmp_path / "source")
    assert "trust_remote_code" not in card_of(source, tmp_path / "stock")[1]
    assert "from_pretrained(repo, trust_remote_code=True)" in card_of(source, tmp_path / "ours", code=True)[1]


def test_a_base_checkpoint_has_no_chat_and_no_raw_keys(tmp_path):
    meta = {"loop_state": {"total_training_time": 9000.5, "smooth_train_loss": 3.0}, "metrics": {"mmlu_acc": 0.25}}
    _, text = card_of(write_source(tmp_path / "run", meta=meta), tmp_path / "out")
    assert "| Training time | 2.5 hours |" in text and "| MMLU accuracy | 0.25 |" in text
    assert not re.search("## Chat|chat model|apply_chat|total_training_time|smooth", text)


def test_the_base_and_the_licence(tmp_path):
    source = write_files(write_llama(tmp_path / "source"), {"LICENSE": b"\n  Apache License\n  Version 2.0, January"})
    edit_json(source / "config.json", _name_or_path="someone/base")
    metadata, text = card_of(source, tmp_path / "out")
    assert (metadata["base_model"], metadata["license"]) == ("someone/base", "apache-2.0") and "`someone/base`" in text
    pack(source, tmp_path / "out", base_model="other/base", license="mit")
    metadata, _ = card_of(source, tmp_path / "out")
    assert (metadata["base_model"], metadata["license"]) == ("other/base", "mit")
    with pytest.raises(BundleError, match="not a repo's id"):
        pack(source, tmp_path / "out", base_model="a/b\nlicense: x")


@pytest.mark.slow
@pytest.mark.one_line
def test_an_upload_runs_the_example_and_prints_a_few_lines(run, tmp_path):
    source = write_files(chat_model(tmp_path / "source"), {"notes.txt": b"", "trainer_state.json": b"{}"})
    for name in ("config.json", "generation_config.json"):
        edit_json(source / name, eos_token_id=3)
    status, printed, _ = run("upload", source, "me/chat", "--rehearse")
    assert status == 0 and len(printed.splitlines()) == 4 and max(map(len, printed.splitlines())) < 100
    assert printed.startswith("Packed a tokenizer of 600 ids and its model.") and "notes.txt" not in printed

    short = transformers.GPT2Config(vocab_size=600, n_positions=32, n_embd=8, n_layer=1, n_head=1)
    short.bos_token_id, short.eos_token_id = None, 3
    transformers.GPT2LMHeadModel(short).save_pretrained(source)  # Its context is too short for the example.
    report = upload(source, "me/chat", rehearse=True)
    assert report.ok and any("example in the model card fails" in each.problem for each in report.before.findings)
