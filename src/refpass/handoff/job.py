"""What a worker and a container tell each other. It travels as the argument and the result of the task's function.

The two may have different releases of refpass, so any change to these fields raises VERSION.
"""

from typing import Any, NamedTuple

import msgspec

from refpass.handoff.drift import DriftCheck, Profile
from refpass.handoff.incoming import FanIn, Given
from refpass.handoff.publishing import TaskFacts
from refpass.storage.policy import ReadPolicy, Relocation
from refpass.transfer.destination import Instance
from refpass.values import walk

VERSION = 1
FAN_IN, STORED = "refpass_fan_in", "refpass_stored"


class Target(NamedTuple):
    uri: str
    suffix: str
    conn_id: str | None  # only for the references, by which a worker finds its connection


class OutputPlan(msgspec.Struct):
    options: dict[str, Any]  # of Output
    min_rows: int | None
    on_empty: str
    task: TaskFacts
    drift: DriftCheck | None
    of_result: Target
    of_keys: Target
    asked_keys: list[str]
    asked_pointers: list[str]
    mappings: dict[str, tuple[int | None, bool]]  # for each key, the `map_limit` and `is_unpacked` of its Write


class Plan(msgspec.Struct):
    """All that the container would otherwise ask Airflow. It holds no secret."""

    instance: Instance
    has_inputs: bool
    positional: int  # how many of the arguments are given by position
    given: dict[str, Given]  # for each argument
    base: Target
    policy: ReadPolicy
    relocation: Relocation
    timeout: float
    output: OutputPlan | None
    returns_value: bool  # without `output`, whether the result goes back in Airflow's way


class Report(msgspec.Struct):
    published: Any = None  # a Published as plain tuples, inside an inline reference
    passed_on: list[Any] = []  # the references that the task's values held already
    changed: list[Any] = []  # those of the copies that the function changed
    profile: Profile | None = None
    warnings: list[str] = []
    error: tuple[str, str] | None = None  # the name of its class, and its message


def is_marked(value: object, mark: str) -> bool:
    return type(value) is dict and len(value) == 1 and mark in value


def with_fan_ins_marked(value: Any) -> Any:
    """A FanIn is a class of refpass, which the image may lack. Its arguments must open for it to say so."""
    return walk.replace(value, lambda each: type(each) is FanIn, lambda each: {FAN_IN: with_fan_ins_marked(list(each))})


def with_fan_ins(value: Any) -> Any:
    return walk.replace(value, lambda each: is_marked(each, FAN_IN), lambda each: FanIn(with_fan_ins(each[FAN_IN])))
