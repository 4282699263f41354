"""The one exception that the tooling raises for bad input."""


class BundleError(Exception):
    """A command could not run. The message is one line: what is wrong, where, and what to do."""
