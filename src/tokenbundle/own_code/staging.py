"""Copies a user's code into a folder that is read like any other source, and holds that folder to the original."""

import functools
import os
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import msgspec

from .. import probes
from ..bundle.links import refuse_links_out
from ..bundle.names import TOKENIZER_CONFIG
from ..errors import BundleError
from ..families import read_source, wrapped
from ..files import file_names, write_files, write_json
from ..formats.python_code import is_pickle
from ..report import Check
from ..verification import SourceOptions, call_script
from ..verification.code_process import Recipe, RunningCode, as_its_author
from ..verification.code_script import as_text, or_none
from ..verification.source_calls import LONG_TEXT, corpus_of, lost_chat_format
from ..verification.texts import alone_and_between_words
from ..verification.user_code import Answers, Ask, UserTokenizer, compare
from .describing import Description, describe
from .needed_files import Layout, needs_of
from .objects import saved_settings

_REBUILD = "write a function that makes it with no arguments, and pack that as FILE.py:NAME."
_REPLACE_PICKLE = (
    "save its content as JSON, and have the code read that; or, if it is a plain table such as nanoGPT's meta.pkl, "
    "pack that file with --split."
)


@dataclass(frozen=True)
class Staged:
    folder: Path
    calls: Check  # its comparison with the original
    originals: Collection[Path]  # the user's files that it holds copies of
    used_globs: Sequence[str]  # of --include

    def has_copy_of(self, file: Path) -> bool:
        return file.resolve() in self.originals


def stage(recipes: Iterable[Recipe], scratch: Path, options: SourceOptions, live: object = None) -> Staged:
    """Takes the first recipe that works. If there is a `live` object, the recipe must give that object's ids."""
    refusals = []
    for number, recipe in enumerate(recipes):
        try:
            with as_its_author(recipe, is_published=options.is_published) as code:
                return _stage(code, scratch / f"source-{number}", options, live)
        except BundleError as refusal:
            refusals.append(refusal)
    raise refusals[0] if refusals else BundleError("the object cannot be made again from files", _REBUILD)


def _stage(code: RunningCode, folder: Path, options: SourceOptions, live: Any) -> Staged:
    own_strings = [] if live is None else alone_and_between_words(call_script.own_strings(live))
    description, recipe = describe(code, [*options.sample(), *own_strings]), code.recipe
    included = _included(recipe, options.include)
    also = [*saved_settings(recipe), *(file for files in included.values() for file in files)]
    needs = needs_of(code, description.rows, also, is_published=options.is_published)
    layout, used_globs = needs.layout, list(included)
    if options.is_published:
        used_globs += _refuse_what_cannot_be_sent(layout, options.include)
    layout.copy_to(folder)
    state = wrapped.State(
        files=sorted(map(layout.name_of, layout.files)),
        entry=layout.name_of(recipe.file),
        name=recipe.name,
        is_called=code.is_called,
        working_folder=layout.name_of(layout.working_folder) if layout.working_folder else None,
        packages=needs.packages,
        installed=needs.installed,
        **description.state,
    )
    write_files(folder, {wrapped.STATE: msgspec.json.encode(state) + b"\n"})
    write_json(folder / TOKENIZER_CONFIG, description.config)
    with wrapped.consented(folder):
        calls = _compare(code, description, read_source(folder).tokenizer, options, live)
    return Staged(folder, calls, {file.resolve() for file in layout.files}, used_globs)


def _matches(file: Path, glob: str, folder: Path) -> bool:
    """A glob may start at the code's folder or at the current one, and a folder stands for all that is in it."""
    starts = (os.path.abspath(start / os.path.expanduser(glob)) for start in (folder, Path.cwd()))
    return any(fnmatchcase(str(path), start) for start in starts for path in (file, *file.parents)) or (
        fnmatchcase(file.name, glob)
    )


def _included(recipe: Recipe, globs: Sequence[str]) -> dict[str, list[Path]]:
    """The files of the code's folder that each glob adds, such as one that only a rare text makes the code open."""
    files = [recipe.folder / name for name in file_names(recipe.folder)] if globs else []
    files = [file for file in files if "__pycache__" not in file.parts and not file.name.startswith(".")]
    found = {glob: [file for file in files if _matches(file, glob, recipe.folder)] for glob in globs}
    return {glob: matched for glob, matched in found.items() if matched}


def _refuse_what_cannot_be_sent(layout: Layout, globs: Sequence[str]) -> list[str]:
    """Gives the globs that let a file outside the code's folder go."""
    folder, used = layout.recipe.folder, []
    for file in sorted(layout.files):
        if is_pickle(file):
            cause = "the code reads this pickle, and a pickle can run code when it is loaded"
            raise BundleError(cause, _REPLACE_PICKLE, place=file)
        if named := [glob for glob in globs if _matches(file, glob, folder)]:
            used += named
        elif file.is_relative_to(folder):
            refuse_links_out(folder, [file.relative_to(folder).as_posix()], "name it with --include")
        elif not file.is_relative_to(layout.recipe.file.parent):
            remedy = f"to publish it, pass --include {os.path.relpath(file)}."
            raise BundleError("the code needs this file, which is outside its folder", remedy, place=file)
    return used


def _compare(code: RunningCode, description: Description, wrapper: Any, options: SourceOptions, live: Any) -> Check:
    label, total = code.recipe.label, 0
    for way, inputs, original, remedy in _cases(code, description, options, live):
        count, wrong = compare(inputs, original, functools.partial(call_script.answers, wrapper, way), may_shrink=False)
        if wrong:
            raise BundleError(wrong.told("it", "a bundle of its code would give", way), remedy, place=label)
        total += count
    findings = []
    if description.is_pretrained and not (wrapper.chat_template or options.tokenizer.chat_template):
        findings = lost_chat_format(UserTokenizer(label, functools.partial(code.ask, "answers")))
    return Check(f"calls of {label}", total, "texts", tuple(findings))


def _cases(
    code: RunningCode, description: Description, options: SourceOptions, live: Any
) -> Iterator[tuple[str, Sequence[Any], Ask, str]]:
    """A way to call the wrapper, the inputs, the original's answers, and what to do if they differ."""
    steady = "make its ids depend on nothing but the text and its own files."
    one_way = "give its encode and its __call__ the same ids, so that it is clear which training used."
    texts = list(description.rows)

    def of_live(some: Sequence[str]) -> Answers:
        return [call_script.ids_or_none(call_script.own_ids, live.encode, text) for text in some]

    def as_called(way: str) -> Ask:
        return lambda some: code.ask("answers", way, some)

    yield call_script.CALL, texts, lambda some: [description.rows[text] for text in some], steady
    if live is not None:
        own = (as_text(or_none(live.decode, [i])) for i in range(len(description.state["texts"]) + 64))
        yield call_script.CALL, [*texts, *probes.TEXTS, *filter(None, own)], of_live, _REBUILD
    if description.is_pretrained:
        yield call_script.CALL, [*texts, LONG_TEXT], as_called(call_script.CALL), one_way
        if description.config.get("chat_template") and not options.tokenizer.chat_template:
            chats = [(chat[:end], end % 2 == 1) for chat in probes.CHATS[:3] for end in (len(chat), len(chat) - 1)]
            yield call_script.CHAT, chats, as_called(call_script.CHAT), "give its format with --chat-template."
    for batch in corpus_of(options):
        if description.is_pretrained:
            yield call_script.CALL, batch, as_called(call_script.CALL), one_way
        yield call_script.CALL, batch, code.encode if live is None else of_live, steady if live is None else _REBUILD
