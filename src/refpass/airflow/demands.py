"""What the consumers of a result need it to be, and the error for one that cannot take it."""

import typing
from collections.abc import Mapping
from functools import partial
from typing import Any

from refpass.airflow import compat, settings, wiring
from refpass.airflow.plan import callable_of, operator_class, ships_source
from refpass.airflow.wiring import RETURN_KEY, Use
from refpass.errors import ConfigError
from refpass.handoff import shaping, wants
from refpass.handoff.results import Demand
from refpass.handoff.shaping import Slot
from refpass.reference import Ref
from refpass.values import models

_SCALARS = (str, int, float, bool)


def demand_of(uses: list[Use], key: str, *, promised: Any = None) -> Demand:
    """The demand on what a task pushes under one XCom key. `promised` is what its annotation says."""
    direct = [use for use in uses if use.key == key]
    taken = [use for use in direct if use.consumer is not None]
    lacking = any(not wiring.has_inputs(use.consumer) for use in taken)
    return Demand(
        promised=bool(promised and not promised.optional),
        stored=any(use.whole and not use.mapped_over and wiring.want_of(use).shape == wants.REF for use in taken),
        # An empty list does not say whether it would have held records or file names.
        empty_inline=lacking or bool(promised and promised.shape == wants.LIST and promised.member().hint in _SCALARS),
        mapped_over=any(use.mapped_over for use in direct),
        spread=any(use.spread for use in direct),
        transformed=any(use.transform for use in direct),
        map_limit=settings.map_limit() if any(use.expands for use in direct) else None,
        approve=partial(_approve, uses, key),
    )


def _approve(uses: list[Use], key: str, shaped: Any) -> None:
    for use in uses:
        if use.key == key:
            _approve_use(use, shaped)
        elif key == RETURN_KEY and type(shaped) is dict:
            _approve_use(use, shaped.get(use.key))


def _approve_use(use: Use, shaped: Any) -> None:
    is_apart = use.mapped_over and type(shaped) in (dict, list, tuple)
    for item in filter(shaping.slots, shaping.members(shaped) if is_apart else [shaped]):
        if use.transform:
            if not _names_ref(wiring.hint_of(use.transform, *wiring.positional_names(use.transform, 1))):
                raise ConfigError(
                    "the function of a `.map()` would get a reference in place of the data. "
                    "Do that step in this task or in the consumer, or annotate its argument as refpass.Ref."
                )
        elif use.spread and type(item) is Slot:
            raise ConfigError(
                "another task takes the result apart into its arguments, and would get the fields of a reference. "
                "Return a dict of arguments, and give this task no uri, format or chunk_rows."
            )
        elif use.consumer is not None and not wiring.has_inputs(use.consumer):
            for name, argument in _arguments(use, item).items():
                if shaping.slots(argument) and not _takes_references(wiring.want_of(use, name), argument):
                    raise _lacks_inputs(use.consumer, name)


def _arguments(use: Use, item: Any) -> dict[Any, Any]:
    if not use.spread or type(item) is not dict:
        return {use.name: item}
    return item if use.member is None else {use.name: item.get(use.member)}


def _takes_references(want: wants.Want, argument: Any) -> bool:
    options = (want, *want.others)
    if any(_names_ref(option.hint) for option in options):
        return True
    if type(argument) is not Slot or isinstance(argument.value, Mapping) or models.is_model(type(argument.value)):
        return False
    return all(option.origin is dict for option in options)


def _names_ref(hint: Any) -> bool:
    return hint is Ref or any(map(_names_ref, typing.get_args(hint)))


def _lacks_inputs(consumer: Any, name: str | None) -> ConfigError:
    if callable_of(consumer) and (
        not ships_source(consumer) or compat.is_a(consumer, "DecoratedOperator", "DecoratedMappedOperator")
    ):
        fix = "Add @refpass.inputs to its function, or annotate that argument as refpass.Ref to take the reference."
    else:
        name_of_class = operator_class(consumer).__name__
        fix = f"Build it with refpass.inputs({name_of_class}), or pass it result['path']."
    return ConfigError(f"task {consumer.task_id!r} would get a reference in place of the data for {name!r}. {fix}")
