"""A stream for a function that a decorator may call again, as one for retries does."""

import inspect
import sys
from collections.abc import Callable, Iterator
from functools import partial
from itertools import chain, count
from types import CodeType, FrameType
from typing import Any

from refpass.handoff.annotations import ArgumentSpec
from refpass.values import walk


def argument_of(
    function: Callable[..., Any], receive: Callable[[ArgumentSpec], Any], value: Any, wanted: ArgumentSpec
) -> Any:
    """What `receive` makes of the value. For a function with a decorator, its streams can start again."""
    code: Any = getattr(inspect.unwrap(function), "__code__", None)
    has_a_decorator = hasattr(function, "__wrapped__") and code is not None
    if not has_a_decorator or not wanted.mentions_stream or isinstance(value, Iterator):
        return receive(wanted)
    return _with_restarts(partial(receive, wanted.as_iterator()), code)


def _with_restarts(read: Callable[[], Any], function: CodeType) -> Any:
    """What `read` gives, with each stream in it made to start again whenever the function does."""
    numbers = count()

    def read_again(number: int) -> Iterator[Any]:
        streams: list[Iterator[Any]] = walk.find(read(), _is_stream)
        return streams[number]

    return walk.replace(
        read(), _is_stream, lambda items: Restarting(items, partial(read_again, next(numbers)), function)
    )


def _is_stream(value: object) -> bool:
    """A file object or an Arrow reader is an iterator too, and must stay of its own class."""
    return isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools")


class Restarting(Iterator[Any]):
    """Each call of the function reads from the first item. The decorator hands it the same object every time.

    Only the stack can tell a second call from a second loop, which must go on where the first one stopped.
    """

    def __init__(self, items: Iterator[Any], read_again: Callable[[], Iterator[Any]], function: CodeType) -> None:
        self._items, self._read_again, self._function = items, read_again, function
        self._reader: FrameType | None = None
        self._call: FrameType | None = None

    def __next__(self) -> Any:
        if (reader := sys._getframe(1)) is not self._reader:
            stacks = chain([reader], sys._current_frames().values())  # the function may have started threads
            self._reader, call = reader, next(filter(None, map(self._call_in, stacks)), self._call)
            if self._call is not None and call is not self._call:
                self._items = self._read_again()
            self._call = call
        return next(self._items)

    def _call_in(self, frame: FrameType | None) -> FrameType | None:
        """The outermost, since the function may call itself."""
        found = None
        while frame is not None:
            found, frame = frame if frame.f_code is self._function else found, frame.f_back
        return found

    def __aiter__(self) -> "Restarting":
        return self

    async def __anext__(self) -> Any:
        try:
            return next(self)
        except StopIteration:
            raise StopAsyncIteration from None
