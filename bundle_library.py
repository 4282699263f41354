# SPDX-License-Identifier: MIT
"""What the parts ask of the `tokenizers` library, and the `tokenizer.json` that it reads.

Version 1.0 changed most of the library's Python interface, and a published bundle cannot pin its readers' version.
So every tokenizer here is described as JSON, which all versions read.
"""

import codecs
import functools
import json
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise

from tokenizers import Tokenizer

from .bundle_parts import Added, Framing, Item, Json, Span, StockModel, Table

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


def pre_tokenizer_of(pattern: str) -> Json:
    """GPT-2's pattern is spelled out too: JavaScript's built-in one takes other characters for white space."""
    split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}
    return {"type": "Sequence", "pretokenizers": [split, _BYTE_LEVEL]}


def _built(description: Json) -> Tokenizer:
    library = Tokenizer.from_str(json.dumps(description))
    return library.compile() if hasattr(library, "compile") else library  # Since 1.0, only a compiled one encodes.


def _stages(model: StockModel) -> Json:
    return {"normalizer": model.normal_form and {"type": model.normal_form}, "pre_tokenizer": model.pre_tokenizer}


def _library_of(model: StockModel) -> Tokenizer:
    return _built(_described(_bpe(model.vocab, model.merges, ignore_merges=model.whole_pieces), **_stages(model)))


def text_encoder(model: StockModel) -> Callable[[str], list[int]]:
    library = _library_of(model)
    return lambda text: library.encode_batch([text])[0].ids  # Only the batch call releases the GIL.


def piece_encoder(model: StockModel) -> Callable[[str], list[int]]:
    """Merges all that it is given as one piece."""
    library = _library_of(model._replace(pre_tokenizer=dict(_BYTE_LEVEL), normal_form=None))
    return lambda piece: library.encode(piece).ids


def text_locator(model: StockModel) -> Callable[[str], tuple[list[Span], list[int]]]:
    """Gives each token's span and word, also where the text is changed before it is split."""
    library = _library_of(model)

    def locate(text: str) -> tuple[list[Span], list[int]]:
        found = library.encode(text)
        if not hasattr(found, "offsets"):
            raise ValueError("this version of `tokenizers` gives no offsets for a text that the tokenizer changes.")
        return found.offsets, found.word_ids

    return locate


def normalizer(form: str) -> Callable[[str], str]:
    """The library's, whose tables are those of Unicode 9. A text that is normal for Python is so for it too."""
    stage = Tokenizer.from_str(json.dumps(_described(_bpe({}, []), normalizer={"type": form}))).normalizer
    if not hasattr(stage, "normalize_str"):
        return python_normalizer(form)
    normalize, is_normalized = stage.normalize_str, unicodedata.is_normalized

    def normalized(text: str) -> str:
        if is_normalized(form, text):  # type: ignore[arg-type]
            return text
        text.encode()  # For a lone surrogate the library raises an error that does not say so.
        return normalize(text)

    return normalized


def python_normalizer(form: str) -> Callable[[str], str]:
    return functools.partial(unicodedata.normalize, form)  # type: ignore[arg-type]


def splitter(pre_tokenizer: Json) -> Callable[[str], list[str]]:
    """Cuts a text into its pieces. Python's regex engines know other versions of Unicode, and cannot stand in."""
    # In this vocabulary a byte is id 0 to 255 if it starts a piece, and 256 more if it continues one.
    vocab = {char: byte for byte, char in enumerate(ALPHABET)}
    vocab |= {f"##{char}": 256 + byte for byte, char in enumerate(ALPHABET)}
    description = _described(_bpe(vocab, [], continuing_subword_prefix="##"), pre_tokenizer=pre_tokenizer)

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


def post_processor_of(names: Mapping[int, str | None], prefix: list[int], suffix: list[int], framing: Framing) -> Json:
    """Each marker is named by its token, since JavaScript readers take the name and pass over the table."""

    def framed(text: str, type_id: int) -> list[tuple[Item, int]]:
        items: list[Item] = [*prefix, text, *suffix]
        return [(item, type_id) for item in items]

    def spelled(template: Sequence[tuple[Item, int]]) -> list[Json]:
        return [
            {"Sequence": {"id": item[1:], "type_id": type_id}}
            if isinstance(item, str)
            else {"SpecialToken": {"id": names[item], "type_id": type_id}}
            for item, type_id in template
        ]

    single, pair = framed("$A", 0), framing.pair or framed("$A", 0) + framed("$B", 1)
    markers = {names[item]: item for item, _ in (*single, *pair) if isinstance(item, int)}
    template: Json = {
        "type": "TemplateProcessing",
        "single": spelled(single),
        "pair": spelled(pair),
        "special_tokens": {name: {"id": name, "ids": [i], "tokens": [name]} for name, i in markers.items()},
    }
    trimming = _BYTE_LEVEL | {"trim_offsets": True, "add_prefix_space": framing.keeps_first_space}
    return {"type": "Sequence", "processors": [trimming, template]} if framing.trims_offsets else template


def stock_json(model: StockModel, table: Table, prefix: list[int], suffix: list[int], framing: Framing) -> str:
    """`tokenizer.json`, for readers that run no remote code."""
    added, vocab = dict(sorted(table.added.items())), model.vocab
    # `tokenizers` numbers added tokens on from the model's own, so ids with gaps must be in the model.
    outside = {token.content: i for i, token in added.items() if token.content not in vocab}
    if list(outside.values()) != list(range(len(vocab), len(vocab) + len(outside))):
        vocab = vocab | outside
    description = _described(
        _bpe(vocab, model.merges, ignore_merges=model.whole_pieces),
        added_tokens=[{"id": i, **token._asdict()} for i, token in added.items()],
        **_stages(model),
        post_processor=post_processor_of(dict(enumerate(table.spellings)), prefix, suffix, framing),
        decoder=_BYTE_LEVEL,
    )
    return json.dumps(description, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
