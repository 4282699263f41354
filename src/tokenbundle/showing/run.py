"""`show`: a text's or a chat's tokens, and tokenizers side by side on a corpus."""

import dataclasses
import math
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from tqdm import tqdm
from typing_extensions import Unpack

from ..errors import BundleError
from ..families import Keywords, Options
from ..families.chats.conversations import ChatCounts
from ..hub.fetching import AnySource
from ..markup import printable
from ..texts.chats import ignored_names
from ..texts.places import CorpusFile, Place, Places, as_list, explained, find_files
from ..texts.reading import Reader, Span, bytes_of, unit_of
from ..texts.samples import first_texts
from ..verification import SourceOptions
from .views import View, label, open_view

MAX_CHATS = 20
_OUR_PAGE = b'initial-scale=1">\n<title>Tokens: '


@dataclass(frozen=True)
class Token:
    id: int
    text: str  # with escapes for what cannot be seen
    control: bool
    trained: bool | None  # in a chat


@dataclass(frozen=True)
class Sample:
    """A text or a conversation, as one tokenizer sees it. `problem` says why it has no tokens, if it was refused."""

    tokenizer: str
    title: str
    tokens: tuple[Token, ...]
    problem: str | None = None


@dataclass(frozen=True)
class Score:
    """An unknown token can stand for any amount of text, so it flatters `bytes_per_token`."""

    tokens: int | None
    bytes_per_token: float | None
    unknown_tokens: int = 0
    problem: str | None = None

    @property
    def is_flattered(self) -> bool:
        return self.unknown_tokens * 1000 > (self.tokens or 0)


@dataclass(frozen=True)
class Comparison:
    file: str
    text_bytes: int
    scores: tuple[Score, ...]  # one for each tokenizer

    @property
    def best(self) -> float | None:
        return max((s.bytes_per_token for s in self.scores if s.bytes_per_token and not s.is_flattered), default=None)


@dataclass(frozen=True)
class ShowReport:
    tokenizers: tuple[str, ...]
    vocab_sizes: tuple[int, ...]
    samples: tuple[Sample, ...]
    comparisons: tuple[Comparison, ...]
    total: Comparison | None  # over all the files, if there are several
    html: str | None
    skipped_count: int
    skipped: tuple[str, ...]
    notes: tuple[str, ...]
    # As in `encode`'s report, of the conversations that are shown, added up over the tokenizers.
    ignored: dict[str, int]
    removed_reasoning: int
    typed_markers: int


def _views(sources: list[AnySource], options: SourceOptions, token: str | None) -> list[View]:
    """Of several sources, the options are for those that can take them: a rank file may be compared with a bundle."""
    views, refusals = [], []
    for source in sources:
        try:
            views.append(open_view(source, options, token))
        except BundleError as error:
            refusals.append(error)
            if options.tokenizer == Options() or len(refusals) == len(sources):
                raise refusals[0] from None
            try:
                views.append(open_view(source, replace(options, tokenizer=Options()), token))
            except BundleError:
                raise error from None
    return views


def _tokens(view: View, ids: Sequence[int], mask: Sequence[int] | None = None) -> tuple[Token, ...]:
    flags = [None] * len(ids) if mask is None else [bool(flag) for flag in mask]
    return tuple(Token(i, label(view.data(i)), i in view.control_ids, f) for i, f in zip(ids, flags, strict=True))


def _text_samples(views: list[View], text: str) -> list[Sample]:
    samples = []
    for view in views:
        try:
            samples.append(Sample(view.name, "text", _tokens(view, view.ids([text]).tolist())))
        except ValueError as error:
            samples.append(Sample(view.name, "text", (), str(error)))
    if all(sample.problem for sample in samples):
        raise BundleError(f"{samples[0].problem}", place=views[0].name)
    return samples


def _conversations(files: list[CorpusFile], reader: Reader) -> Iterator[tuple[CorpusFile, str, int, Any]]:
    for batch in (batch for file in files for batch in reader.batches(Span(file))):
        for line, chat in zip(batch.lines, batch.documents, strict=True):
            yield batch.file, batch.unit or unit_of(batch.file), line, chat


def _chat_samples(
    views: list[View], chat: Places, reader: Reader, notes: list[str], counts: ChatCounts
) -> list[Sample]:
    encoders, files = [view.chats(reader.ignore) for view in views], find_files(as_list(chat), notes)
    found, samples = _conversations(files, reader), []
    for file, unit, number, conversation in islice(found, MAX_CHATS):
        try:
            encoded = [encoder.rows([conversation], must_train=False) for encoder in encoders]
        except ValueError as error:
            reader.refuse(file, number, error, unit=unit)
            continue
        for view, (ids, masks, more) in zip(views, encoded, strict=True):
            samples.append(Sample(view.name, f"{file.name} {unit} {number}", _tokens(view, ids.rows[0], masks.rows[0])))
            counts.add(more)
    with suppress(BundleError):
        if next(found, None):
            notes.append(f"Only the first {MAX_CHATS} conversations are shown.")
    if not samples:
        raise BundleError("it holds no conversation", "check the file and --field.", place=files[0])
    return samples


def _score(text_bytes: int, tokens: int, unknown: int, problem: str | None) -> Score:
    return Score(None, None, 0, problem) if problem else Score(tokens, text_bytes / tokens if tokens else None, unknown)


def _compare(views: list[View], file: CorpusFile, reader: Reader, max_bytes: float, progress: Any) -> Comparison:
    text_bytes, tokens, unknown = 0, [0] * len(views), [0] * len(views)
    problems: list[str | None] = [None] * len(views)
    with closing(reader.batches(Span(file), progress.update)) as batches:
        for batch in batches:
            texts = []
            for text in batch.documents:
                if text_bytes < max_bytes:
                    texts.append(text)
                    text_bytes += len(text.encode("utf-8", "surrogatepass"))
            for i, view in enumerate(views):
                try:
                    ids = view.ids([] if problems[i] else texts)
                except ValueError as error:
                    problems[i] = str(error)
                    continue
                tokens[i] += len(ids)
                unknown[i] += int(np.count_nonzero(ids == view.unknown_id)) if view.unknown_id is not None else 0
            if text_bytes >= max_bytes:
                break
    scores = (_score(text_bytes, *counts) for counts in zip(tokens, unknown, problems, strict=True))
    return Comparison(str(file), text_bytes, tuple(scores))


def _comparisons(views: list[View], files: list[CorpusFile], reader: Reader, max_bytes: float) -> list[Comparison]:
    total = sum(file.size_bytes for file in files)
    with tqdm(desc="comparing", total=total, unit="B", unit_scale=True, disable=None, leave=False) as progress:
        found = [_compare(views, file, reader, max_bytes, progress) for file in files]
    # A page gets passed on, so it names files without the folder that they all share.
    shared = os.path.commonprefix([comparison.file for comparison in found]).rfind("/") + 1
    return [dataclasses.replace(comparison, file=comparison.file[shared:]) for comparison in found]


def _total(comparisons: list[Comparison]) -> Comparison:
    text_bytes = sum(comparison.text_bytes for comparison in comparisons)
    scores = []
    for column in zip(*(comparison.scores for comparison in comparisons), strict=True):
        tokens, unknown = sum(score.tokens or 0 for score in column), sum(score.unknown_tokens for score in column)
        scores.append(_score(text_bytes, tokens, unknown, next((s.problem for s in column if s.problem), None)))
    return Comparison("all files", text_bytes, tuple(scores))


def _write_page(report: ShowReport, path: Path) -> None:
    environment = jinja2.Environment(
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: printable(value) if isinstance(value, str) else value,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    template = environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8"))
    rows = [*report.comparisons, *([report.total] if report.total else [])]
    longest = max((score.bytes_per_token or 0 for row in rows for score in row.scores), default=0)
    data = template.render(report=report, rows=rows, longest=longest).encode()
    draft = path.with_name(f".tokenbundle-{uuid.uuid4().hex}")
    with explained(path, "mend that and run it again."):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(data)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _is_replaceable(page: Path) -> bool:
    """Only an earlier page of ours, or an empty file, gives way."""
    if page.is_symlink() or not page.is_file() or page.suffix.lower() not in (".html", ".htm"):
        return False
    with explained(page, "check the path."), page.open("rb") as file:
        start = file.read(1024)
    return not start or _OUR_PAGE in start


def show(
    bundles: AnySource | Sequence[AnySource],
    *,
    text: str | None = None,
    chat: Places | None = None,
    corpus: Places = (),
    field: str | None = None,
    max_mb: float | None = None,
    skip_bad: bool = False,
    ignore: str | Iterable[str] = (),
    html: Place | None = None,
    trust_remote_code: bool = False,
    token: str | None = None,
    **options: Unpack[Keywords],
) -> ShowReport:
    """Text is ordinary text, as in `encode`: no marker is added or recognised. `max_mb` holds for each file."""
    sources = list(bundles) if isinstance(bundles, Iterable) and not isinstance(bundles, str) else [bundles]
    given, corpus = Options.of(options), as_list(corpus)
    if not sources or (text is None and chat is None and not corpus):
        raise BundleError("there is nothing to show", "name a bundle, and pass --text, --chat or --corpus.")
    page = None if html is None else Path(html).expanduser()
    if page and os.path.lexists(page) and not _is_replaceable(page):
        raise BundleError("it exists, and is not a page that `show` wrote", "give --html another name.", place=page)
    max_bytes = math.inf if max_mb is None else bytes_of(max_mb, "--max-mb")
    notes: list[str] = []
    files = find_files(corpus, notes) if corpus else []
    views = _views(sources, SourceOptions(given, trust_remote_code, sample=lambda: first_texts(files, field)), token)
    chats, counts = Reader(field=field, chat=True, skip_bad=skip_bad, ignore=ignored_names(ignore)), ChatCounts()
    texts = Reader(field=field, in_parts=True, skip_bad=skip_bad)

    samples = [] if text is None else _text_samples(views, text)
    samples += [] if chat is None else _chat_samples(views, chat, chats, notes, counts)
    comparisons = _comparisons(views, files, texts, max_bytes) if files else []
    for row in comparisons:
        for view, score in zip(views, row.scores, strict=True):
            if score.problem:
                notes.append(f"{view.name} refuses {row.file}: {score.problem}")
    report = ShowReport(
        tokenizers=tuple(view.name for view in views),
        vocab_sizes=tuple(view.vocab_size for view in views),
        samples=tuple(samples),
        comparisons=tuple(comparisons),
        total=_total(comparisons) if len(comparisons) > 1 else None,
        html=str(page) if page else None,
        skipped_count=chats.skipped_count + texts.skipped_count,
        skipped=(*chats.skipped, *texts.skipped),
        notes=tuple(notes),
        ignored=dict(counts.ignored),
        removed_reasoning=counts.removed_reasoning,
        typed_markers=counts.typed_markers,
    )
    if page:
        _write_page(report, page)
    return report
