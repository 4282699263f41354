"""`show`: a text's or a chat's tokens, and tokenizers side by side on a corpus."""

import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from typing_extensions import Unpack

from ..errors import BundleError
from ..families import Keywords, Options
from ..families.chats.counts import ChatCounts
from ..texts.chats import ignored_names
from ..texts.places import CorpusFile, Place, Places, as_list, find_files
from ..texts.reading import Reader, Span, bytes_of, unit_of
from ..texts.samples import first_texts
from .comparing import Comparison, compare
from .page import is_replaceable, refusals, write_page
from .views import TextView, View, label, open_view, quick_view

MAX_CHATS = 20
AnyView = TypeVar("AnyView", bound=TextView)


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


def _views(sources: list[Any], options: Options, open_with: Callable[[Any, Options], AnyView]) -> list[AnyView]:
    """Of several sources, the options are for those that can take them: a rank file may be compared with a bundle."""
    views, errors = [], []
    for source in sources:
        try:
            views.append(open_with(source, options))
        except BundleError as error:
            errors.append(error)
            if options == Options() or len(errors) == len(sources):
                raise errors[0] from None
            try:
                views.append(open_with(source, Options()))
            except BundleError:
                raise error from None
    return views


def _tokens(view: TextView, ids: Sequence[int], mask: Sequence[int] | None = None) -> tuple[Token, ...]:
    flags = [None] * len(ids) if mask is None else [bool(flag) for flag in mask]
    return tuple(Token(i, label(view.data(i)), i in view.control_ids, f) for i, f in zip(ids, flags, strict=True))


def _text_samples(views: Sequence[TextView], text: str) -> list[Sample]:
    samples = []
    for view in views:
        try:
            samples.append(Sample(view.name, "text", _tokens(view, view.encode([text])[0].tolist())))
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
    views: list[View], files: list[CorpusFile], reader: Reader, notes: list[str], counts: ChatCounts
) -> list[Sample]:
    encoders = [view.chats(reader.ignore) for view in views]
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


def show(
    bundles: Place | object | Sequence[Place | object],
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
    if page and os.path.lexists(page) and not is_replaceable(page):
        raise BundleError("it exists, and is not a page that `show` wrote", "give --html another name.", place=page)
    max_bytes = math.inf if max_mb is None else bytes_of(max_mb, "--max-mb")
    notes: list[str] = []
    files = find_files(corpus, notes) if corpus else []
    chats, counts = Reader(field=field, chat=True, skip_bad=skip_bad, ignore=ignored_names(ignore)), ChatCounts()
    texts = Reader(field=field, in_parts=True, skip_bad=skip_bad)

    def open_whole(source: Any, options: Options) -> View:
        return open_view(source, options, trust_remote_code, lambda: first_texts(files, field), token)

    def open_for_text(source: Any, options: Options) -> TextView:
        return quick_view(source, options) or open_whole(source, options)

    whole = _views(sources, given, open_whole) if files or chat is not None else []
    views: Sequence[TextView] = whole or _views(sources, given, open_for_text)
    samples, page_notes = [] if text is None else _text_samples(views, text), list[str]()
    if chat is not None:
        samples += _chat_samples(whole, find_files(as_list(chat), notes), chats, page_notes, counts)
    comparisons, total = compare(whole, files, texts, max_bytes) if files else ([], None)
    report = ShowReport(
        tokenizers=tuple(view.name for view in views),
        vocab_sizes=tuple(view.vocab_size for view in views),
        samples=tuple(samples),
        comparisons=tuple(comparisons),
        total=total if len(comparisons) > 1 else None,
        html=str(page) if page else None,
        skipped_count=chats.skipped_count + texts.skipped_count,
        skipped=(*chats.skipped, *texts.skipped),
        notes=(*notes, *page_notes),
        ignored=dict(counts.ignored),
        removed_reasoning=counts.removed_reasoning,
        typed_markers=counts.typed_markers,
    )
    if page:
        write_page(report, page_notes, page)
    return replace(report, notes=(*report.notes, *refusals(report)))
