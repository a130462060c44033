"""A running task's arguments, as Airflow hands them over, made into what their annotations ask for."""

from functools import cached_property, partial
from typing import Any

from refpass.airflow import compat, connections, stored
from refpass.airflow.compat import Context, Operator, tasks, xcoms
from refpass.airflow.compat.assets import is_asset
from refpass.airflow.dag import graph, signatures
from refpass.airflow.dag.spec import Function, TaskSpec
from refpass.airflow.history.previous import Earlier, Previous, way_out
from refpass.airflow.runtime import origins, reading, record, rendering, restarting, unit_tests
from refpass.airflow.stored import Stored
from refpass.errors import ConfigError, MissingData, about
from refpass.handoff import annotations, incoming, inputs_record
from refpass.handoff.annotations import AS_STORED, ArgumentSpec, Scan
from refpass.handoff.arguments import Receiver
from refpass.handoff.incoming import FanIn, Given
from refpass.handoff.options import UNPACKED_FIELDS
from refpass.reference import Ref
from refpass.transfer.copies import Copies
from refpass.values import walk

_AS_REFERENCE = annotations.parse(Ref)


class TaskInputs:
    """`context` is None outside a task, as in a unit test."""

    def __init__(self, context: Context | None, copies: Copies | None = None) -> None:
        self._context: Context = context
        self.copies = copies or Copies()
        self._record: dict[str, inputs_record.Node] = {}
        self.way_out = ""  # for when an earlier run's data is gone
        self._resolver = connections.resolver() if context is None else reading.resolver(context)

    def arguments(self, spec: TaskSpec, args: tuple[Any, ...], kwargs: dict[str, Any], *, own: bool) -> tuple[Any, Any]:
        """`own` says that this is the task's own function, and not a helper that it calls."""
        assert spec.function is not None
        named = signatures.by_name(spec.function, args, kwargs)
        pending: dict[str, tuple[Any, ArgumentSpec]] = {}
        for name, value in named.items():
            if not self._is_from_the_context(name, value, own=own):
                with about(self._subject(f"argument {name!r}")):
                    wanted = signatures.wanted_for(spec.function, name, spec.local_names)
                    is_read_later = wanted.is_stream or wanted.scan in (Scan.READER, Scan.DUCKDB)
                    if is_read_later and own and tasks.runs_in_subprocess(type(self._context["ti"].task)):
                        raise ConfigError("a stream cannot reach a subprocess. Annotate it as a table or a list.")
                    pending[name] = self._gather(value, wanted, name if own else None)
        self._push_record(spec.function, {name: named[name] for name in pending})

        for name, (value, wanted) in pending.items():
            receive = partial(self._receive, f"argument {name!r}", value)
            named[name] = restarting.argument_of(spec.function, receive, value, wanted)
        return signatures.split(named, len(args))

    def for_container(self, spec: TaskSpec, args: Any, kwargs: dict[str, Any]) -> dict[str, tuple[Any, Given]]:
        """Each argument with plain references in it, and what the DAG gave for it. Nothing is read."""
        assert spec.function is not None
        found = {}
        for name, value in signatures.by_name(spec.function, args, kwargs).items():
            with about(self._subject(f"argument {name!r}")):
                # Evaluating an annotation may import pandas, so it is left to the container where that is possible.
                wanted = AS_STORED
                if _takes_previous(value) or (spec.inputs and is_asset(value)):
                    names = signatures.names_for_container(spec.function, spec.local_names)
                    wanted = signatures.wanted_for(spec.function, name, names)
                found[name] = self._find(value, wanted, name)
        self._push_record(spec.function, {name: value for name, (value, _) in found.items()})
        return found

    def _is_from_the_context(self, name: str, value: Any, *, own: bool) -> bool:
        if compat.is_context(value):
            return True
        if not own or self._declared.get(name) is not None or name not in compat.context_keys():
            return False
        return not (graph.has_unknown_arguments(self._task) and stored.holds_stored(value))

    def resolve_fields(self, operator: Operator, *, with_arguments: bool) -> None:
        """Put the data into an operator's template fields. A function's arguments wait for their annotations."""
        names = [name for name in operator.template_fields if with_arguments or name not in UNPACKED_FIELDS]
        pending = {}
        for name in names:
            with about(self._subject(f"field {name!r}")):
                value = self._regathered(getattr(operator, name, None), tasks.argument(self._task, name))
                pending[name] = self._gather(value, AS_STORED, name if with_arguments else None)
        self._push_record()

        for name in names:
            data = self._receive(f"field {name!r}", *pending[name])
            if data is not getattr(operator, name, None):
                setattr(operator, name, data)
                if name == "templates_dict":  # the operator has copied it into the context
                    self._context[name] = data

    def plain_fields(self, fields: dict[str, Any], *, is_enabled: bool) -> dict[str, Any]:
        """The template fields of a task without `inputs`. Most values stay as Airflow alone would have given them."""
        function = tasks.callable_of(self._context["ti"].task)
        has_arguments = function is not None and _are_arguments(fields.get("op_args"), fields.get("op_kwargs"))
        if function is None or not has_arguments:
            others, named = fields, {}
        else:
            others = {name: value for name, value in fields.items() if name not in UNPACKED_FIELDS}
            named = signatures.by_name(function, fields["op_args"], fields["op_kwargs"])

        pending = {name: self._gather_plain(name, value, None, is_enabled) for name, value in others.items()}
        arguments = {name: self._gather_plain(name, value, function, is_enabled) for name, value in named.items()}
        if is_enabled:
            self._push_record(function, named)

        given = {name: self._receive_plain(f"field {name!r}", *each) for name, each in pending.items()}
        data = {name: self._receive_plain(f"argument {name!r}", *each) for name, each in arguments.items()}
        if any(data[name] is not named[name] for name in named):
            args, given["op_kwargs"] = signatures.split(data, len(fields["op_args"]))
            given["op_args"] = list(args) if isinstance(fields["op_args"], list) else args
        return given

    def _gather_plain(
        self, name: str, value: Any, function: Function | None, is_enabled: bool
    ) -> tuple[Any, ArgumentSpec | None]:
        """The annotation is None where it is not obeyed."""
        with about(self._subject(f"argument {name!r}")):
            wanted = self._annotation_to_obey(name, value, function, is_enabled)
            if wanted is not None:
                return self._gather(value, wanted, name)
        if is_enabled and (node := origins.of_argument(self._task, name, stored.as_references(value), {})) is not None:
            self._record[name] = node | {"keep_type": True} if node else node
        return value, None

    def _annotation_to_obey(
        self, name: str, value: Any, function: Function | None, is_enabled: bool
    ) -> ArgumentSpec | None:
        """One that was written for refpass. Under `enable`, also any for a value that Airflow could not have passed."""
        takes_previous = _takes_previous(value)
        may_be_ours = function is not None and signatures.may_mention_refpass(function)
        may_be_converted = is_enabled and (stored.holds_stored(value) or xcoms.is_lazy_results(type(value)))
        if function is None or not (takes_previous or may_be_ours or may_be_converted):
            return AS_STORED if takes_previous else None
        wanted = signatures.wanted_for(function, name)
        if takes_previous or wanted.mentions_refpass:
            return wanted
        if not may_be_converted or wanted.is_open:
            return None
        with stored.references_kept():
            refs = incoming.references(self._as_in_xcom(value))
        return None if all(ref.get("keep_type") for ref in refs) else wanted.without_validation()

    def _receive_plain(self, what: str, value: Any, wanted: ArgumentSpec | None) -> Any:
        if wanted is not None:
            return self._receive(what, value, wanted)
        return rendering.with_data(value)

    def resolve(self, what: str, value: Any, wanted: ArgumentSpec = AS_STORED) -> Any:
        with about(self._subject(what)):
            gathered = self._gather(value, wanted, None)
        return self._receive(what, *gathered)

    def reference_to(self, pulled: Any) -> Any:
        return None if pulled is None else self.resolve("pull_reference", pulled, _AS_REFERENCE)

    def _gather(self, value: Any, wanted: ArgumentSpec, name: str | None) -> tuple[Any, ArgumentSpec]:
        """An argument with plain references in it, and what is wanted of it. With a `name`, it is recorded."""
        if self._context is None:
            if isinstance(value, Previous):
                raise ConfigError("refpass.previous needs a running task. In a unit test, pass the data itself.")
            return unit_tests.as_in_xcom(value, wanted), wanted
        found, given = self._find(value, wanted, name)
        return incoming.as_given(found, wanted, given)

    def _find(self, value: Any, wanted: ArgumentSpec, name: str | None) -> tuple[Any, Given]:
        """The results that an argument stands for."""
        if _is_field_of_a_reference(value):
            raise ConfigError(
                "this task is mapped over a single reference, and so over its fields. "
                "Give the producer @refpass.output(chunk_rows=N), or have it return a list."
            )

        declared = self._declared.get(name) if name else None
        takes_events = is_asset(value) and (wanted.is_data or wanted.read.events is not None)
        with stored.references_kept():
            earlier = self._earlier_results(value, wanted.as_rows() if takes_events else wanted, takes_events)
            found = self._as_in_xcom(self._regathered(value, declared))
        if name and (node := origins.of_argument(self._task, name, found, earlier)) is not None:
            self._record[name] = node

        if earlier:
            found = walk.replace(found, lambda part: id(part) in earlier, lambda part: earlier[id(part)].value)
        if takes_events:
            return found, Given.ASSET
        is_listed = type(declared) is list and all(map(xcoms.is_plain_arg, declared))
        return found, Given.LISTED_RESULTS if is_listed else Given.VALUE

    def _earlier_results(self, value: Any, wanted: ArgumentSpec, takes_events: bool) -> dict[int, Earlier]:
        """What each `previous` or asset in an argument stands for, by its id."""
        asked = [each for level in walk.levels(value, strict=False) for each in level.only(Previous)]
        if not asked and not takes_events:
            return {}
        from refpass.airflow.history import events, results

        found = {id(value): events.of_argument(value, wanted, self._context)} if takes_events else {}
        for each in asked:
            found[id(each)] = results.of_previous(each, wanted if each is value else AS_STORED, self._context)
            self.way_out = way_out(each.source) if isinstance(each.source, str) else self.way_out
        return {key: each._replace(value=self._as_in_xcom(each.value)) for key, each in found.items()}

    def _as_in_xcom(self, value: Any) -> Any:
        """Lazy sequences as lists, and each Stored as its reference."""
        cls = type(value)
        if cls is Stored:
            is_for_airflow = value.ref.get("serde")
            return reading.through_airflow(value.ref, self._resolver) if is_for_airflow else stored.as_references(value)
        if cls is FanIn or xcoms.is_lazy_results(cls):
            return FanIn(map(self._as_in_xcom, value if cls is FanIn else xcoms.fetch_all(value)))
        if xcoms.is_lazy_view(cls):
            return list(map(self._as_in_xcom, xcoms.fetch_all(value)))
        if walk.is_container(cls) and _holds_stand_ins(value):
            return walk.Walker().rebuild(value, self._as_in_xcom)
        return value

    def _regathered(self, value: Any, declared: Any) -> Any:
        """A fan-in as a list, whatever Airflow made of one with no instance or only one."""
        if isinstance(value, FanIn) or not _holds_results(declared):
            return value
        if xcoms.is_plain_arg(declared) and graph.is_fan_in(declared.operator, self._task):
            found = xcoms.results_of_group(declared, value, self._context["ti"])
            return FanIn(found) if type(found) is list else found
        if type(declared) is dict and type(value) is dict:
            return {key: self._regathered(member, declared.get(key)) for key, member in value.items()}
        is_sequence = isinstance(value, list | tuple) and walk.is_container(type(value))
        if is_sequence and isinstance(declared, list | tuple) and len(declared) == len(value):
            return walk.with_members(value, map(self._regathered, value, declared))
        return value

    def _push_record(self, function: Function | None = None, given: dict[str, Any] | None = None) -> None:
        """Before any data is read, so that it is there if reading fails or the worker is killed."""
        if self._record:
            defaults = signatures.defaults(function) if function else {}
            others = {name: value for name, value in (given or {}).items() if name not in self._record}
            overridden = [name for name in others if name in defaults and not _is_same(others[name], defaults[name])]
            record.add_arguments(self._context["ti"], self._record, overridden)

    def _receive(self, what: str, value: Any, wanted: ArgumentSpec) -> Any:
        store = None if self._context is None else self.store
        try:
            return Receiver(self._subject(what), self._resolver, self.copies, store=store).receive(value, wanted)
        except MissingData as error:
            raise MissingData(f"{error} {self.way_out}".rstrip()) from None

    def store(self, small_value: Any) -> Ref:
        from refpass.airflow.runtime import sending

        return sending.store_input(small_value, self._context["ti"])

    def _subject(self, what: str) -> str:
        return what if self._context is None else f"{what} of task {self._context['ti'].task_id!r}"

    @cached_property
    def _task(self) -> Any:
        """The task as the DAG defined it, before its arguments were rendered."""
        return self._context["dag"].get_task(self._context["ti"].task_id)

    @cached_property
    def _declared(self) -> dict[str, Any]:
        return graph.declared(self._task)


def _is_same(value: Any, default: Any) -> bool:
    return value is default or (type(value) is type(default) and type(value) in walk.JSON_SCALARS and value == default)


def _are_arguments(args: Any, kwargs: Any) -> bool:
    return isinstance(args, list | tuple) and isinstance(kwargs, dict)


def _takes_previous(value: Any) -> bool:
    return any(Previous in level.types for level in walk.levels(value, strict=False))


def _holds_results(declared: Any) -> bool:
    return any(any(map(xcoms.is_plain_arg, level.items)) for level in walk.levels(declared, strict=False))


def _holds_stand_ins(value: Any) -> bool:
    types = {cls for level in walk.levels(value, strict=False) for cls in level.types}
    return any(cls in (Stored, FanIn) or xcoms.is_lazy_results(cls) or xcoms.is_lazy_view(cls) for cls in types)


def _is_field_of_a_reference(item: Any) -> bool:
    if type(item) is not tuple or len(item) != 2 or type(item[0]) is not str:
        return False
    key, value = item
    return (key == "refpass" and type(value) is int) or (key == "checksum" and str(value).startswith("xxh3:"))
