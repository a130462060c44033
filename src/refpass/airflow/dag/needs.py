"""What the consumers of a result need it to be, and the error for one that cannot take it."""

from collections.abc import Mapping
from typing import Any

from refpass.airflow import settings
from refpass.airflow.compat import Operator, tasks
from refpass.airflow.compat.xcoms import RETURN_KEY
from refpass.airflow.dag import signatures
from refpass.airflow.dag.readers import Reader, wanted_by
from refpass.airflow.dag.spec import has_inputs
from refpass.errors import ConfigError
from refpass.handoff import placeholders
from refpass.handoff.annotations import AS_STORED, ArgumentSpec
from refpass.handoff.placeholders import Placeholder
from refpass.handoff.results import Needs
from refpass.values import models, walk


def of_key(readers: list[Reader], key: str, promised: ArgumentSpec = AS_STORED) -> Needs:
    """What the readers need of the value under one XCom key. `promised` is the producer's return annotation."""
    direct = [reader for reader in readers if reader.key == key]
    arguments = [reader for reader in direct if reader.consumer is not None]
    return Needs(
        data=not promised.is_optional,
        reference=any(each.whole and not each.mapped_over and wanted_by(each).is_reference for each in arguments),
        # An empty list does not say whether it would have held records or file names.
        empty_inline=promised.is_list_of_scalars or not all(has_inputs(each.consumer) for each in arguments),
        mapped_over=any(reader.mapped_over for reader in direct),
        unpacked=any(reader.unpacked for reader in direct),
        transformed=any(reader.transform for reader in direct),
        map_limit=settings.map_limit() if any(reader.expands for reader in direct) else None,
    )


def enforce(readers: list[Reader], key: str, outline: Any) -> None:
    """Raise if a reader would get a reference where it expects the data."""
    for reader in readers:
        if reader.key == key:
            _enforce_for(reader, outline)
        elif key == RETURN_KEY and type(outline) is dict:
            _enforce_for(reader, outline.get(reader.key))


def _enforce_for(reader: Reader, outline: Any) -> None:
    is_apart = reader.mapped_over and type(outline) in (dict, list, tuple)
    for item in filter(placeholders.outermost, walk.members(outline) if is_apart else [outline]):
        if reader.transform:
            (parameter,) = signatures.positional_names(reader.transform, 1)
            if not signatures.spec_of(reader.transform, parameter).mentions_reference:
                raise ConfigError(
                    "the function of a `.map()` would get a reference in place of the data. "
                    "Do that step in this task or in the consumer, or annotate its argument as refpass.Ref."
                )
        elif reader.unpacked and type(item) is Placeholder:
            raise ConfigError(
                "another task takes the result apart into its arguments, and would get the fields of a reference. "
                "Return a dict of arguments, and give this task no uri, format or chunk_rows."
            )
        elif reader.consumer is not None and not has_inputs(reader.consumer):
            for name, argument in _arguments(reader, item).items():
                if placeholders.outermost(argument) and not _takes_references(wanted_by(reader, name), argument):
                    raise _lacks_inputs(reader.consumer, name)


def _arguments(reader: Reader, item: Any) -> dict[Any, Any]:
    if not reader.unpacked or type(item) is not dict:
        return {reader.name: item}
    return item if reader.member is None else {reader.name: item.get(reader.member)}


def _takes_references(wanted: ArgumentSpec, argument: Any) -> bool:
    if wanted.mentions_reference:
        return True
    if type(argument) is not Placeholder or isinstance(argument.value, Mapping) or models.is_record(argument.value):
        return False
    return wanted.is_plain_dict


def _lacks_inputs(consumer: Operator, name: str | None) -> ConfigError:
    cls = tasks.operator_class(consumer)
    if tasks.callable_of(consumer) and (tasks.is_taskflow(cls) or not tasks.runs_in_subprocess(cls)):
        fix = "Add @refpass.inputs to its function, or annotate that argument as refpass.Ref to take the reference."
    else:
        fix = f"Build it with refpass.inputs({cls.__name__}), or pass it result['path']."
    return ConfigError(f"task {consumer.task_id!r} would get a reference in place of the data for {name!r}. {fix}")
