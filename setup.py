"""Builds the optional C++ engine, and installs the root's remote-code files as `tokenbundle.remote.<file>`."""

import os
from pathlib import Path

from pybind11.setup_helpers import WIN, ParallelCompile, Pybind11Extension
from setuptools import setup
from setuptools.command.build_py import build_py

REMOTE_CODE = ("bundle_*.py", "configuration_*.py", "modeling_*.py", "tokenization_*.py")


class BuildWithRemoteCode(build_py):
    def find_package_modules(self, package: str, package_dir: str) -> list[tuple[str, str, str]]:
        modules = super().find_package_modules(package, package_dir)
        if package == "tokenbundle.remote":
            modules += [(package, path.stem, str(path)) for glob in REMOTE_CODE for path in sorted(Path().glob(glob))]
        return modules


ParallelCompile().install()
engine = Pybind11Extension(
    "tokenbundle._engine",
    sorted(map(str, Path("native").glob("*.cpp"))),
    depends=sorted(map(str, Path("native").rglob("*.h"))),
    cxx_std=20,
    extra_compile_args=["/utf-8"] if WIN else ["-O3"],
    # With no compiler the package still installs, and bundles take their portable path. A released wheel must have it.
    optional=not os.environ.get("CIBUILDWHEEL"),
)
setup(ext_modules=[engine], cmdclass={"build_py": BuildWithRemoteCode})
