"""Runs the main job with the installed package, in an empty folder: learns a vocabulary, and rehearses its upload.

It fails unless the engine did the work. cibuildwheel runs it on each wheel.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics
from typing import Any


def run(folder: str, *arguments: str) -> Any:
    command = [sys.executable, "-m", "tokenbundle", *arguments, "--json"]
    variables = os.environ | {"TOKENBUNDLE_ENGINE": "native"}
    return json.loads(subprocess.run(command, cwd=folder, env=variables, stdout=subprocess.PIPE, check=True).stdout)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "corpus.txt").write_text("\n".join(topics.values()), "utf-8")
        run(folder, "train", "corpus.txt", "--vocab-size", "1000", "--pattern", "llama3", "--out", "bundle")
        report = run(folder, "upload", "bundle", "demo/wheel", "--rehearse")
    if report["after"]["engine"] != "native":
        raise SystemExit("The download did not run on the engine.")
    print(f"Verified {report['after']['target']} on the native engine.")


if __name__ == "__main__":
    main()
