import json
from pathlib import Path

import pandas as pd
import pytest

import refpass
from tests.rig import airflow, servers
from tests.rig.airflow import task
from tests.rig.same import assert_same

pytestmark = pytest.mark.usefixtures("base")


def frame():
    return pd.DataFrame({"id": [1, 2, 3]})


def hand_off(uri=None, *, produce=frame, dag_options=None, run_options=None, **options):
    seen = []
    with airflow.dag(**dag_options or {}) as dag:
        made = refpass.task(uri, task_id="make", **options)(produce)()
        refpass.task(task_id="take")(lambda value: seen.append(value))(made)
    return airflow.run(dag, **run_options or {}), seen


@pytest.mark.parametrize("bucket", ["local", "s3", "gcs"], indirect=True)
def test_one_dag_runs_on_any_store(bucket):
    run, seen = hand_off(bucket.uri + "/extracts/{{ ds }}/{{ task_id }}-{{ try_number }}.parquet")
    assert run.assert_green().xcom("make")["path"] == bucket.uri + "/extracts/2026-01-31/make-1.parquet"
    assert_same(seen, [frame()])


def test_a_prefix_gets_a_new_name_for_each_write(tmp_path):
    dag_options = {"dag_id": "sales.daily"}
    runs = [hand_off(f"{tmp_path}/{{{{ dag_id }}}}", dag_options=dag_options)[0].xcom("make")["path"] for _ in range(2)]
    folders = Path(runs[0]).relative_to(tmp_path).parts
    assert (folders[:2], folders[3]) == (("sales.daily", "sales.daily"), "make")
    assert runs[0] != runs[1]
    assert all(Path(path).exists() for path in runs)


@pytest.mark.parametrize("spelling", ["argument", "uri", "setting"])
def test_credentials_come_from_a_connection_and_stay_out_of_xcom_and_logs(spelling, s3, monkeypatch, capfd, caplog):
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", s3.connection())
    if spelling == "setting":
        monkeypatch.setenv("AIRFLOW__REFPASS__CONN_ID", "lake")
        monkeypatch.setenv("AIRFLOW__REFPASS__BASE_URI", s3.uri)

    async def produce():
        return frame()

    uri = {"argument": s3.uri, "uri": s3.uri.replace("://", "://lake@"), "setting": None}[spelling]
    run, seen = hand_off(uri, produce=produce, conn_id="lake" if spelling == "argument" else None)
    ref = run.assert_green().xcom("make")
    assert (ref["conn_id"], [ref["path"]]) == ("lake", s3.files())
    assert_same(seen, [frame()])
    assert_same(refpass.load(ref), frame())
    assert servers.PASSWORD not in json.dumps(ref) + caplog.text + "".join(capfd.readouterr())


def test_an_unknown_connection_fails_before_the_function_runs(s3):
    run, _ = hand_off(s3.uri, conn_id="typo", produce=lambda: pytest.fail("it ran"))
    assert run.error("make").startswith("ConfigError: task 'make': the connection 'typo' is unknown")


def test_credentials_withdrawn_between_producer_and_consumer(minio, monkeypatch):
    monkeypatch.setenv("AIRFLOW_CONN_LAKE", minio.connection())
    with airflow.dag() as dag:
        made = refpass.task(minio.uri, conn_id="lake")(frame)()
        withdraw = task(task_id="withdraw")(
            lambda: monkeypatch.setenv("AIRFLOW_CONN_LAKE", minio.connection(password="old-pw-123"))
        )()
        made >> withdraw >> refpass.task(task_id="take")(lambda df: None)(made)
    error = airflow.run(dag).error("take")
    assert error.startswith("StorageError: argument 'df' of task 'take': no permission to read s3://")
    assert "'lake'" in error
    assert "old-pw-123" not in error


@pytest.mark.parametrize(
    ("template", "reason"),
    [
        ("{{ nope }}.parquet", "'nope' is undefined"),
        ("{{ params.missing }}/", "missing"),
        ("{{ ds ", "cannot be rendered"),
        ("{{ ti.__class__.__mro__ }}/", "unsafe"),
        ("{{ params.climb }}/a.parquet", "climbs"),
        ("{{ params.nothing }}/", "None"),
        ("{{ params.empty }}.parquet", "without a name"),
        ("{ ds }/a.parquet", "four in an f-string"),
        ("{run_id}/{{ ds }}/a.parquet", "run_id in single braces"),
        ("a.csv", "does not write '.csv'"),
    ],
)
def test_a_bad_template_is_a_config_error(template, reason, tmp_path):
    params = {"climb": "../in", "nothing": None, "empty": ""}
    run, _ = hand_off(f"{tmp_path}/out/{template}", dag_options={"params": params})
    assert run.error("make").startswith("ConfigError")
    assert reason in run.error("make")
    assert not list(tmp_path.rglob("a.*"))


def test_an_absolute_value_lands_below_the_templates_prefix(tmp_path):
    source = tmp_path / "a.json"
    source.write_text("input")
    run, _ = hand_off(f"{tmp_path}/out/{{{{ params.source }}}}", dag_options={"params": {"source": str(source)}})
    assert run.assert_green().xcom("make")["path"] == f"{tmp_path}/out{source}"
    assert source.read_text() == "input"


def test_a_rendered_value_stays_text_on_an_object_store(memory):
    run, seen = hand_off(memory.uri + "/{{ params.name }}.json", dag_options={"params": {"name": "why? #1"}})
    assert run.assert_green().xcom("make")["path"] == memory.uri + "/why~3F ~231.json"
    assert_same(seen, [frame()])


@pytest.mark.skipif(airflow.VERSION < (3, 0), reason="on 2.x every run has a logical date")
def test_ds_without_a_logical_date_suggests_run_id(tmp_path):
    run, _ = hand_off(f"{tmp_path}/{{{{ ds }}}}.parquet", run_options={"date": None})
    assert "use {{ run_id }}" in run.error("make")


def test_a_mapped_task_needs_its_own_exact_place(tmp_path):
    with airflow.dag() as dag:
        for name, template in {"shared": "all", "indexed": "{{ map_index }}", "named": "{{ args.items }}"}.items():
            refpass.task(f"{tmp_path}/{template}.json", task_id=name)(lambda items: [items]).expand(items=["a", "b"])
    run = airflow.run(dag)
    assert "several instances" in run.error("shared[0]")
    assert sorted(path.name for path in tmp_path.glob("*.json")) == ["0.json", "1.json", "a.json", "b.json"]


@pytest.mark.parametrize(("years", "files"), [([2025, 2026], []), ([2026], ["BR.json", "JP.json"])])
def test_a_fixed_path_needs_each_argument_that_varies(years, files, tmp_path):
    with airflow.dag() as dag:
        export = refpass.task(f"{tmp_path}/{{{{ args.country }}}}.json", task_id="export")(lambda country, year: [year])
        export.expand(country=["BR", "JP"], year=years)
    run = airflow.run(dag)
    assert sorted(path.name for path in tmp_path.glob("*.json")) == files
    assert files or "{{ args.year }}" in run.error("export[0]")


def test_braces_that_name_nothing_of_the_context_are_text(tmp_path):
    run, _ = hand_off(f"{tmp_path}/{{draft}}/a.parquet")
    assert run.assert_green().xcom("make")["path"] == f"{tmp_path}/{{draft}}/a.parquet"


def test_an_exact_place_takes_one_value(tmp_path):
    run, _ = hand_off(f"{tmp_path}/a.parquet", produce=lambda: {"train": frame(), "test": frame()})
    assert "is one file, but the result has 2 values" in run.error("make")


def test_the_default_folder_is_refused_under_a_remote_executor(monkeypatch):
    from refpass.airflow import settings

    monkeypatch.delenv("AIRFLOW__REFPASS__BASE_URI")
    assert settings.base_for_writing().uri.endswith("/refpass")
    monkeypatch.setenv("AIRFLOW__CORE__EXECUTOR", "CeleryExecutor")
    with pytest.raises(refpass.ConfigError, match="base_uri is not set, and CeleryExecutor"):
        settings.base_for_writing()


def test_allowed_uris_limits_what_is_resolved(tmp_path, monkeypatch):
    monkeypatch.setenv("AIRFLOW__REFPASS__ALLOWED_URIS", f"s3://other/, {tmp_path}/lake")
    hand_off(f"{tmp_path}/lake/a.parquet")[0].assert_green()
    hand_off()[0].assert_green()
    assert "allowed_uris" in hand_off(f"{tmp_path}/lake-2/a.parquet")[0].error("take")


def test_a_reference_in_a_triggers_conf_is_resolved_only_under_trusted_prefixes(base, tmp_path):
    seen = []
    conf = {"inside": refpass.save(frame(), base), "outside": refpass.save(frame(), tmp_path / "private")}
    with airflow.dag(render_template_as_native_obj=True) as dag:
        take = refpass.task(lambda df: seen.append(df))
        take.override(task_id="inside")("{{ dag_run.conf.inside }}")
        take.override(task_id="outside")("{{ dag_run.conf.outside }}")
        relayed = task(task_id="relay")(lambda dag_run=None: dag_run.conf["outside"])()
        take.override(task_id="relayed")(relayed)
    run = airflow.run(dag, run_conf=conf)
    assert_same(seen, [frame()])
    assert all("is not below [refpass] base_uri or allowed_uris" in run.error(name) for name in ("outside", "relayed"))
