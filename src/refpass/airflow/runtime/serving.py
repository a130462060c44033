"""While a decorated function runs, `xcom_push` stores, and `xcom_pull` also reads the plain references of `save`."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

from refpass.airflow import stored
from refpass.airflow.compat import Context, TaskInstance
from refpass.airflow.runtime.inputs import TaskInputs
from refpass.airflow.runtime.output import TaskOutput

_OURS = "_is_refpass"


def pulls_resolved(context: Context, inputs: TaskInputs) -> AbstractContextManager[None]:
    pull = context["ti"].xcom_pull

    def xcom_pull(*args: Any, **kwargs: Any) -> Any:
        if stored.are_references_kept():  # for a template, or for `pull_reference`
            return pull(*args, **kwargs)
        with stored.references_kept():
            pulled = pull(*args, **kwargs)
        return inputs.resolve("an xcom_pull", pulled)

    return _replaced(context["ti"], xcom_pull)


def pushes_stored(context: Context, output: TaskOutput) -> AbstractContextManager[None]:
    push = context["ti"].xcom_push

    def xcom_push(key: str, value: Any, *args: Any, **kwargs: Any) -> Any:
        return push(key, output.pushed(key, value), *args, **kwargs)

    return _replaced(context["ti"], xcom_push)


@contextmanager
def _replaced(ti: TaskInstance, method: Callable[..., Any]) -> Iterator[None]:
    """The method of this name and its async twin, unless an outer call has replaced them already."""
    name = method.__name__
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
