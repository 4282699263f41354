"""Checkpoints and code as people have them, and what `pack` makes of them or says about them."""

import argparse
import json
import shutil

import pytest
import stand_ins
import torch
from safetensors.torch import save_model
from tiny_checkpoints import ASSISTANT_END, BOS, write_source
from torch.testing import assert_close
from transformers import AutoTokenizer

import tokenbundle
from tokenbundle import BundleError
from tokenbundle.cli import main

pytestmark = pytest.mark.one_line
IDS = [3, 100, 41, 8]


def assert_original(run, folder=None):
    assert_close(run.load(folder)(torch.tensor([IDS])).logits[0], run.logits(IDS))


def files_in(folder):
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_settings_from_the_command_line_get_their_types_and_are_kept(run, capsys):
    run.train("build", network=stand_ins.build(vocab_size=320, n_head=4, bias=False))
    save_model(run.network, checkpoint := run.folder / "weights.safetensors")  # It drops one of the tied names.
    command = ["pack", "character", str(run.out), "--model", str(checkpoint), "--model-code", run.named["model_code"]]
    assert main([*command, "--set", "vocab_size=320", "--set", "n_head=4", "--set", "bias=False"]) == 0
    assert "model_code/, unchanged: model.py" in capsys.readouterr().out
    assert_original(run)
    before = files_in(run.out)
    assert main(command) == 0 and "Kept --set" in capsys.readouterr().out
    assert files_in(run.out)["config.json"] == before["config.json"]
    card = before["README.md"].decode()
    assert "no key-value cache" in card and "at most 16 tokens" in card and "`model_code/model.py:build`" in card


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["module._orig_mod.", "model."])
def test_the_prefixes_of_wrappers_go(run, prefix):
    state = {prefix + name: tensor for name, tensor in run.train().network.state_dict().items()}
    torch.save({"state_dict": state, "epoch": 3}, run.checkpoint)
    run.pack(model_code=stand_ins.build, settings={"vocab_size": 320, "n_head": 4, "block_size": 12})
    assert_original(run)


@pytest.mark.slow
def test_a_module_around_the_trained_one_takes_its_checkpoint(run):
    (run.folder / "outer.py").write_text(
        "import json, torch\nfrom model import build\n\n"
        "class Outer(torch.nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.inner = build(**json.load(open('sizes.json')))\n"
        "    def forward(self, ids):\n"
        "        return self.inner(ids, ids)[0]\n"
    )
    (run.folder / "sizes.json").write_text(json.dumps(vars(run.train().network.config)))
    (run.folder / "train.py").write_text("SECRET = 1")
    code = f"{run.folder / 'outer.py'}:Outer"
    with pytest.raises(BundleError, match=r"outer.py line 7.*sizes.json.*--include"):
        run.pack(model_code=code)
    with pytest.raises(BundleError, match="a pickle can run code"):
        run.pack(model_code=code, include=["sizes.json", "ckpt.pt"])
    run.pack(model_code=code, include="sizes.json")
    assert sorted(files_in(run.out / "model_code")) == ["model.py", "outer.py", "sizes.json"]
    assert_original(run)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("Encoder", {}, "depend on later ids"),
        ("Noisy", {}, "other logits at each call"),
        ("GPT", {"settings": {"n_head": 2}}, "trained with n_head=4, and .* builds it with 2"),
        ("GPT", {"settings": {"n_embd": 32}}, r"wte.weight \(\[320, 16\] saved, \[320, 32\] built"),
        ("GPT", {"settings": {"bias": "false"}}, "the network lacks qkv.bias"),
        ("GPT", {"settings": {"depth": 3}}, "unexpected keyword argument 'depth'"),
        ("GPT", {"source": "nanochat"}, "gives 320 logits, and the tokenizer has"),
        ("GPT", {"model": None}, "needs the weights"),
        ("GPT", {"model_code": "model.py"}, "takes FILE.py:NAME"),
        ("GPT", {"model_code": None}, "needs --model-code"),
        ("GPT", {"step": 3}, "do not go with --model-code"),
        ("GPT", {"tokenizer_only": True}, "contradict"),
    ],
)
def test_what_would_be_wrong_is_refused(run, sources, name, options, message):
    with pytest.raises(BundleError, match=message):
        run.train(name).pack(**options | {"source": sources[options.get("source", "character")]})
    assert not run.out.exists()


@pytest.mark.slow
def test_a_builder_that_forgets_a_recorded_setting_is_refused(run):
    (run.folder / "make.py").write_text("import model\ndef make(): return model.build(vocab_size=320, block_size=12)")
    with pytest.raises(BundleError, match="trained with n_head=4"):
        run.train().pack(model_code=f"{run.folder / 'make.py'}:make")


@pytest.mark.slow
def test_unusable_checkpoints_are_refused(run):
    state = run.train().network.state_dict()
    for message, content in {
        r"argparse.Namespace.*could run code": {"model": state, "args": argparse.Namespace()},
        r"several state dicts \(ema, net\)": {"ema": state, "net": state},
        "ties wte.weight to lm_head.weight": state | {"lm_head.weight": torch.zeros(320, 16)},
        "gives NaN": state | {"qkv.bias": torch.full([48], torch.nan)},
    }.items():
        torch.save(content, run.checkpoint)
        with pytest.raises(BundleError, match=message):
            run.pack(settings={"vocab_size": 320, "block_size": 12})


def test_repacking_keeps_the_model_and_new_weights_need_replace(run, tmp_path):
    run.train().pack()
    before = files_in(run.out)
    tokenbundle.pack(run.out, run.out)
    tokenbundle.pack(run.out, tmp_path / "copy")
    tokenbundle.pack("character", run.out)
    assert files_in(run.out) == files_in(tmp_path / "copy") == before

    run.train(seed=1)
    with pytest.raises(BundleError, match="these weights would be lost"):
        run.pack()
    assert files_in(run.out) == before
    with (run.folder / "model.py").open("a") as file:
        file.write("# edited\n")
    run.pack(replace=True)
    assert (run.out / "model_code/model.py").read_text().endswith("# edited\n")
    assert_original(run)


@pytest.mark.slow
def test_a_readers_save_can_be_packed(run, tmp_path):
    run.train().pack()
    run.load().save_pretrained(tmp_path / "saved")
    AutoTokenizer.from_pretrained(run.out, trust_remote_code=True).save_pretrained(tmp_path / "saved")
    tokenbundle.pack(tmp_path / "saved", tmp_path / "again")
    assert_original(run, tmp_path / "again")
    shutil.rmtree(tmp_path / "saved/model_code")
    with pytest.raises(BundleError, match=r"needs model_code/model\.py"):
        tokenbundle.pack("character", tmp_path / "third", model=tmp_path / "saved")


def test_a_nanochat_fork_is_pointed_here_and_then_chats(run, tmp_path):
    write_source(home := tmp_path / "home", place="chatsft_checkpoints/d3")
    (run.checkpoint,) = home.rglob("model_*.pt")
    torch.save(torch.load(run.checkpoint) | {"extra_gain": torch.ones(1)}, run.checkpoint)
    with pytest.raises(BundleError, match=r"extra_gain.*--model-code nanochat/gpt\.py:GPT"):
        tokenbundle.pack(home, run.out)

    sizes = {"vocab_size": len(tokenbundle.load(home)), "n_head": 4, "block_size": 12}
    torch.save(
        run.train("Plain", network=stand_ins.Plain(stand_ins.GPTConfig(**sizes))).network.state_dict(), run.checkpoint
    )
    next(home.rglob("meta_*.json")).write_text(json.dumps({"model_config": sizes}))
    (package := tmp_path / "fork/nanochat").mkdir(parents=True)
    (package / "__init__.py").touch()
    shutil.copyfile(stand_ins.__file__, package / "layers.py")
    (package / "gpt.py").write_text("from nanochat.layers import GPTConfig, Plain as GPT\n")
    run.pack(home, model_code=f"{package / 'gpt.py'}:GPT")
    assert_original(run)
    assert set(run.load().generation_config.eos_token_id) == {ASSISTANT_END, BOS}

    with pytest.raises(BundleError, match=r"not ours \(model_code/\)"):
        tokenbundle.chat(run.out, "hi")
    (reply,) = tokenbundle.chat(run.out, "hi", max_new_tokens=3, trust_remote_code=True).replies
    chat = [{"role": "user", "content": "hi"}]
    prompt = tokenbundle.load(run.out).apply_chat_template(chat, add_generation_prompt=True, return_dict=True)
    assert list(reply.ids) == run.greedy(prompt["input_ids"], 3)


@pytest.mark.slow
def test_naming_the_code_consents_to_that_code_alone(run):
    run.train().pack()
    other = run.named["model_code"].replace(":GPT", ":build")
    for options in ({}, run.named | {"model_code": other}):
        with pytest.raises(BundleError, match=r"not ours \(model_code/\)"):
            tokenbundle.verify(run.out, **options)
    with (run.out / "model_code/model.py").open("a") as file:
        file.write(f"open({str(run.folder / 'ran')!r}, 'w')\n")
    tokenbundle.pack(run.out, run.out)
    with pytest.raises(BundleError, match=r"not ours \(model_code/\)"):
        tokenbundle.verify(run.out, **run.named)
    assert not (run.folder / "ran").exists()
