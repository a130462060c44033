"""What each format version stored opens in every later release. As a module, this stores the samples that are new."""

import json
import os
from pathlib import Path

import pandas as pd
import pytest

import refpass
from refpass.airflow.backend import offloading
from refpass.storage import names
from refpass.values.tagged_json import codecs
from tests.rig.same import assert_same
from tests.rig.samples import FRAME, RECORDS, SAMPLES, TAGGED, WIDE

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
    assert_same(refpass.load(ref), SAMPLES[version][name][0])


def test_every_tag_has_a_sample():
    assert {codecs.tag_of(type(value)) for value in TAGGED} == set(codecs.CODECS)


def test_parts_and_some_columns_open(refs):
    assert_same(refpass.load(refs["stream"], list[pd.DataFrame]), [FRAME, FRAME[["n"]]])
    assert_same(refpass.load(refs["blocks"], columns=["a"]), WIDE.select(["a"]))


def test_the_backends_envelope_opens(refs):
    assert offloading.resolve({"refpass_xcom": refs["lines"]}) == RECORDS


def test_names_are_known_again(refs):
    assert names.of_reference(refs["stream"] | {"path": f"/{refs['stream']['path']}"})
    assert names.recognize("/orders/a~3Ab/load/key-m-1-t1-475b3412912aa5cc95e80780.json").owner.dag == "orders"


if __name__ == "__main__":
    os.chdir(FOLDER / f"v{max(SAMPLES)}")
    index = Path("references.json")
    known = json.loads(index.read_text()) if index.exists() else {}
    for name, (value, suffix) in SAMPLES[max(SAMPLES)].items():
        if name not in known:
            ref = refpass.save(value, name + suffix)
            known[name] = ref | {"path": os.path.relpath(ref["path"])}
    index.write_text("{\n" + ",\n".join(f'"{name}": {json.dumps(ref)}' for name, ref in known.items()) + "\n}\n")
