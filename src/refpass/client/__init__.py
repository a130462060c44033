"""`refpass.Client`: a deployment's results and a task's inputs, from a notebook. It only reads."""

import asyncio
import atexit
import inspect
import json
import logging
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import Any

from refpass.airflow import settings
from refpass.airflow.compat.xcoms import INPUTS_KEY, RETURN_KEY
from refpass.airflow.dag import signatures
from refpass.airflow.dag.spec import specs_of_function
from refpass.client import lookup
from refpass.client.lookup import Lookup, NotRecorded, Record, RunName
from refpass.client.source import Instance, Source
from refpass.errors import ConfigError, MissingData, brief
from refpass.handoff import annotations, incoming, outline, xcom
from refpass.handoff.annotations import AS_STORED, ArgumentSpec
from refpass.handoff.arguments import Receiver
from refpass.handoff.incoming import FanIn, Given, fan_in
from refpass.handoff.resolver import Resolver
from refpass.reference import is_ref
from refpass.storage import opening, threads
from refpass.storage.store import Store
from refpass.storage.uri import Location
from refpass.transfer.copies import Copies
from refpass.values import tables
from refpass.values.annotations import Scope

_TIMEOUT_SECONDS = 30.0

log = logging.getLogger("refpass")


class Client:
    """Read results and inputs through the REST API of Airflow 2.11 or 3, or from its database.

    Args:
        url: The address of Airflow's UI. Without it and without `db`, this machine's Airflow is used.
        token: A token for the REST API. Like all credentials, it is sent with every request, and only to `url`.
        auth: A user and a password, in place of a token.
        headers: More headers, such as those that a gateway wants.
        cookies: Cookies by name, such as that of a session.
        db: The URL of the metadata database, or of a replica.
        storage_options: Options for the fsspec file system. The default is this machine's credentials.

    Example:
        airflow = refpass.Client("https://airflow.example.com", token=token)
        orders = airflow.result("orders", "extract")
    """

    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        auth: tuple[str, str] | None = None,
        headers: Mapping[str, str] | None = None,
        cookies: Mapping[str, str] | None = None,
        db: str | None = None,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        if url is not None and db is not None:
            raise ConfigError("give either the URL of the REST API, or db=.")
        if url is None and any([token, auth, headers, cookies]):
            raise ConfigError("token=, auth=, headers= and cookies= are for the REST API. Give its URL too.")
        source: Source
        if url is None:
            from refpass.client.database import DatabaseSource

            source, self._name = DatabaseSource(db, _TIMEOUT_SECONDS), "db=..." if db else ""
        else:
            from refpass.client.http import Server  # it imports httpx, which a container may lack
            from refpass.client.rest import RestSource

            server = Server(url, token, auth, _TIMEOUT_SECONDS, headers, cookies)
            source, self._name = RestSource(server), repr(server.url)
        uses_connections = url is None and db is None and storage_options is None
        self._resolver = Resolver(
            partial(_open, options=storage_options, uses_connections=uses_connections), relocate=settings.relocated
        )
        self._lookup = Lookup(source, self._resolver)

    def __repr__(self) -> str:
        return f"refpass.Client({self._name})"

    def result(
        self,
        dag_id: str,
        task_id: str,
        run_id: RunName = None,
        *,
        key: str = RETURN_KEY,
        map_index: int | None = None,
        as_type: object = None,
        columns: Sequence[Hashable] | None = None,
        filters: Sequence[Any] | None = None,
    ) -> Any:
        """A task's result in this run, or in the latest one in which it succeeded.

        In place of the run's id, give its logical date, or a partition key for that partition's latest result.
        A mapped task without `map_index` is a fan-in. The other options are those of `refpass.load`.
        """
        spec = annotations.parse(Any if as_type is None else Scope({}).resolve(as_type))
        given: dict[str, Any] = {
            name: each for name, each in [("columns", columns), ("filters", filters)] if each is not None
        }
        spec = spec.with_read(replace(spec.read, **given)) if given else spec

        def is_wanted(instances: list[Instance]) -> bool:
            return lookup.succeeded([each for each in instances if map_index in (None, each.map_index)])

        where, instances = self._lookup.find(dag_id, task_id, run_id, is_wanted, "succeeded")
        is_whole = map_index is None
        value = (
            self._lookup.result(where, key, instances) if is_whole else self._lookup.value(where, key, map_index or 0)
        )
        if value is None or (isinstance(value, FanIn) and all(each is None for each in value)):
            keys = sorted({name for name, _ in self._lookup.source.xcom_keys(*where)} - {INPUTS_KEY})
            raise MissingData(
                f"{where} has no XCom {key!r}: it returned None, or that was deleted. Its keys are {brief(keys, 300)}."
            )
        return self._receive(f"the result of {where}", value, spec, strict=True)

    def history(self, dag_id: str, task_id: str) -> list[dict[str, Any]]:
        """A record for each run in which the task succeeded, oldest first. It works after `cleanup`.

        Its keys are `run_id`, `time`, `rows`, `bytes` and `schema`. The time is the logical date, or else `run_after`.
        """
        records = []
        for run, instances in self._lookup.runs_of(dag_id, task_id):
            if lookup.succeeded(instances):
                where = lookup.TaskRun(dag_id, run.run_id, task_id)
                xcoms = [self._lookup.source.xcom(*where, RETURN_KEY, each.map_index) for each in instances]
                records.append({"run_id": run.run_id, "time": run.time, **summarize([x.value for x in xcoms if x])})
        return records[::-1]

    def inputs(
        self, dag_id: str, task_id: str, run_id: RunName = None, *, map_index: int | None = None
    ) -> dict[str, Any]:
        """The results that a task was given, by argument name. The default run is the latest in which it started."""
        record, found = self._lookup.record_of(dag_id, task_id, run_id, map_index), {}
        for name, node in record.arguments.items():
            try:
                found[name] = self._receive(f"argument {name!r}", record.value(node, only_results=True), AS_STORED)
            except NotRecorded:
                log.warning("The argument %r is left out, since Airflow computed it, as it does for `.map()`.", name)
        return found

    def replay(
        self,
        function: Any,
        dag_id: str,
        task_id: str,
        run_id: RunName = None,
        *,
        map_index: int | None = None,
        **arguments: Any,
    ) -> Any:
        """Call a task's function here, on the inputs that it had there. Its result is returned, and nothing is stored.

        Give by name any argument that did not come from a task, or that you want to change.
        """
        function = getattr(function, "function", function)
        specs = specs_of_function(function)
        local_names, function = (specs[0].local_names, specs[0].function) if specs else (None, function)
        record = self._lookup.record_of(dag_id, task_id, run_id, map_index)
        defaults = signatures.defaults(function)
        if missing := [name for name in record.inputs.overridden if name in defaults and name not in arguments]:
            raise ConfigError(f"the task did not use the default of {missing[0]!r}. Pass it to replay by name.")
        for name, node in record.arguments.items():
            if name not in arguments:
                arguments[name] = self._replayed(record, name, node, signatures.wanted_for(function, name, local_names))
        result = _call(function, arguments)
        return _run(result) if inspect.iscoroutine(result) else result

    def _replayed(self, record: Record, name: str, node: dict[str, Any], wanted: ArgumentSpec) -> Any:
        try:
            value = record.value(node)
        except NotRecorded:
            raise ConfigError(
                f"not all of the argument {name!r} came from a task. Pass it to replay by name."
            ) from None
        given = Given.ASSET if node.get("joins") else Given.LISTED_RESULTS if "list" in node else Given.VALUE
        if "runs" in node and isinstance(value, FanIn):
            value = fan_in(value, wanted.as_rows() if given is Given.ASSET else wanted)
        value, wanted = incoming.as_given(value, wanted, given)
        return self._receive(f"argument {name!r}", value, AS_STORED if node.get("keep_type") else wanted)

    def _receive(self, subject: str, value: Any, spec: ArgumentSpec, *, strict: bool = False) -> Any:
        copies = Copies()
        data = Receiver(subject, self._resolver, copies, strict=strict).receive(value, spec, logged=False)
        if copies.is_used:
            atexit.register(copies.remove)
        return data


def _open(location: Location, options: Mapping[str, Any] | None, uses_connections: bool) -> Store:
    if uses_connections and not location.is_local:
        from refpass.airflow import compat, connections

        compat.allow_import_without_database()
        compat.allow_database_access()
        return connections.open_store(location)
    return opening.open_store(location, options)


def summarize(values: list[Any]) -> dict[str, Any]:
    """The rows, bytes and schema of some XCom values together. The schema is that of the first table."""
    rows = size = 0
    schema: list[list[str]] = []
    for value in map(xcom.bare, values):
        refs = outline.refs(value)
        small = value["row_count"] if is_ref(value) else tables.count_rows(value)
        rows += sum(ref["row_count"] for ref in refs) if refs else small
        size += sum(ref["size"] for ref in refs) if refs else len(json.dumps(value, default=str))
        schema = schema or next((ref["schema"] for ref in refs if ref.get("schema")), [])
    return {"rows": rows, "bytes": size, "schema": schema}


def _call(function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
    """What `*args` took has names such as `rest[0]`, and what comes before it must be positional too."""
    signature = inspect.signature(function)
    rest = [arguments.pop(name) for name in list(arguments) if name.endswith("]")]
    leading = [
        p
        for p in signature.parameters.values()
        if p.kind is p.POSITIONAL_ONLY or (rest and p.kind is p.POSITIONAL_OR_KEYWORD)
    ]
    positional = [arguments.pop(p.name) for p in leading if p.name in arguments]
    try:
        bound = signature.bind(*positional, *rest, **arguments)
    except TypeError as error:
        raise ConfigError(
            f"the function does not fit the task's inputs ({error}). Pass other arguments to replay by name."
        ) from None
    return function(*bound.args, **bound.kwargs)


def _run(coroutine: Any) -> Any:
    """On a thread of its own, since a notebook's thread has a running loop already."""
    with ThreadPoolExecutor(1) as pool:
        return threads.result_of(pool.submit(asyncio.run, coroutine))
