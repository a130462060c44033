"""The user's own classes: how stored data names one, and which class of this process a name stands for.

Nothing is imported. A name is only compared with the classes that the process has already.
"""

import gc
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from enum import Enum, auto
from functools import lru_cache, reduce
from typing import Any, NamedTuple, TypeVar
from urllib.parse import quote, unquote
from weakref import WeakValueDictionary

from refpass.errors import LossyValue, brief

# Airflow imports a DAG file under a name that depends on where the file is.
_DAG_MODULE_PREFIX = re.compile(r"^unusual_prefix_[0-9a-f]+_")
_stored_here: WeakValueDictionary[tuple[str, str], type] = WeakValueDictionary()

_Result = TypeVar("_Result")
Fits = Callable[[Any], bool]


def cached(function: Callable[..., _Result]) -> Callable[..., _Result]:
    """For a function of a class, which mypy does not take for hashable."""
    return lru_cache(maxsize=1024)(function)


class Name(NamedTuple):
    module: str
    qualname: str
    bases: tuple[str, ...] = ()  # to tell that a class which is not here is a subclass of an annotated one
    details: tuple[str, ...] = ()  # what else each kind of class needs

    @property
    def text(self) -> str:
        groups = [(self.module,), (self.qualname,), self.bases, self.details]
        return ";".join(",".join(quote(each, "<>[]=") for each in group) for group in groups).rstrip(";")

    @property
    def short(self) -> str:
        return _short(self.qualname)

    def __str__(self) -> str:
        return brief(f"{self.module}.{self.qualname}", 200)


@lru_cache(maxsize=1024)
def parse(text: str) -> Name:
    module, qualname, *groups = [*text.split(";"), "", "", ""][:4]
    bases, details = (tuple(map(unquote, group.split(","))) if group else () for group in groups)
    return Name(unquote(module), unquote(qualname), bases, details)


def module_of(cls: type) -> str:
    return _DAG_MODULE_PREFIX.sub("", cls.__module__)


def name_of(cls: type, bases: Iterable[type] = (), details: Iterable[str] = ()) -> Name:
    _stored_here[module_of(cls), cls.__qualname__] = cls
    short_bases = dict.fromkeys(_short(base.__qualname__) for base in bases)
    return Name(module_of(cls), cls.__qualname__, tuple(short_bases), tuple(details))


def _short(qualname: str) -> str:
    """Without the function that defines the class, and without the arguments of a generic one."""
    return qualname.partition("[")[0].rpartition(".")[2]


class Mode(Enum):
    """What a reader gets for a model. In each mode but the first, it gets enums and named tuples as themselves."""

    PLAIN = auto()  # a dict, and an enum is its value
    ANNOTATED = auto()  # the object if the annotation names its class or a base, and else a dict
    IMPORTED = auto()  # the object if the process has its class, and else a dict
    EXACT = auto()  # the object, or an error


class Wanted(NamedTuple):
    mode: Mode
    annotated: tuple[type, ...]
    found: dict[object, Any]  # the answers so far, since a search takes milliseconds


_wanted: ContextVar[Wanted | None] = ContextVar("refpass_wanted_classes", default=None)


def wanted() -> Wanted:
    return _wanted.get() or Wanted(Mode.IMPORTED, (), {})


@contextmanager
def wanting(mode: Mode | None = None, annotated: Iterable[type] = ()) -> Iterator[None]:
    """How the values that are read in this block are built. Once a reader wants plain data, it gets that throughout."""
    outer = wanted()
    mode = outer.mode if mode is None or outer.mode is Mode.PLAIN else mode
    token = _wanted.set(Wanted(mode, (*outer.annotated, *annotated), {} if annotated else outer.found))
    try:
        yield
    finally:
        _wanted.reset(token)


def exactly() -> AbstractContextManager[None]:
    """For what no annotation describes, and must be as it was: the inside of an object, or a table's cells."""
    return wanting(Mode.EXACT)


def find(name: Name, is_of_its_kind: Fits, is_a_copy: Fits, *, only_annotated: bool = False) -> Any:
    """The class of this name, or None. An annotated copy of it stands in for it, as a notebook may have one."""
    asked = wanted()
    if (key := (name, only_annotated)) not in asked.found:
        family = list(filter(is_of_its_kind, with_subclasses(asked.annotated)))
        copies = [cls for cls in family if _short(cls.__qualname__) == name.short and is_a_copy(cls)]
        asked.found[key] = (
            _choose(name, family)
            or (None if only_annotated else _imported(name, is_of_its_kind))
            or next(iter(copies), None)
        )
    return asked.found[key]


def refuse_lost_subclass(name: Name) -> None:
    """The annotated base class would be built in its place, and behave otherwise."""
    annotated = {_short(cls.__qualname__) for cls in wanted().annotated}
    if name.short not in annotated and not annotated.isdisjoint(name.bases):
        raise not_imported(name)


def not_imported(name: Name) -> LossyValue:
    return LossyValue(
        f"it holds a value of the class {name}, which this process has not imported, or has defined several times. "
        "Import the class where the consumer is defined, or name it in the annotation."
    )


def _imported(name: Name, is_of_its_kind: Fits) -> type | None:
    if is_of_its_kind(cls := _attribute(name.module, name.qualname)):
        return cls  # type: ignore[no-any-return]
    return _choose(name, filter(is_of_its_kind, _named(name, with_subclasses([object]))))


def _choose(name: Name, classes: Iterable[type]) -> type | None:
    """A function or a file that ran twice leaves two classes of one name. No guess is made between them."""
    named = WeakValueDictionary(enumerate(_named(name, classes)))
    if len(named) > 1:
        for likely in (_stored_here.get(name[:2]), *(_attribute(c.__module__, name.qualname) for c in named.values())):
            if any(likely is cls for cls in named.values()):
                return likely
        gc.collect()
    return next(named.values()) if len(named) == 1 else None


def _named(name: Name, classes: Iterable[type]) -> list[type]:
    qualname = type.__dict__["__qualname__"].__get__  # a metaclass may do anything for an attribute
    return [cls for cls in classes if qualname(cls) == name.qualname and module_of(cls) == name.module]


def _attribute(module: str, qualname: str) -> Any:
    """`getattr` would let a lazy module import something."""
    return reduce(
        lambda owner, step: getattr(owner, "__dict__", {}).get(step), qualname.split("."), sys.modules.get(module)
    )


def with_subclasses(classes: Iterable[type]) -> list[type]:
    found: dict[int, type] = {}
    pending = list(classes)
    for cls in pending:
        if id(cls) not in found:
            found[id(cls)] = cls
            pending += type.__subclasses__(cls)
    return list(found.values())
