"""A user's DAG, for mypy and pyright. Each must report exactly the lines that end in `# error`."""

from typing import Annotated, Any

from airflow.sdk import XComArg
from typing_extensions import assert_type

import refpass


@refpass.task
def bare(day: str, limit: int = 1) -> list[int]:
    return [len(day)] * limit


@refpass.task("s3://bucket/prefix/", min_rows=1, retries=2)
def with_options(rows: Annotated[list[int], refpass.Read(min_rows=1)]) -> int:
    return sum(rows)


@refpass.output(min_rows=1)
@refpass.inputs
def wrapped(day: str) -> bytes:
    return day.encode()


def right(ref: refpass.Ref) -> None:
    assert_type(bare("2026-01-31"), XComArg)
    assert_type(bare.function("2026-01-31", limit=2), list[int])
    assert_type(with_options.function([1]), int)
    assert_type(with_options.override(task_id="other").function([1]), int)
    assert_type(bare.partial(limit=2).expand(day=["2026-01-31"]), XComArg)
    assert_type(wrapped("2026-01-31"), bytes)
    assert_type(refpass.load(ref, bytes), bytes)
    assert_type(refpass.load(ref, list[dict[str, int]]), list[dict[str, int]])
    assert_type(refpass.load(ref), Any)
    assert_type(refpass.save([1], "data/")["row_count"], int)


def wrong(ref: refpass.Ref) -> None:
    bare(1)  # error
    bare.function(dya="2026-01-31")  # error
    with_options.function("text")  # error
    with_options.override(retires=1)  # error
    wrapped(1)  # error
    refpass.task(min_row=1)  # error
    refpass.task(on_empty="fial")  # error
    refpass.output(min_row=1)  # error
    refpass.cleanup(qeueu="default")  # error
    refpass.Read(filter=[])  # error
    refpass.laod(ref)  # error
    print(ref["rows"])  # error
