"""A stock `tokenizer.json` as the reference for somebody's repo. It needs no packing, so it is not a family."""

from pathlib import Path

from tokenizers import Tokenizer

from ..errors import BundleError
from .source import Reference


def claims(file: Path) -> bool:
    return file.name.startswith("tokenizer") and file.suffix == ".json"


def read(path: Path) -> Reference:
    try:
        tokenizer = Tokenizer.from_str(path.read_text("utf-8-sig"))
    except Exception as error:  # The library raises no narrower class.
        raise BundleError(f"{path}: not a tokenizer.json ({error}); save it again from the training run.") from error
    tokenizer.no_truncation()
    tokenizer.no_padding()
    tokenizer.encode_special_tokens = True
    control_ids = {token.content: i for i, token in tokenizer.get_added_tokens_decoder().items() if token.special}
    spellings = {i: name for name, i in tokenizer.get_vocab().items() if name not in control_ids}
    texts = tokenizer.decode_batch([[i] for i in spellings])
    return Reference(
        library="tokenizers",
        encode=lambda text: tokenizer.encode(text, add_special_tokens=False).ids,
        decode=tokenizer.decode,
        tokens={i: text.encode() for i, text in zip(spellings, texts, strict=True)},
        spellings=spellings,
        control_ids=control_ids,
    )
