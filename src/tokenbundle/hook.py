"""All that a published bundle's code uses of this package, through one optional import.

Published code cannot be patched, so nothing in `HookV1` may change or go, and neither may the public methods of
`Accelerator`. In return the package relies only on transformers' interface and on the public names of the classes.
"""

from collections.abc import Callable, Mapping
from typing import Any

from .engine import accelerator, streams
from .errors import BundleError


class HookV1:
    """A class and not a module, since `datasets` would pickle all of a module that is installed in place."""

    Accelerator = accelerator.Accelerator
    stream_decoder = staticmethod(streams.stream_decoder)

    @staticmethod
    def template_code() -> Callable[..., Any]:
        """For a bundle that has no template code of its own."""
        from .remote.bundle_template import apply_guarded_template

        return apply_guarded_template

    @staticmethod
    def chats_with_generated_ids(tokenizer: Any, conversations: Any, call: Mapping[str, Any]) -> Any:
        """A batch with lists for its columns. `call` has each argument of `apply_chat_template`, by its name."""
        from .generated.chats import encode_chats

        return encode_chats(tokenizer, conversations, call)

    @staticmethod
    def megatron(name: str) -> object:
        """A class or a function of the Megatron-style interface, which `tokenization_spiece` passes on."""
        from . import megatron

        return getattr(megatron, name)

    @staticmethod
    def nanochat_files(path: Any) -> dict[str, bytes]:
        """The files of a bundle's `tokenizer/` folder, from a pickled `tiktoken.Encoding`."""
        from .formats import ranks

        try:
            return ranks.read_pickle(path).nanochat_files()
        except BundleError as error:  # Remote code raises only built-in exceptions.
            raise error.__cause__ if isinstance(error.__cause__, OSError) else ValueError(error) from None

    @staticmethod
    def backend_of_ranks(data: bytes, state: Mapping[str, Any]) -> Any:
        """A `tokenizers.Tokenizer` for a rank file and its `encoding.json`. None if only tiktoken reads the pattern."""
        from tokenizers import Tokenizer

        from .formats import rank_conversion, ranks

        text = rank_conversion.tokenizer_json_of(ranks.parse_nanochat_files(data, state, "tokenizer"))
        return text and Tokenizer.from_str(text)
