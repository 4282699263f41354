# SPDX-License-Identifier: MIT
"""Byte-level BPE from `vocab.json` and `merges.txt`: the curriculum format, learned in stages, and GPT-2's."""

import json
import operator
import re
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from .bundle_base import (
    ALPHABET,
    ROLES,
    BundleTokenizer,
    CutText,
    FastBundleTokenizer,
    FilePath,
    PythonBundleTokenizer,
    added_token,
    checked_ids,
    unspell,
)

HEADER = "#version: curriculum-bpe-id-v1"
MAX_RUN_BYTES, MAX_IDS = 256, 1_000_000
_CONFIG, _END_OF_TEXT = "tokenizer_config.json", "<|endoftext|>"
_WHITE_SPACE = "\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"  # Python's own also has \x1c to \x1f.
_PIECE = re.compile(f"(?=.)([{_WHITE_SPACE}]*)([^{_WHITE_SPACE}]*)", re.DOTALL)
_GPT2_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"

Tokens = list[bytes | None]  # by id; None for a control token or a retired id
Merge = tuple[int, int, int]  # the ids left, right and result


def read_escaped(spelling: str) -> bytes:
    return re.sub(rb"<0x([0-9A-Fa-f]{2})>", lambda escape: bytes([int(escape[1], 16)]), spelling.encode())


def _reserved_ids(vocab: Mapping[str, int], config: Mapping[str, Any]) -> tuple[dict[str, Any], dict[int, str]]:
    """Returns the id of each control token, and the token's name for each control id and each retired id."""
    names = config["special_tokens"]
    given = config.get("special_token_ids") or config.get("reserved_token_ids") or {}
    retired = config.get("compatibility_reserved_ids") or {}
    if isinstance(names, str) or len(set(names)) < len(names):
        raise ValueError(f"{_CONFIG}: special_tokens has a duplicate, or is no list; list each name once.")
    if undeclared := {*given, *retired} - set(names):
        raise ValueError(f"{_CONFIG}: {min(undeclared)!r} has an id but is undeclared; add it to special_tokens.")
    control_ids, reserved = {name: given.get(name, vocab.get(name)) for name in names}, dict[int, str]()
    owners = {i: spelling for spelling, i in vocab.items()}
    for name, i in [*control_ids.items(), *retired.items()]:
        if i is None:
            raise ValueError(f"vocab.json: it lacks the control token {name!r}; set special_tokens in {_CONFIG}.")
        if type(i) is not int or i in reserved or vocab.get(name, i) not in (control_ids[name], retired.get(name)):
            raise ValueError(f"{_CONFIG}: the id {i!r} of {name!r} is a duplicate, or not that of vocab.json.")
        if read_escaped(owners.get(i, name)) != read_escaped(name):
            raise ValueError(f"{_CONFIG}: the id {i} of {name!r} belongs to {owners[i]!r}; give it a free id.")
        reserved[i] = name
    return control_ids, reserved


def _refusal(data: bytes, spelling: str, cause: str) -> ValueError:
    keys = [json.dumps(spelling, ensure_ascii=escaped).encode("utf-8", "replace") for escaped in (True, False)]
    line = len(data[: max(map(data.find, keys)) + 1].splitlines())
    return ValueError(f"vocab.json line {line}: {spelling[:40]!r} {cause}.")


def _read_tokens(data: bytes, vocab: dict[str, int], reserved: dict[int, str], is_own_format: bool) -> Tokens:
    tokens: dict[int, bytes | None] = {}
    for spelling, i in vocab.items():
        if type(i) is not int or i in tokens or not 0 <= i < MAX_IDS:
            raise _refusal(data, spelling, f"has the id {i!r}; give each token its own, below the limit of {MAX_IDS:,}")
        if i not in reserved and not (spelling and (is_own_format or not spelling.strip(ALPHABET))):
            raise _refusal(data, spelling, "spells no bytes; if it is a control token, list it in special_tokens")
        tokens[i] = None if i in reserved else read_escaped(spelling) if is_own_format else unspell(spelling)
    tokens |= dict.fromkeys(reserved)
    if gaps := set(range(len(tokens))) - tokens.keys():
        raise ValueError(f"vocab.json: there is a gap at id {min(gaps)}; ids must run from 0 without one.")
    for byte in range(256):
        if tokens.get(byte if is_own_format else vocab.get(ALPHABET[byte], -1)) != bytes([byte]):
            raise ValueError(f"vocab.json: byte {byte:#04x} is missing, so text could be lost; restore the file.")
    return [tokens[i] for i in range(len(tokens))]


def _read_merges(lines: Sequence[str], tokens: Tokens, vocab: Mapping[str, int] | None) -> list[Merge]:
    """`vocab` is given for GPT-2's format, in which a line has two spellings and may start with `#`."""
    merges: list[Merge] = []
    counts = {}
    for number, line in enumerate(lines, 1):
        if vocab is None and (found := re.fullmatch(r"#\s*merge_count:\s*([0-9]{1,18})", line)):
            counts[number] = int(found[1])
        if not line or (line[0] == "#" and (vocab is None or (not merges and line.startswith("#version")))):
            continue
        fields = line.split() if vocab is None else [*line.split(" "), line.replace(" ", "")]
        if len(fields) != 3 or not (vocab or re.fullmatch("[0-9]{3,27}", "".join(fields))):
            raise ValueError(f"merges.txt line {number}: not {'two tokens' if vocab else 'three ids'}; is it cut off?")
        ids = [vocab.get(each, len(tokens)) if vocab else int(each) for each in fields]
        data = [(tokens[i] if i < len(tokens) else None) or b"" for i in ids]
        if b"" in data:
            name = repr(fields[data.index(b"")][:40]) if vocab else f"id {ids[data.index(b'')]}"
            raise ValueError(f"merges.txt line {number}: {name} is a control token or is not in the vocabulary.")
        if data[0] + data[1] != data[2]:
            raise ValueError(f"merges.txt line {number}: token {ids[2]} is not tokens {ids[0]} and {ids[1]} joined.")
        merges.append((ids[0], ids[1], ids[2]))
    for number, count in counts.items():
        if count != len(merges):
            raise ValueError(f"merges.txt line {number}: merge_count is {count}, not {len(merges)}; it may be cut off.")
    built = {result for _, _, result in merges}
    unbuilt = [token for i, token in enumerate(tokens) if token and len(token) > 1 and i not in built]
    if unbuilt and not counts:  # If merge_count is right, the file is whole, and may have such tokens.
        cause = f"the file ends, and no merge builds {unbuilt[0][:40]!r}; it is cut off, or that is a control token"
        raise ValueError(f"merges.txt line {len(lines)}: {cause}.")
    return merges


def _pieces(text: str) -> Iterator[bytes]:
    """A piece is a run of white space, and at most MAX_RUN_BYTES of the other characters after it."""
    for spaces, run in _PIECE.findall(text):
        head, data, start = spaces.encode(), run.encode(), 0
        while len(data) - start > MAX_RUN_BYTES:
            end = start + MAX_RUN_BYTES
            while data[end] & 0xC0 == 0x80:  # inside a character
                end -= 1
            yield head + data[start:end]
            head, start = b"", end
        yield head + data[start:]


class PieceCache:
    """A piece cache in Python, with the same methods as the engine's. It is emptied when it is full."""

    def __init__(self) -> None:
        self.reset_cache(1 << 16)

    def reset_cache(self, capacity: int) -> None:
        self.ids, self.capacity, self.hits, self.misses = dict[bytes, list[int]](), capacity, 0, 0

    def cache_info(self) -> dict[str, int]:
        payload = sum(len(piece) + 4 * len(ids) for piece, ids in self.ids.copy().items())
        counts = {"capacity": self.capacity, "entries": len(self.ids), "hits": self.hits, "misses": self.misses}
        return counts | {"payload_bytes": payload, "max_payload_bytes": self.capacity * 5 * MAX_RUN_BYTES}


class CurriculumCalls(BundleTokenizer):
    """The methods that both formats have."""

    auto_name = "tokenization_curriculum.CurriculumTokenizer"
    special_tokens: list[str]
    retired: dict[int, str]

    def convert_tokens_to_ids(self, tokens: Any) -> Any:
        """A token may also be given as its text. An unknown one has the id of EOS."""
        if tokens is None or not isinstance(tokens, str):
            return tokens and [self.convert_tokens_to_ids(str(token)) for token in tokens]
        if (found := super().convert_tokens_to_ids(tokens)) is not None and self.convert_ids_to_tokens(found) == tokens:
            return found
        data, text = self.token_data(False), tokens.encode("utf-8", "surrogatepass")
        return data.index(text) if text in data else self.get_added_vocab().get(self.eos_token, 0)

    def encode(self, text: Any, add_special_tokens: bool = True, *, num_threads: int = 0, **kwargs: object) -> Any:  # type: ignore[override]
        if isinstance(text, list | tuple) and not kwargs:
            return self.encode_batch(text, add_special_tokens, num_threads)
        return super().encode(text, add_special_tokens=add_special_tokens, **kwargs)

    def encode_batch(self, texts: Sequence[str], add_special_tokens: bool = True, num_threads: int = 0) -> Any:
        if isinstance(texts, str) or num_threads < 0:
            raise ValueError("texts must be a list of str, and num_threads a count, or 0 to let the engine choose.")
        rows = self.derived.accelerator and self.derived.accelerator.encode_lists(
            self, texts, add_special_tokens, num_threads
        )
        return {"input_ids": rows or [self.encode(text, add_special_tokens, verbose=False) for text in texts]}

    def decode(self, ids: object = None, skip_special_tokens: bool = True, *_: object, **kwargs: object) -> Any:  # type: ignore[override]
        return super().decode(kwargs.get("token_ids", ids), skip_special_tokens)

    def decode_single(self, ids: object, skip_special_tokens: bool = True) -> str:
        return self._decode_row(ids, skip_special_tokens)

    def token_data(self, skip_special_tokens: bool) -> list[bytes]:
        """A retired id decodes as its control token."""
        data = super().token_data(skip_special_tokens)
        for i, name in self.retired.items():
            data[i] = data[self.control_ids[name]]
        return data

    def convert_ids_to_tokens(self, ids: Any, skip_special_tokens: bool = False) -> Any:
        if isinstance(ids, int):
            return self.retired.get(ids) or super().convert_ids_to_tokens(ids)
        current = [self.control_ids[self.retired[i]] if i in self.retired else i for i in checked_ids(ids)]
        return super().convert_ids_to_tokens(current, skip_special_tokens)

    def _piece_cache(self) -> Any:
        native = self.derived.accelerator and self.derived.accelerator.native_encoder(self)
        return native or self.derived.setdefault("pieces", PieceCache())

    def set_cache_capacity(self, capacity: int) -> None:
        """Empties the piece cache and bounds its entries over all threads; 0 turns it off. Saves do not keep it."""
        if isinstance(capacity, bool) or not 0 <= operator.index(capacity) < 1 << 48:
            raise ValueError(f"capacity is {capacity!r}; give a number of entries, or 0 for no cache.")
        self._piece_cache().reset_cache(operator.index(capacity))

    def clear_cache(self) -> None:
        self.set_cache_capacity(self.cache_info()["capacity"])

    def cache_info(self) -> dict[str, int]:
        return self._piece_cache().cache_info()


class Gpt2FormatTokenizer(CurriculumCalls, FastBundleTokenizer):
    """What a `CurriculumTokenizer` becomes for GPT-2's format, whose ids the `tokenizers` library gives exactly."""

    @staticmethod
    def backend_of(spellings: list[str], merges: list[Merge], config: Mapping[str, Any]) -> Tokenizer:
        """The two files do not say how a text is split. The config may, and by default it is GPT-2's way."""
        bytes_only = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False, "use_regex": False}
        split = {"type": "Split", "pattern": {"Regex": _GPT2_PATTERN}, "behavior": "Isolated", "invert": False}
        splitting: object = {"type": "Sequence", "pretokenizers": [split, bytes_only]}
        if config.get("add_prefix_space"):
            splitting = bytes_only | {"add_prefix_space": True, "trim_offsets": True, "use_regex": True}
        pairs = [(spellings[left], spellings[right]) for left, right, _ in merges]
        saved = json.loads(Path(config["tokenizer_file"]).read_bytes()) if config.get("tokenizer_file") else {}
        description = {
            "model": {"type": "BPE", "vocab": {name: i for i, name in enumerate(spellings)}, "merges": pairs},
            "normalizer": {"type": config["bundle_normal_form"]} if config.get("bundle_normal_form") else None,
            "pre_tokenizer": config.get("bundle_pre_tokenizer") or splitting,
            "post_processor": saved.get("post_processor"),
            "decoder": bytes_only,
        }
        return Tokenizer.from_str(json.dumps(description))


class CurriculumTokenizer(CurriculumCalls, PythonBundleTokenizer):
    """`config` has the keys of `tokenizer_config.json`. Encoding appends EOS."""

    vocab_files_names = {"vocab_file": "vocab.json", "merges_file": "merges.txt"}

    def __init__(self, vocab_file: FilePath, merges_file: FilePath, **config: Any) -> None:
        if not (vocab_file and merges_file):
            raise ValueError(f"there is no {'merges.txt' if vocab_file else 'vocab.json'}; the two files go together.")
        files = {"vocab.json": Path(vocab_file).read_bytes(), "merges.txt": Path(merges_file).read_bytes()}
        try:
            vocab = json.loads(files["vocab.json"])
        except json.JSONDecodeError as error:
            raise ValueError(f"{vocab_file} line {error.lineno}: not valid JSON ({error.msg}).") from error
        lines = [line.strip() for line in re.split("\r\n|\r|\n", files["merges.txt"].decode("utf-8-sig", "replace"))]
        if (first := next(filter(None, lines), "")).startswith("#version: curriculum") and first != HEADER:
            raise ValueError(f"merges.txt line {lines.index(first) + 1}: the format is newer than this code.")
        is_own_format = first == HEADER or 0 in (vocab.get("<0x00>"), vocab.get("\0"))
        # A config that transformers wrote has no `special_tokens`, and marks them among its added tokens.
        saved = list(map(added_token, (config.get("added_tokens_decoder") or {}).values()))
        marked = [token.content for token in saved if token.special and token.content in vocab]
        names = config.setdefault("special_tokens", marked or [_END_OF_TEXT])
        control_ids, reserved = _reserved_ids(vocab, config)
        tokens = _read_tokens(files["vocab.json"], vocab, reserved, is_own_format)
        merges = _read_merges(lines, tokens, None if is_own_format else vocab)
        if config.get("vocab_size") not in (None, len(tokens)):
            raise ValueError(f"{_CONFIG}: vocab_size is {config['vocab_size']!r}, but there are {len(tokens)} ids.")
        end = _END_OF_TEXT if _END_OF_TEXT in names else None
        config = {"eos_token": end, "pad_token": end, "add_bos_token": False, "add_eos_token": True, **config}
        for role in ROLES:
            if config.get(role) and (name := str(added_token(config[role]))) not in [*names, *map(str, saved)]:
                raise ValueError(f"{_CONFIG}: {role} {name!r} is not in special_tokens.")
        self.special_tokens = list(names)
        self.retired = {i: name for i, name in reserved.items() if control_ids[name] != i}
        spelled = {i: name for name, i in vocab.items()} | reserved | {i: f"<retired {i}>" for i in self.retired}
        spellings = [spelled[i] for i in range(len(tokens))]
        if is_own_format:
            if asked := [key for key in config if re.fullmatch("add_prefix_space|bundle_.*", key) and config[key]]:
                raise ValueError(f"{_CONFIG}: the curriculum format has no {asked[0]}; take that key out.")
            self.tokens, self.merges = tokens, merges
            super().__init__(spellings, [token or b"" for token in tokens], files, control_ids, config)
        else:
            config["tokenizer_object"] = Gpt2FormatTokenizer.backend_of(spellings, merges, config)
            self.__class__ = Gpt2FormatTokenizer
            Gpt2FormatTokenizer.__init__(self, files, control_ids, config)

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: FilePath, *args: object, **kwargs: Any) -> Any:
        """transformers would stop at a BOM in the config, so a folder that is no bundle is read here."""
        folder = Path(pretrained_model_name_or_path, kwargs.get("subfolder") or "")
        config = json.loads((folder / _CONFIG).read_bytes()) if (folder / _CONFIG).is_file() else {}
        if not (folder / "vocab.json").is_file() or "auto_map" in config:
            return super().from_pretrained(pretrained_model_name_or_path, *args, **kwargs)
        return cls(folder / "vocab.json", folder / "merges.txt", **config | kwargs)

    def _merge(self, piece: bytes) -> list[int]:
        """With one character for each id, `str.replace` applies a merge as the format says: once, left to right."""
        if "lines" not in self.derived:
            lines: dict[tuple[str, str], list[int]] = {}
            for line, (left, right, _) in enumerate(self.merges):
                lines.setdefault((chr(left), chr(right)), []).append(line)
            self.derived["lines"] = lines
        ids, done, lines = piece.decode("latin-1"), -1, self.derived["lines"]
        while ahead := [found for pair in set(pairwise(ids)) if (found := lines.get(pair)) and found[-1] > done]:
            done = min(found[bisect_right(found, done)] for found in ahead)
            left, right, result = self.merges[done]
            ids = ids.replace(chr(left) + chr(right), chr(result))
        return list(map(ord, ids))

    def encode_part(self, text: CutText, index: int) -> list[int]:
        cache, ids = self.derived.setdefault("pieces", PieceCache()), []
        for piece in _pieces(text[text.parts[index].start : text.parts[index].end]):
            if (found := cache.ids.get(piece)) is not None:
                cache.hits += 1
            else:
                cache.misses, found = cache.misses + 1, self._merge(piece)
                if len(cache.ids) >= cache.capacity:
                    cache.ids.clear()
                if cache.capacity and len(piece) <= MAX_RUN_BYTES:
                    cache.ids[piece] = found
            ids += found
        return ids
