"""What `encode` and `show` need to know of a tokenizer besides its ids, whichever way it was read."""

from collections.abc import Mapping
from dataclasses import dataclass

from ..formats.basics import Added
from ..formats.reference import Frame
from .family import Marker, Source


@dataclass(frozen=True)
class Summary:
    family: str
    document: tuple[Marker, ...] | None  # as in `Family`
    digest: str  # as in `Reference`
    added: Mapping[int, Added]
    length: int  # `len(tokenizer)`
    vocab_size: int  # the largest id, plus one
    marker_ids: Mapping[Marker, int | None]
    frame: Frame  # what a plain call adds
    fingerprint: str | None = None  # as in `Source`

    @staticmethod
    def of(source: Source) -> "Summary":
        tokenizer = source.tokenizer
        return Summary(
            family=source.family.name,
            document=source.family.document,
            digest=source.reference.digest(),
            added={i: Added.of(token) for i, token in tokenizer.added_tokens_decoder.items()},
            length=len(tokenizer),
            vocab_size=len(tokenizer) if source.family.auto_name else max(tokenizer.get_vocab().values()) + 1,
            marker_ids={"bos": tokenizer.bos_token_id, "eos": tokenizer.eos_token_id},
            frame=source.reference.frame or ([], []),
            fingerprint=source.fingerprint,
        )
