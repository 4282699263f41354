"""Real signals and real pipes: no child and no temporary folder outlives its command."""

import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import time

import psutil
import pytest
from vocabularies import DOCUMENTS

from tokenbundle import BundleError, train
from tokenbundle.child import run_child, started
from tokenbundle.verification.reader import Mode, Reader

pytestmark = pytest.mark.one_line
COMMAND = [sys.executable, "-m", "tokenbundle"]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL], ids=["SIGTERM", "SIGKILL"])
@pytest.mark.slow
def test_a_reader_that_spins_in_c_code_ends_with_verify(number, bundles, tmp_path):
    bundle, temporary, mark = shutil.copytree(bundles["character"], tmp_path / "b"), tmp_path / "tmp", tmp_path / "mark"
    temporary.mkdir()
    with (bundle / "tokenization_character.py").open("a") as code:
        code.write(f"import re, subprocess\nsubprocess.Popen(['sleep', '200'])\nopen({str(mark)!r}, 'w').close()\n")
        code.write("re.match('(a*)*b', 'a' * 99)\n")
    env = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen(
        [*COMMAND, "verify", bundle, "--trust-remote-code"], env=env, stderr=subprocess.PIPE
    ) as command:
        wait_until(mark.exists)
        children = psutil.Process(command.pid).children(recursive=True)
        command.send_signal(number)
        error = command.communicate()[1]
    assert len(children) >= 2
    wait_until(lambda: all(map(is_gone, children)) and not os.listdir(temporary))
    if number == signal.SIGTERM:
        assert (command.returncode, error) == (143, b"tokenbundle verify: interrupted; run it again to finish.\n")


@pytest.mark.slow
def test_sigterm_leaves_an_empty_folder_empty_and_train_runs_again(tmp_path):
    corpus, out = tmp_path / "a.txt", tmp_path / "out"
    corpus.write_text(DOCUMENTS[0], "utf-8")
    out.mkdir()
    with subprocess.Popen([*COMMAND, "train", corpus, "--vocab-size", "270", "--out", out]) as command:
        wait_until(lambda: list(out.glob(".*/new")))
        command.terminate()
    assert command.returncode == 143 and not os.listdir(out)
    assert train(corpus, vocab_size=270, out=out).ok


@pytest.mark.slow
def test_a_closed_pipe_is_no_error():
    command = [*COMMAND, "show", "dendro", "--text", "a" * 50_000]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert process.stdout.readline().startswith(b"dendro")
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


def test_a_child_gets_no_secret(tmp_path, monkeypatch):
    names = ["HF_TOKEN", "HF_OIDC_ID_TOKEN", "ACTIONS_ID_TOKEN_REQUEST_TOKEN", "AWS_SECRET_ACCESS_KEY", "WANDB_API_KEY"]
    for name in names:
        monkeypatch.setenv(name, "s3cret")
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:s3cret@localhost/simple")
    monkeypatch.setenv("TOKENIZERS_PARALLELISM", "false")
    (script := tmp_path / "a.py").write_text(
        "import json, os, sys\njson.dump(dict(os.environ), open(sys.argv[2], 'w'))"
    )
    seen = run_child(script, {}, python=sys.executable)
    assert "s3cret" not in json.dumps(seen) and seen["TOKENIZERS_PARALLELISM"] == "false"


class WindowsPipe:
    """There, a write to a dead process gives EINVAL."""

    def write(self, *_):
        raise OSError(errno.EINVAL, "Invalid argument")

    flush = close = write


@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("raise SystemExit('its own error')", "status 1: its own error"),
        ("import os; os.write(1, b'{\"result\": [1'); os.kill(os.getpid(), 9)", "was killed.*memory"),
    ],
)
def test_a_dead_childs_own_error_is_told(code, message, tmp_path):
    (script := tmp_path / "a.py").write_text(code)
    with pytest.raises(BundleError, match=message), started(script, python=sys.executable) as child:
        child.process.stdin.close()
        child.process.stdin = WindowsPipe()
        Reader(child, Mode("", False)).ask("load")


def test_an_interrupt_that_a_library_wraps_is_still_an_interrupt(run, monkeypatch):
    def interrupted(**_):
        raise SystemError("returned a result with an exception set") from KeyboardInterrupt()

    monkeypatch.setattr("tokenbundle.api.pack", interrupted)
    assert run("pack", "dendro", "out") == (130, "", "tokenbundle pack: interrupted; run it again to finish.\n")
