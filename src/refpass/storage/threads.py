"""Work on threads, in order, and with a bounded amount in flight."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def ordered(
    work: Callable[[_Item], _Result], items: Iterable[_Item], workers: int, ahead: int = 0
) -> Iterator[_Result]:
    """Like `Executor.map`, which would take all items at once. No work is still running when this ends."""
    if isinstance(items, list | range) and len(items) < 2:
        yield from map(work, items)
        return
    pending: deque[Future[_Result]] = deque()
    pool = ThreadPoolExecutor(workers, "refpass")
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            del item
            if len(pending) >= workers + ahead:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)


def each(work: Callable[[_Item], _Result], items: Iterable[_Item], workers: int) -> list[_Result]:
    """All results at once. Enough is queued that one slow item idles no thread."""
    return list(ordered(work, items, workers, ahead=4 * workers))
