# SPDX-License-Identifier: MIT
"""A plain table of tokens and ids, with a rule that cuts text into tokens. `tokenizer/table.json` has both.

The class runs on `tokenizer.json` where that gives the rule exactly. Text that the table lacks is never dropped: it
becomes the unknown token if there is one, and is otherwise an error.
"""

import functools
import heapq
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .bundle_base import CutText, FastBundleTokenizer, FilePath, PythonBundleTokenizer, Span, read_state, unspell

STATE = "tokenizer/table.json"
FIRST_BYTE = 3  # In llama2.c's table, the 256 bytes follow three control tokens.


def unknown_text(piece: str) -> ValueError:
    return ValueError(f"{piece[:40]!r} is not in this tokenizer's table, which has no token for unknown text.")


def merged(text: str, scores: Mapping[str, float]) -> list[str]:
    """llama2.c's rule: of all neighbours that make a token, join those with the best score, leftmost first."""
    parts = [*text, ""]  # Each part is at the position where it starts. A place inside a part holds "".
    previous, queue = list(range(-1, len(parts))), list[tuple[float, int, str, str]]()

    def offer(start: int) -> None:
        left, right = parts[start], parts[start + len(parts[start])]
        if left in scores and right in scores and left + right in scores:
            heapq.heappush(queue, (-scores[left + right], start, left, right))

    for start in range(len(text)):
        offer(start)
    while queue:
        _, start, left, right = heapq.heappop(queue)
        if parts[start] == left and parts[start + len(left)] == right:
            parts[start], parts[start + len(left)] = left + right, ""
            previous[start + len(left + right)] = start
            offer(start)
            if start:
                offer(previous[start])
    return [part for part in parts if part]


class TableDecoding:
    """Where tokens are joined by spaces, or a text begins with an added one, decoding leaves the first space out."""

    auto_name = "tokenization_table.TableTokenizer"
    state: dict[str, Any]

    @property
    def drops_first_space(self) -> bool:
        return bool(self.state["joiner"]) or self.state["split"] == "scores"

    def _vocabulary_data(self) -> dict[int, bytes]:
        encode: Callable[[str], bytes] = unspell if self.state["is_byte_level"] else str.encode
        data = {i: encode(self.state["joiner"] + name) for name, i in self.state["tokens"].items()}
        return data | {FIRST_BYTE + byte: bytes([byte]) for byte in range(256 * (self.state["split"] == "scores"))}

    def token_data(self, skip_special_tokens: bool) -> list[bytes]:
        data: list[bytes] = super().token_data(skip_special_tokens)  # type: ignore[misc]
        for i in self.added_tokens_decoder if self.state["joiner"] else ():  # type: ignore[attr-defined]
            data[i] = data[i] and b" " + data[i].removeprefix(b" ")
        return data


class TableInPython(TableDecoding, PythonBundleTokenizer):
    """What a `TableTokenizer` becomes for scored merges, and for a pattern that only Python reads."""

    def __init__(self, files: Mapping[str, bytes], config: Mapping[str, Any]) -> None:
        names = {i: name for name, i in (self.state["tokens"] | self.state["control_ids"]).items()}
        ids, data = range(max(names) + 1), self._vocabulary_data()
        spellings = [names.get(i, f"<unused {i}>") for i in ids]
        super().__init__(spellings, [data.get(i, b"") for i in ids], files, self.state["control_ids"], config)

    def encode_part(self, text: CutText, index: int) -> list[int]:
        return [i for i, _ in self.locate_part(text, index)]

    def locate_part(self, text: CutText, index: int) -> list[tuple[int, Span]]:
        start, end, _ = text.parts[index]
        locate = self._by_scores if self.state["split"] == "scores" else self._by_pattern
        return [(i, (start + first, start + last)) for i, first, last in locate(text[start:end])]

    def _by_pattern(self, text: str) -> Iterator[tuple[int, int, int]]:
        """Between the matches, white space is passed over, and each other character is unknown."""
        try:
            import regex
        except ImportError as error:
            raise ImportError("this tokenizer needs the regex package; install it.") from error
        library, end = regex if self.state["dialect"] == "regex" else re, 0
        for start, stop in [*(found.span() for found in library.finditer(self.state["pattern"], text)), (len(text), 0)]:
            yield from ((self._unknown(text[at]), at, at + 1) for at in range(end, start) if not text[at].isspace())
            if piece := text[start:stop]:
                yield self.ids[piece] if piece in self.ids else self._unknown(piece), start, stop
            end = stop

    def _unknown(self, piece: str) -> int:
        if self.state["unk"] is None:
            raise unknown_text(piece)
        return self.ids[self.state["unk"]]

    def _by_scores(self, text: str) -> Iterator[tuple[int, int, int]]:
        """A space goes before the text. A character that is no token is spelled by its bytes."""
        if "merging" not in self.derived:
            scores = {
                name: self.state["scores"][i] for name, i in self.state["tokens"].items() if i >= FIRST_BYTE + 256
            }
            spans_words = any(" " in name.lstrip(" ") for name in scores)  # If none does, words are merged one by one.
            merge = functools.lru_cache(0 if spans_words else 1 << 16)(functools.partial(merged, scores=scores))
            self.derived["merging"] = re.compile("(?s).+" if spans_words else " *[^ ]+| +"), merge, scores
        (words, merge, scores), at = self.derived["merging"], -1
        for word in words.findall(text and " " + text):
            for part in merge(word):
                for i in [self.ids[part]] if part in scores else [FIRST_BYTE + byte for byte in part.encode()]:
                    yield i, max(at, 0), at + len(part)
                at += len(part)

    def decode(self, *args: Any, **kwargs: Any) -> Any:
        """A batch comes back through here, a row at a time."""
        text = super().decode(*args, **kwargs)
        return text.removeprefix(" ") if isinstance(text, str) and self.drops_first_space else text


class TableTokenizer(TableDecoding, FastBundleTokenizer):
    vocab_files_names = {"state_file": STATE}

    def __init__(
        self, state_file: FilePath | None = None, tokenizer_file: FilePath | None = None, **config: Any
    ) -> None:
        if not state_file:
            raise ValueError(f"there is no {STATE}; use a whole bundle.")
        files = {STATE: Path(state_file).read_bytes()}
        self.state = read_state(files[STATE], STATE)
        if tokenizer_file:
            super().__init__(files, self.state["control_ids"], config | {"tokenizer_file": str(tokenizer_file)})
        elif self.state["split"] in ("pattern", "scores"):
            self.__class__ = TableInPython
            TableInPython.__init__(self, files, config)
        else:
            raise ValueError(f"there is no tokenizer.json with {STATE}; use a whole bundle.")

    def encode_whole(self, text: str) -> list[int]:
        return self._naming_unknown_text(super().encode_whole, text)

    def _encode_safely(self, stock: Callable[..., Any], texts: Any, args: Any, options: dict[str, Any]) -> Any:
        encode = functools.partial(super()._encode_safely, stock, args=args, options=options)
        return self._naming_unknown_text(encode, texts)

    def _naming_unknown_text(self, encode: Callable[[Any], Any], texts: Any) -> Any:
        """For text that the table lacks, the backend raises a bare Exception that does not say which."""
        try:
            return encode(texts)
        except Exception as error:
            if type(error) is Exception and (piece := next(self._unknown_pieces(texts), None)):
                raise unknown_text(piece) from None
            raise

    def _unknown_pieces(self, texts: Any) -> Iterator[str]:
        """Those in one text, or in a batch of texts, pairs or words. Added tokens are looked into last."""
        if not isinstance(texts, str):
            for each in texts or ():
                yield from self._unknown_pieces(each)
            return
        backend, added = self.backend_tokenizer, "|".join(map(re.escape, self.get_added_vocab())) or "(?!)"
        for part in (*re.split(added, texts), texts):
            pieces = backend.pre_tokenizer.pre_tokenize_str(part)
            yield from (part[start:end] for name, (start, end) in pieces if backend.model.token_to_id(name) is None)
