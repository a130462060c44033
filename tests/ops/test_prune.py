import json
import os
import shutil
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import refpass
from refpass.airflow import metadata_db
from refpass.storage import names
from refpass.storage.local import LocalStore
from tests.rig import airflow, database, policies
from tests.rig.proxy import Proxy

LIFE = Path(__file__).parent / "dags/life.py"
ORPHANS = ("--orphans", "--grace", "0s")


def stem(prefix, dag="known", run="r"):
    return f"{prefix}/{names.task_stem(names.owner(dag, run, 't'), 'return_value', -1, 1)}"


def touch(path, days=0):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text("data")
    os.utime(path, (Path(path).stat().st_mtime - days * 86_400,) * 2)
    return Path(path)


@pytest.fixture
def db(tmp_path):
    """The columns that prune reads, in a database that knows one DAG."""
    url = f"sqlite:///{tmp_path}/small.db"
    database.execute(
        url,
        "CREATE TABLE xcom (dag_id, run_id, task_id, map_index, key, value TEXT)",
        "CREATE TABLE dag_run (dag_id, run_id, state)",
        "INSERT INTO dag_run VALUES ('known', 'r', 'success'), ('known', 'busy: +1', 'running')",
    )
    return url


@pytest.mark.parametrize(
    ("bucket", "server"),
    [
        ("local", None),
        pytest.param("s3", "postgres_server", marks=pytest.mark.slow),
        pytest.param("gcs", None, marks=pytest.mark.slow),
    ],
    indirect=["bucket"],
)
def test_orphans_after_db_clean_and_a_deleted_run(bucket, server, home, request, cli):
    env = {"AIRFLOW_HOME": home, "AIRFLOW__DATABASE__SQL_ALCHEMY_CONN": f"sqlite:///{home}/airflow.db"}
    if server:
        pytest.importorskip("asyncpg")
        env = database.migrated(request.getfixturevalue(server), home)
    url = env["AIRFLOW__DATABASE__SQL_ALCHEMY_CONN"]
    env |= {"AIRFLOW__REFPASS__BASE_URI": bucket.uri, "AIRFLOW__CORE__XCOM_BACKEND": "refpass.XComBackend"}

    def pruned(*options):
        before = bucket.files()
        report = cli("prune", bucket.uri, "--db", url, "--json", *options)
        gone = set(before) - set(bucket.files())
        assert len(gone) == (0 if report["dry_run"] else report["objects"])
        return report, {(owner.dag, owner.task) for owner in (names.recognize(path).owner for path in gone)}

    airflow.run_file(home, f"{LIFE}:old", env=env)["old"].assert_green()
    assert pruned(*ORPHANS, "--yes")[1] == set()
    clean = ["db", "clean", "--clean-before-timestamp", "2100-01-01", "--tables", "xcom", "--skip-archive", "--yes"]
    airflow.command("airflow", *clean, env=env)
    for done in airflow.run_file(home, f"{LIFE}:deleted", f"{LIFE}:recent", env=env).values():
        done.assert_green()
    airflow.command("airflow", "dags", "delete", "deleted", "--yes", env=env)
    bucket.fs.pipe_file(f"{bucket.uri}/old/notes.json", b"mine")

    assert pruned("--orphans", "--yes")[1] == set()
    dry, _ = pruned(*ORPHANS)
    assert {row["dag_id"]: row["objects"] for row in dry["dags"]} == {"old": 4, "deleted": 1}
    report, owners = pruned(*ORPHANS, "--yes")
    assert (report["dags"], owners) == (dry["dags"], {("old", "frame"), ("old", "parts"), ("deleted", "frame")})
    assert pruned("--older-than", "0s", "--yes")[1] == {
        ("old", "published"),
        ("recent", "nested"),
        ("recent", "by_the_backend"),
    }
    assert bucket.files() == [f"{bucket.uri}/old/exact.parquet", f"{bucket.uri}/old/notes.json"]


def test_a_run_that_is_writing_loses_nothing(home, base):
    assert airflow.run_file(home, f"{LIFE}:during")["during"].assert_green().xcom("count") == 10


def test_age_selects_old_objects_of_finished_runs_and_what_killed_writers_left(base, db, cli):
    parts = stem(base)
    old = [stem(base) + ".json", f"{parts}/part-00000.parquet", names.temporary(f"{parts}/part-00001.parquet")]
    old = [touch(path, days=15) for path in [*old, names.temporary(stem(base))]]
    kept = [touch(stem(base) + ".json", days=13), touch(stem(base, run="busy: +1") + ".json", days=15)]
    assert "Would delete 4 of 6 objects" in cli("prune", "--db", db, "--older-than", "14d")
    assert all(path.exists() for path in old)
    assert "Deleted 4 of 6 objects" in cli("prune", "--db", db, "--older-than", "14d", "--yes")
    assert {path for path in base.rglob("*") if path.is_file()} == set(kept)


def test_a_users_files_copies_and_what_is_behind_a_link_stay(base, db, cli, tmp_path):
    ours, outside = touch(stem(base) + ".json"), touch(stem(tmp_path / "outside", run="linked") + ".json")
    (base / "known/linked").symlink_to(outside.parents[1])
    (link := Path(stem(base) + ".json")).symlink_to(outside)
    users = [touch(ours.with_name(name)) for name in ("return_value.json", ours.name + ".bak", "part-00000.parquet")]
    users.append(touch(base / "known/copy/t" / ours.name))
    assert cli("prune", "--db", db, *ORPHANS, "--yes", "--json")["objects"] == 1
    assert not ours.exists() and all(path.exists() for path in [outside, link, *users])


def test_nothing_is_deleted_when_the_database_cannot_be_read(base, db, cli):
    path = touch(stem(base) + ".json")
    database.execute(db, "ALTER TABLE xcom RENAME COLUMN value TO other")
    assert "cannot read the database" in cli("prune", "--db", db, *ORPHANS, "--yes", code=1)
    assert path.exists()


def test_it_asks_about_a_database_that_knows_none_of_the_dags(base, db, cli):
    path = touch(stem(base, dag="theirs") + ".json")
    assert "Is it the right one?" in cli("prune", "--db", db, *ORPHANS, "--yes", code=2)
    assert path.exists()
    cli("prune", "--db", db, *ORPHANS, "--yes", "--unknown-dags")
    assert not path.exists()


def test_each_object_that_cannot_be_deleted_is_reported(minio, db, cli, setenv):
    minio.fs.pipe(dict.fromkeys(paths := sorted(stem(minio.uri) + ".json" for _ in range(3)), b"1"))
    setenv(policies.user_with(minio, policies.all_but("s3:DeleteObject")))
    report = cli("prune", minio.uri, "--db", db, *ORPHANS, "--yes", "--json", code=1)
    assert (report["objects"], [failure["path"] for failure in report["failures"]]) == (0, paths)


def test_a_bucket_is_listed_once_and_to_its_last_page(minio, db, cli, setenv):
    minio.fs.pipe({stem(minio.uri) + ".json": b"1" for _ in range(1100)}, batch_size=8)
    with Proxy(minio.options["endpoint_url"]) as proxy:
        setenv(minio.env | {"AWS_ENDPOINT_URL": proxy.url})
        assert cli("prune", minio.uri, "--db", db, *ORPHANS, "--json")["objects"] == 1100
    assert len(proxy.requests) == 2


def test_many_objects_show_progress(base, db, cli):
    first = touch(stem(base) + ".json")
    for number in range(10_000):
        os.link(first, first.with_name(f"{first.stem}-{number}.json"))
    printed = cli("prune", "--db", db, *ORPHANS, "--yes")
    assert all(line in printed for line in ("Listed 10,000 objects", "Deleted 10,000 objects", "Deleted 10,001 of"))


WRAPPINGS = [
    lambda ref: ref,
    lambda ref: [1, {"a": [ref]}],
    lambda ref: {"refpass_xcom": ref},
    lambda ref: {"__classname__": "builtins.tuple", "__data__": [ref]},
    lambda ref: json.dumps(ref),
    lambda ref: ref["path"],
]
VALUES = [lambda: [1], lambda: iter([[{"n": 1}], [{"n": 2}]]), lambda: b"bytes"]


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from(VALUES), st.none() | st.sampled_from(WRAPPINGS), st.booleans()), max_size=5))
def test_exactly_what_nothing_refers_to_is_selected(db, cli, tmp_path, results):
    shutil.rmtree(prefix := tmp_path / "saved", ignore_errors=True)
    database.execute(db, "DELETE FROM xcom")
    refs = [refpass.save(make(), prefix) for make, _, _ in results]
    for ref, (_, wrap, passed_on) in zip(refs, results, strict=True):
        if wrap:
            held = refpass.save({1: pd.DataFrame({"n": [1]}), 2: ref}, prefix) if passed_on else ref
            text = json.dumps(held if passed_on else wrap(ref)).replace(":", "\\:")
            database.execute(db, f"INSERT INTO xcom VALUES ('known', 'r', 't', -1, 'k', '{text}')")
    cli("prune", prefix, "--db", db, *ORPHANS, "--yes")
    for ref, (make, wrap, _) in zip(refs, results, strict=True):
        if wrap:
            assert refpass.load(ref) == refpass.load(refpass.save(make(), tmp_path / "again"))
        else:
            assert not list(prefix.glob(Path(ref["path"]).name + "*"))


@pytest.mark.parametrize(
    ("options", "reason"), [((), "say what to delete"), (("--older-than", "14"), "not a duration")]
)
def test_what_to_delete_is_never_guessed(options, reason, cli):
    assert reason in cli("prune", "--yes", *options, code=2)


def test_what_a_queued_runs_conf_holds_and_what_a_running_task_saved_are_kept(base, db, cli):
    handed_on, saved, old = touch(stem(base) + ".json", days=2), *(Path(refpass.save([1], base)["path"]) for _ in "ab")
    os.utime(old, (0, 0))
    database.execute(
        db,
        *(f"ALTER TABLE dag_run ADD COLUMN {column}" for column in ("conf", "start_date")),
        f"""UPDATE dag_run SET conf = '["{handed_on}"]', start_date = '2001-01-01' WHERE state = 'running'""",
    )
    for options in (ORPHANS, ("--older-than", "0s")):
        cli("prune", "--db", db, *options, "--yes")
    assert [path.exists() for path in (handed_on, saved, old)] == [True, True, False]


def test_a_run_that_is_cleared_during_the_listing_loses_nothing(base, db, cli, monkeypatch):
    path, listing = touch(stem(base) + ".json", days=2), LocalStore.list

    def clearing(store, prefix):
        database.execute(db, "UPDATE dag_run SET state = 'queued'")
        return listing(store, prefix)

    monkeypatch.setattr(LocalStore, "list", clearing)
    assert cli("prune", "--db", db, "--older-than", "1d", "--yes", "--json")["objects"] == 0 and path.exists()


@pytest.mark.parametrize(
    "value",
    [b"\x80\x04N.", json.dumps("s3://b/xcom/d/r/t/0b9f6c1e-7a54-4c5e-9d0a-3f1f2a6b8c7d").encode()],
    ids=["a pickle", "common.io"],
)
def test_no_orphan_is_deleted_while_an_xcom_cannot_be_read(value, base, db, cli):
    path = touch(stem(base) + ".json")
    columns = "dag_id, run_id, task_id, map_index, key, value BLOB"
    insert = "INSERT INTO xcom VALUES ('known', 'r', 't', -1, 'k', :value)"
    database.execute(db, "DROP TABLE xcom", f"CREATE TABLE xcom ({columns})", insert, value=value)
    assert "Nothing was deleted" in cli("prune", "--db", db, *ORPHANS, "--yes", code=2)
    assert path.exists()


def test_times_from_mysql_are_in_utc_whatever_the_servers_zone(mariadb_server):
    url = database.create(mariadb_server)
    table = "CREATE TABLE dag_run (start_date TIMESTAMP)"
    database.execute(url, "SET time_zone = '+00:00'", table, "INSERT INTO dag_run VALUES ('2026-01-31 10:00')")
    database.execute(url, "CREATE TABLE xcom (value TEXT)", "SET GLOBAL time_zone = '+08:00'")
    try:
        with metadata_db.connect(url) as db:
            assert [time.hour for (time,) in db.rows("SELECT start_date FROM dag_run")] == [10]
    finally:
        database.execute(url, "SET GLOBAL time_zone = SYSTEM")
