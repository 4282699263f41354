"""Makes the mutant of a seed, with its witness, and judges what `verify` says of it."""

import itertools
import random
import shutil
from dataclasses import dataclass
from pathlib import Path

from mutations import MUTATIONS, opened
from planting import faults, match_manifest
from witnesses import VIEWS, candidates, tried

_TRIES = 12


@dataclass
class Mutant:
    name: str
    folder: Path
    file: str
    parts: tuple
    witness: object
    views: tuple  # of the original and of the mutant

    def tells_apart(self, text):
        return len({repr(tried(view, text)) for view in self.views}) == 2

    def is_shown_by(self, finding):
        """Whether it names the right part, and has evidence on which the outside library sees the difference."""
        is_about_ids = self.file in ("config.json", "generation_config.json")
        evidence = [*(finding.expected or ()), *(finding.found or ())] if is_about_ids else [finding.text]
        return finding.part in self.parts and any(each is not None and self.tells_apart(each) for each in evidence)


def mutated(name, original, mutation, rng, folder):
    """None if the mutation does not apply, or the library sees no difference."""
    function, file, parts = mutation
    has_class = (original.repo / "tokenizer.json").exists()
    if not (original.repo / file).exists() or (VIEWS[file].__name__ == "of_class" and not has_class):
        return None
    is_bundle = (original.repo / "tokenbundle.json").exists()
    if file == "tokenizer_config.json" and parts == ("template",) and (original.repo / "chat_template.jinja").exists():
        return None  # The file wins.
    if VIEWS[file].__name__ == "of_ranks" and not (original.repo / "tokenizer/ranks.tiktoken").exists():
        return None
    before = None
    shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(original.repo, folder)
    for _ in range(_TRIES):
        shutil.copyfile(original.repo / file, folder / file)
        try:
            with opened(folder / file) as content:
                hints = function(content, rng) or []
        except LookupError:
            continue
        before = before or VIEWS[file](original.repo)
        if isinstance(after := tried(VIEWS[file], folder), str):
            continue
        mutant = Mutant(f"{name}: {function.__name__} in {file}", folder, file, parts, None, (before, after))
        texts = candidates(
            original.repo, file, hints, is_chat=parts == ("template",), accepts_tools="nanochat" not in name
        )
        # A chat that the original refuses was not trained on.
        sound = (text for text in texts if parts != ("template",) or not isinstance(before(text)[0], str))
        mutant.witness = next(filter(mutant.tells_apart, sound), None)
        if mutant.witness is not None:
            if is_bundle and rng.random() < 0.5:
                match_manifest(folder)
            elif is_bundle:
                (folder / "tokenbundle.json").unlink()
            return mutant
    return None


def mutants(originals, seed, folder):
    """An endless series. It goes through every mutation of every original, in an order of its seed's, and again."""
    rng = random.Random(seed)
    pairs = list(itertools.product(originals, range(len(MUTATIONS))))
    while True:
        for name, number in rng.sample(pairs, len(pairs)):
            if mutant := mutated(name, originals[name](), MUTATIONS[number], random.Random(rng.random()), folder):
                yield mutant


def verdict(mutant, report):
    found = faults(report)
    return "passed" if not found else "shown" if any(map(mutant.is_shown_by, found)) else "failed"
