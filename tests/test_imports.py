import json
import subprocess
import sys

import refpass
from tests.rig import airflow


def loaded_by(code):
    script = f"{code}\nimport json, sys; print(json.dumps(list(sys.modules)))"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    return set(json.loads(done.stdout.splitlines()[-1]))


def test_parsing_a_dag_loads_neither_pandas_nor_pyarrow():
    code = f"""
from __future__ import annotations
from typing import TYPE_CHECKING
from {"airflow.sdk" if airflow.VERSION >= (3, 0) else "airflow.decorators"} import dag, task
import refpass, refpass.dags
if TYPE_CHECKING:
    import pandas as pd

@dag(schedule=None)
def parsed():
    @refpass.task("s3://bucket/prefix/", min_rows=1)
    def split() -> dict[str, pd.DataFrame]: ...
    assert split.multiple_outputs
    split()
    refpass.Read(columns=["a"]), refpass.XComBackend, refpass.cleanup()
    task(task_id="plain", on_success_callback=print)(split.function)()
    refpass.enable()
parsed()
"""
    assert loaded_by(code).isdisjoint({"pandas", "pyarrow"})


def test_save_and_load_need_no_airflow(tmp_path):
    code = f"import refpass, pandas; refpass.load(refpass.save(pandas.DataFrame([[1]]), {str(tmp_path)!r}), list[dict])"
    assert loaded_by(code).isdisjoint({"airflow", "jinja2", "sqlalchemy", "rich", "attr"})


def test_every_public_name_loads():
    assert [getattr(refpass, name).__name__ for name in refpass.__all__] == refpass.__all__
