"""The result and the pushed values of a running task with `output`, stored and sent on as references."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

from refpass import formats
from refpass.airflow import compat, connections, stored
from refpass.airflow.compat import Context, tasks, xcoms
from refpass.airflow.compat.assets import EXTRA_KEY, is_asset, outlet_extras
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.airflow.dag import graph
from refpass.airflow.history import cleaning
from refpass.airflow.runtime import running, sending, uri_template
from refpass.airflow.runtime.inputs import TaskInputs
from refpass.airflow.serializer import Trial
from refpass.errors import ConfigError, LossyValue, about
from refpass.handoff import outline, results, validating, xcom
from refpass.handoff.annotations import ArgumentSpec
from refpass.handoff.contracts import Skip
from refpass.handoff.options import Output, Write
from refpass.reference import WRITTEN_BY_A_TASK, is_ref
from refpass.storage import uri
from refpass.storage.store import log
from refpass.transfer.destination import Destination, WriteOptions

# Where multiple_outputs is only inferred, a dict of more keys than this is data, and not some named results.
_MAX_SPLIT_KEYS = 100


class TaskOutput:
    """Made before the function runs, so that a bad URI or connection fails the task before its work is done."""

    def __init__(
        self, output: Output, context: Context, arguments: Mapping[str, Any], promised: ArgumentSpec, *, all_keys: bool
    ) -> None:
        output = replace(output, contract=replace(output.contract, promise=validating.check_for(promised)))
        self._output, self._context, self._promised, self._ti = output, context, promised, context["ti"]
        self._is_split_inferred = promised.is_record and not all_keys
        self._subject = f"task {self._ti.task_id!r}"
        self._push = self._ti.xcom_push
        self._own: uri.Location | None
        with about(self._subject):
            self._own, self._suffix = uri_template.render(output.uri, context, arguments) if output.uri else (None, "")
            formats.chosen_by_user(output.format, self._suffix)
            if self._own or ((promised.is_table or promised.is_stream) and self._ti.task.do_xcom_push):
                self._destination(RETURN_KEY, fixed_path=True)
            self._recorder, self._drift = running.recorder(), None
            if self._recorder and output.checks_drift:
                self._drift = self._recorder.drift_check(output, context["dag_run"].conf or {}, context["dag"])

    def close(self) -> None:
        """Call this when the task has its results, or is deferred."""
        if self._recorder:
            with about(self._subject):
                self._recorder.close(self._drift)

    def of_function(self, value: Any) -> Any:
        """What the task's function returns to its operator. Only some operators make that the task's result."""
        cls = type(self._ti.task)
        if tasks.is_sensor_result(value):
            return type(value)(value.is_done, self.publish(value.xcom_value) if value.is_done else None)
        if tasks.is_sensor(cls) or (tasks.is_short_circuit(cls) and not value):
            return value
        if tasks.is_short_circuit(cls) or (tasks.is_python_operator(cls) and not tasks.decides_what_runs(cls)):
            return self.publish(value)

        is_a_decision = tasks.decides_what_runs(cls) or value is None or type(value) is str
        if self._output.uri or self._output.chunk_rows or self._drift or not is_a_decision:
            raise ConfigError(
                f"{self._subject}: {tasks.label(cls)} uses its function's result itself, so `output` cannot store it. "
                f"Remove it from the function, and build the task with refpass.output({cls.__name__})."
            )
        with about(self._subject), skipping():
            results.check_only(value, Write(self._subject, self._output), quiet=True)
        return value

    def publish(self, value: Any) -> Any:
        """What the task returns to Airflow."""
        value = xcoms.as_list_if_lazy(value)
        if _is_assets(value) or self._fails_airflows_check(value):
            return value
        has_events = any(True for _ in outlet_extras(self._context))
        with about(self._subject), skipping():
            if not (self._ti.task.do_xcom_push or self._output.uri or has_events):
                results.check_only(value, Write(self._subject, self._output, self._drift), quiet=True)
                return value
            value = self._passed_on(value) if is_ref(value) else value
            split_keys = self._keys_to_split(value)
            sent, for_xcom = self._send_result(value, split_keys)
            attached = self._attach(sent) if has_events and sent is not None else None
            self._spare([sent, attached], always=self._outlives_the_run(value, sent, is_attached=attached is not None))

        self._ti.task.multiple_outputs = False  # the keys are pushed here, each as it is stored
        for key in split_keys:
            self._push(key, self._member(key, value, sent))
        if stored.holds_stored(for_xcom):
            tasks.give_to_post_execute(self._ti.task, partial(stored.with_data, for_xcom))
        return for_xcom

    def _send_result(self, value: Any, split_keys: list[str]) -> tuple[Any, Any]:
        """The result with plain references, and as it goes through XCom."""
        output, task = self._output, self._ti.task
        is_pointer = output.asks_for_a_file or bool(output.chunk_rows)
        has_pointer = is_pointer or type(value) is list
        pointers = sending.pointer_keys(value, self._context, has_pointer=has_pointer) if task.do_xcom_push else []
        fields: dict[str, object] = {"pointer": True} if is_pointer else {}
        if self._drift:
            fields["checked"] = True  # shows a later drift check that there was a history, if it cannot find one
        if task.multiple_outputs and type(value) is dict and len(split_keys) < len(value):
            fields["unsplit"] = True
        write = Write(
            self._subject,
            output,
            self._drift,
            fields,
            promises_data=not self._promised.is_optional,
            promises_scalars=self._promised.is_list_of_scalars,
            needs_path=bool(pointers),
        )
        write = sending.with_dag_facts(write, self._context, RETURN_KEY)
        sent = self._send(RETURN_KEY, value, write, fixed_path=True)
        sending.push_pointers(pointers, sent, self._push)
        if is_ref(sent) and not write.is_mapped_over and tasks.is_counted_in_vain(task):
            return sent, stored.Stored(sent, 1)
        return sent, sending.for_xcom(sent, value, write)

    def pushed(self, key: str, value: Any) -> Any:
        """What goes through XCom for an `xcom_push`. Of the task's options, only `exact` applies to it."""
        if xcoms.is_airflows_own_key(key):
            return value
        value, write = xcoms.as_list_if_lazy(value), self._write_of_key(key)
        with about(write.subject):
            sent = self._send(key, value, write, fixed_path=False)
            self._spare(sent, always=False)
        return sending.for_xcom(sent, value, write)

    def _write_of_key(self, key: str) -> Write:
        write = Write(f"key {key!r} of {self._subject}", Output(exact=self._output.exact))
        return sending.with_dag_facts(write, self._context, key)

    def _member(self, key: str, value: Any, sent: Any) -> Any:
        """One key of a result with multiple outputs. What is stored with the result is not stored again."""
        is_in_the_result = type(sent) is dict and not is_ref(sent) and key in sent
        if is_in_the_result and outline.refs(sent[key]) and not self._write_of_key(key).is_unpacked:
            return stored.wrapped(sent[key])
        return self.pushed(key, value[key])

    def _send(self, key: str, value: Any, write: Write, *, fixed_path: bool) -> Any:
        open_destination = partial(self._destination, key, fixed_path=fixed_path)
        try:
            sent = sending.send(value, write, open_destination)
        except LossyValue:
            trial = Trial(value)
            if write.needs_file or write.output.chunk_rows or not write.output.exact or not trial.is_unchanged():
                raise
            sent = sending.send_through_airflow(trial, write, open_destination)
        if self._recorder and outline.holds_tables(value, or_refs=True):
            self._recorder.add_references(value)  # a stored container may pass on some, which its row does not show
        return sent

    def _destination(self, key: str, *, fixed_path: bool) -> Destination:
        ti, location = self._ti, self._own
        if location is None or (self._suffix and not fixed_path):
            location = sending.base_for(ti)
        # A push beside a fixed file path goes to base_uri, for which the task's connection may be the wrong one.
        if self._output.conn_id and (location is self._own or self._own is None):
            location = location._replace(conn_id=self._output.conn_id)
        if self._suffix and fixed_path:
            return Destination(connections.open_store(location), location.uri, self._suffix, ti.task_id)
        return sending.destination(xcoms.row_of(ti, key), ti.try_number, location)

    def _fails_airflows_check(self, value: Any) -> bool:
        """Such a value is handed to Airflow as it is, which then raises its own error about multiple_outputs."""
        task = self._ti.task
        if value is None or is_ref(value) or not (task.multiple_outputs and task.do_xcom_push):
            return False
        if not isinstance(value, Mapping):
            return True
        return not self._is_split_inferred and not all(isinstance(key, str) for key in value)

    def _keys_to_split(self, value: Any) -> list[str]:
        """The keys of a dict that are pushed one by one. `pulling.xcom_pull` finds the others in the result."""
        task = self._ti.task
        if not task.do_xcom_push or not isinstance(value, Mapping) or is_ref(value):
            return []
        keys = [key for key in value if isinstance(key, str)]
        is_large = len(keys) > _MAX_SPLIT_KEYS and not xcom.travels(value) and not outline.holds_tables(value)
        stays_whole = self._is_split_inferred and is_large and type(value) is dict and self._ti.map_index < 0
        if task.multiple_outputs and not stays_whole:
            return keys
        asked = graph.asked_keys(self._context["dag"].get_task(self._ti.task_id))
        return [key for key in keys if key in asked and not sending.has_pushed(self._ti, key)]

    def _passed_on(self, ref: Any) -> Any:
        """A returned reference travels as itself, and its data is read only to be checked or cut into chunks."""
        output = self._output
        if output.chunk_rows or output.contract.has_checks or self._drift:
            self._inputs = TaskInputs(self._context)  # a copy that it makes lasts as long as it does
            data = self._inputs.resolve("the result", ref)
            if output.chunk_rows:
                return data
            output.contract.enforce_check(data)
            if self._drift:
                self._drift.enforce(data, self._subject)
        if self._own and not uri.is_below(str(ref.get("path")), [self._own.uri]):
            log.warning("%s returned a reference, so nothing is written to %s.", self._subject, self._own.uri)
        return ref

    def _attach(self, sent: Any) -> Any:
        """Put the result into each asset event, whose `extra` holds only plain JSON, and should stay small."""
        if outline.refs(sent):
            attached = sent if xcom.is_safe_json(sent) else outline.Container(sent)
        else:
            attached = outline.of_result(sent, Write(self._subject, promises_scalars=True))
        if outline.outermost(attached):
            destination = self._destination(RETURN_KEY, fixed_path=False)
            attached = results.store(attached, destination, WriteOptions(fields=WRITTEN_BY_A_TASK))
        for extra in outlet_extras(self._context):
            extra[EXTRA_KEY] = attached
        if self._recorder:
            self._recorder.add_references(attached)
        return attached

    def _outlives_the_run(self, value: Any, sent: Any, *, is_attached: bool) -> bool:
        is_for_an_asset = is_attached and not self._output.keep  # with `keep`, its data goes when its turn comes
        is_passed_on_to_a_uri = sent is value and self._output.uri is not None
        return is_for_an_asset or is_passed_on_to_a_uri or tasks.is_dag_result(self._ti.task)

    def _spare(self, sent: Any, *, always: bool) -> None:
        """Mark what `cleanup` must leave. That includes what is below the task's own prefix."""
        refs = outline.refs(sent) if always or self._own else []
        if self._own and not always:
            refs = [ref for ref in refs if not self._suffix and uri.is_below(ref["path"], [self._own.uri])]
        cleaning.spare(refs, self._ti)


@contextmanager
def skipping() -> Iterator[None]:
    try:
        yield
    except Skip as skip:
        raise compat.skip(str(skip)) from None


def _is_assets(value: Any) -> bool:
    """Airflow makes outlets of the assets that a task returns."""
    return is_asset(value) or (type(value) is list and bool(value) and all(map(is_asset, value)))
