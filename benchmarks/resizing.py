"""`extend` beside its baselines: bits per byte on unseen text, and compression against bpe-continue.

    python benchmarks/resizing.py HuggingFaceTB/SmolLM2-135M-Instruct ru-RU --minutes 10

The language is a folder of Debian's `debian-handbook`. Its pages are shuffled, and 15 are kept apart for the figures.
English is Python's and Linux's documentation. `english.txt` is another 100 kB of it.
The figures come from transformers and `tokenizers` alone, reading each bundle.
"""

import argparse
import html
import math
import random
import re
import tempfile
from pathlib import Path
from unittest import mock

import torch
from bpe_continue import continue_training
from corpora import DOCS, halves, take
from huggingface_hub import snapshot_download
from measuring import print_table
from tokenizers import Tokenizer
from transformers import AutoModelForCausalLM

import tokenbundle
from tokenbundle.report import VerifyReport

TEST_PAGES = 15


def paragraphs(page: Path) -> list[str]:
    found = re.findall(r'(?s)<div class="para">(.*?)</div>', page.read_text("utf-8"))
    return [" ".join(html.unescape(re.sub("<[^>]*>", "", text)).split()) for text in found]


def pages(language: str) -> list[str]:
    """Without the paragraphs that nobody has translated."""
    folder = DOCS / "debian-handbook/html"
    english = {text for page in (folder / "en-US").glob("*.html") for text in paragraphs(page)}
    translated = (
        [text for text in paragraphs(page) if text not in english]
        for page in sorted((folder / language).glob("*.html"))
    )
    found = [text for each in translated if len(text := "\n".join(each)) > 500]
    if len(found) < 2 * TEST_PAGES:
        raise SystemExit(f"{folder / language}: too few translated pages; apt-get install debian-handbook")
    random.Random(0).shuffle(found)
    return found


def starts(texts: list[str], kilobytes: float) -> list[str]:
    return [text.encode()[: int(1000 * kilobytes / len(texts))].decode("utf-8", "ignore") for text in texts]


def load(folder: Path) -> torch.nn.Module:
    return AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32).eval().requires_grad_(False)


def tokenizer_in(folder: Path) -> Tokenizer:
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


def bits_per_byte(model: torch.nn.Module, tokenizer: Tokenizer, texts: list[str]) -> float:
    nats = 0.0
    for text in texts:
        ids = torch.tensor([i for part in ("\n", text) for i in tokenizer.encode(part, add_special_tokens=False).ids])
        nats += torch.nn.functional.cross_entropy(model(ids[None, :-1]).logits[0], ids[1:], reduction="sum").item()
    return nats / math.log(2) / len("".join(texts).encode())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="a repo with a byte-level tokenizer.json")
    parser.add_argument("language", help="such as ru-RU, de-DE or ja-JP")
    parser.add_argument("--minutes", type=float, default=0, help="of tuning")
    parser.add_argument("--add", type=int, default=2000)
    parser.add_argument("--train-kb", type=float, default=10_000)
    parser.add_argument("--test-kb", type=float, default=8, help="of the language, and half as much English")
    given = parser.parse_args()
    torch.manual_seed(0)
    source = Path(snapshot_download(given.model, allow_patterns=["*.json", "merges.txt", "model.safetensors"]))
    found = pages(given.language)
    unseen, train = found[:TEST_PAGES], take(found[TEST_PAGES:], given.train_kb / 1000)
    other_english, english = halves("English", 1)
    tests = starts(unseen, given.test_kb), starts([text[len(text) // 2 :] for text in english[:8]], given.test_kb / 2)
    old, rows = tokenizer_in(source), {}

    def measure(name: str, model: torch.nn.Module, tokenizer: Tokenizer) -> None:
        rows[name] = [bits_per_byte(model, tokenizer, texts) for texts in tests]

    with tempfile.TemporaryDirectory() as scratch:
        corpus, kept = Path(scratch, "corpus.txt"), Path(scratch, "english.txt")
        corpus.write_text("\n".join(train), "utf-8")
        kept.write_text("\n".join(starts(other_english[:50], 100)), "utf-8")

        def extended(minutes: float, *unchanged: Path) -> Path:
            out = Path(scratch, f"{minutes}-{len(unchanged)}")
            unchecked = VerifyReport("", True, None, None, None, (), (), ())  # Verifying changes no figure.
            with mock.patch("tokenbundle.resizing.run.verify_repo", return_value=unchecked):
                options = {"tune_minutes": minutes, "unchanged": unchanged, "measure": False}
                report = tokenbundle.extend(source, corpus, add=given.add, out=out, **options)
            print(
                report.tuning or f"Learned {given.add:,} ids from {corpus.stat().st_size / 1000:,.0f} kB.", flush=True
            )
            return out

        new, model, size = tokenizer_in(untuned := extended(0)), load(source), old.get_vocab_size()
        measure("the original model", model, old)
        model.resize_token_embeddings(new.get_vocab_size())
        measure("resize_token_embeddings", model, new)
        for i in range(size, new.get_vocab_size()):
            pieces = [token.id for token in old.model.tokenize(new.id_to_token(i))]
            for layer in (model.get_input_embeddings(), model.get_output_embeddings()):
                layer.weight[i] = layer.weight[pieces].mean(0)
        measure("the mean of the pieces", model, new)
        measure("extend", load(untuned), new)
        measure("extend --corpus english.txt", load(guarded := extended(0, kept)), tokenizer_in(guarded))
        if given.minutes:
            measure(f"extend --tune-minutes {given.minutes:g}", load(extended(given.minutes)), new)
        sparing = tokenizer_in(guarded)
        peer = continue_training(old, files=[str(corpus)], vocab_size=size + given.add, show_progress=False)

    (best, best_english), (mean, _) = rows["the original model"], rows["the mean of the pieces"]
    print_table(
        ["Bits per byte", given.language, "Gap closed", "English", "Change"],
        [
            [
                name,
                f"{own:.3f}",
                f"{(mean - own) / (mean - best):.0%}",
                f"{other:.3f}",
                f"{other / best_english - 1:+.2%}",
            ]
            for name, (own, other) in rows.items()
        ],
    )
    counts = [sum(len(each.encode(text).ids) for text in unseen) for each in (old, peer, new, sparing)]
    names = ["Tokens in the unseen pages", "original", "bpe-continue", "extend", "extend --corpus english.txt"]
    print_table(names, [["", *map("{:,}".format, counts)]])


if __name__ == "__main__":
    main()
