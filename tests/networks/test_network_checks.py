"""`verify` and `upload` on a user's own network, in real processes."""

import json

import pytest
import torch

import tokenbundle
from tokenbundle import BundleError

pytestmark = pytest.mark.one_line
IN_NEW_PROCESSES = True
OWN = "logits equal those of your own module"


def failed(report):
    return {check.name for check in report.checks if not check.ok}


@pytest.mark.long
def test_a_wrong_config_and_another_checkpoint_fail(run):
    run.train().pack()
    report = tokenbundle.verify(run.out, trust_remote_code=True)
    assert report.ok and "the checkpoint and your own module (--model-code)" in report.not_covered

    config = run.config()
    config["arguments"]["n_head"], config["max_input_length"] = 2, 13
    (run.out / "config.json").write_text(json.dumps(config))
    tokenbundle.pack(run.out, run.out)
    run.train(seed=1)
    assert failed(tokenbundle.verify(run.out, **run.named)) - {"model card"} == {
        "logits equal the recorded ones",
        "weights equal the source's, bit for bit",
        OWN,
        "the limit on the input's length",
    }


@pytest.mark.long
def test_a_network_with_random_values_that_are_not_saved_is_not_uploaded(run):
    report = tokenbundle.upload("character", "you/net", rehearse=True, **run.train("Unsaved").named)
    assert OWN in failed(report.before) and report.published is None


@pytest.mark.slow
def test_code_that_opens_a_file_elsewhere_is_refused(run):
    (run.folder / "make.py").write_text(
        f"import model, torch\ndef make(): return model.build(**torch.load({str(run.checkpoint)!r})['model_args'])\n"
    )
    with pytest.raises(BundleError, match=r"opens .*ckpt\.pt, which readers will not have"):
        run.train().pack(model_code=f"{run.folder / 'make.py'}:make")


@pytest.mark.long
def test_a_repo_takes_new_weights_and_keeps_its_model_under_a_tokenizer(run, tmp_path):
    run.train().pack()
    options = {"rehearse_on": run.out, "keep_download": tmp_path / "second"}
    report = tokenbundle.upload("character", "you/net", **options, **run.train(seed=1).named)
    assert report.ok and "model.safetensors" in report.published.replaced

    options = {"rehearse_on": tmp_path / "second", "keep_download": tmp_path / "third"}
    assert tokenbundle.upload("character", "you/net", license="mit", trust_remote_code=True, **options).ok
    assert "no key-value cache" in (tmp_path / "third/README.md").read_text()
    torch.testing.assert_close(run.load(tmp_path / "third")(torch.tensor([[4, 9]])).logits[0], run.logits([4, 9]))
