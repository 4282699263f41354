"""The remote-code files: what `pack` copies into a bundle, byte for byte.

They live in the project's root. A build copies them here; an editable install reads them in place.
"""

from pathlib import Path

FOLDER = Path(__file__).resolve().parent
if not (FOLDER / "bundle_base.py").exists():
    FOLDER = FOLDER.parents[2]
    __path__.append(str(FOLDER))
