"""Who reads a task's result, and how. A running task and `refpass check` both use this analysis."""

import enum
from collections.abc import Iterator
from functools import cached_property
from typing import Any, NamedTuple

from refpass.airflow.compat import Dag, Operator, loops, tasks, xcoms
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.airflow.dag import templates
from refpass.airflow.dag.pulls import Pull
from refpass.airflow.dag.signatures import positional_names, spec_of
from refpass.airflow.dag.spec import has_inputs, is_enabled, output_of, specs_of
from refpass.airflow.dag.templates import Lookups, Reading, Use
from refpass.airflow.history.previous import Previous
from refpass.handoff.annotations import AS_STORED, ArgumentSpec
from refpass.handoff.placeholders import UNPACKED_FIELDS
from refpass.values import walk


class Via(enum.Enum):
    ARGUMENT = "argument"  # of a function, or a template field of an operator
    CONF = "conf"  # for the run that a task triggers
    MAP = "`.map()`"
    TEMPLATE = "template"


class Reader(NamedTuple):
    """One place where a result is read."""

    consumer: Operator | None  # None for the expansion of a task group
    name: str | None  # the argument or the field
    key: str | None = RETURN_KEY  # None is any key
    via: Via = Via.ARGUMENT
    has_inputs: bool = False
    mapped_over: bool = False  # Airflow takes it apart into its elements
    expands: bool = False  # and makes an instance for each
    unpacked: bool = False  # Airflow takes it, or each element, apart into arguments
    member: str | None = None  # the one of those arguments that the consumer takes
    whole: bool = True  # the argument is the result itself, and not a container with it inside
    transform: Any = None  # the function of a `.map()`
    lookups: Lookups = ()  # what a template takes from it
    use: Use = Use.OTHER  # and then does with that
    pull: Pull | None = None

    @property
    def label(self) -> str:
        """The reader, for a message."""
        if self.consumer is None:
            return "the API's caller" if self.via is Via.TEMPLATE else "a mapped task group"
        owner = f"task {self.consumer.task_id!r}"
        if self.via is Via.TEMPLATE:
            return f"the template in {self.name!r} of {owner}"
        return f"the `.map()` for {owner}" if self.via is Via.MAP else owner


def wanted_by(reader: Reader, name: str | None = None) -> ArgumentSpec:
    """What the annotation of the reader's parameter asks for."""
    if reader.via is Via.MAP:
        return spec_of(reader.transform, positional_names(reader.transform, 1)[0])
    function = tasks.callable_of(reader.consumer)
    if function is None or reader.via is not Via.ARGUMENT:
        return AS_STORED
    local_names = next((spec.local_names for spec in specs_of(reader.consumer) if spec.local_names), None)
    return spec_of(function, name or reader.name or "", local_names)


def has_unknown_arguments(operator: Operator) -> bool:
    """Whether results supply arguments that `declared` does not show."""
    fields = declared(operator)
    return tasks.expansion(operator) is not None or any(xcoms.is_xcom_arg(fields.get(name)) for name in UNPACKED_FIELDS)


def declared(operator: Operator) -> dict[str, Any]:
    """A task's arguments as the DAG wrote them, by parameter or field name, without those that it maps over."""
    fields = {name: tasks.argument(operator, name) for name in tasks.operator_class(operator).template_fields}
    function = tasks.callable_of(operator)
    if function is None:
        return fields
    args = fields.pop("op_args") if isinstance(fields.get("op_args"), list | tuple) else ()
    kwargs = fields.pop("op_kwargs") if isinstance(fields.get("op_kwargs"), dict) else {}
    return fields | dict(zip(positional_names(function, len(args)), args, strict=True)) | kwargs


def previous_of(task: Operator) -> list[Previous]:
    """Each `refpass.previous` among a task's arguments."""
    fields = [tasks.argument(task, name) for name in tasks.operator_class(task).template_fields]
    return [
        each for level in walk.levels([fields, tasks.expansion(task)], strict=False) for each in level.only(Previous)
    ]


def previous_in(dag: Dag) -> list[Previous]:
    return [each for task in dag.tasks for each in previous_of(task)]


def is_fan_in(producer: Operator, consumer: Operator) -> bool:
    """Whether the producer has instances that the consumer is not mapped along with."""
    shared = {group.group_id for group in consumer.iter_mapped_task_groups()}
    groups = {group.group_id for group in producer.iter_mapped_task_groups()}
    return tasks.is_mapped(producer) or not groups <= shared


class DagReaders:
    """Every place in a DAG where a result is read. It finds no `xcom_pull` in Python code."""

    def __init__(self, dag: Dag) -> None:
        self._dag = dag

    def of_task(self, producer: Operator) -> list[Reader]:
        """The producer may be in another DAG, which only a template can read."""
        found = [
            _without_the_list(reader, producer)
            for reader in self._all
            if reader.pull and reader.pull.may_read(producer, reader.consumer, self._dag.dag_id)
        ]
        if tasks.is_dag_result(producer) and is_enabled(self._dag):
            found.append(Reader(None, None, via=Via.TEMPLATE, use=Use.AS_JSON))
        # Mapping over a task that has instances takes their results one by one, each as a whole.
        is_single = not tasks.is_mapped(producer) and producer.get_closest_mapped_task_group() is None
        return [each if is_single else each._replace(mapped_over=False, expands=False) for each in found if each]

    @cached_property
    def _all(self) -> list[Reader]:
        return [reader for consumer in self._dag.tasks for reader in self._of_consumer(consumer)]

    @cached_property
    def _environment(self) -> Any:
        return self._dag.get_template_env()

    def _of_consumer(self, consumer: Operator) -> list[Reader]:
        own = Reader(consumer, None, has_inputs=has_inputs(consumer))
        sources = [(own._replace(name=name), value) for name, value in declared(consumer).items()]
        sources += _expanded(own, tasks.expansion(consumer))
        for group in consumer.iter_mapped_task_groups():  # it maps even if no task in it takes the argument
            sources += _expanded(Reader(None, None), tasks.group_expansion(group))
        # A notifier among the callbacks has template fields too.
        other_templates = {"map_index_template": consumer.map_index_template, **tasks.callbacks(consumer)}
        other_templates["uri"] = output.uri if (output := output_of(consumer)) else None
        sources += [(own._replace(name=name), value) for name, value in other_templates.items()]

        arguments: list[Reader] = []
        readings: list[tuple[Reader, Reading]] = []
        extensions = tuple(tasks.argument(consumer, "templates_exts") or consumer.template_ext)
        for source, value in sources:
            if source.name in UNPACKED_FIELDS and xcoms.is_xcom_arg(value):
                source = source._replace(unpacked=True)
            if source.name == "conf" and tasks.triggers_a_run(tasks.operator_class(consumer)):
                source = source._replace(via=Via.CONF)
            for reader, leaf in _leaves(value, source, set()):
                if not isinstance(leaf, str):
                    arguments.append(reader._replace(key=leaf.key, pull=Pull((leaf.operator.task_id,))))
                elif templates.may_read_results(leaf, extensions):
                    template = Reader(consumer, reader.name, via=Via.TEMPLATE)
                    readings += [(template, each) for each in templates.readings(leaf, self._environment, extensions)]
        return arguments + [reader for each in readings for reader in _of_reading(*each, arguments)]


def _expanded(reader: Reader, value: Any) -> list[tuple[Reader, Any]]:
    mapping = reader._replace(mapped_over=True, expands=True)
    if isinstance(value, dict):
        return [((mapping if xcoms.is_xcom_arg(v) else reader)._replace(name=name), v) for name, v in value.items()]
    if isinstance(value, list | tuple):
        listed = (pair for kwargs in value if isinstance(kwargs, dict) for pair in kwargs.items())
        whole_arguments = [(reader._replace(unpacked=True), each) for each in value if xcoms.is_xcom_arg(each)]
        return [(reader._replace(name=name), each) for name, each in listed] + whole_arguments
    return [] if value is None else [(mapping._replace(unpacked=True), value)]


def _leaves(value: Any, reader: Reader, entered: set[int]) -> Iterator[tuple[Reader, Any]]:
    """Each result and each text in a field, wherever Airflow would render it, with how it is read there."""
    if isinstance(value, str) or xcoms.is_plain_arg(value):
        yield reader, value
    elif id(value) not in entered:
        for inner, each in _inside(value, reader):
            yield from _leaves(each, inner, entered | {id(value)})


def _inside(value: Any, reader: Reader) -> list[tuple[Reader, Any]]:
    in_container = reader._replace(whole=False)
    if xcoms.is_map_arg(value):
        mapping = in_container._replace(via=Via.MAP, transform=value.callables[0], has_inputs=False)
        return [(mapping._replace(mapped_over=True, unpacked=False), value.arg)]
    if xcoms.is_xcom_arg(value):  # zip and concat
        reader = in_container._replace(unpacked=False, expands=False) if xcoms.is_zip_arg(value) else in_container
        return [(reader._replace(mapped_over=True), each) for each in value.args]
    if group_argument := xcoms.group_argument(value):
        expansion, member = group_argument
        found = _expanded(reader._replace(name=None), expansion)
        return [(each._replace(name=reader.name, member=member), v) for each, v in found if each.name in (None, member)]
    if isinstance(value, set):  # it cannot hold a reference, which is a dict
        return [(in_container._replace(has_inputs=False), each) for each in value]
    if isinstance(value, dict | list | tuple):
        return [(in_container, each) for each in (value.values() if isinstance(value, dict) else value)]
    return [(in_container, getattr(value, name, None)) for name in tasks.nested_template_fields(value)]


def _of_reading(template: Reader, reading: Reading, arguments: list[Reader]) -> Iterator[Reader]:
    source, lookups, use = reading
    if isinstance(source, Pull):
        yield template._replace(key=source.key, pull=source, lookups=lookups, use=use)
    elif source == "loop":
        if lookups[:1] in [("previous",), ("result",)] and (task_id := loops.result_task_id(template.consumer)):
            yield template._replace(pull=Pull((task_id,)), lookups=lookups[1:], use=use)
    else:  # such as `task.op_kwargs["item"]` in a map_index_template, which is what Airflow made of that argument
        for argument in arguments:
            if (rest := _lookups_in_argument(argument, lookups)) is not None:
                yield argument._replace(via=Via.TEMPLATE, name=template.name, has_inputs=False, lookups=rest, use=use)


def _lookups_in_argument(argument: Reader, lookups: Lookups) -> Lookups | None:
    """What is left of a lookup on `task` once it has reached this argument, or None if it leads elsewhere."""
    if argument.consumer is None or argument.via is not Via.ARGUMENT or not lookups:
        return None
    function, (field, *rest) = tasks.callable_of(argument.consumer), lookups
    if function and field in UNPACKED_FIELDS and field != argument.name:
        if not rest:
            return ()
        field, *rest = rest
        field = positional_names(function, field + 1)[field] if isinstance(field, int) and field >= 0 else field
    if argument.name is None:  # expand_kwargs, whose elements hold the arguments by name
        return (field, *rest)
    return (tuple(rest) if argument.whole else ()) if field in (argument.name, templates.EACH) else None


def _without_the_list(reader: Reader, producer: Operator) -> Reader | None:
    """A pull from several tasks or instances gives a list, so the template's first lookup only picks a result."""
    if reader.via is not Via.TEMPLATE or reader.mapped_over or reader.pull is None:
        return reader
    has_instances = is_fan_in(producer, reader.consumer) and not reader.pull.picks_an_instance
    if not reader.pull.is_list and not has_instances:
        return reader
    if not reader.lookups:
        return None if reader.use is Use.COUNTED else reader
    return reader if isinstance(reader.lookups[0], str) else reader._replace(lookups=reader.lookups[1:])
