"""Turns a source into a bundle."""

import dataclasses
import functools
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import probes
from ..bundle import names
from ..bundle.carrying import Carried, Carrier
from ..bundle.destination import Folder
from ..bundle.links import refuse_links_out
from ..bundle.manifest import Manifest, Recorded
from ..bundle.names import ADDED_TOKENS, CONFIG, MANIFEST, README, SPECIAL_TOKENS_MAP, TEMPLATE, TOKENIZER_CONFIG
from ..bundle.ownership import Owners, plan_bundle, with_manifest
from ..bundle.workspace import Workspace, unchanging, workspace
from ..errors import BundleError
from ..families import Options, Source, better_witness, bundle_family, frame_of, local_folder, read_source, read_witness
from ..families.defaults import default_files, input_files, vocabulary_files
from ..families.reference import attempt
from ..families.settings import NAMED_TEMPLATES
from ..families.templates import default_template, template_facts
from ..files import file_names, read_json, sha256, write_json
from ..models import Checkpoint, PackedModel, saved, write_model
from ..models.saved import SavedModel
from . import model_step
from .card import Address, CardOptions, model_card, readdressed, with_card_options
from .model_step import ModelChoice


@dataclass(frozen=True)
class PackOptions:
    source: Options = Options()
    model: ModelChoice = ModelChoice()
    card: CardOptions = CardOptions()
    address: Address | None = None  # where the bundle is about to be uploaded
    training: Mapping[str, Any] | None = None  # how the vocabulary was made, for the manifest
    unfetched: Sequence[str] = ()  # of a source on the Hub, the files that were not downloaded


@dataclass(frozen=True)
class PackReport:
    out: str
    family: str
    vocab_size: int
    engine: str
    files: tuple[str, ...]
    notes: tuple[str, ...]
    replaced: tuple[str, ...] = ()
    removed: tuple[str, ...] = ()
    model_files: tuple[str, ...] = ()
    left_behind: tuple[str, ...] = ()


@dataclass
class _Draft:
    """A bundle in a staging folder, without its manifest and what is `carried`."""

    source: Source
    carried: Carried = dataclasses.field(default_factory=Carried)
    notes: list[str] = dataclasses.field(default_factory=list)
    packed: PackedModel | None = None  # a nanochat checkpoint
    saved: SavedModel | None = None
    record: dict[str, Any] | None = None  # the manifest's, of a nanochat model
    model_files: Sequence[str] = ()
    used: Sequence[str] = ()  # the source's files that went into the bundle under other names


def pack_local(origin: str | os.PathLike[str], out: Path, options: PackOptions) -> PackReport:
    folder = local_folder(origin)
    in_place = bool(folder and out.is_dir() and folder.samefile(out))
    with workspace(out) as space, unchanging(folder) if folder and not in_place else nullcontext():
        destination, staging = Folder(out), space.staging
        bundle = (destination if in_place else Folder(folder)) if folder and bundle_family(folder) else None
        earlier = bundle.manifest if bundle else None
        draft = _Draft(_read(origin, folder, earlier, options.source))
        chosen = model_step.choose(origin, folder, draft.source, options.model, is_bundle=bundle is not None)
        if options.address:
            _refuse_links_in_source(origin, chosen)
        carrier = None
        if bundle:
            defaults, is_upload = functools.cache(lambda: default_files(bundle.path)), bool(options.address)
            carrier = Carrier(bundle, staging, draft.carried, defaults, in_place=in_place, is_upload=is_upload)
        if not (options.model.tokenizer_only or _has_chosen_eos(draft.source, folder, carrier, options, earlier)):
            draft.notes += model_step.end_with_the_turn(draft.source, chosen, earlier)
        _add_tokenizer(draft, staging)
        if carrier:
            if options.source.chat_template is not None:
                carrier.refuse_to_replace_template(options.source.chat_template)
            carrier.take_tokenizer_settings()
        if chosen:
            _add_model(draft, chosen, staging, options)
        elif bundle and carrier and not options.model.tokenizer_only:
            _keep_model(draft, bundle, carrier, options, in_place=in_place)
        draft.notes += carrier.notes if carrier else []
        manifest = _add_card(draft, _describe(draft, staging, options, earlier), staging, options, carrier, earlier)
        left_behind = () if in_place else _left_behind(draft, folder, manifest, options)
        report = _put_in_place(draft, manifest, space, destination, options, carrier.rewritten if carrier else ())
        return dataclasses.replace(report, left_behind=left_behind)


def _read(origin: str | os.PathLike[str], folder: Path | None, earlier: Manifest | None, options: Options) -> Source:
    if earlier and options != Options():  # The options may change what the manifest has recorded.
        _check_unchanged(origin, read_source(origin), earlier)
        earlier = None
    source = read_source(origin, options)
    if earlier:
        _check_unchanged(origin, source, earlier)
    if folder and (witness := better_witness(folder)):
        _check_agrees(source, witness)
    return source


def _has_chosen_eos(
    source: Source, folder: Path | None, carrier: Carrier | None, options: PackOptions, earlier: Manifest | None
) -> bool:
    """Whether an option or a config of the user's gave the EOS, and not the family's default."""
    if options.source.over(Options.of_manifest(earlier)).eos is not None:
        return True
    if carrier:
        return carrier.has_own_settings()
    return bool(folder and all((folder / name).is_file() for name in (source.family.files[0], TOKENIZER_CONFIG)))


def _add_tokenizer(draft: _Draft, staging: Path) -> None:
    source = draft.source
    draft.notes += [*source.notes, *source.remarks, *template_facts(source).notes]
    source.save(staging)
    if source.config:
        write_json(staging / CONFIG, source.config())


def _add_model(draft: _Draft, model: Checkpoint | SavedModel, staging: Path, options: PackOptions) -> None:
    tokenizer = draft.source.tokenizer
    if isinstance(model, SavedModel):
        if faults := saved.misfits(model, tokenizer):
            raise BundleError(faults[0])
        model_step.carry(model, staging, draft.carried, is_upload=bool(options.address))
        draft.saved, draft.model_files = model, model.files
        draft.notes += saved.remarks(model, tokenizer)
        return
    before = set(file_names(staging)) - {CONFIG}
    token_ids = {key: value for key, value in read_json(staging / CONFIG).items() if key.endswith("_token_id")}
    packed = write_model(model, staging, options.model.checkpoint, vocab_size=len(tokenizer), token_ids=token_ids)
    draft.packed, draft.record, draft.model_files = packed, packed.record, sorted(set(file_names(staging)) - before)
    draft.used = [os.fspath(model.weights), os.fspath(model.meta)]
    draft.notes += packed.notes


def _keep_model(draft: _Draft, bundle: Folder, carrier: Carrier, options: PackOptions, *, in_place: bool) -> None:
    """A bundle's own model. Until it is uploaded, its owner may still be at work on it."""
    carrier.refuse_other_weights()
    weights, model = [name for name in bundle.names if names.is_weights(name) and names.is_inside(name)], None
    try:
        model = saved.find_saved_model(bundle.path) if weights or not in_place else None
        draft.model_files = model.files if model else ()
    except BundleError as error:
        if options.address or not weights or CONFIG not in bundle.names:
            raise
        draft.model_files = saved.model_files(bundle.names, bundle.path)
        draft.notes.append(f"Warning: {error}")
    draft.record = carrier.take_model(draft.model_files)
    if model and not draft.record:
        faults = saved.misfits(model, draft.source.tokenizer)
        if faults and options.address:
            raise BundleError(faults[0])
        draft.saved = model
        draft.notes += [f"Warning: {fault}" for fault in faults]


def _add_card(
    draft: _Draft,
    manifest: Manifest,
    staging: Path,
    options: PackOptions,
    carrier: Carrier | None,
    earlier: Manifest | None,
) -> Manifest:
    path = staging / README
    is_theirs = bool(carrier and carrier.take_card())
    if not is_theirs and draft.saved and (own := model_step.own_card(draft.saved)):
        is_theirs = True
        path.write_bytes(own)
    if is_theirs:
        if options.card != CardOptions():
            path.write_bytes(with_card_options(path.read_bytes(), options.card))
        return dataclasses.replace(manifest, card=earlier.card if earlier else None)
    if carrier and draft.record and not draft.packed and (earlier_card := carrier.generated_card()):
        card = readdressed(earlier_card, options.address, draft.record)  # Only it has the figures of the run.
        path.write_bytes(with_card_options(card.encode(), options.card))
    else:
        model = draft.packed or draft.saved
        path.write_bytes(model_card(draft.source, options.address, model=model, manifest=manifest).encode())
    return dataclasses.replace(manifest, card=sha256(path))


def _left_behind(draft: _Draft, folder: Path | None, manifest: Manifest, options: PackOptions) -> tuple[str, ...]:
    """The files of the source's and the model's folders that are not in the bundle in any form."""
    taken = {*manifest.files, MANIFEST, TOKENIZER_CONFIG, SPECIAL_TOKENS_MAP, ADDED_TOKENS}
    taken |= {TEMPLATE} if isinstance(draft.source.tokenizer.chat_template, dict) else set()
    left = list(options.unfetched)
    for place in dict.fromkeys(filter(None, (folder, options.model.folder))):
        is_source, has_model = place == folder, draft.saved is not None and place == draft.saved.folder
        used = {*taken, *vocabulary_files(place, draft.source.family)} if is_source else set()
        used |= set(draft.model_files) if has_model else set()
        if (place / README).is_file() and (bundle_family(place) or (has_model and manifest.card is None)):
            used.add(README)
        for name in file_names(place):
            is_used = name in used or os.fspath(place / name) in draft.used
            if not (is_used or name.startswith(".") or (is_source and name.startswith(f"{NAMED_TEMPLATES}/"))):
                left.append(name)
    return tuple(sorted(set(left)))


def _check_unchanged(origin: object, source: Source, earlier: Manifest) -> None:
    """Packing a damaged bundle would give the damage a manifest that matches it."""
    reference = source.reference
    same_ids = all(reference.encode(probe["text"]) == probe["ids"] for probe in earlier.probes)
    if not same_ids or earlier.vocabulary != reference.digest():
        raise BundleError(
            f"{origin}: the vocabulary is not the one that {MANIFEST} records; pack the source into a new folder, "
            f"or delete {MANIFEST} if you meant to change it."
        )


def _check_agrees(source: Source, witness: Path) -> None:
    ours, theirs = source.reference, read_witness(witness)
    shared = theirs.tokens.keys() & ours.tokens.keys()
    same_ids = ours.encode_all(probes.TEXTS) == theirs.encode_all(probes.TEXTS)
    if not same_ids or any(ours.tokens[i] != theirs.tokens[i] for i in shared):
        raise BundleError(
            f"{witness}: it gives other ids than the {source.title} in the same folder; "
            "name the file that training used, instead of the folder."
        )


def _refuse_links_in_source(origin: str | os.PathLike[str], model: Checkpoint | SavedModel | None) -> None:
    """A file that the user has named is read wherever it leads. Those that we find in a folder are not."""
    if not (found := input_files(origin)):
        return
    folder, inputs = found
    if isinstance(model, Checkpoint):
        inputs += [path.relative_to(folder).as_posix() for path in (model.weights, model.meta)]
    refuse_links_out(folder, inputs, "put a copy in its place, or `pack` first and upload that bundle")


def _recorded(options: PackOptions, earlier: Manifest | None, template: str | None) -> Recorded | None:
    record: Any = dict((earlier and earlier.options) or {}) | options.source.over(Options.of_manifest(earlier)).record()
    record |= {key: value for key, value in vars(options.card).items() if value is not None}
    record |= {"model": options.model.folder.resolve().name} if options.model.folder else {}
    if record.pop("chat_template", None) and template:  # The bundle's own may have been edited since.
        record["chat_template"] = template
    record.pop("no_dummy_prefix", None)  # Format 1 gave it a key of its own.
    return record or None


def _describe(draft: _Draft, staging: Path, options: PackOptions, earlier: Manifest | None) -> Manifest:
    source, reference = draft.source, draft.source.reference
    hashes = {name: sha256(staging / name) for name in file_names(staging)} | draft.carried.hashes()
    texts = dict.fromkeys(map(reference.accepted, probes.TEXTS))
    training = options.training or (earlier and earlier.training)
    return Manifest(
        family=source.family.name,
        library=reference.library,
        files=hashes,
        generated=[name for name in sorted(hashes) if name not in draft.carried.adopted],
        vocabulary=reference.digest(),
        frame=list(reference.frame or frame_of(source.tokenizer)),
        probes=[{"text": t, "ids": ids} for t in texts if isinstance(ids := attempt(reference.encode, t), list)],
        chats=reference.chat_records(probes.CHATS),
        model=draft.record,
        training=dict(training) if training else None,
        no_dummy_prefix=options.source.no_dummy_prefix or bool(earlier and earlier.no_dummy_prefix),
        options=_recorded(options, earlier, default_template(source.tokenizer)),
        added_tokens={token.content: i for i, token in reference.added.items()} or None,
    )


def _put_in_place(
    draft: _Draft,
    manifest: Manifest,
    space: Workspace,
    destination: Folder,
    options: PackOptions,
    rewritten: Sequence[str],
) -> PackReport:
    """`rewritten` are the user's configs in which we change our own keys."""
    out, staging, source = space.out, space.staging, draft.source
    earlier_defaults = functools.cache(lambda: default_files(out))

    def defaults(name: str) -> Iterator[bytes]:
        if name in (manifest.generated or ()) and (staging / name).exists():
            yield (staging / name).read_bytes()
        if name in earlier_defaults():
            yield earlier_defaults()[name]

    destination.refuse_edited_manifest()
    plan = plan_bundle(Owners(destination, defaults), manifest, sha256(staging / README), replaceable=rewritten)
    if README in plan.spared and options.card != CardOptions():
        raise BundleError(f"{out / README}: it is yours, and stays as it is; write the licence and description there.")
    plan.manifest.write(staging)
    files = with_manifest(plan, destination, sha256(staging / MANIFEST)).files
    staying = [name for name in destination.names if name not in files.removed]
    draft.carried.stage(files.written, staging, links_weights=options.address is not None)
    space.swap(files, rewritten=tuple(rewritten))

    notes = draft.notes + [f"{out / name} is yours, and was kept." for name in plan.spared]
    for name in names.shadowing(plan.manifest.files, staying):
        notes.append(f"Warning: {out / name} is not the bundle's, and may shadow its files; move it if you can.")
    return PackReport(
        out=str(out),
        family=source.family.name,
        vocab_size=len(source.tokenizer),
        engine=source.tokenizer.engine,
        files=tuple(sorted((*plan.manifest.files, README, MANIFEST))),
        notes=tuple(notes),
        replaced=files.replaced,
        removed=files.removed,
        model_files=tuple(draft.model_files),
    )
