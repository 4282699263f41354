"""The one exception that the tooling raises for bad input."""

from collections.abc import Iterator


class BundleError(Exception):
    """A command could not run. The message is one line: what is wrong, where, and what to do."""


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """An error, and then those that led to it. Libraries often wrap the one that tells what happened."""
    seen: list[BaseException] = []
    while error is not None and error not in seen:
        seen.append(error)
        yield error
        error = error.__cause__ or error.__context__
