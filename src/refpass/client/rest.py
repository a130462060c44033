"""The REST API of Airflow 2.11 or 3 as the client's source."""

import ast
import heapq
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timedelta
from typing import Any
from urllib.parse import quote

from refpass.airflow.compat.runs import RunInfo, due_time
from refpass.client.http import NotFound, Server
from refpass.client.source import Instance, Source, XCom
from refpass.errors import LossyValue
from refpass.values import walk

_PAGE = 100
_STRINGIFIED = re.compile(r"([\w.]+)@version=(\d+)\((.*)\)", re.DOTALL)


class RestSource(Source):
    def __init__(self, server: Server) -> None:
        self._server = server

    def _pages(self, path: str, name: str, **query: object) -> Iterator[Any]:
        """A server may give fewer than a page holds, so the total says where the list ends."""
        offset = 0
        with suppress(NotFound):
            while items := (page := self._server.get(path, limit=_PAGE, offset=offset, **query))[name]:
                yield from items
                if (offset := offset + len(items)) >= page["total_entries"]:
                    return

    def dag_ids(self) -> list[str]:
        return [dag["dag_id"] for dag in self._pages("/dags", "dags")]

    def task_ids(self, dag_id: str) -> list[str]:
        try:
            return [task["task_id"] for task in self._server.get(_path(dag_id) + "/tasks")["tasks"]]
        except NotFound:
            return []

    def runs(self, dag_id: str) -> Iterator[RunInfo]:
        """The API cannot sort by due time, so a run waits until no later one can come."""
        is_new = self._server.version > 1
        order = "run_after" if is_new else "execution_date"
        waiting: list[tuple[float, RunInfo]] = []
        longest_interval = timedelta(0)  # on 2.x, a run falls due so long after the date by which it is listed
        for run in self._pages(_path(dag_id) + "/dagRuns", "dag_runs", order_by=f"-{order}"):
            times = (run[name] and _time(run[name]) for name in ("logical_date", "data_interval_end", order))
            logical_date, interval_end, listed_by = times
            if interval_end and run["data_interval_start"] and not is_new:
                longest_interval = max(longest_interval, interval_end - _time(run["data_interval_start"]))
            while waiting and waiting[0][1].due > listed_by + longest_interval:
                yield heapq.heappop(waiting)[1]
            due = due_time(run["run_type"], logical_date, interval_end, listed_by)
            found = RunInfo(due, run["dag_run_id"], run.get("partition_key"), logical_date)
            heapq.heappush(waiting, (-due.timestamp(), found))
        yield from (run for _, run in sorted(waiting))

    def instances(self, dag_id: str, run_id: str, task_id: str) -> list[Instance]:
        path = _path(dag_id, run_id, task_id)
        try:
            found = [self._server.get(path)]
        except NotFound:  # that is also the answer for a mapped task
            found = list(self._pages(f"{path}/listMapped", "task_instances"))
        return sorted(Instance(each["map_index"], each["state"], bool(each["start_date"])) for each in found)

    def xcom(self, dag_id: str, run_id: str, task_id: str, key: str, map_index: int) -> XCom | None:
        path = f"{_path(dag_id, run_id, task_id)}/xcomEntries/{quote(key, safe='')}"
        try:
            entry = self._server.get(path, map_index=map_index, stringify="false")
        except NotFound:
            return None
        value = entry["value"] if self._server.version > 1 else _from_airflow_2(entry["value"])
        return XCom(value, _time(entry["timestamp"]))

    def xcom_keys(self, dag_id: str, run_id: str, task_id: str) -> list[tuple[str, int]]:
        entries = self._pages(f"{_path(dag_id, run_id, task_id)}/xcomEntries", "xcom_entries")
        return [(entry["key"], entry["map_index"]) for entry in entries]


def _path(dag_id: str, run_id: str | None = None, task_id: str = "") -> str:
    dag, run, task = (quote(each, safe="").replace("~", "%7E") for each in (dag_id, run_id or "", task_id))
    return f"/dags/{dag}" + ("" if run_id is None else f"/dagRuns/{run}/taskInstances/{task}")


def _time(text: str) -> datetime:
    return datetime.fromisoformat(text.replace("Z", "+00:00"))


def _from_airflow_2(value: Any) -> Any:
    """Its API turns whatever is not JSON into text for people. Only some of that can be read back with certainty."""
    if type(value) is str and value.startswith("(") and value.endswith(")"):  # a tuple, or text in brackets
        with suppress(ValueError, SyntaxError):
            members = ast.literal_eval(f"[{value[1:-1]}]")
            if members and all(type(member) is dict for member in members):
                return {"__classname__": "builtins.tuple", "__version__": 1, "__data__": _from_airflow_2(members)}
        raise _only_as_text()
    return walk.replace(value, lambda part: type(part) is str, _from_text)


def _from_text(text: str) -> Any:
    if not (match := _STRINGIFIED.fullmatch(text)):
        return text
    name, version, inside = match.groups()
    data: Any = inside
    if moment := re.fullmatch(r"timestamp=([-\d.e+]+),tz=\(([^,]+),([\w.]+),.*\)", inside):
        zone = int(moment[2]) if re.fullmatch(r"-?\d+", moment[2]) else moment[2]
        data = {"timestamp": float(moment[1]), "tz": [zone, moment[3]]}
    elif name.startswith("numpy.") or name == "datetime.timedelta":
        data = ast.literal_eval(inside)
    elif name != "datetime.date":
        raise _only_as_text()
    return {"__classname__": name, "__version__": int(version), "__data__": data}


def _only_as_text() -> LossyValue:
    return LossyValue(
        "the REST API of Airflow 2 gives this value only as a summary. Use refpass.Client(db=...) for it."
    )
