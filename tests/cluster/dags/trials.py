"""What only several machines can show. Each worker serves a queue of its own name."""

import asyncio
import os
import signal
import time
from datetime import timedelta
from pathlib import Path

import probes
from airflow.sdk import DAG, task

import refpass
import refpass.dags

# The same path leads each worker to a folder of its own.
OWN_DISK = "/proc/self/cwd/own-disk"


def pages(ti):
    for page in range(6):
        yield [{"n": page, "try": ti.try_number}] * 20_000
    if ti.try_number == 1:
        os.kill(os.getpid(), signal.SIGKILL)


@refpass.task(queue="second")
def tries(records: list[dict]) -> list[int]:
    return [len(records), *{record["try"] for record in records}]


with DAG("killed", default_args={"retries": 1, "retry_delay": timedelta(0), "queue": "first"}):
    tries.override(task_id="of_parts")(refpass.task(task_id="parts")(pages)())
    tries.override(task_id="of_file")(refpass.task("{{ dag_run.conf.file }}", task_id="file")(pages)())
    refpass.cleanup()

with DAG("unshared"):
    tries(refpass.task(f"{OWN_DISK}/", task_id="produce", queue="first")(lambda: [{"try": 1}])())
    refpass.dags.doctor(OWN_DISK, queues=["first", "second"])

with DAG("twice"):

    @task
    def pause(dag_run=None):
        time.sleep(dag_run.conf["seconds"])

    records = refpass.task(task_id="produce")(lambda run_id: [{"try": len(run_id)}])()
    records >> pause() >> tries(records)
    refpass.cleanup()


with DAG("model_folder"):

    @refpass.task(queue="first")
    def save_model() -> Path:
        (weights := Path(OWN_DISK, "model/layers/weights.bin")).parent.mkdir(parents=True)
        weights.write_bytes(bytes(30_000_000))
        return Path(OWN_DISK, "model")

    @refpass.task(queue="second")
    def serve_model(model: Path) -> list:
        return [Path(OWN_DISK, "model").exists(), model.name, (model / "layers/weights.bin").stat().st_size]

    serve_model(save_model())
    refpass.cleanup()


with DAG("event_loops"):

    @task
    def large():
        return "x" * 100_000

    @task
    async def push_two(ti=None):
        await asyncio.gather(*(ti.axcom_push(key, key * 100_000) for key in "ab"))
        return list(map(len, await asyncio.gather(*(ti.axcom_pull("push_two", key=key) for key in "ab"))))

    # Without a map index, `xcom_pull` sends a request that Airflow's triggerer does not answer, on any backend.
    length = "{{ ti.xcom_pull('large', map_indexes=-1) | length }}"
    large() >> probes.RenderInTriggerer(text=length, task_id="in_triggerer")
    push_two()
