"""Outside a task, what one task's function returned reaches another's as it does in a run: through a store."""

import atexit
import shutil
import tempfile
from collections import deque
from collections.abc import Generator
from functools import cache
from typing import Any
from uuid import uuid4

from refpass.handoff import results
from refpass.handoff.annotations import ArgumentSpec
from refpass.handoff.options import Output, Write
from refpass.storage import opening, uri
from refpass.transfer.destination import Destination
from refpass.values import walk

# Nothing but its identity tells a result from a value that a test wrote by hand, which stays as it is.
_results: deque[tuple[Any, Output]] = deque(maxlen=32)


def note(result: Any, output: Output) -> None:
    if type(result) not in walk.JSON_SCALARS:
        _results.append((result, Output(format=output.format, exact=output.exact)))


def as_in_xcom(argument: Any, wanted: ArgumentSpec) -> Any:
    """The argument with each result in it stored. A generator that is to be a table or a list counts as one too."""
    outputs = {id(result): output for result, output in _results}
    if isinstance(argument, Generator) and wanted.takes_rows and not wanted.is_stream:
        outputs.setdefault(id(argument), Output())
    if not any(id(each) in outputs for level in walk.levels(argument, strict=False) for each in level.items):
        return argument

    def send(result: Any) -> Any:
        return results.send(result, Write("the result", outputs[id(result)]), _destination)

    return walk.replace(argument, lambda each: id(each) in outputs, send)


def _destination() -> Destination:
    location = uri.parse(_folder())
    return Destination(opening.open_store(location, None), uri.join(location.uri, uuid4().hex))


@cache
def _folder() -> str:
    folder = tempfile.mkdtemp(prefix="refpass-test-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
