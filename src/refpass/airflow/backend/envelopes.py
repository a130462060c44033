"""What the backend leaves in the database for a value that it stored: `{"refpass_xcom": reference}`."""

from typing import Any

from refpass.airflow.compat import xcoms
from refpass.handoff.resolver import Resolver
from refpass.reference import is_ref

KEY = "refpass_xcom"


def is_envelope(value: Any) -> bool:
    return type(value) is dict and len(value) == 1 and is_ref(value.get(KEY))


def is_mapped_item(value: Any) -> bool:
    return type(value) is tuple and len(value) == 2 and type(value[0]) is str and value[0] == KEY and is_ref(value[1])


def unwrap(envelope: dict[str, Any], resolver: Resolver) -> Any:
    """The reference, or the value itself where only Airflow's serializer can read the file."""
    ref = envelope[KEY]
    return xcoms.from_row_bytes(resolver.resolve(ref).whole()) if ref.get("serde") else ref
