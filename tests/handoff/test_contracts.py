"""What a result and an argument must be. tests/airflow has the same rules in whole DAG runs."""

import logging
from collections.abc import Iterator
from typing import Annotated

import pandas as pd
import pytest

import refpass
from refpass.handoff import results
from refpass.handoff.contracts import Contract
from refpass.handoff.options import Output, Write
from refpass.storage.local import LocalStore
from refpass.transfer.destination import Destination

GOOD, BAD = pd.DataFrame({"cents": [1, 2]}), pd.DataFrame({"cents": [1, -2]})


@pytest.fixture
def publish(tmp_path):
    def run(value, **rules):
        destination = Destination(LocalStore(), f"{tmp_path}/result")
        return results.send(value, Write("task 't'", Output(contract=Contract(**rules))), lambda: destination)

    return run


def schema():
    pandera = pytest.importorskip("pandera.pandas")
    return pandera.DataFrameSchema({"cents": pandera.Column(int, pandera.Check.gt(0))})


@pytest.mark.parametrize(
    "check",
    [schema, lambda: lambda frame: frame.cents > 0, lambda: lambda frame: (frame.cents > 0).all()],
    ids=["pandera", "column", "numpy bool"],
)
@pytest.mark.parametrize("streamed", [False, True])
def test_a_result_that_fails_its_check_is_not_published(check, streamed, publish, tmp_path):
    with pytest.raises(refpass.CheckFailed, match="Nothing was passed on"):
        publish(iter([GOOD, BAD]) if streamed else BAD, check=check())
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    assert refpass.load(publish(iter([GOOD]) if streamed else GOOD, check=check())).equals(GOOD)


def test_a_check_that_returns_nothing_passes(publish):
    assert publish(GOOD, check=lambda frame: None)["row_count"] == 2


@pytest.mark.parametrize("make", [lambda: GOOD[:0], list, lambda: iter([])], ids=["frame", "list", "stream"])
def test_zero_rows_warn_at_both_ends_unless_they_are_allowed(make, publish, logged):
    refpass.load(publish(make(), on_empty="allow"))
    assert logged(logging.WARNING) == []
    refpass.load(publish(make()))
    assert [text.partition(".")[0] for text in logged(logging.WARNING)] == [
        "task 't' returned no rows",
        "The value has no rows",
    ]


def test_min_rows_holds_for_each_table_of_a_container(publish):
    with pytest.raises(refpass.EmptyData, match="1 row, and min_rows is 2"):
        publish({"train": GOOD, "test": GOOD[:1]}, min_rows=2)


@pytest.mark.parametrize("container", [pd.DataFrame, list[dict], Iterator[dict]])
def test_a_consumers_min_rows_counts_what_its_filters_leave(container, publish):
    read = refpass.Read(filters=[("cents", ">", 0)], min_rows=2)
    assert len(list(refpass.load(publish(GOOD), Annotated[container, read]))) > 0
    with pytest.raises(refpass.EmptyData, match="1 row, and min_rows is 2"):
        list(refpass.load(publish(BAD), Annotated[container, read]))


def test_a_check_cannot_use_up_a_stream_in_a_dict(publish):
    with pytest.raises(refpass.CheckFailed, match="Return the stream by itself"):
        publish({"rows": iter([GOOD])}, check=lambda result: all(len(each) for each in result["rows"]))


def test_a_check_can_read_what_is_beside_a_stream(publish):
    sent = publish({"rows": iter([GOOD]), "day": "Monday"}, check=lambda result: result["day"] == "Monday")
    assert refpass.load(sent["rows"]).equals(GOOD)


@pytest.fixture
def file(tmp_path):
    def make(name, text=""):
        (path := tmp_path / "files" / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    return make


EMPTY_FILES = {
    "a list": lambda file: [file("a.csv"), file("b.csv")],
    "a dict": lambda file: {"orders": file("a.csv")},
    "a folder with a marker": lambda file: file("out/_SUCCESS").parent,
    "a generator": lambda file: (file(name) for name in "ab"),
}


@pytest.mark.parametrize("name", EMPTY_FILES)
def test_files_without_bytes_are_no_rows(name, publish, file):
    with pytest.raises(refpass.EmptyData, match="no rows"):
        publish(EMPTY_FILES[name](file), min_rows=1)


@pytest.mark.parametrize("name", EMPTY_FILES)
def test_nor_are_they_for_the_consumer(name, publish, file):
    with pytest.raises(refpass.EmptyData, match="no rows"):
        refpass.load(publish(EMPTY_FILES[name](file)), Annotated[object, refpass.Read(min_rows=1)])


def test_an_empty_file_beside_records_is_not_an_empty_result(publish, file):
    assert refpass.load(publish({"errors": file("a.log"), "rows": [{"n": 1}]}, on_empty="fail"))["rows"] == [{"n": 1}]


def test_a_file_that_is_not_flushed_yet_is_not_empty(publish, file):
    with (path := file("a.csv")).open("w") as opened:
        opened.write("id")
        assert refpass.load(publish(path, on_empty="skip"), bytes) == b"id"


def test_a_check_sees_each_file_of_a_generator_before_the_next_takes_its_place(publish, file):
    pages = (file("page.csv", text) for text in ("bad", "good"))
    with pytest.raises(refpass.CheckFailed):
        publish(pages, check=lambda paths: [path.read_text() == "good" for path in paths])


def test_min_rows_counts_the_lines_of_a_file_that_is_streamed_as_records(publish, file):
    ref = publish(file("a.jsonl", '{"n": 1}\n' * 3))
    assert len(list(refpass.load(ref, Annotated[Iterator[dict], refpass.Read(min_rows=3)]))) == 3


def test_min_rows_counts_the_records_in_a_dict_of_lists(publish):
    result = {"orders": [{"id": 1}, {"id": 2}], "refunds": []}
    assert publish(result, min_rows=2) == result
    with pytest.raises(refpass.EmptyData, match="no rows"):
        publish({"orders": [], "refunds": []}, min_rows=1)
