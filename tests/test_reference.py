import json
import tracemalloc
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refpass
from refpass.formats.checksums import checksum

JUNK = st.recursive(
    st.one_of(
        st.none(),
        st.booleans(),
        st.integers(),
        st.floats(),
        st.text("ab./0:-", max_size=8),
        st.sampled_from([2**49, "json", "bytes", "list", "pyarrow.Table"]),
    ),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=2), inner, max_size=2),
    max_leaves=3,
)
ROWS = [{"n": 1}, {"n": 2}]


@contextmanager
def little_memory():
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()


def in_parts(folder):
    return refpass.save((pd.DataFrame([row]) for row in ROWS), folder)


def with_manifest(ref, text):
    """A reference that vouches for this manifest, so that the checksum is not what stops it."""
    Path(ref["path"] + ".manifest.json").write_bytes(text)
    return ref | {"checksum": checksum(text), "manifest_size": len(text)}


def manifest_of(ref):
    return json.loads(Path(ref["path"] + ".manifest.json").read_text())


def test_a_reference_says_what_is_where(tmp_path):
    ref = refpass.save(pd.DataFrame({"id": [1], "text": ["a"]}), tmp_path / "a.parquet")
    data = (tmp_path / "a.parquet").read_bytes()
    assert json.loads(json.dumps(ref)) == ref
    assert ref == {
        "refpass": 1,
        "path": str(tmp_path / "a.parquet"),
        "row_count": 1,
        "schema": [["id", "int64"], ["text", "string"]],
        "format": "parquet",
        "type": "pandas.DataFrame",
        "size": len(data),
        "checksum": checksum(data),
        "footer": ref["footer"],
        "release": "0.3",
    }


@pytest.mark.parametrize("labels", [[f"column_{n}" for n in range(5000)], ["東" * 9000]], ids=["wide", "long"])
def test_a_reference_stays_under_2_kb_and_says_that_its_schema_is_cut(labels, tmp_path):
    frame = pd.DataFrame(np.zeros((2, len(labels))), columns=labels)
    ref = refpass.save(frame, tmp_path)
    assert (len(json.dumps(ref | {"path": ""})) <= 2000, ref["schema_cut"]) == (True, len(labels))
    pd.testing.assert_frame_equal(refpass.load(ref), frame)


def test_a_users_dict_is_no_reference():
    assert not any(map(refpass.is_ref, [{"path": "a", "row_count": 1}, {"refpass": "0.1.0"}, None, "refpass"]))
    with pytest.raises(refpass.ConfigError, match="not one"):
        refpass.load({"path": "a", "row_count": 1})


def test_unknown_fields_are_ignored(tmp_path):
    assert refpass.load(refpass.save(ROWS, tmp_path) | {"added_later": [1]}) == ROWS


@pytest.mark.parametrize(
    ("change", "error", "reason"),
    [
        ({"refpass": 4}, refpass.ConfigError, "upgrade refpass"),
        ({"format": "orc"}, refpass.ConfigError, "upgrade refpass"),
        ({"format": "bytes"}, refpass.CorruptData, "not stored as bytes"),
        ({"row_count": 3}, refpass.CorruptData, "has 2 rows"),
        ({"size": 2**49}, refpass.CorruptData, "bytes, and its reference says"),
        ({"size": 2**70}, refpass.CorruptData, "'size' is not valid"),
        ({"checksum": None}, refpass.CorruptData, "'checksum' is not valid"),
        ({"path": "/dev/zero"}, refpass.MissingData, "not a file"),
        ({"parts": 1}, refpass.CorruptData, "'manifest_size' is missing"),
    ],
)
@pytest.mark.parametrize("format", ["json", "parquet"])
def test_a_bad_reference_gets_its_error(change, error, reason, format, tmp_path):
    ref = refpass.save(ROWS, tmp_path, format=format) | change
    with little_memory(), pytest.raises(error, match=reason):
        refpass.load(ref)


@pytest.mark.parametrize("name", ["../secret.parquet", "/etc/passwd", "a/part-00000.parquet", "part-00001.parquet"])
def test_a_manifest_cannot_name_a_part_outside_its_folder_or_twice(name, tmp_path):
    manifest = manifest_of(ref := in_parts(tmp_path))
    manifest["parts"][0]["name"] = name
    with pytest.raises(refpass.CorruptData, match="manifest"):
        refpass.load(with_manifest(ref, json.dumps(manifest).encode()))


@pytest.mark.parametrize(
    "text", [b"", b"[" * 10**6, b'{"refpass":1,"split":true,"parts":[' + b"{}," * 200_000 + b"{}]}"], ids=len
)
def test_a_manifest_that_makes_no_sense_takes_little_memory(text, tmp_path):
    ref = with_manifest(in_parts(tmp_path), text)
    with little_memory(), pytest.raises(refpass.CorruptData, match="manifest"):
        refpass.load(ref)


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    return [refpass.save(ROWS, folder), refpass.save(pd.DataFrame(ROWS), folder), in_parts(folder)]


def altered(entry, data):
    name = data.draw(st.sampled_from(sorted({*entry, "parts", "tagged", "nested", "footer"} - {"path"})))
    return {k: v for k, v in entry.items() if k != name} | data.draw(st.just({}) | JUNK.map(lambda junk: {name: junk}))


@settings(max_examples=600, deadline=5000)
@given(st.data())
def test_any_damage_to_a_reference_gives_the_data_or_a_refpass_error(samples, data):
    ref = altered(data.draw(st.sampled_from(samples)), data)
    with suppress(refpass.RefpassError):
        assert refpass.load(ref, list[dict]) == ROWS


@settings(max_examples=300, deadline=5000)
@given(st.data())
def test_any_damage_to_a_manifest_gives_the_data_or_a_refpass_error(tmp_path_factory, data):
    manifest = manifest_of(ref := in_parts(tmp_path_factory.mktemp("parts")))
    if data.draw(st.booleans()):
        manifest["parts"][1] = altered(manifest["parts"][1], data)
    else:
        manifest = altered(manifest, data)
    with suppress(refpass.RefpassError):
        assert refpass.load(with_manifest(ref, json.dumps(manifest).encode()), list[dict]) == ROWS
