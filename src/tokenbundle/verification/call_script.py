"""The ways in which users call a tokenizer. A source's own tokenizer and the bundle's are both called through here.

This file imports nothing of tokenbundle's, since `child_script` also runs it, for a folder's own class.
"""

import inspect
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any

CALL = "tokenizer(text)"
BATCH = "tokenizer([text, ...])"
ENCODE = "encode(text)"
UNFRAMED = "tokenizer(text, add_special_tokens=False)"
ORDINARY = "ordinary text"
AS_TEXT = "tokenizer(text, split_special_tokens=True)"
TOKENIZE = "tokenize(text)"
TARGET = "tokenizer(text_target=text)"
PAIR = "tokenizer(text, text_pair)"
TYPE_IDS = "the token_type_ids of a pair"
CHAT = "apply_chat_template"
MARKER_ID = "a marker's id"

LIBRARIES = ("builtins", "transformers", "tokenizers", "tiktoken", "sentencepiece", "tokenbundle", "huggingface_hub")
_LONGEST_STRING, _MOST_STRINGS = 100, 2000
_WAYS: dict[str, Callable[[Any, Any], Any]] = {
    CALL: lambda tokenizer, text: tokenizer(text)["input_ids"],
    BATCH: lambda tokenizer, text: tokenizer([text])["input_ids"][0],
    ENCODE: lambda tokenizer, text: tokenizer.encode(text),
    UNFRAMED: lambda tokenizer, text: tokenizer(text, add_special_tokens=False)["input_ids"],
    ORDINARY: lambda tokenizer, text: tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True),
    AS_TEXT: lambda tokenizer, text: tokenizer(text, split_special_tokens=True)["input_ids"],
    TOKENIZE: lambda tokenizer, text: tokenizer.convert_tokens_to_ids(tokenizer.tokenize(text)),
    TARGET: lambda tokenizer, text: tokenizer(text_target=text)["input_ids"],
    PAIR: lambda tokenizer, pair: tokenizer(*pair)["input_ids"],
    TYPE_IDS: lambda tokenizer, pair: tokenizer(*pair, return_token_type_ids=True)["token_type_ids"],
    CHAT: lambda tokenizer, case: _chat_ids(tokenizer, *case),
    MARKER_ID: lambda tokenizer, name: [getattr(tokenizer, name)],
}


def ids_or_none(function: Callable[..., Any], *arguments: Any) -> list[int] | None:
    """None if the call raises, or gives something other than ids. A Rust panic is no `Exception`."""
    try:
        return [int(i) for i in function(*arguments)]
    except KeyboardInterrupt:
        raise
    except BaseException:
        return None


def own_ids(encode: Callable[[str], Any], text: str) -> list[int]:
    """The ids from a hand-written `encode`, which may give a list, an array, a tensor, an `Encoding` or a dict."""
    found = encode(text)
    found = found["input_ids"] if isinstance(found, Mapping) else getattr(found, "ids", found)
    return [operator.index(i) for i in (found.reshape(-1) if hasattr(found, "reshape") else found)]


def _chat_ids(tokenizer: Any, messages: list[Any], add_generation_prompt: bool) -> Any:
    found = tokenizer.apply_chat_template(messages, add_generation_prompt=add_generation_prompt, tokenize=True)
    return found if isinstance(found, list) else found["input_ids"]


def answers(tokenizer: Any, way: str, inputs: Sequence[Any]) -> list[list[int] | None]:
    """A transformers tokenizer's ids for each input."""
    if way == BATCH:
        try:
            rows = [[int(i) for i in row] for row in tokenizer(list(inputs))["input_ids"]]
        except KeyboardInterrupt:
            raise
        except BaseException:  # One text may have spoilt the batch.
            rows = []
        if len(rows) == len(inputs):
            return list(rows)
    return [ids_or_none(_WAYS[way], tokenizer, each) for each in inputs]


def _or_default(function: Callable[[], Any], default: Any) -> Any:
    try:
        return function()
    except Exception:  # A hand-written class may leave out any method.
        return default


def facts(tokenizer: Any, known_ids: int) -> dict[str, Any]:
    """What to call a transformers tokenizer on: its markers, its tokens from `known_ids` on, and its code's strings."""
    beyond = range(known_ids, min(_or_default(lambda: len(tokenizer), 0), known_ids + _MOST_STRINGS))
    names = [
        *_or_default(lambda: tokenizer.get_added_vocab(), ()),
        *_or_default(lambda: tokenizer.all_special_tokens, ()),
        *_or_default(lambda: tokenizer.convert_ids_to_tokens(list(beyond)), ()),
    ]
    return {
        "markers": [name for name in names if isinstance(name, str)],
        "strings": own_strings(tokenizer),
        "has_type_ids": "token_type_ids" in getattr(tokenizer, "model_input_names", ()),
    }


def own_strings(tokenizer: Any) -> list[str]:
    """The strings in a subclass's code and attributes. A rule that fires on one rare word must name that word."""
    own_classes = [kind for kind in type(tokenizer).__mro__ if kind.__module__.split(".")[0] not in LIBRARIES]
    values = [value for kind in own_classes for value in vars(kind).values()]
    values += list(getattr(tokenizer, "__dict__", {}).values()) if own_classes else []
    found = dict.fromkeys(text for value in values for text in _strings_in(value, depth=4))
    return [text for text in found if 0 < len(text) <= _LONGEST_STRING and text.isprintable()][:_MOST_STRINGS]


def _strings_in(value: Any, depth: int) -> Iterator[str]:
    inner: Sequence[Any] = ()
    if isinstance(value, str):
        yield value
    elif inspect.isfunction(value):
        code = value.__code__
        inner = [code, *(value.__globals__.get(name) for name in code.co_names)]
    elif isinstance(value, CodeType):
        inner = value.co_consts
    elif isinstance(value, dict | list | tuple | set | frozenset) and len(value) <= 256:  # Larger ones are tables.
        inner = [*value, *(value.values() if isinstance(value, dict) else ())]
    for each in inner if depth else ():
        yield from _strings_in(each, depth - 1)
