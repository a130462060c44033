"""A connection means to refpass what it means to the provider's hook, for as long as the task runs."""

import gc
import json
import os
import signal
import threading
from datetime import timedelta
from importlib import import_module

import numpy as np
import pandas as pd
import pytest

import refpass
from refpass.airflow import connections, settings
from refpass.storage import uri
from tests.rig import airflow, policies, servers
from tests.rig.proxy import Proxy

ROWS = [{"n": 1}]


@pytest.fixture(autouse=True)
def amazon(base):
    pytest.importorskip("airflow.providers.amazon")


def hand_over(location, produce=lambda: ROWS, **options):
    with airflow.dag() as dag:
        made = refpass.task(location, task_id="produce", conn_id="lake", **options)(produce)()
        refpass.task(task_id="consume")(lambda rows: rows == ROWS)(made)
    return airflow.run(dag)


def test_s3_over_tls_with_a_private_authority(start, setenv):
    pytest.importorskip("trustme")
    url, authority = start(servers.minio_with_tls)
    fields = {"conn_type": "aws", "login": servers.USER, "password": servers.PASSWORD}
    extra = {"endpoint_url": url, "config_kwargs": {"retries": {"max_attempts": 0}}}
    setenv({"AIRFLOW_CONN_LAKE": json.dumps(fields | {"extra": extra | {"verify": authority}})})
    assert hand_over("s3://lake/a/").assert_green().xcom("consume") is True
    setenv({"AIRFLOW_CONN_LAKE": json.dumps(fields | {"extra": extra}), "AIRFLOW__REFPASS__TIMEOUT": 60})
    assert "CERTIFICATE_VERIFY_FAILED" in hand_over("s3://lake/a/").error("produce")


@pytest.mark.parametrize("size", [10, 30 * 2**20], ids=["one request", "several"])
def test_the_extras_of_an_aws_connection_reach_the_store(size, s3, setenv):
    of_s3 = {"extra_args": {"CacheControl": "no-store"}, "requester_pays": True}
    with Proxy(s3.options["endpoint_url"]) as proxy:
        setenv({"AIRFLOW_CONN_LAKE": s3.connection({"endpoint_url": proxy.url, "service_config": {"s3": of_s3}})})
        hand_over(f"{s3.uri}/a.bin", lambda: bytes(size)).assert_green()
    assert {headers.get("x-amz-request-payer") for _, headers in proxy.headers} == {"requester"}
    assert s3.fs.call_s3("head_object", Bucket=s3.uri[5:], Key="a.bin")["CacheControl"] == "no-store"


def test_credentials_that_are_replaced_while_the_function_runs(minio, setenv):
    user = policies.user_with(minio, policies.all_but("s3:PutBucketPolicy"))["AWS_ACCESS_KEY_ID"]
    setenv({"AIRFLOW_CONN_LAKE": minio.connection(login=user)})

    def outlive_the_credentials():
        yield from ROWS
        servers.mc(minio.options["endpoint_url"], "admin", "user", "remove", "local", user)
        setenv({"AIRFLOW_CONN_LAKE": minio.connection()})

    assert hand_over(f"{minio.uri}/", outlive_the_credentials).assert_green().xcom("consume") is True


def count_clients():
    gc.collect()
    return sum(
        type(each).__module__ == "refpass.storage.s3" and type(each).__name__ == "Client" for each in gc.get_objects()
    )


def test_a_process_keeps_one_client_for_a_connection_and_few_in_all(s3, setenv):
    setenv({f"AIRFLOW_CONN_LAKE{n}": s3.connection() for n in range(12)})
    ref = refpass.save(ROWS, f"{s3.uri}/", storage_options=s3.options) | {"conn_id": "lake0"}
    before = count_clients()
    assert [refpass.Stored.deserialize(ref, 3) for _ in range(50)] == [ROWS] * 50
    assert count_clients() <= before + 1
    for n in range(12):
        connections.open_store(uri.parse(s3.uri)._replace(conn_id=f"lake{n}"))
    assert count_clients() <= before + 8


def wasb_connection(azure):
    parts = dict(each.split("=", 1) for each in azure.options["connection_string"].split(";") if each)
    fields = {"host": parts["BlobEndpoint"], "login": parts["AccountName"], "password": parts["AccountKey"]}
    return json.dumps({"conn_type": "wasb", **fields})


def test_a_wasb_connection_with_a_login_and_a_password(azure, setenv):
    setenv({"AIRFLOW_CONN_LAKE": wasb_connection(azure)})
    assert hand_over(f"{azure.uri}/").assert_green().xcom("consume") is True


def test_a_uri_of_another_azure_account_is_refused(azure, setenv):
    setenv({"AIRFLOW_CONN_LAKE": wasb_connection(azure)})
    container = azure.uri.partition("://")[2]
    error = hand_over(f"abfss://{container}@other.dfs.core.windows.net/x.json").error("produce")
    assert error.startswith("ConfigError") and "the account 'other'" in error and not azure.files()
    hand_over(f"abfss://{container}@tests.dfs.core.windows.net/x.json").assert_green()
    assert azure.files() == [f"{azure.uri}/x.json"]


def in_parts():
    return pd.DataFrame(np.zeros((3_000_000, 2)))


def test_execution_timeout_ends_a_wait_for_a_store_that_has_stalled(s3, setenv):
    with Proxy(s3.options["endpoint_url"], lambda method, path: "stall") as proxy:
        setenv({"AIRFLOW_CONN_LAKE": s3.connection({"endpoint_url": proxy.url}), "AIRFLOW__REFPASS__TIMEOUT": 3600})
        try:
            error = hand_over(f"{s3.uri}/", in_parts, execution_timeout=timedelta(seconds=3)).error("produce")
        except import_module("airflow.exceptions").AirflowTaskTimeout as timeout:  # `dag.test()` on 2.x lets it out
            error = type(timeout).__name__
    assert error.startswith("AirflowTaskTimeout")


@pytest.mark.skipif(airflow.VERSION < (3, 0), reason="on 2.x the signal raises an exception, as a timeout does")
def test_sigterm_ends_such_a_wait_too(s3, setenv):
    once = threading.Lock()

    def stall_and_terminate(method, path):
        if once.acquire(blocking=False) and callable(signal.getsignal(signal.SIGTERM)):
            os.kill(os.getpid(), signal.SIGTERM)
        return "stall"

    with Proxy(s3.options["endpoint_url"], stall_and_terminate) as proxy:
        setenv({"AIRFLOW_CONN_LAKE": s3.connection({"endpoint_url": proxy.url}), "AIRFLOW__REFPASS__TIMEOUT": 30})
        assert "the task is ending" in hand_over(f"{s3.uri}/", in_parts).error("produce")


def test_a_pod_of_the_kubernetes_executor_needs_a_base_uri(monkeypatch):
    monkeypatch.delenv("AIRFLOW__REFPASS__BASE_URI")
    monkeypatch.setenv("AIRFLOW_IS_K8S_EXECUTOR_POD", "True")
    with pytest.raises(refpass.ConfigError, match="base_uri is not set, and KubernetesExecutor"):
        settings.base_for_writing()


@pytest.mark.parametrize("extra", [{}, {"verify": False}], ids=["only keys", "through the hook"])
def test_a_connection_uses_the_native_client(extra, s3, setenv):
    with Proxy(s3.options["endpoint_url"]) as proxy:
        setenv({"AIRFLOW_CONN_LAKE": s3.connection({"endpoint_url": proxy.url, "region_name": "eu-west-1", **extra})})
        hand_over(f"{s3.uri}/a.json").assert_green()
    assert not any("botocore" in headers["user-agent"].lower() for _, headers in proxy.headers)
    assert all(
        f"{servers.USER}/" in each["authorization"] and "eu-west-1" in each["authorization"]
        for _, each in proxy.headers
    )


@pytest.mark.parametrize(
    ("conn_id", "allowed", "is_read"), [("lake", "", True), ("other", "", False), ("other", "other@", True)]
)
def test_a_reference_in_the_conf_cannot_choose_a_connection(conn_id, allowed, is_read, s3, setenv):
    ref = refpass.save(ROWS, s3.uri, storage_options=s3.options) | {"conn_id": conn_id}
    with Proxy(s3.options["endpoint_url"]) as other, airflow.dag(render_template_as_native_obj=True) as dag:
        setenv({"AIRFLOW_CONN_LAKE": s3.connection(), "AIRFLOW_CONN_OTHER": s3.connection({"endpoint_url": other.url})})
        setenv({"AIRFLOW__REFPASS__BASE_URI": s3.uri.replace("://", "://lake@")})
        setenv({"AIRFLOW__REFPASS__ALLOWED_URIS": allowed and s3.uri.replace("://", f"://{allowed}")})
        refpass.task(task_id="take")(lambda rows: rows == ROWS)("{{ dag_run.conf.rows }}")
        run = airflow.run(dag, run_conf={"rows": ref})
    assert run.assert_green().xcom("take") if is_read else "names the connection 'other'" in run.error("take")
    assert bool(other.headers) == bool(allowed)


@pytest.mark.parametrize("extra", [{}, {"verify": False}], ids=["only keys", "through the hook"])
@pytest.mark.parametrize("configured", [{"anon": True}, {"key": "another", "secret": "wrong"}], ids=["anon", "keys"])
def test_a_connections_credentials_win_over_those_in_fsspecs_configuration(configured, extra, s3, setenv, monkeypatch):
    with Proxy(s3.options["endpoint_url"]) as proxy:
        setenv({"AIRFLOW_CONN_LAKE": s3.connection({"endpoint_url": proxy.url, **extra})})
        monkeypatch.setitem(import_module("fsspec.config").conf, "s3", configured)
        store = connections.open_store(uri.parse(s3.uri)._replace(conn_id="lake"))
        store.delete(f"{s3.uri}/a")
        assert not list(store.list(s3.uri))
    assert all(f"{servers.USER}/" in each["authorization"] for _, each in proxy.headers)


def test_a_reference_in_the_conf_is_read_with_the_connection_of_its_prefix(s3, setenv):
    ref = refpass.save(ROWS, s3.uri, storage_options=s3.options)
    setenv(
        {
            "AIRFLOW_CONN_PARTNER": s3.connection(),
            "AIRFLOW__REFPASS__ALLOWED_URIS": s3.uri.replace("://", "://partner@"),
        }
    )
    with airflow.dag(render_template_as_native_obj=True) as dag:
        refpass.task(task_id="take")(lambda rows: rows == ROWS)("{{ dag_run.conf.rows }}")
    assert airflow.run(dag, run_conf={"rows": ref}).assert_green().xcom("take") is True


def test_an_object_storage_path_keeps_its_connection(through):
    path = through([airflow.ObjectStoragePath("s3://bucket/a.csv", conn_id="lake")])[0]
    conn_id = getattr(path, "conn_id", None) or path.storage_options["conn_id"]
    assert (path.protocol, path.path, conn_id) == ("s3", "bucket/a.csv", "lake")
