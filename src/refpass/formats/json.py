"""One JSON document. A table is written as its records."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain
from json import JSONDecoder
from typing import Any

import msgspec

from refpass.errors import CorruptData, LossyValue, brief
from refpass.formats import Head, Selection, WriteStats, collector
from refpass.formats.checksums import Sink, Source, beginning
from refpass.values import kinds, loose, models, tagged
from refpass.values.matching import select_records
from refpass.values.scalars import type_name

_SAMPLE = 1000
_TYPE_NAMES = {int: "int64", float: "double", str: "string", bool: "bool", type(None): "null"}


def write(value: Any, sink: Sink, *, exact: bool) -> WriteStats:
    data, stats = serialize(value, msgspec.json.encode, exact=exact)
    sink.write(data)
    return stats


def serialize(value: Any, dump: Callable[[Any], bytes], *, exact: bool) -> tuple[bytes, WriteStats]:
    kind, labels = kinds.kind_of(value), []
    if kind in kinds.TABLES:
        value, labels = kinds.to_json_rows(value), kinds.labels_of(value)
        kinds.restore(value[:100], kind)  # what cannot become this kind of table again must fail now
    if exact:
        data, has_tags = tagged.serialize(value, dump)
    else:
        value, has_tags = loose.loosen(value), False
        try:
            data = dump(value)
        except ValueError as error:
            raise LossyValue(f"the value has no JSON form ({type(error).__name__}). Fix its text first.") from None
    value = models.fields(value) if models.is_model(type(value)) else value
    return data, WriteStats(kinds.count_rows(value), describe(value) or [(label, "null") for label in labels], has_tags)


def describe(value: Any) -> list[tuple[str, str]]:
    """The keys of the first records, each with the type of its first value."""
    found: dict[Any, type] = {}
    for record in value[:_SAMPLE] if type(value) is list else ():
        fields = record if isinstance(record, dict) else models.fields(record) if models.is_model(type(record)) else {}
        for key, cell in fields.items():
            if found.get(key) in (None, type(None)):
                found[key] = type(cell)
    return [(str(key), _TYPE_NAMES.get(cls) or type_name(cls)) for key, cls in found.items()]


def read(source: Source, kind: str, selection: Selection, *, batched: bool) -> Iterator[Any]:
    value = parse(source.whole(), msgspec.json.decode, has_tags=source.entry.get("tagged", False))
    source.check_rows(kinds.count_rows(value))
    yield finish(value, source, kind, selection)


@collector.paused()
def parse(data: Any, load: Callable[[Any], Any], *, has_tags: bool) -> Any:
    try:
        return tagged.decode(load(data)) if has_tags else load(data)
    except (ValueError, RecursionError, msgspec.DecodeError) as error:
        raise CorruptData(
            f"the file is not the JSON that its reference says ({brief(error)}). Write it again."
        ) from None


def finish(value: Any, source: Source, kind: str, selection: Selection) -> Any:
    """Apply the selection, and turn records back into the kind of table that they came from."""
    read = selection.read
    labels = [name for name, _ in source.entry.get("schema", ())]
    if read.narrows:
        records, value = value, select_records(value, read)
        met = list(dict.fromkeys(chain.from_iterable(records)))
        selection.meet(met)
        labels = list(met or labels) if read.columns is None else list(read.columns)
    return kinds.restore(value, kind, labels)


def head(source: Source, rows: int) -> Head:
    data, whole = beginning(source)
    if whole:
        value = parse(data, msgspec.json.decode, has_tags=False)
        return Head(for_people(value[:rows] if type(value) is list else [value], source), verified=True)
    text, position = data.decode(errors="ignore"), 0
    items: list[Any] = []
    with suppress(ValueError, RecursionError):  # where the piece ends
        while text[0] == "[" and len(items) < rows:
            item, position = JSONDecoder().raw_decode(text, position + 1)
            items += [item] if position < len(text) else []
    return Head(for_people(items, source) or [text[:200] + "..."], verified=False)


def for_people(items: list[Any], source: Source) -> list[Any]:
    decoded: list[Any] = tagged.decode(items) if source.entry.get("tagged") else items
    return decoded
