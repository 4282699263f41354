"""What the byte-pair families share: the C++ engine if it is installed, the byte alphabet, and `tokenizer.json`."""

import codecs
import json
import os
from collections.abc import Mapping
from typing import Any

from tokenizers import Regex, Tokenizer, models, pre_tokenizers
from transformers import PreTrainedTokenizerBase

_engine: Any
try:
    from tokenbundle import _engine  # type: ignore[no-redef]
except ImportError:
    _engine = None

ENGINE_INTERFACE = 1
NANOCHAT_PATTERN = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,2}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
)
GPT2_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
SPLITTERS = {NANOCHAT_PATTERN: "nanochat", GPT2_PATTERN: "gpt2"}

# GPT-2's way to spell any bytes as printable text: the 68 that are not printable move up to U+0100.
_MOVED = [*range(33), *range(127, 161), 173]
ALPHABET = "".join(chr(256 + _MOVED.index(byte) if byte in _MOVED else byte) for byte in range(256))


def spell(data: bytes) -> str:
    return codecs.charmap_decode(data, "strict", ALPHABET)[0]


def native_engine(splitter: str | None) -> Any:
    """The engine's module, or None where the portable path is to be taken."""
    forced = os.environ.get("TOKENBUNDLE_ENGINE", "")
    if forced not in ("", "native", "portable"):
        raise ValueError(f"TOKENBUNDLE_ENGINE is {forced!r}; set it to 'native' or 'portable', or unset it.")
    installed = getattr(_engine, "INTERFACE", None) == ENGINE_INTERFACE
    if forced == "native" and not (installed and splitter):
        cause = "does not know this split pattern" if installed else "is not installed, or is of another version"
        raise RuntimeError(f"TOKENBUNDLE_ENGINE is 'native', but tokenbundle's engine {cause}; unset the variable.")
    return _engine if installed and splitter and forced != "portable" else None


def _pre_tokenizer(pattern: str) -> Any:
    """GPT-2's pattern is spelled out too: JavaScript's built-in one takes other characters for white space."""
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, trim_offsets=False, use_regex=False)
    return pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(pattern), "isolated"), to_bytes])


def library_model(
    vocab: dict[str, int], merges: list[tuple[str, str]], *, whole_pieces: bool = False
) -> dict[str, Any]:
    """The arguments of a `tokenizers` BPE model. With `whole_pieces`, a piece that is a token is never merged."""
    return {"vocab": vocab, "merges": merges, "ignore_merges": whole_pieces}


def library_tokenizer(model: Mapping[str, Any], pattern: str) -> Tokenizer:
    """A `tokenizers` tokenizer for ordinary text."""
    tokenizer = Tokenizer(models.BPE(**model))
    tokenizer.pre_tokenizer = _pre_tokenizer(pattern)
    return tokenizer


def _named_by_token(template: dict[str, Any]) -> dict[str, Any]:
    """JavaScript readers pass over a template's table, and take each of its names for a token."""
    names = {name: entry["tokens"][0] for name, entry in template["special_tokens"].items()}
    for piece in template["single"] + template["pair"]:
        if marker := piece.get("SpecialToken"):
            marker["id"] = names[marker["id"]]
    table = {names[name]: entry | {"id": names[name]} for name, entry in template["special_tokens"].items()}
    return template | {"special_tokens": table}


class BytePairs(PreTrainedTokenizerBase):
    """A family gives `_library_pattern`, its pattern as `tokenizers` reads it, and `_library_model`."""

    _library_pattern: str | None  # None where `tokenizers` cannot split as the family does

    def _library_model(self) -> dict[str, Any]:
        raise NotImplementedError

    def _word_starts(self, text: str) -> list[int]:
        if self._library_pattern is None:
            return super()._word_starts(text)
        if (splitter := self._derived.get("splitter")) is None:
            splitter = self._derived["splitter"] = _pre_tokenizer(self._library_pattern)
        return [start for _, (start, _) in splitter.pre_tokenize_str(text)]

    def _decode(self, token_ids: list[Any], skip_special_tokens: bool = False, **kwargs: Any) -> str:
        key = "skipping decoder" if skip_special_tokens else "decoder"
        if (decoder := self._derived.get(key)) is None:
            native = self.engine == "native"
            decoder = self._derived[key] = native and _engine.Decoder(self._table(skip_special_tokens))
        text = decoder.decode(token_ids) if decoder else None  # None for ids that need a closer look
        return super()._decode(token_ids, skip_special_tokens) if text is None else text

    def _stock_files(self) -> dict[str, bytes]:
        """`tokenizer.json`, for readers that run no remote code, if it can be exact."""
        if self._library_pattern is None:
            return {}
        # The model is filled in afterwards, since the library prints a warning when it writes ids with gaps.
        stock = json.loads(library_tokenizer({}, self._library_pattern).to_str())
        stock["model"] |= self._library_model()
        vocab = stock["model"]["vocab"]
        # `tokenizers` numbers added tokens on from the model's own, so ids with gaps must be in the model.
        outside = {token.content: i for i, token in self.added_tokens_decoder.items() if token.content not in vocab}
        if list(outside.values()) != list(range(len(vocab), len(vocab) + len(outside))):
            vocab |= outside
        stock["added_tokens"] = [{"id": i, **token.__getstate__()} for i, token in self.added_tokens_decoder.items()]
        stock["post_processor"] = _named_by_token(json.loads(self._post_processor(self._call()).__getstate__()))
        stock["decoder"] = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
        return {"tokenizer.json": json.dumps(stock, ensure_ascii=False, sort_keys=True, separators=(",", ":")).encode()}

    @property
    def backend_tokenizer(self) -> Tokenizer:
        """An equal `tokenizers.Tokenizer`, for tools that want one. Changing it does not change this tokenizer."""
        if "backend" not in self._derived:
            self._derived["backend"] = Tokenizer.from_buffer(self._stock_files()["tokenizer.json"])
        return self._derived["backend"]

    _tokenizer = backend_tokenizer
