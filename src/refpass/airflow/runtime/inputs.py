"""A running task's arguments and pulled values, as Airflow hands them over, made into data."""

import inspect
from functools import cached_property
from typing import Any

from refpass.airflow import compat, connections, settings
from refpass.airflow.backend import envelopes
from refpass.airflow.compat import Context, Operator, loops, tasks, xcoms
from refpass.airflow.compat.assets import is_asset
from refpass.airflow.dag import readers, signatures
from refpass.airflow.dag.spec import TaskSpec
from refpass.airflow.history import results as history
from refpass.airflow.history.previous import Previous
from refpass.airflow.history.results import Earlier
from refpass.airflow.runtime import origins
from refpass.errors import ConfigError, about
from refpass.handoff import inputs_record, placeholders, printed
from refpass.handoff.annotations import AS_STORED, ArgumentSpec
from refpass.handoff.arguments import Receiver
from refpass.handoff.incoming import FanIn
from refpass.reference import Ref, is_stored
from refpass.transfer.copies import Copies
from refpass.values import tables, walk

_HAS_RECORD = "_refpass_has_record"
_NEVER_TEMPLATED = ("builtins", "datetime", "decimal", "uuid")


class TaskInputs:
    """`context` is None outside a task, as in a unit test."""

    def __init__(self, context: Context | None) -> None:
        self._context: Context = context
        self.copies = Copies()
        self._record: dict[str, inputs_record.Node] = {}
        self._objects_seen: set[int] = set()
        if context is None:
            self._resolver = connections.resolver()
        else:
            self._resolver = connections.resolver(settings.read_policy(outside_input=_outside_input(context)))

    def arguments(
        self, spec: TaskSpec, args: tuple[Any, ...], kwargs: dict[str, Any], *, own: bool, streams: bool = True
    ) -> tuple[Any, Any]:
        """`own` says that this is the task's own function, and not a helper that it calls."""
        function = spec.function
        assert function is not None
        if spec.inputs_by_enable and not own:  # of a callback's arguments, only the result of `post_execute` is ours
            return tuple(map(self._callback_argument, args)), {n: self._callback_argument(v) for n, v in kwargs.items()}
        parameters = inspect.signature(function).parameters
        declared = readers.declared(self._task) if own else {}
        spare = next((p.name for p in parameters.values() if p.kind is p.VAR_KEYWORD), "")

        pending: dict[str, tuple[Any, ArgumentSpec]] = {}
        given = dict(zip(signatures.positional_names(function, len(args)), args, strict=True))
        for name, value in (given | kwargs).items():
            is_context = own and declared.get(name) is None and name in compat.context_keys()
            if is_context and not (readers.has_unknown_arguments(self._task) and placeholders.refs(value)):
                continue
            if compat.is_context(value) or loops.is_loop(value):
                continue
            parameter = parameters.get(name.partition("[")[0]) or parameters.get(spare)
            with about(self._subject(f"argument {name!r}")):
                wanted = signatures.spec_of(function, parameter.name if parameter else "", spec.local_names)
                wanted = wanted.as_optional() if parameter and parameter.default is None else wanted
                pending[name] = self._fetch(
                    name, value, wanted, declared.get(name), by_enable=spec.inputs_by_enable, own=own
                )
                if pending[name][1].is_stream and not streams:
                    raise ConfigError("a stream cannot reach a subprocess. Annotate it as a table or a list.")
        if own:
            self._push_record()

        def resolve(name: str, value: Any) -> Any:
            if name not in pending:
                return self.served_loop(value) if loops.is_loop(value) else value
            return self._receive(f"argument {name!r}", *pending[name], declared.get(name))

        return tuple(map(resolve, given, args)), {name: resolve(name, value) for name, value in kwargs.items()}

    def _fetch(
        self, name: str, value: Any, wanted: ArgumentSpec, declared: Any, *, by_enable: bool = False, own: bool = False
    ) -> tuple[Any, ArgumentSpec]:
        """An argument as it is in XCom, and what is wanted of it. No stored data is read yet."""
        if self._context is None:
            if isinstance(value, Previous):
                raise ConfigError("refpass.previous needs a running task. In a unit test, pass the data itself.")
            return value, wanted
        keeps_type = by_enable and not wanted.mentions_refpass and not isinstance(value, Previous)
        earlier: dict[int, Earlier] = {}
        if wanted.is_data and is_asset(value) and not keeps_type:
            wanted = wanted.as_rows()  # however many events there are
            earlier[id(value)] = history.of_triggering_events(value, wanted, self._context)
        for level in walk.levels(value, strict=False):
            for each in level.only(Previous):
                earlier[id(each)] = history.of_previous(each, wanted if each is value else AS_STORED, self._context)
        fetched = self._fetched(self._regathered(value, declared))
        if own and (node := origins.of_argument(self._task, name, fetched, earlier)) is not None:
            self._record[name] = node
        if earlier:
            fetched = walk.replace(fetched, lambda part: id(part) in earlier, lambda part: earlier[id(part)].value)
        fetched = self._plain(fetched)
        fetched = printed.with_lines_read(fetched, wanted)
        is_as_before = keeps_type and all(ref.get("keep_type") for ref in _references_to_convert(fetched))
        if is_as_before and name in self._record:
            self._record[name] |= {"keep_type": True} if self._record[name] else {}
        return fetched, AS_STORED if is_as_before else wanted

    def _fetched(self, value: Any) -> Any:
        """Lazy sequences as lists, so that they are fetched only once."""
        if xcoms.is_lazy_results(type(value)):
            return FanIn(xcoms.fetch_all(value))
        is_nested = walk.is_container(type(value)) and _needs_work(value)
        return walk.Walker().rebuild(value, self._fetched) if is_nested else value

    def _push_record(self) -> None:
        """Before any data is read, so that it is there if reading fails or the worker is killed."""
        ti = self._context["ti"]
        if self._record and not tasks.is_resumed(ti) and not ti.task.__dict__.get(_HAS_RECORD):
            ti.task.__dict__[_HAS_RECORD] = True  # a sensor's function is called again and again
            ti.xcom_push(xcoms.INPUTS_KEY, inputs_record.pack(self._record))

    def _callback_argument(self, value: Any) -> Any:
        if loops.is_loop(value):
            return self.served_loop(value)
        return value if compat.is_context(value) else self.resolve("an argument", value, AS_STORED)

    def pulled(self, value: Any) -> Any:
        return self.resolve("an xcom_pull", value, AS_STORED)

    def served_loop(self, loop: Any) -> Any:
        return loops.with_resolved_results(loop, lambda value: self.resolve("the loop's result", value, AS_STORED))

    def resolve_fields(self, operator: Operator, *, with_arguments: bool) -> None:
        """Put the data into an operator's template fields. A function's arguments wait for their annotations."""
        names = [
            name for name in operator.template_fields if with_arguments or name not in placeholders.UNPACKED_FIELDS
        ]
        declared = {name: tasks.argument(self._task, name) for name in names}
        fetched = {}
        for name in names:
            with about(self._subject(f"field {name!r}")):
                value = getattr(operator, name, None)
                fetched[name], _ = self._fetch(name, value, AS_STORED, declared[name], own=with_arguments)
        if with_arguments:
            self._push_record()
        for name in names:
            data = self._receive(f"field {name!r}", fetched[name], AS_STORED, declared[name])
            if data is not getattr(operator, name, None):
                setattr(operator, name, data)
                if name == "templates_dict":  # the operator has copied it into the context
                    self._context[name] = data

    def resolve(self, what: str, value: Any, wanted: ArgumentSpec) -> Any:
        with about(self._subject(what)):
            fetched = self._fetch(what, value, wanted, None)
        return self._receive(what, *fetched, None)

    def _receive(self, what: str, value: Any, wanted: ArgumentSpec, declared: Any) -> Any:
        if self._context is not None and not xcoms.is_xcom_arg(declared):
            self._resolve_inside_objects(what, value)
        return Receiver(self._subject(what), self._resolver, self.copies).receive(value, wanted)

    def _resolve_inside_objects(self, what: str, value: Any) -> None:
        """Airflow also puts results into the template fields of an object in an argument."""
        for level in walk.levels(value, strict=False):
            for holder in level.only(*(cls for cls in level.types if cls.__module__ not in _NEVER_TEMPLATED)):
                if id(holder) not in self._objects_seen and (names := tasks.nested_template_fields(holder)):
                    self._objects_seen.add(id(holder))
                    for name in names:
                        setattr(holder, name, self.resolve(what, getattr(holder, name), AS_STORED))

    def _subject(self, what: str) -> str:
        return what if self._context is None else f"{what} of task {self._context['ti'].task_id!r}"

    @cached_property
    def _task(self) -> Any:
        """The task as the DAG defined it, before its arguments were rendered."""
        return self._context["dag"].get_task(self._context["ti"].task_id)

    def _regathered(self, value: Any, declared: Any) -> Any:
        """A fan-in as a list, whatever Airflow made of one with no instance or only one."""
        if not _holds_results(declared):
            return value
        if xcoms.is_plain_arg(declared) and readers.is_fan_in(declared.operator, self._task):
            found = xcoms.results_of_group(declared, value, self._context["ti"])
            return FanIn(found) if type(found) is list else found
        if type(declared) is dict and type(value) is dict:
            return {key: self._regathered(member, declared.get(key)) for key, member in value.items()}
        is_sequence = isinstance(value, list | tuple) and walk.is_container(type(value))
        if is_sequence and isinstance(declared, list | tuple) and len(declared) == len(value):
            return walk.with_members(value, map(self._regathered, value, declared))
        return value

    def _plain(self, value: Any) -> Any:
        """Lazy sequences fetched, and the backend's envelopes opened."""
        cls = type(value)
        if xcoms.is_lazy_results(cls) or cls is FanIn:
            return FanIn(map(self._plain, value if cls is FanIn else xcoms.fetch_all(value)))
        if xcoms.is_lazy_view(cls):
            return list(map(self._plain, xcoms.fetch_all(value)))
        if envelopes.is_envelope(value):
            return envelopes.unwrap(value, self._resolver)
        if envelopes.is_mapped_item(value):
            return self._item_of(value[1])
        if cls is tuple and len(value) == 2 and type(value[0]) is str and _is_field_of_a_reference(*value):
            raise ConfigError(
                "this task is mapped over a single reference, and so over its fields. "
                "Give the producer @refpass.output(chunk_rows=N), or have it return a list."
            )
        return walk.Walker().rebuild(value, self._plain) if walk.is_container(cls) and _needs_work(value) else value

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


def _holds_results(declared: Any) -> bool:
    return any(any(map(xcoms.is_plain_arg, level.items)) for level in walk.levels(declared, strict=False))


def _references_to_convert(value: Any) -> list[Ref]:
    """The stored values in an argument. FanIn is no plain list, so a walk does not enter it by itself."""
    found = []
    for level in walk.levels(value, strict=False):
        found += list(filter(is_stored, level.only(dict))) if placeholders.has_refs(level) else []
        found += [ref for fan_in in level.only(FanIn) for ref in _references_to_convert(list(fan_in))]
    return found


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
