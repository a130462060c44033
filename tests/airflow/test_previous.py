"""`refpass.previous`, `keep` and drift checks, through real runs."""

import datetime as dt
import logging
import shutil
from pathlib import Path

import pandas as pd
import pytest

import refpass
from tests.rig import airflow
from tests.rig.airflow import Asset, TriggerDagRunOperator, task

pytestmark = pytest.mark.usefixtures("base")
on_airflow_3 = pytest.mark.skipif(airflow.VERSION < (3, 0), reason="2.x has no such runs")


def day(number):
    return airflow.DAY + dt.timedelta(days=number)


def run(dag, number, **conf):
    return airflow.run(dag, day(number), run_conf={"day": number, **conf})


def today(dag_run):
    if dag_run.conf.get("fail"):
        raise RuntimeError("a bad day")
    return pd.DataFrame({"day": [dag_run.conf["day"]]})


def incremental(*, cleanup=False, **options):
    with airflow.dag() as dag:

        @refpass.task(**options)
        def merge(so_far: pd.DataFrame | None, dag_run=None):
            return pd.concat([so_far, today(dag_run)], ignore_index=True)

        merge(refpass.previous("merge"))
        if cleanup:
            refpass.cleanup()
    return dag


def days(done):
    return refpass.load(done.assert_green().xcom("merge")).day.tolist()


def results(base):
    return list(base.rglob("*.parquet"))


def test_the_first_run_a_failed_day_a_rerun_and_a_backfill(logged):
    dag = incremental()
    assert days(run(dag, 1)) == [1]
    assert run(dag, 3, fail=True).state == "failed"
    assert days(run(dag, 4)) == [1, 4]
    assert days(backfill := run(dag, 2)) == [1, 2]
    assert days(run(dag, 4)) == [1, 2, 4]
    assert days(run(dag, 5)) == [1, 2, 4, 5]
    assert f"Taking task 'merge' from the runs {backfill.run_id!r} (due {day(2)})" in logged(logging.INFO)


def test_an_unfinished_run_or_a_lost_result_is_never_replaced_by_an_older_one():
    dag = incremental()
    first, second = run(dag, 1), run(dag, 2)
    airflow.set_state(second, "merge", "running", run_state="running")
    assert "has not finished in the earlier run" in run(dag, 3).error("merge")
    airflow.set_state(second, "merge", "success", run_state="success")
    Path(second.xcom("merge")["path"]).unlink()
    error = run(dag, 3).error("merge")
    assert error.startswith("MissingData") and "cleanup()" in error and "keep=N" in error and "shared" not in error
    assert "refpass_previous" in error
    assert days(run(dag, 4, refpass_previous={"merge": first.run_id})) == [1, 4]
    assert days(run(dag, 5)) == [1, 4, 5]


def test_a_failed_run_that_is_marked_as_a_success_has_no_result():
    dag = incremental()
    run(dag, 1)
    airflow.set_state(run(dag, 2, fail=True), "merge", "success", run_state="success")
    assert days(run(dag, 3)) == [1, 3]


def test_a_task_that_was_cleared_in_a_finished_run_is_not_skipped():
    dag = incremental()
    run(dag, 1)
    airflow.set_state(second := run(dag, 2), "merge", None)
    third = run(dag, 3)
    assert "was cleared in the earlier run" in third.error("merge")
    airflow.set_state(second, "merge", "success")
    airflow.set_state(third, "merge", None)  # it never had a result
    assert days(run(dag, 4)) == [1, 2, 4]


@on_airflow_3
def test_runs_without_a_logical_date_count_also_from_before_the_index(base):
    dag = incremental()

    def manual(number):
        return airflow.run(dag, None, day(number), run_conf={"day": number})

    run(dag, 1)
    manual(2)
    assert days(run(dag, 3)) == [1, 2, 3]
    assert days(manual(4)) == [1, 2, 3, 4]
    shutil.rmtree(base / dag.dag_id / ".history")
    assert days(run(dag, 5)) == [1, 2, 3, 4, 5]


def test_cleanup_keeps_what_previous_needs_and_storage_stays_bounded(base):
    dag = incremental(cleanup=True, keep=3)
    done = [run(dag, number) for number in range(10)]
    assert days(done[-1]) == list(range(10))
    assert sorted(map(str, results(base))) == sorted(each.xcom("merge")["path"] for each in done[-3:])
    assert len(list(base.rglob("*.json"))) == 16  # the notes and the turns of eight runs
    assert run(dag, 3).error("merge").startswith("MissingData")


def test_nothing_kept_is_deleted_while_another_run_is_unfinished_and_prune_spares_it(base, cli):
    dag = incremental(cleanup=True, keep=2)
    first, _ = run(dag, 1), run(dag, 2)
    airflow.set_state(first, "merge", "success", run_state="running")
    run(dag, 3)
    assert len(results(base)) == 3
    airflow.set_state(first, "merge", "success", run_state="success")
    report = cli("prune", "--older-than", "0s", "--yes", "--json")
    assert (report["objects"], report["spared"]["objects"], days(run(dag, 4))) == (1, 2, [1, 2, 3, 4])
    assert "Spared 2 objects" in cli("prune", "--older-than", "0s")
    cli("prune", "--older-than", "0s", "--yes", "--include-kept")
    assert results(base) == []


def test_by_default_the_last_three_runs_can_run_again_and_a_failed_run_keeps_its_data(base):
    with airflow.dag() as dag:

        @refpass.task
        def merge(so_far: pd.DataFrame | None, dag_run=None):
            return pd.concat([so_far, pd.DataFrame({"day": [dag_run.conf["day"]]})], ignore_index=True)

        task(task_id="load")(lambda frame, dag_run: len(today(dag_run)))(merge(refpass.previous("merge")))
        refpass.cleanup()
    failed = run(dag, 0, fail=True)
    for number in range(1, 7):
        run(dag, number)
    assert len(results(base)) == 5 and Path(failed.xcom("merge")["path"]).exists()
    assert [days(run(dag, number)) for number in (4, 5, 6)][-1] == list(range(7))


def test_a_watermark_a_key_a_mapped_source_and_a_plain_source():
    seen = []
    with airflow.dag() as dag:

        @refpass.task
        def mark(dag_run=None, ti=None):
            ti.xcom_push("rows", [{"day": dag_run.conf["day"]}])
            return dt.datetime(2026, 1, dag_run.conf["day"])

        @refpass.task
        def take(since: dt.datetime | None, rows: list[dict] | None, each: pd.DataFrame | None, plain):
            seen.append([since, rows, each if each is None else each.day.tolist(), plain])

        mark(), task(task_id="plain")(lambda dag_run: dag_run.conf["day"])()
        refpass.task(task_id="each")(lambda n, dag_run: today(dag_run) * n).expand(n=[1, 10])
        previous = refpass.previous
        take(previous("mark"), previous("mark", key="rows"), previous("each", runs=2, min_runs=1), previous("plain"))
        refpass.cleanup()
    for number in (1, 2, 3):
        run(dag, number).assert_green()
    assert seen[0] == [None] * 4
    assert seen[2] == [dt.datetime(2026, 1, 2), [{"day": 2}], [1, 10, 2, 20], 2]


@pytest.mark.parametrize("by_asset", [False, True])
def test_a_window_over_another_dag_never_sees_the_future(by_asset):
    asset, seen = Asset(f"test://window/{by_asset}"), []
    with airflow.dag() as daily:
        refpass.task(keep=7, outlets=[asset])(today)()

    def weekly(**options):
        def report(week: pd.DataFrame):
            seen.append(week.day.tolist())

        source = {"source": asset} if by_asset else {"source": "today", "dag_id": daily.dag_id}
        with airflow.dag() as dag:
            refpass.task(report)(refpass.previous(**source, **options))
        return dag

    for number in (1, 3, 5, 2, 3):
        run(daily, number).assert_green()
    run(daily, 4, fail=True)
    run(weekly(runs=2), 4).assert_green()
    run(weekly(runs=7, min_runs=1, within=dt.timedelta(days=2)), 5).assert_green()
    assert seen == [[2, 3], [3, 5]]
    assert "has a result in 2 earlier runs, and min_runs is 3" in run(weekly(runs=3), 2).error("report")


def test_within_alone_takes_every_run_of_that_time_and_keep_takes_a_time(base):
    with airflow.dag() as daily:
        refpass.task(keep=dt.timedelta(days=3))(today)()
        refpass.cleanup()
    with airflow.dag() as weekly:

        @refpass.task
        def report(span: pd.DataFrame):
            return span.day.tolist()

        report(refpass.previous("today", dag_id=daily.dag_id, within=dt.timedelta(days=2)))
    for number in (0, 2, 3, 3.5, 4):  # one is an extra run, by hand
        run(daily, number).assert_green()
    assert run(weekly, 4).assert_green().xcom("report") == [2, 3, 3.5, 4]
    assert len(results(base)) == 4


@pytest.fixture(scope="module")
def mistaken(module_base):
    with airflow.dag() as other:
        refpass.task(today)()
    with airflow.dag() as dag:
        refpass.task(task_id="no_keep")(lambda given: 1)(refpass.previous("today", dag_id=other.dag_id))
        refpass.task(task_id="typo")(lambda given: 1)(refpass.previous("tpyo"))
        refpass.task(task_id="other_typo")(lambda given: 1)(refpass.previous("tdoay", dag_id=other.dag_id))
        task(task_id="no_inputs")(lambda given: 1)(refpass.previous("typo"))
    with module_base():
        run(other, 1)
        return run(dag, 2)


@pytest.mark.parametrize(
    ("name", "advice"), [("no_keep", "keep=2"), ("typo", "'typo'"), ("other_typo", "Check its id")]
)
def test_a_mistake_fails_the_task_with_advice(name, advice, mistaken):
    assert advice in mistaken.error(name)


def test_previous_fails_a_task_without_inputs(mistaken):
    assert mistaken.states["no_inputs"] == "failed"


@pytest.mark.parametrize("options", [{"runs": 0}, {"min_runs": 2}, {"within": 7}, {"formerly": "a"}], ids=str)
def test_a_wrong_option_is_refused(options):
    with pytest.raises(refpass.ConfigError):
        refpass.previous("a", **options)


def test_the_repr_has_no_address():
    assert " at 0x" not in repr(refpass.previous(Asset("test://a")))


def test_drift_fails_publishes_nothing_and_can_be_accepted(base):
    wide = {f"column_{n}": range(10) for n in range(300)}
    frames = {"usual": pd.DataFrame(wide), "narrow": pd.DataFrame(wide).iloc[:, :-1], "short": pd.DataFrame(wide)[:1]}
    with airflow.dag() as dag:
        checked = refpass.task(task_id="extract", on_schema_change="fail", max_row_drop=0.5)
        checked(lambda dag_run: frames[dag_run.conf["frame"]])()
        refpass.cleanup()
    run(dag, 1, frame="usual").assert_green()
    error = run(dag, 2, frame="narrow").error("extract")
    assert error.startswith("CheckFailed") and "  column_299  int64   -" in error
    assert "90% fewer rows" in run(dag, 3, frame="short").error("extract") and results(base) == []
    run(dag, 4, frame="short", refpass_accept_drift=True).assert_green()
    run(dag, 3, frame="short").assert_green()  # the run that failed, once more
    run(dag, 5, frame="short").assert_green()


def test_a_task_without_these_options_writes_only_its_result(base):
    with airflow.dag() as dag:
        refpass.task(task_id="take")(lambda frame: len(frame))(refpass.task(today)())
    done = run(dag, 1).assert_green()
    assert [str(path) for path in base.rglob("*") if path.is_file()] == [done.xcom("today")["path"]]


def test_tasks_after_cleanup_run_and_get_their_data(base):
    with airflow.dag() as dag:
        read_later, _ = (refpass.task(task_id=name)(today)() for name in ("read_later", "scratch"))
        refpass.cleanup() >> refpass.task(task_id="notify")(lambda frame: len(frame))(read_later)
    done = run(dag, 1).assert_green()
    assert (done.xcom("notify"), len(results(base))) == (1, 2)  # it could have pulled the other too


@on_airflow_3
def test_what_is_handed_to_another_run_is_kept(base, cli):
    with airflow.dag() as child:
        task(task_id="unused")(lambda: 1)()
    airflow.run(child)
    with airflow.dag() as dag:
        made = refpass.task(today)()
        TriggerDagRunOperator(task_id="trigger", trigger_dag_id=child.dag_id, conf={"file": made["path"]})
        refpass.task(task_id="scratch")(today)()
        refpass.cleanup()
    done = run(dag, 1).assert_green()
    cli("prune", "--older-than", "0s", "--yes")
    assert list(map(str, results(base))) == [done.xcom("today", "path")]


def optional_reader(dag_id, folder):
    with airflow.dag() as dag:

        @refpass.task
        def report(earlier: pd.DataFrame | None):
            return earlier is None

        report(refpass.previous("today", dag_id=dag_id))
    dag.fileloc = str(folder / "report.py")
    (folder / "report.py").write_text("# Airflow 2 stores the text of this file.")
    return dag


def test_a_mistyped_dag_id_is_no_first_run(tmp_path):
    assert "'dialy', which has never run and was not found" in run(optional_reader("dialy", tmp_path), 1).error(
        "report"
    )


def test_a_dag_in_the_same_folder_that_has_never_run_gives_none(tmp_path):
    (tmp_path / "new.py").write_text("from airflow import DAG\n\ndag = DAG('never_run', schedule=None)\n")
    assert run(optional_reader("never_run", tmp_path), 1).assert_green().xcom("report") is True


@pytest.mark.skipif((3, 0) <= airflow.VERSION < (3, 2), reason="these do not tell a task which DAGs there are")
def test_a_dag_from_elsewhere_that_has_never_run_gives_none(tmp_path):
    with airflow.dag() as other:
        refpass.task(today)()
    airflow.register(other)
    assert run(optional_reader(other.dag_id, tmp_path), 1).assert_green().xcom("report") is True
