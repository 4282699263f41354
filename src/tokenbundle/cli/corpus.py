"""The arguments and the printed reports of `train`, `show` and `encode`."""

import argparse
import os
import shutil
import sys
import unicodedata
from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Any

from ..markup import printable
from ..texts.iterables import PlaceName
from .sources import add_bundle_options, add_options, add_trust
from .verifying import describe_verified, verdict

_CORPUS = "files, folders or globs of text, JSON, CSV (also .gz and .zst), Parquet or Arrow; a path or an fsspec URL"
_PRINTED_SKIPS = 20
_BACKGROUNDS = (153, 223, 157, 218, 189, 229)  # pale ones, of the terminal's 256 colours
_GREYS = (252, 250)
_VOCABULARY_ROWS: dict[str, Callable[[Any], str]] = {
    "Unused ids": lambda score: f"{score.unused_share:.1%}",
    "Rare ids": lambda score: f"{score.rare_share:.1%}",
    "Round trip": lambda score: "exact" if score.round_trip else "changed",
}


def _add_reading(command: argparse.ArgumentParser, **field: Any) -> None:
    command.add_argument("--field", help="the field or column to read (default: text; a chat's keys tell)", **field)
    command.add_argument("--skip-bad", action="store_true", help="count and list bad lines, and do not stop at them")


def sizes(text: str) -> list[int]:
    """argparse names this function in its error."""
    return [int(size) for size in text.split(",")]


def add_commands(commands: Any) -> None:
    def add(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    train = add("train", "learn a vocabulary from a corpus, and write it as a verified bundle")
    train.set_defaults(describe=lambda report: map(printable, _trained(report)))
    train.add_argument("corpus", metavar="CORPUS", nargs="*", type=PlaceName, help=_CORPUS)
    train.add_argument(
        "--vocab-size",
        type=sizes,
        action="extend",
        required=True,
        metavar="N[,N...]",
        help="all ids, control tokens included; each of several sizes goes into BUNDLE/N",
    )
    train.add_argument("--out", required=True, metavar="BUNDLE", help="a new folder")
    train.add_argument(
        "--family",
        default=argparse.SUPPRESS,
        help="nanochat, bpe (with your own pattern or tokens), spiece, curriculum",
    )
    train.add_argument(
        "--stage",
        dest="stages",
        action="extend",
        nargs="+",
        default=[],
        metavar="NAME=SHARE:CORPUS",
        help="curriculum: the stages in order, such as english=0.7:books code=0.3:src",
    )
    train.add_argument("--unigram", action="store_true", help="spiece: a unigram model, not BPE")
    train.add_argument("--max-mb", type=float, metavar="MB", help="learn from no more text than this, in each stage")
    train.add_argument("--description", metavar="TEXT", help="what the corpus is, for the model card")
    add_bundle_options(train)
    _add_reading(train, default="text")

    show = add("show", "print tokens with their ids, or compare tokenizers on a corpus")
    show.set_defaults(describe=_shown)
    show.add_argument(
        "bundles", metavar="BUNDLE", nargs="+", help="a bundle, a source, any owner/name on the Hub, or RANKS=PATTERN"
    )
    show.add_argument("--text", help="print this text's tokens")
    show.add_argument("--chat", metavar="FILE", help="print conversations, and mark what is trained on")
    show.add_argument("--corpus", action="extend", nargs="+", default=[], metavar="FILE", type=PlaceName, help=_CORPUS)
    show.add_argument("--max-mb", type=float, metavar="MB", help="compare on about this much of each file")
    show.add_argument("--html", metavar="FILE", help="also write it all as one self-contained page")
    _add_reading(show)

    encode = add("encode", "turn a corpus into shards of ids in Megatron's format; run it again to resume")
    encode.set_defaults(describe=lambda report: map(printable, _encoded(report)))
    encode.add_argument("bundle", metavar="BUNDLE", help="a bundle, a source, or hf://owner/name")
    encode.add_argument("corpus", metavar="CORPUS", nargs="+", type=PlaceName, help=_CORPUS)
    encode.add_argument("--out", required=True, metavar="DIR", help="a folder, or an fsspec URL")
    encode.add_argument("--chat", action="store_true", help="the documents are conversations; write their masks too")
    encode.add_argument("--lines", action="store_true", help="each line of a text file is a document, not the file")
    encode.add_argument("--shard-mb", type=float, default=64, metavar="MB", help="input for a shard (default: 64)")
    encode.add_argument("--layout", default="megatron", help="megatron, or llm.c for it and modded-nanogpt")
    encode.add_argument("--threads", type=int, default=0, metavar="N", help="default: one on each core")
    for command in (train, encode):
        command.add_argument("--scheduler", metavar="ADDRESS", help="a Dask scheduler's address, or its .json file")
    _add_reading(encode)
    for command in (show, encode):
        command.add_argument(
            "--ignore",
            action="append",
            default=[],
            metavar="FIELD",
            help="let this field of conversations go, and count it",
        )
        add_trust(command)
    for command in (train, show, encode):
        add_options(command)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _size(size_bytes: int) -> str:
    return f"{size_bytes / 1e6:,.1f} MB" if size_bytes >= 100_000 else _count(size_bytes, "byte")


def _remarks(report: Any) -> Iterator[str]:
    yield from report.notes
    if report.skipped_count:
        yield f"Skipped {_count(report.skipped_count, 'bad document')}:"
        yield from (f"  {line}" for line in report.skipped[:_PRINTED_SKIPS])
        if report.skipped_count > _PRINTED_SKIPS:
            yield f"  and {report.skipped_count - _PRINTED_SKIPS:,} more; --json lists {len(report.skipped):,}."


def _chat_counts(report: Any) -> Iterator[str]:
    for name, count in sorted(report.ignored.items()):
        yield f"Ignored the field {name!r} in {_count(count, 'conversation')}."
    if report.removed_reasoning:
        yield f"The chat template removed earlier reasoning from {_count(report.removed_reasoning, 'conversation')}."
    if report.typed_markers:
        yield f"In {_count(report.typed_markers, 'message')}, a special token's spelling stayed text."


def _trained(report: Any) -> Iterator[str]:
    learned = " and ".join(f"{bundle.vocab_size:,}" for bundle in report.bundles)
    yield (
        f"Learned {learned} ids ({report.family}) from {_size(report.text_bytes)} of text in "
        f"{_count(report.files, 'file')}, in {report.seconds:.1f} s."
    )
    for bundle in report.bundles:
        yield from (f"  {stage.name}: ids {stage.first_id:,} to {stage.last_id:,}" for stage in bundle.stages)
    yield from _remarks(report)
    if report.ok:
        yield from (verdict(bundle.verified) for bundle in report.bundles)
    else:
        yield from [*describe_verified(report.verified), "Nothing was written."]


def _encoded(report: Any) -> Iterator[str]:
    trained = "" if report.trained_tokens is None else f", {report.trained_tokens:,} of them trained on"
    yield (
        f"Encoded {_count(report.documents, 'document')} ({_size(report.input_bytes)}) into {report.out}: "
        f"{_count(report.shards, 'shard')}, {_count(report.tokens, 'token')} as {report.dtype}{trained}."
    )
    if report.kept_shards:
        yield f"Kept {_count(report.kept_shards, 'shard')} that an earlier run had finished."
    if report.kept_shards < report.shards:
        yield (
            f"It took {report.seconds:.1f} s: {report.bytes_per_second / 1e6:,.1f} MB/s, "
            f"{report.tokens_per_second:,.0f} tokens/s ({report.engine} engine)."
        )
    yield from _chat_counts(report)
    yield from _remarks(report)


def _width(text: str) -> int:
    visible = (char for char in text if unicodedata.category(char) not in ("Mn", "Me"))
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in visible)


def _padded(text: str, width: int) -> str:
    return text + " " * (width - _width(text))


def _uses_colour() -> bool:
    if os.environ.get("NO_COLOR"):
        return False
    return bool(os.environ.get("FORCE_COLOR")) or (sys.stdout.isatty() and os.environ.get("TERM") != "dumb")


def _token_lines(tokens: Any) -> Iterator[str]:
    """Tokens above their ids and, in a chat, above a mark for those that are trained on."""
    columns, colour = shutil.get_terminal_size().columns, _uses_colour()
    paragraphs: list[list[tuple[str, str, str]]] = []
    filled = columns
    for token, background, grey in zip(tokens, cycle(_BACKGROUNDS), cycle(_GREYS), strict=False):
        text = printable(token.text).replace(" ", "·")
        width = max(_width(text), len(str(token.id)))
        if filled + width > columns:
            paragraphs.append([])
            filled = 0
        filled += width + 1
        text = _padded(text, width)
        if colour:
            shade = grey if token.trained is False else background
            text = f"\x1b[{'1;' * token.control}38;5;16;48;5;{shade}m{text}\x1b[0m"
        paragraphs[-1].append((text, f"{token.id:<{width}}", ("^" if token.trained else " ") * width))
    for cells in paragraphs:
        yield from filter(None, (" ".join(row).rstrip() for row in zip(*cells, strict=True)))
        yield ""


def _table(report: Any) -> Iterator[str]:
    rows = [*report.comparisons, *([report.total] if report.total else [])]
    cells = [["Bytes per token", "text", *map(printable, report.tokenizers)]]
    cells.append(["", "", *(_count(size, "id") for size in report.vocab_sizes)])
    for row in rows:
        values = [f"{'*' * s.is_flattered}{s.bytes_per_token:.2f}" if s.tokens else "-" for s in row.scores]
        cells.append([printable(row.file), _size(row.text_bytes), *values])
    for title, describe in _VOCABULARY_ROWS.items():
        cells.append([title, "", *(describe(score) if score.tokens else "-" for score in rows[-1].scores)])
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    for name, *values in cells:
        aligned = (" " * (width - _width(value)) + value for value, width in zip(values, widths[1:], strict=True))
        yield "  ".join([_padded(name, widths[0]), *aligned])
    if any(score.is_flattered for row in rows for score in row.scores):
        yield "* Over 0.1% of the tokens are the unknown token, which flatters the figure."


def _shown(report: Any) -> Iterator[str]:
    """The only escape codes are our own colours: all else goes through `printable`."""
    for sample in report.samples:
        summary = sample.problem or _count(len(sample.tokens), "token")
        if any(token.trained is not None for token in sample.tokens):
            summary += f", {sum(token.trained for token in sample.tokens):,} trained on (^)"
        yield printable(f"{sample.tokenizer}, {sample.title}: {summary}")
        yield from _token_lines(sample.tokens)
    if report.comparisons:
        yield from _table(report)
    yield from map(printable, [*_chat_counts(report), *_remarks(report)])
    if report.html:
        yield printable(f"Wrote {report.html}.")
