"""`extend` and `trim`: a source to a new, verified bundle with another vocabulary."""

import dataclasses
import glob
import json
import math
import re
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from ..api import pack
from ..bundle.manifest import read_manifest
from ..bundle.names import MANIFEST, README
from ..bundle.workspace import workspace
from ..errors import BundleError
from ..families import read_source
from ..hub.addresses import is_repo_id, remote_name
from ..hub.fetching import AnySource, called, name_of, refuse_empty
from ..models.saved import find_saved_model
from ..packing import CardOptions, ModelChoice, PackOptions, PackReport, pack_local
from ..packing.card_merging import parts_of
from ..report import VerifyReport
from ..texts.places import Place, Places, as_list, find_files
from ..texts.reading import Reader, bytes_of
from ..verification import Repo, VerifyOptions, verify_repo
from .changes import Base, Change, extension, trimming, write_change
from .checks import resize_checks
from .configs import ID_MAP
from .corpus import read_documents, size_bytes, split_corpus
from .following import Model
from .reading import read_vocabulary
from .results import ResizeReport, TextFigures
from .tables import parameter_count

DEFAULT_MAX_MB = 100
# Copies of the weights in these formats would keep the old vocabulary.
_OTHER_FORMATS = (
    "onnx",
    "coreml",
    "openvino",
    "original",
    "*.onnx",
    "*.onnx_data",
    "*.gguf",
    "*.h5",
    "*.msgpack",
    "*.ot",
    "*.tflite",
    "pytorch_model*.bin*",
)
_NOTABLE_LOSS = 0.02  # A model that needs this share more bits than its base is said to need training.
_CHECKED_TEXTS = 200


@dataclass(frozen=True)
class _Job:
    source: AnySource
    corpus: Places
    out: Place
    choose: Callable[[Base], Change]
    tune_minutes: float
    unchanged: Places
    field: str
    max_mb: float
    skip_bad: bool
    measure: bool
    packing: dict[str, Any]


def extend(
    model: AnySource,
    corpus: Places,
    *,
    add: int,
    out: Place,
    tune_minutes: float = 0,
    unchanged: Places = (),
    field: str = "text",
    max_mb: float = DEFAULT_MAX_MB,
    skip_bad: bool = False,
    measure: bool = True,
    **packing: Any,
) -> ResizeReport:
    """Goes on merging from where a vocabulary stopped, until it has `add` more ids. OUT must be new or empty.

    Every old id keeps its token, and the text of `unchanged` keeps its ids. The other options are those of `pack`.
    """
    if add < 1:
        raise BundleError(f"--add is {add:,}", "give the number of new ids, such as 2000.")
    if not 0 <= tune_minutes < math.inf:
        raise BundleError(f"--tune-minutes is {tune_minutes:g}", "give a number of minutes, such as 10.")
    choose = partial(extension, add=add)
    return _run(_Job(model, corpus, out, choose, tune_minutes, unchanged, field, max_mb, skip_bad, measure, packing))


def trim(
    model: AnySource,
    corpus: Places,
    *,
    keep: int,
    out: Place,
    unchanged: Places = (),
    field: str = "text",
    max_mb: float = DEFAULT_MAX_MB,
    skip_bad: bool = False,
    measure: bool = True,
    **packing: Any,
) -> ResizeReport:
    """Keeps the `keep` ids that the corpus needs most, and numbers them anew. OUT must be new or empty.

    Any text still encodes, and the text of `unchanged` keeps its tokens. The other options are those of `pack`.
    """
    choose = partial(trimming, keep=keep)
    return _run(_Job(model, corpus, out, choose, 0, unchanged, field, max_mb, skip_bad, measure, packing))


def _base_name(source: AnySource) -> tuple[str, bool]:
    """The source's repo where that is known, or else its name without the folders above it."""
    name = name_of(source)
    if remote := remote_name(name, bare=False):
        return remote[0], True
    path = Path(name).expanduser().absolute()
    cached = re.search(r"/models--([^/]+?)--([^/]+)/snapshots/", path.as_posix())
    if cached and is_repo_id(repo_id := f"{cached[1]}/{cached[2]}"):
        return repo_id, True
    return path.resolve().name, False


def _base_licence(folder: Path) -> str | None:
    entries = (part.text for part in parts_of((folder / README).read_bytes()) if part.is_metadata)
    found = (re.fullmatch(r"""license: *['"]?([a-zA-Z][\w.+-]{0,63})['"]? *""", text, re.ASCII) for text in entries)
    return next((match[1] for match in found if match), None)


def _run(job: _Job) -> ResizeReport:
    refuse_empty(job.out)
    started, out, notes = time.perf_counter(), Path(job.out).expanduser(), list[str]()
    reader, max_bytes = Reader(field=job.field, in_parts=True, skip_bad=job.skip_bad), bytes_of(job.max_mb, "--max-mb")
    with workspace(out, must_be_empty=True) as space:
        corpus = split_corpus(read_documents(reader, find_files(as_list(job.corpus), notes), max_bytes, notes))
        other_files = find_files(places, notes) if (places := as_list(job.unchanged)) else []
        unchanged = split_corpus(read_documents(reader, other_files, max_bytes, notes), held_out_share=0.5)
        # Both folders are on OUT's disk, since a temporary folder may be too small for weights.
        folder, bundle = space.staging / "source", space.staging / "bundle"
        with called(folder, name_of(job.source)), called(bundle, str(out)):
            _pack_base(job, folder)
            source = read_source(folder)
            vocabulary = read_vocabulary(folder, source)
            trust = bool(job.packing.get("trust_remote_code"))
            model = Model.in_folder(folder, vocabulary.size, trust_remote_code=trust, measures=job.measure)
            report = _resize(job, Base(folder, source, vocabulary, model, corpus, unchanged), bundle)
        if report.ok:
            shutil.rmtree(folder)
            for path in bundle.rename(space.staging / ".bundle").iterdir():
                path.rename(space.staging / path.name)
            space.fill()
    return dataclasses.replace(
        report,
        seconds=time.perf_counter() - started,
        skipped_count=reader.skipped_count,
        skipped=tuple(reader.skipped),
        notes=(*notes, *report.notes),
    )


def _pack_base(job: _Job, folder: Path) -> None:
    given = job.packing.get("exclude", ())
    exclude = [*([given] if isinstance(given, str) else given), *_OTHER_FORMATS]
    options: dict[str, Any] = job.packing | {"exclude": exclude}
    pack(job.source, folder, **options)


def _figures(
    base: Base, change: Change, texts: Sequence[str], sample: list[str], *losses: float | None
) -> TextFigures | None:
    counts = (sum(len(each.encode(text)) for text in texts) for each in (base.vocabulary, change.vocabulary))
    measured_bytes = 0 if None in losses else size_bytes(sample)
    return TextFigures(size_bytes(texts), next(counts), next(counts), measured_bytes, *losses) if texts else None


def _resize(job: _Job, base: Base, bundle: Path) -> ResizeReport:
    model, (name, is_repo) = base.model, _base_name(job.source)
    if job.tune_minutes and not model:
        raise BundleError("there is no model to tune", "leave --tune-minutes out, or name a source with weights.")
    if job.tune_minutes and model:
        model.refuse_tuning()
    change = job.choose(base)
    texts = [base.corpus.held_out, base.unchanged.held_out or base.unchanged.learned]
    samples = [model.sample(each) if model else [] for each in texts]
    before = model.losses(base.vocabulary, base.start, samples) if model else [None, None]
    tuning = write_change(base, change, job.tune_minutes)
    after = model.losses(change.vocabulary, [change.id_map[i] for i in base.start], samples) if model else [None, None]
    held_out, unchanged = (_figures(base, change, *each) for each in zip(texts, samples, before, after, strict=True))

    growths = [figures.loss_growth for figures in (held_out, unchanged) if figures and figures.loss_growth is not None]
    needs_training = True if model and change.new_tokens and not (tuning and tuning.steps) else None
    if held_out and held_out.loss_growth is not None:
        needs_training = not all(growth <= _NOTABLE_LOSS for growth in growths)
    record = {"base": name, "base_is_repo": is_repo, "base_vocab_size": base.vocabulary.size}
    packed = _pack_result(job, base, bundle, record | {"needs_training": needs_training})
    verified = _verified(job, base, change, bundle)
    saved = find_saved_model(bundle)
    return ResizeReport(
        out=str(Path(job.out).expanduser()),
        ok=verified.ok,
        family=packed.family,
        base=name,
        vocab_size_before=base.vocabulary.size,
        vocab_size=change.vocabulary.size,
        parameters_before=model.parameters if model else None,
        parameters=parameter_count(saved) if saved else None,
        held_out=held_out,
        unchanged=unchanged,
        needs_training=needs_training,
        tuning=tuning,
        seconds=0,
        skipped_count=0,
        skipped=(),
        notes=(*_notes(job, base), *(note for note in packed.notes if note.startswith("Warning"))),
        verified=verified,
    )


def _notes(job: _Job, base: Base) -> Iterator[str]:
    if not base.corpus.held_out:
        yield "The corpus is too small to hold any of it out, so there are no figures for it."
    if base.model and job.measure and base.model.cause_not_to_run:
        yield f"Bits per byte were not measured, since {base.model.cause_not_to_run}."


def _pack_result(job: _Job, base: Base, bundle: Path, record: dict[str, Any]) -> PackReport:
    """The base's card and manifest describe another model. Only its licence is carried over."""
    folder, manifest = base.folder, read_manifest(base.folder)
    card = CardOptions(job.packing.get("license") or _base_licence(folder), job.packing.get("description"))
    included = [*((manifest and manifest.options) or {}).get("include", ()), ID_MAP]
    for name in (README, MANIFEST):
        (folder / name).unlink()
    choice = ModelChoice(include=[glob.escape(name) for name in included if (folder / name).is_file()])
    return pack_local(folder, bundle, PackOptions(model=choice, card=card, training={"resized": record}))


def _verified(job: _Job, base: Base, change: Change, bundle: Path) -> VerifyReport:
    parts = (base.corpus.held_out, base.corpus.learned, base.unchanged.learned)
    texts = [text for part in parts for text in part[:_CHECKED_TEXTS]]
    (sample := bundle.with_name("sample.jsonl")).write_text("".join(json.dumps({"text": t}) + "\n" for t in texts))
    options = VerifyOptions(base.folder, [sample], trust_remote_code=bool(job.packing.get("trust_remote_code")))
    report = verify_repo(Repo.local(bundle, str(job.out)), options)
    sample.unlink()
    written = read_source(bundle)
    checks = resize_checks(base.source, written, read_vocabulary(bundle, written), change.id_map, texts)
    return dataclasses.replace(report, ok=report.ok and all(c.ok for c in checks), checks=(*report.checks, *checks))
