"""Runs dags/daily_orders.py through Airflow, in a home of its own, and shows what went through XCom."""

import json
import os
import shutil
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parent
HOME = Path(sys.argv[1] if sys.argv[1:] else EXAMPLES.parent / ".cache/demo").resolve()
ENV = {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")}
ENV |= {"AIRFLOW_HOME": str(HOME), "AIRFLOW__CORE__LOAD_EXAMPLES": "false"}


def airflow(step, *arguments):
    print(f"{step} ...", flush=True)
    with open(HOME / "airflow.log", "a") as log:
        program = Path(sys.executable).with_name("airflow")
        if subprocess.run([program, *arguments], env=ENV, stdout=log, stderr=log).returncode:
            sys.exit(f"That failed. See {log.name}")


def main():
    (HOME / "dags").mkdir(parents=True, exist_ok=True)
    shutil.copy(EXAMPLES / "dags/daily_orders.py", HOME / "dags")
    airflow("Setting up Airflow on SQLite", "db", "migrate")
    airflow("Running the DAG daily_orders", "dags", "test", "daily_orders", "2026-01-31")

    with closing(sqlite3.connect(HOME / "airflow.db")) as db:
        xcoms = dict(db.execute("SELECT task_id, value FROM xcom WHERE key = 'return_value' ORDER BY timestamp"))
    ref = json.loads(xcoms["transform"])["__data__"]
    print("\nThe task 'transform' returned a DataFrame. This went through XCom, as a refpass.Stored:\n")
    print("{\n" + ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in ref.items()) + "\n}\n")
    print(f"In XCom:    {len(xcoms['transform']):>9,} bytes")
    print(f"In storage: {ref['size']:>9,} bytes")
    print(f"The task 'load' got the DataFrame back, verified, and loaded {int(xcoms['load']):,} rows.")


if __name__ == "__main__":
    main()
