"""The running centre and spread of x and y, which make the adaptive model independent of their units."""

import math

from stream_blr.model.adaptive import state as at
from stream_blr.model.adaptive.first_fit import SMALLEST_VARIANCE
from stream_blr.model.adaptive.members import drift_share
from stream_blr.model.clock import MEMORY
from stream_blr.model.contract import Floats
from stream_blr.model.jit import helper
from stream_blr.model.ledger import ranges_of, widen_ranges

SPREADS_PER_RANGE = 16.0  # A spread never falls below this share of the range, even if the sensor sticks.


@helper
def standardise(row: Floats, x: Floats, intercept: bool, inputs: Floats) -> tuple[float, float]:
    """Write u and then z. Return Σⱼ shareⱼzⱼ², and how many columns move here for the first time."""
    columns = len(x)
    origin, centre, variance = at.inputs_of(row, columns)
    exposure = unknown_terms = 0.0
    for j in range(columns):
        inputs[j] = x[j] - origin[j]
        z = (x[j] - centre[j]) / math.sqrt(variance[j]) if variance[j] > 0 else 0.0
        inputs[columns + j] = z
        exposure += drift_share(j, columns, intercept) * z * z
        if variance[j] == 0 and inputs[j] != 0:
            unknown_terms += 1
    return exposure, unknown_terms


@helper
def track_x(row: Floats, x: Floats, intercept: bool) -> None:
    columns = len(x)
    widen_ranges(row, x, False)
    lowest, highest = ranges_of(row, columns)
    _, centre, variance = at.inputs_of(row, columns)
    rate = 1 / min(at.fields_of(row, columns).learned, MEMORY)
    for j in range(int(intercept), columns):
        if variance[j] > 0:
            deviation = x[j] - centre[j]
            if intercept:
                centre[j] += rate * deviation
            least = ((highest[j] - lowest[j]) / SPREADS_PER_RANGE) ** 2
            tracked = variance[j] + rate * (deviation * (x[j] - centre[j]) - variance[j])
            variance[j] = max(tracked, least, SMALLEST_VARIANCE)


@helper
def track_y(fields: at.Fields, y: float) -> None:
    rate = 1 / min(fields.learned, MEMORY)
    deviation = y - fields.y_mean
    fields.y_mean += rate * deviation
    fields.y_variance += rate * (deviation * (y - fields.y_mean) - fields.y_variance)
