import hashlib
import json
import pickle
import shutil
import struct

import fsspec
import numpy as np
import pytest
import sentencepiece
import tokenizers
import vocabularies
from corpus_files import CHATS, TEXTS, json_lines, tiktoken_documents, tiny_encoding, write_corpus
from folders import contents

from tokenbundle import BundleError, Shards, encode
from tokenbundle.cli import main
from tokenbundle.families.nanochat import render_chat
from tokenbundle.formats.curriculum_rules import plain_encoder
from tokenbundle.texts import reading


def documents(folder):
    return [ids.tolist() for ids in Shards(folder)]


@pytest.fixture
def corpus(tmp_path):
    return write_corpus(tmp_path / "corpus.jsonl")


def test_ids_are_tiktokens_from_every_format(bundles, tmp_path, engine):
    for name in ("a.jsonl", "b.jsonl.gz", "c.jsonl.zst", "d.parquet"):
        write_corpus(tmp_path / "corpus" / name)
    (tmp_path / "corpus/e.txt").write_bytes(b"A book.\r\n\r\nThe end.\r\n")
    report = encode(bundles["nanochat"], tmp_path / "corpus", out=tmp_path / "out", shard_mb=0.01)
    expected = tiktoken_documents([*TEXTS * 4, "A book.\n\nThe end.\n"])
    assert documents(tmp_path / "out") == expected
    assert (report.engine, report.documents, report.tokens) == (engine, len(expected), sum(map(len, expected)))
    flat = np.concatenate([np.memmap(path, "<u2", "r") for path in sorted((tmp_path / "out").glob("*.bin"))])
    assert report.shards > 8 and flat.tolist() == [i for ids in expected for i in ids]


def test_each_family_frames_its_documents(sources, bundles, tmp_path):
    pieces = sentencepiece.SentencePieceProcessor(str(sources["spiece"]))
    gpt2 = tokenizers.ByteLevelBPETokenizer(*(str(sources["gpt2"] / name) for name in ("vocab.json", "merges.txt")))
    lines = (sources["curriculum"] / "merges.txt").read_text().splitlines()[2:]
    plain = plain_encoder([tuple(map(int, line.split())) for line in lines])
    references = {
        "dendro": lambda text: [1, *(byte + 3 for byte in text.encode()), 2],
        "character": lambda text: [1, *(ord(char) - 29 for char in text), 2],
        "spiece": lambda text: [*pieces.encode(text), pieces.eos_id()],
        "gpt2": lambda text: [*gpt2.encode(text).ids, gpt2.token_to_id("<|endoftext|>")],
        "curriculum": lambda text: [*plain(text), 256],
    }
    for name, reference in references.items():
        texts = ["", "<BOS> 1 + 1"] if name == "character" else TEXTS[-6:]
        encode(bundles[name], write_corpus(tmp_path / "a.jsonl", texts), out=tmp_path / name)
        assert documents(tmp_path / name) == list(map(reference, texts)), name


def test_the_index_has_megatrons_layout(tmp_path):
    encode("dendro", write_corpus(tmp_path / "a.jsonl", ["ab", "", "c"]), out=tmp_path / "out")
    assert (tmp_path / "out/shard-00000.bin").read_bytes() == struct.pack("<9H", 1, 100, 101, 2, 1, 2, 1, 102, 2)
    assert (tmp_path / "out/shard-00000.idx").read_bytes() == struct.pack(
        "<9sQBQQ3i3q4q", b"MMIDIDX\0\0", 1, 8, 3, 4, *(4, 2, 3), *(0, 8, 12), *(0, 1, 2, 3)
    )


@pytest.mark.parametrize(("bos", "dtype", "code"), [(65_535, "<u2", 8), (65_536, "<i4", 4)])
def test_ids_are_16_bits_wide_when_they_fit(tmp_path, bos, dtype, code):
    source = vocabularies.write_pickle(
        tmp_path, vocabularies.encoding_of(vocabularies.BYTES, controls={"<|bos|>": bos})
    )
    encode(source, write_corpus(tmp_path / "a.jsonl", ["a", "b"]), out=tmp_path / "out")
    assert np.fromfile(tmp_path / "out/shard-00000.bin", dtype).tolist() == [bos, 97, bos, 98]
    assert (tmp_path / "out/shard-00000.idx").read_bytes()[17] == code
    assert documents(tmp_path / "out") == [[bos, 97], [bos, 98]]


@pytest.mark.parametrize("shard_mb", [0.02, 128])
def test_threads_do_not_change_a_byte(bundles, tmp_path, shard_mb):
    corpus = write_corpus(tmp_path / "a.jsonl", TEXTS * 6)
    for threads in (1, 2, 5):
        encode(bundles["nanochat"], corpus, out=tmp_path / str(threads), threads=threads, shard_mb=shard_mb)
    assert contents(tmp_path / "1") == contents(tmp_path / "2") == contents(tmp_path / "5")


def test_the_manifest_records_the_bundle_the_inputs_and_the_counts(sources, bundles, corpus, tmp_path):
    report = encode(bundles["nanochat"], corpus, out=tmp_path / "out")
    assert sorted(contents(tmp_path / "out")) == ["manifest.json", "shard-00000.bin", "shard-00000.idx"]
    manifest = json.loads((tmp_path / "out/manifest.json").read_bytes())
    data = corpus.read_bytes()
    found = {
        "path": str(corpus),
        "format": "jsonl",
        "size_bytes": len(data),
        "sha256": hashlib.sha256(data).hexdigest(),
    }
    assert manifest["inputs"] == [found | {"cuts": [], "footer_sha256": ""}]
    assert (manifest["documents"], manifest["tokens"]) == (len(TEXTS), sum(map(len, tiktoken_documents(TEXTS))))
    assert manifest["fingerprint"] == report.fingerprint == Shards(tmp_path / "out").fingerprint
    assert encode(sources["nanochat"], corpus, out=tmp_path / "out").kept_shards == 1


@pytest.mark.parametrize("name", ["a.jsonl", "a.parquet", "bare.jsonl"])
def test_chats_get_their_masks(bundles, tmp_path, name, engine):
    corpus = write_corpus(
        tmp_path / name, [chat if name != "a.parquet" else _parts(chat) for chat in CHATS], "messages"
    )
    if name == "bare.jsonl":
        corpus.write_text("".join(json.dumps(chat) + "\n" for chat in CHATS))
    report = encode(bundles["nanochat"], corpus, out=tmp_path / "out", chat=True, shard_mb=0.001)
    shards, expected = Shards(tmp_path / "out"), [render_chat(tiny_encoding(), chat) for chat in CHATS]
    assert [(shards[i].tolist(), shards.mask(i).tolist()) for i in range(len(shards))] == expected
    assert report.shards > 1 and report.trained_tokens == sum(sum(mask) for _, mask in expected)


def _parts(chat):
    """A Parquet column has one type, so all content is a list of parts."""
    return [{**chat[0], "content": [{"text": chat[0]["content"]}]}, chat[1]]


def test_a_bad_chat_is_named_and_so_is_a_missing_template(bundles, tmp_path):
    corpus = write_corpus(tmp_path / "a.jsonl", [CHATS[0], CHATS[1][::-1], [], CHATS[2]], "messages")
    with pytest.raises(BundleError, match="a.jsonl line 2: message 0 has the role 'assistant'"):
        encode(bundles["nanochat"], corpus, out=tmp_path / "out", chat=True)
    report = encode(bundles["nanochat"], corpus, out=tmp_path / "out", chat=True, skip_bad=True)
    assert (report.documents, report.skipped_count) == (2, 2)
    with pytest.raises(BundleError, match="it has no chat template for --chat"):
        encode("dendro", corpus, out=tmp_path / "other", chat=True)


def test_text_that_a_family_refuses_is_a_bad_line(bundles, tmp_path):
    (corpus := tmp_path / "a.jsonl").write_text('{"text": "a"}\n{"text": "b\\ud800"}\n')
    for name in ("dendro", "character", "spiece", "curriculum"):
        with pytest.raises(BundleError, match="a.jsonl line 2: .* position 1"):
            encode(bundles[name], corpus, out=tmp_path / "out")
    encode(bundles["nanochat"], corpus, out=tmp_path / "out")
    assert documents(tmp_path / "out") == tiktoken_documents(["a", "b\ud800"])


def test_the_first_bad_line_stops_the_run_and_skip_bad_finishes_it(bundles, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", 4096)  # The first block is tried before any shard is begun.
    bad = b"{" + b" " * 30_000 + b"\n"  # The two in a row fill a shard, which then has no document.
    (corpus := tmp_path / "a.jsonl").write_bytes(json_lines(TEXTS) + bad + bad + json_lines(TEXTS) + b'{"\\u001b": 1}')
    command = ["encode", str(bundles["nanochat"]), str(corpus), "--out", str(tmp_path / "out"), "--shard-mb", "0.01"]
    assert main(command) == 2
    assert f"a.jsonl line {len(TEXTS) + 1}: " in capsys.readouterr().err
    with pytest.raises(BundleError, match="unfinished"):
        Shards(tmp_path / "out")
    assert main([*command, "--skip-bad"]) == 0
    printed = capsys.readouterr().out
    assert "Skipped 3 bad documents" in printed and f"line {2 * len(TEXTS) + 3}: no field" in printed
    assert "Kept " in printed and "MB/s" in printed and "\x1b" not in printed
    assert documents(tmp_path / "out") == tiktoken_documents(TEXTS * 2)
    assert all(path.stat().st_size for path in (tmp_path / "out").iterdir())
    assert main(command) == 2
    assert "pass --skip-bad again" in capsys.readouterr().err


def test_a_corpus_with_no_document_is_refused(corpus, tmp_path):
    with pytest.raises(BundleError, match="has no document .*no field 'body'"):
        encode("dendro", corpus, out=tmp_path / "out", field="body", skip_bad=True)
    (tmp_path / "empty.jsonl").touch()
    with pytest.raises(BundleError, match="has no document"):
        encode("dendro", tmp_path / "empty.jsonl", out=tmp_path / "out")
    assert encode("dendro", corpus, out=tmp_path / "out").documents == len(TEXTS)


def test_other_files_are_never_touched(corpus, tmp_path):
    before = contents(tmp_path)
    with pytest.raises(BundleError, match="holds other files, such as corpus.jsonl"):
        encode("dendro", corpus, out=tmp_path)
    with pytest.raises(BundleError, match="a file is in the way"):
        encode("dendro", corpus, out=corpus)
    assert contents(tmp_path) == before


def test_a_bundle_whose_vocabulary_was_edited_is_refused(bundles, corpus, tmp_path):
    path = shutil.copytree(bundles["nanochat"], tmp_path / "bundle") / "tokenizer/ranks.tiktoken"
    path.write_text(path.read_text().replace("AA== 0\nAQ== 1\n", "AA== 1\nAQ== 0\n"))
    with pytest.raises(BundleError, match="not the one that its manifest records"):
        encode(tmp_path / "bundle", corpus, out=tmp_path / "out")


def test_output_goes_to_any_fsspec_location(bundles, corpus, tmp_path):
    url = f"memory://{tmp_path.name}/out"
    for out in (url, tmp_path / "out"):
        encode(bundles["nanochat"], corpus, out=out, shard_mb=0.02)
    assert dict(fsspec.get_mapper(url)) == contents(tmp_path / "out")
    report = encode(bundles["nanochat"], corpus, out=url, shard_mb=0.02)
    assert report.kept_shards == report.shards > 1


def test_shards_can_be_pickled_and_indexed(corpus, tmp_path):
    encode("dendro", corpus, out=tmp_path / "out", shard_mb=0.02)
    shards = pickle.loads(pickle.dumps(Shards(tmp_path / "out")))
    assert bytes((shards[-1][1:-1] - 3).tolist()).decode() == TEXTS[-1] and shards.mask(0).all()
    with pytest.raises(IndexError):
        shards[len(TEXTS)]


@pytest.mark.shared
def test_a_real_vocabulary_gives_its_recorded_ids(shared_data, tmp_path):
    cases = shared_data / "nanochat-65536/cases.jsonl"
    report = encode(shared_data / "nanochat-65536", cases, out=tmp_path / "out")
    expected = [[65_527, *json.loads(line)["ids"]] for line in cases.read_bytes().splitlines()]
    assert report.dtype == "uint16" and documents(tmp_path / "out") == expected
