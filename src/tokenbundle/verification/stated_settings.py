"""What the configs in a folder state: markers, stop ids and chat templates. The folder is a repo's, or its source's."""

import dataclasses
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ..bundle.manifest import Manifest
from ..bundle.names import CONFIG, GENERATION_CONFIG, SPECIAL_TOKENS_MAP, TEMPLATE, TOKENIZER_CONFIG
from ..families import Options, bundle_family
from ..families.defaults import input_files
from ..families.finding import family_of
from ..files import decoded, read_bounded
from ..formats import settings

DEFAULT = "default"


@dataclass(frozen=True)
class StatedSettings:
    """What a source states besides its vocabulary. The repo may choose whatever the source does not state."""

    folder: Path | None = None
    roles: Mapping[str, str] = field(default_factory=dict)
    templates: Mapping[str, str] = field(default_factory=dict)
    stops: tuple[int, ...] = ()
    chosen: Mapping[str, str] = field(default_factory=dict)  # roles from the options of `pack`, which are accepted too


def roles_in(config: Mapping[str, Any]) -> dict[str, str]:
    named = {role: settings.content_of(config.get(role)) for role in settings.ROLES}
    return {role: name for role, name in named.items() if isinstance(name, str) and name}


def ids_in(config: Mapping[str, Any], key: str) -> list[int]:
    """A negative id stands for none."""
    given = config.get(key)
    return [i for i in (given if isinstance(given, list) else [given]) if type(i) is int and i >= 0]


def templates_in_config(folder: Path) -> dict[str, str]:
    given = settings.json_in(folder, TOKENIZER_CONFIG).get("chat_template")
    if isinstance(given, list):
        given = {str(each.get("name")): each.get("template") for each in given if isinstance(each, dict)}
    named = given if isinstance(given, dict) else {DEFAULT: given}
    return {str(name): text for name, text in named.items() if text and isinstance(text, str)}


def templates_in_files(folder: Path) -> dict[str, str]:
    """As transformers reads them, with universal newlines."""
    paths = (folder / name for name in settings.file_names(folder) if name.endswith(".jinja"))
    texts = {DEFAULT if path == folder / TEMPLATE else path.stem: decoded(read_bounded(path), path) for path in paths}
    return {name: re.sub("\r\n?", "\n", text) for name, text in texts.items()}


def templates_in(folder: Path) -> dict[str, str]:
    """A folder's chat templates, by name. The `.jinja` files win over the config."""
    return templates_in_files(folder) or templates_in_config(folder)


def _of_folder(folder: Path) -> StatedSettings:
    roles = roles_in(settings.json_in(folder, SPECIAL_TOKENS_MAP)) | roles_in(
        settings.json_in(folder, TOKENIZER_CONFIG)
    )
    generation = settings.json_in(folder, GENERATION_CONFIG) or settings.json_in(folder, CONFIG)
    return StatedSettings(folder, roles, templates_in(folder), tuple(ids_in(generation, "eos_token_id")))


def read_source_settings(
    source: str | os.PathLike[str] | None, given: Options, manifest: Manifest | None
) -> StatedSettings:
    """Options override the source's configs, whether they are given now or were given to `pack`."""
    folder = found[0] if source is not None and (found := input_files(source)) else None
    is_beside_a_pickle = folder and family_of(folder).takes_checkpoints and not bundle_family(folder)
    source_settings = _of_folder(folder) if folder and not is_beside_a_pickle else StatedSettings()
    recorded, roles, templates = Options.of_manifest(manifest), dict(source_settings.roles), source_settings.templates
    if manifest:  # A bundle's model may come from elsewhere, and a chat-tuned checkpoint has its own EOS.
        source_settings = dataclasses.replace(source_settings, stops=())
        roles = {
            role: name for role, name in roles.items() if not (manifest.model and role in ("eos_token", "pad_token"))
        }
        templates = {name: text.removeprefix("\ufeff") for name, text in templates.items()}
    if template := given.over(recorded).chat_template:
        templates = {**templates, DEFAULT: template}
    named, chosen = ({f"{role}_token": name for role, name in each.markers.items()} for each in (given, recorded))
    roles = ({} if source is None else chosen) | roles | named
    return dataclasses.replace(source_settings, roles=roles, templates=templates, chosen=chosen)
