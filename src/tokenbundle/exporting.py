"""`export`, and what `upload` and `verify` do with GGUF files. The `gguf` package is imported only for those."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from typing_extensions import Unpack

from . import models
from .bundle.names import GGUF
from .bundle.workspace import unchanging, workspace
from .errors import BundleError
from .families import Keywords, Options, Source, local_folder, read_source
from .hub.fetching import AnySource, Place, local_copy, local_source, name_of, refuse_empty
from .hub.gathering import to_pack
from .llamacpp.options import GgufOptions
from .llamacpp.original import Original
from .models import ExportReport, ModelOptions, find_checkpoint
from .models.saved import SavedModel, find_saved_model, refuse_missing_weights
from .packing import ModelChoice, PackOptions
from .packing.drafting import read_whole_source
from .packing.options import GgufWriter
from .report import VerifyReport
from .texts.places import as_list
from .verification import SourceOptions
from .verification.source_calls import notes_on

FORMATS = ("nanochat", "gguf")


def export(
    bundle: AnySource,
    out: Place,
    *,
    to: str = "nanochat",
    dtype: str | None = None,
    inexact: bool = False,
    model: Place | None = None,
    tokenizer_only: bool = False,
    corpus: Place | Sequence[Place] = (),
    field: str = "text",
    trust_remote_code: bool = False,
    token: str | None = None,
    **options: Unpack[Keywords],
) -> ExportReport:
    """Writes a nanochat bundle as a nanochat directory, or with `to="gguf"` any source as `model.gguf`.

    OUT must be new or empty. A GGUF file is refused unless llama.cpp will give the source's ids, or `inexact` is set.
    """
    refuse_empty(out)
    given, target = Options.of(options), Path(out).expanduser()
    if to not in FORMATS:
        raise BundleError(f"there is no format {to!r}", f"choose from {', '.join(FORMATS)}.")
    if to == "gguf":
        reading = SourceOptions(given, trust_remote_code, as_list(corpus), field, is_verified_later=False)
        write = gguf_writer(bundle, GgufOptions(dtype, inexact, reading.corpus, field))
        return _export_gguf(bundle, target, write, reading, model, ModelChoice(tokenizer_only=tokenizer_only), token)
    if dtype or inexact or model or tokenizer_only or corpus or given != Options():
        raise BundleError("an export to nanochat takes no options", "leave them out, or pass --to gguf.")
    with local_copy(bundle, ModelOptions(), token) as folder, unchanging(Path(folder).expanduser()):  # type: ignore[arg-type]
        return models.export(Path(folder).expanduser(), target)


def gguf_writer(source: AnySource, options: GgufOptions) -> GgufWriter:
    def write(found: Source, model: SavedModel | None, path: Path) -> ExportReport:
        from .llamacpp.run import write_gguf

        return write_gguf(Original(found, model, name_of(source)), path, options)

    return write


def _no_model_in(folder: Path) -> BundleError:
    return BundleError("no model is saved here", "give --model a folder that save_pretrained wrote.", place=folder)


def _model_to_export(place: Place, choice: ModelChoice) -> SavedModel | None:
    if choice.folder and choice.tokenizer_only:
        raise BundleError("--model and --tokenizer-only contradict each other", "leave one out.")
    if choice.tokenizer_only or not (folder := choice.folder or local_folder(place)):
        return None
    if saved := find_saved_model(folder):
        return saved
    refuse_missing_weights(folder)
    if choice.folder:
        raise _no_model_in(folder)
    if find_checkpoint(folder, ModelOptions()):
        raise BundleError(
            "llama.cpp does not have nanochat's network", "run it with transformers or vLLM.", place=folder
        )
    return None


def _export_gguf(
    source: AnySource,
    out: Path,
    write: GgufWriter,
    reading: SourceOptions,
    model: Place | None,
    choice: ModelChoice,
    token: str | None,
) -> ExportReport:
    with (
        workspace(out, must_be_empty=True) as space,
        to_pack(source, reading, model, PackOptions(reading.tokenizer, choice), token) as (origin, chosen),
    ):
        with unchanging(Path(origin.place).expanduser()):
            found = read_whole_source(origin.place, reading.tokenizer)
            report = write(found, _model_to_export(origin.place, chosen.model), space.staging / GGUF)
        space.fill()
    assert report.verified
    verified = dataclasses.replace(report.verified, target=str(out / GGUF))
    return dataclasses.replace(report, out=str(out), notes=[*origin.notes, *report.notes], verified=verified)


def verify_gguf_file(
    path: Path,
    against: AnySource | None,
    model: Path | None,
    reading: SourceOptions,
    token: str | None,
    *,
    strict: bool,
) -> VerifyReport:
    from .llamacpp.run import verify_gguf

    if against is None:
        raise BundleError("a GGUF file is checked against its source", "name that with --against.", place=path)
    if not path.is_file():
        raise BundleError("no such file", "check the path. A file on the Hub must be downloaded first.", place=path)
    with local_source(against, dataclasses.replace(reading, is_verified_later=False), None, token) as origin:
        folder = model or local_folder(origin.place)
        saved = find_saved_model(folder) if folder else None
        if model and not saved:
            raise _no_model_in(model)
        original = Original(read_source(origin.place, reading.tokenizer), saved, name_of(against))
        report = verify_gguf(path, original, GgufOptions(corpus=reading.corpus, field=reading.field), strict=strict)
    return dataclasses.replace(report, notes=notes_on(origin.calls))
