"""How one XCom value gets to its readers: by reference, or through Airflow's serializer as it did without refpass."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from refpass.airflow import compat, settings
from refpass.airflow.backend import envelopes
from refpass.airflow.dag import needs
from refpass.airflow.dag.needs import Gets, Outcome
from refpass.airflow.dag.readers import Reader
from refpass.airflow.dag.spec import Output, specs_of
from refpass.airflow.serializer import REFUSED, Trial
from refpass.errors import ConfigError
from refpass.handoff import placeholders, results, separating, xcom
from refpass.handoff.annotations import AS_STORED, ArgumentSpec
from refpass.handoff.drift import DriftCheck
from refpass.handoff.placeholders import Placeholder
from refpass.handoff.results import PlannedResult, Rules
from refpass.storage.store import log
from refpass.transfer.destination import WriteOptions
from refpass.values import walk


@dataclass(frozen=True)
class Delivery:
    returned: Any
    value: Any  # what `separating.prepare` made of it
    output: Output
    rules: Rules
    outcomes: list[Outcome]

    def _readers(self, gets: Gets) -> list[Reader]:
        return [outcome.reader for outcome in self.outcomes if outcome.gets is gets]

    @property
    def has_plain_readers(self) -> bool:
        return bool(self.rules.needs.plain_paths)

    def plan(self) -> PlannedResult:
        if self._keeps_models() and (planned := self.plan_through_airflow()):
            return planned
        planned = results.plan(self.value, self.rules, self.returned)
        if self.has_plain_readers and not self.output.chunk_rows:
            self._check_plain(planned.outline)
        elif printing := [each for each in self.outcomes if each.gets is Gets.PRINTED_REFERENCE]:
            log.warning("%s: %s", self.rules.subject, printing[0].problem)
        return planned

    def _keeps_models(self) -> bool:
        """refpass stores a model as a record, while Airflow gives the model back. Under `enable`, Airflow wins."""
        consumers = [reader.consumer for reader in self._readers(Gets.DATA)]
        is_enabled = self.output.by_enable or any(spec.inputs_by_enable for c in consumers for spec in specs_of(c))
        return is_enabled and placeholders.has_models(self.returned)

    def plan_through_airflow(self) -> PlannedResult | None:
        """For what only Airflow's serializer can pass. None if that cannot either, or if an option asks for a file."""
        wanted, trial = self.rules.needs, Trial(self.returned)
        if wanted.reference or self.output.chunk_rows or not self.output.exact or trial.received is REFUSED:
            return None
        if not (self.output.by_enable or self._keeps_models() or trial.is_unchanged()):
            return None
        results.check_only(self.returned, self.rules)
        has_only_inputs = all(outcome.gets is Gets.DATA for outcome in self.outcomes)
        if (
            len(trial.row_bytes or b"") <= xcom.INLINE_BYTES
            or wanted.mapped_over
            or wanted.unpacked
            or not has_only_inputs
        ):
            self._warn_if_large(trial)
            return PlannedResult(self.returned)
        return PlannedResult({envelopes.KEY: Placeholder(trial.row_bytes, fields={"serde": True})})

    def _check_plain(self, outline: Any) -> None:
        if xcom.travels(outline):
            return
        trial = Trial(walk.replace(outline, lambda part: isinstance(part, Placeholder), lambda _: 0))
        plain, exact = self._readers(Gets.VALUE)[0], self._readers(Gets.DATA)
        if exact and not trial.is_unchanged():
            raise ConfigError(
                f"{plain.label} reads the result through XCom, which would change it for {exact[0].label}. "
                "Return plain JSON data, or give that reader a result of its own, from a task with @refpass.inputs."
            )
        if trial.row_bytes is None and compat.xcom_class() is compat.base_xcom():
            raise ConfigError(
                f"{plain.label} reads the result through XCom, and Airflow cannot serialize it. "
                "Return plain JSON data, or give that reader a result of its own, from a task with @refpass.inputs."
            )
        self._warn_if_large(trial)

    def _warn_if_large(self, trial: Trial) -> None:
        if (size := len(trial.row_bytes or b"")) > settings.threshold():
            reader = next((reader.label for reader in self._readers(Gets.VALUE)), "a reader")
            log.warning(
                "%s: %s bytes go through XCom, since %s reads the value itself. To keep them out of the database, "
                "do that step in a task with @refpass.inputs.",
                *(self.rules.subject, f"{size:,}", reader),
            )


def decide(
    subject: str,
    value: Any,
    readers: list[Reader],
    output: Output,
    *,
    is_enabled: bool,
    promised: ArgumentSpec = AS_STORED,
    wants_pointer: bool = False,
    is_member: bool = False,
    drift: DriftCheck | None = None,
) -> Delivery:
    """Raises ConfigError if a reader would get a reference in place of the data."""
    returned, value = value, separating.prepare(value, exact=output.exact)
    has_own_location = bool(output.uri or output.format)
    seen = needs.as_readers_see_it(
        value, readers, has_own_location=has_own_location, is_chunked=bool(output.chunk_rows)
    )
    outcomes = [] if value is None else needs.outcomes(readers, seen, is_enabled=is_enabled, is_member=is_member)
    wanted = needs.of_outcomes(outcomes, readers, promised, wants_pointer=wants_pointer)
    if wanted.reference and () in wanted.plain_paths and not output.chunk_rows and not placeholders.holds_tables(value):
        plain = next(outcome.reader for outcome in outcomes if outcome.gets is Gets.VALUE)
        raise ConfigError(
            f"one reader asks for the pointer to the result, and {plain.label} for the value itself. XCom can hold "
            "only one of them. Give that reader a result of its own, from a task with @refpass.inputs."
        )
    wanted = replace(wanted, reference=wanted.reference or has_own_location, jinja_is_rendered=output.by_enable)
    # Without refpass a consumer would have got this very type, unless Airflow could not have passed it at all.
    keeps_type = output.by_enable and not isinstance(value, Iterator) and not placeholders.has_models(returned)
    fields = {"keep_type": True} if keeps_type else {}
    options = WriteOptions(output.format, output.exact, one_file=wants_pointer, fields=fields)
    return Delivery(
        returned, value, output, Rules(subject, options, output.contract, wanted, output.chunk_rows, drift), outcomes
    )
