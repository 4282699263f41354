"""The shard reader, on the shards of earlier releases. Those files are frozen: never write them again."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from tokenbundle import BundleError, Shards, encode

pytestmark = pytest.mark.one_line

FROZEN = Path(__file__).parents[1] / "frozen/shards-v1"
# Dendro's ids: <bos>, each byte plus 3, <eos>.
DOCUMENTS = [[1, *(byte + 3 for byte in text.encode()), 2] for text in ("Hello, world.", "", "café 🦉", "one\ntwo")]
# Bytes, then nanochat's markers from 256: "hi", answered by "ok"; and "1+1", answered with Python.
CHAT_IDS = [
    256,
    257,
    104,
    105,
    258,
    259,
    111,
    107,
    260,
    256,
    257,
    49,
    43,
    49,
    258,
    259,
    261,
    50,
    262,
    263,
    50,
    264,
    260,
]
CHAT_MASK = [0, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 0, 0, 0, 1, 1, 1, 0, 0, 0, 1]


def rows(batches, key):
    return [row for batch in batches for row in batch[key].tolist()]


def test_the_first_releases_shards_are_read():
    shards, chats = Shards(FROZEN / "text"), Shards(FROZEN / "chat")
    assert [ids.tolist() for ids in shards] == DOCUMENTS
    assert (len(shards), shards.token_count, shards.vocab_size) == (4, 38, 259)
    assert [*chats[0], *chats[1]] == CHAT_IDS and [*chats.mask(0), *chats.mask(1)] == CHAT_MASK


def test_the_first_releases_shards_are_resumed(tmp_path):
    out = shutil.copytree(FROZEN / "text", tmp_path / "out")
    (out / "shard-00001.bin").unlink()
    assert encode("dendro", FROZEN / "text.jsonl", out=out, shard_mb=30e-6).kept_shards == 1
    assert (out / "shard-00001.bin").read_bytes() == (FROZEN / "text/shard-00001.bin").read_bytes()


@pytest.mark.parametrize(("version", "layout"), [("v1", "megatron"), ("v2", "llm.c")])
def test_each_format_is_read_and_knows_its_input(tmp_path, version, layout):
    out = shutil.copytree(FROZEN.with_name(f"shards-{version}") / "text", tmp_path / "out")
    assert [ids.tolist() for ids in Shards(out)] == DOCUMENTS
    options = {"out": out, "shard_mb": 30e-6, "layout": layout}
    assert encode("dendro", FROZEN / "text.jsonl", **options).kept_shards == 2
    (tmp_path / "a.jsonl").write_bytes((FROZEN / "text.jsonl").read_bytes().replace(b"two", b"TWO"))
    with pytest.raises(BundleError, match="have text.jsonl, not .*a.jsonl"):
        encode("dendro", tmp_path / "a.jsonl", **options)


def test_batches_run_through_all_ids_across_shards():
    flat = [i for ids in DOCUMENTS for i in ids]
    batches = list(Shards(FROZEN / "text").batches(2, 6))
    assert rows(batches, "input_ids") == [flat[start : start + 6] for start in range(0, 36, 6)]
    assert rows(batches, "target_ids") == [flat[start + 1 : start + 7] for start in range(0, 36, 6)]
    assert [tensor.dtype for tensor in batches[0].values()] == [torch.long, torch.long, torch.bool]
    assert batches[0]["loss_mask"].shape == (2, 6) and batches[0]["loss_mask"].all()


def test_the_loss_mask_goes_with_the_targets():
    (batch,) = Shards(FROZEN / "chat").batches(2, 11)
    assert batch["target_ids"].flatten().tolist() == CHAT_IDS[1:]
    assert batch["loss_mask"].flatten().tolist() == CHAT_MASK[1:]


def test_ranks_share_one_shuffled_pass_and_can_resume():
    shards = Shards(FROZEN / "text")
    plain = rows(shards.batches(1, 3), "input_ids")
    first, second = (rows(shards.batches(2, 3, seed=1, rank=rank, world_size=2), "input_ids") for rank in (0, 1))
    assert len(first) == len(second) and sorted(first + second) == sorted(plain)
    assert first != rows(shards.batches(2, 3, seed=2, world_size=2), "input_ids")
    assert rows(shards.batches(2, 3, seed=1, world_size=2, skip=1), "input_ids") == first[2:]
    with pytest.raises(BundleError, match="one step needs 39 ids, and there are 38"):
        shards.batches(1, 38)
    with pytest.raises(BundleError, match="rank below world_size"):
        shards.batches(1, 3, rank=1)


@pytest.mark.parametrize("place", [0, 9, 17, 18, 26, 34, 50, -1])
def test_a_damaged_index_is_refused(tmp_path, place):
    path = shutil.copytree(FROZEN / "text", tmp_path / "out") / "shard-00000.idx"
    data = bytearray(path.read_bytes())
    data[place] ^= 1
    path.write_bytes(data)
    with pytest.raises(BundleError, match="shard-00000.idx: "):
        Shards(tmp_path / "out")[0]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format_version": 3}, "newer than this release"),
        ({"dtype": "float32"}, "'dtype' is unknown"),
        ({"shards": [{"name": "shard-00000"}]}, "'documents' is missing"),
        ({"vocab_size": True}, "'vocab_size' is missing or malformed"),
    ],
)
def test_a_manifest_that_cannot_be_trusted_is_refused(tmp_path, change, message):
    manifest = json.loads((FROZEN / "text/manifest.json").read_bytes())
    (tmp_path / "manifest.json").write_text(json.dumps(manifest | change))
    with pytest.raises(BundleError, match=message):
        Shards(tmp_path)


def test_a_manifest_cannot_name_files_elsewhere(tmp_path):
    (tmp_path / "manifest.json").write_text((FROZEN / "text/manifest.json").read_text().replace("shard-", "../shard-"))
    with pytest.raises(BundleError, match="name is malformed"):
        Shards(tmp_path)
