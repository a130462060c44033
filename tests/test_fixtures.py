"""What each format version stored opens in every later release. As a module, this stores the samples that are new."""

import json
import os
from decimal import Decimal
from pathlib import Path

import fsspec
import pandas as pd
import pytest

import refpass
from refpass.airflow.history.index import Index
from refpass.airflow.stored import read_row
from refpass.storage import names
from refpass.storage.local import LocalStore
from refpass.values.tagged_json import codecs
from tests.rig.same import assert_same
from tests.rig.samples import FRAME, NEW_TAGGED, RECORDS, SAMPLES, TAGGED, WIDE, Invoice, State

FOLDER = Path(__file__).parent / "fixtures"


def stored(version, monkeypatch):
    """The stored references have relative paths."""
    monkeypatch.chdir(FOLDER / f"v{version}")
    return json.loads(Path("references.json").read_text())


@pytest.fixture
def refs(monkeypatch):
    return stored(1, monkeypatch)


@pytest.mark.parametrize(("version", "name"), [(version, name) for version in SAMPLES for name in SAMPLES[version]])
def test_a_file_opens_whole(version, name, monkeypatch):
    ref = stored(version, monkeypatch)[name]
    assert ref["refpass"] == version
    value = SAMPLES[version][name][0]
    assert_same(refpass.load(ref, list[Invoice | dict] if name in ("own_classes", "models") else None), value)


def test_times_places_and_a_model_with_files_open(monkeypatch):
    ref = stored(3, monkeypatch)["model_with_files"]
    fsspec.filesystem("memory").put("files/", "/fixtures/files", recursive=True)  # nested references name this place
    invoice = refpass.load(ref, Invoice)
    folder, file = invoice.at
    assert (invoice.state, os.path.relpath(file, folder), file.read_text()) == (State.PAID, "../south/b.csv", "b")
    for path, mode in [(folder, 0o750), (folder / "a.csv", 0o640), (file, 0o640)]:
        assert (path.stat().st_mode & 0o777, path.stat().st_mtime_ns) == (mode, 10**18 + 1)


def test_every_tag_has_a_sample():
    assert {codecs.tag_of(type(value)) for value in TAGGED + NEW_TAGGED} | {"2:registered"} == set(codecs.CODECS)


def test_parts_and_some_columns_open(refs):
    assert_same(refpass.load(refs["stream"], list[pd.DataFrame]), [FRAME, FRAME[["n"]]])
    assert_same(refpass.load(refs["blocks"], columns=["a"]), WIDE.select(["a"]))


def test_files_buffers_and_registered_values_open(monkeypatch):
    refs = stored(2, monkeypatch)
    folder = refpass.load(refs["folder"])
    assert (folder.name, (folder / "a b/run.sh").read_text(), (folder / "empty").is_dir()) == ("model", "true", True)
    assert os.access(folder / "a b/run.sh", os.X_OK) and refpass.load(refs["file"]).name == "run.sh"
    assert (refpass.load(refs["buffer"]).read(), refpass.load(refs["array"]).to_pylist()) == ("\u00e9", [1, None])
    assert_same(refpass.load(refs["inline"]), {1: RECORDS[0]["day"]})
    sparse = pytest.importorskip("scipy.sparse")
    assert (refpass.load(refs["sparse"])[0] != sparse.csr_array([[0, 2]])).nnz == 0


def test_the_backends_envelope_opens(refs):
    assert read_row(lambda: {"refpass_xcom": refs["lines"]}) == RECORDS


def test_a_history_note_opens():
    (entry,) = Index(LocalStore(), str(FOLDER / "v2/merging")).entries("merge")
    assert (entry.run_id, entry.time.day, entry.notes.keep) == ("manual__2026-01-01T00:00:00+00:00", 1, 2)
    assert entry.notes.has("return_value") and entry.notes.profile[""].columns == {"day": ["int64"]}


def test_an_xcom_row_of_version_3_opens(monkeypatch):
    monkeypatch.chdir(FOLDER / "v3")
    row = json.loads(Path("xcom_row.json").read_text())
    assert refpass.load(row) == {"orders": RECORDS, "price": Decimal("1.50")}


def test_the_history_of_version_3_opens():
    entries = list(Index(LocalStore(), str(FOLDER / "v3/totals")).entries("add", -1))
    assert [entry.notes.rows["return_value"] for entry in sorted(entries, key=lambda entry: entry.time)] == [1, 2]


def test_names_are_known_again(refs):
    assert names.of_reference(refs["stream"] | {"path": f"/{refs['stream']['path']}"})
    assert names.recognize("/orders/a~3Ab/load/key-m-1-t1-475b3412912aa5cc95e80780.json").owner.dag == "orders"


if __name__ == "__main__":
    (FOLDER / f"v{max(SAMPLES)}").mkdir(exist_ok=True)
    os.chdir(FOLDER / f"v{max(SAMPLES)}")
    index = Path("references.json")
    known = json.loads(index.read_text()) if index.exists() else {}
    for name, (value, suffix) in SAMPLES[max(SAMPLES)].items():
        if name not in known:
            ref = refpass.save(value, name + suffix)
            known[name] = ref | {"path": os.path.relpath(ref["path"])}
    index.write_text("{\n" + ",\n".join(f'"{name}": {json.dumps(ref)}' for name, ref in known.items()) + "\n}\n")
