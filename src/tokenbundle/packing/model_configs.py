"""Changes to the copies of a saved model's configs, without which a download would not behave as its source does."""

from typing import Any

from ..bundle.names import (
    ADAPTER_CONFIG,
    CONFIG,
    PROCESSOR_CONFIG,
    PROCESSOR_CONFIGS,
    PROCESSOR_TEMPLATE,
    TEMPLATE,
    is_inside,
)
from ..errors import BundleError
from ..files import read_json, write_json
from ..formats.settings import NAMED_TEMPLATES
from ..models.adapters import BASE_KEY
from .draft import Draft
from .options import PackOptions


def fit_model_configs(draft: Draft, options: PackOptions) -> None:
    if not (model := draft.saved):
        return
    if CONFIG not in model.files:  # Beside an adapter, a tokenizer's own config.json would pass for its base's.
        (draft.staging / CONFIG).unlink(missing_ok=True)
    if model.adapter is not None and model.config and options.address:
        _name_own_repo_as_base(draft, model.adapter, options.address.repo_id, options.address.branch)
    if any(name in model.files for name in (*PROCESSOR_CONFIGS, PROCESSOR_TEMPLATE)):
        _give_templates_to_processor(draft, options.source.chat_template)


def _rewrite(draft: Draft, name: str, content: dict[str, Any]) -> None:
    if content != read_json(draft.copies.paths[name]):
        draft.copies.drop(name)
        write_json(draft.staging / name, content)


def _name_own_repo_as_base(draft: Draft, adapter: dict[str, Any], repo_id: str, branch: str | None) -> None:
    """From a folder, transformers takes the base that lies beside an adapter. From a repo, it takes the one named."""
    if (adapter.get(BASE_KEY), adapter.get("revision")) != (repo_id, branch):
        _rewrite(draft, ADAPTER_CONFIG, adapter | {BASE_KEY: repo_id, "revision": branch})
        draft.notes.append(f"The copy of {ADAPTER_CONFIG} names {repo_id} as its base, since the base goes there too.")


def _give_templates_to_processor(draft: Draft, chosen: str | None) -> None:
    """A processor prefers its own two files, then reads the Jinja files, and never the tokenizer's config."""
    paths, templates = draft.copies.paths, draft.source.tokenizer.chat_template
    if chosen is not None:
        for name in (PROCESSOR_TEMPLATE, PROCESSOR_CONFIG):
            if name in paths and (content := read_json(paths[name])).get("chat_template"):
                _rewrite(draft, name, content | {"chat_template": chosen})
    elif isinstance(templates, dict) and PROCESSOR_TEMPLATE not in paths:  # transformers refuses both at once.
        for key, text in templates.items():
            name = TEMPLATE if key == "default" else f"{NAMED_TEMPLATES}/{key}.jinja"
            if not is_inside(name) or "/" in key:
                raise BundleError(
                    f"a chat template is named {key[:60]!r}, which no file can be", "rename it.", place=draft.folder
                )
            if name not in paths:
                (draft.staging / name).parent.mkdir(exist_ok=True)
                (draft.staging / name).write_bytes(text.encode())
