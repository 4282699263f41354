"""Checks of a chat template by the text that it renders: against another template, and by itself."""

import dataclasses
import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ..bundle.names import TEMPLATE, TOKENIZER_CONFIG
from ..formats.failures import Failure
from ..report import Check, Finding
from .chat_cases import any_chats, turns
from .differences import mismatch, shrink
from .reader import NO_RIGHT_IDS, Case, Ids, Reader, Rendering, any_of
from .stated_settings import DEFAULT, templates_in_config, templates_in_files
from .template_words import words_in

SYSTEM, QUESTION, REPLY, FOLLOW_UP = "zebra", "quartz", "violin", "walnut"
PLAIN = [{"role": "user", "content": QUESTION}, {"role": "assistant", "content": REPLY}]
SYSTEM_REMEDY = "render the system message as training did, or refuse it with raise_exception"
_PROMPT_REMEDY = "open the assistant's turn at the end if add_generation_prompt is set, and only then"
_MARKER = re.compile(r"<\|[^\s<>|]+\|>|<｜[^\s<>｜]+｜>|<(?:start|end|begin)_of_[a-z]+>")


def case_text(case: Case) -> str:
    """The messages as JSON, or all the arguments if there are more than those and the generation prompt."""
    is_plain = case.keys() <= {"messages", "add_generation_prompt"}
    return json.dumps(case["messages"] if is_plain else case, ensure_ascii=False)


def _size(case: Case) -> tuple[int, ...]:
    """Of chats that are about as long, the plainest comes first. One with an empty message comes last."""
    is_odd = not all(message.get("content") for message in case["messages"])
    return is_odd, len(case["messages"]), len(case), sum(len(json.dumps(each)) // 50 for each in case["messages"])


def smallest_case(cases: Sequence[Case], differs: Callable[[list[Case]], list[bool]]) -> Case | None:
    """The shortest chat that shows a difference, with its longest text cut down."""
    cases = list(cases)
    if not (wrong := [case for case, is_wrong in zip(cases, differs(cases), strict=True) if is_wrong]):
        return None
    case = min(wrong, key=_size)
    messages = case["messages"]
    texts = [(len(each["content"]), at) for at, each in enumerate(messages) if isinstance(each.get("content"), str)]
    if not texts or max(texts)[0] < 20:
        return case
    at = max(texts)[1]

    def with_text(text: str) -> Case:
        return case | {"messages": [*messages[:at], messages[at] | {"content": text}, *messages[at + 1 :]]}

    return with_text(shrink(messages[at]["content"], lambda some: differs(list(map(with_text, some)))))


def _excerpts(right: str, found: str) -> str:
    start = max(len(os.path.commonprefix([right, found])) - 20, 0)
    return f"{found[start : start + 70]!r}, not {right[start : start + 70]!r}"


def _is_python(case: Case, text: str) -> bool:
    """Whether the template has printed a list or None as Python does, which nobody meant it to."""
    odd = (message.get("content") for message in case["messages"])
    return any(str(content) in text for content in odd if not isinstance(content, str))


def _renders_otherwise(case: Case, right: Rendering, found: Rendering) -> bool:
    if isinstance(right, Failure):  # Only a refusal that the template spells out is meant.
        return right.kind == "TemplateError" and not isinstance(found, Failure)
    if _is_python(case, right[0]):
        return False
    return (
        isinstance(found, Failure)
        or right[0] != found[0]
        or (right[1] is not None and _trained(right) != _trained(found))
    )


def _trained(rendering: Sequence[Any]) -> list[tuple[int, int]]:
    """The spans that are trained on, with neighbours joined."""
    spans: list[tuple[int, int]] = []
    for start, end in rendering[1] or ():
        if start < end:
            spans.append((spans.pop()[0] if spans and spans[-1][1] == start else start, end))
    return spans


def template_difference(
    reader: Reader, right: str, other: str, problem: str, remedy: str
) -> tuple[int, Finding | None]:
    """How many chats were tried, and the smallest on which two templates differ."""

    def both(cases: list[Case]) -> list[list[Rendering]]:
        return [reader.render(cases, template, reader.facts["roles"]) for template in (right, other)]

    cases = any_chats(words_in([right, other]))
    if not (case := smallest_case(cases, lambda some: list(map(_renders_otherwise, some, *both(some))))):
        return len(cases), None
    (expected,), (found,) = both([case])
    problem += ", with the generation prompt" * bool(case.get("add_generation_prompt"))
    ids: list[Ids | None] = [
        each if isinstance(each, Failure) else reader.marked(each[:1])[0] for each in (expected, found)
    ]
    if isinstance(expected, Failure):
        problem, ids[0] = f"{problem}: it takes a chat that is to be refused ({expected})", None
    elif not isinstance(found, Failure) and expected[0] != found[0]:
        problem += f": it gives {_excerpts(expected[0], found[0])}"
    elif not isinstance(found, Failure):
        covered = [[expected[0][start:end] for start, end in _trained(each)] for each in (found, expected)]
        problem, ids = f"{problem}: the assistant mask covers {covered[0]}, not {covered[1]}", [None, None]
    return len(cases), mismatch(problem, remedy, case_text(case), ids[0], ids[1], "template")


def check_against(reader: Reader, right: Mapping[str, str], own: Mapping[str, str]) -> Check:
    name, count, findings = "template of the repo, against the source", 0, []
    for key, template in right.items():
        which = "the chat template" + f" {key!r}" * (key != DEFAULT)
        if key not in own:
            text = case_text({"messages": PLAIN})
            findings.append(
                Finding(f"{which} of the source is missing", "copy it into the repo", text, part="template")
            )
        elif own[key] != template:
            problem, remedy = f"{which} differs from the source's", "copy the template that training used"
            tried, found = template_difference(reader, template, own[key], problem, remedy)
            count += tried
            findings += [found] if found else []
    if count or findings:
        return Check(name, count, "chats", tuple(findings), part="template")
    return Check(name, len(right), "templates", part="template", proved=True)


def check_copies(reader: Reader, folder: Path) -> Check | None:
    """transformers reads the file, and some other readers only the config."""
    files, copies = templates_in_files(folder), templates_in_config(folder)
    if not (shared := [name for name in files if name in copies]):
        return None
    problem = f"the chat template in {TOKENIZER_CONFIG} is not the one in {TEMPLATE}, which wins in transformers"
    remedy = (
        f"copy {TEMPLATE} into {TOKENIZER_CONFIG}, as packing a bundle onto itself does; some readers look only there"
    )
    findings = []
    for name in (
        name for name in shared if files[name].rstrip("\n") != copies[name].replace("\r\n", "\n").rstrip("\n")
    ):
        found = template_difference(reader, files[name], copies[name], problem, remedy)[1]
        findings.append(dataclasses.replace(found or Finding(problem, remedy, part="template"), warning=True))
    return Check("copies of the template", len(shared), "templates", tuple(findings[:1]))


class OwnTemplate:
    """The checks that apply to every chat template, whatever its format."""

    def __init__(self, reader: Reader, template: str) -> None:
        self.reader, self.template, self.count = reader, template, 0

    def text(self, messages: Sequence[object], *, prompt: bool = False) -> str | None:
        """None if it refuses the chat."""
        self.count += 1
        case = {"messages": messages, "add_generation_prompt": prompt}
        found = self.reader.render([case], self.template, self.reader.facts["roles"])[0]
        return None if isinstance(found, Failure) else found[0]

    def finding(self, problem: str, remedy: str, messages: Sequence[object], right: str | None, found: str) -> Finding:
        ids = [None if text is None else self.reader.marked([text])[0] for text in (right, found)]
        return mismatch(problem, remedy, case_text({"messages": messages}), ids[0], ids[1], "template")

    def takes_only_parts(self) -> bool:
        """The templates of some models that see images take content only as a list of parts."""
        in_parts = [message | {"content": [{"type": "text", "text": message["content"]}]} for message in PLAIN]
        plain, parted = self.text(PLAIN) or "", self.text(in_parts) or ""
        return QUESTION not in plain and QUESTION in parted and REPLY in parted and "'type'" not in parted

    def faults(self, *, has_end: bool) -> Iterator[Finding]:
        """`has_end` says whether a token ends the assistant's turn."""
        if (plain := self.text(PLAIN)) is None:
            return
        if lost := [message["role"] for message in PLAIN if message["content"] not in plain.lower()]:
            yield self.finding(
                f"the chat template drops the {lost[0]}'s message", "render its content", PLAIN, None, plain
            )
            return
        yield from self._markers(has_end)
        yield from self._open_turn(plain)
        yield from list(self._prompts())[:1]
        yield from list(self._rewritten_turns())[:1]

    def _markers(self, has_end: bool) -> Iterator[Finding]:
        """Some formats write all roles as text, and end a turn with EOS. That works, and gets a warning."""
        chats = [self.text(turns(3, system=system), prompt=True) or "" for system in (False, True)]
        used, written = (list(dict.fromkeys(_MARKER.findall(text))) for text in ("".join(chats), self.template))
        known = {token.content for token in self.reader.added.values()} | set(self.reader.facts["special"])
        rows = dict(zip(names := [*used, *written], self.reader.marked(names), strict=True))
        tokens = {name for name, ids in rows.items() if name in known or name in self._spellings(ids)}
        if lacking := [name for name in used if name not in tokens]:
            problem = f"the chat template's markers are not tokens: {', '.join(lacking[:6])}"
            problem += "" if has_end else "; no id ends a turn, so no stop id can be right"
            remedy = "add them as control tokens (--special), or write the vocabulary's own markers into the template"
            finding = mismatch(problem, remedy, lacking[0], None, rows[lacking[0]], "template")
            yield dataclasses.replace(finding, warning=has_end and not tokens.intersection(written))

    def _spellings(self, ids: Ids) -> list[str]:
        return [] if isinstance(ids, Failure) else self.reader.ask("spellings", ids)[0]

    def _open_turn(self, plain: str) -> Iterator[Finding]:
        longer = self.text([*PLAIN, {"role": "user", "content": FOLLOW_UP}]) or ""
        prompted = (self.text(PLAIN[:1], prompt=True) or "").partition(QUESTION)[2]
        ending, between = plain.partition(REPLY)[2], longer.partition(REPLY)[2].partition(FOLLOW_UP)[0]
        opener = plain.partition(QUESTION)[2].partition(REPLY)[0]
        extra = ending[len(os.path.commonprefix([ending, between])) :].strip()
        if between and extra and any(each.strip().endswith(extra) for each in (opener, prompted)):
            problem = f"the chat template always opens an assistant turn: a finished chat ends with {ending!r}"
            yield self.finding(problem, _PROMPT_REMEDY, PLAIN, None, plain)

    def _prompts(self) -> Iterator[Finding]:
        """A prompt may open a thought that an earlier turn does not show, so only one that adds nothing is a fault."""
        for chat in (turns(count, system=system) for count in (1, 3, 5, 9) for system in (False, True)):
            bare, prompted, whole = self.text(chat), self.text(chat, prompt=True), self.text([*chat, PLAIN[1]])
            if bare is None or prompted is None or whole is None:
                continue
            head, last = whole.partition(REPLY)[0], chat[-1]["content"]
            opener, added = (text.rpartition(last)[2].strip() for text in (head, prompted))
            if added == bare.rpartition(last)[2].strip() != opener and opener.startswith(added):
                problem = f"the chat template gives no generation prompt after message {len(chat) - 1}"
                yield self.finding(problem, _PROMPT_REMEDY, chat, head, prompted)

    def _rewritten_turns(self) -> Iterator[Finding]:
        problem = "the chat template is not prefix-preserving: a later message changes the text of an earlier one"
        remedy = "unless training did the same, render each message alike whatever follows; masks and caches rely on it"
        for system in (False, True):
            chat = turns(4, system=system)
            for count in range(1 + system, len(chat)):
                start = self.text(chat[:count], prompt=chat[count]["role"] == "assistant")
                if (
                    start is not None
                    and (whole := self.text(chat[: count + 1])) is not None
                    and not whole.startswith(start)
                ):
                    found = self.finding(
                        f"{problem} ({_excerpts(start, whole)})", remedy, chat[: count + 1], start, whole
                    )
                    yield dataclasses.replace(found, warning=True)


def check_followed(reader: Reader, template: str, *, is_foreign: bool) -> Check:
    """Checks that the class renders as its template does. Code that is not ours is tried on every chat."""
    cases = [case for case in any_chats(words_in([template])) if "tools" not in case] if is_foreign else []
    cases += [{"messages": turns(n, system=n > 2), "add_generation_prompt": n % 2 == 1} for n in (1, 2, 3, 4)]

    marker = any_of(reader.facts["special"])  # Where one is typed, a class may keep it as text.
    cases = [case for case in cases if not marker.search(json.dumps(case, ensure_ascii=False))]

    def both(some: list[Case]) -> list[list[Ids]]:
        """Where the template gives no sensible text, there are no right ids."""
        rendered = zip(some, reader.render(some, template, reader.facts["roles"]), strict=True)
        texts = ["" if isinstance(each, Failure) or _is_python(case, each[0]) else each[0] for case, each in rendered]
        return [[ids or NO_RIGHT_IDS for ids in reader.marked(texts)], reader.chats(some)]

    def differs(some: list[Case]) -> list[bool]:
        return [right != found and not isinstance(right, Failure) for right, found in zip(*both(some), strict=True)]

    findings = []
    if case := smallest_case(cases, differs):
        (right,), (found,) = both([case])
        problem, remedy = "apply_chat_template gives other ids than the chat template's text", "mend the class's code"
        findings.append(mismatch(problem, remedy, case_text(case), right, found, "template"))
    return reader.check("chats as the template renders them", len(cases), "chats", findings)
