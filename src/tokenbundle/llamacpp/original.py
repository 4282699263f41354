"""The tokenizer and the model that a GGUF file is held to."""

import dataclasses
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..families import Source, frame_of
from ..families.chats.templates import end_of_reply
from ..formats.reference import Frame
from ..models.saved import SavedModel, stated_ids
from ..verification.comparing import LibraryTokenizer
from ..verification.parts import Parts
from .names import CONTROL_NAMES


@dataclass(frozen=True)
class Original:
    source: Source
    model: SavedModel | None
    name: str  # for messages

    @cached_property
    def library(self) -> LibraryTokenizer:
        return LibraryTokenizer(self.source.reference, "the source")

    @cached_property
    def hidden_ids(self) -> set[int]:
        """Ordinary tokens that llama.cpp would make control tokens of by their names, such as Qwen's `</s>`.

        Each has a letter and then a sign, which the splits that llama.cpp has never leave in one piece. So no text
        gives such an id, and the file can leave it unused.
        """
        parts, added = self.library.parts, self.library.added
        names = parts.model.names if parts and parts.is_byte_level else {}
        return {i for i, name in names.items() if name in CONTROL_NAMES and i not in added}

    @cached_property
    def parts(self) -> Parts | None:
        """Without the hidden tokens."""
        if not ((parts := self.library.parts) and self.hidden_ids):
            return parts
        model, merges = parts.model, parts.model.merges
        names = {i: name for i, name in model.names.items() if i not in self.hidden_ids}
        merges = None if merges is None else merges[~np.isin(merges, list(self.hidden_ids)).any(1)]
        return dataclasses.replace(parts, model=dataclasses.replace(model, names=names, merges=merges))

    @property
    def rows(self) -> int:
        return max(self.model.rows.values(), default=0) if self.model else 0

    @property
    def frame(self) -> Frame:
        return self.source.reference.frame or frame_of(self.source.tokenizer)

    @cached_property
    def stop_ids(self) -> list[int]:
        """The tokenizer's EOS, those of the model's configs, and the token that ends a reply."""
        tokenizer = self.source.tokenizer
        stated = (i for _, i in stated_ids(self.model, "eos")) if self.model else ()
        ids = (tokenizer.eos_token_id, *stated, end_of_reply(tokenizer) if tokenizer.chat_template else None)
        known = self.library.added.keys() | self.source.reference.tokens.keys()
        return [i for i in dict.fromkeys(ids) if i in known]
