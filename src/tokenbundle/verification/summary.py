"""Says in a few lines what a verification has proved, and what it has only sampled."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Literal, get_args

from ..report import Check, Extension, LeftOut, Part, VerifyReport

Result = Check | LeftOut | Extension
_UNITS = ("texts", "code points", "chats")


def passed(results: Iterable[Result]) -> bool:
    return all(result.ok for result in results if isinstance(result, Check))


def listed(names: Iterable[str]) -> str:
    *others, last = dict.fromkeys(names)
    return f"{', '.join(others)} and {last}" if others else last


def without_refuted_proofs(checks: Sequence[Check]) -> list[Check]:
    """A part that has a fault anywhere is not reported as proved, although two of the tokenizers may agree on it."""
    faulty = {finding.part for check in checks for finding in check.findings if not finding.warning}
    return [dataclasses.replace(check, proved=False) if check.part in faulty else check for check in checks]


def proved(checks: Sequence[Check]) -> tuple[str, ...]:
    """One line for each set of tokenizers, with the parts that are the same in all of them."""
    groups: dict[str, list[list[str]]] = {}
    for check in checks:
        if check.proved and check.part:  # Its name is "PART of ONE, against OTHER".
            names = check.name.partition(" of ")[2].split(", against ")[::-1]
            earlier = groups.setdefault(check.part, [])
            joined = [name for group in earlier if set(group) & set(names) for name in group]
            earlier[:] = [*(group for group in earlier if not set(group) & set(names)), [*joined, *names]]
    parts: dict[str, list[str]] = {}
    for part in get_args(Part):
        for group in groups.get(part, ()):
            parts.setdefault(listed(group), []).append(part)
    return tuple(f"{subjects} have the same {listed(names)}." for subjects, names in parts.items())


def _amounts(checks: Iterable[Check]) -> str:
    counts: Counter[str] = Counter()
    for check in checks:
        # The probe texts serve several checks.
        counts[check.unit] += check.count * (check.name not in ("decoding", "save and reload"))
    found = [f"{counts[unit]:,} {unit}" for unit in _UNITS if counts[unit]]
    return listed(found) if found else ""


def sampled(checks: Sequence[Check]) -> tuple[str, ...]:
    """What was compared by a search, what each reader was tried on, and what was compared of the model."""
    tried = [check for check in checks if check.ok and not check.proved and check.count and check.unit in _UNITS]
    searches = [check for check in tried if ", against " in check.name]
    lines = [f"the {check.name}, on {_amounts([check])}." for check in searches if not check.findings]
    lines += [f"{c.count:,} {c.name}, against the source's files." for c in tried if c.name.startswith("calls of ")]
    held = {check.name: check for check in tried if check.name.startswith("ids of ") and check not in searches}
    lines += [f"the {name}, on {check.count:,} texts." for name, check in held.items()]
    others = [check for check in tried if check not in searches and check.name not in held]
    readers = {
        check.reader: _amounts(c for c in others if c.reader == check.reader) for check in others if check.reader
    }
    amounts = [f"{reader}, on {amount}" for reader, amount in readers.items() if amount]
    lines += [f"the repo as it loads {'; '.join(amounts)}."] if amounts else []
    model = [f"{c.name} ({c.count:,} {c.unit})" for c in checks if c.ok and c.unit in ("tensors", "logits")]
    lines += [f"the model, whose {'; and '.join(model)}."] if model else []
    return tuple(lines)


def report_of(
    target: str,
    results: Sequence[Result],
    reference: str | None,
    *,
    basis: Literal["source"] | None,
    strict: bool = False,
) -> VerifyReport:
    checks = without_refuted_proofs([result for result in results if isinstance(result, Check)])
    left_out = [result for result in results if isinstance(result, LeftOut)]
    return VerifyReport(
        target=target,
        ok=passed(checks) and not (strict and any(check.findings for check in checks)),
        reference=reference,
        engine=None,
        transformers=None,
        checks=tuple(checks),
        left_out=tuple(dict.fromkeys(each.line for each in left_out)),
        notes=(),
        basis=basis,
        proved=proved(checks),
        sampled=sampled(checks),
        not_covered=tuple(dict.fromkeys(each.topic for each in left_out if each.topic)),
        extension=next((result for result in results if isinstance(result, Extension)), None),
    )
