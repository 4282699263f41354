"""nanochat: a `tokenizer.pkl`, a folder that holds one, or a bundle. The reference is tiktoken."""

import codecs
import functools
import json
import os
import tempfile
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tiktoken
from tiktoken.load import load_tiktoken_bpe

from ..remote.bundle_chat import CHAT_TEMPLATE, SPECIAL_TOKENS
from ..remote.bundle_pickle import pickled_state
from ..remote.tokenization_nanochat import NanoChatTokenizer
from .family import Family, Source
from .nanochat_training import TRAINER
from .reference import Chat, Reference, byte_alphabet

PICKLES = ("tokenizer/tokenizer.pkl", "tokenizer.pkl")
FILES = ("tokenizer/ranks.tiktoken", *PICKLES)

_CACHE_VARIABLE = "TIKTOKEN_CACHE_DIR"
_CACHE_VARIABLE_LOCK = threading.Lock()


def _load_uncached(path: Path) -> dict[bytes, int]:
    """tiktoken keeps a copy even of a local file, and trusts it from then on, unless this variable is empty."""
    with _CACHE_VARIABLE_LOCK:
        before = os.environ.get(_CACHE_VARIABLE)
        os.environ[_CACHE_VARIABLE] = ""
        try:
            return load_tiktoken_bpe(str(path))
        finally:
            if before is None:
                del os.environ[_CACHE_VARIABLE]
            else:
                os.environ[_CACHE_VARIABLE] = before


def _read_ranks(path: Path) -> dict[bytes, int]:
    """tiktoken's loader gets a copy without what editors add and it would refuse: a BOM, and lines of spaces."""
    lines = path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines()
    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, path.name)
        copy.write_bytes(b"\n".join(map(bytes.strip, lines)))
        return _load_uncached(copy)


def _read_vocabulary(path: Path) -> tuple[dict[bytes, int], str, dict[str, int]]:
    """The ranks, the pattern and the control ids, from a pickle or a bundle that our tokenizer has accepted."""
    if path.is_dir():
        settings = json.loads((path / "tokenizer/encoding.json").read_bytes())
        ranks, pattern, control_ids = _read_ranks(path / FILES[0]), settings["pattern"], settings["control_ids"]
    else:
        state: dict[str, Any] = pickled_state(path.read_bytes(), path)
        ranks, pattern, control_ids = state["mergeable_ranks"], state["pat_str"], state["special_tokens"]
    return ranks, pattern, dict(sorted(control_ids.items(), key=lambda item: item[1]))


def _read(path: Path) -> Source:
    if path.is_dir() and not (path / FILES[0]).is_file():
        path = next(path / name for name in FILES if (path / name).is_file())  # Configs beside a pickle are not ours.
    tokenizer: NanoChatTokenizer = NanoChatTokenizer.from_pretrained(path)
    ranks, pattern, control_ids = _read_vocabulary(path)
    alphabet = byte_alphabet()
    encoding = tiktoken.Encoding("source", pat_str=pattern, mergeable_ranks=ranks, special_tokens=control_ids)
    tokens = dict(sorted((rank, token) for token, rank in ranks.items()))
    lacking = [name for name in SPECIAL_TOKENS if name not in control_ids]
    has_own_template = (
        str(tokenizer.chat_template).strip() == CHAT_TEMPLATE.strip()
    )  # A bundle's owner may set another.
    reference = Reference(
        library="tiktoken",
        encode=encoding.encode_ordinary,
        decode=encoding.decode,
        tokens=tokens,
        spellings={rank: token.decode("latin-1").translate(alphabet) for rank, token in tokens.items()},
        control_ids=control_ids,
        frame=([control_ids[name] for name in ("<|bos|>", "<|endoftext|>") if name in control_ids][:1], []),
        chat=functools.partial(render_chat, encoding) if has_own_template and not lacking else None,
        rules=pattern,
    )
    notes = []
    if lacking:
        notes.append(f"The vocabulary lacks {', '.join(lacking)}, so chats that need them are refused.")
    if tokenizer.codec.library_pattern is None:
        notes.append(
            "tokenizer.json is left out: the split pattern uses syntax that `tokenizers` may read differently. "
            "Readers need trust_remote_code=True and tiktoken."
        )
    config = {
        "auto_map": {"AutoConfig": "configuration_nanochat.NanoChatConfig"},
        "bos_token_id": tokenizer.bos_token_id,
        "eos_token_id": [control_ids[name] for name in ("<|assistant_end|>", "<|bos|>") if name in control_ids] or None,
        "model_type": "nanochat_gpt",
        "pad_token_id": tokenizer.pad_token_id,
        "vocab_size": len(tokenizer),
    }
    return Source(FAMILY, "nanochat byte-level BPE", tokenizer, reference, tuple(notes), config)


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
    further_files=("tokenizer/encoding.json",),
    witness=_witness,
    trainer=TRAINER,
    has_engine=True,
    takes_checkpoints=True,
)
