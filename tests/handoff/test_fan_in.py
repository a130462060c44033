"""The results of several task instances, as one argument."""

import json
from collections import namedtuple
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pytest

import refpass


class Wrapper:
    def __init__(self, table):
        self.table = table

    def __iter__(self):
        return iter(self.table.n)


refpass.register(Wrapper, dump=lambda wrapper: wrapper.table, load=Wrapper)


@pytest.fixture
def gathered(tmp_path):
    return lambda results, hint: refpass.load([refpass.save(each, tmp_path / "store") for each in results], hint)


def test_json_files_with_one_object_each_are_records(gathered, tmp_path):
    records = [{"id": 1, "cents": 250}, {"id": 2, "cents": 5}]
    for number, record in enumerate(records):
        (tmp_path / f"{number}.json").write_text(json.dumps(record))
    assert gathered(sorted(tmp_path.glob("*.json")), list[dict]) == records


def test_objects_that_are_stored_as_tables_stay_objects(gathered):
    found = gathered([Wrapper(pd.DataFrame({"n": [1, 2]}))] * 2, list[Wrapper])
    assert list(map(type, found)) == [Wrapper, Wrapper]


def test_named_tuples_are_the_rows_of_a_table(gathered):
    row = namedtuple("Row", "id cents")
    assert gathered([row(1, 250), row(2, 5)], pd.DataFrame).to_dict("list") == {"id": [1, 2], "cents": [250, 5]}


def test_an_empty_list_among_records_is_a_file_as_they_are(gathered):
    assert [json.loads(path.read_text()) for path in gathered([[{"n": 1}], []], list[Path])] == [[{"n": 1}], []]


def test_an_empty_list_is_no_file(through):
    assert list(through([], Iterator[Path])) == []
