"""`audit` of a million XComs, and `prune` of 100,000 objects."""

import os
import sys
import time
from pathlib import Path

from benchmarks import measuring
from benchmarks.measuring import Figure
from refpass.airflow import settings
from refpass.airflow.compat.runs import Runs
from refpass.airflow.metadata_db import connect
from refpass.ops import audit, prune
from refpass.storage import names
from refpass.storage.local import LocalStore
from tests.rig import database, servers

# One row in a thousand has 20 KB.
FILL = (
    "CREATE TABLE xcom (dag_id VARCHAR(250), run_id VARCHAR(250), task_id VARCHAR(250), map_index INT, "
    "{key} VARCHAR(512), value {json})",
    "CREATE TABLE numbers (n INT)",
    "INSERT INTO numbers VALUES " + ", ".join(f"({n})" for n in range(1000)),
    "INSERT INTO xcom SELECT a.n % 50, b.n, a.n, -1, 'return_value', "
    f"CASE WHEN a.n = 0 THEN {{cast}} '\"{'x' * 20_000}\"' ELSE {{cast}} '[1, 2, 3]' END FROM numbers a, numbers b",
)


def _audit(case, url, **dialect):
    database.execute(url, *(statement.format(**dialect) for statement in FILL))

    def ours():
        with connect(url) as db:
            assert audit.audit(db, 20)["xcoms"] == 10**6

    seconds = measuring.best_times({"ours": ours}, rounds=2)["ours"]
    return Figure("Seconds to audit a million XComs", case, seconds, 30, 10, "")


def _prune(prefix):
    for run in range(100):
        stem = Path(prefix, names.task_stem(names.owner("dag", str(run), "task"), "key", -1, 1))
        stem.parent.mkdir(parents=True)
        for number in range(1000):
            Path(f"{stem}-{number}.json").touch()
    rule = prune.Rule(time.time() + 1, in_use=lambda: prune.InUse(lambda owner: False, set()), runs_of=Runs)
    settings.base()  # loads Airflow, as the command has by then. That takes about 70 MB, whatever is pruned.
    extra = measuring.extra_peak(lambda: prune.prune(LocalStore(), prefix, rule, delete=True))
    assert not os.listdir(f"{prefix}/dag")
    return extra


def figures():
    with measuring.folder() as (folder, _):
        yield _audit("SQLite", f"sqlite:///{folder}/airflow.db", key="key", json="JSON", cast="")
        extra = measuring.in_new_process("commands", folder)
    with servers.postgres() as server:
        yield _audit("PostgreSQL", database.create(server), key="key", json="JSONB", cast="JSONB")
    with servers.mariadb() as server:
        yield _audit("MariaDB", database.create(server), key="`key`", json="JSON", cast="")
    yield Figure("Extra peak MB to prune 100,000 objects", "local disk", extra, 50, 10, "")


if __name__ == "__main__":
    print(_prune(sys.argv[1]))
