"""All that a task's result becomes: its XCom, those of its keys, and what is attached to its asset events.

This runs where the task's function does, on a worker or in a container. Pushing the XComs is left to the worker.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, cast

from refpass.handoff import outline, results, separating, validating, xcom
from refpass.handoff.annotations import ArgumentSpec
from refpass.handoff.options import RETURN_KEY, Output, Write
from refpass.reference import Ref, is_ref
from refpass.storage import uri
from refpass.transfer.destination import Destination, WriteOptions
from refpass.values import models, tables, walk
from refpass.values.classes import Mode

if TYPE_CHECKING:
    from refpass.handoff.drift import DriftCheck

OpenDestination = Callable[[], Destination]
# Where multiple_outputs is only inferred, a dict of more keys than this is data, and not some named results.
_MAX_SPLIT_KEYS = 100


@dataclass(frozen=True)
class TaskFacts:
    task_id: str
    do_xcom_push: bool
    multiple_outputs: bool
    all_keys: bool  # multiple_outputs was asked for, and not inferred
    is_mapped: bool
    has_events: bool
    uri: str | None  # its own, rendered


class Host(Protocol):
    """What differs between a worker and a container. Each answer may take time, so it is asked for only if needed."""

    def destination(self, key: str, *, fixed_path: bool) -> Destination:
        """With `fixed_path`, it may be the one file that the task's `uri` names."""

    def send(self, value: Any, write: Write, open_destination: OpenDestination) -> Any:
        """As `results.send`."""

    def read(self, ref: Ref, mode: Mode) -> Any: ...

    def with_dag_facts(self, write: Write, key: str) -> Write: ...

    def asked_keys(self) -> list[str]:
        """Those that a task takes as `result["key"]`, and that the producer has not pushed itself."""

    def asked_pointers(self) -> list[str]:
        """The same for `path`, `bucket`, `key` and `row_count`."""


class Sent(NamedTuple):
    """One XCom, with plain references. It has a length if a task maps over it."""

    value: Any
    length: int | None = None


class Published(NamedTuple):
    result: Sent
    keys: dict[str, Sent]
    pointers: list[str]
    attached: Any  # for the `extra` of each asset event


class Publisher:
    def __init__(
        self, output: Output, promised: ArgumentSpec, task: TaskFacts, drift: "DriftCheck | None", host: Host
    ) -> None:
        self._output = replace(output, contract=replace(output.contract, promise=validating.check_for(promised)))
        self._promised, self._task, self._drift, self._host = promised, task, drift, host
        self._is_split_inferred = promised.is_record and not task.all_keys
        self._subject = f"task {task.task_id!r}"

    def fails_airflows_check(self, value: Any) -> bool:
        """Whether Airflow refuses such a result for multiple_outputs."""
        if value is None or is_ref(value) or not (self._task.multiple_outputs and self._task.do_xcom_push):
            return False
        if not isinstance(value, Mapping):
            return True
        return not self._is_split_inferred and not all(isinstance(key, str) for key in value)

    def check_only(self, value: Any) -> None:
        results.check_only(value, Write(self._subject, self._output, self._drift), quiet=True)

    def publish(self, value: Any) -> Published | None:
        """None if nothing takes the result, which is then only checked."""
        if not (self._task.do_xcom_push or self._output.uri or self._task.has_events):
            self.check_only(value)
            return None
        value = self._passed_on(value) if is_ref(value) else value
        split_keys, pointers = self._keys_to_split(value), self._pointers(value)
        write = self._write_of_result(value, split_keys, needs_path=bool(pointers))
        result = self._send(RETURN_KEY, value, write, fixed_path=True)
        attached = self._attach(result.value) if self._task.has_events and result.value is not None else None
        members = self._members_of(result.value) if split_keys else {}
        keys = {key: self._member(key, value[key], members.get(key)) for key in split_keys}
        return Published(result, keys, pointers, attached)

    def under_key(self, key: str, value: Any) -> Sent:
        """An XCom beside the result. Of the task's options, only `exact` applies to it."""
        return self._send(key, value, self._write_of_key(key), fixed_path=False)

    def _pointers(self, value: Any) -> list[str]:
        if not self._task.do_xcom_push:
            return []
        is_known = self._is_pointer or type(value) is list
        return pointer_keys(value, self._host.asked_pointers, has_pointer=is_known)

    @property
    def _is_pointer(self) -> bool:
        return self._output.asks_for_a_file or bool(self._output.chunk_rows)

    def _write_of_result(self, value: Any, split_keys: list[str], *, needs_path: bool) -> Write:
        fields: dict[str, object] = {"pointer": True} if self._is_pointer else {}
        if self._drift:
            fields["checked"] = True  # shows a later drift check that there was a history, if it cannot find one
        if self._task.multiple_outputs and type(value) is dict and len(split_keys) < len(value):
            fields["unsplit"] = True
        write = Write(
            self._subject,
            self._output,
            self._drift,
            fields,
            promises_data=not self._promised.is_optional,
            promises_scalars=self._promised.is_list_of_scalars,
            needs_path=needs_path,
        )
        return self._host.with_dag_facts(write, RETURN_KEY)

    def _write_of_key(self, key: str) -> Write:
        write = Write(f"key {key!r} of {self._subject}", Output(exact=self._output.exact))
        return self._host.with_dag_facts(write, key)

    def _members_of(self, sent: Any) -> dict[Any, Any]:
        """Those of a dict, with a reference for each that is stored, also if the dict itself is."""
        if not is_ref(sent):
            return sent if isinstance(sent, dict) else {}
        as_json = cast(Ref, {name: field for name, field in sent.items() if name != "nested"})
        return self._host.read(as_json, Mode.IMPORTED) if sent.get("nested") and "registered" not in sent else {}

    def _member(self, key: str, value: Any, sent: Any) -> Sent:
        """One key of a result with multiple outputs. What is stored is not stored again: a stream is used up by now."""
        if not outline.refs(sent):
            return self.under_key(key, value)
        if self._write_of_key(key).is_unpacked and not separating.holds_streams(value):
            return self.under_key(key, value)
        return Sent(sent) if is_ref(sent) else self.under_key(key, sent)

    def _send(self, key: str, value: Any, write: Write, *, fixed_path: bool) -> Sent:
        sent = self._host.send(value, write, partial(self._host.destination, key, fixed_path=fixed_path))
        return as_sent(sent, value, write)

    def _keys_to_split(self, value: Any) -> list[str]:
        """The keys of a dict that are pushed one by one. `xcom_pull` finds the others in the result."""
        if not self._task.do_xcom_push or not isinstance(value, Mapping) or is_ref(value):
            return []
        keys = [key for key in value if isinstance(key, str)]
        is_large = len(keys) > _MAX_SPLIT_KEYS and not xcom.travels(value) and not outline.holds_tables(value)
        stays_whole = self._is_split_inferred and is_large and type(value) is dict and not self._task.is_mapped
        if self._task.multiple_outputs and not stays_whole:
            return keys
        asked = self._host.asked_keys()
        return [key for key in keys if key in asked]

    def _passed_on(self, ref: Any) -> Any:
        """A returned reference travels as itself, unless the task's options ask for its data in another form."""
        output = self._output
        is_elsewhere = self._task.uri and not uri.is_below(str(ref.get("path")), [self._task.uri])
        if output.chunk_rows or is_elsewhere or output.format not in (None, ref.get("format")):
            return self._host.read(ref, Mode.EXACT)
        if output.contract.has_checks or self._drift:
            data = self._host.read(ref, Mode.IMPORTED)
            output.contract.enforce_check(data)
            if self._drift:
                self._drift.enforce(data, self._subject)
        return ref

    def _attach(self, sent: Any) -> Any:
        """An event's `extra` holds only plain JSON, and should stay small."""
        if outline.refs(sent):
            attached = sent if xcom.is_safe_json(sent) else outline.Container(sent)
        else:
            attached = outline.of_result(sent, Write(self._subject, promises_scalars=True))
        if not outline.outermost(attached):
            return attached
        destination = self._host.destination(RETURN_KEY, fixed_path=False)
        return results.store(attached, destination, WriteOptions())


def store_input(value: Any, destination: Destination) -> Ref:
    """A file for a small value, made by the reader that asks for its reference."""
    with destination.undone_on_error():
        return results.store_as_one(value, destination, WriteOptions())


def references_in(value: Any) -> list[Ref]:
    return walk.find(value, is_ref) if outline.holds_tables(value, or_refs=True) else []


def as_sent(sent: Any, value: Any, write: Write) -> Sent:
    return Sent(sent, len(value) if write.is_mapped_over and is_ref(sent) else None)


def pointer_keys(value: Any, asked: Callable[[], list[str]], *, has_pointer: bool = False) -> list[str]:
    """Those of `path`, `bucket`, `key` and `row_count` that are asked for, and that are not keys of the value."""
    if value is None or not (has_pointer or _has_a_pointer(value)):
        return []
    own = value if isinstance(value, Mapping) and not is_ref(value) else ()
    return [key for key in asked() if key not in own]


def _has_a_pointer(value: Any) -> bool:
    if outline.is_data(value) or is_ref(value) or outline.holds_tables(value):
        return True
    return models.is_list_of_rows(tables.with_plain_rows(value)) or separating.needs_file(type(value))
