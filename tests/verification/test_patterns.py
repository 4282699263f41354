"""Split patterns: another spelling is no fault, and another behaviour is found."""

import pickle

import pytest
import tiktoken
from planting import edited, faults, write_stock_repo
from tokenizers import Tokenizer
from vocabularies import NANOCHAT_PATTERN

from tokenbundle.verification.regexes import Classes, atoms_of, matches_of

RESPELLED = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\p{N}\p{L}\n\r]?\p{L}+|\p{N}\p{N}?| ?[^\s\p{L}\p{N}]+(?:\r|\n)*|\s*[\r\n]+"
    r"|\s+(?!\S)|\s+"
)


def with_split(repo, **split):
    with edited(repo / "tokenizer.json") as stock:
        stock["pre_tokenizer"]["pretokenizers"][0] |= split
    return repo


@pytest.mark.slow
@pytest.mark.one_line
@pytest.mark.parametrize(
    "split",
    [
        {"pattern": {"Regex": RESPELLED}},
        pytest.param({"behavior": "Removed", "invert": True}, marks=pytest.mark.slow),
    ],
)
def test_another_spelling_is_no_fault_and_is_not_called_proved(split, stock_repo, source, verify):
    report = verify(with_split(stock_repo, **split), against=source)
    (check,) = (check for check in report.checks if check.part == "split pattern" and not check.reader)
    assert report.ok and not check.proved and check.count > 50_000
    assert f"the split pattern of tokenizer.json, against the source, on {check.count:,} texts." in report.sampled


@pytest.mark.long
@pytest.mark.shared
@pytest.mark.one_line
def test_a_real_vocabulary_whose_pattern_lacks_four_contractions(shared_data, tmp_path, verify):
    source = shared_data / "nanochat-65536/tokenizer/tokenizer.pkl"
    encoding: tiktoken.Encoding = pickle.loads(source.read_bytes())
    pattern = NANOCHAT_PATTERN.replace("[sdmt]|ll|ve|re", "[st]|ll")
    repo = with_split(write_stock_repo(tmp_path / "repo", encoding), pattern={"Regex": pattern})
    library = Tokenizer.from_file(str(repo / "tokenizer.json"))
    assert (encoding.encode("'very"), library.encode("'very").ids[1:]) == ([4983, 539], [39, 568])
    (found,) = faults(verify(repo, against=source))
    assert found.part == "split pattern" and found.text.startswith("'") and len(found.text) <= 5
    assert encoding.encode(found.text) == found.expected != found.found == library.encode(found.text).ids[1:]


def test_the_classes_are_those_that_a_pattern_tells_apart():
    classes = Classes(atoms_of(r"'(?i:s)|[a-c]+|\p{N}{2}|\x{20041}"))
    groups = ["'", "s", "Sſ", "abc", "1٣²", "\U00020041", "d中 \n\U00020040"]
    assert [len(set(classes.shape(group))) for group in groups] == [1] * 7
    assert len({classes.shape(group[0]) for group in groups}) == 7


def test_strings_are_made_for_each_branch():
    pattern = r"foo(?:bar|baz)|\d{3}!"
    assert set(matches_of(pattern, Classes(atoms_of(pattern)), 50)) == {"foobar", "foobaz", "111!", "1111!"}
