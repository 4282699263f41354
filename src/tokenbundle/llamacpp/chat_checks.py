"""Compares what llama.cpp puts around a text, where it stops, and the ids that it gives a chat."""

from collections.abc import Callable, Iterator, Sequence

from ..formats.failures import Failure, attempt
from ..remote.bundle_tracing import compiled_template
from ..report import Check, Finding
from ..verification.differences import mismatch
from ..verification.reader import Ids
from .original import Original
from .tokenizer import GgufTokenizer
from .vocabulary import Vocabulary

_TEXTS = ("Hello", "It's 12345, Привет 中文.", "two\nlines")
_CHATS = (("user",), ("system", "user"), ("user", "assistant", "user"))
_CONVERT = "write the file with `tokenbundle export --to gguf`"


def _frame(vocabulary: Vocabulary) -> tuple[list[int], list[int]]:
    def side(role: str, is_added: bool) -> list[int]:
        return [i] if is_added and (i := vocabulary.marker(role)) is not None else []

    return side("bos", vocabulary.adds_bos), side("eos", vocabulary.adds_eos)


def check_framing(original: Original, vocabulary: Vocabulary) -> Check:
    """A prompt is a text that is not finished, so it may lack the EOS that the source puts behind a whole one."""
    (before, behind), (own_before, own_behind) = original.frame, _frame(vocabulary)
    findings = []
    if own_before != before or own_behind not in ([], behind):
        problem, remedy = "llama.cpp puts other markers around a text", "set add_bos_token and add_eos_token to match"
        findings.append(Finding(problem, remedy, "", before + behind, own_before + own_behind, part="framing"))
    return Check("markers around a text", 1, "texts", tuple(findings), part="framing")


def check_stops(original: Original, vocabulary: Vocabulary) -> Check:
    stops, tokens = vocabulary.stop_ids(), dict(enumerate(vocabulary.tokens))
    problems = [f"does not stop at the id {i}, {tokens.get(i)!r}" for i in original.stop_ids if i not in stops]
    others = sorted(stops - {*original.stop_ids, *original.library.added, *vocabulary.added()})
    problems += [f"stops at the ordinary token {tokens[i]!r}" for i in others]
    remedy = "set the file's eos, eot and eom ids to those that end a reply"
    findings = (Finding(f"llama.cpp {problem}", remedy, part="markers") for problem in problems[:1])
    return Check("stop ids", len(stops), "ids", tuple(findings), part="markers")


def _rendered(vocabulary: Vocabulary, chat: list[dict[str, str]]) -> str:
    """A chat as llama.cpp's server gives it to the tokenizer, which adds the markers that are taken off here."""
    names = {role: "" if (i := vocabulary.marker(role)) is None else vocabulary.tokens[i] for role in ("bos", "eos")}
    variables = {"messages": chat, "add_generation_prompt": True, "bos_token": names["bos"], "eos_token": names["eos"]}
    runs = compiled_template(vocabulary.templates["default"]).runs(variables | {"tools": None, "documents": None})
    text = "".join(text for text, _, _ in runs)
    return text.removeprefix(names["bos"] * vocabulary.adds_bos).removesuffix(names["eos"] * vocabulary.adds_eos)


def _right_chats(original: Original) -> Iterator[tuple[list[dict[str, str]], list[int]]]:
    """The sample chats that the source's template takes, with their ids."""
    tokenizer, texts = original.source.tokenizer, list(map(original.source.reference.accepted, _TEXTS))
    for roles in _CHATS if tokenizer.chat_template else ():
        chat = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
        ids = attempt(lambda: tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False))  # noqa: B023
        if not isinstance(ids, Failure):
            yield chat, ids


def check_chats(
    original: Original, tokenizer: GgufTokenizer, encode: Callable[[Sequence[str]], list[Ids]] | None = None
) -> Check:
    """`encode` takes the place of the tokenizer's own `marked`."""
    vocabulary, chats = tokenizer.vocabulary, list(_right_chats(original))
    (before, behind), findings = _frame(vocabulary), []
    for chat, expected in chats:
        if "default" not in vocabulary.templates:
            findings.append(
                Finding("the file has no chat template, so llama.cpp guesses one", _CONVERT, part="template")
            )
        elif isinstance(text := attempt(_rendered, vocabulary, chat), Failure):
            findings.append(Finding(f"the file's chat template fails ({text})", _CONVERT, part="template"))
        else:
            (ids,) = (encode or tokenizer.marked)([text])
            if (found := ids if isinstance(ids, Failure) else before + ids + behind) != expected:
                cause = ", since llama.cpp adds a BOS that the template lacks" if before and ids == expected else ""
                findings.append(mismatch(f"a chat gets other ids{cause}", _CONVERT, text, expected, found, "template"))
    return Check("chats", len(chats), "chats", tuple(findings[:1]), part="template")
