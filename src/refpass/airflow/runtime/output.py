"""The result and the pushed values of a running task with `output`, stored and sent on as references."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any

from refpass import formats
from refpass.airflow import compat, stored
from refpass.airflow.compat import Context, tasks, xcoms
from refpass.airflow.compat.assets import attach, has_outlet_events, is_asset
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.airflow.dag import graph
from refpass.airflow.runtime import reading, running, sending, uri_template
from refpass.airflow.serializer import Trial
from refpass.errors import ConfigError, LossyValue, about
from refpass.handoff import key_order, outline, publishing, results
from refpass.handoff.annotations import AS_STORED, ArgumentSpec
from refpass.handoff.arguments import Receiver
from refpass.handoff.contracts import Skip
from refpass.handoff.options import Output, Write
from refpass.handoff.publishing import OpenDestination, Published, Publisher, TaskFacts
from refpass.reference import Ref, is_ref
from refpass.storage import uri
from refpass.transfer.destination import Destination
from refpass.values.classes import Mode


class TaskOutput:
    """Made before the function runs, so that a bad URI or connection fails the task before its work is done.

    It is the `Host` of a function that runs on the worker.
    """

    def __init__(
        self, output: Output, context: Context, arguments: Mapping[str, Any], promised: ArgumentSpec, *, all_keys: bool
    ) -> None:
        self._output, self._context, self._promised, self._ti = output, context, promised, context["ti"]
        self._all_keys, self._subject = all_keys, f"task {self._ti.task_id!r}"
        self._push = self._ti.xcom_push
        self._passed_on: list[Ref] = []
        self._own: uri.Location | None
        with about(self._subject):
            self._own, self._suffix = uri_template.render(output.uri, context, arguments) if output.uri else (None, "")
            formats.chosen_by_user(output.format, self._suffix)
            self._recorder, self.drift = running.recorder(), None
            if self._recorder and output.checks_drift:
                self.drift = self._recorder.drift_check(output, context["dag_run"].conf or {}, context["dag"])

    def try_the_store(self) -> None:
        """Open it now, if the result is sure to need it."""
        is_table = self._promised.is_table or self._promised.is_stream
        if self._own or (is_table and self._ti.task.do_xcom_push):
            with about(self._subject):
                self.destination(RETURN_KEY, fixed_path=True)

    def close(self) -> None:
        """Call this when the task has its results, or is deferred."""
        if self._recorder:
            with about(self._subject):
                self._recorder.close(self.drift)

    def facts(self, value: Any = None) -> TaskFacts:
        """As they are now. An alias has its events only once the function has added them, as a generator may yet."""
        task, is_still_running = self._ti.task, isinstance(value, Iterator)
        return TaskFacts(
            task.task_id,
            do_xcom_push=bool(task.do_xcom_push),
            multiple_outputs=bool(task.multiple_outputs),
            all_keys=self._all_keys,
            is_mapped=xcoms.row_of(self._ti, RETURN_KEY).map_index >= 0,
            has_events=bool(task.outlets) if is_still_running else has_outlet_events(self._context),
            uri=self._own.uri if self._own else None,
        )

    def _publisher(self, value: Any = None) -> Publisher:
        return Publisher(self._output, self._promised, self.facts(value), self.drift, self)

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
        if self._output.uri or self._output.chunk_rows or self.drift or not is_a_decision:
            raise ConfigError(
                f"{self._subject}: {tasks.label(cls)} uses its function's result itself, so `output` cannot store it. "
                f"Remove it from the function, and build the task with refpass.output({cls.__name__})."
            )
        with about(self._subject), skipping():
            self._publisher().check_only(value)
        return value

    def publish(self, value: Any) -> Any:
        """What the task returns to Airflow. A value that Airflow will refuse is left for its own error."""
        value, publisher = xcoms.as_list_if_lazy(value), self._publisher(value)
        if _is_assets(value) or publisher.fails_airflows_check(value):
            return value
        with about(self._subject), skipping():
            published = publisher.publish(value)
        return value if published is None else self.push(published)

    def push(self, published: Published) -> Any:
        """Hand Airflow all but the result itself, which is returned."""
        result, task = published.result, self._ti.task
        published = published if has_outlet_events(self._context) else published._replace(attached=None)
        with about(self._subject):
            sending.push_pointers(published.pointers, result.value, self._push)
            if published.attached is not None:
                attach(key_order.noted(published.attached), self._context)
                if self._recorder:
                    self._recorder.add_references(published.attached)
            self._spare([result.value, published.attached, self._passed_on], always=self._outlives_the_run(published))
            self._spare([each.value for each in published.keys.values()], always=False)

        task.multiple_outputs = False  # the keys are pushed here, each as it is stored
        for key, member in published.keys.items():
            self._push(key, sending.for_xcom(member))
        if is_ref(result.value) and result.length is None and tasks.is_counted_in_vain(task):
            result = result._replace(length=1)
        for_xcom = sending.for_xcom(result)
        if stored.holds_stored(for_xcom):
            tasks.give_to_post_execute(task, partial(stored.with_data, for_xcom))
        return for_xcom

    def pushed(self, key: str, value: Any) -> Any:
        """What goes through XCom for an `xcom_push`."""
        if xcoms.is_airflows_own_key(key):
            return value
        with about(f"key {key!r} of {self._subject}"):
            sent = self._publisher().under_key(key, xcoms.as_list_if_lazy(value))
            self._spare(sent.value, always=False)
        return sending.for_xcom(sent)

    def target(self, *, fixed_path: bool) -> tuple[uri.Location, str]:
        """Where files go, and the suffix if that is one file."""
        location = self._own
        if location is None or (self._suffix and not fixed_path):
            location = sending.base_for(self._ti)
        # A push beside a fixed file path goes to base_uri, for which the task's connection may be the wrong one.
        if self._output.conn_id and (location is self._own or self._own is None):
            location = location._replace(conn_id=self._output.conn_id)
        return location, self._suffix if fixed_path else ""

    def destination(self, key: str, *, fixed_path: bool) -> Destination:
        location, suffix = self.target(fixed_path=fixed_path)
        return sending.destination(xcoms.row_of(self._ti, key), self._ti.try_number, location, suffix)

    def send(self, value: Any, write: Write, open_destination: OpenDestination) -> Any:
        try:
            sent = results.send(xcoms.as_list_if_lazy(value), write, open_destination)
        except LossyValue:
            trial = Trial(value)
            if write.needs_file or write.output.chunk_rows or not write.output.exact or not trial.is_unchanged():
                raise
            sent = sending.send_through_airflow(trial, write, open_destination)
        self.note_passed_on(partial(publishing.references_in, value))
        return sent

    @property
    def _is_permanent(self) -> bool:
        return self._output.uri is not None or tasks.is_dag_result(self._ti.task)

    def note_passed_on(self, find: Callable[[], list[Ref]]) -> None:
        """The references that the task's values held already. The row of a stored container does not show them."""
        may_outlive_the_run = self._recorder or self._ti.task.outlets or self._is_permanent
        if not (may_outlive_the_run and (refs := find())):
            return
        refs = reading.resolver(self._context).with_contents(refs)  # which refuses one that a conf may not name
        self._passed_on += refs
        if self._recorder:
            self._recorder.add_references(refs)

    def read(self, ref: Ref, mode: Mode) -> Any:
        return Receiver("the result", reading.resolver(self._context), running.copies(), mode=mode).receive(
            ref, AS_STORED
        )

    def with_dag_facts(self, write: Write, key: str) -> Write:
        return sending.with_dag_facts(write, self._context, key)

    def asked_keys(self) -> list[str]:
        dag, task_id = self._context["dag"], self._ti.task_id
        asked = graph.asked_keys(dag.get_task(task_id))
        if self._recorder:
            asked = asked | {each.key for each in graph.previous_reading(dag, task_id)} - {RETURN_KEY}
        return [key for key in sorted(asked) if not sending.has_pushed(self._ti, key)]

    def asked_pointers(self) -> list[str]:
        return sending.asked_pointers(self._context)

    def _outlives_the_run(self, published: Published) -> bool:
        # With `keep`, an asset's data goes when its turn comes.
        is_for_an_asset = published.attached is not None and not self._output.keep
        return is_for_an_asset or self._is_permanent

    def _spare(self, sent: Any, *, always: bool) -> None:
        """Mark what `cleanup` must leave. That includes what is below the task's own prefix."""
        refs = outline.refs(sent) if always or self._own else []
        if self._own and not always:
            refs = [ref for ref in refs if not self._suffix and uri.is_below(ref["path"], [self._own.uri])]
        sending.spare(refs, self._ti)


@contextmanager
def skipping() -> Iterator[None]:
    try:
        yield
    except Skip as skip:
        raise compat.skip(str(skip)) from None


def _is_assets(value: Any) -> bool:
    """Airflow makes outlets of the assets that a task returns."""
    return is_asset(value) or (type(value) is list and bool(value) and all(map(is_asset, value)))
