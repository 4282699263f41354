"""Checks of `tokenizer.json` by itself, as `tokenizers` reads it. transformers hides some of its faults."""

import dataclasses
import itertools
import json
import threading
from collections.abc import Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models

from ..bundle.names import STOCK_FILE
from ..formats import tokenizer_json
from ..formats.basics import Added
from ..formats.failures import Failure, attempt
from ..formats.reference import cutter
from ..report import Check, Finding
from .comparing import Comparison
from .differences import mismatch
from .id_checks import PAIR, frame_faults
from .part_checks import PartChecks
from .parts import Parts, of_library
from .reader import Ids
from .table_checks import declared_faults

_MAX_SHOWN_IDS = 1 << 16
_OLDER = "vocab.json and merges.txt"


class JsonFile:
    """The file as a tokenizer. Its padding, truncation and dropout are noted, and then turned off in `library`."""

    label = None
    new_ids: frozenset[int] = frozenset()

    def __init__(self, library: Tokenizer, name: str = STOCK_FILE) -> None:
        self.library, self.name = library, name
        self.settings = {"truncation": library.truncation, "padding": library.padding}
        self.dropout = getattr(library.model, "dropout", None)
        if self.dropout:
            library.model.dropout = None
        tokenizer_json.make_plain(library)
        self.added = {i: Added.of(token) for i, token in library.get_added_tokens_decoder().items()}
        self._lock = threading.Lock()  # `marked` changes a setting of the shared `library`.

    @cached_property
    def parts(self) -> Parts:
        return of_library(self.library)

    def ordinary(self, texts: Sequence[str]) -> list[Ids]:
        with self._lock:
            return [self._encode(text, add_special_tokens=False) for text in texts]

    def marked(self, texts: Sequence[str]) -> list[Ids]:
        with self._lock:
            self.library.encode_special_tokens = False
            found = [self._encode(text, add_special_tokens=False) for text in texts]
            self.library.encode_special_tokens = True
        return found

    def called(self, texts: Sequence[str]) -> list[Ids]:
        with self._lock:
            return [self._encode(text, add_special_tokens=True) for text in texts]

    def pair(self) -> list[list[int]] | Failure:
        with self._lock:
            found = attempt(self.library.encode, *PAIR)
        return found if isinstance(found, Failure) else [found.ids, found.type_ids]

    def decode(self, rows: Sequence[list[int]]) -> list[str | Failure]:
        with self._lock:
            return [attempt(self.library.decode, ids) for ids in rows]

    def tokens(self) -> dict[int, bytes]:
        with self._lock:
            return tokenizer_json.token_table(self.library)

    def _encode(self, text: str, *, add_special_tokens: bool) -> Ids:
        return attempt(lambda: self.library.encode(text, add_special_tokens=add_special_tokens).ids)

    def check_settings(self) -> Check:
        findings = []
        for key, setting in self.settings.items():
            if setting:
                problem = f"tokenizer.json has {key} left in it ({json.dumps(setting)}), which `tokenizers` applies"
                remedy = f'set "{key}" to null; a save after a call with {key} writes it there'
                show = self._truncated if key == "truncation" else self._padded
                findings.append(mismatch(problem, remedy, *show(setting)))
        if self.dropout:
            problem = f"tokenizer.json has BPE dropout left on ({self.dropout:g}), so the ids change from call to call"
            findings.append(
                mismatch(problem, 'set "dropout" in its "model" to null', *self._dropped(), "model settings")
            )
        return Check("tokenizer.json", len(self.settings) + 1, "settings", tuple(findings))

    def _dropped(self) -> tuple[str | None, Ids | None, Ids | None]:
        """A short text, with its ids and those of a call in which a merge was dropped."""
        texts = ["the"] * 100 + ["Hello world, the other one"] * 1000
        right = self.ordinary(texts)
        self.library.model.dropout = self.dropout
        found = self.ordinary(texts)
        self.library.model.dropout = None
        return next((row for row in zip(texts, right, found, strict=True) if row[1] != row[2]), (None, None, None))

    def _truncated(self, setting: dict[str, Any]) -> tuple[str | None, Ids | None, Ids | None]:
        """A short text that the limit cuts, with its whole and its cut ids."""
        limit = setting["max_length"]
        added = self.library.num_special_tokens_to_add(False)
        if not added < limit <= _MAX_SHOWN_IDS:
            return None, None, None
        text = " ".join("a" * (limit - added + 1))
        whole = self._encode(text, add_special_tokens=True)
        self.library.enable_truncation(limit, direction=setting["direction"])
        cut = self._encode(text, add_special_tokens=True)
        self.library.no_truncation()
        return text, whole, cut

    def _padded(self, setting: dict[str, Any]) -> tuple[str | None, Ids | None, Ids | None]:
        """One letter, alone and as it comes out of a batch with a longer text."""
        plain = self._encode("a", add_special_tokens=True)
        if (
            isinstance(plain, Failure)
            or max(setting["length"] or 0, setting["pad_to_multiple_of"] or 0) > _MAX_SHOWN_IDS
        ):
            return None, None, None
        self.library.enable_padding(**setting)
        padded = attempt(lambda: self.library.encode_batch(["a", "a" + " a" * 3])[0].ids)
        self.library.no_padding()
        return "a", plain, padded

    def check_frame(self, texts: Sequence[str], frame: Sequence[list[int]] | None, right: str) -> Check:
        """transformers may replace the file's post-processor with one from its config."""
        faults = list(frame_faults(texts, self.ordinary(texts), self.called(texts), frame, None))[:1]
        named = tuple(dataclasses.replace(each, problem=f"in tokenizer.json, {each.problem}") for each in faults)
        # A post-processor puts the same ids around every text.
        return Check(
            f"framing of tokenizer.json, against {right}",
            1,
            "frames",
            named,
            None,
            "framing",
            frame is not None and not named,
        )

    def check_configs(self, declared: Sequence[tuple[str, str, int]], stated: Mapping[int, Added]) -> Check:
        """Checks that the file has each token of the configs, and finds it in text as `stated` there."""
        answers = (attempt(self.library.token_to_id, name) for _, name, _ in declared)
        loaded = [i if isinstance(i, int) else None for i in answers]
        findings = declared_faults(declared, loaded, " from tokenizer.json alone")
        unlike = ((i, token) for i, token in stated.items() if i not in self.added or self.added[i][:4] != token[:4])
        results = (attempt(self._found_otherwise, i, token) for i, token in unlike)  # Loading reports a malformed one.
        findings += itertools.islice((each for each in results if isinstance(each, Finding)), 0 if findings else 1)
        return Check("tokenizer.json and the configs", len(declared), "ids", tuple(findings))

    def _found_otherwise(self, i: int, token: Added) -> Finding | None:
        problem = f"tokenizer_config.json and tokenizer.json find the added token {token.content!r} in different ways"
        remedy = "list it in both files, with the lstrip, rstrip and single_word of training"
        as_stated, as_listed = cutter({i: token}, None), cutter({i: self.added[i]} if i in self.added else {}, None)
        for text in (token.content, f"a{token.content}b", f"a {token.content} b"):
            rows = [self.ordinary([part])[0] if isinstance(part, str) else [part] for part in as_stated(text)]
            right, (found,) = [each for ids in rows if isinstance(ids, list) for each in ids], self.marked([text])
            if as_stated(text) != as_listed(text) and right != found:
                return mismatch(problem, remedy, text, right, found, "added tokens")
        return None

    def check_older_files(self, folder: Path) -> Check:
        """Slow tokenizers and converters read `vocab.json` and `merges.txt`, while transformers prefers this file."""
        remedy = "save all three files again from the right tokenizer"
        older = attempt(models.BPE.read_file, str(folder / "vocab.json"), str(folder / "merges.txt"))
        settings = json.loads(self.library.to_str())
        if isinstance(older, Failure) or "merges" not in settings["model"]:
            finding = Finding(f"{_OLDER} were not compared: they are not in GPT-2's format", remedy, warning=True)
            return Check(_OLDER, 0, "ids", (finding,))
        vocab, merges = older
        if vocab == settings["model"]["vocab"] and list(map(list, merges)) == settings["model"]["merges"]:
            return Check(_OLDER, len(vocab), "ids")
        settings["model"] |= {"vocab": vocab, "merges": merges}
        if isinstance(built := attempt(Tokenizer.from_str, json.dumps(settings)), Failure):
            return Check(_OLDER, len(vocab), "ids", (Finding(f"{_OLDER} do not load: {built}", remedy, part="table"),))
        older_tokenizer = JsonFile(built, _OLDER)
        found = [
            each
            for check in PartChecks(Comparison(self, older_tokenizer), self.parts, older_tokenizer.parts)
            for each in check.findings
        ]
        return Check(_OLDER, len(vocab), "ids", tuple(dataclasses.replace(each, remedy=remedy) for each in found))
