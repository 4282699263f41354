"""Repos that a careless check would wrongly pass, or wrongly fail, and what the verdict says of them."""

import json
import shutil

import pytest
from planting import edited, faults, finding
from tiny_checkpoints import write_source
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers
from transformers import AutoTokenizer
from vocabularies import DOCUMENTS, byte_level, write_saved

from tokenbundle import pack
from tokenbundle.cli import main
from tokenbundle.cli.verifying import describe_verified

pytestmark = pytest.mark.slow  # Each test runs a whole verification.
CHAT = "{% for m in messages %}{{ m.role }}: {{ m.content }}</s>{% endfor %}{% if add_generation_prompt %}assistant: {% endif %}"  # noqa: E501


def verdict(report):
    return list(describe_verified(report))[-1]


def test_a_prefix_space_that_differs_only_behind_a_marker(tmp_path, verify):
    library = Tokenizer(models.BPE(unk_token="<unk>"))
    library.pre_tokenizer, library.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    trainer = trainers.BpeTrainer(vocab_size=300, special_tokens=["<unk>", "</s>"], show_progress=False)
    library.train_from_iterator(DOCUMENTS[:10], trainer)
    for scheme in ("always", "first"):
        library.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme=scheme)
        write_saved(tmp_path / scheme, library)
    (found,) = faults(verify(tmp_path / "first", against=tmp_path / "always"))
    ids = [AutoTokenizer.from_pretrained(tmp_path / scheme).encode(found.text) for scheme in ("always", "first")]
    assert found.part == "split pattern" and "</s>" in found.text and [found.expected, found.found] == ids


@pytest.mark.one_line
@pytest.mark.parametrize(
    "condition",
    [
        "reasoning_effort == 'low'",
        "budget == 512",
        "style and style.tone in ['dry', 'wry']",
        "thinking and effort == 'max'",
        "messages[0].get('weight') == 0",
    ],
)
def test_a_template_is_tried_with_the_values_that_it_names(condition, tmp_path, verify):
    extra = f"{{% if {condition} %}}Be quick.{{% endif %}}"
    source = write_saved(tmp_path / "source", byte_level("</s>"), chat_template=extra + CHAT)
    repo = write_saved(tmp_path / "repo", byte_level("</s>"), chat_template=CHAT)
    found = finding(verify(repo, against=source), "the chat template differs from the source's")
    case = json.loads(found.text)
    case = case if isinstance(case, dict) else {"messages": case}
    text = AutoTokenizer.from_pretrained(source).apply_chat_template(case.pop("messages"), tokenize=False, **case)
    assert text.startswith("Be quick.")


@pytest.mark.parametrize("single", ["<s> $A", "$A"])
def test_wrong_type_ids_fail_and_the_framing_is_not_proved(single, tmp_path, verify):
    for name, type_id in (("source", 1), ("repo", 0)):
        library = byte_level("<s>")
        library.post_processor = processors.TemplateProcessing(single, f"{single} $B:{type_id}", [("<s>", 0)])
        write_saved(tmp_path / name, library, bos_token="<s>")
    report = verify(tmp_path / "repo", against=tmp_path / "source")
    assert finding(report, "token type ids").part == "framing"
    assert not any(check.proved for check in report.checks if check.part == "framing")
    assert report.proved and not any("framing" in line for line in report.proved)


def test_gpt2_with_a_pad_token_is_sound_with_a_warning(sources, tmp_path, verify):
    source = shutil.copytree(sources["gpt2"], tmp_path / "source")
    (source / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    tokenizer = AutoTokenizer.from_pretrained(source)
    tokenizer.save_pretrained(source)
    tokenizer.add_special_tokens({"pad_token": "<|pad|>"})
    tokenizer.save_pretrained(tmp_path / "repo")
    (corpus := tmp_path / "a.txt").write_text("the end")
    report = verify(tmp_path / "repo", against=source, corpus=[corpus])
    assert report.ok and finding(report, "added after training", warning=True).text == "<|pad|>"
    assert "It only extends the source, by 1 token; the ids of the corpus are unchanged." in verdict(report)


def extended(folder, *, plant=lambda model: None):
    """The tiny byte-level BPE with two more merges, which build "qz" and "qzj"."""
    write_saved(folder, byte_level("<e>"))
    with edited(folder / "tokenizer.json") as description:
        description["model"]["vocab"] |= {"qz": 700, "qzj": 701}
        description["model"]["merges"] += [["q", "z"], ["qz", "j"]]
        plant(description["model"])
    return folder


@pytest.mark.parametrize("is_packed", [False, True])
def test_an_extension_says_how_many_texts_of_the_corpus_change(is_packed, tmp_path, verify):
    source, repo = write_saved(tmp_path / "source", byte_level("<e>")), extended(tmp_path / "repo")
    if is_packed:
        repo = tmp_path / pack(repo, tmp_path / "bundle").out
    texts = ["the end", "a qzj", "q z"]
    (corpus := tmp_path / "a.jsonl").write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
    report = verify(repo, against=source, corpus=[corpus])
    changed = finding(report, "change the ids of 1 of the corpus's 3 texts", warning=True)
    assert report.ok and (changed.text, changed.expected) == ("a qzj", byte_level("<e>").encode("a qzj").ids)
    assert changed.found[-1] == 701 and not any("table" in line and "the source," in line for line in report.proved)
    assert "by 2 tokens; the ids of the corpus change, in 1 of 3 texts. Not covered: the new tokens" in verdict(report)


@pytest.mark.one_line
@pytest.mark.parametrize(
    ("plant", "part"),
    [
        (lambda model: model["merges"].pop(300), "merges"),
        (lambda model: model["vocab"].update({"a": model["vocab"]["b"], "b": model["vocab"]["a"]}), "table"),
    ],
)
def test_new_tokens_hide_no_fault_in_the_old_ones(plant, part, tmp_path, verify):
    source = write_saved(tmp_path / "source", byte_level("<e>"))
    report = verify(extended(tmp_path / "repo", plant=plant), against=source)
    assert {each.part for each in faults(report)} == {part} and report.extension is None


def write_clip(folder):
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    names = [*alphabet, *(f"{char}</w>" for char in alphabet), "th", "the</w>", "<|startoftext|>", "<|endoftext|>"]
    folder.mkdir()
    (folder / "vocab.json").write_text(json.dumps({name: i for i, name in enumerate(names)}))
    (folder / "merges.txt").write_text("#version: 0.2\nt h\nth e</w>\n")
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "CLIPTokenizer"}')
    AutoTokenizer.from_pretrained(folder).save_pretrained(folder)
    return folder


def test_clips_class_may_take_the_word_ends_out_of_a_decoded_text(tmp_path, verify):
    source = write_clip(tmp_path / "source")
    pack(source, bundle := tmp_path / "bundle")
    for repo, against in ((bundle, source), (bundle, None), (source, source / "tokenizer.json")):
        assert not [each for each in verify(repo, against=against).findings if each.part == "decoder"]


def test_an_added_word_that_the_source_decodes_wrongly_too_is_a_warning(tmp_path, verify):
    tokenizer = AutoTokenizer.from_pretrained(write_saved(source := tmp_path / "source", byte_level("<e>")))
    tokenizer.add_tokens(["Größe"])
    tokenizer.save_pretrained(source)
    pack(source, tmp_path / "bundle")
    report = verify(tmp_path / "bundle", against=source)
    assert report.ok and repr(tokenizer.decode([700])) in finding(report, "decodes it so too", warning=True).problem


@pytest.mark.one_line
def test_a_base_model_may_stop_at_the_tokenizers_eos(source, encoding, tmp_path, verify):
    from transformers import LlamaConfig, LlamaForCausalLM

    bos = encoding.encode_single_token("<|bos|>")
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = LlamaConfig(vocab_size=encoding.n_vocab, bos_token_id=bos, eos_token_id=bos, **sizes)
    LlamaForCausalLM(config).save_pretrained(tmp_path / "model")
    pack(source, tmp_path / "bundle", model=tmp_path / "model")
    report = verify(tmp_path / "bundle", against=source)
    assert report.ok and finding(report, "lack the end of the assistant's turn", warning=True)


@pytest.mark.one_line
def test_strict_fails_on_a_warning(stock_repo, source, capsys):
    assert main(["verify", str(stock_repo), "--against", str(source), "--strict"]) == 1
    *_, warning, last = capsys.readouterr().out.splitlines()
    assert warning.startswith("Warning: a typed marker") and last.startswith("Not verified: 1 of")


@pytest.mark.one_line
def test_strict_passes_a_repo_with_no_warning(bundles):
    assert main(["verify", str(bundles["character"]), "--against", "character", "--strict"]) == 0


@pytest.mark.one_line
def test_the_verdict_names_what_a_bare_file_cannot_vouch_for(tmp_path, verify):
    repo = write_saved(tmp_path, byte_level("</s>"), chat_template=CHAT)
    last = verdict(verify(repo, against=repo / "tokenizer.json"))
    assert last.startswith("Verified") and last.endswith("Not covered: BOS and EOS; the chat template.")


@pytest.mark.one_line
def test_an_upload_says_that_a_forks_network_was_not_run(tmp_path, capsys):
    assert main(["upload", str(write_source(tmp_path / "run")), "you/m", "--rehearse"]) == 0
    last = capsys.readouterr().out.splitlines()[-1]
    assert last.startswith("Verified you/m") and "Not covered: your own network, which was not run" in last
