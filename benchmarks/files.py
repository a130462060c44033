"""Files and folders, out and back on MinIO, against s3fs' own calls."""

import os
import shutil
import sys
from functools import partial
from pathlib import Path

import numpy as np
import s3fs

import refpass
from benchmarks import measuring
from benchmarks.measuring import Figure


def by_hand(source, prefix, target):
    fs = s3fs.S3FileSystem(endpoint_url=os.environ["AWS_ENDPOINT_URL"], use_listings_cache=False)
    if source.is_dir():
        fs.put(str(source), f"{prefix}/folder", recursive=True)
        fs.get(f"{prefix}/folder", f"{target}/folder", recursive=True)
    else:
        fs.put_file(str(source), f"{prefix}/file")
        fs.get_file(f"{prefix}/file", f"{target}/file")


def by_refpass(source, prefix, target):
    return refpass.load(refpass.save(Path(source), f"{prefix}/"), to=target)


def small_files(folder, count):
    rng = np.random.default_rng(15)
    for n in range(count):
        (file := folder / f"{n % 20}/{n}.bin").parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(rng.bytes(2000))
    return folder


def figures():
    with measuring.folder() as (sources, _), measuring.folder() as (target, empty_target), measuring.bucket() as minio:
        prefix, empty_bucket = minio
        with open(large := Path(sources, "large.bin"), "wb") as file:
            file.writelines(np.random.default_rng(n).bytes(10**7) for n in range(100))
        few, many = (small_files(Path(sources, str(count)), count) for count in (2000, 20_000))

        def times(rounds, **jobs):
            jobs = {name: partial(job, source, prefix, target) for name, (job, source) in jobs.items()}
            return measuring.best_times(jobs, lambda: (empty_target(), empty_bucket()), rounds).values()

        for case, source, aim in [("a 1 GB file", large, 0.7), ("2,000 small files", few, 0.3)]:
            ours, theirs = times(2, ours=(by_refpass, source), theirs=(by_hand, source))
            yield Figure("Time relative to s3fs", case, ours / theirs, 1.0, aim, f"{ours:.2f} s, {theirs:.2f} s")
        ten, one = times(3, ten=(by_refpass, many), one=(by_refpass, few))
        yield Figure("Time for ten times as much", "files", ten / one, 12, 10, f"{ten:.2f} s, {one:.2f} s")
        peak = measuring.in_new_process("files", large, prefix, target)
        yield Figure("Extra peak memory in MB", "a 1 GB file", peak, 300, 150, "out and back")


if __name__ == "__main__":
    source, prefix, target = sys.argv[1:]
    shutil.rmtree(by_refpass(Path(__file__), prefix, f"{target}/first").parent)  # loads what any transfer needs
    print(measuring.extra_peak(partial(by_refpass, source, prefix, target)))
