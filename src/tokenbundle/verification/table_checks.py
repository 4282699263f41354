"""Checks of the table: what each id stands for, and which ids the control tokens have."""

from collections.abc import Mapping, Sequence

from ..families import Reference
from ..formats.basics import MAX_IDS
from ..report import Check, Finding, Part
from .differences import CONTROL_REMEDY, REBUILD, TABLE_REMEDY, mismatch
from .reader import Reader
from .texts import text_with

_LOSSLESS = "spell tokens without loss, as the byte-level alphabet does; never decode each as UTF-8"


def check_table(reader: Reader, reference: Reference | None) -> Check:
    ids = list(reference.tokens if reference else range(min(reader.facts["size"], MAX_IDS)))
    names, converted, listed = (dict(zip(ids, column, strict=True)) for column in reader.ask("spellings", ids))
    present = [i for i in ids if names[i] is not None]

    def finding(wrong: list[int], problem: str, remedy: str, instead: int | None = None) -> Finding:
        first = wrong[0]
        text = text_with(reference.tokens[first]) if reference else None
        problem += f" ({len(wrong):,} of them; the first is {first}, spelled {names[first]!r})"
        return Finding(
            problem, remedy, text or names[first], [first], [] if instead is None else [instead], part="table"
        )

    findings = []
    if shared := [i for i in present if converted[i] != i]:
        findings.append(finding(shared, "ids share a spelling with another", _LOSSLESS, converted[shared[0]]))
    elif any(i is not None for i in listed.values()) and (unlisted := [i for i in present if listed[i] != i]):
        findings.append(finding(unlisted, "get_vocab() lacks or moves ids", _LOSSLESS, listed[unlisted[0]]))
    if reference and len(present) < len(ids):
        absent = [i for i in ids if names[i] is None]
        findings.append(finding(absent, "the table lacks ids of the source", f"{REBUILD}; {_LOSSLESS}"))
    if reference and (wrong := _wrong_ids(reader, reference, names, present)):
        moved_to = next((i for i in present if names[i] == reference.spellings[wrong[0]]), None)
        findings.append(finding(wrong, "ids stand for other tokens than in the source", TABLE_REMEDY, moved_to))
    return reader.check("vocabulary", len(ids), "ids", findings)


def _wrong_ids(reader: Reader, reference: Reference, names: Mapping[int, str], ids: Sequence[int]) -> list[int]:
    """Compares spellings if the repo spells nearly all tokens as the source does, and otherwise decoded texts."""
    if len(set(reference.spellings.values()).intersection(names.values())) > 0.99 * len(ids):
        return [i for i in ids if names[i] != reference.spellings[i]]
    texts = map(str, reader.decode([[i] for i in ids]))
    return [i for i, text in zip(ids, texts, strict=True) if text.strip(" ") != reference.decode([i]).strip(" ")]


def added_later(reader: Reader, reference: Reference | None) -> list[str]:
    """The plain tokens that were added after training. They are meant to change the texts that hold them."""
    later = later_added_tokens(reader, reference) if reference else reader.added
    return [name for name, i in reader.facts["plain_added"].items() if i in later]


def later_added_tokens(reader: Reader, reference: Reference) -> dict[int, str]:
    """The added tokens, special or plain, that the source has neither by id nor by name."""
    known = {*reference.tokens, *reference.added, *reference.control_ids.values()}
    added = {i: token.content for i, token in reader.added.items()}
    return {i: name for i, name in added.items() if i not in known and name not in reference.control_ids}


def check_control_ids(reader: Reader, reference: Reference, *, found_in_text: bool) -> Check:
    names, ids = list(reference.control_ids), list(reference.control_ids.values())
    spellings, converted = reader.ask("spellings", ids)[0], reader.ask("ids_of", names)
    typed = reader.ask("encode_each", names, {"add_special_tokens": False})
    findings = []
    for name, i, spelling, own_id, found in zip(names, ids, spellings, converted, typed, strict=True):
        is_typed = found_in_text and name in reader.facts["special"]
        if own_id != i or spelling != name or (is_typed and found != [i]):
            problem = f"the control token {name!r} does not have the id {i}"
            findings.append(
                mismatch(problem, CONTROL_REMEDY, name, [i], found if own_id in (i, None) else [own_id], "added tokens")
            )
    del findings[3:]
    if later := list(later_added_tokens(reader, reference).values()):
        problem = f"tokens were added after training ({len(later):,}), and texts that hold them were not compared"
        findings.append(Finding(problem, "train the model on them, or remove them", later[0], warning=True))
    return reader.check("control tokens", len(names), "ids", findings)


def declared_faults(
    declared: Sequence[tuple[str, str, int]], loaded: Sequence[int | None], where: str
) -> list[Finding]:
    """`declared` has a file, a token and the id that the file gives it. Libraries may renumber them silently."""
    remedy = "make the files agree, and put an id that follows a gap into the model's own vocabulary"
    findings = []
    for (file, name, i), found in zip(declared, loaded, strict=True):
        if found != i:
            problem = (
                f"{file} gives {name!r} the id {i}, but it loads as {'no token' if found is None else found}{where}"
            )
            part: Part = "framing" if "post-processor" in file else "added tokens"
            findings.append(Finding(problem, remedy, name, [i], [] if found is None else [found], part=part))
    return findings[:3]


def check_declared_ids(reader: Reader, declared: Sequence[tuple[str, str, int]]) -> Check:
    loaded = reader.ask("ids_of", [name for _, name, _ in declared])
    return reader.check("declared ids", len(declared), "ids", declared_faults(declared, loaded, ""))
