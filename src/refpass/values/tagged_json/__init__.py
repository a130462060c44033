"""The one encoding for what JSON lacks, shared by JSON files, object cells and labels.

A date becomes `{"$refpass": "datetime.date", "value": "2026-01-31"}`. Plain JSON data stays as it is.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from math import isfinite
from typing import Any

import msgspec

from refpass.errors import CorruptData, LossyValue, RefpassError, brief
from refpass.values import buffers, models, plain, registry, walk
from refpass.values.tagged_json import codecs, columnwise
from refpass.values.tagged_json.codecs import TAG as TAG
from refpass.values.type_names import type_name

# Python refuses to read an integer of more than 4,300 digits.
_HUGE = 10**4000
_ROWS_AT_ONCE = 1000


class Encoder:
    """Turns values into JSON data. Afterwards, `has_tags` says whether a reader must decode it."""

    def __init__(self, *, convert_models: bool = True, convert_to_plain: bool = True) -> None:
        self.has_tags = False
        self._convert_models, self._convert_to_plain = convert_models, convert_models and convert_to_plain
        self._conversions = 0
        self._walker = walk.Walker()
        self._model: object = None  # the innermost model that is being encoded

    def encode(self, value: Any) -> Any:
        cls: type = type(value)
        if _is_plain_scalar(value, cls):
            return value
        if cls is list or (cls is dict and _has_plain_keys(value)):
            return self._walker.rebuild(value, self.encode)
        tag = codecs.tag_of(cls)
        # A registration wins over the general rules, but not over the tags that are for one class.
        may_be_registered = not tag or walk.is_named_tuple(cls)
        if may_be_registered and (registration := registry.find(cls)):
            self.has_tags = True
            return {TAG: codecs.NEW + "registered", "value": self._encode_dumped(value, registration)}
        if tag and codecs.has_codec(value):
            self.has_tags = True
            parts = codecs.CODECS[tag].split(value)
            if type(parts) is list:
                return {TAG: tag, "value": self._walker.visit(value, enumerate(parts), self.encode)}
            return {TAG: tag, "value": self.encode(parts)}
        self._conversions += 1
        if self._convert_models and models.is_model(cls):
            return self._encode_model(value)
        if self._convert_to_plain and (converted := plain.as_plain(value)) is not value:
            return self._walker.visit(value, [(cls.__name__, converted)], self.encode)[0]
        if self._model is not None:
            return self.encode(models.simplify(value, self._model))
        raise LossyValue(f"a {type_name(cls)} cannot be stored exactly. {_remedy(value)}")

    def _encode_dumped(self, value: object, registration: registry.Registration) -> list[Any]:
        outer, self._model = self._model, None
        encoded = self._walker.visit(value, enumerate(registry.dump(value, registration)), self.encode)
        self._model = outer
        return encoded

    def _encode_model(self, model: object) -> dict[str, Any]:
        fields, conversions_before = models.fields(model), self._conversions
        outer, self._model = self._model, model
        record = dict(zip(fields, self._walker.visit(model, fields.items(), self.encode), strict=True))
        self._model = outer
        if models.needs_round_trip(model, has_converted_fields=self._conversions > conversions_before):
            models.check_round_trip(model, decode(record))
        return record


def _is_plain_scalar(value: Any, cls: type) -> bool:
    if cls is str:
        return _is_text(value)
    if cls is int:
        return bool(-_HUGE < value < _HUGE)
    if cls is float:
        return isfinite(value)
    return cls is bool or value is None


def _has_plain_keys(value: dict[Any, Any]) -> bool:
    return TAG not in value and all(type(key) is str and _is_text(key) for key in value)


def _is_text(value: str) -> bool:
    """False for a string with surrogates, which UTF-8 cannot hold."""
    return value.isascii() or value.encode(errors="ignore").decode() == value


def _remedy(value: object) -> str:
    if plain.as_plain(value) is not value:
        return "In a table's cells and labels, convert it to its plain type or value yourself."
    if buffers.is_path(value) or hasattr(value, "shape"):
        return "Convert it to text or a list here, or return it in a dict, a list or a tuple."
    remedy = "Teach refpass its class with refpass.register, or convert it to a dict, a list, text or bytes"
    try:
        plain.to_json(value)
    except LossyValue:
        return f"{remedy}."
    return f"{remedy}. To store it as plain JSON, pass exact=False."


def serialize(value: Any, dump: Callable[[Any], bytes], *, convert_models: bool = True) -> tuple[bytes, bool]:
    """Give `dump` the value as JSON data. Returns its bytes, and whether they hold tags."""
    first_item = value[:1] if type(value) is list else None  # it often spares a walk over all of them
    if walk.is_plain_json(first_item) and walk.is_plain_json(value):
        try:
            return dump(value), False
        except ValueError:  # surrogates and huge integers are cheaper to meet than to look for
            pass
    return _serialize_tagged(value, dump, convert_models=convert_models)


def _serialize_tagged(value: Any, dump: Callable[[Any], bytes], *, convert_models: bool = True) -> tuple[bytes, bool]:
    with suppress(LossyValue, ValueError):  # the general path says where in the value the fault is
        if convert_models and (rows := columnwise.encode(value, Encoder().encode)) is not None:
            data = dump(rows)
            return data, f'"{TAG}":'.encode() in data
    encoder = Encoder(convert_models=convert_models)
    return dump(encoder.encode(value)), encoder.has_tags


def serialize_in_pieces(value: Any) -> Iterator[tuple[bytes, bool]]:
    """One JSON document. A long list of typed rows is faster in pieces that stay in the processor's cache."""
    if type(value) is not list or len(value) <= _ROWS_AT_ONCE or walk.is_plain_json(value[:_ROWS_AT_ONCE]):
        yield serialize(value, msgspec.json.encode)
        return
    for start in range(0, len(value), _ROWS_AT_ONCE):
        try:
            data, has_tags = _serialize_tagged(value[start : start + _ROWS_AT_ONCE], msgspec.json.encode)
        except LossyValue:
            Encoder().encode(value)  # its error has the position in the whole list
            raise
        yield (b"," if start else b"[") + data[1:-1], has_tags
    yield b"]", False


def parse_records(text: bytes | bytearray | memoryview, *, is_lines: bool) -> list[Any] | None:
    """A fast way to parse and decode a long list of like records. None for any other JSON."""
    return columnwise.parse(bytes(text), decode, is_lines=is_lines)


def decode(data: Any) -> Any:
    """The value that JSON data stands for. Tags come from a closed list, so data chooses no code to run."""
    try:
        return _decode(data)
    except (RefpassError, MemoryError):
        raise
    except ImportError as error:
        raise LossyValue(f"the value needs {error.name} on this machine: pip install {error.name}") from None
    except Exception as error:  # each codec fails in its own way
        raise CorruptData(
            f"a tagged value cannot be read ({brief(error)}). If a newer release wrote it, upgrade refpass."
        ) from None


def _decode(data: Any) -> Any:
    """Parsed JSON has no cycles, and the parser limits its depth, so this needs no Walker."""
    if type(data) is list:
        return [_decode(item) if type(item) in (list, dict) else item for item in data]
    if type(data) is not dict:
        return data
    if TAG in data:
        return codecs.CODECS[data[TAG]].build(_decode(data["value"]))
    return {key: _decode(item) if type(item) in (list, dict) else item for key, item in data.items()}


def version_of(text: bytes) -> int:
    """The oldest format version that has every tag in this JSON."""
    return 2 if f'"{TAG}":"{codecs.NEW}'.encode() in text else 1


def dumps(value: Any, *, convert_models: bool = True, convert_to_plain: bool = True) -> bytes:
    return msgspec.json.encode(Encoder(convert_models=convert_models, convert_to_plain=convert_to_plain).encode(value))


def loads(text: bytes | str) -> Any:
    try:
        return decode(msgspec.json.decode(text))
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise CorruptData(f"stored JSON cannot be read ({brief(error)}). Write the value again.") from None
