"""nanochat: a `tokenizer.pkl`, a folder that holds one, or a bundle. The reference is tiktoken."""

import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tiktoken

from ..remote.bundle_bpe import spell
from ..remote.bundle_chat import CHAT_TEMPLATE, SPECIAL_TOKENS
from ..remote.tokenization_nanochat import NanoChatTokenizer
from .source import Chat, Reference, Source

WORD = None
AUTO_NAME = NanoChatTokenizer.auto_name
PICKLES = ("tokenizer/tokenizer.pkl", "tokenizer.pkl")
FILES = ("tokenizer/ranks.tiktoken", *PICKLES)


def claims(file: Path) -> bool:
    return file.suffix in (".pkl", ".pickle")


def has_own_template(tokenizer: Any) -> bool:
    return str(tokenizer.chat_template).strip() == CHAT_TEMPLATE.strip()


def read(path: Path) -> Source:
    if path.is_dir() and not (path / FILES[0]).is_file():
        path = next(path / name for name in FILES if (path / name).is_file())  # Configs beside a pickle are not ours.
    tokenizer = NanoChatTokenizer.from_pretrained(path)
    ranks, pattern, control_ids = tokenizer._vocabulary()
    encoding = tiktoken.Encoding("source", pat_str=pattern, mergeable_ranks=ranks, special_tokens=control_ids)
    lacking = [name for name in SPECIAL_TOKENS if name not in control_ids]
    reference = Reference(
        library="tiktoken",
        encode=encoding.encode_ordinary,
        decode=encoding.decode,
        tokens={rank: token for token, rank in ranks.items()},
        spellings={rank: spell(token) for token, rank in ranks.items()},
        control_ids=control_ids,
        frame=([control_ids[name] for name in ("<|bos|>", "<|endoftext|>") if name in control_ids][:1], []),
        chat=None if lacking else functools.partial(render_chat, encoding),
        rules=pattern,
    )
    notes = []
    if lacking:
        notes.append(f"The vocabulary lacks {', '.join(lacking)}, so chats that need them are refused.")
    if tokenizer._library_pattern is None:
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
    return Source("nanochat", "nanochat byte-level BPE", tokenizer, reference, tuple(notes), config)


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
