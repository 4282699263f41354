"""Threads, processes and long runs, for each family on each path."""

import copy
import json
import multiprocessing
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import datasets
import pytest
import torch

from tokenbundle.remote.tokenization_nanochat import NanoChatTokenizer


@pytest.mark.slow
def test_four_threads_share_one_tokenizer(local_family):
    tokenizer, texts, rng = local_family.tokenizer, local_family.texts(40, longest=30), random.Random(0)
    has_offsets = local_family.has_package or tokenizer.is_fast
    settings = [
        {},
        {"padding": "max_length", "max_length": 90, "padding_side": "left"},
        {"truncation": True, "max_length": 5},
        {"padding": True, "truncation": True, "max_length": 9, "return_offsets_mapping": has_offsets},
    ]
    batches = [rng.sample(texts, 2) for _ in range(20)]
    expected = [[dict(tokenizer(batch, **options)) for batch in batches] for options in settings]

    def calls(options):
        return [dict(tokenizer(batch, **options)) for batch in batches * 10]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(calls, settings)) == [rows * 10 for rows in expected]
    finally:
        sys.setswitchinterval(interval)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_fork_after_a_threaded_batch(local_family):
    tokenizer, texts = local_family.tokenizer, local_family.texts(50, longest=500) * 10
    expected = tokenizer.encode_arrays(texts, num_threads=4)[0].tolist()
    context = multiprocessing.get_context("fork")
    results = context.Queue()
    child = context.Process(target=lambda: results.put(tokenizer.encode_arrays(texts, 4)[0].tolist()), daemon=True)
    child.start()
    assert results.get(timeout=60) == expected == [i for text in texts[:50] for i in local_family.ordinary(text)] * 10


@pytest.mark.filterwarnings("ignore:.*fork")
def test_data_loader_workers(local_family):
    texts = local_family.texts(8)
    loader = torch.utils.data.DataLoader(
        texts,
        batch_size=4,
        num_workers=2,
        collate_fn=local_family.tokenizer,
        multiprocessing_context="fork",
        timeout=60,
    )
    assert [ids for batch in loader for ids in batch["input_ids"]] == list(map(local_family.called, texts))


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_second_map_hits_its_cache(local_family, tmp_path):
    tokenizer, texts = local_family.load(), local_family.texts(8)
    datasets.Dataset.from_dict({"text": texts}).save_to_disk(tmp_path)

    def mapped():
        options = {"batched": True, "input_columns": "text", "num_proc": 2}
        return datasets.load_from_disk(tmp_path).map(
            lambda rows: tokenizer(rows, truncation=True, max_length=99), **options
        )

    first = mapped()
    tokenizer.decode(tokenizer(texts, padding=True, return_offsets_mapping=tokenizer.is_fast)["input_ids"][0])
    copy.deepcopy(tokenizer)
    assert mapped().cache_files == first.cache_files
    assert list(first["input_ids"]) == list(map(local_family.called, texts))


SPAWNING = """
import json, multiprocessing, sys
sys.modules["torch"] = None

def ids_of(tokenizer):
    return tokenizer("Hello 12345")["input_ids"]

if __name__ == "__main__":
    from transformers import AutoTokenizer
    tokenizers = [AutoTokenizer.from_pretrained(folder, trust_remote_code=True) for folder in sys.argv[1:]]
    here = list(map(ids_of, tokenizers))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(json.dumps([here, pool.map_async(ids_of, tokenizers).get(100)]))
"""


@pytest.mark.slow
def test_spawn(bundles, engine, tmp_path):
    (tmp_path / "script.py").write_text(SPAWNING)
    here, there = json.loads(subprocess.check_output([sys.executable, tmp_path / "script.py", *bundles.values()]))
    assert there == here and len(here) == len(bundles)


@pytest.mark.slow
@pytest.mark.parametrize("char", "a \n1中🦉")
def test_long_runs(local_family, char):
    """benchmarks/limits.py tries 4 MB, under a cap on memory."""
    tokenizer, short, text = (
        local_family.tokenizer,
        local_family.accepted(char * 700),
        local_family.accepted(char * 30_000),
    )
    assert tokenizer.encode(short) == local_family.called(short)
    assert tokenizer.decode(tokenizer.encode(text), skip_special_tokens=True) == text


@pytest.mark.slow
def test_a_million_spaces_do_not_panic(bundles, engine):
    tokenizer, text = NanoChatTokenizer.from_pretrained(bundles["nanochat"]), "a" + " " * 1_000_000 + "b"
    assert tokenizer.encode(text) == tokenizer.backend_tokenizer.encode(text).ids


@pytest.mark.parametrize(
    "local_family", [(name, "installed") for name in ("nanochat", "spiece", "dendro")], indirect=True
)
def test_a_stream_holds_back_no_more_than_one_character(local_family):
    tokenizer = local_family.tokenizer
    for broken in local_family.ordinary(local_family.accepted("🦉") or "a")[-3:]:
        stream = tokenizer.stream_decoder()
        pieces = [stream.step(broken) for _ in range(50)]
        assert all(pieces[4:]) and "".join(pieces) + stream.flush() == tokenizer.decode([broken] * 50)


def test_a_short_call_follows_the_settings_as_a_batch_does(local_family):
    """Without the package, one short text takes a shorter way than a batch does."""
    tokenizer, texts = local_family.load(), local_family.texts(10, longest=30)
    texts.append(f"a{tokenizer.eos_token}b")
    for name, value in (("split_special_tokens", False), ("split_special_tokens", True), ("model_max_length", 2)):
        setattr(tokenizer, name, value)
        for options in ({}, {"add_special_tokens": False}):
            batch = tokenizer(texts, **options)
            for at, text in enumerate(texts):
                single = tokenizer(text, **options)
                assert dict(single) == {key: rows[at] for key, rows in batch.items()}
                assert tokenizer.encode(text, **options) == batch["input_ids"][at]
                if tokenizer.is_fast:
                    assert (single.word_ids(), single.n_sequences) == (batch.word_ids(at), 1)
