"""A rank file, Tekken or minbpe, and any `tokenizer.json` that is to go up with our class."""

import dataclasses
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..bundle.names import CONFIG, STOCK_FILE, TOKENIZER_CONFIG
from ..errors import BundleError
from ..files import json_bytes, parse_json, write_files
from ..formats import bpe_files, merges, rank_reference, settings, tekken_folder, tokenizer_json
from ..formats.basics import Added, read_bytes
from ..formats.digest import rules_digest
from ..formats.patterns import CHOICE, PATTERNS
from ..formats.rank_conversion import tokenizer_json_of
from ..formats.ranks import (
    BPE_STATE_PATH,
    FORMAT_VERSION,
    RANKS_PATH,
    RankVocabulary,
    check_version,
    checked_ranks,
    parse_ranks,
)
from ..formats.reference import Reference, frame_of
from ..formats.saved import Saved, read_saved
from ..remote.tokenization_bpe import BytePairTokenizer
from . import stock
from .family import Family, Source
from .options import Options
from .trainers.ranks import ANY_TOKENS

# The kinds in `tokenizer/bpe.json` besides "ranks". Both have their vocabulary in `tokenizer.json`.
_MERGES, _ANY = "merges", "any"
_BUNDLE_FILES = (BPE_STATE_PATH, RANKS_PATH, STOCK_FILE)


def _tokenizer_of(files: Mapping[str, bytes], config: Mapping[str, Any]) -> BytePairTokenizer:
    with tempfile.TemporaryDirectory(prefix="tokenbundle-") as folder:
        paths = dict(zip(files, write_files(Path(folder), files), strict=True))
        return BytePairTokenizer(*map(paths.get, _BUNDLE_FILES), **config)


def _source(tokenizer: BytePairTokenizer, reference: Reference, *remarks: str) -> Source:
    if any(frame := frame_of(tokenizer)):  # If the file adds no marker, the training code may have added one.
        reference = dataclasses.replace(reference, frame=reference.frame or frame)
    notes = (
        [*merges.missing_bytes_note(tokenizer.backend_tokenizer)]
        if tokenizer.is_fast
        else [rank_reference.NO_STOCK_FILE]
    )
    if tokenizer.state.get("normal_form"):
        notes.append("Text is brought to NFC. Without remote code, marks that are newer than Unicode 9 are left alone.")
    is_any = tokenizer.state.get("kind") == _ANY
    title = tokenizer_json.title_of(tokenizer.backend_tokenizer) if is_any else "byte-level BPE"
    return Source(FAMILY, title, tokenizer, reference, tuple(notes), remarks=remarks)


def _with_defaults(config: Mapping[str, Any]) -> dict[str, Any]:
    if config.get("add_prefix_space"):
        raise ValueError("this vocabulary has no add_prefix_space; put the space into the text.")
    return {"add_bos_token": False, "add_eos_token": False, **config}


def _of_ranks(
    own: RankVocabulary, their_ranks: dict[bytes, int], config: Mapping[str, Any], options: Options, path: Path
) -> Source:
    """`their_ranks` are the same ranks as `own` has, as the reference's own reader gave them."""
    added, normal_form = settings.added_in(config), "NFC" if options.nfc else None
    known = own.control_ids | {token.content: i for i, token in added.items()}
    ordinary = {name: own.ranks[name.encode()] for name in (*known, *options.special) if name.encode() in own.ranks}
    ids = known | options.special_ids(ordinary | known, own.ranks.values(), path)
    control_ids = {name: i for name, i in ids.items() if ordinary.get(name) != i}
    vocabulary = checked_ranks(own.ranks, own.pattern, control_ids, path, path)
    files = vocabulary.bpe_files(normal_form)
    if converted := tokenizer_json_of(vocabulary, normal_form, added):
        files[STOCK_FILE] = converted.encode()
    reference = rank_reference.reference_of(their_ranks, own.pattern, control_ids, nfc=options.nfc)
    remarks = []
    if own.pattern == PATTERNS["qwen"] and not options.nfc:
        remarks.append("Qwen's own code brings text to NFC before it splits; if yours did, pass --nfc.")
    reference = dataclasses.replace(reference, added={i: Added(name) for name, i in control_ids.items()} | added)
    return _source(_tokenizer_of(files, _with_defaults(config)), reference, *remarks)


def _state(kind: str, added: Mapping[int, Added]) -> dict[str, bytes]:
    added_ids = {token.content: i for i, token in added.items()}
    return {BPE_STATE_PATH: json_bytes({"format_version": FORMAT_VERSION, "kind": kind, "added_ids": added_ids})}


def _of_minbpe(model: bpe_files.Minbpe, config: Mapping[str, Any], options: Options, path: Path) -> Source:
    added = {i: Added(name) for name, i in model.control_ids.items()} | settings.added_in(config)
    known = model.description["model"]["vocab"] | {token.content: i for i, token in added.items()}
    added |= {i: Added(name) for name, i in options.special_ids(known, (), path).items() if name not in known}
    description = tokenizer_json.with_added_tokens(model.description, added)
    files = _state(_MERGES, added) | {STOCK_FILE: json.dumps(description).encode()}
    reference = dataclasses.replace(merges.reference_of(model.description, added), pattern=model.pattern)
    return _source(_tokenizer_of(files, _with_defaults(config)), reference)


def with_our_class(source: Source) -> Source:
    """Turns a source of the stock family into one with our class, for `--code`."""
    saved = Saved(Path(source.tokenizer.name_or_path), source.files, source.tokenizer)
    files = _state(_ANY, saved.added) | {STOCK_FILE: source.files[STOCK_FILE]}
    config = saved.settings()
    if merges.has_prefix_space(saved.description["pre_tokenizer"]):
        config["add_prefix_space"] = True  # Without it, transformers 4 turns the file's own off.
    # Our class saves the file as the library writes it. An older file has fewer fields, and merges as strings.
    rules = rules_digest(json.loads(source.reference.original.to_str()))
    return _source(_tokenizer_of(files, config), dataclasses.replace(source.reference, rules=rules), *source.remarks)


def _read_bundle(folder: Path) -> Source:
    state = parse_json(read_bytes(path := folder / BPE_STATE_PATH), path)
    check_version(state, path)
    files = {name: read_bytes(folder / name) for name in _BUNDLE_FILES if (folder / name).is_file()}
    if state["kind"] == "ranks":
        own = parse_ranks(read_bytes(folder / RANKS_PATH), folder / RANKS_PATH, state["rank_count"])
        vocabulary = checked_ranks(own, state["pattern"], state["added_ids"], folder / RANKS_PATH, path)
        rank_reference.check_stock_file(folder, vocabulary, state["normal_form"])
        if STOCK_FILE not in files and (converted := tokenizer_json_of(vocabulary, state["normal_form"])):
            files[STOCK_FILE] = converted.encode()
        their_ranks, nfc = rank_reference.read_ranks(folder / RANKS_PATH), state["normal_form"] == "NFC"
        reference = rank_reference.reference_of(their_ranks, state["pattern"], state["added_ids"], nfc=nfc)
        return _source(_tokenizer_of(files, _with_defaults(settings.of_bundle(folder))), reference)
    tokenizer_json.load(folder / STOCK_FILE)
    tokenizer, description = _tokenizer_of(files, settings.of_bundle(folder)), json.loads(files[STOCK_FILE])
    if state["kind"] == _ANY:
        return _source(tokenizer, tokenizer_json.whole_reference(files[STOCK_FILE].decode(), folder))
    added = {i: token for i, token in settings.added_of(description).items() if token.content in state["added_ids"]}
    later = tokenizer.get_added_vocab().keys() - state["added_ids"].keys()
    model = description["model"]  # Tokens that were added later are no part of the vocabulary.
    last_id = max([*added, *(i for name, i in model["vocab"].items() if name not in later)])
    model["vocab"] = {name: i for name, i in model["vocab"].items() if i <= last_id}
    return _source(tokenizer, merges.reference_of(description, added))


def _read_file(path: Path, config: Mapping[str, Any], options: Options) -> Source:
    form, data = bpe_files.form_of(path), read_bytes(path)
    if form == "ranks":
        own = parse_ranks(data, path)
        if options.regex is None:
            raise BundleError("a rank file does not hold its split pattern", f"pass {CHOICE}.", place=path)
        return _of_ranks(RankVocabulary(own, options.regex, {}), rank_reference.read_ranks(path), config, options, path)
    if form == "minbpe":
        return _of_minbpe(bpe_files.parse_minbpe(data, path), config, options, path)
    if not bpe_files.is_tekken(content := parse_json(data, path)):
        return stock.of_source(read_saved(path), options)
    vocabulary = bpe_files.parse_tekken(content, path)
    vocabulary = vocabulary._replace(control_ids=tekken_folder.renamed(vocabulary.control_ids, config))
    roles = {role: name for role, name in bpe_files.TEKKEN_ROLES.items() if name in vocabulary.control_ids}
    return _of_ranks(vocabulary, bpe_files.tekken_ranks(content), {**roles, **config}, options, path)


def _usual_file(folder: Path) -> Path | None:
    found = [folder / "tekken.json", folder / "tokenizer.model", *sorted(folder.glob("*.tiktoken"))]
    usual = list(filter(bpe_files.form_of, found))
    return usual[0] if len(usual) == 1 else None


def _is_saved(folder: Path) -> bool:
    has_config = (folder / TOKENIZER_CONFIG).is_file() or (folder / CONFIG).is_file()
    return (folder / STOCK_FILE).is_file() or (has_config and (folder / "vocab.txt").is_file())


def _read(path: Path, options: Options) -> Source:
    if not path.is_dir():
        return _read_file(path, {}, options)
    if (path / BPE_STATE_PATH).is_file():
        return _read_bundle(path)
    if tekken_folder.has_tekken(path):
        source = _read_file(path / tekken_folder.TEKKEN_FILE, tekken_folder.config_of(path), options)
        return dataclasses.replace(source, remarks=(*source.remarks, *tekken_folder.remarks(path, source.reference)))
    file = _usual_file(path)
    if _is_saved(path) or not file:
        return stock.of_source(read_saved(path), options)
    return _read_file(file, settings.declared(path), options)


FAMILY = Family(
    name="bpe",
    auto_name=BytePairTokenizer.auto_name,
    read=_read,
    files=(BPE_STATE_PATH,),
    document=None,
    claims=lambda file: bpe_files.form_of(file) is not None,
    claims_folder=lambda folder: (folder / BPE_STATE_PATH).is_file() or _is_saved(folder) or bool(_usual_file(folder)),
    further_files=(RANKS_PATH, STOCK_FILE, "tekken.json", "tokenizer.model", "*.tiktoken"),
    trainer=ANY_TOKENS,
    noun="the bpe family",
    has_engine=True,
)
