import functools
import random
import unicodedata

import pytest
import tokenizers
from references import curriculum_pieces, generated_texts, in_file_order
from vocabularies import BYTES, DOCUMENTS, GPT2_PATTERN, NANOCHAT_PATTERN, encoding_of, trained_ranks

from tokenbundle import _engine

pytestmark = pytest.mark.one_line
PATTERNS = {"nanochat": NANOCHAT_PATTERN, "gpt2": GPT2_PATTERN}


def by_rank(ranks, pattern="nanochat"):
    """The engine's encoder, and tiktoken's."""
    tokens = [None] * (max(ranks.values()) + 1)
    for token, rank in ranks.items():
        tokens[rank] = token
    reference = encoding_of(ranks, pattern=PATTERNS[pattern], controls={})
    return _engine.Encoder(tokens, [], "ranks", pattern), reference.encode_ordinary


def random_merges(rng, alphabet, count):
    """Tokens, and merges among them that cut characters apart and build some tokens twice."""
    tokens, merges, pool = list(BYTES), [], sorted(set(alphabet.encode()))
    while len(merges) < count:
        left, right = rng.choices(pool, k=2)
        token = tokens[left] + tokens[right]
        if len(token) < 12 and token.decode("utf-8", "ignore").encode() in token:
            if token not in tokens:
                pool.append(len(tokens))
                tokens.append(token)
            merges.append((left, right, tokens.index(token)))
    return tokens, merges


def random_words(rng, alphabet):
    return ["".join(rng.choices(alphabet, k=size)) for size in (*range(1, 40), 63, 64, 100, 300)]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_generated_text_at_every_alignment(instruction_set, pattern):
    ranks = trained_ranks(PATTERNS[pattern])
    encoder, right = by_rank(ranks, pattern)
    for shift, text in enumerate(generated_texts(2000, [t.decode("utf-8", "ignore") for t in ranks], longest=50)):
        text = "." * (shift % 67) + text
        assert encoder.encode(text) == right(text), ascii(text)


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("widest", ["~", "é", "中", "🦉"])
def test_a_text_of_many_windows_in_each_of_pythons_widths(instruction_set, pattern, widest):
    encoder, right = by_rank(trained_ranks(PATTERNS[pattern]), pattern)
    limit = {"~": 0x80, "é": 0x100, "中": 0x10000, "🦉": 0x110000}[widest]
    text = widest + "".join(char for text in generated_texts(15_000) for char in text if ord(char) < limit)
    assert encoder.encode(text) == right(text)


@pytest.mark.parametrize("alphabet", ["ab", "aя中"])
@pytest.mark.parametrize("seed", range(8))
def test_random_ranks(instruction_set, alphabet, seed):
    """Shuffled ranks leave tokens that merging never reaches, which only a whole piece becomes."""
    rng = random.Random(seed)
    tokens = random_merges(rng, alphabet, 60)[0]
    if seed % 2:
        tokens[256:] = rng.sample(tokens[256:], len(tokens) - 256)
    encoder, right = by_rank({token: rank for rank, token in enumerate(tokens)})
    for text in [*random_words(rng, alphabet), *(token.decode("utf-8", "ignore") for token in tokens[256:])] * 2:
        assert encoder.encode(text) == right(text), text


@pytest.mark.parametrize("alphabet", ["ab", "aя中"])
@pytest.mark.parametrize("seed", range(8))
def test_random_merges_in_file_order_and_lowest_first(instruction_set, alphabet, seed):
    rng = random.Random(seed)
    tokens, merges = random_merges(rng, alphabet, 60)
    if seed % 2:
        rng.shuffle(merges)
    distinct = list(dict.fromkeys(merges))
    names = [token.decode("latin-1") for token in tokens]
    model = tokenizers.models.BPE({n: i for i, n in enumerate(names)}, [(names[a], names[b]) for a, b, _ in distinct])
    in_order = _engine.Encoder(tokens, merges, "order", "curriculum")
    lowest_first = _engine.Encoder(tokens, distinct, "lowest", "gpt2")
    for text in random_words(rng, alphabet):
        assert in_order.encode(text) == [i for p in curriculum_pieces(text) for i in in_file_order(merges, p.encode())]
        assert lowest_first.encode(text) == [token.id for token in model.tokenize(text.encode().decode("latin-1"))]


@pytest.mark.parametrize("alphabet", ["a", " ", "1", "\0", "中", "🦉", "eth", "-=", "abcdefghijklmnopqrstuvwxyz"])
def test_long_pieces(instruction_set, alphabet):
    encoder, right = by_rank(trained_ranks())
    for size in (15, 16, 17, 31, 32, 33, 62, 63, 64, 255, 256, 257, 9000):
        text = "".join(random.Random(size).choices(alphabet, k=size))
        assert encoder.encode(text) == encoder.encode(text) == right(text), size


def test_ids_that_need_more_than_16_bits(instruction_set):
    encoder, right = by_rank({token: rank * 150 for token, rank in trained_ranks().items()})
    assert encoder.encode(DOCUMENTS[0]) == encoder.encode(DOCUMENTS[0]) == right(DOCUMENTS[0])
    assert max(right(DOCUMENTS[0])) > 0xFFFF


def test_a_token_with_bytes_that_no_text_has_is_never_produced(instruction_set):
    encoder, right = by_rank(BYTES | {b"a\xff": 256, b"b\xff": 257, b"b\xff\xff": 258})
    assert encoder.encode("a\nb") == right("a\nb") == [97, 10, 98]


@functools.cache
def unique_words():
    rng = random.Random(0)
    return " ".join("".join(rng.choices("etaoinshr", k=rng.choice((4, 9, 16, 40)))) for _ in range(12_000))


@pytest.mark.parametrize("capacity", [0, 1, 4, 100, 5000, None])
def test_a_cache_that_fills_up_stays_bounded_and_right(instruction_set, capacity):
    encoder, right = by_rank(trained_ranks())
    encoder.reset_cache(capacity)
    assert encoder.encode(unique_words()) == encoder.encode(unique_words()) == right(unique_words())
    info = encoder.cache_info()
    assert info["entries"] <= info["capacity"] and info["payload_bytes"] <= info["max_payload_bytes"]


@pytest.mark.parametrize(
    ("tokens", "merges", "rule", "cause"),
    [
        (list(BYTES)[1:], [], "ranks", "a byte has no token"),
        ([*BYTES, b"ab", b"ab"], [], "ranks", "same bytes"),
        ([*BYTES, b"ab"], [(97, 99, 256)], "order", "does not join"),
        ([*BYTES, b"ab"], [(97, 98, 999)], "lowest", "does not join"),
        (list(BYTES), [], "other", "unknown name"),
    ],
)
def test_a_vocabulary_that_does_not_fit_together_is_refused(tokens, merges, rule, cause):
    with pytest.raises(ValueError, match=cause):
        _engine.Encoder(tokens, merges, rule, "gpt2")


@pytest.mark.parametrize("text", ["\ud800", "я" * 70 + "\udfff" + "я" * 70, "🦉" * 20 + "\udc00"])
def test_a_surrogate_is_refused(instruction_set, text):
    with pytest.raises(UnicodeError):
        by_rank(BYTES)[0].encode(text)


def test_decoding(instruction_set):
    ranks = trained_ranks() | {b"long" * 9: 900}
    decoder, right = _engine.Decoder([*sorted(ranks, key=ranks.get), None]), encoding_of(ranks).decode
    rng = random.Random(0)
    for size in (*range(200), 5000):
        ids = rng.choices([*range(rng.choice((128, 901))), 900], k=size)
        assert decoder.decode(ids) == right(ids)
    for wrong in (901, 902, -1, -100, 1 << 30, 1 << 70, True, 1.0, None):
        assert decoder.decode([97, wrong]) is None


@pytest.mark.parametrize("start", ["", "<", "<|", "中|", "ļ|", "🦉|"])
def test_texts_that_may_hold_a_marker_are_found(instruction_set, start):
    texts = [fill * size + tail for fill in "<é中🦉" for size in range(70) for tail in ("", "|", "<|x")]
    assert _engine.Encoder.containing([*texts, 7], start) == [i for i, text in enumerate(texts) if start in text]


@pytest.mark.parametrize("heads", [["<|a"], ["<a", "</", "｜D"], list("abcdef🦉"), ["ļ|"]])
def test_the_sieve_passes_just_the_texts_with_a_head(instruction_set, heads):
    tails = ("", "<", "<|a", "</", "｜D.", "f", "🦉", "<|")
    texts = [fill * size + tail + fill * 70 * (size % 2) for fill in "<é中" for size in range(60, 70) for tail in tails]
    assert _engine.Sieve(heads)([*texts, 7]) == [i for i, text in enumerate(texts) if any(h in text for h in heads)]


def test_a_token_that_no_merge_reaches_is_only_ever_a_whole_piece(instruction_set):
    encoder, right = by_rank(
        BYTES | {"中".encode()[:2]: 256, "中".encode(): 257, "中界".encode(): 258, "界".encode(): 259}
    )
    for text in ["中界", "界", "中界中界 中界\n界\n中界", "中界中", "中中界", "界界", "a界"] * 2:
        assert encoder.encode(text) == right(text), text


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_the_librarys_rule_drops_missing_bytes_and_may_take_whole_pieces(instruction_set, whole, seed):
    rng = random.Random(seed)
    tokens, merges = random_merges(rng, "aя中", 60)
    merges = rng.sample(list(dict.fromkeys(merges)), 40)
    tokens[ord("z")] = tokens["é".encode()[0]] = None
    vocab = {token.decode("latin-1"): i for i, token in enumerate(tokens) if token}
    pairs = [(tokens[a].decode("latin-1"), tokens[b].decode("latin-1")) for a, b, _ in merges]
    model = tokenizers.models.BPE(vocab, pairs, ignore_merges=whole)
    encoder = _engine.Encoder(tokens, merges, "library, whole" if whole else "library", "gpt2")
    for text in ["z", *random_words(rng, "aя中zé"), *(token.decode("utf-8", "ignore") for token in tokens[256:])] * 2:
        assert encoder.encode(text) == [token.id for token in model.tokenize(text.encode().decode("latin-1"))], text


def test_only_the_unsettled_spans_of_a_text_change_under_nfc(instruction_set):
    def check(text, normalize):
        parts, done = [], 0
        for start, end in _engine.unsettled_spans(text):
            parts += [text[done:start], normalize(text[start:end])]
            done = end
        assert "".join(parts) + text[done:] == normalize(text), ascii(text)

    chars = [chr(point) for point in range(0x30000) if not 0xD800 <= point < 0xE000]
    changing = [c for c in chars if unicodedata.combining(c) or unicodedata.normalize("NFD", c) != c]
    nfc = functools.partial(unicodedata.normalize, "NFC")
    for char in changing[::3]:
        check(f"{char} {unicodedata.normalize('NFD', char)}", nfc)
    for text in generated_texts(300, [*changing[::50], "x" * 300, "\u0323", "\u1100", "\u1161", "\u11a8"]):
        check(text, nfc)
        check(text, tokenizers.normalizers.NFC().normalize_str)
    assert _engine.unsettled_spans("café Привет 你好 안녕 🦉" * 9) == []
