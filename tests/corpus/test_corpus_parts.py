"""The input is read once, and hashed in parts as it is encoded."""

import hashlib
import json
import os
import random
from itertools import pairwise

import fsspec
import pyarrow.feather
import pyarrow.parquet
import pytest
from corpus_files import json_lines, write_corpus
from folders import contents
from fsspec.implementations.local import LocalFileSystem

from tokenbundle import BundleError, encode

pytestmark = pytest.mark.one_line
TEXTS = [random.Random(n).randbytes(1000).hex() for n in range(60)]


class CountingDisk(LocalFileSystem):
    protocol = "counting"
    read_bytes = 0

    @classmethod
    def _strip_protocol(cls, path):
        return LocalFileSystem._strip_protocol(path.removeprefix("counting://"))

    def _open(self, path, mode="rb", **options):
        file = super()._open(path, mode, **options)

        def read(size=-1):
            CountingDisk.read_bytes += len(data := file.f.read(size))
            return data

        file.read = read
        return file


fsspec.register_implementation("counting", CountingDisk)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    """A file's first block is also read beforehand, to tell its kind and to catch mistakes."""
    for module in ("texts.reading", "shards.planning"):
        monkeypatch.setattr(f"tokenbundle.{module}.BLOCK_BYTES", 1 << 14)


def written(path, texts=TEXTS, group_size=7):
    """The tables have a column on each side of the text, which is not read but must be hashed."""
    table = pyarrow.table({"before": texts[::-1], "text": texts, "behind": range(len(texts))})
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(table, path, row_group_size=group_size, compression="none", write_statistics=False)
    elif path.suffix == ".feather":
        pyarrow.feather.write_feather(table, path, chunksize=group_size)
    else:
        write_corpus(path, texts)
    return path


@pytest.mark.parametrize("shard_mb", [0.03, 64])
@pytest.mark.parametrize("name", ["a.jsonl", "a.jsonl.gz", "a.jsonl.zst", "a.parquet", "a.feather"])
def test_the_hashes_are_those_of_the_files_bytes(tmp_path, name, shard_mb):
    data = written(tmp_path / name).read_bytes()
    encode("dendro", tmp_path / name, out=tmp_path / "out", shard_mb=shard_mb)
    manifest = json.loads((tmp_path / "out/manifest.json").read_bytes())
    (found,) = manifest["inputs"]
    hashes = [hashlib.sha256(data[start:end]).hexdigest() for start, end in pairwise([0, *found["cuts"], len(data)])]
    assert [part["sha256"] for shard in manifest["shards"] for part in shard["parts"]] == hashes
    assert found["sha256"] == ("" if found["cuts"] else hashes[0])
    assert bool(found["cuts"]) == (shard_mb < 1 and name in ("a.jsonl", "a.parquet"))


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_the_input_is_read_once(tmp_path, bundles, name):
    texts = [random.Random(n).randbytes(1000).hex() for n in range(2000)]
    size_bytes, CountingDisk.read_bytes = written(tmp_path / name, texts, 50).stat().st_size, 0
    assert (
        encode(bundles["nanochat"], f"counting://{tmp_path / name}", out=tmp_path / "out", shard_mb=2, threads=1).shards
        > 1
    )
    assert size_bytes <= CountingDisk.read_bytes < 1.3 * size_bytes


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet"])
def test_a_change_to_any_byte_that_was_encoded_is_refused(tmp_path, name):
    call = {"bundle": "dendro", "corpus": written(tmp_path / name), "out": tmp_path / "out", "shard_mb": 0.03}
    encode(**call)
    data = call["corpus"].read_bytes()
    for old in (*(text[:16].encode() for text in TEXTS[::12]), b"behind" if name == "a.parquet" else b"id"):
        at = data.rindex(old)
        call["corpus"].write_bytes(data[:at] + b"x" + data[at + 1 :])
        with pytest.raises(BundleError, match=f"before .*{name} changed"):
            encode(**call)


def test_input_that_changed_before_it_was_encoded_gives_the_shards_of_a_new_run(tmp_path):
    corpus, good = tmp_path / "a.jsonl", json_lines(TEXTS)
    corpus.write_bytes(good[:-2] + b"]\n")
    with pytest.raises(BundleError, match="a.jsonl line 60: "):
        encode("dendro", corpus, out=tmp_path / "out", shard_mb=0.03)
    corpus.write_bytes(good)
    assert encode("dendro", corpus, out=tmp_path / "out", shard_mb=0.03).kept_shards == 3
    encode("dendro", corpus, out=tmp_path / "new", shard_mb=0.03)
    assert contents(tmp_path / "out") == contents(tmp_path / "new")


def test_bad_lines_in_later_parts_have_their_true_numbers(tmp_path):
    lines = json_lines(TEXTS).splitlines(keepends=True)
    for number in (20, 21, 45, 60):
        lines[number - 1] = b"bad\n"
    for name in ("a.jsonl", "b.jsonl"):
        (tmp_path / name).write_bytes(b"\n" + b"".join(lines))
    call = {"bundle": "dendro", "corpus": f"{tmp_path}/*.jsonl", "out": tmp_path / "out", "shard_mb": 0.03}
    right = [f"{tmp_path / name} line {number}" for name in ("a.jsonl", "b.jsonl") for number in (21, 22, 46, 61)]
    for _ in range(2):
        assert [line.partition(": ")[0] for line in encode(**call, skip_bad=True).skipped] == right
        with pytest.raises(BundleError, match="a.jsonl line 21: .*an earlier run skipped it"):
            encode(**call)
        os.remove(tmp_path / "out/shard-00002.idx")
