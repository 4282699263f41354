"""Reads a byte-level BPE bundle straight into the engine, without the seconds that importing transformers takes.

This is only a short cut, and it refuses nothing. It answers if the files are those that were packed, if they leave
nothing for a class to decide, and if the table read here has the manifest's digest and gives its recorded ids.
Otherwise the caller reads the source in the usual way, which also says what is wrong with it.
"""

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import orjson
from tokenizers import Tokenizer

from ..bundle.manifest import Manifest, read_manifest
from ..bundle.names import ADDED_TOKENS, CONFIG, SPECIAL_TOKENS_MAP, STOCK_FILE, TOKENIZER_CONFIG
from ..bundle.workspace import unchanging
from ..engine.rows import RowEncoder
from ..engine.vocabularies import forced_path, model_encoder, native, of_backend, token_list
from ..errors import BundleError
from ..files import sha256
from ..formats import settings
from ..formats.basics import ALPHABET, Added, read_bytes, unspell
from ..formats.digest import rules_digest, table_digest
from ..formats.failures import Failure, attempt
from ..formats.nfc import to_nfc
from ..formats.ranks import BPE_STATE_PATH, ENCODING_PATH, RANKS_PATH
from ..formats.reference import Frame, frame_in
from .family import Marker
from .options import Options
from .summary import Summary


@dataclass(frozen=True)
class _Kind:
    """What is needed here of a family's record, which cannot be imported. A test compares the two."""

    auto_name: str | None
    document: tuple[Marker, ...] | None
    state_path: str | None


KINDS = {
    "nanochat": _Kind("tokenization_nanochat.NanoChatTokenizer", ("bos",), ENCODING_PATH),
    "bpe": _Kind("tokenization_bpe.BytePairTokenizer", None, BPE_STATE_PATH),
    "stock": _Kind(None, None, None),
}
BUILT_IN = ("dendro", "character")  # These words stand for families, even beside a folder of that name.
# The markers that transformers' classes have where a config is silent. For any other class it must name both.
DEFAULT_MARKERS = {"PreTrainedTokenizerFast": None, "GPT2Tokenizer": "<|endoftext|>"}
_DECIDING_FILES = (CONFIG, RANKS_PATH, ENCODING_PATH, BPE_STATE_PATH, "vocab.json", "merges.txt", "tokenizer.model")


class _NotPlain(Exception):
    """The bundle needs its class."""


def _require(condition: object) -> None:
    if not condition:
        raise _NotPlain


class EngineTokenizer:
    """The part of a tokenizer that `encode` and `show` use. It pickles as its files, for a cluster's workers."""

    engine = "native"

    def __init__(self, data: bytes, state: Mapping[str, Any]) -> None:
        self._arguments = data, state
        self._has_ranks, self._is_nfc_by_python = "pattern" in state, bool(state.get("normal_form"))
        description = orjson.loads(data)
        model = description["model"]
        _require(model["vocab"].keys() >= set(ALPHABET) and description["decoder"]["type"] == "ByteLevel")
        # The library reads all but the table, which is where its time would go.
        bytes_only = model | {"vocab": {char: i for i, char in enumerate(ALPHABET)}, "merges": []}
        stages = description | {"model": bytes_only, "added_tokens": [], "truncation": None, "padding": None}
        library = attempt(Tokenizer.from_str, json.dumps(stages))
        if isinstance(library, Failure) or not (vocabulary := of_backend(library, self._prepare_text)):
            raise _NotPlain
        self.added, self.frame = settings.added_of(description), frame_in(library)
        self.tokens = token_list(model["vocab"])
        vocabulary.bare_encoder = model_encoder(model, self.tokens, vocabulary.splitter)
        self.row_encoder = RowEncoder(vocabulary, self.added)
        plain = [token for token in self.added.values() if not token.special]
        _require(not any(token.lstrip or token.rstrip or token.single_word for token in plain))
        _require(not self.row_encoder.finder(as_text=True).looks_at_all_text)
        _require(all(model["vocab"].get(token.content, i) == i for i, token in self.added.items()))
        later = sorted(i for i, token in self.added.items() if token.content not in model["vocab"])
        _require(later == list(range(len(model["vocab"]), len(model["vocab"]) + len(later))))  # as the library has it
        self.size = max([len(self.tokens) - 1, *self.added]) + 1
        self.has_gaps = self.size != len(model["vocab"]) + len(later)
        self.digest = self._digest(description, state)

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), self._arguments

    def _digest(self, description: Mapping[str, Any], state: Mapping[str, Any]) -> str:
        """That of the source's `Reference`. Afterwards `tokens` has what `show` prints for each id."""
        self.tokens += [None] * (self.size - len(self.tokens))
        if self._has_ranks:
            control_ids = state.get("control_ids", state.get("added_ids"))
            rules = [state["pattern"], "NFC"] if self._is_nfc_by_python else state["pattern"]
        else:
            control_ids = {token.content: i for i, token in self.added.items() if token.special}
            rules = rules_digest(description)
            for i, token in self.added.items():
                self.tokens[i] = unspell(token.content) or token.content.encode()
        for i in control_ids.values():
            self.tokens[i] = None
        table = ((i, data) for i, data in enumerate(self.tokens) if data is not None)
        return table_digest(table, control_ids, rules)

    def mend_text(self, text: str) -> str:
        """Only a text with a lone surrogate comes here, and pays for the import."""
        from ..remote.bundle_base import refuse_surrogates, replace_surrogates

        return replace_surrogates(text) if self._has_ranks else refuse_surrogates(text)

    def _prepare_text(self, text: str) -> str:
        return to_nfc(text) if self._is_nfc_by_python else text

    def encode_arrays(self, texts: Sequence[str], num_threads: int = 0) -> Any:
        return self.row_encoder.rows(self, list(texts), True, None, num_threads).arrays()

    def data_of(self, token_id: int) -> bytes:
        return self.tokens[token_id] or self.added[token_id].content.encode()


def _marker_ids(folder: Path, added: Mapping[int, Added], kind: _Kind) -> dict[Marker, int | None]:
    """Requires that the configs agree, and that they name no token but as `tokenizer.json` has it."""
    config, special_map = (settings.json_in(folder, name) for name in (TOKENIZER_CONFIG, SPECIAL_TOKENS_MAP))
    special = {token.content: i for i, token in added.items() if token.special}
    _require(settings.added_in(config).items() <= added.items())
    _require(all(added[i].content == name for name, i in settings.json_in(folder, ADDED_TOKENS).items()))
    for stated in (config, special_map):
        own_roles = [value for key, value in stated.items() if key.endswith("_token") and type(value) is not bool]
        _require({*settings.special_names(stated), *map(settings.content_of, own_roles)} <= {None, *special})
    ids: dict[Marker, int | None] = {}
    for role in ("bos", "eos"):
        key = f"{role}_token"
        names = {settings.content_of(stated[key]) for stated in (config, special_map) if key in stated}
        _require(names or not kind.auto_name)
        (name,) = names or [DEFAULT_MARKERS[config["tokenizer_class"]]]
        ids[role] = None if name is None else special[str(name)]
    return ids


def _check_frame(frame: Frame, config: Mapping[str, Any], ids: Mapping[Marker, int | None]) -> None:
    """Our classes follow these two settings, and the file's post-processor only if neither is set."""
    switches = [config.get(f"add_{role}_token") for role in ids]
    sides = [[i] if switch and i is not None else [] for i, switch in zip(ids.values(), switches, strict=True)]
    _require(switches == [None, None] or sides == list(frame))


def _read(folder: Path, manifest: Manifest) -> tuple[EngineTokenizer, Summary]:
    kind, config = KINDS[manifest.family], settings.json_in(folder, TOKENIZER_CONFIG)
    _require(settings.own_code(folder) == kind.auto_name)
    for name in {*settings.FILES, *settings.file_names(folder), *_DECIDING_FILES}:
        _require(manifest.files.get(name) == (sha256(folder / name) if (folder / name).exists() else None))
    state = json.loads(read_bytes(folder / kind.state_path)) if kind.state_path else {}
    tokenizer = EngineTokenizer(read_bytes(folder / STOCK_FILE), state)
    _require(tokenizer.digest == manifest.vocabulary and list(tokenizer.frame) == manifest.frame)
    ids = _marker_ids(folder, tokenizer.added, kind)
    if kind.auto_name:
        _check_frame(tokenizer.frame, config, ids)
        known = {*state.get("control_ids", ()), *state.get("added_ids", ()), *(manifest.added_tokens or ())}
        _require(known == {token.content for token in tokenizer.added.values()})
    else:
        _require(not tokenizer.has_gaps)
    encode = partial(tokenizer.row_encoder.rows, tokenizer, as_text=True)
    _require(all(encode([probe["text"]]).lists([], []) == [probe["ids"]] for probe in manifest.probes))
    return tokenizer, Summary(
        family=manifest.family,
        document=kind.document,
        digest=tokenizer.digest,
        added=tokenizer.added,
        length=tokenizer.size,
        vocab_size=tokenizer.size,
        marker_ids=ids,
        frame=tokenizer.frame,
    )


def read_unchanged(source: object, options: Options) -> tuple[EngineTokenizer, Summary, Options] | None:
    """The tokenizer of a local bundle, its summary and the options that it was packed with; or None."""
    if not isinstance(source, str | os.PathLike) or source in ("", *BUILT_IN):
        return None
    if options != Options() or options.code is not None or native is None or forced_path() == "portable":
        return None
    try:
        with unchanging(folder := Path(source).expanduser()):
            manifest = read_manifest(folder)
            return (*_read(folder, manifest), Options.of_manifest(manifest)) if manifest else None
    except (_NotPlain, BundleError, OSError, ValueError, LookupError, TypeError, AttributeError):
        return None  # Whatever is malformed, the usual reader names it.
