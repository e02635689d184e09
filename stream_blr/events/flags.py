"""The flags that the engine's stages put on a row, and what each means for the stages after it.

They continue the model's own flags, and all are published under their names in lower case. Waiting tags and open
periods are stored with their bits, so none of these numbers may change.
"""

from enum import IntFlag
from functools import cache

from stream_blr.model.contract import Flag


class EngineFlag(IntFlag):
    ALREADY_LEARNED = 1 << 16  # An imported calibration holds this pair.
    HIDDEN = 1 << 17  # A backtest withholds this y.
    LATE = 1 << 18  # The reading's period is learned already, or it comes from a unit that has been replaced.
    RETRACTED = 1 << 19  # The user has taken back the references of this time.
    INCOMPLETE = 1 << 20  # The period of this mean is not over.
    DUPLICATE = 1 << 21  # The sensor has sent this very reading before.
    NETWORK = 1 << 22  # Units at other sites contribute to the estimate.
    MAINTENANCE = 1 << 23  # The instrument is out of service.
    QUERY = 1 << 24  # The event asks "what if", and is no measurement.
    OUT_OF_TOLERANCE = 1 << 25  # The raw value is credibly further from the estimate than `output.tolerance`.


class Mark(IntFlag):
    """What one stage tells the later ones. Marks travel with the flags, and are not published."""

    WRONG_CLOCK = 1 << 32  # The stamp is not the time of the reading. It always comes with SUSPECT_TIME.
    CLOCK_PUT_RIGHT = 1 << 33  # This stamp is true, so the later ones that the sensor has sent were not.
    OUT_OF_TURN = 1 << 34  # A pair for a later time has been made already.
    CHECK = 1 << 35  # The mode says that this is a check against a known value.
    SERVICED = 1 << 36  # The mode says that the instrument has just been cleaned or serviced.
    NO_READING = 1 << 44  # The event tells of a service and brings no x, so it gets no prediction.
    FIRST_CYCLE = 1 << 45  # No service is known from before this reading.
    LAPSE = 1 << 46  # The sensor says that it has no good x at this time: see `engine/stages/lapses.py`.
    IN_ORDER = 1 << 48  # This tag is from a file: no tag of any sensor with an earlier time follows it.
    REVISED = 1 << 49  # The reading has gone out before, and goes out again with a tag that came late.


WRONG_CLOCK = int(Mark.WRONG_CLOCK) | int(Flag.SUSPECT_TIME)  # the bits to set for a wrong stamp

# A reading with either of these is predicted, and changes nothing at all.
OFF_THE_RECORD = EngineFlag.MAINTENANCE | EngineFlag.QUERY
# A row with any of these leaves its sensor's calibration as it is.
ONLY_PREDICTED = OFF_THE_RECORD | Mark.LAPSE


# What a flag does is decided here: a new one takes effect by joining these.
# A y with any of these flags is not learned.
UNLEARNED = (
    Flag.REFUSED
    | EngineFlag.ALREADY_LEARNED
    | EngineFlag.HIDDEN
    | EngineFlag.LATE
    | EngineFlag.RETRACTED
    | EngineFlag.DUPLICATE
    | ONLY_PREDICTED
)
# A reading with any of these belongs to no period, whether of a mean or of a reference.
UNPLACED = EngineFlag.DUPLICATE | Mark.WRONG_CLOCK | OFF_THE_RECORD | Mark.NO_READING | Mark.REVISED
# A reading with any of these is left out of the mean x that is paired with a period's reference.
UNPAIRED = UNPLACED | EngineFlag.LATE
# A prediction with any of these gives no value to a period mean, and the time that it stands for is not covered.
UNAVERAGED = Flag.STUCK | Flag.IMPLAUSIBLE | Mark.CHECK
# A prediction with any of these is not compared with its y in a backtest.
UNSCORED = EngineFlag.RETRACTED | EngineFlag.DUPLICATE | ONLY_PREDICTED
# A pair with any of these tells the network nothing.
UNSHARED = Flag.WARMING_UP | Flag.STUCK | Flag.SUSPECT_TIME | Flag.IMPLAUSIBLE
# A pair with any of these counts in the network only while most sites have such a pair.
DOUBTED = Flag.OUTLIER | Flag.DISPUTED | Flag.SHIFTED


@cache
def flag_names(bits: int) -> tuple[str, ...]:
    """Return the published names of the flags that are set."""
    return tuple(str(flag.name).lower() for flag in (*Flag, *EngineFlag) if bits & flag)
