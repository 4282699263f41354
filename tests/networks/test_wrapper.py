"""What readers get from `AutoModelForCausalLM`, compared with the user's module."""

import copy
import shutil
from pathlib import Path

import pytest
import stand_ins
import torch
from safetensors.torch import load_file, save_file
from torch.nn import functional
from torch.testing import assert_close
from transformers import AutoTokenizer, pipeline

import tokenbundle
from tokenbundle.models import shards

ROWS = [[5, 9, 200, 31, 7, 7, 64], [88], [1, 0, 300, 2]]
PAD = 9999  # The network has no such row.


def padded(rows, side):
    width = max(map(len, rows))
    mask = torch.tensor([[1] * len(row) + [0] * (width - len(row)) for row in rows])
    mask = mask.flip(1) if side == "left" else mask
    ids = torch.full_like(mask, PAD).masked_scatter(mask.bool(), torch.tensor([i for row in rows for i in row]))
    return {"input_ids": ids, "attention_mask": mask}


@pytest.mark.parametrize(
    ("name", "calling"),
    [("GPT", "targets"), ("Plain", "all"), ("LastOnly", "last"), ("AmongOthers", "all"), ("Named", "all")],
)
def test_padded_batches_give_the_originals_logits_loss_and_text(run, name, calling):
    run.train(name, prefix="_orig_mod.").pack()
    assert run.config()["calling"] == calling
    model, expected = run.load(), [run.logits(row) for row in ROWS]
    targets = torch.tensor([i for row in ROWS for i in row[1:]])
    loss = functional.cross_entropy(torch.cat([each[:-1] for each in expected]), targets)
    texts = [run.greedy(row, 20) for row in ROWS]  # past the limit of 12
    assert len({i for text in texts for i in text}) > 5
    for side in ("left", "right"):
        batch = padded(ROWS, side)
        output = model(**batch, labels=batch["input_ids"])
        assert_close(output.logits[batch["attention_mask"].bool()], torch.cat(expected))
        assert_close(output.loss, loss)
        assert model.generate(**batch, max_new_tokens=20, eos_token_id=None)[:, -20:].tolist() == texts
    assert_close(model(torch.tensor([ROWS[1]])).logits[0], expected[1])


def test_a_trained_model_saves_with_its_code_and_ties(run, tmp_path):
    run.train().pack()
    model, ids = run.load().train(), torch.tensor(ROWS[:1])
    assert not torch.equal(model(ids).logits, model(ids).logits)  # Dropout is on.
    model(ids, labels=ids).loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    tuned = model.eval()(ids).logits
    assert not torch.allclose(tuned[0], run.logits(ROWS[0]))

    shutil.rmtree(run.out)
    copy.deepcopy(model).save_pretrained(tmp_path / "tuned", max_shard_size="10KB")
    assert (tmp_path / "tuned/model_code/model.py").read_bytes() == (tmp_path / "model.py").read_bytes()
    again = run.load(tmp_path / "tuned")
    assert torch.equal(again(ids).logits, tuned)
    assert again.network.wte.weight is again.network.lm_head.weight is again.get_input_embeddings().weight


def test_what_the_network_cannot_do_is_an_error(run):
    run.train().pack()
    model, ids = run.load(), torch.tensor(ROWS[:1])
    for message, inputs in {
        "at most 12": {"input_ids": ids.repeat(1, 2)},
        "several texts": {"input_ids": ids, "position_ids": torch.tensor([[0, 1, 2, 0, 1, 2, 3]])},
        "output_hidden_states": {"input_ids": ids, "output_hidden_states": True},
        "shape of input_ids": {"input_ids": ids, "attention_mask": torch.ones(1, 1, 7, 7)},
    }.items():
        with pytest.raises(ValueError, match=message):
            model(**inputs)
    with pytest.raises(NotImplementedError):
        model.resize_token_embeddings(400)
    with pytest.raises(ValueError, match="variant"):
        run.load(variant="fp16")

    tensors = {name: tensor.clone() for name, tensor in load_file(run.out / "model.safetensors").items()}
    del tensors["network.qkv.bias"]
    save_file(tensors, run.out / "model.safetensors")
    with pytest.raises(RuntimeError, match=r"qkv\.bias"):
        run.load()


def test_dtypes_shards_beams_and_pipelines(run, monkeypatch):
    monkeypatch.setattr(shards, "MAX_SHARD_BYTES", 5000)
    run.train().pack(dtype="float16")
    stored = shards.read_shards(run.out)
    assert "network.lm_head.weight" not in stored and not (run.out / "model.safetensors").exists()
    assert stored["network.wte.weight"].dtype == torch.float16 and stored["network.steps"] == 70001

    half = run.load(dtype=torch.bfloat16, device_map="cpu")
    assert half.dtype == half(torch.tensor(ROWS[:1])).logits.dtype == torch.bfloat16
    assert half.network.wte.weight is half.network.lm_head.weight and half.network.wave.dtype == torch.float32

    for parameter in run.network.parameters():
        parameter.data = parameter.data.half().float()
    assert_close(run.load()(torch.tensor(ROWS[:1])).logits[0], run.logits(ROWS[0]))
    assert run.load().generate(**padded(ROWS, "left"), num_beams=2, max_new_tokens=3).shape == (3, 10)
    ids = AutoTokenizer.from_pretrained(run.out, trust_remote_code=True)("ab")["input_ids"]
    generator = pipeline("text-generation", str(run.out), trust_remote_code=True)
    (output,) = generator("ab", max_new_tokens=4, do_sample=False, return_tensors=True, add_special_tokens=True)
    assert output["generated_token_ids"] == ids + run.greedy(ids, 4)


@pytest.mark.slow
@pytest.mark.one_line
@pytest.mark.parametrize("rows", [16, 37])
def test_a_limit_that_is_not_stated_is_found_by_trial(run, rows):
    run.train("Unstated", network=stand_ins.Unstated(320, rows)).pack(settings={"rows": str(rows)})
    assert run.config()["max_input_length"] == rows


@pytest.mark.slow
def test_a_recurrent_network_has_no_limit(run):
    run.train("Recurrent", network=stand_ins.Recurrent(320)).pack()
    ids = torch.arange(300)[None]
    assert run.config()["max_input_length"] is None
    assert_close(run.load()(ids).logits, run.network(ids)[0])


@pytest.mark.slow
@pytest.mark.one_line
def test_the_frozen_bundle_works_with_its_own_wrapper_and_todays(run, tmp_path):
    """Its network predicts that id i is followed by id i + 2, modulo 5. Its tokenizer's code is no release's."""
    shutil.unpack_archive(Path(__file__).parents[1] / "frozen/network-v1/successor.zip", tmp_path / "frozen_network")
    tokenbundle.pack(tmp_path / "frozen_network", run.out, trust_remote_code=True)
    for folder in (tmp_path / "frozen_network", run.out):
        assert run.load(folder).generate(torch.tensor([[0]]), max_new_tokens=4).tolist() == [[0, 2, 4, 1, 3]]
