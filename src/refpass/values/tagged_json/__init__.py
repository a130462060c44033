"""The one encoding for what JSON lacks, shared by JSON files, object cells and labels.

A date becomes `{"$refpass": "datetime.date", "value": "2026-01-31"}`. Plain JSON data stays as it is.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from enum import Enum
from math import isfinite
from typing import Any

import msgspec

from refpass.errors import CorruptData, LossyValue, RefpassError, brief
from refpass.values import buffers, classes, models, plain, registry, walk
from refpass.values.tagged_json import codecs, columnwise, own_classes
from refpass.values.tagged_json.codecs import TAG as TAG
from refpass.values.type_names import type_name

# Python refuses to read an integer of more than 4,300 digits.
_HUGE = 10**4000
_ROWS_AT_ONCE = 1000
_MAX_ROW_CLASS = 500  # the longest `model` that a reference may have


class Encoder:
    """Turns values into JSON data. Only in a Pydantic model can they be of the types that Pydantic reads from text."""

    def __init__(self, *, in_pydantic: bool = False) -> None:
        self._walker = walk.Walker()
        self._is_in_pydantic = in_pydantic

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
            dumped = self._members(value, enumerate(registry.dump(value, registration)), is_pydantic=False)
            return {TAG: codecs.REGISTERED, "value": dumped}
        if isinstance(value, Enum):
            return {TAG: own_classes.enum_tag(value), "value": self._converted(value, value.value)}
        if tag and codecs.has_codec(value):
            return self._tagged(value, tag)
        if cls is models.Opened:
            return self._record(value, value, is_pydantic=value.is_pydantic)
        if models.is_model(cls):
            record = self._record(value, models.as_record(value), is_pydantic=models.is_pydantic(cls))
            return record | {TAG: own_classes.model_tag(models.name_of(value))}
        if self._is_in_pydantic and (tagged := own_classes.of_pydantic_type(value)):
            return tagged
        if (converted := plain.as_plain(value)) is not value:
            return self._converted(value, converted)
        raise LossyValue(f"a {type_name(cls)} cannot be stored exactly. {_remedy(value)}")

    def _tagged(self, value: Any, tag: str) -> dict[str, Any]:
        parts = codecs.CODECS[tag].split(value)
        if walk.is_named_tuple(type(value)) and not walk.is_stand_in(type(value)):
            tag, parts = own_classes.named_tuple_tag(type(value)), list(value)
        is_list = type(parts) is list
        return {TAG: tag, "value": self._members(value, enumerate(parts)) if is_list else self.encode(parts)}

    def _converted(self, value: object, converted: Any) -> Any:
        return self._members(value, [(type(value).__name__, converted)])[0]

    def _record(self, model: object, record: dict[str, Any], *, is_pydantic: bool) -> dict[str, Any]:
        if not _has_plain_keys(record):
            raise LossyValue(
                f"a model cannot have a field that is named {TAG!r}, or whose name is not text. Rename it."
            )
        encoded = self._members(model, record.items(), is_pydantic=is_pydantic or self._is_in_pydantic)
        return dict(zip(record, encoded, strict=True))

    def _members(self, owner: object, members: Iterable[Any], *, is_pydantic: bool | None = None) -> list[Any]:
        outer = self._is_in_pydantic
        self._is_in_pydantic = outer if is_pydantic is None else is_pydantic
        try:
            return self._walker.visit(owner, members, self.encode)
        finally:
            self._is_in_pydantic = outer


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
    if hasattr(value, "get_secret_value"):
        return "It is a secret, so leave it out, and have the consumer read it from a connection or a variable."
    if hasattr(getattr(value, "figure", value), "savefig"):
        return (
            "Return the picture: call figure.savefig(path), and return that Path. "
            'The manual\'s page "Models and your own types" has a recipe.'
        )
    if buffers.is_path(value) or hasattr(value, "shape"):
        return "A cell or a streamed record cannot hold it. Convert it to text or a list, or return a list or a dict."
    remedy = "Teach refpass its class with refpass.register, or convert it to a dict, a list, text or bytes"
    try:
        plain.to_json(value)
    except LossyValue:
        return f"{remedy}."
    return f"{remedy}. To store it as plain JSON, pass exact=False."


def row_class_of(value: Any) -> str:
    """The name of the model that the value is, or begins with. Records of that class need no tag in their file."""
    first = value[0] if type(value) is list and value else value
    is_bare = models.is_model(type(first)) and not isinstance(first, Enum) and not registry.find(type(first))
    name = models.name_of(first) if is_bare else ""
    return name if len(name) <= _MAX_ROW_CLASS else ""


def serialize(value: Any, dump: Callable[[Any], bytes], row_class: str = "") -> tuple[bytes, bool]:
    """Give `dump` the value as JSON data. Returns its bytes, and whether they hold tags."""
    first_item = value[:1] if type(value) is list else None  # it often spares a walk over all of them
    if not row_class and walk.is_plain_json(first_item) and walk.is_plain_json(value):
        try:
            return dump(value), False
        except ValueError:  # surrogates and huge integers are cheaper to meet than to look for
            pass
    return _serialize_tagged(value, dump, row_class)


def _serialize_tagged(value: Any, dump: Callable[[Any], bytes], row_class: str) -> tuple[bytes, bool]:
    data = None
    with suppress(LossyValue, ValueError):  # the general path says where in the value the fault is
        if (rows := columnwise.encode(value, Encoder, row_class)) is not None:
            data = dump(rows)
    if data is None:
        encoded = Encoder().encode(value)
        for record in _records(encoded) if row_class else ():
            if TAG not in record:
                record[TAG] = own_classes.model_tag("")
            elif record[TAG] == own_classes.model_tag(row_class) and models.STATE not in record:
                del record[TAG]
        data = dump(encoded)
    return data, f'"{TAG}":'.encode() in data


def _records(data: Any) -> list[dict[str, Any]]:
    """Those that the row class of a file applies to."""
    return [each for each in (data if type(data) is list else [data]) if type(each) is dict]


def serialize_in_pieces(value: Any, row_class: str) -> Iterator[tuple[bytes, bool]]:
    """One JSON document. A long list of typed rows is faster in pieces that stay in the processor's cache."""
    if type(value) is not list or len(value) <= _ROWS_AT_ONCE or walk.is_plain_json(value[:_ROWS_AT_ONCE]):
        yield serialize(value, msgspec.json.encode, row_class)
        return
    for start in range(0, len(value), _ROWS_AT_ONCE):
        try:
            data, has_tags = _serialize_tagged(value[start : start + _ROWS_AT_ONCE], msgspec.json.encode, row_class)
        except LossyValue:
            Encoder().encode(value)  # its error has the position in the whole list
            raise
        yield (b"," if start else b"[") + data[1:-1], has_tags
    yield b"]", False


def parse(text: bytes | bytearray | memoryview, *, has_tags: bool, row_class: str, is_lines: bool) -> Any:
    """The value in a file. `row_class` is that of its records that have no tag."""
    with classes.wanting():
        first = columnwise.first_record(text, is_lines=is_lines) if has_tags or row_class else None
        cls = models.class_to_restore(row_class, first and first.keys() - {TAG})
        if has_tags:
            with classes.wanting(classes.Mode.EXACT if cls else None):
                rows = columnwise.parse(bytes(text), first, decode, is_lines=is_lines)
            if rows is not None:
                return models.restore_all(cls, rows, row_class) if cls and type(rows[0]) is dict else rows

        parsed = msgspec.json.Decoder().decode_lines(text) if is_lines else msgspec.json.decode(text)
        if cls and not has_tags and type(parsed) is list and set(map(type, parsed)) == {dict}:
            return models.restore_all(cls, parsed, row_class)
        for record in _records(parsed) if cls else ():
            record.setdefault(TAG, own_classes.model_tag(row_class))
        return decode(parsed) if has_tags or cls else parsed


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
        tag = data[TAG]
        if tag not in codecs.CODECS:
            return own_classes.build(data, _decode)
        if tag != codecs.REGISTERED:  # whose `load` gets just what `dump` returned
            parts = _decode(data["value"])
            with suppress(TypeError):  # a model that is a key or in a set cannot become a dict
                return codecs.CODECS[tag].build(parts)
        with classes.exactly():
            parts = _decode(data["value"])
        return codecs.CODECS[tag].build(parts)
    return {key: _decode(item) if type(item) in (list, dict) else item for key, item in data.items()}


def version_of(text: bytes) -> int:
    """The oldest format version that has every tag in this JSON."""
    new_tags = {3: own_classes.NEW, 2: codecs.NEW}
    return next((version for version, start in new_tags.items() if f'"{TAG}":"{start}'.encode() in text), 1)


def dumps(value: Any, *, in_pydantic: bool = False) -> bytes:
    return msgspec.json.encode(Encoder(in_pydantic=in_pydantic).encode(value))


def loads(text: bytes | str) -> Any:
    try:
        return decode(msgspec.json.decode(text))
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise CorruptData(f"stored JSON cannot be read ({brief(error)}). Write the value again.") from None
