# SPDX-License-Identifier: MIT
"""`apply_chat_template` with typed markers as text and masks without tags, for a tokenizer with a stock backend.

The tokenizer encodes a chat as it always does. Only if the caller has had a hand in a control token does a twin encode
it again: the spelling is disguised while added tokens are looked for, and the twin's normaliser restores it.
"""

import functools
import json
import re
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tokenizers import Tokenizer, normalizers
from transformers import BatchEncoding, PreTrainedTokenizerBase, PreTrainedTokenizerFast

from .bundle_template import Chat, Renderer, Spellings, overlaps
from .bundle_template_call import ChatCall, control_tokens, warn_of_empty_masks

_SETTINGS = ("padding_side", "truncation_side", "model_max_length", "model_input_names", "pad_token")


def _twin_description(backend: Tokenizer, names: Sequence[str]) -> dict[str, Any]:
    """A model such as a unigram has control tokens among its pieces, so what is left of their spellings is split."""
    description = json.loads(backend.to_str())
    for token in description["added_tokens"]:
        token["normalized"] &= token["content"] not in names
    pieces = [name for name in names if len(name) > 1 and backend.model.token_to_id(name) is not None]
    if pieces and description["model"]["type"] != "BPE":
        pattern = "|".join(f"{re.escape(name[0])}(?={re.escape(name[1:])})" for name in pieces)
        split = {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "MergedWithPrevious", "invert": False}
        steps = [description["pre_tokenizer"], split] if description["pre_tokenizer"] else [split]
        description["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    return description


def _rows(chats: Sequence[Chat], result: BatchEncoding) -> list[tuple[Chat, Any]]:
    """Each row's encoding with its chat, which may have overflowed into several."""
    numbers = result.get("overflow_to_sample_mapping", range(len(chats)))
    return [(chats[int(number)], encoding) for number, encoding in zip(numbers, result.encodings, strict=True)]


class StockChats:
    """It keeps what it has worked out from the added tokens, so make a new one when they change."""

    def __init__(self, tokenizer: PreTrainedTokenizerFast) -> None:
        self._lock, self._twin = threading.Lock(), None
        added = tokenizer.added_tokens_decoder
        self._added_names = [token.content for token in added.values()]
        self._control = control_tokens(tokenizer, added)
        self._spellings = Spellings(list(self._control.values()))
        role = tokenizer.unk_token if tokenizer.unk_token not in (tokenizer.bos_token, tokenizer.eos_token) else None
        self._unknown = {name for name in self._control.values() if name == role or "unk" in name.lower()}

    def _typed_token(self, chat: Chat, encoding: Any) -> str | None:
        for token_id, (start, end) in zip(encoding.ids, encoding.offsets, strict=True):
            if token_id in self._control:
                found, name = chat.text[start:end], self._control[token_id]
                start += len(found) - len(found.lstrip())
                is_text = len(name) == 1 or (name in self._unknown and found.strip() != name)
                if not is_text and overlaps(chat.typed, start, start + len(found.strip())):
                    return name
        return None

    def _encoded_by_twin(
        self, tokenizer: Any, chats: Sequence[Chat], options: Mapping[str, object], is_batch: bool
    ) -> BatchEncoding:
        stand_ins: dict[str, str] = {}
        used = set("".join(chat.text for chat in chats))
        texts = [self._spellings.disguised(chat, stand_ins, used)[0] for chat in chats]
        undo = [normalizers.Replace(stand_in, char) for char, stand_in in stand_ins.items()]
        own = tokenizer.backend_tokenizer.normalizer
        with self._lock:
            if self._twin is None:
                description = _twin_description(tokenizer.backend_tokenizer, list(self._control.values()))
                self._twin = PreTrainedTokenizerFast(tokenizer_object=Tokenizer.from_str(json.dumps(description)))
            twin: Any = self._twin
            for setting in _SETTINGS:
                setattr(twin, setting, getattr(tokenizer, setting))
            twin.backend_tokenizer.normalizer = normalizers.Sequence([*undo, own] if own else undo)
            result = twin(texts if is_batch else texts[0], **options)
        for chat, encoding in _rows(chats, result):
            if (name := self._typed_token(chat, encoding)) and name not in self._unknown:
                raise ValueError(f"this vocabulary has no way to write {name!r} as text; take it out of the message.")
        return result

    def apply(self, tokenizer: Any, conversation: object, *args: object, **kwargs: object) -> Any:
        stock: Callable[..., Any] = functools.partial(PreTrainedTokenizerBase.apply_chat_template, tokenizer)
        call = ChatCall(PreTrainedTokenizerBase.apply_chat_template, conversation, args, kwargs)
        source = call.source(tokenizer)
        if not call.tokenizes:
            return call.texts(stock, source)
        renderer = Renderer(stock, source, call.arguments, tokenizer.special_tokens_map, self._added_names)
        chats = [call.chat(number, renderer, self._spellings) for number in range(len(call.conversations))]
        options = {"split_special_tokens": False, **call.options, "add_special_tokens": False}
        if call.with_masks and options.get("return_overflowing_tokens"):
            raise ValueError("a mask cannot overflow into further rows; leave return_overflowing_tokens out.")
        with self._lock:  # transformers keeps a call's settings in the backend.
            result = tokenizer([chat.text for chat in chats] if call.is_batch else chats[0].text, **options)
        if any(self._typed_token(*row) for row in _rows(chats, result)):
            result = self._encoded_by_twin(tokenizer, chats, options, call.is_batch)
        if call.with_masks:
            masks = [
                [int(overlaps(chat.trained, *span) and span != (0, 0)) for span in encoding.offsets]
                for chat, encoding in zip(chats, result.encodings, strict=True)
            ]
            warn_of_empty_masks(masks)
            tensors = options["return_tensors"]
            made = BatchEncoding(
                {"assistant_masks": masks if call.is_batch or tensors else masks[0]}, tensor_type=tensors
            )
            result.update(made)
        return result if call.gives_dict else result["input_ids"]
