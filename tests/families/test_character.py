import json

import pytest

from tokenbundle.remote.tokenization_character import TOKENS, CharacterTokenizer


def test_the_fixed_ids():
    tokenizer = CharacterTokenizer()
    assert tokenizer.encode(" A~", add_bos=True, add_eos=True) == [1, 3, 36, 97, 2]
    assert len(tokenizer.encode("<BOS>")) == 5
    assert tokenizer.decode([1, 36, 2, 0]) == "<BOS>A<EOS><PAD>"
    assert len(TOKENS) == 98 and tokenizer.token_to_id["~"] == 97


@pytest.mark.parametrize("char", ["\n", "é", "\x7f", "\0"])
def test_another_character_is_refused_with_its_position(char):
    for call in (CharacterTokenizer().encode, lambda text: CharacterTokenizer()(["ok", text])):
        with pytest.raises(ValueError) as error:
            call(f"ab{char}")
        assert f"{char!r} at position 2" in str(error.value)


def test_a_non_string_is_a_type_error():
    with pytest.raises(TypeError):
        CharacterTokenizer().encode(b"ab")


def test_only_the_same_table_loads(tmp_path):
    CharacterTokenizer().save(path := tmp_path / "new" / "table.json")
    table = json.loads(path.read_bytes())
    assert table == {
        "version": "printable-ascii-v1",
        "vocab_size": 98,
        "special_ids": {"pad": 0, "bos": 1, "eos": 2},
        "tokens": ["<PAD>", "<BOS>", "<EOS>", *map(chr, range(32, 127))],
    }
    assert CharacterTokenizer.load(path).encode("A") == [36]
    path.write_text(json.dumps(table | {"tokens": table["tokens"][::-1]}))
    with pytest.raises(ValueError, match="table.json"):
        CharacterTokenizer.load(path)
