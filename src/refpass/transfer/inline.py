"""A small value inside its own reference, for what XCom would change. It is read as a stored file is."""

import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import cast

import msgspec

from refpass import formats
from refpass.formats.checksums import Buffer, checksum
from refpass.reference import Ref
from refpass.storage.store import ObjectInfo
from refpass.transfer.reading import StoredValue
from refpass.values import tables, tagged_json

_URI = "the value in the XCom"


def write(value: object) -> Ref:
    data, has_tags = tagged_json.serialize(value, msgspec.json.encode)
    # `expand_kwargs` renders Jinja in whatever it passes. In JSON these can occur only inside a string.
    data = re.sub(rb"\{(?=[{%#])", rb"\\u007b", data)
    ref = {
        "refpass": max(2, tagged_json.version_of(data)),
        "inline": data.decode(),
        "row_count": tables.count_rows(value),
        "format": formats.JSON,
        "type": tables.stored_type(value, exact=True),
        "size": len(data),
        "checksum": checksum(data),
        "tagged": has_tags,
    }
    return cast(Ref, ref)


def stored_value(ref: Ref) -> StoredValue:
    return StoredValue(ref, _URI, _Text(ref["inline"].encode(errors="replace")))


class _Text:
    """A store of one object, which is only read."""

    conn_id: str | None = None
    workers = 1

    def __init__(self, data: bytes) -> None:
        self._data = data

    def read(self, uri: str, start: int, stop: int) -> bytes:
        return self._data[start:stop]

    def stat(self, uri: str) -> ObjectInfo:
        return ObjectInfo(uri, len(self._data), 0)

    def writer(self, uri: str, size: int | None = None) -> AbstractContextManager[Callable[[Buffer], object]]:
        raise NotImplementedError

    def delete(self, uri: str) -> None:
        raise NotImplementedError

    def list(self, prefix: str) -> Iterator[ObjectInfo]:
        raise NotImplementedError
