"""SentencePiece: a `.model` file, or a folder that holds one. The reference is the sentencepiece library."""

from pathlib import Path

from sentencepiece import SentencePieceProcessor

from ..files import read_json
from ..remote.tokenization_spiece import SPieceHFTokenizer
from .family import Family, Source
from .reference import Reference
from .spiece_training import TRAINER

FILES = ("tokenizer.model", "spiece.model", "sentencepiece.bpe.model")

_CHANGES = {"runs of spaces": " a  b ", "tabs or line ends": "a\tb\n", "Unicode forms": "ﬁ e\u0301 ①", "case": "Ab"}


def _read(path: Path) -> Source:
    file = next(path / name for name in FILES if (path / name).is_file()) if path.is_dir() else path
    config = path / "tokenizer_config.json"
    if config.is_file() and FAMILY.auto_name.encode() in config.read_bytes():
        return _source_of(SPieceHFTokenizer.from_pretrained(path), file, read_json(config).get("add_dummy_prefix"))
    return _source_of(SPieceHFTokenizer.from_pretrained(file), file, None)  # Another class's config does not apply.


def _load(file: Path, dummy_prefix: bool | None) -> SentencePieceProcessor:
    """The library has no call to switch the prefix, so the setting is put behind the file's own, which it overrides."""
    data = file.read_bytes()
    if dummy_prefix is not None:
        add_dummy_prefix = bytes([3 << 3, bool(dummy_prefix)])  # protobuf: field 3, a number
        data += bytes([3 << 3 | 2, len(add_dummy_prefix)]) + add_dummy_prefix  # in normalizer_spec: field 3, a message
    return SentencePieceProcessor(model_proto=data)


def _source_of(tokenizer: SPieceHFTokenizer, file: Path, dummy_prefix: bool | None) -> Source:
    model = _load(file, dummy_prefix)
    pieces = dict(enumerate(model.id_to_piece(list(range(model.get_piece_size())))))
    control_ids = {piece: i for i, piece in pieces.items() if model.is_control(i) or model.is_unknown(i)}
    spellings = {i: piece for i, piece in pieces.items() if piece not in control_ids}
    tokens = {
        i: bytes.fromhex(piece[3:5]) if model.is_byte(i) else piece.replace("▁", " ").encode()
        for i, piece in spellings.items()
    }
    notes = [f"The dummy prefix, a space before each text, is {'on' if tokenizer.has_dummy_prefix else 'off'}."]
    normalised = {name: model.normalize(text).replace("▁", " ") for name, text in _CHANGES.items()}
    if changed := [name for name, text in _CHANGES.items() if normalised[name] not in (text, f" {text}", f"{text} ")]:
        notes.append(f"This model normalises text ({', '.join(changed)}), so decoding cannot give the text back.")
    if model.unk_id() in model.encode("\U0010fffd"):
        notes.append("This model has no byte fallback: a character that it does not know decodes as the unknown token.")
    scores = model.get_score(list(pieces))
    reference = Reference(
        "sentencepiece",
        model.encode,
        model.decode,
        tokens,
        spellings,
        control_ids,
        unknown_id=model.unk_id(),
        rules=scores,
    )

    def without_dummy_prefix() -> Source:
        tokenizer.set_add_dummy_prefix(False)
        return _source_of(tokenizer, file, False)

    return Source(
        FAMILY,
        "SentencePiece",
        tokenizer,
        reference,
        tuple(notes),
        # The digest leaves out how the model normalises text, and its dummy prefix.
        fingerprint=tokenizer.sp_model.serialized_model_proto().hex(),
        without_dummy_prefix=without_dummy_prefix,
    )


FAMILY = Family(
    name="spiece",
    auto_name=SPieceHFTokenizer.auto_name,
    read=_read,
    files=FILES,
    document=("eos",),
    claims=lambda file: ".model" in file.suffixes or file.suffix == ".spm",
    trainer=TRAINER,
    noun="SentencePiece",
    packages=("sentencepiece",),
)
