"""The model states of all sensors that share a set of features, in arrays with one row each.

That lets one compiled call step any number of sensors. A row may also belong to no sensor: a free one, a prior from
which uncalibrated sensors are predicted, or a copy that is borrowed for a moment.
"""

import math
import zlib

import numpy as np

from stream_blr.engine.models import Regression
from stream_blr.engine.state.growing import rows_for, shared_row, with_rows
from stream_blr.engine.state.recent_pairs import TERMS_START
from stream_blr.events.readings import Layout
from stream_blr.events.rows import Mask, Objects, ranks
from stream_blr.model.contract import ACTIVITY_WIDTH, Estimates, Floats, Integers
from stream_blr.model.recent import RECENT_WIDTH, SAMPLES

# What is kept for the metrics: each sensor's last prediction, and its last that met a reference. Only the second is
# stored, since the next reference may be a month away.
LATEST_COLUMNS = ("time", "mean", "lower", "upper", "epistemic_variance", "aleatoric_variance")
SCORED_COLUMNS = ("scored_prediction", "scored_lower", "scored_upper", "scored_reference", "scored_time")

_ARRAYS = (
    *("latest", "scored", "learned_until", "owners", "is_owned", "recent_pair_counts", "is_outdated"),
    *("stored_checksums", "recent", "activities", "states"),
)


def latest_columns(time: Floats, estimates: Estimates) -> Floats:
    """Return the `LATEST_COLUMNS` of each estimate."""
    return np.column_stack([time, *(getattr(estimates, name) for name in LATEST_COLUMNS[1:])])


class Cohort:
    def __init__(self, layout: Layout, regression: Regression, keeps_samples: bool, most_recent_pairs: int) -> None:
        self.layout, self.regression, self.model = layout, regression, regression.model
        self.keeps_samples = keeps_samples  # whether `recent` has room for them
        self.size = 0  # The rows from here on have never been used.
        self.population = 0  # how many rows belong to sensors
        # These three are stored as they are, so they have the byte order of the stored format.
        self.states: Floats = np.zeros((0, self.model.width), "<f8")
        self.activities: Floats = np.zeros((0, ACTIVITY_WIDTH), "<f8")
        self.recent: Floats = np.zeros((0, RECENT_WIDTH + keeps_samples * SAMPLES * len(regression.terms)), "<f8")
        # The pairs since each stored state, which `recent_pairs.py` explains. The first index is a pair's place among
        # them, so that places which no sensor has reached cost no memory.
        self.recent_pairs: Floats = np.zeros((most_recent_pairs, 0, TERMS_START + len(regression.terms)), "<f8")
        self.recent_pair_counts = np.zeros(0, np.int32)
        self.is_outdated: Mask = np.zeros(0, np.bool_)  # If so, those pairs do not lead to the present state.
        self.stored_checksums = np.zeros(0, np.uint32)  # of each stored state
        self.latest: Floats = np.zeros((0, len(LATEST_COLUMNS)))
        self.scored: Floats = np.zeros((0, len(SCORED_COLUMNS)))
        self.learned_until: Floats = np.zeros(0)  # An imported calibration already holds the pairs up to here.
        self.owners: Objects = np.zeros(0, object)
        self.is_owned: Mask = np.zeros(0, np.bool_)
        self._free_rows: list[int] = []
        self._prior_rows: dict[str | None, int] = {}

    def prior_row(self, sensor: str | None) -> int:
        """Return a row that holds the initial state: the shared one, or that of a sensor with its own warm start."""
        if sensor not in self._prior_rows:
            self._prior_rows[sensor] = self.add(None, self.regression.initial_state(sensor))
        return self._prior_rows[sensor]

    def add(self, owner: str | None, state: Floats) -> int:
        """Give a state a row, with a blank activity, and return the row."""
        row = self._claim(owner)
        self._fill(row, state)
        return row

    def add_many(self, owners: list[str], states: Floats) -> list[int]:
        """Do what `add` does for many sensors at once."""
        self._reserve(len(owners))
        rows = list(map(self._claim, owners))
        self._fill(np.array(rows), states)
        return rows

    def owners_of(self, rows: Integers) -> list[str]:
        """Return the sensors of these rows, which must all belong to one, each once."""
        owners: list[str] = self.owners[np.unique(rows)].tolist()
        return owners

    def add_recent_pairs(self, rows: Integers, pairs: Floats) -> None:
        """Keep pairs that these rows have just learned, as far as there is room."""
        places = self.recent_pair_counts[rows] + ranks(rows)
        fits = places < len(self.recent_pairs)
        self.recent_pairs[places[fits], rows[fits]] = pairs[fits]
        np.add.at(self.recent_pair_counts, rows[fits], 1)
        self.is_outdated[rows[~fits]] = True

    def note_stored(self, row: int, state: bytes) -> None:
        """Note that this is now the row's stored state, and that no pair follows it."""
        self.stored_checksums[row], self.recent_pair_counts[row], self.is_outdated[row] = zlib.crc32(state), 0, False

    def release(self, row: int) -> None:
        """Free a row for another use."""
        self.population -= bool(self.is_owned[row])
        self.is_owned[row], self.owners[row] = False, None
        self._free_rows.append(row)

    def _claim(self, owner: str | None) -> int:
        if self._free_rows:
            row = self._free_rows.pop()
        else:
            self._reserve(1)
            row = shared_row(self.size)
            self.size += 1
        self.owners[row], self.is_owned[row] = owner, owner is not None
        self.population += owner is not None
        return row

    def _fill(self, rows: int | Integers, states: Floats) -> None:
        self.states[rows] = states
        self.activities[rows] = self.recent[rows] = self.recent_pair_counts[rows] = 0
        self.is_outdated[rows] = False
        self.learned_until[rows] = -math.inf
        self.latest[rows] = self.scored[rows] = math.nan

    def _reserve(self, more: int) -> None:
        """Make room for more rows. The arrays grow before `size` does, as the metrics thread takes no lock."""
        if (wanted := self.size + more) <= len(self.states):
            return
        rows = rows_for(wanted, 8 * self.model.width)
        self.recent_pairs = with_rows(self.recent_pairs, rows, self.size, axis=1)
        for name in _ARRAYS:
            setattr(self, name, with_rows(getattr(self, name), rows, self.size))
