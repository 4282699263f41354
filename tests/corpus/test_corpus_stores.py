"""Corpora and shards that lie elsewhere, or that other programs wrote."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import datasets
import fsspec
import pyarrow
import pyarrow.parquet
import pytest
from corpus_files import CHATS, TEXTS, compressed, json_lines, write_corpus
from folders import contents
from fsspec.implementations.memory import MemoryFileSystem

from tokenbundle import BundleError, encode, verify
from tokenbundle.cli import main
from tokenbundle.texts import read_texts

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

pytestmark = pytest.mark.one_line


class Store(BaseHTTPRequestHandler):
    """Serves `data` under any name. `fault` says what becomes of a request for it."""

    data, fault = b"", None

    def log_message(self, *_):
        pass

    def do_HEAD(self):
        self.answer(403 if self.fault == "expired" else 200, b"", len(self.data))

    def do_GET(self):
        first, _, last = self.headers.get("Range", "bytes=0-").removeprefix("bytes=").partition("-")
        part = self.data[int(first) : int(last or len(self.data)) + 1]
        if self.fault in ("expired", "503"):
            self.answer(403 if self.fault == "expired" else 503, b"", 0)
        elif self.fault == "short":
            part = self.data[int(first) : len(self.data) // 2]
            self.answer(206, part, len(part))
        else:
            self.answer(206, part[: len(part) // 2] if self.fault == "cut" else part, len(part))

    def answer(self, status, body, length):
        self.send_response(status)
        self.send_header("Content-Length", str(length))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def served(monkeypatch, tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), Store) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()

        def serve(name, fault):
            monkeypatch.setattr(Store, "data", write_corpus(tmp_path / name).read_bytes())
            monkeypatch.setattr(Store, "fault", fault)
            return f"http://127.0.0.1:{server.server_port}/{name}?sig=SECRET&se=1"

        yield serve
        server.shutdown()


NAMES = ["a.jsonl", "a.jsonl.gz", "a.jsonl.zst", "a.parquet"]


@pytest.mark.parametrize("name", NAMES)
def test_a_signed_address_is_read_and_not_recorded(name, served, tmp_path):
    url = served(name, None)
    assert list(read_texts(url)) == TEXTS
    assert encode("dendro", url, out=tmp_path / "out").documents == len(TEXTS)
    assert b"SECRET" not in b"".join(contents(tmp_path / "out").values())


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("503", "answered 503"),
        ("expired", "403 (Forbidden); check the login"),
        ("cut", "payload"),
        ("short", "sent only"),
    ],
)
def test_a_failing_server_gives_one_line_without_the_query(name, fault, cause, served, tmp_path, capsys):
    assert main(["encode", "dendro", served(name, fault), "--out", str(tmp_path / "out")]) == 2
    printed, error = capsys.readouterr()
    assert (printed, error.count("\n")) == ("", 1) and f"/{name}: " in error and cause in error
    assert "SECRET" not in error and "damaged" not in error


def test_a_stores_own_error_midway_is_explained():
    class Flaky(MemoryFileSystem):
        protocol = "flaky"

        def _open(self, path, mode="rb", **options):
            raise type("ClientError", (Exception,), {})("SlowDown for url: /a.txt?X-Amz-Signature=SECRET")

    fsspec.register_implementation("flaky", Flaky)
    fsspec.filesystem("memory").pipe("flaky://a.txt", b"text")
    with pytest.raises(BundleError, match="SlowDown for url: /a.txt; "):
        list(read_texts("flaky://a.txt"))


def test_zstd_with_the_longest_window_is_read(tmp_path):
    packer = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    data = packer.compress(json_lines(TEXTS)) + packer.flush()
    assert data[5] >> 3 == 31 - 10  # The frame's header asks for that window.
    (tmp_path / "a.jsonl.zst").write_bytes(data + compressed(json_lines(TEXTS), ".zst"))
    assert list(read_texts(tmp_path / "a.jsonl.zst")) == TEXTS * 2


@pytest.mark.parametrize("name", ["run[1]", "run*", "run?"])
def test_a_wildcard_in_the_name_of_the_output_is_a_character(name, tmp_path):
    corpus, memory = write_corpus(tmp_path / "a.jsonl"), fsspec.filesystem("memory")
    memory.pipe(neighbour := f"/{tmp_path.name}/run1/.unfinished/recipe.json", b"another run's")
    encode("dendro", corpus, out=tmp_path / name)
    encode("dendro", corpus, out=f"memory://{tmp_path.name}/{name}")
    found = {path.rpartition(f"{name}/")[2]: memory.cat_file(path) for path in memory.find(f"/{tmp_path.name}")}
    assert found == contents(tmp_path / name) | {neighbour: b"another run's"}


@pytest.mark.parametrize(("name", "data"), [("a.txt", b""), ("a.jsonl", b"\n\n"), ("a.jsonl", b'{"text": ""}')])
def test_verify_refuses_a_corpus_with_no_text(name, data, bundles, tmp_path):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(BundleError, match=f"{name}: the corpus has no text"):
        verify(bundles["dendro"], corpus=[write_corpus(tmp_path / "full.jsonl"), tmp_path / name])


def chat(answer, **more):
    return [{"role": "user", "content": "hi", **more}, {"role": "assistant", "content": answer}]


LOOKALIKES = ["42", "1.50", " 7 ", "true", "null", "NaN", "", '{"a": 1}', "[1,2]", '[{"text": "Bob", "type": "name"}]']
STRINGS = [chat(text) for text in ("ok", 'a "b"/c\\d\n é 🦉', *LOOKALIKES)]
LISTS = [
    [{"role": "user", "content": [{"type": "text", "text": "hi there"}]}, {"role": "assistant", "content": parts}]
    for parts in (CHATS[0][1]["content"], [{"text": "42"}, {"type": "python", "text": "6 * 7"}])
]


def through_datasets(chats, folder):
    lines = write_corpus(folder / "chats.jsonl", chats, "messages")
    datasets.Dataset.from_json(str(lines), cache_dir=folder / "cache").to_parquet(folder / "chats.parquet")
    return lines, folder / "chats.parquet"


@pytest.mark.parametrize(
    "chats",
    [STRINGS, LISTS, LISTS[:1], STRINGS + LISTS, [*STRINGS, *LISTS, chat("ok", name="Ann")]],
    ids=["strings", "lists", "lists of one shape", "both", "messages of two shapes"],
)
def test_chats_that_datasets_saved_give_the_shards_of_their_json_lines(chats, sources, tmp_path):
    shards = []
    for corpus in through_datasets(chats, tmp_path):
        out = tmp_path / corpus.suffix[1:]
        assert encode(sources["nanochat"], corpus, out=out, chat=True, ignore="name").documents == len(chats)
        shards.append({name: data for name, data in contents(out).items() if name != "manifest.json"})
    assert shards[0] == shards[1]


def test_content_that_datasets_has_made_ambiguous_is_refused(sources, tmp_path):
    _, corpus = through_datasets([*LISTS, chat("[]")], tmp_path)
    with pytest.raises(BundleError, match=r"row 3: a content is \[\], which `datasets` stores alike"):
        encode(sources["nanochat"], corpus, out=tmp_path / "out", chat=True)


def test_a_json_column_of_texts_is_decoded(tmp_path):
    column = pyarrow.array(map(json.dumps, TEXTS), pyarrow.json_())
    pyarrow.parquet.write_table(pyarrow.table({"text": column}), tmp_path / "a.parquet", store_schema=False)
    assert list(read_texts(tmp_path / "a.parquet")) == TEXTS
