import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import refpass
from refpass.storage.local import LocalStore
from tests.rig.same import assert_same


def wide(rows):
    frame = pd.DataFrame(np.random.default_rng(0).random((rows, 20)), columns=[f"f{n}" for n in range(20)])
    return frame.assign(f0=np.arange(rows))


@pytest.fixture
def fetched(monkeypatch):
    """The size of each read, which still goes to the disk."""
    sizes, read = [], LocalStore.read
    monkeypatch.setattr(LocalStore, "read", lambda *a: sizes.append(len(data := read(*a))) or data)
    return sizes


@pytest.mark.parametrize("name", ["parts/", "one.parquet"])
def test_only_the_columns_and_row_groups_that_are_needed_are_fetched(name, tmp_path, fetched):
    frame = wide(400_000)
    ref = refpass.save(frame, f"{tmp_path}/{name}")
    pd.testing.assert_frame_equal(refpass.load(ref, columns=["f7"]), frame[["f7"]])
    assert sum(fetched) < 0.07 * ref["size"]
    fetched.clear()
    assert_same(
        refpass.load(ref, filters=[("f0", "in", [250_000, 250_002, 250_003])]), frame.loc[[250_000, 250_002, 250_003]]
    )
    assert sum(fetched) < 0.3 * ref["size"]


def test_one_file_streams_back_a_row_group_at_a_time(tmp_path, fetched):
    frame = wide(400_000)
    ref = refpass.save(frame, tmp_path / "one.parquet")
    batches = refpass.load(ref, Iterator[pd.DataFrame])
    assert sum(fetched) < 0.3 * ref["size"]
    pd.testing.assert_frame_equal(pd.concat(batches), frame)


@pytest.mark.parametrize(
    "options", [{}, {"columns": ["f3"]}, {"columns": ["f9"], "filters": [("f0", "<", 50)]}], ids=str
)
def test_no_flipped_bit_gives_wrong_data(options, tmp_path):
    ref = refpass.save(wide(3000), tmp_path)
    file, expected, rng = Path(ref["path"]), refpass.load(ref, **options), random.Random(1)
    original, caught = file.read_bytes(), 0
    footer = int(ref["footer"].partition(":")[0])
    for position in [*rng.sample(range(footer), 100), *rng.sample(range(footer, len(original)), 50)]:
        damaged = bytearray(original)
        damaged[position] ^= 1 << rng.randrange(8)
        file.write_bytes(damaged)
        try:
            pd.testing.assert_frame_equal(refpass.load(ref, **options), expected, check_exact=True)
        except refpass.CorruptData:
            caught += 1
    assert caught > 50 if options else caught == 150
