"""The options for a source, for every family and command; and tokenizer objects as sources."""

import json
import os
import pickle
import tempfile

import pytest
from folders import contents
from references import generated_texts, reference_encoder
from sentencepiece import SentencePieceProcessor
from transformers import AutoTokenizer
from vocabularies import (
    CONTROLS,
    DOCUMENTS,
    byte_level,
    encoding_of,
    trained_ranks,
    wordpiece,
    write_pickle,
    write_ranks,
)

from tokenbundle import BundleError, Shards, load, pack, show, verify
from tokenbundle.cli import main

TEXTS = list(generated_texts(100, [" the"]))
MARKERS = {"special": ["<|b|>", "<|e|>", "<|p|>"], "bos": "<|b|>", "eos": "<|e|>", "pad": "<|p|>"}


@pytest.fixture
def ranks(tmp_path):
    return write_ranks(tmp_path / "ranks", trained_ranks())


@pytest.mark.parametrize("name", ["nanochat", "spiece", "curriculum", "gpt2", "character", "ranks", "merges", "stock"])
def test_every_family_takes_markers_and_keeps_them(name, sources, tmp_path):
    if name == "stock":
        wordpiece().save(str(source := tmp_path / "tokenizer.json"))
        the = wordpiece().encode("the", add_special_tokens=False).ids
    else:
        source, the = sources[name], reference_encoder(name, sources[name])("the")
    size = len(load(source))
    pack(source, tmp_path / "out", **MARKERS, add_bos=True, add_eos=True)
    pack(tmp_path / "out", tmp_path / "out")
    for trust in (True, False)[: 1 + (tmp_path / "out/tokenizer.json").exists()]:
        tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out", trust_remote_code=trust)
        assert tokenizer.encode("the<|p|>") == [size, *the, size + 2, size + 1] and tokenizer.pad_token_id == size + 2
    manifest = json.loads((tmp_path / "out/tokenbundle.json").read_bytes())
    assert manifest["options"] == MARKERS | {
        "special": [[token, None] for token in MARKERS["special"]],
        **dict.fromkeys(("add_bos", "add_eos"), True),
    }
    assert load(tmp_path / "out", add_bos=False, add_eos=False).encode("the") == the


@pytest.mark.slow
@pytest.mark.parametrize("name", ["nanochat", "spiece", "curriculum", "gpt2", "character", "ranks", "merges"])
def test_a_bundle_with_markers_verifies_against_its_source(name, sources, tmp_path):
    pack(sources[name], tmp_path / "out", **MARKERS, add_bos=True, add_eos=False)
    assert verify(tmp_path / "out", against=sources[name]).ok


def test_dendro_takes_tokens_but_not_another_frame(tmp_path):
    pack("dendro", tmp_path, special="<|p|>", pad="<|p|>", add_bos=True)
    tokenizer = AutoTokenizer.from_pretrained(tmp_path, trust_remote_code=True)
    assert tokenizer.encode("<|p|>") == [1, tokenizer.pad_token_id, 2] and tokenizer.pad_token_id == len(load("dendro"))
    with pytest.raises(BundleError, match="always add its own BOS and EOS"):
        load("dendro", add_eos=False)


def test_a_pickle_with_other_control_tokens(tmp_path):
    encoding = encoding_of(trained_ranks(), controls={f"<|reserved_{n}|>": 900 + n for n in range(4)})
    file = write_pickle(tmp_path, encoding)
    report = pack(file, tmp_path / "plain")
    assert report.family == "nanochat" and "'<|reserved_0|>', pass that as --bos" in report.notes[-1]
    assert load(tmp_path / "plain").encode("the<|reserved_3|>") == [*encoding.encode("the"), 903]
    pack(file, tmp_path / "out", bos="<|reserved_0|>")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out", trust_remote_code=True)
    assert tokenizer.encode("the") == [900, *encoding.encode("the")] and tokenizer.chat_template is None


def test_the_chat_format_needs_only_its_own_tokens(tmp_path):
    controls = {name: 900 + n for n, name in enumerate(["<|mine|>", *reversed(CONTROLS[:5])])}
    pack(write_pickle(tmp_path, encoding_of(trained_ranks(), controls=controls)), tmp_path / "out")
    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    assert load(tmp_path / "out").render_conversation(chat)[0] == [905, 904, 97, 903, 902, 98, 901]
    assert len(json.loads((tmp_path / "out/tokenbundle.json").read_bytes())["chats"]) == 3


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("tokens.txt", "\ufeff<a>\r\n\r\n[b]=950 \r\n<c>\r\n"),
        ("tokens", '{"<a>": 900, "[b]": 950, "<c>": 901}'),
        ("tokens.json", '\ufeff["<a>", "<c>"]'),
    ],
)
def test_a_file_of_control_tokens(name, text, ranks, tmp_path):
    (tmp_path / name).write_bytes(text.encode())
    tokenizer = load(ranks, pattern="gpt2", special_tokens=tmp_path / name, special={"[b]": 950, "<d>": None})
    assert tokenizer.encode("<a>[b]<c><d>") == [900, 950, 901, 902]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"<a>\n<b> 901\n", "line 2: .* not plainly one token"),
        (b"<a>,900\n", "line 1: .* not plainly one token"),
        (b"```text\n<a>\n```\n", "line 1: .* is Markdown"),
        (b"<a>\n`<b>`\n", "line 2: .* is Markdown"),
        (b"\n", "lists no token"),
        ("<a>".encode("utf-16"), "not UTF-8"),
        (b'{"<a>": 900, "<a>": 901}', "given twice"),
        (b'{"<a>": "<b>"}', "give a whole number"),
        (b'["<a>",', "not valid JSON"),
    ],
)
def test_a_bad_file_of_control_tokens(data, message, ranks, tmp_path):
    (tmp_path / "tokens").write_bytes(data)
    with pytest.raises(BundleError, match=f"tokens.*{message}"):
        load(ranks, pattern="gpt2", special_tokens=tmp_path / "tokens")


@pytest.mark.parametrize(
    ("name", "options", "message", "remedy"),
    [
        ("ranks", {"eos": "<|e|>"}, "is not one of its tokens; .* --special '<|e|>'", {"special": "<|e|>"}),
        ("ranks", {"eos": "the"}, "is an ordinary token; .* --special 'the'", {"special": "the"}),
        ("ranks", {"special": "<s>=5"}, "gives '<s>' the id 1, not 5", {"special": "<s>"}),
        ("spiece", {"special": "<x>=700"}, "can only have the next id, 600", {"special": "<x>"}),
        ("spiece", {"pattern": "gpt2"}, "leave --pattern out", {"pattern": None}),
        ("nanochat", {"pattern": "gpt2"}, "leave --pattern out", {"pattern": "nanochat"}),
        ("gpt2", {"add_bos": True}, "no BOS token for --add-bos; name one with --bos", {"bos": "<|endoftext|>"}),
    ],
)
def test_each_refusal_has_a_remedy_that_works(name, options, message, remedy, sources):
    with pytest.raises(BundleError, match=message):
        load(sources[name], **options)
    assert load(sources[name], **options | remedy).encode("a")


def test_an_unknown_option_is_an_error(ranks):
    with pytest.raises(TypeError, match="'patern'"):
        load(ranks, patern="gpt2")


def test_show_and_encode_take_the_options(ranks, bundles, tmp_path, capsys):
    the = encoding_of(trained_ranks()).encode("the 123")
    report = show([ranks, bundles["character"]], text="the 123", pattern="nanochat")
    assert [token.id for token in report.samples[0].tokens] == the and len(report.samples[1].tokens) == 7
    (tmp_path / "a.txt").write_text("the 123")
    for n, (flags, right) in enumerate(
        [
            ("", the),
            ("--special <b> --bos <b>", [900, *the]),
            ("--special <b> --special <e> --bos <b> --eos <e>", [*the, 901]),
            ("--special <b> --special <e> --bos <b> --eos <e> --add-bos --no-add-eos", [900, *the]),
        ]
    ):
        arguments = [ranks, tmp_path / "a.txt", "--out", tmp_path / str(n), "--pattern", "nanochat", *flags.split()]
        assert main(["encode", *map(str, arguments)]) == 0
        assert Shards(tmp_path / str(n))[0].tolist() == right
        assert ("No marker parts the documents" in capsys.readouterr().out) == (not flags)


def test_load_runs_no_code_of_the_bundles_and_leaves_nothing(sources, tmp_path, monkeypatch):
    pack(sources["merges"], tmp_path / "out")
    (tmp_path / "out/tokenization_bpe.py").write_text("raise SystemExit")
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    for source in (tmp_path / "out", sources["merges"], byte_level("<s>", "<pad>", "</s>")):
        tokenizer = pickle.loads(pickle.dumps(load(source)))
        assert tokenizer.engine == "native" and os.listdir(scratch) == []
        assert tokenizer.encode_ordinary(DOCUMENTS[0]) == reference_encoder("merges", sources["merges"])(DOCUMENTS[0])


@pytest.mark.slow
def test_live_objects_are_sources(sources, bundles, tmp_path):
    encoding = encoding_of(trained_ranks(), controls={"<e>": 905})
    processor = SentencePieceProcessor(str(sources["spiece"]), add_bos=True)
    stock, library = AutoTokenizer.from_pretrained(sources["merges"]), wordpiece()
    for family, source, right in [
        ("bpe", encoding, lambda text: encoding.encode(text, allowed_special="all")),
        ("spiece", processor, processor.encode),
        ("stock", stock, stock.encode),
        ("stock", library, lambda text: library.encode(text).ids),
    ]:
        out = tmp_path / type(source).__name__
        assert pack(source, out).family == family
        texts = [*TEXTS, "a<e>"]
        assert AutoTokenizer.from_pretrained(out, trust_remote_code=True)(texts)["input_ids"] == list(map(right, texts))
        assert show(source, text="a").tokenizers == (f"the {type(source).__name__} object",)
    pack(encoding_of(trained_ranks()), tmp_path / "chat")
    assert contents(tmp_path / "chat") == contents(bundles["nanochat"])
    with pytest.raises(BundleError, match="the dict object is no source"):
        load({})
