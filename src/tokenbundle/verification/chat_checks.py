"""Checks of chats by their ids: against the format of training, and their masks."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

from .. import probes
from ..formats.failures import Failure
from ..formats.reference import Chat
from ..report import TYPED_MARKERS, Check, Finding
from .differences import mismatch
from .reader import Case, Ids, Reader
from .template_checks import PLAIN, QUESTION, REPLY, SYSTEM, SYSTEM_REMEDY, OwnTemplate, case_text, smallest_case

Format = Callable[[Chat], tuple[list[int], list[int]]]  # a chat's ids and mask, as in training
_MASK_REMEDY = "put {% generation %} around exactly what the assistant is trained on, its closing marker included"
_MOST_MARKERS = 16


def _text(messages: Sequence[Any]) -> str:
    return case_text({"messages": messages})


def has_chats(reader: Reader) -> bool:
    """A class may render chats by itself, with no template."""
    return bool(reader.facts["template"]) or isinstance(reader.chat(PLAIN), list)


def _in_training(training: Format, case: Case) -> tuple[list[int], list[int]] | None:
    """The generation prompt is all that comes before a reply. None if the format has no ids for this chat."""
    with suppress(KeyError):
        if not case.get("add_generation_prompt"):
            return training(case["messages"])
        ids, mask = training([*case["messages"], {"role": "assistant", "content": ""}])
        return ids[:-1], mask[:-1]
    return None


def _has_a_right_mask(case: Case) -> bool:
    """transformers marks only the first token of a last character that has several, and stumbles on an empty text."""
    return all(text and text[-1].isascii() for text in probes.texts_of(case["messages"]))


def check_chats(reader: Reader, training: Format, cases: Sequence[Case], *, required: bool, is_exact: bool) -> Check:
    """Compares with the training-time ids and masks, and tells the smallest chat for each kind of fault.

    Unless a chat format is `required`, a repo that has none gets only a warning: it may be for a base model.
    """
    if not required and not has_chats(reader):
        finding = Finding("the repo has no chat template", "add one, if the model was trained on chats", warning=True)
        return reader.check("chats and masks", 0, "chats", [finding])

    def wrong(some: Sequence[Case], column: int) -> list[bool]:
        right = [_in_training(training, case) for case in some]
        found = reader.chats(some, ("input_ids", "assistant_masks")[column])
        return [bool(each and each[column] != ids) for each, ids in zip(right, found, strict=True)]

    def smallest(some: Sequence[Case], column: int) -> tuple[Case, list[int], Ids] | None:
        if not (case := smallest_case(some, lambda each: wrong(each, column))):
            return None
        right = _in_training(training, case)
        return right and (case, right[column], reader.chats([case], ("input_ids", "assistant_masks")[column])[0])

    is_wrong = wrong(cases, 0)
    faulty = list(itertools.compress(cases, is_wrong))
    finished = [case for case in faulty if not case.get("add_generation_prompt")]
    findings = []
    if found := smallest([case for case in finished if len(case["messages"]) > 1] or finished, 0):
        findings.append(_ids_fault(reader, *found))
    texts = {_text(case["messages"]) for case in finished}
    if found := smallest([case for case in faulty if _text(case["messages"]) not in texts], 0):
        remedy = "make add_generation_prompt end with what opens the assistant's turn in training, on every turn"
        findings.append(
            mismatch("the generation prompt differs from training", remedy, case_text(found[0]), *found[1:])
        )
    sound = (
        case for case, bad in zip(cases, is_wrong, strict=True) if not bad and not case.get("add_generation_prompt")
    )
    if found := smallest([case for case in sound if is_exact or _has_a_right_mask(case)], 1):
        cause = ": it marks nothing" if isinstance(found[2], list) and not any(found[2]) else ""
        findings.append(mismatch(f"the assistant mask is wrong{cause}", _MASK_REMEDY, case_text(found[0]), *found[1:]))
    named = tuple(dataclasses.replace(finding, part="template") for finding in findings)
    return Check("chats and masks", len(cases), "chats", named, reader.label, "template")


def _ids_fault(reader: Reader, case: Case, ids: list[int], found: Ids) -> Finding:
    messages = case["messages"]
    if isinstance(found, list) and messages[0]["role"] == "system":
        other = reader.chat([{"role": "system", "content": SYSTEM}, *messages[1:]])
        if found == other:
            return Finding("the chat template drops the system message", SYSTEM_REMEDY, case_text(case), ids, found)
    problem = "BOS is doubled in a chat" if found == ids[:1] + ids else "chat ids differ from training"
    return mismatch(problem, "give the chat template the format of the training code", case_text(case), ids, found)


def check_template(reader: Reader, template: str) -> Check:
    """The checks that apply to every chat template, whatever its format."""
    ids, text, own = reader.chat(PLAIN), _text(PLAIN), OwnTemplate(reader, template)
    if own.takes_only_parts():
        problem = "the chat template takes content only as a list of parts, and was not checked further"
        finding = Finding(problem, "render a string as one part of text", text, warning=True, part="template")
        return reader.check("chat template", own.count, "chats", [finding])
    if isinstance(ids, Failure):
        finding = mismatch("a plain chat fails", "mend the chat template", text, None, ids, "template")
        return reader.check("chat template", 1, "chats", [finding])
    findings = []
    if ids[:2] == [reader.facts["special"].get(reader.facts["roles"].get("bos_token"))] * 2:
        findings.append(Finding("BOS is doubled in a chat", "write it once, in the template", text, ids[1:], ids))
    with_system, other_system = ([{"role": "system", "content": word}, *PLAIN] for word in (SYSTEM, QUESTION))
    # A template that refuses a system message loses nothing silently.
    if isinstance(found := reader.chat(with_system), list) and found == reader.chat(other_system):
        problem = "the chat template drops the system message"
        findings.append(Finding(problem, SYSTEM_REMEDY, _text(with_system), None, found))
    if "endgeneration" in template:
        findings += _mask_faults(reader, ids)
    findings += own.faults(has_end=end_of_turn(reader) is not None)
    return reader.check(
        "chat template", 3 + own.count, "chats", [dataclasses.replace(each, part="template") for each in findings]
    )


def _mask_faults(reader: Reader, ids: list[int]) -> Iterator[Finding]:
    """A mask must cover the reply and what ends it, and nothing of the question."""
    mask = reader.chat_mask(PLAIN)
    trained = [] if isinstance(mask, Failure) else list(itertools.compress(ids, mask))
    covered, end = str(reader.decode([trained])[0]), end_of_turn(reader)
    if REPLY not in covered or QUESTION in covered or (end is not None and end not in trained):
        yield mismatch(f"the assistant mask is wrong: it covers {covered!r}", _MASK_REMEDY, _text(PLAIN), None, mask)


def end_of_turn(reader: Reader) -> int | None:
    """The first added token after the assistant's words, by the repo's own template."""
    one, other = (reader.chat([PLAIN[0], {"role": "assistant", "content": word}]) for word in (REPLY, SYSTEM))
    if isinstance(one, Failure) or isinstance(other, Failure) or one == other:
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
    return reader.check(TYPED_MARKERS, len(markers), "markers", findings)
