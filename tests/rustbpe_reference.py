"""rustbpe as the reference for `train`, and seeded odd text to try both on."""

import random

import rustbpe
from references import generated_texts

ODD = ["Ab", "HTTP", "\n/", "א", "〇", "・", "Я", "\n\n", "\x1c ", "\u3000 ", "\0", "a" * 17, "é" * 8]


def plain_parts(text):
    """The parts that every release has learned from. If they change, so does the vocabulary that a command gives."""

    def is_cut(before, behind):
        return (behind == " " and not before.isspace()) or (before == "\n" and not behind.isspace())

    while len(text) > 4096:
        end = next((at for at in range(4096, 0, -1) if is_cut(text[at - 1], text[at])), 4096)
        yield text[:end]
        text = text[end:]
    yield from [text] if text else []


def odd_texts(seed):
    rng = random.Random(seed)
    short = list(generated_texts(400, ODD, seed=seed, longest=40))
    alphabets = ["ab", "🦉中", " \n", "a\n\n", ".\n/", "\x1c\x85\u2028 \n" * 40 + "x"]
    runs = ["".join(rng.choices(alphabet, k=rng.choice([4095, 4096, 4097, 4200]))) for alphabet in alphabets]
    return [*short, "".join(short), *runs]


def rustbpe_tokens(texts, pattern, size):
    trainer = rustbpe.Tokenizer()
    trainer.train_from_iterator((part for text in texts for part in plain_parts(text)), size, pattern=pattern)
    return [bytes(token) for token, _ in trainer.get_mergeable_ranks()]
