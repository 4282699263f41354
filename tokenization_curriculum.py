# SPDX-License-Identifier: MIT
"""Byte-level BPE from `vocab.json` and `merges.txt`: the curriculum format, learned in stages, and GPT-2's."""

import operator
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .bundle_bpe import BytePairCodec
from .bundle_config import ROLES
from .bundle_engine import Tokens, native_engine
from .bundle_files import read_bytes
from .bundle_markers import WHITE_SPACE
from .bundle_merge_codec import GPT2_SPLITTING, MergeCodec, with_prefix_space
from .bundle_merges import Merge, open_merges, read_merges
from .bundle_parts import Encoder, FilePath
from .bundle_portable import PieceEncoder
from .bundle_table import TokenTable
from .bundle_tokenizer import BundleTokenizer
from .bundle_vocab import Vocab, VocabFile

if TYPE_CHECKING:  # transformers 4 copies only the files that this one names.
    from .bundle_arguments import Request  # noqa: F401
    from .bundle_calls import Call  # noqa: F401
    from .bundle_codec import ByteCodec  # noqa: F401
    from .bundle_jinja import Template  # noqa: F401
    from .bundle_library import stock_json  # noqa: F401
    from .bundle_offsets import Located  # noqa: F401
    from .bundle_private import TransformersHooks  # noqa: F401
    from .bundle_template import Renderer  # noqa: F401
    from .bundle_template_call import ChatCall  # noqa: F401
    from .bundle_template_ids import TemplateEncoder  # noqa: F401
    from .bundle_template_plans import TemplateChats  # noqa: F401
    from .bundle_tracing import Traced  # noqa: F401
    from .bundle_turns import Turns  # noqa: F401

MAX_RUN_BYTES = 256
SPLITTING_KEYS = ("add_prefix_space", "bundle_pre_tokenizer", "bundle_normal_form")
_END_OF_TEXT = "<|endoftext|>"
_OWN_PIECE = re.compile(f"(?=.)([{WHITE_SPACE}]*)([^{WHITE_SPACE}]*)", re.DOTALL)


def _own_pieces(text: str) -> Iterator[bytes]:
    """A run of white space and the run of other characters after it, of which a piece has at most MAX_RUN_BYTES."""
    for spaces, run in _OWN_PIECE.findall(text):
        head, data, start = spaces.encode(), run.encode(), 0
        while len(data) - start > MAX_RUN_BYTES:
            end = start + MAX_RUN_BYTES
            while data[end] & 0xC0 == 0x80:  # inside a character
                end -= 1
            yield head + data[start:end]
            head, start = b"", end
        yield head + data[start:]


def _merger_in_order(merges: Sequence[Merge]) -> Callable[[bytes], list[int]]:
    """With one character for each id, `str.replace` applies a merge just as the format says: once, left to right."""
    steps = [(chr(left) + chr(right), chr(result)) for left, right, result in merges]
    steps_of_pair: dict[str, list[int]] = {}
    for step, (pair, _) in enumerate(steps):
        steps_of_pair.setdefault(pair, []).append(step)

    def merge(piece: bytes) -> list[int]:
        ids, last_step = piece.decode("latin-1"), -1
        while True:
            pairs = set(map(operator.add, ids, ids[1:]))
            due = [
                pair_steps[bisect_right(pair_steps, last_step)]
                for pair_steps in map(steps_of_pair.get, pairs)
                if pair_steps and pair_steps[-1] > last_step
            ]
            if not due:
                return list(map(ord, ids))
            last_step = min(due)
            ids = ids.replace(*steps[last_step])

    return merge


class CurriculumCodec(BytePairCodec):
    """`merges` has a row of left, right and result ids for each merge. `files` are saved just as they were read."""

    def __init__(self, tokens: Tokens, merges: np.ndarray, files: Mapping[str, bytes]) -> None:
        super().__init__(None)
        self.tokens, self.merges, self._files = tokens, merges, files

    def new_encoder(self) -> Encoder:
        if engine := native_engine("curriculum"):
            return engine.Encoder(self.tokens, self.merges, "order", "curriculum")
        return PieceEncoder(_own_pieces, _merger_in_order(self.merges.tolist()))

    def files(self) -> dict[str, bytes]:
        return dict(self._files)


def _codec_of(
    vocab: Vocab, merges: np.ndarray, files: Mapping[str, bytes], config: Mapping[str, Any]
) -> CurriculumCodec | MergeCodec:
    """The two files do not say how a text is split. For GPT-2's format the config may."""
    if vocab.is_own_format:
        if asked := [key for key in SPLITTING_KEYS if config.get(key)]:
            raise ValueError(f"tokenizer_config.json: the curriculum format has no {asked[0]}; take that key out.")
        return CurriculumCodec(vocab.tokens, merges, files)
    splitting = with_prefix_space(config.get("bundle_pre_tokenizer") or GPT2_SPLITTING, config.get("add_prefix_space"))
    return MergeCodec(
        vocab.spellings, vocab.tokens, merges, splitting, files, normal_form=config.get("bundle_normal_form")
    )


def _content(token: object) -> object:
    """A config gives a token by its name, or as a dict of its fields."""
    return token.get("content") if isinstance(token, dict) else str(token)


def _check_roles(config: Mapping[str, object], known: Sequence[object]) -> None:
    for role in ROLES:
        if config.get(role) is not None and _content(config[role]) not in known:
            raise ValueError(f"tokenizer_config.json: {role} {_content(config[role])!r} is not in special_tokens.")


class CurriculumTokenizer(BundleTokenizer):
    """`config` has the keys of `tokenizer_config.json`. Encoding appends EOS."""

    auto_name = "tokenization_curriculum.CurriculumTokenizer"
    vocab_files_names = {"vocab_file": "vocab.json", "merges_file": "merges.txt"}
    codec: CurriculumCodec | MergeCodec

    def __init__(self, vocab_file: FilePath, merges_file: FilePath, **config: Any) -> None:
        files = {"vocab.json": read_bytes(vocab_file), "merges.txt": read_bytes(merges_file)}
        entries = VocabFile(files["vocab.json"], vocab_file)
        lines = open_merges(files["merges.txt"], merges_file)
        saved_tokens = list((config.get("added_tokens_decoder") or {}).values())
        # A config that transformers wrote has no `special_tokens`, and marks them among its added tokens.
        marked = [_content(token) for token in saved_tokens if isinstance(token, dict) and token.get("special")]
        if in_vocab := [name for name in marked if name in entries.ids]:
            config.setdefault("special_tokens", in_vocab)

        vocab = entries.read(config, has_own_header=lines.has_own_header)
        codec = _codec_of(vocab, read_merges(lines, vocab, native_engine("gpt2")), files, config)
        data = [token or name.encode() for token, name in zip(vocab.tokens, vocab.spellings, strict=True)]
        names = list(vocab.control_ids)
        end = _END_OF_TEXT if _END_OF_TEXT in names else None
        config = {"eos_token": end, "pad_token": end, "special_tokens": names, "add_eos_token": True, **config}
        _check_roles(config, [*names, *map(_content, saved_tokens)])
        table = TokenTable(vocab.spellings, data, vocab.control_ids)
        table.normal_form = codec.normal_form
        super().__init__(table, codec, None, config)
        self.special_tokens = names.copy()

    def _unknown_id(self, token: str) -> int:
        """A token may also be given as its text."""
        fallback: int = self.eos_token_id or 0
        return self.codec.ids_by_bytes.get(token.encode("utf-8", "surrogatepass"), fallback)

    def encode(  # type: ignore[override]
        self, text: object, add_special_tokens: bool = True, *, num_threads: int = 0, **kwargs: object
    ) -> Any:
        if isinstance(text, list | tuple) and not kwargs:
            return self.encode_batch(text, add_special_tokens, num_threads)
        return super().encode(text, add_special_tokens=add_special_tokens, **kwargs)

    def encode_batch(
        self, texts: Sequence[str], add_special_tokens: bool = True, num_threads: int = 0
    ) -> dict[str, list[list[int]]]:
        call = self.plain_call(add_special_tokens)
        return {"input_ids": call.batch_rows(texts, num_threads).lists(call.prefix, call.suffix)}

    def decode(self, ids: object = None, skip_special_tokens: bool = True, *_: object, **kwargs: object) -> Any:  # type: ignore[override]
        return super().decode(kwargs.get("token_ids", ids), skip_special_tokens)

    def decode_single(self, ids: Iterable[object], skip_special_tokens: bool = True) -> str:
        return self._decoder(skip_special_tokens).decode(ids.tolist() if hasattr(ids, "tolist") else list(ids))

    def set_cache_capacity(self, capacity: int) -> None:
        """Empties the piece cache and bounds its entries over all threads; 0 turns it off. Saves do not keep it."""
        if isinstance(capacity, bool) or not 0 <= operator.index(capacity) < 1 << 48:
            raise ValueError(f"capacity is {capacity!r}; give a number of entries, or 0 for no cache.")
        self.codec.encoder.reset_cache(operator.index(capacity))

    def clear_cache(self) -> None:
        self.codec.encoder.reset_cache(self.cache_info()["capacity"])

    def cache_info(self) -> dict[str, int]:
        return self.codec.encoder.cache_info()
