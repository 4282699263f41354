"""A byte-level BPE as a `tokenizer.json` describes it: whether our codec can take it, and its reference."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenizers import AddedToken, Tokenizer

from ..errors import BundleError
from ..remote.bundle_bpe import GPT2_PATTERN
from ..remote.bundle_library import ALPHABET
from ..remote.bundle_merge_codec import patterns_of, steps_of, with_prefix_space
from ..remote.bundle_parts import Added
from ..remote.tokenization_bpe import NORMAL_FORMS
from .reference import Reference, byte_alphabet, decoder_of
from .saved import Saved
from .settings import NotExpressible

Description = dict[str, Any]
_SPLITS = ("ByteLevel", "Split", "Digits", "Punctuation")


def _flat(stage: Mapping[str, Any] | None, key: str) -> list[Mapping[str, Any]]:
    if stage and stage["type"] == "Sequence":
        return [step for inner in stage[key] for step in _flat(inner, key)]
    return [stage] if stage else []


def _is_byte_level(description: Description) -> bool:
    kinds = [step["type"] for step in _flat(description.get("pre_tokenizer"), "pretokenizers")]
    return kinds.count("ByteLevel") == 1


def has_prefix_space(pre_tokenizer: Mapping[str, Any]) -> bool:
    return any(step.get("add_prefix_space") for step in steps_of(pre_tokenizer))


def is_plain_gpt2(description: Description) -> bool:
    pre_tokenizer = description["pre_tokenizer"]
    if pre_tokenizer["type"] == "ByteLevel":
        pre_tokenizer = pre_tokenizer | {"add_prefix_space": False}
    return patterns_of(pre_tokenizer) == [GPT2_PATTERN] and not _flat(description.get("normalizer"), "normalizers")


def description_of(saved: Saved) -> Description:
    """What transformers has built, with a single normal form. Raises NotExpressible with the cause.

    Some classes of transformers 5 put GPT-2's splitting, or SentencePiece's, in the place of whatever the file has. The
    model was trained with the file's, so there the file decides.
    """
    built, own = saved.description, saved.in_file
    if own and _is_byte_level(own) and not (_is_byte_level(built) and is_plain_gpt2(own)):
        own = json.loads(Tokenizer.from_str(json.dumps(own)).to_str())  # An older file leaves fields out.
        if not _is_byte_level(built) or is_plain_gpt2(built):
            wants_space = _is_byte_level(built) and has_prefix_space(built["pre_tokenizer"])
            built = built | {stage: own[stage] for stage in ("normalizer", "pre_tokenizer", "model", "decoder")}
            if wants_space and is_plain_gpt2(built):
                built["pre_tokenizer"] = with_prefix_space(built["pre_tokenizer"], True)
    model = built["model"]
    if model["type"] != "BPE" or not _is_byte_level(built):
        raise NotExpressible("its BPE is not byte-level" if model["type"] == "BPE" else f"its model is {model['type']}")
    if others := [step["type"] for step in steps_of(built["pre_tokenizer"]) if step["type"] not in _SPLITS]:
        raise NotExpressible(f"it has the pre-tokenizer {others[0]}")
    forms = [step["type"] for step in _flat(built["normalizer"], "normalizers")]
    if len(forms) > 1 or (forms and forms[0] not in NORMAL_FORMS):
        raise NotExpressible(f"it normalises with {' and '.join(forms)}")
    if {step["type"] for step in _flat(built["decoder"], "decoders")} - {"ByteLevel"}:
        raise NotExpressible("its decoder is not the byte-level one")
    if model["continuing_subword_prefix"] or model["end_of_word_suffix"]:
        raise NotExpressible("its tokens mark where a word goes on or ends")
    if (model["unk_token"] or model["byte_fallback"]) and not model["vocab"].keys() >= set(ALPHABET):
        raise NotExpressible("it has an unknown token for the bytes that it lacks")
    added, alphabet = {token.content for token in saved.added.values()}, set(ALPHABET)
    if odd := [name for name in model["vocab"] if name not in added and not (name and alphabet.issuperset(name))]:
        raise NotExpressible(f"its token {odd[0][:40]!r} spells no bytes")
    return built | {"normalizer": {"type": forms[0]} if forms else None}


def pairs_of(description: Description) -> list[tuple[str, ...]]:
    """Of a repeated pair the library takes the last."""
    pairs = [tuple(pair.split(" ") if isinstance(pair, str) else pair) for pair in description["model"]["merges"]]
    return list(dict.fromkeys(reversed(pairs)))[::-1]


def refuse_cut_off(description: Description, added: Mapping[int, Added], path: Path) -> None:
    """`merges.txt` has no end mark. A token that is two others joined, and that no merge builds, shows a cut."""
    vocab = description["model"]["vocab"]
    built = {"".join(pair) for pair in pairs_of(description)} | {token.content for token in added.values()}
    for name in (name for name in vocab if name not in built):
        if any(name[:cut] in vocab and name[cut:] in vocab for cut in range(1, min(len(name), 256))):
            raise BundleError(
                f"{path}: no merge builds {name[:40]!r}, so it is cut off; copy it again from its source."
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
