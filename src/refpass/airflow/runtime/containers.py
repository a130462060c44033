"""The worker's side of a decorated `@task.docker` or `@task.kubernetes`. Only references pass through it."""

import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import msgspec

from refpass import errors, formats, reference
from refpass.airflow import compat, connections, settings
from refpass.airflow.compat import Context, Operator, tasks, xcoms
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.airflow.dag import graph, operators, signatures
from refpass.airflow.dag.spec import TaskSpec
from refpass.airflow.runtime import lost_changes, reading, sending
from refpass.airflow.runtime.inputs import TaskInputs
from refpass.airflow.runtime.output import TaskOutput
from refpass.errors import ConfigError, LossyValue, MissingData, RefpassError, StorageError, about
from refpass.handoff import job, outline, xcom
from refpass.handoff.annotations import AS_STORED
from refpass.handoff.job import OutputPlan, Plan, Report, Target
from refpass.handoff.options import Write
from refpass.handoff.publishing import Published, Sent
from refpass.reference import is_ref
from refpass.storage import opening
from refpass.storage.store import log
from refpass.storage.uri import Location
from refpass.transfer import inline, writing
from refpass.transfer.destination import WriteOptions
from refpass.values import kinds, tables, walk

# Airflow sends all arguments in one environment variable, in base64, and Linux allows it 128 KiB.
_ARGUMENT_BYTES = 64 * 2**10
_SMALL_MEMBER_BYTES, _FEW_MEMBERS = 4 * 2**10, 10
_OWN_CREDENTIALS = "A container uses its own credentials and endpoint, and not Airflow's connections."


def run(spec: TaskSpec, context: Context, start: Callable[[], Any]) -> Any:
    """`start` is the provider's own `execute`, or its `resume_execution` after a deferral."""
    call = _Call(spec, context)
    try:
        return call.finish(call.with_report(start, None if tasks.is_resumed(context["ti"]) else call.order()))
    finally:
        call.inputs.copies.remove()


class _Call:
    def __init__(self, spec: TaskSpec, context: Context) -> None:
        assert spec.function is not None
        self._spec, self._function, self._context = spec, spec.function, context
        self._ti, self._task = context["ti"], context["ti"].task
        self._subject = f"task {self._ti.task_id!r}"
        self._positional = len(self._task.op_args)
        self.inputs = TaskInputs(context)
        if spec.inputs:
            self.inputs.resolve_fields(self._task, with_arguments=False)
        self._arguments = self.inputs.for_container(spec, self._task.op_args, self._task.op_kwargs)

        shown = self._shown_in_templates()
        self._task.op_args, self._task.op_kwargs = signatures.split(shown, self._positional)
        self._output = None
        if spec.output:
            named = signatures.defaults(self._function) | shown
            self._output = TaskOutput(spec.output, context, named, AS_STORED, all_keys=spec.all_keys)

    def _shown_in_templates(self) -> dict[str, Any]:
        """The arguments, with the data of those that the task's `uri` or `map_index_template` may name."""
        templates = f"{self._spec.output and self._spec.output.uri} {self._task.map_index_template}"
        words = set(re.findall(r"\w+", templates))
        shown = {}
        for position, (name, (value, _)) in enumerate(self._arguments.items()):
            is_named = name in words or (position < self._positional and "op_args" in words)
            shown[name] = self.inputs.resolve(f"argument {name!r}", value) if is_named else value
        return shown

    def order(self) -> dict[str, Any]:
        """The one argument of the function in the container."""
        room = _ARGUMENT_BYTES // (len(self._arguments) + 1)
        with about(self._subject):
            arguments = {name: self._as_argument(value, room) for name, (value, _) in self._arguments.items()}
            return {
                "version": job.VERSION,
                "task_id": self._ti.task_id,
                "plan": self._stored_if_large(msgspec.to_builtins(self._plan()), room),
                "arguments": arguments,
                **operators.code_for_container(self._spec),
            }

    def _plan(self) -> Plan:
        return Plan(
            instance=sending.instance(xcoms.row_of(self._ti, RETURN_KEY), self._ti.try_number),
            has_inputs=self._spec.inputs,
            positional=self._positional,
            given={name: given for name, (_, given) in self._arguments.items()},
            base=_target(settings.base(), ""),
            policy=reading.policy(self._context).without_secrets(),
            relocation=settings.relocation(),
            timeout=opening.seconds(settings.get("timeout")),
            output=self._output_plan(self._output) if self._output else None,
            returns_value=self._output is None and bool(self._task.do_xcom_push),
        )

    def _output_plan(self, host: TaskOutput) -> OutputPlan:
        output = self._spec.output
        assert output is not None
        keys = {RETURN_KEY, *graph.asked_keys(self._context["dag"].get_task(self._ti.task_id))}
        writes = {key: host.with_dag_facts(Write(key), key) for key in keys}
        return OutputPlan(
            options={name: getattr(output, name) for name in ("uri", "format", "exact", "chunk_rows")},
            min_rows=None if output.contract.min_rows is None else int(output.contract.min_rows),
            on_empty=output.contract.on_empty,
            task=host.facts(),
            drift=host.drift,
            of_result=_target(*host.target(fixed_path=True)),
            of_keys=_target(*host.target(fixed_path=False)),
            asked_keys=host.asked_keys(),
            asked_pointers=host.asked_pointers(),
            mappings={key: (write.map_limit, write.is_unpacked) for key, write in writes.items()},
        )

    def _as_argument(self, value: Any, room: int) -> Any:
        """A table that is not stored yet is stored now, since a pickle would not open in another pandas."""
        marked = job.with_fan_ins_marked(value)
        if any(any(map(kinds.table_name, level.types)) for level in walk.levels(marked, strict=False)):
            marked = walk.replace(marked, tables.is_table, self.inputs.store)
        return self._stored_if_large(marked, room)

    def _stored_if_large(self, value: Any, room: int) -> Any:
        """Of a container, only its few large members are stored, since a small one may be a rendered secret."""
        if _fits(value, room):
            return value
        members = list(walk.members(value)) if type(value) in walk.CONTAINERS and not is_ref(value) else []
        small = [each for each in members if _fits(each, _SMALL_MEMBER_BYTES)]
        large = len(members) - len(small)
        if 0 < large <= _FEW_MEMBERS and _fits(small, room // 2):
            share = room // 2 // large
            return walk.with_members(
                value,
                (each if _fits(each, _SMALL_MEMBER_BYTES) else self._stored_if_large(each, share) for each in members),
            )
        return self._stored(value)

    def _stored(self, value: Any) -> Any:
        location = sending.base_for(self._ti)
        destination = sending.destination(xcoms.row_of(self._ti, "input"), self._ti.try_number, location)
        with suppress(LossyValue):  # Airflow's pickle may still carry it
            options = WriteOptions(None if type(value) is bytes else formats.JSON)
            return {job.STORED: writing.write(value, destination, options, destination.next_name())}
        return value

    def with_report(self, start: Callable[[], Any], order: dict[str, Any] | None) -> dict[str, Any]:
        """Run the container. A pod can hand back its report only with do_xcom_push."""
        task = self._task
        own = task.op_args, task.op_kwargs, task.do_xcom_push
        task.op_args, task.op_kwargs, task.do_xcom_push = [order], {}, True
        try:
            answer = start() or vars(task).pop(operators.POD_ANSWER, None)
        finally:
            task.op_args, task.op_kwargs, task.do_xcom_push = own
        if not isinstance(answer, dict) or "refpass_report" not in answer:
            raise RefpassError(
                f"{self._subject}: the container ended before its function returned, so nothing was passed on. "
                "Look for the cause in its log, such as a call of sys.exit or a lack of memory."
            )
        if answer["refpass_report"] is None:
            raise ConfigError(
                f"{self._subject}: the image {_image_of(task)} needs refpass {reference.RELEASE} or newer "
                f"({answer['cause']}). Install it there: pip install --no-deps <the refpass wheel>, and "
                "pip install fsspec msgspec pandas pendulum pyarrow xxhash obstore s3fs"
            )
        return answer

    def finish(self, answer: dict[str, Any]) -> Any:
        report = msgspec.convert(answer["refpass_report"], Report)
        for warning in report.warnings:
            log.warning("%s", warning)
        if report.error:
            raise self._as_error(*report.error)
        lost_changes.refuse(lambda: report.changed, self._context)
        if self._output is None:
            return answer["value"]

        returned = None
        if report.published is not None:
            result, keys, *rest = inline.stored_value(report.published).whole()
            published = Published(Sent(*result), {key: Sent(*member) for key, member in keys.items()}, *rest)
            self._refuse_unreachable(published)
            with about(self._subject):
                self._output.note_passed_on(lambda: report.passed_on)
            returned = self._output.push(published)
        if self._output.drift:
            self._output.drift.profile = report.profile
        self._output.close()
        return returned

    def _as_error(self, name: str, message: str) -> Exception:
        if name == "Skip":
            return compat.skip(message)
        cls: type[RefpassError] = getattr(errors, name, RefpassError)
        advice = {StorageError: _OWN_CREDENTIALS, MissingData: self.inputs.way_out}.get(cls, "")
        return cls(f"{message} {advice}".rstrip())

    def _refuse_unreachable(self, published: Published) -> None:
        """The container may have written to its own disk, or to a bucket of the same name at another endpoint."""
        for ref in outline.refs(published.result.value)[-1:]:
            try:
                with suppress(StorageError):  # the worker need not have the rights that the container has
                    connections.resolver().resolve(ref).check_presence()
            except MissingData:
                raise MissingData(
                    f"{self._subject}: the container wrote {ref['path']}, but the worker finds no such file. "
                    "Set [refpass] base_uri to a bucket, or mount the folder in the container at the same path. "
                    + _OWN_CREDENTIALS
                ) from None


def _fits(value: Any, room: int) -> bool:
    return not xcom.surely_exceeds(value, room) and len(repr(value).encode(errors="replace")) <= room


def _target(location: Location, suffix: str) -> Target:
    return Target(location.uri, suffix, settings.with_connection(location).conn_id)


def _image_of(task: Operator) -> str:
    return repr(task.image) if task.image else f"of {tasks.label(type(task))}"
