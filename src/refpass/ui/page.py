"""One request for a task instance's page: its inputs and outputs, and the links to other pages."""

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
from refpass.client.database import DatabaseSource
from refpass.client.lookup import Lookup
from refpass.errors import RefpassError
from refpass.ui import items
from refpass.ui.items import Item, TaskInstance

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
def opened(request: Request, instance: TaskInstance, may_read: MayRead) -> Iterator[Page]:
    where = instance.where
    with metadata_db.connect(seconds=_DATABASE_SECONDS) as db:
        resolver = connections.resolver(settings.read_policy(trusted_only=True))
        lookup = Lookup(DatabaseSource(None, _DATABASE_SECONDS, db), resolver, uses_threads=False)
        states = {each.map_index: each.state for each in lookup.source.instances(*where)}
        if instance.map_index not in states or not db.has_run(where.dag_id, where.run_id):
            index = f" with the map index {instance.map_index}" if instance.map_index != -1 else ""
            raise NotFound(f"The DAG {where.dag_id!r} has no {where}{index}.")
        yield Page(request, instance, states[instance.map_index] or "not started", lookup, may_read)
