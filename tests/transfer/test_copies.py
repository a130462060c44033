"""What is around a file's bytes: its place, time and mode, and whatever is not on disk yet."""

import gzip
import os
import random
import shutil
import sqlite3
import stat
import tempfile
import zipfile
from contextlib import closing

import pytest
import sqlalchemy as sa

import refpass

NAMES = ["a", "A", "b.csv", "with space", "\u00e9", "%41", "{{ x }}", ".hidden", "-wal", os.fsdecode(b"\xff")]


@pytest.fixture
def work(tmp_path_factory):
    return tmp_path_factory.mktemp("work")


def described(root):
    return {
        path.relative_to(root): (path.stat().st_mode, path.stat().st_mtime_ns, path.is_file() and path.read_bytes())
        for path in [root, *root.rglob("*")]
    }


def build(folder, chance, depth=0):
    folder.mkdir()
    for name in chance.sample(NAMES, chance.randrange(1, 5)):
        if depth < 3 and chance.random() < 0.4:
            build(folder / name, chance, depth + 1)
        else:
            (folder / name).write_bytes(chance.randbytes(chance.choice([0, 1, 5000])))
            stamp(folder / name, chance, [0o400, 0o600, 0o644, 0o664, 0o755])
    stamp(folder, chance, [0o700, 0o750, 0o755, 0o775])


def stamp(path, chance, modes):
    path.chmod(chance.choice(modes))
    os.utime(path, ns=(0, chance.randrange(-(10**17), 4 * 10**18)))


@pytest.mark.parametrize("seed", range(25))
def test_a_folder_and_any_choice_of_its_entries_arrive_as_copytree_copies_them(seed, work, through):
    chance = random.Random(seed)
    build(root := work / "root", chance)
    expected = shutil.copytree(root, work / "expected")
    assert described(through(root)) == described(expected)

    entries = sorted(root.rglob("*"))
    chosen = chance.sample(entries, min(4, len(entries)))
    copies = through(chosen)
    for path, copy in zip(chosen, copies, strict=True):
        assert described(copy) == described(expected / path.relative_to(root))
        assert os.path.relpath(copy, copies[0]) == os.path.relpath(path, chosen[0])
        assert copy.parent.name == path.parent.name


def test_no_set_id_bit_is_restored(work, through):
    (tool := work / "tool").write_text("#!/bin/sh\n")
    tool.chmod(0o6755)
    assert [stat.S_IMODE(path.stat().st_mode) for path in (through(tool), through(work) / "tool")] == [0o755] * 2


@pytest.mark.parametrize("place", ["r/../.", "r/./..", "r/./%2Fetc", "r/./a//b"])
def test_no_stored_place_leads_outside_the_copy(place, work, tmp_path):
    (file := work / "a.txt").write_text("a")
    with pytest.raises(refpass.CorruptData, match="outside the copy"):
        refpass.load(dict(refpass.save(file, tmp_path)) | {"place": place})


def test_a_database_must_be_closed(work, through):
    engine = sa.create_engine(f"sqlite:///{work}/shop.db", poolclass=sa.pool.QueuePool)
    with engine.begin() as connection:
        for statement in ("pragma journal_mode=wal", "create table t(n)", "insert into t values (1), (2), (3)"):
            connection.execute(sa.text(statement))
    with pytest.raises(refpass.LossyValue, match=r"not whole without shop\.db-wal.*dispose"):
        through(work / "shop.db")
    with closing(sqlite3.connect(through(work) / "shop.db")) as in_its_folder:
        assert in_its_folder.execute("select count(*) from t").fetchone() == (3,)
    engine.dispose()
    with closing(sqlite3.connect(through(work / "shop.db"))) as copy:
        assert copy.execute("select count(*) from t").fetchone() == (3,)


def test_a_duckdb_file_must_be_closed(work, through):
    duckdb = pytest.importorskip("duckdb")
    with duckdb.connect(work / "shop.duckdb") as connection:
        connection.execute("create table t as select 1")
        with pytest.raises(refpass.LossyValue, match="Close the database"):
            through(work / "shop.duckdb")


@pytest.mark.parametrize(
    "opened",
    [
        lambda work: tempfile.NamedTemporaryFile(dir=work),  # noqa: SIM115
        lambda work: tempfile.TemporaryFile(dir=work),  # noqa: SIM115
        lambda work: tempfile.SpooledTemporaryFile(100, dir=work),  # noqa: SIM115
        lambda work: (work / "a").open("wb"),
        lambda work: (work / "a").open("ab"),
        lambda work: (work / "a").open("w+b"),
    ],
)
def test_a_file_object_that_was_written_is_stored_whole(opened, work, through):
    with opened(work) as file:
        file.write(b"id\n1\n")
        assert through(file, bytes) == b"id\n1\n"


def test_what_python_still_buffers_is_part_of_the_file(work, through):
    with (work / "a.csv").open("w") as file:
        file.write("id\n1\n")
        assert through(work / "a.csv").read_text() == "id\n1\n"
        file.write("2\n")
        assert (through(work) / "a.csv").read_text() == "id\n1\n2\n"


def test_a_compressor_that_is_still_open_is_refused(work, through):
    with gzip.open(work / "a.gz", "wb") as packed, pytest.raises(refpass.LossyValue, match="Close it"):
        through(packed)


@pytest.mark.parametrize("mode", ["rb", "rt"])
def test_the_name_of_a_file_object_fits_its_contents(mode, work, through):
    (work / "o.csv.gz").write_bytes(gzip.compress(b"id\n1\n"))
    with gzip.open(work / "o.csv.gz", mode) as file:
        copy = through(file)
    assert (copy.name, copy.read_text()) == ("o.csv", "id\n1\n")


def test_a_link_to_a_folder_is_followed_and_a_generator_of_paths_works(work, through):
    for region in ("north", "south"):
        (work / "v2" / region).mkdir(parents=True)
        (work / "v2" / region / "sales.csv").write_text(region)
    (work / "latest").symlink_to("v2")
    assert (through(work / "latest") / "south/sales.csv").read_text() == "south"
    assert sorted((path.parent.name, path.read_text()) for path in through((work / "v2").rglob("*.csv"))) == [
        ("north", "north"),
        ("south", "south"),
    ]


def test_a_generator_may_use_one_path_again_and_again(work, through):
    def pages():
        for text in "ab":
            (work / "page.txt").write_text(text)
            yield work / "page.txt"

    assert [path.read_text() for path in through(pages())] == ["a", "b"]


def test_what_can_be_read_only_once_cannot_be_returned_twice(work, through):
    (work / "a.csv").write_text("id")
    with (work / "a.csv").open("rb") as file, pytest.raises(refpass.LossyValue, match="read only once"):
        through({"a": file, "b": file})


def test_an_open_archive_is_no_file_object(work, through):
    with zipfile.ZipFile(work / "a.zip", "w") as archive, pytest.raises(refpass.LossyValue, match="return its Path"):
        through(archive)
