"""A tokenizer object as a source. Its own library writes it to files, which are then read like any others."""

import base64
import json
import pickle
from pathlib import Path
from typing import Any

import tiktoken
from sentencepiece import SentencePieceProcessor

from ..bundle.names import STOCK_FILE, TOKENIZER_CONFIG
from ..errors import BundleError
from ..files import write_json
from ..remote.bundle_chat import PYTHON_START, SPECIAL_TOKENS
from ..remote.bundle_files import write_files
from ..remote.tokenization_bpe import FORMAT_VERSION, RANKS_PATH, STATE_NAME
from .reference import attempt


def name_of(tokenizer: object) -> str:
    return f"the {type(tokenizer).__name__} object"


def _write_encoding(encoding: Any, folder: Path) -> Path:
    """tiktoken's manual names these attributes, for those who extend an encoding."""
    ranks, pattern, control_ids = encoding._mergeable_ranks, encoding._pat_str, encoding._special_tokens
    if control_ids.keys() >= set(SPECIAL_TOKENS[:PYTHON_START]):
        unregistered = tiktoken.Encoding("live", pat_str=pattern, mergeable_ranks=ranks, special_tokens=control_ids)
        return write_files(folder, {"tokenizer.pkl": pickle.dumps(unregistered, 4)})[0]
    state = {"format_version": FORMAT_VERSION, "kind": "ranks", "added_ids": control_ids, "pattern": pattern}
    state |= {"normal_form": None, "rank_count": len(ranks)}
    lines = b"".join(b"%s %d\n" % (base64.b64encode(token) or b"=", rank) for token, rank in ranks.items())
    write_files(folder, {STATE_NAME: json.dumps(state).encode(), RANKS_PATH: lines})
    return folder


def _write_processor(model: SentencePieceProcessor, folder: Path) -> Path:
    """A processor may have been made with `add_bos` or `add_eos`."""
    write_files(folder, {"tokenizer.model": model.serialized_model_proto()})
    frame = model.encode("", out_type=int, enable_sampling=False)
    markers = {"add_bos_token": model.bos_id() in frame, "add_eos_token": model.eos_id() in frame}
    write_json(folder / TOKENIZER_CONFIG, markers)
    return folder


def _write(tokenizer: Any, folder: Path) -> Path | None:
    if isinstance(tokenizer, tiktoken.Encoding):
        return _write_encoding(tokenizer, folder)
    if isinstance(tokenizer, SentencePieceProcessor):
        return _write_processor(tokenizer, folder)
    if hasattr(tokenizer, "save_pretrained") and hasattr(tokenizer, "get_vocab"):
        tokenizer.save_pretrained(str(folder))
        return folder
    if hasattr(tokenizer, "to_str"):
        return write_files(folder, {STOCK_FILE: tokenizer.to_str().encode()})[0]
    return None


def write(tokenizer: object, folder: Path) -> Path:
    """Gives the source to read."""
    written = attempt(_write, tokenizer, folder)
    if isinstance(written, str):
        raise BundleError(
            f"{name_of(tokenizer)}: it cannot be saved ({written}); give the files that it was made from."
        )
    if written is None:
        raise BundleError(
            f"{name_of(tokenizer)} is no source; give a path, or a tokenizer of tiktoken, tokenizers, sentencepiece or "
            "transformers."
        )
    return written
