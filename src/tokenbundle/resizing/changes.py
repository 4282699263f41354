"""The two changes. Each chooses a new vocabulary, and writes it with the configs and the weights that fit it."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from ..errors import BundleError
from ..families import Source, frame_of
from ..files import write_files, write_json
from ..formats.basics import MAX_IDS
from ..formats.reference import attempt
from ..formats.saved import SPIECE_FILES
from . import choosing, configs
from .corpus import Corpus
from .following import Model
from .results import Tuning
from .tables import resized_rows
from .vocabulary import IdMap, NewToken, Vocabulary

_COUNTED_PASSAGES = 10_000
_CHAT = [{"role": "user", "content": "."}, {"role": "assistant", "content": "."}, {"role": "user", "content": "."}]


@dataclass(frozen=True)
class Base:
    """The source as a bundle in a folder of our own, and the texts."""

    folder: Path
    source: Source
    vocabulary: Vocabulary
    model: Model | None
    corpus: Corpus
    unchanged: Corpus

    @property
    def chat(self) -> str:
        """What the chat template itself writes, such as the roles' names. Its tokens should not change."""
        template = self.source.tokenizer.apply_chat_template
        chats = (_CHAT, [{"role": "system", "content": "."}, *_CHAT])
        found = (attempt(lambda chat: [template(chat, tokenize=False, add_generation_prompt=True)], c) for c in chats)
        text = "".join(texts[0] for texts in found if isinstance(texts, list))
        for marker in self.source.reference.all_added().values():
            text = text.replace(marker.content, "\n")
        return text

    @property
    def start(self) -> list[int]:
        """The ids that the model reads before a text: BOS where a plain call adds it, and otherwise a line end."""
        before, _ = self.source.reference.frame or frame_of(self.source.tokenizer)
        return before or self.vocabulary.encode("\n") or [0]


@dataclass(frozen=True)
class Change:
    vocabulary: Vocabulary
    id_map: IdMap
    new_tokens: list[NewToken]  # none after a trim


def _named_ids(base: Base) -> list[int]:
    for i, name in (named := configs.named_ids(base.folder)).items():
        if i >= base.vocabulary.size:
            raise BundleError(f"it names the id {i}, which the tokenizer lacks", "mend it.", place=base.folder / name)
    return [*named, *base.start]


def extension(base: Base, add: int) -> Change:
    old = base.vocabulary
    if old.size + add > MAX_IDS:
        raise BundleError(f"--add is {add:,}", f"a vocabulary has at most {MAX_IDS:,} ids.")
    _named_ids(base)  # A new token would take such an id.
    unchanged = [*base.unchanged.documents, base.chat]
    new = choosing.new_tokens(old, base.source.tokenizer, add, texts=base.corpus.learned, unchanged=unchanged)
    return Change(old.extended(new), {i: i for i in range(old.size)}, new)


def trimming(base: Base, keep: int) -> Change:
    old = base.vocabulary
    if keep >= (count := len(old.tokens.keys() | old.others)):
        raise BundleError(f"--keep is {keep:,}, and the vocabulary has {count:,} tokens", "give a smaller number.")
    id_map = choosing.kept_ids(
        old, keep, texts=base.corpus.learned, unchanged=base.unchanged.documents, chat=base.chat, named=_named_ids(base)
    )
    return Change(old.trimmed(id_map), id_map, [])


def write_change(base: Base, change: Change, tune_minutes: float) -> Tuning | None:
    """Changes the files in the base's folder."""
    folder, size, new_size = base.folder, base.vocabulary.size, change.vocabulary.size
    for name in (*SPIECE_FILES, configs.ID_MAP):  # Any of these that still holds is written again.
        (folder / name).unlink(missing_ok=True)
    write_files(folder, change.vocabulary.files())
    row_counts = {size, *(base.model.saved.rows.values() if base.model else ())}
    row_counts |= {table.rows for table in base.model.tables} if base.model else set()
    sizes = {rows: resized_rows(rows, size, new_size) for rows in row_counts}
    configs.rewrite_configs(folder, change.id_map.__getitem__, lambda rows: sizes.get(rows, rows))
    if not change.new_tokens:
        configs.drop_stages(folder)
        write_json(folder / configs.ID_MAP, {"format_version": 1, "old_ids": sorted(change.id_map)})
    if not base.model:
        return None
    if change.new_tokens:
        return _write_new_rows(base, base.model, change, tune_minutes)
    from .weights import trim_tables

    trim_tables(base.model.tables, size, change.id_map)
    return None


def _write_new_rows(base: Base, model: Model, change: Change, tune_minutes: float) -> Tuning | None:
    from . import weights
    from .measuring import load_network
    from .new_rows import NewTokens
    from .tuning import TuningTexts, tune

    old, vocabulary, passages = base.vocabulary, change.vocabulary, base.corpus.learned
    counted = passages[:: len(passages) // _COUNTED_PASSAGES + 1]
    counts = Counter(i for text in counted for i in vocabulary.encode(text))
    pieces = choosing.old_pieces(old, change.new_tokens, base.source.reference.unknown_id)
    new = NewTokens(old.size, pieces, counts, counts.total() * len(passages) // len(counted))
    tables = weights.extend_tables(model.tables, new)
    if not tune_minutes:
        return None
    texts = TuningTexts(vocabulary.encode, base.start, passages, base.unchanged.learned)
    tuned, tuning = tune(load_network(model.saved), new, texts, 60 * tune_minutes)
    weights.put_tuned_rows(tables, new, tuned)
    return tuning
