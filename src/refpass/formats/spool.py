"""Temporary files, for what is too large to hold in memory."""

import tempfile
from typing import IO

from refpass.errors import spooling


def temporary_file() -> IO[bytes]:
    """A file that is deleted when it is closed."""
    with spooling():
        return tempfile.TemporaryFile()
