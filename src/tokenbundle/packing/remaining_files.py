"""The files of a source that are not in the bundle and that no config names.

A loader may still read such a file, so one of the kinds that loaders read is neither sent nor left behind on a guess.
"""

import re
from collections.abc import Collection, Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import PurePosixPath

from ..bundle.names import CONFIG, GENERATION_CONFIG, is_inside, is_model_setting
from ..bundle.released import is_released_name
from ..errors import BundleError
from .options import ModelChoice

_READ_BY_LOADERS = re.compile(
    r"(?i).*\.(json|py|jinja2?|j2|safetensors|bin|pt|pth|ckpt|pkl|h5|keras|msgpack|ot|onnx|onnx_data|gguf|tflite|np[yz])"
)
_TRAINER_STATE = re.compile(
    r"(checkpoint-\d+|global_step\d+|runs|wandb|mlruns|optimizer_\d+|pytorch_model_fsdp_\d+|eval|completions)/.*"
    r"|(.*/)?__pycache__/.*|trainer_state\.json|training_args\.bin|(all|train|eval|test|predict)_results\.json"
    r"|(rank\d+-of-\d+-)?(optimizer|scheduler|scaler|sampler|rng_state|random_states)(_\d+)?\.(pt|pth|bin|pkl)"
    r"|zero_to_fp32\.py"
)
_MOST_NAMED = 6


def matches(name: str, globs: Iterable[str]) -> bool:
    """`*` also matches `/`, as for the Hub's client, and a folder stands for all that is in it."""
    paths = (name, *map(str, PurePosixPath(name).parents[:-1]))
    return any(fnmatchcase(path, glob.removeprefix("./").rstrip("/")) for glob in globs for path in paths)


def included(remaining: Iterable[str], choice: ModelChoice) -> list[str]:
    """A file that both kinds of glob match is left behind."""
    return [n for n in remaining if is_inside(n) and matches(n, choice.include) and not matches(n, choice.exclude)]


def refuse_idle_globs(place: object, remaining: Collection[str], sent: Collection[str], choice: ModelChoice) -> None:
    """Refuses an `--include` that matches nothing, and an `--exclude` that matches only files that are needed."""
    for glob in choice.include:
        if not any(matches(name, [glob]) for name in (*remaining, *sent)):
            raise BundleError(f"--include {glob!r} matches no file here", "check the glob.", place=place)
    for glob in choice.exclude:
        needed = [name for name in sent if matches(name, [glob])]
        if needed and not any(matches(name, [glob]) for name in remaining):
            raise BundleError(
                f"--exclude {glob!r} matches {needed[0]}, which readers load",
                "move that file out of the folder if you mean to publish without it.",
                place=place,
            )


def refuse_undecided(
    place: object, remaining: Iterable[str], choice: ModelChoice, *, has_model: bool, named: Collection[str] = ()
) -> None:
    """Beside a model, every file of a loader's kind needs a decision, and so does one that the model's files name.

    A tokenizer often lies among other things, so there only the files that a loader looks for by name need one.
    """

    def needs_decision(name: str) -> bool:
        if not has_model:
            return is_model_setting(name) and name not in (CONFIG, GENERATION_CONFIG)
        is_read = bool(_READ_BY_LOADERS.fullmatch(name)) or name in named
        return is_read and not (_TRAINER_STATE.fullmatch(name) or is_released_name(name))

    globs = (*choice.include, *choice.exclude)
    if undecided := [name for name in remaining if needs_decision(name) and not matches(name, globs)]:
        raise BundleError(
            f"no config names {_listed(undecided)}, but a loader may read such a file",
            "pass --include GLOB to send it, or --exclude GLOB to leave it behind.",
            place=place,
        )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
