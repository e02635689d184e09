"""Gives each estimate of hindsight a record, with the blend of the equations from its two sides.

It is among the stages that publish, since hindsight comes between them and those that learn. Without hindsight it
passes each batch on as it is.
"""

import math
from collections.abc import Iterator
from dataclasses import replace

from msgspec import structs

from stream_blr.engine.batch import Batch
from stream_blr.engine.models import Regressions
from stream_blr.engine.stage import Stage
from stream_blr.engine.stages.audit.records import Recorder
from stream_blr.engine.stages.audit.steps import listed_steps
from stream_blr.events.predictions import CALIBRATION, LATER_SHARE
from stream_blr.outputs.table import AUDIT
from stream_blr.settings.schema import Settings


class AuditOfHindsight(Stage):
    def __init__(self, settings: Settings, regressions: Regressions) -> None:
        self._recorder = Recorder(settings.output.bounds)
        self._regressions, self._limits = regressions, settings.output.limits

    def process(self, batch: Batch) -> Iterator[Batch]:
        found = batch.predictions
        if LATER_SHARE not in found.added:
            yield batch
            return
        names, later_shares = found.added[CALIBRATION].copy(), found.added[LATER_SHARE].tolist()
        for step in sorted(listed_steps(found, self._regressions, self._limits), key=lambda step: step.row):
            if not math.isnan(step.mean):
                workings = structs.replace(step.workings(), correction=0.0, later_share=later_shares[step.row])
                given = step.sensor, names[step.row], step.time
                names[step.row] = self._recorder.add(*given, "hindsight", step.equation, estimate=workings)
        batch.notes.emit(AUDIT, self._recorder.take())
        yield replace(batch, predictions=found.with_field(CALIBRATION, names))
