import datetime as dt
import json
from collections.abc import Iterator

import pandas as pd
import pytest

import refpass
from refpass.handoff import results
from refpass.storage.local import LocalStore
from tests.rig import airflow
from tests.rig.airflow import AirflowSkipException, task, task_group
from tests.rig.same import assert_same

pytestmark = pytest.mark.usefixtures("base")


def frame(rows=5):
    return pd.DataFrame({"id": range(rows), "{{ x }}": "a"})


def collector(seen, name="take", decorator=refpass.task):
    """Keeps each instance's argument under its map index."""

    def take(item, ti=None):
        seen[ti.map_index] = item

    return decorator(task_id=name)(take)


@pytest.mark.parametrize("streamed", [False, True])
def test_chunks_fan_out_and_join_again(streamed):
    seen = []
    with airflow.dag() as dag:

        @refpass.task(chunk_rows=2)
        def split():
            return iter([frame()[:3], frame()[3:]]) if streamed else frame()

        @refpass.task
        def each(df: pd.DataFrame):
            return df

        @refpass.task
        def join(
            whole: pd.DataFrame, pieces, records: list[dict], one_by_one: Iterator[pd.DataFrame], unmapped: pd.DataFrame
        ):
            seen.extend([whole, pieces, records, list(one_by_one), unmapped])

        chunks = split()
        join(*[each.expand(df=chunks)] * 4, chunks)
    run = airflow.run(dag).assert_green()
    pieces = [frame()[:2], frame()[2:4], frame()[4:]]
    assert_same(seen, [frame(), pieces, frame().to_dict("records"), pieces, frame()])
    assert all(len(json.dumps(ref | {"path": ""})) <= 300 for ref in run.xcom("split"))


def test_zero_rows_give_one_empty_chunk():
    seen = {}
    with airflow.dag() as dag:
        collector(seen).expand(item=refpass.task(chunk_rows=2)(frame)(0))
    airflow.run(dag).assert_green()
    assert_same(seen, {0: frame(0)})


def test_a_mapped_list_stays_a_list_with_its_large_elements_stored():
    items, seen, grouped = [{"a": 1}, {"text": "x" * 5000}, dt.date(2026, 1, 31), frame(), (1, 2)], {}, {}
    with airflow.dag() as dag:
        made = refpass.task(task_id="make")(lambda: items)()
        collector(seen).expand(item=made)
        task_group(group_id="group")(lambda item: collector(grouped)(item)).expand(item=made)
    run = airflow.run(dag).assert_green()
    assert ["path" in item for item in run.xcom("make")] == [False, True, False, True, False]
    assert_same([[found[n] for n in range(5)] for found in (seen, grouped)], [items, items])


@pytest.mark.parametrize("decorator", [task, refpass.task], ids=["plain", "decorated"])
def test_expand_kwargs_renders_nothing_in_the_data(decorator):
    seen, items = {}, [frame(), "{{ x }}", "a line\n"]
    with airflow.dag() as dag:
        collector(seen, decorator=decorator).expand_kwargs(
            refpass.task(task_id="make")(lambda: [{"item": each} for each in items])()
        )
    airflow.run(dag).assert_green()
    assert_same([seen[n] for n in range(3)], items)


@pytest.mark.parametrize("is_enabled", [False, True])
@pytest.mark.parametrize("size", [2000, 30_000])
def test_each_plain_instance_fetches_little_more_than_its_item(size, is_enabled, monkeypatch):
    fetched, read, items = [], LocalStore.read, [letter * size for letter in "abc"]
    monkeypatch.setattr(results, "_LIST_PIECE_BYTES", 1000)  # so that three instances show it
    monkeypatch.setattr(LocalStore, "read", lambda *given: fetched.append(len(data := read(*given))) or data)
    seen = {}
    with airflow.dag() as dag:
        made = (task if is_enabled else refpass.task)(task_id="make")(lambda: items)()
        collector(seen, decorator=task).expand(item=made)
        if is_enabled:
            refpass.enable()
    run = airflow.run(dag).assert_green()
    assert [seen[n] for n in range(3)] == items
    assert sum(fetched) < 4 * size and len(str(run.rows()["make", "return_value"])) < 2000


def test_a_large_dict_is_mapped_over_by_its_items():
    seen, items = {}, {key: key * 1500 for key in "ab"}
    with airflow.dag() as dag:
        collector(seen, decorator=task).expand(item=refpass.task(task_id="make")(lambda: items)())
    assert refpass.is_ref(airflow.run(dag).assert_green().xcom("make"))
    assert dict(seen.values()) == items


def test_map_and_zip_see_the_records():
    mapped, zipped, unmapped = {}, {}, {}
    with airflow.dag() as dag:
        made = refpass.task(task_id="make")(lambda: [{"n": 1, "text": "x" * 3000}, {"n": 2}])()
        collector(mapped, "mapped").expand(item=made.map(lambda record: record["n"]))
        collector(unmapped, "unmapped")(made.map(lambda record: record["n"]))
        collector(zipped, "zipped").expand(item=made.zip(refpass.task(chunk_rows=3)(frame)()))
    airflow.run(dag).assert_green()
    assert (mapped, unmapped) == ({0: 1, 1: 2}, {-1: [1, 2]})
    assert_same(zipped[1], ({"n": 2}, frame()[3:]))


def test_mapping_over_a_single_reference_points_to_chunk_rows():
    with airflow.dag() as dag:
        collector({}).expand(item=refpass.task(frame)())
    assert "a single pandas.DataFrame. Set chunk_rows=N" in airflow.run(dag).error("frame")


def test_mapping_over_a_reference_from_a_plain_task_fails(tmp_path):
    ref = refpass.save(frame(), tmp_path)
    with airflow.dag() as dag:
        collector({}).expand(item=task(task_id="plain")(lambda: ref)())
    assert "chunk_rows" in airflow.run(dag).error("take[0]")


def test_passing_the_map_limit_says_which_chunk_rows_would_fit(base):
    with airflow.dag() as dag:
        collector({}).expand(item=refpass.task(chunk_rows=2)(frame)(5000))
    assert "Set chunk_rows=5 or more" in airflow.run(dag).error("frame")
    assert not base.exists()


@pytest.mark.parametrize(("numbers", "expected"), [([4, 5, 6, 3], [[4], [6]]), ([5, 7], [])])
def test_instances_that_were_skipped_or_returned_none_are_left_out(numbers, expected):
    seen = []
    with airflow.dag() as dag:

        @refpass.task
        def even(n):
            if n == 3:
                raise AirflowSkipException
            return None if n % 2 else [n]

        @refpass.task(trigger_rule="none_failed")
        def take(results, joined: pd.Series):
            seen.extend([results, joined.tolist()])

        take(*[even.expand(n=numbers)] * 2)
    airflow.run(dag).assert_green()
    assert_same(seen, [expected, [n for (n,) in expected]])


@pytest.mark.parametrize(("numbers", "instances"), [([1], 1), ([1, 0, 2], 2), ([0], 0)])
def test_fan_in_from_a_mapped_group_is_a_list_of_any_length(numbers, instances):
    seen = []
    with airflow.dag() as dag:

        @refpass.task
        def records(n):
            if not n:
                raise AirflowSkipException
            return [{"n": 1}, {"n": 2}]

        @refpass.task(trigger_rule="all_done")
        def take(results, frames: list[pd.DataFrame], nested):
            seen.extend([results, frames, nested])

        inner = []
        task_group(group_id="group")(lambda n: inner.append(records(n))).expand(n=numbers)
        take(inner[0], inner[0], {"all": inner[0]})
    airflow.run(dag).assert_green()
    results = [[{"n": 1}, {"n": 2}]] * instances
    assert_same(seen, [results, [pd.DataFrame({"n": [1, 2]})] * instances, {"all": results}])


def test_mapping_over_a_mapped_tasks_results_gives_each_instance_one():
    seen = {}
    with airflow.dag() as dag:
        collector(seen).expand(item=refpass.task(frame).expand(rows=[1, 2]))
    airflow.run(dag).assert_green()
    assert_same([seen[0], seen[1]], [frame(1), frame(2)])


@pytest.mark.skipif(airflow.VERSION < (3, 0), reason="on 2.x a task reads the database itself")
def test_fan_in_makes_the_same_xcom_calls_for_any_number_of_instances(monkeypatch):
    from airflow.sdk.api.client import Client

    calls, send = [], Client.send
    monkeypatch.setattr(
        Client, "send", lambda self, request, **more: calls.append(request) or send(self, request, **more)
    )
    counts = []
    for instances in (2, 6):
        with airflow.dag() as dag:
            collector({})(refpass.task(frame).expand(rows=[1] * instances))
        calls.clear()
        airflow.run(dag).assert_green()
        counts.append(sum(call.method != "POST" and "/xcoms/" in call.url.path for call in calls))
    assert counts == [1, 1]
