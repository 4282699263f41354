"""Ids in, ids out: a model's reply becomes a message, and goes into the next prompt with the ids that were sampled."""

import functools
from typing import Any

from .appending import ids_to_append
from .parsing import parse_reply


def add_reply_methods(tokenizer: Any) -> None:
    """They are set on the object, since the classes are remote code, which has only what a reader's ids depend on."""
    for method in (parse_reply, ids_to_append):
        setattr(tokenizer, method.__name__, functools.partial(method, tokenizer))
