"""Any byte-level BPE: a rank file, Tekken, minbpe, a `tokenizer.json`, or a folder that transformers saved."""

import dataclasses
import json
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ..bundle.names import CONFIG, STOCK_FILE, TOKENIZER_CONFIG
from ..errors import BundleError
from ..remote.bundle_files import parse_json, read_bytes
from ..remote.bundle_merge_codec import MergeCodec
from ..remote.bundle_parts import Added
from ..remote.bundle_ranks import RankVocabulary, checked_ranks, parse_ranks
from ..remote.tokenization_bpe import RANKS_PATH, STATE_NAME, BytePairTokenizer, parts_of_merges, parts_of_ranks
from . import forms, merges, ranks, settings, stock, tekken_folder
from .family import Family, Source
from .options import Options
from .patterns import CHOICE, PATTERNS
from .rank_training import ANY_TOKENS
from .reference import Reference, frame_of
from .saved import Saved, read_saved
from .settings import NotExpressible


def _notes(tokenizer: BytePairTokenizer) -> Iterator[str]:
    codec = tokenizer.codec
    if codec.pre_tokenizer is None:
        yield ranks.NO_STOCK_FILE
    if isinstance(codec, MergeCodec) and (missing := codec.missing_bytes):
        listed = " ".join(f"{byte:02X}" for byte in missing[:32]) + (" ..." if len(missing) > 32 else "")
        yield f"The vocabulary lacks {len(missing)} bytes ({listed}). As in training, they are dropped from text."
    if not isinstance(codec, MergeCodec) and codec.normal_form:
        yield "Text is brought to NFC. Without remote code, marks that are newer than Unicode 9 are left alone."


def _source(tokenizer: BytePairTokenizer, reference: Reference, *remarks: str) -> Source:
    if any(frame := frame_of(tokenizer)):  # A file that adds nothing may have left that to the training code.
        reference = dataclasses.replace(reference, frame=reference.frame or frame)
    return Source(FAMILY, "byte-level BPE", tokenizer, reference, tuple(_notes(tokenizer)), remarks=remarks)


def _of_ranks(
    own: RankVocabulary, their_ranks: dict[bytes, int], config: Mapping[str, Any], options: Options, path: Path
) -> Source:
    """`their_ranks` are the same ranks, read for the reference."""
    added = settings.added_in(config)
    known = own.control_ids | {token.content: i for i, token in added.items()}
    ordinary = {name: own.ranks[name.encode()] for name in (*known, *options.special) if name.encode() in own.ranks}
    ids = known | options.special_ids(ordinary | known, own.ranks.values(), path)
    control_ids = {name: i for name, i in ids.items() if ordinary.get(name) != i}
    vocabulary = checked_ranks(own.ranks, own.pattern, control_ids, path, path)
    tokenizer = BytePairTokenizer(parts=parts_of_ranks(vocabulary, "NFC" if options.nfc else None, path), **config)
    reference = ranks.reference_of(their_ranks, own.pattern, control_ids, nfc=options.nfc)
    remarks = []
    if own.pattern == PATTERNS["qwen"] and not options.nfc:
        remarks.append("Qwen's own code brings text to NFC before it splits; if yours did, pass --nfc.")
    added = {i: Added(name) for name, i in control_ids.items()} | added
    return _source(tokenizer, dataclasses.replace(reference, added=added), *remarks)


def _of_merges(
    description: merges.Description, config: Mapping[str, Any], options: Options, path: Path
) -> tuple[BytePairTokenizer, Reference]:
    added, vocab = settings.added_in(config), description["model"]["vocab"]
    known = vocab | {token.content: i for i, token in added.items()}
    added |= {i: Added(name) for name, i in options.special_ids(known, (), path).items() if name not in known}
    config = {**config, "added_tokens_decoder": settings.as_decoder(added)}
    if merges.has_prefix_space(description["pre_tokenizer"]):
        config["add_prefix_space"] = True  # Without it, transformers 4 turns the file's own off.
    parts = parts_of_merges(description, {token.content: i for i, token in sorted(added.items())}, path)
    return BytePairTokenizer(parts=parts, **config), merges.reference_of(description, added)


def of_saved(saved: Saved, options: Options) -> Source:
    """What our codec cannot take goes to the stock family."""
    try:
        description = merges.description_of(saved)
    except NotExpressible as cause:
        return stock.of_saved(saved, options, cause=str(cause))
    if saved.in_file is None:
        merges.refuse_cut_off(description, saved.added, saved.place / "merges.txt")
    try:
        config = saved.config()
    except NotExpressible:
        return stock.of_saved(saved, options, cause="a call adds other tokens than a BOS and an EOS")
    tokenizer, reference = _of_merges(description, config, options, saved.place)
    if saved.place.is_dir() or any(saved.frame):
        reference = dataclasses.replace(reference, frame=saved.frame)
    return _source(tokenizer, reference, *saved.remarks, *saved.differences(tokenizer, STOCK_FILE), *saved.overruled())


def _read_bundle(folder: Path) -> Source:
    tokenizer = BytePairTokenizer.from_pretrained(folder)
    state = json.loads((folder / STATE_NAME).read_bytes())
    if state["kind"] == "ranks":
        their_ranks, nfc = ranks.read_ranks(folder / RANKS_PATH), state["normal_form"] == "NFC"
        return _source(tokenizer, ranks.reference_of(their_ranks, state["pattern"], state["added_ids"], nfc=nfc))
    description = json.loads((folder / STOCK_FILE).read_bytes())
    added = {i: token for i, token in settings.added_of(description).items() if token.content in state["added_ids"]}
    vocab = {name: i for name, i in description["model"]["vocab"].items() if i < tokenizer.vocab_size}
    description["model"]["vocab"] = vocab  # Tokens that were added later are no part of the vocabulary.
    return _source(tokenizer, merges.reference_of(description, added))


def _read_file(path: Path, config: Mapping[str, Any], options: Options) -> Source:
    form, data = forms.form_of(path), read_bytes(path)
    if form == "ranks":
        own = parse_ranks(data, path)
        if options.regex is None:
            raise BundleError(f"{path}: a rank file does not hold its split pattern; pass {CHOICE}.")
        vocabulary = checked_ranks(own, options.regex, {}, path, path)
        return _of_ranks(vocabulary, ranks.read_ranks(path), config, options, path)
    if form == "minbpe":
        model = forms.parse_minbpe(data, path)
        added = {i: Added(name) for name, i in model.control_ids.items()} | settings.added_in(config)
        config = {**config, "added_tokens_decoder": settings.as_decoder(added)}
        tokenizer, reference = _of_merges(model.description, config, options, path)
        return _source(tokenizer, dataclasses.replace(reference, pattern=model.pattern))
    if not forms.is_tekken(content := parse_json(data, path)):
        return of_saved(read_saved(path), options)
    vocabulary = forms.parse_tekken(content, path)
    vocabulary = vocabulary._replace(control_ids=tekken_folder.renamed(vocabulary.control_ids, config))
    roles = {role: name for role, name in forms.TEKKEN_ROLES.items() if name in vocabulary.control_ids}
    return _of_ranks(vocabulary, forms.tekken_ranks(content), {**roles, **config}, options, path)


def _usual_file(folder: Path) -> Path | None:
    found = [folder / "tekken.json", folder / "tokenizer.model", *sorted(folder.glob("*.tiktoken"))]
    usual = list(filter(forms.form_of, found))
    return usual[0] if len(usual) == 1 else None


def _is_saved(folder: Path) -> bool:
    has_config = (folder / TOKENIZER_CONFIG).is_file() or (folder / CONFIG).is_file()
    return (folder / STOCK_FILE).is_file() or (has_config and (folder / "vocab.txt").is_file())


def _read(path: Path, options: Options) -> Source:
    if not path.is_dir():
        return _read_file(path, {}, options)
    if (path / STATE_NAME).is_file():
        return _read_bundle(path)
    if tekken_folder.has_tekken(path):
        source = _read_file(path / tekken_folder.TEKKEN_FILE, tekken_folder.config_of(path), options)
        return dataclasses.replace(source, remarks=(*source.remarks, *tekken_folder.remarks(path, source.reference)))
    file = _usual_file(path)
    if _is_saved(path) or not file:
        return of_saved(read_saved(path), options)
    return _read_file(file, settings.declared(path), options)


FAMILY = Family(
    name="bpe",
    auto_name=BytePairTokenizer.auto_name,
    read=_read,
    files=(STATE_NAME,),
    document=None,
    claims=lambda file: forms.form_of(file) is not None,
    claims_folder=lambda folder: (folder / STATE_NAME).is_file() or _is_saved(folder) or bool(_usual_file(folder)),
    further_files=(RANKS_PATH, STOCK_FILE, "tekken.json", "tokenizer.model", "*.tiktoken"),
    trainer=ANY_TOKENS,
    noun="the bpe family",
    has_engine=True,
)
