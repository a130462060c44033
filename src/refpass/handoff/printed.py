"""A reference that came as a line of text, from a Bash task or a pod that ran `refpass put`."""

from typing import Any

from refpass import reference
from refpass.handoff.annotations import ArgumentSpec, Shape


def with_lines_read(value: Any, wanted: ArgumentSpec) -> Any:
    """Only for an argument that is annotated as data. The value may be from one task, or from each instance of one."""
    if not wanted.is_data or any(option.origin is str for option in (wanted, *wanted.alternatives)):
        return value
    if not isinstance(value, list):
        return reference.from_line(value) or value
    may_be_text = wanted.shape is Shape.LIST and not wanted.member().is_data
    refs = (
        [] if may_be_text or not value or not reference.from_line(value[0]) else list(map(reference.from_line, value))
    )
    return type(value)(refs) if refs and all(refs) else value
