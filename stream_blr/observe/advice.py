"""Logs advice when the data suggest a mistake in the settings, such as a misspelt field.

Each piece of advice is given once, so that it cannot flood the log. What may well be no mistake is logged as
information and not as a warning. Advice never changes what is done with an event.
"""

import logging
from collections import Counter
from collections.abc import Iterable

import numpy as np

from stream_blr.engine.results import Results
from stream_blr.events.readings import Readings, References
from stream_blr.events.rejections import Rejection, brief
from stream_blr.observe.input_warnings import ReferenceSpacing, warn_of_encoded_names
from stream_blr.observe.rejection_text import payload_of
from stream_blr.settings.schema import Settings

log = logging.getLogger(__name__)

_EXAMINED_READINGS = 1000  # Only the first are examined, so that a long run pays nothing for it.
_MANY_REVISIONS = 50
_NAMED_SPLIT_SENSORS = 10
_LOGGED_COUNTS = frozenset(10**power for power in range(1, 13))


class Advice:
    """Is shown what passes through a run, and remembers which advice it has given."""

    def __init__(self, settings: Settings) -> None:
        self._history_pairs = settings.history.pairs
        self._first_readings = _FirstReadings(settings)
        self._spacings = {
            channel: ReferenceSpacing(own.reference) for channel, own in settings.by_channel().items() if own.reference
        }
        self._revisions = 0
        self._has_told_of_late_reference = False
        self._rejections = Counter[str]()
        self._split_sensors: set[str] = set()

    def note_references(self, references: References) -> None:
        """Warn if the references are further apart than `reference.period_seconds` says."""
        for channel, spacing in self._spacings.items():
            spacing.note(references[references.channel == channel] if channel else references)

    def note_results(self, results: Results) -> None:
        """Look through one batch's results for signs of a mistake."""
        self._note_unused_references(results)
        self._first_readings.note(results.without_only_predicted())

    def note_rejections(self, rejections: list[Rejection]) -> None:
        """Log the first rejection for each reason in full, and from then on only its count, at each power of ten."""
        for rejection in rejections:
            reason = rejection.reason
            self._rejections[reason] += 1
            if self._rejections[reason] == 1:
                source = rejection.source
                where = f"{source.topic}[{source.partition}] offset {source.offset}"
                details = rejection.message, rejection.advice, payload_of(rejection)
                log.warning("first rejection for %s, at %s: %s. %s Sent: %s", reason, where, *details)
            elif self._rejections[reason] in _LOGGED_COUNTS:
                log.info("%d rejections for %s since the start", self._rejections[reason], reason)

    def note_split(self, sensors: Iterable[str], first: int, second: int) -> None:
        """Warn of the first few sensors whose events arrive on two partitions, `first` and `second`."""
        for sensor in sensors:
            if sensor not in self._split_sensors and len(self._split_sensors) < _NAMED_SPLIT_SENSORS:
                self._split_sensors.add(sensor)
                log.warning(
                    "the sensor %r is on two partitions, %d and %d, and has a model on each: "
                    "key its events by sensor, or use input.repartition",
                    sensor,
                    first,
                    second,
                )

    def _note_unused_references(self, results: Results) -> None:
        """Tell of references that go unused because they come late, or second for their period."""
        # Only with a history can a second reference replace the first.
        ignored_revisions = 0 if self._history_pairs else results.outcomes["revised"]
        if self._revisions < _MANY_REVISIONS <= self._revisions + ignored_revisions:
            log.warning("many periods have several references, of which the first stands: is reference.where missing?")
        self._revisions += ignored_revisions

        # One from before the pairs that are kept is not rejected, since it may only be a repeat. So this is no warning.
        if results.outcomes["late"] and not self._has_told_of_late_reference:
            self._has_told_of_late_reference = True
            log.info(
                "a reference came too late to be used, and is counted as late. Readings wait for theirs only for "
                "reference.wait: raise that for the readings to come, as those let go do not come back. If it was to "
                "correct a pair that is learned, history.pairs (%d) must reach back to it",
                self._history_pairs,
            )


class _FirstReadings:
    """Examines the first readings of a run, and gives its advice when it has seen enough of them."""

    def __init__(self, settings: Settings) -> None:
        self._y_field = settings.input.y
        self._sites = (settings.reference.sites if settings.reference else None) or {}
        self._uses_fleet_prior = any(own.model.fleet_prior for own in settings.by_channel().values())
        self._count = 0
        self._sensors_without_pairs: set[str] = set()
        self._sensors_without_y: set[str] = set()
        # A separate reference may take days to come, and the fleet prior needs none.
        self._can_estimate = settings.reference is not None or self._uses_fleet_prior
        self._has_warned_of_encoded_name = False
        self._unchecked_raws = {
            channel: own.input.raw
            for channel, own in settings.by_channel().items()
            if own.output.tolerance and own.input.raw
        }

    def note(self, results: Results) -> None:
        if self._count >= _EXAMINED_READINGS:
            return
        examined = results.predictions[: _EXAMINED_READINGS - self._count]
        sensors, lacks_y = examined.steps.sensor, np.isnan(examined.steps.y)
        self._count += len(examined)
        if not self._has_warned_of_encoded_name:
            self._has_warned_of_encoded_name = warn_of_encoded_names(sensors)
        self._check_raws(examined.steps)
        self._sensors_without_pairs.update(sensors[examined.estimates.pairs == 0])
        self._sensors_without_y.update(sensors[lacks_y])
        # An estimate without any y comes from stored state or a warm start.
        if not lacks_y.all() or not np.isnan(examined.estimates.mean).all():
            self._can_estimate = True
        if self._count >= _EXAMINED_READINGS:
            self._advise()

    def _check_raws(self, readings: Readings) -> None:
        """Warn, once for each channel, of readings that lack the feature which a tolerance applies to."""
        for channel, raw in list(self._unchecked_raws.items()):
            own = readings[readings.channel == channel] if channel else readings
            if lacking := next((layout.names for layout, _ in own.by_layout() if raw not in layout.names), None):
                del self._unchecked_raws[channel]
                log.warning("input.raw names %r, so readings with %s are never out_of_tolerance", raw, brief(lacking))

    def _advise(self) -> None:
        if self._sites and not self._uses_fleet_prior:
            listed = {stay.sensor for stays in self._sites.values() for stay in stays}
            unlisted = tuple(sorted(self._sensors_without_y - listed))
            if unlisted:
                log.warning("reference.sites does not list %s, so no reference reaches them", brief(unlisted))
        if not self._can_estimate:
            log.warning(
                "%d events had no y, so nothing was learned: is input.y (%r) right?", _EXAMINED_READINGS, self._y_field
            )
        if len(self._sensors_without_pairs) > 0.9 * _EXAMINED_READINGS:
            # No warning, since a large fleet looks the same.
            log.info(
                "nearly every one of %d events was a new sensor: unless the fleet is that large, "
                "input.sensor or the key names an event rather than a sensor",
                _EXAMINED_READINGS,
            )
