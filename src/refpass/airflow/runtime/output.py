"""A running task's result and pushed values, stored and sent on as references."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any

from refpass import formats
from refpass.airflow import compat, connections, settings
from refpass.airflow.compat import Context, tasks, xcoms
from refpass.airflow.compat.assets import is_asset, outlet_extras
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.airflow.dag import needs
from refpass.airflow.dag.readers import DagReaders, Reader
from refpass.airflow.dag.spec import Output, is_enabled
from refpass.airflow.history import recording
from refpass.airflow.history.results import EXTRA_KEY
from refpass.airflow.runtime import delivery, uri_template
from refpass.airflow.runtime.delivery import Delivery
from refpass.airflow.runtime.inputs import TaskInputs
from refpass.errors import ConfigError, LossyValue, about
from refpass.handoff import placeholders, results, separating, xcom
from refpass.handoff.annotations import AS_STORED, ArgumentSpec
from refpass.handoff.contracts import Skip
from refpass.handoff.needs import Needs
from refpass.handoff.placeholders import Outliner, Placeholder
from refpass.handoff.results import PlannedResult, Rules
from refpass.reference import is_ref
from refpass.storage import names, uri
from refpass.storage.store import log
from refpass.transfer.destination import Destination, WriteOptions
from refpass.values import tables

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
        self._push, self._own_keys = self._ti.xcom_push, set[str]()
        self._own: uri.Location | None
        with about(self._subject):
            self._own, self._suffix = uri_template.render(output.uri, context, arguments) if output.uri else (None, "")
            formats.chosen_by_user(output.format, self._suffix)
            if self._own or ((promised.is_table or promised.is_stream) and self._ti.task.do_xcom_push):
                self._destination(RETURN_KEY, fixed_path=True)
            keep = recording.keep_of(context["dag"], self._ti.task_id)
            self._recorder = recording.Recorder(output, context, keep) if keep or output.checks_drift else None
        self._drift = self._recorder.drift if self._recorder else None

    def close(self) -> None:
        """Call this when the task has its results, or is deferred."""
        if self._recorder:
            with about(self._subject):
                self._recorder.close()

    @cached_property
    def _readers(self) -> list[Reader]:
        dag = self._context["dag"]
        return DagReaders(dag).of_task(dag.get_task(self._ti.task_id))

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

    def _decide(self, key: str, value: Any, output: Output, subject: str, **options: Any) -> Delivery:
        readers = [reader for reader in self._readers if reader.key in (key, None)]
        return delivery.decide(subject, value, readers, output, is_enabled=is_enabled(self._context["dag"]), **options)

    def _decide_key(self, key: str, value: Any, *, is_member: bool) -> Delivery:
        """Of the task's options, only these apply to a key beside its result."""
        output = Output(exact=self._output.exact, by_enable=self._output.by_enable)
        return self._decide(key, value, output, f"key {key!r} of {self._subject}", is_member=is_member)

    def _send(self, key: str, decided: Delivery, *, fixed_path: bool) -> Any:
        """Write what must be stored, and return what goes through XCom."""

        def write(planned: PlannedResult) -> Any:
            if not planned.needs_storage:
                return planned.outline
            return results.write(planned, decided.rules, self._destination(key, fixed_path=fixed_path))

        try:
            sent = write(decided.plan())
        except LossyValue:
            if (planned := decided.plan_through_airflow()) is None:
                raise
            sent = write(planned)
        if self._recorder:
            self._recorder.add(key, sent, decided.value)
        return sent

    def pushed(self, key: str, value: Any) -> Any:
        """What goes through XCom for an `xcom_push`."""
        self._own_keys.add(key)
        if xcoms.is_airflows_own_key(key):
            return value
        with about(f"key {key!r} of {self._subject}"):
            return self._send_key(key, self._decide_key(key, self._fetched(value), is_member=False))

    def _send_key(self, key: str, decided: Delivery) -> Any:
        sent = self._send(key, decided, fixed_path=False)
        self._keep(sent, always=False)
        return sent

    def _fetched(self, value: Any) -> Any:
        """A task without `inputs` may pass on its fan-in, which is still a lazy sequence."""
        return (
            xcoms.fetch_all(value) if xcoms.is_lazy_results(type(value)) or xcoms.is_lazy_view(type(value)) else value
        )

    def of_function(self, value: Any) -> Any:
        """What the task's function returns to its operator. Only some operators make that the task's result."""
        cls = type(self._ti.task)
        if tasks.is_sensor_result(value):
            return type(value)(value.is_done, self.publish(value.xcom_value) if value.is_done else None)
        if tasks.is_sensor(cls) or (tasks.is_short_circuit(cls) and not value) or _is_assets(value):
            return value
        if tasks.is_short_circuit(cls) or (tasks.is_python_operator(cls) and not tasks.decides_what_runs(cls)):
            return self.publish(value)
        is_a_decision = tasks.decides_what_runs(cls) or value is None or type(value) is str
        if not self._output.by_enable and (
            self._output.uri or self._output.chunk_rows or self._drift or not is_a_decision
        ):
            raise ConfigError(
                f"{self._subject}: {tasks.label(cls)} uses its function's result itself, so `output` cannot store it. "
                f"Remove it from the function, and build the task with refpass.output({cls.__name__})."
            )
        with about(self._subject), _skipping():
            results.check_only(value, Rules(self._subject, contract=self._output.contract), quiet=True)
        return value

    def publish(self, value: Any) -> Any:
        """What the task returns to Airflow."""
        output, task, value = self._output, self._ti.task, self._fetched(value)
        has_events = not output.by_enable and any(True for _ in outlet_extras(self._context))
        with about(self._subject), _skipping():
            if not (task.do_xcom_push or output.uri or has_events):
                results.check_only(value, Rules(self._subject, contract=output.contract, drift=self._drift), quiet=True)
                return value
            value = self._passed_on(value) if is_ref(value) else value
            split = {key: self._decide_key(key, value[key], is_member=True) for key in self._keys_to_split(value)}
            pointers = self._pointer_keys(value) - split.keys()
            options = {"promised": self._promised, "wants_pointer": bool(pointers), "drift": self._drift}
            decided = self._decide(RETURN_KEY, value, output, self._subject, **options)
            sent = self._send(RETURN_KEY, decided, fixed_path=True)
            for key in sorted(pointers):
                self._push(key, _pointer(sent, key))
            attached = self._attach(sent) if has_events and sent is not None else None
            # With `keep`, an asset's data goes when its turn comes.
            is_kept = (
                (attached is not None and not output.keep)
                or tasks.is_dag_result(task)
                or (sent is value and output.uri)
            )
            self._keep([sent, attached], always=bool(is_kept))
        task.multiple_outputs = False  # Airflow would split a reference into its fields
        for key, member in split.items():
            with about(member.rules.subject):
                self._push(key, sent[key] if _serves_key(sent, key, member) else self._send_key(key, member))
        return sent

    def _keys_to_split(self, value: Any) -> list[str]:
        """The keys of a dict that are pushed one by one."""
        task = self._ti.task
        if not task.do_xcom_push or not isinstance(value, Mapping) or is_ref(value):
            return []
        keys = [key for key in value if type(key) is str]
        if task.multiple_outputs and (self._all_keys or len(keys) <= _MAX_SPLIT_KEYS or xcom.travels(value)):
            return keys
        asked = set() if self._output.by_enable else {reader.key for reader in self._readers} - {RETURN_KEY}
        return [key for key in keys if key in asked and not self._has_pushed(key)]

    def _pointer_keys(self, value: Any) -> set[str]:
        """Those of `path`, `bucket`, `key` and `row_count` that a reader asks for, and that are not the task's own."""
        output = self._output
        if value is None or not self._ti.task.do_xcom_push:
            return set()
        is_stored = output.uri or output.format or output.chunk_rows or separating.is_part(type(value))
        seen = needs.Stored() if is_stored else tables.with_plain_rows(value)
        asked = {
            each.key for each in self._readers if each.key in needs.POINTER_KEYS and needs.can_have_pointer(seen, each)
        }
        own = set(value) if isinstance(value, Mapping) and not is_ref(value) else set()
        return {key for key in asked - own if key and not self._has_pushed(key)}

    def _has_pushed(self, key: str) -> bool:
        ti = self._ti
        if key in self._own_keys or not tasks.is_resumed(ti):
            return key in self._own_keys
        return ti.xcom_pull(task_ids=ti.task_id, key=key, map_indexes=ti.map_index) is not None

    def _passed_on(self, ref: Any) -> Any:
        """A returned reference travels as itself, and its data is read only to be checked or cut into chunks."""
        output = self._output
        if output.chunk_rows or output.contract.check or self._drift:
            self._inputs = TaskInputs(self._context)  # a copy that it makes lasts as long as it does
            data = self._inputs.resolve("the result", ref, AS_STORED)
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
        if placeholders.refs(sent):
            outline = sent if xcom.is_safe_json(sent) else Placeholder(sent, nested=True)
        else:
            outline = Outliner(Needs(empty_inline=True), exact=True).outline(sent)
        if placeholders.outermost(outline):
            outline = results.store(outline, self._destination(RETURN_KEY, fixed_path=False), WriteOptions())
        for extra in outlet_extras(self._context):
            extra[EXTRA_KEY] = outline
        if self._recorder:
            self._recorder.add(RETURN_KEY, outline)
        return outline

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


@contextmanager
def _skipping() -> Iterator[None]:
    try:
        yield
    except Skip as skip:
        raise compat.skip(str(skip)) from None


def _serves_key(sent: Any, key: str, member: Delivery) -> bool:
    """Whether the result holds this key in a form that suits the key's own readers, so that it is stored only once."""
    if type(sent) is not dict or is_ref(sent) or key not in sent:
        return False
    if member.has_plain_readers or member.rules.needs.mapped_over or member.rules.needs.unpacked:
        return False
    return bool(placeholders.refs(sent[key])) or (xcom.travels(sent[key]) and not member.rules.needs.reference)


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
