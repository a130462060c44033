"""One request for a task instance's page: its inputs and outputs, and the links to other pages."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from typing import Literal
from urllib.parse import quote, urlencode

from fastapi import Request

from refpass import reference
from refpass.airflow import compat, connections, metadata_db, settings
from refpass.airflow.compat.permissions import MayRead
from refpass.airflow.metadata_db import Database
from refpass.client import items
from refpass.client.database import DatabaseSource
from refpass.client.items import Item, TaskInstance
from refpass.client.lookup import Lookup, TaskRun
from refpass.errors import RefpassError
from refpass.reference import Ref
from refpass.storage import names

Section = Literal["inputs", "outputs"]

ITEMS = 50  # in a list, before "Show more"
_DATABASE_SECONDS = 10


class NotFound(Exception):
    pass


@dataclass
class Page:
    """What the templates need to know about one request."""

    request: Request
    instance: TaskInstance
    state: str
    try_number: int
    db: Database
    lookup: Lookup
    may_read: MayRead

    def items(self, section: Section, start: int, count: int = ITEMS + 1) -> list[Item]:
        is_output = section == "outputs"
        found = (
            items.outputs(self.lookup, self.instance)
            if is_output
            else items.inputs(self.lookup, self.instance, self.may_read)
        )
        return list(map(validated, islice(found, start, start + count)))

    @property
    def stamp(self) -> str:
        """An open page loads again when this changes."""
        return f"{self.state} {self.try_number}"

    def run_name(self, where: TaskRun) -> str:
        return self.lookup.name_of(where.dag_id, where.run_id)

    @staticmethod
    def try_of(ref: Ref) -> int | None:
        """The try that wrote a value, if its name says so."""
        name = names.of_reference(ref)
        match = re.search(rf"-t(\d+)-{names.TOKEN}$", name.stem) if name else None
        return int(match[1]) if match else None

    @property
    def rest_path(self) -> str:
        """This instance in Airflow's REST API."""
        dag, run, task = (quote(each, safe="") for each in self.instance.where)
        return f"{self._root}/api/v2/dags/{dag}/dagRuns/{run}/taskInstances/{task}/{self.instance.map_index}"

    @property
    def _root(self) -> str:
        return str(self.request.scope["root_path"]).removesuffix("/refpass")

    @property
    def airflow_url(self) -> str:
        configured = str(compat.conf().get("api", "base_url", fallback="")).rstrip("/")
        return (
            configured if "://" in configured else f"{self.request.url.scheme}://{self.request.url.netloc}{self._root}"
        )

    def link(self, to: TaskInstance) -> str:
        """That task instance's Data tab."""
        dag, run, task = (quote(each, safe=":+") for each in to.where)
        path = f"{self._root}/dags/{dag}/runs/{run}/tasks/{task}"
        if to.is_any and any(each.map_index >= 0 for each in self.lookup.source.instances(*to.where)):
            return f"{path}/mapped"
        return path + ("" if to.map_index == -1 else f"/mapped/{to.map_index}") + "/plugin/refpass-data"

    @staticmethod
    def fragment(**query: object) -> str:
        return "?" + urlencode(query, doseq=True)


def validated(item: Item) -> Item:
    try:
        return item._replace(value=reference.validate(item.value)) if reference.is_ref(item.value) else item
    except RefpassError as error:
        return item._replace(value=None, problem=f"{type(error).__name__}: {error}")


@contextmanager
def database() -> Iterator[tuple[Database, DatabaseSource, Lookup]]:
    """For one thread."""
    with metadata_db.connect(seconds=_DATABASE_SECONDS) as db:
        source = DatabaseSource(None, _DATABASE_SECONDS, db)
        resolver = connections.resolver(settings.read_policy(trusted_only=True))
        yield db, source, Lookup(source, resolver, uses_threads=False)


@contextmanager
def opened(request: Request, instance: TaskInstance, may_read: MayRead) -> Iterator[Page]:
    where = instance.where
    with database() as (db, source, lookup):
        state = items.state_of(lookup, instance)
        if state is None or not db.has_run(where.dag_id, where.run_id):
            index = f" with the map index {instance.map_index}" if instance.map_index != -1 else ""
            raise NotFound(f"The DAG {where.dag_id!r} has no {where}{index}.")
        yield Page(request, instance, state, source.try_number(*where, instance.map_index), db, lookup, may_read)
