import json
import multiprocessing
import runpy
import shutil
import sys
from pathlib import Path

import pytest
import stand_ins
import torch

import tokenbundle
from tokenbundle.models.wrapped import original

VOCAB_SIZE = 320
SIZES = {"vocab_size": VOCAB_SIZE, "n_head": 4, "block_size": 12, "dropout": 0.5}


class Run:
    """A user's folder, with `model.py` and `ckpt.pt`."""

    def __init__(self, folder):
        self.folder, self.checkpoint, self.out = folder, folder / "ckpt.pt", folder / "bundle"
        shutil.copyfile(stand_ins.__file__, folder / "model.py")

    def train(self, name="GPT", *, seed=0, network=None, prefix="", **others):
        torch.manual_seed(seed)
        self.name, self.network = name, (network or getattr(stand_ins, name)(stand_ins.GPTConfig(**SIZES))).eval()
        state = {prefix + key: tensor for key, tensor in self.network.state_dict().items()}
        torch.save({"model": state, "model_args": SIZES, "optimizer": {"state": {}}} | others, self.checkpoint)
        return self

    @property
    def named(self):
        return {"model": self.checkpoint, "model_code": f"{self.folder / 'model.py'}:{self.name}"}

    def pack(self, source="character", **options):
        return tokenbundle.pack(source, self.out, **self.named | options)

    def load(self, folder=None, **options):
        from transformers import AutoModelForCausalLM

        return AutoModelForCausalLM.from_pretrained(folder or self.out, trust_remote_code=True, **options)

    def config(self):
        return json.loads((self.out / "config.json").read_bytes())

    @torch.no_grad()
    def logits(self, ids):
        """The user's own, by the parts that all stand-ins of a GPT share."""
        return self.network.lm_head(self.network.states(torch.tensor([ids])))[0]

    def greedy(self, ids, count):
        """Among the tokenizer's ids. The network may have more rows."""
        size = len(tokenbundle.load(self.out))
        for _ in range(count):
            ids = [*ids, int(self.logits(ids[-SIZES["block_size"] :])[-1, :size].argmax())]
        return ids[-count:]


@pytest.fixture
def run(tmp_path):
    return Run(tmp_path)


@pytest.fixture(autouse=True)
def forked(request, monkeypatch, tmp_path):
    """Most tests run the user's code in a copy of this process, which has already imported torch."""

    def run_child(script, asked, **options):
        (tmp_path / ".request").write_text(json.dumps(asked))

        def main():
            sys.argv = [str(script), str(tmp_path / ".request"), str(tmp_path / ".response")]
            runpy.run_path(str(script), run_name="__main__")

        (child := multiprocessing.get_context("fork").Process(target=main)).start()
        child.join()
        assert child.exitcode == 0
        return json.loads(Path(tmp_path / ".response").read_bytes())

    count = torch.get_num_threads()
    torch.set_num_threads(1)  # A pool of threads does not survive a fork.
    if not getattr(request.module, "IN_NEW_PROCESSES", False):
        monkeypatch.setattr(original, "run_child", run_child)
    yield
    torch.set_num_threads(count)
