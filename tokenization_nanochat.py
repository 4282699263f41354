# SPDX-License-Identifier: MIT
"""nanochat's tokenizer: byte-level BPE with tiktoken's ids, and nanochat's chat format."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from transformers import PreTrainedTokenizerFast

from .bundle_calculator import Calculator
from .bundle_chat import (
    ASSISTANT_END,
    ASSISTANT_START,
    BOS,
    CHAT_TEMPLATE,
    PYTHON_START,
    SPECIAL_TOKENS,
    NanoChatFormat,
)
from .bundle_config import ROLES
from .bundle_files import read_bytes
from .bundle_parts import FilePath
from .bundle_rank_codec import RankCodec, check_pattern
from .bundle_ranks import ENCODING_NAME, RANKS_NAME, parse_pickle, parse_rank_files
from .bundle_reply import IDS_KEY, before_stop, read_reply
from .bundle_template_call import messages_of
from .bundle_tokenizer import BundleTokenizer

if TYPE_CHECKING:  # transformers 4 copies only the files that this one names.
    from .bundle_arguments import Request  # noqa: F401
    from .bundle_bpe import BytePairCodec  # noqa: F401
    from .bundle_calls import Call  # noqa: F401
    from .bundle_codec import ByteCodec  # noqa: F401
    from .bundle_engine import Engine  # noqa: F401
    from .bundle_jinja import Template  # noqa: F401
    from .bundle_library import stock_json  # noqa: F401
    from .bundle_markers import MarkerFinder  # noqa: F401
    from .bundle_offsets import Located  # noqa: F401
    from .bundle_pickle import pickled_state  # noqa: F401
    from .bundle_portable import PortableEncoder  # noqa: F401
    from .bundle_private import TransformersHooks  # noqa: F401
    from .bundle_table import TokenTable  # noqa: F401
    from .bundle_template import Renderer  # noqa: F401
    from .bundle_template_ids import TemplateEncoder  # noqa: F401
    from .bundle_template_plans import TemplateChats  # noqa: F401
    from .bundle_tracing import Traced  # noqa: F401
    from .bundle_turns import Turns  # noqa: F401
    from .configuration_nanochat import NanoChatGPTConfig  # noqa: F401

__all__ = ["SPECIAL_TOKENS", "NanoChatTokenizer"]


class NanoChatTokenizer(BundleTokenizer, PreTrainedTokenizerFast):
    """`NanoChatTokenizer("tokenizer.pkl")` reads nanochat's own file; `from_pretrained` reads that or a bundle."""

    auto_name = "tokenization_nanochat.NanoChatTokenizer"
    vocab_files_names = {"ranks_file": f"tokenizer/{RANKS_NAME}", "encoding_file": f"tokenizer/{ENCODING_NAME}"}
    takes_pairs = False
    codec: RankCodec
    chat_format: NanoChatFormat

    def __init__(
        self,
        tokenizer_file: FilePath | None = None,
        *,
        ranks_file: FilePath | None = None,
        encoding_file: FilePath | None = None,
        add_bos_token: bool = True,
        add_eos_token: bool = False,
        **kwargs: object,
    ) -> None:
        if tokenizer_file is not None:
            path, vocabulary = tokenizer_file, parse_pickle(read_bytes(tokenizer_file), tokenizer_file)
        elif ranks_file and encoding_file:
            path = encoding_file
            vocabulary = parse_rank_files(read_bytes(ranks_file), read_bytes(encoding_file), ranks_file, encoding_file)
        else:
            raise ValueError("give tokenizer_file, the path of a tokenizer.pkl, or use from_pretrained.")
        check_pattern(vocabulary.pattern, path)

        codec = RankCodec(vocabulary)
        start = next((name for name in ("<|bos|>", "<|endoftext|>") if name in codec.control_ids), None)
        has_turns = set(SPECIAL_TOKENS[:PYTHON_START]) <= codec.control_ids.keys()  # Only some chats need the others.
        config = {**dict.fromkeys(ROLES, start), "chat_template": CHAT_TEMPLATE if has_turns else None, **kwargs}
        config |= {"add_bos_token": add_bos_token, "add_eos_token": add_eos_token}
        super().__init__(codec.new_table(path), codec, NanoChatFormat(), config)

    @classmethod
    def _find_state(cls, find: Callable[[str], str | None]) -> dict[str, str | None]:
        files = super()._find_state(find)
        pickled = None if any(files.values()) else find("tokenizer/tokenizer.pkl") or find("tokenizer.pkl")
        return {"tokenizer_file": pickled} if pickled else files

    def render_conversation(self, conversation: object, max_tokens: int | None = 2048) -> tuple[list[int], list[int]]:
        """`(ids, mask)`, both cut to `max_tokens`. The mask is 1 where the assistant is trained."""
        rows, masks = self.chat_rows([messages_of(conversation)])
        return rows.lists([], [])[0][:max_tokens], masks.lists([], [])[0][:max_tokens]

    def render_for_completion(self, conversation: object) -> list[int]:
        """The ids of all but the last message, which is the assistant's, ending with `<|assistant_start|>`."""
        ids, _ = self.render_conversation(self.chat_format.before_last_reply(messages_of(conversation)), None)
        return [*ids, self.table.ids[SPECIAL_TOKENS[ASSISTANT_START]]]

    def parse_reply(self, ids: object) -> dict[str, object]:
        """The assistant's message in one row of generated ids, without its prompt. In a chat it gives those ids again.

        Where its text alone would give others, the message keeps them under "generated_ids".
        """
        stops = {self.table.ids.get(SPECIAL_TOKENS[place]) for place in (ASSISTANT_END, BOS)}
        if self.pad_token_id in self.table.added:
            stops.add(self.pad_token_id)
        reply = read_reply(before_stop(ids, self.table, stops), self.table)
        message: dict[str, object] = {"role": "assistant", "content": reply.content()}
        turn, _ = self.render_conversation([{"role": "user", "content": ""}, message], None)
        start = turn.index(self.table.ids[SPECIAL_TOKENS[ASSISTANT_START]]) + 1
        return message if turn[start:-1] == reply.ids else message | {IDS_KEY: reply.ids}

    def calculator(self) -> Calculator:
        """For `generate(..., logits_processor=[tokenizer.calculator()])`: it answers the model's `python` parts."""
        return Calculator(self.table, self.codec)
