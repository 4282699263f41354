import dataclasses
import json
import runpy

import pytest

from tokenbundle.examples import encode_prompt, encode_record, load_examples, make_batch
from tokenbundle.remote.tokenization_curriculum import CurriculumTokenizer
from tokenbundle.remote.tokenization_dendro_omni import DendroByteTokenizer
from tokenbundle.remote.tokenization_nanochat import NanoChatTokenizer
from tokenbundle.remote.tokenization_spiece import SPieceHFTokenizer, SPieceTokenizer


def record(prompt="A=", answer="B", **changes):
    return {"id": "r1", "group_id": "g", "prompt": prompt, "answer": answer, "text": prompt + answer, **changes}


def test_a_record_becomes_inputs_and_targets():
    example = encode_record(record())
    assert example.record() == {
        "id": "r1",
        "group_id": "g",
        "input_ids": [1, 36, 32, 37],
        "target_ids": [36, 32, 37, 2],
    }
    assert (encode_prompt(""), encode_prompt("A")) == ([1], [1, 36])
    with pytest.raises(dataclasses.FrozenInstanceError):
        example.id = "other"


def test_nothing_is_truncated():
    assert len(encode_record(record("A" * 29)).input_ids) == 31
    with pytest.raises(ValueError, match="'r1' needs 33 .* 32"):
        encode_record(record("A" * 30))
    with pytest.raises(ValueError, match="needs 4 .* 3"):
        encode_prompt("abc", context_length=3)
    with pytest.raises(ValueError, match="'r1' needs 5"):
        make_batch([encode_record(record())], context_length=4)


@pytest.mark.parametrize("bad", [record(""), record(answer=""), record(text="other"), record(group_id=None), []])
def test_a_malformed_record_is_refused(bad):
    with pytest.raises(ValueError, match="record"):
        encode_record(bad)


def test_a_batch_is_padded_on_the_right():
    batch = make_batch([encode_record(record()), encode_record(record("A", id="r2"))])
    assert batch.pop("ids") == ["r1", "r2"]
    assert {key: tensor.tolist() for key, tensor in batch.items()} == {
        "input_ids": [[1, 36, 32, 37], [1, 36, 37, 0]],
        "target_ids": [[36, 32, 37, 2], [36, 37, 2, 0]],
        "lengths": [4, 3],
        "loss_mask": [[True] * 4, [True] * 3 + [False]],
    }


def test_a_batch_of_anything_else_is_refused():
    good = encode_record(record())
    with pytest.raises(ValueError, match="empty"):
        make_batch([])
    for inputs, targets in [((1, 36), (37, 2)), ((36,), (2,)), ((1, 0), (0, 2)), ((1, 98), (98, 2)), ((), ())]:
        with pytest.raises(ValueError, match="moved one place"):
            make_batch([dataclasses.replace(good, input_ids=inputs, target_ids=targets)])


def test_any_family_with_bos_and_eos(sources):
    spiece = sources["spiece"]
    for tokenizer in (NanoChatTokenizer(sources["nanochat"]), SPieceHFTokenizer(spiece), SPieceTokenizer(spiece)):
        examples = [encode_record(record(prompt), tokenizer) for prompt in ("A", "<|bos|></s>")]
        batch = make_batch(examples, tokenizer=tokenizer)
        assert batch["loss_mask"].sum(1).tolist() == [len(example.target_ids) for example in examples]
        assert tokenizer.decode(batch["target_ids"][1], skip_special_tokens=True) == "<|bos|></s>B"
    with pytest.raises(ValueError, match="no BOS"):
        encode_prompt("a", CurriculumTokenizer.from_pretrained(sources["curriculum"]))


def test_json_lines_as_people_save_them(tmp_path):
    records, tokenizer = [record("a\u2028\x85b"), record()], DendroByteTokenizer()
    lines = [json.dumps(each, ensure_ascii=False) for each in records]
    (tmp_path / "ood.jsonl").write_bytes(("\ufeff" + "\r\n\r\n".join(lines)).encode())
    assert load_examples(tmp_path, split="ood", tokenizer=tokenizer) == [encode_record(r, tokenizer) for r in records]
    with pytest.raises(ValueError, match="ood.jsonl line 1: .*position 1"):
        load_examples(tmp_path, split="ood")
    (tmp_path / "train.jsonl").write_text(f"{lines[1]}\n\n{{")
    with pytest.raises(ValueError, match="train.jsonl line 3"):
        load_examples(tmp_path)
    with pytest.raises(ValueError, match="'dev'"):
        load_examples(tmp_path, split="dev")


def test_the_training_example_lowers_its_loss(pytestconfig):
    losses = runpy.run_path(str(pytestconfig.rootpath / "examples/train_characters.py"))["train"]()
    assert losses[0] > 4 and losses[-1] < 1.5
