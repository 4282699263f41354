"""Finds the BPE vocabulary in a bundle's files, and refuses any other kind by name."""

import json
from pathlib import Path
from typing import Any

from ..bundle.names import STOCK_FILE
from ..errors import BundleError
from ..families import Source
from ..files import read_json
from ..formats import merges, settings, tokenizer_json
from ..formats.ranks import BPE_STATE_PATH, ENCODING_PATH, RANKS_PATH
from ..formats.saved import SPIECE_FILES
from .merge_files import CurriculumMerges, JsonMerges
from .rank_files import Ranks
from .spiece_file import Spiece
from .vocabulary import SPACE, Vocabulary


def _refusal(kind: str, place: object) -> BundleError:
    return BundleError(f"its tokenizer is {kind}", "only byte-level BPE and SentencePiece BPE are taken.", place=place)


def _spiece_in(folder: Path, source: Source) -> Spiece | None:
    if not (name := next((name for name in SPIECE_FILES if (folder / name).is_file()), None)):
        return None
    added = {i: token.content for i, token in source.tokenizer.added_tokens_decoder.items()}
    return Spiece(name, (folder / name).read_bytes(), added)


def _json_merges(folder: Path, source: Source) -> JsonMerges:
    description: dict[str, Any] = json.loads(tokenizer_json.load(folder / STOCK_FILE).to_str())
    model, spiece = description["model"], None
    if model["type"] != "BPE":
        raise _refusal(model["type"], folder)
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise _refusal("a BPE that marks the ends or the insides of words", folder)
    if not merges.is_byte_level(description):
        if SPACE not in json.dumps([description["normalizer"], description["pre_tokenizer"]], ensure_ascii=False):
            raise _refusal("a BPE over characters that is not SentencePiece's", folder)
        spiece = _spiece_in(folder, source)
    state = settings.json_in(folder, BPE_STATE_PATH) or None
    found = JsonMerges(description, (folder / "merges.txt").is_file(), state, spiece)
    if spiece and (spiece.size != found.size or any(found.tokens.get(i, t) != t for i, t in spiece.tokens.items())):
        found.spiece = None  # That file numbers the tokens in another way, and is left behind.
    return found


def read_vocabulary(folder: Path, source: Source) -> Vocabulary:
    """`source` is the bundle in `folder`, as it was read."""
    reference = source.reference
    if (folder / RANKS_PATH).is_file():
        assert reference.pattern
        in_file = settings.added_of(settings.json_in(folder, STOCK_FILE))
        added = {i: token for i, token in (reference.all_added() | in_file).items() if i not in reference.tokens}
        is_nanochat = (folder / ENCODING_PATH).is_file()
        return Ranks(dict(reference.tokens), added, reference.pattern, reference.normal_form, is_nanochat)
    if (folder / STOCK_FILE).is_file():
        return _json_merges(folder, source)
    if (folder / "merges.txt").is_file():
        others = set(range(len(source.tokenizer))) - reference.tokens.keys()
        return CurriculumMerges(read_json(folder / "vocab.json"), list(reference.rules), others)
    if not (spiece := _spiece_in(folder, source)):
        raise _refusal(source.title, folder)
    if spiece.kind != "BPE":
        raise _refusal(f"a SentencePiece {spiece.kind.lower()} model", folder)
    return spiece
