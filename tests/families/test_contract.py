"""What every family owes its readers."""

import copy
import logging
import pickle
import random

import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

SHORT, LONG = "Hi.", "The quick brown fox, 12345 times over  the dog."


def test_ids_equal_the_reference(family):
    texts = ["", *family.texts(300)]
    expected = [family.called(text) for text in texts]
    assert family.tokenizer(texts)["input_ids"] == expected
    assert [family.tokenizer(text)["input_ids"] for text in texts] == expected
    assert [family.tokenizer.encode(text) for text in texts] == expected
    assert family.tokenizer(texts, add_special_tokens=False)["input_ids"] == list(map(family.ordinary, texts))


def test_a_call_gives_ids_and_a_mask(family):
    ids = family.called(LONG)
    assert dict(family.tokenizer(LONG)) == {"input_ids": ids, "attention_mask": [1] * len(ids)}
    assert dict(family.tokenizer([LONG])) == {"input_ids": [ids], "attention_mask": [[1] * len(ids)]}
    assert family.tokenizer.tokenize(LONG) == family.tokenizer.convert_ids_to_tokens(family.ordinary(LONG))


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("tensors", [None, "np", "pt"])
def test_padding(family, side, tensors):
    tokenizer, short, long = family.tokenizer, family.called(SHORT), family.called(LONG)
    for options, width in [
        ({"padding": True}, len(long)),
        ({"padding": "max_length", "max_length": 70}, 70),
        ({"padding": True, "pad_to_multiple_of": 64}, 64),
    ]:

        def padded(row, value, width=width):
            pads = [value] * (width - len(row))
            return pads + row if side == "left" else row + pads

        out = tokenizer([SHORT, LONG], padding_side=side, return_tensors=tensors, **options)
        assert np.array(out["input_ids"].tolist() if tensors else out["input_ids"]).tolist() == [
            padded(row, tokenizer.pad_token_id) for row in (short, long)
        ]
        assert [list(row) for row in out["attention_mask"]] == [padded([1] * len(row), 0) for row in (short, long)]
        if tensors:
            assert {value.dtype for value in out.values()} == {torch.int64 if tensors == "pt" else np.dtype("int64")}


@pytest.mark.parametrize("side", ["left", "right"])
def test_truncation_keeps_the_frame(family, side):
    tokenizer, inner = family.load(truncation_side=side), family.ordinary(LONG)
    room = 6 - len(family.called(""))
    kept = inner[-room:] if side == "left" else inner[:room]
    assert tokenizer(LONG, truncation=True, max_length=6)["input_ids"] == tokenizer.build_inputs_with_special_tokens(
        kept
    )
    assert tokenizer(LONG)["input_ids"] == family.called(LONG)


def test_ragged_tensors_are_refused(family):
    with pytest.raises(ValueError, match="padding"):
        family.tokenizer([SHORT, LONG], return_tensors="pt")


def test_the_pad_method_and_collators(family):
    rows = [family.tokenizer(text) for text in (SHORT, LONG)]
    expected = family.tokenizer([SHORT, LONG], padding=True)
    assert family.tokenizer.pad(rows, return_tensors="pt")["input_ids"].tolist() == expected["input_ids"]


def test_masks_and_frames_from_ids(family):
    tokenizer, inner, ids = family.tokenizer, family.ordinary(LONG), family.called(LONG)
    before = ids.index(inner[0])
    mask = [1] * before + [0] * len(inner) + [1] * (len(ids) - before - len(inner))
    assert tokenizer(LONG, return_special_tokens_mask=True)["special_tokens_mask"] == mask
    assert tokenizer.get_special_tokens_mask(inner) == mask
    assert tokenizer.get_special_tokens_mask(ids, already_has_special_tokens=True) == mask
    assert tokenizer.build_inputs_with_special_tokens(inner) == ids
    assert tokenizer.create_token_type_ids_from_sequences(inner) == [0] * len(ids)
    assert tokenizer.num_special_tokens_to_add() == sum(mask)


def test_a_typed_control_token(family):
    tokenizer = family.tokenizer
    text = f"a{tokenizer.eos_token}b"
    as_token = [*family.ordinary("a"), tokenizer.eos_token_id, *family.ordinary("b")]
    found = tokenizer(text, add_special_tokens=False)["input_ids"]
    assert found == (family.ordinary(text) if family.name == "character" else as_token)
    assert tokenizer(text, split_special_tokens=True)["input_ids"] == family.called(text)
    assert family.load(split_special_tokens=True)([text])["input_ids"] == [family.called(text)]


def test_every_id_has_its_own_spelling(family):
    tokenizer, ids = family.tokenizer, list(range(len(family.tokenizer)))
    assert tokenizer.convert_tokens_to_ids(tokenizer.convert_ids_to_tokens(ids)) == ids
    assert sorted(tokenizer.get_vocab().values()) == ids


def test_decoding_gives_the_text_back(family):
    tokenizer, texts = family.tokenizer, ["do n't , ok .", *family.texts(200)]
    rows = list(map(family.called, texts))
    assert tokenizer.batch_decode(rows, skip_special_tokens=True) == texts
    for ids in (tuple(rows[0]), np.array(rows[0], np.uint16), torch.tensor(rows[0]), list(torch.tensor(rows[0]))):
        assert tokenizer.decode(ids, skip_special_tokens=True) == texts[0]
    assert tokenizer.batch_decode(torch.tensor([rows[0]] * 2), skip_special_tokens=True) == [texts[0]] * 2
    assert tokenizer.decode(tokenizer.eos_token_id, skip_special_tokens=False) == tokenizer.eos_token
    assert tokenizer.decode([]) == ""


@pytest.mark.parametrize("bad", [-100, True, 1.0, 10**6, 2**70, None])
def test_decoding_names_a_bad_id(family, bad):
    if family.name != "character" and bad in (10**6, 2**70):  # A model may have more rows than there are ids.
        assert family.tokenizer.decode([68, bad]) == family.tokenizer.decode([68]) != ""
        return
    with pytest.raises(ValueError, match=f"{bad} at position 1"):
        family.tokenizer.decode([68, bad])


def test_a_lone_surrogate(family):
    tokenizer = family.tokenizer
    for call in (tokenizer.encode, lambda text: tokenizer(["ok", text], padding=True)["input_ids"][1]):
        if family.name in ("nanochat", "ranks"):
            assert call("abc\ud800d") == family.called("abc\ufffdd")
        else:
            with pytest.raises(ValueError, match="position 3"):
                call("abc\ud800d")


def test_token_bytes_sum_to_the_text(family):
    sizes = family.tokenizer.token_bytes()
    assert len(sizes) == len(family.tokenizer)
    for text in filter(None, family.texts(100)):
        dummy_prefix = family.name == "spiece"
        assert sum(sizes[i] for i in family.called(text)) == len(text.encode()) + dummy_prefix
    assert sizes[family.tokenizer.eos_token_id] == 0


@pytest.mark.parametrize("threads", [0, 1, 3])
def test_arrays_are_ordinary_ids(family, threads):
    texts = ["", family.tokenizer.eos_token, *family.texts(50)]
    ids, offsets = family.tokenizer.encode_arrays(texts, num_threads=threads)
    assert [row.tolist() for row in np.split(ids, offsets[1:-1])] == list(map(family.ordinary, texts))
    assert [array.tolist() for array in family.tokenizer.encode_arrays([])] == [[], [0]]


def test_offsets_cover_the_text(family):
    text = family.accepted("Hello, wörld 中 12")
    if not (family.has_package or family.tokenizer.is_fast):
        with pytest.raises(NotImplementedError, match="need the tokenbundle package"):
            family.tokenizer(text, return_offsets_mapping=True)
        return
    out = family.tokenizer(text, add_special_tokens=False, return_offsets_mapping=True)
    assert out["input_ids"] == family.ordinary(text)
    for i, (start, end) in zip(out["input_ids"], out["offset_mapping"], strict=True):
        assert family.tokenizer.decode([i]).strip(" \ufffd") in text[start:end]
    assert {at for span in out["offset_mapping"] for at in range(*span)} == set(range(len(text)))
    assert len(family.tokenizer(text).word_ids()) == len(family.called(text))


def test_added_tokens_survive_a_save(family, tmp_path):
    tokenizer = family.load()
    size = len(tokenizer)
    assert tokenizer.add_tokens(["zqz"]) == 1
    assert tokenizer.add_special_tokens({"additional_special_tokens": ["<new>"]}) == 1
    tokenizer(LONG, truncation=True, max_length=4)
    tokenizer.save_pretrained(tmp_path / "saved")
    for each in (tokenizer, AutoTokenizer.from_pretrained(tmp_path / "saved", trust_remote_code=True)):
        assert len(each) == size + 2
        assert each.encode("azqz<new>", add_special_tokens=False) == [*family.ordinary("a"), size, size + 1]
        assert each.decode([size, size + 1], skip_special_tokens=True) == "zqz"
        assert each(LONG)["input_ids"] == family.called(LONG)


def test_pickling_and_copying(family):
    before = pickle.dumps(tokenizer := family.load())
    batch = tokenizer([SHORT, LONG], padding=True)
    assert pickle.dumps(tokenizer) == before
    for twin in (pickle.loads(before), copy.deepcopy(tokenizer)):
        assert twin(LONG)["input_ids"] == family.called(LONG)
        twin.add_tokens(["quick"])
    assert tokenizer(LONG)["input_ids"] == family.called(LONG)
    assert pickle.loads(pickle.dumps(batch))["input_ids"] == copy.deepcopy(batch)["input_ids"] == batch["input_ids"]


@pytest.mark.parametrize("skip", [False, True])
def test_streaming_equals_a_whole_decode(family, skip):
    tokenizer, rng = family.tokenizer, random.Random(0)
    if not family.has_package and family.name != "dendro":
        with pytest.raises(NotImplementedError, match="needs the tokenbundle package"):
            tokenizer.stream_decoder()
        return
    stream = tokenizer.stream_decoder(skip_special_tokens=skip)
    rows = [family.called(text) for text in family.texts(40)]
    rows += [rng.choices(range(len(tokenizer)), k=12) for _ in range(100)]
    for ids in rows:
        assert "".join(map(stream.step, ids)) + stream.flush() == tokenizer.decode(ids, skip_special_tokens=skip), ids


def test_a_plain_batch_has_its_masks_however_it_is_read(local_family):
    texts = local_family.texts(5)
    rows = [local_family.called(text) for text in texts]
    right = {"input_ids": rows, "attention_mask": [[1] * len(row) for row in rows]}
    for use in (dict, copy.copy, copy.deepcopy, lambda out: pickle.loads(pickle.dumps(out)), lambda out: out.copy()):
        out = local_family.tokenizer(texts)
        assert out.input_ids == out["input_ids"] == rows
        assert dict(use(out)) == dict(out) == right
    out = local_family.tokenizer(texts)
    del out["attention_mask"]
    assert list(out) == ["input_ids"]


def test_loading_warns_of_nothing(local_family, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    local_family.load()
    assert [record.getMessage() for record in caplog.records if record.levelno >= logging.WARNING] == []
