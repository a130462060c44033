"""Values that are no tables must not pay for the libraries that tables need. Each case runs in a new process."""

import subprocess
import sys

import pytest

HEAVY = {"pyarrow", "numpy", "pandas", "polars", "fsspec"}
PRELUDE = """
import dataclasses, datetime, sys
from collections.abc import Iterator
from decimal import Decimal

import refpass

@dataclasses.dataclass
class Order:
    n: int

folder, rows = sys.argv[1], [{"n": n, "day": datetime.date(2026, 1, 31)} for n in range(2000)]
"""


@pytest.fixture
def heavy_imports_of(tmp_path):
    def run(code):
        script = f"{PRELUDE}\n{code}\nprint(*sys.modules)"
        done = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return HEAVY.intersection(done.stdout.split())

    return run


def test_importing_the_hand_off(heavy_imports_of):
    assert not heavy_imports_of("import refpass.handoff.results, refpass.handoff.arguments")


@pytest.mark.parametrize("value", ["{'n': 1}", "datetime.date(2026, 1, 31)", "Decimal('1.50')", "[1, 2]", "rows[:3]"])
def test_a_small_value_inside_its_reference(value, heavy_imports_of):
    code = f"""
from refpass.transfer import inline
ref = inline.write({value})
assert inline.stored_value(ref).whole() == refpass.load(ref) == {value}
"""
    assert not heavy_imports_of(code)


@pytest.mark.parametrize(
    "check",
    [
        "load(save({'a': [1, 2]}, folder)) == {'a': [1, 2]}",
        "load(save(list(range(5000)), folder), list[int]) == list(range(5000))",
        "load(save(rows, folder)) == rows",
        "load(save(rows, folder, format='jsonl'), list[dict]) == rows",
        "load(save(rows, folder, exact=False))[0] == {'n': 0, 'day': '2026-01-31'}",
        "load(save(rows, folder), columns=['n'])[0] == {'n': 0}",
        "load(save([Order(1)], folder), list[Order]) == [Order(1)]",
        "load(save(iter([rows, rows]), folder)) == rows + rows",
        "list(load(save(iter(rows), folder), Iterator[dict])) == rows",
        "load(save(b'bytes', folder)) == b'bytes'",
    ],
)
def test_json_and_bytes_in_a_local_folder(check, heavy_imports_of):
    assert not heavy_imports_of(f"from refpass import load, save\nassert {check}")


def test_a_filter_on_records_needs_only_numpy(heavy_imports_of):
    code = "assert refpass.load(refpass.save(rows, folder), filters=[('n', '<', 2)]) == rows[:2]"
    assert heavy_imports_of(code) <= {"numpy"}
