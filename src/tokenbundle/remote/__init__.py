"""The remote-code files: what `pack` copies into a bundle, byte for byte.

Those of the families live in the project's root. A build copies them here; an editable install reads them in place.
Those that serve a user's own code or table live here, since the root bundle has no use for them.
"""

from pathlib import Path

_HERE = Path(__file__).resolve().parent
if not (_HERE / "bundle_base.py").exists():
    __path__.append(str(_HERE.parents[2]))


def path_of(name: str) -> Path:
    """Where a remote-code file is installed, if this release has it."""
    return next((path for folder in __path__ if (path := Path(folder, name)).is_file()), _HERE / name)
