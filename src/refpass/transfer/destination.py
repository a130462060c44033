"""Where one result goes, and the objects written for it so far."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any, TypeVar

from refpass import formats, reference
from refpass.errors import ConfigError, RefpassError
from refpass.formats.checksums import Sink
from refpass.reference import Ref
from refpass.storage.store import Store

_Result = TypeVar("_Result")


@dataclass(frozen=True)
class WriteOptions:
    """How a value is written."""

    format: str | None = None
    exact: bool = True
    one_file: bool = False
    slim: bool = False
    fields: dict[str, Any] = field(default_factory=dict)


@dataclass
class Destination:
    """`uri` is an exact place if there is a `suffix`, and else the stem that all names of this result start with."""

    store: Store
    uri: str
    suffix: str = ""
    task: str | None = None
    written: list[str] = field(default_factory=list)
    _numbers: Iterator[int] = field(default_factory=count)

    def claim(self) -> str:
        """The next name that is free: the exact place, or a stem that still lacks its extension."""
        number = next(self._numbers)
        if number and self.suffix:
            raise self.too_many("the result has several values")
        return f"{self.uri}-{number}" if number else self.uri

    def too_many(self, because: str) -> ConfigError:
        return ConfigError(f"{self.uri} is one file, but {because}. Give a prefix, which ends in '/'.")

    def file(self, name: str, format: str) -> str:
        return name if self.suffix else name + formats.EXTENSIONS[format]

    def put(self, uri: str, produce: Callable[[Sink], _Result]) -> tuple[_Result, dict[str, Any]]:
        """Write one file. Returns what `produce` did, and the file's size and checksums."""
        with self.store.writer(uri) as write:
            sink = Sink(write)
            result = produce(sink)
        self.written.append(uri)
        return result, sink.entry()

    def reference(self, options: WriteOptions, schema: list[tuple[str, str]], **fields: Any) -> Ref:
        fields |= {"conn_id": self.store.conn_id, "task": self.task} | options.fields
        return reference.build(fields, schema, reference.SLIM_BYTES if options.slim else reference.FULL_BYTES)

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """No reference leads to what a failed write leaves, so this only saves space, and gives up easily."""
        try:
            yield
        except Exception as error:
            if not self.suffix and not isinstance(error.__cause__, TimeoutError):
                with suppress(RefpassError):
                    while self.written:
                        self.store.delete(self.written.pop())
            raise
