"""What a generator task yields: Airflow's Metadata goes to Airflow, and the rest is the stream."""

import asyncio
from collections.abc import AsyncIterator, Generator, Iterator
from typing import Any

from refpass.airflow.compat import Context, assets
from refpass.errors import ConfigError
from refpass.transfer.batches import put_back


def without_metadata(generator: Generator[Any, Any, Any], context: Context) -> Any:
    """The stream of what is not Airflow's Metadata. If there is none, the generator's return value is the result."""
    returned, saw_metadata = [], False

    def data() -> Iterator[Any]:
        nonlocal saw_metadata
        while True:
            try:
                item = next(generator)
            except StopIteration as stop:
                returned.append(stop.value)
                return
            if assets.is_metadata(item):
                assets.record_metadata(item, context)
                saw_metadata = True
            else:
                yield item
            del item

    def stream(first: list[Any]) -> Iterator[Any]:
        yield from put_back(first, items)
        if returned[0] is not None:
            raise ConfigError(
                "it both yields data and returns a value, and only one can be its result. Yield that too."
            )

    items = data()
    for item in items:
        return stream([item])
    return returned[0] if saw_metadata or returned[0] is not None else iter(())


def synchronous(items: AsyncIterator[Any]) -> Generator[Any, None, None]:
    loop = asyncio.new_event_loop()
    try:
        while True:
            yield loop.run_until_complete(anext(items))
    except StopAsyncIteration:
        return
    finally:
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
