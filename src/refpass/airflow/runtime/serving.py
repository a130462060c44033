"""While a task or a callback runs, `xcom_push` stores, and `xcom_pull` and `loop` give data."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from refpass.airflow.compat import Context, TaskInstance, loops
from refpass.airflow.runtime.inputs import TaskInputs
from refpass.airflow.runtime.output import TaskOutput

_OURS = "_is_refpass"


@contextmanager
def pulls_resolved(context: Context, inputs: TaskInputs) -> Iterator[None]:
    pull, loop = context["ti"].xcom_pull, context.get("loop")
    if loops.is_loop(loop):
        context["loop"] = inputs.served_loop(loop)
    try:
        with _replaced(context["ti"], "xcom_pull", lambda *args, **kwargs: inputs.pulled(pull(*args, **kwargs))):
            yield
    finally:
        if loops.is_loop(loop):
            context["loop"] = loop


@contextmanager
def pushes_stored(context: Context, output: TaskOutput) -> Iterator[None]:
    push = context["ti"].xcom_push

    def stored(key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        return push(key, output.pushed(key, value), *args, **kwargs)

    with _replaced(context["ti"], "xcom_push", stored):
        yield


@contextmanager
def _replaced(ti: TaskInstance, name: str, method: Callable[..., Any]) -> Iterator[None]:
    """The method and its async twin, unless an outer call has replaced them already."""
    if hasattr(getattr(ti, name), _OURS):
        yield
        return
    setattr(method, _OURS, True)
    methods = {name: method} | ({f"a{name}": partial(asyncio.to_thread, method)} if hasattr(ti, f"a{name}") else {})
    before = {each: ti.__dict__[each] for each in methods if each in ti.__dict__}
    ti.__dict__.update(methods)
    try:
        yield
    finally:
        for each in methods:
            del ti.__dict__[each]
        ti.__dict__.update(before)
