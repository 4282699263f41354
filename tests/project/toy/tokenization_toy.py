"""A toy family's remote code: UTF-8 bytes, numbered from a table in a file."""

import json
from pathlib import Path

from .bundle_base import PythonBundleTokenizer


class ToyTokenizer(PythonBundleTokenizer):
    auto_name = "tokenization_toy.ToyTokenizer"
    vocab_files_names = {"vocab_file": "toy.json"}

    def __init__(self, vocab_file, **config):
        files = {"toy.json": Path(vocab_file).read_bytes()}
        self.order = bytes(json.loads(files["toy.json"])["order"])
        spellings, data = [f"<{byte}>" for byte in self.order], [bytes([byte]) for byte in self.order]
        super().__init__([*spellings, "<end>"], [*data, b""], files, {"<end>": 256}, {"eos_token": "<end>", **config})

    def encode_part(self, text, index):
        start, end, _ = text.parts[index]
        return list(map(self.order.index, text[start:end].encode()))
