"""The closed list of values that JSON lacks: how each is taken apart, and how its tag is built again.

NumPy, pandas and pendulum are imported only for a value that needs them.
"""

import datetime as dt
from base64 import b64decode, b64encode
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from importlib import import_module
from pathlib import PurePosixPath
from typing import Any, NamedTuple
from uuid import UUID

from refpass.errors import LossyValue, brief
from refpass.values import registry, walk, zones
from refpass.values.type_names import type_name

TAG = "$refpass"
# Tags that begin with this are new in format version 2.
NEW = "2:"
REGISTERED = NEW + "registered"
_FACTORIES = {
    cls.__name__: cls for cls in (list, dict, set, frozenset, tuple, int, float, str, bool, bytes, Counter, deque)
}


class Codec(NamedTuple):
    split: Callable[[Any], Any]
    build: Callable[[Any], Any]


@lru_cache(maxsize=256)
def tag_of(cls: type) -> str | None:
    name = type_name(cls)
    if name in CODECS or NEW + name in CODECS:
        return name if name in CODECS else NEW + name
    if walk.is_named_tuple(cls):
        return NEW + "namedtuple"
    # All NumPy scalars share one tag, as do pandas' offsets, its indexes and its arrays.
    library = name.partition(".")[0]
    return next((base for base in map(type_name, cls.__mro__) if _FAMILIES.get(base) == library), None)


def _pandas() -> Any:
    return import_module("pandas")


def _split_bytes(value: Any) -> str:
    return b64encode(value).decode()


def _build_bytes(text: str) -> bytes:
    return b64decode(text, validate=True)


def _split_clock(value: Any) -> Any:
    """A datetime or a time: ISO text, with the zone and the fold where the text cannot say them."""
    zone = zones.describe(value.tzinfo, at=value)
    if not isinstance(zone, str) and not value.fold:
        return value.isoformat()
    parts = [value.isoformat(), zone, value.fold]
    cls = dt.datetime if isinstance(value, dt.datetime) else dt.time
    if zones.describe(_build_clock(cls, parts).tzinfo) != zone:
        raise LossyValue(f"{value.isoformat()} has an offset that {zone} does not have then. Convert it to UTC.")
    return parts


def _build_clock(cls: Any, parts: Any) -> Any:
    if type(parts) is str:
        return cls.fromisoformat(parts)
    text, zone, fold = parts
    fixed = cls.fromisoformat(text)
    # pytz marks the repeated hour by its offset, not by the fold.
    guesses = (fixed.replace(tzinfo=zones.rebuild(zone), fold=each) for each in (fold, 1 - fold))
    return next((guess for guess in guesses if guess.utcoffset() == fixed.utcoffset()), fixed)


def _build_pendulum(name: str, cls: Any, parts: Any) -> Any:
    pendulum = import_module("pendulum")
    value = _build_clock(cls, parts)
    zone = zones.describe(value.tzinfo)
    tz = None if zone is None else pendulum.timezone(zone if isinstance(zone, str) else int(zone))
    day = [value.year, value.month, value.day] if cls is dt.datetime else []
    clock = [value.hour, value.minute, value.second, value.microsecond]
    return getattr(pendulum, name)(*day, *clock, tzinfo=tz, fold=value.fold)


def _split_duration(value: Any) -> list[int]:
    days = value.weeks * 7 + value.remaining_days
    return [value.years, value.months, days, value.seconds, value.microseconds]


def _build_duration(parts: list[int]) -> Any:
    names = ["years", "months", "days", "seconds", "microseconds"]
    return import_module("pendulum").Duration(**dict(zip(names, parts, strict=True)))


def _split_numpy(value: Any) -> list[Any]:
    if value.dtype.kind in "Mm":
        return [value.dtype.name, int(value.view("int64"))]
    if value.dtype.kind == "V" or value.dtype.char in "gG":
        raise LossyValue(f"a NumPy {value.dtype} has no portable form. Convert it with .item() or .astype().")
    plain: Any = {"U": str.__str__, "S": bytes}.get(value.dtype.kind, lambda scalar: scalar.item())
    return [type(value).__name__, plain(value)]


def _build_numpy(parts: list[Any]) -> Any:
    numpy = import_module("numpy")
    name, value = parts
    dtype = numpy.dtype(name)
    if dtype.kind in "Mm":
        return numpy.int64(value).view(dtype)
    # A number given to the bytes or void type would be taken as a length to allocate.
    if type(value) is not {"b": bool, "i": int, "u": int, "f": float, "c": complex, "U": str, "S": bytes}[dtype.kind]:
        raise ValueError(f"not a {dtype}")
    return dtype.type(value)


def _split_array(value: Any) -> list[Any]:
    from refpass.values.dtypes import numpy as dtypes

    data = value.ravel().tolist() if value.dtype.kind == "O" else _split_bytes(value.tobytes())
    return [dtypes.describe(value.dtype), list(value.shape), data]


def _build_array(parts: list[Any]) -> Any:
    from refpass.values.dtypes import numpy as dtypes

    description, shape, data = parts
    dtype = dtypes.rebuild(description)
    if dtype.kind == "O":
        return dtypes.object_array(data).reshape(shape)
    return import_module("numpy").frombuffer(bytearray(_build_bytes(data)), dtype).reshape(shape)


def _build_timestamp(parts: list[Any]) -> Any:
    text, zone = parts
    moment = _pandas().Timestamp(import_module("numpy").datetime64(text))
    return moment if zone is None else moment.tz_localize("UTC").tz_convert(zones.for_pandas(zone))


def _split_offset(value: Any) -> list[Any]:
    """By class, because the frequency strings of pandas 2.1 and 3 differ."""
    parts = [type(value).__name__, value.n, value.normalize, {k: v for k, v in value.kwds.items() if k != "calendar"}]
    if _build_offset(parts) != value:
        raise LossyValue(f"the frequency {brief(value)} cannot be rebuilt. Set the index's freq to None.")
    return parts


def _build_offset(parts: list[Any]) -> Any:
    name, n, normalize, options = parts
    offsets = _pandas().offsets
    classes = {k: v for k, v in vars(offsets).items() if isinstance(v, type) and issubclass(v, offsets.BaseOffset)}
    return classes[name](n=n, normalize=normalize, **options)


def _split_column(value: Any) -> list[Any]:
    """An Index or an extension array, as `df.columns` and `.unique()` give them."""
    from refpass.values.dtypes import pandas as dtypes

    is_index = isinstance(value, _pandas().Index)
    parts = [dtypes.describe(value.dtype), list(value)]
    parts += [value.name] if is_index else []
    built = _build_column(parts)
    if type(built) is not type(value) or not (built.identical(value) if is_index else built.equals(value)):
        raise LossyValue(f"a {type_name(type(value))} cannot be stored exactly. Convert it with .tolist().")
    return parts


def _build_column(parts: list[Any]) -> Any:
    from refpass.values.dtypes import pandas as dtypes

    index = dtypes.index_of(parts[1], dtypes.rebuild(parts[0]))
    return index.rename(parts[2]) if parts[2:] else index.array


def _split_pairs(value: Any) -> list[Any]:
    return [part for pair in value.items() for part in pair]


def _build_pairs(flat: list[Any]) -> dict[Any, Any]:
    pairs = dict(zip(flat[::2], flat[1::2], strict=True))
    if 2 * len(pairs) < len(flat):
        raise LossyValue("two keys of a dict became one, such as an enum and its own value. Keep one of them.")
    return pairs


def _split_named_tuple(value: Any) -> list[Any]:
    if getattr(value, "__dict__", None):
        raise LossyValue(f"a {type(value).__name__} has attributes beside its fields. Make them fields too.")
    return [type(value).__name__, " ".join(value._fields), *value]


def _split_defaultdict(value: Any) -> list[Any]:
    return [value.default_factory and value.default_factory.__name__, *_split_pairs(value)]


def has_codec(value: Any) -> bool:
    """Only a defaultdict's own contents decide this: a function as its factory cannot be stored."""
    return type(value) is not defaultdict or value.default_factory in (None, *_FACTORIES.values())


_FAMILIES = {
    "numpy.generic": "numpy",
    **dict.fromkeys(["pandas.BaseOffset", "pandas.Index", "pandas.ExtensionArray"], "pandas"),
}

CODECS: dict[str, Codec] = {
    # The first four are tagged only where JSON fails them: NaN, huge integers, surrogates, keys that are not text.
    "float": Codec(repr, float),
    "int": Codec(hex, lambda text: int(text, 16)),
    "str": Codec(lambda v: v.encode(errors="surrogatepass"), lambda raw: raw.decode(errors="surrogatepass")),
    "dict": Codec(_split_pairs, _build_pairs),
    "tuple": Codec(list, tuple),
    "set": Codec(list, set),
    "frozenset": Codec(list, frozenset),
    "complex": Codec(lambda v: [v.real, v.imag], lambda parts: complex(*parts)),
    "bytes": Codec(_split_bytes, _build_bytes),
    "bytearray": Codec(_split_bytes, lambda text: bytearray(_build_bytes(text))),
    "collections.OrderedDict": Codec(_split_pairs, lambda flat: OrderedDict(_build_pairs(flat))),
    "collections.Counter": Codec(_split_pairs, lambda flat: Counter(_build_pairs(flat))),
    "decimal.Decimal": Codec(str, lambda text: Decimal(str(text))),
    "uuid.UUID": Codec(str, UUID),
    "datetime.date": Codec(dt.date.isoformat, dt.date.fromisoformat),
    "datetime.datetime": Codec(_split_clock, lambda parts: _build_clock(dt.datetime, parts)),
    "datetime.time": Codec(_split_clock, lambda parts: _build_clock(dt.time, parts)),
    "datetime.timedelta": Codec(lambda v: [v.days, v.seconds, v.microseconds], lambda parts: dt.timedelta(*parts)),
    "pendulum.Date": Codec(dt.date.isoformat, lambda text: import_module("pendulum").Date.fromisoformat(text)),
    "pendulum.DateTime": Codec(_split_clock, lambda parts: _build_pendulum("DateTime", dt.datetime, parts)),
    "pendulum.Time": Codec(_split_clock, lambda parts: _build_pendulum("Time", dt.time, parts)),
    "pendulum.Duration": Codec(_split_duration, _build_duration),
    "numpy.generic": Codec(_split_numpy, _build_numpy),
    "numpy.ndarray": Codec(_split_array, _build_array),
    "pandas.NAType": Codec(lambda _: None, lambda _: _pandas().NA),
    "pandas.NaTType": Codec(lambda _: None, lambda _: _pandas().NaT),
    "pandas.Timestamp": Codec(lambda v: [str(v.asm8), zones.describe(v.tzinfo)], _build_timestamp),
    "pandas.Timedelta": Codec(lambda v: _split_numpy(v.asm8), lambda parts: _pandas().Timedelta(_build_numpy(parts))),
    "pandas.Period": Codec(lambda v: [v.ordinal, v.freq], lambda p: _pandas().Period(ordinal=p[0], freq=p[1])),
    "pandas.Interval": Codec(lambda v: [v.left, v.right, v.closed], lambda parts: _pandas().Interval(*parts)),
    "pandas.BaseOffset": Codec(_split_offset, _build_offset),
    "pandas.Index": Codec(_split_column, _build_column),
    "pandas.ExtensionArray": Codec(_split_column, _build_column),
    NEW + "namedtuple": Codec(_split_named_tuple, lambda p: walk.named_tuple(p[0], tuple(p[1].split()))(*p[2:])),
    NEW + "collections.defaultdict": Codec(
        _split_defaultdict, lambda parts: defaultdict(parts[0] and _FACTORIES[parts[0]], _build_pairs(parts[1:]))
    ),
    NEW + "collections.deque": Codec(lambda v: [v.maxlen, *v], lambda parts: deque(parts[1:], parts[0])),
    NEW + "range": Codec(lambda v: [v.start, v.stop, v.step], lambda parts: range(*parts)),
    NEW + "fractions.Fraction": Codec(lambda v: [v.numerator, v.denominator], lambda parts: Fraction(*parts)),
    NEW + "pathlib.PurePosixPath": Codec(str, PurePosixPath),
    REGISTERED: Codec(list, lambda parts: registry.load(registry.Dumped(*parts))),
}
