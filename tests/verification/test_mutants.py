"""Wrong repos that are made mechanically from real tokenizers. Each has a witness from an outside library."""

import functools
import itertools
import runpy
from collections import Counter

import pytest
from mutating import mutants, verdict
from originals import SIZE, makers
from planting import faults

pytestmark = [pytest.mark.real, pytest.mark.shared, pytest.mark.trl]


@pytest.fixture(scope="module")
def originals(pytestconfig, shared_data, tmp_path_factory):
    """For a size, or None for the whole vocabularies, each original by its name. It is made when first needed."""
    fetch = runpy.run_path(str(pytestconfig.rootpath / "benchmarks/real_files.py"))["fetch"]
    fetch = functools.partial(fetch, cache=pytestconfig.getoption("--real-files"))

    @functools.cache
    def of_size(size):
        found = makers(fetch, shared_data / "nanochat-65536/tokenizer/tokenizer.pkl", size)
        return {
            name: functools.cache(lambda make=make: make(tmp_path_factory.mktemp("original")))
            for name, make in found.items()
        }

    return of_size


@pytest.mark.long
def test_no_original_has_a_fault(originals, verify):
    for name, original in originals(SIZE).items():
        assert not faults(verify(original().repo, against=original().source, **original().options)), name


def long(*case):
    return pytest.param(*case, marks=pytest.mark.long)


@pytest.mark.parametrize(
    ("seed", "count", "size"),
    [(0, 20, SIZE), long(0, 60, SIZE), *(long(seed, 100, SIZE) for seed in range(1, 6)), long(6, 20, None)],
)
def test_every_mutant_fails_and_nine_in_ten_are_shown(seed, count, size, originals, verify, tmp_path):
    verdicts, others = Counter(), []
    for number, mutant in enumerate(itertools.islice(mutants(originals(size), seed, tmp_path / "mutant"), count)):
        original = originals(size)[mutant.name.partition(":")[0]]()
        report = verify(mutant.folder, against=original.source, **original.options)
        verdicts[found := verdict(mutant, report)] += 1
        others += [(found, number, mutant.name, mutant.witness, faults(report))] * (found != "shown")
    print(f"seed {seed}: {dict(verdicts)}")
    assert not verdicts["passed"] and verdicts["shown"] >= 0.9 * count, others
