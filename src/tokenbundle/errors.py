"""The exception that the tooling raises for bad input."""

from collections.abc import Iterator


class BundleError(Exception):
    """A command could not run. As text it is one line: where, what is wrong, and what to do."""

    def __init__(self, cause: str, remedy: str = "", *, place: object = None) -> None:
        self.cause, self.remedy, self.place = cause, remedy, place
        super().__init__((cause if place is None else f"{place}: {cause}") + (f"; {remedy}" if remedy else ""))


class CheckFailed(BundleError):
    """A command that writes no report of its checks has found a fault."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error, and then those that led to it. Libraries often wrap the one that tells what happened."""
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        seen.append(error)
        yield error
        error = error.__cause__ or error.__context__
