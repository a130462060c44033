"""The errors that refpass raises. Each message gives the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager


class RefpassError(Exception):
    """The base of every refpass error."""


class MissingData(RefpassError):
    """The data is gone, was pruned, or is on another machine's disk."""


class CorruptData(RefpassError):
    """The size, checksum or row count differs from the reference, or the reference is damaged."""


class LossyValue(RefpassError):
    """The value cannot be stored or converted exactly."""


class EmptyData(RefpassError):
    """There are fewer rows than required, or None where data was promised."""


class CheckFailed(RefpassError):
    """The `check` of a result raised or returned False."""


class StorageError(RefpassError):
    """The store denied the request, could not be reached, or stalled."""


class ConfigError(RefpassError):
    """A URI, template, option or the wiring of a DAG is wrong, or an extra is missing."""


@contextmanager
def about(subject: str) -> Iterator[None]:
    """Put `subject` in front of the message of any refpass error, since low layers know no task or column."""
    try:
        yield
    except RefpassError as error:
        error.args = (f"{subject}: {error}",) if subject else error.args
        raise


@contextmanager
def spooling() -> Iterator[None]:
    """Around work on a temporary file."""
    try:
        yield
    except OSError as error:
        raise StorageError(f"cannot write a temporary file ({error}). Free some space there, or set TMPDIR.") from None


def brief(value: object, limit: int = 80) -> str:
    """A repr that is short enough for a message."""
    text = repr(value)
    return text if len(text) <= limit else text[: limit - 3] + "..."
