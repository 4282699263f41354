"""Fuzzes the readers of pickles, rank files, `vocab.json` with `merges.txt`, and SentencePiece models.

    make fuzz-vocabularies FUZZ_SECONDS=600

A case is a few edits to a valid file. The result must be refused with a clear error, or load and work.
"""

import sys
import tempfile
from pathlib import Path

import atheris
import transformers  # noqa: F401  Before instrumenting, which would make this import slow.
from editing import edited

with atheris.instrument_imports(include=["tokenbundle"]):
    from tokenbundle import BundleError, load
    from tokenbundle.remote.tokenization_curriculum import CurriculumTokenizer
    from tokenbundle.remote.tokenization_nanochat import NanoChatTokenizer
    from tokenbundle.remote.tokenization_spiece import SPieceHFTokenizer

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import vocabularies  # noqa: E402

SCRATCH = tempfile.TemporaryDirectory()
HOME = Path(SCRATCH.name)
TEXT = "the 12345 abab's café\n\n  中🦉"
ENCODING = vocabularies.encoding_of(vocabularies.BYTES | {b"ab": 256, b"abab": 257})

NanoChatTokenizer(vocabularies.write_pickle(HOME / "pickle4", ENCODING)).save_pretrained(HOME / "ranks")
vocabularies.write_pickle(HOME / "pickle2", ENCODING, 2)
vocabularies.write_curriculum(HOME / "own", [(b"a", b"b"), (b"ab", b"ab")], compatibility_reserved_ids={"<|pad|>": 261})
vocabularies.write_gpt2(HOME / "gpt2")
vocabularies.write_spiece(HOME / "spiece", vocab_size=380).rename(HOME / "spiece/tokenizer.model")
TARGETS = [
    (NanoChatTokenizer, "pickle4/tokenizer.pkl"),
    (NanoChatTokenizer, "pickle2/tokenizer.pkl"),
    (NanoChatTokenizer, "ranks/tokenizer/ranks.tiktoken"),
    (NanoChatTokenizer, "ranks/tokenizer/encoding.json"),
    *((CurriculumTokenizer, f"{kind}/{name}") for kind in ("own", "gpt2") for name in ("vocab.json", "merges.txt")),
    (SPieceHFTokenizer, "spiece/tokenizer.model"),
]


def check(case: bytes) -> None:
    choices = atheris.FuzzedDataProvider(case)
    family, name = choices.PickValueInList(TARGETS)
    valid = (HOME / name).read_bytes()
    (HOME / name).write_bytes(edited(valid, choices))
    try:
        folder = HOME / name.split("/")[0]
        # A bundle's class runs on tokenizer.json. It is the package that checks the ranks beside that file.
        tokenizer = load(folder) if folder.name == "ranks" else family.from_pretrained(folder)
    except (ValueError, BundleError) as error:
        assert str(error) and "\n" not in str(error)
        return
    finally:
        (HOME / name).write_bytes(valid)
    try:
        ids = tokenizer.encode_ordinary(TEXT)
    except ValueError as error:
        assert "split pattern" in str(error)  # An edited one may leave out just some rare text.
        return
    decoded = tokenizer.decode(ids, skip_special_tokens=False)
    assert decoded == TEXT or family is SPieceHFTokenizer


if __name__ == "__main__":
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
