"""Gives a tokenizer of one of transformers' own classes the engine, the chats and the methods that ours have."""

import functools
from typing import Any

from ..remote.bundle_base import Derived, TokenizerExtras


class _WithExtras(TokenizerExtras):
    stock_class: type

    def __init__(self, *args: object, **kwargs: object) -> None:
        self.derived = Derived()
        super().__init__(*args, **kwargs)

    def save_pretrained(self, *args: object, **kwargs: object) -> Any:
        """Saves as the stock class, so the folder gains no code."""
        stock: Any = object.__new__(self.stock_class)
        stock.__dict__.update(vars(self))
        with self._lock():
            return stock.save_pretrained(*args, **kwargs)

    def _convert_token_to_id_with_added_voc(self, token: str) -> int | None:
        """A private name of transformers, which recurses without end if the vocabulary lacks the unknown token."""
        found = self.backend_tokenizer.token_to_id(token)
        return self.backend_tokenizer.token_to_id(self.unk_token) if found is None and self.unk_token else found

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        return _blank, (self.stock_class,), self.__getstate__()


@functools.cache
def _subclass(stock_class: type) -> type:
    return type(stock_class.__name__, (_WithExtras, stock_class), {"stock_class": stock_class, "__module__": __name__})


def _blank(stock_class: type) -> object:
    return object.__new__(_subclass(stock_class))


def with_extras(tokenizer: Any) -> Any:
    made = _blank(type(tokenizer))
    made.__dict__.update(vars(tokenizer), derived=Derived())
    return made
