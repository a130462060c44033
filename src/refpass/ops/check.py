"""`refpass check`: the readers that would fail or see a reference, found without running a task."""

import linecache
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from refpass.airflow import compat
from refpass.airflow.cleanup import is_cleanup
from refpass.airflow.compat import Dag, Operator, loops, tasks
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.airflow.dag import needs, readers, samples, source
from refpass.airflow.dag.needs import Gets, Stored
from refpass.airflow.dag.pulls import Pull
from refpass.airflow.dag.readers import DagReaders, Reader, Via
from refpass.airflow.dag.spec import has_inputs, is_enabled, output_of, specs_of, specs_of_function
from refpass.airflow.history import recording
from refpass.errors import ConfigError
from refpass.handoff.annotations import ArgumentSpec, Shape
from refpass.storage.uri import redact

ERROR, WARNING = "error", "warning"


class Finding(NamedTuple):
    file: str
    line: int
    level: str
    dag_id: str | None
    task_id: str | None
    message: str


class _PythonPull(NamedTuple):
    """An `xcom_pull` in the code of a task or a callback."""

    dag: Dag
    task: Operator | None
    pull: Pull
    is_served: bool
    file: str
    line: int


def check(paths: Sequence[str]) -> dict[str, Any]:
    dags: list[Dag] = []
    findings: list[Finding] = []
    for path in paths or [compat.conf().get("core", "dags_folder")]:
        if not os.path.exists(path):
            raise ConfigError(f"there is no file or folder {path}. Give the path of your DAGs.")
        parsed, errors = compat.parse_dags(os.path.abspath(path))
        dags += parsed
        findings += [_import_error(file, text) for file, text in errors.items()]
    if not dags and not findings:
        raise ConfigError("no DAG was found. Give the path of your DAG files.")
    analyses = [(dag, DagReaders(dag)) for dag in dags]
    pulls = [pull for dag in dags for pull in _python_pulls(dag)]
    for dag, own in analyses:
        for task in dag.tasks:
            findings += _annotation_errors(task)
            if output_of(task):
                findings += _of_readers(task, own.of_task(task))
                findings += _of_other_dags(task, [each.of_task(task) for other, each in analyses if other is not dag])
                findings += _of_pulls(task, own.of_task(task), pulls)
        findings += _of_previous(dag, dags)
    findings = sorted(set(findings), key=lambda finding: (finding.file, finding.line, finding.message))
    errors_found = sum(finding.level == ERROR for finding in findings)
    return {
        "ok": not errors_found,
        "dags": len(dags),
        "failures": errors_found,
        "findings": [f._asdict() for f in findings],
    }


def _import_error(file: str, traceback: str) -> Finding:
    lines = re.findall(rf'{re.escape(os.path.basename(file))}", line (\d+)', traceback)
    message = f"the file does not load: {redact(traceback.strip().splitlines()[-1])}"
    return Finding(file, int(lines[-1]) if lines else 1, ERROR, None, None, message)


def _at(task: Operator, level: str, message: str, *, reading: str = "") -> Finding:
    """At the line of the template that is `reading` a task, or else where the task is defined."""
    file, code = task.dag.fileloc, source.code_of(tasks.callable_of(task))
    lines = list(enumerate(linecache.getlines(file), 1))
    name = re.escape(task.task_id.rpartition(".")[2])
    definitions = [n for n, text in lines if re.search(rf"""task_id\s*=\s*['"]{name}['"]""", text)]
    if not definitions and code:
        file, definitions = code.file, [code.node.lineno]
    line = next(iter(definitions), 1)
    mentions = [n for n, text in lines if reading and "xcom_pull" in text and reading in text]
    if mentions:
        file, line = task.dag.fileloc, min(mentions, key=lambda n: (abs(n - line), -n))
    return Finding(file, line, level, task.dag_id, task.task_id, message)


def _annotation_errors(task: Operator) -> Iterator[Finding]:
    function = tasks.callable_of(task)
    for name in getattr(function, "__annotations__", ()) if specs_of(task) else ():
        try:
            readers.wanted_by(Reader(task, name))
        except ConfigError as error:
            yield _at(task, ERROR, f"{name!r} of task {task.task_id!r}: {error}")


def _sample(producer: Operator, key: str | None, of_key: list[Reader]) -> Any:
    sample, output = samples.of_key(producer, key), output_of(producer)
    if key != RETURN_KEY or output is None:
        return sample
    has_own_location, is_chunked = bool(output.uri or output.format), bool(output.chunk_rows)
    return needs.as_readers_see_it(sample, of_key, has_own_location=has_own_location, is_chunked=is_chunked)


def _outcomes(producer: Operator, found: list[Reader], key: str | None) -> tuple[Any, list[needs.Outcome]]:
    of_key = [reader for reader in found if reader.key == key and _has_valid_annotation(reader)]
    sample = _sample(producer, key, of_key)
    is_member = key != RETURN_KEY and bool(getattr(producer, "multiple_outputs", False))
    return sample, needs.outcomes(of_key, sample, is_enabled=is_enabled(producer.dag), is_member=is_member)


def _has_valid_annotation(reader: Reader) -> bool:
    """One that is not valid is reported by itself."""
    try:
        return reader.consumer is None or bool(readers.wanted_by(reader))
    except ConfigError:
        return False


def _of_readers(producer: Operator, found: list[Reader]) -> Iterator[Finding]:
    subject = f"the result of task {producer.task_id!r}"
    for key in {reader.key for reader in found}:
        sample, outcomes = _outcomes(producer, found, key)
        is_value = any(outcome.gets is Gets.VALUE for outcome in outcomes)
        for reader, path, gets, problem in outcomes:
            consumer, reading = reader.consumer or producer, producer.task_id if reader.via is Via.TEMPLATE else ""
            if gets is Gets.ERROR or (gets is Gets.PRINTED_REFERENCE and not is_value):
                yield _at(consumer, ERROR if gets is Gets.ERROR else WARNING, f"{subject}: {problem}", reading=reading)
            elif gets is Gets.DATA and not path and reader.whole and not readers.is_fan_in(producer, consumer):
                yield from _unmet_annotation(reader, sample, subject)
        if isinstance(sample, Stored) and any(reader.mapped_over for reader in found if reader.key == key):
            yield _at(
                producer, ERROR, f"a task maps over {subject}, a single table. Set chunk_rows=N, or return a list."
            )


def _unmet_annotation(reader: Reader, sample: Any, subject: str) -> Iterator[Finding]:
    wanted = readers.wanted_by(reader)
    is_ignored = any(spec.inputs_by_enable for spec in specs_of(reader.consumer)) and not wanted.mentions_refpass
    if not is_ignored and not any(_can_meet(sample, option) for option in (wanted, *wanted.alternatives)):
        message = f"{subject} cannot become what the annotation of {reader.name!r} names. Correct that annotation."
        yield _at(reader.consumer, ERROR if wanted.read.narrows else WARNING, message)


def _can_meet(sample: Any, wanted: ArgumentSpec) -> bool:
    if isinstance(sample, Stored) and sample.value is not None:
        sample = sample.value
    is_scalar = wanted.origin in (str, int, float, bool)
    if isinstance(sample, Stored | list):
        return wanted.shape is not Shape.RECORD and not is_scalar
    if isinstance(sample, dict):
        return not wanted.takes_rows and not is_scalar
    return sample is not samples.LARGE_TEXT or not wanted.is_data


def _of_other_dags(producer: Operator, by_dag: list[list[Reader]]) -> Iterator[Finding]:
    """A producer knows only its own DAG, so a template in another one finds whatever is in XCom."""
    for reader in (reader for found in by_dag for reader in found if reader.consumer):
        sample, outcomes = _outcomes(producer, [reader], reader.key)
        if samples.may_be_stored(sample) and any(outcome.gets is not Gets.POINTER for outcome in outcomes):
            message = (
                f"{reader.label} may get a reference from task {producer.task_id!r} of DAG {producer.dag_id!r}. "
                "Pull it in a task with @refpass.inputs, and use that task's result in the template."
            )
            yield _at(reader.consumer, ERROR, message, reading=producer.task_id)


def _of_previous(dag: Dag, dags: list[Dag]) -> Iterator[Finding]:
    by_id = {each.dag_id: each for each in dags}
    for task in dag.tasks:
        for previous in readers.previous_of(task):
            if not has_inputs(task):
                yield _at(task, ERROR, f"task {task.task_id!r} takes refpass.previous. Add @refpass.inputs to it.")
            source_dag = by_id.get(previous.dag_id or dag.dag_id)
            if not isinstance(previous.source, str) or source_dag is None:
                continue
            if previous.source not in source_dag.task_dict:
                yield _at(task, ERROR, f"previous names {previous.source_name}, which does not exist. Fix that id.")
            elif source_dag is not dag and recording.keep_of(source_dag, previous.source) < previous.runs:
                yield _at(
                    task,
                    ERROR,
                    f"{previous.runs} runs of {previous.source_name} are read. Give it keep={previous.runs + 1}.",
                )


def _python_pulls(dag: Dag) -> Iterator[_PythonPull]:
    for task in [None, *dag.tasks]:
        starts = [(each, False) for given in tasks.callbacks(task or dag).values() for each in _listed(given)]
        if task is None:
            starts += [(macro, False) for macro in (dag.user_defined_macros or {}).values() if callable(macro)]
        else:
            cls, is_served = tasks.operator_class(task), has_inputs(task)
            runs_here = not tasks.runs_in_subprocess(cls) and not tasks.runs_on_another_machine(cls)
            starts += [(cls, any(spec.inputs and not spec.function for spec in specs_of(task)))]
            starts += [
                (each, is_served and runs_here) for each in (tasks.callable_of(task), getattr(task, "until", None))
            ]
        for start, is_served in starts:
            unserved = set() if is_served else {id(code.function) for code in source.reachable(start, _has_inputs)}
            for code in source.reachable(start, lambda _: False) if start is not None else ():
                for pull, file, line in source.pulls_in(code):
                    pull = pull or Pull((loops.result_task_id(task) or "",) if task else ("",))
                    yield _PythonPull(dag, task, pull, id(code.function) not in unserved, file, line)


def _listed(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _has_inputs(function: object) -> bool:
    return not isinstance(function, type) and any(spec.inputs for spec in specs_of_function(function))


def _of_pulls(producer: Operator, found: list[Reader], pulls: list[_PythonPull]) -> Iterator[Finding]:
    cleans_up = any(map(is_cleanup, producer.dag.tasks)) and not recording.keep_of(producer.dag, producer.task_id)
    for reader in found:
        if cleans_up and reader.pull and reader.pull.reads_earlier_runs and _is_stored(producer, found, reader.key):
            yield _at(reader.consumer, ERROR, _deleted_by_cleanup(producer), reading=producer.task_id)
    for each in pulls:
        if not each.pull.may_read(producer, each.task, each.dag.dag_id) or not _is_stored(
            producer, found, each.pull.key
        ):
            continue
        where = (each.dag.dag_id, each.task and each.task.task_id)
        if not each.is_served:
            message = (
                f"this xcom_pull may get a reference in place of the data of task {producer.task_id!r}. "
                "Add @refpass.inputs to the function or the callback, or call refpass.enable() in the DAG."
            )
            yield Finding(each.file, each.line, ERROR, *where, message)
        if cleans_up and each.pull.reads_earlier_runs:
            yield Finding(each.file, each.line, ERROR, *where, _deleted_by_cleanup(producer))


def _is_stored(producer: Operator, found: list[Reader], key: str | None) -> bool:
    """Whether the XCom may hold a reference. It does not if a plain reader makes it hold the value."""
    sample, outcomes = _outcomes(producer, found, key)
    is_value = any(outcome.gets is Gets.VALUE and not outcome.path for outcome in outcomes)
    return samples.may_be_stored(sample) and not is_value


def _deleted_by_cleanup(producer: Operator) -> str:
    return (
        f"this reads an earlier run of task {producer.task_id!r}, whose data refpass.cleanup() deletes. "
        "Give that task keep=N."
    )
