"""Fuzzes the readers of ranks, Tekken, minbpe, `tokenizer.json`, plain tables, lists of tokens, and saved configs.

    make fuzz-sources FUZZ_SECONDS=600

A case is a few edits to a valid file. It must be refused with a BundleError, or give the ids of its own library.
"""

import base64
import json
import os
import sys
import tempfile
from pathlib import Path

os.environ["TRANSFORMERS_VERBOSITY"] = "critical"

import atheris
from editing import edited
from transformers import AutoTokenizer  # noqa: F401  Before instrumenting, which would make this import slow.

with atheris.instrument_imports(include=["tokenbundle"]):
    from tokenbundle import BundleError, pack
    from tokenbundle.families import Options, read_source
    from tokenbundle.formats.failures import Failure, attempt
    from tokenbundle.formats.reference import byte_alphabet
    from tokenbundle.models import saved

sys.path.append(str(Path(__file__).parents[1] / "tests"))
import table_sources  # noqa: E402
import vocabularies  # noqa: E402

SCRATCH = tempfile.TemporaryDirectory()
HOME = Path(SCRATCH.name)
TEXT = "the 12345 abab's café\n\n  中🦉"
RANKS = vocabularies.BYTES | {b"ab": 256, b"abab": 257}
ADDED = {"content": "<s>", "single_word": False, "lstrip": False, "rstrip": False, "normalized": False, "special": True}
STOCK = {
    "added_tokens": [{"id": 258, **ADDED}],
    "normalizer": {"type": "NFC"},
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True},
    "model": {
        "type": "BPE",
        "merges": ["a b", "ab ab"],
        "vocab": {char: byte for byte, char in byte_alphabet().items()} | {"ab": 256, "abab": 257},
    },
}
TEKKEN = {
    "config": {"pattern": vocabularies.GPT2_PATTERN, "default_vocab_size": 260, "default_num_special_tokens": 2},
    "special_tokens": [{"rank": 1, "token_str": "<s>"}],
    "vocab": [{"rank": rank, "token_bytes": base64.b64encode(token).decode()} for token, rank in RANKS.items()],
}
HEADER = json.dumps({"wte.weight": {"dtype": "U8", "shape": [400, 1], "data_offsets": [0, 400]}}).encode()
FILES = {
    "minbpe": f"minbpe v1\n{vocabularies.GPT2_PATTERN}\n1\n<s> 258\n97 98\n256 256\n",
    "tekken": TEKKEN,
    "stock": STOCK,
    "tokens.txt": "<s>\n</s>=300\n",
    "tokens.json": {"<s>": 258, "</s>": 300},
    "bpe/tokenizer.json": STOCK,
    "bpe/tokenizer_config.json": {"bos_token": "<s>", "add_bos_token": True, "added_tokens_decoder": {"258": ADDED}},
    "bpe/config.json": {"vocab_size": 400, "bos_token_id": 258, "auto_map": {}, "architectures": ["A"]},
    "bpe/model.safetensors.index.json": {"weight_map": {"wte.weight": "model-00001-of-00001.safetensors"}},
    "bpe/model-00001-of-00001.safetensors": len(HEADER).to_bytes(8, "little") + HEADER + bytes(400),
    "spiece/tokenizer_config.json": {"add_eos_token": True, "added_tokens_decoder": {"1": ADDED}, "pad_token": "<x>"},
    "spiece/added_tokens.json": {"<x>": 380},
    "spiece/special_tokens_map.json": {"bos_token": ADDED, "additional_special_tokens": ["<x>"]},
}
vocabularies.write_ranks(HOME / "ranks", RANKS)
vocabularies.write_spiece(HOME / "spiece", vocab_size=380).rename(HOME / "spiece/tokenizer.model")
for name, content in FILES.items():
    (HOME / name).parent.mkdir(exist_ok=True)
    text = json.dumps(content) if isinstance(content, dict) else content
    (HOME / name).write_bytes(text.encode() if isinstance(text, str) else text)
TABLES = {kind.path.name: kind for kind in (write(HOME) for write in table_sources.WRITERS.values())}
pack(HOME / "words.txt", HOME / "table", **TABLES["words.txt"].options)
STORED_TABLE = "table/tokenizer/table.json"
TARGETS = ["ranks", *FILES, *TABLES, STORED_TABLE]


def read_table(path: Path, options: dict) -> None:
    """Our class and the reference give the same ids, or both refuse the text."""
    source = read_source(path, Options.of(options))
    for text in (TEXT, table_sources.PROSE, table_sources.MOLECULES, "ACGTACGGGT"):
        ours, right = attempt(source.tokenizer.encode_ordinary, text), attempt(source.reference.encode, text)
        both_refuse = isinstance(right, Failure) and isinstance(ours, Failure) and ours.kind == "ValueError"
        assert ours == right or both_refuse, (text, ours, right)


def read(name: str) -> None:
    if name in TABLES or name == STORED_TABLE:
        return read_table(HOME / name.split("/")[0], TABLES[name].options if name in TABLES else {})
    options = {"pattern": "gpt2"} if name.startswith(("ranks", "tokens")) else {}
    options |= {"special_tokens": HOME / name} if name.startswith("tokens") else {}
    path = HOME / ("ranks" if options else name.split("/")[0])
    source = read_source(path, Options.of(options))
    if path.is_dir() and (model := saved.find_saved_model(path)):
        saved.misfits(model, source.tokenizer)
    ours = attempt(lambda: source.tokenizer.encode_arrays([TEXT])[0].tolist())
    is_plain = not any(token in TEXT for token in source.reference.plain_added())
    if isinstance(ours, list) and is_plain and not source.remarks:  # An edited pattern may leave out some rare text.
        assert ours == source.reference.encode(TEXT)


def check(case: bytes) -> None:
    choices = atheris.FuzzedDataProvider(case)
    name = choices.PickValueInList(TARGETS)
    valid = (HOME / name).read_bytes()
    (HOME / name).write_bytes(edited(valid, choices))
    try:
        read(name)
    except BundleError as error:
        assert str(HOME) in str(error), error
    finally:
        (HOME / name).write_bytes(valid)


if __name__ == "__main__":
    for target in TARGETS:
        read(target)
    atheris.Setup(sys.argv, check)
    atheris.Fuzz()
