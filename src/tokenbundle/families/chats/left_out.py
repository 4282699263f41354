"""Finds the texts of a conversation that its chat template does not write.

Looking for a text in the rendered chat would not do: "Yes" may be there for another reason, and a template may trim or
escape what it writes. So the chat is rendered again with a numbered tag behind each text. A text that does not stand
before its tag as it is gets a second look, with a tag behind each of its words.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...texts.chat_texts import Path, is_prose, with_texts
from ...texts.records import BadRecord

Render = Callable[[dict[str, Any]], str]  # of `{"messages": ..., "tools": ...}`; it raises ValueError

# Letters and digits come through every filter that escapes text.
_TAG = re.compile("zqxj([0-9]{1,9})jxqz", re.IGNORECASE)
# A template may act on a marker or a switch such as /no_think, and need not write it. Those get no tag.
_WORD = re.compile(r"<[^<>\s]{1,64}>|\[/?[A-Z_]+\]|(?<!\S)/\w+(?!\S)|(\w+|[^\s!-~]+)")
_REASONING_NAME = re.compile("think|thought|reason", re.IGNORECASE)
_REASONING_END = re.compile(
    r"(?:</|\[/|<\|end)[^<>\[\]\s]{0,32}(?:think|thought|reason)[^<>\[\]\s]{0,32}[>\]]|<channel\|>", re.IGNORECASE
)


class _Piece(NamedTuple):
    """A text or one of its words, which a tag follows."""

    path: Path
    text: str
    end: int  # within the whole text


@dataclass
class Losses:
    """What a template may leave out, and did."""

    paths: set[Path] = field(default_factory=set)
    ignored: set[str] = field(default_factory=set)
    has_reasoning: bool = False


def _tagged(chat: dict[str, Any], paths: Collection[Path], by_word: bool) -> tuple[dict[str, Any], list[_Piece]]:
    pieces: list[_Piece] = []

    def with_tags(path: Path, text: str) -> str:
        if path not in paths:
            return text
        spans = [found.span() for found in _WORD.finditer(text) if found[1]] if by_word else []
        parts, at = [], 0
        for start, end in spans or [(len(text) - len(text.lstrip()), len(text.rstrip()))]:
            parts.append(f"{text[at:end]}zqxj{len(pieces)}jxqz")
            # What is not plain ASCII may be escaped, so only its tag can be looked for.
            is_plain = not by_word or (bool(spans) and text[start:end].isascii())
            pieces.append(_Piece(path, text[start:end] if is_plain else "", at := end))
        return "".join(parts) + text[at:]

    return with_texts(chat, with_tags), pieces


def _missing(
    render: Render, chat: dict[str, Any], real: str, paths: Collection[Path], by_word: bool
) -> dict[Path, int]:
    """The texts among `paths` that are not all there, each with the end of the last piece that it lacks."""
    tagged, pieces = _tagged(chat, paths, by_word)
    try:
        text = render(tagged)
    except ValueError:
        return {piece.path: piece.end for piece in pieces}
    if by_word:  # Some templates write a name in capitals.
        text, real = text.lower(), real.lower()
        pieces = [piece._replace(text=piece.text.lower()) for piece in pieces]
    is_like_real = _TAG.sub("", text) == real  # Otherwise a tag may have made the template take another turn.
    found = set()
    for tag in _TAG.finditer(text):
        if (number := int(tag[1])) < len(pieces) and text.endswith(pieces[number].text, 0, tag.start()):
            found.add(number)
    is_real = {piece: is_like_real or piece in real for piece in {piece.text for piece in pieces}}
    return {piece.path: piece.end for at, piece in enumerate(pieces) if at not in found or not is_real[piece.text]}


def _is_earlier_reasoning(render: Render, chat: dict[str, Any], path: Path, text: str, end: int) -> bool:
    """It is in a block at the start of a reply, or in a field that the template writes while the reply is the last."""
    messages = chat["messages"]
    if path[0] != "messages" or path[1] == len(messages) - 1 or (reply := messages[path[1]])["role"] != "assistant":
        return False
    if path[2] == "content" and _REASONING_END.search(text, end):
        return True
    part = reply["content"][path[3]] if path[2] == "content" and len(path) > 4 and type(path[3]) is int else None
    name = str(part.get("type")) if isinstance(part, dict) else path[2]
    if not (_REASONING_NAME.search(name) or (path[2] == "content" and reply.get("tool_calls"))):
        return False
    short, place = chat | {"messages": [{"role": "user", "content": "Hello"}, reply]}, ("messages", 1, *path[2:])
    try:
        return not _missing(render, short, render(short), [place], True)
    except ValueError:
        return False


def _names(chat: dict[str, Any], path: Path) -> list[str]:
    """The fields that hold a text, from the outside in."""
    if path[0] != "messages":
        return [key for key in path if isinstance(key, str)]
    names = [key for key in path[2:] if isinstance(key, str)]
    return ["system", *names[1:]] if names[0] == "content" and chat["messages"][path[1]]["role"] == "system" else names


def _refusal(chat: dict[str, Any], texts: Mapping[Path, str], missing: Collection[Path], path: Path) -> BadRecord:
    """It names the outermost field of which nothing is written, or else the innermost."""
    names, start = _names(chat, path), 2 if path[0] == "messages" else 0
    depths = [at + 1 for at, key in enumerate(path) if at >= start and isinstance(key, str)]
    written = {other[:depth] for other in texts if other not in missing for depth in depths}
    name = next((name for name, depth in zip(names, depths, strict=True) if path[:depth] not in written), names[-1])
    where = "" if name == names[0] else f" in {names[0]!r}"
    if path[0] == "messages":
        where += f" of message {path[1]}, whose role is {chat['messages'][path[1]]['role'][:40]!r}"
    quoted = repr(texts[path][:40]) + "..." * (len(texts[path]) > 40)
    return BadRecord(
        f"the chat template leaves out text of the field {name!r}{where}: {quoted}",
        f"use a template that writes it, or pass --ignore {name}",
    )


def _pointers(messages: list[dict[str, Any]], texts: Mapping[Path, str]) -> Iterator[Path]:
    """A tool's result may name the call that it answers, and a variable of one word is a setting."""
    called = {text for path, text in texts.items() if path[2:3] == ("tool_calls",) and path[-1] == "name"}
    for path, text in texts.items():
        if path[0] == "messages":
            if path[2] in ("name", "tool_name") and text in called and messages[path[1]]["role"] != "user":
                yield path
        elif path[0] not in ("tools", "documents") and not is_prose(text):
            yield path


def _refuse_printed_parts(messages: list[dict[str, Any]], real: str) -> None:
    for index, message in enumerate(messages if "[{'" in real else ()):
        content = message.get("content")
        if isinstance(content, list) and content and isinstance(content[0], dict) and str(content) in real:
            raise BadRecord(
                f"the 'content' of message {index} is a list of parts, which the chat template prints as Python does",
                "make it a string",
            )


def check_texts(
    render: Render, chat: dict[str, Any], texts: Mapping[Path, str], real: str, ignore: Collection[str]
) -> Losses:
    """Raises `BadRecord` unless each of its `texts` is in `real`, the chat as it is rendered, or may be left out."""
    _refuse_printed_parts(chat["messages"], real)
    losses = Losses()
    doubtful = _missing(render, chat, real, texts.keys() - _pointers(chat["messages"], texts), False)
    missing = _missing(render, chat, real, doubtful, True) if doubtful else {}
    for path, end in missing.items():
        if _is_earlier_reasoning(render, chat, path, texts[path], end):
            losses.has_reasoning = True
        elif names := [name for name in _names(chat, path) if name in ignore]:
            losses.ignored.add(names[-1])
        elif _is_lost(render, chat, real, path, texts[path]):
            raise _refusal(chat, texts, missing, path)
        else:
            continue
        losses.paths.add(path)
    return losses


def _is_lost(render: Render, chat: dict[str, Any], real: str, path: Path, text: str) -> bool:
    """The last look is at this text alone, since another's tag may have hidden it."""
    try:
        render(_tagged(chat, [path], True)[0])
    except ValueError:  # The template takes only certain values here.
        return text not in real
    return bool(_missing(render, chat, real, [path], True))
