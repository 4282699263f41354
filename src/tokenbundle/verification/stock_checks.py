"""Checks of `tokenizer.json` by itself, as `tokenizers` reads it. transformers hides some of its faults."""

import dataclasses
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, models

from ..families import Reference, tokenizer_json
from ..families.reference import attempt
from ..report import Check, Finding
from .differences import CONTROL_REMEDY, REBUILD, mismatch, smallest_difference, with_cause
from .id_checks import FRAMED_TEXTS, Sample, frame_faults
from .reader import Ids, Reader
from .texts import token_texts

_MAX_SHOWN_IDS = 1 << 16


class StockFile:
    """`library` applies no padding or truncation; `settings` has those that the file holds."""

    def __init__(self, path: Path) -> None:
        self.library: Tokenizer = tokenizer_json.load(path)
        self.settings = {"truncation": self.library.truncation, "padding": self.library.padding}
        tokenizer_json.make_plain(self.library)

    def ordinary(self, texts: Sequence[str]) -> list[Ids]:
        return [self._encode(text, add_special_tokens=False) for text in texts]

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
        return Check("tokenizer.json", len(self.settings), "settings", tuple(findings))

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
        if isinstance(plain, str) or max(setting["length"] or 0, setting["pad_to_multiple_of"] or 0) > _MAX_SHOWN_IDS:
            return None, None, None
        self.library.enable_padding(**setting)
        padded = attempt(lambda: self.library.encode_batch(["a", "a" + " a" * 3])[0].ids)
        self.library.no_padding()
        return "a", plain, padded

    def check_ids(self, reference: Reference, sample: Sample) -> Check:
        added = self.library.get_added_tokens_decoder().items()
        later = [token.content for i, token in added if i not in reference.tokens]
        sample = sample.without([*later, *reference.plain_added()])
        problem = "tokenizer.json's ids differ from the source's"
        finding = smallest_difference(
            sample.texts, reference.encode_all, self.ordinary, problem, REBUILD, expected=sample.ids
        )
        findings = filter(None, [with_cause(finding, reference.tokens)])
        return Check("tokenizer.json alone", len(sample.texts), "texts", tuple(findings))

    def check_markers(self, reference: Reference | None, frame: Sequence[list[int]] | None) -> Check:
        """transformers may replace the file's control tokens and post-processor with those of its config."""
        framed = [self._encode(text, add_special_tokens=True) for text in FRAMED_TEXTS]
        findings = list(frame_faults(self.ordinary(FRAMED_TEXTS), framed, frame, None))[:1]
        if reference:
            findings += list(self._control_faults(reference))[:3]
        named = (dataclasses.replace(each, problem=f"in tokenizer.json, {each.problem}") for each in findings)
        count = len(self.library.get_added_tokens_decoder())
        return Check("control tokens in tokenizer.json", count, "ids", tuple(named))

    def _control_faults(self, reference: Reference) -> Iterator[Finding]:
        added = {token.content: (i, token) for i, token in self.library.get_added_tokens_decoder().items()}
        for name, i in reference.control_ids.items():
            found, token = added.get(name, (i, None))
            if found != i:
                yield Finding(
                    f"the control token {name!r} does not have the id {i}", CONTROL_REMEDY, name, [i], [found]
                )
            elif token and reference.chat and (token.lstrip or token.rstrip or token.single_word):
                text = f"a{name}b" if token.single_word else f" {name} "
                expected = [*reference.encode(text[0]), i, *reference.encode(text[-1])]
                self.library.encode_special_tokens = False
                ids = self._encode(text, add_special_tokens=False)
                self.library.encode_special_tokens = True
                problem = f"the control token {name!r} depends on the text beside it, which changes chats"
                yield mismatch(problem, "set its lstrip, rstrip and single_word to false", text, expected, ids)

    def check_older_files(self, folder: Path, probes: Sequence[str]) -> Check:
        """Slow tokenizers and converters read `vocab.json` and `merges.txt`, while transformers prefers this file."""
        name, remedy = "vocab.json and merges.txt", "save all three files again from the right tokenizer"
        older = attempt(models.BPE.read_file, str(folder / "vocab.json"), str(folder / "merges.txt"))
        model = json.loads(self.library.model.__getstate__())
        if isinstance(older, str) or "merges" not in model:
            finding = Finding(f"{name} were not compared: they are not in GPT-2's format", remedy, warning=True)
            return Check(name, 0, "ids", (finding,))
        vocab, merges = older
        if vocab == model["vocab"] and list(map(list, merges)) == model["merges"]:
            return Check(name, len(vocab), "ids")

        def with_older_model(texts: Sequence[str]) -> Sequence[Ids]:
            return [attempt(lambda text: twin.encode(text, add_special_tokens=False).ids, text) for text in texts]

        settings = json.loads(self.library.to_str())
        settings["model"] |= {"vocab": vocab, "merges": merges}
        if isinstance(built := attempt(Tokenizer.from_str, json.dumps(settings)), str):
            return Check(name, len(vocab), "ids", (Finding(f"{name} do not load: {built}", remedy),))
        tokenizer_json.make_plain(twin := built)
        texts = [*probes, *token_texts(tokenizer_json.token_table(self.library))]
        problem = f"{name} give other ids than tokenizer.json"
        found = smallest_difference(texts, self.ordinary, with_older_model, problem, remedy)
        return Check(name, len(vocab), "ids", (found,) if found else ())

    def check_followed(self, reader: Reader, texts: Sequence[str]) -> Check:
        """Only a warning: without a source, there is no telling which of the two is right."""
        problem = f"{reader.facts['class']} of transformers {reader.facts['transformers']} differs from tokenizer.json"
        remedy = 'if the file is right, set "tokenizer_class" to "PreTrainedTokenizerFast", which follows it'
        finding = smallest_difference(texts, self.ordinary, reader.ordinary, problem, remedy)
        findings = [finding and dataclasses.replace(finding, warning=True)]
        return reader.check("same ids as tokenizer.json", len(texts), "texts", findings)
