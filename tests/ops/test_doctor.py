import sys

import pytest

import refpass.dags
from tests.rig import airflow, policies, servers


def failures(report):
    return {check["check"]: check["detail"] for check in report["checks"] if check["status"] == "failed"}


@pytest.mark.parametrize("bucket", ["local", "s3", "gcs", "azure"], indirect=True)
def test_a_healthy_store_passes_and_is_left_empty(bucket, cli):
    report = cli("doctor", bucket.uri, "--json")
    assert {check["check"]: check["status"] for check in report["checks"]} == {
        **dict.fromkeys(["settings", "connection", "write", "read", "list", "delete", "airflow"], "ok"),
        "backend": "note",
    }
    assert report["ok"] and not bucket.files()


def test_it_reports_the_backend_and_a_folder_that_workers_must_share(home, tmp_path):
    env = {"AIRFLOW__CORE__XCOM_BACKEND": "refpass.XComBackend", "AIRFLOW__CORE__EXECUTOR": "CeleryExecutor"}
    env |= {"AIRFLOW_HOME": home, "_AIRFLOW__SKIP_DATABASE_EXECUTOR_COMPATIBILITY_CHECK": 1}
    printed = airflow.command("refpass", "doctor", tmp_path, env=env).stdout
    assert "stores values above 40,960 bytes" in printed and "needs this folder on every worker" in printed


def test_a_missing_extra(cli, monkeypatch):
    monkeypatch.delitem(sys.modules["fsspec.registry"]._registry, "gs", raising=False)
    monkeypatch.setitem(sys.modules, "gcsfs", None)
    assert "pip install 'refpass[gcs]'" in failures(cli("doctor", "gs://lake", "--json", code=1))["connection"]


def test_an_unknown_connection(cli):
    assert "'nobody' is unknown" in failures(cli("doctor", "s3://nobody@lake", "--json", code=1))["connection"]


@pytest.mark.parametrize("bucket", ["s3"], indirect=True)
def test_a_missing_bucket(bucket, cli):
    assert "bucket does not exist" in failures(cli("doctor", f"{bucket.uri}-not", "--json", code=1))["write"]


@pytest.mark.parametrize(
    ("action", "check"),
    [("PutObject", "write"), ("GetObject", "read"), ("ListBucket", "list"), ("DeleteObject", "delete")],
)
def test_each_missing_permission_is_told_apart(action, check, minio, cli, setenv):
    setenv(policies.user_with(minio, policies.all_but(f"s3:{action}")))
    found = failures(cli("doctor", minio.uri, "--json", code=1))
    assert list(found) == [check]
    assert f"no permission to {check}" in found[check] and servers.PASSWORD not in found[check]


def doctor_with(between):
    """Runs the doctor DAG, and calls `between` after one worker wrote and before another reads."""
    with airflow.dag() as dag:
        refpass.dags.doctor(readers=1)
        dag.get_task("doctor_write") >> airflow.task(task_id="between")(between)() >> dag.get_task("doctor_read_0")
    done = airflow.run(dag)
    assert done.state == "failed"
    return done.error("doctor_read_0")


def test_the_dag_finds_a_folder_that_is_not_shared(base, tmp_path):
    assert "the folder is not shared" in doctor_with(lambda: base.rename(tmp_path / "another disk") and None)


def test_the_dag_finds_a_worker_without_the_backend(base, monkeypatch):
    from refpass.airflow import compat

    monkeypatch.setattr(compat, "xcom_class", lambda: refpass.XComBackend)
    assert "lacks the backend" in doctor_with(lambda: monkeypatch.setattr(compat, "xcom_class", compat.base_xcom))
