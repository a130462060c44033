"""Work on threads, in order, and with a bounded amount in flight. Work that nobody waits for any more is stopped."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextvars import ContextVar, copy_context
from threading import Event
from typing import Any, TypeVar

from refpass.errors import StoreStalled

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")

# One event for each pool that this code runs inside of.
_stops: ContextVar[tuple[Event, ...]] = ContextVar("refpass_stops", default=())


def raise_if_stopped(also: Event | None = None) -> None:
    if any(stop.is_set() for stop in _stops.get()) or (also and also.is_set()):
        raise StoreStalled("the transfer was stopped, since the task is ending. Run the task again.")


class Pool:
    """Threads for one transfer. No work is still running when its block ends."""

    def __init__(self, workers: int) -> None:
        self._executor, self._stop = ThreadPoolExecutor(workers, "refpass"), Event()

    def submit(self, work: Callable[..., _Result], *arguments: Any) -> Future[_Result]:
        context = copy_context()
        context.run(_stops.set, (*_stops.get(), self._stop))
        return self._executor.submit(context.run, work, *arguments)

    def __enter__(self) -> "Pool":
        return self

    def __exit__(self, cls: type[BaseException] | None, *_: object) -> None:
        """After an error, running requests may finish, so that what they wrote can be deleted.

        Airflow's timeout and a KeyboardInterrupt are no Exceptions. They must not wait for a store that has stalled.
        """
        if cls is not None and not issubclass(cls, Exception):
            self._stop.set()
        try:
            self._executor.shutdown(cancel_futures=True)
        finally:
            self._stop.set()


def ordered(
    work: Callable[[_Item], _Result], items: Iterable[_Item], workers: int, ahead: int = 0
) -> Iterator[_Result]:
    """Like `Executor.map`, which would take all items at once."""
    if isinstance(items, list | range) and len(items) < 2:
        yield from map(work, items)
        return
    pending: deque[Future[_Result]] = deque()
    with Pool(workers) as pool:
        for item in items:
            pending.append(pool.submit(work, item))
            del item
            if len(pending) >= workers + ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def each(work: Callable[[_Item], _Result], items: Iterable[_Item], workers: int) -> list[_Result]:
    """All results at once. Enough is queued that one slow item idles no thread."""
    return list(ordered(work, items, workers, ahead=4 * workers))
