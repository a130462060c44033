"""The CPU time of tasks that a real scheduler starts, each in a process of its own."""

from pathlib import Path

from benchmarks import measuring
from benchmarks.measuring import Figure
from tests.rig import deployment

DAGS = Path(__file__).parent / "dags"
SIZES = (100, 1000)


def figures():
    with measuring.folder() as (folder, _):
        times = Path(folder, "times")
        times.mkdir()
        env = {"TIMES_FOLDER": str(times), "AIRFLOW__CORE__PARALLELISM": "1"}
        with deployment.local(Path(folder), [DAGS], [DAGS.with_name("plugins")], env) as deployed:
            for _ in range(measuring.ROUNDS):
                for style in ("plain", "decorators", "enable"):
                    deployed.trigger(f"small_{style}").wait().assert_green()
                for style in ("decorators", "enable"):
                    for size in SIZES:
                        _run_only_the_ends(deployed, f"{style}_{size}")

        def least(dag_id, task_id):
            return min(map(float, Path(times, f"{dag_id}.{task_id}").read_text().split()))

        plain = least("small_plain", "add_one")
        for style in ("decorators", "enable"):
            ours = least(f"small_{style}", "add_one")
            yield _ratio("CPU of a task with a small value, to a plain task", style, ours, plain, 2, 1.25)
            small, large = (least(f"{style}_{size}", "produce") for size in SIZES)
            yield _ratio("CPU of a producer among 1,000 tasks, to 100", style, large, small, 1.5, 1.1)
            small, large = (least(f"{style}_{size}", "refpass_cleanup") for size in SIZES)
            yield _ratio("CPU of cleanup among 1,000 tasks, to 100", style, large, small, 12, 10)


def _ratio(work, case, seconds, baseline, must, aim):
    return Figure(work, case, seconds / baseline, must, aim, f"{1000 * seconds:.0f} ms, {1000 * baseline:.0f} ms")


def _run_only_the_ends(deployed, dag_id):
    """Running a thousand tasks would take many minutes, so those in the middle count as done."""
    deployed.set_paused(dag_id, True)
    run = deployed.trigger(dag_id)
    done = "UPDATE task_instance SET state = 'success' WHERE run_id = :run AND task_id LIKE 'step%'"
    deployed.sql(done, run=run.run_id)
    deployed.set_paused(dag_id, False)
    run.wait().assert_green()
    assert run.states["refpass_cleanup"] == "success"
