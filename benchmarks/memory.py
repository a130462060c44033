"""Peak resident memory, each in a process of its own. It reads /proc, so it needs Linux."""

import sys
from collections.abc import Iterator

import numpy as np
import pandas as pd

import refpass
from benchmarks import measuring, workloads
from benchmarks.measuring import Figure

BATCH_ROWS = 100_000  # 16 MB


def stream(gigabytes, prefix):
    batches = round(float(gigabytes) * 1e9 / (BATCH_ROWS * 160))
    ref = refpass.save((workloads.floats(BATCH_ROWS) for _ in range(batches)), prefix)
    assert sum(map(len, refpass.load(ref, Iterator[pd.DataFrame]))) == batches * BATCH_ROWS
    return measuring.megabytes("VmHWM")


def frame(gigabytes, prefix):
    value = pd.DataFrame(np.random.default_rng(0).random((round(float(gigabytes) * 1e9 / 160), 20)), copy=False)
    refpass.save(value[:10], prefix)
    return measuring.extra_peak(lambda: refpass.save(value, prefix))


def figures():
    for store, place in (("local disk", measuring.folder), ("MinIO", measuring.bucket)):
        with place() as (prefix, empty):
            small, large, extra = (
                (measuring.in_new_process("memory", *job, f"{prefix}/"), empty())[0]
                for job in (("stream", 0.3), ("stream", 3), ("frame", 1))
            )
        yield Figure("Peak MB for a 3 GB stream, out and back", store, large, 600, 250, "")
        yield Figure(
            "That peak, to a 0.3 GB stream's", store, large / small, 1.3, 1.3, f"{large:.0f} MB, {small:.0f} MB"
        )
        yield Figure(
            "Extra peak while saving a 1 GB frame, to its size", store, extra / 1000, 1, 0.25, f"{extra:.0f} MB"
        )


if __name__ == "__main__":
    print({"stream": stream, "frame": frame}[sys.argv[1]](*sys.argv[2:]))
