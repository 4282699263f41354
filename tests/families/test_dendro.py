import json
import random
import subprocess
import venv

import pytest
from references import generated_texts

from tokenbundle.remote.tokenization_dendro_omni import DendroByteTokenizer

# Run from the bundle's folder, by a Python that has no packages at all.
WITHOUT_TRANSFORMERS = """
import importlib.util, json, sys
from tokenization_dendro_omni import DendroByteTokenizer
assert not any(map(importlib.util.find_spec, ("transformers", "torch", "numpy")))
tokenizer, results = DendroByteTokenizer.from_pretrained("."), []
for sides, options, side in json.load(sys.stdin):
    tokenizer.truncation_side = side
    results.append(tokenizer(*sides, **options))
tokenizer.pad_token = "<eos>"
tokenizer.save_pretrained(sys.argv[1])
print(json.dumps([results, tokenizer.decode([1, 198, 172, 2]), tokenizer.encode("é", add_eos=False)]))
"""


def test_the_fixed_ids():
    tokenizer = DendroByteTokenizer()
    assert tokenizer("é")["input_ids"] == [1, 198, 172, 2]
    assert tokenizer("A", "B")["input_ids"] == [1, 68, 2, 69, 2]
    assert tokenizer.encode("A", add_special_tokens=False, add_bos=True) == [1, 68]
    assert tokenizer.convert_ids_to_tokens([0, 3, 258]) == ["<pad>", "<0x00>", "<0xFF>"]
    assert tokenizer.convert_tokens_to_ids("what") == 2
    assert (len(tokenizer), tokenizer.model_max_length, tokenizer.byte_offset) == (259, 131_072, 3)


def test_raw_calls_treat_all_text_as_bytes():
    tokenizer = DendroByteTokenizer()
    assert tokenizer.raw_encode("<bos>") == [byte + 3 for byte in b"<bos>"]
    assert tokenizer.encode_bytes("A", add_bos=True, add_eos=True) == [1, 68, 2]
    assert tokenizer.decode_bytes([1, 68, 300, 198, 2]) == "A\ufffd"
    assert tokenizer.raw_decode([1, 198, 172, 0, 2], skip_special_tokens=False) == "<bos>é<pad><eos>"


def test_eos_as_the_pad_token():
    tokenizer = DendroByteTokenizer()
    tokenizer.pad_token = "<eos>"
    assert tokenizer(["", "A"], padding=True)["input_ids"] == [[1, 2, 2], [1, 68, 2]]


def test_another_table_is_refused(tmp_path):
    (tmp_path / "dendro_vocab.json").write_text('{"<pad>": 1}')
    with pytest.raises(ValueError, match="dendro_vocab.json"):
        DendroByteTokenizer(tmp_path / "dendro_vocab.json")


@pytest.mark.filterwarnings("ignore:`max_length` is ignored")
def test_the_two_classes_agree_and_read_each_others_folders(tmp_path):
    rng, texts, calls = random.Random(0), list(generated_texts(100, ["<eos>", "<pad>"])), []
    for _ in range(300):
        options = {"padding": rng.choice([False, True, "max_length"]), "padding_side": rng.choice(["left", "right"])}
        options |= {"truncation": rng.random() < 0.5, "max_length": rng.randint(4, 30)}
        options |= {key: rng.random() < 0.5 for key in ("add_special_tokens", rng.choice(["add_bos", "add_eos"]))}
        sides = [rng.sample(texts, 2) for _ in range(rng.randint(1, 2))]
        calls.append(
            (sides if rng.random() < 0.7 else [side[0] for side in sides], options, rng.choice(["left", "right"]))
        )
    tokenizer = DendroByteTokenizer()
    tokenizer.save_pretrained(tmp_path / "full")
    venv.create(tmp_path / "bare", symlinks=True)
    command = [tmp_path / "bare/bin/python", "-E", "-c", WITHOUT_TRANSFORMERS, tmp_path / "plain"]
    output = subprocess.check_output(command, input=json.dumps(calls).encode(), cwd=tmp_path / "full")
    results, decoded, unclosed = json.loads(output)

    assert (decoded, unclosed) == ("é", [1, 198, 172])
    for (sides, options, side), found in zip(calls, results, strict=True):
        tokenizer.truncation_side = side
        # Asking for offsets takes the `tokenizers` backend, which shares no code with the other class.
        expected = tokenizer(*sides, return_offsets_mapping=True, **options)
        assert found == dict(tokenizer(*sides, **options)) == {key: expected[key] for key in found}, (sides, options)
    assert DendroByteTokenizer.from_pretrained(tmp_path / "plain").pad_token_id == 2
