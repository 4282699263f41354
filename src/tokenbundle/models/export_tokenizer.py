"""A bundle's tokenizer as the two files that nanochat keeps: `tokenizer.pkl` and `token_bytes.pt`."""

import pickle
from pathlib import Path
from typing import Any

import tiktoken
import torch

from ..errors import BundleError
from ..files import read_json
from ..formats.basics import ALPHABET
from ..formats.ranks import RankVocabulary, read_rank_folder
from .network import name_list


def read_encoding(bundle: Path) -> tuple[tiktoken.Encoding, list[str]]:
    """The bundle's vocabulary with any tokens that were added to it, and notes on those."""
    stock, config = (_optional_json(bundle / name) for name in ("tokenizer.json", "tokenizer_config.json"))
    try:
        added = {entry["content"]: int(key) for key, entry in config.get("added_tokens_decoder", {}).items()}
        added |= {entry["content"]: int(entry["id"]) for entry in stock.get("added_tokens", [])}
        vocabulary = _read_ranks(bundle / "tokenizer") if (bundle / "tokenizer").is_dir() else _from_stock(stock, added)
    except (AttributeError, LookupError, TypeError, ValueError) as error:
        raise BundleError(
            "has no nanochat tokenizer, or a damaged one",
            "load the tokenizer of the original bundle and save it here with save_pretrained.",
            place=bundle,
        ) from error
    taken = {*vocabulary.ranks.values(), *vocabulary.control_ids.values()}
    added = {text: token_id for text, token_id in added.items() if token_id not in taken}
    encoding = tiktoken.Encoding(
        "rustbpe",
        pat_str=vocabulary.pattern,
        mergeable_ranks=vocabulary.ranks,
        special_tokens=vocabulary.control_ids | added,
    )
    note = f"Added tokens are now control tokens, which nanochat does not look for in text: {name_list(added)}."
    return encoding, [note] if added else []


def write_encoding(encoding: tiktoken.Encoding, folder: Path) -> None:
    folder.mkdir()
    (folder / "tokenizer.pkl").write_bytes(pickle.dumps(encoding, protocol=4))
    lengths = [0] * encoding.n_vocab
    for token in encoding.token_byte_values():
        lengths[encoding.encode_single_token(token)] = len(token)
    torch.save(torch.tensor(lengths, dtype=torch.int32), folder / "token_bytes.pt")


def _optional_json(path: Path) -> dict[str, Any]:
    return read_json(path) if path.exists() else {}


def _read_ranks(folder: Path) -> RankVocabulary:
    try:
        return read_rank_folder(folder)
    except OSError as error:
        raise BundleError(f"{error.strerror}", "copy it from the original bundle.", place=error.filename) from error
    except ValueError as error:
        raise BundleError(str(error)) from error


def _from_stock(stock: dict[str, Any], added: dict[str, int]) -> RankVocabulary:
    """A tokenizer that was loaded without trust saves only `tokenizer.json`, which has the same ranks."""
    if "<|bos|>" not in added:
        raise LookupError("<|bos|>")
    vocab = stock["model"]["vocab"]
    ranks = {bytes(map(ALPHABET.index, spelling)): vocab[spelling] for spelling in vocab if spelling not in added}
    return RankVocabulary(ranks, stock["pre_tokenizer"]["pretokenizers"][0]["pattern"]["Regex"], added)
