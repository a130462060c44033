"""Python's garbage collector scans a growing heap again and again, which makes wide tables and long lists slow."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def paused() -> Iterator[None]:
    if not gc.isenabled():  # by the user, or by another thread, which will enable it
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
