"""A write and a read of each workload: by hand, through the common.io backend, and through refpass."""

import json
import os
from functools import partial
from types import SimpleNamespace

import fsspec
import pandas as pd
import pyarrow.fs

import refpass
from benchmarks import measuring, workloads
from benchmarks.measuring import Figure


def by_hand(value, prefix):
    if not isinstance(value, pd.DataFrame):
        fs, path = fsspec.core.url_to_fs(f"{prefix}/value.json")
        fs.pipe_file(path, json.dumps(value).encode())
        return json.loads(fs.cat_file(path))
    # This is the client that to_parquet("s3://...") makes, which would ignore the endpoint in the environment.
    s3 = pyarrow.fs.S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"]) if "://" in prefix else None
    path = f"{prefix.removeprefix('s3://')}/value.parquet"
    value.to_parquet(path, filesystem=s3)
    return pd.read_parquet(path, filesystem=s3)


def by_common_io(value, prefix):
    from airflow.providers.common.io.xcom import backend

    os.environ["AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_PATH"] = prefix if "://" in prefix else f"file://{prefix}"
    os.environ["AIRFLOW__COMMON_IO__XCOM_OBJECTSTORAGE_THRESHOLD"] = "0"
    backend._get_base_path.cache_clear()
    theirs = backend.XComObjectStorageBackend

    row = theirs.serialize_value(value, key="return_value", task_id="t", dag_id="d", run_id="r", map_index=-1)
    back = theirs.deserialize_value(SimpleNamespace(value=row))
    assert type(back) is type(value)
    return back


def by_refpass(value, place):
    return refpass.load(refpass.save(value, place))


def figures():
    with measuring.folder() as local, measuring.bucket() as minio:
        for name, build in workloads.ALL.items():
            value = build()
            yield from _on_store("local disk", name, value, *local, must=0.75 if name == "orders" else 0.67, aim=0.5)
            yield from _on_store("MinIO", name, value, *minio, must=0.85, aim=0.5)
            if isinstance(value, pd.DataFrame):
                ours, theirs = refpass.save(value, local[0])["size"], len(value.to_parquet())
                yield Figure(
                    "Stored bytes, to to_parquet's",
                    name,
                    ours / theirs,
                    1.25 if name == "orders" else 1.15,
                    1.0,
                    f"{ours / 1e6:.1f} MB, {theirs / 1e6:.1f} MB",
                )


def _on_store(store, name, value, prefix, empty, *, must, aim):
    is_table = isinstance(value, pd.DataFrame)
    jobs = {"hand": partial(by_hand, value, prefix), "prefix": partial(by_refpass, value, f"{prefix}/")}
    if store == "local disk":
        jobs["file"] = partial(by_refpass, value, f"{prefix}/one.{'parquet' if is_table else 'json'}")
    times = measuring.best_times(jobs, empty)
    times |= measuring.best_times({"common.io": partial(by_common_io, value, prefix)}, empty, rounds=2)

    def compared(work, one, other, *targets, higher=False):
        detail = f"{times[one]:.2f} s, {times[other]:.2f} s"
        return Figure(work, name, times[one] / times[other], *targets, detail, higher)

    yield compared(f"Time on {store}, to by hand", "prefix", "hand", must, aim)
    if "file" in jobs:
        yield compared("Time for one exact file, to by hand", "file", "hand", 1.0, 0.8)
    yield compared(
        f"Times faster than common.io, {store}", "common.io", "prefix", 2.5, 8 if is_table else 2.5, higher=True
    )
