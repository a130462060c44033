"""Files whose contents are not all on disk yet, although their task has returned them."""

import gc
import io
import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from refpass.errors import LossyValue

# Beside a database, SQLite and DuckDB keep what was committed and is not yet in its file, or what must be undone.
_LOG_SUFFIXES = ("-wal", "-journal", ".wal")


def refuse_open_database(path: Path) -> None:
    for log in (os.path.realpath(path) + suffix for suffix in _LOG_SUFFIXES):
        with suppress(OSError), open(log, "rb") as file:
            if file.read(16).strip(b"\0"):  # SQLite may keep a finished journal, with zeros at its start
                raise LossyValue(
                    f"{path} is not whole without {os.path.basename(log)} beside it. Close the database before you "
                    "return it: call close() on each connection, or dispose() on SQLAlchemy's engine."
                )


def flush(paths: Iterable[Path]) -> None:
    """Write out what Python's file objects still buffer for these files, or for files in these folders."""
    names = tuple(os.path.realpath(path) + "/" for path in paths)
    descriptors = set()
    with suppress(OSError):  # a system without /proc cannot tell
        for number in os.listdir("/proc/self/fd") if names else ():
            if (os.path.realpath(f"/proc/self/fd/{number}") + "/").startswith(names):
                descriptors.add(int(number))
    buffered = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
    for each in gc.get_objects() if descriptors else ():
        if type(each) in buffered:
            with suppress(ValueError, OSError, AttributeError):  # it is closed, or has no descriptor
                if each.fileno() in descriptors:
                    each.flush()
