"""What the page shows of stored values. Everything that waits for a store is here."""

import codecs
from base64 import b64encode
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from threading import Event
from typing import Any

from refpass.airflow import connections, settings
from refpass.client import comparing, fates, items
from refpass.client.items import Item, TaskInstance
from refpass.errors import MissingData, RefpassError
from refpass.formats.checksums import beginning
from refpass.handoff.resolver import Resolver
from refpass.reference import MAX_FILES, Ref, is_inline
from refpass.storage import uri
from refpass.storage.store import log
from refpass.transfer import inspecting, profiling
from refpass.transfer.files import FILE, FOLDER
from refpass.transfer.reading import StoredValue
from refpass.ui import cells
from refpass.ui.page import Page, database
from refpass.values import registry

View = dict[str, Any]

_ROWS = 20
_TEXT_BYTES = 4000
_HEX_BYTES = 256
_IMAGE_BYTES = 4 * 2**20
_IMAGES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif"}
# The profile of more parts than this is loaded after the rows.
_PARTS_AT_ONCE = 16


def within(seconds: float, describe: Callable[[Resolver], View]) -> View | None:
    """None if the store takes longer than this."""
    stop, thread = Event(), ThreadPoolExecutor(1, "refpass-page")
    outcome = thread.submit(_explained, describe, stop)
    is_done = bool(wait([outcome], seconds).done)
    stop.set()
    thread.shutdown(wait=False)
    return outcome.result() if is_done else None


def _explained(describe: Callable[[Resolver], View], stop: Event) -> View:
    try:
        policy = settings.read_policy(trusted_only=True)
        with registry.without_loading():
            return describe(Resolver(partial(connections.open_store, stop=stop), policy, settings.relocated))
    except RefpassError as error:
        return {"problem": f"{type(error).__name__}: {error}", "is_gone": isinstance(error, MissingData)}
    except Exception as error:  # one odd value must not take the whole page down
        log.exception("The Data page cannot show a value")
        return {"problem": f"This value cannot be shown ({type(error).__name__}). See the API server's log."}


def of_item(page: Page, item: Item, describe: Callable[[Ref, Resolver], View], seconds: float) -> View | None:
    """None if the store takes longer than this."""
    ref, producer = item.value, (item.producer or page.instance).where
    if not is_inline(ref):
        try:
            path = uri.parse(settings.relocated(ref)["path"]).uri
        except RefpassError as error:
            return {"problem": f"{type(error).__name__}: {error}"}
        if not uri.is_below(path, dict(settings.read_policy(trusted_only=True).trusted)):
            return {"not_allowed": path.rpartition("/")[0] + "/"}
    if reason := fates.replaced(page.db, producer, ref):
        return {"problem": reason, "is_gone": True}
    view = within(seconds, partial(describe, ref))
    if view and view.get("is_gone"):
        view["problem"] = fates.gone(page.db, producer.dag_id, ref)
    return view


def comparison(instance: TaskInstance, resolver: Resolver) -> View:
    with database() as (_, _, lookup):
        return {"comparison": comparing.with_run_before(lookup, resolver, instance, settings.base())}


def contents(ref: Ref, resolver: Resolver) -> View:
    stored = resolver.resolve(ref)
    if is_inline(ref):
        return {"value": cells.cell(stored.whole())}
    if ref.get("nested"):
        return {"members": list(items.parts_of(stored.whole()))}
    if ref["type"] in (FILE, "bytes"):
        return _of_bytes(stored)
    view = _of_rows(stored)
    if ref["type"] != FOLDER and ref.get("parts", 1) <= _PARTS_AT_ONCE:
        view["profile"] = profiling.profile(stored)
    return view | {"has_late_profile": ref["type"] != FOLDER and "profile" not in view}


def profile(ref: Ref, resolver: Resolver) -> View:
    return {"profile": profiling.profile(resolver.resolve(ref))}


def _of_rows(stored: StoredValue) -> View:
    found = inspecting.first_rows(stored, MAX_FILES if stored.ref["type"] == FOLDER else _ROWS)
    order = sorted(range(len(found.columns)), key=lambda number: found.columns[number] not in found.index_columns)
    return {
        "table": found,
        "headers": [(cells.cell(_header(found.columns[n])), found.columns[n] in found.index_columns) for n in order],
        "rows": [[cells.cell(row[n]) for n in order] for row in found.rows],
    }


def _header(column: object) -> object:
    return "(no name)" if str(column).startswith("__index_level_") else column


def _of_bytes(stored: StoredValue) -> View:
    file = stored.files[0]
    data, is_verified = beginning(file)
    image = next((name for start, name in _IMAGES.items() if data.startswith(start)), None)
    if image and stored.ref["size"] <= _IMAGE_BYTES:
        return {"image": f"data:image/{image};base64,{b64encode(file.whole()).decode()}"}
    try:
        # The last character may be cut in two.
        shown, text = data[:_TEXT_BYTES], codecs.getincrementaldecoder("utf-8-sig")().decode(data[:_TEXT_BYTES])
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        shown = data[:_HEX_BYTES]
        text = "\n".join(shown[start : start + 16].hex(" ") for start in range(0, len(shown), 16))
    return {"text": cells.lines(text), "shown_bytes": len(shown), "is_verified": is_verified}
