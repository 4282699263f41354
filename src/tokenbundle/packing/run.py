"""Turns a source into a bundle: in a folder, or ready for a commit to a repo."""

import dataclasses
import functools
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path

from ..bundle.destination import Destination, Folder
from ..bundle.manifest import Manifest
from ..bundle.names import MANIFEST, PROCESSOR_TEMPLATE, README, TEMPLATE, is_vocabulary, shadowing
from ..bundle.ownership import BundlePlan, Owners, Rules, plan_bundle, with_manifest
from ..bundle.workspace import explained_writing, unchanging, workspace
from ..errors import BundleError
from ..families import Options, bundle_family, local_folder
from ..families.chats.templates import STOCK_CHATS
from ..families.defaults import default_files
from ..files import sha256
from ..models import adapters
from ..report import VerifyReport
from . import update_rules
from .card import CardOptions
from .card_step import Card
from .describing import described
from .draft import Draft
from .drafting import Origin, draft_of_bundle, draft_of_source
from .model_configs import fit_model_configs
from .model_step import add_gguf
from .options import PackOptions
from .repo_template import kept_template, source_digest
from .source_files import sort_out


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
    details: tuple[str, ...] = ()  # those of the notes that ask nothing of the user
    gguf: VerifyReport | None = None  # the checks of the GGUF file, if one was written


@dataclass(frozen=True)
class PackedForRepo:
    report: PackReport
    plan: BundlePlan  # what the commit is to do
    source: Options  # the options that give the bundle's tokenizer from the source, with what the repo has added


def pack_local(origin: Origin, out: Path, options: PackOptions) -> PackReport:
    folder = local_folder(origin)
    in_place = bool(folder and out.is_dir() and folder.samefile(out))
    with workspace(out) as space, unchanging(folder) if folder and not in_place else nullcontext():
        destination = Folder(out)
        destination.refuse_edited_manifest()
        draft = _draft(origin, space.staging, options, destination, in_place=in_place)
        manifest, card = described(draft, options, destination)
        plan = _plan_for_folder(origin, draft, manifest, card, destination, options, in_place=in_place)
        files = plan.files
        staying = [name for name in destination.names if name not in files.removed]
        draft.copies.stage(files.written, space.staging, links_weights=False)
        rewritten = [*draft.rewritten, *([README] if card.replaces_users and README in files.replaced else [])]
        space.swap(files, rewritten=tuple(rewritten))
    draft.notes += [f"{out / name} is yours, and was kept." for name in _kept_names(draft, plan)]
    for name in shadowing(plan.manifest.files, staying):
        draft.notes.append(f"Warning: {out / name} is not the bundle's, and may shadow its files; move it if you can.")
    return dataclasses.replace(_report(draft, plan, str(out)), replaced=files.replaced, removed=files.removed)


def pack_for_repo(origin: Origin, staging: Path, options: PackOptions, repo: Destination) -> PackedForRepo:
    """Writes the bundle into an empty folder, with links for weights that are copied, and plans its commit."""
    assert options.address
    repo_id, folder = options.address.repo_id, local_folder(origin)
    with unchanging(folder) if folder else nullcontext(), explained_writing(staging):
        if template := kept_template(repo, origin, options.source):
            options = dataclasses.replace(
                options, source=dataclasses.replace(options.source, chat_template=template.text, adds_tags=False)
            )
        draft = _draft(origin, staging, options, repo, in_place=False)
        if template:
            (staging / TEMPLATE).write_bytes(template.data)
            draft.copies.users.add(TEMPLATE)
            draft.notes.append(f"The repo's {TEMPLATE} is yours, and was kept; pass --chat-template to replace it.")
        manifest, card = described(draft, options, repo)
        digest = source_digest(template, draft.source.tokenizer.chat_template, manifest)
        manifest = dataclasses.replace(manifest, source_template=digest)
        plan = _plan_for_repo(draft, manifest, card, repo, options)
        draft.copies.stage(plan.manifest.files, staging, links_weights=True)
    source = options.source
    if draft.kept and draft.record and source.eos is None:  # The kept model's stage may have chosen the EOS.
        source = dataclasses.replace(source, eos=draft.source.tokenizer.eos_token)
    plan = dataclasses.replace(plan, spared=tuple(_kept_names(draft, plan)))
    return PackedForRepo(_report(draft, plan, repo_id), plan, source)


def _draft(origin: Origin, staging: Path, options: PackOptions, destination: Destination, *, in_place: bool) -> Draft:
    if (folder := local_folder(origin)) and bundle_family(folder):
        bundle = destination if in_place and isinstance(destination, Folder) else Folder(folder)
        draft = draft_of_bundle(origin, bundle, staging, options, destination)
    else:
        draft = draft_of_source(origin, folder, staging, options, destination)
    fit_model_configs(draft, options)
    add_gguf(draft, options)
    sort_out(draft, options, in_place=in_place)
    return draft


def _plan_for_folder(
    origin: Origin,
    draft: Draft,
    manifest: Manifest,
    card: Card,
    folder: Folder,
    options: PackOptions,
    *,
    in_place: bool,
) -> BundlePlan:
    earlier_defaults = functools.cache(lambda: default_files(folder.path))

    def defaults(name: str) -> Iterator[bytes]:
        if name in (manifest.generated or ()) and (draft.staging / name).exists():
            yield (draft.staging / name).read_bytes()
        if name in earlier_defaults():
            yield earlier_defaults()[name]

    owners, rules = Owners(folder, defaults), Rules()
    if draft.model_files:
        sources = list(filter(None, (draft.folder, options.model.folder)))
        has_checkpoint = draft.packed is not None
        rules = update_rules.folder_rules(
            owners, manifest, sources, replace=options.replace, has_checkpoint=has_checkpoint
        )
    vocabulary = filter(is_vocabulary, manifest.generated or ()) if options.replace else ()
    rules = dataclasses.replace(rules, replaceable=[*rules.replaceable, *vocabulary, *draft.rewritten])
    plan = _plan(draft, manifest, card, owners, rules)
    if README in plan.spared and options.card != CardOptions():
        raise BundleError(
            "it is yours, and stays as it is", "write the licence and description there.", place=folder.place_of(README)
        )
    if not (options.replace or (in_place and draft.bundle)):
        update_rules.refuse_lost_vocabulary(folder, plan.files, origin, draft.source)
    return plan


def _plan_for_repo(draft: Draft, manifest: Manifest, card: Card, repo: Destination, options: PackOptions) -> BundlePlan:
    assert options.address
    owners, rules = Owners(repo), Rules(manifest.files)
    if draft.model_files:
        adapter = draft.saved.adapter if draft.saved and not draft.saved.config else None
        is_own_base = adapter is not None and adapters.base_name(adapter) == options.address.repo_id
        rules = update_rules.repo_rules(owners, manifest, replace=options.replace, is_own_base=is_own_base)
    return _plan(draft, manifest, card, owners, rules)


def _plan(draft: Draft, manifest: Manifest, card: Card, owners: Owners, rules: Rules) -> BundlePlan:
    """Also writes the manifest, as it fits the destination, into the staging folder."""
    place = owners.place
    replaceable = [*rules.replaceable, *([README] if card.replaces_users else [])]
    kept = [*rules.kept, *(draft.kept.files if draft.kept else ())]
    plan = plan_bundle(owners, manifest, sha256(draft.staging / README), Rules(replaceable, rules.removed, kept))
    is_stale = PROCESSOR_TEMPLATE in place.names and PROCESSOR_TEMPLATE not in (*plan.files.removed, *draft.model_files)
    if is_stale and TEMPLATE in plan.files.replaced:
        raise BundleError(
            "a processor would go on using this template, and the tokenizer the new one",
            "delete that file, or pack the tokenizer together with its model.",
            place=place.place_of(PROCESSOR_TEMPLATE),
        )
    plan.manifest.write(draft.staging)
    return with_manifest(plan, place, sha256(draft.staging / MANIFEST))


def _kept_names(draft: Draft, plan: BundlePlan) -> list[str]:
    return list(dict.fromkeys([*plan.spared, *(draft.kept.listed if draft.kept else ())]))


def _report(draft: Draft, plan: BundlePlan, out: str) -> PackReport:
    source = draft.source
    return PackReport(
        out=out,
        family=source.family.name,
        vocab_size=len(source.tokenizer),
        engine=source.tokenizer.engine,
        files=tuple(sorted((*plan.manifest.files, README, MANIFEST))),
        notes=tuple(draft.notes),
        model_files=tuple(draft.model_files),
        left_behind=tuple(draft.left_behind),
        details=tuple(note for note in draft.notes if note in (*source.notes, STOCK_CHATS)),
        gguf=draft.gguf.verified if draft.gguf else None,
    )
