"""`refpass check`: mistakes in DAG files that would fail a task, found without running one."""

import inspect
import linecache
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from refpass.airflow import compat
from refpass.airflow.cleanup import is_cleanup
from refpass.airflow.compat import Dag, Operator, tasks, xcoms
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.airflow.dag import graph, signatures
from refpass.airflow.dag.spec import has_inputs, is_enabled, layers, output_of, specs_of, specs_of_function
from refpass.airflow.history import recording
from refpass.airflow.history.previous import Previous
from refpass.errors import ConfigError
from refpass.handoff.annotations import AS_STORED, ArgumentSpec, Shape
from refpass.storage.uri import redact

ERROR, WARNING = "error", "warning"
_SCALARS = (str, int, float, bool)
_PULL_FROM_EARLIER_RUNS = re.compile(r"xcom_pull\((?:[^()]|\([^()]*\))*?include_prior_dates\s*=\s*[Tt]rue[^()]*\)")


class Finding(NamedTuple):
    file: str
    line: int
    level: str
    dag_id: str | None
    task_id: str | None
    message: str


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

    for dag in dags:
        for task in dag.tasks:
            findings += [*_of_decorators(task), *_of_annotations(task), *_of_previous(task, dags)]
        findings += _of_cleanup(dag, dags)
    findings = sorted(set(findings), key=lambda finding: (finding.file, finding.line, finding.message))
    errors_found = sum(finding.level == ERROR for finding in findings)
    return {
        "ok": not errors_found,
        "dags": len(dags),
        "failures": errors_found,
        "findings": [finding._asdict() for finding in findings],
    }


def _import_error(file: str, traceback: str) -> Finding:
    lines = re.findall(rf'{re.escape(os.path.basename(file))}", line (\d+)', traceback)
    message = f"the file does not load: {redact(traceback.strip().splitlines()[-1])}"
    return Finding(file, int(lines[-1]) if lines else 1, ERROR, None, None, message)


def _code_of(task: Operator) -> Any:
    *_, innermost = layers(tasks.callable_of(task))
    return innermost.__code__ if inspect.isfunction(innermost) else None


def _at(task: Operator, level: str, message: str) -> Finding:
    """At the line that gives the task its id, or else at its function."""
    name, code = re.escape(task.task_id.rpartition(".")[2]), _code_of(task)
    places = [(task.dag.fileloc, 1, rf"""task_id\s*=\s*['"]{name}['"]""")]
    places += [(code.co_filename, code.co_firstlineno, r"\b(def|lambda)\b")] if code else []
    for file, first_line, pattern in places:
        for number, text in enumerate(linecache.getlines(file)[first_line - 1 :], first_line):
            if re.search(pattern, text):
                return Finding(file, number, level, task.dag_id, task.task_id, message)
    return Finding(task.dag.fileloc, 1, level, task.dag_id, task.task_id, message)


def _of_decorators(task: Operator) -> Iterator[Finding]:
    cls = tasks.operator_class(task)
    specs = specs_of_function(tasks.callable_of(task))
    if specs and tasks.runs_in_subprocess(cls):
        name = "output" if any(spec.output for spec in specs) else "inputs"
        message = (
            f"{cls.__name__} runs only the text of its function, so `{name}` on that function has no effect. "
            f"Remove it there, and build the task with refpass.{name}({cls.__name__})."
        )
        yield _at(task, ERROR, message)


def _annotation(task: Operator, name: str) -> ArgumentSpec:
    function = tasks.callable_of(task)
    local_names = next((spec.local_names for spec in specs_of(task) if spec.local_names), None)
    if function is None:
        return AS_STORED
    if tasks.runs_in_container(tasks.operator_class(task)):
        local_names = signatures.names_for_container(function, local_names or {})
    return signatures.spec_of(function, name, local_names)


def _promised(task: Operator) -> ArgumentSpec:
    try:
        return _annotation(task, "return")
    except ConfigError:  # it is reported by itself
        return AS_STORED


def _of_annotations(task: Operator) -> Iterator[Finding]:
    function, declared = tasks.callable_of(task), graph.declared(task)
    if function is None or not (specs_of(task) or signatures.may_mention_refpass(function)):
        return
    for name in getattr(function, "__annotations__", ()):
        try:
            wanted = _annotation(task, name)
        except ConfigError as error:
            yield _at(task, ERROR, f"{name!r} of task {task.task_id!r}: {error}")
            continue
        if has_inputs(task) or wanted.mentions_refpass:
            yield from _of_argument(task, name, declared.get(name), wanted)

    expansion = tasks.expansion(task)
    for source in filter(_is_whole_result, expansion.values() if isinstance(expansion, dict) else ()):
        output = output_of(source.operator)
        is_one_table = _promised(source.operator).is_table and not graph.is_fan_in(source.operator, task)
        if is_one_table and output and not output.chunk_rows:
            message = f"a task maps over the result of task {source.operator.task_id!r}, a single table. "
            yield _at(source.operator, ERROR, message + "Set chunk_rows=N, or return a list.")


def _is_whole_result(argument: Any) -> bool:
    return xcoms.is_plain_arg(argument) and argument.key == RETURN_KEY


def _of_argument(task: Operator, name: str, argument: Any, wanted: ArgumentSpec) -> Iterator[Finding]:
    if not _is_whole_result(argument) or graph.is_fan_in(argument.operator, task):
        return
    promised = _promised(argument.operator)
    if not any(_can_meet(promised, option) for option in (wanted, *wanted.alternatives)):
        message = (
            f"the result of task {argument.operator.task_id!r} cannot become what the annotation of {name!r} names. "
            "Correct that annotation."
        )
        yield _at(task, ERROR if wanted.read.narrows else WARNING, message)


def _can_meet(promised: ArgumentSpec, wanted: ArgumentSpec) -> bool:
    if wanted.is_reference or promised.alternatives:
        return True
    if promised.takes_rows:
        return wanted.shape is not Shape.RECORD and wanted.origin not in _SCALARS
    if promised.is_record:
        return not wanted.takes_rows and wanted.origin not in _SCALARS
    return promised.origin not in (int, float, bool) or not wanted.is_data


def _of_previous(task: Operator, dags: list[Dag]) -> Iterator[Finding]:
    for previous in graph.previous_of(task):
        if not has_inputs(task) and not is_enabled(task.dag, task.task_id):
            yield _at(task, ERROR, f"task {task.task_id!r} takes refpass.previous. Add @refpass.inputs to it.")
        source_dag = next((dag for dag in dags if dag.dag_id == (previous.dag_id or task.dag_id)), None)
        if not isinstance(previous.source, str) or source_dag is None:
            continue
        if previous.source not in source_dag.task_dict:
            yield _at(task, ERROR, f"previous names {previous.source_name}, which does not exist. Fix that id.")
        elif source_dag is not task.dag and not _keeps_enough(source_dag, previous):
            message = f"{previous.source_name} keeps less than is read of it. Give it keep={previous.keep_needed}."
            yield _at(task, ERROR, message)


def _keeps_enough(dag: Dag, previous: Previous) -> bool:
    """A number of runs and a span of time cannot be compared, so either is taken to be enough for the other."""
    asked = recording.asked_for(dag, previous.source)
    if asked.keep_seconds:
        return not previous.within or asked.keep_seconds >= previous.within.total_seconds()
    return asked.keep >= (previous.runs or 1)


def _of_cleanup(dag: Dag, dags: list[Dag]) -> Iterator[Finding]:
    """A pull with `include_prior_dates` that names a task whose data `cleanup` deletes. It is found by its text."""
    if not any(map(is_cleanup, dag.tasks)):
        return
    for reader in dags:
        for file, line, pull in _pulls_from_earlier_runs(reader):
            named = set(re.findall(r"""['"]([\w.-]+)['"]""", pull))
            is_of_this_dag = dag.dag_id in named or (reader is dag and "dag_id" not in pull)
            for task_id in sorted(named & dag.task_dict.keys()) if is_of_this_dag else ():
                if _may_be_stored(dag.get_task(task_id)) and not recording.asked_for(dag, task_id).keep:
                    message = (
                        f"this reads an earlier run of task {task_id!r}, whose data refpass.cleanup() deletes. "
                        "Give that task keep=N. If its result is always small, annotate it so, as with `-> int`."
                    )
                    yield Finding(file, line, ERROR, dag.dag_id, task_id, message)


def _pulls_from_earlier_runs(dag: Dag) -> Iterator[tuple[str, int, str]]:
    for file in {dag.fileloc, *(code.co_filename for task in dag.tasks if (code := _code_of(task)))}:
        text = "".join(linecache.getlines(file))
        for pull in _PULL_FROM_EARLIER_RUNS.finditer(text):
            yield file, text.count("\n", 0, pull.start()) + 1, pull[0]


def _may_be_stored(task: Operator) -> bool:
    promised = _promised(task)
    return bool(output_of(task) or is_enabled(task.dag, task.task_id)) and (promised.is_data or promised.is_open)
