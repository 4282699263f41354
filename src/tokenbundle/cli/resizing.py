"""The arguments and the printed report of `extend` and `trim`."""

import argparse
from collections.abc import Iterator
from typing import Any

from .output import printable_lines
from .sources import SOURCE, add_bundle_options, add_options, add_trust
from .verifying import describe_verified, verdict

_PRINTED_SKIPS = 20


def add_commands(commands: Any) -> None:
    def add(name: str, summary: str) -> argparse.ArgumentParser:
        command = commands.add_parser(name, help=summary, description=summary)
        command.set_defaults(describe=printable_lines(_described))
        command.add_argument("model", metavar="MODEL", help=f"with or without weights: {SOURCE}")
        command.add_argument("corpus", metavar="CORPUS", nargs="+", help="files, folders or globs, as for `train`")
        return command

    extend = add("extend", "add tokens for a corpus to a model's vocabulary, and write a verified bundle")
    extend.add_argument("--add", type=int, required=True, metavar="N", help="how many new ids")
    extend.add_argument("--tune-minutes", type=float, default=0, metavar="M", help="train the new rows for this long")
    trim = add("trim", "cut a model's vocabulary down to what a corpus needs, and write a verified bundle")
    trim.add_argument("--keep", type=int, required=True, metavar="N", help="all ids, control tokens included")
    for command in (extend, trim):
        option = command.add_argument
        option("--out", required=True, metavar="DIR", help="a new folder")
        option(
            "--corpus",
            dest="unchanged",
            action="append",
            default=[],
            metavar="FILE",
            help="other text, which keeps its tokens and is measured too; may be repeated",
        )
        option("--field", default="text", help="the field or column to read (default: text)")
        option("--max-mb", type=float, default=argparse.SUPPRESS, metavar="MB", help="read no more (default: 100)")
        option("--skip-bad", action="store_true", help="count and list bad lines, and do not stop at them")
        option("--no-measure", dest="measure", action="store_false", help="leave bits per byte out of the report")
        option("--tokenizer-only", action="store_true", help="leave the model's weights out")
        for flag, effect in (("--include", "copy"), ("--exclude", "leave behind")):
            summary = f"{effect} the source's files that match and that no config names; may be repeated"
            option(flag, action="append", default=[], metavar="GLOB", help=summary)
        option("--description", metavar="TEXT", help="for the model card")
        add_bundle_options(command)
        add_trust(command)
        add_options(command)


def _change(before: float, after: float, digits: int = 0) -> str:
    share = f" ({after / before - 1:+.1%})" if before else ""
    return f"{before:,.{digits}f} -> {after:,.{digits}f}{share}"


def _figures(title: str, figures: Any) -> Iterator[str]:
    yield f"{title}, {figures.text_bytes:,} bytes:"
    yield f"  tokens         {_change(figures.tokens_before, figures.tokens_after)}"
    if figures.measured_bytes:
        losses = _change(figures.bits_per_byte_before, figures.bits_per_byte_after, 3)
        yield f"  bits per byte  {losses}, on {figures.measured_bytes:,} bytes; lower is better"


def _advice(report: Any) -> Iterator[str]:
    is_extended = report.vocab_size > report.vocab_size_before
    if report.needs_training:
        is_measured = report.held_out and report.held_out.measured_bytes
        cause = "it predicts text worse than its base did" if is_measured else "its new rows are untrained"
        remedy = "Fine-tune it, or raise --keep."
        if is_extended:
            remedy = "Fine-tune it." if report.tuning else "Pass --tune-minutes, or fine-tune it."
        yield f"The model needs more training: {cause}. {remedy}"
    elif report.parameters and report.needs_training is None:
        yield "The model's quality was not measured. It may need more training."
    if report.parameters and not report.unchanged:
        yield "No other text was measured. Pass --corpus with text that should stay as it was."


def _described(report: Any) -> Iterator[str]:
    yield f"From {report.base} to {report.out}:"
    yield f"  ids            {_change(report.vocab_size_before, report.vocab_size)}"
    if report.parameters:
        yield f"  parameters     {_change(report.parameters_before, report.parameters)}"
    if report.held_out:
        yield from _figures("Held-out text of the corpus", report.held_out)
    if report.unchanged:
        yield from _figures("Text of --corpus", report.unchanged)
    if tuning := report.tuning:
        yield (
            f"Tuned the new rows for {tuning.seconds / 60:.1f} minutes ({tuning.device}): {tuning.steps:,} steps, "
            f"{tuning.tokens:,} tokens, {tuning.passes:.2g} times the corpus."
        )
    yield from report.notes
    if report.skipped_count:
        yield f"Bad documents that were skipped: {report.skipped_count:,}"
        yield from (f"  {line}" for line in report.skipped[:_PRINTED_SKIPS])
    if report.ok:
        yield from [verdict(report.verified), *_advice(report)]
    else:
        yield from [*describe_verified(report.verified), "Nothing was written."]
