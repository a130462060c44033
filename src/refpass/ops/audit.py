"""Which tasks fill the metadata database. Sizes are computed in SQL, so no value is fetched."""

from typing import Any

from refpass.airflow.metadata_db import Database

FINE, TIDY_UP, RESTRUCTURE = "fine", "tidy up", "restructure"
_FINE_BYTES = 2048
_TIDY_BYTES = 10 * 1024
# The most that a reference takes, with a long path.
_REF_BYTES = 2560
_ADVICE = {
    TIDY_UP: "Return less, add @refpass.output to it, or call refpass.enable() in its DAG.",
    RESTRUCTURE: "Add @refpass.output to it, or call refpass.enable() in its DAG. "
    "If it is not your code, set [core] xcom_backend to refpass.XComBackend.",
}


def audit(db: Database, limit: int) -> dict[str, Any]:
    size, text = db.size(), db.text()
    refs = f"(length({text}) - length(replace({text}, :mark, ''))) / 5"
    # Only the few large rows are searched for references.
    own = f"CASE WHEN {size} <= {_FINE_BYTES} THEN 0 WHEN {size} <= {_REF_BYTES} * {refs} THEN 0 ELSE {size} END"
    totals = db.rows(
        f"SELECT dag_id, task_id, count(*), sum({size}), max({size}), max({own}) "
        f"FROM {db.xcoms} GROUP BY dag_id, task_id",
        mark="xxh3:",
    )
    tasks = [
        {
            "dag_id": dag,
            "task_id": task,
            "xcoms": count,
            "bytes": int(total or 0),
            "largest": most or 0,
            "verdict": verdict(worst),
        }
        for dag, task, count, total, most, worst in totals
    ]
    tasks.sort(key=lambda task: -task["bytes"])
    rows = db.rows(
        f"SELECT dag_id, task_id, run_id, map_index, xcom_key, {size} AS size, {own} FROM {db.xcoms} "
        "WHERE value IS NOT NULL ORDER BY size DESC LIMIT :most",
        mark="xxh3:",
        most=limit,
    )
    names = ("dag_id", "task_id", "run_id", "map_index", "key", "bytes")
    offenders = [task for task in tasks if task["verdict"] != FINE]
    return {
        "xcoms": sum(task["xcoms"] for task in tasks),
        "bytes": sum(task["bytes"] for task in tasks),
        "offenders": len(offenders),
        "largest": [dict(zip(names, row, strict=False)) | {"verdict": verdict(row[-1])} for row in rows],
        "tasks": tasks[:limit],
        "next_steps": [
            {
                "dag_id": task["dag_id"],
                "task_id": task["task_id"],
                "verdict": task["verdict"],
                "advice": _ADVICE[task["verdict"]],
            }
            for task in offenders[:limit]
        ],
    }


def verdict(size: int | None) -> str:
    """`size` is 0 for an XCom that holds only references."""
    return FINE if (size or 0) <= _FINE_BYTES else TIDY_UP if (size or 0) <= _TIDY_BYTES else RESTRUCTURE
