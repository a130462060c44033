"""Time for ten times the rows, the columns or the parts."""

from functools import partial

import refpass
from benchmarks import measuring, workloads
from benchmarks.measuring import Figure


def figures():
    piece = workloads.orders(1000)
    cases = {
        "rows": [workloads.orders(rows) for rows in (400_000, 4_000_000)],
        "columns": [workloads.floats(1000, columns) for columns in (500, 5000)],
        "parts": [[piece] * parts for parts in (50, 500)],
    }
    with measuring.folder() as (prefix, empty):
        for case, values in cases.items():
            jobs = {n: partial(_round_trip, value, prefix) for n, value in enumerate(values)}
            small, large = measuring.best_times(jobs, empty).values()
            yield Figure("Time for ten times as much", case, large / small, 12, 10, f"{large:.2f} s, {small:.2f} s")


def _round_trip(value, prefix):
    return refpass.load(refpass.save(iter(value) if type(value) is list else value, prefix))
