"""What `train` learns does not depend on how the text reaches it."""

import gzip
import hashlib
import json
import threading
import unicodedata

import pytest
from corpus_files import TEXTS, write_corpus
from rustbpe_reference import rustbpe_tokens
from vocabularies import DOCUMENTS

from tokenbundle import BundleError, _engine, train
from tokenbundle.cli import main
from tokenbundle.formats.patterns import PATTERNS
from tokenbundle.formats.rank_reference import read_ranks
from tokenbundle.texts import reading

pytestmark = [pytest.mark.one_line, pytest.mark.usefixtures("unverified")]
LONG = "\n\n".join(DOCUMENTS[:8])


def tokens_in(bundle):
    return list(read_ranks(bundle / "tokenizer/ranks.tiktoken"))


def recorded(bundle):
    return json.loads((bundle / "tokenbundle.json").read_bytes())["training"]


@pytest.mark.parametrize(("cores", "engine"), [(1, "tokenbundle"), (5, "tokenbundle"), (2, "rustbpe")])
def test_any_files_on_any_cores_give_rustbpes_tokens_and_one_record(cores, engine, tmp_path, monkeypatch):
    monkeypatch.setattr(_engine, "usable_cores", lambda: cores)
    monkeypatch.setenv("TOKENBUNDLE_ENGINE", "portable" if engine == "rustbpe" else "")
    texts = {"a.jsonl": [LONG, *TEXTS], "b.parquet": DOCUMENTS[8:20], "c.jsonl.gz": DOCUMENTS[20:24]}
    for name, documents in texts.items():
        write_corpus(tmp_path / "corpus" / name, documents)
    texts["d.txt"] = [LONG.replace("\r\n", "\n")]
    (tmp_path / "corpus/d.txt").write_bytes(texts["d.txt"][0].replace("\n", "\r\n").encode("utf-8-sig"))
    (tmp_path / "corpus/e.jsonl").write_bytes(b'{\n{"text": "x\\ud800y"}\n')
    (tmp_path / "corpus/f.txt.gz").write_bytes(gzip.compress(b"good\nb\xe4d\nline\n"))
    texts |= {"e.jsonl": ["x\ufffdy"], "f.txt.gz": ["good\nline\n"]}
    report = train(tmp_path / "corpus", vocab_size=1200, out=tmp_path / "out", pattern="gpt2", skip_bad=True)
    assert tokens_in(tmp_path / "out") == rustbpe_tokens(sum(texts.values(), []), PATTERNS["gpt2"], 1200)
    assert recorded(tmp_path / "out")["trainer"].split()[0] == engine
    assert recorded(tmp_path / "out")["files"] == [
        {"name": name, "text_bytes": len(data), "text_sha256": hashlib.sha256(data).hexdigest()}
        for name, data in ((name, "".join(documents).encode()) for name, documents in texts.items())
    ]
    places = [line.split(":")[0].removeprefix(str(tmp_path / "corpus")) for line in report.skipped]
    assert (report.skipped_count, places) == (2, ["/e.jsonl line 1", "/f.txt.gz line 2"])


def test_a_bad_line_behind_many_blocks_of_text_has_its_number(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 64)
    (tmp_path / "a.txt").write_bytes(b"one line\r\n" * 100 + b"b\xe4d\n")
    with pytest.raises(BundleError, match="a.txt line 101: not UTF-8"):
        train([write_corpus(tmp_path / "b.jsonl"), tmp_path / "a.txt"], vocab_size=300, out=tmp_path / "out")


def test_nfc_and_a_pattern_that_the_engine_does_not_know(tmp_path):
    texts = [*DOCUMENTS[:9], "cafe\u0301 \u212b \u1100\u1161 " * 300]
    corpus = [write_corpus(tmp_path / "a.jsonl", texts[:5]), write_corpus(tmp_path / "b.jsonl", texts[5:])]
    normal = [unicodedata.normalize("NFC", text) for text in texts]
    for pattern, library in ((PATTERNS["qwen"], "tokenbundle"), (r"\s*\S+|\s+", "rustbpe")):
        train(corpus, vocab_size=600, out=tmp_path / library, pattern=pattern, nfc=True)
        assert tokens_in(tmp_path / library) == rustbpe_tokens(normal, pattern, 600)
        assert recorded(tmp_path / library)["trainer"].split()[0] == library


def test_a_generator_is_run_on_its_callers_thread(tmp_path):
    threads = set()
    texts = (threads.add(threading.current_thread()) or text for text in DOCUMENTS)
    train(texts, vocab_size=500, out=tmp_path / "out", pattern="o200k")
    assert tokens_in(tmp_path / "out") == rustbpe_tokens(DOCUMENTS, PATTERNS["o200k"], 500)
    assert threads == {threading.current_thread()}


@pytest.mark.parametrize("family", ["nanochat", "bpe", "spiece", "curriculum"])
def test_several_sizes_are_the_bundles_of_separate_runs(family, tmp_path):
    first, second = write_corpus(tmp_path / "a.jsonl"), write_corpus(tmp_path / "b.jsonl", DOCUMENTS[-5:])
    call = {"stages": [f"a=0.6:{first}", f"b=0.4:{second}"]} if family == "curriculum" else {"corpus": first}
    call |= {"family": family, "eos": "<|end|>"}
    report = train(vocab_size=[520, 450, 520], out=tmp_path / "both", **call)
    assert [(each.out, each.vocab_size) for each in report.bundles] == [
        (str(tmp_path / "both" / str(n)), n) for n in (450, 520)
    ]
    for size in (450, 520):
        train(vocab_size=size, out=tmp_path / str(size), **call)
        alone, together = (
            json.loads((at / str(size) / "tokenbundle.json").read_bytes()) for at in (tmp_path, tmp_path / "both")
        )
        assert (alone["files"], alone["training"]) == (together["files"], together["training"])


def test_no_size_is_written_unless_all_can_be(tmp_path, capsys):
    command = ["train", "--out", str(tmp_path / "out"), "--vocab-size", "300", str(write_corpus(tmp_path / "a.jsonl"))]
    for more, message in (("400,90000", "pairs for only"), ("32,768", "--vocab-size is 32;")):
        assert main([*command, "--vocab-size", more]) == 2
        assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"family": "spiece"}, "learned by sentencepiece"),
        ({"pattern": r"\s*\S+|\s+"}, "learned by rustbpe"),
        ({"corpus": iter(DOCUMENTS)}, "cannot read an iterable"),
    ],
)
def test_a_scheduler_that_could_not_help_is_refused(options, message, tmp_path):
    call = {"corpus": write_corpus(tmp_path / "a.jsonl"), "scheduler": str(tmp_path / "absent.json"), **options}
    with pytest.raises(BundleError, match=message):
        train(vocab_size=400, out=tmp_path / "out", **call)
