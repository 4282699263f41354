import json
import re
import shutil
from html.parser import HTMLParser

import pytest
import tokenizers
import vocabularies
from corpus_files import CHATS, TEXTS, tiny_encoding, write_corpus

from tokenbundle import BundleError, show
from tokenbundle.cli import main
from tokenbundle.families.nanochat import render_chat

HOSTILE = "<img src=x onerror=alert(1)>\x1b[2J\x9b\u202e{{ 7 * 7 }}&amp;"


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(path.read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


def test_tokens_have_tiktokens_ids(bundles):
    text = "The 🦉 <|bos|> function"
    (sample,) = show(bundles["nanochat"], text=text).samples
    assert [token.id for token in sample.tokens] == tiny_encoding().encode_ordinary(text)
    assert "".join(token.text for token in sample.tokens) == text


def test_tokens_stand_above_their_ids(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "16")
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    assert main(["show", "dendro", "--text", "a \\\né"]) == 0
    assert capsys.readouterr().out.splitlines() == [
        "dendro, text: 6 tokens",
        r"a   ·  \\ \n",
        "100 35 95 13",
        "",
        r"\xc3 \xa9",
        "198  172",
        "",
    ]


@pytest.mark.parametrize("layout", ["lines", "one", "list", "lines named json"])
def test_a_chat_marks_what_is_trained_on(bundles, tmp_path, layout):
    path = write_corpus(tmp_path / ("a.jsonl" if layout == "lines" else "a.json"), CHATS[:2], "messages")
    if layout in ("one", "list"):
        path.write_text(json.dumps(CHATS[0] if layout == "one" else [{"messages": c} for c in CHATS[:2]], indent=2))
    samples = show(bundles["nanochat"], chat=path).samples
    found = [([token.id for token in s.tokens], [token.trained for token in s.tokens]) for s in samples]
    assert found == [render_chat(tiny_encoding(), chat) for chat in CHATS[: 1 if layout == "one" else 2]]


def test_the_marks_need_no_colour(bundles, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "200")
    monkeypatch.setenv("NO_COLOR", "1")
    chat = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    path = write_corpus(tmp_path / "a.jsonl", [chat] * 21, "messages")
    assert main(["show", str(bundles["nanochat"]), "--chat", str(path)]) == 0
    title, tokens, _, marks, *_, note = capsys.readouterr().out.splitlines()
    assert title.endswith("a.jsonl line 1: 7 tokens, 2 trained on (^)") and "first 20" in note
    assert tokens[marks.index("^") :].split() == ["b", "<|assistant_end|>"]


def test_bytes_per_token_on_each_file(bundles, tmp_path):
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"[UNK]": 0, "one": 1}, "[UNK]"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    words.add_special_tokens(["[UNK]"])
    words.enable_truncation(1)
    words.save(str(tmp_path / "tokenizer.json"))
    write_corpus(tmp_path / "corpus/a.parquet")
    (tmp_path / "corpus/b.txt").write_text("one two one")
    names = [bundles["nanochat"], bundles["nanochat"] / "tokenizer.json", "dendro", "character", tmp_path]
    report = show(names, corpus=tmp_path / "corpus")
    first, second = report.comparisons
    size, count = len("".join(TEXTS).encode()), sum(len(tiny_encoding().encode_ordinary(text)) for text in TEXTS)
    assert (first.file, first.text_bytes, report.total.text_bytes) == ("a.parquet", size, size + 11)
    assert [score.bytes_per_token for score in first.scores[:4]] == [size / count, size / count, 1, None]
    assert "character refuses a.parquet" in report.notes[0] and report.total.scores[3].tokens is None
    assert [(score.tokens, score.unknown_tokens) for score in second.scores[3:]] == [(11, 0), (3, 1)]
    assert show("dendro", corpus=tmp_path / "corpus/a.parquet", max_mb=1e-6).comparisons[0].text_bytes == len(
        TEXTS[0].encode()
    )


def test_text_never_becomes_markup_or_escape_codes(bundles, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.delenv("NO_COLOR", raising=False)
    whole = tokenizers.Tokenizer(tokenizers.models.WordLevel({HOSTILE: 0}, HOSTILE))
    (folder := tmp_path / HOSTILE).mkdir()
    whole.save(str(folder / "tokenizer.json"))
    corpus, page = write_corpus(tmp_path / f"{HOSTILE}.jsonl", [HOSTILE]), tmp_path / "new/page.html"
    options = ["--text", HOSTILE, "--corpus", str(corpus), "--html", str(page)]
    assert main(["show", str(folder), str(bundles["nanochat"]), "character", *options]) == 0
    printed, colours = re.subn(r"\x1b\[(?:0|(?:1;)?38;5;16;48;5;\d+)m", "", capsys.readouterr().out)
    assert colours > 20 and printed.replace("\n", "").isprintable()
    found = Page(page)
    assert not found.tags & {"img", "script", "link"} and not {"src", "href", "onerror"} & dict(found.attributes).keys()
    assert found.text.replace("\n", "").isprintable() and "url(" not in found.text
    assert r"<img src=x onerror=alert(1)>\x1b[2J\x9b\u202e{{ 7 * 7 }}&amp;.jsonl" in found.text
    assert r"<img·src=x·onerror=alert(1)>\x1b[2J" in found.text


def test_the_charts_bars_are_to_scale(bundles, tmp_path):
    report = show([bundles["nanochat"], "dendro"], corpus=write_corpus(tmp_path / "a.jsonl"), html=tmp_path / "a.html")
    styles = [value for name, value in Page(tmp_path / "a.html").attributes if name == "style"]
    long, short = (float(re.fullmatch(r"width: (.*)%", style)[1]) for style in styles)
    assert long / short == pytest.approx(report.comparisons[0].scores[0].bytes_per_token, rel=1e-3)


def test_a_strangers_code_is_not_run(bundles, tmp_path):
    shutil.copyfile(bundles["nanochat"] / "tokenizer.json", tmp_path / "tokenizer.json")
    (tmp_path / "own.py").write_text("raise SystemExit('it ran')")
    (tmp_path / "tokenizer_config.json").write_text('{"auto_map": {"AutoTokenizer": ["own.Own", "own.Own"]}}')
    with pytest.raises(BundleError, match="the class own.Own, .* pass --trust-remote-code"):
        show(tmp_path, text="the")
    shown = show(tmp_path / "tokenizer.json", text="the")
    assert [token.id for token in shown.samples[0].tokens] == tiny_encoding().encode("the")


def test_what_cannot_be_shown_is_refused(bundles, tmp_path):
    chats = write_corpus(tmp_path / "a.jsonl", [CHATS[0], CHATS[0][::-1]], "messages")
    (tmp_path / "b.json").write_text('[\n  {"role": "user",}\n]')
    for bundle, options, message in (
        ("dendro", {}, "nothing to show"),
        ("character", {"text": "é"}, "not printable ASCII"),
        ("dendro", {"chat": chats}, "it has no chat template for --chat"),
        (bundles["nanochat"], {"chat": chats}, "a.jsonl line 2: message 0 has the role"),
        (bundles["nanochat"], {"chat": tmp_path / "b.json"}, "b.json line 2: not JSON"),
        ("dendro", {"text": "a", "html": chats}, "is not a page"),
    ):
        with pytest.raises(BundleError, match=message):
            show(bundle, **options)


@pytest.mark.hub
def test_hub_tokenizers_are_shown():
    gpt2, t5 = show(["openai-community/gpt2", "hf://google-t5/t5-small"], text="Hello world").samples
    assert [(token.id, token.text) for token in gpt2.tokens] == [(15496, "Hello"), (995, " world")]
    assert [(token.id, token.text) for token in t5.tokens] == [(8774, " Hello"), (296, " world")]


def test_unused_and_rare_ids_and_the_round_trip(tmp_path, capsys):
    """Dendro has an id for each byte. The other tokenizer has four words, and lowers the case."""
    library = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0, "b": 1, "c": 2, "?": 3}, "?"))
    library.normalizer, library.decoder = tokenizers.normalizers.Lowercase(), tokenizers.decoders.Fuse()
    library.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex("."), "isolated")
    library.save(str(lowering := tmp_path / "tokenizer.json"))
    (tmp_path / "1.txt").write_text("a" * 9)
    (tmp_path / "2.txt").write_text("aB")
    report = show(["dendro", lowering], corpus=f"{tmp_path}/*.txt")
    found = [[(s.unused_share, s.rare_share, s.round_trip) for s in row.scores] for row in report.comparisons]
    assert found == [
        [(255 / 256, 1 / 256, True), (3 / 4, 1 / 4, True)],
        [(254 / 256, 2 / 256, True), (2 / 4, 2 / 4, False)],
    ]
    assert main(["show", "dendro", str(lowering), "--corpus", f"{tmp_path}/*.txt"]) == 0
    printed = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert printed[-3:] == ["Unused ids 99.2% 50.0%", "Rare ids 0.4% 25.0%", "Round trip exact changed"]


def test_each_rank_file_may_have_its_own_pattern(bundles, tmp_path):
    ranks = shutil.copy(bundles["nanochat"] / "tokenizer/ranks.tiktoken", tmp_path / "a=1.tiktoken")
    patterns, text = [r"[^=](?=x)|[\s\S]", r"[\s\S]+", vocabularies.GPT2_PATTERN], "return the 1234"
    report = show([f"{ranks}={patterns[0]}", ranks, f"{ranks}=gpt2"], text=text, pattern=patterns[1])
    encodings = [vocabularies.encoding_of(vocabularies.trained_ranks(), pattern=pattern) for pattern in patterns]
    assert [[token.id for token in sample.tokens] for sample in report.samples] == [e.encode(text) for e in encodings]


def test_the_page_names_no_folder_but_to_tell_names_apart(bundles, tmp_path):
    private = tmp_path / "private"
    copies = [shutil.copytree(bundles["nanochat"], private / name) for name in ("run1/out/tok", "run2/out/tok", "solo")]
    write_corpus(private / "corpus/inner/a.jsonl")
    (private / "corpus/notes.bin").write_text("passed over")
    corpus = [private / "corpus", write_corpus(tmp_path / "b.jsonl")]
    report = show([*copies, "character"], text="hi", corpus=corpus, html=tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "private" in report.notes[0] and not any(name in page for name in ("private", "inner", tmp_path.name))
    assert all(name in page for name in (">run1/tok<", ">run2/tok<", ">solo<", "character refuses a.jsonl"))
