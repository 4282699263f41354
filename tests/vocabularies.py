"""Tiny vocabularies of every family, trained by their own libraries, with those libraries as the references."""

import base64
import functools
import io
import json
import pickle
from pydoc_data.topics import topics

import rustbpe
import sentencepiece
import tiktoken
import tokenizers

NANOCHAT_PATTERN = (
    r"'(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?+\p{L}+|\p{N}{1,2}| ?[^\s\p{L}\p{N}]++[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s+"
)
GPT2_PATTERN = r"'(?:[sdmt]|ll|ve|re)| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+"
CONTROLS = ["<|bos|>"] + [
    f"<|{n}_{end}|>" for n in ("user", "assistant", "python", "output") for end in ("start", "end")
]
EXTRA_TOKENS = [f"[extra_id_{n}]" for n in (0, 1, 2, 12, 13, 14, 15)]
BYTES = {bytes([byte]): byte for byte in range(256)}

OTHER = "Привет, мир! 你好，世界。 café 🦉 12 34 1234 2025 the the\n\n    done.\r\n"
DOCUMENTS = [text[:4000] + OTHER for _, text in sorted(topics.items())]


def encoding_of(ranks, *, pattern=NANOCHAT_PATTERN, controls=None):
    controls = {name: len(ranks) + i for i, name in enumerate(CONTROLS)} if controls is None else controls
    return tiktoken.Encoding("tiny", pat_str=pattern, mergeable_ranks=ranks, special_tokens=controls)


@functools.cache
def trained_ranks(pattern=NANOCHAT_PATTERN, size=900):
    trainer = rustbpe.Tokenizer()
    trainer.train_from_iterator(iter(DOCUMENTS), size, pattern=pattern)
    return {bytes(token): rank for token, rank in trainer.get_mergeable_ranks()}


def write_pickle(folder, encoding, protocol=4):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tokenizer.pkl").write_bytes(pickle.dumps(encoding, protocol))
    return folder / "tokenizer.pkl"


def write_spiece(folder, **options):
    model = io.BytesIO()
    lossless = {"byte_fallback": True, "normalization_rule_name": "identity", "remove_extra_whitespaces": False}
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter("\n".join(DOCUMENTS[:30]).split("\n")),
        model_writer=model,
        **{"vocab_size": 600, "model_type": "bpe", "minloglevel": 2, "num_threads": 1, **lossless, **options},
    )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "tiny.model").write_bytes(model.getvalue())
    return folder / "tiny.model"


def write_gpt2(folder):
    library = tokenizers.ByteLevelBPETokenizer()
    library.train_from_iterator(
        DOCUMENTS + ["## ## #"] * 99, 800, special_tokens=["<|endoftext|>"], show_progress=False
    )
    folder.mkdir(parents=True, exist_ok=True)
    library.save_model(str(folder))
    return folder


def write_curriculum(folder, pairs=None, **config):
    """`pairs` are the merges, as bytes. By default they come from rustbpe, on nearly the format's own pieces."""
    if pairs is None:
        ranks = trained_ranks(r"\s*\S+|\s+", 700)
        cuts = {t: [(t[:i], t[i:]) for i in range(1, len(t))] for t in sorted(ranks, key=ranks.get)[256:]}
        pairs = [next(p for p in cuts[t] if all(ranks.get(half, 1e9) < ranks[t] for half in p)) for t in cuts]
    names = ["<|endoftext|>", "<|pad|>", "<|user|>"]
    ids = dict(BYTES)
    for left, right in pairs:
        ids.setdefault(left + right, len(ids) + len(names))
    vocab = {"".join(chr(b) if 32 <= b < 127 and b != 60 else f"<0x{b:02X}>" for b in t): i for t, i in ids.items()}
    vocab |= {name: 256 + i for i, name in enumerate(names)}
    lines = ["#version: curriculum-bpe-id-v1", f"# merge_count: {len(pairs)}"]
    lines += [f"{ids[left]} {ids[right]} {ids[left + right]}" for left, right in pairs]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "vocab.json").write_text(json.dumps(vocab, indent=0))
    (folder / "merges.txt").write_text("\n".join(lines) + "\n")
    (folder / "tokenizer_config.json").write_text(
        json.dumps({"special_tokens": names, "pad_token": "<|pad|>", **config})
    )
    return folder


def write_ranks(path, ranks):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"".join(b"%s %d\n" % (base64.b64encode(token) or b"=", rank) for token, rank in ranks.items()))
    return path


def write_tekken(path, *, pattern=NANOCHAT_PATTERN, **more):
    """Of its 900 entries 880 are used, behind 20 control tokens."""
    vocab = [{"rank": rank, "token_bytes": base64.b64encode(t).decode()} for t, rank in trained_ranks().items()]
    config = {"pattern": pattern, "default_vocab_size": 900, "default_num_special_tokens": 20}
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps({"config": config, "vocab": sorted(vocab, key=lambda e: e["rank"]), **more}, indent=1))
    return path


def tekken_encoding(pattern=NANOCHAT_PATTERN):
    ranks = {token: rank + 20 for token, rank in trained_ranks().items() if rank < 880}
    return encoding_of(ranks, pattern=pattern, controls={"<s>": 1, "</s>": 2})


@functools.cache
def _byte_level_json(special_tokens):
    library = tokenizers.ByteLevelBPETokenizer()
    library.train_from_iterator(DOCUMENTS, 700, special_tokens=list(special_tokens), show_progress=False)
    return library.to_str()


def byte_level(*special_tokens):
    return tokenizers.Tokenizer.from_str(_byte_level_json(special_tokens))


def write_saved(folder, library, **config):
    """A folder as transformers saves it, for the class that follows its tokenizer.json."""
    folder.mkdir(parents=True, exist_ok=True)
    library.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text(json.dumps({"tokenizer_class": "PreTrainedTokenizerFast", **config}))
    return folder


def write_roberta(folder, *, trim_offsets=False):
    """Control tokens first, and a pair template of its own."""
    library = byte_level("<s>", "<pad>", "</s>")
    library.post_processor = tokenizers.processors.RobertaProcessing(("</s>", 2), ("<s>", 0), trim_offsets, False)
    return write_saved(folder, library, bos_token="<s>", eos_token="</s>", pad_token="<pad>")


@functools.cache
def _wordpiece_json():
    library = tokenizers.BertWordPieceTokenizer()
    library.train_from_iterator(DOCUMENTS, 600, show_progress=False)
    library.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    return library.to_str()


def wordpiece():
    return tokenizers.Tokenizer.from_str(_wordpiece_json())
