"""Outside a task, what one task's function returned reaches another's as it does in a run: through a store."""

import atexit
import shutil
import tempfile
from collections import deque
from collections.abc import Generator, Iterator
from functools import cache
from pathlib import Path
from typing import Any
from uuid import uuid4

from refpass.handoff import results, separating
from refpass.handoff.annotations import ArgumentSpec
from refpass.handoff.options import Output, Write
from refpass.storage import opening, uri
from refpass.transfer.destination import Destination
from refpass.values import walk

# Nothing but its identity tells a result from a value that a test wrote by hand, which stays as it is.
_results: deque[tuple[Any, Output]] = deque(maxlen=32)
_used_up: deque[tuple[Any, Any]] = deque(maxlen=32)  # streams, each with what a second consumer gets for it


def note(result: Any, output: Output) -> None:
    if type(result) not in walk.JSON_SCALARS:
        _results.append((result, Output(format=output.format, exact=output.exact)))


def as_in_xcom(argument: Any, wanted: ArgumentSpec) -> Any:
    """The argument with each result in it stored."""
    outputs = {id(result): output for result, output in _results}
    if _stands_for_a_result(argument, wanted):
        outputs.setdefault(id(argument), Output())
    if not any(id(each) in outputs for level in walk.levels(argument, strict=False) for each in level.items):
        return argument

    def send(result: Any) -> Any:
        if stored := [sent for stream, sent in _used_up if stream is result]:
            return stored[0]
        sent = results.send(result, Write("the result", outputs[id(result)]), _destination)
        if separating.holds_streams(result):
            _used_up.append((result, sent))
        return sent

    return walk.replace(argument, lambda each: id(each) in outputs, send)


def _stands_for_a_result(argument: Any, wanted: ArgumentSpec) -> bool:
    """Whether a value that a test wrote by hand becomes what its annotation asks for only by way of a store."""
    if wanted.is_stream:
        return wanted.read.narrows and isinstance(argument, list | Iterator | Path)
    return wanted.takes_rows and isinstance(argument, Generator | Path)


def _destination() -> Destination:
    location = uri.parse(_folder())
    return Destination(opening.open_store(location, None), uri.join(location.uri, uuid4().hex))


@cache
def _folder() -> str:
    folder = tempfile.mkdtemp(prefix="refpass-test-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
