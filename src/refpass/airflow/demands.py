"""What the consumers of a result need it to be, and the error for one that cannot take it."""

import typing
from functools import partial
from typing import Any

from refpass.airflow import settings, wiring
from refpass.airflow.plan import callable_of, operator_class
from refpass.airflow.wiring import RETURN_KEY, Use
from refpass.errors import ConfigError
from refpass.handoff import shaping, wants
from refpass.handoff.results import Demand
from refpass.handoff.shaping import Slot
from refpass.reference import Ref
from refpass.values import kinds

_SCALARS = (str, int, float, bool)


def demand_of(uses: list[Use], key: str, *, promised: Any = None) -> Demand:
    """The demand on what a task pushes under one XCom key. `promised` is what its annotation says."""
    direct = [use for use in uses if use.key == key]
    taken = [use for use in direct if use.consumer is not None]
    mapped = [use for use in direct if use.mapped_over]
    lacking = any(not wiring.has_inputs(use.consumer) for use in taken)
    return Demand(
        promised=bool(promised and not promised.optional),
        stored=any(use.whole and not use.mapped_over and wiring.want_of(use).shape == wants.REF for use in taken),
        # An empty list does not say whether it would have held records or file names.
        empty_inline=lacking or bool(promised and promised.shape == wants.LIST and promised.member().hint in _SCALARS),
        mapped_over=bool(mapped),
        as_kwargs=any(use.name is None for use in mapped),
        transformed=any(use.transformed for use in mapped),
        map_limit=settings.map_limit() if mapped else None,
        approve=partial(_approve, uses, key),
    )


def _approve(uses: list[Use], key: str, shaped: Any) -> None:
    for use in uses:
        if use.consumer is None or use.transformed or wiring.has_inputs(use.consumer):
            continue
        if use.key == key:
            _approve_use(use, shaped)
        elif key == RETURN_KEY and type(shaped) is dict:
            _approve_use(use, shaped.get(use.key))


def _approve_use(use: Use, shaped: Any) -> None:
    for item in shaping.members(shaped) if use.mapped_over and type(shaped) is not Slot else [shaped]:
        by_name = item if use.name is None and type(item) is dict else {use.name: item}
        for name, argument in by_name.items():
            if shaping.slots(argument) and not _takes_references(wiring.want_of(use, name), argument):
                raise _lacks_inputs(use.consumer, name)


def _takes_references(want: wants.Want, argument: Any) -> bool:
    options = (want, *want.others)
    if any(_names_ref(option.hint) for option in options):
        return True
    is_no_dict = type(argument) is Slot and kinds.stored_kind(argument.value, exact=False) != "dict"
    return is_no_dict and any(option.origin is dict for option in options)


def _names_ref(hint: Any) -> bool:
    return hint is Ref or any(map(_names_ref, typing.get_args(hint)))


def _lacks_inputs(consumer: Any, name: str | None) -> ConfigError:
    if callable_of(consumer):
        fix = "Add @refpass.inputs to its function, or annotate that argument as refpass.Ref to take the reference."
    else:
        fix = f"Build it with refpass.inputs({operator_class(consumer).__name__}), or pass it result['path']."
    return ConfigError(f"task {consumer.task_id!r} would get a reference in place of the data for {name!r}. {fix}")
