"""A tokenizer that transformers reads with no code of ours. It goes up as it is, for transformers' own class."""

import dataclasses
import json
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, processors

from .. import probes
from ..bundle.manifest import read_manifest
from ..bundle.names import ADDED_TOKENS, CONFIG, SPECIAL_TOKENS_MAP, STOCK_FILE, TEMPLATE, TOKENIZER_CONFIG
from ..errors import BundleError
from ..files import json_bytes
from ..formats import merges, settings, tokenizer_json
from ..formats.basics import Added
from ..formats.chatml import response_for
from ..formats.failures import Failure, attempt
from ..formats.reference import Frame
from ..formats.saved import (
    GENERIC_CLASS,
    SPIECE_FILES,
    VOCABULARY_FILES,
    Saved,
    compact_json,
    frames_alike,
    loaded,
    model_class,
    read_saved,
)
from ..formats.template_file import template_text
from .family import Family, Source
from .markers import chosen_frame, marker_id
from .options import Options
from .stock_extras import with_extras

# On transformers 5 these classes put their own splitting in the place of whatever `tokenizer.json` has.
_REBUILDING_CLASSES = ("GPT2Tokenizer", "LlamaTokenizer")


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


def _ids(library: Tokenizer, text: str) -> list[int] | Failure:
    return attempt(lambda: library.encode(text).ids)


def _rewritten(saved: Saved, description: Mapping[str, Any], config: Mapping[str, Any]) -> dict[str, bytes]:
    config = {**config, "added_tokens_decoder": settings.as_decoder(settings.added_of(description))}
    kept = {name: data for name, data in saved.files.items() if name not in (SPECIAL_TOKENS_MAP, ADDED_TOKENS)}
    return kept | {STOCK_FILE: compact_json(description), TOKENIZER_CONFIG: json_bytes(config)}


def _for_general_class(saved: Saved, description: Mapping[str, Any], roles: Mapping[str, Any]) -> dict[str, bytes]:
    """Files for the class that follows `tokenizer.json` as it is. The folder's own class may rebuild parts of that."""
    config = {"model_input_names": ["input_ids", "attention_mask"], **saved.settings(), **roles}
    if isinstance(named := config.get("chat_template"), dict):
        config["chat_template"] = [{"name": name, "template": text} for name, text in named.items()]
    if config["model_max_length"] > 1e20:  # transformers' "no limit" is a number that other JSON readers refuse.
        del config["model_max_length"]
    if merges.has_prefix_space(description["pre_tokenizer"]):
        config["add_prefix_space"] = True  # Without it, transformers 4 turns the file's own off.
    return _rewritten(saved, description, config | {"tokenizer_class": GENERIC_CLASS})


def _with_own_splitting(saved: Saved) -> dict[str, Any] | None:
    """The description to publish if the folder's class would replace the splitting that its file has."""
    built, own = saved.description, saved.in_file
    if not own or not merges.is_byte_level(own) or saved.class_name == GENERIC_CLASS:
        return None
    if merges.is_byte_level(built) and merges.is_plain_gpt2(own) and saved.class_name != "LlamaTokenizer":
        return None
    if merges.is_byte_level(built) and not merges.is_plain_gpt2(built) and saved.class_name not in _REBUILDING_CLASSES:
        return None
    own = json.loads(Tokenizer.from_str(json.dumps(own)).to_str())  # An older file leaves fields out.
    return built | {stage: own[stage] for stage in ("normalizer", "pre_tokenizer", "model", "decoder")}


def _post_processor(library: Tokenizer, frame: Frame) -> dict[str, Any]:
    before, behind = ([library.id_to_token(i) for i in side] for side in frame)
    first, second = ([f"{name}:{n}" for name in (*before, text, *behind)] for n, text in enumerate(("$A", "$B")))
    markers = [(name, library.token_to_id(name)) for name in before + behind]
    return json.loads(processors.TemplateProcessing(first, first + second, markers).__getstate__())


def _with_markers(saved: Saved, options: Options) -> Mapping[str, bytes]:
    """The source's files, with the options for control tokens and markers written into them."""
    vocab, place = saved.tokenizer.get_vocab(), saved.place
    ids = options.special_ids(vocab, (), place)
    marked = {token.content: i for i, token in saved.added.items()} | ids
    ids |= {name: marker_id(role, name, marked, vocab, place) for role, name in options.markers.items()}
    new = {i: Added(name) for name, i in ids.items() if not (i in saved.added and saved.added[i].special)}
    description = tokenizer_json.with_added_tokens(saved.description, saved.added | new)
    library = Tokenizer.from_str(json.dumps(description))
    for name, i in ids.items():
        if (found := library.token_to_id(name)) != i:
            raise BundleError(f"{name!r} can only have the next id, {found}", "give it none.", place=place)
    roles = saved.roles | {f"{role}_token": name for role, name in options.markers.items()}
    if not new and roles == saved.roles and (options.add_bos, options.add_eos) == (None, None):
        return saved.files
    ids_by_role = {role: library.token_to_id(roles[f"{role}_token"] or "") for role in ("bos", "eos")}
    roles = {role: name for role, name in roles.items() if name}
    if (frame := chosen_frame(saved.frame, ids_by_role, options, place)) != saved.frame:
        return _for_general_class(saved, description | {"post_processor": _post_processor(library, frame)}, roles)
    return _rewritten(saved, description, json.loads(saved.files[TOKENIZER_CONFIG]) | roles)


def _with_template(files: dict[str, bytes], template: str | None, eos_token: str | None) -> dict[str, bytes]:
    """Puts the template that was asked for, or else the folder's only one, into its own file and into the config."""
    others = {name: data for name, data in files.items() if not name.endswith(".jinja")}
    stated = json.loads(files[TOKENIZER_CONFIG])
    config = {key: value for key, value in stated.items() if template is None or key != "response_template"}
    if template and (response := response_for(template, eos_token, stated.get("response_template"))):
        config["response_template"] = response
    if template is None and files.keys() - others.keys() == {TEMPLATE}:
        template = template_text(files[TEMPLATE], TEMPLATE)
    if template is None:
        return files
    config["chat_template"] = template
    config_data = files[TOKENIZER_CONFIG] if config == stated else json_bytes(config)
    return others | {TEMPLATE: template.encode(), TOKENIZER_CONFIG: config_data}


def _reloaded(saved: Saved, files: Mapping[str, bytes]) -> Saved:
    return saved if files == saved.files else Saved(saved.place, files, loaded(files, saved.place), saved.remarks)


def of_source(source: Saved, options: Options) -> Source:
    """Gives the files that both major versions of transformers read as the source was meant."""
    files, config, remarks = dict(source.files), json.loads(source.files[TOKENIZER_CONFIG]), list(source.remarks)
    if source.in_file is None and merges.is_byte_level(source.description):
        merges.refuse_cut_off(source.description, source.added, source.place / "merges.txt")
    if description := _with_own_splitting(source):
        saved = _reloaded(source, _for_general_class(source, description, {}))
        remarks += source.differences(saved.tokenizer, STOCK_FILE)
    else:
        if not _is_followed(source):
            files[STOCK_FILE] = compact_json(source.description)
            remarks.append(f"Its {STOCK_FILE} is written from what transformers' {source.class_name} makes of it.")
        stated = dict(config)
        if config.get("tokenizer_class", "").removesuffix("Fast") != source.class_name.removesuffix("Fast"):
            config["tokenizer_class"] = source.class_name
        if source.class_name == GENERIC_CLASS:
            # transformers 4 would also give token_type_ids, which GPT-2 adds to its embeddings.
            config.setdefault("model_input_names", ["input_ids", "attention_mask"])
        saved = _reloaded(source, files if config == stated else files | {TOKENIZER_CONFIG: json_bytes(config)})
    return _with_options(dataclasses.replace(saved, remarks=(*remarks, *source.overruled())), options)


def _with_options(saved: Saved, options: Options) -> Source:
    has_markers = options.special or options.markers or (options.add_bos, options.add_eos) != (None, None)
    saved = _reloaded(saved, _with_markers(saved, options)) if has_markers else saved
    files = _with_template(dict(saved.files), options.chat_template, saved.tokenizer.eos_token)
    library = saved.tokenizer.backend_tokenizer
    reference = tokenizer_json.whole_reference(files[STOCK_FILE].decode(), saved.place)
    title, notes = tokenizer_json.title_of(library), tuple(merges.missing_bytes_note(library))
    return Source(FAMILY, title, with_extras(saved.tokenizer), reference, notes, remarks=saved.remarks, files=files)


def without_our_class(source: Source, place: str | os.PathLike[str]) -> Source:
    """A source of another family, for `--no-code`. Its own library still gives the ids that the manifest records."""
    if not source.tokenizer.is_fast:
        raise BundleError(
            f"no {STOCK_FILE} gives its ids exactly, so it needs our code", "leave --no-code out.", place=place
        )
    with tempfile.TemporaryDirectory(prefix="tokenbundle-") as folder:
        source.save(Path(folder))
        for name in VOCABULARY_FILES:
            Path(folder, name).unlink(missing_ok=True)
        saved = dataclasses.replace(read_saved(Path(folder)), place=Path(place))
    found, own = of_source(saved, Options()), source.reference
    reference = dataclasses.replace(found.reference, library=own.library, encode=own.encode, accepted=own.accepted)
    return dataclasses.replace(
        found, title=source.title, reference=reference, notes=source.notes, remarks=source.remarks
    )


def is_overruled_by(source: Source, model_folder: Path) -> bool:
    """Beside some models, such as a Qwen 2, transformers 5 takes their own class in the general one's place."""
    is_general = source.files and json.loads(source.files[TOKENIZER_CONFIG]).get("tokenizer_class") == GENERIC_CLASS
    if not (is_general and (model := model_class(model_folder))):
        return False
    theirs = attempt(loaded, {**source.files, CONFIG: json_bytes(model)}, model_folder)
    own = source.tokenizer.backend_tokenizer
    return isinstance(theirs, Failure) or any(_ids(theirs.backend_tokenizer, t) != _ids(own, t) for t in probes.TEXTS)


def _is_bundle(folder: Path) -> bool:
    manifest = read_manifest(folder) if (folder / STOCK_FILE).is_file() and not settings.own_code(folder) else None
    return manifest is not None and manifest.family == FAMILY.name


FAMILY = Family(
    name="stock",
    auto_name=None,
    read=lambda path, options: _with_options(read_saved(path), options),
    files=(STOCK_FILE,),
    document=None,
    claims=lambda file: False,  # The `bpe` family claims the files, and passes on what is not its own.
    claims_folder=_is_bundle,
    further_files=(*VOCABULARY_FILES, *SPIECE_FILES),
)
