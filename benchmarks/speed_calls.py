"""Single calls: padded batches, short texts, chats, decoding, loading, long runs, and the cache's memory."""

import random
import string
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from corpora import fresh, megabytes, take
from encoders import ENCODERS, Setup, Vocabulary, engine_encoder
from measuring import OURS, against, figure_text, in_child, medians, memory_mb, print_table, seconds


def _each(function: Callable[[Any], Any], inputs: list[Any]) -> None:
    for item in inputs:
        function(item)


def _cuts(texts: list[str], size: int, count: int) -> list[str]:
    data = "".join(texts).encode()
    return [data[at : at + size].decode("utf-8", "ignore") for at in range(0, min(size * count, len(data)), size)]


def _class_calls(load: Callable[[], Any], seen: list[str], unseen: list[str]) -> dict[str, float]:
    """Our class and the stock one take the same calls."""
    times = {"`from_pretrained` and a first call, ms": seconds(lambda: load()("Hello world")) * 1e3}
    tokenizer = load()
    tokenizer(take(seen, 1))
    batch = _cuts(unseen[0::3], 1500, 512)
    options = {"padding": True, "truncation": True, "max_length": 384, "return_tensors": "np"}
    tokenizer(batch[:8], **options)
    times["512 texts of 1.5 KB, padded and cut to 384 ids, ms"] = seconds(partial(tokenizer, batch, **options)) * 1e3
    short = _cuts(unseen[1::3], 60, 5000)
    times["`tokenizer(text)` on 60 bytes, µs"] = seconds(_each, tokenizer, short) / len(short) * 1e6
    if tokenizer.chat_template:
        turns = _cuts(unseen[2::3], 400, 2000)
        messages = [{"role": ("user", "assistant")[i % 2], "content": text} for i, text in enumerate(turns)]
        chats = [messages[i : i + 4] for i in range(0, len(messages), 4)]
        render = partial(tokenizer.apply_chat_template, return_dict=True, return_assistant_tokens_mask=True)
        render(chats[:1])
        times["500 chats of four turns, with masks, ms"] = seconds(render, chats) * 1e3
    return times


def _short_texts(name: str, vocabulary: Vocabulary, texts: list[str]) -> dict[str, float]:
    encode = ENCODERS[name](vocabulary, 1).one
    encode("warm")
    return {"time": seconds(_each, encode, fresh(texts)) / len(texts) * 1e6}


def _decoding(load: Callable[[], Any], rows: list[list[int]], mb: float) -> dict[str, float]:
    decode = load().decode
    decode(rows[0])
    return {"time": seconds(_each, decode, rows) / mb * 1e3}


def _row(measure: str, times: dict[str, float], target: float) -> list[Any]:
    peer = min(times.keys() - {OURS}, key=times.__getitem__)
    ratio = against(times[peer] / times[OURS], target)
    return [measure, times[OURS], f"{figure_text(times[peer])} {peer}", f"{target}×", ratio]


def calls(setup: Setup) -> None:
    seen, unseen = next(iter(setup.corpora.values()))
    rows = []
    for vocabulary in setup.vocabularies:
        classes = {OURS: vocabulary.ours, "stock": vocabulary.stock}
        for load in classes.values():
            load()  # Imports are not timed.
        found = medians({n: partial(_class_calls, load, seen, unseen) for n, load in classes.items()}, setup.rounds)
        for (measure, times), target in zip(found.items(), (1, 30, 10, 20), strict=False):
            rows.append(_row(f"{vocabulary.name}: {measure}", times, target))

        texts = _cuts(unseen, 60, 20_000)
        jobs = {setup.label(vocabulary, name): partial(_short_texts, name, vocabulary, texts) for name in ENCODERS}
        times = medians(jobs, setup.rounds)["time"]
        rows.append(_row(f"{vocabulary.name}: `encode_ordinary` on 60 bytes, µs", times, 1))

        ids = list(map(vocabulary.tiktoken().encode_ordinary, unseen))
        decoders = {OURS: vocabulary.ours, "tiktoken": vocabulary.tiktoken}
        jobs = {name: partial(_decoding, load, ids, megabytes(unseen)) for name, load in decoders.items()}
        rows.append(_row(f"{vocabulary.name}: decoding, ms a MB", medians(jobs, setup.rounds)["time"], 3))
    print_table([f"Calls on {next(iter(setup.corpora))}", "Ours", "Best peer", "Target", ""], rows)


def _run(name: str, vocabulary: Vocabulary, text: str) -> dict[str, float]:
    encode = ENCODERS[name](vocabulary, 1).one
    encode("warm")
    return {"time": seconds(encode, text) * 1e3}


def runs(setup: Setup) -> None:
    rows, rng = [], random.Random(0)
    alphabets = {"one letter": "a", "spaces": " ", "digits": string.digits, "random letters": string.ascii_lowercase}
    texts = {kind: "".join(rng.choices(alphabet, k=10**7)) for kind, alphabet in alphabets.items()}
    for vocabulary in setup.vocabularies:
        exact = [name for name in ENCODERS if (vocabulary.name, name) not in setup.inexact]
        for kind, text in texts.items():
            jobs = {name: partial(_run, name, vocabulary, text[: 10**6]) for name in exact}
            times = medians(jobs, setup.rounds, contenders=3)["time"]
            jobs = {str(size): partial(_run, OURS, vocabulary, text[:size]) for size in (10**6, 10**7)}
            small, large = medians(jobs, setup.rounds)["time"].values()
            growth = figure_text(large / small) + ("×" if large <= 12 * small else "× **miss**")
            measure, ours, peer, _, ratio = _row(f"{vocabulary.name}, {kind}", times, 1)
            rows.append([measure, ours, peer, ratio, growth])
    print_table(["A run of 1 MB, ms", "Ours", "Best exact peer", "", "10 MB takes (target 12×)"], rows)


def _growth_mb(vocabulary: Vocabulary) -> float:
    rng = np.random.default_rng(0)

    def words(word_bytes: int) -> str:
        letters = rng.integers(ord("a"), ord("z") + 1, 100_000, np.uint8)
        letters[::word_bytes] = ord(" ")
        return letters.tobytes().decode()

    tokenizer = vocabulary.ours()
    engine_encoder(tokenizer).reset_cache(0)
    tokenizer.encode_arrays([words(8)], 1)
    with open("/proc/self/clear_refs", "w") as peak:
        peak.write("5")  # starts VmHWM again
    before = memory_mb()
    engine_encoder(tokenizer).reset_cache(None)
    for turn in range(5000):
        tokenizer.encode_arrays([words((8, 12, 40)[turn % 3])], 1)
    return memory_mb("VmHWM") - before


def memory(setup: Setup) -> None:
    rows = [[v.name, in_child(partial(_growth_mb, v), limit=300)] for v in setup.vocabularies]
    print_table(["After 500 MB of unique words", "Peak growth of the process, MB (target 64)"], rows)
