"""The forms that a table's file has, and those that are refused."""

import collections
import json
import pickle
import random
import struct

import pytest
import table_sources
from table_sources import written

import tokenbundle
from tokenbundle import BundleError
from tokenbundle.formats import plain_pickles

pytestmark = pytest.mark.one_line
STOI = {"a": 0, " ": 1, "\u2028": 2, "é": 3}
ITOS = dict(enumerate(STOI))
LINES = "".join(f"{token}\n" for token in STOI)
FORMS = {
    "flat.json": json.dumps(STOI),
    "tokenizer.json": "\ufeff" + json.dumps(STOI, indent=1, ensure_ascii=False).replace("\n", "\r\n"),
    "vocab.json": json.dumps(STOI),
    "meta.json": json.dumps({"vocab_size": 4, "itos": ITOS, "stoi": STOI}),
    "itos.json": json.dumps({"itos": list(STOI)}),
    "by_id.json": json.dumps(ITOS),
    "named.json": json.dumps({"vocab": STOI, "id_to_token": ITOS}),
    "list.json": json.dumps(list(STOI)),
    "vocab.txt": LINES,
    "windows.txt": "\ufeff" + LINES.replace("\n", "\r\n") + "\r\n\r\n",
    "tokenizer.pkl": pickle.dumps(collections.OrderedDict(STOI)),
    **{f"meta{n}.pkl": pickle.dumps({"stoi": STOI, "itos": ITOS, "shape": (1, 2.5)}, n) for n in range(6)},
}


@pytest.mark.parametrize("name", FORMS)
def test_each_form_gives_the_same_ids(name, tmp_path):
    assert tokenbundle.load(written(tmp_path / name, FORMS[name]), split="characters").encode("é a\u2028") == [
        3,
        1,
        0,
        2,
    ]


@pytest.mark.parametrize("keys", [(195, 169, 32), (b"\xc3", b"\xa9", b" "), ("195", "169", "32"), "Ã© ", "Ã©Ġ"])
def test_each_spelling_of_bytes_gives_the_same_ids(keys, tmp_path):
    path = written(tmp_path / "bytes.pkl", pickle.dumps(table_sources.numbered(keys), 2))
    assert tokenbundle.load(path, split="bytes").encode(" é") == [2, 0, 1]


class Unsafe:
    def __reduce__(self):
        return print, ("it ran",)


CHARACTERS, LONGEST = {"split": "characters"}, {"split": "longest"}
REFUSED = [
    ("vocab.txt", "a\nb\n", {}, "does not say how text is cut.*--split.*WordPiece"),
    ("vocab.txt", "a\n\nb\n", CHARACTERS, "line 2: the line is empty"),
    ("VOCAB.TXT", "a\nb\n  \n", LONGEST, "line 3: the last line has only white space"),
    ("t.json", '{"0": "1", "1": "0"}', CHARACTERS, "the id of '0' is '1'"),
    ("vocab.txt", "a\nb\na\n", CHARACTERS, "line 3: 'a' has the ids 0 and 2"),
    ("vocab.txt", "a\t7\nb\t3\n", LONGEST, "end in a number"),
    ("vocab.txt", "a \nb \n", LONGEST, "end in white space"),
    ("vocab.txt", b"a\n\xe9\n", CHARACTERS, "line 2: it is not UTF-8"),
    ("vocab.txt", "a\nthe\n", CHARACTERS, "never gives 1 of its tokens, such as 'the'"),
    ("vocab.txt", "a\nthe\nof\n", {"pattern": "[a-z]"}, "never gives 2"),
    ("vocab.txt", "a\n", {"pattern": "a*"}, "matches the empty text"),
    ("vocab.txt", "a\n", {"pattern": "(a"}, "cannot read the pattern"),
    ("vocab.txt", "a\n", {"pattern": "gpt2"}, "no merges"),
    ("vocab.txt", "a\n", CHARACTERS | {"unk": "<unk>"}, "not one of its tokens"),
    ("t.json", '{"a": 0, "a": 1}', CHARACTERS, "'a' appears twice"),
    ("t.json", '{"a": 0, "b": 0}', CHARACTERS, "both have the id 0"),
    ("t.json", '{"a": 0, "b": true}', CHARACTERS, "the id of 'b' is True"),
    ("t.json", '{"a": 1000000}', CHARACTERS, "below 1,000,000"),
    ("t.json", '{"\\ud800": 0}', CHARACTERS, "is no token"),
    ("t.json", '{"stoi": {"a": 0, "b": 1}, "itos": ["b", "a"]}', CHARACTERS, "disagree about the id 0"),
    ("t.json", '{"stoi": {"a": 0}, "merges": [["a", "a"]]}', LONGEST, "has merges"),
    ("t.json", json.dumps({"a" * 513: 0}), LONGEST, "the limit for the longest match"),
    ("t.pkl", pickle.dumps({"stoi": Unsafe()}), CHARACTERS, "names 'builtins.print', which was not run"),
    ("t.pkl", pickle.dumps(STOI)[:-5], CHARACTERS, "cut off"),
    ("t.pkl", pickle.dumps({("a", "b"): 0}), CHARACTERS, "not a pickle of plain data"),
    ("w.txt", "1 'a' 1\n2 'é' 1\n", {}, "line 2: the token has 2 bytes, not 1"),
    ("w.txt", "1 'a' 1\n2 print('ran') 1\n", {}, "line 2: not an id, a quoted token"),
    ("w.txt", "1 'a' 1\n", CHARACTERS, "leave --split out"),
    ("t.bin", struct.pack("<IfI", 5, 0, 5) + b"<unk>\0\0", {}, "the token 1 is cut off"),
    ("t.bin", struct.pack("<IfI", 5, 0, 5) + b"<unk>" + (struct.pack("<fI", 0, 1) + b"%c") * 3 % (1, 2, 3), {}, "256"),
]


@pytest.mark.parametrize(("name", "data", "options", "message"), REFUSED, ids=[each[3] for each in REFUSED])
def test_a_table_that_could_be_misread_is_refused(name, data, options, message, tmp_path, capsys):
    with pytest.raises(BundleError, match=f"{name}.*{message}"):
        tokenbundle.pack(written(tmp_path / name, data), tmp_path / "out", **options)
    assert not (tmp_path / "out").exists() and not capsys.readouterr().out


def test_the_longest_match_takes_tokens_up_to_its_limit(tmp_path):
    path = written(tmp_path / "t.json", json.dumps(["a" * size for size in range(1, 513)]))
    assert tokenbundle.load(path, **LONGEST).encode("a" * 1030) == [511, 511, 5]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [(b'_version": 1', b'_version": 2', "format 2 is newer"), (b"dialect", b"other", "it has no dialect")],
)
def test_a_newer_or_damaged_stored_table_is_refused(old, new, message, tmp_path):
    tokenbundle.pack(written(tmp_path / "vocab.txt", LINES), tmp_path / "out", **CHARACTERS)
    state = tmp_path / "out/tokenizer/table.json"
    written(state, state.read_bytes().replace(old, new))
    with pytest.raises(BundleError, match=message):
        tokenbundle.load(tmp_path / "out")


def test_plain_data_comes_out_of_a_pickle_as_it_went_in():
    generator = random.Random(0)

    def value(depth):
        if depth == 0:
            return generator.choice([None, True, -1, 300, 70_000, 1 << 70, 0.5, "é\n\\", "x" * 300, b"\xff"])
        items = [value(generator.randrange(depth)) for _ in range(generator.randrange(5))]
        return generator.choice([items, [items, items], {value(0): item for item in items}])

    for protocol in [*range(6)] * 20:
        data = value(3)
        assert plain_pickles.load(pickle.dumps(data, protocol), "a.pkl") == data
