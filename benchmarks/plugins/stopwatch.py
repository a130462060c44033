"""Notes a task's CPU time, from inside its process. Airflow's callbacks are the only hooks that it uses."""

import gc
import os
import tempfile
import time
from pathlib import Path

_started = 0.0


def start(context):
    """Leaves out what came before, and the imports of a first write: they would hide how the rest grows."""
    global _started
    import refpass

    with tempfile.TemporaryDirectory() as folder:
        refpass.load(refpass.save([{"n": 1}], folder))
    gc.collect()
    gc.freeze()  # or a collection that happens to fall here would walk the whole DAG
    _started = time.process_time()


def stop(context):
    """Without `start`, the time counts from the start of the process."""
    seconds = time.process_time() - _started
    with Path(os.environ["TIMES_FOLDER"], f"{context['ti'].dag_id}.{context['ti'].task_id}").open("a") as file:
        print(seconds, file=file)
