"""The record of which results a task was given. It is one small XCom, which says where each came from.

Each argument has a node, which is one of:

    {"task": id, "key": key}       a result from this run; with "all": true, those of all instances of a mapped task
    {..., "digest": text}          one element of that result, which the task was mapped over
    {"runs": [[dag, run, task, key], ...], "all": bool}       earlier runs' results; with "of_mapped": true, each
                                   run's instances are one member
    {"list" | "tuple": [nodes]}, {"dict": {key: node}}        a container of results
    {}                             something that did not come from a task as it is, and so is not recorded

Where there is room, a node also has the "value" that was in XCom, so that it survives when its task runs again.

Each pull has the arguments of its `xcom_pull`, for one task and without those that have their default. It has no value:

    {"task_ids": id, "key": key, "dag_id": id, "run_id": id, "map_indexes": int | [int], "include_prior_dates": true}
"""

import json
import zlib
from base64 import b85decode, b85encode
from dataclasses import dataclass, field
from typing import Any

from xxhash import xxh3_64_hexdigest

from refpass.errors import LossyValue
from refpass.handoff import xcom
from refpass.reference import is_ref
from refpass.values import walk
from refpass.values.plain import to_json

Node = dict[str, Any]

LIMIT = 2000
_SMALL_VALUE_BYTES = 200
_PULLS_BYTES = 800


@dataclass
class Inputs:
    arguments: dict[str, Node] = field(default_factory=dict)
    pulls: list[Node] = field(default_factory=list)
    has_more_pulls: bool = False  # than there is room for
    overridden: list[str] = field(default_factory=list)  # the other arguments, where they differed from their default

    def add_pulls(self, pulls: list[Node]) -> bool:
        """Whether that changed the record."""
        before = len(self.pulls), self.has_more_pulls
        for pull in pulls:
            if pull in self.pulls:
                continue
            if _size([*self.pulls, pull]) <= _PULLS_BYTES:
                self.pulls.append(pull)
            else:
                self.has_more_pulls = True
        return before != (len(self.pulls), self.has_more_pulls)


def digest(value: Any) -> str | None:
    """The same in the task and in a notebook. None for a value that has no JSON form."""
    try:
        plain = to_json(walk.replace(value, is_ref, lambda ref: ref.get("checksum")))
    except LossyValue:
        return None
    return xxh3_64_hexdigest(json.dumps(plain, sort_keys=True).encode())


def value_to_embed(value: Any, *, only_references: bool) -> Any:
    """The references without what only people need, or a tiny value. None if it is neither."""
    members = list(value) if isinstance(value, list) else [value]
    if 0 < len(members) < 10 and all(map(is_ref, members)):
        slim = [
            {k: v for k, v in ref.items() if k not in ("schema", "schema_cut") or not ref.get("row_count")}
            for ref in members
        ]
        return slim if isinstance(value, list) else slim[0]
    return value if not only_references and xcom.travels(value, limit=_SMALL_VALUE_BYTES) else None


def pack(inputs: Inputs) -> dict[str, Any]:
    """Within LIMIT bytes."""
    optional = {"pulls": inputs.pulls, "has_more_pulls": inputs.has_more_pulls, "overridden": inputs.overridden[:20]}
    others = {name: each for name, each in optional.items() if each}
    return _pack_arguments(inputs.arguments, LIMIT - _size(others) if others else LIMIT) | others


def _pack_arguments(arguments: dict[str, Node], limit: int) -> dict[str, Any]:
    """The embedded values go first, then the text is compressed, then the largest nodes go."""
    arguments = json.loads(json.dumps(arguments))
    with_values = [
        node for level in walk.levels(arguments) for node in level.only(dict) if _is_leaf(node) and "value" in node
    ]
    for node in sorted(with_values, key=lambda node: -len(json.dumps(node))):
        if _size({"arguments": arguments}) > limit:
            del node["value"]
    if _size({"arguments": arguments}) <= limit:
        return {"arguments": arguments}
    for name in [*sorted(arguments, key=lambda name: -_size(arguments[name])), None]:
        packed = {"packed": b85encode(zlib.compress(json.dumps(arguments).encode(), 9)).decode()}
        if _size(packed) <= limit:
            return packed
        if name is not None:
            arguments[name] = {}
    return {"arguments": {}}


def unpack(record: dict[str, Any]) -> Inputs:
    if "packed" in record:
        arguments = json.loads(zlib.decompressobj().decompress(b85decode(record["packed"]), 2**24))
    else:
        arguments = record["arguments"]
    return Inputs(arguments, record.get("pulls", []), record.get("has_more_pulls", False), record.get("overridden", []))


def leaves(node: Node, position: str = "") -> list[tuple[str, Node]]:
    """The results in an argument, each with its position there."""
    if _is_leaf(node):
        return [(position, node)]
    members = node.get("dict") or node.get("list") or node.get("tuple") or []
    return [leaf for key, member in walk.items(members) for leaf in leaves(member, f"{position}[{key!r}]")]


def _is_leaf(node: Node) -> bool:
    return isinstance(node.get("key"), str) or isinstance(node.get("runs"), list)


def _size(value: Any) -> int:
    return len(json.dumps(value))
