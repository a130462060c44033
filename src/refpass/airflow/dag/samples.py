"""A stand-in for what a task will pass on, guessed from its annotation or its source, for `refpass check`."""

import ast
import inspect
import re
from typing import Any

from refpass.airflow.compat import Operator, tasks
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.airflow.dag import signatures, source
from refpass.airflow.dag.needs import Stored
from refpass.airflow.dag.source import Code
from refpass.airflow.dag.spec import specs_of
from refpass.handoff.annotations import AS_STORED, ArgumentSpec, Shape

UNKNOWN, LARGE_TEXT = object(), "text of any length"
_MAKES_A_TABLE = re.compile(
    r"(pd|pl|pa|np|pandas|polars|pyarrow|numpy)\.(DataFrame|Series|read_\w+|concat|table|array)"
)
_MAKES_A_NUMBER = ("len", "int", "float", "bool", "round")
_MAX_STEPS = 8


def promised_by(task: Operator) -> ArgumentSpec:
    function = tasks.callable_of(task)
    local_names = next((spec.local_names for spec in specs_of(task) if spec.local_names), None)
    return AS_STORED if function is None else signatures.spec_of(function, "return", local_names)


def of_key(task: Operator, key: str | None) -> Any:
    """A number stands for what is always small, and UNKNOWN for what cannot be told."""
    function, promised = tasks.callable_of(task), promised_by(task)
    code = source.code_of(function)
    nodes = list(ast.walk(code.node)) if code else []
    if key != RETURN_KEY:
        pushed = [value for node in nodes if (value := _pushed_value(node, key))]
        if code and pushed:
            return _of_expression(pushed[0], code, 0)
        result = of_key(task, RETURN_KEY)
        if key is not None and isinstance(result, dict):
            return result.get(key, _of_spec(promised.member(key)) if promised.is_record else UNKNOWN)
        return 0 if key in ("path", "bucket", "key", "row_count") else UNKNOWN
    if function is not None and inspect.isgeneratorfunction(inspect.unwrap(function)) and promised.is_open:
        return UNKNOWN
    found = _of_spec(promised)
    is_vague = found is UNKNOWN or (promised.is_data and not promised.is_table and promised.member().is_open)
    written = _of_function(code, 0) if code and is_vague and not promised.is_stream else UNKNOWN
    return found if written is UNKNOWN else written


def _of_spec(spec: ArgumentSpec) -> Any:
    if spec.shape in (Shape.TABLE, Shape.BYTES, Shape.ITERATOR, Shape.PATH):
        return Stored()
    if spec.shape is Shape.LIST or spec.origin is tuple:
        item = _of_spec(spec.member())
        return [LARGE_TEXT if type(item) is int else item]
    if spec.is_record:
        return {"": _of_spec(spec.member(""))}
    if spec.origin is str:
        return LARGE_TEXT
    return 0 if spec.origin in (int, float, bool, type(None)) or spec.is_reference else UNKNOWN


def _pushed_value(node: ast.AST, key: str | None) -> ast.expr | None:
    if not isinstance(node, ast.Call) or getattr(node.func, "attr", "") != "xcom_push":
        return None
    given = dict(zip(("key", "value"), node.args, strict=False)) | {each.arg: each.value for each in node.keywords}
    return given.get("value") if getattr(given.get("key"), "value", None) == key else None


def _of_function(code: Code, steps: int) -> Any:
    if isinstance(code.node, ast.Lambda):
        return _of_expression(code.node.body, code, steps)
    returned = [node.value for node in ast.walk(code.node) if isinstance(node, ast.Return) and node.value]
    samples = [_of_expression(each, code, steps) for each in returned]
    return next((sample for sample in samples if type(sample) is not int), 0)


def _of_expression(node: ast.expr, code: Code, steps: int) -> Any:
    if steps > _MAX_STEPS:
        return UNKNOWN
    if isinstance(node, ast.Constant | ast.Compare):
        return 0
    if isinstance(node, ast.JoinedStr):
        return LARGE_TEXT
    if isinstance(node, ast.Dict):
        members = [_of_expression(each, code, steps + 1) for each in node.values]
        return dict(zip((getattr(key, "value", "") for key in node.keys), members, strict=True))
    if isinstance(node, ast.List | ast.Tuple):
        return [_of_expression(each, code, steps + 1) for each in node.elts] or UNKNOWN
    if isinstance(node, ast.ListComp):
        item = _of_expression(node.elt, code, steps + 1)
        return [LARGE_TEXT if type(item) is int else item]
    if isinstance(node, ast.Name):
        assigned = [
            n.value for n in ast.walk(code.node) if isinstance(n, ast.Assign) and ast.unparse(n.targets[0]) == node.id
        ]
        return _of_expression(assigned[-1], code, steps + 1) if assigned else UNKNOWN
    return _of_call(ast.unparse(node.func), code, steps) if isinstance(node, ast.Call) else UNKNOWN


def _of_call(name: str, code: Code, steps: int) -> Any:
    if _MAKES_A_TABLE.fullmatch(name):
        return Stored()
    if name in _MAKES_A_NUMBER:
        return 0
    called = source.code_of(code.look_up(name))
    return _of_function(called, steps + 1) if called else UNKNOWN


def may_be_stored(sample: Any) -> bool:
    """Whether a reader without `inputs` may find a reference."""
    if isinstance(sample, list) and sample and all(isinstance(each, dict) for each in sample):
        return True
    if isinstance(sample, dict | list):
        return any(map(may_be_stored, sample.values() if isinstance(sample, dict) else sample)) or "" in sample
    return type(sample) is not int
