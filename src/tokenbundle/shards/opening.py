"""The tokenizer of an `encode`: opening it, the markers around each document, and its fingerprints."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ..errors import BundleError
from ..families import Options
from ..families.family import Marker
from ..families.lost_characters import LostCharacters, lost_characters
from ..families.summary import Summary
from ..families.unchanged_bundle import read_unchanged
from ..formats.reference import Frame
from .manifest import json_bytes

if TYPE_CHECKING:
    from ..families.chats.conversations import ChatEncoder


@dataclass(frozen=True)
class Opened:
    name: str
    tokenizer: Any
    summary: Summary
    recorded: Options  # those that it was packed with
    warnings: list[str] = field(default_factory=list)
    chats: "ChatEncoder | None" = None
    template: list[Any] = field(default_factory=list)  # all that decides the ids of a Jinja template's chats
    lost: LostCharacters | None = None


def open_tokenizer(
    bundle: Any,
    given: Options,
    *,
    chat: bool,
    ignore: Sequence[str],
    trust_remote_code: bool,
    sample: Callable[[], Sequence[str]],
    token: str | None,
) -> Opened:
    if not chat and (unchanged := read_unchanged(bundle, given)):
        return Opened(str(bundle), *unchanged)
    # These import transformers.
    from ..families.chats.conversations import chat_encoder
    from ..families.chats.template_tags import without_added_tags
    from ..hub.fetching import name_of, opened
    from ..verification import SourceOptions

    source, recorded = opened(bundle, SourceOptions(given, trust_remote_code, sample=sample), token)
    name, tokenizer, template = name_of(bundle), source.tokenizer, []
    warnings = [remark for remark in source.remarks if remark.startswith("Warning")]
    chats = chat_encoder(source, name, ignore) if chat else None
    if chats and not chats.has_format:
        text = without_added_tags(text) if isinstance(text := tokenizer.chat_template, str) else text
        template = [text, tokenizer.get_added_vocab(), tokenizer.bos_token, tokenizer.eos_token]
    lost = None if chat else lost_characters(tokenizer)
    return Opened(name, tokenizer, Summary.of(source), recorded, warnings, chats, template, lost)


def document_frame(opened: Opened, given: Options) -> Frame:
    """What goes around each document: the family's markers, or else a plain call's with EOS. Options outrank both."""
    if opened.template:
        return [], []
    roles, ids = opened.summary.document, opened.summary.marker_ids

    def marker(role: Marker) -> list[int]:
        if (found := ids[role]) is None:
            cause = f"it has no {role}_token to mark documents with"
            raise BundleError(cause, f"name one with --{role}.", place=opened.name)
        return [found]

    def side(role: Marker, usual: list[int], is_due: bool) -> list[int]:
        wanted, was_wanted = getattr(given, f"add_{role}"), getattr(opened.recorded, f"add_{role}")
        return [] if wanted is False else usual or (marker(role) if is_due or wanted or was_wanted else [])

    if roles is not None:
        return side("bos", [], "bos" in roles), side("eos", [], "eos" in roles)
    before, behind = opened.summary.frame
    has_end = bool(behind) or ids["eos"] is not None
    return side("bos", before, not has_end and ids["bos"] is not None), side("eos", behind, has_end)


def fingerprints(opened: Opened, frame: Frame) -> tuple[str, str]:
    """A hash of all that decides the ids, and one of the tokenizer alone. A source shares them with its bundle."""
    summary = opened.summary
    tokens = sorted(summary.added.items())
    plain = [
        [i, token.content, token.lstrip, token.rstrip, token.single_word] for i, token in tokens if not token.special
    ]
    common = [summary.family, summary.digest, summary.fingerprint, plain, summary.length]
    of_ids, of_tokenizer = [*common, frame, *opened.template], [*common, {token.content: i for i, token in tokens}]
    return hashlib.sha256(json_bytes(of_ids)).hexdigest(), hashlib.sha256(json_bytes(of_tokenizer)).hexdigest()
