# SPDX-License-Identifier: MIT
"""What the parts ask of the `tokenizers` library, and the `tokenizer.json` that it reads.

Version 1.0 changed most of the library's Python interface, and a published bundle cannot pin its readers' version.
So every tokenizer here is described as JSON, which all versions read.
"""

import codecs
import functools
import json
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from tokenizers import Tokenizer

from .bundle_parts import Added, StockModel, Table

Json = dict[str, object]

# GPT-2's way to spell any bytes as printable text: the 68 that are not printable move up to U+0100.
_MOVED = [*range(33), *range(127, 161), 173]
ALPHABET = "".join(chr(256 + _MOVED.index(byte) if byte in _MOVED else byte) for byte in range(256))
_BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}


def spell(data: bytes) -> str:
    return codecs.charmap_decode(data, "strict", ALPHABET)[0]


def _described(model: Json, **stages: object) -> Json:
    unused = dict.fromkeys(("truncation", "padding", "normalizer", "pre_tokenizer", "post_processor", "decoder"))
    return {"version": "1.0", "added_tokens": [], **unused, **stages, "model": model}


def _bpe(vocab: Mapping[str, int], merges: Sequence[tuple[str, str]], **options: object) -> Json:
    unset = dict.fromkeys(("dropout", "unk_token", "continuing_subword_prefix", "end_of_word_suffix"))
    off = dict.fromkeys(("fuse_unk", "byte_fallback", "ignore_merges"), False)
    return {"type": "BPE", "vocab": vocab, "merges": merges, **unset, **off, **options}


def _pre_tokenizer(pattern: str) -> Json:
    """GPT-2's pattern is spelled out too: JavaScript's built-in one takes other characters for white space."""
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {"type": "Sequence", "pretokenizers": [split, _BYTE_LEVEL]}


def _built(description: Json) -> Tokenizer:
    library = Tokenizer.from_str(json.dumps(description))
    return library.compile() if hasattr(library, "compile") else library  # Since 1.0, only a compiled one encodes.


def text_encoder(model: StockModel) -> Callable[[str], list[int]]:
    bpe = _bpe(model.vocab, model.merges, ignore_merges=model.whole_pieces)
    library = _built(_described(bpe, pre_tokenizer=_pre_tokenizer(model.pattern)))
    return lambda text: library.encode_batch([text])[0].ids  # Only the batch call releases the GIL.


def piece_encoder(model: StockModel) -> Callable[[str], list[int]]:
    """Merges all that it is given as one piece."""
    bpe = _bpe(model.vocab, model.merges, ignore_merges=model.whole_pieces)
    library = _built(_described(bpe, pre_tokenizer=_BYTE_LEVEL))
    return lambda piece: library.encode(piece).ids


def splitter(pattern: str) -> Callable[[str], list[str]]:
    """Cuts a text into its pieces. Python's regex engines know other versions of Unicode, and cannot stand in."""
    # In this vocabulary a byte is id 0 to 255 if it starts a piece, and 256 more if it continues one.
    vocab = {char: byte for byte, char in enumerate(ALPHABET)}
    vocab |= {f"##{char}": 256 + byte for byte, char in enumerate(ALPHABET)}
    description = _described(_bpe(vocab, [], continuing_subword_prefix="##"), pre_tokenizer=_pre_tokenizer(pattern))

    stage = Tokenizer.from_str(json.dumps(description)).pre_tokenizer
    if hasattr(stage, "pre_tokenize_str"):  # Versions before 1.0 tell the pieces directly, in 0.6 of the time.
        return lambda text: [text[start:end] for _, (start, end) in stage.pre_tokenize_str(text)]
    library = _built(description)

    def split(text: str) -> list[str]:
        data = text.encode()
        starts = [byte_offset for byte_offset, i in enumerate(library.encode(text).ids) if i < 256]
        return [data[start:end].decode() for start, end in pairwise([*starts, len(data)])]

    return split


@functools.cache
def _word_probe() -> Tokenizer:
    """Gives id 1 for an "x" that is a word by itself, and 0 for all else."""
    model: Json = {"type": "WordLevel", "vocab": {"?": 0}, "unk_token": "?"}
    token = Added("x", single_word=True, special=False)
    return _built(_described(model, added_tokens=[{"id": 1, **token._asdict()}]))


@functools.lru_cache(4096)
def is_word_character(char: str) -> bool:
    """Whether this neighbour hides a `single_word` token. Python's `\\w` differs: it has ², and lacks U+0301."""
    is_surrogate = "\ud800" <= char <= "\udfff"
    return not is_surrogate and _word_probe().encode(f"x{char}").ids[0] == 0


def _post_processor(table: Table, prefix: list[int], suffix: list[int]) -> Json:
    """Each marker is named by its token, since JavaScript readers take the name and pass over the table."""

    def framed(sequence: str, type_id: int) -> list[Json]:
        def markers(ids: list[int]) -> list[Json]:
            return [{"SpecialToken": {"id": table.spellings[i], "type_id": type_id}} for i in ids]

        return [*markers(prefix), {"Sequence": {"id": sequence, "type_id": type_id}}, *markers(suffix)]

    names = {i: table.spellings[i] for i in prefix + suffix}
    return {
        "type": "TemplateProcessing",
        "single": framed("A", 0),
        "pair": framed("A", 0) + framed("B", 1),
        "special_tokens": {name: {"id": name, "ids": [i], "tokens": [name]} for i, name in names.items()},
    }


def stock_json(model: StockModel, table: Table, prefix: list[int], suffix: list[int]) -> str:
    """`tokenizer.json`, for readers that run no remote code."""
    added, vocab = dict(sorted(table.added.items())), model.vocab
    # `tokenizers` numbers added tokens on from the model's own, so ids with gaps must be in the model.
    outside = {token.content: i for i, token in added.items() if token.content not in vocab}
    if list(outside.values()) != list(range(len(vocab), len(vocab) + len(outside))):
        vocab = vocab | outside
    description = _described(
        _bpe(vocab, model.merges, ignore_merges=model.whole_pieces),
        added_tokens=[{"id": i, **token._asdict()} for i, token in added.items()],
        pre_tokenizer=_pre_tokenizer(model.pattern),
        post_processor=_post_processor(table, prefix, suffix),
        decoder=_BYTE_LEVEL,
    )
    return json.dumps(description, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
