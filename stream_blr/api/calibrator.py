"""`Calibrator`: the engine of `replay` for a notebook, with pandas frames in and out.

It makes the same pass over a frame as `replay` makes over a file, so the numbers are the same, and the two can share a
state file. Its state is in memory until `save` is called. It also remembers every stamped row that it is given, so
that none is learned twice. That memory is not saved.
"""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, Self

import msgspec
import pandas as pd

from stream_blr.api.frame_table import FrameTable
from stream_blr.api.output_frames import output_frame, predictions_frame, rejections_frame
from stream_blr.engine.engine import Engine
from stream_blr.engine.exports import add_ages_and_units, stored_calibrations
from stream_blr.engine.models import check_model_settings
from stream_blr.engine.results import Results
from stream_blr.errors import UsageError
from stream_blr.events import loose_rows
from stream_blr.events.decoder import Origin
from stream_blr.events.readings import Events, Readings
from stream_blr.events.reference_decoder import ReferenceDecoder
from stream_blr.events.rejections import Rejection
from stream_blr.files.typed_events import parser_of
from stream_blr.formats.applicable import Kind, check_applicable
from stream_blr.formats.envelope import Envelope
from stream_blr.formats.wanted import FileSettings, section_of
from stream_blr.outputs.table import OUTPUTS, PREDICTIONS, REJECTIONS
from stream_blr.records import MARKER_PREFIX, Changes, DamagedRecord, pack, take_markers, unpack
from stream_blr.replay.order import RowOrder
from stream_blr.replay.repeats import SeenReadings
from stream_blr.replay.run import Listeners, Run
from stream_blr.scoring.backtest import gather
from stream_blr.scoring.scores_file import as_scores
from stream_blr.settings.fields import as_list
from stream_blr.settings.loading import settings_from
from stream_blr.transport.local.bookmark import Bookmark
from stream_blr.transport.local.store import open_store
from stream_blr.transport.transform.worker import TransformWorker

SettingsSource = Mapping[str, Any] | str | os.PathLike[str] | None

_CALLS_KEY = MARKER_PREFIX + b"calls"


class _Calls(msgspec.Struct):
    """The stored number of calls of `process`. A reference that waits in the state has its call's as its partition."""

    count: int


class Calibrator:
    """Calibrates the sensors in a frame, with the numbers that `stream-blr replay` gives for the same rows.

    The settings are a mapping or the path of a YAML file. The environment is not read.

    `process` returns the predictions. Each other output of its last call is a frame too, in the attribute of that
    output's name: `rejections`, under the index of the rejected rows; `periods`, the means of `output.periods`; and
    `audit`, the records of `output.audit`. A reference that an earlier call gave, and that is rejected only now, has
    the label None.

    >>> calibrator = Calibrator({"input": {"x": "raw"}})
    >>> frame = pd.DataFrame({"raw": [1, 2, 3, 4, 5] * 4, "y": [2.1, 3.9, 6.0, 8.1, 9.9] * 4})
    >>> calibrator.process(frame)["mean"].round().tail(2).tolist()
    [8.0, 10.0]
    """

    rejections: pd.DataFrame
    periods: pd.DataFrame
    audit: pd.DataFrame

    def __init__(self, settings: SettingsSource = None) -> None:
        self._settings = settings_from({} if settings is None else settings)
        check_model_settings(self._settings)
        self._engine = Engine(self._settings, storage="file")
        self._results: list[Results] = []  # of the last call
        self._had_hindsight = False
        self._records: dict[bytes, bytes] = {}  # what `save` writes, once the engine's changes are added
        self._bookmark = Bookmark({}, "")
        self._seen = SeenReadings()
        self._calls = 0
        self._keep_other_outputs([], {})

    @classmethod
    def load(cls, path: str | os.PathLike[str], settings: SettingsSource = None) -> Self:
        """Return a calibrator that goes on from a file that `save` or `replay --state` wrote."""
        calibrator = cls(settings)
        with open_store(Path(path)) as store:
            calibrator._records = store.read()
        records = dict(calibrator._records)
        markers = take_markers(records)
        calibrator._bookmark = Bookmark(markers, "")
        if _CALLS_KEY in markers:
            calibrator._calls = unpack(_CALLS_KEY, markers[_CALLS_KEY], _Calls).count
        calibrator._engine = Engine(calibrator._settings, records, storage="file")
        return calibrator

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the state to a file. It replaces whatever state the file holds, all at once."""
        self._update(self._engine.take_changes())
        with open_store(Path(path), create=True) as store:
            deletions: Changes = dict.fromkeys(store.read())
            store.write(deletions | self._records)

    def process(
        self, frame: pd.DataFrame, reference: pd.DataFrame | None = None, hindsight: bool = False
    ) -> pd.DataFrame:
        """Predict each row, and then learn it if it has a y. Call it again to go on.

        The result has the index of the rows that it came from. A row that cannot be used goes to `rejections`.
        If a transform or a batch makes several events of a row, each has that row's label.
        With `input.long`, a sensor's last reading waits for the next call if it lacks a feature.
        `reference` holds late references, which the settings' `reference` section describes. To give only references,
        pass an empty frame.
        With `hindsight`, each estimate draws on this call's references on both sides of its row.
        """
        settings = self._settings
        if reference is not None and not settings.reference:
            raise UsageError(
                "a reference frame needs a reference section in the settings, with at least reference.stamp"
            )
        call = self._calls + 1
        results: list[Results] = []
        rejections: list[Rejection] = []
        listeners = Listeners(results.append, rejections.extend)
        with ExitStack() as workers, Run(settings, self._engine, listeners, hindsight) as run:
            order = RowOrder(settings.input, run.decoder, run.finder, settings.has_network)
            runs = _runs(frame, settings.input, order, workers, "frame", call, self._bookmark.earlier_rows)
            if reference is not None and settings.reference:
                reference_order = RowOrder(
                    settings.reference, ReferenceDecoder(settings.reference), run.reference_finder
                )
                reference_runs = _runs(reference, settings.reference, reference_order, workers, "reference", call)
                list(run.take_references(reference_runs))
            # An ambiguity has stopped the call by now, and left the state as it was.
            self._calls = call
            self._update({_CALLS_KEY: pack(_CALLS_KEY, _Calls(call))})

            def annotate(readings: Readings) -> Readings:
                return self._seen.with_repeats_flagged(order.survey.guesses.put_on(readings))

            list(run.take_readings(runs, keeps_state=True, annotate=annotate))
        self._update(self._bookmark.count(len(frame)))

        self._had_hindsight = hindsight
        # An empty batch stands in for none, so that the result still has its columns.
        self._results = results or [self._engine.process(Events.of_readings(Readings.of(0)))]
        self._keep_other_outputs(rejections, {"frame": frame, "reference": reference})
        return predictions_frame([each.predictions for each in self._results], frame.index, call, settings)

    def _keep_other_outputs(self, rejections: list[Rejection], frames: dict[str, pd.DataFrame]) -> None:
        """Put the last call's other outputs in their attributes. `frames` has its input, by the name of each source."""
        self.rejections = rejections_frame(rejections, frames, self._calls, self._settings)
        for output in OUTPUTS:
            if output not in (PREDICTIONS, REJECTIONS):
                rows = [row for each in self._results for row in each.rows_of(output, self._settings.kafka.group_id)]
                rows += self._engine.unfinished_rows(output)
                setattr(self, output.name, output_frame(output, rows, self._settings))

    def scores(self, raw: str | list[str] | None = None, targets: str | list[str] | None = None) -> dict[str, Any]:
        """Return, for the last call, what `replay --scores` writes with `--raw` and `--targets`."""
        backtests = gather(
            self._settings, self._engine, False, as_list(raw or []), as_list(targets or []), True, self._had_hindsight
        )
        with ExitStack() as stack:
            for each in backtests:
                stack.callback(each.close)
                for results in self._results:
                    each.add(results.of_channel(each.channel))
                each.finish()
            return as_scores(backtests)

    def calibrations(self) -> list[dict[str, Any]]:
        """Return each sensor's calibration, as `stream-blr inspect --json` gives it."""
        self._update(self._engine.take_changes())
        found = [
            each for each in stored_calibrations(self._records, None, False) if not isinstance(each, DamagedRecord)
        ]
        add_ages_and_units(found, [self._records], self._settings)
        plain: list[dict[str, Any]] = msgspec.json.decode(msgspec.json.encode(found))
        return sorted(plain, key=lambda each: (each["sensor"], each.get("channel", "")))

    def _update(self, changes: Changes) -> None:
        """Bring the stored records up to date."""
        for key, record in changes.items():
            if record is None:
                self._records.pop(key, None)
            else:
                self._records[key] = record


def _runs(
    frame: pd.DataFrame,
    settings: FileSettings,
    order: RowOrder,
    workers: ExitStack,
    name: str,
    call: int,
    earlier_rows: int = 0,
) -> Iterator[loose_rows.Run]:
    """Return a frame's rows in the order to learn them. One that is ambiguous is refused at once, not when read.

    The process that runs a transform is left with `workers`, to be closed.
    """
    if isinstance(frame, pd.DataFrame) and frame.shape == (0, 0):
        return iter(())
    table = FrameTable(frame, "the frame" if name == "frame" else "the reference frame")
    check_applicable(settings, Kind.FRAME, f"the {section_of(settings)}")
    transformer = None
    if settings.transform:
        transformer = workers.enter_context(closing(TransformWorker(settings.transform))).run
    parser = parser_of(table, settings, transformer)

    def runs() -> Iterator[loose_rows.Run]:
        envelope = Envelope(settings)
        start = 0
        for rows in filter(None, parser.runs):
            yield rows.fields(envelope), Origin.of_rows(name, start, len(rows), earlier_rows)
            start += len(rows)

    # All references are decoded before any is learned, so their numbers need no look ahead.
    list(order.look_ahead(name, parser.scan, with_numbers=name == "frame"))
    ordered = order.of(runs())
    return ((fields, origin._replace(partition=call)) for fields, origin in ordered)
