"""Where refpass joins Airflow. The plugin installs this in every process, also for DAGs that never import refpass.

Airflow's deserializer alone gives every reader the data. It does not say who is reading, though, and some readers ask
for the reference or need only one item. So a few of Airflow's methods are wrapped, and this is the whole list. Each
wrapper gets the original as its first argument, and changes nothing for a value that refpass has not stored.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from refpass import reference
from refpass.airflow import compat, stored, templates
from refpass.airflow.compat import internals, xcoms
from refpass.airflow.dag.spec import is_enabled
from refpass.airflow.runtime import pulling, rendering, running


@cache
def install() -> None:
    xcoms.allow_class(reference.XCOM_CLASS, templates.for_the_orm)
    wrappers: dict[str, Callable[..., Any]] = {
        "reading a row": _read_row,
        "writing a row": _write_row,
        "pulling": pulling.xcom_pull,
        "rendering fields": rendering.render_fields,
        "picking mapped items": rendering.pick_items,
        "resolving .map()": rendering.resolve_map,
        "making a Jinja environment": templates.make_environment,
    }
    for purpose, wrapper in wrappers.items():
        internals.wrap(purpose, wrapper)


def _read_row(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return stored.read_row(partial(original, *args, **kwargs))


def _write_row(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """`enable` is the XCom backend, for the tasks that it serves."""
    row, value, serialize = xcoms.row_to_write(original, args, kwargs)
    context = running.context_of(row.dag_id, row.run_id, row.task_id)
    if context is not None:
        running.pushed_keys().add(row.key)
    if context is None or not is_enabled(context["dag"], row.task_id) or compat.is_in_a_web_request():
        return original(*args, **kwargs)
    from refpass.airflow.backend import offloading

    return serialize(offloading.for_enable(value, row))
