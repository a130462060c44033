"""`@task.docker` and `@task.kubernetes`. Each function's text runs in a sandbox that has refpass and no Airflow."""

from __future__ import annotations

import base64
import json
import logging
import os
import re
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, Optional

import pandas as pd
import pytest
from typing_extensions import NotRequired, TypedDict

import refpass
from refpass import Read
from tests.rig import airflow, servers
from tests.rig.airflow import task

if TYPE_CHECKING:
    from collections.abc import Iterator

    import pyarrow as pa

    Ids = Annotated[pa.Table, Read(columns=["id"])]

MOST_CENTS = 1000
TOKEN = "a-constant-that-nothing-uses"
COLUMNS = ["cents"]
Dear = Annotated[pd.DataFrame, Read(columns=COLUMNS, filters=[("day", ">", date(2026, 1, 2))])]


class Named(TypedDict):
    orders: NotRequired[Annotated[list[dict], Read(filters=[("id", ">", 1)])]]


@dataclass
class Order:
    id: int


@pytest.fixture(autouse=True)
def store(engine, s3, setenv):
    """The worker has a connection, and the container has variables of its own."""
    setenv({"AIRFLOW_CONN_LAKE": s3.connection(), "AIRFLOW__REFPASS__BASE_URI": s3.uri.replace("://", "://lake@")})
    engine.env = s3.env
    return s3


def pod(image="my-image", **options):
    return task.kubernetes(image=image, in_cluster=False, config_file=os.environ["KUBECONFIG"], **options)


def docker(image="my-image", **options):
    return task.docker(image=image, docker_url=os.environ["DOCKER_HOST"], **options)


def served(function, container=pod, *, options=None, **output):
    return refpass.output(**output)(refpass.inputs(container(**options or {})(function)))


def orders():
    days = [date(2026, 1, n) for n in (1, 2, 3)]
    return pd.DataFrame({"id": [1, 2, 3], "cents": [Decimal("1.50"), Decimal("2"), None], "day": days})


def same(value):
    return value


def taken(*results):
    """The list that will hold what a plain task gets."""
    seen = []
    task(task_id="take")(lambda *values: seen.extend(values))(*results)
    return seen


def text_of(spec):
    """With what is in base64 decoded."""
    return spec + "".join(repr(base64.b64decode(each)) for each in re.findall(r"'([\w+/]{100,}={0,2})'", spec))


@pytest.mark.parametrize("container", [pod, docker])
def test_data_goes_from_the_store_to_the_container_and_back(container, engine, store):
    def score(orders: pd.DataFrame, factor) -> pd.DataFrame:
        import importlib.util

        assert not importlib.util.find_spec("airflow")
        return orders.assign(score=orders.id * factor)

    with airflow.dag() as dag:
        seen = taken(served(score, container, min_rows=3)(refpass.task(orders)(), factor=2))
        refpass.cleanup()
    run = airflow.run(dag, run_conf={"password": "in-the-conf"}).assert_green()

    pd.testing.assert_frame_equal(seen[0], orders().assign(score=[2, 4, 6]))
    assert (run.xcom("score")["row_count"], run.xcom("score")["conn_id"]) == (3, "lake")
    assert not [file for file in store.files() if file.endswith(".parquet")]
    assert "Stored 3 rows" in engine.logs[0]
    spec = text_of(engine.specs[0])
    assert "def score" in spec
    assert servers.PASSWORD not in spec
    assert "in-the-conf" not in spec


def test_the_decorators_are_taken_out_of_the_script():
    with airflow.dag() as dag:

        @refpass.output(
            min_rows=1,
        )
        @refpass.inputs
        @task.docker(image="my-image", docker_url=os.environ["DOCKER_HOST"])
        def factorial(n):
            return n * factorial(n - 1) if n else 1

        factorial(4)
    assert airflow.run(dag).assert_green().xcom("factorial") == 24


def test_large_values_of_plain_tasks_do_not_go_through_the_environment(engine):
    records = [{"id": n, "name": f"customer number {n}"} for n in range(5000)]

    def count(rows: list[dict], again: pd.DataFrame, literal):
        return [len(rows), again.name.iloc[-1], literal.cents.tolist()]

    with airflow.dag() as dag:
        plain = task(task_id="plain")(lambda: records)()
        seen = taken(served(count)(plain, plain, orders()))
    airflow.run(dag).assert_green()
    assert seen == [[5000, "customer number 4999", orders().cents.tolist()]]
    assert len(engine.specs[0]) < 30_000


def test_a_secret_beside_a_large_value_is_not_stored(store, setenv):
    setenv({"AIRFLOW_VAR_DB_PASSWORD": "open-sesame"})

    def log_in(job):
        return [len(job["login"]["password"]), len(job["login"]["ids"])]

    with airflow.dag() as dag:
        ids = task(task_id="ids")(lambda: list(range(10_000)))()
        seen = taken(served(log_in)({"login": {"password": "{{ var.value.db_password }}", "ids": ids}}))
    airflow.run(dag).assert_green()
    assert seen == [[11, 10_000]]
    assert store.files() and not [file for file in store.files() if b"open-sesame" in store.fs.cat(file)]


def test_a_list_of_results_is_joined_as_on_a_worker():
    def join(ids: list[int]):
        return ids

    with airflow.dag() as dag:
        results = [refpass.task(task_id=name)(same)(ids) for name, ids in [("few", [1, 2]), ("more", [3])]]
        seen = taken(served(join)(results))
    airflow.run(dag).assert_green()
    assert seen == [[1, 2, 3]]


def test_annotations_from_anywhere_in_the_file():
    def describe(inside: pl.LazyFrame, checking: Ids, alias: Dear, ref: refpass.Ref, named: Named, small: refpass.Ref):  # noqa: F821
        import polars as pl

        return [
            inside.select(pl.col("id").sum()).collect().item(),
            checking.column_names,
            alias.shape,
            ref["row_count"],
            named["orders"][0]["id"],
            "path" in small,
        ]

    with airflow.dag() as dag:
        made = refpass.task(orders)()
        seen = taken(served(describe)(made, made, made, made, {"orders": made}, 5))
    airflow.run(dag).assert_green()
    assert seen == [[6, ["id"], (1, 1), 3, 2, True]]


def test_optional_and_literal(engine):
    def first(rows: Optional[list[dict]], way: Literal["TOKEN", "orders"]):  # noqa: UP045
        return rows[0]["id"]

    with airflow.dag() as dag:
        served(first)(refpass.task(orders)(), "TOKEN")
    assert airflow.run(dag).assert_green().xcom("first") == 1
    assert TOKEN not in text_of(engine.specs[0])


def test_a_decorator_of_the_user_is_not_left_out():
    def hundredfold(function):
        return wraps(function)(lambda n: 100 * function(n))

    with airflow.dag() as dag:

        @refpass.output
        @task.docker(image="my-image", docker_url=os.environ["DOCKER_HOST"])
        @hundredfold
        def number(n):
            return n

        number(2)
    assert airflow.run(dag).error("number")  # as in plain Airflow, the script lacks it


def test_an_annotation_that_the_image_cannot_meet_fails_the_task():
    def total(orders: duckdb.DuckDBPyRelation):  # noqa: F821
        import duckdb

        return duckdb

    with airflow.dag() as dag:
        served(total)(refpass.task(orders)())
    assert re.search(r"ConfigError: .*'orders'.* lacks .*duckdb", airflow.run(dag).error("total"))


def test_streams_chunks_mapping_and_fan_in():
    def double(batches: Iterator[pd.DataFrame]):
        for batch in batches:
            yield batch.assign(id=batch.id * 2)

    def ids(chunk: pd.DataFrame, name):
        return chunk[["id"]]

    def total(parts: pd.DataFrame) -> int:
        return int(parts.id.sum())

    with airflow.dag() as dag:
        chunks = served(double, chunk_rows=2)(refpass.task(orders)())
        served(total, docker)(served(ids).partial(name="x").expand(chunk=chunks))
    run = airflow.run(dag).assert_green()
    assert ([run.xcom(f"ids[{n}]")["row_count"] for n in (0, 1)], run.xcom("total")) == ([2, 1], 12)


def test_a_task_maps_over_a_containers_long_list():
    def items():
        return [{"n": n, "text": "x" * 1500} for n in range(3)]

    with airflow.dag() as dag:
        task(task_id="each")(lambda item: item["n"]).expand(item=served(items)())
    run = airflow.run(dag).assert_green()
    assert [run.xcom(f"each[{n}]") for n in range(3)] == [0, 1, 2]


def test_files_keys_and_a_uri_of_its_own(store, tmp_path):
    def shout(notes: Path) -> dict:
        notes.with_name("loud.txt").write_text(notes.read_text().upper())
        return {"file": notes.with_name("loud.txt"), "pair": (1, 2)}

    def table(day, orders):
        return orders

    (tmp_path / "notes.txt").write_text("tea")
    with airflow.dag() as dag:
        loud = served(shout)(refpass.task(task_id="notes")(lambda: tmp_path / "notes.txt")())
        day = refpass.task(task_id="day")(lambda: date(2026, 1, 5))()
        own = served(table, uri=f"{store.uri}/out/{{{{ args.day }}}}.parquet")(day, refpass.task(orders)())
        read = task(task_id="read")(lambda file: file.read_text())(loud["file"])
        seen = taken(read, loud["pair"], own["path"])
    airflow.run(dag).assert_green()
    assert seen == ["TEA", (1, 2), f"{store.uri}/out/2026-01-05.parquet"]


def test_previous_drift_and_assets():
    def add(before: pl.DataFrame | None, rows):  # noqa: F821
        import polars as pl

        return pl.DataFrame({"total": [1 + (0 if before is None else before["total"][0])] * int(rows)})

    prices = airflow.Asset(f"prices{os.getpid()}")
    with airflow.dag() as dag:
        total = served(add, options={"outlets": [prices]}, max_row_drop=0.5)
        seen = taken(total(refpass.previous("add"), "{{ dag_run.conf.rows }}"))
    with airflow.dag() as other:
        of_asset = taken(refpass.task(task_id="latest")(_total_of)(prices))
    runs = [airflow.run(dag, airflow.DAY + timedelta(n), run_conf={"rows": rows}) for n, rows in enumerate([4, 4, 1])]
    airflow.run(other, airflow.DAY + timedelta(5)).assert_green()

    assert ([frame["total"][0] for frame in seen], of_asset) == ([1, 2], [2])
    assert runs[2].error("add").startswith("CheckFailed: task 'add': it has 75% fewer rows")


def _total_of(prices: pd.DataFrame):
    return int(prices.total[0])


def _is_cheap(frame, most=MOST_CENTS):
    return (frame.id * 600 <= most).all()


def _are_whole(frame):
    return pd.api.types.is_integer_dtype(frame.id) and _is_cheap(frame[:1])


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"check": _are_whole}, None),
        ({"check": _is_cheap}, "CheckFailed: task 'same': the check _is_cheap returned False."),
        ({"check": lambda frame: len(frame) > MOST_CENTS}, "CheckFailed: task 'same': the check <lambda> returned"),
        ({"min_rows": 4}, "EmptyData: task 'same': it returned 3 rows, and min_rows is 4"),
    ],
    ids=["passes", "function", "lambda", "min_rows"],
)
def test_checks_run_in_the_container(options, error):
    with airflow.dag() as dag:
        served(same, **options)(refpass.task(orders)())
    run = airflow.run(dag)
    assert run.error("same").startswith(error) if error else run.assert_green()
    assert (("same", "return_value") in run.xcoms()) == (not error)


@pytest.mark.parametrize(("on_empty", "state"), [("skip", "skipped"), ("warn", "success")])
def test_an_empty_result(on_empty, state, logged):
    with airflow.dag() as dag:
        served(same, docker, on_empty=on_empty)([])
    assert airflow.run(dag).states["same"] == state
    assert any("task 'same' returned no rows" in line for line in logged(logging.WARNING)) == (on_empty == "warn")


def test_a_container_without_credentials(engine, store):
    engine.env = {"AWS_ENDPOINT_URL": store.env["AWS_ENDPOINT_URL"]}
    with airflow.dag() as dag:
        served(same)(refpass.task(orders)())
    assert re.match(r"StorageError: argument 'value'.* no permission .*own credentials", airflow.run(dag).error("same"))


@pytest.mark.parametrize("container", [pod, docker])
@pytest.mark.parametrize("signal", [9, 0], ids=["killed", "exits"])
def test_a_container_that_ends_early_publishes_nothing(container, signal):
    def rows(signal):
        import os

        yield [{"n": 1}]
        os.kill(os.getpid(), signal)
        os._exit(0)

    with airflow.dag() as dag:
        served(rows, container)(signal)
    run = airflow.run(dag)
    assert run.error("rows")
    assert run.xcoms() == {}


def test_a_pod_that_is_killed_after_its_function_publishes_nothing(engine):
    engine.exit_code = 137
    with airflow.dag() as dag:
        served(same)([{"n": 1}])
    run = airflow.run(dag)
    assert (run.states, run.xcoms()) == ({"same": "failed"}, {})


def test_a_deferred_pod():
    with airflow.dag() as dag:
        seen = taken(served(same, options={"deferrable": True})(refpass.task(orders)()))
    airflow.run(dag).assert_green()
    pd.testing.assert_frame_equal(seen[0], orders())


def test_an_image_without_refpass_is_told_what_to_install():
    with airflow.dag() as dag:
        served(same, options={"image": "bare"})(refpass.task(orders)())
    assert re.match(r"ConfigError: .*'bare' needs refpass 0\.3 or newer .*pip install", airflow.run(dag).error("same"))


def test_an_image_with_an_older_refpass_is_told_the_same(monkeypatch):
    monkeypatch.setattr("refpass.handoff.job.VERSION", 2)  # as in a later worker
    with airflow.dag() as dag:
        served(same)(1)
    assert "needs refpass 0.3 or newer (it is older than the worker's)" in airflow.run(dag).error("same")


def test_an_image_with_another_pandas():
    with airflow.dag() as dag:
        seen = taken(served(same, options={"image": "old-pandas"})(refpass.task(orders)()))
    airflow.run(dag).assert_green()
    pd.testing.assert_frame_equal(seen[0], orders(), check_column_type=False)  # its labels are objects


def test_each_decorator_by_itself():
    def kind(value: list[dict]):
        return type(value).__name__

    with airflow.dag() as dag:
        made = refpass.task(orders)()
        seen = taken(
            refpass.inputs(pod(task_id="reads", do_xcom_push=True)(kind))(made),
            refpass.output(pod(task_id="stores")(kind))(made),
            refpass.inputs(pod(task_id="silent")(same))(made),
        )
    airflow.run(dag).assert_green()
    assert seen == ["list", "DataFrame", None]


@pytest.mark.parametrize("is_mounted", [True, False])
def test_a_folder_must_be_mounted(is_mounted, engine, base):
    base.mkdir()
    engine.mounts = [base] * is_mounted
    with airflow.dag() as dag:
        served(same, docker)([{"n": 1}])
    run = airflow.run(dag)
    assert run.assert_green() if is_mounted else "the worker finds no such file" in run.error("same")


def test_a_reference_in_the_conf_cannot_choose_a_place(minio):
    def count(rows: list[dict]):
        return len(rows)

    ref = refpass.save([{"n": 1}], minio.uri, storage_options=minio.options)
    with airflow.dag() as dag:
        served(count)("{{ dag_run.conf.rows }}")
    assert "allowed_uris" in airflow.run(dag, run_conf={"rows": json.dumps(ref)}).error("count")


def _takes_a_class(order: Order): ...


def _yields():
    yield 1


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: served(_takes_a_class), "the class Order is defined in the DAG's file"),
        (lambda: served(same, check=partial(_is_cheap, most=5)), "cannot be sent to the container"),
        (lambda: refpass.inputs(pod()(_yields))(), "Add @refpass.output"),
    ],
    ids=["class", "check", "stream"],
)
def test_what_cannot_work_is_an_error_when_the_dag_is_parsed(build, message):
    with airflow.dag(), pytest.raises(refpass.ConfigError, match=message):
        build()


def test_the_decorators_must_go_above():
    with pytest.raises(refpass.ConfigError, match=r"above @task\.kubernetes"):

        @task.kubernetes(image="my-image", in_cluster=False, config_file=os.environ["KUBECONFIG"])
        @refpass.inputs
        def below(rows):
            return rows


def test_the_recipe_for_a_pod_in_another_language(store):
    from airflow.providers.cncf.kubernetes.operators.pod import KubernetesPodOperator

    recipe = re.search(r"(?ms)^KubernetesPodOperator\(.*?^\)", (servers.ROOT / "docs/containers.md").read_text())[0]
    tool = 'python -c \'import pandas; print(pandas.read_parquet("orders.parquet")[["id"]].sum().to_json())\''
    recipe = recipe.replace("s3://my-bucket", store.uri).replace("my-tool orders.parquet", tool)
    with airflow.dag() as dag:
        totals = eval(recipe, {"KubernetesPodOperator": partial(KubernetesPodOperator, in_cluster=False)})
        refpass.task(task_id="extract")(orders)() >> totals
        refpass.task(task_id="total")(_first_id)(totals.output)
    assert airflow.run(dag).assert_green().xcom("total") == 6


def _first_id(rows: list[dict]):
    return rows[0]["id"]


def test_the_example(store):
    dag = airflow.parse(servers.ROOT / "examples/dags/containers.py")["containers"]
    assert airflow.run(dag).assert_green().xcom("report") == 100_000


def test_the_image_in_the_docs_is_the_one_that_is_tested():
    listed = re.search(r"pip install (fsspec.*)", (servers.ROOT / "docs/containers.md").read_text())[1].split()
    assert set(listed) <= set((servers.ROOT / ".ci/images/my-image.txt").read_text().splitlines())


def test_the_worker_reads_an_annotation_of_a_library_that_only_the_image_has(monkeypatch):
    from refpass.airflow.dag import signatures

    def add(before: polars.DataFrame | None):  # noqa: F821
        import polars

        return polars

    monkeypatch.setattr("refpass.values.annotations.find_spec", lambda name: None)
    names = signatures.names_for_container(add, {})
    wanted = signatures.wanted_for(add, "before", names)
    assert ("polars" in names, wanted.is_table, wanted.says_optional) == (True, True, True)
