"""What the source of a task's Python code shows: its calls of `xcom_pull`, and what it returns."""

import ast
import inspect
import linecache
import sysconfig
from collections.abc import Iterator
from typing import Any, NamedTuple

from refpass.airflow.dag import pulls
from refpass.airflow.dag.pulls import UNKNOWN, Argument, Pull
from refpass.airflow.dag.spec import layers

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})
_Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda


class Code(NamedTuple):
    """One function of the user's own."""

    function: Any
    node: _Definition

    @property
    def file(self) -> str:
        return str(self.function.__code__.co_filename)

    def look_up(self, name: str) -> Any:
        """What a name from outside the function stands for, or None."""
        cells = dict(zip(self.function.__code__.co_freevars, self.function.__closure__ or (), strict=True))
        try:
            return cells[name].cell_contents if name in cells else self.function.__globals__.get(name)
        except ValueError:  # the enclosing function never assigned it
            return None


class FoundPull(NamedTuple):
    pull: Pull | None  # None for the result of a loop
    file: str
    line: int


def code_of(function: object) -> Code | None:
    """None for a library's function, and for one without source."""
    *_, innermost = layers(function)
    if not inspect.isfunction(innermost) or innermost.__code__.co_filename.startswith(_LIBRARIES):
        return None
    code = innermost.__code__
    for node in ast.walk(ast.parse("".join(linecache.getlines(code.co_filename)))):
        if isinstance(node, _Definition) and getattr(node, "name", "<lambda>") == code.co_name:
            first_line = min([node.lineno, *(each.lineno for each in getattr(node, "decorator_list", ()))])
            if first_line == code.co_firstlineno:
                return Code(innermost, node)
    return None


def reachable(start: object, stop: Any) -> Iterator[Code]:
    """A callable's code, and that of the user's functions which it names. `stop` tells which not to enter."""
    pending, seen = [start], set()
    while pending:
        if id(current := pending.pop()) in seen or stop(current):
            continue
        seen.add(id(current))
        if code := code_of(current):
            yield code
            names = {node.id for node in ast.walk(code.node) if isinstance(node, ast.Name)}
            pending += [found for name in sorted(names) if inspect.isfunction(found := code.look_up(name))]
        elif inspect.isfunction(current):  # such as Airflow's hook around a `run_if` condition
            pending += [
                each for held in inspect.getclosurevars(current).nonlocals.values() for each in _functions(held)
            ]
        elif not inspect.isroutine(current):  # an operator's class, or a notifier
            cls = current if inspect.isclass(current) else type(current)
            pending += [each for base in cls.__mro__ for each in vars(base).values() if code_of(each)]


def _functions(held: object) -> list[object]:
    return [each for each in (held if isinstance(held, tuple | list) else [held]) if inspect.isfunction(each)]


def pulls_in(code: Code) -> Iterator[FoundPull]:
    """Code that calls `refpass.load` or `is_ref` expects references, so its pulls are left out."""
    nodes = list(ast.walk(code.node))
    named = [_named(node, code) for node in nodes if isinstance(node, ast.Name | ast.Attribute)]
    if any(getattr(each, "__module__", "") in ("refpass.api", "refpass.reference") for each in named):
        return
    for node in nodes:
        if isinstance(node, ast.Call) and getattr(node.func, "attr", "") in ("xcom_pull", "axcom_pull"):
            # The method of an operator takes the context first.
            positional = node.args[1:] if ast.unparse(node.func).startswith("self.") else node.args
            keywords = {each.arg: _argument(each.value, code) for each in node.keywords if each.arg}
            pull = pulls.from_arguments([_argument(each, code) for each in positional], keywords)
            yield FoundPull(pull, code.file, node.lineno)
        elif isinstance(node, ast.Attribute) and ast.unparse(node) in ("loop.previous", "loop.result"):
            yield FoundPull(None, code.file, node.lineno)


def _named(node: ast.expr, code: Code) -> Any:
    if isinstance(node, ast.Attribute):
        owner = _named(node.value, code)
        return getattr(owner, node.attr, None) if getattr(owner, "__name__", "") == "refpass" else None
    return code.look_up(node.id) if isinstance(node, ast.Name) else None


def _argument(node: ast.expr, code: Code) -> Argument:
    if isinstance(node, ast.Constant):
        return pulls.constant(node.value)
    if isinstance(node, ast.List | ast.Tuple):
        return Argument([text for item in node.elts for text in _argument(item, code).texts], is_list=True)
    if isinstance(node, ast.JoinedStr):
        return Argument(["".join(str(p.value) if isinstance(p, ast.Constant) else UNKNOWN for p in node.values)])
    known = _named(node, code)
    return Argument([known if isinstance(known, str) else UNKNOWN])
