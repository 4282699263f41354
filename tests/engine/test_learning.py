import functools
import json
import random
import struct
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import pytest
import tokenizers
from references import curriculum_pieces
from rustbpe_reference import odd_texts, plain_parts, rustbpe_tokens
from vocabularies import BYTES, DOCUMENTS, GPT2_PATTERN, encoding_of, trained_ranks

from tokenbundle import _engine
from tokenbundle.engine.learning import CountedPieces, Learner, Splitting, continue_merges, in_parts, splitter_of
from tokenbundle.formats.basics import ALPHABET, spell
from tokenbundle.formats.patterns import PATTERNS

pytestmark = pytest.mark.one_line


def counts_in(counter):
    saved, at, counts = counter.save(), 0, {}
    while at < len(saved):
        count, size = struct.unpack_from("<QH", saved, at)
        assert counts.setdefault(saved[at + 10 : at + 10 + size], at) == at, "a piece is held twice"
        counts[saved[at + 10 : at + 10 + size]] = count
        at += 10 + size
    return counts


def tokens_of(merges, tokens=BYTES):
    tokens = list(tokens)
    for left, right in merges:
        tokens.append(tokens[left] + tokens[right])
    return tokens


def learned(counter, size):
    return tokens_of(Learner(CountedPieces(counter), 256, size - 256).merges())


def plain_merges(pieces, first_id, count):
    """Counts all pairs anew for each merge."""
    words, merges = [(list(ids), weight) for ids, weight in pieces.items()], []
    for result in range(first_id, first_id + count):
        counts = Counter()
        for ids, weight in words:
            for pair in pairwise(ids):
                counts[pair] += weight
        if not counts:
            break
        merges.append(min(counts, key=lambda pair: (-counts[pair], pair)))
        for ids, _ in words:
            for at in range(len(ids)):
                if tuple(ids[at : at + 2]) == merges[-1]:
                    ids[at : at + 2] = [result]
    return merges


@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.parametrize("kind", ["real", "odd"])
def test_the_merges_are_rustbpes_on_one_thread_and_on_many(name, kind):
    texts = ["".join(DOCUMENTS[:12]), *DOCUMENTS[12:30]] if kind == "real" else odd_texts(len(name))
    right, splitter = rustbpe_tokens(texts, PATTERNS[name], 1500), splitter_of(PATTERNS[name])
    alone, shared = Splitting(splitter, in_parts=True).counter(), _engine.PieceCounter(splitter, True, own_pieces=50)
    alone.add(texts)
    blocks = [_engine.Documents.of_json_lines(json.dumps({"t": text}).encode(), b"t") for text in texts]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(shared.add, blocks))
    assert len(right) == 1500 and learned(alone, 1500) == learned(shared, 1500) == right


@pytest.mark.long
@pytest.mark.parametrize("name", PATTERNS)
def test_rustbpe_takes_every_code_point_for_what_the_engine_does(name):
    """With ids to spare, each piece ends as a token."""
    points = [chr(point) for point in range(0x110000) if not 0xD800 <= point < 0xE000]
    for start in range(0, len(points), 20_000):
        texts = [f"a{each}A{each}1{each}.'{each}\n" for each in points[start : start + 20_000]]
        counter = Splitting(splitter_of(PATTERNS[name])).counter()
        counter.add(texts)
        assert learned(counter, 900_000) == rustbpe_tokens(texts, PATTERNS[name], 900_000), hex(start)


@pytest.mark.parametrize("seed", range(4))
def test_the_parts_are_those_of_every_release(seed, instruction_set):
    texts = odd_texts(seed)[-7:]
    parts = [part for text in texts for part in plain_parts(text)]
    assert list(in_parts(texts)) == parts
    counter = Splitting("gpt2", in_parts=True).counter()
    counter.add(texts)
    split = tokenizers.pre_tokenizers.Split(tokenizers.Regex(GPT2_PATTERN), "isolated").pre_tokenize_str
    assert counts_in(counter) == Counter(piece.encode() for part in parts for piece, _ in split(part))


def test_without_parts_only_long_pieces_are_cut():
    texts = [*odd_texts(9), "".join(DOCUMENTS[:9]), "\u3000" * 5000 + "x", "a b" * 9000]
    counter = Splitting("curriculum").counter()
    counter.add(texts)
    pieces = [piece.encode() for text in texts for piece in curriculum_pieces(text)]
    assert counts_in(counter) == Counter(piece[at : at + 4096] for piece in pieces for at in range(0, len(piece), 4096))


def test_a_run_with_no_safe_cut_is_counted_whole():
    digits = "".join(random.Random(0).choices("0123456789٣", k=30_000))
    counter = _engine.PieceCounter("cl100k", False, own_pieces=100)
    counter.add([digits])
    assert counts_in(counter) == Counter(digits[at : at + 3].encode() for at in range(0, len(digits), 3))


def test_saved_counts_add_up_and_damaged_ones_are_refused():
    whole, first, second = (Splitting("o200k").counter() for _ in range(3))
    for counter, texts in ((whole, odd_texts(0) + odd_texts(1)), (first, odd_texts(0)), (second, odd_texts(1))):
        counter.add(texts)
    first.add_saved(saved := second.save())
    assert counts_in(first) == counts_in(whole)
    for damaged in (saved[:-1], saved + b"\1", bytes(10), struct.pack("<QH", 1, 2) + b"a\xff"):
        with pytest.raises(ValueError, match="not saved counts"):
            second.add_saved(damaged)


@pytest.mark.parametrize("seed", range(40))
def test_any_ids_and_counts_give_the_merges_of_a_plain_reference(seed):
    """One very frequent piece puts most pairs below the floor, so that all are counted anew several times."""
    rng = random.Random(seed)
    ids = rng.choice([[0], [0, 1], [0, 0, 0, 1, 2], range(9)])
    counts = rng.choice([[1], [1, 2, 3], [1, 511, 512, 513, 2**31 + 1, 2**50 + 2**18 + 7]])
    pieces = {tuple(rng.choices(ids, k=rng.randrange(40))): rng.choice(counts) for _ in range(rng.randrange(1, 30))}
    count = rng.choice([1, 30, 300])
    assert Learner(pieces, 9, count).merges() == plain_merges(pieces, 9, count)


@functools.cache
def counted_documents():
    counter = Splitting("nanochat").counter()
    counter.add(DOCUMENTS)
    return counter


@pytest.mark.parametrize("rule", ["ranks", "library", "order"])
def test_going_on_from_a_vocabulary_gives_what_one_run_would_have(rule):
    tokens = list(trained_ranks())
    merges = [(*pair, i) for i, pair in enumerate(Learner(CountedPieces(counted_documents()), 256, 244).merges(), 256)]
    encoder = _engine.Encoder(tokens[:500], [] if rule == "ranks" else merges, rule, "nanochat")
    more = continue_merges(tokens[:500], CountedPieces(counted_documents(), encoder), len(tokens) - 500)
    assert tokens_of(more, tokens[:500]) == tokens


def test_new_tokens_follow_the_control_ids_and_the_library_reaches_them_all():
    library = tokenizers.ByteLevelBPETokenizer()
    library.train_from_iterator(DOCUMENTS[:5], 500, special_tokens=["<s>"], show_progress=False)
    vocab = library.get_vocab() | {"Ġquokka": 500}  # No merge makes this token.
    tokens = [bytes(map(ALPHABET.index, name)) for name in sorted(vocab, key=vocab.get)]
    old = [tuple(pair) for pair in json.loads(library.to_str())["model"]["merges"]]
    encoder = _engine.Encoder(tokens, [(vocab[a], vocab[b], vocab[a + b]) for a, b in old], "library", "gpt2")
    counter = Splitting("gpt2").counter()
    counter.add([*DOCUMENTS, " quokka" * 999])
    more = continue_merges(tokens, CountedPieces(counter, encoder), 400, allows=lambda token: b"=" not in token)
    names = list(map(spell, tokens_of(more, tokens)))
    assert len(set(names)) == 901 and not any("=" in name for name in names[501:])
    model = tokenizers.models.BPE(
        {name: i for i, name in enumerate(names)}, old + [(names[a], names[b]) for a, b in more]
    )
    assert [[token.id for token in model.tokenize(name)] for name in names[501:]] == [[i] for i in range(501, 901)]


def test_a_piece_that_is_a_token_teaches_nothing():
    tokens = [*BYTES, b" xyz"]  # tiktoken gives this token for a whole piece alone.
    counter = Splitting("nanochat").counter()
    counter.add([" xyz" * 9 + " ab"])
    more = continue_merges(tokens, CountedPieces(counter, _engine.Encoder(tokens, [], "ranks", "nanochat")), 9)
    encoding = encoding_of({token: i for i, token in enumerate(tokens_of(more, tokens))})
    assert more == [(32, 97), (257, 98)] and encoding.encode(" xyz ab") == [256, 258]


def test_going_on_from_ids():
    assert continue_merges([b"a", b"b", b"ab"], {(2, 2, 0): 5, (1, 0): 3}, 2) == [(2, 0), (2, 3)]
    assert continue_merges([b"a", None, b"b"], {(0, 1, 1, 2): 9, (0, 2): 1}, 5) == [(0, 2)]
    with pytest.raises(ValueError, match="not in the vocabulary"):
        continue_merges([b"a"], {(0, 1): 1}, 1)
