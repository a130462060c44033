"""The errors that refpass raises. Each message gives the cause and the remedy."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any


class RefpassError(Exception):
    """The base of every refpass error. Its one argument is a message with the cause and the remedy.

    Example:
        try:
            orders = refpass.load(ref)
        except refpass.RefpassError as error:
            print(error)
    """


class MissingData(RefpassError):
    """The data is gone, was pruned, or is on another machine's disk.

    Example:
        refpass.load(ref)  # after cleanup() has deleted the run's data
    """


class CorruptData(RefpassError):
    """The size, checksum or row count differs from the reference, or the reference is damaged.

    Example:
        refpass.load(ref)  # after something else has overwritten the file
    """


class LossyValue(RefpassError):
    """The value cannot be stored or converted exactly.

    Example:
        refpass.save(object(), "data/")
    """


class NotATable(LossyValue):
    """The value has no rows and columns at all, so a task that is annotated with a table gets it as it is."""


NotATable.__name__ = LossyValue.__name__  # the name that logs show, and that the docs explain


class EmptyData(RefpassError):
    """There are fewer rows than required, or None where data was promised.

    Example:
        @refpass.task(min_rows=1)
        def extract() -> list[dict]:
            return []
    """


class CheckFailed(RefpassError):
    """The `check` of a result raised or returned False.

    Example:
        @refpass.task(check=lambda orders: orders.id.is_unique)
        def extract() -> pd.DataFrame:
            return pd.DataFrame({"id": [1, 1]})
    """


class StorageError(RefpassError):
    """The store denied the request, could not be reached, or stalled.

    Example:
        refpass.save(orders, "s3://a-bucket-that-does-not-exist/")
    """


class StoreStalled(StorageError):
    """The wait for a store was given up, since it made no progress or the task is ending. Ask it nothing more."""


StoreStalled.__name__ = StorageError.__name__  # the name that logs show, and that the docs explain


class ConfigError(RefpassError):
    """A URI, a template, an option or the wiring of a DAG is wrong, or an extra is missing.

    Example:
        refpass.save(orders, "orders.json", format="parquet")
    """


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


def check_count(name: str, value: Any, *, least: int) -> None:
    """Refuse an option that is neither None nor a whole number."""
    if value is not None and (isinstance(value, bool) or not hasattr(value, "__index__") or value < least):
        raise ConfigError(f"{name} must be a whole number of at least {least}, not {brief(value)}.")


def check_duration(name: str, value: object) -> None:
    if value is not None and not (isinstance(value, timedelta) and value > timedelta(0)):
        raise ConfigError(f"{name} must be a timedelta above zero, such as timedelta(days=7), not {brief(value)}.")
