"""Where each argument of the running task came from, for its record of inputs."""

from typing import Any

from refpass.airflow.compat import Operator, tasks, xcoms
from refpass.airflow.dag import graph
from refpass.airflow.history.previous import Earlier
from refpass.handoff import inputs_record
from refpass.handoff.incoming import FanIn
from refpass.handoff.inputs_record import Node
from refpass.handoff.options import UNPACKED_FIELDS


def of_argument(task: Operator, name: str, value: Any, earlier: dict[int, Earlier]) -> Node | None:
    """`earlier` has what each `previous` or asset stood for, by its id. None if no result is in the argument."""
    declared, expansion = graph.declared(task), tasks.expansion(task)
    if declared.get(name) is not None:
        node = _Describer(task, earlier).describe(declared[name], value, is_element=False)
    else:  # it is mapped, or comes from a result that holds several arguments
        sources = (
            [expansion.get(field) for field in (name, *UNPACKED_FIELDS)] if isinstance(expansion, dict) else [expansion]
        )
        sources += [declared.get(field) for field in UNPACKED_FIELDS]
        source = next((each for each in sources if each is not None), None)
        node = _Describer(task, earlier).describe_element(source, value, name)
    return node if node or xcoms.is_xcom_arg(declared.get(name)) or _is_mapped_over_results(expansion, name) else None


def _is_mapped_over_results(expansion: Any, name: str) -> bool:
    return xcoms.is_xcom_arg(expansion.get(name) if isinstance(expansion, dict) else expansion)


class _Describer:
    def __init__(self, task: Operator, earlier: dict[int, Earlier]) -> None:
        self._task, self._earlier = task, earlier

    def describe(self, declared: Any, value: Any, *, is_element: bool) -> Node:
        if xcoms.is_plain_arg(declared):
            node: Node = {"task": declared.operator.task_id, "key": declared.key}
            if is_element:
                node["digest"] = inputs_record.digest(value)
            elif graph.is_fan_in(declared.operator, self._task):
                node["all"] = True
            # `expand_kwargs` renders templates in what it passes, so an element may hold a secret.
            return _with_value(node, value, only_references=is_element)
        if found := self._earlier.get(id(value)):
            node = {"runs": list(map(list, found.origins)), "all": isinstance(found.value, FanIn)}
            if node["all"] and any(isinstance(each, FanIn) for each in found.value):
                node["of_mapped"] = True
            return _with_value(node, found.value, only_references=False) | ({"joins": True} if found.is_asset else {})
        if group_argument := xcoms.group_argument(declared):
            expansion, member = group_argument
            return self.describe_element(
                expansion.get(member) if isinstance(expansion, dict) else expansion, value, member
            )
        if is_element and xcoms.is_zip_arg(declared) and isinstance(value, tuple | list):
            return {
                "tuple": [self.describe(*pair, is_element=True) for pair in zip(declared.args, value, strict=False)]
            }
        if type(declared) is dict and type(value) is dict and all(type(key) is str for key in declared):
            members = {key: self.describe(each, value.get(key), is_element=False) for key, each in declared.items()}
            return {"dict": members} if any(members.values()) else {}
        if isinstance(declared, list | tuple) and isinstance(value, list | tuple) and len(declared) == len(value):
            items = [self.describe(*pair, is_element=False) for pair in zip(declared, value, strict=True)]
            return {"list" if isinstance(declared, list) else "tuple": items} if any(items) else {}
        return {}

    def describe_element(self, source: Any, value: Any, name: str) -> Node:
        """The task is mapped over a result, or over a list that the DAG wrote, which may have results in it."""
        if not isinstance(source, list | tuple):
            return self.describe(source, value, is_element=True) if xcoms.is_xcom_arg(source) else {}
        candidates = [each.get(name, each) if type(each) is dict else each for each in source]
        nodes = [self.describe(each, value, is_element=True) for each in candidates if xcoms.is_xcom_arg(each)]
        return {**nodes[0], "tasks": [[node["task"], node["key"]] for node in nodes if "task" in node]} if nodes else {}


def _with_value(node: Node, value: Any, *, only_references: bool) -> Node:
    plain = list(value) if isinstance(value, FanIn) else value
    embedded = inputs_record.value_to_embed(plain, only_references=only_references)
    return node if embedded is None else node | {"value": embedded}
