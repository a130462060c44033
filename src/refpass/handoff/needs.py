"""What the DAG around a task needs of its result."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from refpass.handoff.xcom import JsonOnly, Serializer

# The keys and positions that lead to a part of a result. The empty path is the result itself.
Path = tuple[Hashable, ...]


@dataclass(frozen=True)
class Needs:
    data: bool = False  # the return annotation promises data, so None is an error
    reference: bool = False  # even a small value must be stored
    empty_inline: bool = False  # an empty list must travel as itself
    mapped_over: bool = False  # Airflow takes it apart into its elements
    unpacked: bool = False  # Airflow takes it, or each element, apart into arguments
    jinja_is_rendered: bool = False  # templates in those arguments are meant for Airflow to render
    plain_paths: frozenset[Path] = frozenset()  # the parts that plain readers take, which go through XCom at any size
    map_limit: int | None = None
    serializer: Serializer = field(default_factory=JsonOnly)
