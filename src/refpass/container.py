"""The call of a task's function inside a container, which has refpass and no Airflow.

Scripts from workers of any release import `serve`, so it keeps its name and its module.
"""

import asyncio
import inspect
import logging
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import msgspec

from refpass.airflow.dag import signatures
from refpass.airflow.runtime import generators, restarting
from refpass.errors import ConfigError, RefpassError, about
from refpass.handoff import definitions, incoming, job, publishing, results
from refpass.handoff.annotations import AS_STORED, ArgumentSpec
from refpass.handoff.arguments import Receiver
from refpass.handoff.contracts import Contract, Skip
from refpass.handoff.job import OutputPlan, Plan, Report, Target
from refpass.handoff.options import Output, Write
from refpass.handoff.publishing import OpenDestination, Publisher
from refpass.handoff.resolver import Resolver
from refpass.reference import Ref
from refpass.storage import opening, uri
from refpass.storage.store import log
from refpass.transfer import inline, private
from refpass.transfer.copies import Copies
from refpass.transfer.destination import Destination
from refpass.values import walk
from refpass.values.classes import Mode


def serve(function: Callable[..., Any], order: dict[str, Any]) -> dict[str, Any]:
    """refpass' own errors go into the report, so that the worker fails or skips the task with their message."""
    if order["version"] > job.VERSION:
        return {"refpass_report": None, "cause": "it is older than the worker's"}
    report, copies, value = Report(), Copies(), None
    try:
        with _logging(report.warnings):
            value = _Call(function, order, report, copies).run()
    except (RefpassError, Skip) as error:
        if isinstance(error, RefpassError):
            traceback.print_exc()
        report.error = type(error).__name__, str(error)
    finally:
        copies.remove()
    return {"refpass_report": msgspec.to_builtins(report), "value": value}


class _Call:
    """It is the `Host` of the function's result."""

    def __init__(self, function: Callable[..., Any], order: dict[str, Any], report: Report, copies: Copies) -> None:
        self._function, self._order, self._report, self._copies = function, order, report, copies
        with about(f"task {order['task_id']!r}"):
            self._plan = plan = msgspec.convert(_fetched(order["plan"]), Plan)
        self._subject = f"task {plan.instance.task_id!r}"
        self._resolver = Resolver(partial(opening.open_store, timeout=plan.timeout), plan.policy, plan.relocation.apply)

    def run(self) -> Any:
        """The result if it goes back in Airflow's way, and else None."""
        hints = inspect.unwrap(self._function).__annotations__ = {}
        for name, definition in self._order["annotations"].items():
            with about(f"the annotation of {name!r} of {self._subject}"):
                hints[name] = definitions.evaluate(definition)
        publisher = self._publisher(self._plan.output) if self._plan.output else None
        named = {name: self._argument(name, sent) for name, sent in self._order["arguments"].items()}

        args, kwargs = signatures.split(named, self._plan.positional)
        value = self._function(*args, **kwargs)
        value = asyncio.run(value) if inspect.iscoroutine(value) else value
        with about(self._subject):
            if publisher:
                self._publish(value, publisher)
            returned = private.refuse_names(value) if self._plan.returns_value else None
        self._report.changed = self._copies.changed()
        return returned

    def _argument(self, name: str, sent: Any) -> Any:
        subject = f"argument {name!r} of {self._subject}"
        with about(subject):
            wanted = signatures.wanted_for(self._function, name)
            is_obeyed = self._plan.has_inputs or wanted.mentions_refpass
            value = job.with_fan_ins(_fetched(sent))
            value, wanted = incoming.as_given(value, wanted if is_obeyed else AS_STORED, self._plan.given[name])
        mode = Mode.ANNOTATED if is_obeyed else Mode.IMPORTED

        def receive(spec: ArgumentSpec) -> Any:
            return Receiver(subject, self._resolver, self._copies, store=self._store, mode=mode).receive(value, spec)

        return restarting.argument_of(self._function, receive, value, wanted)

    def _store(self, small_value: Any) -> Ref:
        return publishing.store_input(small_value, self._destination(self._plan.base, "input"))

    def _publisher(self, plan: OutputPlan) -> Publisher:
        with about(f"the check of {self._subject}"):
            check = definitions.evaluate(self._order["check"])
        output = Output(**plan.options, contract=Contract(plan.min_rows, plan.on_empty, check))
        with about(self._subject):
            return Publisher(output, signatures.spec_of(self._function, "return"), plan.task, plan.drift, self)

    def _publish(self, value: Any, publisher: Publisher) -> None:
        value = generators.as_result(value, None)
        if publisher.fails_airflows_check(value):
            raise ConfigError("with multiple_outputs it must return a dict whose keys are text. Remove that option.")
        if published := publisher.publish(value):
            keys = {key: tuple(member) for key, member in published.keys.items()}
            self._report.published = inline.write((tuple(published.result), keys, *published[2:]))
        self._report.profile = self._output.drift.profile if self._output.drift else None

    @property
    def _output(self) -> OutputPlan:
        assert self._plan.output is not None
        return self._plan.output

    def _destination(self, target: Target, key: str) -> Destination:
        store = self._resolver.open_store(uri.parse(target.uri))
        return Destination.of_task(store, target.uri, target.suffix, self._plan.instance, key, target.conn_id)

    def destination(self, key: str, *, fixed_path: bool) -> Destination:
        return self._destination(self._output.of_result if fixed_path else self._output.of_keys, key)

    def send(self, value: Any, write: Write, open_destination: OpenDestination) -> Any:
        self._report.passed_on += publishing.references_in(value)
        return results.send(value, write, open_destination)

    def read(self, ref: Ref, mode: Mode) -> Any:
        return Receiver("the result", self._resolver, self._copies, mode=mode).receive(ref, AS_STORED)

    def with_dag_facts(self, write: Write, key: str) -> Write:
        map_limit, is_unpacked = self._output.mappings.get(key, (None, False))
        return replace(write, map_limit=map_limit, is_unpacked=is_unpacked)

    def asked_keys(self) -> list[str]:
        return self._output.asked_keys

    def asked_pointers(self) -> list[str]:
        return self._output.asked_pointers


def _fetched(sent: Any) -> Any:
    """What was too large for the container's environment, the worker has put into the store."""
    resolver = Resolver(opening.open_store)
    return walk.replace(
        sent, partial(job.is_marked, mark=job.STORED), lambda each: resolver.resolve(each[job.STORED]).whole()
    )


@contextmanager
def _logging(warnings: list[str]) -> Iterator[None]:
    """Lines are printed as they come. The worker logs warnings again, since it may not be reading the output."""

    def note(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            warnings.append(record.getMessage())
        return True

    handler = logging.StreamHandler(sys.stderr)
    handler.addFilter(note)
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    try:
        yield
    finally:
        log.removeHandler(handler)
