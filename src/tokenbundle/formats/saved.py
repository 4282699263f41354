"""A folder, or a `tokenizer.json`, as transformers reads it. It reads a tidied copy, and runs no code from it."""

import codecs
import json
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from .. import probes
from ..bundle.names import CONFIG, STOCK_FILE, TOKENIZER_CONFIG
from ..errors import BundleError
from ..files import json_bytes, parse_json, write_files
from . import settings, tokenizer_json
from .basics import Added, read_bytes
from .failures import Failure, attempt
from .own_classes import is_transformers_class
from .reference import Frame, frame_in, marked_texts, marker_layout
from .settings import ROLES

GENERIC_CLASS = "PreTrainedTokenizerFast"
SPIECE_FILES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model")
VOCABULARY_FILES = ("vocab.json", "merges.txt", "vocab.txt", "normalizer.json")
_AS_PATHS = ("vocab", "merges", "init_inputs", "fast_tokenizer_files", "auto_map", "name_or_path")


@dataclass(frozen=True)
class Saved:
    place: Path
    files: Mapping[str, bytes]  # tidied, and such that both majors of transformers read them
    tokenizer: Any  # the object that transformers loaded from those files
    remarks: tuple[str, ...] = ()

    @cached_property
    def description(self) -> dict[str, Any]:
        """The `tokenizer.json` of what transformers has built."""
        return json.loads(self.tokenizer.backend_tokenizer.to_str()) | {"truncation": None, "padding": None}

    @cached_property
    def in_file(self) -> dict[str, Any] | None:
        return json.loads(self.files[STOCK_FILE]) if STOCK_FILE in self.files else None

    @property
    def class_name(self) -> str:
        name = type(self.tokenizer).__name__
        return GENERIC_CLASS if name in (GENERIC_CLASS, "TokenizersBackend") else name.removesuffix("Fast")

    @cached_property
    def added(self) -> dict[int, Added]:
        """The added tokens. transformers treats any token with a role as special, whatever its flag says."""
        special = set(self.tokenizer.all_special_tokens)
        tokens = settings.added_of(self.description).items()
        return {i: token._replace(special=token.special or token.content in special) for i, token in tokens}

    @property
    def roles(self) -> dict[str, Any]:
        named = {role: name for role, name in self.tokenizer.special_tokens_map.items() if isinstance(name, str)}
        own_roles = {role: name for role, name in named.items() if role not in ROLES}
        return {role: named.get(role) for role in ROLES} | {"extra_special_tokens": own_roles}

    @property
    def frame(self) -> Frame:
        return frame_in(self.tokenizer.backend_tokenizer)

    def settings(self) -> dict[str, Any]:
        """All that `tokenizer.json` does not hold, as arguments for another class than the folder's."""
        tokenizer, stated = self.tokenizer, json.loads(self.files[TOKENIZER_CONFIG])
        config = settings.carried(stated) | self.roles | {"added_tokens_decoder": settings.as_decoder(self.added)}
        config.pop("additional_special_tokens", None)
        config |= {key: getattr(tokenizer, key) for key in ("chat_template", "padding_side", "truncation_side")}
        config["model_max_length"] = tokenizer.model_max_length
        if self.class_name != GENERIC_CLASS:  # On transformers 4 that one has token_type_ids, which `generate` refuses.
            config["model_input_names"] = list(tokenizer.model_input_names)
        config = {key: value for key, value in config.items() if value or key in (*ROLES, *stated)}
        return {key: value for key, value in config.items() if key not in ("add_bos_token", "add_eos_token")}

    def marker_settings(self) -> dict[str, Any]:
        """What the post-processor does, as arguments for one of our Python classes."""
        library, roles = self.tokenizer.backend_tokenizer, self.roles
        config: dict[str, Any] = {}
        before, behind = self.frame
        for role, ids in (("bos", before), ("eos", behind)):
            names = list(map(library.id_to_token, ids))
            if names and (names != [roles[f"{role}_token"] or names[0]] or ids[0] not in self.added):
                cause = f"a call adds {' '.join(map(str, names))} to each text, and this family only BOS and EOS"
                raise BundleError(cause, f"name its {STOCK_FILE} instead, which is packed as it is.", place=self.place)
            config |= {f"add_{role}_token": bool(names)} | ({f"{role}_token": names[0]} if names else {})
        pair = marker_layout(library, pair=True)
        if pair != [(item, n) for n, text in enumerate(("$A", "$B")) for item in (*before, text, *behind)]:
            config["pair_template"] = [[i if isinstance(i, str) else library.id_to_token(i), n] for i, n in pair]
        return config

    def differences(self, ours: Any, cause: str) -> Iterator[str]:
        """Names the shortest probe that transformers encodes in another way than the bundle's tokenizer."""
        texts = self.probe_texts()
        if found := self.differing(ours, texts):
            text = min(found, key=len)
            shown = ids if isinstance(ids := self._ids(text), Failure) else ids[:24]
            yield (
                f"Warning: transformers' {type(self.tokenizer).__name__} reads the source in another way, on "
                f"{len(found)} of {len(texts)} probe texts: for {text[:60]!r} it gives {shown}, and the "
                f"bundle {ours.encode(text, verbose=False)[:24]}. The bundle follows {cause}."
            )

    def overruled(self) -> Iterator[str]:
        """Says so if `vocab.json` has another table than the `tokenizer.json` beside it, which readers prefer."""
        if self.in_file and "vocab.json" in self.files:
            vocab = self.tokenizer.get_vocab()
            if any(vocab.get(name) != i for name, i in json.loads(self.files["vocab.json"]).items()):
                yield f"Warning: vocab.json has other ids than {STOCK_FILE}. The bundle follows that, as readers do."

    def probe_texts(self) -> list[str]:
        return [*probes.TEXTS, " a", "a ", "a  b", "a  1", *marked_texts(self.added)]

    def differing(self, ours: Any, texts: Sequence[str]) -> list[str]:
        return [text for text in texts if self._ids(text) != ours.encode(text, verbose=False)]

    def _ids(self, text: str) -> list[int] | Failure:
        return attempt(self.tokenizer.encode, text, verbose=False)


def frames_alike(one: Tokenizer, other: Tokenizer) -> bool:
    return all(marker_layout(one, pair=pair) == marker_layout(other, pair=pair) for pair in (False, True))


def model_class(folder: Path) -> dict[str, Any]:
    """The keys of `config.json` by which transformers chooses a tokenizer's class."""
    config = settings.json_in(folder, CONFIG)
    chosen = {key: config[key] for key in ("model_type", "model_name", "tokenizer_class") if config.get(key)}
    if "tokenizer_class" in chosen and not is_transformers_class(str(chosen["tokenizer_class"])):
        return {}
    if not chosen or "tokenizer_class" in chosen:
        return chosen
    from transformers.models.auto.tokenization_auto import TOKENIZER_MAPPING_NAMES  # This loads torch.

    return chosen if str(chosen.get("model_type")) in TOKENIZER_MAPPING_NAMES else {}


def _tidy_config(config: dict[str, Any]) -> dict[str, Any]:
    """Drops the keys that name files elsewhere, and respells those that only transformers 5 reads."""
    dropped = (*_AS_PATHS, *settings.LEFT_BY_A_CALL)
    config = {key: value for key, value in config.items() if key not in dropped and not key.endswith("_file")}
    if isinstance(config.get("extra_special_tokens"), list):
        config["additional_special_tokens"] = config.pop("extra_special_tokens")
    if own_roles := config.pop("model_specific_special_tokens", None):
        config["extra_special_tokens"] = own_roles
    if config.get("tokenizer_class") == "TokenizersBackend":
        config["tokenizer_class"] = GENERIC_CLASS
    elif config.get("tokenizer_class") and not is_transformers_class(str(config["tokenizer_class"])):
        del config["tokenizer_class"]  # The folder's own class has been compared with what is read here.
    return config


def _tidy_description(data: bytes, path: Path, remarks: list[str]) -> bytes:
    description = parse_json(data, path)
    model = description["model"]
    left = [key for key in ("truncation", "padding") if description.get(key)]
    left += ["dropout"] if model.get("dropout") else []
    if not left:
        return data
    remarks.append(f"{path.name} has {' and '.join(left)} left on, which would change ids. The bundle has none.")
    model |= {"dropout": None} if "dropout" in left else {}
    return compact_json(description | {"truncation": None, "padding": None})


def compact_json(description: Mapping[str, Any]) -> bytes:
    return json.dumps(description, ensure_ascii=False, separators=(",", ":")).encode()


def _clean_bytes(path: Path) -> bytes:
    data = read_bytes(path)
    if path.suffix == ".model":
        return data
    data = data.removeprefix(codecs.BOM_UTF8)
    if path.name == "merges.txt":
        return b"".join(line.strip() + b"\n" for line in data.splitlines() if line.strip())
    return data


def loaded(files: Mapping[str, bytes], place: Path) -> Any:
    from transformers import AutoTokenizer

    with tempfile.TemporaryDirectory(prefix="tokenbundle-") as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        write_files(Path(folder), files)
        tokenizer = attempt(AutoTokenizer.from_pretrained, folder, trust_remote_code=False, local_files_only=True)
    if isinstance(tokenizer, Failure):
        cause = " ".join(str(tokenizer).replace(folder, str(place)).split())[:300]
        raise BundleError(
            f"transformers cannot load it ({cause})", "mend it, or name its vocabulary's own file.", place=place
        )
    if not getattr(tokenizer, "is_fast", False):
        raise BundleError(
            f"its {type(tokenizer).__name__} is Python code, which no family and no {STOCK_FILE} expresses",
            "send the folder with `hf upload`, and check that repo with `tokenbundle verify`.",
            place=place,
        )
    tokenizer.name_or_path = str(place)
    return tokenizer


def read_saved(path: Path, *, default_class: str = GENERIC_CLASS) -> Saved:
    """A file is a `tokenizer.json`, and is read without its neighbours."""
    paths, config, model = {STOCK_FILE: path}, {}, {}
    if path.is_dir():
        names = [*settings.file_names(path), *VOCABULARY_FILES, *SPIECE_FILES]
        paths = {name: path / name for name in names if (path / name).is_file()}
        config, model = settings.json_in(path, TOKENIZER_CONFIG), model_class(path)
        if (name := config.get("tokenizer_class")) and not is_transformers_class(str(name)):
            model = {}  # The model's usual class is not the one that was used.
        if name in (GENERIC_CLASS, "TokenizersBackend") and STOCK_FILE in paths:
            model = {}  # The general class saved it, whatever class transformers 5 insists on for this model.
    remarks: list[str] = []
    files = {name: _clean_bytes(file) for name, file in paths.items()}
    for name in ("vocab.json", "added_tokens.json", "special_tokens_map.json"):
        if name in files:
            tokenizer_json.refuse_huge_ids(parse_json(files[name], paths[name]).values(), paths[name])
    if STOCK_FILE in files:
        tokenizer_json.load(paths[STOCK_FILE])
        files[STOCK_FILE] = _tidy_description(files[STOCK_FILE], paths[STOCK_FILE], remarks)
    if path.is_dir():
        listed = list(settings.listed_tokens(path))
    else:
        listed = [(path.name, i, token) for i, token in settings.added_of(json.loads(files[STOCK_FILE])).items()]
    tidy = _tidy_config(config)
    if not tidy.get("tokenizer_class") and not model:
        tidy["tokenizer_class"] = GENERIC_CLASS if STOCK_FILE in files else default_class
    if tidy.get("tokenizer_class") == GENERIC_CLASS and STOCK_FILE in files:
        splitting = json.loads(files[STOCK_FILE]).get("pre_tokenizer") or {}
        if splitting.get("type") == "ByteLevel" and splitting.get("add_prefix_space"):
            tidy["add_prefix_space"] = True  # transformers 4 would turn it off, and 5 follows the file.
    if tidy != config:
        files[TOKENIZER_CONFIG] = json_bytes(tidy)
    files.setdefault(TOKENIZER_CONFIG, b"{}")
    tokenizer = loaded(files | ({CONFIG: json_bytes(model)} if model else {}), path)
    return Saved(path, files, tokenizer, (*remarks, *_unheeded(listed, tokenizer)))


def _unheeded(listed: Sequence[tuple[str, int, Added]], tokenizer: Any) -> Iterator[str]:
    library = tokenizer.backend_tokenizer
    wrong = [(file, i, token.content) for file, i, token in listed if library.token_to_id(token.content) != i]
    if wrong:
        file, i, name = wrong[0]
        found, more = library.token_to_id(name), f" (one of {len(wrong)} such entries)" if len(wrong) > 1 else ""
        yield (
            f"Warning: {file} lists {name!r} as id {i}{more}, but its readers get "
            f"{'no such token' if found is None else f'the id {found}'}, and so do the bundle's."
        )
