"""Runs in each process of the tests. Left alone, the garbage collector takes a third of a short Airflow process."""

import atexit
import gc

gc.set_threshold(100_000, 50, 50)
atexit.register(gc.freeze)
