"""Paths, buffers and file objects: which values stand for the contents of a file."""

import io
import os
from pathlib import Path
from typing import Any, TypeGuard

from refpass.errors import LossyValue


def is_path_class(cls: object) -> bool:
    """A path of fsspec's, such as an ObjectStoragePath, names something that every worker reaches already."""
    return isinstance(cls, type) and issubclass(cls, Path) and not hasattr(cls, "protocol")


def is_path(value: object) -> TypeGuard[Path]:
    return is_path_class(type(value))


def is_file_class(cls: type) -> bool:
    """Whether this is a buffer, an open file, an HTTP body, or anything else that is read like one."""
    has_methods = all(callable(getattr(cls, name, None)) for name in ("read", "close"))
    return issubclass(cls, io.IOBase) or has_methods or _wraps_a_file(cls)


def _wraps_a_file(cls: type) -> bool:
    """A named temporary file and urllib's response get their methods only when they are asked for."""
    return any((base.__module__, base.__name__) == ("tempfile", "_TemporaryFileWrapper") for base in cls.__mro__)


def split_buffer(buffer: io.BytesIO | io.StringIO) -> tuple[bytes, dict[str, object]]:
    """Its contents, and the fields for a reference that make them a buffer again."""
    if buffer.closed:
        raise LossyValue("the buffer is closed. Return it from outside its `with` block, or return .getvalue().")
    if isinstance(buffer, io.BytesIO):
        return buffer.getvalue(), {"buffer": "bytes", "position": buffer.tell()}
    return buffer.getvalue().encode(errors="surrogatepass"), {"buffer": "text", "position": buffer.tell()}


def build_buffer(data: bytes, ref: Any) -> io.BytesIO | io.StringIO:
    buffer = io.BytesIO(data) if ref["buffer"] == "bytes" else io.StringIO(data.decode(errors="surrogatepass"))
    buffer.seek(ref.get("position", 0))
    return buffer


def count_files(path: Path) -> int:
    """What counts as the rows of a path: the files in a folder, or 1 for a file that is not empty."""
    if os.path.isdir(path):
        return sum(len(files) for _, _, files in os.walk(path))
    return int(not os.path.isfile(path) or os.path.getsize(path) > 0)
