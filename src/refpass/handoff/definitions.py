"""An annotation or a check from a DAG file, in a form from which a container can make it again.

A container gets only the text of the task's function, and may have another Python. So code goes as text, with a
definition for each name that it uses. A definition is one of:

    ["import", module, attribute, [submodules]]
    ["annotation", text, names]
    ["function", text, name or None for a lambda, names]
    ["read", options]
    ["value", pickle]      as Airflow sends a container's arguments
"""

import ast
import dataclasses
import dis
import inspect
import io
import linecache
import pickle
import sys
import types
import typing
from collections.abc import Callable, Iterator, Mapping
from functools import reduce
from importlib import import_module
from typing import Any

from refpass.errors import ConfigError
from refpass.filters.read import Read
from refpass.values import annotations
from refpass.values.annotations import Scope

Definition = list[Any]
_ANY: Definition = ["import", "typing", "Any", []]
_PICKLE_PROTOCOL = 4


class Definer:
    """Makes definitions for a task's function. The container is taken to lack that function's module."""

    def __init__(self, function: Callable[..., Any], local_names: Mapping[str, Any]) -> None:
        self._function = inspect.unwrap(function)
        self._names = {**self._function.__globals__, **local_names}
        self._file = annotations.file_of(self._names)
        self._in_progress: list[object] = []

    def annotations(self, names: list[str]) -> dict[str, Definition]:
        return {name: self._annotation(self._function.__annotations__[name]) for name in names}

    def value(self, value: Any) -> Definition:
        if isinstance(value, types.ModuleType):
            return _import(value.__name__, None, self._file)
        if isinstance(value, Read):
            return ["read", self._pickled(dataclasses.asdict(value))]
        if inspect.isfunction(value) and self._is_only_here(value):
            return self._inside(value, self._source_of, value)
        for module in ("typing", "typing_extensions"):  # such as Optional, which the text goes on to subscript
            name = getattr(value, "_name", None)
            if isinstance(name, str) and getattr(sys.modules.get(module), name, None) is value:
                return _import("typing" if hasattr(typing, name) else module, name)
        if isinstance(value, type) or typing.get_origin(value) or type(value).__module__.startswith("typing"):
            return self._annotation(value)
        return self._pickled(value)

    def _annotation(self, hint: Any) -> Definition:
        hint = annotations.unwrapped(getattr(hint, "__forward_arg__", hint))
        origin, arguments = typing.get_origin(hint), typing.get_args(hint)
        if isinstance(hint, str):
            names = {name: self._named(name) for name in _names_in_annotation(hint)}
            return ["annotation", hint, {name: found for name, found in names.items() if found}]
        if hint in (None, ..., type(None)):
            return self._pickled(None if hint is type(None) else hint)
        if origin is typing.Annotated:
            reads = [self.value(extra) for extra in arguments[1:] if isinstance(extra, Read) or extra is Read]
            inner = self._annotation(arguments[0])
            return _subscript(_import("typing", "Annotated"), [inner, *reads]) if reads else inner
        if origin in (typing.Union, types.UnionType):
            return _subscript(_import("typing", "Union"), list(map(self._annotation, arguments)))
        if isinstance(origin, type) and not any(isinstance(each, list) for each in arguments):  # as in a Callable
            cls = self._class(origin)
            return _subscript(cls, list(map(self._annotation, arguments))) if arguments else cls
        return self._class(hint) if isinstance(hint, type) else _ANY

    def _class(self, cls: type) -> Definition:
        if not self._is_only_here(cls):
            return _import(_public_module(cls), cls.__qualname__)
        if annotations.is_typed_dict(cls):
            return _import("builtins", "dict") if cls in self._in_progress else self._inside(cls, self._typed_dict, cls)
        raise ConfigError(
            f"the class {cls.__name__} is defined in the DAG's file, which a container lacks. "
            "Move it to a module that the image has, or use a plain type such as dict."
        )

    def _typed_dict(self, cls: type) -> Definition:
        fields = {key: f"_{number}" for number, key in enumerate(cls.__annotations__)}
        names = {fields[key]: self._annotation(hint) for key, hint in cls.__annotations__.items()}
        text = ", ".join(f"{key!r}: {name}" for key, name in fields.items())
        return ["annotation", f"TypedDict({cls.__name__!r}, {{{text}}})", names]

    def _named(self, name: str) -> Definition | None:
        """None for a name that needs no definition, such as `list`, or that has none."""
        if name in self._names:
            return self.value(self._names[name])
        if alias := annotations.aliases(self._file).get(name):
            return _ANY if alias in self._in_progress else self._inside(alias, self._annotation, alias)
        imported = annotations.imports(self._file, self._function.__code__.co_firstlineno).get(name)
        return _import(*imported, self._file) if imported else None

    def _source_of(self, function: Any) -> Definition:
        node, code = _node_of(function), function.__code__
        cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
        known = function.__globals__ | {name: cell.cell_contents for name, cell in cells if cell != types.CellType()}
        if isinstance(node, ast.FunctionDef):
            node.decorator_list, node.returns = [], None
        for parameter in (each for each in ast.walk(node.args) if isinstance(each, ast.arg)):
            parameter.annotation = None
        node.args.defaults, node.args.kw_defaults = [], [None] * len(node.args.kwonlyargs)

        used = {name: known[name] for name in (*_global_names(code), *code.co_freevars) if name in known}
        names = {name: self.value(value) for name, value in used.items() if value is not function}
        names["__defaults__"] = self._pickled((function.__defaults__, function.__kwdefaults__))
        return ["function", ast.unparse(node), getattr(node, "name", None), names]

    def _inside(self, subject: object, define: Callable[[Any], Definition], argument: object) -> Definition:
        if subject in self._in_progress:
            raise _cannot_send(subject, "it and another function call each other")
        self._in_progress.append(subject)
        try:
            return define(argument)
        finally:
            self._in_progress.pop()

    def _pickled(self, value: object) -> Definition:
        is_only_here = self._is_only_here

        class Pickler(pickle.Pickler):
            def reducer_override(self, part: Any) -> Any:
                if isinstance(part, type | types.FunctionType) and is_only_here(part):
                    raise pickle.PicklingError(f"it uses {part.__name__}, which only the DAG's file has")
                return NotImplemented

        try:
            Pickler(file := io.BytesIO(), _PICKLE_PROTOCOL).dump(value)
        except Exception as error:  # an object's own methods may raise anything
            raise _cannot_send(value, str(error)) from None
        return ["value", file.getvalue()]

    def _is_only_here(self, thing: Any) -> bool:
        is_in_a_dag_file = thing.__module__ == self._function.__module__ or thing.__module__.startswith("unusual_")
        return is_in_a_dag_file or "<" in thing.__qualname__


def evaluate(definition: Definition) -> Any:
    kind, *details = definition
    try:
        return _EVALUATORS[kind](*details)
    except ImportError as error:
        raise ConfigError(f"the image lacks a module that it uses ({error}). Install that in the image.") from None


def _imported(module: str, attribute: str | None, submodules: list[str]) -> Any:
    found = import_module(module)
    for submodule in submodules:
        import_module(submodule)
    if attribute is None:
        return found
    is_submodule = not hasattr(found, attribute.partition(".")[0])
    return import_module(f"{module}.{attribute}") if is_submodule else reduce(getattr, attribute.split("."), found)


def _function(text: str, name: str | None, names: dict[str, Definition]) -> Any:
    namespace = _evaluated(names)
    exec(text if name else f"_lambda = {text}", namespace)
    function = namespace[name or "_lambda"]
    function.__defaults__, function.__kwdefaults__ = namespace["__defaults__"]
    return function


def _evaluated(names: dict[str, Definition]) -> dict[str, Any]:
    return {name: evaluate(definition) for name, definition in names.items()}


_EVALUATORS: dict[str, Callable[..., Any]] = {
    "import": _imported,
    "annotation": lambda text, names: Scope(_evaluated(names)).resolve(text),
    "function": _function,
    "read": lambda options: Read(**evaluate(options)),
    "value": pickle.loads,
}


def _import(module: str, attribute: str | None, file: str = "") -> Definition:
    if module.startswith("."):
        raise ConfigError(f"a container cannot follow the relative import of {attribute}. Name its package in full.")
    return ["import", module, attribute, annotations.dotted_imports(file).get(module, [])]


def _subscript(origin: Definition, arguments: list[Definition]) -> Definition:
    names = {f"_{number}": argument for number, argument in enumerate(arguments)}
    return ["annotation", f"_origin[{', '.join(names)}]", names | {"_origin": origin}]


def _public_module(cls: type) -> str:
    """Such as `pathlib` for `pathlib._local`, which another version of Python lacks."""
    steps = cls.__module__.lstrip("_").split(".")
    packages = (".".join(steps[: count + 1]) for count in range(len(steps)))
    exporting = (name for name in packages if getattr(sys.modules.get(name), "__dict__", {}).get(cls.__name__) is cls)
    return next(exporting, cls.__module__)


def _names_in_annotation(text: str) -> set[str]:
    try:
        return _names_in(ast.parse(text.strip(), mode="eval").body)
    except SyntaxError:
        return set()


def _names_in(node: ast.AST) -> set[str]:
    """Also those in quotes, where a type may stand. Other text, as in a Literal or in `Read`, is only text."""
    if isinstance(node, ast.Constant):
        return _names_in_annotation(node.value) if isinstance(node.value, str) else set()
    types_inside: list[ast.expr] = [node.left, node.right] if isinstance(node, ast.BinOp) else []
    if isinstance(node, ast.Subscript):
        arguments = node.slice.elts if isinstance(node.slice, ast.Tuple) else [node.slice]
        count = {"Literal": 0, "Annotated": 1}.get(ast.unparse(node.value).rpartition(".")[2], len(arguments))
        types_inside = arguments[:count]
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}.union(*map(_names_in, types_inside))


def _global_names(code: types.CodeType) -> Iterator[str]:
    yield from (step.argval for step in dis.get_instructions(code) if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _global_names(inner)


def _node_of(function: Any) -> ast.FunctionDef | ast.Lambda:
    code = function.__code__
    tree = ast.parse("".join(linecache.getlines(code.co_filename)))
    found = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef | ast.Lambda)
        and annotations.first_line(node) == code.co_firstlineno
        and getattr(node, "name", "<lambda>") == code.co_name
    ]
    # A lambda inside another one, on the same line, comes later. It has not been made yet when the outer one is sent.
    inner = {id(each) for node in found for each in ast.walk(node) if each is not node}
    outermost = [node for node in found if id(node) not in inner]
    parameters = list(code.co_varnames[: code.co_argcount])
    if len(outermost) != 1 or [each.arg for each in (*found[0].args.posonlyargs, *found[0].args.args)] != parameters:
        raise _cannot_send(function, "its source cannot be found, or shares a line with another lambda")
    return outermost[0]


def _cannot_send(value: object, reason: str) -> ConfigError:
    name = getattr(value, "__name__", None) or f"a {type(value).__name__}"
    return ConfigError(
        f"{name} cannot be sent to the container ({reason}). "
        "Use a plain function that imports what it needs, or move it to a module that the image has."
    )
