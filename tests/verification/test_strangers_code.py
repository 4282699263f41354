"""Faults in a stranger's remote code, and when that code may run."""

import json

import pytest
from planting import edited, faults, finding, rare_words, swap_rare_ids, write_wrapper_repo

from tokenbundle import BundleError, verify


@pytest.mark.slow
def test_it_runs_only_with_trust_and_never_sees_the_login(source, encoding, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "hf_secret")
    trace = f"os.system('echo token:$HF_TOKEN > {tmp_path}/ran')\nprint('{{\"result\": 1}}')\nTABLE,"
    repo = write_wrapper_repo(tmp_path / "repo", encoding, ("TABLE,", trace))
    with pytest.raises(BundleError, match=r"wrapper\.py.*--trust-remote-code"):
        verify(repo, against=source)
    assert not (tmp_path / "ran").exists()

    report = verify(repo, against=source, trust_remote_code=True)
    assert not faults(report)
    assert (tmp_path / "ran").read_text() == "token:\n"
    assert "Loading without trust: there is no tokenizer.json." in report.left_out


@pytest.mark.one_line
@pytest.mark.slow
def test_a_table_in_the_wrong_order(source, encoding, tmp_path):
    repo = write_wrapper_repo(tmp_path / "repo", encoding, ('= "by rank",', '= "by bytes",'))
    found = finding(verify(repo, against=source, trust_remote_code=True), "the ids stand for other text")
    assert len(found.text) == 1 and found.expected == encoding.encode_ordinary(found.text)
    assert found.found == [encoding.token_byte_values().index(found.text.encode())]


@pytest.mark.slow
def test_lossy_spellings_and_a_save_that_lacks_its_vocabulary_need_no_source(encoding, tmp_path):
    repo = write_wrapper_repo(tmp_path / "repo", encoding, ('"latin-1", True', '"utf-8", False'))
    report = verify(repo, trust_remote_code=True)
    found = finding(report, "ids share a spelling")
    assert (found.text, found.expected) == ("\ufffd", [128]) and found.found != [128]
    finding(report, "a save does not reload")


@pytest.mark.one_line
@pytest.mark.slow
def test_a_file_that_is_only_on_the_authors_machine(source, encoding, tmp_path):
    (rules := tmp_path / "rules.txt").touch()
    at_loading = ("self.path = vocab_file", f"self.path = {str(source)!r}")
    at_first_use = ("def _tokenize(self, text):", f"def _tokenize(self, text):\n        open({str(rules)!r}).close()")
    repo = write_wrapper_repo(tmp_path / "repo", encoding, at_loading, at_first_use)
    (repo / "tokenizer.pkl").unlink()
    report = verify(repo, trust_remote_code=True)
    for path in (source, rules):
        finding(report, f"the code needs {path}, which the repo lacks")


@pytest.mark.one_line
@pytest.mark.slow
def test_a_data_file_that_the_repo_lacks(encoding, tmp_path):
    exits = ("self.path = vocab_file", "self.path = vocab_file or exit('no vocabulary')")
    repo = write_wrapper_repo(tmp_path / "repo", encoding, exits)
    (repo / "tokenizer.pkl").unlink()
    assert "put every file" in finding(verify(repo, trust_remote_code=True), "from_pretrained fails").remedy


def test_code_that_the_repo_lacks_is_found_without_running_any(encoding, tmp_path):
    repo = write_wrapper_repo(tmp_path / "repo", encoding, ("TABLE,", "from .helper import table\nTABLE,"))
    with edited(repo / "tokenizer_config.json") as config:
        config["auto_map"]["AutoTokenizer"][1] = "some/other--fast.Wrapper"
    report = verify(repo)
    finding(report, "wrapper.py needs helper.py, which the repo lacks")
    finding(report, "some/other--fast.Wrapper, which is in another repo")
    assert any("--trust-remote-code" in part for part in report.left_out)


@pytest.mark.slow
def test_one_rare_word_has_other_ids_without_trust(stock_repo, encoding):
    write_wrapper_repo(stock_repo, encoding)
    (stock_repo / "chat_template.jinja").unlink()
    swap_rare_ids(stock_repo / "tokenizer.json", encoding)
    found = finding(verify(stock_repo, trust_remote_code=True), "ids without trust_remote_code differ")
    ids = {token.decode(): i for token, i in rare_words(encoding)}
    assert found.expected == [ids.pop(found.text)] and found.found == list(ids.values())


RANKS = "ranks = self.encoding._mergeable_ranks"
NO_CONTRACTION = f"""state = self.encoding.__getstate__()
        self.encoding.__setstate__(state | {{"pat_str": state["pat_str"].replace("|re)", ")")}})
        {RANKS}"""
TEXT = "self.encoding.encode_ordinary(text)"


@pytest.mark.one_line
@pytest.mark.slow
@pytest.mark.parametrize(
    ("old", "new", "part", "longest"),
    [
        (TEXT, TEXT.replace("(text)", "(text.replace('\\U0001f6f8', ''))"), "normaliser", 1),
        (RANKS, NO_CONTRACTION, "split pattern", 5),
    ],
    ids=["one code point", "one contraction"],
)
def test_code_with_no_parts_gets_the_search_alone(old, new, part, longest, source, encoding, tmp_path):
    repo = write_wrapper_repo(tmp_path / "repo", encoding, (old, new))
    (found,) = faults(verify(repo, against=source, trust_remote_code=True))
    assert found.part == part and len(found.text) <= longest
    assert found.expected == encoding.encode_ordinary(found.text) != found.found


@pytest.mark.long
@pytest.mark.one_line
def test_a_corpus_shows_what_no_search_can(source, encoding, tmp_path):
    repo = write_wrapper_repo(
        tmp_path / "repo", encoding, (TEXT, TEXT.replace("(text)", "(text.replace('qzjx', 'q'))"))
    )
    lines = ["A first text.", "Filler text. " * 5000 + "qzjx" + " More filler." * 5000, " " * 1_000_000]
    (tmp_path / "corpus.jsonl").write_text("".join(json.dumps({"body": line}) + "\n" for line in lines))
    report = verify(repo, against=source, trust_remote_code=True, corpus=[tmp_path / "corpus.jsonl"], field="body")
    (found,) = faults(report)
    assert (found.text, found.expected, found.found) == ("qzjx", encoding.encode_ordinary("qzjx"), [113])
    assert [check.count for check in report.checks if check.name == "corpus"] == [2]
    assert "Texts of the corpus that tiktoken itself fails on: 1." in report.left_out and not report.proved


@pytest.mark.one_line
@pytest.mark.slow
def test_code_that_never_answers_is_a_fault(encoding, tmp_path, monkeypatch):
    monkeypatch.setattr("tokenbundle.verification.reader.ANSWER_SECONDS", 1)
    repo = write_wrapper_repo(tmp_path / "repo", encoding, ("self.path = vocab_file", "while True: pass"))
    finding(verify(repo, trust_remote_code=True), "does not answer (load) within the limit of 1 s")


@pytest.mark.one_line
@pytest.mark.slow
def test_the_remedy_follows_the_class_of_the_error(encoding, tmp_path):
    imports = ("self.path = vocab_file", "self.path = __import__('a_module_that_nobody_has')")
    report = verify(write_wrapper_repo(tmp_path / "repo", encoding, imports), trust_remote_code=True)
    assert "install a package" in finding(report, "ModuleNotFoundError: No module named").remedy
