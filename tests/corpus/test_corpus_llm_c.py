"""`--layout llm.c`: 256 little-endian int32, of which three are used, and then the ids."""

import struct

import fsspec
import pytest
from corpus_files import TEXTS, tiktoken_documents, write_corpus

from tokenbundle import BundleError, Shards, encode
from tokenbundle.cli import main
from tokenbundle.shards.indexed import llm_c_header

pytestmark = pytest.mark.one_line


def test_the_ids_follow_the_header_on_disk_and_in_a_store(tmp_path, bundles):
    corpus, documents = write_corpus(tmp_path / "a.jsonl"), tiktoken_documents(TEXTS)
    ids, store = [i for document in documents for i in document], f"memory://{tmp_path.name}"
    for out in (tmp_path / "out", store):
        assert main(["encode", str(bundles["nanochat"]), str(corpus), "--out", str(out), "--layout", "llm.c"]) == 0
        with fsspec.open(f"{out}/shard-00000.bin") as file:
            assert file.read() == struct.pack(f"<256i{len(ids)}H", 20240520, 1, len(ids), *[0] * 253, *ids)
    assert [document.tolist() for document in Shards(tmp_path / "out")] == documents
    assert encode(bundles["nanochat"], corpus, out=tmp_path / "out", layout="llm.c").kept_shards == 1
    with pytest.raises(BundleError, match=r"another setting of --layout \(llm.c\)"):
        encode(bundles["nanochat"], corpus, out=tmp_path / "out")


def test_wide_ids_have_the_header_of_llama_3():
    assert llm_c_header(5, "int32") == struct.pack("<256i", 20240801, 7, 5, *[0] * 253)
    with pytest.raises(BundleError, match="more than llm.c's header can count"):
        llm_c_header(1 << 31, "uint16")


@pytest.mark.parametrize(
    ("options", "message"),
    [({"layout": "llmc"}, "give megatron or llm.c"), ({"layout": "llm.c", "chat": True}, "mask")],
)
def test_a_layout_that_cannot_be_written_is_refused(tmp_path, options, message):
    with pytest.raises(BundleError, match=message):
        encode("dendro", write_corpus(tmp_path / "a.jsonl"), out=tmp_path / "out", **options)
