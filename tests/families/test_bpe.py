"""Each form of a byte-level BPE gives its own library's ids."""

import codecs
import json
import unicodedata

import pytest
import tokenizers
from folders import contents, edit_json
from references import generated_texts
from tokenizers import AddedToken, Regex, normalizers, pre_tokenizers
from transformers import AutoTokenizer
from vocabularies import (
    BYTES,
    GPT2_PATTERN,
    byte_level,
    encoding_of,
    tekken_encoding,
    trained_ranks,
    write_ranks,
    write_roberta,
    write_tekken,
)

from tokenbundle import BundleError, load, pack, verify
from tokenbundle.formats.patterns import PATTERNS

TEXTS = ["He's 12345 việc", "camelCase HTTPServer's a/b/\n", *generated_texts(300, [" the", "1234", "e\u0301"])]
_CASED = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]", r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
_ENDING = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LLAMA3 = _ENDING + r"|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
O200K = (
    rf"[^\r\n\p{{L}}\p{{N}}]?{_CASED[0]}*{_CASED[1]}+{_ENDING}?|[^\r\n\p{{L}}\p{{N}}]?{_CASED[0]}+{_CASED[1]}*{_ENDING}?"
    r"|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def readers(bundle):
    return [AutoTokenizer.from_pretrained(bundle, trust_remote_code=trust) for trust in (True, False)]


def test_the_named_patterns_are_the_published_ones():
    assert (PATTERNS["gpt2"], PATTERNS["llama3"], PATTERNS["o200k"]) == (GPT2_PATTERN, LLAMA3, O200K)
    assert PATTERNS["qwen"] == LLAMA3.replace("{1,3}", "")
    assert PATTERNS["tekken"] == O200K.replace(f"{_ENDING}?", "").replace("{1,3}", "")
    assert PATTERNS["kimi"] == r"[\p{Han}]+|" + O200K.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace("/]*", "]*")


@pytest.mark.parametrize("name", PATTERNS)
def test_a_rank_file_under_any_name(name, tmp_path):
    ranks = trained_ranks() | {" việc".encode(): 900, b"345": 901}  # No merge reaches the first.
    assert pack(write_ranks(tmp_path / "tokenizer.model", ranks), tmp_path / "out", pattern=name).family == "bpe"
    right = encoding_of(ranks, pattern=PATTERNS[name], controls={}).encode_ordinary_batch(TEXTS)
    assert 900 in right[0]
    for tokenizer in readers(tmp_path / "out"):
        assert tokenizer(TEXTS)["input_ids"] == right


def test_control_ids_before_between_and_after_the_ranks(tmp_path, engine):
    ranks = {token: rank + 1 + (rank > 500) for token, rank in trained_ranks().items()} | {b"": 905}
    special = ["<s>=0", "<gap>=502", "<next>", "<far>=2000", "a=b"]
    file = write_ranks(tmp_path / "ranks", ranks)
    pack(file, tmp_path / "out", pattern="nanochat", special=special, bos="<s>", add_bos=True)
    ids = {"<s>": 0, "<gap>": 502, "<next>": 906, "<far>": 2000, "a=b": 907}
    text = "the <gap><next> x<far>a=b <s>"
    for tokenizer in readers(tmp_path / "out"):
        assert tokenizer(text)["input_ids"] == [
            0,
            *encoding_of(ranks, controls=ids).encode(text, allowed_special="all"),
        ]
    assert load(tmp_path / "out").engine == engine


def test_nfc(tmp_path, engine):
    ranks = BYTES | {"é".encode(): 256}
    pack(write_ranks(tmp_path / "ranks", ranks), tmp_path / "out", pattern="gpt2", nfc=True)
    encoding = encoding_of(ranks, pattern=GPT2_PATTERN, controls={})
    right = [encoding.encode_ordinary(unicodedata.normalize("NFC", text)) for text in TEXTS]
    for tokenizer in readers(tmp_path / "out"):
        assert tokenizer(TEXTS)["input_ids"] == right and tokenizer.encode("e\u0301") == [256]
    assert load(tmp_path / "ranks", pattern="gpt2").encode("e\u0301") == [101, 204, 129]


@pytest.mark.slow
def test_a_rank_file_is_verified_by_its_recorded_options(tmp_path):
    file = write_ranks(tmp_path / "ranks", trained_ranks())
    pack(file, tmp_path / "out", pattern="qwen", nfc=True, special=["<b>", "<e>=950"], eos="<e>", add_eos=True)
    report = verify(tmp_path / "out", against=file)
    assert report.ok and report.reference == "tiktoken" and "added tokens" in [check.name for check in report.checks]
    assert not verify(tmp_path / "out", against=file, pattern="llama3").ok


def test_tekken(tmp_path):
    older = load(write_tekken(tmp_path / "a.json", pattern=PATTERNS["tekken"]))
    assert older(TEXTS)["input_ids"] == tekken_encoding(PATTERNS["tekken"]).encode_ordinary_batch(TEXTS)
    assert (len(older), older.bos_token_id, older.eos_token_id, older.encode("[INST]<pad>")) == (900, 1, 2, [3, 11])
    named = [{"rank": 0, "token_str": "<unk>"}, {"rank": 2, "token_str": "[THINK]"}]
    newer = load(write_tekken(tmp_path / "folder/tekken.json", special_tokens=named).parent)
    assert (newer.encode("[THINK]<SPECIAL_1><SPECIAL_19>"), newer.eos_token) == ([2, 1, 19], None)


MINBPE_MERGES = [(116, 104), (32, 256), (257, 101), (101, 32), (97, 97), (260, 97)]


def write_minbpe(path, pattern):
    lines = ["minbpe v1", pattern, "2", "<|end of text|> 262", "<|fim|> 300", *(f"{a} {b}" for a, b in MINBPE_MERGES)]
    path.write_text("\n".join(lines) + "\n")
    return path


def minbpe_ids(piece):
    """minbpe's rule: the earliest merge that applies, everywhere from the left, until none does."""
    ids = "".join(map(chr, piece.encode()))
    while due := [n for n, (left, right) in enumerate(MINBPE_MERGES) if chr(left) + chr(right) in ids]:
        ids = ids.replace("".join(map(chr, MINBPE_MERGES[due[0]])), chr(256 + due[0]))
    return list(map(ord, ids))


@pytest.mark.parametrize("pattern", ["", r" ?\p{L}+|[\s\S]"])
def test_minbpe(pattern, tmp_path):
    pack(write_minbpe(tmp_path / "a.model", pattern), tmp_path / "out")
    pieces = ["the", " the", " aaaaa", " ", " é"] if pattern else ["the the aaaaa  é"]
    for tokenizer in readers(tmp_path / "out"):
        right = [i for piece in pieces for i in minbpe_ids(piece)]
        assert tokenizer.encode("the the aaaaa  é<|fim|><|end of text|>") == [*right, 300, 262]


def with_stages(**stages):
    library = byte_level("<|end|>")
    for name, stage in stages.items():
        setattr(library, name, stage)
    library.add_tokens(["<think>", AddedToken("é!", normalized=True), AddedToken("42", single_word=True)])
    library.add_special_tokens([AddedToken("<mask>", lstrip=True)])
    return library


def chain(*steps):
    return pre_tokenizers.Sequence([*steps, pre_tokenizers.ByteLevel(False, use_regex=False)])


STAGES = {
    "plain": {},
    "prefix space": {"pre_tokenizer": pre_tokenizers.ByteLevel(True)},
    "digits": {
        "pre_tokenizer": pre_tokenizers.Sequence([pre_tokenizers.Digits(True), pre_tokenizers.ByteLevel(False)])
    },
    "splits": {"pre_tokenizer": chain(*(pre_tokenizers.Split(Regex(p), "isolated") for p in (r"\p{N}{1,3}", LLAMA3)))},
    "inverted": {"pre_tokenizer": chain(pre_tokenizers.Split(Regex(LLAMA3), "removed", invert=True))},
    "NFC": {"normalizer": normalizers.Sequence([normalizers.NFC()])},
    "NFKC": {"normalizer": normalizers.NFKC()},
}


@pytest.mark.parametrize("name", STAGES)
@pytest.mark.parametrize("code", [None, True])
def test_a_tokenizer_json_under_any_name(name, code, tmp_path):
    library = with_stages(**STAGES[name])
    library.save(str(tmp_path / "mine"))
    assert pack(tmp_path / "mine", tmp_path / "out", code=code).family == ("bpe" if code else "stock")
    texts = [*TEXTS, *generated_texts(200, ["<think>", "<|end|>", " <mask>", "e\u0301!"])]
    right = library.encode_batch(texts)
    for tokenizer in readers(tmp_path / "out"):
        assert tokenizer(texts)["input_ids"] == [row.ids for row in right]
    assert load(tmp_path / "out").decode(right[0].ids) == library.decode(right[0].ids)
    pack(tmp_path / "out", tmp_path / "again")
    assert contents(tmp_path / "again") == contents(tmp_path / "out")


def test_missing_bytes_are_dropped_as_in_training_and_named(tmp_path):
    description = json.loads(byte_level().to_str())
    description["model"]["vocab"]["spare"] = description["model"]["vocab"].pop("Ą")
    (tmp_path / "tokenizer.json").write_text(json.dumps(description))
    report = pack(tmp_path / "tokenizer.json", tmp_path / "out")
    assert "lacks 1 bytes (04)" in report.notes[0]
    right = tokenizers.Tokenizer.from_file(str(tmp_path / "tokenizer.json")).encode("a\x04b").ids
    assert [tokenizer.encode("a\x04b") for tokenizer in readers(tmp_path / "out")] == [right] * 2 and len(right) < 3


def test_a_pair_template_and_trimmed_offsets(tmp_path):
    folder = write_roberta(tmp_path / "source", trim_offsets=True)
    pack(folder, tmp_path / "out")
    right = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json")).encode("the end", " of it")
    for tokenizer in readers(tmp_path / "out"):
        found = tokenizer("the end", " of it", return_offsets_mapping=True, return_token_type_ids=True)
        assert (found.input_ids, found.offset_mapping, found.token_type_ids) == (
            right.ids,
            right.offsets,
            right.type_ids,
        )


def test_what_a_call_left_in_the_file_is_turned_off_and_named(tmp_path):
    library = byte_level()
    right = library.encode(TEXTS[0]).ids
    library.enable_truncation(2)
    library.model.dropout = 0.5
    library.save(str(tmp_path / "tokenizer.json"))
    assert "truncation and dropout left on" in pack(tmp_path / "tokenizer.json", tmp_path / "out").notes[0]
    assert [tokenizer.encode(TEXTS[0]) for tokenizer in readers(tmp_path / "out")] == [right] * 2


@pytest.mark.parametrize("form", ["ranks", "minbpe", "tekken", "tokenizer.json"])
def test_a_file_as_editors_save_it(form, tmp_path):
    file, options = tmp_path / "file", {"pattern": "gpt2"} if form == "ranks" else {"code": True}
    {
        "ranks": lambda: write_ranks(file, trained_ranks()),
        "minbpe": lambda: write_minbpe(file, GPT2_PATTERN),
        "tekken": lambda: write_tekken(file),
        "tokenizer.json": lambda: byte_level().save(str(file)),
    }[form]()
    pack(file, tmp_path / "clean", **options)
    file.write_bytes(codecs.BOM_UTF8 + b"\r\n" + file.read_bytes().replace(b"\n", b" \r\n\r\n"))
    pack(file, tmp_path / "edited", **options)
    assert contents(tmp_path / "edited") == contents(tmp_path / "clean")


def tekken_with(**changes):
    return lambda path: edit_json(write_tekken(path), **changes)


def lines(*texts):
    return lambda path: path.write_text("\n".join(texts))


def ranks_then(line):
    return lambda path: path.write_bytes(write_ranks(path, BYTES).read_bytes() + line)


@pytest.mark.parametrize(
    ("write", "options", "message"),
    [
        (ranks_then(b""), {}, "does not hold its split pattern; .* gpt2, nanochat, cl100k, llama3, qwen, o200k"),
        (ranks_then(b""), {"pattern": "llama"}, "no pattern has this name; .* llama3"),
        (ranks_then(b""), {"pattern": r"\p{L}+"}, "text would be dropped"),
        (ranks_then(b"YWI= 256\nYWJ"), {"pattern": "gpt2"}, "line 258: not a base64 token"),
        (ranks_then(b"Y!WI= 256"), {"pattern": "gpt2"}, "line 257: not a base64 token"),
        (ranks_then(b"YWI= 7"), {"pattern": "gpt2"}, "rank 7 is repeated"),
        (ranks_then(b""), {"pattern": "gpt2", "special": "<s>=7"}, "another token has the id 7"),
        (lines("YQ== 0"), {"pattern": "gpt2"}, "byte 0x00 is missing"),
        (lines("minbpe v2", "", "0"), {}, "line 1: .*minbpe v1"),
        (lines("minbpe v1", "", "2", "<s> 256"), {}, "line 3: not the number"),
        (lines("minbpe v1", "", "0", "97 98", "97 257"), {}, "line 5: not the ids of two earlier tokens"),
        (lines("minbpe v1", "", "1", "<s> 256", "97 98"), {}, "line 4: not a new control token with a free id"),
        (lines("minbpe v1", "", "0", "97 97", *(f"{i} {i}" for i in range(256, 300))), {}, "line 18: .*over the limit"),
        (tekken_with(vocab=[]), {}, "do not fit its 0 entries"),
        (tekken_with(config={}), {}, "not a Tekken file .*pattern"),
        (tekken_with(special_tokens=[{"rank": 20, "token_str": "x"}]), {}, "has one past 19"),
        (tekken_with(), {"pattern": "gpt2"}, "leave --pattern out"),
        (lambda path: byte_level().save(str(path)), {"nfc": True}, "leave --nfc out"),
    ],
)
def test_bad_input_is_named(write, options, message, tmp_path):
    write(tmp_path / "file")
    with pytest.raises(BundleError, match=message):
        pack(tmp_path / "file", tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
