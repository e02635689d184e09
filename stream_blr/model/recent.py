"""Keeps a few numbers on a sensor's recent readings, by which stored state can tell whether it needs a visit.

No estimate depends on them. A sensor's row is `Recent`, and with a tolerance also its *samples*: the model's terms at
a few readings from the last two weeks. They say under which conditions the sensor works, for a forecast.

The *usual pause* is the longest gap between readings that has come twice lately. So it covers bursts, nights and
weekends, and one outage does not lengthen it. A gap is *rare* if the sensor had reported for ten times as long since
the last one like it. That is an interruption, such as maintenance, and no part of the rhythm in which it reports.
"""

from stream_blr.model.contract import Floats, Integers
from stream_blr.model.jit import entry_point, helper, struct_view
from stream_blr.model.timing.limits import DAY, LATENESS_SECONDS

# What the kernel is told of a reading, as bits.
IS_OFF, IS_SPIKE, PUTS_CLOCK_RIGHT = 1, 2, 4

# So many readings are remembered as within the tolerance or not.
JUDGED_READINGS = 12

# So many samples are kept, this far apart. They fall on all hours of the day and span two weeks, so one day's weather
# hardly moves a due date.
SAMPLES, SAMPLE_SECONDS = 9, 14 * DAY / 9

# Two gaps are alike if the longer is less than this many times the shorter.
_ALIKE = 1.5

# A gap is remembered for so many times its length, and at least for long enough to see the next weekend.
_REMEMBERED_GAPS, _REMEMBERED_SECONDS = 10.0, 8 * DAY

# A gap is rare after so many times its length without one like it. With much less, a weekend would be rare.
_RARE_AFTER_GAPS = 10.0


class Recent:
    """The fields are stored in this order, and all are 0 before the first reading."""

    readings: float
    last_reading: float
    longest_gap: float
    longest_gap_at: float
    usual_pause: float
    usual_pause_at: float
    off_bits: float  # bit n is set if the nth latest reading was out of tolerance
    samples: float  # how many have been taken
    sampled_at: float
    counted_since: float  # the first reading, or the first since a clock was put right
    longest_is_rare: float  # This and the next are 0 or 1.
    usual_is_rare: float


RECENT_WIDTH, recent_at = struct_view(Recent)
RECENT_FIELDS = tuple(Recent.__annotations__)


@helper
def _is_forgotten(gap: float, seen_at: float, time: float) -> bool:
    return time - seen_at > max(_REMEMBERED_GAPS * gap, _REMEMBERED_SECONDS)


@helper
def _is_rare(recent: Recent, gap: float, time: float) -> bool:
    """Say whether a gap that ends at `time` is the first of about its length, or more, for a long while."""
    last_like_it = recent.counted_since
    if _ALIKE * recent.longest_gap > gap:
        last_like_it = recent.longest_gap_at
    if _ALIKE * recent.usual_pause > gap:
        last_like_it = max(last_like_it, recent.usual_pause_at)
    return time - gap - last_like_it > _RARE_AFTER_GAPS * gap


@helper
def _note_gap(recent: Recent, gap: float, time: float) -> None:
    repeated, is_rare = min(gap, recent.longest_gap), _is_rare(recent, gap, time)
    if repeated > recent.usual_pause or _is_forgotten(recent.usual_pause, recent.usual_pause_at, time - gap):
        recent.usual_pause = repeated
    if _ALIKE * repeated > recent.usual_pause:
        # A much longer gap keeps the usual pause in mind, but does not show that pause to be rare.
        recent.usual_pause_at, recent.usual_is_rare = time, is_rare and _ALIKE * repeated > gap
    if _ALIKE * gap > recent.longest_gap or _is_forgotten(recent.longest_gap, recent.longest_gap_at, time):
        recent.longest_gap, recent.longest_gap_at, recent.longest_is_rare = gap, time, is_rare


@helper
def _note_time(recent: Recent, time: float, is_put_right: bool) -> None:
    """Note a stamp that is believed. A late upload says nothing of the gaps."""
    if recent.readings == 0 or is_put_right or time < recent.last_reading - LATENESS_SECONDS:
        # The longest gap may have been the leap of the wrong clock.
        recent.longest_gap, recent.longest_is_rare = recent.usual_pause, recent.usual_is_rare
        recent.counted_since = recent.last_reading = time
        recent.longest_gap_at = recent.usual_pause_at = recent.sampled_at = time
    elif time > recent.last_reading:
        _note_gap(recent, time - recent.last_reading, time)
        recent.last_reading = time
    recent.readings += 1


@helper
def _sample(row: Floats, terms: Floats, time: float) -> None:
    """Let a reading take the place of the oldest sample, if it is time. The first fills every place."""
    recent = recent_at(row, 0)
    # A young sensor is sampled whenever its readings have grown by a fifth, so that its first minutes do not last.
    is_young = 1.2**recent.samples <= recent.readings
    # The turns go by the calendar, so that the same readings give the same samples whenever the record began.
    is_turn = time // SAMPLE_SECONDS > recent.sampled_at // SAMPLE_SECONDS
    if not (is_young or is_turn):
        return
    for place in range(SAMPLES):
        if recent.samples == 0 or place == recent.samples % SAMPLES:
            for term in range(len(terms)):
                row[RECENT_WIDTH + place * len(terms) + term] = terms[term]
    recent.samples, recent.sampled_at = recent.samples + 1, time


@entry_point
def note_readings(table: Floats, rows: Integers, times: Floats, marks: Integers, design: Floats) -> None:
    """Note reading i in table[rows[i]]. `design` has no columns if the rows have no room for samples."""
    for i in range(len(rows)):
        row = table[rows[i]]
        recent = recent_at(row, 0)
        _note_time(recent, times[i], marks[i] & PUTS_CLOCK_RIGHT != 0)
        if marks[i] & IS_SPIKE:
            continue
        recent.off_bits = (2 * int(recent.off_bits) + (marks[i] & IS_OFF)) & (2**JUDGED_READINGS - 1)
        if design.shape[1]:
            _sample(row, design[i], times[i])
