import itertools
import json

import numpy as np
import pytest
from references import gpt2_library

from tokenbundle.remote.tokenization_curriculum import CurriculumTokenizer

pytestmark = pytest.mark.shared


def test_the_curriculum_cases(shared_data, engine):
    tokenizer = CurriculumTokenizer.from_pretrained(shared_data / "curriculum")
    cases = list(map(json.loads, (shared_data / "curriculum/cases.jsonl").read_bytes().splitlines()))
    assert cases and tokenizer.engine == engine
    for case in cases:
        assert tokenizer.encode(case["text"]) == [*case["ids"], 256]
        assert tokenizer.decode(case["ids"], skip_special_tokens=False) == case["text"]


@pytest.mark.hub
def test_the_gpt2_cases(shared_data, gpt2_folder, engine):
    tokenizer = CurriculumTokenizer.from_pretrained(gpt2_folder)
    texts = (shared_data / "gpt2/ggml-vocab-gpt-2.gguf.inp").read_bytes().decode().split("\n__ggml_vocab_test__\n")
    lines = (shared_data / "gpt2/ggml-vocab-gpt-2.gguf.out").read_text().splitlines()
    assert len(lines) >= 45
    for text, line in zip(texts, lines, strict=False):
        assert tokenizer.encode(text, add_special_tokens=False) == list(map(int, line.split()))


@pytest.mark.hub
@pytest.mark.one_line
@pytest.mark.parametrize(
    ("engine", "every"),
    [
        ("native", 7),
        ("portable", 61),
        pytest.param("native", 1, marks=pytest.mark.long),
        pytest.param("portable", 1, marks=pytest.mark.long),
    ],
    indirect=["engine"],
)
def test_gpt2_on_twenty_megabytes(gpt2_folder, real_text, engine, every):
    """The portable path is a hundred times slower, so without --long it takes only every 61st document."""
    texts = real_text[::every]
    right = [np.array(row.ids, np.uint32) for row in gpt2_library(gpt2_folder).encode_batch_fast(texts)]
    tokenizer = CurriculumTokenizer.from_pretrained(gpt2_folder)
    full = tokenizer.cache_info()["capacity"]
    for threads, capacity in itertools.product((1, 4), (0, 8, full)):
        tokenizer.set_cache_capacity(capacity)
        ids, _ = tokenizer.encode_arrays(texts, num_threads=threads)
        assert np.array_equal(ids, np.concatenate(right)), (threads, capacity)
