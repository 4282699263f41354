"""Texts to flat rows of ids, with their added tokens. Importing this does not import transformers."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..formats.basics import Added, Item
from .added_tokens import TokenFinder
from .vocabularies import Vocabulary


class RowEncoder:
    """Its methods take the tokenizer, which mends lone surrogates and encodes what the finder cannot cut."""

    def __init__(self, vocabulary: Vocabulary, tokens_to_find: Mapping[int, Any]) -> None:
        self.vocabulary, self._tokens_to_find = vocabulary, tokens_to_find
        self._finders: dict[bool, TokenFinder] = {}

    def finder(self, as_text: bool) -> TokenFinder:
        if as_text not in self._finders:
            tokens = {i: Added.of(token) for i, token in self._tokens_to_find.items()}
            self._finders[as_text] = TokenFinder(tokens, as_text=as_text, normal_form=self.vocabulary.normal_form)
        return self._finders[as_text]

    def _cut(self, tokenizer: Any, text: str, as_text: bool) -> Sequence[Item]:
        items = self.finder(as_text).cut(text)
        if items is None or (items != [text] and not self.vocabulary.separates_parts):
            from transformers import PreTrainedTokenizerBase

            options = {"add_special_tokens": False, "split_special_tokens": as_text, "verbose": False}
            return PreTrainedTokenizerBase.__call__(tokenizer, text, **options)["input_ids"]
        return items

    def rows(
        self, tokenizer: Any, texts: Sequence[str], as_text: bool, limit: int | None = None, threads: int = 0
    ) -> Any:
        """One row for each text, with no markers around it. A row may be cut short once it has `limit` ids."""
        try:
            return self._rows(tokenizer, texts, as_text, limit, threads)
        except UnicodeError:
            pass  # Outside this block, the engine's error is not chained to the class's.
        return self._rows(tokenizer, list(map(tokenizer.mend_text, texts)), as_text, limit, threads)

    def _rows(self, tokenizer: Any, texts: Sequence[str], as_text: bool, limit: int | None, threads: int) -> Any:
        if not (marked := set(self.finder(as_text).candidates(texts))):
            return self.vocabulary.encoder.encode_rows(texts, limit, threads)
        items: list[Item] = []
        ends = []
        for at, text in enumerate(texts):
            if at in marked:
                text.isascii() or text.encode()  # A surrogate's position counts from the start of the whole text.
            items += self._cut(tokenizer, text, as_text) if at in marked else [text]
            ends.append(len(items))
        rows = self.vocabulary.encoder.encode_rows(items, limit, threads)
        rows.join(ends)
        return rows
