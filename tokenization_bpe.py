# SPDX-License-Identifier: MIT
"""A vocabulary of ranks with tiktoken's ids, or any `tokenizer.json` with the ids of the `tokenizers` library.

`tokenizer/bpe.json` says which, and lists the added tokens that the model was trained with. The class runs on
`tokenizer.json` either way. Ranks are also kept as they came, in `tokenizer/ranks.tiktoken`.
"""

import re
import unicodedata
from itertools import groupby
from pathlib import Path
from typing import Any

from .bundle_base import RANKS, FastBundleTokenizer, FilePath, TiktokenTokenizer, read_state, replace_surrogates

STATE = "tokenizer/bpe.json"


def to_nfc(text: str) -> str:
    """Python takes quadratic time to put a run of combining marks in order, so long runs are sorted first."""

    def in_order(run: re.Match[str]) -> str:
        chars = "".join(unicodedata.normalize("NFD", char) for char in run[0])
        groups = groupby(chars, lambda char: unicodedata.combining(char) > 0)
        return "".join(char for _, group in groups for char in sorted(group, key=unicodedata.combining))

    if unicodedata.is_normalized("NFC", text):
        return text
    return unicodedata.normalize("NFC", re.sub(r"[^\w\s\0-\x7f]{32,}", in_order, text))


class BytePairOnTiktoken(TiktokenTokenizer):
    """What a `BytePairTokenizer` becomes where there is no `tokenizer.json`."""

    auto_name = "tokenization_bpe.BytePairTokenizer"

    def prepare_text(self, text: str) -> str:
        return to_nfc(text) if self.state.get("normal_form") else text


class BytePairTokenizer(FastBundleTokenizer):
    auto_name = "tokenization_bpe.BytePairTokenizer"
    vocab_files_names = {"state_file": STATE, "vocabulary_file": RANKS}

    def __init__(
        self,
        state_file: FilePath | None = None,
        vocabulary_file: FilePath | None = None,
        tokenizer_file: FilePath | None = None,
        **config: Any,
    ) -> None:
        if not state_file or not (vocabulary_file or tokenizer_file):
            raise ValueError(f"there is no {STATE}, or no {RANKS} or tokenizer.json with it; use a whole bundle.")
        files = {STATE: Path(state_file).read_bytes()}
        self.state = state = read_state(files[STATE], STATE)
        if state["kind"] == "ranks" and vocabulary_file:
            files[RANKS] = Path(vocabulary_file).read_bytes()
        if tokenizer_file:
            super().__init__(files, state["added_ids"], config | {"tokenizer_file": str(tokenizer_file)})
        else:
            self.__class__ = BytePairOnTiktoken
            BytePairOnTiktoken.__init__(self, state, files, state["added_ids"], config)

    def mend_text(self, text: str) -> str:
        return replace_surrogates(text) if self.state["kind"] == "ranks" else super().mend_text(text)

    def prepare_text(self, text: str) -> str:
        """Code that goes with a rank file brings text to NFC by Python's tables. The backend knows only Unicode 9."""
        if not self.state.get("normal_form") or unicodedata.is_normalized("NFC", text):
            return text
        normal = to_nfc(text := self.mend_text(text))
        return text if self.backend_tokenizer.normalizer.normalize_str(text) == normal else normal
