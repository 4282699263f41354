"""A download behaves as its source does, or the upload is refused."""

import json
import shutil

import pytest
import tiny_models
import torch
from folders import contents, edit_json, write_files
from tiny_checkpoints import TOKENS, write_source
from tiny_models import TEMPLATE, embeddings, llava_logits, logits, without, write_adapter, write_llama
from transformers import AutoProcessor, AutoTokenizer
from vocabularies import encoding_of, write_pickle

from tokenbundle import BundleError, pack, upload, verify
from tokenbundle.packing.card_examples import examples_in
from tokenbundle.verification import saved_model_checks

COMPARED = "outputs equal the source's"


@pytest.fixture
def llama(tmp_path):
    return write_llama(tmp_path / "llama")


@pytest.fixture
def llava(tmp_path):
    return tiny_models.write_llava(tmp_path / "llava", tmp_path)


def downloaded(source, tmp_path, **options):
    """The download of an upload in which the outputs were compared."""
    report = upload(source, "me/repo", rehearse=True, keep_download=tmp_path / "download", **options)
    assert report.ok, report.before.findings
    assert [check.count > 0 for check in report.before.checks if check.name == COMPARED] == [True], (
        report.before.left_out
    )
    return tmp_path / "download"


def sent(source, tmp_path, **options):
    """The download of an upload, for tests that compare the outputs themselves and use `hashes_only`."""
    assert upload(source, "me/repo", rehearse=True, keep_download=tmp_path / "download", **options).ok
    return tmp_path / "download"


def faults(report):
    return [finding.problem for finding in report.findings if not finding.warning]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["labels.json", "head.safetensors", "extra/head.pt", "helper.py", "other.jinja"])
def test_a_file_that_a_loader_may_read_needs_a_decision(name, llama, run, tmp_path):
    write_files(llama, {name: b"{}"})
    status, _, error = run("pack", llama, tmp_path / "out")
    assert status == 2 and name in error and "--include" in error and not (tmp_path / "out").exists()
    glob = f"*.{name.rpartition('.')[2]}"
    _, printed, _ = run("pack", llama, tmp_path / "without", "--exclude", glob, "--verbose")
    assert f"Left behind: {name.replace('head.pt', '')}." in printed
    assert name in pack(llama, tmp_path / "with", include=glob).files
    pack(tmp_path / "with", tmp_path / "again")
    assert contents(tmp_path / "again") == contents(tmp_path / "with")


def test_trainer_state_and_other_kinds_need_none_unless_a_config_names_them(llama, tmp_path):
    state = ["checkpoint-2/model.safetensors", "notes.txt", "optimizer.pt", "trainer_state.json", "training_args.bin"]
    assert list(pack(write_files(llama, dict.fromkeys(state, b"")), tmp_path / "out").left_behind) == state
    edit_json(llama / "config.json", labels_file="notes.txt")
    with pytest.raises(BundleError, match="notes.txt.*--include"):
        pack(llama, tmp_path / "other")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"include": "typo*"}, "matches no file"),
        ({"exclude": "config.json"}, "matches config.json, which readers load"),
    ],
)
def test_a_glob_that_can_do_nothing_is_refused(options, message, llama, tmp_path):
    with pytest.raises(BundleError, match=message):
        pack(llama, tmp_path / "out", **options)


def test_the_files_of_a_source_on_the_hub_need_the_same_decision(llama, hub, tmp_path):
    hub.put(contents(llama) | {"heads/one.safetensors": b"head"})
    with pytest.raises(BundleError, match="hf://me/repo: no config names heads/one.safetensors"):
        pack("hf://me/repo", tmp_path / "out")
    pack("hf://me/repo", tmp_path / "out", include="heads")
    assert (tmp_path / "out/heads/one.safetensors").read_bytes() == b"head"


def test_a_model_whose_weights_are_gone_is_not_taken_for_a_tokenizer(llama, tmp_path):
    (llama / "model.safetensors").unlink()
    with pytest.raises(BundleError, match="describes a model, but model.safetensors is missing"):
        pack(llama, tmp_path / "out")


def test_a_processor_finds_named_templates_whatever_the_tokenizers_family(sources, tmp_path):
    """A processor reads only the files, and not the list in the tokenizer's config."""
    templates = {
        "chat_template.jinja": TEMPLATE.encode(),
        "additional_chat_templates/b.jinja": b"b" + TEMPLATE.encode(),
    }
    source = write_files(shutil.copytree(sources["curriculum"], tmp_path / "source"), {"processor_config.json": b"{}"})
    tiny_models.llama(1000).save_pretrained(write_files(source, templates))
    pack(source, tmp_path / "out")
    assert templates.items() <= contents(tmp_path / "out").items()


@pytest.mark.slow
def test_over_100_files_go_in_one_commit(llama, hub, hashes_only):
    upload(write_files(llama, {f"tables/{i}.txt": b"%d" % i for i in range(110)}), "me/repo", include="tables/")
    assert hub.commits() == 1 and sum(name.startswith("tables/") for name in hub.files()) == 110


@pytest.mark.slow
def test_an_adapter_beside_its_base_goes_up_with_it(llama, tmp_path):
    base = logits(llama)
    write_adapter(llama, llama)
    download = downloaded(llama, tmp_path)
    assert json.loads((download / "adapter_config.json").read_bytes())["base_model_name_or_path"] == "me/repo"
    edit_json(download / "adapter_config.json", base_model_name_or_path=str(download))  # It stands for that repo.
    assert torch.equal(logits(download), logits(llama)) and not torch.allclose(logits(download), base)


@pytest.mark.slow
@pytest.mark.one_line
def test_a_trainers_lora_checkpoint_is_published_as_an_adapter(llama, hashes_only, tmp_path):
    from peft import AutoPeftModelForCausalLM

    source = write_adapter(tmp_path / "checkpoint-2", llama, "<|plan|>", "<|act|>")
    write_files(source, dict.fromkeys(("optimizer.pt", "rng_state.pth", "trainer_state.json"), b""))
    download = sent(source, tmp_path)
    assert not {"config.json", "optimizer.pt"} & contents(download).keys()
    assert torch.equal(*(logits(each, AutoPeftModelForCausalLM, "the <|act|>") for each in (source, download)))


@pytest.mark.slow
@pytest.mark.one_line
def test_an_adapters_ids_are_held_to_its_own_embeddings_or_its_bases(llama, tmp_path):
    plain, resized = write_adapter(tmp_path / "plain", llama), write_adapter(tmp_path / "resized", llama, "<a>")
    for source, rows in ((plain, "600 embedding rows .* of its base"), (resized, "601 embedding rows")):
        pack(source, tmp_path / f"{source.name}-bundle")
        with pytest.raises(BundleError, match=f"602 ids, more than the model's {rows}"):
            pack(tiny_models.write_tokenizer(source, "<a>", "<b>"), tmp_path / "out")
    for name in ("adapter_config.json", "adapter_model.safetensors"):
        with pytest.raises(BundleError, match=f"has no {name} beside it"):
            pack(without(plain, name, tmp_path / name), tmp_path / "out")


@pytest.mark.slow
@pytest.mark.one_line
@pytest.mark.parametrize("routed", ["dense", pytest.param("all", marks=pytest.mark.long)])
def test_a_router_goes_up_with_its_modules(routed, hub, tmp_path, request):
    if routed == "dense":
        request.getfixturevalue("hashes_only")
    source = tiny_models.write_embedder(tmp_path / "source", tmp_path, routed=routed)
    download = (sent if routed == "dense" else downloaded)(source, tmp_path)
    for task in ("query", "document"):
        assert torch.equal(embeddings(download, task=task), embeddings(source, task=task))
    needed = [name for name in contents(source) if name.endswith(("model.safetensors", "router_config.json"))]
    for number, name in enumerate(needed):
        with pytest.raises(BundleError, match="missing"):
            pack(without(source, name, tmp_path / str(number)), tmp_path / "out")
    hub.put(contents(download))
    assert set(needed) <= set(pack("hf://me/repo", tmp_path / "copy").files)


@pytest.mark.slow
@pytest.mark.one_line
def test_a_module_of_the_users_own_goes_up_with_its_code(tmp_path):
    source = tiny_models.write_embedder(tmp_path / "source", tmp_path)
    code = (
        "from sentence_transformers.sentence_transformer.modules import Dense\n\n"
        "class Doubled(Dense):\n    def forward(self, features):\n"
        "        return {'sentence_embedding': 2 * super().forward(features)['sentence_embedding'] + 1}\n"
    )
    modules = json.loads((source / "modules.json").read_bytes())
    modules[2]["type"] = "mine.Doubled"
    write_files(source, {"mine.py": code.encode(), "modules.json": json.dumps(modules).encode()})
    report = upload(source, "me/repo", rehearse=True, keep_download=tmp_path / "download").before
    assert "the model's outputs" in report.not_covered and any(
        "(mine.py); pass --trust" in each for each in report.left_out
    )
    assert torch.equal(embeddings(tmp_path / "download"), embeddings(source))


@pytest.mark.long
@pytest.mark.one_line
def test_a_processor_with_code_of_its_own_loads_from_the_download(llava, tmp_path):
    download = downloaded(tiny_models.with_own_processor(llava), tmp_path, trust_remote_code=True)
    assert AutoProcessor.from_pretrained(download, trust_remote_code=True).name == "mine"
    assert torch.equal(llava_logits(download), llava_logits(llava))
    with pytest.raises(BundleError, match="processing_mine.py needs naming.py"):
        pack(without(llava, "naming.py", tmp_path / "copy"), tmp_path / "out")


@pytest.mark.slow
@pytest.mark.one_line
def test_a_llava_that_lacks_any_needed_file_is_not_uploaded(llava, hub, tmp_path):
    for name in ("config.json", "model.safetensors", "tokenizer.json", "processor_config.json"):
        with pytest.raises(BundleError):
            upload(without(llava, name, tmp_path / name), "me/repo")
    report = upload(write_files(llava, {"processor_config.json": b"{}"}), "me/repo")
    assert "does not load" in faults(report.before)[0] and not hub.server.repos


@pytest.mark.slow
@pytest.mark.parametrize("case", ["chosen", "named"])
def test_the_processor_and_the_tokenizer_have_the_same_templates(case, llava, tmp_path):
    other, options = TEMPLATE.replace("[SEP]", " and [SEP]"), {}
    if case == "chosen":
        write_files(llava, {"chat_template.json": json.dumps({"chat_template": other}).encode()})
        options = {"chat_template": write_files(tmp_path, {"new.jinja": TEMPLATE.encode()}) / "new.jinja"}
    else:
        write_files(
            llava, {"chat_template.jinja": TEMPLATE.encode(), "additional_chat_templates/b.jinja": other.encode()}
        )
    pack(llava, tmp_path / "out", **options)
    for loader in (AutoProcessor, AutoTokenizer):
        found = loader.from_pretrained(tmp_path / "out", trust_remote_code=True).chat_template
        assert found == (TEMPLATE if case == "chosen" else {"default": TEMPLATE, "b": other})


@pytest.mark.slow
@pytest.mark.one_line
def test_a_file_that_changes_the_outputs_cannot_be_left_behind(llama, hub):
    code = (
        "import json, os\nfrom transformers import LlamaForCausalLM\n\nclass Scaled(LlamaForCausalLM):\n"
        "    @classmethod\n    def from_pretrained(cls, folder, *args, **options):\n"
        "        model, loading = super().from_pretrained(folder, *args, **options)\n"
        "        if os.path.exists(path := os.path.join(folder, 'scale.json')):\n"
        "            model.lm_head.weight.data *= json.load(open(path))\n        return model, loading\n"
    )
    write_files(llama, {"scaled.py": code.encode(), "scale.json": b"3"})
    edit_json(llama / "config.json", auto_map={"AutoModelForCausalLM": "scaled.Scaled"})
    report = upload(llama, "me/repo", exclude="scale.json", trust_remote_code=True)
    assert "differ in the output logits: off by up to" in faults(report.before)[0] and not hub.server.repos


@pytest.mark.long
def test_verify_compares_the_outputs_with_the_source_that_it_is_given(llama, tmp_path):
    pack(llama, bundle := tmp_path / "bundle")
    other = write_llama(shutil.copytree(llama, tmp_path / "other"), seed=1)
    assert "differ in the output logits" in faults(verify(bundle, against=other))[0]


@pytest.mark.slow
@pytest.mark.one_line
def test_the_verdict_says_so_if_the_outputs_were_not_compared(llama, run, monkeypatch):
    monkeypatch.setattr(saved_model_checks, "fits_in_memory", lambda size: False)
    status, printed, _ = run("upload", llama, "me/repo", "--rehearse", "--verbose")
    assert status == 0 and "do not fit in the free memory" in printed
    assert "Not covered: the model's outputs" in printed.splitlines()[-1]


@pytest.mark.slow
@pytest.mark.one_line
def test_a_checkpoint_whose_tokenizer_cannot_chat_gets_a_plain_example(tmp_path):
    source = write_source(tmp_path / "source", place=".")
    controls = {f"<|reserved_{i}|>": len(TOKENS) + i for i in range(9)}
    write_pickle(source, encoding_of({token: i for i, token in enumerate(TOKENS)}, controls=controls))
    pack(source, tmp_path / "bundle")
    card = (tmp_path / "bundle/README.md").read_text()
    _, (generating,) = examples_in(card)
    exec(generating, {"repo": tmp_path / "bundle"})
    assert "Generation stops at" not in card
