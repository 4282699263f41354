"""Checks of chats: their ids, their masks, and where generation stops."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

from .. import probes
from ..report import Check, Finding
from .differences import mismatch
from .reader import Reader
from .repo import Repo

_SYSTEM, _QUESTION, _REPLY = "zebra", "quartz", "violin"
_PLAIN = [{"role": "user", "content": _QUESTION}, {"role": "assistant", "content": _REPLY}]
_MASK_REMEDY = "put {% generation %} around exactly what the assistant is trained on, its closing marker included"
_SYSTEM_REMEDY = "render the system message as training did, or refuse it with raise_exception"
_MOST_MARKERS = 16


def _text(messages: Sequence[Any]) -> str:
    return json.dumps(messages, ensure_ascii=False)


def _has_chats(reader: Reader) -> bool:
    """A class may render chats by itself, with no template."""
    return bool(reader.facts["template"]) or isinstance(reader.chat(_PLAIN), list)


def check_chats(reader: Reader, chats: Sequence[dict[str, Any]], *, required: bool) -> Check:
    """Compares with the training-time ids and masks. The chats go from the simplest up, and each fault is told once.

    Unless a chat format is `required`, a repo that has none gets only a warning: it may be for a base model.
    """
    if not required and not _has_chats(reader):
        finding = Finding("the repo has no chat template", "add one, if the model was trained on chats", warning=True)
        return reader.check("chats and masks", 0, "chats", [finding])
    findings: dict[str, Finding] = {}
    for chat in chats:
        for finding in _chat_faults(reader, chat["messages"], chat["ids"], chat["mask"]):
            findings.setdefault(finding.remedy, finding)
    return reader.check("chats and masks", len(chats), "chats", findings.values())


def _chat_faults(reader: Reader, messages: list[Any], ids: list[int], mask: list[int]) -> Iterator[Finding]:
    text = _text(messages)
    if (found := reader.chat(messages)) != ids:
        if isinstance(found, list) and messages[0]["role"] == "system" and found == reader.chat(messages[1:]):
            yield Finding("the chat template drops the system message", _SYSTEM_REMEDY, text, ids, found)
        else:
            problem = "BOS is doubled in a chat" if found == ids[:1] + ids else "chat ids differ from training"
            yield mismatch(problem, "give the chat template the format of the training code", text, ids, found)
        return
    if (found := reader.chat_mask(messages)) != mask:
        cause = ": it marks nothing" if isinstance(found, list) and not any(found) else ""
        yield mismatch(f"the assistant mask is wrong{cause}", _MASK_REMEDY, text, mask, found)
    if len(messages) == 2 and 1 in mask:
        prompt = ids[: mask.index(1)]
        if (found := reader.chat(messages[:1], prompt=True)) != prompt:
            remedy = "make add_generation_prompt end with what opens the assistant's turn in training"
            yield mismatch("the generation prompt differs from training", remedy, _text(messages[:1]), prompt, found)


def check_template(reader: Reader) -> Check:
    """What any chat template owes, whatever its format."""
    ids, text = reader.chat(_PLAIN), _text(_PLAIN)
    if isinstance(ids, str):
        finding = mismatch("a plain chat fails", "mend the chat template", text, None, ids)
        return reader.check("chat template", 1, "chats", [finding])
    findings = []
    if ids[:2] == [reader.facts["bos"]] * 2:
        findings.append(Finding("BOS is doubled in a chat", "write it once, in the template", text, ids[1:], ids))
    with_system, other_system = ([{"role": "system", "content": word}, *_PLAIN] for word in (_SYSTEM, _QUESTION))
    # A template that refuses a system message loses nothing silently.
    if isinstance(found := reader.chat(with_system), list) and found == reader.chat(other_system):
        problem = "the chat template drops the system message"
        findings.append(Finding(problem, _SYSTEM_REMEDY, _text(with_system), None, found))
    if "endgeneration" in reader.facts["template"]:
        findings += _mask_faults(reader, ids)
    return reader.check("chat template", 3, "chats", findings)


def _mask_faults(reader: Reader, ids: list[int]) -> Iterator[Finding]:
    """A mask must cover the reply and what ends it, and nothing of the question."""
    mask = reader.chat_mask(_PLAIN)
    trained = [] if isinstance(mask, str) else list(itertools.compress(ids, mask))
    covered, end = reader.ask("decode", [trained])[0], end_of_turn(reader)
    if _REPLY not in covered or _QUESTION in covered or (end is not None and end not in trained):
        yield mismatch(f"the assistant mask is wrong: it covers {covered!r}", _MASK_REMEDY, _text(_PLAIN), None, mask)


def end_of_turn(reader: Reader) -> int | None:
    """The first added token after the assistant's words, by the repo's own template."""
    one, other = (reader.chat([_PLAIN[0], {"role": "assistant", "content": word}]) for word in (_REPLY, _SYSTEM))
    if isinstance(one, str) or isinstance(other, str) or one == other:
        return None
    same = itertools.takewhile(lambda pair: pair[0] == pair[1], zip(reversed(one), reversed(other), strict=False))
    markers = {*reader.facts["special"].values(), *reader.facts["plain_added"].values()}
    ending = [i for i, _ in same if i in markers]
    return ending[-1] if ending else None


def check_typed_markers(reader: Reader) -> Check:
    """In a chat if the repo has a template, and otherwise in plain text."""
    markers = list(reader.facts["special"].items())[:_MOST_MARKERS]
    findings = []
    for name, i in markers:
        if reader.facts["template"]:
            clean, typed = (reader.chat(probes.typed_marker_chat(marker)) for marker in ("", name))
            remedy = "encode each message's text by itself, as ordinary text, or filter markers out of what users type"
        else:
            clean, typed = reader.called(["", name])
            remedy = "pass split_special_tokens=True for text that users type"
        if isinstance(typed, list) and isinstance(clean, list) and typed.count(i) > clean.count(i):
            as_text = reader.ordinary([name])[0]
            expected = as_text if isinstance(as_text, list) and i not in as_text else None
            findings.append(Finding("a typed marker becomes a control token", remedy, name, expected, [i], True))
            break
    return reader.check("typed markers", len(markers), "markers", findings)


def check_stop_ids(reader: Reader, repo: Repo, end: int | None) -> Check | None:
    """None where the repo says nothing about generation, or no control token ends the assistant's turn.

    In a repo with no chat format, which may be a base model's, a missing stop id is only a warning.
    """
    name = "generation_config.json" if "generation_config.json" in repo.names else "config.json"
    config = repo.config(name)
    if end is None or (name == "config.json" and "eos_token_id" not in config):
        return None
    given = config.get("eos_token_id")
    stops = [i for i in (given if isinstance(given, list) else [given]) if isinstance(i, int)]
    problem = f"the stop ids in {name} lack the end of the assistant's turn, so generation runs on"
    marker = reader.ask("spellings", [end])[0][0]
    finding = Finding(problem, f"add {end} to eos_token_id", marker, [*stops, end], stops, not _has_chats(reader))
    return reader.check("stop ids", len(stops), "ids", [] if end in stops else [finding])
