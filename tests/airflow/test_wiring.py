"""Wherever Airflow itself looks into a result, it finds data."""

import sys
from collections.abc import Iterator
from typing import Annotated

import pandas as pd
import pytest

import refpass
from tests.rig import airflow
from tests.rig.airflow import PythonOperator, task, task_group

pytestmark = pytest.mark.usefixtures("base")
FRAME = pd.DataFrame({"n": [1, 2, 3]})
ARGUMENTS = [{"name": "small", "ids": [0]}, {"name": "large", "ids": list(range(1000))}]


def describe(name=None, ids=()):
    return f"{name} {len(ids)}"


def producer(task_id, value, **options):
    return refpass.task(task_id=task_id, **options)(lambda: value)()


def test_results_that_become_arguments_keep_their_names():
    classic = {"python_callable": refpass.inputs(describe)}
    with airflow.dag() as dag:
        each = refpass.task(task_id="each")(lambda n: ARGUMENTS[n]).expand(n=[0, 1])
        refpass.task(task_id="of_mapped")(describe).expand_kwargs(each)
        PythonOperator.partial(task_id="mapped", **classic).expand(op_kwargs=producer("many", ARGUMENTS))
        PythonOperator(task_id="named", op_kwargs=producer("one", ARGUMENTS[1]), **classic)
        PythonOperator(task_id="placed", op_args=producer("two", ["large", list(range(1000))]), **classic)
    done = airflow.run(dag).assert_green()
    assert {done.xcom(name) for name in ("of_mapped[1]", "mapped[1]", "named", "placed")} == {"large 1000"}
    assert max(len(str(value)) for value in done.xcoms().values()) < 2048


def test_a_mapped_argument_may_have_the_name_of_a_context_key():
    with airflow.dag() as dag:
        count = refpass.task(task_id="count")(lambda params=None: len(params["ids"]))
        count.expand_kwargs(producer("make", [{"params": ARGUMENTS[1]}]))
    assert airflow.run(dag).assert_green().xcom("count[0]") == 1000


def test_map_gets_data_or_asks_for_the_reference():
    def rows_of(ref: refpass.Ref):
        return ref["row_count"]

    with airflow.dag() as dag:
        echo = refpass.task(lambda n: n)
        each = refpass.task(task_id="each")(lambda n: [{"n": 1}] * n).expand(n=[500])
        echo.override(task_id="of_mapped").expand(n=each.map(lambda rows: len(rows)))
        echo.override(task_id="of_refs").expand(n=producer("asked", FRAME, chunk_rows=3).map(rows_of))
        echo.override(task_id="of_chunks").expand(n=producer("chunks", FRAME, chunk_rows=3).map(lambda rows: len(rows)))
    done = airflow.run(dag)
    assert [done.xcom(name) for name in ("of_mapped[0]", "of_refs[0]", "of_chunks[0]")] == [500, 3, 3]


def test_the_map_limit_is_only_for_what_is_mapped():
    with airflow.dag() as dag:
        numbers = producer("numbers", list(range(2000)))
        refpass.task(task_id="count")(lambda both: len(both))(numbers.concat(numbers))
    assert airflow.run(dag).assert_green().xcom("count") == 4000


def test_a_plain_task_in_a_mapped_group_may_take_the_small_argument():
    @task_group
    def group(name, frame):
        task(task_id="plain")(lambda name: name)(name)
        refpass.task(task_id="count")(lambda frame: len(frame))(frame)

    with airflow.dag() as dag:
        group.expand_kwargs(producer("make", [{"name": "a", "frame": FRAME}]))
    done = airflow.run(dag).assert_green()
    assert (done.xcom("group.plain[0]"), done.xcom("group.count[0]")) == ("a", 3)


def test_the_chunks_of_a_mapped_task_stream_in():
    def total(records: Iterator[dict]):
        return sum(record["n"] for record in records)

    with airflow.dag() as dag:
        refpass.task(total)(refpass.task(task_id="make", chunk_rows=2)(lambda n: FRAME[:n]).expand(n=[3, 1]))
    assert airflow.run(dag).assert_green().xcom("total") == 7


def test_a_bound_method_is_served():
    class Job:
        @refpass.output
        def extract(self):
            return FRAME

        @refpass.inputs
        def load(self, ti):
            return len(ti.xcom_pull(task_ids="extract"))

    with airflow.dag() as dag:
        extract, load = (PythonOperator(task_id=n, python_callable=getattr(Job(), n)) for n in ("extract", "load"))
        extract >> load
    done = airflow.run(dag).assert_green()
    assert refpass.is_ref(done.xcom("extract")) and done.xcom("load") == 3


def test_an_operators_execute_is_refused():
    with pytest.raises(refpass.ConfigError, match=r"refpass\.inputs\(YourOperator\)"):

        class Mine(airflow.BaseOperator):
            @refpass.inputs
            def execute(self, context): ...


def test_a_classic_subprocess_operator_gets_data():
    external = airflow.ExternalPythonOperator
    options = {"python": sys.executable, "expect_airflow": False}
    with airflow.dag() as dag:
        large = {"ids": producer("served", ARGUMENTS[1]["ids"])}
        refpass.inputs(external)(task_id="right", python_callable=describe, op_kwargs=large, **options)
        large = {"ids": producer("records", ARGUMENTS)}
        external(task_id="plain", python_callable=describe, op_kwargs=large, **options)
    done = airflow.run(dag)
    assert (done.xcom("right"), done.xcom("plain")) == ("None 1000", "None 2")


def test_multiple_outputs_that_is_asked_for_pushes_every_key():
    def tables() -> dict:
        return {f"table{n}": "x" * 30 for n in range(101)}

    with airflow.dag() as dag:
        refpass.task(multiple_outputs=True)(tables)()
    assert airflow.run(dag).assert_green().xcom("tables", "table100") == "x" * 30


def test_a_none_among_tables_fails_unless_it_is_optional():
    def strict(frames: list[pd.DataFrame]): ...

    def lenient(frames: list[pd.DataFrame | None]):
        return len(frames)

    with airflow.dag() as dag:
        both = [producer("frame", FRAME), refpass.task(task_id="nothing")(lambda: None)()]
        refpass.task(strict)(both), refpass.task(lenient)(both)
    done = airflow.run(dag)
    assert done.xcom("lenient") == 2 and done.error("strict").startswith("EmptyData")


def test_a_reference_that_is_passed_on_is_checked_and_kept(tmp_path):
    def publish(ref: refpass.Ref):
        return ref

    with airflow.dag() as refused:
        refpass.task(check=lambda frame: frame.n.max() < 3)(publish)(producer("frame", FRAME))
    assert airflow.run(refused).error("publish").startswith("CheckFailed")
    with airflow.dag() as dag:
        refpass.task(f"{tmp_path}/out/")(publish)(producer("frame", FRAME))
        refpass.cleanup()
    assert refpass.load(airflow.run(dag).assert_green().xcom("publish")).equals(FRAME)


@pytest.mark.parametrize("note", ["day {{ ds }}", "a\r\nb\n"])
def test_text_beside_a_table_is_not_rendered(note):
    with airflow.dag() as dag:
        is_same = refpass.task(task_id="is_same")(lambda given: given["note"] == note)
        is_same.expand_kwargs(producer("make", [{"given": {"table": FRAME, "note": note}}]))
    assert airflow.run(dag).assert_green().xcom("is_same[0]") is True


@pytest.mark.parametrize("size", [2, 1000])
def test_a_list_of_results_is_joined_at_any_size(size):
    def count(ids: list[int]):
        return len(ids)

    with airflow.dag() as dag:
        refpass.task(count)([producer("few", [1, 2]), producer("more", list(range(size)))])
    assert airflow.run(dag).assert_green().xcom("count") == 2 + size


@pytest.mark.parametrize("size", [1, 3000])
def test_read_selects_from_a_fan_in_of_dicts_of_any_size(size):
    def ids(rows: Annotated[pd.DataFrame, refpass.Read(columns=["id"])]):
        return rows.to_dict("list")

    with airflow.dag() as dag:
        refpass.task(ids)(refpass.task(task_id="row")(lambda n: {"id": n, "text": "x" * n}).expand(n=[0, size]))
    assert airflow.run(dag).assert_green().xcom("ids") == {"id": [0, size]}
