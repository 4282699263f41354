"""The stage of a verification that runs the repo's model."""

import functools
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from .. import models
from ..bundle.manifest import Manifest
from ..report import Check, LeftOut
from .options import VerifyOptions
from .reader import Reader, TooSlow
from .repo import Repo
from .saved_model_checks import check_saved_model

_OUTPUTS = "the model's outputs"


def check_model(
    repo: Repo, manifest: Manifest | None, options: VerifyOptions, reader: Reader | None, *, may_run: bool
) -> Iterator[Check | LeftOut]:
    """For any repo that has weights. `may_run` says whether the repo's code is ours or trusted.

    `reader` is the first process that loaded the repo. It can import torch if the manifest records a nanochat model.
    """
    if not (manifest and manifest.model is not None):
        if not options.is_copy:  # A copy has the hashes of a repo whose model has just been compared.
            yield from check_saved_model(repo, manifest, options, source_folder(options))
    elif not may_run:
        yield LeftOut("Running the model, whose code is not ours: pass --trust-remote-code.", _OUTPUTS)
    elif not reader:
        yield LeftOut("Running the model, until its tokenizer answers.", _OUTPUTS)
    else:
        yield from _check_nanochat_model(repo, manifest.model, options, reader)


def source_folder(options: VerifyOptions) -> Path | None:
    """The folder that may hold the model which the repo was made from."""
    place = options.model or options.against
    return folder if place is not None and (folder := Path(place).expanduser()).is_dir() else None


def _check_nanochat_model(
    repo: Repo, record: Mapping[str, Any], options: VerifyOptions, reader: Reader
) -> Iterator[Check | LeftOut]:
    options.progress("running the model")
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
    run = functools.partial(reader.ask, "run_script")
    try:
        yield from models.check_model(
            repo.folder, record, run, source=source, nanochat_code=options.nanochat_code, python=options.python
        )
    except TooSlow as late:
        yield reader.check("time limit", 1, "limits", [late.finding])
