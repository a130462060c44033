"""Paths, buffers and file objects: which values stand for the contents of a file."""

import io
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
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
    gives_frames = cls.__module__.startswith("pandas.")  # such as `read_csv` with a chunksize
    return issubclass(cls, io.IOBase) or (has_methods and not gives_frames) or _wraps_a_file(cls)


def _wraps_a_file(cls: type) -> bool:
    """A named temporary file and urllib's response get their methods only when they are asked for."""
    return any((base.__module__, base.__name__) == ("tempfile", "_TemporaryFileWrapper") for base in cls.__mro__)


@contextmanager
def positions_kept(values: Iterable[Any]) -> Iterator[None]:
    """Afterwards, each file among the values is where it was, if it can seek."""
    positions = []
    for file in values:
        with suppress(AttributeError, OSError, ValueError):
            if is_file_class(type(file)) and file.seekable():
                positions.append((file, file.tell()))
    yield
    for file, position in positions:
        with suppress(OSError, ValueError):  # it was closed, or it unpacks a stream that cannot seek
            file.seek(position)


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
    """What counts as the rows of a path: the files that have bytes. What is no file counts, and is refused later."""
    in_folder = (os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names)
    files = in_folder if os.path.isdir(path) else [str(path)]
    return sum(not os.path.isfile(file) or os.path.getsize(file) > 0 for file in files)
