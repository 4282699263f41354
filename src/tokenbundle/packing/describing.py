"""Gives a draft its manifest and its card."""

import dataclasses
from typing import Any

from .. import probes
from ..bundle.destination import Destination, Folder
from ..bundle.manifest import Manifest, Recorded
from ..bundle.names import README
from ..bundle.ownership import Owners
from ..families import Options, frame_of
from ..families.chats.templates import default_template
from ..files import file_names, read_bounded, read_json, sha256
from ..formats.failures import attempt
from ..models.wrapped.naming import is_wrapped
from . import card_step
from .card import CardOptions, CardSubject, gguf_section, model_card
from .card_models import ModelSection, checkpoint_section, saved_model_section
from .card_ownership import existing_card
from .card_step import Card
from .draft import Draft
from .kept_model import json_in
from .network_step import network_section
from .options import PackOptions

_DECIDE_IDS = ("vocabulary", "frame", "added_tokens")


def described(draft: Draft, options: PackOptions, destination: Destination) -> tuple[Manifest, Card]:
    """The card is also written into the staging folder."""
    manifest = _manifest(draft, options, destination)
    model, checks = _model_section(draft, destination), draft.gguf.verified if draft.gguf else None
    about = CardSubject(draft.source, manifest, options.address, model, _licence_text(draft, destination), checks)
    generated = model_card(about)
    folder = draft.bundle or (Folder(draft.model_folder) if draft.model_folder else None)
    earlier = CardOptions() if destination is draft.bundle else CardOptions.of_manifest(destination.manifest)
    card = card_step.of_source(generated.encode(), folder, options.card, earlier)
    if card.from_source is None and draft.model_folder and folder and folder.path != draft.model_folder:
        card = card_step.of_source(generated.encode(), Folder(draft.model_folder), options.card, earlier)
    card = card_step.with_section(card, gguf_section(about))
    if card.from_source is not None and README in draft.left_behind:
        draft.left_behind.remove(README)
    if destination is not draft.bundle:
        card = card_step.over_existing(card, destination, options.card, is_upload=options.is_upload)
    elif card.generated is not None and card.from_source is not None and not destination.is_linked(README):
        card = dataclasses.replace(card, replaces_users=True)
    (draft.staging / README).write_bytes(card.data)
    # The hash of a card that the user has written over still says that the README is meant as a card.
    digest = card.digest() or (draft.bundle.manifest.card if draft.bundle and draft.bundle.manifest else None)
    return dataclasses.replace(manifest, card=digest, card_parts=card.parts(is_upload=options.is_upload)), card


def _model_section(draft: Draft, destination: Destination) -> ModelSection | None:
    if draft.record and is_wrapped(draft.record):
        return network_section(draft.source, draft.record)
    if draft.packed:
        return checkpoint_section(draft.source, draft.packed.record, draft.packed.card)
    if draft.record:
        card = existing_card(destination if draft.kept or not draft.bundle else draft.bundle)
        return checkpoint_section(draft.source, draft.record, card.table() if card else None)
    if saved := draft.saved:
        return saved_model_section(draft.source, saved.files, lambda name: read_json(saved.folder / name))
    if draft.kept and draft.kept.listed:
        return saved_model_section(draft.source, draft.kept.listed, lambda name: json_in(destination, name) or {})
    return None


def _licence_text(draft: Draft, destination: Destination) -> str:
    for name in ("LICENSE", "LICENSE.txt", "LICENSE.md"):
        if name in draft.copies.paths:
            return read_bounded(draft.copies.paths[name])[:1000].decode("utf-8-sig", "replace")
        if draft.kept and name in draft.kept.listed:
            return destination.read(name)[:1000].decode("utf-8-sig", "replace")
    return ""


def _manifest(draft: Draft, options: PackOptions, destination: Destination) -> Manifest:
    source, reference = draft.source, draft.source.reference
    earlier = draft.bundle.manifest if draft.bundle else None
    hashes = {name: sha256(draft.staging / name) for name in file_names(draft.staging)} | draft.copies.hashes()
    generated = [name for name in hashes if name not in draft.copies.users]
    kept = {name: digest for name, digest in draft.kept.listed.items() if name not in hashes} if draft.kept else {}
    generated += filter(Owners(destination).is_ours, kept)
    texts = dict.fromkeys(map(reference.accepted, (*probes.TEXTS, reference.example)))
    training = options.training or (earlier and earlier.training)
    manifest = Manifest(
        family=source.family.name,
        library=reference.library,
        files=hashes | kept,
        generated=sorted(generated),
        vocabulary=reference.digest(),
        frame=list(reference.frame or frame_of(source.tokenizer)),
        probes=[{"text": t, "ids": ids} for t in texts if isinstance(ids := attempt(reference.encode, t), list)],
        chats=reference.chat_records(probes.CHATS),
        model=draft.record,
        training=dict(training) if training else None,
        no_dummy_prefix=options.source.no_dummy_prefix or bool(earlier and earlier.no_dummy_prefix),
        options=_recorded(draft, options, earlier, destination.manifest),
        added_tokens={token.content: i for i, token in reference.added.items()} or None,
    )
    has_same_ids = earlier and all(getattr(earlier, key) == getattr(manifest, key) for key in _DECIDE_IDS)
    held_to = options.reference or (earlier.reference if earlier and has_same_ids else None)
    return dataclasses.replace(manifest, reference=held_to)


def _recorded(
    draft: Draft, options: PackOptions, earlier: Manifest | None, existing: Manifest | None
) -> Recorded | None:
    """`earlier` is the manifest of a source that is a bundle, and `existing` that of the destination."""
    record: Any = dict((earlier and earlier.options) or {}) | options.source.over(Options.of_manifest(earlier)).record()
    card = options.card.over(CardOptions.of_manifest(earlier)).over(CardOptions.of_manifest(existing))
    record |= {key: value for key, value in vars(card).items() if value is not None}
    record |= {"model": options.model.folder.resolve().name} if options.model.folder else {}
    if record.pop("chat_template", None) and (template := default_template(draft.source.tokenizer)):
        record["chat_template"] = template  # The bundle's own may have been edited since.
    record.pop("no_dummy_prefix", None)  # Format 1 gave it a key of its own.
    record.pop("include", None)
    kept = ((existing and existing.options) or {}).get("include", ()) if draft.kept and draft.kept.listed else ()
    record |= {"include": included} if (included := sorted({*draft.included, *kept})) else {}
    return record or None
