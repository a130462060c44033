"""The route behind the Data page. It needs the permission to read the DAG's XComs.

The page itself comes from the database. Each value's contents are a fragment, which the page fetches when it is opened.
"""

from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from hashlib import sha256
from importlib.resources import files
from itertools import islice
from typing import Annotated, Any, Literal
from urllib.parse import quote, unquote, urlencode

from fastapi import Depends, FastAPI, Query, Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader

from refpass import reference
from refpass.airflow import compat, connections, metadata_db, settings
from refpass.airflow.compat import permissions
from refpass.airflow.compat.permissions import MayRead
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.client.database import DatabaseSource
from refpass.client.lookup import Lookup, TaskRun
from refpass.errors import RefpassError
from refpass.transfer.inspecting import printable
from refpass.ui import cells, history, items, views
from refpass.ui.items import Item, TaskInstance

Section = Literal["inputs", "outputs"]

_ITEMS = 50
_DATABASE_SECONDS = 10
_STORE_SECONDS = 8
# The first value of each list comes with the page, if its store is this quick.
_QUICK_SECONDS = 1
_SLOW = (
    f"The store did not answer within {_STORE_SECONDS} seconds. "
    "Check that the API server can reach it, and then close and open this result."
)

_STYLE, _SCRIPT = (files("refpass.ui").joinpath("templates", name).read_text() for name in ("page.css", "page.js"))
_STYLE_HASH, _SCRIPT_HASH = (b64encode(sha256(text.encode()).digest()).decode() for text in (_STYLE, _SCRIPT))
_HEADERS = {
    "Content-Security-Policy": (
        f"default-src 'none'; style-src 'sha256-{_STYLE_HASH}'; script-src 'sha256-{_SCRIPT_HASH}'; "
        "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'self'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_templates = Environment(loader=PackageLoader("refpass.ui"), autoescape=True, trim_blocks=True, lstrip_blocks=True)
_templates.filters.update(cell=cells.cell, count="{:,}".format, printable=printable, python=repr, unquote=unquote)
_templates.tests["reference"] = reference.is_ref


class _NotFound(Exception):
    pass


@dataclass
class _Page:
    """What the templates need to know about one request."""

    request: Request
    instance: TaskInstance
    state: str
    lookup: Lookup
    may_read: MayRead

    def items(self, section: Section, start: int, count: int = _ITEMS + 1) -> list[Item]:
        is_output = section == "outputs"
        found = (
            items.outputs(self.lookup, self.instance)
            if is_output
            else items.inputs(self.lookup, self.instance, self.may_read)
        )
        return list(map(_validated, islice(found, start, start + count)))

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


def _validated(item: Item) -> Item:
    try:
        return item._replace(value=reference.validate(item.value)) if reference.is_ref(item.value) else item
    except RefpassError as error:
        return item._replace(value=None, problem=f"{type(error).__name__}: {error}")


@contextmanager
def _opened(request: Request, instance: TaskInstance, may_read: MayRead) -> Iterator[_Page]:
    where = instance.where
    with metadata_db.connect(seconds=_DATABASE_SECONDS) as db:
        resolver = connections.resolver(settings.read_policy(trusted_only=True))
        lookup = Lookup(DatabaseSource(None, _DATABASE_SECONDS, db), resolver, uses_threads=False)
        states = {each.map_index: each.state for each in lookup.source.instances(*where)}
        if instance.map_index not in states or not db.has_run(where.dag_id, where.run_id):
            index = f" with the map index {instance.map_index}" if instance.map_index != -1 else ""
            raise _NotFound(f"The DAG {where.dag_id!r} has no {where}{index}.")
        yield _Page(request, instance, states[instance.map_index] or "not started", lookup, may_read)


def _whole_page(page: _Page) -> HTMLResponse:
    inputs, outputs = page.items("inputs", 0), page.items("outputs", 0)
    # After a failure, the inputs are what there is to see.
    first = next(iter(outputs or inputs), None)
    view = (
        views.within(_QUICK_SECONDS, views.contents, first.value) if first and reference.is_ref(first.value) else None
    )
    key = next((item.name for item in outputs if reference.is_stored(item.value)), RETURN_KEY)
    points = history.points(page.lookup, page.instance, key)
    return _render("page.html", page=page, inputs=inputs, outputs=outputs, first_view=view, points=points, key=key)


def _contents(page: _Page, section: Section, number: int, members: list[int], part: str) -> HTMLResponse:
    """`members` leads into a stored container, by the number of a member at each level."""
    found = page.items(section, number, 1)
    view = None
    for depth in range(len(members) + 1):
        if not found:
            raise _NotFound("This result is no longer there. Reload the page.")
        item, describe = found[0], views.profile if part == "profile" and depth == len(members) else views.contents
        view = (
            (views.within(_STORE_SECONDS, describe, item.value) or {"problem": _SLOW})
            if reference.is_ref(item.value)
            else {}
        )
        inside = view.get("members", [])[members[depth] :][:1] if depth < len(members) else []
        found = [
            _validated(item._replace(position=item.position + position, value=value)) for position, value in inside
        ]
    address = {"section": section, "number": number, "member": members}
    return _render("fragment.html", page=page, part=part, item=item, view=view, address=address)


def _render(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    text = _templates.get_template(template).render(style=_STYLE, script=_SCRIPT, limit=_ITEMS, **values)
    return HTMLResponse(text.encode(errors="backslashreplace"), status, _HEADERS)


def _data(
    request: Request,
    dag_id: str,
    task_id: str,
    map_index: str,
    run_id: str,
    may_read: Annotated[MayRead, Depends(permissions.to_read_xcoms)],
    part: Literal["page", "list", "contents", "profile"] = "page",
    section: Section = "outputs",
    number: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    member: Annotated[list[int] | None, Query()] = None,
) -> HTMLResponse:
    # For a task that is not mapped, Airflow leaves the placeholder in the URL.
    index = int(map_index) if map_index.isdecimal() and len(map_index) < 10 else -1
    try:
        with _opened(request, TaskInstance(TaskRun(dag_id, run_id, task_id), index), may_read) as page:
            if part == "page":
                return _whole_page(page)
            if part == "list":
                listed = page.items(section, number)
                return _render("fragment.html", page=page, part=part, listed=listed, section=section, start=number)
            return _contents(page, section, number, member or [], part)
    except (_NotFound, RefpassError) as error:
        template = "page.html" if part == "page" else "fragment.html"
        return _render(template, 404 if isinstance(error, _NotFound) else 503, problem=str(error))


def build() -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_api_route("/data/{dag_id}/{task_id}/{map_index}/{run_id:path}", _data)
    return app
