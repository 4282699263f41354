import random
from collections import Counter

import pytest
import resizing_cases as cases
import tokenizers
import vocabularies
from resizing_cases import ids_of, read
from sentencepiece import SentencePieceProcessor

import tokenbundle
from tokenbundle import BundleError
from tokenbundle.engine.learning import continue_merges
from tokenbundle.resizing import choosing
from tokenbundle.resizing.corpus import split_corpus
from tokenbundle.resizing.vocabulary import NewToken

pytestmark = pytest.mark.usefixtures("without_readers")
QUICK = ["nanochat", "spiece_folder", "byte_level", "llama"]
KINDS = [
    *QUICK,
    *(pytest.param(k, marks=pytest.mark.slow) for k in ("ranks", "merges", "gpt2", "curriculum", "spiece")),
]
UNSEEN = "".join(cases.greek(20, seed=1))


def base_of(source, folder):
    tokenbundle.pack(source, folder / "base")
    return read(folder / "base")


@pytest.mark.parametrize("kind", KINDS)
def test_extend_keeps_every_id_and_shortens_the_language(kind, bpe_sources, corpus, tmp_path):
    report = tokenbundle.extend(bpe_sources[kind], corpus, add=120, out=tmp_path / "out")
    old, new = base_of(bpe_sources[kind], tmp_path), read(tmp_path / "out")
    assert report.ok and len(new) == len(old) + 120 == report.vocab_size
    assert old.get_vocab().items() <= new.get_vocab().items()
    assert new.special_tokens_map == old.special_tokens_map
    assert 2.5 * len(ids_of(new, UNSEEN)) < len(ids_of(old, UNSEEN))
    assert 2.5 * report.held_out.tokens_after < report.held_out.tokens_before
    for text in (UNSEEN, *cases.ODD_TEXTS):
        assert new.decode(ids_of(new, text)) == old.decode(ids_of(old, text))
    marked = f"The class {old.eos_token}is {old.eos_token} here"
    assert new(marked)["input_ids"] == old(marked)["input_ids"]
    if new.is_fast:
        model = new.backend_tokenizer.model
        for i in range(len(old), len(new)):
            assert [token.id for token in model.tokenize(model.id_to_token(i))] == [i]


@pytest.mark.parametrize("kind", KINDS)
def test_trim_keeps_the_tokens_of_kept_text(kind, bpe_sources, english, tmp_path):
    report = tokenbundle.trim(bpe_sources[kind], english, keep=450, out=tmp_path / "out")
    old, new, old_ids = base_of(bpe_sources[kind], tmp_path), read(tmp_path / "out"), cases.old_ids(tmp_path / "out")
    assert report.ok and len(new) == len(old_ids) == 450
    assert new.convert_ids_to_tokens(list(range(450))) == old.convert_ids_to_tokens(old_ids)
    texts = [*" ".join(vocabularies.DOCUMENTS[:3]).split(), f"a {old.eos_token} b", *cases.ODD_TEXTS, UNSEEN]
    same = [text for text in set(texts) if set(old(text)["input_ids"]) <= set(old_ids)]
    assert 50 < len(same) < len(set(texts))
    for text in same:
        assert [old_ids[i] for i in new(text)["input_ids"]] == old(text)["input_ids"]
    for text in texts[-50:]:
        assert new.decode(ids_of(new, text)) == old.decode(ids_of(old, text))


def test_the_sentencepiece_file_is_kept_in_step(bpe_sources, corpus, tmp_path):
    tokenbundle.extend(bpe_sources["llama"], corpus, add=60, out=tmp_path / "longer")
    tokenbundle.trim(tmp_path / "longer", corpus, keep=330, out=tmp_path / "shorter")
    for folder in (tmp_path / "longer", tmp_path / "shorter"):
        model = SentencePieceProcessor(str(folder / "tokenizer.model"))
        assert model.encode(UNSEEN) == ids_of(read(folder), UNSEEN)
        assert len(model.encode(UNSEEN)) < len(UNSEEN)


@pytest.mark.one_line
def test_frequent_merges_come_before_rare_characters(sources, tmp_path):
    rare = [f"{chr(0x4E00 + n)}\n" for n in range(200)]
    corpus = cases.write_text(tmp_path / "a.txt", [*cases.greek(300), *rare])
    tokenbundle.extend(sources["spiece"], corpus, add=60, out=tmp_path / "out")
    model = SentencePieceProcessor(str(tmp_path / "out/tokenizer.model"))
    new = model.id_to_piece(list(range(600, 660)))
    assert not set(new) & set("".join(rare)) and [model.id_to_piece(model.piece_to_id(c)) for c in "κα"] == ["κ", "α"]


@pytest.mark.one_line
def test_other_text_keeps_its_tokens(bpe_sources, english, tmp_path):
    source, other = bpe_sources["byte_level"], cases.write_text(tmp_path / "other.txt", [cases.ENGLISH[0][:600]])
    text = other.read_bytes().decode()
    for command, size in ((tokenbundle.extend, {"add": 200}), (tokenbundle.trim, {"keep": 420})):
        for unchanged in ((), other):
            out = tmp_path / f"{command.__name__}{bool(unchanged)}"
            command(source, english, out=out, unchanged=unchanged, **size)
            assert (read(out).tokenize(text) == read(source).tokenize(text)) == bool(unchanged)


@pytest.mark.one_line
def test_trim_keeps_the_words_of_the_chat_template(bpe_sources, corpus, tmp_path):
    tokenbundle.trim(bpe_sources["byte_level"], corpus, keep=280, out=tmp_path)
    assert read(tmp_path).tokenize("assistant") == read(bpe_sources["byte_level"]).tokenize("assistant")


@pytest.mark.one_line
@pytest.mark.parametrize("kind", ["nanochat", "byte_level"])
def test_an_install_with_no_engine_learns_the_same(kind, bpe_sources, corpus, tmp_path, monkeypatch):
    for engine in ("native", "portable"):
        monkeypatch.setenv("TOKENBUNDLE_ENGINE", engine)
        tokenbundle.extend(bpe_sources[kind], corpus, add=150, out=tmp_path / engine)
    assert (tmp_path / "native/tokenizer.json").read_bytes() == (tmp_path / "portable/tokenizer.json").read_bytes()


@pytest.mark.one_line
@pytest.mark.parametrize("seed", range(20))
def test_both_learners_make_the_same_merges(seed, monkeypatch):
    draw = random.Random(seed)
    pieces = Counter(tuple(draw.choices(range(3), k=draw.randint(1, 9))) for _ in range(60))
    found = []
    for engine in ("native", "portable"):
        monkeypatch.setenv("TOKENBUNDLE_ENGINE", engine)
        found.append(continue_merges([b"a", b"b", b"c"], pieces, 40, allows=lambda token: token != b"ab"))
    assert found[0] == found[1] and len(found[0]) == 40


@pytest.mark.one_line
def test_no_held_out_passage_is_learned_even_if_the_corpus_repeats():
    documents = cases.greek(200) * 3
    corpus = split_corpus(documents)
    assert corpus.held_out and not set(corpus.held_out) & set(corpus.learned)
    assert set(corpus.held_out + corpus.learned) == set(documents)


@pytest.mark.one_line
def test_a_token_that_no_merge_reaches_fails_the_command(bpe_sources, corpus, tmp_path, monkeypatch):
    late = NewToken(b"qzq", None)
    monkeypatch.setattr(choosing, "new_tokens", lambda *_, **__: [late])
    report = tokenbundle.extend(bpe_sources["byte_level"], corpus, add=1, out=tmp_path / "out")
    assert not report.ok and not (tmp_path / "out").exists()
    assert "no merge reaches the new id 703" in report.verified.findings[0].problem


@pytest.mark.one_line
def test_other_kinds_are_refused_by_name(corpus, tmp_path):
    by_characters = tokenizers.Tokenizer(tokenizers.models.BPE({"a": 0, "b": 1, "ab": 2}, [("a", "b")]))
    kinds = {
        "WordPiece": vocabularies.write_saved(tmp_path / "a", vocabularies.wordpiece(), unk_token="[UNK]"),
        "unigram": vocabularies.write_spiece(tmp_path / "b", model_type="unigram", vocab_size=400),
        "over characters": vocabularies.write_saved(tmp_path / "c", by_characters),
        "(?i)dendro": "dendro",
    }
    for name, source in kinds.items():
        with pytest.raises(BundleError, match=name) as raised:
            tokenbundle.extend(source, corpus, add=5, out=tmp_path / "out")
        assert str(raised.value).startswith(f"{source}: its tokenizer is") and not (tmp_path / "out").exists()


@pytest.mark.one_line
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"add": 0}, "--add is 0"),
        ({"add": 50_000}, "pairs for only"),
        ({"add": 5, "tune_minutes": 1}, "no model to tune"),
        ({"add": 5, "tune_minutes": float("nan")}, "--tune-minutes is nan"),
        ({"keep": 100}, "alone need 259 ids"),
        ({"keep": 703}, "has 703 tokens"),
        ({"keep": 300, "unchanged": cases.ENGLISH[:1]}, "to stay as it was"),
    ],
)
def test_impossible_requests_write_nothing(options, message, bpe_sources, corpus, tmp_path):
    command = tokenbundle.extend if "add" in options else tokenbundle.trim
    if "unchanged" in options:
        options = options | {"unchanged": cases.write_text(tmp_path / "a.txt", options["unchanged"])}
    with pytest.raises(BundleError, match=message):
        command(bpe_sources["byte_level"], corpus, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
