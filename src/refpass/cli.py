"""The `refpass` command."""

import argparse
import json
import logging
import os
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

from refpass.airflow import compat
from refpass.errors import ConfigError, RefpassError

Report = dict[str, Any]
_API_HELP = "ask Airflow's REST API, with the token in REFPASS_API_TOKEN"
_EXIT_CODES = "exit codes: 0 done, 1 a check or an operation failed, 2 wrong arguments or settings"


def main(argv: Sequence[str] | None = None) -> int:
    options = _parser().parse_args(argv)
    log = logging.getLogger("refpass")
    log.handlers, log.propagate = [logging.StreamHandler(sys.stderr)], False
    log.setLevel(logging.INFO)
    compat.allow_database_access()
    try:
        with redirect_stdout(sys.stderr):  # Airflow logs to standard output
            report = options.run(options)
        _print(options, report)
    except RefpassError as error:
        from refpass.transfer.inspecting import printable

        print(printable(f"{type(error).__name__}: {error}"), file=sys.stderr)
        return 2 if isinstance(error, ConfigError) else 1
    except (KeyboardInterrupt, BrokenPipeError):
        return 130
    return 1 if report.get("failures") else 0


def _print(options: argparse.Namespace, report: Report) -> None:
    """`get` and `put` print one line for other programs, and need no package for tables."""
    if options.command == "put" or options.json:
        print(json.dumps(report, indent=None if options.command == "put" else 2))
    elif options.command == "get":
        print(report["path"])
    else:
        from refpass.ops import printing

        getattr(printing, options.command)(report)


def _audit(options: argparse.Namespace) -> Report:
    from refpass.ops import audit

    with _database(options) as db:
        return audit.audit(db, options.limit)


def _check(options: argparse.Namespace) -> Report:
    from refpass.ops import check

    return check.check(options.paths)


def _doctor(options: argparse.Namespace) -> Report:
    from refpass.ops import doctor

    findings = doctor.examine(options.uri)
    failures = [finding.check for finding in findings if finding.status == doctor.FAILED]
    return {"ok": not failures, "failures": failures, "checks": [finding._asdict() for finding in findings]}


def _prune(options: argparse.Namespace) -> Report:
    from refpass.airflow import connections, settings
    from refpass.ops import prune
    from refpass.storage import uri

    if options.older_than is None and not options.orphans:
        raise ConfigError("say what to delete: --older-than 14d, --orphans, or both.")
    age = max(prune.duration(options.older_than or "0s"), prune.duration(options.grace) if options.orphans else 0)
    location = settings.base() if options.uri is None else uri.parse(options.uri)
    resolver = connections.resolver()
    rule = prune.rule_from(lambda: _database(options), age, resolver, orphans=options.orphans)
    if options.unknown_dags:
        rule.known_dags = None
    return prune.prune(
        resolver.open_store(location), location.uri, rule, delete=options.yes, include_kept=options.include_kept
    )


def _ls(options: argparse.Namespace) -> Report:
    from refpass.ops import browse

    if options.api:
        return {"values": browse.listing_from_api(_lookup(options), options.dag, options.run_id)}
    with _database(options) as db:
        return {"values": browse.listing(db, options.dag, options.run_id)}


def _show(options: argparse.Namespace) -> Report:
    from refpass.ops import browse

    if options.task is None and (options.api or options.inputs):
        raise ConfigError("--api and --inputs need a DAG and a task.")
    ids = (options.what, options.task, options.run_id, options.map_index)
    if options.inputs:
        return browse.show_inputs(
            _lookup(options).record_of(*ids), options.rows, _resolver(options), verify=options.verify
        )
    if options.api:
        refs = browse.references_from_api(_lookup(options), *ids)
    elif options.task is None:
        refs = browse.parse_references(sys.stdin.read() if options.what == "-" else options.what)
    else:
        with _database(options) as db:
            refs = browse.find_references(db, *ids)
    return browse.show(refs, options.rows, _resolver(options), verify=options.verify)


def _resolver(options: argparse.Namespace) -> Any:
    """With --api this machine need not have Airflow's connections, so it uses its own credentials."""
    from refpass.handoff.resolver import Resolver
    from refpass.storage import opening

    return Resolver((lambda location: opening.open_store(location._replace(conn_id=None))) if options.api else _open)


def _lookup(options: argparse.Namespace) -> Any:
    from refpass.client.http import Server
    from refpass.client.lookup import Lookup
    from refpass.client.rest import RestSource

    if options.api and options.db:
        raise ConfigError("give either --api or --db.")
    if options.api:
        server = Server(options.api, os.environ.get("REFPASS_API_TOKEN") or None, None, min(options.time_limit, 60))
        return Lookup(RestSource(server), _resolver(options))
    from refpass.client.database import DatabaseSource

    return Lookup(DatabaseSource(options.db, options.time_limit), _resolver(options))


def _get(options: argparse.Namespace) -> Report:
    from refpass.handoff.resolver import Resolver
    from refpass.ops import shell

    return shell.get(
        sys.stdin.read() if options.reference == "-" else options.reference, options.output, Resolver(_open)
    )


def _put(options: argparse.Namespace) -> Report:
    from refpass.ops import shell
    from refpass.storage import uri

    if options.uri is not None:
        return dict(shell.put(options.path, uri.parse(options.uri), uri.suffix(options.uri), _open))
    if _has_airflow():
        from refpass.airflow import settings

        return dict(shell.put(options.path, settings.base_for_writing(), "", _open))
    if not (base := os.environ.get("AIRFLOW__REFPASS__BASE_URI")):
        raise ConfigError("say where to store it: give a URI, or set AIRFLOW__REFPASS__BASE_URI.")
    return dict(shell.put(options.path, uri.parse(base), "", _open))


def _has_airflow() -> bool:
    return find_spec("airflow") is not None


def _open(location: Any) -> Any:
    """A pod has no Airflow, and so uses its own credentials. A local folder needs none."""
    from refpass.storage import opening

    if location.is_local or not _has_airflow():
        return opening.open_store(location._replace(conn_id=None))
    from refpass.airflow import connections

    return connections.open_store(location)


def _database(options: argparse.Namespace) -> Any:
    from refpass.airflow import metadata_db

    return metadata_db.connect(options.db, options.time_limit)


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
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(run: Callable[..., Report], summary: str, example: str, *, database: bool = True) -> Any:
        epilog = f"example:\n  refpass {example}\n\n{_EXIT_CODES}"
        sub = commands.add_parser(run.__name__[1:], help=summary, description=summary, epilog=epilog, **layout)
        sub.set_defaults(run=run)
        sub.add_argument("--json", action="store_true", help="print JSON, and nothing else, on standard output")
        if database:
            sub.add_argument("--db", metavar="URL", help="the metadata database or a replica (default: Airflow's)")
            sub.add_argument(
                "--time-limit", metavar="SECONDS", type=_positive(float), default=300, help="for a query (default: 300)"
            )
        return sub.add_argument

    add = command(
        _audit, "Find the tasks that fill the metadata database.", "audit --db postgresql://reader@replica/airflow"
    )
    add("--limit", metavar="N", type=_positive(int), default=20, help="rows in each table (default: 20)")

    add = command(
        _doctor, "Check that this machine can use the store.", "doctor s3://my-bucket/refpass", database=False
    )
    add("uri", metavar="URI", nargs="?", help="a prefix (default: base_uri)")

    add = command(_check, "Find readers that would fail or see a reference.", "check dags/", database=False)
    add("paths", metavar="PATH", nargs="*", help="DAG files or folders (default: Airflow's dags_folder)")

    add = command(_get, "Fetch and verify a stored value.", """get "$REFERENCE" -o orders.parquet""", database=False)
    add("reference", metavar="REFERENCE", help="a reference as JSON, or - to read one from standard input")
    add("-o", "--output", metavar="PATH", help="the copy's path, or a folder for it (default: the current folder)")

    add = command(_put, "Store a file or a folder, and print its reference.", "put totals.jsonl", database=False)
    add("path", metavar="PATH")
    add("uri", metavar="URI", nargs="?", help="a prefix, or a fixed file path (default: base_uri)")

    add = command(_ls, "List what is stored.", "ls orders")
    add("--api", metavar="URL", help=_API_HELP)
    add("dag", metavar="DAG", nargs="?")
    add("run_id", metavar="RUN", nargs="?")

    add = command(_show, "Print the schema and the first rows of a stored value.", "show orders extract --verify")
    add("what", metavar="REFERENCE|DAG", help="a reference as JSON, - to read one from standard input, or a DAG")
    add("task", metavar="TASK", nargs="?")
    add("run_id", metavar="RUN", nargs="?", help="default: the latest run in which the task stored something")
    add("--api", metavar="URL", help=_API_HELP)
    add("--inputs", action="store_true", help="show what the task was given, and not its result")
    add("--map-index", metavar="N", type=int, help="one instance of a mapped task")
    add("--rows", metavar="N", type=_positive(int), default=10, help="rows to print (default: 10)")
    add("--verify", action="store_true", help="read all of it, and check every size, checksum and row count")

    add = command(_prune, "Delete stored data that is old, or that nothing refers to.", "prune --older-than 14d --yes")
    add("uri", metavar="URI", nargs="?", help="a prefix (default: base_uri)")
    add("--older-than", metavar="AGE", help="only objects older than this, such as 14d or 12h")
    add("--orphans", action="store_true", help="only objects that no XCom or asset event refers to")
    add("--grace", metavar="AGE", default="1h", help="the least age of an orphan (default: 1h)")
    add("--unknown-dags", action="store_true", help="go on even if the database knows none of the prefix's DAGs")
    add("--include-kept", action="store_true", help="also take the results that a task's `keep` protects")
    add("--yes", action="store_true", help="delete; without it, this is a dry run")
    return parser
