"""Corpora in each format, and what independent libraries say about them."""

import gzip
import json

import pyarrow
import pyarrow.parquet
import vocabularies

TEXTS = [
    *(text[:700] + text[-60:].replace("\r", "") for text in vocabularies.DOCUMENTS),
    "",
    "<|bos|> typed, <|endoftext|> too, and <eos> </s>",
    "line\u2028separators\x85and\x0bothers\r\n",
]
CHATS = [
    [{"role": "user", "content": f"What is {n} + 2? <|assistant_end|>"}, {"role": "assistant", "content": [
        {"type": "text", "text": "Let me see: "},
        {"type": "python", "text": f"{n} + 2"},
        {"type": "python_output", "text": str(n + 2)},
        {"type": "text", "text": " is the sum."},
    ]}]
    for n in range(30)
]  # fmt: skip


def json_lines(values, field="text"):
    return "".join(json.dumps({"id": 1, field: value}, ensure_ascii=False) + "\n" for value in values).encode()


def compressed(data, suffix):
    """In two frames, as parallel compressors and `cat` leave it."""
    compress = gzip.compress if suffix == ".gz" else lambda part: pyarrow.compress(part, "zstd", asbytes=True)
    return compress(data[:101]) + compress(data[101:])


def write_corpus(path, values=TEXTS, field="text"):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.table({"id": range(len(values)), field: values}), path, row_group_size=7)
    else:
        data = json_lines(values, field)
        path.write_bytes(compressed(data, path.suffix) if path.suffix in (".gz", ".zst") else data)
    return path


def tiny_encoding():
    return vocabularies.encoding_of(vocabularies.trained_ranks())


def tiktoken_documents(texts):
    encoding = tiny_encoding()
    return [[encoding.encode_single_token("<|bos|>"), *encoding.encode_ordinary(text)] for text in texts]
