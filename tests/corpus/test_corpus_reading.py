import gzip
import json
import os
import random
import subprocess
import sys
from dataclasses import replace

import fsspec
import pyarrow
import pyarrow.parquet
import pytest
from corpus_files import CHATS, TEXTS, compressed, json_lines, write_corpus

from tokenbundle import BundleError
from tokenbundle.redaction import plain_url
from tokenbundle.shards import planning
from tokenbundle.shards.parts import lines_before
from tokenbundle.texts import read_texts, reading
from tokenbundle.texts.places import find_files
from tokenbundle.texts.reading import Reader, Span

pytestmark = pytest.mark.one_line

BOM = b"\xef\xbb\xbf"


def read(path, **options):
    reader = Reader(**options)
    (file,) = find_files(path)
    return [document for batch in reader.batches(Span(file)) for document in batch.documents], reader.skipped


@pytest.mark.parametrize("name", ["a.jsonl", "A.NDJSON", "a.json", "a.jsonl.gz", "a.json.zst", "a.parquet"])
def test_each_format_gives_the_texts(tmp_path, name):
    assert list(read_texts(write_corpus(tmp_path / name, field="body"), field="body")) == TEXTS


@pytest.mark.parametrize("suffix", ["", ".gz", ".zst"])
def test_a_bom_crlf_and_blank_lines_change_nothing(tmp_path, suffix):
    lines = json_lines(TEXTS).split(b"\n")
    data = BOM + b"\r\n" + b"\r\n \t\r\n".join(lines[:9]) + b"\n" + BOM + b" \n\n".join(lines[9:-1])
    (path := tmp_path / f"a.jsonl{suffix}").write_bytes(compressed(data, suffix) if suffix else data)
    assert list(read_texts(path)) == TEXTS


def test_all_that_pythons_json_writes_is_read(tmp_path):
    records = [{"text": "a", "score": float("nan")}, {"text": "\ud800\0"}, {"text": "b", "id": 10**400}]
    (path := tmp_path / "a.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    assert read(path) == (["a", "\ud800\0", "b"], [])


@pytest.mark.parametrize("block_bytes", [1, 2, 5, 1 << 20])
def test_a_text_file_is_one_document_or_one_for_each_line(tmp_path, monkeypatch, block_bytes):
    monkeypatch.setattr(reading, "BLOCK_BYTES", block_bytes)
    (path := tmp_path / "a.txt").write_bytes(BOM + "Привет\r\n\r\n  two\u2028 \r\n \r\nend".encode())
    assert read(path) == (["Привет\n\n  two\u2028 \n \nend"], [])
    assert read(path, lines=True) == (["Привет", "  two\u2028 ", "end"], [])
    assert "".join(read_texts(path)) == "Привет\n\n  two\u2028 \n \nend"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (b'{"text": "cut', "not one JSON value"),
        (b'{"text": "a"} {"text": "b"}', "Extra data at column 15"),
        (b'{"body": "a"}', "no field 'text' (it has 'body')"),
        (b'{"text": null}', "is null, not a string"),
        (b'{"text": 7}', "is a number, not a string"),
        (b'["a"]', "a list, not an object"),
        (b'{"text": "caf\xe9"}', "not UTF-8 (byte 0xe9)"),
        (b"[" * 100_000, "nested too deeply"),
    ],
    ids=range(8),
)
def test_a_bad_line_is_named_or_skipped(tmp_path, line, cause):
    (path := tmp_path / "a.jsonl").write_bytes(b'{"text": "one"}\n\n' + line + b'\n{"text": "two"}\n')
    with pytest.raises(BundleError) as refusal:
        read(path)
    assert f"{path} line 3: " in str(refusal.value) and cause in str(refusal.value)
    documents, (skipped,) = read(path, skip_bad=True)
    assert documents == ["one", "two"] and skipped.startswith(f"{path} line 3: ") and cause in skipped


def test_bad_utf8_spoils_a_text_document_but_only_a_line_of_its_parts(tmp_path):
    (path := tmp_path / "a.txt").write_bytes(b"one\ncaf\xe9\nna\xefve\ntwo\n")
    with pytest.raises(BundleError, match="a.txt line 2: not UTF-8"):
        list(read_texts(path))
    assert read(path, skip_bad=True) == ([], [f"{path} line 2: not UTF-8 (byte 0xe9)"])
    documents, skipped = read(path, skip_bad=True, in_parts=True)
    assert documents == ["one\ntwo\n"] and len(skipped) == 2


def test_bad_parquet_rows_are_named(tmp_path):
    column = pyarrow.array([b"one", None, b"caf\xe9", b"two"])
    for values in (column, column.view(pyarrow.string())):
        pyarrow.parquet.write_table(pyarrow.table({"text": values}), path := tmp_path / "a.parquet", row_group_size=2)
        documents, skipped = read(path, skip_bad=True)
        assert documents == ["one", "two"]
        assert [line.split(":")[0] for line in skipped] == [f"{path} row 2", f"{path} row 3"]
    with pytest.raises(BundleError, match=r"no column 'body' \(it has 'text'\)"):
        read(path, field="body", skip_bad=True)


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.jsonl.zst", "a.parquet"])
def test_a_cut_off_file_is_refused_even_when_bad_lines_are_skipped(tmp_path, name):
    path = write_corpus(tmp_path / name)
    path.write_bytes(path.read_bytes()[:-300])
    with pytest.raises(BundleError, match=f"{name}: cut off"):
        read(path, skip_bad=True)


def test_damage_inside_a_parquet_file_loses_no_row_quietly(tmp_path):
    path, table = tmp_path / "a.parquet", pyarrow.table({"text": ["one", "two", "three"]})
    pyarrow.parquet.write_table(table, path, row_group_size=2, write_page_checksum=True)
    whole, page = path.read_bytes(), pyarrow.parquet.read_metadata(path).row_group(0).column(0).data_page_offset
    page_of_unknown_type = whole[: page + 1] + b"\x02" + whole[page + 2 :]
    for data in (page_of_unknown_type, whole.replace(b"two", b"too", 1)):
        path.write_bytes(data)
        with pytest.raises(BundleError, match="a.parquet: cut off, damaged"):
            read(path, skip_bad=True)


RECORDS = [{"text": "one"}, {"text": "two"}]


@pytest.mark.parametrize(
    ("name", "data", "kind"),
    [
        ("a.txt", "one\r\ntwo\r\n".encode("utf-16"), "UTF-16"),
        ("a.txt", "one\ntwo\n".encode("utf-16-le"), "UTF-16"),
        ("a.jsonl.gz", gzip.compress(json_lines(["one"]).decode().encode("utf-16-be")), "UTF-16"),
        ("a.jsonl", compressed(json_lines(TEXTS), ".gz"), "gzip"),
        ("a", compressed(json_lines(TEXTS), ".zst"), "zstd"),
        ("a.txt", b"version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 12\n", "a Git LFS pointer"),
        ("a.txt", b"ARROW1\0\0", "Arrow"),
        ("a.jsonl", BOM + json.dumps(RECORDS, indent=2).encode(), "plain JSON"),
        ("a.jsonl", json_lines(["one", "two"]).replace(b"\n", b"\r"), "one line, since its lines end with CR"),
        ("a.jsonl.1", json_lines(["one", "two"]), "JSON Lines"),
        ("xaa", BOM + json_lines(["one"]), "JSON Lines"),
    ],
    ids=range(11),
)
def test_a_file_that_is_not_what_its_name_says_is_refused_or_skipped_whole(tmp_path, name, data, kind):
    (path := tmp_path / name).write_bytes(data)
    with pytest.raises(BundleError, match=f"{name} line 1: the whole file is {kind}"):
        read(path)
    documents, skipped = read(path, lines=True, skip_bad=True)
    assert (documents, len(skipped)) == ([], 1)


def test_a_file_that_is_skipped_whole_is_not_divided(tmp_path):
    (tmp_path / "a.txt").write_bytes("one\ntwo\nthree\n".encode("utf-16"))
    assert len(planning.survey(find_files(tmp_path)[0], 4, True).parts) == 1


def test_files_that_only_resemble_another_format_are_read(tmp_path):
    for name, text in (("a.txt", '{"text": "one"}\n'), ("a.js", '{"name": 1}\n'), ("a.md", "PAR1 is\ra\rgene.")):
        (tmp_path / name).write_text(text)
        assert read(tmp_path / name) == ([text], [])
    (tmp_path / "a.json").write_text(json.dumps(CHATS[0]))
    assert read(tmp_path / "a.json", chat=True) == ([(CHATS[0], {}, {}, set())], [])


def test_an_endless_line_is_refused_without_reading_on(tmp_path):
    # The file is damaged behind the limit, so reading on would give another error.
    (path := tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(b"a" * 1_000_000) * 70 + b"damage")
    with pytest.raises(BundleError, match="line 1: over the limit of 64 MB for one document"):
        read(path)


def test_the_limit_holds_for_each_format(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_DOCUMENT_BYTES", 100)
    monkeypatch.setattr(reading, "BLOCK_BYTES", 16)
    for name, place in (("a.jsonl", "line"), ("a.parquet", "row")):
        path = write_corpus(tmp_path / name, ["one", "é" * 200, "two", None])
        documents, skipped = read(path, skip_bad=True)
        assert documents == ["one", "two"]
        assert f"{place} 2: over the limit" in skipped[0] and f"{place} 4: " in skipped[1]
    (path := tmp_path / "a.txt").write_text("a line\n" * 30)
    with pytest.raises(BundleError, match="over the limit .* pass --lines"):
        read(path)
    assert "".join(read_texts(path)) == "a line\n" * 30


@pytest.mark.parametrize("seed", range(20))
def test_spans_hold_each_line_once_with_its_number(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    for module in (reading, planning):
        monkeypatch.setattr(module, "BLOCK_BYTES", rng.randint(1, 40))
    lines = ["é" * rng.choice([0, 0, 1, 5, 50]) for _ in range(60)]
    (tmp_path / "a.txt").write_bytes(rng.choice(["\n", "\r\n"]).join(lines).encode())
    monkeypatch.setattr(planning, "_SEARCH_BYTES", rng.randint(1, 40))
    parts = planning.survey(find_files(tmp_path)[0], rng.randint(1, 200), True).parts
    spans = [replace(part.span, first_line=1 + lines_before(part)) for part in parts]
    batches = [batch for span in spans for batch in Reader(lines=True).batches(span)]
    found = [pair for batch in batches for pair in zip(batch.lines, batch.documents, strict=True)]
    assert len(spans) > 1 and found == [(number, line) for number, line in enumerate(lines, 1) if line]


def test_a_folder_gives_its_data_in_order_and_says_what_it_passed_over(tmp_path):
    folder = tmp_path / ".cache/data[1]"
    for name in ("b/z.parquet", "a.jsonl.gz", ".git/x.jsonl", "._a.jsonl", "info.json", "README.md"):
        write_corpus(folder / name, [name])
    (folder / "c.txt").write_text("c")
    (folder / "d.jsonl").symlink_to(write_corpus(tmp_path / "blob", ["linked"]))
    (folder / "more").symlink_to(folder / "b")
    assert list(read_texts(folder)) == ["a.jsonl.gz", "b/z.parquet", "c", "linked"]
    find_files(folder, notes := [])
    assert len(notes) == 1 and "README.md, info.json, more." in notes[0]


def test_globs_and_urls(tmp_path):
    for name in ("b.py", "sub/a.py", ".hidden.py", "c.txt"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(name)
    assert list(read_texts([f"{tmp_path}/**/*.py", tmp_path / "c.txt"])) == ["b.py", "sub/a.py", "c.txt"]
    for name in ("a.parquet", "b.jsonl.zst", "c.jsonl"):
        fsspec.filesystem("memory").pipe(f"/{tmp_path.name}/{name}", write_corpus(tmp_path / name).read_bytes())
    assert list(read_texts(f"memory://{tmp_path.name}")) == TEXTS * 3


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent.txt", "no such file"),
        ("*.parquet", "no file matches"),
        (".", "holds no .txt"),
        ("a.xlsx", "this format is not read"),
        ("pipe", "not a regular file"),
    ],
)
def test_places_with_nothing_to_read_are_refused(tmp_path, name, message):
    (tmp_path / "a.xlsx").write_text("text\none\n")
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(BundleError, match=message):
        list(read_texts(tmp_path / name))


def test_an_error_of_a_stores_own_class_is_explained():
    class Locked(fsspec.AbstractFileSystem):
        def ls(self, path, **options):
            raise type("NoCredentials", (Exception,), {})("Unable to locate credentials")

    fsspec.register_implementation("locked", Locked)
    with pytest.raises(BundleError, match="locked://bucket/a.jsonl: Unable to locate credentials"):
        find_files("locked://bucket/a.jsonl")


def test_logins_and_queries_stay_out_of_messages():
    assert plain_url("https://me:secret@host/a.jsonl?token=secret failed") == "https://host/a.jsonl failed"
    with pytest.raises(BundleError) as refusal:
        list(read_texts("nosuchprotocol://me:secret@host/a.jsonl?token=secret"))
    assert "secret" not in str(refusal.value)


def test_text_and_json_lines_need_no_extra(tmp_path):
    script = """if True:
        import sys
        sys.modules.update(dict.fromkeys(["pyarrow", "rustbpe", "zstandard", "transformers", "tokenbundle.api"]))
        from tokenbundle import BundleError
        from tokenbundle.texts import read_texts
        try:
            for text in read_texts(sys.argv[1:]): print(text)
        except BundleError as error: print(error)
    """
    paths = [write_corpus(tmp_path / name, [name]) for name in ("a.jsonl", "b.jsonl.gz", "c.parquet")]
    printed = subprocess.run([sys.executable, "-c", script, *paths], capture_output=True, text=True).stdout
    assert printed == "a.jsonl\nb.jsonl.gz\nthis needs pyarrow; install tokenbundle with its `corpus` extra.\n"
