# SPDX-License-Identifier: MIT
"""How to build and call the author's own network. `AutoTokenizer` loads this file too, so it needs no torch."""

from typing import Any

from transformers import PretrainedConfig


class WrappedConfig(PretrainedConfig):
    """Describes a plain `torch.nn.Module` that maps ids to logits.

    - `code_files`: the author's files, under `model_code/`. The first is the one that is imported.
    - `builder`: the class or function in that file which makes the network.
    - `arguments`: the builder's keyword arguments. If `arguments_class` names a dataclass, they fill that instead.
    - `calling`: "all" if `network(ids)` gives logits at every position, "targets" if only `network(ids, targets)`
      does, and "last" if the network gives none but those of the last position.
    - `max_input_length`: the most ids that the network takes, if it is known to have a limit.
    """

    model_type = "wrapped_network"

    def __init__(
        self,
        code_files: list[str] | None = None,
        builder: str = "",
        arguments: dict[str, Any] | None = None,
        arguments_class: str | None = None,
        calling: str = "all",
        max_input_length: int | None = None,
        vocab_size: int = 0,
        **kwargs: Any,
    ) -> None:
        self.code_files = code_files or []
        self.builder = builder
        self.arguments = arguments or {}
        self.arguments_class = arguments_class
        self.calling = calling
        self.max_input_length = max_input_length
        self.vocab_size = vocab_size
        kwargs.setdefault("tie_word_embeddings", False)  # The author's code makes its own ties.
        super().__init__(**kwargs)
