"""Checks of chats: their ids, their masks, and where generation stops."""

import json
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from .. import probes
from ..files import read_json
from ..report import Check, Finding
from ..sources import Reference
from .differences import mismatch
from .reader import Reader

_SYSTEM, _QUESTION, _REPLY = "zebra", "quartz", "violin"
_PLAIN = [{"role": "user", "content": _QUESTION}, {"role": "assistant", "content": _REPLY}]
_MASK_REMEDY = "put {% generation %} around exactly what the assistant is trained on, its closing marker included"


def expected_chats(reference: Reference, *, exact: bool) -> list[dict[str, Any]]:
    """With `exact`, also the chats that no template can get right."""
    assert reference.chat
    chats = [*probes.CHATS, *([probes.ADJACENT_PARTS, *map(probes.typed_marker_chat, reference.control_ids)] * exact)]
    return [dict(zip(("ids", "mask"), reference.chat(chat), strict=True), messages=chat) for chat in chats]


def check_chats(reader: Reader, chats: Sequence[dict[str, Any]]) -> Check:
    """Compares with the training-time ids and masks. The chats go from the simplest up, and the first fault is told."""
    findings: dict[str, Finding] = {}
    for chat in chats:
        messages, ids, text = chat["messages"], chat["ids"], json.dumps(chat["messages"], ensure_ascii=False)
        found = reader.chat(messages)
        if (found_ids := _ids(found)) != ids:
            dropped = messages[0]["role"] == "system" and found_ids == _ids(reader.chat(messages[1:]))
            problem = "the chat template drops the system message" if dropped else "chat ids differ from training"
            findings.setdefault(
                "ids", mismatch(problem, "use the chat format of the training code", text, ids, found_ids)
            )
            continue
        masked = reader.chat(messages, mask=True)
        if (mask := masked if isinstance(masked, str) else masked["mask"]) != chat["mask"]:
            findings.setdefault("mask", mismatch("the assistant mask is wrong", _MASK_REMEDY, text, chat["mask"], mask))
        if len(messages) == 2 and 1 in chat["mask"]:
            prompt, found_ids = ids[: chat["mask"].index(1)], _ids(reader.chat(messages[:1], prompt=True))
            if found_ids != prompt:
                remedy = "end add_generation_prompt with what opens the assistant's turn in training"
                findings.setdefault(
                    "prompt", mismatch("the generation prompt differs from training", remedy, text, prompt, found_ids)
                )
    return reader.check("chats and masks", len(chats), "chats", findings.values())


def _ids(chat: dict[str, Any] | str) -> list[int] | str:
    return chat if isinstance(chat, str) else chat["ids"]


def check_template(reader: Reader) -> Check:
    """What any chat template owes, whatever its format."""
    plain, text = _ids(reader.chat(_PLAIN)), json.dumps(_PLAIN)
    if isinstance(plain, str):
        return reader.check(
            "chat template", 1, "chats", [mismatch("a plain chat fails", "mend the template", text, None, plain)]
        )
    findings = []
    if len(plain) > 1 and plain[0] == plain[1] and plain[0] in reader.facts["special"].values():
        findings.append(Finding("BOS is doubled in a chat", "write it once, in the template", text, plain[1:], plain))
    with_system = [{"role": "system", "content": _SYSTEM}, *_PLAIN]
    # A template that refuses a system message loses nothing silently.
    if (
        isinstance(ids := _ids(reader.chat(with_system)), list)
        and _SYSTEM not in reader.ask("decode", [ids])[0].lower()
    ):
        remedy = "render the system message, or refuse it with raise_exception"
        findings.append(
            Finding("the chat template drops the system message", remedy, json.dumps(with_system), None, ids)
        )
    if "endgeneration" in reader.facts["template"]:
        masked = reader.chat(_PLAIN, mask=True)
        mask = masked if isinstance(masked, str) else masked["mask"] or []
        trained = reader.ask("decode", [[i for i, flag in zip(plain, mask, strict=False) if flag == 1]])[0]
        if _REPLY not in trained or _QUESTION in trained:
            findings.append(
                mismatch(f"the assistant mask is wrong: it covers {trained!r}", _MASK_REMEDY, text, None, mask)
            )
    return reader.check("chat template", 2, "chats", findings)


def check_typed_markers(reader: Reader) -> Check:
    """In a chat if the repo has a template, and otherwise in plain text."""
    special, findings = dict(list(reader.facts["special"].items())[:16]), []
    for name, i in special.items():
        if reader.facts["template"]:
            clean, typed = (_ids(reader.chat(probes.typed_marker_chat(marker))) for marker in ("", name))
            remedy = "encode each message's text by itself, as ordinary text, or filter markers out of what users type"
        else:
            clean, typed = reader.ask("encode_each", ["ab", f"a{name}b"], {})
            remedy = "pass split_special_tokens=True for text that users type"
        if isinstance(typed, list) and isinstance(clean, list) and typed.count(i) > clean.count(i):
            findings.append(
                replace(
                    mismatch("a typed marker becomes a control token", remedy, f"a{name}b", None, typed), warning=True
                )
            )
    return reader.check("typed markers", len(special), "markers", findings[:1])


def check_stop_ids(reader: Reader, folder: Path, chats: Sequence[dict[str, Any]]) -> Check | None:
    """None where the repo says nothing about generation, or no control token ends the assistant's turn."""
    ids = chats[0]["ids"] if chats else _ids(reader.chat(_PLAIN)) if reader.facts["template"] else []
    ends = [i for i in ids[-3:] if i in reader.facts["special"].values()][-1:] if isinstance(ids, list) else []
    for name in ("generation_config.json", "config.json"):
        config = read_json(folder / name) if (folder / name).is_file() else None
        if ends and config is not None and (name != "config.json" or "eos_token_id" in config):
            given = config.get("eos_token_id")
            stops = given if isinstance(given, list) else [] if given is None else [given]
            problem = f"the stop ids in {name} lack the end of the assistant's turn, so generation runs on"
            finding = Finding(problem, f"add {ends[0]} to eos_token_id", None, [*stops, *ends], stops)
            return reader.check("stop ids", len(stops), "ids", [None if ends[0] in stops else finding])
    return None
