"""Data as it comes: each form of a chat, in each container, and from Python."""

import csv
import gzip
import itertools
import json
import random

import datasets
import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest
from corpus_files import TEXTS, tiktoken_documents, tiny_encoding, write_corpus

from tokenbundle import BundleError, Shards, encode, show, train
from tokenbundle.cli import main
from tokenbundle.families.nanochat import render_chat
from tokenbundle.texts import read_texts, reading

pytestmark = pytest.mark.one_line

# A system prompt, an instruction, its input, and the answer.
DATA = [
    ("Be brief.", "Add these.", "40, 2", "42"),
    ("", 'Say "null"; twice', "", "null"),
    ("", "[{é}]", "a\r\nb", ' 🦉,\n\n"x"\t'),
]


def question(instruction, more):
    return f"{instruction}\n\n{more}" if more else instruction


def messages(system, instruction, more, answer):
    turns = [("system", system)] * bool(system) + [("user", question(instruction, more)), ("assistant", answer)]
    return [{"role": role, "content": text} for role, text in turns]


FORMS = {
    "openai": lambda *row: {"messages": messages(*row)},
    "sharegpt": lambda system, instruction, more, answer: {
        "system": system,
        "conversations": [{"from": "human", "value": question(instruction, more)}, {"from": "gpt", "value": answer}],
    },
    "alpaca": lambda *row: dict(zip(("system", "instruction", "input", "output"), row, strict=True)),
    "trl": lambda *row: {"prompt": messages(*row)[:-1], "completion": messages(*row)[-1:]},
    "trl text": lambda system, *row: {"system": system, "prompt": question(*row[:2]), "completion": row[2]},
}


def write_csv(path, records, **dialect):
    with path.open("w", newline="", encoding="utf-8-sig") as file:
        writer = csv.writer(file, **dialect)
        writer.writerow(records[0])
        writer.writerows([cell if isinstance(cell, str) else json.dumps(cell) for cell in r.values()] for r in records)


def containers(records, folder):
    table = pyarrow.Table.from_pylist(records)
    (folder / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    (folder / "a.json").write_text("\ufeff" + json.dumps(records, indent=2), "utf-8", newline="\r\n")
    (folder / "a.json.gz").write_bytes(gzip.compress(json.dumps(records).encode()))
    write_csv(folder / "a.csv", records)
    write_csv(folder / "b.csv", records, delimiter=";")
    write_csv(folder / "a.tsv", records, delimiter="\t")
    pyarrow.parquet.write_table(table, folder / "a.parquet")
    pyarrow.feather.write_feather(table, folder / "a.arrow")
    dataset = datasets.Dataset.from_list(records)
    dataset.save_to_disk(folder / "saved", num_shards=2)
    datasets.load_from_disk(folder / "saved").map(lambda record: record)  # It leaves a copy in the folder.
    datasets.DatasetDict(train=dataset).save_to_disk(folder / "splits")
    return [*sorted(folder.iterdir()), records, iter(records), dataset, dataset.to_iterable_dataset()]


def rows(folder):
    shards = Shards(folder)
    return [(shards[i].tolist(), shards.mask(i).tolist()) for i in range(len(shards))]


@pytest.mark.parametrize("form", [f if f == "sharegpt" else pytest.param(f, marks=pytest.mark.slow) for f in FORMS])
def test_each_form_in_each_container_gives_the_same_shards(sources, tmp_path, form):
    records = [{"id": f"row {at}", **FORMS[form](*row)} for at, row in enumerate(DATA)]
    expected = [render_chat(tiny_encoding(), messages(*row)) for row in DATA]
    for number, corpus in enumerate(containers(records, tmp_path)):
        encode(sources["nanochat"], corpus, chat=bool(number % 2), out=tmp_path / f"out{number}")
        assert rows(tmp_path / f"out{number}") == expected, corpus
    texts = [message["content"] for row in DATA for message in messages(*row)]
    for name in ("a.json", "a.csv", "saved"):
        assert list(read_texts(tmp_path / name)) == texts
    samples = show(sources["nanochat"], chat=records).samples
    assert [[token.id for token in sample.tokens] for sample in samples] == [ids for ids, _ in expected]


@pytest.mark.slow
def test_texts_in_each_container(sources, tmp_path):
    texts = [text for text in TEXTS[-6:] if text]
    corpora = containers([{"text": text, "id": at} for at, text in enumerate(texts)], tmp_path)
    for number, corpus in enumerate([*corpora, texts, (text for text in texts)]):
        encode(sources["nanochat"], corpus, out=tmp_path / f"out{number}", shard_mb=0.001)
        assert [ids.tolist() for ids in Shards(tmp_path / f"out{number}")] == tiktoken_documents(texts), corpus


def test_sharegpts_calls_and_results(sources):
    turns = [("human", "Sum?"), ("function_call", '{"name": "add", "arguments": {"a": 1}}'), ("observation", "3")]
    record = {"conversations": [{"from": speaker, "value": text} for speaker, text in turns]}
    options = {"chat_template": "chatml", "special": ["<|im_start|>", "<|im_end|>"]}
    (sample,) = show(sources["gpt2"], chat=[record], **options).samples
    assert "".join(token.text for token in sample.tokens).endswith(
        r'<tool_call>\n{"name": "add", "arguments": {"a": 1}}\n</tool_call><|im_end|>\n<|im_start|>tool\n3<|im_end|>\n'
    )


def test_an_iterable_with_no_end_is_read_up_to_the_limit(tmp_path, unverified):
    report = train(itertools.cycle(TEXTS), vocab_size=300, max_mb=0.02, out=tmp_path / "a")
    assert (report.text_bytes, report.vocab_size) == (20_000, 300)
    chats = ({"instruction": "abc", "output": "de"} for _ in itertools.count())
    assert show("dendro", corpus=chats, max_mb=0.001).comparisons[0].text_bytes == 1000


def test_an_iterable_is_resumed_only_if_it_is_the_same(tmp_path):
    encode("dendro", iter(TEXTS), out=tmp_path / "out")
    assert encode("dendro", iter(TEXTS), out=tmp_path / "out").kept_shards == 1
    with pytest.raises(BundleError, match="before the iterable changed"):
        encode("dendro", iter(TEXTS[1:]), out=tmp_path / "out")


def failing():
    yield from ["some text"] * 20
    raise OSError("no disk")


@pytest.mark.parametrize(
    ("corpus", "message"),
    [
        (["missing"], "no such file"),
        (["my corpus.txt", "books"], "no such file"),
        (["missing/*.py", "missing/"], "no file matches"),
        ({"train": ["a b"]}, "a dict is not a corpus"),
        (["a b", None], "the iterable record 2: null, not an object"),
        ([{"text": object()}], "the iterable record 1: not JSON"),
        (failing(), "the iterable: it raised OSError: no disk"),
    ],
)
def test_what_is_no_corpus_does_not_pass_as_text(tmp_path, corpus, message):
    with pytest.raises(BundleError, match=message):
        encode("dendro", corpus, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_the_command_line_takes_only_paths(tmp_path, capsys):
    assert main(["encode", "dendro", "my books", "my code", "--out", str(tmp_path)]) == 2
    assert "no such file" in capsys.readouterr().err


@pytest.mark.parametrize("seed", range(10))
def test_an_array_is_read_alike_in_blocks_of_any_size(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(reading, "BLOCK_BYTES", rng.randint(4, 40))
    texts = ["".join(rng.choices('ab"\\],é🦉\n', k=rng.randrange(60))) for _ in range(20)]
    records = [{"n": rng.choice([float("-inf"), 1e-300, None]), "text": text} for text in texts]
    text = json.dumps(records, indent=rng.choice([None, 1]), ensure_ascii=seed % 2)
    (path := tmp_path / "a.json").write_text(text, "utf-8")
    assert list(read_texts(path)) == texts
    path.write_text(text[: rng.randrange(1, len(text))], "utf-8")
    with pytest.raises(BundleError, match=r"a.json line \d+: not JSON"):
        list(read_texts(path))


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("a.json", b'[{"text": "a"},\n{"text": 1}]', "a.json record 2: the field 'text' is a number"),
        ("a.json", b'[{"text": "a"}\n{"text": "b"}]', "a.json line 2: not JSON"),
        ("a.json", b'[\n{"text": "caf\xe9"}]', "a.json line 2: not UTF-8"),
        ("a.csv", b'text\n"a\nb"\nc, d\n', "a.csv line 4: it has 2 cells, and the header has 1"),
        ("a.csv", b'id,text\n1,"a\n2,b\n', "a.csv line 2: not CSV"),
        ("a.csv", b"id,text\n1,a\nid,text\n", "a.csv line 3: it repeats the header"),
        ("a.csv", b"text,text\na,b\n", "a.csv line 1: two columns have one name"),
        ("a.csv", "text\na\n".encode("utf-16"), "the whole file is UTF-16"),
        ("a.csv", b"messages\n\"[{'role': 'user'}]\"\n", "the field 'messages' is text that is not JSON"),
        ("a.arrow", b"text\na\n", "a.arrow: cut off, damaged or not Arrow"),
    ],
)
def test_a_bad_file_is_named_with_its_place(tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(BundleError, match=message):
        list(read_texts(tmp_path / name))


def test_a_csv_file_as_people_type_it(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(b'\r\nID, Instruction, Output,\r\n1, "a, b", 007,\r\n,,,\r\n2, c, d')
    assert list(read_texts(path)) == ["a, b", "007", "c", "d"]
    path.write_bytes(b"id,text\n1,  indented\n")
    assert list(read_texts(path)) == ["  indented"]


def test_records_of_a_text_may_have_a_role(tmp_path):
    for field in ("text", "content"):
        (path := tmp_path / "a.json").write_text(json.dumps([{"role": "user", field: "a"}] * 2, indent=1))
        assert encode("dendro", path, field=field, out=tmp_path / field).documents == 2


def test_a_saved_data_set_is_read_whole_and_its_splits_are_not_mixed(tmp_path):
    dataset = datasets.Dataset.from_dict({"text": ["a", "b"]})
    datasets.DatasetDict(train=dataset, test=dataset).save_to_disk(tmp_path, num_shards={"train": 2, "test": 1})
    with pytest.raises(BundleError, match="holds the splits train, test; name those to read"):
        list(read_texts(tmp_path))
    (tmp_path / "train/data-00001-of-00002.arrow").unlink()
    with pytest.raises(BundleError, match="data-00001-of-00002.arrow: No such file"):
        list(read_texts(tmp_path / "train"))


def test_a_folder_gives_its_csv_only_if_it_has_no_other_data(tmp_path):
    (tmp_path / "a.csv").write_text("text\none\n")
    (tmp_path / "about.json").write_text("{}")
    assert list(read_texts(tmp_path)) == ["one"]
    write_corpus(tmp_path / "b.jsonl", ["two"])
    assert list(read_texts(tmp_path)) == ["two"]
