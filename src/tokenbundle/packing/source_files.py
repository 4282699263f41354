"""Accounts for each file of the source's and the model's folders: it is in the bundle, or it is left behind."""

import os
from collections.abc import Collection
from pathlib import Path

from ..bundle.links import refuse_links_out
from ..bundle.names import (
    ADDED_TOKENS,
    GGUF,
    MANIFEST,
    MODULES,
    README,
    SPECIAL_TOKENS_MAP,
    STOCK_FILE,
    TEMPLATE,
    TOKENIZER_CONFIG,
    is_any_weights,
)
from ..bundle.released import siblings_of
from ..families import FAMILIES, bundle_family
from ..families.defaults import vocabulary_files
from ..files import file_names, read_bounded
from ..formats import settings
from ..formats.own_classes import own_classes
from ..formats.saved import SPIECE_FILES, VOCABULARY_FILES
from ..models.saved import SavedModel
from ..models.wrapped.naming import CODE_FOLDER
from . import remaining_files
from .draft import Draft
from .options import PackOptions

_SETTINGS = (MANIFEST, TOKENIZER_CONFIG, SPECIAL_TOKENS_MAP, ADDED_TOKENS)


def sort_out(draft: Draft, options: PackOptions, *, in_place: bool) -> None:
    """Adds the files that `--include` asks for, and notes those that are left behind."""
    choice, sent = options.model, {*file_names(draft.staging), *draft.copies.paths}
    folders = list(dict.fromkeys(filter(None, (draft.folder, choice.folder))))
    if draft.folder and draft.saved and draft.saved.folder in draft.folder.parents and MODULES in sent:
        folders.remove(draft.folder)  # The tokenizer is that of one of the model's modules.
    remaining = {folder: _remaining(draft, folder, sent) for folder in folders}
    everything = [*(name for names in remaining.values() for name in names), *options.unfetched]
    own_names = {name.removeprefix(CODE_FOLDER) for name in sent} if choice.network else set()
    remaining_files.refuse_idle_globs(folders[-1] if folders else "the source", everything, sent | own_names, choice)
    for folder, names in reversed(remaining.items()):
        for name in remaining_files.included(names, choice):
            if name != README and name not in sent and name not in draft.included:
                refuse_links_out(folder, [name] if options.is_upload or not is_any_weights(name) else [])
                draft.copies.add(name, folder / name, is_users=True)
                draft.included.append(name)
    if in_place:
        return
    for folder, names in remaining.items():
        has_model = draft.model_folder == folder
        if has_model or not (choice.tokenizer_only or choice.folder or choice.network):
            tokenizer = _tokenizer_files(folder, has_template=TEMPLATE in sent)
            made = (draft.bundle and draft.bundle.manifest and draft.bundle.manifest.generated) or ()
            decided = {*tokenizer, *draft.included, *({GGUF} & {*made, *sent})}
            others = [name for name in (*names, *options.unfetched) if name not in decided]
            named = _named_by(draft.saved, others) if draft.saved and has_model else ()
            remaining_files.refuse_undecided(folder, others, choice, has_model=has_model, named=named)
    draft.left_behind = sorted(set(everything) - set(draft.included))


def _remaining(draft: Draft, folder: Path, sent: Collection[str]) -> list[str]:
    """The files of a folder that are not in the bundle in any form. The card step looks at the README."""
    is_source = folder == draft.folder
    used = {*sent, *_SETTINGS, *vocabulary_files(folder, draft.source.family)} if is_source else set()
    used |= {TEMPLATE} if is_source and isinstance(draft.source.tokenizer.chat_template, dict) else set()
    used |= set(draft.model_files) if folder == draft.model_folder else set()
    used |= {README} if bundle_family(folder) else set()

    # A file that a link in the bundle leads to is in the bundle under the link's name.
    linked = {os.path.realpath(path) for path in draft.copies.paths.values() if path.is_symlink()}

    def is_used(name: str) -> bool:
        is_template = is_source and name.startswith(f"{settings.NAMED_TEMPLATES}/")
        is_linked = bool(linked) and os.path.realpath(folder / name) in linked
        return name in used or is_template or is_linked or os.fspath(folder / name) in draft.converted

    return [name for name in file_names(folder) if not (is_used(name) or name.startswith("."))]


def _tokenizer_files(folder: Path, *, has_template: bool) -> set[str]:
    """The files of a folder's tokenizer, for which the bundle's tokenizer stands."""
    names = {*_SETTINGS, STOCK_FILE, *VOCABULARY_FILES, *SPIECE_FILES}
    names |= {name for family in FAMILIES for name in vocabulary_files(folder, family)}
    names |= set(settings.file_names(folder)) if has_template else set()
    code = [f"{name.rpartition('.')[0]}.py" for name in own_classes(folder)]
    for name in code:
        if os.path.isfile(folder / name):
            code += [sibling for sibling in siblings_of(read_bounded(folder / name)) if sibling not in code]
    return names | set(code)


def _named_by(model: SavedModel, names: Collection[str]) -> list[str]:
    """Those names that stand in quotes in the model's configs or code, as that of a file which it opens would."""
    readable = [name for name in model.files if name.endswith(("config.json", ".py"))]
    text = b"".join(read_bounded(model.folder / name) for name in readable)
    with_suffix = (name for name in names if "." in name and name != README)
    return [name for name in with_suffix if any(os.fsencode(f"{quote}{name}{quote}") in text for quote in "'\"")]
