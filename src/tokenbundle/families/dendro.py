"""Dendro: the word `dendro`, or a saved folder. Nothing is learned, so the reference is the rule itself."""

from pathlib import Path

from ..formats.reference import Reference, decoder_of
from ..remote.tokenization_dendro_omni import DendroByteTokenizer
from .family import Family, Source


def _read(path: Path | None = None) -> Source:
    tokenizer = DendroByteTokenizer.from_pretrained(path) if path and path.is_dir() else DendroByteTokenizer(path)
    tokens = {byte + 3: bytes([byte]) for byte in range(256)}
    reference = Reference(
        library="the rule that byte b is id b + 3",
        encode=lambda text: [byte + 3 for byte in text.encode()],
        decode=decoder_of(tokens),
        tokens=tokens,
        spellings={byte + 3: f"<0x{byte:02X}>" for byte in range(256)},
        control_ids={"<pad>": 0, "<bos>": 1, "<eos>": 2},
        frame=([1], [2]),
    )
    return Source(FAMILY, "Dendro UTF-8 bytes", tokenizer, reference)


FAMILY = Family(
    name="dendro",
    auto_name="tokenization_dendro_omni.DendroByteTokenizer",
    read=lambda path, _: _read(path),
    files=("dendro_vocab.json",),
    document=("bos", "eos"),
    built_in=_read,
    has_fixed_frame=True,
)
