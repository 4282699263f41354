"""Byte-level BPE from `vocab.json` and `merges.txt`: the curriculum format, learned in stages, and GPT-2's."""

import operator
import os
import re
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .bundle_base import BundleTable
from .bundle_bpe import ALPHABET, GPT2_PATTERN, BytePairs, library_model, library_tokenizer, native_engine
from .bundle_calls import WHITE_SPACE, BundleCalls
from .bundle_files import ROLES, BundleFiles, parse_json, read_bytes
from .bundle_merges import Merge, parse_merge_files
from .bundle_offsets import BundleOffsets
from .bundle_portable import PieceEncoder

MAX_RUN_BYTES = 256
_OWN_PIECE = re.compile(f"(?=.)([{WHITE_SPACE}]*)([^{WHITE_SPACE}]*)", re.DOTALL)


def _own_pieces(text: str) -> Iterator[bytes]:
    for spaces, run in _OWN_PIECE.findall(text):
        head, data, start = spaces.encode(), run.encode(), 0
        while len(data) - start > MAX_RUN_BYTES:
            end = start + MAX_RUN_BYTES
            while data[end] & 0xC0 == 0x80:
                end -= 1
            yield head + data[start:end]
            head, start = b"", end
        yield head + data[start:]


def _merger_in_order(merges: Sequence[Merge]) -> Callable[[bytes], list[int]]:
    """With one character for each id, `str.replace` applies a merge just as the format says: once, left to right."""
    steps = [(chr(left) + chr(right), chr(result)) for left, right, result in merges]
    places: dict[str, list[int]] = {}
    for place, (pair, _) in enumerate(steps):
        places.setdefault(pair, []).append(place)

    def merge(piece: bytes) -> list[int]:
        ids, done = piece.decode("latin-1"), -1
        while True:
            present = map(places.get, set(map(operator.add, ids, ids[1:])))
            due = [found[bisect_right(found, done)] for found in present if found and found[-1] > done]
            if not due:
                return list(map(ord, ids))
            done = min(due)
            ids = ids.replace(*steps[done])

    return merge


class CurriculumTokenizer(BytePairs, BundleCalls, BundleOffsets, BundleFiles, BundleTable):
    """`config` has the keys of `tokenizer_config.json`. Encoding appends EOS."""

    auto_name = "tokenization_curriculum.CurriculumTokenizer"
    vocab_files_names = {"vocab_file": "vocab.json", "merges_file": "merges.txt"}

    def __init__(self, vocab_file: str | os.PathLike[str], merges_file: str | os.PathLike[str], **config: Any) -> None:
        files = {
            "vocab.json": (vocab_file, read_bytes(vocab_file)),
            "merges.txt": (merges_file, read_bytes(merges_file)),
        }
        vocab = parse_json(files["vocab.json"][1], vocab_file)
        if "special_tokens" not in config and (saved := self._saved_control_tokens(config, vocab)):
            config["special_tokens"] = saved
        found = parse_merge_files(vocab, files, config, ALPHABET, native_engine("gpt2"))
        data: list[Any] = [token or name.encode() for token, name in zip(found.tokens, found.spellings, strict=True)]
        default = "<|endoftext|>" if "<|endoftext|>" in found.control_ids else None
        config = {"eos_token": default, "pad_token": default, "special_tokens": list(found.control_ids), **config}
        known = {*found.control_ids, *(str(_content(t)) for t in (config.get("added_tokens_decoder") or {}).values())}
        for role in ROLES:
            if config.get(role) is not None and _content(config[role]) not in known:
                raise ValueError(f"tokenizer_config.json: {role} {_content(config[role])!r} is not in special_tokens.")
        super().__init__(found.spellings, data, found.control_ids, **config)
        self.special_tokens = list(found.control_ids)
        self.add_bos_token, self.add_eos_token = config.get("add_bos_token", False), config.get("add_eos_token", True)
        self._files = {name: content for name, (_, content) in files.items()}
        self._own_format, self._tokens, self._merges = found.own_format, found.tokens, found.merges
        self._library_pattern = None if found.own_format else GPT2_PATTERN
        self._derived["encoder"] = self._new_encoder()

    @staticmethod
    def _saved_control_tokens(config: dict[str, Any], vocab: dict[str, Any]) -> list[str]:
        """The control tokens of a config that transformers wrote, which has no `special_tokens`."""
        added = (config.get("added_tokens_decoder") or {}).values()
        return [
            _content(token)
            for token in added
            if isinstance(token, dict) and token.get("special") and _content(token) in vocab
        ]

    def _new_encoder(self) -> Any:
        rule, splitter = ("order", "curriculum") if self._own_format else ("lowest", "gpt2")
        if engine := native_engine(splitter):
            return engine.Encoder(self._tokens, self._merges, rule, splitter)
        if self._own_format:
            return PieceEncoder(_own_pieces, _merger_in_order(self._merges.tolist()))
        library = library_tokenizer(self._library_model(), GPT2_PATTERN)
        split, merge = library.pre_tokenizer.pre_tokenize_str, library.model.tokenize
        return PieceEncoder(
            lambda text: (piece for piece, _ in split(text)), lambda piece: [t.id for t in merge(piece)]
        )

    def _library_model(self) -> dict[str, Any]:
        names: list[Any] = self._spellings
        vocab = {names[i]: i for i, token in enumerate(self._tokens) if token}
        return library_model(vocab, [(names[left], names[right]) for left, right, _ in self._merges.tolist()])

    def _unknown_id(self, token: str) -> int:
        if (by_bytes := self._derived.get("by bytes")) is None:
            by_bytes = self._derived["by bytes"] = {data: i for i, data in enumerate(self._tokens) if data}
        unknown: int = self.eos_token_id or 0
        return by_bytes.get(token.encode("utf-8", "surrogatepass"), unknown)

    def _state_files(self) -> dict[str, bytes]:
        return self._files | self._stock_files()

    def encode(self, text: Any, add_special_tokens: bool = True, *, num_threads: int = 0, **kwargs: Any) -> Any:
        if isinstance(text, list | tuple) and not kwargs:
            return self.encode_batch(text, add_special_tokens, num_threads)
        return super().encode(text, add_special_tokens=add_special_tokens, **kwargs)

    def encode_batch(
        self, texts: Sequence[str], add_special_tokens: bool = True, num_threads: int = 0
    ) -> dict[str, list[list[int]]]:
        call = self._call(add_special_tokens)
        return {"input_ids": self._batch_rows(texts, call, num_threads).lists(call.prefix, call.suffix)}

    def decode(self, ids: Any = None, skip_special_tokens: bool = True, *_: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        return super().decode(kwargs.get("token_ids", ids), skip_special_tokens)

    def decode_single(self, ids: Any, skip_special_tokens: bool = True) -> str:
        return self._decode(ids.tolist() if hasattr(ids, "tolist") else list(ids), skip_special_tokens)

    def set_cache_capacity(self, capacity: int) -> None:
        """Empties the piece cache and bounds its entries over all threads; 0 turns it off. Saves do not keep it."""
        if isinstance(capacity, bool) or not 0 <= operator.index(capacity) < 1 << 48:
            raise ValueError(f"capacity is {capacity!r}; give a number of entries, or 0 for no cache.")
        self._encoder.reset_cache(operator.index(capacity))

    def clear_cache(self) -> None:
        self._encoder.reset_cache(self.cache_info()["capacity"])

    def cache_info(self) -> dict[str, int]:
        return self._encoder.cache_info()


def _content(token: Any) -> Any:
    return token.get("content") if isinstance(token, dict) else str(token)
