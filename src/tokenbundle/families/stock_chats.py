"""Gives a tokenizer of one of transformers' own classes the chats that ours have."""

import functools
import weakref
from typing import Any

from transformers import PreTrainedTokenizerBase

from ..remote.bundle_template_call import TemplateAttribute
from ..remote.bundle_template_stock import StockChats

# Kept out of the tokenizer, whose state `datasets` hashes. Each goes with the added tokens that it was made for.
_CHATS: weakref.WeakKeyDictionary[Any, tuple[object, StockChats]] = weakref.WeakKeyDictionary()


class _ExactChats:
    stock_class: type
    chat_template = TemplateAttribute()

    @functools.wraps(PreTrainedTokenizerBase.apply_chat_template, assigned=())  # for its signature
    def apply_chat_template(self: Any, conversation: object, *args: object, **kwargs: object) -> Any:
        """As in transformers, but a typed marker stays text, and a mask needs no tags in the template."""
        added = [(i, token.special) for i, token in self.added_tokens_decoder.items()]
        if (known := _CHATS.get(self)) is None or known[0] != added:
            known = _CHATS[self] = added, StockChats(self)
        return known[1].apply(self, conversation, *args, **kwargs)

    def save_pretrained(self, *args: object, **kwargs: object) -> Any:
        stock: Any = object.__new__(self.stock_class)
        stock.__dict__.update(vars(self))
        return stock.save_pretrained(*args, **kwargs)

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return _blank, (self.stock_class,), vars(self)


@functools.cache
def _subclass(stock_class: type) -> type:
    return type(stock_class.__name__, (_ExactChats, stock_class), {"stock_class": stock_class})


def _blank(stock_class: type) -> object:
    return object.__new__(_subclass(stock_class))


def with_exact_chats(tokenizer: Any) -> Any:
    made = _blank(type(tokenizer))
    made.__dict__.update(vars(tokenizer))
    return made
