"""Reads from chat templates the words that may change what they write: strings, numbers, keys and variables."""

import ast
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jinja2
from jinja2 import nodes

from ..formats.failures import attempt

_NOT_VARIABLES = {
    *("messages", "tools", "documents", "add_generation_prompt", "continue_final_message", "conversations"),
    *("chat_template", "return_assistant_tokens_mask", "raise_exception", "strftime_now", "self", "loop", "caller"),
    *jinja2.defaults.DEFAULT_NAMESPACE,
}
_MOST_WORDS = 150
_SHORT_TEXT = re.compile("[^\ud800-\udfff]{1,60}")
_GENERATION_TAG = re.compile(r"(\{%[-+]?\s*)(end)?generation\b")


@dataclass(frozen=True)
class Words:
    """What some templates mention."""

    strings: Sequence[str]
    numbers: Sequence[int]
    keys: Sequence[str]  # A message may have such a key, or such a role or type.
    variables: Sequence[str]  # A caller may pass these.
    compared: Sequence[tuple[str, Any]]  # a key, and a value that a template compares it with


def _unique(items: Iterable[Any]) -> list[Any]:
    return list(dict.fromkeys(items))[:_MOST_WORDS]


def _tokens(template: str) -> list[tuple[str, str]]:
    found = []
    with suppress(jinja2.TemplateError):  # Rendering reports it.
        found += [(kind, text) for _, kind, text in jinja2.Environment().lex(template) if kind != "whitespace"]
    return found


def _parsed(template: str) -> nodes.Template:
    """An empty tree if the template is malformed, which rendering reports. A generation block is read as an `if`."""
    environment = jinja2.Environment(extensions=["jinja2.ext.loopcontrols"])
    plain = _GENERATION_TAG.sub(lambda tag: tag[1] + ("endif" if tag[2] else "if true"), template)
    try:
        return environment.parse(plain)
    except (jinja2.TemplateError, RecursionError):
        return environment.parse("")


def _variables(template: str, tree: nodes.Template) -> Iterator[str]:
    """The names that a template reads from its caller. One that it also sets counts only if it has a default.

    Jinja's `find_undeclared_variables` would evaluate the template's constants here, with no limit of time.
    """
    names = list(tree.find_all(nodes.Name))
    own = {each.name for each in names if each.ctx != "load"} | {each.name for each in tree.find_all(nodes.Macro)}
    for name in sorted({each.name for each in names} - _NOT_VARIABLES):
        default = rf"\b{name}\s*(is (not |un)?defined|\|\s*default)|set\s+{name}\s*=\s*\(?{name}\b"
        if not name.endswith("_token") and (name not in own or re.search(default, template)):
            yield name


def _compared(tree: nodes.Template) -> Iterator[tuple[str, Any]]:
    """Finds `channel` and `"final"` in `message.channel == "final"`, and in `message.get("channel") in ["final"]`."""
    for comparison in tree.find_all(nodes.Compare):
        values = [each.value for each in comparison.find_all(nodes.Const)]
        keys = [each.attr for each in comparison.find_all(nodes.Getattr) if not hasattr(dict, each.attr)]
        for lookup in comparison.find_all((nodes.Getitem, nodes.Call)):
            keys += [each.value for each in lookup.find_all(nodes.Const) if isinstance(each.value, str)]
        yield from ((key, value) for key in keys for value in values if value != key and key.isidentifier())


def words_in(templates: Sequence[str]) -> Words:
    """The words that only some of the templates have come first."""
    each = [_tokens(template) for template in templates]
    shared = set.intersection(*map(set, each)) if each else set()
    pairs = sorted((pair for tokens in each for pair in itertools.pairwise(tokens)), key=lambda pair: pair[1] in shared)
    literals = (attempt(ast.literal_eval, text.replace("\n", "\\n")) for _, (kind, text) in pairs if kind == "string")
    strings = _unique(text for text in literals if isinstance(text, str) and _SHORT_TEXT.fullmatch(text))
    attributes = (text for (_, before), (kind, text) in pairs if kind == "name" and before == ".")
    keys = (key for key in itertools.chain(strings, attributes) if key.isidentifier() and not hasattr(dict, key))
    numbers = (int(text) for _, (kind, text) in pairs if kind == "integer" and text.isdecimal() and len(text) < 9)
    trees = list(map(_parsed, templates))
    variables = (name for template, tree in zip(templates, trees, strict=True) for name in _variables(template, tree))
    compared = (pair for tree in trees for pair in _compared(tree) if pair[0] not in ("role", "content"))
    return Words(strings, _unique(numbers), _unique(keys), _unique(variables), _unique(compared))
