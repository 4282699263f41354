"""Which strings of a conversation are its texts, and which are only structure or metadata."""

import functools
import re
from collections.abc import Callable, Iterator
from typing import Any

from .chats import KNOWN_KEYS, Conversation

Path = tuple[Any, ...]  # the keys and indexes that lead to a text. For a key itself, None follows.

_METADATA_WORD = re.compile(
    "(id|uid|uuid|guid|idx|index|hash|identifier|type|lang|language|locale|country|state|ip|header|model|version"
    "|score|rating|date|time|timestamp|created|updated|meta|metadata|moderation|status|finish|signature)s?"
)
# These describe a record as a whole. In a message they would be its text.
_METADATA_COLUMN_WORD = re.compile(
    "(source|src|origin|dataset|subset|split|category|categorie|topic|domain|subject|task|kind|tag|label|class|license"
    "|licence|url|uri|path|file|filename|author|annotator|generator|quality|difficulty|level|info|note|comment|title)s?"
)
_TWO_WORDS = re.compile(r"[^\W\d]\S{0,64}\s+\S{0,64}?[^\W\d]|[\u0e00-\u0eff\u3040-\u30ff\u3400-\u9fff]{8}")


@functools.lru_cache(1024)
def _is_metadata(name: str, *, of_column: bool = False) -> bool:
    """By the last word of the name, as in `prompt_id`, `sourceDataset` and `created_at`."""
    words = [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)]
    while len(words) > 1 and words[-1] in ("at", "by", "name", "reason"):
        words.pop()
    word = words[-1] if words else ""
    return bool(_METADATA_WORD.fullmatch(word) or (of_column and _METADATA_COLUMN_WORD.fullmatch(word)))


def _is_structure(path: Path, key: str, holder: dict[str, Any]) -> bool:
    value = holder[key]
    if len(path) == 2 and path[0] == "messages":
        return key != "content" and (key == "role" or _is_metadata(key))
    if key == "required" and isinstance(value, list) and isinstance(names := holder.get("properties"), dict):
        return all(isinstance(name, str) and name in names for name in value)
    return not isinstance(value, dict) and (key in ("type", "id") or key.endswith("_id"))


def with_texts(value: Any, change: Callable[[Path, str], str], path: Path = (), *, is_data: bool = False) -> Any:
    """A copy of `{"messages": ..., "tools": ...}` with each text changed.

    In data, which is a call's arguments or a tool's result, each string is a text, and so is each key.
    """
    if isinstance(value, str):
        return change(path, value) if value and not value.isspace() else value
    if isinstance(value, list):
        return [with_texts(item, change, (*path, at), is_data=is_data) for at, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    is_data = is_data or path[-1:] == ("arguments",) or (len(path) == 3 and path[2] == "content")
    has_names, copy = is_data or path[-1:] == ("properties",), {}
    for key, item in value.items():
        if not has_names and _is_structure(path, key, value):
            copy[key] = item
        else:
            name = with_texts(key, change, (*path, key, None)) if has_names else key
            copy[name] = with_texts(item, change, (*path, key), is_data=is_data)
    return copy


def texts_in(value: Any) -> dict[Path, str]:
    found: dict[Path, str] = {}
    with_texts(value, found.setdefault)
    return found


def is_prose(text: str) -> bool:
    return bool(_TWO_WORDS.search(text))


def unread_columns(chat: Conversation, texts: list[str]) -> Iterator[str]:
    """The other columns that have text of their own. A label, or a copy of the conversation's `texts`, is none."""
    texts = [text.strip() for text in texts]
    for name, value in chat.other_columns.items():
        is_known = name.strip().lower() in KNOWN_KEYS  # such as `Input`, in which even a number counts
        if _is_metadata(name, of_column=True):
            continue
        for path, text in texts_in([value]).items():
            if path[-1] in ("role", "from") or not (is_known or is_prose(text)):
                continue
            if not any(text.strip() in each for each in texts) and not all(each in text for each in texts):
                yield name
                break
