import base64
import json
import os
import pickle
import random
import shutil

import pytest
import tiktoken
import tokenizers
from first_reader import reading
from references import generated_texts
from transformers import AutoConfig, AutoTokenizer
from vocabularies import BYTES, CONTROLS, NANOCHAT_PATTERN, encoding_of, trained_ranks, write_pickle

import tokenbundle
from tokenbundle.formats.rank_conversion import tokenizer_json_of
from tokenbundle.formats.ranks import RankVocabulary
from tokenbundle.tokenizers import SPECIAL_TOKENS, NanoChatTokenizer

CL100K_PATTERN = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}++|\p{N}{1,3}+"
    r"| ?[^\s\p{L}\p{N}]++[\r\n]*+|\s++$|\s*[\r\n]|\s+(?!\S)|\s"
)


def pickled_state(**changes):
    """A pickled Encoding that tiktoken itself would refuse to make."""
    state = {"name": "x", "pat_str": NANOCHAT_PATTERN, "mergeable_ranks": BYTES, "special_tokens": {}, **changes}
    return b"\x80\x02ctiktoken.core\nEncoding\n)\x81" + pickle.dumps(state, 2)[2:-1] + b"b."


@pytest.mark.parametrize("protocol", range(2, 6))
def test_a_pickle_of_any_protocol_loads(tmp_path, protocol):
    encoding = encoding_of(trained_ranks())
    path = write_pickle(tmp_path / "tokenizer", encoding, protocol)
    for tokenizer in (NanoChatTokenizer(tokenizer_file=path), NanoChatTokenizer.from_pretrained(tmp_path)):
        assert tokenizer.encode_ordinary("Hello <|bos|> 12345") == encoding.encode_ordinary("Hello <|bos|> 12345")


def test_control_tokens_and_their_roles(bundles):
    tokenizer = NanoChatTokenizer.from_pretrained(bundles["nanochat"])
    assert SPECIAL_TOKENS == CONTROLS
    assert tokenizer.convert_tokens_to_ids(CONTROLS) == list(range(900, 909))
    assert {tokenizer.bos_token, tokenizer.eos_token, tokenizer.unk_token, tokenizer.pad_token} == {"<|bos|>"}
    assert tokenizer.decode([*range(900, 909), 97], skip_special_tokens=True) == "a"
    changed = NanoChatTokenizer.from_pretrained(bundles["nanochat"], eos_token=CONTROLS[4], add_bos_token=False)
    assert (changed.eos_token_id, changed("a")["input_ids"]) == (904, [97])


def test_a_text_pair_is_refused(bundles):
    tokenizer = NanoChatTokenizer.from_pretrained(bundles["nanochat"])
    for call in (tokenizer, tokenizer.encode, lambda a, b: tokenizer([(a, b)])):
        with pytest.raises(ValueError, match="pair"):
            call("a", "b")


def test_the_config_is_found_through_auto_map(bundles):
    config = AutoConfig.from_pretrained(bundles["nanochat"], trust_remote_code=True)
    assert (type(config).__name__, config.vocab_size, config.bos_token_id) == ("NanoChatGPTConfig", 909, 900)


def test_control_ids_with_gaps_are_kept(tmp_path, engine):
    encoding = encoding_of(BYTES | {b"ab": 256}, controls={"<|bos|>": 300, "<|other|>": 260})
    tokenbundle.pack(write_pickle(tmp_path, encoding), tmp_path / "bundle")
    for trust in (True, False):
        tokenizer = AutoTokenizer.from_pretrained(tmp_path / "bundle", trust_remote_code=trust)
        assert tokenizer("ab<|other|>")["input_ids"] == [300, 256, 260]


def test_another_pattern_is_exact_everywhere(tmp_path, engine):
    encoding = encoding_of(BYTES | {b"34": 256, b" \n": 257, b"  ": 258}, pattern=CL100K_PATTERN)
    tokenbundle.pack(write_pickle(tmp_path, encoding), tmp_path / "bundle")
    tokenizer = NanoChatTokenizer.from_pretrained(tmp_path / "bundle")
    stock = tokenizers.Tokenizer.from_file(str(tmp_path / "bundle/tokenizer.json"))
    assert (tokenizer.engine, tokenizer.encode_ordinary("1234")) == (engine, [49, 50, 51, 52])
    for text in ["1234", *generated_texts(1000, ["34", "1"])]:
        assert tokenizer.encode_ordinary(text) == stock.encode(text).ids[1:] == encoding.encode_ordinary(text), text


def test_a_pattern_that_tokenizers_may_misread_gets_no_stock_file(tmp_path):
    encoding = encoding_of(BYTES | {b"ab": 256}, pattern=r"(?i)\bab|[\s\S]")
    report = tokenbundle.pack(write_pickle(tmp_path, encoding), tmp_path / "bundle")
    assert "tokenizer.json" not in report.files and "tokenizer.json is left out" in " ".join(report.notes)
    with reading():
        hidden = AutoTokenizer.from_pretrained(tmp_path / "bundle", trust_remote_code=True)
    for tokenizer in (hidden, tokenbundle.load(tmp_path / "bundle")):
        assert tokenizer.encode_ordinary("ab cab") == [256, 32, 99, 97, 98]
        assert tokenizer.render_conversation([{"role": "user", "content": "ab"}])[0] == [257, 258, 256, 259]


@pytest.mark.parametrize("protocol", [2, 4])
def test_a_repo_with_only_a_pickle_loads_without_the_package(bundles, tmp_path, protocol):
    ignored = shutil.ignore_patterns("tokenizer.json", "tokenizer")
    folder, encoding = (
        shutil.copytree(bundles["nanochat"], tmp_path / "pickled", ignore=ignored),
        encoding_of(trained_ranks()),
    )
    path = write_pickle(folder / "tokenizer", encoding, protocol)
    with reading():
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
        assert tokenizer("Hello 12345")["input_ids"] == [900, *encoding.encode_ordinary("Hello 12345")]
        path.write_bytes(pickle.dumps(os.getcwd, protocol))
        with pytest.raises(ValueError, match="the pickle names .*getcwd, which was not run"):
            AutoTokenizer.from_pretrained(folder, trust_remote_code=True)


def test_a_forced_engine_that_is_missing_is_an_error(bundles, monkeypatch):
    monkeypatch.setattr("tokenbundle.engine.vocabularies.native", None)
    for value in ("native", "fast"):
        monkeypatch.setenv("TOKENBUNDLE_ENGINE", value)
        with pytest.raises(ValueError, match="TOKENBUNDLE_ENGINE"):
            NanoChatTokenizer.from_pretrained(bundles["nanochat"])("a")


BAD_PICKLES = {
    "empty": b"",
    "cut off": pickled_state()[:900],
    "Git LFS pointer": b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 846092\n",
    "holds no tiktoken.Encoding": pickle.dumps({"a": 1}),
    "only the name": b"\x80\x02ctiktoken.core\nEncoding\n)\x81X\x04\x00\x00\x00gpt2b.",
    "byte 0xff is missing": pickled_state(mergeable_ranks=dict(list(BYTES.items())[:-1])),
    "rank 7 is repeated": pickled_state(mergeable_ranks=BYTES | {b"ab": 7}),
    "control id 7 collides": pickled_state(special_tokens={"<|bos|>": 7}),
    "below the limit": pickled_state(special_tokens={"<|bos|>": 10**12}),
    "text would be dropped": pickled_state(pat_str=r"\p{L}+"),
    "check the pattern": pickled_state(pat_str="("),
    "memo index": b"\x80\x04]r\xff\xff\xff\x7f.",
    "not a pickled tokenizer": b"\x80\x04\x8e" + (1 << 40).to_bytes(8, "little"),
}


@pytest.mark.parametrize("cause", BAD_PICKLES)
def test_a_bad_pickle_is_refused_in_one_line(tmp_path, cause):
    (path := tmp_path / "tokenizer.pkl").write_bytes(BAD_PICKLES[cause])
    with pytest.raises(ValueError, match=f"^{path}: [^\n]*{cause}[^\n]*$"):
        NanoChatTokenizer(path)


@pytest.mark.parametrize("protocol", [0, 2, 5])
def test_nothing_in_a_pickle_runs(tmp_path, protocol):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for content in (Trap(), [encoding_of(BYTES), Trap()]):
        (path := tmp_path / "tokenizer.pkl").write_bytes(pickle.dumps(content, protocol))
        with pytest.raises(ValueError, match="tokenizer.pkl: the pickle names"):
            NanoChatTokenizer(path)
    assert not (tmp_path / "ran").exists()


def test_a_file_over_the_limit_is_refused(tmp_path):
    with (path := tmp_path / "tokenizer.pkl").open("wb") as file:
        file.truncate(1 << 32)
    with pytest.raises(ValueError, match="over the limit of 64 MB"):
        NanoChatTokenizer(path)


def test_the_rank_file_is_a_standard_one(bundles):
    lines = (bundles["nanochat"] / "tokenizer/ranks.tiktoken").read_bytes().splitlines()
    state = json.loads((bundles["nanochat"] / "tokenizer/encoding.json").read_bytes())
    ranks = {base64.b64decode(token): int(rank) for token, rank in map(bytes.split, lines)}
    encoding = tiktoken.Encoding(
        "x", pat_str=state["pattern"], mergeable_ranks=ranks, special_tokens=state["control_ids"]
    )
    assert (ranks, encoding.n_vocab) == (trained_ranks(), 909)


@pytest.mark.parametrize(
    ("name", "change", "error"),
    [
        ("ranks.tiktoken", lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n\r\n").strip(), None),
        ("encoding.json", lambda data: b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n"), None),
        ("ranks.tiktoken", lambda data: data[: data.index(b" 500\n") + 5], "cut off"),
        ("ranks.tiktoken", lambda data: data.replace(b" 9\n", b" nine\n"), "line 10"),
        ("ranks.tiktoken", lambda data: data + b"AA== 950\n", "line 901: token .* appears twice"),
        ("encoding.json", lambda data: data.replace(b'version": 1', b'version": 2'), "newer"),
    ],
)
def test_rank_files_as_people_save_them(bundles, tmp_path, name, change, error):
    path = shutil.copytree(bundles["nanochat"], tmp_path / "bundle") / "tokenizer" / name
    path.write_bytes(change(path.read_bytes()))
    if error:
        with pytest.raises(tokenbundle.BundleError, match=f"{name}.*{error}"):
            tokenbundle.load(tmp_path / "bundle")
    else:
        assert tokenbundle.load(tmp_path / "bundle").table.decoded(True)[:900] == list(trained_ranks())


def test_restating_a_long_token_as_merges_is_nearly_linear():
    class Rank(int):
        comparisons = 0

        def __lt__(self, other):
            Rank.comparisons += 1
            return int(self) < int(other)

        def __eq__(self, other):
            Rank.comparisons += 1
            return int(self) == int(other)

        __hash__ = int.__hash__

    def comparisons(doublings):
        runs = {b"a" * 2**n: 255 + n for n in range(1, doublings + 1)}
        Rank.comparisons = 0
        ranks = {token: Rank(rank) for token, rank in (BYTES | runs).items()}
        model = json.loads(tokenizer_json_of(RankVocabulary(ranks, NANOCHAT_PATTERN, {})))["model"]
        assert model["merges"] == [["a" * 2**n, "a" * 2**n] for n in range(doublings)]
        return Rank.comparisons

    assert comparisons(11) < 16 * comparisons(8)  # for eight times the length


def test_stock_merges_give_tiktokens_ids_whatever_the_ranks(tmp_path):
    rng = random.Random(0)
    tokens = list(dict.fromkeys(bytes(rng.choices(b"ab", k=rng.randint(2, 9))) for _ in range(200)))
    encoding = encoding_of(BYTES | {token: 256 + i for i, token in enumerate(tokens)})
    stock = NanoChatTokenizer(write_pickle(tmp_path, encoding)).backend_tokenizer
    for text in ("".join(rng.choices("ab", k=rng.randint(1, 30))) for _ in range(1000)):
        assert stock.encode(text, add_special_tokens=False).ids == encoding.encode_ordinary(text), text
