"""Each check of a model passes on a good bundle and fails on the fault that it is there for."""

import json
import runpy
import sys

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from tiny_checkpoints import FIRST, LATEST, PADDED_SIZE, random_state, write_source, write_weights

from tokenbundle.errors import BundleError
from tokenbundle.files import copy_remote_code
from tokenbundle.models import check_model

# The interface of a nanochat checkout, over the plain formulas with a cap of its own.
CHECKOUT = """
import dataclasses, torch
from tokenbundle.models.network import Network, generations, tensor_shapes
from tokenbundle.models.reference import reference_logits

GPTConfig = Network

class GPT(torch.nn.Module):
    def __init__(self, config):
        super().__init__()
        self.network = dataclasses.replace(generations(config)["2026-03-14"], logit_softcap=17)

    def init_weights(self):
        self.tensors = {name: torch.zeros(shape) for name, shape in tensor_shapes(self.network).items()}

    def state_dict(self):
        return self.tensors

    def forward(self, ids):
        return reference_logits(self.tensors, self.network, ids[0].tolist(), range(ids.shape[1]), None)[None]
"""


def run_here(script, request):
    """A new process for each would triple the time; the manual's test starts real ones."""
    return runpy.run_path(script)["answer"](request)


@pytest.fixture
def packed(tmp_path):
    """Packs `source` into `bundle`, and gives a function that lists the problems that the checks then find."""

    def pack(generation=LATEST, state=None, **options):
        write_source(tmp_path / "source", generation, state=state)
        record = json.loads(json.dumps(write_weights(tmp_path / "source", tmp_path / "bundle", **options).record))
        copy_remote_code("configuration_nanochat.py", tmp_path / "bundle")

        def problems(source=tmp_path / "source", code=None):
            checks = check_model(
                tmp_path / "bundle", record, run_here, source=source, nanochat_code=code, python=sys.executable
            )
            assert checks and all(check.count for check in checks)
            return "\n".join(finding.problem for check in checks for finding in check.findings)

        return problems

    return pack


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "checkout/nanochat").mkdir(parents=True)
    (tmp_path / "checkout/nanochat/gpt.py").write_text(CHECKOUT)
    return tmp_path / "checkout"


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


@pytest.mark.parametrize("options", [{}, {"dtype": "bfloat16", "settings": {"qk_scale": 1.3}}])
def test_a_good_bundle_passes_with_its_source_a_flat_copy_or_neither(packed, options, tmp_path):
    problems = packed(**options)
    assert problems() == problems(None) == problems(write_source(tmp_path / "flat", place=".")) == ""


def test_one_flipped_bit_is_found(packed, tmp_path):
    problems = packed()
    tensors = {name: tensor.clone() for name, tensor in load_file(tmp_path / "bundle/model.safetensors").items()}
    tensors["lm_head.weight"].view(torch.int32)[-1, 0] ^= 1
    save_file(tensors, tmp_path / "bundle/model.safetensors", {"format": "pt"})
    assert problems() == "the bundle and the source differ in lm_head.weight"


def test_a_changed_constant_is_found_without_the_source(packed, tmp_path):
    problems = packed()
    edit_config(tmp_path / "bundle", qk_scale=1.15)
    assert "differ from the recorded ones" in problems(None)


def test_a_window_that_is_off_by_one_is_found(packed, tmp_path):
    problems = packed()
    edit_config(tmp_path / "bundle", short_window=127)
    assert "differ from the plain formulas'" in problems()


def test_a_bundle_that_drops_tensors_or_does_not_load_is_a_finding(packed, tmp_path):
    problems = packed()
    edit_config(tmp_path / "bundle", backout=False)
    assert "unexpected keys: transformer.backout_lambda" in problems(None)
    (tmp_path / "bundle/model.safetensors").write_bytes(b"cut")
    assert "model.safetensors: missing, cut off or damaged" in problems(None)


def test_a_source_without_the_packed_checkpoint_is_refused(packed, tmp_path):
    with pytest.raises(BundleError, match="no checkpoint has stage base, tag d3, step 7"):
        packed()(write_source(tmp_path / "other", place="chatsft_checkpoints/d3"))


def test_stock_is_checked_against_the_built_in_class_where_there_is_one(packed):
    problems = packed(FIRST, random_state(FIRST, PADDED_SIZE), stock=True, settings={"rope_theta": 500})
    if transformers.__version__.startswith("4."):
        with pytest.raises(SystemExit, match="has no nanochat class"):
            problems()
    else:
        assert problems() == ""


@pytest.mark.slow
@pytest.mark.one_line
def test_only_the_checkout_shows_an_edited_constant(packed, checkout):
    problems = packed()
    assert problems() == ""
    assert "differ from the nanochat checkout's" in problems(code=checkout)
    assert not list(checkout.rglob("__pycache__"))


@pytest.mark.slow
@pytest.mark.one_line
def test_the_checkout_agrees_once_the_constant_is_set(packed, checkout):
    assert packed(settings={"logit_softcap": 17})(None, checkout) == ""


@pytest.mark.slow
@pytest.mark.one_line
def test_a_wrong_checkout_is_named(packed, checkout):
    problems = packed("2026-03-09")
    assert "do not agree on backout_lambda, smear_gate.weight, smear_lambda" in problems(code=checkout)
    with pytest.raises(BundleError, match="no nanochat/gpt.py here"):
        problems(code=checkout / "nanochat")
