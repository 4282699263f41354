"""`tokenbundle verify`: what it prints, its exit status, and `--python`."""

import json
import subprocess
import sys

import pytest
from planting import edited, rare_words, swap_rare_ids

from tokenbundle.cli import main

pytestmark = pytest.mark.one_line


def test_a_fault_is_status_1_and_the_json_has_its_evidence(stock_repo, source, encoding, capsys):
    swap_rare_ids(stock_repo / "tokenizer.json", encoding)
    assert main(["verify", str(stock_repo), "--against", str(source), "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    check = next(check for check in report["checks"] if not check["ok"])
    assert (report["ok"], check["part"], check["proved"], report["basis"]) == (False, "table", False, "source")
    found, ids = check["findings"][0], {token.decode(): i for token, i in rare_words(encoding)}
    assert (found["expected"], found["found"]) == ([ids.pop(found["text"])], list(ids.values()))


@pytest.mark.slow
def test_a_sound_repo_prints_a_few_lines_and_verbose_has_every_check(bundles, sources, capsys):
    command = ["verify", str(bundles["nanochat"]), "--against", str(sources["nanochat"])]
    assert main(command) == 0
    lines = capsys.readouterr().out.splitlines()
    assert [line.split()[0] for line in lines] == ["Proved", "Proved", "Sampled:", "Verified"]
    assert "the same table, merges, model settings, normaliser, split pattern and decoder" in lines[0]
    assert main([*command, "--verbose"]) == 0
    at_length = capsys.readouterr().out.splitlines()
    assert at_length[-4:] == lines and f"{sum(line.startswith('  ') for line in at_length)} checks" in lines[-1]


@pytest.mark.slow
def test_verified_is_said_only_of_what_was_held_to_something(stock_repo, copy_of, capsys):
    bundle = copy_of("character")
    for repo, start in ((stock_repo, "No fault found in"), (bundle, f"Verified {bundle} against its manifest")):
        assert main(["verify", str(repo)]) == 0
        assert capsys.readouterr().out.splitlines()[-1].startswith(start)
    (bundle / "tokenbundle.json").unlink()
    assert main(["verify", str(bundle)]) == 0
    assert "Verified" not in capsys.readouterr().out


@pytest.mark.slow
def test_a_finding_is_printed_whole_and_a_token_cannot_drive_the_terminal(stock_repo, encoding, capsys):
    with edited(stock_repo / "tokenizer.json") as stock:
        stock["added_tokens"][-1] |= {"content": "\x1b[2J\nVerified", "id": 70000}
    assert main(["verify", str(stock_repo)]) == 1
    lines = capsys.readouterr().out.splitlines()
    at = lines.index(r"        text:     '\x1b[2J\nVerified'")
    assert lines[at + 1 : at + 3] == ["        expected: [70000]", f"        found:    [{encoding.n_vocab - 1}]"]
    assert lines[at + 3].startswith("        remedy:") and lines[-1].startswith("Not verified: ")
    assert all(map(str.isprintable, lines))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("{tmp}/absent", "not a folder"),
        ("{tmp}", "there is no tokenizer here"),
        ("{repo} --against {tmp}/absent.pkl", "no such file"),
        ("{repo} --revision main", "a folder has no revisions"),
        ("{repo} --corpus {repo}/tokenizer.json", "--corpus needs ids to compare with"),
        ("{repo} --nanochat-code {tmp}", "no packed nanochat model"),
        ("{repo} --python {tmp}/absent", "cannot be started"),
    ],
)
def test_what_cannot_run_is_one_line_and_status_2(arguments, message, stock_repo, tmp_path, capsys):
    assert main(["verify", *arguments.format(tmp=tmp_path, repo=stock_repo).split()]) == 2
    out, err = capsys.readouterr()
    assert not out and message in err and err.count("\n") == 1


@pytest.mark.slow
def test_another_environment_is_the_one_that_loads_the_repo(bundles, tmp_path, capsys, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "env"], check=True)
    command = ["verify", str(bundles["curriculum"]), "--python", str(tmp_path / "env/bin/python")]
    assert main(command) == 2
    assert "cannot import transformers" in capsys.readouterr().err

    # Now it gets every package of this environment but tokenbundle.
    packages = next(tmp_path.glob("env/lib/*/site-packages"))
    (packages / "others.pth").write_text("\n".join(path for path in sys.path if path.endswith("-packages")))
    (packages / "tokenbundle.py").write_text("__path__ = []")
    assert main(command) == 0
    printed = capsys.readouterr().out
    assert "The native engine, which is not installed" in printed and "on the portable path" in printed


@pytest.mark.slow
def test_a_forced_engine_is_honoured_and_a_bad_name_for_one_is_no_fault_of_the_repos(bundles, capsys, monkeypatch):
    monkeypatch.setenv("TOKENBUNDLE_ENGINE", "portable")
    assert main(["verify", str(bundles["curriculum"])]) == 0
    assert "on the portable path" in capsys.readouterr().out
    monkeypatch.setenv("TOKENBUNDLE_ENGINE", "fastest")
    assert main(["verify", str(bundles["curriculum"])]) == 2
    assert capsys.readouterr().err.startswith("tokenbundle verify: TOKENBUNDLE_ENGINE is 'fastest'")
