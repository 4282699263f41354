"""A tokenizer object as a source. Its own library writes it to files, which are then read like any others."""

import pickle
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tiktoken
from sentencepiece import SentencePieceProcessor

from ..bundle.names import STOCK_FILE, TOKENIZER_CONFIG
from ..errors import BundleError
from ..files import write_files, write_json
from ..formats import bpe_files, settings
from ..formats.failures import Failure, attempt
from ..formats.own_classes import is_transformers_class
from ..formats.ranks import RankVocabulary
from ..formats.saved import GENERIC_CLASS, SPIECE_FILES, VOCABULARY_FILES
from ..formats.tekken_folder import TEKKEN_FILE
from ..remote.bundle_chat import TURN_MARKERS
from .finding import bundle_family


class NoSavedForm(BundleError):
    """No library knows how to write this object to files."""


def name_of(tokenizer: object) -> str:
    return f"the {type(tokenizer).__name__} object"


def _write_encoding(encoding: Any, folder: Path) -> Path:
    """tiktoken's manual names these attributes, for those who extend an encoding."""
    ranks, pattern, control_ids = encoding._mergeable_ranks, encoding._pat_str, encoding._special_tokens
    if control_ids.keys() >= set(TURN_MARKERS):
        unregistered = tiktoken.Encoding("live", pat_str=pattern, mergeable_ranks=ranks, special_tokens=control_ids)
        return write_files(folder, {"tokenizer.pkl": pickle.dumps(unregistered, 4)})[0]
    write_files(folder, RankVocabulary(ranks, pattern, control_ids).bpe_files(None))
    return folder


def _write_processor(model: SentencePieceProcessor, folder: Path) -> Path:
    """A processor may have been made with `add_bos` or `add_eos`."""
    write_files(folder, {"tokenizer.model": model.serialized_model_proto()})
    frame = model.encode("", out_type=int, enable_sampling=False)
    markers = {"add_bos_token": model.bos_id() in frame, "add_eos_token": model.eos_id() in frame}
    write_json(folder / TOKENIZER_CONFIG, markers)
    return folder


def _give_usual_name(folder: Path) -> None:
    """A hand-written class, and mistral-common's, saves its one vocabulary file under a name of its own."""
    others = [path for path in folder.iterdir() if path.is_file() and path.name not in settings.FILES]
    if len(files := [path for path in others if path.suffix not in (".py", ".jinja")]) != 1:
        return
    form, is_spiece = bpe_files.form_of(files[0]), ".model" in files[0].suffixes or files[0].suffix == ".spm"
    if form == "json" and bpe_files.is_tekken(settings.json_in(folder, files[0].name)):
        files[0].rename(folder / TEKKEN_FILE)
    elif form == "ranks" or (form is None and is_spiece and files[0].name not in SPIECE_FILES):
        files[0].rename(folder / SPIECE_FILES[0])


def _observed_settings(tokenizer: Any) -> dict[str, Any]:
    """What a Python class does by its code, and a config can say: it adds BOS or EOS, or takes markers as text."""
    observed: dict[str, Any] = {}
    with suppress(Exception):  # The comparison with the object will show what fails.
        framed, bare = (list(tokenizer("a", add_special_tokens=adds)["input_ids"]) for adds in (True, False))
        for role, end in (("bos", slice(None, 1)), ("eos", slice(-1, None))):
            marker = [getattr(tokenizer, f"{role}_token_id")]
            observed[f"add_{role}_token"] = framed[end] == marker != bare[end]
        if (eos := tokenizer.eos_token) and tokenizer.eos_token_id not in tokenizer.encode(
            eos, add_special_tokens=False
        ):
            observed["split_special_tokens"] = True
    return observed


def _write_pretrained(tokenizer: Any, folder: Path) -> Path:
    """The files of a subclass are read as those of the transformers class that it derives from."""
    tokenizer.save_pretrained(str(folder))
    _give_usual_name(folder)
    saved = settings.json_in(folder, TOKENIZER_CONFIG)
    if bundle_family(folder):
        return folder
    config = {key: value for key, value in saved.items() if key != "auto_map"}
    if not is_transformers_class(type(tokenizer).__name__):
        bases = [kind for kind in type(tokenizer).__mro__ if kind.__module__.startswith("transformers.models.")]
        config |= {"tokenizer_class": bases[0].__name__} if bases else {}
    if not getattr(tokenizer, "is_fast", False):
        config |= _observed_settings(tokenizer)
    if config != saved:
        write_json(folder / TOKENIZER_CONFIG, config)
    return folder


def _write_backend(tokenizer: Any, saved: Path, folder: Path) -> Path:
    """The `tokenizers` backend alone, for the general class. Other classes may rebuild it, or read another file."""
    shutil.copytree(saved, folder, ignore=shutil.ignore_patterns(*SPIECE_FILES, *VOCABULARY_FILES, TEKKEN_FILE))
    write_files(folder, {STOCK_FILE: tokenizer.backend_tokenizer.to_str().encode()})
    config = settings.carried(settings.json_in(folder, TOKENIZER_CONFIG))
    config = {key: value for key, value in config.items() if key not in ("add_bos_token", "add_eos_token")}
    config |= {"tokenizer_class": GENERIC_CLASS, "model_input_names": list(tokenizer.model_input_names)}
    write_json(folder / TOKENIZER_CONFIG, config)
    return folder


def _write(tokenizer: Any, folder: Path) -> Path | None:
    folder.mkdir()
    if isinstance(tokenizer, tiktoken.Encoding):
        return _write_encoding(tokenizer, folder)
    if isinstance(tokenizer, SentencePieceProcessor):
        return _write_processor(tokenizer, folder)
    if hasattr(tokenizer, "save_pretrained") and hasattr(tokenizer, "get_vocab"):
        return _write_pretrained(tokenizer, folder)
    if hasattr(tokenizer, "to_str"):
        return write_files(folder, {STOCK_FILE: tokenizer.to_str().encode()})[0]
    return None


def saved_forms(tokenizer: Any, scratch: Path) -> Iterator[Path]:
    """Sources that may give the object's ids, the most usual one first. Only calling the object can tell."""
    written = attempt(_write, tokenizer, scratch / "saved")
    if isinstance(written, Failure):
        raise BundleError(
            f"it cannot be saved ({written})", "give the files that it was made from.", place=name_of(tokenizer)
        )
    if written is None:
        remedy = "give a path, or a tokenizer object, which has encode(text), decode(ids) and a size."
        raise NoSavedForm(f"{name_of(tokenizer)} is no source", remedy)
    yield written
    if getattr(tokenizer, "is_fast", False) and (written / STOCK_FILE).is_file() and not bundle_family(written):
        yield _write_backend(tokenizer, written, scratch / "backend")


@contextmanager
def without_training_settings(tokenizer: Any) -> Iterator[None]:
    """Turns truncation, padding and dropout off in a `tokenizers` object for a while, as they are in a bundle."""
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer) if getattr(tokenizer, "is_fast", True) else None
    if backend is None or not hasattr(backend, "no_truncation"):
        yield
        return
    truncation, padding, dropout = backend.truncation, backend.padding, getattr(backend.model, "dropout", None)
    backend.no_truncation()
    backend.no_padding()
    if dropout:
        backend.model.dropout = None
    try:
        yield
    finally:
        if truncation:
            backend.enable_truncation(**truncation)
        if padding:
            backend.enable_padding(**padding)
        if dropout:
            backend.model.dropout = dropout
