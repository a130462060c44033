"""A running task's arguments and pulled values, as Airflow hands them over, made into data."""

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any

from refpass.airflow import assets, compat, connections, envelopes, settings, wiring
from refpass.airflow.plan import Plan
from refpass.errors import ConfigError, about
from refpass.handoff import locating, shaping, wants
from refpass.handoff.arguments import FanIn, Receiver
from refpass.handoff.wants import Want
from refpass.reference import Ref
from refpass.storage.uri import Location
from refpass.values import survey


class Incoming:
    """`context` is None outside a task, as in a unit test."""

    def __init__(self, context: Any) -> None:
        self._context = context
        self._locate = locating.locator(locating.shared(connections.open_store), self._permit)

    def arguments(
        self, plan: Plan, args: tuple[Any, ...], kwargs: dict[str, Any], *, own: bool, streams: bool = True
    ) -> tuple[Any, Any]:
        """`own` says that this is the task's own function, and not a helper that it calls."""
        parameters = inspect.signature(plan.function).parameters
        declared = wiring.declared(self._task) if own else {}
        spare = next((p.name for p in parameters.values() if p.kind is p.VAR_KEYWORD), "")

        def resolve(name: str, value: Any) -> Any:
            is_context = own and declared.get(name) is None and name in compat.context_keys()
            if is_context and not (wiring.has_unknown_arguments(self._task) and shaping.refs(value)):
                return value
            parameter = parameters.get(name.partition("[")[0]) or parameters.get(spare)
            with about(self._subject(f"argument {name!r}")):
                want = wants.parse(
                    wiring.hint_of(plan.function, parameter.name, plan.local_names) if parameter else Any
                )
                if want.shape == wants.ITERATOR and not streams:
                    raise ConfigError("a stream cannot reach a subprocess. Annotate it as a table or a list.")
            if parameter and parameter.default is None:
                want = want._replace(optional=True)
            return self.resolve(f"argument {name!r}", value, want, declared.get(name))

        names = wiring.positional_names(plan.function, len(args))
        return tuple(map(resolve, names, args)), {name: resolve(name, value) for name, value in kwargs.items()}

    def resolve(self, what: str, value: Any, want: Want, declared: Any = None) -> Any:
        subject = self._subject(what)
        if self._context is not None:
            with about(subject):
                if compat.is_asset(value) and want.is_data:
                    if want.shape == wants.LIST and want.member().is_open:  # rows, however many events there are
                        want = want._replace(hint=list[dict[Any, Any]])
                    value = assets.attached(value, want, self._context)
                value = self._plain(self._regathered(value, declared))
        return Receiver(subject, self._locate).receive(value, want)

    def _subject(self, what: str) -> str:
        return what if self._context is None else f"{what} of task {self._context['ti'].task_id!r}"

    @cached_property
    def _task(self) -> Any:
        """The task as the DAG defined it, before its arguments were rendered."""
        return self._context["dag"].get_task(self._context["ti"].task_id)

    def _regathered(self, value: Any, declared: Any) -> Any:
        """A fan-in as a list, whatever Airflow made of one with no instance or only one."""
        if compat.is_a(declared, "PlainXComArg") and wiring.is_fan_in(declared.operator, self._task):
            found = compat.results_of_group(declared, value, self._context["ti"])
            return FanIn(found) if type(found) is list else found
        if type(declared) is dict and type(value) is dict:
            return {key: self._regathered(member, declared.get(key)) for key, member in value.items()}
        if type(declared) in (list, tuple) and type(value) in (list, tuple) and len(declared) == len(value):
            return type(value)(map(self._regathered, value, declared))
        return value

    def _plain(self, value: Any) -> Any:
        """Lazy sequences fetched, and the backend's envelopes opened."""
        cls = type(value)
        if compat.is_lazy_xcoms(cls) or cls is FanIn:
            return FanIn(map(self._plain, value if cls is FanIn else compat.fetch_all(value)))
        if compat.is_lazy_view(cls):
            return [self._plain(value[n]) for n in range(len(value))]
        if envelopes.is_envelope(value):
            return envelopes.unwrap(value, self._locate)
        if envelopes.is_mapped_item(value):
            return self._item_of(value[1])
        if cls is tuple and len(value) == 2 and type(value[0]) is str and _is_field_of_a_reference(*value):
            raise ConfigError(
                "this task is mapped over a single reference, and so over its fields. "
                "Give the producer @refpass.output(chunk_rows=N), or have it return a list."
            )
        return shaping.rebuilt(value, self._plain) if cls in (dict, list, tuple) and _needs_work(value) else value

    def _item_of(self, ref: Ref) -> Any:
        """Without the backend, Airflow maps over the envelope as a dict, and every instance gets its only item."""
        expansion = wiring.expansion(self._task)
        if not isinstance(expansion, dict) or len(expansion) > 1 or ref.get("type") != "list" or ref.get("serde"):
            raise ConfigError("this worker lacks the XCom backend. Set [core] xcom_backend to refpass.XComBackend.")
        return self._locate(ref).item(self._context["ti"].map_index)

    def _permit(self, ref: Ref, place: Location) -> None:
        if self._context is not None:
            outside = self._outside_input
            settings.permit(place, outside=ref["checksum"] in outside and repr(ref["path"])[1:-1] in outside)

    @cached_property
    def _outside_input(self) -> str:
        """Whoever triggers a run writes these, and a reference in them can reach an argument in many ways."""
        params = self._context.get("params") or {}
        return repr([getattr(self._context.get("dag_run"), "conf", None), {name: params[name] for name in params}])


def _is_field_of_a_reference(key: str, value: Any) -> bool:
    return (key == "refpass" and type(value) is int) or (key == "checksum" and str(value).startswith("xxh3:"))


def _needs_work(value: Any) -> bool:
    tests: tuple[Callable[[type], bool], ...] = (compat.is_lazy_xcoms, compat.is_lazy_view, lambda cls: cls is FanIn)
    return any(
        any(test(cls) for cls in level.types for test in tests) or any(map(envelopes.is_envelope, level.only(dict)))
        for level in survey.levels(value, distinct=True)
    )


def resolve_fields(operator: Any, context: Any) -> None:
    """Put the data into a classic operator's template fields."""
    incoming = Incoming(context)
    task = context["dag"].get_task(operator.task_id)
    for name in operator.template_fields:
        declared = task.partial_kwargs.get(name) if hasattr(task, "partial_kwargs") else getattr(task, name, None)
        value = getattr(operator, name, None)
        if (data := incoming.resolve(f"field {name!r}", value, Want(), declared)) is not value:
            setattr(operator, name, data)
