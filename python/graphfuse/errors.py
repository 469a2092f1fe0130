"""The exceptions that graphfuse raises. Their messages are those of the command line."""

from pathlib import Path


class Error(Exception):
    """Any failure in graphfuse."""

    file: Path | None = None
    """The file at fault, where there is one."""
    node: str | None = None
    """The name of the node at fault, where there is one."""


class FileError(Error, OSError):
    """A file could not be read or written."""


class InvalidError(Error, ValueError):
    """A model, a feed, a rule or a value that an op was given is wrong."""


class UnsupportedError(Error, NotImplementedError):
    """The model is sound, but needs an op, a type or a form that is not implemented."""


class LimitError(Error):
    """One of the `Limits` was passed."""


class DeadlineError(Error, TimeoutError):
    """A run took longer than its `timeout`."""


class UsageError(Error, ValueError):
    """The options contradict each other, or name something that does not exist."""


class MismatchError(Error):
    """A model's answers changed, or a required rewrite did not happen."""
