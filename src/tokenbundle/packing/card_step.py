"""Chooses a bundle's card: the one that we generate, the source's own, or either with the user's additions."""

import codecs
import dataclasses
import hashlib
import re
from collections.abc import Sequence
from dataclasses import dataclass

from huggingface_hub import ModelCard, ModelCardData

from ..bundle.destination import Destination, Folder
from ..bundle.links import refuse_links_out
from ..bundle.manifest import CardParts
from ..bundle.names import README
from .card import CardOptions, with_card_options
from .card_merging import Part, digests, merged, parts_of
from .card_ownership import existing_card

_WRITTEN_BY_PEFT = re.compile(r"(base_model|library_name|pipeline_tag|tags):|### Framework versions$|- PEFT [\w.]+$")


@dataclass(frozen=True)
class Card:
    data: bytes  # the README of the new bundle
    generated: bytes | None  # our own text alone; None if the source's card takes its place
    from_source: bytes | None = None  # the source's card, or ours with what the user added in the source
    replaces_users: bool = False  # It may overwrite a README that the user has written or edited.

    def digest(self) -> str | None:
        return None if self.generated is None else hashlib.sha256(self.generated).hexdigest()

    def parts(self, *, is_upload: bool) -> CardParts | None:
        """The digests for the manifest. In a folder, the source's text may be the only copy, so it is not recorded."""
        generated = digests(parts_of(self.generated or b""))
        has_source_card = is_upload and self.from_source is not None and _has_metadata(self.from_source)
        others = digests(parts_of(self.from_source or b"")) if has_source_card else []
        from_source = [digest for digest in others if digest not in generated]
        return {"generated": generated, "from_source": from_source} if generated or from_source else None


def _has_metadata(card: bytes) -> bool:
    return card.removeprefix(codecs.BOM_UTF8).startswith(b"---")


def _is_blank_form(parts: Sequence[Part]) -> bool:
    """Whether this is the Hub's form for a card, as PEFT saves it, with nothing filled in."""
    if not any(part.text == "# Model Card for Model ID" for part in parts):
        return False
    form = {part.text for part in parts_of(ModelCard.from_template(ModelCardData()).content.encode())}
    return all(part.text in form or _WRITTEN_BY_PEFT.match(part.text) for part in parts)


def of_source(generated: bytes, folder: Folder | None, given: CardOptions, earlier: CardOptions) -> Card:
    """`folder` is the source's, if it is a bundle or has the model. `earlier` has the destination's options."""
    if not folder:
        return Card(generated, generated)
    refuse_links_out(folder.path, [README] if folder.sha256(README) else [])
    own = existing_card(folder, new=generated)
    if not own or own.is_unchanged or _is_blank_form(own.parts):
        return Card(generated, generated)
    if own.has_our_text:
        data = _with_given_metadata(merged(own.data, own.ours, own.written, generated), given)
        return Card(data, generated, data)
    if not (_has_metadata(own.data) or (folder.manifest and folder.manifest.card)):
        return Card(generated, generated)  # That README is about something else, such as a project's code.
    has_licence = any(part.is_metadata and part.key == "license" for part in own.parts)
    data = with_card_options(
        own.data, given.over(dataclasses.replace(earlier, license=None) if has_licence else earlier)
    )
    return Card(data, None, data)


def over_existing(card: Card, place: Destination, given: CardOptions, *, is_upload: bool) -> Card:
    """Keeps what the user has added to the card that is in the folder or the repo now."""
    is_from_source = is_upload and card.from_source is not None
    current = existing_card(place, new=card.data, with_source_parts=is_from_source)
    if not current or current.is_unchanged or place.is_linked(README):
        return card
    if not current.has_our_text:
        return dataclasses.replace(card, replaces_users=is_from_source)
    data = _with_given_metadata(merged(current.data, current.ours, current.written, card.data), given)
    return dataclasses.replace(card, data=data, replaces_users=True)


def with_section(card: Card, section: str) -> Card:
    """Adds a section of ours to the source's own card, which has taken our card's place."""
    if card.generated is not None or not section or section.partition("\n")[0].encode() in card.data:
        return card
    data = card.data.rstrip() + f"\n\n{section}\n".encode()
    return dataclasses.replace(card, data=data, from_source=data)


def _with_given_metadata(card: bytes, given: CardOptions) -> bytes:
    """`--license` and `--base-model` win over what the user has written into the card."""
    return with_card_options(card, dataclasses.replace(given, description=None))
