"""What a generator task yields: Airflow's Metadata goes to Airflow, and the rest is the stream."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from itertools import islice
from typing import Any

from refpass.airflow.compat import Context, assets
from refpass.errors import ConfigError, LossyValue
from refpass.reference import is_ref
from refpass.transfer.batches import put_back


def as_result(value: Any, context: Context | None) -> Any:
    """What a function with `output` returned, with a generator of either kind as a plain stream."""
    if isinstance(value, AsyncIterator):
        value = _synchronous(value)
    return _without_metadata(value, context) if isinstance(value, Generator) else value


def _without_metadata(generator: Generator[Any, Any, Any], context: Context) -> Any:
    """The stream of what is not Airflow's Metadata. If there is none, the generator's return value is the result."""
    run = _Run(generator, context)
    if not run.has_data:
        return run.result

    def stream() -> Iterator[Any]:
        yield from run.data
        if run.returned is not None:
            raise ConfigError(
                "it both yields data and returns a value, and only one can be its result. Yield that too."
            )

    return list(stream()) if run.yields_references else stream()  # as records, they would stand in for their data


def under_enable(generator: Generator[Any, Any, Any], context: Context, store: Callable[[Any], Any]) -> Any:
    """Airflow makes the return value the result, and drops what is yielded. So that is stored only if there is none."""
    run = _Run(generator, context)
    if not run.has_data:
        return run.result
    try:
        stream = store(run.data)
    except LossyValue:
        deque(run.items, 0)
        if run.returned is None:
            raise
    return stream if run.returned is None else run.returned


class _Run:
    """A generator that has run up to its first item of data."""

    def __init__(self, generator: Generator[Any, Any, Any], context: Context) -> None:
        self.returned: Any = None
        self._saw_metadata = False
        self.items = self._items(generator, context)
        first = list(islice(self.items, 1))
        self.yields_references = any(map(is_ref, first))
        self.has_data, self.data = bool(first), put_back(first, self.items)

    @property
    def result(self) -> Any:
        """That of a generator without data."""
        return self.returned if self._saw_metadata or self.returned is not None else iter(())

    def _items(self, generator: Generator[Any, Any, Any], context: Context) -> Iterator[Any]:
        while True:
            try:
                item = next(generator)
            except StopIteration as stop:
                self.returned = stop.value
                return
            if assets.is_metadata(item):
                assets.record_metadata(item, context)
                self._saw_metadata = True
            else:
                yield item
            del item


def _synchronous(items: AsyncIterator[Any]) -> Generator[Any, None, None]:
    loop = asyncio.new_event_loop()
    try:
        while True:
            yield loop.run_until_complete(anext(items))
    except StopAsyncIteration:
        return
    finally:
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
