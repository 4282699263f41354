"""A folder with a SentencePiece model. That decides ordinary text, and the configs decide added tokens and markers."""

import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..bundle.names import STOCK_FILE, TOKENIZER_CONFIG
from ..errors import BundleError
from ..remote.tokenization_spiece import MODEL_NAME, SPieceHFTokenizer, pieces_of, read_model
from . import settings, spiece_pieces
from .basics import read_bytes
from .own_classes import own_classes
from .reference import marked_texts
from .saved import Saved, model_class, read_saved

Config = dict[str, Any]


@dataclass(frozen=True)
class Reading:
    tokenizer: SPieceHFTokenizer
    config: Config
    data: bytes  # the model, with the ids and names of the folder
    new_ids: list[int] | None  # for each id of the model's own file, if the folder moves them
    remarks: list[str]


def _as_transformers_reads(folder: Path, remarks: list[str]) -> Saved | None:
    """None if the folder names none of transformers' classes, or if that class cannot load it."""
    names_class = settings.json_in(folder, TOKENIZER_CONFIG).get("tokenizer_class") or model_class(folder)
    if own_classes(folder) or not names_class:
        return None
    try:
        return read_saved(folder)
    except BundleError as error:
        remarks.append(f"Warning: only the source's configs were read, since {error.cause}.")
        return None


def _config_of(folder: Path, saved: Saved | None) -> Config:
    """The settings that the class implies, overridden by those that the configs state."""
    config = settings.declared(folder)
    if not saved:
        return config
    implied = saved.settings() | saved.marker_settings()
    stated = settings.added_in(config)
    names = {token.content for token in stated.values()}
    added = {i: token for i, token in saved.added.items() if token.content not in names} | stated
    switches = {key: config[key] for key in ("add_bos_token", "add_eos_token") if isinstance(config.get(key), bool)}
    return implied | switches | {"added_tokens_decoder": settings.as_decoder(added)}


def _tokenizer(data: bytes, config: Config, file: Path) -> SPieceHFTokenizer:
    with tempfile.TemporaryDirectory(prefix="tokenbundle-") as folder:
        Path(folder, MODEL_NAME).write_bytes(data)
        try:
            return SPieceHFTokenizer(Path(folder, MODEL_NAME), **config)
        except ValueError as error:
            cause = str(error).replace(str(Path(folder, MODEL_NAME)), file.name)
            raise BundleError(cause, place=file.parent) from error


def _check_ids(size: int, config: Config, saved: Saved | None, file: Path) -> None:
    added = settings.added_in(config)
    named = {token.content for token in added.values()}  # transformers gives a renamed piece a new id of its own.
    vocab = saved.tokenizer.get_vocab() if saved else {}
    remedy = f"name the file that training used, {file.name} or {STOCK_FILE}, instead of the folder"
    if others := sorted((i, name) for name, i in vocab.items() if i >= size and i not in added and name not in named):
        cause = f"it lacks {others[0][1]!r}, which its folder gives the id {others[0][0]}"
        raise BundleError(cause, f"{remedy}.", place=file)
    if gaps := [i for i in range(size, max(added, default=0)) if i not in added]:
        cause = f"no token has the id {gaps[0]}, and added tokens must follow without a gap"
        raise BundleError(cause, f"list a token for each free id in {TOKENIZER_CONFIG}.", place=file.parent)


def _nearest_to(
    saved: Saved, usual: SPieceHFTokenizer, config: Config, make: Callable[[Config], SPieceHFTokenizer]
) -> tuple[SPieceHFTokenizer, Config]:
    """Classes differ in whether the text behind an added token starts with a space."""
    texts = marked_texts(saved.added)
    best = (usual, config)
    fewest = len(saved.differing(usual, texts))
    for kind in ("none", "all"):
        if fewest:
            other = config | {"separating_tokens": kind}
            if (count := len(saved.differing(tokenizer := make(other), texts))) < fewest:
                best, fewest = (tokenizer, other), count
    return best


def read_folder(file: Path) -> Reading:
    data, remarks = read_bytes(file), list[str]()
    saved = _as_transformers_reads(file.parent, remarks)
    config, pieces = _config_of(file.parent, saved), pieces_of(read_model(file))
    vocab, new_ids = saved.tokenizer.get_vocab() if saved else {}, None
    if 2 * sum(vocab.get(piece, i) != i for i, piece in enumerate(pieces)) > len(pieces):
        data, new_ids = spiece_pieces.renumbered(data, vocab, file)
        remarks.append(
            f"The source moves the ids of {file.name}. The bundle's {MODEL_NAME} has them as readers get them."
        )
    elif names := {
        i: t.content for i, t in settings.added_in(config).items() if pieces[i : i + 1] not in ([], [t.content])
    }:
        data = spiece_pieces.renamed(data, names, file)
        remarks.append(f"The configs rename {len(names)} pieces of {file.name}, and so does the bundle's {MODEL_NAME}.")
    _check_ids(max(new_ids) + 1 if new_ids else len(pieces), config, saved, file)
    tokenizer = _tokenizer(data, config, file)
    if saved:
        tokenizer, config = _nearest_to(saved, tokenizer, config, lambda other: _tokenizer(data, other, file))
    elif settings.added_in(config):
        with suppress(BundleError):  # transformers 5 reads a folder that names no class, and 4 does not.
            saved = read_saved(file.parent)
    if saved:
        if saved.tokenizer.clean_up_tokenization_spaces:
            remarks.append("The source has clean_up_tokenization_spaces on; the bundle decodes the spaces as they are.")
        remarks += saved.differences(tokenizer, "sentencepiece and the configs")
    if settings.json_in(file.parent, TOKENIZER_CONFIG).get("add_prefix_space") is False and tokenizer.has_dummy_prefix:
        remarks.append(
            f"Warning: {TOKENIZER_CONFIG} turns add_prefix_space off, but {file.name} puts a space before each text, "
            "and that decides. If training had none, pass --no-dummy-prefix."
        )
    settings.check_carried(tokenizer, config, file.parent)
    if (file.parent / STOCK_FILE).is_file():
        remarks.append(f"The bundle has no {STOCK_FILE}, so its readers need trust_remote_code=True.")
    return Reading(tokenizer, config, data, new_ids, remarks)
