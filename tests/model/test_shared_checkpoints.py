"""Checkpoints that nanochat's own code wrote: uploaded, downloaded, and held to the logits and ids that it gave."""

import contextlib
import copy
import json
import runpy
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import torch
from datasets import Dataset
from first_reader import reading
from tiny_checkpoints import assert_close, needed_settings
from transformers import AutoModelForCausalLM, AutoTokenizer, DynamicCache, LogitsProcessorList, TextStreamer, pipeline

from tokenbundle import api
from tokenbundle.bundle.manifest import read_manifest
from tokenbundle.cli import main
from tokenbundle.hub.local import LocalHub
from tokenbundle.models import check_model
from tokenbundle.report import VerifyReport
from tokenbundle.verification.file_checks import check_hashes

pytestmark = pytest.mark.shared

GENERATIONS = {
    "2025-10-13": "2025-10-13",
    "2026-01-16": "2026-01-11",
    "2026-01-28": "2026-01-18",
    "2026-03-04": "2026-03-03",
    "2026-03-09": "2026-03-09",
    "2026-07-03": "2026-03-14",
}
AMBIGUOUS = "2026-03-04"
GREEDY = {"do_sample": False, "eos_token_id": None}


@dataclass
class Download:
    date: str
    folder: Path
    expected: dict
    model: object
    tokenizer: object

    @property
    def ids(self):
        return torch.tensor([self.expected["input_ids"]])


def verify_the_model_here(repo, options):
    """The hashes and the model's checks, without the seconds that each new process takes to import torch."""
    manifest = read_manifest(repo.folder)

    def run(script, request):
        return runpy.run_path(script)["answer"](request)

    source = options.against and Path(options.against)
    checks = check_model(repo.folder, manifest.model, run, source=source, nanochat_code=None, python=sys.executable)
    checks.append(check_hashes(repo, manifest))
    return VerifyReport(repo.label, all(check.ok for check in checks), None, None, None, tuple(checks), (), ())


@pytest.fixture(scope="module", params=GENERATIONS)
def download(request, shared_data, tmp_path_factory):
    """One of the rehearsals has every check. The local Hub outlives each, so that a reader can download from it."""
    date, source, repo = request.param, shared_data / "checkpoints" / request.param, f"demo/of-{request.param}"
    with LocalHub() as hub, pytest.MonkeyPatch.context() as patch:
        patch.setattr(api, "LocalHub", lambda: contextlib.nullcontext(hub))
        if date != AMBIGUOUS:
            patch.setattr(api, "verify_repo", verify_the_model_here)
        settings = [f"--set={key}={value}" for key, value in needed_settings(GENERATIONS[date]).items()]
        assert main(["upload", str(source), repo, "--rehearse", "--public", *settings]) == 0
        cache = tmp_path_factory.mktemp("cache")
        with reading(hub):
            model = AutoModelForCausalLM.from_pretrained(repo, trust_remote_code=True, cache_dir=cache)
            tokenizer = AutoTokenizer.from_pretrained(repo, trust_remote_code=True, cache_dir=cache)
        folder = tmp_path_factory.mktemp("download")
        for name, blob in hub.repos[repo].commits[hub.repos[repo].refs["main"]].items():
            (folder / name).parent.mkdir(exist_ok=True)
            (folder / name).write_bytes(hub.blobs.path(blob).read_bytes())
    return Download(date, folder, json.loads((source / "expected.json").read_bytes()), model, tokenizer)


@torch.no_grad()
def test_logits_continuations_and_the_chat_equal_nanochats(download):
    model, tokenizer, expected = download.model, download.tokenizer, download.expected
    assert read_manifest(download.folder).model["generation"] == GENERATIONS[download.date]
    assert tokenizer.encode(expected["text"])[: len(expected["input_ids"])] == expected["input_ids"]
    by_position = expected.get("logits_fp32_rope", expected["logits"])
    logits = model(download.ids).logits[0]
    assert logits.shape == (len(expected["input_ids"]), len(tokenizer))
    assert_close(logits[list(map(int, by_position))], torch.tensor([*by_position.values()]))
    assert len(expected["greedy"]) == 2
    for case in expected["greedy"].values():
        prompt, continuation = case["prompt_ids"], case["continuation"]
        found = model.generate(torch.tensor([prompt]), max_new_tokens=len(continuation), **GREEDY)
        assert found[0].tolist() == prompt + continuation
    chat = expected["conversation"]
    assert tokenizer.render_conversation(chat["messages"]) == (chat["ids"], chat["mask"])


@torch.no_grad()
def test_the_cache_chunks_and_left_padding_change_nothing(download):
    model, ids = download.model, download.ids
    whole, cache, parts = model(ids, use_cache=False).logits, DynamicCache(), []
    for chunk in ids.tensor_split([1, 2, 37, ids.shape[1] - 1], 1):
        parts.append(model(chunk, past_key_values=cache, use_cache=True).logits)
    assert_close(torch.cat(parts, 1), whole)

    rows = [ids[0].tolist(), ids[0, :29].tolist()]
    batch = download.tokenizer.pad({"input_ids": rows}, padding_side="left", return_tensors="pt")
    padded = model(**batch).logits
    assert_close(padded[0], whole[0])
    assert_close(padded[1, -29:], whole[0, :29])

    beams = {"num_beams": 3, "num_return_sequences": 3, "max_new_tokens": 8, **GREEDY}
    assert torch.equal(*(model.generate(ids[:, :20], use_cache=cached, **beams) for cached in (True, False)))


@torch.no_grad()
def test_a_save_and_an_export_change_no_value(download, tmp_path):
    download.model.save_pretrained(tmp_path / "saved")
    download.tokenizer.save_pretrained(tmp_path / "saved")
    assert main(["export", str(download.folder), str(tmp_path / "nanochat")]) == 0
    assert main(["pack", str(tmp_path / "nanochat"), str(tmp_path / "packed")]) == 0
    for name in ("saved", "packed"):
        again = AutoModelForCausalLM.from_pretrained(tmp_path / name, trust_remote_code=True)
        torch.testing.assert_close(again.state_dict(), download.model.state_dict(), atol=0, rtol=0)
        assert torch.equal(again(download.ids).logits, download.model(download.ids).logits)


def test_the_pipeline_stops_at_the_end_of_the_turn_and_the_stream_is_clean(download, capsys):
    """The weights are random, so the reply is dictated, with more text behind its end."""
    tokenizer, reply = download.tokenizer, "Hi 世界 🦉"
    script = tokenizer.encode(f"{reply}<|assistant_end|> and on", add_special_tokens=False)
    left = iter(script)

    def dictate(ids, scores):
        return torch.full_like(scores, -torch.inf).index_fill(1, torch.tensor(next(left)), 0)

    chat = pipeline("text-generation", model=str(download.folder), trust_remote_code=True)
    streamer = TextStreamer(tokenizer, skip_prompt=True, skip_special_tokens=True)
    capsys.readouterr()
    options = {"logits_processor": LogitsProcessorList([dictate]), "streamer": streamer, "max_new_tokens": len(script)}
    messages = chat([{"role": "user", "content": "hi"}], **options)[0]["generated_text"]
    assert messages[-1] == {"role": "assistant", "content": reply}
    assert tokenizer.decode(list(left)) == " and on" and capsys.readouterr().out == reply + "\n"


@pytest.mark.trl
def test_trl_trains_on_nanochats_mask_and_the_result_goes_back_and_forth(download, tmp_path):
    from trl import SFTConfig, SFTTrainer

    chat, model = download.expected["conversation"], copy.deepcopy(download.model)
    # A table's column has one type, so every content is a list of parts.
    messages = [
        {
            **message,
            "content": [{"type": "text", "text": text}] if isinstance(text := message["content"], str) else text,
        }
        for message in chat["messages"]
    ]
    options = {"assistant_only_loss": True, "dataset_num_proc": 2, "max_steps": 2, "bf16": False, "report_to": []}
    trainer = SFTTrainer(
        model=model,
        processing_class=download.tokenizer,
        train_dataset=Dataset.from_dict({"messages": [messages] * 4}),
        args=SFTConfig(tmp_path / "runs", save_strategy="no", **options),
    )
    trainer.train()
    labels = trainer.data_collator([trainer.train_dataset[0]])["labels"][0].tolist()
    assert labels == [i if trained else -100 for i, trained in zip(chat["ids"], chat["mask"], strict=True)]

    trainer.save_model(tmp_path / "tuned")
    assert main(["export", str(tmp_path / "tuned"), str(tmp_path / "nanochat")]) == 0
    assert main(["pack", str(tmp_path / "nanochat"), str(tmp_path / "packed")]) == 0
    tuned, again = (
        AutoModelForCausalLM.from_pretrained(tmp_path / name, trust_remote_code=True)(download.ids).logits
        for name in ("tuned", "packed")
    )
    assert torch.equal(again, tuned) and not torch.equal(tuned, download.model(download.ids).logits)
