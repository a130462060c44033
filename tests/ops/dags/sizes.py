import refpass
from tests.rig import airflow
from tests.rig.airflow import task

with airflow.dag("sizes") as sizes:
    task(task_id="small")(lambda: "a private value")()
    task(task_id="medium")(lambda: "é" * 900 + "x" * 3000)()
    task(task_id="large")(lambda: ["a private value"] * 10_000)()
    refpass.task(task_id="references", chunk_rows=1)(lambda: [{"n": n} for n in range(60)])()
