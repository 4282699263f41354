"""A `tokenizer.json` that no other family expresses, such as WordPiece. It is packed as it is, with no remote code."""

import dataclasses
import functools
import hashlib
import json
import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from tokenizers import AddedToken, Tokenizer

from .. import probes
from ..bundle.manifest import read_manifest
from ..bundle.names import ADDED_TOKENS, SPECIAL_TOKENS_MAP, STOCK_FILE, TEMPLATE, TOKENIZER_CONFIG
from ..errors import BundleError
from ..remote.bundle_files import json_bytes, write_files
from ..remote.bundle_library import post_processor_of
from ..remote.bundle_parts import Framing
from . import settings, tokenizer_json
from .family import Family, Source
from .markers import chosen_frame, marker_id
from .options import Options
from .reference import attempt
from .saved import GENERIC_CLASS, VOCABULARY_FILES, Saved, compact_json, frame_in, frames_alike, loaded, read_saved
from .stock_chats import with_exact_chats
from .template_file import template_text

_BACKEND_LOCK = threading.Lock()  # transformers keeps a call's settings in the backend, which has threads of its own.


def _encode_arrays(tokenizer: Any, texts: Iterable[str], num_threads: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """As our own classes have it."""
    if isinstance(texts, str):
        raise TypeError("texts must be a list of str; for one text, pass [text].")
    texts = list(texts)
    for text in texts:
        text.encode()  # For a lone surrogate the library raises a TypeError that does not say so.
    options = {"add_special_tokens": False, "split_special_tokens": True, "return_attention_mask": False}
    with _BACKEND_LOCK:
        found = attempt(tokenizer, texts, verbose=False, **options) if texts else {"input_ids": []}
    if isinstance(found, str):
        raise ValueError(found)
    rows = found["input_ids"]
    return np.array([i for row in rows for i in row], np.uint32), np.cumsum([0, *map(len, rows)])


def _is_followed(saved: Saved) -> bool:
    """Whether transformers gives the ids of the folder's own `tokenizer.json`."""
    if saved.in_file is None:
        return False
    own, built = Tokenizer.from_str(saved.files[STOCK_FILE].decode()), saved.tokenizer.backend_tokenizer
    listed = {token["content"]: token["id"] for token in saved.in_file.get("added_tokens") or ()}
    if listed != {token.content: i for i, token in saved.added.items()} or not frames_alike(own, built):
        return False
    texts = [*saved.probe_texts(), *probes.CHARACTER_TEXTS]
    return all(_ids(own, text) == _ids(built, text) for text in texts)


def _ids(library: Tokenizer, text: str) -> list[int] | str:
    return attempt(lambda: library.encode(text).ids)


def _with_markers(saved: Saved, files: dict[str, bytes], options: Options) -> dict[str, bytes]:
    """The options, written into the files. The general class then reads them, since others make their own frame."""
    library, place = Tokenizer.from_str(files[STOCK_FILE].decode()), saved.place
    vocab = library.get_vocab()
    ids = options.special_ids(vocab, (), place)
    marked = {token.content: i for i, token in saved.added.items()} | ids
    ids |= {name: marker_id(role, name, marked, vocab, place) for role, name in options.markers.items()}
    special = {token.content for token in saved.added.values() if token.special}
    for name in sorted(ids.keys() - special, key=ids.__getitem__):
        library.add_special_tokens([AddedToken(name, normalized=False, special=True)])
        if library.token_to_id(name) != ids[name]:
            raise BundleError(
                f"{place}: {name!r} can only have the next id, {library.token_to_id(name)}; give it none."
            )
    description = json.loads(library.to_str())
    config = json.loads(files[TOKENIZER_CONFIG]) | saved.roles | {f"{r}_token": n for r, n in options.markers.items()}
    config["added_tokens_decoder"] = settings.as_decoder(settings.added_of(description))
    ids_by_role = {role: library.token_to_id(config[f"{role}_token"] or "") for role in ("bos", "eos")}
    frame = chosen_frame(saved.frame, ids_by_role, options, place)
    if frame != saved.frame:
        names = {i: library.id_to_token(i) for i in (*frame[0], *frame[1])}
        description["post_processor"] = post_processor_of(names, *frame, Framing())
        config = settings.carried(config) | {"tokenizer_class": GENERIC_CLASS}
        config["model_input_names"] = list(saved.tokenizer.model_input_names)
        config = {key: value for key, value in config.items() if key not in ("add_bos_token", "add_eos_token")}
    kept = {name: data for name, data in files.items() if name not in (SPECIAL_TOKENS_MAP, ADDED_TOKENS)}
    return kept | {STOCK_FILE: compact_json(description), TOKENIZER_CONFIG: json_bytes(config)}


def _with_template(files: dict[str, bytes], template: str | None) -> dict[str, bytes]:
    """Puts the template that was asked for, or else the folder's only one, into its own file and into the config."""
    others = {name: data for name, data in files.items() if not name.endswith(".jinja")}
    if template is None and files.keys() - others.keys() == {TEMPLATE}:
        template = template_text(files[TEMPLATE])
    config = json.loads(files[TOKENIZER_CONFIG])
    if template is None:
        return files
    has_copy = config.get("chat_template") == template
    config_data = files[TOKENIZER_CONFIG] if has_copy else json_bytes(config | {"chat_template": template})
    return others | {TEMPLATE: template.encode(), TOKENIZER_CONFIG: config_data}


def of_saved(saved: Saved, options: Options, *, cause: str | None = None) -> Source:
    """`cause` says why no other family takes it. A bundle has none, and keeps its `tokenizer.json`."""
    files, remarks = dict(saved.files), list(saved.remarks)
    config = json.loads(files[TOKENIZER_CONFIG])
    if cause:
        remarks.append(f"It is packed with no remote code, since {cause}.")
        if not _is_followed(saved):
            files[STOCK_FILE] = compact_json(saved.description)
            remarks.append(
                f"Its {STOCK_FILE} is written from what transformers' {saved.class_name} makes of the source."
            )
        if config.get("tokenizer_class", "").removesuffix("Fast") != saved.class_name.removesuffix("Fast"):
            config["tokenizer_class"] = saved.class_name
            files[TOKENIZER_CONFIG] = json_bytes(config)
        if saved.class_name == GENERIC_CLASS and "model_input_names" not in config:
            # transformers 4 would also give token_type_ids, which GPT-2 adds to its embeddings.
            files[TOKENIZER_CONFIG] = json_bytes(config | {"model_input_names": ["input_ids", "attention_mask"]})
    if options.special or options.markers or (options.add_bos, options.add_eos) != (None, None):
        files = _with_markers(saved, files, options)
    files = _with_template(files, options.chat_template)
    tokenizer = with_exact_chats(saved.tokenizer if files == saved.files else loaded(files, saved.place))
    tokenizer.engine, tokenizer.encode_arrays = "portable", functools.partial(_encode_arrays, tokenizer)

    text = files[STOCK_FILE].decode()
    library, description = Tokenizer.from_str(text), json.loads(text)
    rules = json.dumps([description.get(stage) for stage in ("normalizer", "pre_tokenizer", "model")], sort_keys=True)
    whole = functools.cache(lambda: Tokenizer.from_str(text))
    reference = dataclasses.replace(
        tokenizer_json.reference_of(library, saved.place, hashlib.sha256(rules.encode()).hexdigest()),
        frame=frame_in(library),
        added=settings.added_of(description),
        finds_added=True,
        marked=lambda _: lambda text: whole().encode(text, add_special_tokens=False).ids,
        normal_form=(description.get("normalizer") or {}).get("type"),
    )
    title = f"{type(library.model).__name__} in {STOCK_FILE}"
    write = functools.partial(write_files, files=files)
    return Source(FAMILY, title, tokenizer, reference, remarks=tuple(remarks), write=write)


def _is_bundle(folder: Path) -> bool:
    manifest = read_manifest(folder) if (folder / STOCK_FILE).is_file() and not settings.own_code(folder) else None
    return manifest is not None and manifest.family == FAMILY.name


FAMILY = Family(
    name="stock",
    auto_name=None,
    read=lambda path, options: of_saved(read_saved(path), options),
    files=(STOCK_FILE,),
    document=None,
    claims=lambda file: False,  # The `bpe` family looks at them first, and hands on what it cannot take.
    claims_folder=_is_bundle,
    further_files=VOCABULARY_FILES,
)
