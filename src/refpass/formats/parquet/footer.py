"""Adding keys to a file's footer after its data was written. pyarrow can do that by itself only from release 17 on."""

import io
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from refpass.formats.checksums import Sink

BLOCKS_KEY, ASIDE_KEY = "refpass.blocks", "refpass.aside"
# The defaults refuse the footer of a very wide table, or one with very many categories.
NO_LIMITS = {"thrift_string_size_limit": 2**31 - 1, "thrift_container_size_limit": 2**31 - 1}
_MAGIC = b"PAR1"
# In Thrift's compact encoding: field 5, a list, with its number written out. Then a list of structs, of any length.
_KEY_VALUE_METADATA = b"\x09\x0a\xfc"


class Output(io.RawIOBase):
    """`file` is what the writer writes to."""

    def __init__(self, sink: Sink) -> None:
        self._sink, self._tail = sink, None if hasattr(pq.ParquetWriter, "add_key_value_metadata") else bytearray()
        self._is_closing = False
        self.file = sink if self._tail is None else self

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        if self._tail is None or not self._is_closing:
            return self._sink.write(data)
        self._tail += memoryview(data)
        return len(memoryview(data))

    def close_with(self, writer: pq.ParquetWriter, keys: dict[str, str]) -> None:
        if self._tail is None:
            writer.add_key_value_metadata(keys)
            return
        self._is_closing = True
        writer.close()
        self._sink.write(_with_keys(bytes(self._tail), {k.encode(): v.encode() for k, v in keys.items()}))


def _with_keys(tail: bytes, keys: dict[bytes, bytes]) -> bytes:
    """The footer's list of keys is written again at its end, where it replaces the first."""
    pairs = {**(pq.ParquetFile(pa.BufferReader(tail), **NO_LIMITS).metadata.metadata or {}), **keys}
    start = len(tail) - 8 - int.from_bytes(tail[-8:-4], "little")
    entries = b"".join(b"\x18" + _sized(name) + b"\x18" + _sized(text) + b"\0" for name, text in pairs.items())
    footer = tail[start:-9] + _KEY_VALUE_METADATA + _varint(len(pairs)) + entries + b"\0"
    return tail[:start] + footer + len(footer).to_bytes(4, "little") + _MAGIC


def _sized(data: bytes) -> bytes:
    return _varint(len(data)) + data


def _varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)
