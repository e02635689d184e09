"""The data for one sensor's section of the report, which `templates/sensor.html` shows.

The section has charts of the predictions against the reference, and the coefficients as charts and as a table.
Each chart's range follows the bulk of its values, so that a few wild ones do not flatten the rest.
"""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import NamedTuple

import numpy as np

from stream_blr.engine.snapshot import Snapshot
from stream_blr.scoring.report.axes import Range, extent, time_span
from stream_blr.scoring.report.chart import Chart
from stream_blr.scoring.report.trace import Point, Trace

_WIDE, _NARROW = (1040, 250), (510, 160)
_FEW_REFERENCES = 50  # So few are drawn large.


class TimeChart(NamedTuple):
    chart: Chart
    span: str  # the time that it covers, in words


class PredictionCharts(NamedTuple):
    are_period_means: bool
    has_hidden_references: bool
    values: TimeChart
    errors: TimeChart | None  # None without any reference
    close_up: TimeChart | None  # None for a run so short that the first chart shows as much
    close_up_size: int
    # One in this many predictions is drawn.
    stride_with_reference: int
    stride_without_reference: int


class CoefficientRow(NamedTuple):
    term: str
    value: float
    std: float
    correction: float


class CoefficientSummary(NamedTuple):
    charts: list[tuple[str, Chart]] | None  # each with its term. None if the coefficients were noted only once.
    rows: list[CoefficientRow]
    noise_std: float


class SensorSection(NamedTuple):
    name: str
    anchor: str
    # Each is None while the sensor has no estimate.
    predictions: PredictionCharts | None
    coefficients: CoefficientSummary | None


def sensor_section(name: str, anchor: str, trace: Trace, snapshot: Snapshot) -> SensorSection:
    """Prepare a sensor's section, at the end of the run."""
    return SensorSection(name, anchor, _prediction_charts(trace), _coefficient_summary(name, trace, snapshot))


def _prediction_charts(trace: Trace) -> PredictionCharts | None:
    # A separate reference is a period's mean, so it is compared with the prediction for that period.
    are_period_means = bool(trace.periods.latest)
    kept = trace.periods if are_period_means else trace.readings
    points = _in_order(kept.with_reference.items + kept.without_reference.items)
    if not points:
        return None
    needs_close_up = len(points) > 2 * len(kept.latest)
    return PredictionCharts(
        are_period_means=are_period_means,
        has_hidden_references=any(point.hidden for point in points),
        values=_time_chart(points),
        errors=_time_chart(points, as_errors=True) if kept.with_reference.items else None,
        close_up=_time_chart(_in_order(kept.latest)) if needs_close_up else None,
        close_up_size=len(kept.latest),
        stride_with_reference=kept.with_reference.stride,
        stride_without_reference=kept.without_reference.stride,
    )


def _in_order(points: Iterable[Point]) -> list[Point]:
    return sorted(points, key=lambda point: point.time)


def _time_chart(points: list[Point], as_errors: bool = False) -> TimeChart:
    """Draw predictions with their intervals and references. With `as_errors`, each is subtracted from the mean."""
    time, mean, lower, upper, y, _ = np.array(points, np.float64).T
    # A missing y is neither inside nor outside.
    is_inside = (lower <= y) & (y <= upper)
    is_outside = (y < lower) | (y > upper)
    if as_errors:
        lower, upper = mean - upper, mean - lower
        y = mean - y
        mean = np.zeros_like(mean)

    # The first few intervals can be enormous, and must not flatten the rest.
    band_low, band_high = extent(lower, upper, ignored_share=0.02)
    value_limits = np.array(extent(y, mean, ignored_share=0.005))
    if as_errors:
        # Nor may spikes flatten the band, which is what the errors are drawn for.
        value_limits = np.clip(value_limits, 2 * band_low, 2 * band_high)
    y_range = extent(np.array([band_low, band_high]), value_limits, margin=0.03)

    chart = Chart(extent(time), y_range, *_WIDE)
    for start, end in _hidden_stretches(points):
        chart.add_shade(start, end)
    chart.add_estimate(time, mean, lower, upper)
    size = " large" if np.count_nonzero(is_inside | is_outside) <= _FEW_REFERENCES else ""
    chart.add_dots(time[is_inside], y[is_inside], f"inside{size}")
    chart.add_dots(time[is_outside], y[is_outside], f"outside{size}")
    return TimeChart(chart, time_span(extent(time)))


def _hidden_stretches(points: list[Point]) -> Iterator[Range]:
    """Give the first and last time of each run of references that were hidden from the model."""
    with_reference = (point for point in points if not np.isnan(point.y))
    for is_hidden, run in groupby(with_reference, lambda point: point.hidden):
        if is_hidden:
            times = [point.time for point in run]
            yield times[0], times[-1]


def _coefficient_summary(sensor: str, trace: Trace, snapshot: Snapshot) -> CoefficientSummary | None:
    final = snapshot.coefficients(sensor)
    if final is None:
        return None
    trace.note_coefficients(snapshot, sensor, is_final=True)
    charts = list(_coefficient_charts(trace)) if len(trace.coefficients) > 1 else None
    corrections = 0 * final.values if final.correction is None else final.correction
    rows = [CoefficientRow(*row) for row in zip(trace.terms, final.values, final.stds, corrections, strict=True)]
    return CoefficientSummary(charts, rows, final.noise_std)


def _coefficient_charts(trace: Trace) -> Iterator[tuple[str, Chart]]:
    """Give each term with a chart of its coefficient over time, ± 2 standard uncertainties."""
    noted = sorted(trace.coefficients, key=lambda each: each.time)
    # A calibration stands until the next pair changes it, so each value is drawn at its own time and at the next.
    time = np.repeat([each.time for each in noted], 2)[1:]
    values = np.repeat([each.values for each in noted], 2, axis=0)[:-1]
    stds = np.repeat([each.stds for each in noted], 2, axis=0)[:-1]
    # The range is taken at even times, since the wild first values are many but brief.
    even_times = np.linspace(time[0], time[-1], 200)

    # Only the first few terms' values are noted, so the zip may end early.
    for term, value, std in zip(trace.terms, values.T, stds.T, strict=False):
        is_known = np.isfinite(value) & np.isfinite(std)
        if not is_known.any():
            continue
        known_time, value, std = time[is_known], value[is_known], std[is_known]
        lower, upper = value - 2 * std, value + 2 * std
        even_bounds = [np.interp(even_times, known_time, bound) for bound in (lower, upper)]
        chart = Chart(extent(time), extent(*even_bounds, margin=0.05, ignored_share=0.03), *_NARROW)
        chart.add_estimate(known_time, value, lower, upper, across_pauses=True)
        yield term, chart
