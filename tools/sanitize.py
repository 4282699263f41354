"""Runs tests/engine on builds of the engine with GCC's sanitizers. Arguments go to pytest. Linux only."""

import os
import shutil
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pybind11

ROOT = Path(__file__).resolve().parents[1]
RUNTIMES = {"address,undefined": "libasan.so", "thread": "libtsan.so"}
OPTIONS = {
    "ASAN_OPTIONS": "detect_leaks=0",  # Python leaves its memory to the system at exit.
    "TSAN_OPTIONS": "halt_on_error=1 die_after_fork=0 ignore_noninstrumented_modules=1",
    "PYTHONMALLOC": "malloc",  # so that reading past the end of a str is seen
}


def build(sanitizers: str) -> Path:
    folder = ROOT / "build" / sanitizers.split(",")[0]
    shutil.copytree(ROOT / "src", folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.so"))
    compiler = ["g++", "-std=c++20", "-O1", "-g1", "-fPIC", f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all"]
    compiler += ["-D_GLIBCXX_ASSERTIONS", f"-I{pybind11.get_include()}", f"-I{sysconfig.get_path('include')}"]

    def compiled(source: Path) -> Path:
        subprocess.run([*compiler, "-c", source, "-o", folder / f"{source.stem}.o"], check=True)
        return folder / f"{source.stem}.o"

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        objects = list(pool.map(compiled, sorted(ROOT.glob("native/*.cpp"))))
    subprocess.run([*compiler, "-shared", *objects, "-o", folder / "tokenbundle/_engine.so"], check=True)
    return folder


def library(name: str) -> str:
    return subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()


for sanitizers, runtime in RUNTIMES.items():
    print(f"-fsanitize={sanitizers}", flush=True)
    # The runtime hooks C++ exceptions, so it must find libstdc++ when Python starts.
    preload = {"LD_PRELOAD": f"{library(runtime)} {library('libstdc++.so')}", "PYTHONPATH": str(build(sanitizers))}
    tests = sorted(ROOT.glob("tests/engine/test_*.py"))
    if sanitizers == "thread":  # It is slow, and finds nothing where one thread runs.
        tests = [path for path in tests if "thread" in path.read_text("utf-8")]
    command = [sys.executable, "-m", "pytest", "-q", "-s", *map(str, tests), *sys.argv[1:]]
    if status := subprocess.run(command, env=os.environ | OPTIONS | preload, cwd=ROOT).returncode:
        sys.exit(status)
