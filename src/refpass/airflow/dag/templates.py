"""What a Jinja template does with results, read from its syntax tree."""

import enum
import re
from collections.abc import Hashable, Iterator
from itertools import product
from typing import NamedTuple

from jinja2 import Environment, TemplateError, meta, nodes

from refpass.airflow.dag import pulls
from refpass.airflow.dag.pulls import UNKNOWN, Argument, Pull

# As a lookup: any member of a list or a dict.
EACH = ...
Lookups = tuple[Hashable, ...]
_WORTH_PARSING = re.compile(r"xcom_pull|\b(task|loop)\s*[.\[]|\b(include|import|extends)\s")
_STILL_PRINTED = ("string", "safe", "trim", "e", "escape", "forceescape")
_MAX_ALIASES = 5


class Use(enum.Enum):
    """What happens to a value in the end."""

    PRINTED = enum.auto()
    AS_JSON = enum.auto()
    COUNTED = enum.auto()
    OTHER = enum.auto()


class Reading(NamedTuple):
    source: Pull | str  # a pull, or "task" or "loop" from the context
    lookups: Lookups  # the keys and attributes that the template then takes
    use: Use


def may_read_results(text: str, extensions: tuple[str, ...]) -> bool:
    return text.endswith(extensions) or _WORTH_PARSING.search(text) is not None


def readings(text: str, environment: Environment, extensions: tuple[str, ...]) -> Iterator[Reading]:
    """Those of a template or a template file, and of the files that it includes."""
    files, texts = ([text], []) if text.endswith(extensions) else ([], [text])
    seen = set(files)
    while files or texts:
        try:
            source = texts.pop() if texts else environment.loader.get_source(environment, files.pop())[0]  # type: ignore[union-attr]
            tree = environment.parse(source)
        except TemplateError:  # Airflow fails the task that has this template, so it reads nothing
            continue
        yield from _Template(tree).readings()
        included = {name for name in meta.find_referenced_templates(tree) if name} - seen
        files += included
        seen |= included


class _Template:
    def __init__(self, tree: nodes.Template) -> None:
        self._tree = tree
        everything = [tree, *tree.find_all(nodes.Node)]
        self._parents = {id(child): node for node in everything for child in node.iter_child_nodes()}

    def readings(self) -> Iterator[Reading]:
        for node in self._tree.find_all(nodes.Node):
            if source := self._source(node):
                yield from (Reading(source, *use) for use in self._uses(node, (), 0))

    def _source(self, node: nodes.Node) -> Pull | str | None:
        if isinstance(node, nodes.Call) and _name_of(node.node) == "xcom_pull":
            if node.dyn_args or node.dyn_kwargs:
                return Pull(key=None)
            named = {keyword.key: self._argument(keyword.value) for keyword in node.kwargs}
            return pulls.from_arguments(list(map(self._argument, node.args)), named)
        if isinstance(node, nodes.Name) and node.name in ("task", "loop") and node.ctx == "load":
            return node.name
        return "task" if isinstance(node, nodes.Getattr) and node.attr == "task" else None

    def _argument(self, node: nodes.Node) -> Argument:
        if isinstance(node, nodes.Const):
            return pulls.constant(node.value)
        if isinstance(node, nodes.List | nodes.Tuple):
            return Argument([text for item in node.items for text in self._argument(item).texts], is_list=True)
        if isinstance(node, nodes.Concat | nodes.Add):
            pieces = list(map(self._argument, node.iter_child_nodes()))
            if not any(piece.is_list for piece in pieces):
                return Argument(["".join(texts) for texts in product(*(piece.texts for piece in pieces))])
        return Argument([UNKNOWN], is_list=_name_of(node) == "upstream_task_ids")

    def _uses(self, node: nodes.Node, lookups: Lookups, aliases: int) -> Iterator[tuple[Lookups, Use]]:
        """Follow a value outwards, from the expression that gives it to where it is used."""
        parent = self._parents[id(node)]
        is_subject = getattr(parent, "node", None) is node
        if isinstance(parent, nodes.Output | nodes.Concat):
            yield lookups, Use.PRINTED
        elif is_subject and (step := self._step(parent)):
            yield from self._uses(step[0], lookups + step[1], aliases)
        elif is_subject and isinstance(parent, nodes.Filter):
            yield (
                lookups,
                {"tojson": Use.AS_JSON, "length": Use.COUNTED, "count": Use.COUNTED}.get(parent.name, Use.OTHER),
            )
        elif (
            isinstance(parent, nodes.Assign | nodes.For)
            and isinstance(parent.target, nodes.Name)
            and aliases < _MAX_ALIASES
        ):
            if isinstance(parent, nodes.For):
                yield lookups, Use.COUNTED
                lookups = (*lookups, EACH)
            for name in self._tree.find_all(nodes.Name):
                if name.name == parent.target.name and name.ctx == "load" and name is not node:
                    yield from self._uses(name, lookups, aliases + 1)
        elif not (isinstance(parent, nodes.Test) and parent.name in ("none", "defined", "undefined")):
            yield lookups, Use.OTHER

    def _step(self, node: nodes.Node) -> tuple[nodes.Node, Lookups] | None:
        """For an expression that only picks from its subject: the whole of that expression, and what it picks."""
        if isinstance(node, nodes.Getattr):
            call = self._parents[id(node)]
            if node.attr == "get" and isinstance(call, nodes.Call) and call.node is node and call.args:
                return call, (getattr(call.args[0], "value", EACH),)
            return node, (node.attr,)
        if isinstance(node, nodes.Getitem) and not isinstance(node.arg, nodes.Slice):
            return node, (getattr(node.arg, "value", EACH),)
        if not isinstance(node, nodes.Filter):
            return None
        attributes = [getattr(keyword.value, "value", EACH) for keyword in node.kwargs if keyword.key == "attribute"]
        if attributes and node.name in ("map", "sum", "join"):
            return node, (EACH, attributes[0])
        if node.name in ("first", "last"):
            return node, (EACH,)
        is_unchanged = node.name in _STILL_PRINTED or (node.name == "default" and len(node.args) + len(node.kwargs) < 2)
        return (node, ()) if is_unchanged else None


def _name_of(node: nodes.Node) -> object:
    if isinstance(node, nodes.Getitem):
        return getattr(node.arg, "value", None)
    return getattr(node, "attr", None) or getattr(node, "name", None)
