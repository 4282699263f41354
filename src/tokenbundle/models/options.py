"""What a user may choose about a model, checked before any file is read."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from ..errors import BundleError

# From the least to the most tuned, each with the folder that nanochat keeps it in.
STAGE_FOLDERS = {
    "base": "base_checkpoints",
    "mid": "mid_checkpoints",
    "sft": "chatsft_checkpoints",
    "rl": "chatrl_checkpoints",
}
DTYPES = ("float32", "bfloat16", "float16")
SETTINGS = ("rope_theta", "qk_scale", "value_gate_scale", "short_window", "logit_softcap", "window_pattern")


@dataclass(frozen=True)
class ModelOptions:
    """Which checkpoint to take and how to write it. `settings` replaces constants that a checkpoint cannot show."""

    stage: str | None = None
    tag: str | None = None
    step: int | None = None
    dtype: str | None = None
    settings: Mapping[str, str | float | int] = field(default_factory=dict)
    stock: bool = False

    def __post_init__(self) -> None:
        if self.stage not in (None, *STAGE_FOLDERS):
            raise BundleError(f"--stage {self.stage!r}: no such stage", f"choose from {', '.join(STAGE_FOLDERS)}.")
        if self.dtype not in (None, *DTYPES):
            raise BundleError(f"--dtype {self.dtype!r}: not supported", f"choose from {', '.join(DTYPES)}.")
        object.__setattr__(self, "settings", parse_settings(self.settings or {}, "--set"))


def parse_settings(settings: Mapping[str, Any], origin: object) -> dict[str, Any]:
    """The settings with their proper types. Values may be spelled as text; errors start with `origin`."""
    return {key: _parse_setting(key, value, f"{origin} {key}={value!r}") for key, value in settings.items()}


def spell_settings(settings: Mapping[str, Any]) -> str:
    """The settings as `--set` takes them."""
    return ", ".join(f"{key}={value}".removesuffix(".0") for key, value in settings.items())


def _parse_setting(key: str, value: Any, place: str) -> str | float | int:
    if key not in SETTINGS:
        raise BundleError("no such constant", f"choose from {', '.join(SETTINGS)}.", place=place)
    if key == "window_pattern":
        if not isinstance(value, str) or not re.fullmatch("[SLsl]+", value):
            raise BundleError("not a window pattern", "use only the letters S and L, as in SSSL.", place=place)
        return value
    try:
        number = float(str(value))
    except ValueError:
        number = math.nan
    if not 0 < number < math.inf:
        raise BundleError("not a positive number", "give the value that the model was trained with.", place=place)
    if key != "short_window":
        return number
    if not number.is_integer() or number >= 2**31:
        raise BundleError("not a count of tokens", "give a whole number, such as 512.", place=place)
    return int(number)
