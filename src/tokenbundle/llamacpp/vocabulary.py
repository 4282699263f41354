"""All that a GGUF file says about its tokenizer."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from gguf import GGUFWriter, TokenType

from ..errors import BundleError
from ..formats.basics import MAX_IDS, Added
from .header import Header
from .names import CONTROL_NAMES, STOP_NAMES
from .splits import split_named

BYTE_LEVEL, BY_SCORES = "gpt2", "llama"  # llama.cpp's names for byte-level BPE and for SentencePiece's BPE
STOP_ROLES = ("eos", "eot", "eom")
_ROLES = ("bos", *STOP_ROLES, "unknown", "padding")
_DEFAULT_MARKERS = {BYTE_LEVEL: {"bos": 11, "eos": 11}, BY_SCORES: {"bos": 1, "eos": 2}}
_TEMPLATE = "tokenizer.chat_template"


@dataclass(frozen=True)
class Vocabulary:
    model: str
    tokens: Sequence[str]
    types: Sequence[int]
    merges: Sequence[str] = ()  # each is two tokens with a space between them
    scores: Sequence[float] = ()
    pre: str = "default"
    adds_space: bool = False  # before a text, and behind each added token
    adds_bos: bool = False
    adds_eos: bool = False
    markers: Mapping[str, int] = field(default_factory=dict)
    templates: Mapping[str, str] = field(default_factory=dict)  # by name; chats use "default"

    @staticmethod
    def of(header: Header) -> "Vocabulary":
        """Keys that the file lacks get llama.cpp's defaults."""
        model, tokens = header.get("tokenizer.ggml.model", str), header.list_of("tokenizer.ggml.tokens", str)
        types = header.list_of("tokenizer.ggml.token_type", int) or [TokenType.NORMAL] * len(tokens)
        scores = header.list_of("tokenizer.ggml.scores", float) or [0.0] * len(tokens)
        if not (model and tokens):
            raise BundleError(
                "it has no tokenizer", "name a model's file, or the first of its parts.", place=header.path
            )
        if len(tokens) > MAX_IDS or min(len(types), len(scores)) < len(tokens):
            cause = f"it has over {MAX_IDS:,} tokens, or more tokens than types or scores"
            raise BundleError(cause, "convert the model again.", place=header.path)
        split = split_named(pre := header.get("tokenizer.ggml.pre", str, "default"))
        usually_adds_bos = model != BYTE_LEVEL or bool(split and split.takes_whole_pieces)
        markers = {role: header.get(f"tokenizer.ggml.{role}_token_id", int, -1) for role in _ROLES}
        return Vocabulary(
            model=model,
            tokens=[token or f"[EMPTY_{i}]" for i, token in enumerate(tokens)],
            types=types[: len(tokens)],
            merges=header.list_of("tokenizer.ggml.merges", str),
            scores=scores[: len(tokens)],
            pre=pre,
            adds_space=model == BY_SCORES and header.get("tokenizer.ggml.add_space_prefix", bool, True),
            adds_bos=header.get("tokenizer.ggml.add_bos_token", bool, usually_adds_bos),
            adds_eos=header.get("tokenizer.ggml.add_eos_token", bool, False),
            markers={role: i for role, i in markers.items() if 0 <= i < len(tokens)},
            templates={"default": template} if (template := header.get(_TEMPLATE, str)) else {},
        )

    def write(self, writer: GGUFWriter) -> None:
        writer.add_tokenizer_model(self.model)
        writer.add_tokenizer_pre(self.pre)
        writer.add_token_list(self.tokens)
        writer.add_token_types(list(map(int, self.types)))
        if self.model == BYTE_LEVEL:
            writer.add_token_merges(self.merges)
        else:
            writer.add_token_scores(self.scores)
            writer.add_add_space_prefix(self.adds_space)
        writer.add_add_bos_token(self.adds_bos)
        writer.add_add_eos_token(self.adds_eos)
        for role, i in self.markers.items():
            writer.add_uint32(f"tokenizer.ggml.{role}_token_id", i)
        for name, template in sorted(self.templates.items()):
            writer.add_string(_TEMPLATE if name == "default" else f"{_TEMPLATE}.{name}", template)
        writer.add_array(f"{_TEMPLATE}s", sorted(self.templates.keys() - {"default"}))

    def marker(self, role: str) -> int | None:
        i = self.markers.get(role, _DEFAULT_MARKERS.get(self.model, {}).get(role))
        return i if i is not None and i < len(self.tokens) else None

    def added(self) -> dict[int, Added]:
        """The tokens that are looked for in a text before it is split."""
        is_special = {TokenType.CONTROL: True, TokenType.UNKNOWN: True, TokenType.USER_DEFINED: False}
        added = {}
        for i, (name, kind) in enumerate(zip(self.tokens, self.types, strict=True)):
            if name in CONTROL_NAMES or kind in is_special:
                added[i] = Added(name, special=name in CONTROL_NAMES or is_special[kind])
        return added

    def stop_ids(self) -> set[int]:
        by_role = (i for role in STOP_ROLES if (i := self.marker(role)) is not None)
        return {*by_role, *(i for i, token in enumerate(self.tokens) if token in STOP_NAMES)}
