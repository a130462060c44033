"""The outermost types of a value as plain ones, since they decide how it is stored."""

from typing import Any

from refpass.values import buffers, everyday, kinds, models, registry, walk
from refpass.values.tagged_json import codecs


def convert(value: Any) -> Any:
    """The value and, if it is a list, its items. A list of a driver's rows thus counts as records."""
    if type(value) is dict:
        return value
    if _needs_converting(type(value)) or not codecs.has_codec(value):
        value = _as_plain(value)
    if type(value) is list and (odd := set(filter(_needs_converting, set(map(type, value))))):
        return [_as_plain(item) if type(item) in odd else item for item in value]
    return value


def _needs_converting(cls: Any) -> bool:
    if cls in walk.JSON_TYPES or codecs.tag_of(cls) or kinds.table_name(cls) or models.is_model(cls):
        return False
    return not (buffers.is_file_class(cls) or registry.find(cls))


def _as_plain(value: Any) -> Any:
    plain = everyday.as_plain(value)
    return value if plain is everyday.NOT_PLAIN else plain
