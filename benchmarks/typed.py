"""The data that people really pass, on a local disk: typed rows, models, many categories and sparse columns."""

import datetime as dt
import json
import uuid
from decimal import Decimal
from functools import partial
from pathlib import Path

import refpass
from benchmarks import measuring, speed, workloads
from benchmarks.measuring import Figure
from benchmarks.workloads import Account, ValidatedAccount


def through_json(records, folder):
    (file := Path(folder, "value.json")).write_text(json.dumps(records, default=str))
    return json.loads(file.read_text())


def rows_by_hand(rows, folder):
    back = through_json(rows, folder)
    for row in back:
        row["id"], row["at"], row["amount"] = (
            uuid.UUID(row["id"]),
            dt.datetime.fromisoformat(row["at"]),
            Decimal(row["amount"]),
        )
        row["day"] = row["day"] and dt.date.fromisoformat(row["day"])
    return back


def tuples_by_hand(rows, folder):
    moment, day = dt.datetime.fromisoformat, dt.date.fromisoformat
    return [
        (uuid.UUID(key), moment(at), on and day(on), Decimal(amount), login, count)
        for key, at, on, amount, login, count in through_json(rows, folder)
    ]


def dataclasses_by_hand(rows, folder):
    return [Account(**record) for record in through_json(list(map(vars, rows)), folder)]


def pydantic_by_hand(rows, folder):
    return list(map(ValidatedAccount.model_validate, through_json([row.model_dump() for row in rows], folder)))


def by_refpass(value, folder, as_type):
    return refpass.load(refpass.save(value, folder), as_type)


# For each case: what builds it from a number of rows, that number, by hand, the annotation, the limit and the aim.
CASES = {
    "database rows": (workloads.database_rows, 200_000, rows_by_hand, None, 0.67, 0.3),
    "database rows as tuples": (workloads.tuple_rows, 200_000, tuples_by_hand, None, 0.67, 0.3),
    "dataclasses": (partial(workloads.models, Account), 200_000, dataclasses_by_hand, list[Account], 0.67, 0.35),
    "Pydantic models": (
        partial(workloads.models, ValidatedAccount),
        200_000,
        pydantic_by_hand,
        list[ValidatedAccount],
        1.0,
        0.7,
    ),
    "600,000 categories": (workloads.categories, 3_000_000, speed.by_hand, None, 1.0, 0.6),
    "sparse columns": (workloads.sparse, 1_000_000, speed.by_hand, None, 2, 1),
}


# For each case: the class, the values of its last field, and plainer values in their place.
PLANS, TIMES = list(workloads.Plan), [f"2026-01-31T08:{minute:02}:00" for minute in range(60)]
RICHER = {
    "dataclasses with an enum": (workloads.Subscriber, "plan", PLANS, ["basic", "team"]),
    "Pydantic models with an enum": (workloads.ValidatedSubscriber, "plan", PLANS, ["basic", "team"]),
    "Pydantic models with a parsed zone": (workloads.ValidatedLogin, "at", [f"{each}Z" for each in TIMES], TIMES),
}


def richer_rows(folder, empty):
    for case, (cls, field, *both) in RICHER.items():
        rich, plain = (workloads.models_with(cls, 200_000, **{field: values}) for values in both)
        jobs = {
            "with": partial(by_refpass, rich, folder, list[cls]),
            "not": partial(by_refpass, plain, folder, list[cls]),
        }
        richer, plainer = measuring.best_times(jobs, empty).values()
        yield Figure(
            "Time, to that of rows without", case, richer / plainer, 2, 1.5, f"{richer:.2f} s, {plainer:.2f} s"
        )


def figures():
    with measuring.folder() as (folder, empty):
        yield from richer_rows(folder, empty)
        for case, (build, rows, by_hand, as_type, must, aim) in CASES.items():
            value = build(rows)
            plain = value.sparse.to_dense() if case == "sparse columns" else value
            jobs = {"ours": partial(by_refpass, value, folder, as_type), "hand": partial(by_hand, plain, folder)}
            jobs["tenth"] = partial(by_refpass, build(rows // 10), folder, as_type)
            ours, theirs, tenth = measuring.best_times(jobs, empty).values()
            yield Figure(
                "Time on local disk, to by hand", case, ours / theirs, must, aim, f"{ours:.2f} s, {theirs:.2f} s"
            )
            yield Figure("Time for ten times as much", case, ours / tenth, 12, 10, f"{ours:.2f} s, {tenth:.2f} s")
            if "categories" in case:
                ours, theirs = refpass.save(value, folder)["size"], len(value.to_parquet())
                yield Figure(
                    "Stored bytes, to to_parquet's",
                    case,
                    ours / theirs,
                    1.15,
                    1.0,
                    f"{ours / 1e6:.0f} MB, {theirs / 1e6:.0f} MB",
                )
