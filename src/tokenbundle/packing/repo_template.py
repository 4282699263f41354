"""Keeps a chat template that was edited in the repo through the next upload."""

import hashlib
import json
import os
from contextlib import suppress
from dataclasses import dataclass

from ..bundle.destination import Destination
from ..bundle.manifest import Manifest
from ..bundle.names import TEMPLATE, TOKENIZER_CONFIG
from ..bundle.ownership import Owners
from ..errors import BundleError
from ..families import Options, read_source
from ..formats.settings import NAMED_TEMPLATES
from ..formats.template_file import template_text


@dataclass(frozen=True)
class KeptTemplate:
    text: str
    data: bytes  # the repo's file
    source_digest: str  # the SHA-256 of the source's template, which this one replaces


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode("utf-8", "surrogatepass")).hexdigest()


def _text_of(repo: Destination, name: str) -> str:
    return template_text(repo.read(name), repo.place_of(name))


def _is_edited(repo: Destination, name: str) -> bool:
    return repo.manifest is not None and repo.sha256(name) not in (None, repo.manifest.files.get(name))


def _current(repo: Destination) -> tuple[str, bytes] | None:
    """The repo's template, and the bytes of a file for it. The user may have edited the file or the config's copy."""
    in_file = (_text_of(repo, TEMPLATE), repo.read(TEMPLATE)) if TEMPLATE in repo.names else None
    if _is_edited(repo, TOKENIZER_CONFIG) and not _is_edited(repo, TEMPLATE):
        with suppress(ValueError, AttributeError, RecursionError):
            data = json.loads(repo.read(TOKENIZER_CONFIG)).get("chat_template").encode()
            if (text := template_text(data, TOKENIZER_CONFIG)) and not (in_file and in_file[0] == text):
                return text, data
    return in_file


def kept_template(repo: Destination, origin: str | os.PathLike[str], options: Options) -> KeptTemplate | None:
    """The repo's template, if it is to take the place of the source's. `--chat-template` overrides both."""
    if options.chat_template is not None:
        return None
    earlier, current = repo.manifest, _current(repo)
    uploaded = earlier and (earlier.source_template or earlier.files.get(TEMPLATE))  # the earlier source's digest
    is_edit = bool(
        earlier and current and uploaded not in (_digest(current[0]), hashlib.sha256(current[1]).hexdigest())
    )
    named = [name for name in repo.names if name.startswith(f"{NAMED_TEMPLATES}/") and _is_edited(repo, name)]
    if not (is_edit or named or Owners(repo).is_theirs(TEMPLATE)):
        return None
    source = read_source(origin, options)
    own = source.tokenizer.chat_template
    if isinstance(own, dict):
        _refuse_other_named(repo, own, [*named, TEMPLATE] if _is_edited(repo, TEMPLATE) else named)
        return None
    if not (own and current) or current[0] == own:
        return None  # The bundle has nothing that would overwrite the repo's template.
    kept = KeptTemplate(*current, _digest(own))
    if source.reference.chat:  # The source's template is only the one that we generate for its family.
        return kept
    if is_edit and uploaded not in (None, kept.source_digest):
        raise BundleError(
            "it was edited in the repo, and the source's template has changed too",
            "pass --chat-template with the one that is to stay.",
            place=repo.place_of(TEMPLATE),
        )
    return kept if is_edit else None


def source_digest(kept: KeptTemplate | None, template: object, manifest: Manifest) -> str | None:
    """The hash of the source's template, by which the next upload detects an edit. None if the file has that hash."""
    digest = kept.source_digest if kept else _digest(template) if isinstance(template, str) else None
    return None if digest == manifest.files.get(TEMPLATE) else digest


def _refuse_other_named(repo: Destination, templates: dict[str, str], edited: list[str]) -> None:
    for name in edited:
        key = "default" if name == TEMPLATE else name.removeprefix(f"{NAMED_TEMPLATES}/").removesuffix(".jinja")
        if key in templates and templates[key] != _text_of(repo, name):
            raise BundleError(
                "it was edited in the repo, and the source has another version among its named templates",
                "copy the edit into the source, or delete the file from the repo.",
                place=repo.place_of(name),
            )
