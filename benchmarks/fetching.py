"""What a consumer fetches from MinIO: one column of many, and many small results."""

import json
import os

import fsspec
import pandas as pd

import refpass
from benchmarks import measuring, workloads
from benchmarks.measuring import Figure
from tests.rig.proxy import Proxy

RESULTS = 1000


def figures():
    with measuring.bucket() as (prefix, _):
        for case, place in (("parts", "/"), ("one file", "/one.parquet")):
            ref = refpass.save(workloads.floats(), prefix + place)
            with Proxy(os.environ["AWS_ENDPOINT_URL"]) as proxy:
                refpass.load(ref, columns=["x7"], storage_options={"endpoint_url": proxy.url})
            detail = f"{proxy.downloaded / 1e6:.1f} MB, {ref['size'] / 1e6:.1f} MB"
            yield Figure(
                "Bytes fetched for 1 column of 20, in %", case, 100 * proxy.downloaded / ref["size"], 10, 5.5, detail
            )

        fs = fsspec.filesystem("s3")
        yield _fan_in("frames", workloads.orders(100), prefix, lambda path: pd.read_parquet(path, filesystem=fs))
        yield _fan_in("records", workloads.records(100), prefix, lambda path: json.loads(fs.cat_file(path)))


def _fan_in(case, value, prefix, read):
    ref = refpass.save(value, f"{prefix}/")
    refs = [ref | {"path": f"{prefix}/{case}/{number}"} for number in range(RESULTS)]
    fs = fsspec.filesystem("s3")
    fs.pipe(dict.fromkeys((each["path"] for each in refs), fs.cat_file(ref["path"])), batch_size=16)
    gather = refpass.inputs(lambda results: results)
    times = measuring.best_times(
        {"ours": lambda: gather(refs), "loop": lambda: [read(ref["path"]) for ref in refs]}, rounds=2
    )
    detail = f"{times['loop']:.2f} s, {times['ours']:.2f} s"
    return Figure(
        f"Times faster than a loop, fan-in of {RESULTS:,}",
        case,
        times["loop"] / times["ours"],
        1,
        3,
        detail,
        higher=True,
    )
