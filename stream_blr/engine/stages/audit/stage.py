"""Writes the audit records, and gives each prediction the id of the one that it can be worked out from.

- A *change* of a calibration gives a record with the standing equation afterwards. Each names the change before it.
- A pair that is set aside gives a record too, and is no change.
- A prediction names its sensor's last change if it is just that equation, applied to its x. Any other gets a record of
  its own, with the equation that it did use: one that has faded with time, or that the fleet or the network has moved.

Only a sensor that has had a calibration has a trail, so a name that is merely predicted costs no state.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from operator import attrgetter

import numpy as np
from msgspec import structs

from stream_blr.engine.batch import Batch, Notes
from stream_blr.engine.happenings import FrozenCalibration, Happening
from stream_blr.engine.stage import Stage
from stream_blr.engine.stages.audit.records import Recorder, standing_equations
from stream_blr.engine.stages.audit.steps import Step, listed_steps, time_or_none
from stream_blr.engine.stages.audit.trails import Command, Equation, Trail, Trails
from stream_blr.engine.state.calibrations import Calibrations
from stream_blr.events.flags import UNPAIRED, EngineFlag, Mark
from stream_blr.events.periods import Span
from stream_blr.events.predictions import CALIBRATION
from stream_blr.events.rows import Objects
from stream_blr.formats.times import to_datetime
from stream_blr.model.contract import Flag
from stream_blr.outputs.audit import Cause
from stream_blr.outputs.table import AUDIT
from stream_blr.settings.schema import Settings

_NO_TRAIL = Trail()
_OUT_OF_LINE, _CLOCK_PUT_RIGHT = int(UNPAIRED), int(Mark.CLOCK_PUT_RIGHT)


class Auditing(Stage):
    def __init__(self, settings: Settings, calibrations: Calibrations) -> None:
        self._trails = Trails(calibrations)
        self.tables = [self._trails]
        self._calibrations, self._limits = calibrations, settings.output.limits
        self._recorder = Recorder(settings.output.bounds)
        self._held_back = int(Flag.OUTLIER) if settings.model.kind == "adaptive" else 0
        self._has_terms_beyond_x = settings.input.has_services

    def process(self, batch: Batch) -> Iterator[Batch]:
        readings, pairs = batch.predictions, batch.pair_predictions
        # The other pairs that are not learned have been rejected, and are among the happenings.
        pairs = pairs[pairs.is_learned | pairs.flagged(EngineFlag.HIDDEN | EngineFlag.ALREADY_LEARNED)]
        given = self._calibrations.regressions, self._limits
        steps = [*listed_steps(readings, *given), *listed_steps(pairs, *given)]
        # Earlier stages may have run ahead of this part.
        happenings = batch.notes.take_happenings(max((step.position for step in steps), default=-math.inf))
        names = np.empty(len(readings), object)
        self._note_in_order(happenings, steps, names)
        batch.notes.emit(AUDIT, self._recorder.take())
        yield replace(batch, predictions=readings.with_field(CALIBRATION, names))

    def finish(self, notes: Notes) -> None:
        """Write the records of the happenings that no step has followed."""
        self._note_in_order(notes.take_happenings(math.inf), [], np.empty(0, object))
        notes.emit(AUDIT, self._recorder.take())

    def _note_in_order(self, happenings: list[Happening], steps: list[Step], names: Objects) -> None:
        """Write the records of both, and put into `names` the id that each reading's prediction names."""
        afters = iter(standing_equations(each.after for each in happenings if each.after))
        # A happening comes before the step whose position it shares.
        both: list[Happening | Step] = [*happenings, *steps]
        for each in sorted(both, key=attrgetter("position")):
            if isinstance(each, Happening):
                self._note_happening(each, next(afters) if each.after else None)
            elif each.row < 0:
                self._note_pair(each, None)
            else:
                names[each.row] = self._note_reading(each)

    def _note_reading(self, step: Step) -> str | None:
        """Write a reading's records, and return the id that its prediction names."""
        trail = self._trails.get(step.sensor) or _NO_TRAIL
        is_in_order = self._is_in_order(step, trail)
        if is_in_order and (step.pairs or trail is not _NO_TRAIL):
            trail = self._trails.opened(step.sensor)
            if step.pairs and trail.standing is None:  # It was learned before the audit was turned on.
                trail.standing = Equation(step.names, b"", step.pairs)

        name = trail.last_change if step.equation == trail.standing else None
        is_found_from_change = name is not None and is_in_order and self._change_is_enough(step, trail)
        has_own_record = not (math.isnan(step.mean) or is_found_from_change)
        if has_own_record:
            given = step.sensor, trail.last_change, step.time
            workings = structs.replace(step.workings(), out_of_order=not is_in_order)
            name = self._recorder.add(*given, "estimate", step.equation, estimate=workings)
        if is_in_order and trail is not _NO_TRAIL:
            trail.last_reading = step.seconds
            trail.has_moved_on |= has_own_record
        if not math.isnan(step.y):
            self._note_pair(step, name)
        return name

    @staticmethod
    def _is_in_order(step: Step, trail: Trail) -> bool:
        """Say whether a reading shows how far its sensor has come. Any other leaves its trail as it is."""
        if step.flags & _OUT_OF_LINE:
            return False
        return trail.last_reading is None or step.seconds >= trail.last_reading or bool(step.flags & _CLOCK_PUT_RIGHT)

    def _change_is_enough(self, step: Step, trail: Trail) -> bool:
        """Say whether an estimate that the standing equation gave can be found, and worked out, from its record."""
        has_other_parts = step.network != 0 or self._has_terms_beyond_x or trail.bounds != self._limits
        return not (has_other_parts or trail.has_moved_on)

    def _note_pair(self, step: Step, predicted_by: str | None) -> None:
        pair, time = step.as_pair(predicted_by), None if step.row < 0 else step.seconds
        if reason := step.why_unlearned:
            self._note_happening(Happening(step.position, step.sensor, "pair", reason, None, time, pair), None)
        else:
            outcome = "held_back" if step.flags & self._held_back else "learned"
            after = Equation(step.names, step.numbers_after, step.pairs + 1)
            self._note_happening(Happening(step.position, step.sensor, "pair", outcome, None, None, pair), after)

    def _note_happening(self, happening: Happening, after: Equation | None) -> None:
        _, sensor, cause, outcome, calibration, seconds, pair = happening
        if cause == "import" and calibration:
            self._start_at_last_pair(sensor, calibration)
        trail = self._trails.get(sensor) or _NO_TRAIL
        # Changes are dated by how far the sensor had come, so that their times never step back.
        if seconds is None or (after is not None and seconds < (trail.last_reading or -math.inf)):
            seconds = trail.last_reading
        given = sensor, trail.last_change, time_or_none(seconds), cause
        if after is None:
            # Nothing else tells a pair that is set aside from its repeat.
            self._recorder.add(*given, trail.standing, outcome=outcome, pair=pair, told_apart_by=pair and pair.source)
        else:
            self._move_on(sensor, self._recorder.add(*given, after, outcome=outcome, pair=pair), after)

    def _start_at_last_pair(self, sensor: str, imported: FrozenCalibration) -> None:
        """Date an import by its last pair, or it would seem to have served all earlier times too."""
        trail = self._trails.opened(sensor)
        last_pair_time = imported.regression.model.vitals(imported.state[np.newaxis]).last_pair_time.item()
        if trail.last_reading is None and not math.isnan(last_pair_time):
            trail.last_reading = last_pair_time

    def _move_on(self, sensor: str, change: str, after: Equation | None) -> None:
        trail = self._trails.opened(sensor)
        trail.last_change, trail.standing, trail.has_moved_on = change, after, False
        trail.bounds = self._limits

    # Commands.

    def note_command(self, sensor: str, cause: Cause, span: Span | None = None) -> None:
        """Note a command that has just changed a sensor's calibration. `publish_commands` gives its record."""
        calibration = self._calibrations.get(sensor)
        (after,) = standing_equations([calibration.frozen()]) if calibration else (None,)
        self._trails.note_command(sensor, Command(cause, after, span))
        if cause == "import" and calibration:
            self._start_at_last_pair(sensor, calibration.frozen())

    @property
    def has_unpublished(self) -> bool:
        return bool(self._trails.with_unpublished)

    def publish_commands(self, notes: Notes) -> None:
        for sensor, command in self._trails.take_commands():
            trail = self._trails[sensor]
            span = command.span and (to_datetime(command.span[0]), to_datetime(command.span[1]))
            given = sensor, trail.last_change, time_or_none(trail.last_reading), command.cause, command.after
            name = self._recorder.add(*given, outcome="retracted" if span else None, span=span)
            self._move_on(sensor, name, command.after)
        notes.emit(AUDIT, self._recorder.take())
