"""Calls the tokenizer that the user runs, and refuses a source whose files give other ids.

A bundle is made from files, and code can do anything with those: add four to each id, or lowercase the text.
"""

import dataclasses
import functools
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import probes
from ..bundle.manifest import read_manifest
from ..errors import BundleError
from ..families import FAMILIES, Options, Source, bundle_family, live, local_folder, read_source
from ..formats.own_classes import is_python_class, named_class, own_classes
from ..formats.saved import SPIECE_FILES
from ..report import Check, Finding
from . import call_script, texts, user_code
from .corpus_checks import corpus_batches, refuse_empty_corpus
from .remote_code import foreign_files
from .user_code import UserTokenizer

Place = str | os.PathLike[str]
LONG_TEXT = "Hello world " * 1500
_MOST_MARKERS_IN_CONTEXT = 64


@dataclass(frozen=True)
class SourceOptions:
    """How to read a source, and what to call it on."""

    tokenizer: Options = Options()
    trust_remote_code: bool = False
    corpus: Sequence[Place] = ()
    field: str = "text"
    is_verified_later: bool = False  # A verification follows, which compares a source's files on the corpus.
    is_packed: bool = True  # False for a command that only uses a bundle, which it does with the installed code
    is_published: bool = False  # Its files are about to go to other people.
    include: Sequence[str] = ()  # globs for further files of a user's own code
    sample: Callable[[], Sequence[str]] = list  # some texts of a corpus that is too large to call Python code on


def save_object(tokenizer: object, scratch: Path, options: SourceOptions) -> tuple[Path, Check]:
    """Writes a live tokenizer to files that give its ids."""
    user_tokenizer = user_code.of_object(tokenizer, live.name_of(tokenizer))
    refusals = []
    for path in live.saved_forms(tokenizer, scratch):
        try:
            with live.without_training_settings(tokenizer):
                return path, _compare_files(path, [user_tokenizer], options)
        except BundleError as refusal:
            cause, place = (
                str(each).replace(str(path), user_tokenizer.name) for each in (refusal.cause, refusal.place or path)
            )
            refusals.append(BundleError(cause, refusal.remedy, place=place))
    raise refusals[0]


def check_place(place: Place, options: SourceOptions) -> Check | None:
    """Runs a folder's own classes. A source that has none is only compared with its library, on the corpus."""
    folder = local_folder(place)
    if folder and (class_names := _classes_to_run(folder, options)):
        with ExitStack() as stack:
            running = [stack.enter_context(user_code.of_class(folder, name)) for name in class_names]
            return _compare_files(folder, running, options)
    if options.corpus and not options.is_verified_later:
        source = read_source(place, options.tokenizer)
        user_tokenizer = user_code.of_reference(source.reference)
        count = sum(
            _compare(place, user_tokenizer, source, call_script.ORDINARY, batch) for batch in corpus_of(options)
        )
        return Check(f"calls of {user_tokenizer.name}", count, "texts")
    return None


def _classes_to_run(folder: Path, options: SourceOptions) -> list[str]:
    names = own_classes(folder)
    if not names:
        name, has_spiece_model = named_class(folder), any((folder / file).is_file() for file in SPIECE_FILES)
        return [name] if name and has_spiece_model and is_python_class(name) else []
    is_bundle = bundle_family(folder) is not None
    if (is_bundle and not options.is_packed and read_manifest(folder)) or all(_is_our_class(folder, n) for n in names):
        return []
    if lacking := [name for name in names if "." not in name]:
        raise BundleError(
            f"its tokenizer is the class {lacking[0]}, whose code is neither in the folder nor in the installed "
            "transformers",
            f"pass the tokenizer object to this command's Python function, or, {user_code.NAME_THE_FILE}.",
            place=folder,
        )
    if not options.trust_remote_code:
        raise BundleError(
            f"its tokenizer is the class {names[-1]}, whose code may give other ids than its files and was not run",
            "read that code, then pass --trust-remote-code.",
            place=folder,
        )
    return names


def _is_our_class(folder: Path, name: str) -> bool:
    """A stranger's class may have the name of one of ours, and a user may have edited ours."""
    module, _, class_name = name.rpartition(".")
    if not module:
        return any((family.auto_name or "").endswith(f".{class_name}") for family in FAMILIES)
    return bundle_family(folder) is not None and not foreign_files(folder, f"{module}.py")


def _compare_files(place: Place, running: Sequence[UserTokenizer], options: SourceOptions) -> Check:
    """An option may change the ids on purpose, as --add-bos does, or say what the files lack, as --pattern does.

    So the files must agree with the code either without the options or with them.
    """
    given = dataclasses.replace(options.tokenizer, chat_template=None)
    if given != Options():
        try:
            return _compare_source(place, read_source(place), running, options)
        except BundleError:
            pass
    return _compare_source(place, read_source(place, given), running, options)


def _compare_source(place: Place, source: Source, running: Sequence[UserTokenizer], options: SourceOptions) -> Check:
    count, findings = 0, []
    for user_tokenizer in running:
        cases = _cases(source, user_tokenizer, options)
        with _without_log_warnings():
            counts = [_compare(place, user_tokenizer, source, way, inputs) for way, inputs in cases]
        if not counts[0]:
            raise BundleError(
                f"{user_tokenizer.name} gives no ids for any text",
                f"mend it, or, {user_code.NAME_THE_FILE}.",
                place=place,
            )
        count += sum(counts)
        if not (user_tokenizer.ways or source.tokenizer.chat_template or options.tokenizer.chat_template):
            findings += lost_chat_format(user_tokenizer)
    return Check(
        f"calls of {' and '.join(user_tokenizer.name for user_tokenizer in running)}", count, "texts", tuple(findings)
    )


@contextmanager
def _without_log_warnings() -> Iterator[None]:
    """transformers warns of each text that is longer than the model takes, and some probes are."""
    logger = logging.getLogger("transformers")
    level = logger.level
    logger.setLevel(max(level, logging.ERROR))
    try:
        yield
    finally:
        logger.setLevel(level)


def lost_chat_format(user_tokenizer: UserTokenizer) -> list[Finding]:
    if not any(user_tokenizer.ask(call_script.CHAT, [(chat[:1], False) for chat in probes.CHATS[:1]])):
        return []
    problem = f"the chat format of {user_tokenizer.name} is code, so the bundle has none"
    return [Finding(problem, "give the same format as a template, with --chat-template", warning=True, part="template")]


def _cases(
    source: Source, user_tokenizer: UserTokenizer, options: SourceOptions
) -> Iterator[tuple[str, Sequence[Any]]]:
    """Each way of calling, with its inputs. The first way gets all texts, and the others get a part of them."""
    tokenizer, tokens = source.tokenizer, source.reference.tokens
    facts = user_tokenizer.facts(len(tokenizer))
    own = texts.alone_and_between_words(facts.get("strings", ()))
    plain = [*texts.probe_texts(tokens), *texts.joined(texts.words_of(tokens)), *own, *options.sample(), LONG_TEXT]
    some = [*probes.TEXTS, *plain[::16], *own, LONG_TEXT]
    markers = [name for name in tokenizer.get_added_vocab() if name not in options.tokenizer.special]
    marked = _marked_texts(list(dict.fromkeys([*facts.get("markers", ()), *markers])))
    pairs = list(itertools.pairwise(filter(None, [*probes.TEXTS, "a", "the"])))
    chats = [(chat[:end], end % 2 == 1) for chat in probes.CHATS[:3] for end in (len(chat), len(chat) - 1)]

    # tiktoken and sentencepiece take a typed marker as text, unless asked.
    if call_script.ORDINARY in user_tokenizer.ways:
        main_way = call_script.ORDINARY
        unmarked = [text for text in some if not any(name in text for name in markers)]
        cases: dict[str, Sequence[Any]] = {
            main_way: [*plain, *texts.words_of(tokens)],
            call_script.UNFRAMED: [*unmarked, *(marked if source.family.finds_control_tokens else ())],
            call_script.ENCODE: unmarked,
        }
    else:
        main_way = call_script.CALL
        cases = {
            main_way: [*plain, *marked],
            call_script.BATCH: [*some, *marked, *texts.words_of(tokens)],
            call_script.ENCODE: [*some, *marked],
            call_script.UNFRAMED: [*some, *marked],
            # A class may spell a part of a character so that its id cannot be found again.
            call_script.TOKENIZE: [text for text in some if text.isascii() and text.isprintable()],
            call_script.TARGET: probes.TEXTS,
            call_script.PAIR: pairs,
            call_script.TYPE_IDS: pairs if facts.get("has_type_ids") else (),
            call_script.MARKER_ID: ("bos_token_id", "eos_token_id"),
            call_script.CHAT: chats if tokenizer.chat_template else (),
        }
    yield from (
        (way, inputs)
        for way, inputs in cases.items()
        if inputs and (way in user_tokenizer.ways or not user_tokenizer.ways)
    )
    yield from ((main_way, batch) for batch in corpus_of(options))


def _marked_texts(names: Sequence[str]) -> list[str]:
    half = _MOST_MARKERS_IN_CONTEXT // 2
    in_context = dict.fromkeys([*names[:half], *names[-half:]])
    return [*names, *(text for n in in_context for text in (f"a{n}b", f"the {n} end", f"{n}\nok{n}{n} "))]


def corpus_of(options: SourceOptions) -> Iterable[list[str]]:
    refuse_empty_corpus(options.corpus, options.field)
    return corpus_batches(options.corpus, options.field) if options.corpus else ()


def _compare(place: Place, user_tokenizer: UserTokenizer, source: Source, way: str, inputs: Sequence[Any]) -> int:
    """Gives the number of inputs that were compared. An input on which the user's tokenizer raises has no right ids."""
    right = functools.partial(user_tokenizer.ask, way)
    ours = functools.partial(call_script.answers, source.tokenizer, way)
    count, wrong = user_code.compare(inputs, right, ours, may_shrink=way != call_script.MARKER_ID)
    if wrong:
        cause = wrong.told(user_tokenizer.name, "a bundle of its files would give", way)
        raise BundleError(cause, f"{user_tokenizer.remedy}.", place=place)
    return count


def notes_on(check: Check | None) -> tuple[str, ...]:
    """For a command that prints no verification."""
    if check is None:
        return ()
    warnings = (f"Warning: {finding.problem}. Remedy: {finding.remedy}." for finding in check.findings)
    return f"The bundle agrees with {check.count:,} {check.name.replace('ids of', 'calls of')}.", *warnings
