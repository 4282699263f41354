"""Prompt-and-answer records as next-token training examples, for any family's tokenizer. Nothing is ever truncated."""

import codecs
import functools
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

__all__ = [
    "CONTEXT_LENGTH",
    "SPLITS",
    "TrainingExample",
    "encode_prompt",
    "encode_record",
    "load_examples",
    "make_batch",
]

CONTEXT_LENGTH = 32
SPLITS = ("train", "validation", "calibration", "test", "ood")


@dataclass(frozen=True)
class TrainingExample:
    id: str
    group_id: str
    input_ids: tuple[int, ...]
    target_ids: tuple[int, ...]

    def record(self) -> dict[str, Any]:
        return vars(self) | {"input_ids": list(self.input_ids), "target_ids": list(self.target_ids)}


@functools.cache
def _characters() -> Any:
    from .remote.tokenization_character import CharacterTokenizer

    return CharacterTokenizer()


def _role_id(tokenizer: Any, role: str) -> int | None:
    """A marker's id. The Megatron-style class has other attribute names, and -1 for a marker that it lacks."""
    found = getattr(tokenizer, f"{role}_token_id", getattr(tokenizer, f"{role}_id", None))
    return None if found is None or found < 0 else found


def _checked(tokenizer: Any, context_length: int) -> tuple[Any, int, int]:
    """The tokenizer to use, and its BOS and EOS ids."""
    if type(context_length) is not int or context_length < 3:
        raise ValueError(f"context_length is {context_length!r}; it must be an int of at least 3.")
    tokenizer = _characters() if tokenizer is None else tokenizer
    bos, eos = _role_id(tokenizer, "bos"), _role_id(tokenizer, "eos")
    if bos is None or eos is None:
        role = "BOS" if bos is None else "EOS"
        raise ValueError(f"{type(tokenizer).__name__} has no {role} token, which training examples need.")
    return tokenizer, bos, eos


def _ordinary_ids(text: str, tokenizer: Any) -> list[int]:
    """A control token's spelling stays text."""
    if hasattr(tokenizer, "split_special_tokens"):
        return list(tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True))
    return list(tokenizer.tokenize(text))


def encode_record(
    record: Mapping[str, Any], tokenizer: Any = None, context_length: int = CONTEXT_LENGTH
) -> TrainingExample:
    """BOS, the record's text and EOS, which must fit the context."""
    tokenizer, bos, eos = _checked(tokenizer, context_length)
    if not isinstance(record, Mapping):
        raise ValueError(f"a record is an object, not {type(record).__name__}.")
    name = f"record {record.get('id')!r}"
    if missing := [key for key in ("id", "group_id", "prompt", "answer", "text") if record.get(key) is None]:
        raise ValueError(f"{name} lacks {', '.join(missing)}.")
    for key in ("prompt", "answer"):
        if not isinstance(record[key], str) or not record[key]:
            raise ValueError(f"{name}: its {key} must be a non-empty string.")
    if record["text"] != record["prompt"] + record["answer"]:
        raise ValueError(f"{name}: its text is not its prompt followed by its answer.")
    try:
        ids = (bos, *_ordinary_ids(record["text"], tokenizer), eos)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from error
    if len(ids) > context_length:
        raise ValueError(f"{name} needs {len(ids)} tokens with BOS and EOS, over the limit of {context_length}.")
    return TrainingExample(record["id"], record["group_id"], ids[:-1], ids[1:])


def encode_prompt(prompt: str, tokenizer: Any = None, context_length: int = CONTEXT_LENGTH) -> list[int]:
    """BOS and the prompt, which may be empty."""
    tokenizer, bos, _ = _checked(tokenizer, context_length)
    if not isinstance(prompt, str):
        raise TypeError(f"prompt must be a str, not {type(prompt).__name__}.")
    if len(ids := [bos, *_ordinary_ids(prompt, tokenizer)]) > context_length:
        raise ValueError(f"the prompt needs {len(ids)} tokens with BOS, over the limit of {context_length}.")
    return ids


def load_examples(
    directory: str | os.PathLike[str],
    *,
    split: str = "train",
    tokenizer: Any = None,
    context_length: int = CONTEXT_LENGTH,
) -> list[TrainingExample]:
    """Reads `SPLIT.jsonl`, a record on each line."""
    if split not in SPLITS:
        raise ValueError(f"the split {split!r} is unknown; choose from {', '.join(SPLITS)}.")
    _checked(tokenizer, context_length)
    path, examples = Path(directory, f"{split}.jsonl"), []
    for number, line in enumerate(path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines(), 1):
        try:
            if line.strip():
                examples.append(encode_record(json.loads(line.decode()), tokenizer, context_length))
        except json.JSONDecodeError as error:
            raise ValueError(f"{path} line {number}: not valid JSON ({error.msg}, at column {error.colno}).") from error
        except (ValueError, RecursionError) as error:
            raise ValueError(f"{path} line {number}: {error}") from error
    return examples


def make_batch(
    examples: Sequence[TrainingExample],
    *,
    device: Any = "cpu",
    tokenizer: Any = None,
    context_length: int = CONTEXT_LENGTH,
) -> dict[str, Any]:
    """Pads on the right. `loss_mask` comes from the lengths, so it is right also where pad and EOS share an id."""
    import torch

    tokenizer, bos, eos = _checked(tokenizer, context_length)
    if not (examples := list(examples)):
        raise ValueError("the batch is empty.")
    pad = eos if (pad := _role_id(tokenizer, "pad")) is None else pad
    size = len(tokenizer) if hasattr(tokenizer, "__len__") else tokenizer.vocab_size
    special = set(getattr(tokenizer, "all_special_ids", getattr(tokenizer, "special_ids", ())))
    controls = (special - {_role_id(tokenizer, "unk")}) | {bos, eos, pad}  # Text may give the unknown token.
    for example in examples:
        inputs, targets = tuple(example.input_ids), tuple(example.target_ids)
        if len(inputs) + 1 > context_length:
            raise ValueError(
                f"example {example.id!r} needs {len(inputs) + 1} tokens, over the limit of {context_length}."
            )
        ordinary = all(type(i) is int and 0 <= i < size and i not in controls for i in inputs[1:])
        if not ordinary or inputs[:1] != (bos,) or targets != (*inputs[1:], eos):
            raise ValueError(
                f"example {example.id!r}: its targets must be its inputs moved one place, "
                "from BOS through ordinary ids to EOS."
            )
    lengths = torch.tensor([len(example.input_ids) for example in examples], device=device)
    width = max(len(example.input_ids) for example in examples)

    def padded(rows: list[Sequence[int]]) -> Any:
        return torch.tensor([[*row, *[pad] * (width - len(row))] for row in rows], device=device)

    return {
        "input_ids": padded([example.input_ids for example in examples]),
        "target_ids": padded([example.target_ids for example in examples]),
        "lengths": lengths,
        "loss_mask": torch.arange(width, device=device) < lengths[:, None],
        "ids": [example.id for example in examples],
    }
