# SPDX-License-Identifier: MIT
"""A vocabulary of ranks with tiktoken's ids, or any `tokenizer.json` with the ids of the `tokenizers` library.

`tokenizer/bpe.json` says which, and lists the added tokens that the model was trained with. The class runs on
`tokenizer.json` either way. Ranks are also kept as they came, in `tokenizer/ranks.tiktoken`.
"""

import unicodedata
from pathlib import Path
from typing import Any

from .bundle_base import RANKS, FastBundleTokenizer, FilePath, TiktokenTokenizer, read_state, replace_surrogates

STATE = "tokenizer/bpe.json"


class BytePairOnTiktoken(TiktokenTokenizer):
    """What a `BytePairTokenizer` becomes where there is no `tokenizer.json`."""

    auto_name = "tokenization_bpe.BytePairTokenizer"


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
        normal = unicodedata.normalize("NFC", text := self.mend_text(text))
        return text if self.backend_tokenizer.normalizer.normalize_str(text) == normal else normal
