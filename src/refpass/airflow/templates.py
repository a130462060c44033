"""Stored results in Jinja templates: the data, with the fields of the reference beside it.

A pull in a template gives a `Result`, which reads nothing until its data is needed. It never leaves the template:
functions, filters and the template's output all get the data.
"""

import operator
from collections.abc import Callable, Mapping
from functools import cached_property, partial, wraps
from typing import Any

from jinja2 import Environment
from jinja2.filters import FILTERS
from jinja2.runtime import Context
from jinja2.tests import TESTS

from refpass.airflow import compat, stored
from refpass.airflow.compat import xcoms
from refpass.airflow.stored import Stored
from refpass.errors import ConfigError
from refpass.reference import Ref, is_inline
from refpass.values import walk

_MAIN_FIELDS = ("path", "row_count")
# Tables of pandas, Polars and Arrow have attributes of these names.
_TABLE_ATTRIBUTES = ("size", "schema")
# These filters and tests only hand a value on, or look at a field.
_WITHOUT_DATA = ("attr", "d", "default", "defined", "undefined", "none")


class Result:
    """A stored result in a template. Its own attributes begin with an underscore, to hide none of the data's."""

    def __init__(self, of: Stored) -> None:
        self._stored, self._ref = of, of.ref

    @cached_property
    def _data(self) -> Any:
        return stored.with_data(self._stored)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name in ("jinja_pass_arg", "unsafe_callable", "alters_data"):  # Jinja's own probes
            raise AttributeError(name)
        if name == "get" and self._ref["type"] != "dict":
            return self._get
        return self._ref[name] if self._is_field(name) else getattr(self._data, name)  # type: ignore[literal-required]

    def __getitem__(self, key: Any) -> Any:
        return self._ref[key] if self._is_field(key) else self._data[key]  # type: ignore[literal-required]

    def _get(self, key: Any, *default: Any) -> Any:
        return self[key] if self._is_field(key) else self._data.get(key, *default)

    def _is_field(self, name: object) -> bool:
        if not isinstance(name, str) or name not in self._ref:
            return False
        if self._ref["type"] == "dict":
            return name not in self._data
        # Under `enable`, a template that worked without refpass must keep its meaning.
        data_comes_first = self._ref.get("keep_type") and name not in _MAIN_FIELDS
        if data_comes_first and name in _TABLE_ATTRIBUTES and hasattr(self._data, name):
            return False
        if not self._has_column(name):
            return True
        if data_comes_first:
            return False
        raise ConfigError(
            f"the table has a column {name!r}, and so has its reference, so the template could mean either. "
            f"Rename the column. For the reference's field, you can also pass result[{name!r}] to the task."
        )

    def _has_column(self, name: str) -> bool:
        from refpass.values import kinds

        columns = self._ref.get("also_columns") or [column for column, _ in self._ref.get("schema", ())]
        return kinds.is_table_name(self._ref["type"]) and name in columns

    def __str__(self) -> str:
        return str(_printable(self))

    def __repr__(self) -> str:
        return repr(_printable(self))


def _on_the_data(operation: Callable[..., Any], *, is_reflected: bool = False) -> Callable[..., Any]:
    def method(result: Result, *others: Any) -> Any:
        operands = [result._data, *map(_data_of, others)]
        return operation(*operands[::-1] if is_reflected else operands)

    return method


for _operation in (bool, len, iter, reversed, hash, int, float, format):
    setattr(Result, f"__{_operation.__name__}__", _on_the_data(_operation))
for _name in ("contains", "eq", "ne", "lt", "le", "gt", "ge", "neg", "pos"):
    setattr(Result, f"__{_name}__", _on_the_data(getattr(operator, _name)))
for _name in ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow"):
    setattr(Result, f"__{_name}__", _on_the_data(getattr(operator, _name)))
    setattr(Result, f"__r{_name}__", _on_the_data(getattr(operator, _name), is_reflected=True))


def _has_fields(ref: Ref) -> bool:
    """A large dict or text has none, since it would have none if it were small."""
    if is_inline(ref):
        return False
    is_records = ref.get("type") == "list" and (bool(ref.get("schema")) or not ref.get("keep_type"))
    return bool(ref.get("pointer")) or stored.is_beyond_json(ref) or is_records or "model" in ref


def _in_template(each: Stored) -> Any:
    return Result(each) if _has_fields(each.ref) else stored.with_data(each)


def _data_of(value: Any) -> Any:
    return value._data if issubclass(type(value), Result) else value


def _printable(value: Any) -> Any:
    """The name of a file's copy would be of no use to anyone, and a stream may be larger than memory."""
    if type(value) is Result and (value._ref["type"] in ("file", "folder") or value._ref.get("stream")):
        what = "stream" if value._ref.get("stream") else value._ref["type"]
        raise ConfigError(
            f"a template prints a stored {what}, which has no text. Write .path after it for its location, or "
            "`| tojson` for its reference. In an f-string, write result['path']."
        )
    return _data_of(value)


def _for_a_filter(value: Any) -> Any:
    is_stream = type(value) is Result and value._ref.get("stream")
    return _data_of(value) if is_stream else _printable(value)


def _for_json(value: Result) -> Any:
    ref = value._ref
    is_pointer = ref.get("pointer") or ref.get("stream") or stored.is_beyond_json(ref)
    return stored.as_references(value._stored) if is_pointer else value._data


def _everywhere(change: Callable[[Result], Any], value: Any) -> Any:
    if not any(Result in level.types for level in walk.levels(value, strict=False)):
        return value
    return walk.replace(value, lambda item: type(item) is Result, change)


def _with_arguments(change: Callable[[Any], Any], function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)  # which also copies Jinja's marks, such as that of `pass_context`
    def changed(*args: Any, **kwargs: Any) -> Any:
        return function(*map(change, args), **{name: change(each) for name, each in kwargs.items()})

    return changed


class _Context(Context):
    """Jinja makes every call in a template through this, which is how a template's pull is told from one in code."""

    def call(self, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        call = partial(super().call, function)
        if getattr(function, "__name__", None) != "xcom_pull":
            return _with_arguments(partial(_everywhere, _data_of), call)(*args, **kwargs)
        with stored.references_kept():
            pulled = call(*args, **kwargs)
            if xcoms.is_lazy_results(type(pulled)) and stored.holds_stored(results := xcoms.fetch_all(pulled)):
                pulled = results
        return stored.with_stand_ins(pulled, _in_template)


class _Functions(dict[str, Any]):
    """An environment's filters or tests, which Airflow adds to after the environment is made."""

    def __init__(self, functions: Mapping[str, Any], jinjas_own: Mapping[str, Any]) -> None:
        super().__init__(functions)
        self._jinjas_own = jinjas_own

    def __getitem__(self, name: str) -> Any:
        function: Any = super().__getitem__(name)
        is_jinjas_own = name in self._jinjas_own and function is self._jinjas_own[name]
        if not is_jinjas_own or name == "pprint":
            return _with_arguments(partial(_everywhere, _data_of), function)
        if name == "tojson":
            return _with_arguments(partial(_everywhere, _for_json), function)
        # The results in a list keep their fields, as for `| sum(attribute="row_count")`.
        return function if name in _WITHOUT_DATA else _with_arguments(_for_a_filter, function)

    def get(self, name: str, default: Any = None) -> Any:
        return self[name] if name in self else default  # noqa: SIM401


def make_environment(original: Callable[..., None], environment: Environment, **options: Any) -> None:
    original(environment, **options)
    environment.context_class = _Context
    environment.filters = _Functions(environment.filters, FILTERS)
    environment.tests = _Functions(environment.tests, TESTS)
    environment.finalize = printing(environment.finalize or (lambda value: value))


def printing(finalize: Callable[..., Any]) -> Callable[..., Any]:
    return _with_arguments(partial(_everywhere, _printable), finalize)


class _OrmValue(Result):
    """It passes for its data in user code, and reads that only if it is looked at."""

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return type(self._data)


def for_the_orm(name: str, version: int, ref: Ref) -> Any:
    """The `value` of an XCom object of Airflow 2, which its UI shows, and which is also loaded just to be deleted."""
    return ref if compat.is_in_a_web_request() else _OrmValue(Stored(ref))


def stored_in(value: Any) -> list[Stored]:
    return [each._stored for each in walk.find(value, lambda item: type(item) is _OrmValue)]
