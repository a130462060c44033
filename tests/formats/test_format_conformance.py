"""What every format must do, held also for one that is not refpass' own."""

import json
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pytest

import refpass
from refpass import formats
from refpass.formats.protocol import Format, WriteStats
from refpass.storage.local import LocalStore
from refpass.transfer import inspecting
from refpass.transfer.reading import StoredValue
from refpass.values import kinds, tables

RECORDS = [{"n": n, "name": f"row {n}"} for n in range(5)]


class Columns(Format):
    """All that a format needs: one JSON list for each column."""

    name = "columns"
    rows_per_part = 2

    def write(self, value, sink, *, exact):
        table = tables.kind_of(value).to_arrow(value)
        sink.write(b"COLUMNS" + json.dumps(table.to_pydict()).encode())
        return WriteStats(table.num_rows, [(field.name, str(field.type)) for field in table.schema])

    def read(self, source, stored_type):
        columns = json.loads(source.whole().removeprefix(b"COLUMNS"))
        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        source.check_rows(len(rows))
        return kinds.named(stored_type).from_records(rows, list(columns))


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    for table in ("_SUFFIXES", "_LOADED"):
        monkeypatch.setattr(formats, table, dict(getattr(formats, table)))
    formats.register(Columns(), ".columns")


@pytest.fixture(params=[*dict.fromkeys(formats.by_suffix().values()), Columns.name])
def name(request):
    return request.param


@pytest.fixture(params=["prefix", "one file"])
def save(request, name, tmp_path):
    uri = tmp_path if request.param == "prefix" else tmp_path / f"a{formats.extension(name)}"
    return lambda value: refpass.save(value, uri, format=name)


@pytest.mark.parametrize("make", [list, pd.DataFrame])
@pytest.mark.parametrize("streamed", [False, True])
def test_a_value_comes_back_whole_selected_and_streamed(make, streamed, save, name):
    ref = save(iter([make(RECORDS[:3]), make(RECORDS[3:])]) if streamed else make(RECORDS))
    assert (ref["format"], ref["row_count"], ref["schema"][0]) == (name, 5, ["n", "int64"])
    assert type(refpass.load(ref)) is type(make(RECORDS))
    assert refpass.load(ref, list[dict]) == list(refpass.load(ref, Iterator[dict])) == RECORDS
    assert refpass.load(ref, list[dict], columns=["name"], filters=[("n", ">", 3)]) == [{"name": "row 4"}]
    stored = StoredValue(ref, ref["path"], LocalStore())
    inspecting.verify(stored)
    assert [row[:2] for row in inspecting.preview(stored, 3).rows] == [[str(n), f"row {n}"] for n in range(3)]


def test_no_rows_keep_their_columns(save):
    assert list(refpass.load(save(pd.DataFrame(RECORDS)[:0]))) == ["n", "name"]


def test_a_changed_byte_is_found(save, tmp_path):
    ref = save(RECORDS)
    file = max((path for path in tmp_path.rglob("*") if path.is_file()), key=lambda path: "manifest" not in path.name)
    file.write_bytes(file.read_bytes()[:-1] + b"?")
    with pytest.raises(refpass.CorruptData):
        refpass.load(ref)


def test_a_wrong_row_count_is_found(save):
    with pytest.raises(refpass.CorruptData, match="rows"):
        refpass.load(save(RECORDS) | {"row_count": 4})


@pytest.mark.parametrize(("value", "parts"), [(lambda: RECORDS, 3), (lambda: iter([RECORDS, RECORDS]), 2)])
def test_parts_and_streams_are_written_in_the_format_that_their_reference_names(value, parts, tmp_path):
    files = list(Path(refpass.save(value(), tmp_path, format="columns")["path"]).iterdir())
    assert [(file.suffix, file.read_bytes()[:7]) for file in files] == [(".columns", b"COLUMNS")] * parts
