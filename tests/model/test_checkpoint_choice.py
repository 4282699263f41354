"""Which checkpoint is taken, and which options are refused."""

import subprocess
import sys

import pytest

from tokenbundle.errors import BundleError
from tokenbundle.models import ModelOptions, find_checkpoint, needed_files

WEIGHTS = [
    "base_checkpoints/d26/model_000900.pt",
    "mid_checkpoints/d12/model_000800.pt",
    "chatsft_checkpoints/d9/model_000700.pt",
    "chatsft_checkpoints/d12/model_000030.pt",
    "chatsft_checkpoints/d12/model_000200.pt",
    "chatsft_checkpoints/trial/model_1000000.pt",
]


def with_meta(name):
    return [name, name.replace("model_", "meta_").replace(".pt", ".json")]


@pytest.mark.parametrize(
    ("options", "index"),
    [({}, 4), ({"stage": "mid"}, 1), ({"tag": "d26"}, 0), ({"tag": "trial"}, 5), ({"step": 30}, 3), ({"step": 700}, 2)],
)
def test_the_most_tuned_then_deepest_then_latest_that_fits_is_taken(options, index, tmp_path):
    names = [name for weights in WEIGHTS for name in with_meta(weights)] + ["chatrl_checkpoints/d12/optim_000001.pt"]
    for name in names:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert find_checkpoint(tmp_path, ModelOptions(**options)).weights == tmp_path / WEIGHTS[index]
    assert needed_files(names, ModelOptions(**options)) == with_meta(WEIGHTS[index])


def test_a_flat_repo_gives_its_latest_step():
    names = [*with_meta("model_000650.pt"), *with_meta("model_000090.pt"), "tokenizer.pkl"]
    assert needed_files(names, ModelOptions()) == ["model_000650.pt", "meta_000650.json"]


def test_an_absent_checkpoint_is_an_error_only_when_asked_for(tmp_path):
    assert find_checkpoint(tmp_path, ModelOptions()) is None
    assert needed_files(["tokenizer.pkl"], ModelOptions()) == []
    with pytest.raises(BundleError, match="no model_<step>.pt"):
        find_checkpoint(tmp_path, ModelOptions(stock=True))
    with pytest.raises(BundleError, match="no checkpoint has stage rl.*stage sft, tag d12, step 200"):
        needed_files(WEIGHTS, ModelOptions(stage="rl"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stage": "best"}, "base, mid, sft, rl"),
        ({"dtype": "int8"}, "float32, bfloat16, float16"),
        ({"settings": {"softcap": "20"}}, "softcap.*no such constant.*logit_softcap"),
        *(({"settings": {"qk_scale": value}}, "not a positive number") for value in ("x", "nan", "inf", 0, True)),
        ({"settings": {"short_window": "1.5"}}, "whole number"),
        ({"settings": {"window_pattern": "SML"}}, "only the letters S and L"),
    ],
)
def test_a_bad_option_is_refused_with_the_choices(options, message):
    with pytest.raises(BundleError, match=message):
        ModelOptions(**options)


def test_choosing_needs_no_torch_and_packing_says_how_to_get_it(tmp_path):
    (tmp_path / "model_000001.pt").touch()
    script = """
import pathlib, sys
sys.modules["torch"] = sys.modules["transformers"] = None
from tokenbundle.models import ModelOptions, find_checkpoint, write_model
here = pathlib.Path()
write_model(find_checkpoint(here, ModelOptions()), here, ModelOptions(), vocab_size=1, token_ids={})
"""
    result = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert "needs torch; install tokenbundle with its `model` extra, or pass --tokenizer-only." in result.stderr
