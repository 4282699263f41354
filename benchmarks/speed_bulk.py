"""Batches of whole documents, in MB of UTF-8 a second."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

from corpora import fresh, megabytes, take
from encoders import ENCODERS, Setup, Vocabulary, engine_encoder
from measuring import OURS, against, figure_text, in_child, medians, print_table, seconds

from tokenbundle import _engine


def _wrong_documents(name: str, vocabulary: Vocabulary, texts: list[str], right: list[list[int]]) -> int:
    encode = ENCODERS[name](vocabulary, 1).one
    return sum(list(encode(text)) != ids for text, ids in zip(texts, right, strict=True))


def check_ids(setup: Setup) -> None:
    texts = [text for first, _ in setup.corpora.values() for text in take(first, 1)]
    rows = []
    for vocabulary in setup.vocabularies:
        right = list(map(vocabulary.tiktoken().encode_ordinary, texts))
        wrong = {name: in_child(partial(_wrong_documents, name, vocabulary, texts, right)) for name in ENCODERS}
        if wrong[OURS] != 0:
            raise SystemExit(f"{vocabulary.name}: our ids differ from tiktoken's")
        setup.inexact |= {(vocabulary.name, name) for name, count in wrong.items() if count != 0}
        rows.append([vocabulary.name, *("fails" if count is None else count for count in wrong.values())])
    print_table([f"Of {len(texts)} documents, ids unlike tiktoken's (†)", *ENCODERS], rows)


def _passes(name: str, vocabulary: Vocabulary, form: str, threads: int, halves: tuple[list[str], ...]) -> dict:
    if (encode := getattr(ENCODERS[name](vocabulary, threads), form)) is None:
        return {}
    return {
        state: seconds(encode, fresh(texts)) / megabytes(texts)
        for state, texts in zip(("fresh", "unseen"), halves, strict=True)
    }


def _speeds(setup: Setup, vocabulary: Vocabulary, corpus: str, form: str, threads: int) -> dict[str, dict[str, float]]:
    jobs = {name: partial(_passes, name, vocabulary, form, threads, setup.corpora[corpus]) for name in ENCODERS}
    found = medians(jobs, setup.rounds, threads, contenders=3)
    return {state: {name: 1 / time for name, time in row.items()} for state, row in found.items()}


def _beside_the_best(setup: Setup, vocabulary: Vocabulary, speeds: dict[str, float], target: float) -> list:
    peer = max(speeds.keys() - {OURS}, key=speeds.__getitem__)
    named = f"{figure_text(speeds[peer])} {setup.label(vocabulary, peer)}"
    return [speeds[OURS], named, against(speeds[OURS] / speeds[peer], target)]


def _one_thread(setup: Setup, form: str, target: float) -> None:
    rows = []
    for vocabulary in setup.vocabularies:
        for corpus in setup.corpora:
            speeds = _speeds(setup, vocabulary, corpus, form, 1)
            cells = [cell for row in speeds.values() for cell in _beside_the_best(setup, vocabulary, row, target)]
            rows.append([f"{vocabulary.name}, {corpus}", *cells])
    header = [f"{form.title()}, MB/s (target {target}×)", "Fresh", "Best peer", "", "Unseen", "Best peer", ""]
    print_table(header, rows)


arrays = partial(_one_thread, form="arrays", target=1.25)
lists = partial(_one_thread, form="lists", target=1.5)


def _side_by_side(vocabulary: Vocabulary, halves: tuple[list[str], ...]) -> dict[str, float]:
    """What the machine gives two threads that share nothing: two tokenizers, each with all of the text."""
    encoders = [partial(vocabulary.ours().encode_arrays, num_threads=1) for _ in range(2)]

    def both(texts: list[str]) -> list:
        other = pool.submit(encoders[1], texts)
        return [encoders[0](texts), other.result()]

    with ThreadPoolExecutor(1) as pool:
        times = [seconds(both, fresh(texts)) / megabytes(texts) / 2 for texts in halves]
    return dict(zip(("fresh", "unseen"), times, strict=True))


def two_threads(setup: Setup) -> None:
    rows = []
    for vocabulary in setup.vocabularies:
        for corpus, halves in setup.corpora.items():
            two = _speeds(setup, vocabulary, corpus, "arrays", 2)
            # Our own figures take turns, since the machine's speed drifts.
            jobs = {str(n): partial(_passes, OURS, vocabulary, "arrays", n, halves) for n in (1, 2)}
            own = medians(jobs | {"apart": partial(_side_by_side, vocabulary, halves)}, setup.rounds * 3, 2)
            rows.append([f"{vocabulary.name}, {corpus}"])
            for state, times in own.items():
                rows[-1] += _beside_the_best(setup, vocabulary, two[state], 1)
                rows[-1] += [against(times["1"] / times["2"], 1.7), against(times["1"] / times["apart"], 0)]
    columns = ["Best peer", "", "Over one thread", "Apart"]
    print_table(["Two threads, MB/s (targets 1×, 1.7×)", "Fresh", *columns, "Unseen", *columns], rows)


def _stages(vocabulary: Vocabulary, texts: list[str]) -> dict[str, float]:
    tokenizer, splitter = vocabulary.ours(), _engine.splitter_for([vocabulary.pattern])
    rows = engine_encoder(tokenizer).encode_rows(texts, None, 1)
    windows = [text[at : at + 8192] for text in texts for at in range(0, len(text), 8192)]  # much as the engine cuts
    return {
        "The splitter alone": seconds(lambda: sum(len(_engine.split(window, splitter)) for window in windows)),
        "Arrays, every piece cached": seconds(tokenizer.encode_arrays, texts, 1),
        "Building the lists alone": seconds(rows.lists, [], []),
        "Lists and masks, every piece cached": seconds(lambda: dict(tokenizer(texts))),
    }


def floor(setup: Setup) -> None:
    """What the parts cost by themselves, which bounds the whole."""
    rows, stages = [], {}
    for vocabulary in setup.vocabularies:
        for corpus, (texts, _) in setup.corpora.items():
            stages = medians({OURS: partial(_stages, vocabulary, texts)}, setup.rounds)
            rows.append([f"{vocabulary.name}, {corpus}", *(megabytes(texts) / row[OURS] for row in stages.values())])
    print_table(["MB/s", *stages], rows)
