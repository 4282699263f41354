"""When a bundle is packed again, copies the user's edits and the model from it into the new bundle."""

import codecs
import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from ..errors import BundleError
from ..files import copy_remote_code, read_json, write_json
from .copies import Copies
from .destination import Folder
from .first_format import says_no_more
from .links import refuse_links_out
from .model_classes import MODEL_TYPE, with_present_names
from .names import (
    ADAPTER_CONFIG,
    CONFIG,
    MANIFEST,
    SPECIAL_TOKENS_MAP,
    TEMPLATE,
    TOKENIZER_CONFIG,
    is_any_weights,
    is_inside,
    is_weights,
)
from .ownership import Owners
from .released import is_released_name

# These are dropped: transformers 5 writes a list here, on which transformers 4 crashes.
_DROPPED_KEYS = ("extra_special_tokens",)


class Repacker:
    """`staging` holds the files that the tokenizer has just saved, and `defaults` gives those for no settings."""

    def __init__(
        self,
        bundle: Folder,
        staging: Path,
        copies: Copies,
        defaults: Callable[[], Mapping[str, bytes]],
        *,
        in_place: bool,
        is_upload: bool,
    ) -> None:
        self._bundle, self._staging, self._defaults = bundle, staging, defaults
        self._in_place, self._is_upload = in_place, is_upload
        self._owners = Owners(bundle, lambda name: [defaults()[name]] if name in defaults() else [])
        self._copies = copies
        self.rewritten: list[str] = []
        self.notes: list[str] = []

    def _is_theirs(self, name: str) -> bool:
        return self._bundle.sha256(name) is not None and not self._owners.is_ours(name)

    def _refuse_link(self, name: str) -> None:
        if not self._in_place:
            refuse_links_out(self._bundle.path, [name])

    def take(self, name: str) -> None:
        """Takes a file as it is."""
        if self._is_upload or not is_any_weights(name):  # People link large files, and a copy of weights hides nothing.
            self._refuse_link(name)
        self._copies.add(name, self._bundle.path / name, is_users=self._is_theirs(name))

    def has_own_settings(self) -> bool:
        """Whether the user has edited the tokenizer's configs."""
        return any(map(self._is_theirs, (TOKENIZER_CONFIG, SPECIAL_TOKENS_MAP)))

    def take_tokenizer_settings(self) -> None:
        for name in (TOKENIZER_CONFIG, SPECIAL_TOKENS_MAP):
            if self._is_theirs(name) and (self._staging / name).exists():
                self._take_config(name)
        if self._is_theirs(TEMPLATE):
            self._take_template()

    def _take_config(self, name: str) -> None:
        """Merges a user's config with ours. The keys that we write get our values, and all others keep the user's."""
        data, ours = self._bundle.read(name), read_json(self._staging / name)
        if not self._in_place and says_no_more(data, self._defaults().get(name, b"{}")):
            return  # As `save_pretrained` leaves it, it holds nothing of the user's.
        self._refuse_link(name)
        self._copies.users.add(name)
        theirs = read_json(self._bundle.path / name)
        merged = {key: value for key, value in theirs.items() if key not in _DROPPED_KEYS} | ours
        if isinstance(theirs.get("auto_map"), dict) and "auto_map" in ours:
            merged["auto_map"] = theirs["auto_map"] | ours["auto_map"]
        if self._in_place and "chat_template" in ours and self._is_edited_template(theirs.get("chat_template")):
            merged["chat_template"] = theirs["chat_template"]
            if theirs["chat_template"] != ours["chat_template"]:
                self.notes.append(
                    f"Warning: the chat_template in {self._bundle.path / name} is yours and was kept, but {TEMPLATE} "
                    "differs and wins; move your text there, and delete that key."
                )
        if merged == theirs and _is_plain_utf8(data):
            (self._staging / name).write_bytes(data)
        else:
            self._rewrite(name, theirs, merged)

    def _is_edited_template(self, copy: object) -> bool:
        """Whether the config's copy of the template is other than the text that was packed."""
        if not isinstance(copy, str):
            return False
        packed = self._bundle.manifest.files.get(TEMPLATE) if self._bundle.manifest else None
        texts = [copy, copy.replace("\n", "\r\n")]
        data = [mark + text.encode("utf-8", "surrogatepass") for text in texts for mark in (b"", codecs.BOM_UTF8)]
        return packed not in [hashlib.sha256(each).hexdigest() for each in data]

    def refuse_to_replace_template(self, template: str) -> None:
        if not (self._in_place and self._is_theirs(TEMPLATE)):
            return
        if self._bundle.read(TEMPLATE).decode("utf-8-sig", "replace").splitlines() != template.splitlines():
            path = self._bundle.path / TEMPLATE
            raise BundleError("it is yours, and --chat-template would replace it", "move it away.", place=path)

    def _rewrite(self, name: str, theirs: Mapping[str, Any], merged: Mapping[str, Any]) -> None:
        write_json(self._staging / name, merged)
        if self._in_place:
            self.rewritten.append(name)
            changed = sorted(key for key in {*merged, *theirs} if merged.get(key, ...) != theirs.get(key, ...))
            what = f"our keys {', '.join(changed)}" if changed else "it as UTF-8 with no BOM, for transformers"
            self.notes.append(f"{self._bundle.path / name} is yours. Rewrote {what}, and kept the rest.")

    def _take_template(self) -> None:
        data = self._bundle.read(TEMPLATE)
        if not (self._staging / TEMPLATE).exists() or self._in_place:
            self.take(TEMPLATE)
            if self._in_place and data.startswith(codecs.BOM_UTF8):
                self.notes.append(
                    f"Warning: {self._bundle.path / TEMPLATE} starts with a BOM, which transformers puts into each "
                    "chat when it loads without trust; save it without one."
                )
        elif data != self._defaults().get(TEMPLATE):
            self._refuse_link(TEMPLATE)
            self._copies.users.add(TEMPLATE)

    def refuse_other_weights(self) -> None:
        bundle, earlier = self._bundle, self._bundle.manifest
        weights = [name for name in bundle.names if is_weights(name) and is_inside(name)]
        if earlier and earlier.model:
            for name in sorted(filter(is_weights, {*earlier.files, *weights})):
                if earlier.files.get(name) != bundle.sha256(name):
                    raise BundleError(
                        f"not the weights that {MANIFEST} records",
                        f"pack the source into a new folder, or delete {MANIFEST} if you have trained them further.",
                        place=bundle.path / name,
                    )

    def take_model(self, names: Collection[str]) -> dict[str, Any] | None:
        """Takes a model's files, fine-tuned or not. Gives the manifest's record of it if it has one."""
        if not names:
            self._take_edited_config()
            return None
        if CONFIG in names and read_json(self._bundle.path / CONFIG).get("model_type") == MODEL_TYPE:
            copy_remote_code("modeling_nanochat.py", self._staging)
        for name in names:
            if is_released_name(name):
                copy_remote_code(name, self._staging)
            elif name == CONFIG:
                self._take_model_config()
            else:
                self.take(name)
        # With an adapter on top, the weights no longer give the logits that the record has.
        return self._bundle.manifest.model if self._bundle.manifest and ADAPTER_CONFIG not in names else None

    def _take_model_config(self) -> None:
        """Our classes get their present names."""
        config = read_json(self._bundle.path / CONFIG)
        renamed = with_present_names(config)
        if renamed == config:
            self.take(CONFIG)
        elif self._in_place and self._bundle.is_linked(CONFIG):
            raise BundleError(
                "this link's target has the earlier names of our classes, and nothing is written through a link",
                "put a copy in its place, or pack into another folder.",
                place=self._bundle.path / CONFIG,
            )
        elif self._is_theirs(CONFIG):
            self._refuse_link(CONFIG)
            self._copies.users.add(CONFIG)
            self._rewrite(CONFIG, config, renamed)
        else:
            write_json(self._staging / CONFIG, renamed)

    def _take_edited_config(self) -> None:
        """Keeps the user's edits of a tokenizer-only `config.json`. The config of a missing model is left out."""
        if (self._staging / CONFIG).exists() and self._is_theirs(CONFIG):
            with suppress(ValueError, AttributeError, RecursionError):
                config = json.loads(self._bundle.read(CONFIG))
                if config.get("model_type") == MODEL_TYPE and not config.get("architectures"):
                    self._take_model_config()


def _is_plain_utf8(data: bytes) -> bool:
    return json.detect_encoding(data) == "utf-8"
