"""The arguments of `verify`, and the printed form of its report, which `upload` and `train` print too."""

import argparse
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from ..report import Check, Extension, Finding, VerifyReport
from .output import printable_lines
from .sources import add_corpus, add_options, add_reference, add_trust


def add_commands(commands: Any) -> None:
    summary = "check a bundle, or anybody's repo or GGUF file, as its readers will load it"
    verify = commands.add_parser("verify", help=summary, description=summary)
    verify.set_defaults(describe=printable_lines(describe_verified))
    verify.add_argument("target", metavar="TARGET", help="a folder, owner/name on the Hub, or FILE.gguf")
    verify.add_argument("--against", metavar="SOURCE", help="the training-time tokenizer")
    add_corpus(verify)
    add_reference(verify)
    verify.add_argument("--revision", help="the repo's branch, tag or commit")
    verify.add_argument("--strict", action="store_true", help="fail on warnings too")
    add_trust(verify)
    verify.add_argument("--python", metavar="PATH", help="load it in another environment, to try another transformers")
    add_model(verify)
    add_options(verify)
    add_report_options(verify, describe_verified)


def add_model(command: argparse.ArgumentParser) -> None:
    summary = "the tokenizer's model: a folder that transformers saved, or with --model-code a checkpoint"
    command.add_argument("--model", metavar="PATH", help=summary)
    summary = "the class or function that builds your own network; naming it lets it run"
    command.add_argument("--model-code", metavar="FILE.py:NAME", help=summary)


def add_verbose(command: argparse.ArgumentParser, describe: Callable[..., Iterator[str]]) -> None:
    """`describe` takes a report and the keyword `verbose`."""
    at_length = printable_lines(functools.partial(describe, verbose=True))
    command.add_argument("--verbose", action="store_const", dest="describe", const=at_length, help="print every detail")


def add_report_options(command: argparse.ArgumentParser, describe: Callable[..., Iterator[str]]) -> None:
    """The options that `verify` and `upload` share."""
    add_verbose(command, describe)
    command.add_argument("--nanochat-code", metavar="DIR", help="compare logits with your own nanochat checkout")


def describe_engine(engine: str) -> str:
    return "on the native engine" if engine == "native" else "on the portable path"


def _shown(value: str | list[int]) -> str:
    """Both ends of a long value. The JSON has all of it."""
    text = repr(value)
    unit = "characters" if isinstance(value, str) else "ids"
    return text if len(text) <= 400 else f"{text[:240]} ... {text[-120:]} ({len(value):,} {unit})"


def _finding(finding: Finding) -> Iterator[str]:
    yield f"{'warn' if finding.warning else 'FAIL'}  {f'{finding.part}: ' if finding.part else ''}{finding.problem}"
    for name in ("text", "expected", "found"):
        if (value := getattr(finding, name)) is not None:
            yield f"        {name + ':':9} {_shown(value)}"
    yield f"        remedy:   {finding.remedy}"


def _findings(report: VerifyReport, *, verbose: bool) -> Iterator[str]:
    """Faults come last, where the eye is. One that several readers meet is told once, and a warning in one line."""
    yield from () if verbose else warnings(report)
    for finding in sorted({repr(each): each for each in report.findings}.values(), key=lambda each: not each.warning):
        if finding.warning and not verbose:
            continue
        yield from _finding(finding)
        if readers := dict.fromkeys(each.reader for each in report.checks if each.reader and finding in each.findings):
            yield f"        loaded:   {'; '.join(readers)}"


def _checks(checks: Sequence[Check]) -> Iterator[str]:
    for reader in dict.fromkeys(check.reader for check in checks):
        yield f"Loaded in a new process, {reader}:" if reader else "Files:"
        for check in (check for check in checks if check.reader == reader):
            status = "FAIL" if not check.ok else "warn" if check.findings else "proved" if check.proved else "ok"
            unit = check.unit.removesuffix("s") if check.count == 1 else check.unit
            yield f"  {status:6}  {check.name}: {check.count:,} {unit}"


def _is_proved(report: VerifyReport) -> bool:
    return any(check.proved and check.part in ("merges", "split pattern", "table") for check in report.checks)


def _extension(extension: Extension) -> str:
    start = f" It only extends the source, by {extension.new_tokens:,} token{'s' * (extension.new_tokens != 1)}"
    if extension.corpus_texts is None:
        return f"{start}."
    if extension.changed_texts:
        share = f"{extension.changed_texts:,} of {extension.corpus_texts:,} texts"
        return f"{start}; the ids of the corpus change, in {share}."
    return f"{start}; the ids of the corpus are unchanged."


def verdict(report: VerifyReport, original: VerifyReport | None = None, *, verbose: bool = False) -> str:
    """It says "Verified" only with what the repo was held to. A download's hashes tie it to its `original`."""
    if failed := sum(not check.ok for check in report.checks):
        return f"Not verified: {failed} of {len(report.checks)} checks failed."
    if not report.ok:
        warned = sum(bool(check.findings) for check in report.checks)
        return f"Not verified: {warned} of {len(report.checks)} checks gave a warning, and --strict allows none."
    how = f", {describe_engine(report.engine)}" if report.engine and verbose else ""
    version = f"transformers {report.transformers}, " if report.transformers else ""
    how += f" ({version}{len(report.checks)} checks)." if verbose else "."
    held = original or report
    how += _extension(held.extension) if held.extension else ""
    how += f" Not covered: {'; '.join(held.not_covered)}." if held.not_covered else ""
    if held.basis == "source":
        return f"Verified {report.target} against {held.reference}{'' if _is_proved(held) else ' on samples only'}{how}"
    if report.basis == "manifest":
        return f"Verified {report.target} against its manifest{how}"
    return f"No fault found in {report.target}, with no source to compare with{how}"


def describe_verified(
    report: VerifyReport, original: VerifyReport | None = None, *, verbose: bool = False
) -> Iterator[str]:
    yield from _checks(report.checks) if verbose else ()
    yield from report.notes
    if report.ok or verbose:
        yield from (f"Proved for every text: {line}" for line in report.proved)
        yield from (f"Sampled: {line}" for line in report.sampled)
    yield from (f"Left out: {part}" for part in report.left_out)
    yield from _findings(report, verbose=verbose)
    yield verdict(report, original, verbose=True)


def warnings(report: VerifyReport) -> Iterator[str]:
    found = (finding for finding in report.findings if finding.warning)
    yield from dict.fromkeys(f"Warning: {finding.problem}. Remedy: {finding.remedy}." for finding in found)


def in_short(report: VerifyReport) -> Iterator[str]:
    """For a command whose job is not the verification."""
    yield from warnings(report)
    yield verdict(report)
