"""The page that `show --html` writes. It gets passed on, so it does not say where its files were."""

import os
import uuid
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ..hub.addresses import remote_name
from ..markup import printable
from ..texts.places import explained
from .comparing import RARE_BELOW
from .views import with_own_pattern

_OUR_PAGE = b'initial-scale=1">\n<title>Tokens: '


def is_replaceable(page: Path) -> bool:
    """Only an earlier page of ours, or an empty file, gives way."""
    if page.is_symlink() or not page.is_file() or page.suffix.lower() not in (".html", ".htm"):
        return False
    with explained(page, "check the path."), page.open("rb") as file:
        start = file.read(1024)
    return not start or _OUR_PAGE in start


def _steps_of_tokenizer(name: str) -> tuple[str, ...]:
    place, pattern = with_own_pattern(name)
    if remote_name(place, bare=True) or not os.path.exists(os.path.expanduser(place)):
        return (name,)
    *folders, last = Path(os.path.abspath(os.path.expanduser(place))).parts
    return *folders, f"{last}={pattern}" if pattern else last


def _short_names(paths: Sequence[tuple[str, ...]]) -> list[str]:
    """Each path's last step. Those that are alike also get the one step that is nearest to it and tells them apart."""
    names: dict[tuple[str, ...], str] = {}
    for last, count in Counter(steps[-1] for steps in set(paths)).items():
        alike = {steps for steps in paths if steps[-1] == last} if count > 1 else set()
        for depth in range(2, max(map(len, alike), default=0) + 1):
            labels = {steps: "/".join([*steps[-depth : 1 - depth], last]) for steps in alike}
            if len(set(labels.values())) == count:
                break
        else:
            labels = {steps: f"{last} ({number})" for number, steps in enumerate(sorted(alike, key=paths.index), 1)}
        names |= labels
    return [names.get(steps, steps[-1]) for steps in paths]


def refusals(report: Any) -> list[str]:
    return [
        f"{name} refuses {row.file}: {score.problem}"
        for row in report.comparisons
        for name, score in zip(report.tokenizers, row.scores, strict=True)
        if score.problem
    ]


def _without_folders(report: Any, notes: Sequence[str]) -> Any:
    tokenizers = _short_names(list(map(_steps_of_tokenizer, report.tokenizers)))
    files = _short_names([tuple(row.file.split("/")) for row in report.comparisons])
    short = dict(zip(report.tokenizers, tokenizers, strict=True))
    report = replace(
        report,
        tokenizers=tokenizers,
        samples=[replace(sample, tokenizer=short[sample.tokenizer]) for sample in report.samples],
        comparisons=[replace(row, file=name) for row, name in zip(report.comparisons, files, strict=True)],
    )
    return replace(report, notes=[*notes, *refusals(report)])


def write_page(report: Any, notes: Sequence[str], path: Path) -> None:
    """`report` is a `ShowReport`. Of its notes the page has the refusals, and `notes`, which name no place."""
    import jinja2  # It loads slowly, and most runs write no page.

    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    report = _without_folders(report, notes)
    rows = [*report.comparisons, *([report.total] if report.total else [])]
    longest = max((score.bytes_per_token or 0 for row in rows for score in row.scores), default=0)
    data = template.render(report=report, rows=rows, longest=longest, rare_below=RARE_BELOW).encode()
    draft = path.with_name(f".tokenbundle-{uuid.uuid4().hex}")
    with explained(path, "mend that and run it again."):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)
