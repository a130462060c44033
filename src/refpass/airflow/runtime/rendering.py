"""A task's arguments while Airflow renders them, before the task starts.

Results are first fetched as references. Then each becomes what its reader asked for, which is the data by default.
This runs for every task, so it imports little until it meets a stored result.
"""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

from refpass.airflow import stored
from refpass.airflow.compat import Context, Operator, tasks, xcoms
from refpass.airflow.dag import signatures
from refpass.airflow.dag.spec import has_inputs, is_enabled, specs_of
from refpass.airflow.runtime import lost_changes, running, stale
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
    lost_changes.refuse_after_execute(task, context)

    def is_result_or_item(value: Any) -> bool:
        return xcoms.is_result(value) or id(value) in seen_oids  # Airflow knows a mapped item by its id

    def fetch(result: Any) -> Any:
        of_group = xcoms.group_argument(result)
        with _picking_from(of_group[0]) if of_group else stored.references_kept():
            value = task.render_template(result, context, jinja_env, seen_oids)
        seen_oids.add(id(value))  # Airflow renders no Jinja in a result
        return value

    for name in names:
        if _holds_results(value := getattr(task, name, None)):
            setattr(task, name, walk.replace(value, is_result_or_item, fetch))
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
    specs = [spec for spec in specs_of(task) if spec.inputs or (spec.function and _is_container(task))]
    return any(spec.function is None or field in UNPACKED_FIELDS for spec in specs)


def _is_container(task: Operator) -> bool:
    return tasks.runs_in_container(tasks.operator_class(task))


def _hand_over(task: Operator, names: list[str], context: Context) -> None:
    """Put into these fields what a reader without `inputs` gets."""
    is_served = is_enabled(context.get("dag"), task.task_id) and not has_inputs(task)
    if is_served and hasattr(task, "show_return_value_in_logs"):
        task.show_return_value_in_logs = False
    if "conf" in names and tasks.triggers_a_run(type(task)):
        _hand_over_conf(task, context)

    fields = {name: getattr(task, name, None) for name in names}
    function = tasks.callable_of(task) if _argument_fields(task, names) else None
    if tasks.runs_in_subprocess(type(task)):
        fields = {name: _without_stored_fan_ins(value) for name, value in fields.items()}
        if is_served or specs_of(task) or stored.holds_stored(fields):
            from refpass.airflow.runtime import environments

            environments.pass_tables_as_arrow(task)
    if is_served or (function and signatures.may_mention_refpass(function)):
        from refpass.airflow.runtime.inputs import TaskInputs

        given = TaskInputs(context, running.copies()).plain_fields(fields, is_enabled=is_served)
    else:
        given = {name: with_data(value) for name, value in fields.items()}
    for name, value in (fields | given).items():
        if value is not getattr(task, name, None):
            setattr(task, name, value)


def _without_stored_fan_ins(value: Any) -> Any:
    """Another Python would read Airflow's lazy sequence by itself, and may lack refpass."""

    def fetch(fan_in: Any) -> Any:
        with stored.references_kept():
            results = xcoms.fetch_all(fan_in)
        return results if stored.holds_stored(results) else fan_in

    return walk.replace(value, lambda item: xcoms.is_lazy_results(type(item)), fetch)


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
    stale.refuse_mapping_over(mapped, context)
    with _picking_from(tasks.expansion(mapped)):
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


def _picking_from(expansion: Any) -> AbstractContextManager[None]:
    """A Stored passes for a list. Where Airflow looks into a dict, it must have the dict itself."""
    are_arguments = not isinstance(expansion, dict)  # as with `expand_kwargs`
    if are_arguments or any(map(xcoms.is_combined_arg, expansion.values())):
        return stored.references_kept(_with_dict_opened)
    return stored.references_kept()


def _with_dict_opened(row: Any) -> Any:
    may_be_a_dict = stored.is_stored(row) and (row.ref.get("type") == "dict" or row.ref.get("serde"))
    return stored.opened(row) if may_be_a_dict else row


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
