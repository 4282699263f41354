"""Puts a source's tokenizer and model into a staging folder, for a fresh pack and for a repack."""

import dataclasses
import functools
import os
from pathlib import Path

from .. import probes
from ..bundle.destination import Destination, Folder
from ..bundle.links import refuse_links_out
from ..bundle.manifest import Manifest
from ..bundle.names import CONFIG, MANIFEST, TOKENIZER_CONFIG, is_inside, is_weights, marks_model
from ..bundle.repacking import Repacker
from ..errors import BundleError
from ..families import Options, Source, better_witness, bundle_family, local_folder, read_source, read_witness
from ..families.chats.templates import template_facts
from ..families.defaults import default_files, input_files
from ..families.stock import is_overruled_by
from ..files import write_json
from ..models import Checkpoint, find_checkpoint, saved
from ..models.saved import SavedModel
from ..models.wrapped.naming import is_wrapped
from . import model_step
from .draft import Draft
from .kept_model import kept_model
from .options import PackOptions

Origin = str | os.PathLike[str]


def draft_of_source(
    origin: Origin, folder: Path | None, staging: Path, options: PackOptions, destination: Destination
) -> Draft:
    """For any source but a bundle. `folder` is the source, if that is a folder."""
    if options.source.code is False and folder and find_checkpoint(folder, options.model.checkpoint):
        _refuse_network_without_code(origin, options)
    draft = Draft(_read(origin, folder, options.source), staging, folder)
    chosen = model_step.choose(origin, folder, draft.source, options.model, is_bundle=False)
    if options.source.code is None and isinstance(chosen, SavedModel) and is_overruled_by(draft.source, chosen.folder):
        draft.source = _read(origin, folder, dataclasses.replace(options.source, code=True))
        draft.notes.append(
            "The tokenizer goes with our class, since beside this model transformers would change its ids."
        )
    _refuse_links_in_source(origin, chosen, options)
    if not chosen:
        draft.kept = kept_model(destination, draft.source, replace=options.replace)
    has_config = folder and all((folder / name).is_file() for name in (draft.source.family.files[0], TOKENIZER_CONFIG))
    if options.source.eos is None and not has_config:
        model_step.end_with_the_turn(draft, chosen, None)
    _add_tokenizer(draft)
    model_step.add_model(draft, chosen, options, destination)
    return draft


def draft_of_bundle(
    origin: Origin, bundle: Folder, staging: Path, options: PackOptions, destination: Destination
) -> Draft:
    """The user's edits and the bundle's own model go into the new bundle. In place, `destination` is `bundle`."""
    earlier, in_place = bundle.manifest, destination is bundle
    if options.source.code is False and earlier and earlier.model and not is_wrapped(earlier.model):
        _refuse_network_without_code(origin, options)
    draft = Draft(_read_bundle(origin, bundle, options.source), staging, bundle.path, bundle)
    chosen = model_step.choose(origin, bundle.path, draft.source, options.model, is_bundle=True)
    _refuse_links_in_source(origin, chosen, options)
    defaults = functools.cache(lambda: default_files(bundle.path))
    repacker = Repacker(bundle, staging, draft.copies, defaults, in_place=in_place, is_upload=options.is_upload)
    takes_own_model = not (chosen or options.model.tokenizer_only)
    if takes_own_model:
        repacker.refuse_other_weights()
        _find_own_model(draft, bundle, options, in_place=in_place)
    if not (chosen or draft.model_files):
        draft.kept = kept_model(destination, draft.source, replace=options.replace)
    if options.source.over(Options.of_manifest(earlier)).eos is None and not repacker.has_own_settings():
        model_step.end_with_the_turn(draft, chosen, earlier if takes_own_model else None)
    _add_tokenizer(draft)
    if options.source.chat_template is not None:
        repacker.refuse_to_replace_template(options.source.chat_template)
    repacker.take_tokenizer_settings()
    if takes_own_model:
        _take_own_model(draft, bundle, repacker, options)
    if not draft.model_files:
        model_step.add_model(draft, chosen, options, destination)
    draft.notes += repacker.notes
    draft.rewritten = repacker.rewritten
    return draft


def _refuse_network_without_code(origin: Origin, options: PackOptions) -> None:
    if not (options.model.tokenizer_only or options.model.folder or options.model.network):
        raise BundleError(
            "a nanochat model goes with our code", "pass --tokenizer-only, or leave --no-code out.", place=origin
        )


def read_whole_source(origin: Origin, options: Options) -> Source:
    """Reads a source as a pack does, which refuses a folder whose files disagree."""
    folder = local_folder(origin)
    if folder and bundle_family(folder):
        return _read_bundle(origin, Folder(folder), options)
    return _read(origin, folder, options)


def _read(origin: Origin, folder: Path | None, options: Options) -> Source:
    source = read_source(origin, options)
    if folder and (witness := better_witness(folder)):
        _check_agrees(source, witness)
    return source


def _read_bundle(origin: Origin, bundle: Folder, options: Options) -> Source:
    source = read_source(origin, options)
    if bundle.manifest:  # The options may change what the manifest has recorded.
        is_as_packed = options == Options() and options.code is None
        _check_unchanged(origin, source if is_as_packed else read_source(origin), bundle.manifest)
    if witness := better_witness(bundle.path):
        _check_agrees(source, witness)
    return source


def _add_tokenizer(draft: Draft) -> None:
    source = draft.source
    draft.notes += [*source.notes, *source.remarks, *template_facts(source).notes]
    source.save(draft.staging)
    if source.config:
        write_json(draft.staging / CONFIG, source.config())


def _find_own_model(draft: Draft, bundle: Folder, options: PackOptions, *, in_place: bool) -> None:
    """Until a bundle is uploaded, its owner may still be at work on its model, so most faults are only warnings."""
    weights = [name for name in bundle.names if marks_model(name) and is_inside(name)]
    try:
        draft.saved = saved.find_saved_model(bundle.path) if weights or not in_place else None
        draft.model_files = list(draft.saved.files if draft.saved else ())
        if options.is_upload and not draft.saved:
            saved.refuse_missing_weights(bundle.path)
    except BundleError as error:
        if not options.is_upload and weights and not any(map(is_weights, weights)) and in_place:
            return  # The weights are of a kind that no bundle holds, and stay in the folder as they are.
        if options.is_upload or not weights or CONFIG not in bundle.names:
            raise
        draft.model_files = saved.model_files(bundle.names, bundle.path)
        draft.notes.append(f"Warning: {error}")


def _take_own_model(draft: Draft, bundle: Folder, repacker: Repacker, options: PackOptions) -> None:
    included = ((bundle.manifest and bundle.manifest.options) or {}).get("include", ())
    draft.included = [name for name in included if name in bundle.names and is_inside(name)]
    draft.record = repacker.take_model(draft.model_files)
    for name in draft.included:
        repacker.take(name)
    if not draft.model_files:
        return
    draft.model_folder = bundle.path
    if draft.saved and not draft.record:
        faults = saved.misfits(draft.saved, draft.source.tokenizer)
        if faults and options.is_upload:
            raise BundleError(faults[0])
        draft.notes += [f"Warning: {fault}" for fault in faults]


def _check_unchanged(origin: object, source: Source, earlier: Manifest) -> None:
    """Packing a damaged bundle would give the damage a manifest that matches it."""
    reference = source.reference
    same_ids = all(reference.encode(probe["text"]) == probe["ids"] for probe in earlier.probes)
    if not same_ids or earlier.vocabulary != reference.digest():
        raise BundleError(
            f"the vocabulary is not the one that {MANIFEST} records",
            f"pack the source into a new folder, or delete {MANIFEST} if you meant to change it.",
            place=origin,
        )


def _check_agrees(source: Source, witness: Path) -> None:
    ours, theirs = source.reference, read_witness(witness)
    shared = theirs.tokens.keys() & ours.tokens.keys()
    same_ids = ours.encode_all(probes.TEXTS) == theirs.encode_all(probes.TEXTS)
    if not same_ids or any(ours.tokens[i] != theirs.tokens[i] for i in shared):
        raise BundleError(
            f"it gives other ids than the {source.title} in the same folder",
            "name the file that training used, instead of the folder.",
            place=witness,
        )


def _refuse_links_in_source(origin: Origin, model: model_step.Chosen, options: PackOptions) -> None:
    """An upload reads a file that the user has named wherever it leads, but none that we find in a folder."""
    if not (options.is_upload and (found := input_files(origin))):
        return
    folder, inputs = found
    if isinstance(model, Checkpoint):
        inputs += [path.relative_to(folder).as_posix() for path in (model.weights, model.meta)]
    refuse_links_out(folder, inputs, "put a copy in its place, or `pack` first and upload that bundle")
