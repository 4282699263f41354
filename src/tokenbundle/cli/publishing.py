"""The arguments and the printed reports of `pack`, `upload` and `export`."""

import argparse
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..bundle.names import marks_model
from ..llamacpp.options import DTYPES as GGUF_DTYPES
from ..models.options import DTYPES, STAGE_FOLDERS
from ..report import TYPED_MARKERS, named
from .output import printable_lines
from .sources import SOURCE, add_bundle_options, add_corpus, add_options, add_reference, add_trust
from .verifying import (
    add_model,
    add_report_options,
    add_verbose,
    describe_engine,
    describe_verified,
    in_short,
    verdict,
    warnings,
)


class _Setting(argparse.Action):
    def __call__(self, parser: argparse.ArgumentParser, found: argparse.Namespace, value: Any, _: Any = None) -> None:
        key, equals, text = value.partition("=")
        if not equals:
            parser.error(f"--set takes KEY=VALUE, not {value!r}")
        found.settings = {**(found.settings or {}), key: text}


def _add_packing(command: argparse.ArgumentParser) -> None:
    add_model(command)
    command.add_argument("--tokenizer-only", action="store_true", help="leave the source's model out")
    for flag, effect in (("--include", "send"), ("--exclude", "leave behind")):
        summary = f"{effect} the source's files that match and that no config names; may be repeated"
        command.add_argument(flag, action="append", default=[], metavar="GLOB", help=summary)
    command.add_argument(
        "--replace", action="store_true", help="give up the weights or the vocabulary that the destination has"
    )
    add_bundle_options(command)
    command.add_argument("--description", metavar="TEXT", help="for the model card")
    command.add_argument("--base-model", metavar="OWNER/NAME", help="for the model card: what it was fine-tuned from")
    add_corpus(command)
    add_reference(command)
    add_trust(command)
    add_options(command)
    group = command.add_argument_group(
        "nanochat checkpoints (by default the most tuned, then the deepest, then the latest)"
    )
    group.add_argument("--stage", help=", ".join(STAGE_FOLDERS))
    group.add_argument("--tag", help="the model's folder, such as d20")
    group.add_argument("--step", type=int)
    group.add_argument("--dtype", choices=DTYPES, help="convert the weights; by default they stay as they are")
    group.add_argument(
        "--set",
        dest="settings",
        action=_Setting,
        metavar="KEY=VALUE",
        help="a constant that you edited, or an argument for --model-code",
    )
    group.add_argument("--stock", action="store_true", help="write transformers' own model (October 2025 network only)")


def _add_gguf_options(group: Any, dtype_flag: str) -> None:
    group.add_argument(dtype_flag, type=str.lower, choices=GGUF_DTYPES, help="by default the weights keep their own")
    group.add_argument("--inexact", action="store_true", help="write the file even if llama.cpp will give other ids")


def add_commands(commands: Any) -> None:
    def add(name: str, summary: str, describe: Callable[[Any], Iterator[str]]) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(describe=printable_lines(describe))
        return command

    pack = add("pack", "turn a tokenizer, with its model, into a bundle", _packed)
    pack.add_argument("source", metavar="SOURCE", help=SOURCE)
    pack.add_argument("out", metavar="OUT", help="the bundle's folder")
    _add_packing(pack)
    add_verbose(pack, _packed)

    upload = add("upload", "pack, verify, commit to the Hub, download that commit and verify it", _uploaded)
    upload.add_argument("source", metavar="SOURCE", help=SOURCE)
    upload.add_argument("repo_id", metavar="REPO_ID", help="owner/name")
    upload.add_argument("--rehearse", action="store_true", help="use a built-in local Hub: no account, no network")
    upload.add_argument(
        "--rehearse-on", metavar="FOLDER", help="rehearse on a repo that starts with this folder's content"
    )
    upload.add_argument("--public", action="store_true", help="make a new repo public; it is private otherwise")
    upload.add_argument("--revision", help="the branch to commit to; it is made if need be")
    upload.add_argument("--create-pr", action="store_true", help="open a pull request instead")
    upload.add_argument(
        "--keep-download", metavar="DIR", help="save the whole commit, weights included, in a new folder"
    )
    group = upload.add_argument_group("GGUF")
    group.add_argument("--gguf", action="store_true", help="add model.gguf, for llama.cpp")
    _add_gguf_options(group, "--gguf-dtype")
    _add_packing(upload)
    add_report_options(upload, _uploaded)

    export = add("export", "write a model for llama.cpp, or a nanochat bundle back in nanochat's layout", _exported)
    export.add_argument("bundle", metavar="SOURCE", help="a folder or hf://owner/name; for a GGUF file, any source")
    export.add_argument("out", metavar="OUT", help="a new folder")
    export.add_argument("--to", choices=("nanochat", "gguf"), default="nanochat", help="default: nanochat")
    group = export.add_argument_group("GGUF")
    _add_gguf_options(group, "--dtype")
    group.add_argument("--model", metavar="PATH", help="the tokenizer's model: a folder that transformers saved")
    group.add_argument("--tokenizer-only", action="store_true", help="write only the vocabulary")
    add_corpus(export)
    add_trust(export)
    add_options(export)
    add_verbose(export, _exported)


def _contents(report: Any) -> str:
    return f"a tokenizer of {report.vocab_size:,} ids{' and its model' * bool(report.model_files)}"


def _notes(report: Any, *, verbose: bool) -> Iterator[str]:
    yield from (note for note in report.notes if verbose or note not in report.details)
    if verbose:
        yield f"The tokenizer is of the family {report.family}, and runs {describe_engine(report.engine)}."
        yield from [f"The model's files: {', '.join(report.model_files)}."] if report.model_files else ()
    weights = [name for name in report.left_behind if marks_model(name)]
    if left := report.left_behind if verbose else weights:
        yield f"Left behind: {_named(left)}."


def _packed(report: Any, *, verbose: bool = False) -> Iterator[str]:
    yield f"Packed {_contents(report)} into {report.out}, in {len(report.files)} files."
    yield from _changes(report)
    yield from _notes(report, verbose=verbose)


def _named(names: Sequence[str]) -> str:
    """A folder stands for its files."""
    return ", ".join(dict.fromkeys(name.partition("/")[0] + "/" * ("/" in name) for name in names))


def _changes(report: Any) -> Iterator[str]:
    yield from (f"Replaced {name}." for name in report.replaced)
    yield from (f"Removed {name}, which the new bundle does not have." for name in report.removed)


def _checked_before(report: Any, *, verbose: bool) -> Iterator[str]:
    before, gguf = report.before, report.packed.gguf
    if verbose or not before.ok:
        own_notes = tuple(note for note in before.notes if note not in report.packed.notes)
        yield from describe_verified(dataclasses.replace(before, notes=own_notes), verbose=verbose)
    else:
        # Every tokenizer with no code turns a typed marker into its token, and a chat model's card says so.
        checks = tuple(check for check in before.checks if check.name != TYPED_MARKERS)
        yield from warnings(dataclasses.replace(before, checks=checks))
        yield f"Checked that readers get the source's ids, according to {named(before.reference or 'the source')}."
        yield from ["Pass --verbose to see what was not covered, and why."] if before.not_covered else ()
    if gguf and gguf.ok:
        yield from describe_verified(gguf, verbose=True) if verbose else in_short(gguf)


def _uploaded(report: Any, *, verbose: bool = False) -> Iterator[str]:
    packed, published = report.packed, report.published
    yield f"Packed {_contents(packed)}."
    yield from _notes(packed, verbose=verbose)
    yield from _checked_before(report, verbose=verbose)
    if not published:
        yield "Nothing was uploaded."
        return
    where = "a local Hub, as a rehearsal" if report.rehearsal else published.pull_request or published.url
    where += " (private)" if published.private else " (public)"
    if published.changed:
        yield f"Uploaded {len(published.files)} files to {where}."
    else:
        yield f"All {len(published.files)} files are already in {where}, so no commit was made."
    yield from _changes(published)
    if report.rehearsal:
        yield from (f"Kept {name}." for name in published.kept if name != ".gitattributes")
    yield from published.notes
    for name in published.shadowing:
        yield f"Warning: {name} is not the bundle's, and may shadow its files; move it if you can."
    if report.download:
        yield f"Downloaded that commit into {report.download}."
    elif verbose:
        by_hash = ", all but weights of which the Hub gave the hash" if packed.model_files else ""
        yield f"Downloaded that commit into an empty cache{by_hash}."
    if verbose or any(finding not in report.before.findings for finding in report.after.findings):
        yield from describe_verified(report.after, report.before, verbose=verbose)
    else:
        yield verdict(report.after, report.before)


def _exported(report: Any, *, verbose: bool = False) -> Iterator[str]:
    yield f"Exported {report.out}: {', '.join(report.files)}."
    yield from report.notes
    if report.verified:
        yield from describe_verified(report.verified, verbose=True) if verbose else in_short(report.verified)
