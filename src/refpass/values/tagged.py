"""The one encoding for what JSON lacks, shared by JSON files, object cells and labels.

A date becomes `{"$refpass": "datetime.date", "value": "2026-01-31"}`. Plain JSON data stays as it is.
"""

from collections.abc import Callable
from functools import lru_cache
from math import isfinite
from typing import Any

import msgspec

from refpass.errors import CorruptData, LossyValue, brief
from refpass.values import models, scalars
from refpass.values.survey import MAX_DEPTH, is_plain

TAG = "$refpass"
# Python refuses to read an integer of more than 4,300 digits.
_HUGE = 10**4000
_tag_of = lru_cache(maxsize=256)(scalars.tag_of)


class Encoder:
    """Turns values into JSON data. Afterwards, `tagged` says whether a reader must decode it."""

    def __init__(self, *, convert_models: bool = True) -> None:
        self.tagged = False
        self._convert_models = convert_models
        self._conversions = 0
        self._open: set[int] = set()
        self._trail: list[Any] = []

    def encode(self, value: Any) -> Any:
        try:
            return self._encode(value, 0, None)
        except LossyValue as error:
            where = "".join(f"[{brief(step, 40)}]" for step in self._trail[::-1][:8])
            raise LossyValue(f"at {where}, {error}" if where else str(error)) from None

    def _encode(self, value: Any, depth: int, model: Any) -> Any:
        cls = type(value)
        if (
            (cls is str and _is_text(value))
            or (cls is int and -_HUGE < value < _HUGE)
            or (cls is float and isfinite(value))
            or cls is bool
            or value is None
        ):
            return value
        if cls is list:
            return self._members(value, enumerate(value), depth, model)
        if cls is dict and TAG not in value and all(type(key) is str and _is_text(key) for key in value):
            return dict(zip(value, self._members(value, value.items(), depth, model), strict=True))
        if tag := _tag_of(cls):  # type: ignore[arg-type]
            self.tagged = True
            parts = scalars.CODECS[tag].split(value)
            if type(parts) is list:
                return {TAG: tag, "value": self._members(value, enumerate(parts), depth, model)}
            return {TAG: tag, "value": self._encode(parts, depth, model)}
        self._conversions += 1
        if self._convert_models and models.is_model(cls):
            return self._encode_model(value, depth)
        if model is not None:
            return self._encode(models.simplify(value, model), depth, None)
        raise LossyValue(f"a {scalars.type_name(cls)} cannot be stored exactly. {_remedy(value)}")

    def _members(self, owner: Any, members: Any, depth: int, model: Any) -> list[Any]:
        if id(owner) in self._open:
            raise LossyValue("the value contains itself. Remove the cycle.")
        if depth >= MAX_DEPTH:
            raise LossyValue(f"the value is nested more than {MAX_DEPTH} levels deep. Flatten it.")
        self._open.add(id(owner))
        encoded = []
        for step, member in members:
            try:
                encoded.append(self._encode(member, depth + 1, model))
            except LossyValue:
                self._trail.append(step)
                raise
        self._open.remove(id(owner))
        return encoded

    def _encode_model(self, value: Any, depth: int) -> Any:
        fields, before = models.fields(value), self._conversions
        record = dict(zip(fields, self._members(value, fields.items(), depth, value), strict=True))
        models.prove(value, lambda: decode(record), converted=self._conversions > before)
        return record


def _is_text(value: str) -> bool:
    """False for a string with surrogates, which UTF-8 cannot hold."""
    return value.isascii() or value.encode(errors="ignore").decode() == value


def _remedy(value: Any) -> str:
    if hasattr(value, "_asdict"):
        return "Convert it with ._asdict() or tuple(), or use a dataclass."
    if hasattr(type(value), "__members__"):
        return "Use its .value, or put it in a dataclass."
    return "Convert it to a dict, list, string, number or bytes, or pass exact=False."


def serialize(value: Any, dump: Callable[[Any], bytes], *, convert_models: bool = True) -> tuple[bytes, bool]:
    """Give `dump` the value as JSON data. Returns its bytes, and whether they hold tags."""
    if is_plain(value):
        try:
            return dump(value), False
        except ValueError:  # surrogates and huge integers are cheaper to meet than to look for
            pass
    encoder = Encoder(convert_models=convert_models)
    return dump(encoder.encode(value)), encoder.tagged


def decode(data: Any) -> Any:
    """The value that JSON data stands for. Tags come from a closed list, so data chooses no code to run."""
    try:
        return _decode(data)
    except ImportError as error:
        raise LossyValue(f"the value needs {error.name} on this machine: pip install {error.name}") from None
    except Exception as error:  # each codec fails in its own way
        raise CorruptData(
            f"a tagged value cannot be read ({brief(error)}). If a newer release wrote it, upgrade refpass."
        ) from None


def _decode(data: Any) -> Any:
    if type(data) is list:
        return [_decode(item) if type(item) in (list, dict) else item for item in data]
    if type(data) is not dict:
        return data
    if TAG in data:
        return scalars.CODECS[data[TAG]].build(_decode(data["value"]))
    return {key: _decode(item) if type(item) in (list, dict) else item for key, item in data.items()}


def dumps(value: Any, *, convert_models: bool = True) -> bytes:
    return msgspec.json.encode(Encoder(convert_models=convert_models).encode(value))


def loads(text: bytes | str) -> Any:
    try:
        return decode(msgspec.json.decode(text))
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise CorruptData(f"stored JSON cannot be read ({brief(error)}). Write the value again.") from None
