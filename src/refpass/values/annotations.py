"""Annotations as objects, also when they are postponed and name what is imported only under TYPE_CHECKING."""

import ast
import builtins
import linecache
import re
import sys
import types
import typing
from collections.abc import Mapping
from functools import lru_cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from refpass.errors import ConfigError, brief

_USUAL = {"pd": "pandas", "pl": "polars", "pa": "pyarrow", "np": "numpy"}
# An annotation from one of these asks for something, so it must not count as none.
_NEEDED = {"polars": "'refpass[polars]'", "duckdb": "duckdb", "pandera": "pandera"}


class _Unknown(type):
    """Stands in for a name that cannot be found, so that the rest of an annotation still counts."""

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return cls

    def __getitem__(cls, _: Any) -> Any:
        return cls


Unknown = _Unknown("Unknown", (), {})
# Stands in for the classes of a library of tables that only a container has.
_SomeTable = _Unknown("Table", (), {"__module__": "pyarrow"})


class Scope(dict[str, Any]):
    """The names that an annotation can use: local, global, and then whatever its file imports anywhere.

    The imports inside the function that starts at `line` come first.
    """

    def __init__(self, module: Mapping[str, Any], local: Mapping[str, Any] | None = None, line: int = 0) -> None:
        super().__init__({**vars(builtins), **module, **(local or {})})
        self._file, self._line = file_of(module), line

    def __missing__(self, name: str) -> Any:
        if alias := aliases(self._file).get(name):
            self[name] = Unknown  # in case it mentions itself
            self[name] = self.resolve(alias)
            return self[name]
        module, attribute = imports(self._file, self._line).get(name, (_USUAL.get(name), None))
        if module is None:
            return getattr(typing, name, Unknown)
        try:
            found = import_module(module, self.get("__package__"))
            for submodule in dotted_imports(self._file).get(module, ()):
                import_module(submodule)
            if attribute is None or hasattr(found, attribute):
                return getattr(found, attribute) if attribute else found
            return import_module(f"{found.__name__}.{attribute}")
        except (ImportError, TypeError):
            if package := _NEEDED.get(module.partition(".")[0]):
                raise ConfigError(f"the annotation needs {module}: pip install {package}") from None
            return Unknown

    def resolve(self, annotation: Any) -> Any:
        """The annotation with every string in it evaluated.

        One that makes no sense counts as none, unless it uses refpass: a typo in `Read` must not mean all rows.
        """
        given = annotation
        holder = types.SimpleNamespace(__annotations__={"it": annotation})
        try:
            for _ in range(2):  # a postponed annotation may itself be in quotes
                if isinstance(annotation, str):
                    annotation = holder.__annotations__["it"] = eval(annotation, {}, self)
            for name in _forward_names(annotation):
                self[name] = self[name]  # typing copies the scope, and the copy looks nothing up
            return typing.get_type_hints(holder, {}, self, include_extras=True)["it"]
        except (AttributeError, NameError, SyntaxError, TypeError) as error:
            if self._uses_refpass(str(given)):
                raise ConfigError(
                    f"the annotation {brief(given, 200)} cannot be evaluated ({error}). Fix it."
                ) from None
            return Any

    def _uses_refpass(self, text: str) -> bool:
        for name in re.findall(r"\w+", text):
            module = getattr(self.get(name), "__module__", None) or getattr(self.get(name), "__name__", "")
            if name in ("Read", "refpass") or (self.get(name) is not Unknown and str(module).startswith("refpass")):
                return True
        return False


def of_class(cls: type) -> dict[str, Any]:
    hints: dict[str, Any] = {}
    for base in reversed(cls.__mro__):
        # A DAG file is not always in sys.modules, but the methods written for a dataclass keep its globals.
        module = getattr(base.__init__, "__globals__", {})  # type: ignore[misc]
        scope = Scope({**module, **getattr(sys.modules.get(base.__module__), "__dict__", {})}, {cls.__name__: cls})
        hints |= {name: scope.resolve(hint) for name, hint in getattr(base, "__annotations__", {}).items()}
    return hints


def is_typed_dict(hint: Any) -> bool:
    """Unlike typing's own test, this knows those of typing_extensions too."""
    return isinstance(hint, type) and issubclass(hint, dict) and hasattr(hint, "__total__")


def unwrapped(hint: Any) -> Any:
    """The type inside a `type` alias, a NewType, or a mark on a TypedDict's key such as NotRequired."""
    while True:
        if getattr(typing.get_origin(hint), "_name", None) in ("Required", "NotRequired", "ReadOnly"):
            hint = typing.get_args(hint)[0]
        elif (inner := getattr(hint, "__value__", getattr(hint, "__supertype__", hint))) is not hint:
            hint = inner
        else:
            return hint


def alternatives(hint: Any) -> tuple[Any, ...]:
    """The members of a union, or else the hint itself."""
    return typing.get_args(hint) if typing.get_origin(hint) in (typing.Union, types.UnionType) else (hint,)


def _forward_names(hint: Any) -> set[str]:
    if typing.get_origin(hint) is typing.Literal:
        return set()
    text = getattr(hint, "__forward_arg__", hint)
    if isinstance(text, str):
        return {node.id for node in ast.walk(ast.parse(text, mode="eval")) if isinstance(node, ast.Name)}
    arguments = typing.get_args(hint)
    return set().union(
        *map(_forward_names, arguments[:1] if typing.get_origin(hint) is typing.Annotated else arguments)
    )


def stand_ins(module: Mapping[str, Any], line: int) -> dict[str, Any]:
    """For a function that runs in a container: its names from libraries of tables that this machine lacks."""
    homes = _USUAL | {name: home for name, (home, _) in imports(file_of(module), line).items()}
    libraries = {name: home.partition(".")[0] for name, home in homes.items() if name not in module}
    return {name: _SomeTable for name, library in libraries.items() if library in _NEEDED and not find_spec(library)}


def file_of(module: Mapping[str, Any]) -> str:
    return str(module.get("__file__") or "")


def first_line(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> int:
    """As its code object has it: that of its first decorator."""
    return min(node.lineno for node in [function, *getattr(function, "decorator_list", ())])


def _nodes(file: str) -> list[ast.AST]:
    return _nodes_of_text("".join(linecache.getlines(file)))


@lru_cache(maxsize=4)
def _nodes_of_text(text: str) -> list[ast.AST]:
    return list(ast.walk(ast.parse(text)))


@lru_cache(maxsize=32)
def aliases(file: str) -> dict[str, str]:
    """The text of each type that the file defines under `if TYPE_CHECKING`."""
    found = {}
    for block in _nodes(file):
        for node in block.body if isinstance(block, ast.If) and "TYPE_CHECKING" in ast.unparse(block.test) else ():
            if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
                target = node.targets[0] if isinstance(node, ast.Assign) else node.target
                found[ast.unparse(target)] = ast.unparse(node.value)
    return found


@lru_cache(maxsize=32)
def imports(file: str, line: int) -> dict[str, tuple[str, str | None]]:
    """For each name that the file imports: its module, and its name in that module."""
    functions = [node for node in _nodes(file) if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef)]
    own = [node for function in functions if first_line(function) == line for node in ast.walk(function)]
    found: dict[str, tuple[str, str | None]] = {}
    for node in [*own, *_nodes(file)]:
        if isinstance(node, ast.Import):
            for alias in node.names:
                root = alias.name.partition(".")[0]
                found.setdefault(alias.asname or root, (alias.name if alias.asname else root, None))
        elif isinstance(node, ast.ImportFrom):
            for alias in node.names:
                found.setdefault(alias.asname or alias.name, ("." * node.level + (node.module or ""), alias.name))
    return found


@lru_cache(maxsize=32)
def dotted_imports(file: str) -> dict[str, list[str]]:
    """Those such as `import pyarrow.dataset`, by their package."""
    found: dict[str, list[str]] = {}
    for node in _nodes(file):
        for alias in node.names if isinstance(node, ast.Import) else ():
            if "." in alias.name and not alias.asname:
                found.setdefault(alias.name.partition(".")[0], []).append(alias.name)
    return found
