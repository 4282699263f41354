"""One trainer for each family. Each writes the family's own source files, for `pack` to read."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import sentencepiece
from tqdm import tqdm

from ..errors import BundleError
from ..files import write_json
from ..remote.bundle_bpe import MAX_TOKEN_BYTES, NANOCHAT_PATTERN
from ..remote.bundle_chat import SPECIAL_TOKENS
from ..remote.bundle_merges import HEADER
from ..remote.bundle_ranks import RankVocabulary
from ..remote.bundle_vocab import spell_escaped
from .reading import optional_package

END_OF_TEXT = "<|endoftext|>"
# The ids that are not learned: the bytes, and the control tokens.
FIXED_IDS = {"nanochat": 256 + len(SPECIAL_TOKENS), "spiece": 256 + 3, "curriculum": 256 + 1}

# The libraries get texts in short parts. On one huge piece they take quadratic time, rustbpe's regex engine panics, and
# a token could pass the size that bundles allow. A part ends where a piece ends anyway, if there is such a place.
_PART_CHARS = MAX_TOKEN_BYTES // 4
_PART = re.compile(rf".{{1,{_PART_CHARS}}}(?:\Z|(?<=\S)(?= )|(?<=\n)(?=\S))|.{{1,{_PART_CHARS}}}", re.DOTALL)


def _parts(texts: Iterable[str]) -> Iterator[str]:
    return (part for text in texts for part in _PART.findall(text))


def learn_nanochat(texts: Iterable[str], vocab_size: int, folder: Path) -> Path:
    trainer = optional_package("rustbpe", "corpus").Tokenizer()
    trainer.train_from_iterator(_parts(texts), vocab_size - len(SPECIAL_TOKENS), pattern=NANOCHAT_PATTERN)
    ranks = {bytes(token): rank for token, rank in trainer.get_mergeable_ranks()}
    if (most := len(ranks) + len(SPECIAL_TOKENS)) < vocab_size:
        raise BundleError(f"the corpus has pairs for only {most:,} ids; lower --vocab-size, or add text.")
    control_ids = {name: len(ranks) + i for i, name in enumerate(SPECIAL_TOKENS)}
    (folder / "tokenizer").mkdir()
    for name, data in RankVocabulary(ranks, NANOCHAT_PATTERN, control_ids).files().items():
        (folder / "tokenizer" / name).write_bytes(data)
    return folder


def learn_spiece(texts: Iterable[str], vocab_size: int, folder: Path, *, model_type: str) -> Path:
    """A lossless model: no normalisation, spaces kept, and bytes for what it does not know."""
    failures: list[BaseException] = []

    def sentences() -> Iterator[str]:
        try:
            yield from (line for part in _parts(texts) for line in part.split("\n") if line)
        except (BundleError, KeyboardInterrupt) as error:  # The library would turn it into an error of its own.
            failures.append(error)
            raise

    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=sentences(),
            model_writer=model,
            model_type=model_type,
            vocab_size=vocab_size,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            allow_whitespace_only_pieces=True,
            max_sentence_length=MAX_TOKEN_BYTES,
            minloglevel=2,
        )
    except (RuntimeError, ValueError) as error:
        if not failures:
            raise BundleError(_spiece_refusal(str(error))) from error
    if failures:
        raise failures[0]
    (folder / "tokenizer.model").write_bytes(model.getvalue())
    return folder / "tokenizer.model"


def _spiece_refusal(message: str) -> str:
    if found := re.search(r"set it to a value <= (\d+)", message):
        return f"the corpus has pieces for only {int(found[1]):,} ids; lower --vocab-size, or add text."
    if found := re.search(r"smaller than required_chars\. \d+ vs (\d+)", message):
        return f"the corpus's characters alone need {int(found[1]):,} ids; raise --vocab-size."
    return f"sentencepiece cannot train on this corpus: {message.strip()}"


def learn_stage(texts: Iterable[str], earlier: Sequence[tuple[int, int]], count: int) -> list[tuple[int, int]]:
    """Up to `count` more merges of the curriculum format, each as the pair of ids that it joins."""
    try:
        from .._engine import Trainer
    except ImportError as error:
        raise BundleError("this needs the C++ engine; install tokenbundle again, with a C++20 compiler.") from error
    trainer: Any = Trainer(earlier, FIXED_IDS["curriculum"])
    merges: list[tuple[int, int]] = []
    try:
        for text in texts:
            trainer.add(text)
        with tqdm(desc="merging", total=count, unit=" merges", disable=None, leave=False) as progress:
            while step := trainer.learn(min(count - len(merges), 100)):
                merges += step
                progress.update(len(step))
    except (MemoryError, OverflowError) as error:
        raise BundleError("the corpus has too many different pieces to hold in memory; set --max-mb.") from error
    return merges


def write_curriculum(merges: Sequence[tuple[int, int]], stages: list[dict[str, Any]], folder: Path) -> Path:
    tokens = [*(bytes([byte]) for byte in range(256)), END_OF_TEXT.encode()]
    lines = [HEADER, f"# merge_count: {len(merges)}"]
    for left, right in merges:
        lines.append(f"{left} {right} {len(tokens)}")
        tokens.append(tokens[left] + tokens[right])
    vocab = {END_OF_TEXT if i == 256 else spell_escaped(token): i for i, token in enumerate(tokens)}
    write_json(folder / "vocab.json", vocab)
    (folder / "merges.txt").write_bytes("".join(f"{line}\n" for line in lines).encode())
    write_json(folder / "tokenizer_config.json", {"special_tokens": [END_OF_TEXT], "stages": stages})
    return folder
