"""Where refpass joins Airflow. The plugin installs this in every process, also for DAGs that never import refpass.

Airflow's deserializer alone gives every reader the data. It does not say who is reading, though, and some readers ask
for the reference or need only one item. So a few of Airflow's methods are wrapped, and this is the whole list. Each
wrapper gets the original as its first argument, and changes nothing for a value that refpass has not stored.
"""

import json
from collections.abc import Callable
from functools import cache, partial
from typing import Any

from refpass import reference
from refpass.airflow import compat, stored, templates
from refpass.airflow.compat import internals, xcoms
from refpass.airflow.dag.spec import is_enabled
from refpass.airflow.runtime import pulling, rendering, running, stale
from refpass.errors import about
from refpass.transfer import private


@cache
def install() -> None:
    xcoms.allow_class(reference.XCOM_CLASS, templates.for_the_orm)
    wrappers: dict[str, Callable[..., Any]] = {
        "reading a row": _read_row,
        "writing a row": _write_row,
        "pulling": pulling.xcom_pull,
        "rendering fields": rendering.render_fields,
        "picking mapped items": rendering.pick_items,
        "resolving a result": stale.resolve_result,
        "resolving .map()": rendering.resolve_map,
        "saving rendered fields": _as_strict_json,
        "making a Jinja environment": templates.make_environment,
    }
    for purpose in internals.purposes():
        internals.wrap(purpose, wrappers[purpose])


def _as_strict_json(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Airflow fails a task that has NaN in a field, or before 3.2 integer keys. An exact result may have either."""
    return json.loads(json.dumps(original(*args, **kwargs), default=str), parse_constant=str)


def _read_row(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return stored.read_row(partial(original, *args, **kwargs))


def _write_row(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`enable` is the XCom backend, for the tasks that it serves. A task with a history notes what it pushes."""
    row, value, serialize = xcoms.row_to_write(original, args, kwargs)
    context = running.context_of(row.dag_id, row.run_id, row.task_id)
    if context is None or compat.is_in_a_web_request():
        return original(*args, **kwargs)
    running.pushed_keys().add(row.key)
    if is_enabled(context["dag"], row.task_id):
        from refpass.airflow.backend import offloading

        value = offloading.for_enable(value, row)
    if not xcoms.is_airflows_own_key(row.key):
        with about(f"the XCom of task {row.task_id!r}"):
            private.refuse_names(value)
    serialized = serialize(value)

    if not xcoms.is_airflows_own_key(row.key) and (recorder := running.recorder()):
        row_bytes = None if value is None else xcoms.to_row_bytes(serialized)
        recorder.add_row(row.key, row_bytes, may_copy=not compat.has_another_backend())
    return serialized
