"""Each command, from its options to its report. It imports only what it needs, so that it starts quickly."""

import argparse
import os
import sys
from contextlib import nullcontext
from importlib.util import find_spec
from typing import Any

from refpass.errors import ConfigError

Report = dict[str, Any]


def run_audit(options: argparse.Namespace) -> Report:
    from refpass.ops import audit

    with _database(options) as db:
        return audit.audit(db, options.limit)


def run_check(options: argparse.Namespace) -> Report:
    from refpass.ops import check

    return check.check(options.paths)


def run_doctor(options: argparse.Namespace) -> Report:
    from refpass.ops import doctor

    findings = doctor.examine(options.uri)
    failures = [finding.check for finding in findings if finding.status == doctor.FAILED]
    return {"ok": not failures, "failures": failures, "checks": [finding._asdict() for finding in findings]}


def run_prune(options: argparse.Namespace) -> Report:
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


def run_ls(options: argparse.Namespace) -> Report:
    from refpass.ops import browse

    if options.api:
        return browse.with_totals(browse.listing_from_api(_lookup(options), options.dag, options.run_id))
    with _database(options) as db:
        return browse.with_totals(browse.listing(db, options.dag, options.run_id))


def run_show(options: argparse.Namespace) -> Report:
    from refpass.ops import browse

    if options.task is None and (options.api or options.inputs or options.compare):
        raise ConfigError("--api, --inputs and --compare need a DAG and a task.")
    if options.compare and (options.inputs or options.verify):
        raise ConfigError("--compare goes with neither --inputs nor --verify.")
    resolver = _resolver(options)
    if options.task is None:
        refs = browse.parse_references(sys.stdin.read() if options.what == "-" else options.what)
        return browse.show(refs, options.rows, resolver, verify=options.verify)

    ids = (options.what, options.task, options.run_id, options.map_index)
    if options.inputs:
        return browse.show_inputs(_lookup(options).record_of(*ids), options.rows, resolver, verify=options.verify)
    with nullcontext() if options.api else _database(options) as db:
        lookup = _lookup(options, db)
        if options.compare:
            from refpass.airflow import settings

            return browse.compare(lookup, resolver, settings.base() if db and _has_airflow() else None, *ids)
        where, results = browse.find_results(lookup, *ids)
        run = {"run_id": where.run_id, "run": lookup.name_of(where.dag_id, where.run_id)}
        if db:
            browse.refuse_replaced(db, where, results)
    return run | browse.show_results(results, options.rows, resolver, verify=options.verify)


def _resolver(options: argparse.Namespace) -> Any:
    """With --api this machine need not have Airflow's connections, so it uses its own credentials."""
    from refpass.airflow import settings
    from refpass.handoff.resolver import Resolver
    from refpass.storage import opening

    if options.api:
        return Resolver(opening.open_store)
    return Resolver(_open, relocate=settings.relocated)


def _lookup(options: argparse.Namespace, db: Any = None) -> Any:
    """With `db`, it asks through that open connection."""
    from refpass.client.http import Server
    from refpass.client.lookup import Lookup
    from refpass.client.rest import RestSource

    if options.api and options.db:
        raise ConfigError("give either --api or --db.")
    if options.api:
        server = Server(options.api, os.environ.get("REFPASS_API_TOKEN") or None, None, min(options.time_limit, 60))
        return Lookup(RestSource(server), _resolver(options))
    from refpass.client.database import DatabaseSource

    return Lookup(DatabaseSource(options.db, options.time_limit, db), _resolver(options), uses_threads=not db)


def run_get(options: argparse.Namespace) -> Report:
    from refpass.handoff.resolver import Resolver
    from refpass.ops import shell

    return shell.get(
        sys.stdin.read() if options.reference == "-" else options.reference, options.output, Resolver(_open)
    )


def run_put(options: argparse.Namespace) -> Report:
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
        return opening.open_store(location)
    from refpass.airflow import connections

    return connections.open_store(location)


def _database(options: argparse.Namespace) -> Any:
    from refpass.airflow import metadata_db

    return metadata_db.connect(options.db, options.time_limit)
