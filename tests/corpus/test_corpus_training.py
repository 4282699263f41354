import dataclasses
import hashlib
import json
import random
from collections import Counter
from itertools import pairwise

import pytest
import rustbpe
import sentencepiece
import vocabularies
from corpus_files import TEXTS, write_corpus
from transformers import AutoTokenizer
from vocabularies import GPT2_PATTERN, encoding_of

from tokenbundle import BundleError, train
from tokenbundle.cli import main
from tokenbundle.families.trainers import curriculum as learning
from tokenbundle.formats.curriculum_rules import pieces
from tokenbundle.formats.ranks import read_rank_folder
from tokenbundle.training import run as training

pytestmark = pytest.mark.one_line

OTHER = [f"def f{n}(x):\n    return x * {n} + g{n % 7}(x)\n" for n in range(200)]


def plain_merges(texts, earlier, count):
    """Counts all pairs anew for each merge."""

    def merged(ids, pair, result):
        out = []
        for i in ids:
            if out and (out[-1], i) == pair:
                out[-1] = result
            else:
                out.append(i)
        return out

    words = [(list(piece.encode()), n) for piece, n in Counter(p for text in texts for p in pieces(text)).items()]
    merges = []
    for step in range(len(earlier) + count):
        counts = Counter()
        for ids, weight in words:
            for pair in pairwise(ids):
                counts[pair] += weight
        if step >= len(earlier) and not counts:
            break
        merges.append(earlier[step] if step < len(earlier) else min(counts, key=lambda pair: (-counts[pair], pair)))
        words = [(merged(ids, merges[-1], 257 + step), weight) for ids, weight in words]
    return merges[len(earlier) :]


def learn_stage(texts, earlier, count):
    counter = learning.SPLITTING.counter()
    counter.add(texts)
    return learning.stage_learner(counter, earlier, count).merges()


def recorded(bundle):
    return json.loads((bundle / "tokenbundle.json").read_bytes())["training"]


def test_a_worked_example():
    # aa is in both pieces, twice over. Then ab, (aa)a and " (aa)" are level but for their ids.
    assert learn_stage(["aaab aaac"], [], 3) == [(97, 97), (257, 97), (32, 258)]


@pytest.mark.parametrize("seed", range(60))
def test_stages_equal_a_plain_reference(seed):
    rng, earlier = random.Random(seed), []
    for _ in range(3):
        alphabet = rng.choice(["ab", "aaab ", "abc \n", "aé中🦉 \u3000\x1c", "a" * 300 + " b"])
        texts = ["".join(rng.choices(alphabet, k=rng.randint(0, 400))) for _ in range(rng.randint(1, 3))]
        count = rng.choice([1, 10, 40])
        learned = learn_stage(texts, earlier, count)
        assert learned == plain_merges(texts, earlier, count)
        earlier += learned


def test_one_stage_equals_rustbpe_on_the_same_pieces():
    text = "".join(vocabularies.DOCUMENTS)  # long enough to be split in several windows
    trainer = vocabularies.rustbpe.Tokenizer()
    trainer.train_from_iterator(pieces(text), 2256, pattern=r"[\s\S]+")
    tokens = [*vocabularies.BYTES, None]
    for left, right in learn_stage([text], [], 2000):
        tokens.append(tokens[left] + tokens[right])
    assert tokens[257:] == [bytes(token) for token, _ in trainer.get_mergeable_ranks()][256:]


@pytest.mark.slow
def test_nanochat_has_rustbpes_ranks_and_records_its_corpus(tmp_path, capsys):
    corpus, out = write_corpus(tmp_path / "docs.parquet", vocabularies.DOCUMENTS), tmp_path / "bundles/909"
    assert main(["train", str(corpus), "--vocab-size", "909,300", "--out", str(out.parent)]) == 0
    printed = capsys.readouterr().out
    assert all(f"Verified {out.parent / size} against tiktoken" in printed for size in ("300", "909"))
    vocabulary = read_rank_folder(out / "tokenizer")
    assert vocabulary.ranks == vocabularies.trained_ranks() and vocabulary.pattern == vocabularies.NANOCHAT_PATTERN
    assert vocabulary.control_ids == dict(zip(vocabularies.CONTROLS, range(900, 909), strict=True))
    data = "".join(vocabularies.DOCUMENTS).encode()
    assert recorded(out)["files"] == [
        {"name": "docs.parquet", "text_bytes": len(data), "text_sha256": hashlib.sha256(data).hexdigest()}
    ]
    assert "MB of text from docs.parquet" in (out / "README.md").read_text("utf-8")
    assert not any(str(tmp_path).encode() in path.read_bytes() for path in out.rglob("*") if path.is_file())


@pytest.mark.slow
def test_a_curriculum_learns_each_stage_from_its_own_text(tmp_path, capsys):
    prose, code = write_corpus(tmp_path / "a=b:c.jsonl", TEXTS[:8]), write_corpus(tmp_path / "code.jsonl", OTHER)
    stages, out = ["--stage", f"prose=0.75:{prose}", "--stage", f"code=25%:{code}"], tmp_path / "bundle"
    assert main(["train", "--family", "curriculum", *stages, "--vocab-size", "337", "--out", str(out), "--json"]) == 0
    expected = [
        {"name": "prose", "share": 0.75, "first_id": 257, "last_id": 316},
        {"name": "code", "share": 0.25, "first_id": 317, "last_id": 336},
    ]
    assert json.loads(capsys.readouterr().out)["stages"] == recorded(out)["stages"] == expected
    assert json.loads((out / "tokenizer_config.json").read_bytes())["stages"] == expected
    merges = plain_merges(TEXTS[:8], [], 60)
    merges += plain_merges(OTHER, merges, 20)
    lines = (out / "merges.txt").read_text().splitlines()[2:]
    assert lines == [f"{left} {right} {i}" for i, (left, right) in enumerate(merges, 257)]


@pytest.mark.slow
@pytest.mark.parametrize("unigram", [False, True])
def test_spiece_is_lossless(tmp_path, unigram, request):
    if unigram:
        request.getfixturevalue("unverified")
    out = tmp_path / "bundle"
    assert train(write_corpus(tmp_path / "a.jsonl"), vocab_size=700, out=out, family="spiece", unigram=unigram).ok
    model, text = sentencepiece.SentencePieceProcessor(str(out / "tokenizer.model")), "  Two\tﬁ  𓀀\n"
    assert model.get_piece_size() == 700 and model.decode(model.encode(text)) == text
    assert all(model.get_score(i).is_integer() for i in range(700)) != unigram


@pytest.mark.parametrize("family", ["nanochat", "spiece", "curriculum"])
def test_bad_corpora_are_refused_and_nothing_is_written(tmp_path, family, unverified):
    corpus, call = tmp_path / "a.jsonl", {"family": family, "out": tmp_path / "out"}
    for data, message in (
        (b'{"text": "a"}\n{"text"\n', "a.jsonl line 2: not one JSON value"),
        (b"{\n", "a.jsonl line 1: not one JSON value"),
        (b"\n", "has no text"),
        (b'{"text": "abc"}\n', "for only .* lower"),
    ):
        corpus.write_bytes(data)
        with pytest.raises(BundleError, match=message):
            train(corpus, vocab_size=400, **call)
        assert list(tmp_path.iterdir()) == [corpus]
    write_corpus(corpus, OTHER)
    corpus.write_bytes(b'{\n{"text": "\\ud800"}\n' + corpus.read_bytes())
    assert train(corpus, vocab_size=300, skip_bad=True, **call).skipped_count == (1 if family == "nanochat" else 2)


@pytest.mark.parametrize("family", ["nanochat", "curriculum"])
def test_a_megabyte_of_one_character_makes_no_giant_token(tmp_path, family, unverified):
    corpus = write_corpus(tmp_path / "a.jsonl", [" " * 2**20 + "x", "a" * 2**20, *OTHER])
    assert train(corpus, vocab_size=330, out=tmp_path / "out", family=family).vocab_size == 330


def test_max_mb_stops_the_reading(tmp_path, unverified):
    corpus = [write_corpus(tmp_path / "a.jsonl"), tmp_path / "b.jsonl"]
    corpus[1].write_text("not read")
    report = train(corpus, vocab_size=300, out=tmp_path / "out", max_mb=0.002)
    data = "".join(TEXTS).encode()[:2000]
    assert report.text_bytes == 2000 and "--max-mb" in report.notes[0]
    assert [file["text_sha256"] for file in recorded(tmp_path / "out")["files"]] == [hashlib.sha256(data).hexdigest()]


def test_a_bundle_that_fails_verification_is_not_written(tmp_path, monkeypatch, unverified):
    monkeypatch.setattr(training, "verify_repo", lambda *_, **__: dataclasses.replace(unverified, ok=False))
    corpus = write_corpus(tmp_path / "a.jsonl")
    assert main(["train", str(corpus), "--vocab-size", "300", "--out", str(tmp_path / "out")]) == 1
    assert list(tmp_path.iterdir()) == [corpus]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vocab_size": 257}, "give 258 to"),
        ({"family": "dendro"}, "cannot be trained"),
        ({"stages": ["a.txt"]}, "NAME=SHARE:CORPUS"),
        ({"stages": ["a=0.5:x", "b=0.3:x"]}, "add up to 0.8"),
        ({"stages": ["a=0.5:x", "a=0.5:x"]}, "named twice"),
        ({"stages": ["a=100:x", "b=0:x"]}, "'b' gets no id"),
        ({"stages": ["a=1:x"], "family": "nanochat"}, "only a curriculum has stages"),
        ({"stages": ["a=1:x"], "corpus": "x"}, "belongs to no stage"),
        ({"unigram": True}, "only SentencePiece"),
        ({"max_mb": 0}, "--max-mb is 0"),
        ({"out": "."}, "not empty"),
        ({}, "no corpus was named"),
    ],
)
def test_options_that_make_no_sense_are_refused(tmp_path, options, message):
    with pytest.raises(BundleError, match=message):
        train(**{"vocab_size": 300, "family": "curriculum", "out": tmp_path / "out", **options})


def test_a_pattern_and_control_tokens_of_ones_own(tmp_path, unverified):
    corpus = write_corpus(tmp_path / "a.jsonl")
    options = {
        "pattern": "gpt2",
        "special": ["<s>=0", "<|im_start|>"],
        "bos": "<s>",
        "eos": "<|im_end|>",
        "add_bos": True,
    }
    report = train(corpus, vocab_size=400, out=tmp_path / "out", **options)
    trainer = rustbpe.Tokenizer()
    trainer.train_from_iterator(iter(TEXTS), 397, pattern=GPT2_PATTERN)
    ranks = {bytes(token): rank + 1 for token, rank in trainer.get_mergeable_ranks()}
    encoding = encoding_of(ranks, pattern=GPT2_PATTERN, controls={"<|im_start|>": 398, "<|im_end|>": 399})
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out", trust_remote_code=True)
    text = f"<|im_start|>{TEXTS[0]}<|im_end|>"
    assert (report.family, report.vocab_size, tokenizer.eos_token_id) == ("bpe", 400, 399)
    assert tokenizer.encode(text) == [0, *encoding.encode(text, allowed_special="all")]


@pytest.mark.parametrize("family", ["nanochat", "spiece", "curriculum"])
def test_every_trained_family_takes_markers_within_its_size(family, tmp_path, unverified):
    corpus = write_corpus(tmp_path / "a.jsonl")
    report = train(corpus, vocab_size=500, out=tmp_path / "out", family=family, eos="<|im_end|>")
    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "out", trust_remote_code=True)
    assert (report.family, len(tokenizer), tokenizer.eos_token_id) == (family, 500, 499)
    with pytest.raises(BundleError, match="takes no --nfc; .* --family bpe"):
        train(corpus, vocab_size=500, out=tmp_path / "other", family=family, nfc=True)
