"""A task's arguments while Airflow renders them, before the task starts.

Results are first fetched as references. Then each becomes what its reader asked for, which is the data by default.
This runs for every task, so it imports little until it meets a stored result.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from refpass.airflow import stored
from refpass.airflow.compat import Context, Operator, tasks, xcoms
from refpass.airflow.dag import signatures
from refpass.airflow.dag.spec import has_inputs, is_enabled, specs_of
from refpass.airflow.runtime import running
from refpass.handoff.options import UNPACKED_FIELDS
from refpass.values import walk


def render_fields(
    original: Callable[..., None],
    task: Operator,
    parent: Any,
    template_fields: Iterable[str],
    context: Context,
    jinja_env: Any,
    seen_oids: set[int],
) -> None:
    names = list(template_fields)
    is_the_running_task = parent is task and getattr(context.get("ti"), "task", None) is task
    if not is_the_running_task:
        return original(task, parent, names, context, jinja_env, seen_oids)
    running.start(context)

    def fetch(result: Any) -> Any:
        with stored.references_kept():
            value = task.render_template(result, context, jinja_env)
        seen_oids.add(id(value))  # Airflow renders no Jinja in a result
        return value

    for name in names:
        if _holds_results(value := getattr(task, name, None)):
            setattr(task, name, walk.replace(value, xcoms.is_result, fetch))
    original(task, parent, names, context, jinja_env, seen_oids)

    for name in _argument_fields(task, names):
        if stored.is_stored(value := getattr(task, name)):  # the result is all the arguments
            setattr(task, name, stored.opened(value))
    return _hand_over(task, [name for name in names if not _waits_for_inputs(task, name)], context)


def _holds_results(value: Any) -> bool:
    return any(any(map(xcoms.is_result_class, level.types)) for level in walk.levels(value, strict=False))


def _argument_fields(task: Operator, names: Iterable[str]) -> list[str]:
    return [name for name in names if name in UNPACKED_FIELDS] if tasks.callable_of(task) else []


def _waits_for_inputs(task: Operator, field: str) -> bool:
    """`inputs` reads the data later, so that it stays out of the rendered fields that Airflow saves."""
    specs = [spec for spec in specs_of(task) if spec.inputs]
    return any(spec.function is None or field in UNPACKED_FIELDS for spec in specs)


def _hand_over(task: Operator, names: list[str], context: Context) -> None:
    """Put into these fields what a reader without `inputs` gets."""
    is_served = is_enabled(context.get("dag"), task.task_id) and not has_inputs(task)
    if is_served and hasattr(task, "show_return_value_in_logs"):
        task.show_return_value_in_logs = False
    if "conf" in names and tasks.triggers_a_run(type(task)):
        _hand_over_conf(task, context)

    fields = {name: getattr(task, name, None) for name in names}
    function = tasks.callable_of(task) if _argument_fields(task, names) else None
    if is_served or (function and signatures.may_mention_refpass(function)):
        from refpass.airflow.runtime.inputs import TaskInputs

        given = TaskInputs(context, running.copies()).plain_fields(fields, is_enabled=is_served)
    else:
        given = {name: with_data(value) for name, value in fields.items()}
    for name, value in given.items():
        if value is not fields[name]:
            setattr(task, name, value)


def with_data(value: Any) -> Any:
    """A `.zip()` or a `.concat()` stays Airflow's own view."""
    for level in walk.levels(value, strict=False):
        for view in level.only(*filter(xcoms.is_lazy_view, level.types)):
            stored.with_data(view)
    return stored.with_data(value)


def _hand_over_conf(task: Operator, context: Context) -> None:
    """A run's conf holds only JSON, so a table or a file goes there as its reference."""

    def stand_in(each: stored.Stored) -> Any:
        return stored.as_references(each) if stored.is_beyond_json(each.ref) else stored.with_data(each)

    task.conf = stored.with_stand_ins(task.conf, stand_in)
    if task.conf and not tasks.waits_for_its_run(task):
        from refpass.airflow.history import cleaning

        cleaning.spare_what_is_named_in(repr(task.conf), context)


def pick_items(original: Callable[..., Any], mapped: Operator, context: Context, *args: Any, **kwargs: Any) -> Any:
    """A mapped instance's own items. Those of the other instances are never fetched."""
    running.start(context)
    are_arguments = not isinstance(tasks.expansion(mapped), dict)  # as with `expand_kwargs`
    with stored.references_kept(_with_dict_opened) if are_arguments else stored.references_kept():
        items, resolved_ids = original(mapped, context, *args, **kwargs)
    if tasks.is_taskflow(tasks.operator_class(mapped)):
        return items, resolved_ids

    def for_constructor(name: str, item: Any) -> Any:
        is_trigger_conf = name == "conf" and tasks.triggers_a_run(tasks.operator_class(mapped))
        is_read_later = _argument_fields(mapped, [name]) or _waits_for_inputs(mapped, name) or is_trigger_conf
        if is_read_later and name in mapped.template_fields:
            return item
        data = with_data(item)
        resolved_ids.update([] if data is item else [id(data)])
        return data

    return {name: for_constructor(name, item) for name, item in items.items()}, resolved_ids


def _with_dict_opened(row: Any) -> Any:
    return stored.opened(row) if stored.is_stored(row) and row.ref.get("type") == "dict" else row


def resolve_map(original: Callable[..., Any], argument: Any, *args: Any, **kwargs: Any) -> Any:
    """The function of a `.map()` gets each item's data when Airflow calls it, or the reference if it asks."""
    first = argument.callables[0]
    wanted = _wanted_by(first) if signatures.may_mention_refpass(first) else None
    with stored.references_kept():
        view = original(argument, *args, **kwargs)
        if wanted and xcoms.is_lazy_results(type(view.value)):
            view.value = xcoms.fetch_all(view.value)
    if wanted or type(view.value) is not list or stored.holds_stored(view.value):
        view.callables = [partial(_call_map_functions, view.callables, wanted)]
    return view


def _wanted_by(function: Callable[[Any], Any]) -> Any:
    wanted = signatures.spec_of(function, signatures.positional_names(function, 1)[0])
    return wanted if wanted.mentions_refpass else None


def _call_map_functions(functions: list[Callable[[Any], Any]], wanted: Any, item: Any) -> Any:
    with stored.references_kept(None):
        if wanted:
            from refpass.airflow.runtime.inputs import TaskInputs

            item = TaskInputs(running.context(), running.copies()).resolve("the item of a `.map()`", item, wanted)
        else:
            item = stored.with_data(item)
        for function in functions:
            item = function(item)
    return item
