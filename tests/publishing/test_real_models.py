"""Real models go through an upload, and their downloads give their sources' outputs."""

import shutil

import numpy as np
import pytest
import torch
import transformers
from huggingface_hub import snapshot_download
from tiny_models import embeddings, logits, with_lora, without

from tokenbundle import BundleError, upload

pytestmark = [pytest.mark.hub, pytest.mark.one_line]


@pytest.fixture(autouse=True)
def no_other_host():
    """These tests download public models, which the other tests in this folder must not."""


def fetched(name, folder):
    patterns = ["README.md", "*.json", "*.txt", "*.model", "model.safetensors"]
    cached = snapshot_download(name, allow_patterns=patterns, ignore_patterns=["onnx/*", "openvino/*"])
    return shutil.copytree(cached, folder)


def downloaded(source, tmp_path, needed, **options):
    """The download of the source's upload. Without any one of the `needed` files, nothing is uploaded."""
    for number, name in enumerate(needed):
        try:
            assert not upload(without(source, name, tmp_path / str(number)), "me/repo", rehearse=True).published, name
        except BundleError as error:
            assert name.rpartition("/")[0] in str(error) and "; " in str(error)
    report = upload(source, "me/repo", rehearse=True, keep_download=tmp_path / "download", **options)
    assert report.ok, report.before.findings
    assert "outputs equal the source's" in [check.name for check in report.before.checks], report.before.left_out
    return tmp_path / "download"


def test_smollm2_with_an_adapter_and_two_new_tokens(tmp_path):
    from peft import AutoPeftModelForCausalLM

    name, source = "HuggingFaceTB/SmolLM2-135M-Instruct", tmp_path / "source"
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.add_tokens(["<|plan|>", "<|act|>"], special_tokens=True)
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    model.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    with_lora(model).save_pretrained(source, save_embedding_layers=True)
    tokenizer.save_pretrained(source)
    needed = ["adapter_config.json", "adapter_model.safetensors", "tokenizer.json"]
    download = downloaded(source, tmp_path, needed)
    assert torch.equal(*(logits(each, AutoPeftModelForCausalLM, "<|plan|>Go.<|act|>") for each in (source, download)))


@pytest.mark.long
def test_minilm_with_a_dense_module(tmp_path):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense

    model = SentenceTransformer(str(fetched("sentence-transformers/all-MiniLM-L6-v2", tmp_path / "base")), device="cpu")
    model.append(Dense(384, 32))
    model.save(str(source := tmp_path / "source"))
    needed = ["config.json", "model.safetensors", "modules.json", "1_Pooling/config.json", "3_Dense/model.safetensors"]
    download = downloaded(source, tmp_path, [*needed, "3_Dense/config.json", "tokenizer.json"])
    assert embeddings(download).shape == (1, 32) and torch.equal(embeddings(download), embeddings(source))


@pytest.mark.long
def test_whisper(tmp_path):
    def heard(folder):
        processor = transformers.AutoProcessor.from_pretrained(folder, trust_remote_code=True)
        sound = np.sin(np.arange(16000, dtype=np.float32) / 9)
        inputs = processor(sound, sampling_rate=16000, return_tensors="pt")
        model = transformers.AutoModelForSpeechSeq2Seq.from_pretrained(folder)
        ids = model.generate(**inputs, language="de", max_new_tokens=4)
        return ids.tolist(), processor.batch_decode(ids), processor.tokenizer.normalize("The colour")

    source = fetched("openai/whisper-tiny", tmp_path / "source")
    download = downloaded(source, tmp_path, ["config.json", "model.safetensors", "preprocessor_config.json"])
    assert heard(download) == heard(source)


@pytest.mark.long
def test_flan_t5(tmp_path):
    source = fetched("google/flan-t5-small", tmp_path / "source")
    download = downloaded(source, tmp_path, ["config.json", "model.safetensors"])
    assert torch.equal(*(logits(each, transformers.AutoModelForSeq2SeqLM) for each in (source, download)))
