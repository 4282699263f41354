"""Another library's exception as a value, for code that goes on after it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

Result = TypeVar("Result")


@dataclass(frozen=True)
class Failure:
    """An exception that a library or a repo's code raised, in this process or in another."""

    kind: str  # the name of its class
    message: str

    def __str__(self) -> str:
        return f"{self.kind}: {self.message}"


def attempt(function: Callable[..., Result], *arguments: Any, **options: Any) -> Result | Failure:
    """Calls a library that may raise anything. Rust libraries raise Exception itself, or panic."""
    try:
        return function(*arguments, **options)
    except KeyboardInterrupt:
        raise
    except BaseException as error:
        return Failure(type(error).__name__, str(error))
