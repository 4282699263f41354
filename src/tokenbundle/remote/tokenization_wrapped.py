# SPDX-License-Identifier: MIT
"""Gives the author's own tokenizer the interface of transformers. The author's files are in `tokenizer_code/`.

Every id of ordinary text comes from the author's `encode`, and all decoded text from the author's `decode`.
"""

import json
import operator
import re
from collections.abc import Mapping
from itertools import groupby, pairwise
from typing import Any

from .bundle_base import CutText, FilePath, PythonBundleTokenizer, Span, checked_ids, read_state
from .bundle_user_code import UserCode, read_files

STATE = "tokenizer/wrapped.json"


class WrappedTokenizer(PythonBundleTokenizer):
    """`contents` has the state and the files that it lists. Without `may_run`, only the table of tokens can be used."""

    auto_name = "tokenization_wrapped.WrappedTokenizer"
    vocab_files_names = {"state_file": STATE}
    finds_control_tokens = False  # The author's code decides what a typed marker becomes.

    def __init__(self, *, contents: Mapping[str, bytes], may_run: bool = True, **config: object) -> None:
        self.state, self.may_run = read_state(contents[STATE], STATE), may_run
        self.takes_pairs = self.state["takes_pairs"]
        texts = self.state["texts"]  # what each id decodes to by itself; None for a part of a character
        spellings = [self.state["names"].get(str(i), text) for i, text in enumerate(texts)]
        config.pop("state_file", None)
        data = [(text or "").encode() for text in texts]
        super().__init__(spellings, data, contents, self.state["control_ids"], config)
        self.derived.accelerator = None
        if may_run:
            _ = self.original

    def __setstate__(self, state: dict[str, object]) -> None:
        self.__dict__.update(state)
        self.derived.accelerator = None

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: FilePath, *args: object, **kwargs: Any) -> Any:
        files = read_files(pretrained_model_name_or_path, [STATE], kwargs)
        files |= read_files(pretrained_model_name_or_path, json.loads(files[STATE])["files"], kwargs)
        return super().from_pretrained(pretrained_model_name_or_path, *args, contents=files, **kwargs)

    @property
    def original(self) -> Any:
        """The author's own tokenizer object."""
        if "original" not in self.derived:
            if not self.may_run:
                raise ValueError("this tokenizer is its author's own code, which runs only with trust_remote_code.")
            files = {name: self.vocabulary_files[name] for name in self.state["files"]}
            code = UserCode(files, self.state["entry"], self.state.get("installed", ()))
            with code.running(self.state["working_folder"]) as module:
                found = operator.attrgetter(self.state["name"])(module)
                self.derived["original"] = found() if self.state["is_called"] else found
        return self.derived["original"]

    def encode_part(self, text: CutText, index: int) -> list[int]:
        """Where the author's `encode` adds BOS or EOS, they are taken off here, and a plain call puts them back."""
        original, part = self.original, text[text.parts[index].start : text.parts[index].end]
        try:
            ids = original.encode(part)
        except Exception as error:
            raise ValueError(f"the tokenizer's own code refuses {part[:40]!r} ({error!r}).") from error
        ids = getattr(ids, "ids", ids)
        ids = checked_ids(ids.reshape(-1) if hasattr(ids, "reshape") else ids, len(self.spellings))
        before, behind = self.state["frame"]
        inner = ids[len(before) : len(ids) - len(behind)]
        if ids != [*before, *inner, *behind]:
            raise ValueError(f"the tokenizer's own code does not put its usual markers around {part[:40]!r}.")
        return inner

    def cut(self, text: str, as_text: bool | None = None, in_chat: bool = False) -> CutText:
        """A marker that is to stay text goes to the author's code in two pieces, if that code would find it."""
        cut, found = super().cut(text, as_text, in_chat), self.state["found_in_text"]
        if cut is not text and found and (self.split_special_tokens if as_text is None else as_text):
            starts = [marker.start() + 1 for marker in re.finditer(f"(?={'|'.join(map(re.escape, found))})", cut)]
            cut.parts = [
                part._replace(start=start, end=end)
                for part in cut.parts
                for start, end in pairwise([part.start, *(at for at in starts if part.start < at < part.end), part.end])
            ]
        return cut

    def encode_whole(self, text: str) -> list[int]:
        return self.encode(text, add_special_tokens=False, split_special_tokens=True, verbose=False)

    def locate_part(self, text: CutText, index: int) -> list[tuple[int, Span]]:
        """For the masks of chats. Tokens whose text is not found share the stretch between their neighbours."""
        (at, end, _), located, lost = text.parts[index], list[tuple[int, Span]](), list[int]()
        for i in self.encode_part(text, index):
            spelled = self.state["texts"][i] or ""
            spelled = spelled if text.startswith(spelled, at) else spelled.strip()
            pattern = re.compile(("" if lost else r"\s*?") + f"({re.escape(spelled)})", re.IGNORECASE)
            if spelled and (found := (pattern.search if lost else pattern.match)(text, at, end)):
                located += [*((each, (at, found.start(1))) for each in lost), (i, found.span(1))]
                at, lost = found.end(), []
            else:
                lost.append(i)
        return located + [(i, (at, end)) for i in lost]

    def _encode_safely(self, stock: Any, texts: Any, args: Any, options: dict[str, Any]) -> Any:
        if options.get("return_offsets_mapping"):
            raise NotImplementedError("the tokenizer's own code does not tell where its tokens lie in a text.")
        return super()._encode_safely(stock, texts, args, options)

    def _vocabulary_data(self) -> dict[int, bytes]:
        if not self.state["is_joined_text"]:
            raise ValueError("the tokens of this vocabulary do not stand for fixed bytes; use decode.")
        return super()._vocabulary_data()

    def _decode_row(self, ids: object, skip_special_tokens: bool) -> str:
        """The tokens that the author's `decode` does not know are written by their names."""
        texts, added = self.state["texts"], self.added_tokens_decoder
        named = {i: token.content for i, token in added.items() if i >= len(texts) or texts[i] is None}
        skipped = {i for i, token in added.items() if token.special and skip_special_tokens}
        kept = [i for i in checked_ids(ids) if i not in skipped and (i < len(texts) or i in named)]
        runs = [(is_named, list(run)) for is_named, run in groupby(kept, named.__contains__)]
        parts = ("".join(named[i] for i in run) if is_named else self.original.decode(run) for is_named, run in runs)
        return "".join(part.decode("utf-8", "replace") if isinstance(part, bytes) else part for part in parts)
