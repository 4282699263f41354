"""What a verification is asked to do."""

import dataclasses
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ..families import Options
from ..models import OwnNetwork
from ..report import Check
from .id_checks import Sample
from .launcher import Launcher
from .reference_checks import TrainingFunction


@dataclass(frozen=True)
class VerifyOptions:
    against: str | os.PathLike[str] | None = None
    corpus: Sequence[str | os.PathLike[str]] = ()
    field: str = "text"
    trust_remote_code: bool = False
    python: str = sys.executable
    nanochat_code: Path | None = None
    strict: bool = False  # A warning fails the verification too.
    model: Path | None = None  # the folder that the repo's model came from, if that is not `against`
    network: OwnNetwork | None = None  # the checkpoint and the code that the repo's model came from
    source_calls: Check | None = None  # the comparison of a live source, or its own class, with the source's files
    reference: TrainingFunction | None = None
    # The repo is the download of a bundle that has just passed, so its hashes replace most checks.
    is_copy: bool = False
    source: Options = Options()  # for reading `against`
    progress: Callable[[str], None] = lambda step: None
    launcher: Launcher | None = None  # Several verifications may share a launcher.
    # Texts and ids from the check before an upload, which the check of the download uses again.
    samples: list[Sample] = dataclasses.field(default_factory=list)
