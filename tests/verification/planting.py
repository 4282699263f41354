"""Repos as strangers make them, with nothing of tokenbundle's in them, and ways to put faults into a repo."""

import hashlib
import json
import pickle
from contextlib import contextmanager

from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors

_KEPT = [*range(33, 127), *range(161, 173), *range(174, 256)]
_MOVED = [byte for byte in range(256) if byte not in _KEPT]
_ALPHABET = {byte: chr(byte) for byte in _KEPT} | {byte: chr(256 + at) for at, byte in enumerate(_MOVED)}

TEMPLATE = (
    "<|bos|>{% for m in messages %}"
    "{% if m.role == 'system' %}<|user_start|>{{ m.content + '\n\n' }}"
    "{% elif m.role == 'user' %}"
    "{% if loop.first or loop.previtem.role != 'system' %}<|user_start|>{% endif %}{{ m.content }}<|user_end|>"
    "{% else %}<|assistant_start|>"
    "{% for p in ([{'type': 'text', 'text': m.content}] if m.content is string else m.content) %}"
    "{% if p.type == 'python_output' %}<|output_start|>{{ p.text }}<|output_end|>"
    "{% elif p.type == 'python' %}{% generation %}<|python_start|>{{ p.text }}<|python_end|>{% endgeneration %}"
    "{% else %}{% generation %}{{ p.text }}{% endgeneration %}{% endif %}"
    "{% endfor %}{% generation %}<|assistant_end|>{% endgeneration %}"
    "{% endif %}{% endfor %}{% if add_generation_prompt %}<|assistant_start|>{% endif %}"
)

# The usual way to wrap tiktoken. With the three settings at the top as they are, it is right.
WRAPPER = """\
import os, pickle, shutil
from transformers import PreTrainedTokenizer

TABLE, SPELLING, SAVES = "by rank", "latin-1", True


class WrapperTokenizer(PreTrainedTokenizer):
    vocab_files_names = {"vocab_file": "tokenizer.pkl"}

    def __init__(self, vocab_file=None, **kwargs):
        self.path = vocab_file
        with open(self.path, "rb") as file:
            self.encoding = pickle.load(file)
        ranks = self.encoding._mergeable_ranks
        tokens = sorted(ranks, key=ranks.get) if TABLE == "by rank" else self.encoding.token_byte_values()
        self.names = [token.decode(SPELLING, "replace") for token in tokens] + list(self.encoding._special_tokens)
        self.ids = {name: i for i, name in enumerate(self.names)}
        super().__init__(**kwargs)

    @property
    def vocab_size(self):
        return len(self.names)

    def get_vocab(self):
        return dict(self.ids)

    def _tokenize(self, text):
        tokens = self.encoding.decode_tokens_bytes(self.encoding.encode_ordinary(text))
        return [token.decode(SPELLING, "replace") for token in tokens]

    def _convert_token_to_id(self, token):
        return self.ids.get(token)

    def _convert_id_to_token(self, i):
        return self.names[i]

    def convert_tokens_to_string(self, tokens):
        return "".join(tokens).encode(SPELLING).decode("utf-8", "replace")

    def build_inputs_with_special_tokens(self, ids, pair=None):
        return [self.bos_token_id, *ids]

    def save_vocabulary(self, folder, filename_prefix=None):
        return (shutil.copy(self.path, os.path.join(folder, "tokenizer.pkl")),) if SAVES else ()
"""


def spell(token):
    return "".join(_ALPHABET[byte] for byte in token)


def write_stock_repo(folder, encoding):
    """Converts a tiktoken vocabulary as transformers does: every way to cut a token in two is a merge."""
    ranks, controls = encoding._mergeable_ranks, encoding._special_tokens
    cuts = [(token[:at], token[at:]) for token in ranks for at in range(1, len(token))]
    pairs = sorted((ranks[a + b], ranks[a], ranks[b], a, b) for a, b in cuts if a in ranks and b in ranks)
    merges = [(spell(a), spell(b)) for *_, a, b in pairs]
    library = Tokenizer(models.BPE({spell(token): i for token, i in ranks.items()}, merges, ignore_merges=True))
    to_bytes = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    split = pre_tokenizers.Split(Regex(encoding._pat_str), "isolated")
    library.pre_tokenizer, library.decoder = pre_tokenizers.Sequence([split, to_bytes]), decoders.ByteLevel()
    library.add_special_tokens(list(controls))
    library.post_processor = processors.TemplateProcessing("<|bos|> $A", None, [("<|bos|>", controls["<|bos|>"])])
    folder.mkdir(exist_ok=True)
    library.save(str(folder / "tokenizer.json"))
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    with edited(folder / "tokenizer_config.json") as config:
        config |= {"tokenizer_class": "PreTrainedTokenizerFast", "bos_token": "<|bos|>"}
    return folder


def write_wrapper_repo(folder, encoding, *replacements):
    folder.mkdir(exist_ok=True)
    (folder / "tokenizer.pkl").write_bytes(pickle.dumps(encoding))
    (folder / "wrapper.py").write_text(WRAPPER)
    for old, new in replacements:
        replace(folder / "wrapper.py", old, new)
    with edited(folder / "tokenizer_config.json") as config:
        config |= {"auto_map": {"AutoTokenizer": ["wrapper.WrapperTokenizer", None]}, "bos_token": "<|bos|>"}
        config.setdefault("tokenizer_class", "WrapperTokenizer")
        config["additional_special_tokens"] = list(encoding._special_tokens)[1:]
    return folder


@contextmanager
def edited(path):
    data = json.loads(path.read_bytes()) if path.exists() else {}
    yield data
    path.write_text(json.dumps(data))


def replace(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    path.write_text(text.replace(old, new), "utf-8")


def rare_words(encoding):
    """The last two tokens that are words, with their ids."""
    ranks = encoding._mergeable_ranks
    return [(token, ranks[token]) for token in sorted(ranks, key=ranks.get) if token.strip().isalpha()][-2:]


def swap_rare_ids(stock_file, encoding):
    (one, i), (other, j) = rare_words(encoding)
    with edited(stock_file) as stock:
        stock["model"]["vocab"] |= {spell(one): j, spell(other): i}


def match_manifest(bundle):
    """Makes the hashes those of the files as they now are, so that only a real check can find the fault."""
    with edited(bundle / "tokenbundle.json") as manifest:
        present = [name for name in manifest["files"] if (bundle / name).exists()]
        manifest["files"] = {name: hashlib.sha256((bundle / name).read_bytes()).hexdigest() for name in present}


def faults(report):
    return [finding for finding in report.findings if not finding.warning]


def finding(report, words, *, warning=False):
    """The first finding whose problem has these words."""
    found = [each for each in report.findings if words in each.problem]
    assert found, f"{words!r} is not in {[each.problem for each in report.findings]}"
    assert found[0].warning == warning and found[0].remedy
    assert warning or not report.ok
    return found[0]


def shown(report, words):
    """A fault's text, with the right and the wrong ids."""
    found = finding(report, words)
    return found.text, found.expected, found.found
