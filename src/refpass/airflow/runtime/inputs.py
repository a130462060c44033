"""A running task's arguments and pulled values, as Airflow hands them over, made into data."""

import inspect
from functools import cached_property
from typing import Any

from refpass.airflow import compat, connections, settings
from refpass.airflow.backend import envelopes
from refpass.airflow.compat import Context, Operator, tasks, xcoms
from refpass.airflow.compat.assets import is_asset
from refpass.airflow.dag import readers, signatures
from refpass.airflow.dag.spec import TaskSpec
from refpass.airflow.runtime import assets
from refpass.errors import ConfigError, about
from refpass.handoff import placeholders
from refpass.handoff.annotations import AS_STORED, ArgumentSpec
from refpass.handoff.arguments import FanIn, Receiver
from refpass.reference import Ref
from refpass.values import tables, walk


class TaskInputs:
    """`context` is None outside a task, as in a unit test."""

    def __init__(self, context: Context | None) -> None:
        self._context: Context = context
        if context is None:
            self._resolver = connections.resolver()
        else:
            self._resolver = connections.resolver(settings.read_policy(outside_input=_outside_input(context)))

    def arguments(
        self, spec: TaskSpec, args: tuple[Any, ...], kwargs: dict[str, Any], *, own: bool, streams: bool = True
    ) -> tuple[Any, Any]:
        """`own` says that this is the task's own function, and not a helper that it calls."""
        parameters = inspect.signature(spec.function).parameters
        declared = readers.declared(self._task) if own else {}
        spare = next((p.name for p in parameters.values() if p.kind is p.VAR_KEYWORD), "")

        def resolve(name: str, value: Any) -> Any:
            is_context = own and declared.get(name) is None and name in compat.context_keys()
            if is_context and not (readers.has_unknown_arguments(self._task) and placeholders.refs(value)):
                return value
            parameter = parameters.get(name.partition("[")[0]) or parameters.get(spare)
            with about(self._subject(f"argument {name!r}")):
                wanted = signatures.spec_of(spec.function, parameter.name if parameter else "", spec.local_names)
                if wanted.is_stream and not streams:
                    raise ConfigError("a stream cannot reach a subprocess. Annotate it as a table or a list.")
            if parameter and parameter.default is None:
                wanted = wanted.as_optional()
            return self.resolve(f"argument {name!r}", value, wanted, declared.get(name))

        names = signatures.positional_names(spec.function, len(args))
        return tuple(map(resolve, names, args)), {name: resolve(name, value) for name, value in kwargs.items()}

    def resolve(self, what: str, value: Any, wanted: ArgumentSpec, declared: Any = None) -> Any:
        subject = self._subject(what)
        if self._context is not None:
            with about(subject):
                if wanted.is_data and is_asset(value):
                    wanted = wanted.as_rows()  # however many events there are
                    value = assets.attached(value, wanted, self._context)
                value = self._plain(self._regathered(value, declared))
        return Receiver(subject, self._resolver).receive(value, wanted)

    def _subject(self, what: str) -> str:
        return what if self._context is None else f"{what} of task {self._context['ti'].task_id!r}"

    @cached_property
    def _task(self) -> Any:
        """The task as the DAG defined it, before its arguments were rendered."""
        return self._context["dag"].get_task(self._context["ti"].task_id)

    def _regathered(self, value: Any, declared: Any) -> Any:
        """A fan-in as a list, whatever Airflow made of one with no instance or only one."""
        if xcoms.is_plain_arg(declared) and readers.is_fan_in(declared.operator, self._task):
            found = xcoms.results_of_group(declared, value, self._context["ti"])
            return FanIn(found) if type(found) is list else found
        if type(declared) is dict and type(value) is dict:
            return {key: self._regathered(member, declared.get(key)) for key, member in value.items()}
        if type(declared) in (list, tuple) and type(value) in (list, tuple) and len(declared) == len(value):
            return type(value)(map(self._regathered, value, declared))
        return value

    def _plain(self, value: Any) -> Any:
        """Lazy sequences fetched, and the backend's envelopes opened."""
        cls = type(value)
        if xcoms.is_lazy_results(cls) or cls is FanIn:
            return FanIn(map(self._plain, value if cls is FanIn else xcoms.fetch_all(value)))
        if xcoms.is_lazy_view(cls):
            return [self._plain(value[n]) for n in range(len(value))]
        if envelopes.is_envelope(value):
            return envelopes.unwrap(value, self._resolver)
        if envelopes.is_mapped_item(value):
            return self._item_of(value[1])
        if cls is tuple and len(value) == 2 and type(value[0]) is str and _is_field_of_a_reference(*value):
            raise ConfigError(
                "this task is mapped over a single reference, and so over its fields. "
                "Give the producer @refpass.output(chunk_rows=N), or have it return a list."
            )
        return walk.Walker().rebuild(value, self._plain) if cls in walk.CONTAINERS and _needs_work(value) else value

    def _item_of(self, ref: Ref) -> Any:
        """Without the backend, Airflow maps over the envelope as a dict, and every instance gets its only item."""
        expansion = tasks.expansion(self._task)
        if (
            not isinstance(expansion, dict)
            or len(expansion) > 1
            or not tables.is_list_type(ref.get("type"))
            or ref.get("serde")
        ):
            raise ConfigError("this worker lacks the XCom backend. Set [core] xcom_backend to refpass.XComBackend.")
        return self._resolver.resolve(ref).item(self._context["ti"].map_index)


def _outside_input(context: Context) -> str:
    """Whoever triggers a run writes these, and a reference in them can reach an argument in many ways."""
    params = context.get("params") or {}
    return repr([getattr(context.get("dag_run"), "conf", None), {name: params[name] for name in params}])


def _is_field_of_a_reference(key: str, value: Any) -> bool:
    return (key == "refpass" and type(value) is int) or (key == "checksum" and str(value).startswith("xxh3:"))


def _needs_work(value: Any) -> bool:
    return any(
        any(cls is FanIn or xcoms.is_lazy_results(cls) or xcoms.is_lazy_view(cls) for cls in level.types)
        or any(map(envelopes.is_envelope, level.only(dict)))
        for level in walk.levels(value, strict=False)
    )


def resolve_fields(operator: Operator, context: Context) -> None:
    """Put the data into a classic operator's template fields."""
    inputs = TaskInputs(context)
    task = context["dag"].get_task(operator.task_id)
    for name in operator.template_fields:
        declared = tasks.argument(task, name)
        value = getattr(operator, name, None)
        if (data := inputs.resolve(f"field {name!r}", value, AS_STORED, declared)) is not value:
            setattr(operator, name, data)
