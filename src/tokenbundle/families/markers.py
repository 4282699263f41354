"""Applies the options to a source of any family. An option that the source already meets changes nothing."""

import dataclasses
import re
from collections.abc import Mapping

from tokenizers import AddedToken

from ..errors import BundleError
from ..formats.basics import Added
from ..formats.reference import Frame, Reference, frame_of
from .chats.templates import with_template
from .family import Source
from .options import Options

LOOKS_LIKE_A_MARKER = re.compile(r"[<[].+[>\]]")


def marker_id(role: str, name: str, added: Mapping[str, int], ordinary: Mapping[str, int], place: object) -> int:
    """The id of a marker. An ordinary word is refused, since as a marker it would change other words' ids."""
    if name in added or (name in ordinary and LOOKS_LIKE_A_MARKER.fullmatch(name)):
        return added[name] if name in added else ordinary[name]
    cause = "is an ordinary token" if name in ordinary else "is not one of its tokens"
    listed = ", ".join(map(repr, list(added)[:6])) + (", ..." if len(added) > 6 else "")
    choice = f"name one of {listed}, or " if added else ""
    raise BundleError(f"--{role} {name!r} {cause}", f"{choice}also pass --special {name!r}.", place=place)


def chosen_frame(frame: Frame, ids: Mapping[str, int | None], options: Options, place: object) -> Frame:
    """What a plain call is to add. `ids` are those of BOS and EOS."""

    def side(role: str, given: list[int], wanted: bool | None) -> list[int]:
        if wanted is False or (wanted is None and not given):
            return []
        if given and role not in options.markers:
            return given
        if (marker := ids[role]) is None:
            raise BundleError(
                f"it has no {role.upper()} token for --add-{role}", f"name one with --{role}.", place=place
            )
        return [marker]

    return side("bos", frame[0], options.add_bos), side("eos", frame[1], options.add_eos)


def _check_splitting(reference: Reference, options: Options, place: object) -> None:
    if options.regex not in (None, reference.pattern):
        raise BundleError(
            "it says itself how text is split, and not by that regex", "leave --pattern out.", place=place
        )
    if options.nfc and reference.normal_form != "NFC":
        raise BundleError("it says itself how text is normalised, and not by NFC", "leave --nfc out.", place=place)


def _with_tokens(source: Source, options: Options, place: object) -> Source:
    reference, tokenizer = source.reference, source.tokenizer
    added = reference.all_added()
    named = {token.content: i for i, token in added.items()}
    # A bundle may have tokens that its manifest does not know of.
    named |= {token.content: i for i, token in tokenizer.added_tokens_decoder.items() if token.content not in named}
    ordinary = {name: i for i, name in reference.spellings.items() if reference.tokens[i] == name.encode()}
    ids = options.special_ids(ordinary | named, [*reference.tokens, len(tokenizer) - 1], place)
    ids |= {name: marker_id(role, name, named | ids, ordinary, place) for role, name in options.markers.items()}

    new = {i: Added(name) for name, i in ids.items() if not (i in added and added[i].special)}
    for i, token in sorted(new.items()):
        tokenizer.add_tokens([AddedToken(**token._asdict())], special_tokens=True)
        if (found := tokenizer.get_added_vocab().get(token.content)) != i:
            cause = "spells other text there" if found is None else f"can only have the next id, {found}"
            raise BundleError(f"the control token {token.content!r} {cause}", "change that --special.", place=place)
    for role, name in options.markers.items():
        setattr(tokenizer, f"{role}_token", name)
    return dataclasses.replace(source, reference=dataclasses.replace(reference, added={**reference.added, **new}))


def _with_frame(source: Source, before: Frame, options: Options, place: object) -> Source:
    tokenizer = source.tokenizer
    # The config may ask for a marker that had no token until now. The option has now named one.
    due = {f"add_{role}": True for role in ("bos", "eos") if role in options.markers}
    options = options.over(Options.of({key: True for key in due if getattr(tokenizer, f"{key}_token", False)}))
    frame = chosen_frame(before, {"bos": tokenizer.bos_token_id, "eos": tokenizer.eos_token_id}, options, place)
    if source.family.has_fixed_frame and frame != before:
        raise BundleError(
            "its calls always add its own BOS and EOS", "leave out the options that change them.", place=place
        )
    if frame != before:
        tokenizer.add_bos_token, tokenizer.add_eos_token = map(bool, frame)
    elif (options.add_bos, options.add_eos) == (None, None):
        return source
    return dataclasses.replace(source, reference=dataclasses.replace(source.reference, frame=frame))


def with_options(source: Source, options: Options, place: object) -> Source:
    _check_splitting(source.reference, options, place)
    if options.no_dummy_prefix:
        if not source.without_dummy_prefix:
            raise BundleError("only SentencePiece has a dummy prefix", "leave --no-dummy-prefix out.", place=place)
        source = source.without_dummy_prefix(source)
    if not source.family.auto_name:
        # With no class of ours to set, its reader has written the options into its files.
        return with_template(source, options, place)
    before = source.reference.frame or frame_of(source.tokenizer)
    if options.special or options.markers:
        source = _with_tokens(source, options, place)
    return with_template(_with_frame(source, before, options, place), options, place)
