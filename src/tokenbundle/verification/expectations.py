"""The right values for a repo's files and readers. Each value is worked out when it is first needed."""

import functools
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from tiktoken import Encoding
from tokenizers import Tokenizer

from ..bundle.manifest import Manifest
from ..bundle.names import MANIFEST, STOCK_FILE, TOKENIZER_CONFIG
from ..families import Family, Reference
from ..families.nanochat import render_chat
from ..formats import settings, tokenizer_json
from ..formats.failures import Failure, attempt
from ..formats.saved import frame_in
from . import texts
from .chat_checks import Format
from .comparing import LibraryTokenizer
from .id_checks import PAIR, Sample
from .json_file_checks import JsonFile
from .repo import Repo
from .stated_settings import StatedSettings


@dataclass(frozen=True)
class Expectations:
    repo: Repo
    family: Family | None  # None for a repo that has no remote code of ours
    manifest: Manifest | None
    json_file: JsonFile | None
    source: LibraryTokenizer | None
    is_its_own_source: bool  # No --against was given.
    is_vocabulary_sound: bool  # A bundle's own vocabulary showed no fault against the source.
    is_copy: bool  # Every file has the hash of one in a bundle that has just passed.
    source_settings: StatedSettings
    templates: Mapping[str, str]  # the repo's own
    stated: Sequence[tuple[str, str, int]]  # each file that gives a token an id, with the token and the id

    @property
    def reference(self) -> Reference | None:
        return self.source.reference if self.source else None

    @cached_property
    def tokens(self) -> Mapping[int, bytes]:
        if self.reference:
            return self.reference.tokens
        return self.json_file.tokens() if self.json_file else {}

    @cached_property
    def probes(self) -> Sample:
        """The probe texts with the source's ids. Without a source, the sample has only texts."""
        found = texts.probe_texts(self.tokens)
        return Sample.of(found, self.reference) if self.reference else Sample(found, ())

    @property
    def texts(self) -> Sequence[str]:
        return self.probes.texts

    @cached_property
    def each_token(self) -> Sample:
        assert self.reference
        return Sample.of(texts.token_texts(self.tokens), self.reference)

    @cached_property
    def frame(self) -> Sequence[list[int]] | None:
        frame = self.reference.frame if self.reference else None
        return self.manifest.frame if self.manifest and (frame is None or self.is_its_own_source) else frame

    @cached_property
    def frame_of_the_file(self) -> Sequence[list[int]] | None:
        """The ids that tokenizer.json must put around a text. A source folder may show that there are none."""
        folder = self.source_settings.folder
        if self.frame is not None or not (folder and (folder / STOCK_FILE).is_file()):
            return self.frame
        config = settings.json_in(folder, TOKENIZER_CONFIG)
        return None if not config or config.get("add_bos_token") or config.get("add_eos_token") else ([], [])

    @cached_property
    def pair(self) -> list[list[int]] | None:
        """The ids and type ids of PAIR by the source's post-processor, unless an option or a config overrules that."""
        reference, folder, frame = self.reference, self.source_settings.folder, self.frame_of_the_file
        if not (reference and frame and isinstance(library := reference.original, Tokenizer)):
            return None
        if library.post_processor is None and folder and (folder / STOCK_FILE).is_file():
            tokenizer_json.make_plain(library := tokenizer_json.load(folder / STOCK_FILE))
        if library.post_processor is None:
            return None
        if attempt(frame_in, library) != tuple(frame) or isinstance(found := attempt(library.encode, *PAIR), Failure):
            return None
        inner = [i for i, is_marker in zip(found.ids, found.special_tokens_mask, strict=True) if not is_marker]
        return [found.ids, found.type_ids] if inner == [i for text in PAIR for i in reference.encode(text)] else None

    @cached_property
    def training(self) -> Format | None:
        """The chat format of training, if that is code. If the manifest records chats, any template must follow it."""
        reference, has_recorded_chats = self.reference, self.manifest and self.manifest.chats
        if reference and has_recorded_chats and self.is_its_own_source and isinstance(reference.original, Encoding):
            return functools.partial(render_chat, reference.original)
        return reference.chat if reference else None

    @cached_property
    def declared(self) -> list[tuple[str, str, int]]:
        """`stated`, and also the ids that the manifest and a bundle's source give to tokens."""
        recorded = (self.manifest and self.manifest.added_tokens) or {}
        found = [*self.stated, *((MANIFEST, name, i) for name, i in recorded.items())]
        if self.reference and (self.manifest or self.family):
            found += [("the source", token.content, i) for i, token in self.reference.added.items()]
        return found

    @cached_property
    def listed(self) -> Collection[int] | None:
        """The ids that some file gives a token. None if only code that is not ours knows them."""
        if not (self.json_file or self.family):
            return None
        added = (i for tokenizer in (self.json_file, self.source) if tokenizer for i in tokenizer.added)
        return {*self.tokens, *added, *(i for _, _, i in self.declared)}
