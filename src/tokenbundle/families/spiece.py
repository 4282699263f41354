"""SentencePiece: a `.model` file, or a folder that holds one. The reference is the sentencepiece library."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

from ..bundle.names import STOCK_FILE
from ..formats import settings
from ..formats.basics import read_bytes
from ..formats.bpe_files import form_of
from ..formats.own_classes import own_classes
from ..formats.reference import Reference, frame_of
from ..formats.saved import SPIECE_FILES as FILES
from ..formats.saved import read_saved
from ..formats.spiece_folder import read_folder
from ..formats.spiece_pieces import marked_encoder
from ..remote.tokenization_spiece import SPieceHFTokenizer
from . import stock
from .family import Family, Source
from .options import Options
from .trainers.spiece import TRAINER

_CHANGES = {"runs of spaces": " a  b ", "tabs or line ends": "a\tb\n", "Unicode forms": "ﬁ e\u0301 ①", "case": "Ab"}


def _file_in(folder: Path) -> Path | None:
    return next((folder / name for name in FILES if (folder / name).is_file() and not form_of(folder / name)), None)


def _read(path: Path, options: Options) -> Source:
    if not (file := path.is_dir() and _file_in(path)):
        data = read_bytes(path)
        return _source_of(SPieceHFTokenizer(path), data, {})
    if settings.own_code(path) == FAMILY.auto_name:
        data, config = read_bytes(file), settings.of_bundle(path)
        source = _source_of(SPieceHFTokenizer(file, **config), data, config)
        # `extend` keeps an added token's id with an unused piece, which is not an ordinary token.
        model, listed = source.reference.original, settings.added_in(config)
        added = {i: token for i, token in listed.items() if i < len(model) and model.is_unused(i)}
        return dataclasses.replace(source, reference=dataclasses.replace(source.reference, added=added))
    if (path / STOCK_FILE).is_file() and not own_classes(path):
        return stock.of_source(read_saved(path), options)
    reading = read_folder(file)
    moved = (file.read_bytes(), reading.new_ids) if reading.new_ids else None
    source = _source_of(reading.tokenizer, reading.data, reading.config, moved)
    says_frame = {"add_bos_token", "add_eos_token"} & reading.config.keys()
    frame, added = frame_of(reading.tokenizer) if says_frame else None, settings.added_in(reading.config)
    reference = dataclasses.replace(source.reference, frame=frame, added=added)
    return dataclasses.replace(source, reference=reference, remarks=tuple(reading.remarks))


def _load(data: bytes, dummy_prefix: bool | None) -> SentencePieceProcessor:
    """The library has no call to switch the prefix, so a protobuf field is appended that overrides the file's."""
    if dummy_prefix is not None:
        add_dummy_prefix = bytes([3 << 3, bool(dummy_prefix)])  # protobuf: field 3, a number
        data += bytes([3 << 3 | 2, len(add_dummy_prefix)]) + add_dummy_prefix  # in normalizer_spec: field 3, a message
    return SentencePieceProcessor(model_proto=data)


def _source_of(
    tokenizer: SPieceHFTokenizer, data: bytes, config: dict[str, Any], moved: tuple[bytes, list[int]] | None = None
) -> Source:
    """`moved` has the original model and its new ids, if the folder renumbers them. The reference then maps ids."""
    model = _load(data, config.get("add_dummy_prefix"))
    original = _load(moved[0], config.get("add_dummy_prefix")) if moved else model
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
        (lambda text: [moved[1][i] for i in original.encode(text)]) if moved else model.encode,
        model.decode,
        tokens,
        spellings,
        control_ids,
        unknown_id=model.unk_id(),
        rules=scores,
        marked=functools.partial(marked_encoder, model, config.get("separating_tokens", "control")),
        original=model,
    )

    def without_dummy_prefix(earlier: Source) -> Source:
        tokenizer.set_add_dummy_prefix(False)
        source = _source_of(tokenizer, data, config | {"add_dummy_prefix": False}, moved)
        kept = dataclasses.replace(source.reference, frame=earlier.reference.frame, added=earlier.reference.added)
        return dataclasses.replace(source, reference=kept, remarks=earlier.remarks)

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
    claims=lambda file: (".model" in file.suffixes or file.suffix == ".spm") and not form_of(file),
    claims_folder=lambda folder: _file_in(folder) is not None,
    trainer=TRAINER,
    noun="SentencePiece",
    packages=("sentencepiece",),
    has_engine=True,
)
