"""Where one result goes, and the objects that were written for it so far."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

from refpass import formats, reference
from refpass.errors import ConfigError, RefpassError, StoreStalled
from refpass.formats.checksums import Sink
from refpass.formats.protocol import WriteStats
from refpass.reference import Ref
from refpass.storage import names
from refpass.storage.store import Store
from refpass.storage.uri import check_length, join


@dataclass(frozen=True)
class WriteOptions:
    format: str | None = None
    exact: bool = True
    one_file: bool = False
    is_one_table: bool = False  # a stream's batches are parts of one table, with one schema
    slim: bool = False  # the reference is one of many, so it gets less room
    fields: Mapping[str, object] = field(default_factory=dict)  # added to the reference
    # For what cannot be counted in advance: an open file, or a stream in a container. It runs before the file appears.
    enforce_rows: Callable[[int], None] = lambda rows: None


class Instance(NamedTuple):
    """One try of a task instance."""

    dag_id: str
    run_id: str
    task_id: str
    map_index: int
    try_number: int


@dataclass
class Destination:
    """With a `suffix`, `uri` is a fixed file path. Without one, it is the start of every name of this result."""

    store: Store
    uri: str
    suffix: str = ""
    task: str | None = None
    conn_id: str | None = None  # for the references, if the store was opened without one
    _written: list[str] = field(default_factory=list)
    _numbers: Iterator[int] = field(default_factory=count)

    @classmethod
    def of_task(
        cls, store: Store, uri: str, suffix: str, instance: Instance, key: str, conn_id: str | None = None
    ) -> "Destination":
        """For one XCom: the fixed file path, or else a new name below the prefix."""
        if not suffix:
            owner = names.owner(instance.dag_id, instance.run_id, instance.task_id)
            uri = join(uri, names.task_stem(owner, key, instance.map_index, instance.try_number))
        return cls(store, uri, suffix, instance.task_id, conn_id)

    def next_name(self) -> str:
        """The fixed file path, or else a new name that still lacks its extension."""
        number = next(self._numbers)
        if number and self.suffix:
            raise self.too_many("the result has several values")
        return f"{self.uri}-{number}" if number else self.uri

    def too_many(self, because: str) -> ConfigError:
        return ConfigError(f"{self.uri} is one file, but {because}. Give a prefix, which ends in '/'.")

    def file_uri(self, name: str, format: str) -> str:
        return name if self.suffix else name + formats.extension(format)

    @contextmanager
    def create(self, uri: str, size: int | None = None) -> Iterator[Sink]:
        """A new file. It appears when the block ends without an error. `size` is as in `Store.writer`."""
        check_length(uri)
        with self.store.writer(uri, size) as write:
            yield Sink(write)
        self._written.append(uri)

    def reference(self, options: WriteOptions, stats: WriteStats, **fields: object) -> Ref:
        fields |= {"conn_id": self.conn_id or self.store.conn_id, "task": self.task, **options.fields}
        fields["release"] = reference.RELEASE
        budget = reference.SLIM_BYTES if options.slim else reference.FULL_BYTES
        return reference.build(fields, stats.schema, budget, stats.version)

    @contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """No reference leads to what a failed write leaves, so this only saves space, and gives up easily."""
        try:
            yield
        except StoreStalled:  # each request to delete would wait as long again
            raise
        except Exception:
            if not self.suffix:
                with suppress(RefpassError):
                    while self._written:
                        self.store.delete(self._written.pop())
            raise
