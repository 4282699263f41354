"""Plain tables give the ids of their owners' code, in every command."""

import json
import random
import re
import shutil
from pathlib import Path

import pytest
import table_sources
from table_sources import PROSE, WRITERS, numbered, written
from tokenizers import Tokenizer
from transformers import AutoTokenizer

import tokenbundle
from tokenbundle import BundleError
from tokenbundle.families import Options, read_source
from tokenbundle.files import sha256

BARE = {"add_special_tokens": False}


@pytest.fixture(scope="module")
def packed(tmp_path_factory):
    """Each kind, with its bundle."""
    folder = tmp_path_factory.mktemp("tables")
    kinds = {name: write(folder) for name, write in WRITERS.items()}
    for name, kind in kinds.items():
        tokenbundle.pack(kind.path, folder / f"table_{name}", **kind.options)
    return {name: (kind, folder / f"table_{name}") for name, kind in kinds.items()}


def texts_of(parts, count=150):
    generator = random.Random(0)
    return ["".join(generator.choices(parts, k=generator.randrange(12))) for _ in range(count)]


def loaded(folder, trust=True):
    return AutoTokenizer.from_pretrained(folder, trust_remote_code=trust)


@pytest.mark.parametrize("name", WRITERS)
def test_every_reader_gets_the_owners_ids(name, packed, tmp_path):
    kind, bundle = packed[name]
    texts = texts_of(kind.parts)
    right = list(map(kind.encode, texts))
    loaded(bundle).save_pretrained(saved := tmp_path / f"saved_{name}")
    readers = [loaded(bundle), loaded(saved), tokenbundle.load(kind.path, **kind.options)]
    assert (bundle / "tokenizer.json").is_file() == kind.has_stock_file
    for reader in readers + [loaded(bundle, trust=False) for _ in range(kind.has_stock_file)]:
        assert reader(texts, **BARE)["input_ids"] == right
    assert read_source(bundle).reference.encode_all(texts) == right


@pytest.mark.parametrize("name", WRITERS)
def test_decoding_gives_the_text_back_at_once_and_in_a_stream(name, packed):
    text = {"molecules": "C[nH]Br%12", "k_mers": "ACGTTATG", "words": "the cat ate", "word_pattern": "the cat ."}
    text, tokenizer = text.get(name, PROSE), loaded(packed[name][1])
    ids, stream = tokenizer(text)["input_ids"], tokenizer.stream_decoder(skip_special_tokens=True)
    assert tokenizer.decode(ids, skip_special_tokens=True) == text == "".join(map(stream.step, ids)) + stream.flush()
    assert tokenizer.batch_decode([ids], skip_special_tokens=True) == [text]


@pytest.mark.parametrize(
    ("name", "text", "piece"),
    [("characters", "a Z", "Z"), ("molecules", "C!C", "!"), ("molecules", "C[Zn]", "[Zn]"), ("k_mers", "ACN", "N")],
)
def test_unknown_text_is_an_error_for_every_reader(name, text, piece, packed):
    bundle = packed[name][1]
    ours = loaded(bundle)
    for call in (ours, ours.encode, ours.tokenize, ours.encode_ordinary, lambda text: ours.encode_arrays(["", text])):
        with pytest.raises(ValueError, match=re.escape(f"{piece!r} is not in")):
            call(text)
    for call in (loaded(bundle, trust=False), Tokenizer.from_file(str(bundle / "tokenizer.json")).encode):
        with pytest.raises(Exception, match="UNK"):
            call(text)


@pytest.mark.parametrize("pattern", ["[ab]", "[ab](?!$)|[ab]$"])
def test_a_character_that_the_pattern_leaves_out_is_unknown_even_if_the_table_has_it(pattern, tmp_path):
    path = written(tmp_path / "t.json", json.dumps(numbered("ab?")))
    assert tokenbundle.load(path, pattern=pattern, unk="?").encode("a zz\nb") == [0, 2, 2, 1]
    with pytest.raises(ValueError, match="'\\?' is not in"):
        tokenbundle.load(path, pattern=pattern).encode("a?")


def test_an_everyday_token_for_unknown_text_is_not_found_inside_words(tmp_path):
    path = written(tmp_path / "t.json", json.dumps(numbered(["a", "unk", "trunk"])))
    assert tokenbundle.load(path, split="words", unk="unk").encode("a trunk b") == [0, 2, 1]


def test_new_control_tokens_take_free_ids_and_decode_between_words(tmp_path):
    path = written(tmp_path / "t.json", json.dumps({"a": 1, "b": 4}))
    options = {
        "special": ["<pad>=0", "<unk>", "<eos>"],
        "pad": "<pad>",
        "unk": "<unk>",
        "eos": "<eos>",
        "add_eos": True,
    }
    tokenbundle.pack(path, tmp_path / "free_ids", split="words", **options)
    for tokenizer in (loaded(tmp_path / "free_ids"), loaded(tmp_path / "free_ids", trust=False)):
        assert tokenizer(["b c a", "a"], padding=True)["input_ids"] == [[4, 5, 1, 6], [1, 6, 0, 0]]
        assert (tokenizer.decode([4, 5, 1, 6]), len(tokenizer), tokenizer.unk_token_id) == ("b <unk> a <eos>", 7, 5)


def test_llama2_c_adds_bos_and_merges_across_words_if_its_tokens_do(tmp_path):
    kind = table_sources.llama2_c(tmp_path, more=["t ", "t t", "e c", "e "])
    tokenizer, texts = tokenbundle.load(kind.path), texts_of(kind.parts)
    assert tokenizer(texts)["input_ids"] == [[1, *kind.encode(text)] for text in texts]
    assert tokenizer.eos_token_id == 2
    assert tokenizer("a 中", return_offsets_mapping=True, **BARE)["offset_mapping"] == [(0, 1), (1, 2), *[(2, 3)] * 3]


@pytest.mark.one_line
def test_a_pattern_gives_pythons_matches_wherever_it_has_a_stock_file(tmp_path):
    generator, stock_files = random.Random(0), 0
    atoms = [*"ab.é-]", r"\w", r"\d", r"\s", r"\.", "[^a]", "[]a-]", "(a|ab)", "(?:b?)", "(a+?)", "(a|)", r"\b", "$"]
    repeats = ["", "", "", "?", "*", "+", "+?", "{2}", "{1,2}", "{,2}", "{2}?", "|"]
    texts = texts_of([*"aab1² é\n\r\x1c.-]\u0301"], 40)
    for _ in range(40):
        pattern = "".join(generator.choice(atoms) + generator.choice(repeats) for _ in range(2)) + r"|\S"
        try:
            rows = [[found[0] for found in re.finditer(pattern, text) if found[0]] for text in texts]
            ids = numbered(token for row in rows for token in row)
            tokenizer = tokenbundle.load(written(tmp_path / "t.json", json.dumps(ids)), pattern=pattern)
        except (re.error, BundleError):
            continue
        stock_files += tokenizer.is_fast
        assert tokenizer(texts)["input_ids"] == [[ids[token] for token in row] for row in rows], pattern
    assert stock_files > 10


@pytest.mark.one_line
@pytest.mark.parametrize("name", ["words", "word_pattern", "rwkv", "llama2_c"])
def test_a_repack_changes_nothing_and_the_manifest_has_the_rule(name, packed, tmp_path):
    kind, bundle = packed[name]
    tokenbundle.pack(bundle, tmp_path)
    assert (tmp_path / "tokenbundle.json").read_text("utf-8") == (bundle / "tokenbundle.json").read_text("utf-8")
    recorded = json.loads((bundle / "tokenbundle.json").read_bytes()).get("options") or {}
    assert all(recorded.get(key) == kind.options.get(key) for key in ("split", "pattern", "unk"))
    with pytest.raises(BundleError, match="not packed with --split"):
        tokenbundle.pack(bundle, tmp_path, split="bytes")


@pytest.mark.one_line
@pytest.mark.parametrize("name", ["molecules", "rwkv", "llama2_c"])
def test_a_stored_table_of_format_1_opens_with_its_recorded_ids(name, tmp_path):
    """The samples are bundles without their code, and are never made again."""
    shutil.unpack_archive(Path(__file__).parents[1] / f"frozen/tables-v1/{name}.zip", tmp_path / "frozen")
    probes = json.loads((tmp_path / "frozen/tokenbundle.json").read_bytes())["probes"]
    tokenbundle.pack(tmp_path / "frozen", tmp_path / f"thawed_{name}")
    rows = loaded(tmp_path / f"thawed_{name}")([probe["text"] for probe in probes], **BARE)["input_ids"]
    assert any(rows) and rows == [probe["ids"] for probe in probes]


@pytest.mark.one_line
def test_show_and_encode_take_a_table(packed, tmp_path):
    kind, _ = packed["characters"]
    shown = tokenbundle.show(kind.path, text="a cat", **kind.options)
    assert [token.id for token in shown.samples[0].tokens] == kind.encode("a cat")
    corpus = written(tmp_path / "a.txt", "the mat\nZebra\n")
    with pytest.raises(BundleError, match="line 2.*'Z'"):
        tokenbundle.encode(kind.path, corpus, out=tmp_path / "refused", lines=True, **kind.options)
    tokenbundle.encode(kind.path, corpus, out=tmp_path / "shards", lines=True, skip_bad=True, **kind.options)
    assert tokenbundle.Shards(tmp_path / "shards")[0].tolist() == kind.encode("the mat")


@pytest.mark.one_line
def test_only_a_table_with_an_unknown_token_goes_without_our_class(packed, tmp_path):
    kind, bundle = packed["words"]
    tokenbundle.pack(bundle, tmp_path, code=False)
    assert not list(tmp_path.glob("*.py")) and loaded(tmp_path, trust=False).encode("a dog") == kind.encode("a dog")
    with pytest.raises(BundleError, match="leave --no-code out"):
        tokenbundle.pack(packed["k_mers"][1], tmp_path / "refused", code=False)


@pytest.mark.one_line
def test_other_sources_and_training_refuse_the_rule(tmp_path):
    with pytest.raises(BundleError, match="no plain table"):
        tokenbundle.load("character", split="characters")
    for keywords in ({"split": "letters"}, {"split": "words", "pattern": r"\w+"}):
        with pytest.raises(BundleError, match="--split"):
            Options.of(keywords)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", [name if name in ("k_mers", "llama2_c") else pytest.param(name, marks=pytest.mark.long) for name in WRITERS]
)
def test_a_rehearsal_verifies_it_and_runs_its_card(name, packed):
    kind, _ = packed[name]
    report = tokenbundle.upload(kind.path, "me/table", rehearse=True, **kind.options)
    assert report.ok and not report.before.findings
    assert "model card" in {check.name for check in report.before.checks}


@pytest.mark.slow
@pytest.mark.one_line
def test_verify_finds_a_stock_file_that_drops_unknown_text(packed, tmp_path):
    bundle = shutil.copytree(packed["characters"][1], tmp_path / "dropping")
    description, manifest = (
        json.loads((bundle / name).read_bytes()) for name in ("tokenizer.json", "tokenbundle.json")
    )
    description["model"] = {"type": "BPE", "vocab": description["model"]["vocab"], "merges": []}
    manifest["files"]["tokenizer.json"] = sha256(written(bundle / "tokenizer.json", json.dumps(description)))
    written(bundle / "tokenbundle.json", json.dumps(manifest))
    report = tokenbundle.verify(bundle, corpus=written(tmp_path / "corpus.txt", "a Zebra"))
    assert {check.name for check in report.checks if not check.ok} == {"unknown text"}
    assert "1 of the corpus's texts" in report.not_covered


@pytest.mark.slow
@pytest.mark.one_line
def test_verify_holds_a_bundle_to_another_table_with_the_recorded_rule(packed, tmp_path):
    kind, bundle = packed["k_mers"]
    other = written(tmp_path / "other.json", kind.path.read_text().replace('"GGG"', '"GGA"'))
    report = tokenbundle.verify(bundle, against=other)
    assert not report.ok and any("GG" in (finding.text or "") for finding in report.findings)
