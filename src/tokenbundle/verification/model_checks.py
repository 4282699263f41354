"""The stage of a verification that runs the repo's model."""

import functools
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import models
from ..bundle.manifest import Manifest
from ..bundle.names import README
from ..errors import BundleError
from ..models.wrapped.naming import is_wrapped
from ..packing.card_examples import examples_in
from ..report import Check, LeftOut
from .options import VerifyOptions
from .reader import Reader, TooSlow
from .repo import Repo
from .saved_model_checks import check_saved_model

_OUTPUTS = "the model's outputs"


def refuse_idle_options(repo: Repo, manifest: Manifest | None, options: VerifyOptions) -> None:
    record = manifest.model if manifest else None
    if options.nanochat_code and (not record or is_wrapped(record)):
        raise BundleError("it has no packed nanochat model", "leave --nanochat-code out.", place=repo.label)
    if options.network and not is_wrapped(record):
        raise BundleError("it has no model that was packed with --model-code", "leave that out.", place=repo.label)


def check_model(
    repo: Repo, manifest: Manifest | None, options: VerifyOptions, reader: Reader | None, *, may_run: bool
) -> Iterator[Check | LeftOut]:
    """For any repo that has weights. `may_run` says whether the repo's code is ours or trusted.

    `reader` is the first process that loaded the repo. It can import torch if the manifest records a model.
    """
    if not (manifest and manifest.model is not None):
        if not options.is_copy:  # A copy has the hashes of a repo whose model has just been compared.
            yield from check_saved_model(repo, manifest, options, source_folder(options), card_examples(repo)[1])
    elif not may_run:
        yield LeftOut("Running the model, whose code is not ours: pass --trust-remote-code.", _OUTPUTS)
    elif not reader:
        yield LeftOut("Running the model, until its tokenizer answers.", _OUTPUTS)
    else:
        options.progress("running the model")
        check = _check_wrapped_model if is_wrapped(manifest.model) else _check_nanochat_model
        try:
            yield from check(repo, manifest.model, options, functools.partial(reader.ask, "run_script"))
        except TooSlow as late:
            yield reader.check("time limit", 1, "limits", [late.finding])


def card_examples(repo: Repo) -> tuple[list[str], list[str]]:
    """The examples that `pack` wrote into the card, for the tokenizer and the model. No other code there is run."""
    path = repo.folder / README
    return examples_in(path.read_text("utf-8", "replace") if path.is_file() else "")


def source_folder(options: VerifyOptions) -> Path | None:
    """The folder that may hold the model which the repo was made from."""
    place = options.model or options.against
    return folder if place is not None and (folder := Path(place).expanduser()).is_dir() else None


def _check_nanochat_model(
    repo: Repo, record: Mapping[str, Any], options: VerifyOptions, run: Callable[[str, Any], Any]
) -> Iterator[Check | LeftOut]:
    source = source_folder(options)
    if not (source and models.find_checkpoint(source, models.ModelOptions())):
        source = None
        yield LeftOut(
            "Each tensor against the checkpoint: pass --against its nanochat directory.", "the checkpoint's weights"
        )
    if options.nanochat_code is None:
        yield LeftOut(
            "Your own network: a checkpoint does not show a fork's changes to nanochat/gpt.py, such as another "
            "activation. Pass --nanochat-code with the checkout that trained the model.",
            "your own network, which was not run (--nanochat-code)",
        )
    yield from models.check_model(
        repo.folder, record, run, source=source, nanochat_code=options.nanochat_code, python=options.python
    )


def _check_wrapped_model(
    repo: Repo, record: Mapping[str, Any], options: VerifyOptions, run: Callable[[str, Any], Any]
) -> Iterator[Check | LeftOut]:
    models.require_torch(f"{repo.label}: checking a model")
    from ..models.wrapped.checking import check_network

    source = None if options.is_copy else options.network
    if not (source or options.is_copy):
        yield LeftOut(
            "The weights and the logits against the original: pass --model CHECKPOINT and --model-code FILE.py:NAME.",
            "the checkpoint and your own module (--model-code)",
        )
    yield from check_network(repo.folder, record, run, source, options.python)
