"""The commands' reports as tables for people. Names and values are always printed as text, never as markup."""

from collections.abc import Iterable
from typing import Any
from urllib.parse import unquote

from rich.console import Console, OverflowMethod
from rich.filesize import decimal
from rich.table import Table
from rich.text import Text

from refpass.handoff.results import count_text
from refpass.transfer.inspecting import escaped, printable

_STYLES = {"fine": "green", "ok": "green", "tidy up": "yellow", "note": "yellow", "restructure": "red", "failed": "red"}
_NUMBERS = {"XComs", "Size", "Total", "Largest", "Objects", "Rows", "Age"}
_WIDE = 10_000


def _console() -> Console:
    console = Console(highlight=False)
    return console if console.is_terminal else Console(highlight=False, width=_WIDE)  # a pipe gets whole lines


def say(text: str = "") -> None:
    _console().print(Text(printable(text)), soft_wrap=True)


def table(
    headers: Iterable[str],
    rows: Iterable[Iterable[Any]],
    *,
    plain: bool = False,
    overflow: OverflowMethod | None = None,
) -> None:
    """`plain` is for a user's data, whose words mean nothing to us."""
    grid = Table(box=None, pad_edge=False)
    for header in headers:
        right = header in _NUMBERS and not plain
        grid.add_column(
            Text(printable(header)),
            justify="right" if right else "left",
            overflow=overflow or ("ellipsis" if plain else "fold"),
            no_wrap=right,
        )
    for row in rows:
        grid.add_row(*(Text(printable(str(cell)), "" if plain else _STYLES.get(str(cell), "")) for cell in row))
    _console().print(grid)


def audit(report: dict[str, Any]) -> None:
    say(f"{report['xcoms']:,} XComs hold {decimal(report['bytes'])}.")
    if report["xcoms"]:
        say()
        table(
            ["DAG", "Task", "Run", "Key", "Size", "Verdict"],
            (
                [x["dag_id"], x["task_id"], x["run_id"], x["key"], decimal(x["bytes"]), x["verdict"]]
                for x in report["largest"]
            ),
        )
        say()
        table(
            ["DAG", "Task", "XComs", "Total", "Largest", "Verdict"],
            (
                [t["dag_id"], t["task_id"], f"{t['xcoms']:,}", decimal(t["bytes"]), decimal(t["largest"]), t["verdict"]]
                for t in report["tasks"]
            ),
        )
    say()
    say("What to do next:" if report["offenders"] else "Nothing to do: every XCom is small, or holds only references.")
    for step in report["next_steps"]:
        say(f"  {step['dag_id']}.{step['task_id']}: {step['advice']}")
    if more := report["offenders"] - len(report["next_steps"]):
        say(f"  And {more:,} more tasks. Raise --limit to see them.")


def check(report: dict[str, Any]) -> None:
    for finding in report["findings"]:
        say("{file}:{line}: {level}: {message}".format(**finding))
    warnings = len(report["findings"]) - report["failures"]
    say(f"Checked {report['dags']:,} DAGs: {report['failures']:,} errors, {warnings:,} warnings.")


def doctor(report: dict[str, Any]) -> None:
    table(["Check", "Result", "Detail"], (finding.values() for finding in report["checks"]))


def _totals(dags: list[dict[str, Any]]) -> None:
    rows = ([each["dag_id"] or "(saved)", f"{each['objects']:,}", decimal(each["bytes"])] for each in dags)
    table(["DAG", "Objects", "Size"], rows)


def prune(report: dict[str, Any]) -> None:
    if report["dags"]:
        _totals(report["dags"])
    if spared := report["spared"]["objects"]:
        say(
            f"Spared {spared:,} objects, {decimal(report['spared']['bytes'])}, that `keep` protects. "
            "--include-kept takes them."
        )
    for failure in report["failures"]:
        say(f"Not deleted: {failure['error']}")
    amount = (
        f"{report['objects']:,} of {report['listed']:,} objects below {report['prefix']}, {decimal(report['bytes'])}"
    )
    say(
        f"Would delete {amount}. This was a dry run: add --yes to delete."
        if report["dry_run"]
        else f"Deleted {amount}."
    )


def ls(report: dict[str, Any]) -> None:
    if not report["values"]:
        say("Nothing is stored.")
        return
    table(
        ["DAG", "Run", "Task", "Rows", "Size", "Age"],
        (
            [
                v["dag_id"] or "(saved)",
                v["run_id"],
                v["task_id"],
                "-" if v["rows"] is None else f"{v['rows']:,}",
                decimal(v["bytes"]),
                _age(v["age_seconds"]),
            ]
            for v in report["values"]
        ),
    )
    say()
    _totals(report["dags"])


def _age(seconds: int | None) -> str:
    if seconds is None:
        return "-"
    size, unit = next(each for each in ((86_400, "d"), (3600, "h"), (60, "m"), (1, "s")) if each[0] <= max(seconds, 1))
    return f"{seconds // size}{unit}"


def show(report: dict[str, Any]) -> None:
    if "comparison" in report:
        _comparison(report["comparison"])
        return
    if "run" in report:
        say(f"The run {report['run']}")
    for value in report["values"]:
        ref = value["reference"]
        if "pull" in value:
            say(f"{value['pull']}:")
        if "argument" in value:
            say(f"Argument {value['argument']!r}:")
        say(ref["path"])
        what = unquote(ref["file_name"]) if "file_name" in ref else f"{ref['type']} as {ref['format']}"
        say(f"{what}: {count_text([ref])}, {decimal(ref['size'])}")
        if value["profile"]:
            say()
            columns = (["-" if fact is None else fact for fact in column.values()] for column in value["profile"])
            table(["Column", "Type", "Missing", "Minimum", "Maximum"], columns, plain=True)
        for note in value["notes"]:
            say(note)
        say()
        if value["rows"]:
            table(value["columns"], value["rows"], plain=True)
            if len(value["columns"]) < len(value["profile"]):
                say(f"The rows show {len(value['columns']):,} of the columns.")
            say("" if value["verified"] or report["verified"] else "These rows are not verified. --verify checks them.")
    for name, text in report.get("small_values", {}).items():
        say(f"Argument {name!r}: {text}")
    for pull in report.get("pulls", []):
        say("{pull}: {text}".format(**pull))
    for name, text in report.get("small_results", {}).items():
        say(f"{name}: {text}")
    if report["more"]:
        say(f"And {report['more']:,} more values.")
    if report["verified"]:
        say("Verified: every size, checksum and row count matches.")


def _comparison(found: dict[str, Any]) -> None:
    def marked(fact: dict[str, Any]) -> str:
        return f"* {fact['text']}" if fact["is_changed"] else str(fact["text"])

    if found["run_before"]:
        say(f"{found['run_before']} → {found['run']}. What changed is marked with *, and ? is not known.")
    for note in found["notes"]:
        say(note)
    for each in found["tables"]:
        say()
        say(found["key"] + each["position"] + (f": * {each['change']}" if each["change"] else ""))
        for name, fact in each["facts"].items():
            say(f"  {name}: {marked(fact)}")
        if columns := each["columns"]:
            say()
            rows = (
                [
                    escaped(column["name"]),
                    column["change"] and f"* {column['change']}",
                    *map(marked, column["facts"].values()),
                ]
                for column in columns
            )
            table(["Column", "Change", *columns[0]["facts"]], rows, plain=True, overflow="fold")
        for note in each["notes"]:
            say(note)
