"""A running task's result and pushed values, stored and sent on as references."""

from collections.abc import Mapping
from functools import cache, cached_property
from typing import Any

from refpass import formats
from refpass.airflow import assets, compat, connections, demands, settings, templates, wiring
from refpass.airflow.incoming import Incoming
from refpass.airflow.plan import Output
from refpass.airflow.wiring import RETURN_KEY
from refpass.errors import ConfigError, about
from refpass.handoff import locating, results, shaping, wants, xcom
from refpass.handoff.contracts import Skip
from refpass.handoff.results import Publisher
from refpass.handoff.shaping import Slot
from refpass.reference import is_ref
from refpass.storage import names, uri
from refpass.storage.store import log
from refpass.transfer.destination import Destination, WriteOptions

_POINTER_KEYS = {"path", "bucket", "key", "row_count"}
# Where multiple_outputs is only inferred, a dict of more keys than this is data, and not some named results.
_MAX_SPLIT_KEYS = 100


class Outgoing:
    """Made before the function runs, so that a bad URI or connection fails the task before its work is done."""

    def __init__(
        self, output: Output, context: Any, arguments: Mapping[str, Any], promised: wants.Want, *, all_keys: bool
    ) -> None:
        self._all_keys = all_keys or promised.shape != wants.RECORD
        self._output, self._context, self._promised, self._ti = output, context, promised, context["ti"]
        self._subject = f"task {self._ti.task_id!r}"
        self._open = locating.shared(connections.open_store)
        self._push = self._ti.xcom_push
        self._own: uri.Location | None
        with about(self._subject):
            self._own, self._suffix = templates.render(output.uri, context, arguments) if output.uri else (None, "")
            formats.agree(output.format, self._suffix)
            if self._own or promised.shape in (wants.TABLE, wants.ITERATOR):
                self._destination(RETURN_KEY, exact_place=True)

    @cached_property
    def _uses(self) -> list[wiring.Use]:
        return wiring.uses(self._context["dag"], self._ti.task_id)

    def _destination(self, key: str, *, exact_place: bool) -> Destination:
        ti, place = self._ti, self._own
        if place is None or (self._suffix and not exact_place):
            place = settings.base_for_writing(getattr(ti.task, "executor", None))
        # A push beside an exact place goes to base_uri, for which the task's connection may be the wrong one.
        if self._output.conn_id and (place is self._own or self._own is None):
            place = place._replace(conn_id=self._output.conn_id)
        if self._suffix and exact_place:
            return Destination(self._open(place), place.uri, self._suffix, ti.task_id)
        stem = names.task_stem(names.owner(ti.dag_id, ti.run_id, ti.task_id), key, ti.map_index, ti.try_number)
        return Destination(self._open(place), uri.join(place.uri, stem), "", ti.task_id)

    def pushed(self, key: str, value: Any) -> Any:
        """What goes through XCom for an `xcom_push`."""
        if xcom.is_airflows_own(key):
            return value
        subject = f"key {key!r} of {self._subject}"
        options, demand = WriteOptions(exact=self._output.exact), demands.demand_of(self._uses, key)
        publisher = Publisher(subject, lambda: self._destination(key, exact_place=False), options, demand=demand)
        with about(subject):
            sent = publisher.publish(value)
            self._keep(sent, always=False)
        return sent

    def result(self, value: Any) -> Any:
        """What the task returns to Airflow."""
        classes = compat.lineage(type(self._ti.task))
        if compat.is_a(value, "PokeReturnValue"):
            return type(value)(value.is_done, self._publish(value.xcom_value) if value.is_done else None)
        is_a_decision = classes & {"BranchMixIn", "ShortCircuitOperator"} or "PythonOperator" not in classes
        return value if is_a_decision or _is_assets(value) else self._publish(value)

    def _publish(self, value: Any) -> Any:
        output, task = self._output, self._ti.task
        keys = [key for key in value if type(key) is str] if isinstance(value, Mapping) and not is_ref(value) else []
        asked = {use.key for use in self._uses} - {RETURN_KEY}
        pointers = (asked & _POINTER_KEYS) - set(keys)
        demand = demands.demand_of(self._uses, RETURN_KEY, promised=self._promised)
        demand.stored |= bool(output.uri or output.format or pointers)
        destination = cache(lambda: self._destination(RETURN_KEY, exact_place=True))
        options = WriteOptions(output.format, output.exact, one_file=bool(pointers))
        publisher = Publisher(self._subject, destination, options, output.contract, demand, output.chunk_rows)
        try:
            with about(self._subject):
                sent = publisher.publish(self._passed_on(value) if is_ref(value) else value)
                for key in sorted(pointers) if sent is not None else ():
                    self._push(key, _pointer(sent, key))
                attached = self._attach(sent, destination)
                is_kept = (
                    attached is not None or getattr(task, "returns_dag_result", False) or (sent is value and output.uri)
                )
                self._keep([sent, attached], always=bool(is_kept))
        except Skip as skip:
            raise compat.skip(str(skip)) from None
        # Airflow would split a reference into its fields.
        splits_all = task.multiple_outputs and (self._all_keys or len(keys) <= _MAX_SPLIT_KEYS)
        task.multiple_outputs = task.multiple_outputs and type(sent) is dict and not is_ref(sent)
        for key in keys if task.do_xcom_push and not task.multiple_outputs else ():
            if splits_all or key in asked:
                self._push(key, self.pushed(key, value[key]) if is_ref(sent) else sent[key])
        return sent

    def _passed_on(self, ref: Any) -> Any:
        """A returned reference travels as itself, and its data is read only to be checked or cut into chunks."""
        output = self._output
        if output.chunk_rows or output.contract.check:
            data = Incoming(self._context).resolve("the result", ref, wants.Want())
            if output.chunk_rows:
                return data
            output.contract.hold_check(data)
        if self._own and not uri.is_below(str(ref.get("path")), [self._own.uri]):
            log.warning("%s returned a reference, so nothing is written to %s.", self._subject, self._own.uri)
        return ref

    def _attach(self, sent: Any, destination: Any) -> Any:
        extras = list(compat.outlet_extras(self._context)) if sent is not None else []
        if extras and type(sent) is tuple:  # an event's JSON would make it a list
            place = self._destination(RETURN_KEY, exact_place=False) if self._suffix else destination()
            sent = results.store(Slot(sent, nested=True), place, WriteOptions())
        for extra in extras:
            extra[assets.EXTRA_KEY] = sent
        return sent if extras else None

    def _keep(self, sent: Any, *, always: bool) -> None:
        """Mark what `cleanup` could reach and must leave."""
        if not (always or self._own) or not (refs := shaping.refs(sent)):
            return
        base = settings.base()
        run = uri.join(base.uri, *names.owner(self._ti.dag_id, self._ti.run_id, "")[:2], "")
        for stem in {name.stem for ref in refs if (name := names.of_reference(ref)) and name.stem.startswith(run)}:
            if always or (self._own and not self._suffix and stem.startswith(uri.join(self._own.uri, ""))):
                with self._open(base._replace(conn_id=refs[0].get("conn_id"))).writer(stem + names.KEEP):
                    pass


def _is_assets(value: Any) -> bool:
    """Airflow makes outlets of the assets that a task returns."""
    return compat.is_asset(value) or (type(value) is list and bool(value) and all(map(compat.is_asset, value)))


def _pointer(sent: Any, key: str) -> Any:
    refs = shaping.refs(sent)
    if key == "row_count" and refs:
        return sum(ref["row_count"] for ref in refs)
    if len(refs) != 1 or refs[0].get("nested"):
        raise ConfigError(f"a task asks for result[{key!r}], but the result is not one file. Return a single table.")
    path = refs[0]["path"]
    return path if key == "path" else uri.bucket_and_key(path)[key == "key"]
