"""One channel's stages, in their order. A new stage takes its place in the list below.

`stage.py` says what a stage is. A stage that the settings do not ask for is left out, and costs nothing.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import Any, Literal, TypeVar

import numpy as np
from msgspec import Struct, structs

from stream_blr.engine.batch import Batch, Notes
from stream_blr.engine.priors import Board
from stream_blr.engine.results import Emitted, Results, joined_emitted
from stream_blr.engine.stage import Stage
from stream_blr.engine.stages.admission.stage import Admission
from stream_blr.engine.stages.assembly.stage import Assembly
from stream_blr.engine.stages.audit.hindsight import AuditOfHindsight
from stream_blr.engine.stages.audit.stage import Auditing
from stream_blr.engine.stages.clipping import Clipping
from stream_blr.engine.stages.clock.stage import Timekeeping, lateness_seconds
from stream_blr.engine.stages.delay.stage import Delaying
from stream_blr.engine.stages.earlier_runs import EarlierRuns, Remembering
from stream_blr.engine.stages.exceedance import Exceedance
from stream_blr.engine.stages.fleet_prior import FleetPriorLooks
from stream_blr.engine.stages.history import Recording, Revising
from stream_blr.engine.stages.imports import ImportPreviews, Imports
from stream_blr.engine.stages.join.periods import PeriodJoin
from stream_blr.engine.stages.join.samples import SampleJoin
from stream_blr.engine.stages.join.stage import Join
from stream_blr.engine.stages.labels import Labelling
from stream_blr.engine.stages.lapses import SettingLapsesApart
from stream_blr.engine.stages.model import Learning
from stream_blr.engine.stages.network.stage import Network
from stream_blr.engine.stages.period_means.stage import PeriodMeans
from stream_blr.engine.stages.placement import Placement
from stream_blr.engine.stages.recent import NotingRecent
from stream_blr.engine.stages.retractions import RetractedPairs, Retractions
from stream_blr.engine.stages.service.ages import ServiceAges
from stream_blr.engine.stages.service.noting import Servicing
from stream_blr.engine.stages.service.table import Services
from stream_blr.engine.stages.tolerance import Tolerance
from stream_blr.engine.stages.uncalibrated import Uncalibrated
from stream_blr.engine.stages.withholding import Hider, Withholding
from stream_blr.engine.state.calibrations import Calibrations
from stream_blr.engine.state.checkpoints import Checkpoints
from stream_blr.engine.state.histories import Histories
from stream_blr.engine.state.record_types import Imported
from stream_blr.engine.state.table import Table
from stream_blr.events.predictions import Predictions
from stream_blr.events.readings import Events
from stream_blr.events.tags import EndOfInput, Waited
from stream_blr.settings.schema import Settings

# Where the caller keeps the state, if anywhere.
Storage = Literal["topic", "file"] | None

SomeStage = TypeVar("SomeStage", bound=Stage)
Labelled = TypeVar("Labelled", bound=Struct)


class Pipeline:
    def __init__(
        self,
        settings: Settings,
        channel: str | None,
        imports: Mapping[str, Imported],
        board: Board,
        hider: Hider | None,
        storage: Storage,
    ) -> None:
        self.settings, self.channel, self.board = settings, channel, board
        # The tables that several stages share.
        self.calibrations = calibrations = Calibrations(settings, stores_recent_pairs=storage == "topic")
        self.histories = histories = Histories(settings, calibrations)
        retractions = Retractions(calibrations, histories)
        self.join = join = _join_for(settings, calibrations, retractions)
        has_labels = settings.input.family or settings.input.site
        timekeeping = Timekeeping(settings, calibrations, histories)
        self.assembly = Assembly(settings, channel, timekeeping.fleet_seconds) if settings.input.long else None
        services = Services(settings, calibrations.entries, imports) if settings.input.has_services else None
        earlier_runs = EarlierRuns() if storage == "file" else None
        has_queries = settings.input.mode is not None
        self.audit = Auditing(settings, calibrations) if settings.output.audit else None

        learning: list[Stage | None] = [
            self.assembly,
            earlier_runs,
            # A service counts even if its reading is rejected, so it is noted before any other stage can do that.
            Servicing(services, calibrations) if services else None,
            Delaying(settings) if settings.input.delay else None,
            FleetPriorLooks(settings, calibrations, histories, board) if settings.model.fleet_prior else None,
            Imports(imports, calibrations, histories, retractions),
            # Whatever keeps a y from starting a calibration is flagged here, before admission asks for room for it.
            retractions,
            Admission(calibrations, join),
            # From here on no reading is turned away, and no calibration starts or goes except in `Placement`.
            timekeeping,
            ServiceAges(services, lateness_seconds(settings)) if services else None,
            join,
            RetractedPairs(retractions) if join else None,
            Placement(calibrations),
            # From here on each reading and pair has its row of model state.
            ImportPreviews(imports, calibrations) if has_queries or settings.heeds_lapses else None,
            Withholding(calibrations, hider),
            Revising(histories, calibrations) if histories.length else None,
            Learning(calibrations, board, settings.output.audit),
            # From here on the batch holds predictions, in place of readings and pairs.
            Recording(histories, calibrations) if histories.length else None,
            Remembering(earlier_runs) if earlier_runs else None,
            SettingLapsesApart(),
            Labelling(calibrations) if has_labels else None,
            Uncalibrated(calibrations),
            Network(settings, board) if settings.model.network else None,
            NotingRecent(settings, calibrations),
            self.audit,
        ]
        # These see only predictions. With hindsight they wait until the end of the run, and get better ones.
        publishing: list[Stage | None] = [
            AuditOfHindsight(settings, calibrations.regressions) if self.audit else None,
            *(PeriodMeans(period, settings) for period in settings.output.periods),
            Exceedance(settings.output) if settings.output.thresholds else None,
            Clipping(*settings.output.limits) if settings.output.bounds else None,
            Tolerance(settings) if settings.output.tolerance and settings.input.raw else None,
        ]

        self._learning, self._publishing = list(filter(None, learning)), list(filter(None, publishing))
        self._stages = [*self._learning, *self._publishing]
        self.tables: list[Table[Any]] = [calibrations, histories]
        self.tables += (table for stage in self._stages for table in stage.tables)
        self.checkpoints = Checkpoints(self.tables, settings, channel)

    def stages_of(self, kind: type[SomeStage]) -> list[SomeStage]:
        """Return the stages of one class."""
        return [stage for stage in self._stages if isinstance(stage, kind)]

    def learn(self, events: Events) -> Results:
        """Predict each reading, and learn what there is to learn. Period means are added later, by `publish`."""
        notes = self._new_notes()
        parts = list(_run(self._learning, Batch(notes, events.readings, events.references))) if events.size else []
        self.calibrations.drop_empty_cohorts()
        return self._results(parts or [Batch(notes)], notes, len(events.references))

    def release_tags(self, cause: Waited | EndOfInput) -> Results:
        """Predict and learn the readings that are not to wait for more tags any longer."""
        assert self.assembly
        notes = self._new_notes()
        readings = self.assembly.release(cause, notes)
        parts = list(_run(self._learning[1:], Batch(notes, readings))) if len(readings) else []
        self.calibrations.drop_empty_cohorts()
        return self._results(parts or [Batch(notes)], notes, 0)

    def give_up_references(self) -> Results:
        """Reject the references that still wait, as at the end of a run that keeps no state."""
        notes = self._new_notes()
        if self.join:
            self.join.give_up_references(notes)
        return self._results([Batch(notes)], notes, 0)

    def _new_notes(self) -> Notes:
        """Start the notes of a batch. The audit records of the commands that came before it are their first."""
        notes = Notes(is_audited=self.audit is not None)
        if self.audit:
            self.audit.publish_commands(notes)
        return notes

    def _results(self, parts: list[Batch], notes: Notes, references: int) -> Results:
        if self.audit:
            self.audit.finish(notes)
        pairs = Predictions.joined([part.pair_predictions for part in parts])
        if self.channel:
            pairs = replace(pairs, steps=pairs.steps.with_columns(channel=np.full(len(pairs), self.channel, object)))
        return Results(
            predictions=Predictions.joined([part.predictions for part in parts]),
            pair_predictions=pairs,
            rejections=self.labelled(notes.rejections_in_order()),
            emitted=self._emitted(notes),
            new_sensors=notes.new_sensors,
            references=references,
            outcomes=notes.outcomes,
            lapses=notes.lapses,
        )

    def publish(self, results: Results) -> Results:
        """Finish what `learn` gave: add the period means that it completes, and clip."""
        notes = Notes(outcomes=results.outcomes, lapses=results.lapses)
        batch = Batch(notes, predictions=results.predictions, pair_predictions=results.pair_predictions)
        (batch,) = _run(self._publishing, batch)
        return replace(
            results,
            predictions=batch.predictions,
            pair_predictions=batch.pair_predictions,
            emitted=joined_emitted([results.emitted, self._emitted(notes)]),
        )

    def _emitted(self, notes: Notes) -> Emitted:
        return {name: self.labelled(rows) for name, rows in notes.emitted.items()}

    def labelled(self, rows: Iterable[Labelled]) -> list[Labelled]:
        """Put this channel's name on the rows of an output."""
        return [structs.replace(each, channel=self.channel) for each in rows] if self.channel else list(rows)

    def forget(self, sensor: str) -> None:
        """Reset a sensor in every stage."""
        had_calibration = sensor in self.calibrations
        self.calibrations.remove(sensor)
        for stage in self._stages:
            stage.forget(sensor)
        if self.audit and had_calibration:
            self.audit.note_command(sensor, "reset")


def _join_for(settings: Settings, calibrations: Calibrations, retractions: Retractions) -> Join | None:
    if settings.reference is None:
        return None
    kind = SampleJoin if settings.reference.stamp == "instant" else PeriodJoin
    return kind(settings, calibrations, retractions)


def _run(stages: list[Stage], batch: Batch) -> Iterator[Batch]:
    """Pass a batch through stages. The chain is lazy, so a part passes them all before the next one is made."""
    parts: Iterator[Batch] = iter([batch])
    for stage in stages:
        parts = chain.from_iterable(map(stage.process, parts))
    return parts
