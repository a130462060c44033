"""The worker's memory while a gigabyte goes through a pod. The pods run in the tests' sandbox."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from benchmarks import measuring
from benchmarks.measuring import Figure
from tests.rig import airflow, containers

if TYPE_CHECKING:
    from collections.abc import Iterator

    import pandas as pd

BATCH_ROWS, BATCHES = 100_000, 63  # of 16 MB each


def produce(rows, batches):
    import numpy as np
    import pandas as pd

    for seed in range(batches):
        yield pd.DataFrame(np.random.default_rng(seed).random((rows, 20)))


def double(batches: Iterator[pd.DataFrame]):
    for batch in batches:
        yield 2 * batch


def nothing():
    pass


def extra_megabytes():
    """Beside a worker that has run a plain pod. So what refpass imports and opens counts too."""
    import refpass

    def pod(function):
        return airflow.task.kubernetes(image="my-image", in_cluster=False, do_xcom_push=True)(function)

    with airflow.dag() as plain:
        pod(nothing)()
    with airflow.dag() as dag:
        refpass.output(refpass.inputs(pod(double)))(refpass.output(pod(produce))(BATCH_ROWS, BATCHES))
    with containers.engine() as engine:
        engine.env = {name: value for name, value in os.environ.items() if name.startswith("AWS_")}
        airflow.run(plain).assert_green()
        runs = []
        extra = measuring.extra_peak(lambda: runs.append(airflow.run(dag)))
    assert runs[0].assert_green().xcom("double")["size"] > 1e9
    return extra


def figures():
    with measuring.bucket() as (prefix, _), measuring.folder() as (folder, _):
        env = {"AIRFLOW_HOME": str(airflow.make_home(Path(folder))), "AIRFLOW__REFPASS__BASE_URI": prefix}
        env["KUBECONFIG"] = str(containers.kube_config(Path(folder, "kubeconfig"), os.environ["AWS_ENDPOINT_URL"]))
        extra = measuring.in_new_process("containers", env=airflow.SETTINGS | env)
    yield Figure("Extra MB in the worker while 1 GB goes through a pod", "MinIO", extra, 50, 20, "")


if __name__ == "__main__":
    print(extra_megabytes())
