"""One call of a decorated function: resolve its arguments, run it, and store its result."""

import asyncio
import inspect
from collections.abc import AsyncIterator, Callable, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from refpass.airflow import compat
from refpass.airflow.compat import Context, assets, tasks
from refpass.airflow.dag import signatures
from refpass.airflow.dag.signatures import layers
from refpass.airflow.dag.spec import TaskSpec
from refpass.airflow.runtime.inputs import TaskInputs
from refpass.airflow.runtime.output import TaskOutput
from refpass.errors import ConfigError
from refpass.handoff.annotations import AS_STORED
from refpass.transfer.batches import put_back

# The wrappers that are running as the task, so that a function that calls itself gets data back.
_entered: ContextVar[tuple[Any, ...]] = ContextVar("refpass_entered", default=())


class _Call:
    def __init__(
        self, spec: TaskSpec, context: Context, args: Any, kwargs: Any, *, own: bool, streams: bool = True
    ) -> None:
        self._context, self._output = context, None
        self._inputs = TaskInputs(context) if spec.inputs else None
        if self._inputs:
            args, kwargs = self._inputs.arguments(spec, args, kwargs, own=own, streams=streams)
        self.args, self.kwargs = args, kwargs
        if spec.output and own:
            parameters = inspect.signature(spec.function).parameters.values()
            named = {p.name: p.default for p in parameters if p.default is not p.empty} | kwargs
            named |= zip(signatures.positional_names(spec.function, len(args)), args, strict=True)
            promised = signatures.spec_of(spec.function, "return", spec.local_names)
            self._output = TaskOutput(spec.output, context, named, promised, all_keys=spec.all_keys)
        if own:
            context["ti"].task.show_return_value_in_logs = False

    @contextmanager
    def xcoms_served(self, wrapper: Any) -> Iterator[None]:
        """While the function runs, `xcom_push` stores and `xcom_pull` resolves."""
        ti = self._context["ti"]
        push, pull = ti.xcom_push, ti.xcom_pull
        served: dict[str, Any] = {}
        if output := self._output:
            served["xcom_push"] = lambda key, value, *more, **named: push(
                key, output.pushed(key, value), *more, **named
            )
        if inputs := self._inputs:
            served["xcom_pull"] = lambda *args, **kwargs: inputs.resolve(
                "an xcom_pull", pull(*args, **kwargs), AS_STORED
            )
        served |= {
            f"a{name}": partial(asyncio.to_thread, call) for name, call in served.items() if hasattr(ti, f"a{name}")
        }
        before = {name: vars(ti)[name] for name in served if name in vars(ti)}
        vars(ti).update(served)
        token = _entered.set((*_entered.get(), wrapper))
        try:
            yield
        finally:
            _entered.reset(token)
            for name in served:
                del vars(ti)[name]
            vars(ti).update(before)

    def finish(self, value: Any) -> Any:
        if self._output is None:
            return value
        if isinstance(value, AsyncIterator):
            value = _synchronous(value)
        return self._output.result(_without_metadata(value, self._context) if isinstance(value, Generator) else value)


def call(spec: TaskSpec, wrapper: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    context = compat.current_context()
    task = context["ti"].task if context is not None else None
    if wrapper in _entered.get() or not any(layer is wrapper for layer in layers(tasks.callable_of(task))):
        called = _Call(spec, context, args, kwargs, own=False)
        return spec.function(*called.args, **called.kwargs)
    if inspect.iscoroutinefunction(inspect.unwrap(spec.function)):
        awaitable = _call_async(spec, wrapper, context, args, kwargs)
        return awaitable if tasks.is_async(task) else asyncio.run(awaitable)
    called = _Call(spec, context, args, kwargs, own=True)
    if spec.output is None and inspect.isgeneratorfunction(spec.function):
        return _generate(spec, wrapper, called)
    with called.xcoms_served(wrapper):
        return called.finish(spec.function(*called.args, **called.kwargs))


def _generate(spec: TaskSpec, wrapper: Any, called: _Call) -> Any:
    with called.xcoms_served(wrapper):
        return (yield from spec.function(*called.args, **called.kwargs))


async def _call_async(spec: TaskSpec, wrapper: Any, context: Context, args: Any, kwargs: Any) -> Any:
    called = await asyncio.to_thread(_Call, spec, context, args, kwargs, own=True)
    with called.xcoms_served(wrapper):
        return await asyncio.to_thread(called.finish, await spec.function(*called.args, **called.kwargs))


def call_in_subprocess(spec: TaskSpec, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    called = _Call(spec, compat.current_context(), args, kwargs, own=True, streams=False)
    return called.finish(run(*called.args, **called.kwargs))


def _without_metadata(generator: Generator[Any, Any, Any], context: Context) -> Any:
    """The stream of what is not Airflow's Metadata. If there is none, the generator's return value is the result."""
    returned, saw_metadata = [], False

    def data() -> Iterator[Any]:
        nonlocal saw_metadata
        while True:
            try:
                item = next(generator)
            except StopIteration as stop:
                returned.append(stop.value)
                return
            if assets.is_metadata(item):
                assets.record_metadata(item, context)
                saw_metadata = True
            else:
                yield item
            del item

    def stream(first: list[Any]) -> Iterator[Any]:
        yield from put_back(first, items)
        if returned[0] is not None:
            raise ConfigError(
                "it both yields data and returns a value, and only one can be its result. Yield that too."
            )

    items = data()
    for item in items:
        return stream([item])
    return returned[0] if saw_metadata or returned[0] is not None else iter(())


def _synchronous(items: AsyncIterator[Any]) -> Generator[Any, None, None]:
    loop = asyncio.new_event_loop()
    try:
        while True:
            yield loop.run_until_complete(anext(items))
    except StopAsyncIteration:
        return
    finally:
        loop.run_until_complete(loop.shutdown_asyncgens())
        loop.close()
