"""A byte-level BPE as a `tokenizer.json` describes it."""

import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer

from ..errors import BundleError
from .basics import ALPHABET, Added
from .patterns import GPT2_PATTERN, patterns_of, steps_of
from .reference import Reference, byte_alphabet, decoder_of

Description = dict[str, Any]


def is_byte_level(description: Description) -> bool:
    return [step["type"] for step in steps_of(description.get("pre_tokenizer"))].count("ByteLevel") == 1


def has_prefix_space(pre_tokenizer: Mapping[str, Any] | None) -> bool:
    return any(step.get("add_prefix_space") for step in steps_of(pre_tokenizer))


def is_plain_gpt2(description: Description) -> bool:
    pre_tokenizer, normalizer = description["pre_tokenizer"], description.get("normalizer")
    if pre_tokenizer["type"] == "ByteLevel":
        pre_tokenizer = pre_tokenizer | {"add_prefix_space": False}
    return patterns_of(pre_tokenizer) == [GPT2_PATTERN] and not (normalizer and normalizer.get("normalizers", True))


def missing_bytes_note(library: Tokenizer) -> Iterator[str]:
    """`tokenizers` drops from a text the bytes that a byte-level BPE lacks."""
    model = library.model
    if type(model).__name__ != "BPE" or model.unk_token or "ByteLevel" not in repr(library.pre_tokenizer):
        return
    if missing := [byte for byte, char in enumerate(ALPHABET) if model.token_to_id(char) is None]:
        listed = " ".join(f"{byte:02X}" for byte in missing[:32]) + (" ..." if len(missing) > 32 else "")
        yield f"The vocabulary lacks {len(missing)} bytes ({listed}). As in training, they are dropped from text."


def pairs_of(description: Description) -> list[tuple[str, ...]]:
    """The merges in order. If a pair is listed twice, the library uses the later one."""
    pairs = [tuple(pair.split(" ") if isinstance(pair, str) else pair) for pair in description["model"]["merges"]]
    return list(dict.fromkeys(reversed(pairs)))[::-1]


def refuse_cut_off(description: Description, added: Mapping[int, Added], path: Path) -> None:
    """`merges.txt` has no end mark. A token that is two others joined, and that no merge builds, shows a cut."""
    vocab = description["model"]["vocab"]
    built = {"".join(pair) for pair in pairs_of(description)} | {token.content for token in added.values()}
    for name in (name for name in vocab if name not in built):
        if any(name[:cut] in vocab and name[cut:] in vocab for cut in range(1, min(len(name), 256))):
            raise BundleError(
                f"no merge builds {name[:40]!r}, so it is cut off", "copy it again from its source.", place=path
            )


def reference_of(description: Description, added: Mapping[int, Added]) -> Reference:
    """`tokenizers` gets the added tokens' ids in its model, since it would close any gap between them."""
    model, pairs = description["model"], pairs_of(description)
    stages = {stage: description.get(stage) for stage in ("normalizer", "pre_tokenizer")}
    whole_pieces = bool(model.get("ignore_merges"))
    vocab = model["vocab"] | {token.content: i for i, token in added.items()}
    bare = {"type": "BPE", "vocab": vocab, "merges": pairs, "ignore_merges": whole_pieces}
    library = Tokenizer.from_str(json.dumps({"version": "1.0", "added_tokens": [], **stages, "model": bare}))
    library.add_tokens([AddedToken(**token._asdict()) for token in added.values()])
    library.encode_special_tokens = True

    byte_of = {ord(char): byte for byte, char in byte_alphabet().items()}
    data = {i: name.encode() if i in added else name.translate(byte_of).encode("latin-1") for name, i in vocab.items()}
    control_ids = {token.content: i for i, token in sorted(added.items()) if token.special}
    spellings = dict(sorted((i, name) for name, i in vocab.items() if name not in control_ids))
    patterns = patterns_of(description["pre_tokenizer"]) or ()
    return Reference(
        library="tokenizers",
        encode=lambda text: library.encode(text).ids,
        decode=decoder_of(data),
        tokens={i: data[i] for i in spellings},
        spellings=spellings,
        control_ids=control_ids,
        rules=[pairs, json.dumps(stages, sort_keys=True), whole_pieces],
        added=added,
        finds_added=True,
        pattern=patterns[0] if len(patterns) == 1 else None,
        normal_form=(stages["normalizer"] or {}).get("type"),
        original=library,
    )
