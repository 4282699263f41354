"""The Hub's rules for what it refuses or ignores. The local Hub applies them, and `upload` uses them in messages."""

import re
from collections.abc import Iterator
from typing import Any

import yaml
from pathspec import GitIgnoreSpec

# A new repo's .gitattributes sends these through LFS, among many others that no bundle holds.
DEFAULT_ATTRIBUTES = "".join(
    f"*.{suffix} filter=lfs diff=lfs merge=lfs -text\n" for suffix in ("bin", "model", "pkl", "pt", "safetensors")
).encode()
_METADATA = re.compile(r"(?s)\s*---[\r\n]+(.*?)[\r\n]+---[ \t]*([\r\n]|$)")
_TEXTS = ("library_name", "pipeline_tag", "license_name", "license_link")
_TEXTS_OR_LISTS = ("license", "language", "tags", "datasets", "metrics", "base_model")


class _CardLoader(yaml.SafeLoader):
    """The Hub reads YAML 1.2, in which `no`, the code for Norwegian, is text. So are `yes`, `on` and `off`."""

    def construct_yaml_bool(self, node: yaml.ScalarNode) -> Any:
        return {"true": True, "false": False}.get(node.value.lower(), node.value)


_CardLoader.add_constructor("tag:yaml.org,2002:bool", _CardLoader.construct_yaml_bool)


def ignoring_rule(gitignore: bytes, name: str) -> str | None:
    """The line of a repo's `.gitignore` that keeps a file out of commits, with its number."""
    lines = gitignore.decode("utf-8-sig", "replace").splitlines()
    rule = None
    for number, line in enumerate(lines, 1):
        try:
            ignores = GitIgnoreSpec.from_lines([line]).check_file(name).include
        except ValueError:  # git passes over a malformed line.
            continue
        if ignores is not None:
            rule = f"{line.strip()!r} on line {number}" if ignores else None
    return rule


def is_tracked_by_lfs(attributes: bytes, name: str) -> bool:
    patterns = re.findall(rb"(?m)^(\S+)\s.*\bfilter=lfs\b", attributes)
    return ignoring_rule(b"\n".join(patterns), name) is not None


def card_faults(card: str) -> Iterator[str]:
    """The faults in a card's metadata. Only the form of a licence or a language is checked, not the name."""
    header = _METADATA.match(card)
    try:
        metadata = yaml.load(header[1], _CardLoader) if header else None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        yield f"Invalid YAML in README.md: {error}"
        return
    if not isinstance(metadata, dict | None):
        yield "the metadata must be an object"
        return
    for key, value in (metadata or {}).items():
        if key not in (*_TEXTS, *_TEXTS_OR_LISTS) or value is None:
            continue
        items = value if isinstance(value, list) and key in _TEXTS_OR_LISTS else [value]
        if not all(isinstance(item, str) for item in items):
            yield f'"{key}" must be a string{" or an array of strings" * (key in _TEXTS_OR_LISTS)}'
        elif "" in items:
            yield f'"{key}" is not allowed to be empty'
        elif key == "license" and not all(re.fullmatch(r"[a-z][a-z0-9.+-]*", item) for item in items):
            yield '"license" must be one of the Hub\'s identifiers, such as apache-2.0, mit or other'
        elif key == "language" and not all(re.fullmatch("[a-z]{2,3}|code|multilingual", item) for item in items):
            yield '"language" must be an ISO 639 code of two or three lowercase letters, "code" or "multilingual"'
