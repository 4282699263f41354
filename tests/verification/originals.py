"""Sound pairs of a source and a repo, made from real tokenizers of every form, for mutants to start from.

Unless `whole` is set, a vocabulary is cut to its first few thousand tokens, so that a verification takes a second.
"""

import base64
import importlib.util
import json
import pickle
import re
import shutil
from dataclasses import dataclass, field
from pathlib import Path

import tiktoken
from planting import edited, spell, write_stock_repo
from sentencepiece import sentencepiece_model_pb2
from vocabularies import CONTROLS, NANOCHAT_PATTERN, write_ranks

import tokenbundle
from tokenbundle.formats.patterns import PATTERNS

SIZE = 4000
LLAMA_3 = [
    "<|begin_of_text|>",
    "<|eot_id|>",
    "<|start_header_id|>",
    "<|end_header_id|>",
    "<|eom_id|>",
    "<|python_tag|>",
]
CHATML = ["<|endoftext|>", "<|im_end|>", "<|im_start|>"]


@dataclass
class Original:
    source: Path
    repo: Path
    options: dict = field(default_factory=dict)


def trl_template(name):
    folder = Path(importlib.util.find_spec("trl").submodule_search_locations[0])
    return (folder / "chat_templates" / f"{name}.jinja").read_text("utf-8")


def first_ranks(path, size):
    lines = map(bytes.split, path.read_bytes().splitlines()[:size])
    return {base64.b64decode(token): int(rank) for token, rank in lines}


def write_configs(folder, markers, template, size):
    """`markers` has BOS and EOS first."""
    (bos, bos_id), (eos, eos_id), *_ = markers.items()
    roles = {"bos_token": bos, "eos_token": eos}
    flags = dict.fromkeys(("lstrip", "rstrip", "single_word", "normalized"), False) | {"special": True}
    with edited(folder / "tokenizer_config.json") as config:
        config |= roles | {"added_tokens_decoder": {i: {"content": name, **flags} for name, i in markers.items()}}
    ids = {"bos_token_id": bos_id, "eos_token_id": eos_id}
    files = {"special_tokens_map": roles, "added_tokens": markers, "generation_config": ids}
    for name, content in (files | {"config": ids | {"vocab_size": size}}).items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    if template:
        (folder / "chat_template.jinja").write_text(trl_template(template), "utf-8")


def converted(folder, ranks, pattern, markers, template, *, nfc=False):
    """A stock repo, as transformers converts a rank file."""
    encoding = tiktoken.Encoding("", pat_str=pattern, mergeable_ranks=ranks, special_tokens={"<|bos|>": len(ranks)})
    (write_stock_repo(folder, encoding) / "chat_template.jinja").unlink()
    with edited(folder / "tokenizer.json") as stock:
        stock["added_tokens"] = [stock["added_tokens"][0] | {"content": name, "id": i} for name, i in markers.items()]
        stock |= {"post_processor": None, "normalizer": {"type": "NFC"} if nfc else None}
    write_configs(folder, markers, template, len(ranks) + len(markers))
    return folder


def of_rank_file(path, folder, size, pattern, names, template, *, nfc=False):
    ranks = first_ranks(path, size)
    markers = {name: len(ranks) + n for n, name in enumerate(names)}
    write_configs(
        write_ranks(folder / "source/ranks.tiktoken", ranks).parent, markers, template, len(ranks) + len(markers)
    )
    repo = converted(folder / "repo", ranks, PATTERNS[pattern], markers, template, nfc=nfc)
    return Original(folder / "source", repo, {"pattern": pattern, "nfc": nfc})


def packed(source, folder, **options):
    tokenbundle.pack(source, folder / "repo", tokenizer_only=True, **options)
    return Original(source, folder / "repo", options)


def cut_model(stock, size):
    """Keeps the first tokens, and moves the later added ones down. Gives each old id's new one."""
    model, vocab = stock["model"], stock["model"]["vocab"]
    names = [name for name, _ in vocab] if isinstance(vocab, list) else sorted(vocab, key=vocab.get)
    added = [token for token in stock["added_tokens"] if not re.search(r"place.holder|span|unused", token["content"])]
    stock["added_tokens"] = added = sorted(added, key=lambda token: token["id"])
    later = [token for token in added if token["id"] >= size]
    moved = {token["id"]: size + n for n, token in enumerate(later)}
    for token in later:
        token["id"] = moved[token["id"]]
    kept = {name: i for i, name in enumerate([*names[:size], *(token["content"] for token in later)])}
    model["vocab"] = [*vocab[:size], *([token["content"], 0.0] for token in later)] if isinstance(vocab, list) else kept
    if "merges" in model:
        pairs = (pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"])
        model["merges"] = [[a, b] for a, b in pairs if a in kept and b in kept and a + b in kept]
    return moved


def of_folder(path, folder, size, template=None):
    """A stock folder is its own source."""
    (source := folder / "source").mkdir(parents=True)
    for file in [*path.glob("*.json"), *path.glob("*.txt")] if path.is_dir() else [path]:
        shutil.copyfile(file, source / (file.name if path.is_dir() else "tokenizer.json"))
    with edited(source / "tokenizer.json") as stock:
        moved = cut_model(stock, size) if size else {}
    ids = {token["content"]: token["id"] for token in stock["added_tokens"]}
    if size:
        (source / "vocab.txt").unlink(missing_ok=True)
        if (source / "vocab.json").exists():
            (source / "vocab.json").write_text(json.dumps(stock["model"]["vocab"]))
            (source / "merges.txt").write_text(
                "".join(f"{a} {b}\n" for a, b in [("#version:", "0.2"), *stock["model"]["merges"]]), "utf-8"
            )
        for file in source.glob("*config.json"):
            with edited(file) as config:
                config |= {key: moved.get(i, i) for key, i in config.items() if key.endswith("_token_id")}
                config |= {"vocab_size": size + len(moved)} if "vocab_size" in config else {}
                if "extra_ids" in config:
                    config["additional_special_tokens"] = [name for name in ids if "extra_id" in name]
                    config |= {"extra_ids": 0, "tokenizer_class": "PreTrainedTokenizerFast"}
    if template:
        roles = {"bos_token": "<｜begin▁of▁sentence｜>", "eos_token": "<｜end▁of▁sentence｜>"}
        (source / "tokenizer_config.json").write_text(
            json.dumps(roles | {"tokenizer_class": "PreTrainedTokenizerFast"})
        )
        (source / "generation_config.json").write_text(
            json.dumps({f"{role}_id": ids[name] for role, name in roles.items()})
        )
        (source / "chat_template.jinja").write_text(trl_template(template), "utf-8")
    return Original(source, shutil.copytree(source, folder / "repo"))


def of_tekken(path, folder, size):
    content = json.loads(path.read_bytes())
    if size:
        content["vocab"], content["config"]["default_vocab_size"] = content["vocab"][:size], size + 1000
    (folder / "tekken.json").write_text(json.dumps(content))
    return packed(folder / "tekken.json", folder)


def of_sentencepiece(path, folder, size):
    model = sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes())
    kept = [
        each
        for n, each in enumerate(model.pieces)
        if not size or n < size or (len(each.piece) == 1 and each.piece < "\u0250") or each.piece == "▁"
    ]
    model.ClearField("pieces")
    model.pieces.extend(kept)
    (folder / "tokenizer.model").write_bytes(model.SerializeToString())
    return packed(folder / "tokenizer.model", folder)


def of_pickle(ranks, folder, *, is_packed):
    controls = {name: len(ranks) + n for n, name in enumerate(CONTROLS)}
    encoding = tiktoken.Encoding("", pat_str=NANOCHAT_PATTERN, mergeable_ranks=ranks, special_tokens=controls)
    (source := folder / "tokenizer.pkl").write_bytes(pickle.dumps(encoding))
    return packed(source, folder) if is_packed else Original(source, write_stock_repo(folder / "repo", encoding))


def of_minbpe(gpt2, folder, size):
    """GPT-2's merges, in minbpe's file."""
    ids = {spell(bytes([byte])): byte for byte in range(256)}
    lines = ["minbpe v1", PATTERNS["gpt2"], "0"]
    for pair in (gpt2 / "merges.txt").read_text("utf-8").splitlines()[1:size]:
        left, right = pair.split(" ")
        lines.append(f"{ids[left]} {ids[right]}")
        ids[left + right] = len(ids)
    (folder / "gpt2.model").write_text("\n".join(lines) + "\n")
    return packed(folder / "gpt2.model", folder)


def makers(fetch, nanochat, size):
    """By name, what writes each original into a folder. `nanochat` is a real tokenizer.pkl."""

    def path(name):
        return fetch(name)[0]

    def nanochat_ranks():
        ranks = pickle.loads(nanochat.read_bytes())._mergeable_ranks
        return {token: rank for token, rank in ranks.items() if not size or rank < size}

    def rank_bundle(name, folder):
        return packed(
            write_ranks(folder / "ranks", first_ranks(path(name), size)), folder, pattern=name, special=CHATML
        )

    return {
        "llama3": lambda folder: of_rank_file(path("llama3"), folder, size, "llama3", LLAMA_3, "llama3_1"),
        "qwen": lambda folder: of_rank_file(path("qwen"), folder, size, "qwen", CHATML, "qwen2_5", nfc=True),
        "o200k": lambda folder: of_rank_file(path("o200k"), folder, size, "o200k", CHATML, "qwen3"),
        "cl100k bundle": lambda folder: rank_bundle("cl100k", folder),
        "tekken bundle": lambda folder: of_tekken(path("tekken"), folder, size),
        "minbpe bundle": lambda folder: of_minbpe(path("gpt2"), folder, size),
        "nanochat": lambda folder: of_pickle(nanochat_ranks(), folder, is_packed=False),
        "nanochat bundle": lambda folder: of_pickle(nanochat_ranks(), folder, is_packed=True),
        "deepseek": lambda folder: of_folder(path("deepseek"), folder, size, "deepseekv3"),
        "smollm2": lambda folder: of_folder(path("smollm2"), folder, size),
        "smollm2 bundle": lambda folder: packed(of_folder(path("smollm2"), folder / "stock", size).source, folder),
        "gpt2": lambda folder: of_folder(path("gpt2"), folder, size),
        "roberta": lambda folder: of_folder(path("roberta"), folder, size),
        "bert": lambda folder: of_folder(path("bert"), folder, size and 2 * size),
        "t5": lambda folder: of_folder(path("t5"), folder, size),
        "t5 bundle": lambda folder: of_sentencepiece(path("t5") / "spiece.model", folder, size),
        "mistral bundle": lambda folder: of_sentencepiece(path("mistral"), folder, size),
    }
