"""A toy family's remote code: UTF-8 bytes, numbered from a table in a file."""

from typing import TYPE_CHECKING

from .bundle_codec import ByteCodec
from .bundle_files import json_bytes, parse_json, read_bytes
from .bundle_portable import PortableEncoder
from .bundle_table import TokenTable
from .bundle_tokenizer import BundleTokenizer

if TYPE_CHECKING:  # transformers 4 copies only the files that this one names.
    from .bundle_arguments import Request  # noqa: F401
    from .bundle_calls import Call  # noqa: F401
    from .bundle_config import config_files  # noqa: F401
    from .bundle_engine import Engine  # noqa: F401
    from .bundle_jinja import Template  # noqa: F401
    from .bundle_library import stock_json  # noqa: F401
    from .bundle_markers import MarkerFinder  # noqa: F401
    from .bundle_offsets import Located  # noqa: F401
    from .bundle_parts import Codec  # noqa: F401
    from .bundle_private import TransformersHooks  # noqa: F401
    from .bundle_template import Renderer  # noqa: F401
    from .bundle_template_call import ChatCall  # noqa: F401
    from .bundle_template_ids import TemplateEncoder  # noqa: F401
    from .bundle_template_plans import TemplateChats  # noqa: F401
    from .bundle_tracing import Traced  # noqa: F401
    from .bundle_turns import Turns  # noqa: F401


class ToyCodec(ByteCodec):
    def __init__(self, order):
        self.order = bytes(order)

    def new_encoder(self):
        return PortableEncoder(lambda text: list(map(self.order.index, text.encode())))

    def files(self):
        return {"toy.json": json_bytes({"order": list(self.order)})}


class ToyTokenizer(BundleTokenizer):
    auto_name = "tokenization_toy.ToyTokenizer"
    vocab_files_names = {"vocab_file": "toy.json"}

    def __init__(self, vocab_file, **config):
        order = parse_json(read_bytes(vocab_file), vocab_file)["order"]
        spellings, data = [f"<{byte}>" for byte in order], [bytes([byte]) for byte in order]
        table = TokenTable([*spellings, "<end>"], [*data, b"<end>"], {"<end>": 256})
        super().__init__(table, ToyCodec(order), None, {"eos_token": "<end>", **config})
