"""A running task's result and pushed values, stored and sent on as references."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any

from refpass import formats
from refpass.airflow import compat, connections, settings
from refpass.airflow.compat import Context, tasks, xcoms
from refpass.airflow.compat.assets import is_asset, outlet_extras
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.airflow.dag import needs, readers
from refpass.airflow.dag.spec import Output
from refpass.airflow.runtime import assets, uri_template
from refpass.airflow.runtime.inputs import TaskInputs
from refpass.errors import ConfigError, about
from refpass.handoff import placeholders, results
from refpass.handoff.annotations import AS_STORED, ArgumentSpec
from refpass.handoff.contracts import Skip
from refpass.handoff.placeholders import Placeholder
from refpass.handoff.results import Rules
from refpass.reference import is_ref
from refpass.storage import names, uri
from refpass.storage.store import log
from refpass.transfer.destination import Destination, WriteOptions

_POINTER_KEYS = {"path", "bucket", "key", "row_count"}
# Where multiple_outputs is only inferred, a dict of more keys than this is data, and not some named results.
_MAX_SPLIT_KEYS = 100


class TaskOutput:
    """Made before the function runs, so that a bad URI or connection fails the task before its work is done."""

    def __init__(
        self, output: Output, context: Context, arguments: Mapping[str, Any], promised: ArgumentSpec, *, all_keys: bool
    ) -> None:
        self._all_keys = all_keys or not promised.is_record
        self._output, self._context, self._promised, self._ti = output, context, promised, context["ti"]
        self._subject = f"task {self._ti.task_id!r}"
        self._open = connections.resolver().open_store
        self._push = self._ti.xcom_push
        self._own: uri.Location | None
        with about(self._subject):
            self._own, self._suffix = uri_template.render(output.uri, context, arguments) if output.uri else (None, "")
            formats.chosen_by_user(output.format, self._suffix)
            if self._own or promised.is_table or promised.is_stream:
                self._destination(RETURN_KEY, fixed_path=True)

    @cached_property
    def _readers(self) -> list[readers.Reader]:
        return readers.of_task(self._context["dag"], self._ti.task_id)

    def _destination(self, key: str, *, fixed_path: bool) -> Destination:
        ti, location = self._ti, self._own
        if location is None or (self._suffix and not fixed_path):
            location = settings.base_for_writing(getattr(ti.task, "executor", None))
        # A push beside a fixed file path goes to base_uri, for which the task's connection may be the wrong one.
        if self._output.conn_id and (location is self._own or self._own is None):
            location = location._replace(conn_id=self._output.conn_id)
        if self._suffix and fixed_path:
            return Destination(self._open(location), location.uri, self._suffix, ti.task_id)
        stem = names.task_stem(names.owner(ti.dag_id, ti.run_id, ti.task_id), key, ti.map_index, ti.try_number)
        return Destination(self._open(location), uri.join(location.uri, stem), "", ti.task_id)

    def _send(self, key: str, value: Any, rules: Rules, *, fixed_path: bool) -> Any:
        """Decide what to store, check the readers, and write. Returns what goes through XCom."""
        planned = results.plan(value, rules)
        needs.enforce(self._readers, key, planned.outline)
        if not planned.needs_storage:
            return planned.outline
        return results.write(planned, rules, self._destination(key, fixed_path=fixed_path))

    def pushed(self, key: str, value: Any) -> Any:
        """What goes through XCom for an `xcom_push`."""
        if xcoms.is_airflows_own_key(key):
            return value
        subject = f"key {key!r} of {self._subject}"
        rules = Rules(subject, WriteOptions(exact=self._output.exact), needs=needs.of_key(self._readers, key))
        with about(subject):
            sent = self._send(key, value, rules, fixed_path=False)
            self._keep(sent, always=False)
        return sent

    def result(self, value: Any) -> Any:
        """What the task returns to Airflow."""
        cls = type(self._ti.task)
        if tasks.is_sensor_result(value):
            return type(value)(value.is_done, self._publish(value.xcom_value) if value.is_done else None)
        is_a_decision = tasks.decides_what_runs(cls) or not tasks.is_python_operator(cls)
        return value if is_a_decision or _is_assets(value) else self._publish(value)

    def _publish(self, value: Any) -> Any:
        output, task = self._output, self._ti.task
        keys = [key for key in value if type(key) is str] if isinstance(value, Mapping) and not is_ref(value) else []
        asked = {reader.key for reader in self._readers} - {RETURN_KEY}
        pointers = (asked & _POINTER_KEYS) - set(keys)
        needed = needs.of_key(self._readers, RETURN_KEY, self._promised)
        if output.uri or output.format or pointers:
            needed = replace(needed, reference=True)
        options = WriteOptions(output.format, output.exact, one_file=bool(pointers))
        rules = Rules(self._subject, options, output.contract, needed, output.chunk_rows)
        try:
            with about(self._subject):
                sent = self._send(
                    RETURN_KEY, self._passed_on(value) if is_ref(value) else value, rules, fixed_path=True
                )
                for key in sorted(pointers) if sent is not None else ():
                    self._push(key, _pointer(sent, key))
                attached = self._attach(sent)
                is_kept = attached is not None or tasks.is_dag_result(task) or (sent is value and output.uri)
                self._keep([sent, attached], always=bool(is_kept))
        except Skip as skip:
            raise compat.skip(str(skip)) from None
        # Airflow would split a reference into its fields.
        splits_all = task.multiple_outputs and (self._all_keys or len(keys) <= _MAX_SPLIT_KEYS)
        task.multiple_outputs = task.multiple_outputs and type(sent) is dict and not is_ref(sent)
        for key in keys if task.do_xcom_push and not task.multiple_outputs else ():
            if splits_all or key in asked:
                self._push(key, self.pushed(key, value[key]) if is_ref(sent) else sent[key])
        return sent

    def _passed_on(self, ref: Any) -> Any:
        """A returned reference travels as itself, and its data is read only to be checked or cut into chunks."""
        output = self._output
        if output.chunk_rows or output.contract.check:
            data = TaskInputs(self._context).resolve("the result", ref, AS_STORED)
            if output.chunk_rows:
                return data
            output.contract.enforce_check(data)
        if self._own and not uri.is_below(str(ref.get("path")), [self._own.uri]):
            log.warning("%s returned a reference, so nothing is written to %s.", self._subject, self._own.uri)
        return ref

    def _attach(self, sent: Any) -> Any:
        extras = list(outlet_extras(self._context)) if sent is not None else []
        if extras and type(sent) is tuple:  # an event's JSON would make it a list
            destination = self._destination(RETURN_KEY, fixed_path=False)
            sent = results.store(Placeholder(sent, nested=True), destination, WriteOptions())
        for extra in extras:
            extra[assets.EXTRA_KEY] = sent
        return sent if extras else None

    def _keep(self, sent: Any, *, always: bool) -> None:
        """Mark what `cleanup` could reach and must leave."""
        if not (always or self._own) or not (refs := placeholders.refs(sent)):
            return
        base = settings.base()
        run = uri.join(base.uri, *names.owner(self._ti.dag_id, self._ti.run_id, "")[:2], "")
        for stem in {name.stem for ref in refs if (name := names.of_reference(ref)) and name.stem.startswith(run)}:
            if always or (self._own and not self._suffix and stem.startswith(uri.join(self._own.uri, ""))):
                with self._open(base._replace(conn_id=refs[0].get("conn_id"))).writer(stem + names.KEEP):
                    pass


def _is_assets(value: Any) -> bool:
    """Airflow makes outlets of the assets that a task returns."""
    return is_asset(value) or (type(value) is list and bool(value) and all(map(is_asset, value)))


def _pointer(sent: Any, key: str) -> Any:
    refs = placeholders.refs(sent)
    if key == "row_count" and refs:
        return sum(ref["row_count"] for ref in refs)
    if len(refs) != 1 or refs[0].get("nested"):
        raise ConfigError(f"a task asks for result[{key!r}], but the result is not one file. Return a single table.")
    path = refs[0]["path"]
    return path if key == "path" else uri.bucket_and_key(path)[key == "key"]
