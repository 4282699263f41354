# SPDX-License-Identifier: MIT
"""nanochat's tokenizer: byte-level BPE with tiktoken's ids, and nanochat's chat format."""

import pickle
import warnings
from base64 import b64encode
from pathlib import Path
from typing import Any

from .bundle_base import (
    RANKS,
    ROLES,
    BundleTokenizer,
    FastBundleTokenizer,
    FilePath,
    TiktokenTokenizer,
    checked_ids,
    json_bytes,
    package,
    read_state,
)
from .bundle_chat import (
    ASSISTANT_END,
    ASSISTANT_START,
    BOS,
    CHAT_TEMPLATE,
    IDS_KEY,
    SPECIAL_TOKENS,
    TURN_MARKERS,
    Calculator,
    Piece,
    messages_of,
    pieces_of,
    read_reply,
)
from .configuration_nanochat import NanoChatGPTConfig  # so that a save takes the config's class along

__all__ = ["SPECIAL_TOKENS", "NanoChatGPTConfig", "NanoChatTokenizer"]
ENCODING = "tokenizer/encoding.json"


class _EncodingUnpickler(pickle.Unpickler):
    """Nothing that the pickle names is imported or run."""

    def find_class(self, module: str, name: str) -> object:
        if (module, name) == ("tiktoken.core", "Encoding"):
            return type("Encoding", (), {})  # an empty stand-in, which only receives the state
        if (module, name) == ("_codecs", "encode"):  # how protocol 2 writes bytes
            return lambda text, _: str.encode(text, "latin-1")
        raise ValueError(f"the pickle names {module}.{name}, which was not run; pass nanochat's tokenizer.pkl.")


def _files_of_pickle(path: FilePath) -> dict[str, bytes]:
    if package:
        return package.nanochat_files(path)  # The package checks more, and explains its errors better.
    with open(path, "rb") as file:
        state = vars(_EncodingUnpickler(file).load())
    ranks, control_ids = state["mergeable_ranks"], state["special_tokens"]
    ids = [*ranks.values(), *control_ids.values()]
    if len(set(ids)) < len(ids) or not all(bytes([byte]) in ranks for byte in range(256)):
        raise ValueError(f"{path}: an id is repeated or a byte is missing; save the tokenizer again.")
    lines = [b"%s %d\n" % (b64encode(token) or b"=", ranks[token]) for token in sorted(ranks, key=ranks.get)]
    settings = {"control_ids": control_ids, "format_version": 1, "pattern": state["pat_str"], "rank_count": len(ranks)}
    return {RANKS: b"".join(lines), ENCODING: json_bytes(settings)}


class NanoChat(BundleTokenizer):
    """What nanochat adds to a vocabulary of ranks."""

    auto_name = "tokenization_nanochat.NanoChatTokenizer"
    own_template = CHAT_TEMPLATE.strip()
    takes_pairs = False
    mend_text = staticmethod(TiktokenTokenizer.mend_text)

    def marker_id(self, name: str) -> int:
        if name not in self.control_ids and name not in self.get_added_vocab():
            raise ValueError(f"this vocabulary has no {name}, which the conversation needs.")
        return self.convert_tokens_to_ids(name)

    def encode_chats(self, chats: list[list[Piece]]) -> list[tuple[list[int], list[int]]]:
        """The ids and the mask of each chat."""
        text_ids, offsets = self.encode_arrays([value for chat in chats for kind, value, _ in chat if kind == "text"])
        rows = (text_ids[start:end].tolist() for start, end in zip(offsets, offsets[1:], strict=False))
        encoded: list[tuple[list[int], list[int]]] = [([], []) for _ in chats]
        for chat, (ids, mask) in zip(chats, encoded, strict=True):
            for kind, value, trained in chat:
                row = next(rows) if kind == "text" else [self.marker_id(value) if kind == "marker" else value]
                ids += row
                mask += [trained] * len(row)
        return encoded

    def _chat(self, call: dict[str, Any]) -> Any:
        template = self.get_chat_template(call["chat_template"], call["tools"])
        if template.strip() != self.own_template or (call.get("sanitize_control_tokens") is False and call["tokenize"]):
            return super()._chat(call)
        conversation, with_masks = call["conversation"], call["return_assistant_tokens_mask"]
        if call["tools"] or call["documents"]:
            raise ValueError("nanochat's chat format has no place for tools or documents; put them in a message.")
        if call["continue_final_message"] and (call["add_generation_prompt"] or with_masks):
            raise ValueError("continue_final_message goes with neither add_generation_prompt nor an assistant mask.")
        if with_masks and not (call["return_dict"] and call["tokenize"]):
            raise ValueError("return_assistant_tokens_mask=True needs return_dict=True and tokenize=True.")
        first = conversation[0] if isinstance(conversation, list | tuple) and conversation else None
        is_batch, chats = isinstance(first, list | tuple) or hasattr(first, "messages"), []
        for number, messages in enumerate(conversation if is_batch else [conversation]):
            try:
                pieces = pieces_of(messages, self if call["tokenize"] else None)
            except ValueError as error:
                raise ValueError(f"conversation {number}: {error}" if is_batch else str(error)) from None
            prompt = [Piece("marker", ASSISTANT_START)] if call["add_generation_prompt"] else []
            chats.append(pieces[:-1] if call["continue_final_message"] else pieces + prompt)
        if not call["tokenize"]:
            texts = ["".join(piece.value for piece in chat) for chat in chats]
            return texts if is_batch else texts[0]
        result = self._padded(self.encode_chats(chats), call, is_batch)
        return result if call["return_dict"] else result["input_ids"]

    def _padded(self, chats: list[tuple[list[int], list[int]]], call: dict[str, Any], is_batch: bool) -> Any:
        options = {key: call[key] for key in ("padding", "truncation", "max_length")} | (call["tokenizer_kwargs"] or {})
        if options.pop("truncation") not in (False, None, "do_not_truncate"):
            limit = options["max_length"] or self.model_max_length
            kept = slice(-limit, None) if self.truncation_side == "left" else slice(limit)
            chats = [(ids[kept], mask[kept]) for ids, mask in chats]
        result = self.pad({"input_ids": [ids for ids, _ in chats]}, **options | {"verbose": False})
        if call["return_assistant_tokens_mask"]:
            pads_left, result["assistant_masks"] = (options.get("padding_side") or self.padding_side) == "left", []
            for number, (row, (_, mask)) in enumerate(zip(result["input_ids"], chats, strict=True)):
                pads = [0] * (len(row) - len(mask))
                result["assistant_masks"].append(pads + mask if pads_left else mask + pads)
                if 1 not in mask:
                    warnings.warn(f"the assistant mask of conversation {number} is all zeros.", stacklevel=4)
        if not is_batch and not call["return_tensors"]:
            result.update({name: rows[0] for name, rows in result.items()})
        return result.convert_to_tensors(call["return_tensors"])

    def render_conversation(self, conversation: object, max_tokens: int | None = 2048) -> tuple[list[int], list[int]]:
        """`(ids, mask)`, both cut to `max_tokens`. The mask is 1 where the assistant is trained."""
        ((ids, mask),) = self.encode_chats([pieces_of(conversation, self)])
        return ids[:max_tokens], mask[:max_tokens]

    def render_for_completion(self, conversation: object) -> list[int]:
        """The ids of all but the last message, which is the assistant's, ending with `<|assistant_start|>`."""
        if pieces_of(messages := messages_of(conversation))[-1].value != ASSISTANT_END:
            raise ValueError(f"message {len(messages) - 1}, the last, must be from the assistant.")
        return [*self.render_conversation(messages[:-1], None)[0], self.marker_id(ASSISTANT_START)]

    def parse_reply(self, ids: Any) -> dict[str, object]:
        """Turns generated ids, without their prompt, into a message that encodes to the same ids in a chat.

        A model may split a word in its own way, or stop within a character. The message then keeps its ids too.
        """
        ids, stops = checked_ids(ids), {self.marker_id(ASSISTANT_END), self.marker_id(BOS), self.pad_token_id}
        end = next((position for position, i in enumerate(ids) if i in stops), len(ids))
        if not stops.issuperset(ids[end:]):
            found = f"{self.convert_ids_to_tokens(ids[end])} at position {end} ends the reply"
            raise ValueError(f"{found}, but more than padding follows; give the generated ids without the prompt.")
        parts, _ = read_reply(ids[:end], self)
        is_plain = len(parts) == 1 and parts[0][0] == "text"
        content = parts[0][1] if is_plain else [{"type": kind, "text": text} for kind, text in parts]
        message: dict[str, object] = {"role": "assistant", "content": content}
        turn, _ = self.render_conversation([{"role": "user", "content": ""}, message], None)
        start = turn.index(self.marker_id(ASSISTANT_START)) + 1
        return message if turn[start:-1] == ids[:end] else message | {IDS_KEY: ids[:end]}

    def calculator(self) -> Calculator:
        """For `generate(..., logits_processor=[tokenizer.calculator()])`: it answers the model's `python` parts."""
        return Calculator(self)


class NanoChatOnTiktoken(NanoChat, TiktokenTokenizer):
    """What a `NanoChatTokenizer` becomes where there is no `tokenizer.json`, and none can be made."""


class NanoChatTokenizer(NanoChat, FastBundleTokenizer):
    """`NanoChatTokenizer("tokenizer.pkl")` reads nanochat's own file; `from_pretrained` reads that or a bundle."""

    vocab_files_names = {"ranks_file": RANKS, "encoding_file": ENCODING}
    vocab_files_names |= {"pickle_file": "tokenizer/tokenizer.pkl", "flat_pickle_file": "tokenizer.pkl"}

    def __init__(
        self,
        tokenizer_file: FilePath | None = None,
        *,
        ranks_file: FilePath | None = None,
        encoding_file: FilePath | None = None,
        add_bos_token: bool = True,
        add_eos_token: bool = False,
        **config: Any,
    ) -> None:
        pickles = [config.pop("pickle_file", None), config.pop("flat_pickle_file", None), tokenizer_file]
        if ranks_file and encoding_file:
            files = {RANKS: Path(ranks_file).read_bytes(), ENCODING: Path(encoding_file).read_bytes()}
        elif path := next((path for path in pickles if path and not str(path).endswith(".json")), None):
            files, tokenizer_file = _files_of_pickle(path), None
        else:
            raise ValueError(f"there is no {RANKS} with {ENCODING}, and no tokenizer.pkl; give one or the other.")
        state = read_state(files[ENCODING], ENCODING)
        control_ids = state["control_ids"]
        start = next((name for name in (BOS, "<|endoftext|>") if name in control_ids), None)
        template = CHAT_TEMPLATE if control_ids.keys() >= set(TURN_MARKERS) else None
        config = {**dict.fromkeys(ROLES, start), "chat_template": template, **config}
        config |= {"add_bos_token": add_bos_token, "add_eos_token": add_eos_token}
        if tokenizer_file:
            super().__init__(files, control_ids, config | {"tokenizer_file": str(tokenizer_file)})
        elif backend := package and package.backend_of_ranks(files[RANKS], state):
            super().__init__(files, control_ids, config | {"tokenizer_object": backend})
        else:
            self.__class__ = NanoChatOnTiktoken
            NanoChatOnTiktoken.__init__(self, state, files, control_ids, config)
