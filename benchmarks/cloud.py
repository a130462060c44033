"""Tables on MinIO behind the relay, which is the closest to production."""

from functools import partial

from benchmarks import measuring, workloads
from benchmarks.measuring import Figure
from benchmarks.speed import by_hand, by_refpass

# For each location: its name, the limit and the aim.
LOCATIONS = {"under a prefix": ("", 0.75, 0.5), "to one file": ("one.parquet", 1.0, 0.75)}


def figures():
    with measuring.bucket(behind_relay=True) as (prefix, empty):
        for case in ("orders", "floats"):
            value = workloads.ALL[case]()
            jobs = {where: partial(by_refpass, value, f"{prefix}/{name}") for where, (name, *_) in LOCATIONS.items()}
            times = measuring.best_times(jobs | {"hand": partial(by_hand, value, prefix)}, empty)
            for where, (_, must, aim) in LOCATIONS.items():
                ours, theirs = times[where], times["hand"]
                detail = f"{ours:.2f} s, {theirs:.2f} s"
                yield Figure(f"Time {where} behind the relay, to by hand", case, ours / theirs, must, aim, detail)
