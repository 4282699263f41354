import json
import random
import shutil

import pytest
from references import curriculum_encoder, generated_texts, reference_encoder
from vocabularies import write_curriculum

from tokenbundle.remote.tokenization_curriculum import CurriculumTokenizer

load = CurriculumTokenizer.from_pretrained


def test_merges_apply_in_file_order_once_each(tmp_path, engine):
    # "abc" is a token, but "bc" forms first; and "xyz" is listed before the "xy" that it needs.
    pairs = [(b"b", b"c"), (b"a", b"b"), (b"ab", b"c"), (b"xy", b"z"), (b"x", b"y"), (b"a", b"a")]
    tokenizer = load(write_curriculum(tmp_path, pairs))
    assert tokenizer.engine == engine
    assert [tokenizer.tokenize(text) for text in ("abc", "xyz", "aaa")] == [["a", "bc"], ["xy", "z"], ["aa", "a"]]


@pytest.mark.parametrize("seed", range(10))
def test_merges_in_any_order_with_repeats(tmp_path, engine, seed):
    rng, tokens, pairs = random.Random(seed), [b"a", b"b", b" "], []
    for _ in range(25):
        pairs.append((rng.choice(tokens), rng.choice(tokens[:6])))
        tokens.append(b"".join(pairs[-1]))
    pairs += rng.sample(pairs, 5)
    if seed % 2:
        rng.shuffle(pairs)
    tokenizer, expect = load(write_curriculum(tmp_path, pairs)), curriculum_encoder(tmp_path)
    for _ in range(60):
        text = b"".join(rng.choices(tokens if seed % 3 else [t.strip() for t in tokens], k=rng.randint(1, 90))).decode()
        assert tokenizer.encode(text, add_special_tokens=False) == expect(text), text


def test_a_run_is_cut_at_256_bytes_between_characters(tmp_path, engine):
    tokenizer = load(write_curriculum(tmp_path, [(b"a", b"b"), (b"a", b"\xc3")]))
    assert tokenizer.tokenize("  " + "x" * 254 + "ab")[-1] == "ab"
    assert tokenizer.tokenize("  " + "x" * 255 + "ab")[-2:] == ["a", "b"]
    assert tokenizer.tokenize("x" * 254 + "aé")[-3:] == ["a", "<0xC3>", "<0xA9>"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["curriculum", "gpt2"])
@pytest.mark.parametrize("capacity", [0, 2, 5, 1 << 20])
def test_the_cache_never_changes_ids(sources, engine, name, capacity):
    tokenizer, expect = load(sources[name]), reference_encoder(name, sources[name])
    texts = list(generated_texts(300, ["the", " value"], longest=30)) * 2
    tokenizer.set_cache_capacity(capacity)
    for threads in (1, 4):
        assert tokenizer.encode_batch(texts, False, threads) == {"input_ids": list(map(expect, texts))}
    info = tokenizer.cache_info()
    assert info["entries"] <= info["capacity"] == capacity and info["payload_bytes"] <= info["max_payload_bytes"]
    has_cache = (name, engine) != ("gpt2", "portable")  # There the `tokenizers` library does all the work.
    assert (info["misses"] > 0) == has_cache and (info["hits"] > 0) == (info["entries"] > 0) == (
        has_cache and capacity > 0
    )
    tokenizer.clear_cache()
    assert [tokenizer.cache_info()[key] for key in ("entries", "hits", "misses", "capacity")] == [0, 0, 0, capacity]


def test_control_tokens_the_earliest_then_the_longest(tmp_path, engine):
    names = ["<|endoftext|>", "<|pad|>", "<|user|>", "<a", "<ab", "b>"]
    ids = {"<a": 260, "<ab": 261, "b>": 262}
    tokenizer = load(write_curriculum(tmp_path, [(b"x", b"y")], special_tokens=names, reserved_token_ids=ids))
    assert tokenizer.encode("<ab><a b>", add_special_tokens=False) == [261, 62, 260, 32, 262]
    assert tokenizer.special_tokens == names


def test_a_retired_id_decodes_as_its_token_and_is_never_produced(tmp_path, engine):
    tokenizer = load(write_curriculum(tmp_path, [], compatibility_reserved_ids={"<|user|>": 259}, vocab_size=260))
    assert tokenizer.encode("<|user|>") == [258, 256]
    assert (tokenizer.decode([259, 97], False), tokenizer.decode([259, 97])) == ("<|user|>a", "a")


def test_lists_and_look_ups(tmp_path, engine):
    tokenizer = load(write_curriculum(tmp_path, [(b"\n", b"<")]))
    assert tokenizer.encode(["a", "\n<"]) == {"input_ids": [[97, 256], [259, 256]]}
    assert tokenizer.decode([[97, 256], [259]]) == ["a", "\n<"]
    assert tokenizer.decode_single([97, 256], False) == "a<|endoftext|>"
    assert tokenizer.convert_tokens_to_ids(["\n<", "<0x0A><0x3C>", "unknown"]) == [259, 259, 256]
    bare = load(tmp_path, eos_token=None, pad_token=None)
    assert (bare.encode("a"), bare.convert_tokens_to_ids("unknown")) == ([97], 0)


def test_saving_keeps_the_files_and_the_config_after_the_source_is_gone(tmp_path):
    folder = write_curriculum(tmp_path / "source", [(b"a", b"b")], stages={"English": [259, 260]})
    files, tokenizer = {name: (folder / name).read_bytes() for name in ("vocab.json", "merges.txt")}, load(folder)
    tokenizer.save_pretrained(folder)
    shutil.rmtree(folder)
    tokenizer.save_pretrained(saved := tmp_path / "saved")
    assert {name: (saved / name).read_bytes() for name in files} == files
    assert json.loads((saved / "tokenizer_config.json").read_bytes())["stages"] == {"English": [259, 260]}
    assert load(saved).encode("ab") == [259, 256]


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"special_tokens": ["<|endoftext|>", "<|pad|>", "<|pad|>"]}, "duplicate"),
        ({"special_token_ids": {"<|new|>": 260}}, "undeclared"),
        ({"special_token_ids": {"<|pad|>": 97}}, "<|pad|>"),
        ({"compatibility_reserved_ids": {"<|pad|>": 259}}, "belongs to 'ab'"),
        ({"compatibility_reserved_ids": {"<|pad|>": 260, "<|user|>": 260}}, "duplicate"),
        ({"compatibility_reserved_ids": {"<|pad|>": 261}}, "gap at id 260"),
        ({"compatibility_reserved_ids": {"<|pad|>": 10**12}}, "gap at id 260"),
        ({"vocab_size": 5}, "vocab_size"),
        ({"eos_token": "</s>"}, "eos_token"),
    ],
)
def test_a_config_that_contradicts_the_files_is_refused(tmp_path, config, cause):
    with pytest.raises(ValueError) as error:
        load(write_curriculum(tmp_path, [(b"a", b"b")], **config))
    assert cause in str(error.value)


def without_header(data):
    return b"".join(line for line in data.splitlines(True) if not line.startswith((b"#version", b"# merge_count")))


@pytest.mark.parametrize("name", ["curriculum", "gpt2"])
@pytest.mark.parametrize(
    "change",
    [
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\n" + data.replace(b"\n", b"\n\n"),
        lambda data: data.strip(),
        lambda data: data.replace(b"\n", b" \t\n"),
        without_header,
    ],
)
def test_files_as_people_save_them(sources, tmp_path, engine, name, change):
    for path in sources[name].iterdir():
        (tmp_path / path.name).write_bytes(change(path.read_bytes()))
    tokenizer, expect = load(tmp_path), reference_encoder(name, sources[name])
    for text in generated_texts(50, [" ##", " the value"]):
        assert tokenizer.encode(text, add_special_tokens=False) == expect(text)


@pytest.mark.parametrize("name", ["curriculum", "gpt2"])
@pytest.mark.parametrize("header", [True, False])
def test_merges_cut_off_anywhere_are_refused(sources, tmp_path, engine, name, header):
    path = shutil.copytree(sources[name], tmp_path / name) / "merges.txt"
    data = path.read_bytes() if header else without_header(path.read_bytes())
    for size in [0, *range(len(data) - 20, len(data) - 1)]:
        path.write_bytes(data[:size])
        with pytest.raises(ValueError, match=r"merges.txt line \d+"):
            load(path.parent)


@pytest.mark.parametrize(
    ("name", "old", "new", "message"),
    [
        ("merges.txt", "97 98 259", "98 97 259", "merges.txt line 3: token 259 is not"),
        ("merges.txt", "97 98 259", "97 256 259", "merges.txt line 3: id 256 is a control token"),
        ("merges.txt", "-v1", "-v2", "merges.txt line 1: .* newer"),
        ("vocab.json", '"ab": 259', '"ab": 98', "vocab.json line 258: 'ab' has the id 98"),
        ("vocab.json", '"ab": 259', '"ab": 99999999999', "vocab.json line 258: .* limit"),
        ("vocab.json", '"ab": 259', '"ab" 259', "vocab.json line 258: not valid JSON"),
    ],
)
def test_errors_name_the_file_and_line(tmp_path, name, old, new, message):
    path = write_curriculum(tmp_path, [(b"a", b"b")]) / name
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(ValueError, match=message):
        load(tmp_path)


def test_of_a_repeated_gpt2_merge_the_last_counts(sources, tmp_path, engine):
    path = shutil.copytree(sources["gpt2"], tmp_path / "gpt2") / "merges.txt"
    lines = path.read_bytes().splitlines(True)
    path.write_bytes(b"".join(lines + lines[1:40]))
    texts = list(generated_texts(100, [" the", "in", "ter", "on", " re"]))
    expected = list(map(reference_encoder("gpt2", path.parent), texts))
    assert expected != list(map(reference_encoder("gpt2", sources["gpt2"]), texts))
    assert load(path.parent).encode_batch(texts, False)["input_ids"] == expected


@pytest.mark.parametrize(
    ("line", "cause"),
    [("a b c", "not two tokens"), ("a 中", "'中' is"), ("q q", "'qq' is"), ("a <|endoftext|>", "control token")],
)
def test_a_wrong_gpt2_merge_is_refused_with_its_line(sources, tmp_path, engine, line, cause):
    path = shutil.copytree(sources["gpt2"], tmp_path / "gpt2") / "merges.txt"
    path.write_bytes(path.read_bytes().replace(b"\n", f"\n\n{line}\n".encode(), 1))
    with pytest.raises(ValueError, match=f"merges.txt line 3: .*{cause}"):
        load(path.parent)


@pytest.mark.parametrize("spelling", ["a b", "x中y", "\0", "\ud800"])
def test_a_gpt2_token_outside_the_alphabet_is_named(sources, tmp_path, spelling):
    path = shutil.copytree(sources["gpt2"], tmp_path / "gpt2") / "vocab.json"
    vocab = json.loads(path.read_bytes())
    path.write_text(json.dumps(vocab | {spelling: len(vocab)}, indent=0))
    with pytest.raises(ValueError) as error:
        load(path.parent)
    assert f"vocab.json line {len(vocab) + 2}: {spelling!r} spells no bytes" in str(error.value)
