"""A task that passes a small value loads none of the libraries for tables."""

import textwrap

import pytest

from tests.rig import airflow

DAG_FILE = """
    import datetime, decimal, sys
    import refpass
    from tests.rig import airflow

    with airflow.dag("small") as dag:
        make = {decorator}
        small = {{"n": 1, "day": datetime.date(2026, 1, 1), "price": decimal.Decimal(1)}}
        value = make(task_id="make")(lambda: small)()
        taken = make(task_id="take")(lambda value: value["n"])(value)
        taken >> airflow.task(task_id="loaded")(lambda: sorted({{"numpy", "pandas", "pyarrow"}} & sys.modules.keys()))()
        {last_line}
"""


@pytest.mark.parametrize(
    ("decorator", "last_line"), [("refpass.task", ""), ("airflow.task", "refpass.enable()")], ids=["task", "enable"]
)
def test_it_imports_neither_pandas_nor_pyarrow(decorator, last_line, home):
    (file := home / "dags/dag.py").write_text(
        textwrap.dedent(DAG_FILE).format(decorator=decorator, last_line=last_line)
    )
    run = airflow.run_file(home, file)["small"].assert_green()
    assert (run.xcom("take"), run.xcom("loaded")) == (1, [])
