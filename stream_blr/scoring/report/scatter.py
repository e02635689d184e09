"""The report's two scatter charts: the calibrated value and the raw one, each against the reference.

Both have the same horizontal range. They share the vertical one too, which shows the sensor's gain at a glance,
unless the raw value is in other units, such as counts, and would flatten the calibrated one.
"""

from typing import NamedTuple

import numpy as np

from stream_blr.model.contract import Floats
from stream_blr.scoring.report.axes import Range, extent
from stream_blr.scoring.report.chart import Chart
from stream_blr.scoring.report.recorder import ScatterPoint
from stream_blr.scoring.report.trace import Thinned

_SIZE = (510, 400)
# The raw values count as being in other units if they would widen the range this many times.
_MOST_WIDENING = 4
_MOST_SPIKES_SHARE = 0.05
_FEW_POINTS = 200  # So few are drawn large.


class Scatter(NamedTuple):
    calibrated: Chart
    raw: Chart
    stride: int  # one pair in this many is drawn


def scatter_charts(points: Thinned[ScatterPoint]) -> Scatter:
    """Draw both charts. There must be at least one point."""
    y, calibrated, raw = np.array(points.items).T
    x_range = _range_of(y, calibrated)
    shared_range = _range_of(y, calibrated, raw)
    if _width(shared_range) < _MOST_WIDENING * _width(x_range):
        calibrated_range = raw_range = shared_range
    else:
        calibrated_range, raw_range = x_range, _range_of(raw)

    def draw(values: Floats, y_range: Range) -> Chart:
        chart = Chart(x_range, y_range, *_SIZE, is_over_time=False)
        chart.add_dots(y, values, "inside faint" if len(y) > _FEW_POINTS else "inside large")
        chart.add_diagonal()
        return chart

    return Scatter(draw(calibrated, calibrated_range), draw(raw, raw_range), points.stride)


def _range_of(*series: Floats) -> Range:
    return extent(*map(_without_spikes, series), margin=0.03, ignored_share=0.002)


def _without_spikes(values: Floats) -> Floats:
    """Leave out what would widen the range of the rest many times. The chart draws such values on its edge."""
    low, high = extent(values, ignored_share=_MOST_SPIKES_SHARE)
    reach = (_MOST_WIDENING - 1) * (high - low)
    return values[(low - reach <= values) & (values <= high + reach)]


def _width(limits: Range) -> float:
    return limits[1] - limits[0]
