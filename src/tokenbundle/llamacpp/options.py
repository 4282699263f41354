"""What a user may choose about a GGUF file."""

import os
from collections.abc import Sequence
from dataclasses import dataclass

from ..errors import BundleError

DTYPES = ("float32", "float16", "bfloat16", "q8_0")


@dataclass(frozen=True)
class GgufOptions:
    dtype: str | None = None  # By default each tensor keeps its own.
    inexact: bool = False  # The file is wanted even if llama.cpp will give other ids than the source.
    corpus: Sequence[str | os.PathLike[str]] = ()
    field: str = "text"

    def __post_init__(self) -> None:
        if self.dtype is not None:
            object.__setattr__(self, "dtype", self.dtype.lower())
            if self.dtype not in DTYPES:
                raise BundleError(f"a GGUF cannot have the dtype {self.dtype!r}", f"choose from {', '.join(DTYPES)}.")
