"""One call of a decorated function or operator: resolve its arguments, run it, and store its result."""

import asyncio
import atexit
import inspect
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from refpass.airflow import compat
from refpass.airflow.compat import Context, Operator, tasks
from refpass.airflow.dag import signatures
from refpass.airflow.dag.spec import Function, TaskSpec, layers, output_of, specs_of
from refpass.airflow.runtime import generators, lost_changes, serving, unit_tests
from refpass.airflow.runtime.inputs import TaskInputs
from refpass.airflow.runtime.output import TaskOutput, skipping
from refpass.errors import ConfigError, about
from refpass.handoff import results
from refpass.handoff.annotations import AS_STORED
from refpass.handoff.options import Output, Write

# What is running as the task already, so that a function that calls itself gets data back.
_entered: ContextVar[tuple[TaskSpec, ...]] = ContextVar("refpass_entered", default=())
_INPUTS = "_refpass_inputs"


class _Call:
    """`is_own` says that this is the task itself, and not a callback or a helper that it calls."""

    def __init__(self, spec: TaskSpec, context: Context, args: Any = (), kwargs: Any = None, *, is_own: bool) -> None:
        self._spec, self._context, self._is_own = spec, context, is_own
        self.args, self.kwargs = args, kwargs or {}
        self._inputs = (
            (_inputs_of(context) if is_own and not spec.function else TaskInputs(context)) if spec.inputs else None
        )
        try:
            if self._inputs and spec.function:
                if is_own:
                    self._inputs.resolve_fields(context["ti"].task, with_arguments=False)
                self.args, self.kwargs = self._inputs.arguments(spec, args, self.kwargs, own=is_own)
            self._output = self._task_output(spec.output) if spec.output and is_own else None
            if self._output:
                self._output.try_the_store()
        except BaseException:
            self._remove_copies()
            raise
        if is_own and spec.function:
            context["ti"].task.show_return_value_in_logs = False
        if is_own and spec.function and spec.inputs and tasks.is_python_operator(type(context["ti"].task)):
            self._show_arguments(context["ti"].task)

    def _show_arguments(self, task: Operator) -> None:
        """`map_index_template` and callbacks read the arguments from the operator."""
        task.op_args, task.op_kwargs = self.args, self.kwargs

    def _task_output(self, output: Output) -> TaskOutput:
        spec, task = self._spec, self._context["ti"].task
        if spec.function is None:
            fields = {name: getattr(task, name, None) for name in task.template_fields}
            return TaskOutput(output, self._context, fields, AS_STORED, all_keys=spec.all_keys)
        named = signatures.defaults(spec.function) | signatures.by_name(spec.function, self.args, self.kwargs)
        promised = signatures.spec_of(spec.function, "return", spec.local_names)
        return TaskOutput(output, self._context, named, promised, all_keys=spec.all_keys)

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.callback(self._end)
            if self._inputs and self._context is not None:
                stack.enter_context(serving.pulls_resolved(self._context, self._inputs))
            if self._output:
                stack.enter_context(serving.pushes_stored(self._context, self._output))
            if self._is_own:
                stack.callback(_entered.reset, _entered.set((*_entered.get(), self._spec)))
            try:
                yield
            except BaseException as error:
                if self._output and tasks.is_deferral(error):
                    self._output.close()
                raise
            if self._is_own and self._inputs:
                lost_changes.refuse(self._inputs.copies.changed, self._context)
            if self._output:
                self._output.close()

    def _end(self) -> None:
        """The copies may still be read after the function has ended.

        Some operators only start their work then, as `@task.bash` does. A lazy table runs when its rows are needed.
        A unit test looks at the Path that the function returns.
        """
        copies, running = self._inputs and self._inputs.copies, compat.current_context()
        task = self._context["ti"].task if self._is_own and self._spec.function else None
        works_on = task is not None and not tasks.is_python_operator(type(task)) and not tasks.is_sensor(type(task))
        is_scanned_later = bool(copies and copies.is_scanned and not self._output)
        if not copies or not copies.is_used or not (works_on or is_scanned_later or self._context is None):
            self._remove_copies()
        elif running is not None:
            tasks.call_at_the_end(running["ti"].task, self._remove_copies)
        else:
            atexit.register(self._remove_copies)

    def _remove_copies(self) -> None:
        if self._inputs:
            self._inputs.copies.remove()

    def finish(self, value: Any) -> Any:
        if self._output is None:
            return value
        value = generators.as_result(value, self._context)
        return self._output.of_function(value) if self._spec.function else self._output.publish(value)


def _inputs_of(context: Context) -> TaskInputs:
    """Those of an operator, whose copies must last from `pre_execute` to the end of `execute`."""
    inputs: TaskInputs = vars(context["ti"].task).pop(_INPUTS, None) or TaskInputs(context)
    return inputs


def _is_entered(spec: TaskSpec) -> bool:
    return any(each is spec for each in _entered.get())


def call(spec: TaskSpec, wrapper: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    function, context = spec.function, compat.current_context()
    assert function is not None
    task = context["ti"].task if context is not None else None
    if _is_entered(spec) or not _is_function_of(task, wrapper):
        return _call_helper(spec, function, wrapper, args, kwargs)
    if inspect.iscoroutinefunction(inspect.unwrap(function)):
        awaitable = _call_async(spec, function, context, args, kwargs)
        return awaitable if tasks.is_async(task) else asyncio.run(awaitable)
    called = _Call(spec, context, args, kwargs, is_own=True)
    if spec.output is None and inspect.isgeneratorfunction(function):
        return _generate(function, called)
    with called.running():
        return called.finish(function(*called.args, **called.kwargs))


def _is_function_of(task: Operator, wrapper: Function) -> bool:
    return any(layer is wrapper for layer in layers(tasks.callable_of(task)))


def _generate(function: Function, called: _Call) -> Any:
    with called.running():
        return (yield from function(*called.args, **called.kwargs))


async def _call_async(spec: TaskSpec, function: Function, context: Context, args: Any, kwargs: Any) -> Any:
    try:
        called = await asyncio.to_thread(_Call, spec, context, args, kwargs, is_own=True)
        with called.running():
            return await asyncio.to_thread(called.finish, await function(*called.args, **called.kwargs))
    except asyncio.CancelledError:  # by `execution_timeout`, which cannot reach the threads
        tasks.kill_event(context["ti"].task).set()
        raise


def _call_helper(spec: TaskSpec, function: Function, wrapper: Function, args: Any, kwargs: Any) -> Any:
    """A callback, a condition, a function that a task calls, or one in a unit test. It returns data."""
    running = compat.current_context()
    is_hidden = running is not None and spec.output is not None and not _is_called_on_purpose(spec, wrapper, running)
    if is_hidden:
        _refuse_hidden_output(spec, function, running)
    called = _Call(spec, _context_among([*args, *kwargs.values()], running), args, kwargs, is_own=False)
    if inspect.isgeneratorfunction(function) and not is_hidden:
        value = _generate(function, called)
    else:
        with called.running():
            value = function(*called.args, **called.kwargs)
    if running is None and spec.output is not None:
        unit_tests.note(value, spec.output)
    return _checked(value, spec, function) if is_hidden else value


def _context_among(arguments: list[Any], running: Context) -> Context:
    """A callback is given its context, also where no task is running."""
    return next(filter(compat.is_context, arguments), running)


def _is_called_on_purpose(spec: TaskSpec, wrapper: Function, context: Context) -> bool:
    """Whether this is the function of some task, whose `output` is meant for that task."""
    if spec.is_task or _is_entered(spec):
        return True
    return any(_is_function_of(task, wrapper) for task in context["dag"].tasks)


def _refuse_hidden_output(spec: TaskSpec, function: Function, context: Context) -> None:
    """The function in between may change the result, so only the task's own `output` can store it."""
    assert spec.output is not None
    has_only_checks = replace(spec.output, contract=Output().contract) == Output()
    if not has_only_checks or output_of(context["ti"].task) is None:
        name = getattr(function, "__name__", "a function")
        raise ConfigError(
            f"{name} has @refpass.output, but task {context['ti'].task_id!r} calls it through another function, so "
            "nothing would be stored. Move `output` to the task's own function, or have that use functools.wraps."
        )


def _checked(value: Any, spec: TaskSpec, function: Function) -> Any:
    assert spec.output is not None
    subject = f"function {getattr(function, '__name__', '')!r}"
    if spec.output.contract == Output().contract:
        return value
    with about(subject), skipping():
        if isinstance(value, Iterator):
            raise ConfigError("its stream cannot be checked here. Move `output` to the task's own function.")
        results.check_only(value, Write(subject, spec.output))
    return value


def call_in_subprocess(spec: TaskSpec, run: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    called = _Call(spec, compat.current_context(), args, kwargs, is_own=True)
    with called.running():
        return called.finish(run(*called.args, **called.kwargs))


def call_operator(spec: TaskSpec, context: Context, run: Callable[[], Any]) -> Any:
    """`execute` or `resume_execution`. Outside a task, as in a unit test, the operator returns data."""
    if _is_entered(spec) or not compat.is_context(context) or compat.current_context() is None:
        return run()
    called = _Call(spec, context, is_own=True)
    with called.running():
        return called.finish(run())


def before_operator(operator: Operator, context: Context, run: Callable[[], Any]) -> None:
    inputs = TaskInputs(context)
    try:
        inputs.resolve_fields(operator, with_arguments=not any(s.inputs and s.function for s in specs_of(operator)))
        with serving.pulls_resolved(context, inputs):
            run()
    except BaseException:
        inputs.copies.remove()
        raise
    if inputs.copies.is_used:
        operator.__dict__[_INPUTS] = inputs
