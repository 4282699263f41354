import functools
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
from folders import write_files
from references import generated_texts
from splits import SPLITS, right_offsets
from vocabularies import DOCUMENTS, encoding_of, trained_ranks

from tokenbundle import _engine

pytestmark = pytest.mark.one_line
TEXTS = ["", *DOCUMENTS, "".join(generated_texts(30_000)), "", "a" * 70_000, *generated_texts(300)]


@functools.cache
def right():
    return list(map(encoding_of(trained_ranks()).encode_ordinary, TEXTS))


@pytest.fixture
def encoder():
    return _engine.Encoder(sorted(trained_ranks(), key=trained_ranks().get), [], "ranks", "nanochat")


@pytest.mark.parametrize("threads", [0, 1, 2, 7])
def test_a_batch_on_any_number_of_threads(encoder, threads):
    assert encoder.encode_rows(TEXTS, None, threads).lists([], []) == right()
    ids, offsets = encoder.encode_rows(TEXTS, None, threads).arrays()
    assert [ids[a:b].tolist() for a, b in zip(offsets, offsets[1:], strict=False)] == right()
    assert encoder.encode_rows([], None, threads).lists([], []) == []


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("limit", [0, 1, 50, 3000])
def test_stopping_early_gives_the_first_ids(encoder, threads, limit):
    rows = encoder.encode_rows(TEXTS, limit, threads)
    rows.truncate(limit, False)
    ids, mask = rows.matrix([7], [], limit + 1, -1, False)
    assert ids.tolist() == [[7, *row[:limit], *[-1] * (limit - len(row))] for row in right()]
    assert (mask == (ids >= 0)).all()


def test_callers_share_an_encoder_while_its_cache_is_reset(encoder):
    def use(turn):
        if turn % 5 == 4:
            encoder.reset_cache(turn * 300)
        encoder.cache_info()
        return encoder.encode_rows(TEXTS, None, 1 + turn % 3).lists([], [])

    with ThreadPoolExecutor(4) as pool:
        assert all(rows == right() for rows in list(pool.map(use, range(16))))


def test_an_error_on_one_thread_reaches_the_caller_and_leaves_the_pool_usable(encoder):
    with pytest.raises(UnicodeError):
        encoder.encode_rows([*TEXTS, "\ud800", *TEXTS], None, 3)
    assert encoder.encode_rows(TEXTS, None, 3).lists([], []) == right()


def test_a_forked_child_starts_its_own_threads(encoder):
    assert encoder.encode_rows(TEXTS, None, 2).lists([], []) == right()
    if (child := os.fork()) == 0:
        os._exit(encoder.encode_rows(TEXTS, None, 2).lists([], []) != right())
    assert os.waitpid(child, 0)[1] == 0


def test_no_copy_stays_with_the_callers_string(encoder):
    text = "".join(["мир "] * 5000)
    size = sys.getsizeof(text)
    encoder.encode(text), encoder.encode_rows([text], None, 2)
    assert sys.getsizeof(text) == size


@pytest.mark.parametrize(
    ("group", "files", "cores"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 2),
        ("0::/a/b", {"a/b/cpu.max": "max 100000", "a/cpu.max": "300000 100000"}, 3),
        ("0::/not/mounted", {"cpu.max": "1000 100000"}, 1),
        ("3:cpuset:/\n2:cpu,cpuacct:/a", {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}, 4),
        ("2:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 256),
        ("", {}, 256),
    ],
)
def test_a_containers_quota(group, files, cores, tmp_path):
    named = {f"sys/fs/cgroup/{name}": f"{text}\n".encode() for name, text in files.items()}
    write_files(tmp_path, named | {"proc/self/cgroup": f"{group}\n".encode()})
    assert _engine.quota_in_cores(str(tmp_path)) == cores


@pytest.mark.parametrize("pattern", SPLITS)
def test_windows_and_threads_cut_each_pattern_safely(pattern):
    text = "".join(generated_texts(9000, ["Ab", "HTTP", "\n/", "א", "〇", "・"] * 4))
    ranks = trained_ranks(r"[\s\S]{1,9}")  # Its tokens cross the pieces of every pattern.
    encoder = _engine.Encoder(sorted(ranks, key=ranks.get), [], "ranks", pattern)
    data, merged = text.encode(), functools.cache(encoding_of(ranks)._encode_single_piece)
    offsets = _engine.split(text, pattern).tolist()
    assert pattern == "curriculum" or offsets == right_offsets(text, pattern)
    right = [i for start, end in pairwise(offsets) for i in merged(data[start:end])]
    assert [encoder.encode_rows([text], None, threads).lists([], []) for threads in (1, 3)] == [[right]] * 2
