"""What the benchmarks share: a figure with its targets, fair timing, and a place on each store."""

import gc
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import NamedTuple

from benchmarks import relay
from tests.rig import servers

ROUNDS = 4


class Figure(NamedTuple):
    """Lower is better, unless `higher`."""

    work: str
    case: str
    value: float
    must: float
    aim: float
    detail: str
    higher: bool = False

    def reaches(self, target):
        return self.value >= target if self.higher else self.value <= target


def best_times(jobs, after=lambda: None, rounds=ROUNDS):
    """Each job's best time. They take turns, so that a slow minute of the machine hits all alike."""
    times = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            gc.collect()
            started = time.perf_counter()
            result = job()
            times[name].append(time.perf_counter() - started)
            del result
            after()
    return {name: min(each) for name, each in times.items()}


def megabytes(field):
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0]) * 1024 / 1e6


def extra_peak(job):
    """The megabytes by which a job raises this process's resident memory at most."""
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = megabytes("VmRSS")
    job()
    return megabytes("VmHWM") - before


def in_new_process(module, *arguments, env=None):
    """The number that a module prints last."""
    command = [sys.executable, "-m", f"benchmarks.{module}", *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | (env or {}), check=True, stdout=subprocess.PIPE, text=True)
    return float(done.stdout.split()[-1])


@contextmanager
def folder():
    """Yields a folder, and a function that empties it."""
    with tempfile.TemporaryDirectory() as path:
        yield path, lambda: (shutil.rmtree(path), os.mkdir(path))


@contextmanager
def bucket(behind_relay=False):
    """The same for a bucket on MinIO, which the environment then points every S3 client to."""
    import s3fs

    with servers.minio() as endpoint, relay.in_front_of(endpoint) if behind_relay else nullcontext(endpoint) as url:
        os.environ.update(
            AWS_ENDPOINT_URL=url,
            AWS_ACCESS_KEY_ID=servers.USER,
            AWS_SECRET_ACCESS_KEY=servers.PASSWORD,
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
        )
        s3fs.S3FileSystem.clear_instance_cache()
        fs = s3fs.S3FileSystem(endpoint_url=endpoint, use_listings_cache=False)
        fs.mkdir("bench")
        yield "s3://bench", lambda: (paths := fs.find("bench")) and fs.rm(paths)
