"""The route behind the Data page. It needs the permission to read the DAG's XComs.

The page itself comes from the database. Each value's contents are a fragment, which the page fetches when it is opened.
"""

from base64 import b64encode
from functools import partial
from hashlib import sha256
from importlib.resources import files
from typing import Annotated, Any, Literal
from urllib.parse import unquote

from fastapi import Depends, FastAPI, Query, Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader

from refpass import reference
from refpass.airflow.compat import permissions
from refpass.airflow.compat.permissions import MayRead
from refpass.client import items
from refpass.client.items import TaskInstance
from refpass.client.lookup import TaskRun, run_name
from refpass.errors import RefpassError
from refpass.transfer.inspecting import escaped, printable
from refpass.ui import cells, history, views
from refpass.ui.page import ITEMS, NotFound, Page, Section, opened, validated

_STORE_SECONDS = 8
# The first value of each list comes with the page, if its store is this quick.
_QUICK_SECONDS = 1
_SLOW = (
    f"The store did not answer within {_STORE_SECONDS} seconds. "
    "Check that the API server can reach it, and then reload the page."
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
_templates.filters.update(escaped=escaped, run_name=run_name)
_templates.tests["reference"] = reference.is_ref


def _whole_page(page: Page) -> HTMLResponse:
    inputs, outputs = page.items("inputs", 0), page.items("outputs", 0)
    # After a failure, the inputs are what there is to see.
    first = next(iter(outputs or inputs), None)
    view = (
        views.of_item(page, first, views.contents, _QUICK_SECONDS) if first and reference.is_ref(first.value) else None
    )
    key = items.main_key(page.lookup, page.instance)
    points = history.points(page.lookup, page.instance, key)
    return _render("page.html", page=page, inputs=inputs, outputs=outputs, first_view=view, points=points, key=key)


def _contents(page: Page, section: Section, number: int, members: list[int], part: str) -> HTMLResponse:
    """`members` leads into a stored container, by the number of a member at each level."""
    found = page.items(section, number, 1)
    view = None
    for depth in range(len(members) + 1):
        if not found:
            raise NotFound("This result is no longer there. Reload the page.")
        item, describe = found[0], views.profile if part == "profile" and depth == len(members) else views.contents
        view = (
            (views.of_item(page, item, describe, _STORE_SECONDS) or {"problem": _SLOW})
            if reference.is_ref(item.value)
            else {}
        )
        inside = view.get("members", [])[members[depth] :][:1] if depth < len(members) else []
        found = [validated(item._replace(position=item.position + position, value=value)) for position, value in inside]
    address = {"section": section, "number": number, "member": members}
    return _render("fragment.html", page=page, part=part, item=item, view=view, address=address)


def _render(template: str, status: int = 200, **values: Any) -> HTMLResponse:
    text = _templates.get_template(template).render(style=_STYLE, script=_SCRIPT, limit=ITEMS, **values)
    return HTMLResponse(text.encode(errors="backslashreplace"), status, _HEADERS)


def _data(
    request: Request,
    dag_id: str,
    task_id: str,
    map_index: str,
    run_id: str,
    may_read: Annotated[MayRead, Depends(permissions.to_read_xcoms)],
    part: Literal["page", "list", "contents", "profile", "comparison", "stamp"] = "page",
    section: Section = "outputs",
    number: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    member: Annotated[list[int] | None, Query()] = None,
) -> HTMLResponse:
    # For a task that is not mapped, Airflow leaves the placeholder in the URL.
    index = int(map_index) if map_index.isdecimal() and len(map_index) < 10 else -1
    try:
        with opened(request, TaskInstance(TaskRun(dag_id, run_id, task_id), index), may_read) as page:
            if part == "page":
                return _whole_page(page)
            if part == "stamp":
                return _render("fragment.html", page=page, part=part)
            if part == "comparison":
                view = views.within(_STORE_SECONDS, partial(views.comparison, page.instance)) or {"problem": _SLOW}
                return _render("fragment.html", page=page, part=part, view=view)
            if part == "list":
                listed = page.items(section, number)
                return _render("fragment.html", page=page, part=part, listed=listed, section=section, start=number)
            return _contents(page, section, number, member or [], part)
    except (NotFound, RefpassError) as error:
        template = "page.html" if part == "page" else "fragment.html"
        return _render(template, 404 if isinstance(error, NotFound) else 503, problem=str(error))


def build() -> FastAPI:
    app = FastAPI(openapi_url=None)
    app.add_api_route("/data/{dag_id}/{task_id}/{map_index}/{run_id:path}", _data)
    return app
