"""`refpass.register`: the classes that users and libraries have taught refpass to store."""

import builtins
import logging
import re
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import entry_points
from typing import Any, NamedTuple

from refpass.errors import ConfigError, LossyValue, RefpassError, brief
from refpass.values import classes

ENTRY_POINTS = "refpass.types"
_DOTTED_NAME = re.compile(r"\w+(\.\w+)+")
_NAME = re.compile(r"[\w.:/<> -]{1,200}")

_is_loading = ContextVar("refpass_is_loading", default=True)
_lock = threading.RLock()


class Registration(NamedTuple):
    name: str
    cls: type | str
    dump: Callable[[Any], Any]
    load: Callable[[Any], Any]

    def is_for(self, cls: type) -> bool:
        """A class that is given by name is looked for only among the modules that are loaded."""
        if not isinstance(self.cls, str):
            return cls is self.cls
        module, _, name = self.cls.rpartition(".")
        return _dotted_name(cls) == self.cls or vars(sys.modules.get(module, sys)).get(name) is cls


class Dumped(NamedTuple):
    name: str  # of the registration
    class_name: str  # to compare with what `load` gives. Nothing is looked up by it.
    data: Any


_registrations: dict[str, Registration] = {}
_entry_point_errors: list[str] = []
_has_entry_points = False


def register(
    cls: type | str, *, dump: Callable[[Any], Any], load: Callable[[Any], Any], name: str | None = None
) -> None:
    """Teach refpass a class and its subclasses. The producer and the consumer must both make this call.

    Args:
        cls: The class, or its dotted name, which imports nothing.
        dump: Turns a value into anything that refpass can store, such as bytes, a dict, a table or a `Path`.
        load: Turns that back into the value. It must give the class that was dumped.
        name: What references call this registration. The default is the dotted name of the class.

    Example:
        refpass.register("sklearn.base.BaseEstimator", dump=skops.io.dumps, load=skops.io.loads)
    """
    if not isinstance(cls, type) and not (isinstance(cls, str) and _DOTTED_NAME.fullmatch(cls)):
        raise ConfigError(f"register takes a class, or a name such as 'sklearn.base.BaseEstimator', not {brief(cls)}.")
    dotted = cls if isinstance(cls, str) else _dotted_name(cls)
    if _is_built_in(cls) if isinstance(cls, type) else dotted.startswith("builtins."):
        raise ConfigError(f"refpass stores {dotted} by itself. Register a class of your own or of a library.")
    if not callable(dump) or not callable(load):
        raise ConfigError(f"dump and load must be functions, to register {dotted}.")
    if name is not None and not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise ConfigError(f"name must be a short text of letters, digits and dots, not {brief(name)}.")
    with _lock:
        _registrations.pop(name or dotted, None)  # the latest registration of a class wins
        _registrations[name or dotted] = Registration(name or dotted, cls, dump, load)
        _find.cache_clear()


def _is_built_in(cls: type) -> bool:
    return cls is type(None) or getattr(builtins, cls.__name__, None) is cls


def _dotted_name(cls: type) -> str:
    return f"{classes.module_of(cls)}.{cls.__qualname__}"


def _load_entry_points() -> None:
    """Each is a function that calls `register`, or a module that does. This process's own calls win over them."""
    global _has_entry_points
    with _lock:
        if _has_entry_points:
            return
        _has_entry_points, own = True, dict(_registrations)
        for entry_point in entry_points(group=ENTRY_POINTS):
            try:
                if callable(loaded := entry_point.load()):
                    loaded()
            except Exception as error:  # one package must not stop the values of all others
                _entry_point_errors.append(f"The entry point {entry_point.name!r} failed with {brief(error)}.")
                logging.getLogger("refpass").warning(_entry_point_errors[-1])
        for name, registration in own.items():
            del _registrations[name]
            _registrations[name] = registration


def find(cls: type) -> Registration | None:
    """The registration of the class, or else of its nearest base."""
    return None if _is_built_in(cls) else _find(cls)


@lru_cache(maxsize=1024)
def _find(cls: Any) -> Registration | None:
    _load_entry_points()
    latest_first = list(reversed(_registrations.values()))
    return next((each for base in cls.__mro__ for each in latest_first if each.is_for(base)), None)


def dump(value: object, registration: Registration) -> Dumped:
    data = _call(registration.dump, value, f"dump of {registration.name!r}")
    if find(type(data)) is registration:
        raise LossyValue(f"dump of {registration.name!r} returned a {type(data).__name__} again. Return its contents.")
    return Dumped(registration.name, type(value).__name__, data)


@dataclass(frozen=True)
class NotLoaded:
    """Stands for a registered value while it is only shown."""

    class_name: str

    def __repr__(self) -> str:
        return f"<{self.class_name}>"


@contextmanager
def without_loading() -> Iterator[None]:
    """Showing a value must not run a registration's code, least of all in the API server."""
    token = _is_loading.set(False)
    try:
        with classes.wanting(classes.Mode.PLAIN):
            yield
    finally:
        _is_loading.reset(token)


def load(dumped: Dumped) -> Any:
    if not _is_loading.get():
        return NotLoaded(dumped.class_name)
    registration = named(dumped.name)
    value = _call(registration.load, dumped.data, f"load of {dumped.name!r}")
    if type(value).__name__ != dumped.class_name or not any(map(registration.is_for, type(value).__mro__)):
        raise LossyValue(
            f"a {dumped.class_name} was stored, and load of {dumped.name!r} returned a {type(value).__name__}. "
            "Have it return the class that was dumped, or register that subclass by itself."
        )
    return value


def named(name: str) -> Registration:
    _load_entry_points()
    if name not in _registrations:
        raise ConfigError(
            f"the value was stored by the registration {brief(name, 210)}, which this process lacks. Make the same "
            f"refpass.register call here, or install the package that makes it. {' '.join(_entry_point_errors)}".strip()
        )
    return _registrations[name]


def _call(function: Callable[[Any], Any], argument: object, what: str) -> Any:
    try:
        return function(argument)
    except (RefpassError, MemoryError):
        raise
    except ModuleNotFoundError as error:
        raise ConfigError(f"{what} needs {error.name} on this machine. Install it.") from None
    except Exception as error:  # the user's own code
        raise LossyValue(f"{what} raised {type(error).__name__}: {error}. Fix that function.") from error
