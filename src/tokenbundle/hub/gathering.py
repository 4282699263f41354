"""Brings all that a pack reads onto this machine."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from ..models import ModelOptions
from ..models.named_files import module_with_tokenizer
from ..models.saved import find_saved_model, refuse_missing_weights
from ..own_code import left_to_the_model, tokenizers_globs
from ..packing import PackOptions
from ..verification import SourceOptions
from .fetching import AnySource, LocalSource, Place, fetched, local_source, name_of
from .further_files import fetch_base, fetch_included


@contextmanager
def to_pack(
    source: AnySource, reading: SourceOptions, model: Place | None, options: PackOptions, token: str | None
) -> Iterator[tuple[LocalSource, PackOptions]]:
    """The source, the model and an adapter's base, all on this machine."""
    choice = options.model
    if (
        model is None
        and isinstance(source, str | os.PathLike)
        and (module := module_with_tokenizer(Path(source).expanduser()))
    ):
        source, model = module, None if choice.tokenizer_only else source
    with ExitStack() as stack:
        wanted = None if choice.tokenizer_only or model is not None else choice.checkpoint
        reading = dataclasses.replace(reading, is_published=True, include=tokenizers_globs(choice, model or source))
        origin = stack.enter_context(local_source(source, reading, wanted, token))
        unfetched: Sequence[str] = ()
        if origin.staged:
            saved_in = origin.saved_in if model is None and not choice.tokenizer_only else None
            if saved_in and find_saved_model(saved_in):
                model = name_of(source)
            elif saved_in:
                refuse_missing_weights(saved_in)
            choice = left_to_the_model(choice, origin.staged, saved_in if model is not None else None)
        else:
            unfetched = fetch_included(source, origin.place, origin.unfetched, choice, token)
        if model is not None and not choice.network:
            folder, others = stack.enter_context(fetched(model, ModelOptions(), token))
            choice = dataclasses.replace(choice, folder=Path(folder).expanduser())
            unfetched = fetch_included(model, folder, others, choice, token)
        if not choice.tokenizer_only:
            fetch_base(choice.folder or Path(origin.place).expanduser(), token, with_weights=options.is_upload)
        yield origin, dataclasses.replace(options, model=choice, unfetched=unfetched)
