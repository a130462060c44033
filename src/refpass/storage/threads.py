"""Work on threads, in order, and with a bounded amount in flight. Work that nobody waits for any more is stopped."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextvars import ContextVar, copy_context
from threading import Event
from typing import Any, TypeVar

from refpass.errors import StoreStalled

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")
_Pool = TypeVar("_Pool", bound="Pool")

POLL_SECONDS = 0.1
# One event for each pool that this code runs inside of.
_stops: ContextVar[tuple[Event, ...]] = ContextVar("refpass_stops", default=())


def raise_if_stopped(also: Event | None = None) -> None:
    if any(stop.is_set() for stop in _stops.get()) or (also and also.is_set()):
        raise StoreStalled("the transfer was stopped, since the task is ending. Run the task again.")


def result_of(future: Future[_Result]) -> _Result:
    """Use this in place of `future.result()`, which can sleep through a SIGTERM."""
    _wait_until_done(future)
    return future.result()


def _wait_until_done(future: Future[Any]) -> None:
    """Any thread may receive a signal, but only the main thread runs its handler, and only when it is awake."""
    while not future.done():
        wait([future], POLL_SECONDS)


class Pool:
    """Threads for one transfer. No work is still running when its block ends."""

    def __init__(self, workers: int) -> None:
        self._executor, self._stop = ThreadPoolExecutor(workers, "refpass"), Event()
        self._unfinished: set[Future[Any]] = set()

    def submit(self, work: Callable[..., _Result], *arguments: Any) -> Future[_Result]:
        context = copy_context()
        context.run(_stops.set, (*_stops.get(), self._stop))
        future = self._executor.submit(context.run, work, *arguments)
        self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        return future

    def __enter__(self: _Pool) -> _Pool:
        return self

    def __exit__(self, cls: type[BaseException] | None, *_: object) -> None:
        """After an error, running requests may finish, so that what they wrote can be deleted.

        Airflow's timeout and a KeyboardInterrupt are no Exceptions. They must not wait for a store that has stalled.
        """
        if cls is not None and not issubclass(cls, Exception):
            self._stop.set()
        try:
            self._executor.shutdown(wait=False, cancel_futures=True)
            for future in self._unfinished.copy():
                _wait_until_done(future)
            self._executor.shutdown()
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
                yield result_of(pending.popleft())
        while pending:
            yield result_of(pending.popleft())


def each(work: Callable[[_Item], _Result], items: Iterable[_Item], workers: int) -> list[_Result]:
    """All results at once. Enough is queued that one slow item idles no thread."""
    return list(ordered(work, items, workers, ahead=4 * workers))
