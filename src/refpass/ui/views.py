"""What the page shows of one stored value. Everything that waits for a store is here."""

import codecs
from base64 import b64encode
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from threading import Event
from typing import Any

from refpass.airflow import connections, settings
from refpass.errors import MissingData, RefpassError
from refpass.formats.checksums import beginning
from refpass.handoff.resolver import Resolver
from refpass.reference import Ref, is_inline
from refpass.storage import uri
from refpass.storage.store import log
from refpass.transfer import inspecting, profiling
from refpass.transfer.files import FILE, FOLDER
from refpass.transfer.reading import StoredValue
from refpass.ui import cells, items
from refpass.values import registry

View = dict[str, Any]

_ROWS = 20
_FILES = 200
_TEXT_BYTES = 4000
_HEX_BYTES = 256
_IMAGE_BYTES = 4 * 2**20
_IMAGES = {b"\x89PNG": "png", b"\xff\xd8\xff": "jpeg", b"GIF8": "gif"}
# The profile of more parts than this is loaded after the rows.
_PARTS_AT_ONCE = 16
_GONE = (
    "The data is gone: it was pruned or cleaned up, or it is on a disk that the API server lacks. "
    "To keep a task's latest results, give it keep=N."
)


def within(seconds: float, describe: Callable[[Ref, Resolver], View], ref: Ref) -> View | None:
    """None if the store takes longer than this."""
    stop, thread = Event(), ThreadPoolExecutor(1, "refpass-page")
    outcome = thread.submit(_explained, describe, ref, stop)
    is_done = bool(wait([outcome], seconds).done)
    stop.set()
    thread.shutdown(wait=False)
    return outcome.result() if is_done else None


def _explained(describe: Callable[[Ref, Resolver], View], ref: Ref, stop: Event) -> View:
    try:
        policy = settings.read_policy(trusted_only=True)
        if not is_inline(ref) and not uri.is_below(path := uri.parse(ref["path"]).uri, dict(policy.trusted)):
            return {"not_allowed": path.rpartition("/")[0] + "/"}
        with registry.without_loading():
            return describe(ref, Resolver(partial(connections.open_store, stop=stop), policy, settings.relocated))
    except MissingData:
        return {"problem": _GONE}
    except RefpassError as error:
        return {"problem": f"{type(error).__name__}: {error}"}
    except Exception as error:  # one odd value must not take the whole page down
        log.exception("The Data page cannot show %s", ref.get("path"))
        return {"problem": f"This value cannot be shown ({type(error).__name__}). See the API server's log."}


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
    found = inspecting.first_rows(stored, _FILES if stored.ref["type"] == FOLDER else _ROWS)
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
