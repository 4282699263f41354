"""`--reference` holds a source or a repo to the function that training called."""

import base64
import json

import pytest
import tiktoken
from hand_written import LONGEST_TOKENS, write_kind
from vocabularies import NANOCHAT_PATTERN, trained_ranks

from tokenbundle import BundleError, pack, upload, verify
from tokenbundle.cli import main


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def ranks(tmp_path):
    """The tokens of a longest-match vocabulary, at their ids, as if they were BPE's."""
    write_kind("longest", tmp_path)
    (tmp_path / "train.py").write_text("from own import Longest\nencode = Longest().encode\n")
    lines = (b"%s %d\n" % (base64.b64encode(token), i) for i, token in enumerate(LONGEST_TOKENS, 1))
    (tmp_path / "ranks.tiktoken").write_bytes(b"".join(lines))
    return ["ranks.tiktoken", "--pattern", r"[\s\S]+"]


@pytest.fixture(scope="module")
def training():
    return tiktoken.Encoding("t", pat_str=NANOCHAT_PATTERN, mergeable_ranks=trained_ranks(), special_tokens={}).encode


@pytest.mark.parametrize("name", ["train.py:encode", "own.py:Longest"])
def test_ranks_from_a_longest_match_vocabulary_fail_with_the_text(name, ranks, tmp_path, capsys):
    assert main(["pack", ranks[0], "bundle", *ranks[1:], "--reference", name]) == 1
    assert f"for 'abc', {name} gives [258, 100], but the tokenizer gives [98, 257]" in capsys.readouterr().err
    assert not (tmp_path / "bundle").exists()


@pytest.mark.slow
def test_verify_and_upload_fail_too(ranks):
    pack(ranks[0], "bundle", pattern=ranks[2])
    for report in (
        verify("bundle", reference="train.py:encode"),
        upload(ranks[0], "you/ranks", pattern=ranks[2], rehearse=True, reference="train.py:encode").before,
    ):
        (finding,) = {finding.problem: finding for finding in report.findings}.values()
        assert not report.ok and (finding.text, finding.expected, finding.found) == ("abc", [258, 100], [98, 257])


def test_the_manifest_records_it_until_the_ids_change(sources, training, tmp_path):
    def recorded():
        return json.loads((tmp_path / "bundle/tokenbundle.json").read_bytes()).get("reference")

    pack(sources["nanochat"], "bundle", reference=training)
    assert recorded() == {"name": "Encoding.encode", "sha256": None}
    pack("bundle", "bundle", license="mit")
    assert recorded()
    pack("bundle", "bundle", special="<|new|>")
    assert not recorded()


def test_the_corpus_shows_what_the_probes_cannot(sources, training, tmp_path):
    (tmp_path / "corpus.txt").write_text("Visit Zanzibar!")
    with pytest.raises(BundleError, match="for 'Zanzibar'"):
        pack(sources["nanochat"], "b", reference=lambda t: training(t.replace("Zanzibar", "Z")), corpus="corpus.txt")


def test_a_marker_that_training_added_must_be_added(sources, training):
    with pytest.raises(BundleError, match="--add-bos"):
        pack(sources["nanochat"], "bundle", reference=lambda text: [600, *training(text)], add_bos=False)


def test_a_function_that_only_raises_proves_nothing(sources):
    with pytest.raises(BundleError, match="raises an error on"):
        pack(sources["nanochat"], "bundle", reference=lambda text: text.ids)
