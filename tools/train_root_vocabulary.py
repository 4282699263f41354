"""The recipe for the vocabulary in the project's root: 32,768 ids, from openly licensed text in Debian 12's packages.

    apt-get install python3.11-doc linux-doc-6.1 dict-gcide debian-handbook libpython3.11-stdlib
    python tools/train_root_vocabulary.py OUT

The same versions of those packages give the same vocabulary. The bundle's manifest has the hash of each text.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tokenbundle

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "benchmarks"))
import corpora  # noqa: E402

VOCAB_SIZE = 32_768
# As each package's copyright file gives them.
CREDITS = {
    "python3.11-doc": "the Python documentation, PSF-2.0",
    "linux-doc-6.1": "the Linux kernel documentation, GPL-2.0",
    "dict-gcide": "the GNU Collaborative International Dictionary of English, GPL-2.0-or-later",
    "debian-handbook": "The Debian Administrator's Handbook, GPL-2.0-or-later or CC-BY-SA-3.0",
    "libpython3.11-stdlib": "Python's standard library, PSF-2.0",
}


def dpkg_query(*arguments: str) -> str:
    return subprocess.run(["dpkg-query", *arguments], capture_output=True, text=True, check=True).stdout


def dictionary() -> Iterator[str]:
    """Without the source tags, the syllable marks and the layout, which would take hundreds of ids."""
    for text in corpora.dictionary():
        text = re.sub(r"\\[^\\\n]*\\|\[(?:1913 Webster|Webster 1913|WordNet|PJC)[^\]]*\]|[{}]", "", text)
        yield "\n".join(" ".join(entry.split()) for entry in text.split("\n\n"))


def code() -> Iterator[str]:
    paths = sorted(map(Path, dpkg_query("--listfiles", "libpython3.11-stdlib").splitlines()))
    return (path.read_text("utf-8") for path in paths if path.suffix == ".py" and not path.is_symlink())


TEXTS = {
    "documentation": corpora.english,
    "dictionary": dictionary,
    "code": code,
    "other-scripts": corpora.other_scripts,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.split("\n")[0])
    parser.add_argument("out", help="a new folder for the bundle")
    out = parser.parse_args().out
    credits = [
        f"{name} {dpkg_query('--show', '--showformat=${Version}', name)} ({credit})" for name, credit in CREDITS.items()
    ]
    with tempfile.TemporaryDirectory() as scratch:
        paths = [Path(scratch, f"{name}.jsonl") for name in TEXTS]
        for path, texts in zip(paths, TEXTS.values(), strict=True):
            path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts()), "utf-8")
        description = f"text from Debian's packages {'; '.join(credits)}"
        report = tokenbundle.train(paths, vocab_size=VOCAB_SIZE, out=out, description=description)
    if not report.ok:
        raise SystemExit(f"The bundle failed verification: {report.verified.findings}")
    print(f"Trained {report.vocab_size:,} ids on {report.text_bytes / 1e6:.1f} MB of text, into {report.out}.")


if __name__ == "__main__":
    main()
