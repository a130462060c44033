"""The `refpass` command."""

import argparse
import atexit
import json
import logging
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from typing import Any

from refpass.airflow import compat
from refpass.errors import ConfigError, RefpassError
from refpass.ops import commands
from refpass.ops.commands import Report

_API_HELP = "ask Airflow's REST API, with the token in REFPASS_API_TOKEN"
_EXIT_CODES = "exit codes: 0 done, 1 a check or an operation failed, 2 wrong arguments or settings"


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    log = logging.getLogger("refpass")
    log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
    log.setLevel(logging.INFO)
    compat.allow_import_without_database()
    compat.allow_database_access()
    try:
        with redirect_stdout(sys.stderr):  # Airflow logs to standard output
            report = options.run(options)
        _print(options, report)
        atexit.register(_end_output)
    except RefpassError as error:
        from refpass.transfer.inspecting import printable

        print(printable(f"{type(error).__name__}: {error}"), file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except (KeyboardInterrupt, BrokenPipeError):
        return 130
    return 1 if report.get("failures") else 0


def _end_output() -> None:
    """Some versions of Airflow log while the process exits, which must not follow the report."""
    sys.stdout.flush()
    sys.stdout = sys.stderr


def _print(options: argparse.Namespace, report: Report) -> None:
    """`get` and `put` print one line for other programs, and need no package for tables."""
    if options.command == "put" or options.json:
        print(json.dumps(report, indent=None if options.command == "put" else 2))
    elif options.command == "get":
        print(report["path"])
    else:
        from refpass.ops import printing

        getattr(printing, options.command)(report)


def _positive(kind: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < kind(text) < 2**21:
            raise argparse.ArgumentTypeError(f"{text} is not between 0 and {2**21:,}")
        return kind(text)

    return number


def _parser() -> argparse.ArgumentParser:
    layout: dict[str, Any] = {"formatter_class": argparse.RawDescriptionHelpFormatter, "allow_abbrev": False}
    parser = argparse.ArgumentParser(
        "refpass",
        description="Look after the data that Airflow tasks pass by reference.",
        epilog=f"example:\n  refpass audit\n\n{_EXIT_CODES}",
        **layout,
    )
    parser.add_argument("--version", action="version", version=f"refpass {version('refpass')}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(run: Callable[..., Report], summary: str, example: str, *, database: bool = True) -> Any:
        epilog = f"example:\n  refpass {example}\n\n{_EXIT_CODES}"
        sub = subparsers.add_parser(
            run.__name__.removeprefix("run_"), help=summary, description=summary, epilog=epilog, **layout
        )
        sub.set_defaults(run=run)
        sub.add_argument("--json", action="store_true", help="print JSON, and nothing else, on standard output")
        if database:
            sub.add_argument("--db", metavar="URL", help="the metadata database or a replica (default: Airflow's)")
            sub.add_argument(
                "--time-limit", metavar="SECONDS", type=_positive(float), default=300, help="for a query (default: 300)"
            )
        return sub.add_argument

    add = command(
        commands.run_audit,
        "Find the tasks that fill the metadata database.",
        "audit --db postgresql://reader@replica/airflow",
    )
    add("--limit", metavar="N", type=_positive(int), default=20, help="rows in each table (default: 20)")

    add = command(
        commands.run_doctor,
        "Check that this machine can use the store.",
        "doctor s3://my-bucket/refpass",
        database=False,
    )
    add("uri", metavar="URI", nargs="?", help="a prefix (default: base_uri)")

    add = command(
        commands.run_check,
        "Find misplaced decorators, and annotations that cannot be met.",
        "check dags/",
        database=False,
    )
    add("paths", metavar="PATH", nargs="*", help="DAG files or folders (default: Airflow's dags_folder)")

    add = command(
        commands.run_get, "Fetch and verify a stored value.", """get "$REFERENCE" -o orders.parquet""", database=False
    )
    add("reference", metavar="REFERENCE", help="a reference as JSON, or - to read one from standard input")
    add("-o", "--output", metavar="PATH", help="the copy's path, or a folder for it (default: the current folder)")

    add = command(
        commands.run_put, "Store a file or a folder, and print its reference.", "put totals.jsonl", database=False
    )
    add("path", metavar="PATH")
    add("uri", metavar="URI", nargs="?", help="a prefix, or a fixed file path (default: base_uri)")

    add = command(commands.run_ls, "List what is stored.", "ls orders")
    add("--api", metavar="URL", help=_API_HELP)
    add("dag", metavar="DAG", nargs="?")
    add("run_id", metavar="RUN", nargs="?")

    add = command(
        commands.run_show, "Print a result's columns and first rows, or what changed.", "show orders extract --verify"
    )
    add("what", metavar="REFERENCE|DAG", help="a reference as JSON, - to read one from standard input, or a DAG")
    add("task", metavar="TASK", nargs="?")
    add(
        "run_id", metavar="RUN", nargs="?", help="a run's id, its logical date or a partition key (default: the latest)"
    )
    add("--api", metavar="URL", help=_API_HELP)
    add("--inputs", action="store_true", help="show what the task was given, and not its result")
    add("--compare", action="store_true", help="show the result beside that of the run before")
    add("--map-index", metavar="N", type=int, help="one instance of a mapped task")
    add("--rows", metavar="N", type=_positive(int), default=10, help="rows to print (default: 10)")
    add("--verify", action="store_true", help="read all of it, and check every size, checksum and row count")

    add = command(
        commands.run_prune, "Delete stored data that is old, or that nothing refers to.", "prune --older-than 14d --yes"
    )
    add("uri", metavar="URI", nargs="?", help="a prefix (default: base_uri)")
    add("--older-than", metavar="AGE", help="only objects older than this, such as 14d or 12h")
    add("--orphans", action="store_true", help="only objects that no XCom or asset event refers to")
    add("--grace", metavar="AGE", default="1h", help="the least age of an orphan (default: 1h)")
    add("--unknown-dags", action="store_true", help="go on even if the database knows none of the prefix's DAGs")
    add("--include-kept", action="store_true", help="also take the results that a task's `keep` protects")
    add("--yes", action="store_true", help="delete; without it, this is a dry run")
    return parser
