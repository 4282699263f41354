"""Packed rows, mixtures, the validation split and resuming. Dendro's ids are <bos>, each byte plus 3, and <eos>."""

import pickle
import random
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from corpus_files import CHATS, write_corpus
from torch.utils.data import DataLoader

from tokenbundle import BundleError, Shards, encode
from tokenbundle.shards.best_fit import best_fit

pytestmark = pytest.mark.one_line
FROZEN = Path(__file__).parents[1] / "frozen/shards-v1"


def random_texts(letters, count, longest, seed=0):
    chance = random.Random(seed)
    return ["".join(chance.choices(letters, k=chance.randint(8, longest))) for _ in range(count)]


def ids_of(text):
    return (1, *(byte + 3 for byte in text.encode()), 2)


def encoded(folder, texts, **options):
    encode("dendro", write_corpus(folder.with_suffix(".jsonl"), texts), out=folder, **options)
    return Shards(folder)


def pieces_in(rows, column="input_ids"):
    """The padding, whose ids are all 0, is left out."""
    for row in rows:
        starts = np.flatnonzero(row["position_ids"] == 0)[1:]
        for ids, values in zip(*(np.split(row[name].numpy(), starts) for name in ("input_ids", column)), strict=True):
            if ids.any():
                yield tuple(values.tolist())


TEXTS = random_texts("abcdefgh", 600, 150)


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    return encoded(tmp_path_factory.mktemp("packing") / "data", TEXTS, shard_mb=0.02)


@pytest.mark.parametrize("seed", range(20))
def test_rows_are_as_full_as_by_plain_best_fit_decreasing(seed):
    chance = random.Random(seed)
    size = chance.randint(2, 60)
    lengths = chance.choices(range(1, chance.randint(1, size) + 1), k=chance.randint(1, 300))
    filled = []
    for length in sorted(lengths, reverse=True):
        if fitting := [total for total in filled if total + length <= size]:
            filled[filled.index(max(fitting))] += length
        else:
            filled.append(length)
    assert sorted(np.bincount(best_fit(np.array(lengths), size), lengths)) == sorted(filled)


@pytest.mark.parametrize("length", [2, 100, 512])
def test_only_a_document_that_is_longer_than_a_row_is_split(tmp_path, shards, length):
    texts = TEXTS if length > 2 else TEXTS[:5]
    dataset = (shards if length > 2 else encoded(tmp_path / "few", texts)).dataset(length)
    documents = list(map(ids_of, texts))
    pieces = [ids[start : start + length] for ids in documents for start in range(0, len(ids), length)]
    assert Counter(pieces_in(dataset)) == Counter(pieces)
    assert Counter(pieces_in(dataset, "labels")) == Counter((-100, *ids[1:]) for ids in pieces)
    assert Counter(pieces_in(dataset, "position_ids")) == Counter(tuple(range(len(ids))) for ids in pieces)
    assert all((row["labels"][row["input_ids"] == 0] == -100).all() for row in dataset)
    assert dataset.split_documents == sum(len(ids) > length for ids in documents)
    assert dataset.padding_share == pytest.approx(1 - sum(map(len, documents)) / (len(dataset) * length))


def test_a_chats_labels_follow_its_mask():
    (row,) = Shards(FROZEN / "chat").dataset(24)
    first, second = (-100,) * 6 + (111, 107, 260), (-100,) * 7 + (261, 50, 262, -100, -100, -100, 260)
    assert list(pieces_in([row], "labels")) == [first, second]


@pytest.mark.parametrize("tokens", [None, 100_000])
def test_a_mixture_has_its_weights_in_tokens(tmp_path, shards, tokens):
    long_texts = random_texts("X", 40, 250)
    padded = encoded(tmp_path / "padded", [text.ljust(130, "X") for text in long_texts])  # One fits into a row.
    dataset = Shards.mixture({shards: 7, tmp_path / "padded": 3}, 256, tokens=tokens)
    for rows, tolerance in ((dataset, 0.005), ([dataset[i] for i in range(50)], 0.05)):
        pieces = list(pieces_in(rows))
        share = sum(len(ids) for ids in pieces if ids[1] == ord("X") + 3) / sum(map(len, pieces))
        assert share == pytest.approx(0.3, abs=tolerance)
    seen = Counter(pieces_in(dataset))
    assert seen.keys() == {tuple(ids.tolist()) for ids in (*shards, *padded)}
    assert {seen[ids_of(text)] for text in TEXTS} == ({1, 2} if tokens else {1})
    assert not tokens or sum(len(ids) * count for ids, count in seen.items()) == pytest.approx(tokens, rel=0.01)


def test_only_folders_of_one_tokenizer_mix(tmp_path, shards, bundles, sources):
    texts, chats = write_corpus(tmp_path / "a.jsonl"), write_corpus(tmp_path / "b.jsonl", CHATS, "messages")
    encode(sources["nanochat"], texts, out=tmp_path / "text", add_bos=False)
    encode(bundles["nanochat"], chats, out=tmp_path / "chat", chat=True)
    assert Shards.mixture({tmp_path / "text": 1, tmp_path / "chat": 1}, 64).documents > len(CHATS)
    with pytest.raises(BundleError, match=r"chat: its tokenizer \(.*nanochat\) is not that of .*data \(dendro\)"):
        Shards.mixture({shards: 1, tmp_path / "chat": 1}, 64)
    assert Shards.mixture({FROZEN / "text": 1, shards: 1}, 64).documents == len(TEXTS) + 4
    with pytest.raises(BundleError, match="its tokenizer, markers or chat template are not those of"):
        Shards.mixture({FROZEN / "text": 1, FROZEN / "chat": 1}, 64)


def test_a_document_stays_on_its_side_of_the_split(tmp_path, shards):
    dataset = shards.dataset(256, validation=0.2)
    trained, held = set(pieces_in(dataset)), set(pieces_in(dataset.validation))
    assert trained | held == set(map(ids_of, TEXTS)) and not trained & held and 90 < len(held) < 150
    grown = encoded(tmp_path / "grown", [*random_texts("xyz", 50, 99), *TEXTS[::-1], *TEXTS], layout="llm.c")
    later = grown.dataset(300, validation=0.2, seed=5)
    assert set(pieces_in(later.validation)) >= held and set(pieces_in(later)) >= trained
    assert set(pieces_in(shards.dataset(256, validation=0.1).validation)) < held


def test_the_order_and_the_split_are_the_same_in_every_release(shards):
    """These are pinned: a change would alter the runs that users resume."""
    dataset = shards.dataset(256, validation=0.01, seed=3)
    assert sorted(map(len, pieces_in(dataset.validation))) == [25, 68, 138, 146, 152]
    assert [list(map(len, pieces_in([dataset[i]]))) for i in (0, 2)] == [[47, 69, 70, 70], [144, 108]]


def global_batches(dataset, world_size, **options):
    loaders = [dataset.loader(6, rank=rank, world_size=world_size, **options) for rank in range(world_size)]
    return [[row for batch in step for row in batch["input_ids"].tolist()] for step in zip(*loaders, strict=True)]


def test_a_run_resumes_with_other_numbers_of_ranks_and_workers(shards):
    dataset = shards.dataset(512, seed=1)
    whole, count = global_batches(dataset, 1, steps=40), len(dataset)
    assert global_batches(pickle.loads(pickle.dumps(dataset)), 3, steps=40, start_step=7) == whole[7:]
    assert global_batches(dataset, 1, steps=40, start_step=33, num_workers=2) == whole[33:]
    assert global_batches(dataset, 2) == whole[: -(-count // 6)]
    rows = [row for step in whole for row in step]
    assert rows[:count] == [row["input_ids"].tolist() for row in dataset]
    assert rows[:count] != rows[count : 2 * count] and sorted(rows[:count]) == sorted(rows[count : 2 * count])
    assert global_batches(shards.dataset(512, seed=2), 1, steps=1) != whole[:1]


def test_a_plain_data_loader_with_workers_turns_the_cache_off(shards):
    dataset = shards.dataset(512, tokens=2048)
    batches = list(DataLoader(dataset, batch_size=2, num_workers=1))
    assert [row for batch in batches for row in batch["labels"].tolist()] == [row["labels"].tolist() for row in dataset]
    assert not any(batch["use_cache"].to("cpu", copy=True) for batch in batches)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda shards: shards.dataset(1), "length is 1"),
        (lambda shards: shards.dataset(64, validation=1), "validation is 1"),
        (lambda shards: shards.dataset(64, validation=1e-9), "holds out no document"),
        (lambda shards: shards.dataset(64, validation=1 - 1e-9), "no document is left"),
        (lambda shards: shards.dataset(64, tokens=0), "tokens is 0"),
        (lambda shards: Shards.mixture([shards], 64), "needs folders with weights"),
        (lambda shards: Shards.mixture({shards: float("nan")}, 64), "data: its weight is nan"),
        (lambda shards: shards.dataset(64).loader(5, rank=0, world_size=2), "a multiple of 2 ranks"),
        (lambda shards: shards.dataset(64).loader(4, world_size=2), "rank is None"),
        (lambda shards: shards.dataset(64).loader(4, start_step=10**6), "raise `steps`"),
    ],
)
def test_a_wrong_argument_is_named(shards, call, message):
    with pytest.raises(BundleError, match=message):
        call(shards)
