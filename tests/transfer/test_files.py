"""Files, folders, buffers and file objects."""

import gzip
import io
import json
import os
import socket
import urllib.request
from collections.abc import Iterator
from datetime import date
from pathlib import Path
from typing import Annotated

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import refpass
from refpass.formats.checksums import checksum
from refpass.storage import names
from refpass.transfer import files as local_files

FILES = {
    "a.txt": b"a",
    "A.TXT": b"capital",
    "empty": b"",
    "with space [1]/\u00e9 {{ x }}?#.csv": b"odd",
    "deep/er/run.sh": b"#!/bin/sh\n",
}
ROWS = [{"id": 1, "name": "\u00e9"}, {"id": 2**53 + 1, "name": None}]


def contents(folder):
    return {
        str(path.relative_to(folder)): None if path.is_dir() else (path.read_bytes(), os.access(path, os.X_OK))
        for path in folder.rglob("*")
    }


@pytest.fixture
def folder(tmp_path):
    root = tmp_path / "model v1"
    for name, data in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(data)
    (root / "deep/er/run.sh").chmod(0o755)
    (root / "nothing here").mkdir()
    (root / "link").symlink_to(root / "a.txt")
    return root


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.mark.parametrize("bucket", ["local", "memory", "s3", "gcs", "azure"], indirect=True)
def test_a_folder_and_its_files_come_back_on_every_store(bucket, folder, tmp_path):
    (folder / "large.bin").write_bytes(np.random.default_rng(0).bytes(25 * 2**20))
    before, options = contents(folder), {"storage_options": bucket.options}
    copy = refpass.load(refpass.save(folder, bucket.uri, **options), to=tmp_path / "out", **options)
    assert (copy, contents(copy), contents(folder)) == (tmp_path / "out/model v1", before, before)
    assert not (copy / "link").is_symlink()
    files = {name: folder / name for name in FILES}
    copies = refpass.load(refpass.save(files, bucket.uri, **options), **options)
    assert {name: (path.name, path.read_bytes()) for name, path in copies.items()} == {
        name: (Path(name).name, data) for name, data in FILES.items()
    }
    assert os.access(copies["deep/er/run.sh"], os.X_OK) and all(map(names.recognize, bucket.files()))


@pytest.mark.parametrize("name", ["", "fixed.csv.gz"])
def test_a_file_is_stored_verbatim_and_keeps_its_suffix(name, tmp_path, store):
    (file := tmp_path / "orders 1.csv.gz").write_bytes(data := gzip.compress(b"id\n1\n"))
    uri = store / name
    ref = refpass.save(file, uri)
    assert ref["path"].endswith(".csv.gz") and Path(ref["path"]).read_bytes() == data
    assert (refpass.load(ref).name, refpass.load(ref, bytes)) == (file.name, data)
    assert b"".join(refpass.load(ref, Iterator[bytes])) == data


def test_without_exactness_a_file_is_its_path(tmp_path, store):
    (file := tmp_path / "orders.csv").write_text("id")
    assert refpass.load(refpass.save(file, store, exact=False)) == str(file)


def test_a_copy_overwrites_nothing(folder, store, tmp_path):
    ref = refpass.save([folder / "a.txt", folder / "a.txt"], store)
    assert len(set(refpass.load(ref, to=tmp_path / "out"))) == 2
    with pytest.raises(refpass.ConfigError, match="exists already"):
        refpass.load(ref, to=folder)


def make_socket(path):
    with socket.socket(socket.AF_UNIX) as bound:
        os.chdir(path.parent)
        bound.bind(path.name)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path.symlink_to(path.parent), "link to a folder"),
        (lambda path: path.symlink_to(path), "symbolic links"),
        (lambda path: path.symlink_to("absent"), "link to nothing"),
        (os.mkfifo, "a socket, a pipe or a device"),
        (make_socket, "a socket, a pipe or a device"),
    ],
)
@pytest.mark.parametrize("name", ["", "odd"], ids=["its folder", "itself"])
def test_what_has_no_contents_is_refused(name, make, message, folder, store, monkeypatch):
    monkeypatch.chdir(folder)
    make(folder / "odd")
    path = folder / name
    with pytest.raises(refpass.RefpassError, match=message):
        refpass.save(path, store)
    assert not store.exists()


def test_a_folder_has_a_limit_and_cannot_be_one_file(folder, store, monkeypatch):
    with pytest.raises(refpass.ConfigError, match="Give a prefix"):
        refpass.save(folder, store / "model.zip")
    monkeypatch.setattr(local_files, "MAX_FILES", 3)
    with pytest.raises(refpass.ConfigError, match="more than 3 files"):
        refpass.save(folder, store)


@pytest.mark.parametrize("change", ["a.txt", "new.txt"])
def test_a_change_during_the_upload_publishes_nothing(change, folder, store, monkeypatch):
    chunks = local_files.read_chunks

    def changing(source):
        for chunk in chunks(source):
            if source.name == "a.txt":
                (folder / change).write_bytes(b"b")
            yield chunk

    monkeypatch.setattr(local_files, "read_chunks", changing)
    with pytest.raises(refpass.CorruptData, match="changed while it was being stored"):
        refpass.save(folder, store)
    assert not [path for path in store.rglob("*") if path.is_file()]


@pytest.mark.parametrize(
    ("harm", "error"),
    [(Path.unlink, refpass.MissingData), (lambda path: path.write_bytes(path.read_bytes()[::-1]), refpass.CorruptData)],
)
def test_a_damaged_or_missing_member_leaves_no_copy(harm, error, folder, store, tmp_path):
    ref = refpass.save(folder, store)
    harm(Path(ref["path"], "part-00000.bin"))
    with pytest.raises(error):
        refpass.load(ref, to=tmp_path / "out")
    assert list((tmp_path / "out").iterdir()) == []


@pytest.mark.parametrize("name", ["../outside", "%2E%2E/outside", "/outside", "a//b", "a%00"])
def test_no_stored_name_leads_outside_the_copy(name, folder, store, tmp_path):
    ref = refpass.save(folder, store)
    manifest = Path(ref["path"] + ".manifest.json")
    manifest.write_bytes(text := manifest.read_bytes().replace(b'"a.txt"', json.dumps(name).encode()))
    forged = [ref | {"checksum": checksum(text), "manifest_size": len(text)}]
    forged.append(refpass.save(folder / "a.txt", store) | {"file_name": name.replace("/", "%2F")})
    for each in forged:
        with pytest.raises(refpass.CorruptData, match="outside the copy"):
            refpass.load(each, to=tmp_path / "out")
    assert not list(tmp_path.rglob("outside"))


def test_path_gives_the_verified_file_or_parts_of_any_stored_value(store):
    frame = pd.DataFrame({"n": [1, 2]})
    assert pd.read_parquet(refpass.load(refpass.save(frame, store), Path)).equals(frame)
    assert len(pd.read_parquet(refpass.load(refpass.save(iter([frame, frame]), store), Path))) == 4
    assert json.loads(refpass.load(refpass.save(ROWS, store), Path).read_bytes()) == ROWS
    assert refpass.load(refpass.save(b"raw", store), Path).read_bytes() == b"raw"
    with pytest.raises(refpass.ConfigError, match="Read cannot select"):
        refpass.load(refpass.save(frame, store), Path, columns=["n"])


def test_a_stream_of_bytes_is_its_chunks_or_their_contents(store):
    chunks = [b"id\n", b"1\n"]
    ref = refpass.save(iter(chunks), store)
    assert refpass.load(ref) == list(refpass.load(ref, Iterator[bytes])) == chunks
    assert refpass.load(ref, bytes) == refpass.load(ref, Path).read_bytes() == b"id\n1\n"
    assert Path(refpass.save(iter(chunks), store / "a.csv")["path"]).read_bytes() == b"id\n1\n"


def test_buffers_keep_their_position_and_other_file_objects_become_files(tmp_path, store):
    buffers = {"png": io.BytesIO(b"abc"), "text": io.StringIO("a\r\n\u00e9")}
    for buffer in buffers.values():
        buffer.seek(2)
    back = refpass.load(refpass.save(buffers, store))
    assert [(type(each), each.read()) for each in back.values()] == [(io.BytesIO, b"c"), (io.StringIO, "\n\u00e9")]
    assert Path(refpass.save(buffers["png"], store / "a.png")["path"]).read_bytes() == b"abc"
    (file := tmp_path / "body.txt").write_bytes(b"header\nrest")
    for opened in (file.open("rb"), file.open(), urllib.request.urlopen(file.as_uri())):
        with opened:
            opened.readline()
            assert refpass.load(refpass.save(opened, store)).read_bytes() == b"rest"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\n \n"], ids=repr)
@pytest.mark.parametrize("suffix", [".json", ".jsonl", ".NDJSON"])
def test_json_from_another_tool_reads_the_same_however_it_was_saved(suffix, end, encoding, tmp_path, store):
    lines = [json.dumps(row, ensure_ascii=False) for row in ROWS]
    text = end + (f"[{f',{end}'.join(lines)}]" if suffix == ".json" else end.join(lines)) + end
    (file := tmp_path / f"rows{suffix}").write_bytes(text.encode(encoding))
    ref = refpass.save(file, store)
    assert refpass.load(ref, list[dict]) == list(refpass.load(ref, Iterator[dict])) == ROWS
    assert refpass.load(ref, Annotated[pa.Table, refpass.Read(filters=[("id", ">", 1)])]).to_pylist() == ROWS[1:]


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
def test_a_malformed_file_names_its_line(name, tmp_path, store):
    text = {"a.jsonl": '{"a": 1}\n\n{"a": }\n', "a.json": '[\n{"a": 1},\n{"a": }]'}[name]
    (tmp_path / name).write_text(text)
    with pytest.raises(refpass.CorruptData, match=f"{name} is not valid JSON at line 3, column 7"):
        refpass.load(refpass.save(tmp_path / name, store), pd.DataFrame)


def test_a_file_of_another_format_stays_a_file(tmp_path, store):
    (tmp_path / "a.csv").write_text("a\n1\n")
    with pytest.raises(refpass.LossyValue, match="Take it as a Path"):
        refpass.load(refpass.save(tmp_path / "a.csv", store), pd.DataFrame)


def test_a_parquet_file_can_be_taken_as_records(tmp_path, store):
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "a.parquet")
    assert refpass.load(refpass.save(tmp_path / "a.parquet", store), list[dict]) == [{"a": 1}]


def test_get_and_put_pass_files_through_a_shell(cli, folder, base, tmp_path):
    line = cli("put", folder).strip()
    assert "\n" not in line and json.loads(line)["path"].startswith(str(base))
    assert contents(Path(cli("get", line, "-o", tmp_path / "copy").strip())) == contents(folder)
    assert "with space [1]/" in cli("show", line, "--verify")
    (tmp_path / "north pole.csv").write_text("id\n1\n2\n")
    assert "north pole.csv: 1 file, 7 bytes" in cli("show", cli("put", tmp_path / "north pole.csv"))
    table = refpass.save(pd.DataFrame(ROWS), base)
    for text in (json.dumps(table, indent=2), repr(table)):
        cli("get", text, "-o", tmp_path / "table.parquet")
    assert len(pd.read_parquet(tmp_path / "table.parquet")) == 2
    assert "tojson" in cli("get", "[1]", code=2) and "does not exist" in cli("put", tmp_path / "absent", code=1)


@pytest.mark.parametrize("name", ["table.csv", "table.JSON"])
def test_get_does_not_give_parquet_the_name_of_another_format(name, cli, base, tmp_path):
    table = json.dumps(refpass.save(pd.DataFrame(ROWS), base))
    assert "End -o in .parquet" in cli("get", table, "-o", tmp_path / name, code=2)
    assert not (tmp_path / name).exists()


def test_get_joins_a_table_that_is_stored_in_parts(cli, base, tmp_path):
    ref = refpass.save((pd.DataFrame({"n": [n]}) for n in range(3)), base)
    cli("get", json.dumps(ref), "-o", tmp_path / "table.parquet")
    assert ref["parts"] and pd.read_parquet(tmp_path / "table.parquet").n.tolist() == [0, 1, 2]


def test_get_joins_chunks_of_bytes(cli, base, tmp_path):
    cli("get", json.dumps(refpass.save(iter([b"id\n", b"1\n"]), base)), "-o", tmp_path / "ids.csv")
    assert (tmp_path / "ids.csv").read_text() == "id\n1\n"


def test_get_gives_records_without_tags(cli, base, tmp_path):
    cli("get", json.dumps(refpass.save([{"day": date(2026, 1, 2)}], base)), "-o", tmp_path / "days.json")
    assert json.loads((tmp_path / "days.json").read_text()) == [{"day": "2026-01-02"}]


def test_get_replaces_a_file(cli, base, tmp_path):
    (tmp_path / "a.bin").write_bytes(b"yesterday")
    cli("get", json.dumps(refpass.save(b"today", base)), "-o", tmp_path / "a.bin")
    assert (tmp_path / "a.bin").read_bytes() == b"today"


def test_get_does_not_replace_a_pipe(cli, base, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    assert "writes only files" in cli("get", json.dumps(refpass.save(b"a", base)), "-o", tmp_path / "pipe", code=2)


def test_get_takes_the_line_of_put_after_tojson(cli, base, tmp_path):
    (tmp_path / "a.csv").write_text("id")
    cli("get", json.dumps(cli("put", tmp_path / "a.csv").strip()), "-o", tmp_path / "b.csv")
    assert (tmp_path / "b.csv").read_text() == "id"


def test_get_does_not_hide_a_folder_inside_its_earlier_copy(cli, folder, base, tmp_path):
    line, target = cli("put", folder).strip(), tmp_path / "copy"
    cli("get", line, "-o", target)
    assert f"-o {target}/" in cli("get", line, "-o", target, code=2)
    assert cli("get", line, "-o", f"{target}/").strip() == str(target / folder.name)
