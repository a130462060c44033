"""A template works on the data, and can also read the fields of the reference."""

import datetime as dt
import json
from decimal import Decimal
from pathlib import Path

import pandas as pd
import pytest

import refpass
from tests.rig import airflow
from tests.rig.airflow import BashOperator, task
from tests.rig.same import assert_same

pytestmark = pytest.mark.usefixtures("base")
FRAME = pd.DataFrame({"cents": [5, 6]})
RECORDS = [{"Key": f"k{n}"} for n in range(3)]
NAMES = [f"name {n}" for n in range(500)]


def render(value, text, *, is_enabled=False, is_deleted=False, dag_options=None, **options):
    """The run, and what became of a template in which `it` is a task's result."""
    seen = []

    def delete():
        Path(refpass.pull_reference("make")["path"]).unlink()

    with airflow.dag(**dag_options or {}) as dag:
        before = (task if is_enabled else refpass.task)(task_id="make", **options)(lambda: value)()
        before = before >> task(delete)() if is_deleted else before
        before >> task(task_id="show")(lambda text: seen.append(text))("{% set it = ti.xcom_pull('make') %}" + text)
        if is_enabled:
            refpass.enable()
    return airflow.run(dag), next(iter(seen), None)


@pytest.mark.parametrize(
    ("value", "text", "options", "expected"),
    [
        (RECORDS, "{% for r in it %}{{ r.Key }}{% endfor %}", {}, "k0k1k2"),
        (RECORDS, "{{ it.row_count }} {{ it.get('format') }}", {}, "3 json"),
        (RECORDS, "{{ it | tojson }}", {}, json.dumps(RECORDS)),
        ([], "{{ 'some' if it else 'none' }} {{ it['row_count'] }}", {}, "none 0"),
        (NAMES, "{{ 'name 7' in it }} {{ (it + ['a']) | length }} {{ it[1:2] }}", {}, "True 501 ['name 1']"),
        ({"table": FRAME, "day": Decimal("1.5")}, "{{ it.day }} {{ it.table.row_count }}", {}, "1.5 2"),
        ({7: FRAME}, "{{ it[7].row_count }} {{ it[7].cents.sum() }}", {}, "2 11"),
        (FRAME, "{{ it | sum(attribute='row_count') }}", {"chunk_rows": 1}, "2"),
        (FRAME, "{{ it.to_html() }}", {"is_enabled": True}, FRAME.to_html()),
        (FRAME, "{{ it.size }} {{ it.row_count }}", {"is_enabled": True}, "2 2"),
        (FRAME.assign(type="a"), "{{ it['type'].tolist() }}", {"is_enabled": True}, "['a', 'a']"),
        ({"path": "mine", "more": NAMES}, "{{ it.path }} {{ it.row_count is defined }}", {}, "mine False"),
        ({"path": "mine"}, "{{ it.path }} {{ it.format }}", {"format": "json"}, "mine json"),
        ("7", "{{ it | int + 1 }} {{ it.size }}", {"format": "json"}, "8 3"),
    ],
    ids=lambda each: each if isinstance(each, str) and "{" in each[:1] else "",
)
def test_a_template_has_the_data_and_the_fields(value, text, options, expected):
    run, text = render(value, text, **options)
    assert (run.errors, text) == ({}, expected)


@pytest.mark.parametrize("is_file", [False, True])
def test_a_field_and_tojson_download_nothing(is_file, tmp_path):
    (file := tmp_path / "a.txt").write_text("a")
    text = "{{ it.path if it is defined and it is not none }} {{ it | tojson }}"
    run, text = render(file if is_file else FRAME, text, is_deleted=True)
    path, _, as_json = text.partition(" ")
    assert (path, json.loads(as_json)) == (run.xcom("make")["path"], run.xcom("make"))


def test_tojson_gives_the_reference_of_records_that_have_their_own_uri(tmp_path):
    run, text = render(RECORDS, "{{ {'orders': it} | tojson }}", uri=f"{tmp_path}/a.json")
    assert json.loads(text) == {"orders": run.xcom("make")}


@pytest.mark.parametrize("columns", [1, 500])
def test_a_column_with_the_name_of_a_field_is_an_error(columns):
    run, _ = render(pd.DataFrame([range(columns)]).add_prefix("column ").assign(path="a"), "{{ it.path }}")
    assert "has a column 'path'" in run.error("show")


@pytest.mark.parametrize("text", ["{{ it }}", "{{ [it] }}", "{{ it | string }}"])
@pytest.mark.parametrize("what", ["file", "folder"])
def test_printing_a_file_is_an_error_that_names_the_fix(what, text, tmp_path):
    (file := tmp_path / "made/a.txt").parent.mkdir()
    file.write_text("a")
    run, _ = render(file if what == "file" else file.parent, text)
    assert f"prints a stored {what}" in run.error("show") and "| tojson" in run.error("show")


def test_printing_a_stream_is_an_error():
    run, _ = render(iter(RECORDS), "{{ it | length }} {{ it }}")
    assert "prints a stored stream" in run.error("show")


def test_the_advice_for_a_file_in_an_f_string_works(tmp_path):
    (file := tmp_path / "a.txt").write_text("a\nb\n")
    with airflow.dag() as dag:
        made = refpass.task(task_id="make")(lambda: file)()
        made >> BashOperator(task_id="wrong", bash_command=f"cat {made} | wc -l")
        made >> BashOperator(task_id="right", bash_command=f"cat {made['path']} | wc -l")
    run = airflow.run(dag)
    assert "result['path']" in run.error("wrong") and run.xcom("right").strip() == "2"


def test_native_rendering_gives_the_data_itself():
    value = {"table": FRAME, "rows": RECORDS}
    assert_same(render(value, "{{ it }}", dag_options={"render_template_as_native_obj": True})[1], value)


def test_a_template_file_finds_the_pointer_that_no_one_asked_the_producer_for(tmp_path):
    (tmp_path / "inner.txt").write_text(
        "{{ ti.xcom_pull('make', key='row_count') }} {{ ti.xcom_pull('make', key='path') }}"
    )
    run, text = render(FRAME, "{% include 'inner.txt' %}", dag_options={"template_searchpath": str(tmp_path)})
    assert text == f"2 {run.xcom('make')['path']}"


def test_an_f_string_gets_small_values_as_text():
    with airflow.dag() as dag:
        total = refpass.task(task_id="sum")(lambda: FRAME.cents.sum())()
        day = refpass.task(task_id="day")(lambda: dt.datetime(2026, 3, 1))()
        [total, day] >> task(task_id="sql")(lambda text: text)(f"n = {total} and day = '{day}'")
    assert airflow.run(dag).assert_green().xcom("sql") == "n = 11 and day = '2026-03-01 00:00:00'"


def test_a_macro_that_pulls_gets_the_data_itself():
    macros = {"kind": lambda ti: type(ti.xcom_pull("make")).__name__}
    assert render(FRAME, "{{ kind(ti) }}", dag_options={"user_defined_macros": macros})[1] == "DataFrame"


def test_the_results_of_a_mapped_task_have_their_fields():
    with airflow.dag() as dag:
        made = refpass.task(task_id="make")(lambda n: FRAME[:n]).expand(n=[1, 2])
        made >> task(task_id="show")(lambda text: text)(
            "{{ ti.xcom_pull('make') | map(attribute='row_count') | list }}"
        )
    assert airflow.run(dag).assert_green().xcom("show") == "[1, 2]"
