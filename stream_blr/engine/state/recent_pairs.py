"""Stores a calibration's latest pairs in place of its new state, which is forty times as large.

In a large fleet each checkpoint finds one new pair for many sensors. On Kafka, such a pair goes into the sensor's small
`watch` record, and its `sensor` record stays as it was. Whoever reads the two lets the stored state learn those pairs.
That gives the very same numbers, because a state depends on nothing but its pairs and the rules stored beside them.

The whole state is written once there are more than `MOST_RECENT_PAIRS`, or when anything but a pair has changed it.
Both records then change in one transaction, so no pair is ever in both or in neither.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from stream_blr.engine.models import LearningRules, Regression
from stream_blr.engine.state.record_types import ActivityRecord, RecentPairs
from stream_blr.model.contract import ACTIVITY_WIDTH, LARGEST_VALUE, Flag, Floats, Integers
from stream_blr.records import DamagedRecord

# With more, a pair is rewritten so often that little is gained, and each costs memory and time in a restore.
MOST_RECENT_PAIRS = 6

# A pair is these three numbers, and then the model's terms.
_TIME, _Y, _VARIANCE, TERMS_START = range(4)


def as_recent_pairs(time: Floats, y: Floats, y_variance: Floats, design: Floats) -> Floats:
    return np.column_stack([time, y, y_variance, design])


def pairs_after(checksum: int, activity: ActivityRecord) -> RecentPairs | None:
    """Return the recent pairs of a `watch` record, if they follow the stored state with this checksum.

    A command that reads the topic beside a running daemon may get half of a checkpoint, whose state has them already.
    """
    pairs = activity.recent_pairs
    return pairs if pairs and pairs.after == checksum else None


def learn_recent_pairs(
    key: bytes, states: Floats, recent: Sequence[RecentPairs | None], regression: Regression
) -> Floats:
    """Return what each stored state becomes with its recent pairs, or raise DamagedRecord for the one key given."""
    states, by_rules = states.astype(np.float64), defaultdict[LearningRules, dict[int, bytes]](dict)
    for row, each in enumerate(recent):
        if each:
            by_rules[each.rules][row] = each.numbers
    for rules, stored in by_rules.items():
        rows, pairs = _read(key, stored, len(regression.terms))
        given = rows, pairs[:, TERMS_START:], pairs[:, _Y], pairs[:, _VARIANCE], pairs[:, _TIME]
        model = regression.model_under(rules)
        flags = model.step(states, np.zeros((len(states), ACTIVITY_WIDTH)), *given).flags
        if (flags & int(Flag.REFUSED)).any():
            raise DamagedRecord(key, "its recent pairs cannot be learned")
    return states


def _read(key: bytes, stored: dict[int, bytes], terms: int) -> tuple[Integers, Floats]:
    """Return the row that each pair belongs to, and the pairs."""
    width = TERMS_START + terms
    counts, rest = np.divmod(list(map(len, stored.values())), 8 * width)
    if not rest.any():
        pairs = np.frombuffer(b"".join(stored.values()), "<f8").reshape(-1, width)
        is_sound = np.isfinite(pairs).all() and (pairs[:, _VARIANCE] >= 0).all()
        if is_sound and (abs(pairs[:, _TIME]) <= LARGEST_VALUE).all():
            return np.repeat(list(stored), counts), pairs
    raise DamagedRecord(key, "its recent pairs are not pairs of this model")
