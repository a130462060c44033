"""Tables on MinIO, as in production: with and without the relay, beside Polars' own client, and in a new process."""

import os
import sys
import time
from functools import partial

from benchmarks import measuring
from benchmarks.measuring import Figure

# For each location: its name, the limit and the aim.
LOCATIONS = {"under a prefix": ("", 0.67, 0.5), "to one file": ("one.parquet", 1.0, 0.5)}
TABLES = ("orders", "floats")


def figures():
    yield from _behind_the_relay()
    with measuring.bucket() as (prefix, empty):
        yield from _beside_polars(prefix, empty)
        ours, theirs = (
            min(measuring.in_new_process("cloud", client, prefix) for _ in range(measuring.ROUNDS))
            for client in ("refpass", "pyarrow")
        )
    detail = f"{1000 * ours:.0f} ms, {1000 * theirs:.0f} ms"
    yield Figure("CPU of a first small hand-off, to pyarrow's client", "MinIO", ours / theirs, 2, 0.5, detail)


def _behind_the_relay():
    from benchmarks import workloads
    from benchmarks.speed import by_hand, by_refpass

    with measuring.bucket(behind_relay=True) as (prefix, empty):
        for case in TABLES:
            value = workloads.ALL[case]()
            jobs = {where: partial(by_refpass, value, f"{prefix}/{name}") for where, (name, *_) in LOCATIONS.items()}
            times = measuring.best_times(jobs | {"hand": partial(by_hand, value, prefix)}, empty)
            for where, (_, must, aim) in LOCATIONS.items():
                yield _ratio(f"Time {where} behind the relay, to by hand", case, times[where], times["hand"], must, aim)


def _beside_polars(prefix, empty):
    import polars as pl

    from benchmarks import workloads
    from benchmarks.speed import by_refpass

    def by_polars(frame):
        options = {"storage_options": {"aws_allow_http": "true"}, "credential_provider": None}
        frame.write_parquet(f"{prefix}/value.parquet", compression="snappy", **options)
        return pl.read_parquet(f"{prefix}/value.parquet", **options)

    for case in TABLES:
        frame = pl.from_pandas(workloads.ALL[case]())
        jobs = {"ours": partial(by_refpass, frame, f"{prefix}/"), "theirs": partial(by_polars, frame)}
        yield _ratio(
            "Time for a Polars frame on MinIO, to Polars' own",
            case,
            *measuring.best_times(jobs, empty).values(),
            1.1,
            0.5,
        )


def _ratio(work, case, ours, theirs, must, aim):
    return Figure(work, case, ours / theirs, must, aim, f"{ours:.2f} s, {theirs:.2f} s")


def first_hand_off(client, prefix):
    """CPU seconds, with the imports that each side needs beyond pandas and Parquet."""
    import pandas as pd
    import pyarrow.parquet  # noqa: F401

    frame = pd.DataFrame({"n": range(100)})
    started = time.process_time()
    if client == "refpass":
        import refpass

        back = refpass.load(refpass.save(frame, f"{prefix}/"))
    else:
        from pyarrow.fs import S3FileSystem

        s3, path = S3FileSystem(endpoint_override=os.environ["AWS_ENDPOINT_URL"]), f"{prefix[5:]}/first.parquet"
        frame.to_parquet(path, filesystem=s3)
        back = pd.read_parquet(path, filesystem=s3)
    seconds = time.process_time() - started
    assert back.equals(frame)
    return seconds


if __name__ == "__main__":
    print(first_hand_off(*sys.argv[1:]))
