"""Notices a stuck sensor: one whose x stands still for far longer than it ever did while its reference agreed.

A sensor's *activity* is a few numbers beside its state row, which every reading may change. The row never depends on
them. Those of this module follow one signal: the main column, which moves the estimate most, or a checksum of x until
that is known. The others follow the estimates, in `spikes.py` and `departure.py`.

A *run* is a stretch of readings in which the signal repeats exactly. A *plateau* is a run that the reference has agreed
with, such as a night at zero. Runs come from readings and plateaus from pairs, so an export carries only the plateaus.

The reference can disagree in two ways. It may lie far from the calibration, which is *misfit*. Or it may go on moving
while the signal stands, which is *unrest*. Misfit alone misses a sensor that dies at a plausible value, as at zero in
clean air: the model learns from the run, and soon takes the reference's movement for noise.
"""

from typing import NamedTuple

from stream_blr.model import flag, header
from stream_blr.model.clock import CADENCE, CADENCE_RISE, LONGEST_GAP_SECONDS
from stream_blr.model.contract import Floats
from stream_blr.model.factors import OVERFLOW
from stream_blr.model.jit import helper, inlined, struct_view
from stream_blr.model.rounding import is_same

# No shorter run is stuck. Without it, a coarse sensor would be flagged whenever it repeated a value by chance.
STILL_READINGS = 20.0

# Nor is a run within this many times the longest so far. Without it, each slightly longer plateau would be flagged.
STILL_FACTOR = 4.0

# What a pair's squared standardised error must exceed to count against a run. Those that agree have 1 on average.
_ALLOWED_SQUARED_Z = 2.0

# The places in an activity, which is stored as it is.
VALUE = 0  # the signal at the latest reading
RUN = 1  # how many times that value has repeated
LONGEST_ENDED = 2  # the longest run that has ended since the last pair
MOVES = 3  # how many times the signal has changed, counted up to a dozen
FIRST_SEEN = 4  # the time of the first reading
CONDITIONS = 5  # the flags STUCK and UNVERIFIED, as of the latest step
PLATEAUS = 6  # where `Plateaus` starts
LEVEL = 16  # where `spikes.Level` starts
DEPARTURE = 22  # where `departure.Departure` starts


class Plateaus:
    """What pairs have shown of where, and for how long, the signal may stand still."""

    main_column: float  # 1 + the index of the column that serves as the signal; 0 while there is none
    longest: float  # the length of the longest plateau, in readings
    confirmed: float  # how long the run at the last pair had lasted, if the reference agreed with it
    misfit: float  # how far the pairs of that run were from agreeing
    longest_value: float  # the signal on the longest plateau
    last_value: float  # the signal at the last pair
    run_pairs: float  # how many pairs in a row have had that signal
    run_y: float  # their mean y
    run_noise: float  # the noise variance at that signal, from before they could teach any; 0 if not known
    unrest: float  # by how much they have moved more than that noise allows; negative if by less


class Residual(NamedTuple):
    """How a pair compares with a static calibration that has not learned it."""

    y: float
    y_variance: float  # the reference's own
    error: float
    squared_z: float  # the error squared, over the variance of errors at large
    noise: float  # the variance of errors at this x, at its most if few pairs have shown it; 0 if not known


_, plateaus_at = struct_view(Plateaus)


@inlined
def _signal(plateaus: Plateaus, x: Floats, intercept: bool) -> float:
    """Return the main column's value, or a checksum of x while there is no main column."""
    if plateaus.main_column > 0:
        return float(x[int(plateaus.main_column) - 1])
    checksum = 0.0
    for j in range(int(intercept), len(x)):
        checksum += (j + 1 - intercept) * x[j]
    return checksum


@inlined
def seconds_seen(activity: Floats, time: float) -> float:
    """Return how long ago the sensor's first reading was, or 0 if either stamp is absurd."""
    seconds = abs(time - activity[FIRST_SEEN])
    return float(seconds) if activity[MOVES] > 0 and seconds <= LONGEST_GAP_SECONDS else 0.0


@inlined
def _is_on_known_plateau(activity: Floats) -> bool:
    """Say whether the signal is where it had a long plateau, as at zero or a set point."""
    plateaus = plateaus_at(activity, PLATEAUS)
    return is_same(activity[VALUE], plateaus.longest_value) and STILL_FACTOR * plateaus.longest >= STILL_READINGS


@inlined
def _is_restless(plateaus: Plateaus) -> bool:
    """Say whether the reference has clearly moved during the run at the last pair."""
    return bool(plateaus.unrest >= header.LARGEST_SQUARED_Z)


@inlined
def _is_contradicted(plateaus: Plateaus) -> bool:
    """Say whether the reference disagrees with the run at the last pair, in either way."""
    return bool(plateaus.misfit >= header.LARGEST_SQUARED_Z or _is_restless(plateaus))


@inlined
def note_reading(activity: Floats, x: Floats, intercept: bool, time: float) -> None:
    """Extend the present run with a reading, or start a new one if the signal has moved."""
    if activity[MOVES] < 2 and seconds_seen(activity, time) == 0:
        activity[FIRST_SEEN] = time
    value = _signal(plateaus_at(activity, PLATEAUS), x, intercept)
    if value == activity[VALUE] and activity[MOVES] > 0:
        activity[RUN] += 1
    else:
        # Neither a fault nor a known plateau says how long the signal may stand still elsewhere.
        if not (int(activity[CONDITIONS]) & flag.STUCK or _is_on_known_plateau(activity)):
            activity[LONGEST_ENDED] = max(activity[LONGEST_ENDED], activity[RUN])
        activity[VALUE] = value
        activity[RUN] = 0.0
        activity[MOVES] = min(activity[MOVES] + 1, header.WARM_UP_PAIRS)


@inlined
def is_x_stuck(activity: Floats) -> bool:
    """Say whether the present run is too long to be natural."""
    if activity[RUN] < STILL_READINGS:
        return False
    plateaus = plateaus_at(activity, PLATEAUS)
    # With so few pairs, the readings themselves must have shown that the sensor moves.
    if plateaus.main_column == 0 and activity[MOVES] < header.WARM_UP_PAIRS:
        return False
    is_checked = is_same(activity[VALUE], plateaus.last_value)
    # A signal may stay on a known plateau for ever, unless the reference moves on without it.
    if _is_on_known_plateau(activity) and not (is_checked and _is_restless(plateaus)):
        return False
    if is_checked and plateaus.confirmed >= STILL_READINGS - 1:
        return False
    return bool(activity[RUN] > STILL_FACTOR * max(plateaus.longest, activity[LONGEST_ENDED]))


@inlined
def lacks_main_column(row: Floats, activity: Floats) -> bool:
    """Say whether a main column is overdue. An imported row may have a blank activity, and never get another pair."""
    return bool(plateaus_at(activity, PLATEAUS).main_column == 0 and row[header.PAIRS] > header.WARM_UP_PAIRS)


@helper
def choose_main_column(row: Floats, activity: Floats, slopes: Floats) -> None:
    """Choose as the signal the column with the largest |slope|·range.

    The present choice counts double, so that near equals do not alternate.
    """
    plateaus = plateaus_at(activity, PLATEAUS)
    lowest, highest = header.ranges_of(row, len(slopes))
    main_column, most = plateaus.main_column, 0.0
    for j in range(len(slopes)):
        effect = abs(slopes[j]) * (highest[j] - lowest[j]) * (2 if j + 1 == plateaus.main_column else 1)
        if effect > most:
            main_column, most = j + 1.0, effect
    if main_column != plateaus.main_column and plateaus.main_column > 0:
        plateaus.longest = 0.0
    plateaus.main_column = main_column


@inlined
def _note_unrest(plateaus: Plateaus, residual: Residual) -> None:
    """Add a pair to the unrest of its run. The sum has no floor, so chance cannot fill it however long a plateau is.

    Once it is full, the run is a fault. Calm air afterwards does not bring a dead sensor back to life.
    """
    plateaus.run_pairs += 1
    plateaus.run_y += (residual.y - plateaus.run_y) / plateaus.run_pairs
    if plateaus.run_noise == 0 and 0 < residual.noise < OVERFLOW:
        plateaus.run_noise = residual.noise
    if plateaus.run_noise > 0 and plateaus.run_pairs > 1 and not _is_restless(plateaus):
        # A steady y is at rest even where the calibration is off, and so is one that moves as the other columns say.
        squared_move, squared_error = (residual.y - plateaus.run_y) ** 2, residual.error**2
        unexplained = squared_error if squared_error < squared_move else squared_move
        squared_z = unexplained / (plateaus.run_noise + residual.y_variance)
        plateaus.unrest += min(squared_z, header.LARGEST_SQUARED_Z) - _ALLOWED_SQUARED_Z


@inlined
def note_pair(
    row: Floats, activity: Floats, x: Floats, intercept: bool, is_mean: bool, residual: Residual, age: float
) -> bool:
    """Learn from a pair which runs are plateaus, and say whether it is time to choose the main column again.

    The mean of a period arrives at any time among the readings, so the present run says nothing of it.
    """
    plateaus = plateaus_at(activity, PLATEAUS)
    value, limit = _signal(plateaus, x, intercept), header.LARGEST_SQUARED_Z
    has_moved = not is_same(value, plateaus.last_value)
    if has_moved:
        if plateaus.confirmed > plateaus.longest:
            plateaus.longest, plateaus.longest_value = plateaus.confirmed, plateaus.last_value
        # Runs that began and ended between two pairs count too, unless the reference was away.
        has_agreed = not _is_contradicted(plateaus) and residual.squared_z < limit
        if not is_mean and has_agreed and age <= CADENCE_RISE * row[CADENCE]:
            plateaus.longest = max(plateaus.longest, activity[LONGEST_ENDED])
        plateaus.last_value, plateaus.misfit = value, 0.0
        plateaus.run_pairs = plateaus.run_y = plateaus.run_noise = plateaus.unrest = 0.0
    _note_unrest(plateaus, residual)
    # A cumulative sum that ordinary pairs drain and one spike cannot fill. Once it is full, the run is a fault.
    if plateaus.misfit < limit:
        plateaus.misfit = max(plateaus.misfit + min(residual.squared_z, limit) - _ALLOWED_SQUARED_Z, 0.0)
    if not is_mean:
        run = activity[RUN]
        activity[LONGEST_ENDED] = 0.0
    elif has_moved:
        run = 0.0
    else:
        # Two means are often equal by chance, so it takes a third to show a plateau.
        run = STILL_READINGS if plateaus.confirmed else 1.0
    plateaus.confirmed = 0.0 if _is_contradicted(plateaus) else run
    return bool(has_moved and row[header.PAIRS] > 0 and int(row[header.PAIRS]) % header.WARM_UP_PAIRS == 0)


def activity_for_relearning(activity: Floats, is_ageing: bool) -> Floats:
    """Return a blank activity, which keeps the time of the first reading if a warm start ages from it."""
    blank = 0 * activity
    if is_ageing:
        blank[FIRST_SEEN] = activity[FIRST_SEEN]
        # After two moves, `note_reading` leaves the first time alone.
        blank[MOVES] = 2 if activity[MOVES] else 0
    return blank


def take_relearned(activity: Floats, relearned: Floats, pairs: int) -> None:
    """Copy in what relearning so many pairs has found. The lengths of plateaus stay, because their readings are gone.

    So does the verdict on a run that began before those pairs. Relearning starts from a state that has already learned
    from that run, and would find nothing wrong with it.
    """
    plateaus, new = plateaus_at(activity, PLATEAUS), plateaus_at(relearned, PLATEAUS)
    if plateaus.run_pairs > new.run_pairs == pairs and new.last_value == plateaus.last_value:
        return
    plateaus.main_column, plateaus.misfit, plateaus.last_value = new.main_column, new.misfit, new.last_value
    plateaus.run_pairs, plateaus.run_y = new.run_pairs, new.run_y
    plateaus.run_noise, plateaus.unrest = new.run_noise, new.unrest
