"""A plain table of tokens and ids, with the rule that its file holds or that the user gives."""

import dataclasses
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ..bundle.names import STOCK_FILE
from ..errors import BundleError
from ..files import write_files
from ..formats import settings, table_files, tables, tokenizer_json
from ..formats.basics import Added, read_bytes
from ..formats.reference import frame_of
from ..formats.table_conversion import tokenizer_json_of
from ..formats.table_reference import RULES, reference_of
from ..formats.tables import STATE_PATH, Table
from ..markup import code_span
from ..remote.tokenization_table import TableTokenizer
from .family import Family, Source
from .markers import LOOKS_LIKE_A_MARKER
from .options import Options


def _notes(table: Table, takes_all: bool) -> list[str]:
    notes = []
    if table.pattern:
        notes.append(f"The tokens are the matches of {code_span(table.pattern)}. White space between them has no id.")
    if table.scores:
        notes.append("A space goes before each text, and a character that is no token is spelled by its bytes.")
    elif table.unk is not None:
        notes.append(f"Text that the table lacks becomes {code_span(table.unk)}.")
    elif not takes_all:
        notes.append("Text that the table lacks is an error: there is no unknown token.")
    return notes + ["Decoding puts one space between tokens."] * bool(table.joiner)


def _source_of(table: Table, files: Mapping[str, bytes], config: Mapping[str, Any]) -> Source:
    if STOCK_FILE not in files and (converted := tokenizer_json_of(table)):
        files = {**files, STOCK_FILE: converted}
    with tempfile.TemporaryDirectory(prefix="tokenbundle-") as folder:
        paths = dict(zip(files, write_files(Path(folder), files), strict=True))
        config = {"add_bos_token": False, "add_eos_token": False, **config}
        tokenizer = TableTokenizer(paths[STATE_PATH], paths.get(STOCK_FILE), **config)
    reference = reference_of(table)
    if any(frame := frame_of(tokenizer)):  # Otherwise the training code may have added markers.
        reference = dataclasses.replace(reference, frame=frame)
    notes = _notes(table, reference.accepted is str)
    return Source(FAMILY, f"a table, with {RULES[table.split]}", tokenizer, reference, tuple(notes))


def refuse_rule_for(family: Family, options: Options, place: object) -> None:
    if family is not FAMILY and (options.split or options.unk is not None):
        raise BundleError("it is no plain table, and has its own rule", "leave --split and --unk out.", place=place)


def _check_same_rule(table: Table, options: Options, place: Path) -> None:
    for flag, given, own in (("split", options.split, table.split), ("unk", options.unk, table.unk)):
        if given not in (None, own):
            raise BundleError(
                f"it was not packed with --{flag} {given}", "leave that out, or pack the table again.", place=place
            )


def _read_bundle(folder: Path, options: Options) -> Source:
    table = tables.read_state(folder / STATE_PATH)
    _check_same_rule(table, options, folder)
    files = {name: read_bytes(folder / name) for name in (STATE_PATH, STOCK_FILE) if (folder / name).is_file()}
    if STOCK_FILE in files:
        tokenizer_json.load(folder / STOCK_FILE)
    return _source_of(table, files, settings.of_bundle(folder))


def _with_tokens(table: Table, options: Options, path: Path) -> Table:
    """New control tokens are placed here, since they may take ids that the table leaves free."""
    ids = options.special_ids(table.ids, (), path)
    new = {name: i for name, i in ids.items() if name not in table.tokens}
    table = dataclasses.replace(table, control_ids=table.control_ids | new, unk=options.unk)
    if options.unk is not None and table.scores:
        raise BundleError("it spells unknown text by its bytes", "leave --unk out.", place=path)
    if options.unk is not None and options.unk not in table.ids:
        remedy = f"name the token that training gave unknown text, or add one with --special {options.unk!r}."
        raise BundleError(f"--unk {options.unk!r} is not one of its tokens", remedy, place=path)
    return table


def _remarks(table: Table, file: table_files.TableFile, spare: list[str]) -> list[str]:
    remarks, used = [], set(table.ids.values())
    if spare:
        remarks.append(
            f"No text gives {len(spare):,} of its tokens, such as {spare[0]!r}. If they are markers, name them with "
            "--special, --bos, --eos, --pad or --unk."
        )
    if free := [i for i in range(max(used)) if i not in used]:
        remarks.append(f"The table leaves ids free ({len(free):,}); --special TOKEN={free[0]} names the first.")
    if file.unread_keys:
        remarks.append(f"Only the table was read, and not {', '.join(map(repr, file.unread_keys[:8]))}.")
    if table.scores:
        remarks.append(
            "The ids are those of llama2.c's run.c. The file does not say how SentencePiece normalised text in "
            "training, so if you have the .model file that it came from, pack that."
        )
    return remarks


def _read_file(path: Path, options: Options) -> Source:
    file = table_files.read(path)
    table = _with_tokens(tables.table_of(file, options.split, options.pattern, path), options, path)
    spare = tables.check_fit(table, [*options.special, *options.markers.values(), options.unk or ""], path)
    config: dict[str, Any] = {}
    if table.scores:  # llama2.c's code puts BOS before each text.
        config = dict(zip(("unk_token", "bos_token", "eos_token"), table.control_ids, strict=False), add_bos_token=True)
    elif table.unk and (table.unk in options.special or LOOKS_LIKE_A_MARKER.fullmatch(table.unk)):
        config = {"unk_token": table.unk}  # An everyday token in this role would be found inside other words.
    added = {table.ids[name]: Added(name) for name in (config.get("unk_token"),) if name in table.tokens}
    source = _source_of(
        table, {STATE_PATH: table.state()}, config | {"added_tokens_decoder": settings.as_decoder(added)}
    )
    reference = dataclasses.replace(source.reference, added=added)
    return dataclasses.replace(source, reference=reference, remarks=tuple(_remarks(table, file, spare)))


def _read(path: Path, options: Options) -> Source:
    source = _read_bundle(path, options) if path.is_dir() else _read_file(path, options)
    if options.code is False and source.reference.accepted is not str:
        remedy = "leave --no-code out. Readers who give no trust still get its tokenizer.json, where that is exact."
        raise BundleError("a table with no unknown token goes with our class", remedy, place=path)
    return source


FAMILY = Family(
    name="plain-table",
    auto_name=TableTokenizer.auto_name,
    read=_read,
    files=(STATE_PATH,),
    document=None,
    claims=lambda file: table_files.form_of(file) is not None,
    further_files=(STOCK_FILE,),
    noun="a plain table",
)
