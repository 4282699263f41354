"""nanochat: a `tokenizer.pkl`, a folder that holds one, or a bundle. The reference is tiktoken."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tiktoken

from ..bundle.model_classes import AUTO_MAP, MODEL_TYPE
from ..bundle.names import STOCK_FILE
from ..formats import rank_reference, settings
from ..formats.pickles import pickled_state
from ..formats.ranks import BPE_STATE_PATH, ENCODING_PATH, read_rank_folder
from ..formats.reference import Chat
from ..remote.bundle_chat import CHAT_TEMPLATE, SPECIAL_TOKENS, TURN_MARKERS
from ..remote.tokenization_nanochat import NanoChatTokenizer
from .chats.templates import end_of_reply
from .family import Family, Source
from .options import Options
from .trainers.ranks import NANOCHAT

PICKLES = ("tokenizer/tokenizer.pkl", "tokenizer.pkl")
FILES = ("tokenizer/ranks.tiktoken", *PICKLES)


def _read_vocabulary(path: Path) -> tuple[dict[bytes, int], str, dict[str, int]]:
    """The ranks, the pattern and the control ids, from a pickle or a bundle that our tokenizer has accepted."""
    if path.is_dir():
        state = json.loads((path / ENCODING_PATH).read_bytes())
        return rank_reference.read_ranks(path / FILES[0]), state["pattern"], state["control_ids"]
    pickled: dict[str, Any] = pickled_state(path.read_bytes(), path)
    return pickled["mergeable_ranks"], pickled["pat_str"], pickled["special_tokens"]


def _config(tokenizer: NanoChatTokenizer) -> dict[str, Any]:
    ids = tokenizer.control_ids
    stops = [
        *(ids.get(name) for name in ("<|assistant_end|>", "<|bos|>")),
        tokenizer.eos_token_id,
        end_of_reply(tokenizer),
    ]
    return {
        "auto_map": {"AutoConfig": AUTO_MAP["AutoConfig"]},
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": [i for i in dict.fromkeys(stops) if i is not None] or None,
        "model_type": MODEL_TYPE,
        "pad_token_id": tokenizer.pad_token_id,
        "vocab_size": len(tokenizer),
    }


def _of_bundle(folder: Path) -> NanoChatTokenizer:
    rank_reference.check_stock_file(folder, read_rank_folder(folder / "tokenizer"), None)
    stock_file = folder / STOCK_FILE if (folder / STOCK_FILE).is_file() else None
    files: dict[str, Any] = {"ranks_file": folder / FILES[0], "encoding_file": folder / ENCODING_PATH}
    return NanoChatTokenizer(stock_file, **files, **settings.of_bundle(folder))


def _read(path: Path, options: Options) -> Source:
    if path.is_dir() and not (path / FILES[0]).is_file():
        path = next(path / name for name in FILES if (path / name).is_file())  # Configs beside a pickle are not ours.
    tokenizer = _of_bundle(path) if path.is_dir() else NanoChatTokenizer(path)
    vocabulary = _read_vocabulary(path)
    reference = rank_reference.reference_of(*vocabulary, nfc=False)
    control_ids = reference.control_ids
    has_turns = control_ids.keys() >= set(TURN_MARKERS)
    # A bundle's owner may set another template.
    has_chats = has_turns and str(tokenizer.chat_template).strip() == CHAT_TEMPLATE.strip()
    encoding = functools.cache(lambda: rank_reference.encoding_of(*vocabulary))
    reference = dataclasses.replace(
        reference,
        frame=([control_ids[name] for name in ("<|bos|>", "<|endoftext|>") if name in control_ids][:1], []),
        chat=(lambda chat: render_chat(encoding(), chat)) if has_chats else None,
    )
    notes, remarks = [], []
    if lacking := [name for name in SPECIAL_TOKENS if name not in control_ids]:
        outcome = "chats that need them are refused" if has_turns else "it has no chat format"
        notes.append(f"The vocabulary lacks {', '.join(lacking)}, so {outcome}.")
    if not tokenizer.is_fast:
        notes.append(rank_reference.NO_STOCK_FILE)
    if control_ids and not tokenizer.bos_token and options.bos is None:
        remarks.append(
            f"It has no BOS. If training began each text with {next(iter(control_ids))!r}, pass that as --bos."
        )
    config = functools.partial(_config, tokenizer)
    return Source(FAMILY, "nanochat byte-level BPE", tokenizer, reference, tuple(notes), config, remarks=tuple(remarks))


def render_chat(encoding: tiktoken.Encoding, chat: Chat) -> tuple[list[int], list[int]]:
    """The chat format's rules, step by step, for a well-formed conversation."""
    pairs: list[tuple[int, int]] = []

    def marker(name: str, trained: int) -> None:
        pairs.append((encoding.encode_single_token(f"<|{name}|>"), trained))

    def text(content: str, trained: int) -> None:
        pairs.extend((i, trained) for i in encoding.encode_ordinary(content))

    marker("bos", 0)
    system = ""
    for message in chat:
        content = message["content"]
        parts: list[Mapping[str, str]] = [{"text": content}] if isinstance(content, str) else content
        if message["role"] == "system":
            system = content + "\n\n"
            continue
        trained = int(message["role"] == "assistant")
        marker(f"{message['role']}_start", 0)
        for part in parts:
            if (kind := part.get("type", "text")) == "text":
                text(system + part["text"], trained)
                system = ""
            else:
                name, inner = ("python", 1) if kind == "python" else ("output", 0)
                marker(f"{name}_start", inner)
                text(part["text"], inner)
                marker(f"{name}_end", inner)
        marker(f"{message['role']}_end", trained)
    return [i for i, _ in pairs], [flag for _, flag in pairs]


def _witness(folder: Path, is_bundle: bool) -> Path | None:
    """A bundle inside a nanochat directory may be older than the pickle there."""
    return next((folder / name for name in PICKLES if is_bundle and (folder / name).is_file()), None)


FAMILY = Family(
    name="nanochat",
    auto_name=NanoChatTokenizer.auto_name,
    read=_read,
    files=FILES,
    document=("bos",),
    claims=lambda file: file.suffix in (".pkl", ".pickle"),
    claims_folder=lambda folder: any((folder / n).is_file() for n in FILES) and not (folder / BPE_STATE_PATH).is_file(),
    further_files=("tokenizer/encoding.json",),
    witness=_witness,
    trainer=NANOCHAT,
    has_engine=True,
    takes_checkpoints=True,
)
