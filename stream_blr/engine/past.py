"""A sensor's latest pairs and its state from before them, from which its state can be worked out again."""

from dataclasses import dataclass

import numpy as np

from stream_blr.model.contract import Floats, Model

# The columns of a pair. The number orders it, and names its record.
NUMBER, TIME, Y, VARIANCE, IS_MEAN, DESIGN = range(6)


def slack(pairs: int) -> int:
    """So many more are kept before the oldest join the base, so that the base is seldom written."""
    return max(32, pairs // 8)


def room_for(pairs: int, columns: int, state_width: int) -> int:
    """The bytes of a full history."""
    return 8 * (state_width + (pairs + slack(pairs)) * (DESIGN + columns)) if pairs else 0


@dataclass(frozen=True, slots=True)
class Past:
    base: Floats
    columns: int
    numbers: bytearray  # It grows in place, so that a pair costs the same however many there are.

    @classmethod
    def of(cls, base: Floats, pairs: Floats) -> "Past":
        return cls(base, pairs.shape[1], bytearray(pairs.tobytes()))

    def __len__(self) -> int:
        return len(self.numbers) // (8 * self.columns)

    def pairs(self, first: int = 0) -> Floats:
        """A copy."""
        return np.frombuffer(self.numbers[8 * self.columns * first :]).reshape(-1, self.columns)

    def cut(self, length: int) -> None:
        del self.numbers[8 * self.columns * length :]


def teach(model: Model, state: Floats, watch: Floats, pairs: Floats) -> Floats:
    """The state after these pairs. The watch is changed in place."""
    states, rows = state[np.newaxis].copy(), np.zeros(len(pairs), np.int64)
    y, variance, time = pairs[:, [Y, VARIANCE, TIME]].T
    model.step(states, watch[np.newaxis], rows, pairs[:, DESIGN:], y, variance, time, pairs[:, IS_MEAN] > 0)
    learned: Floats = states[0]
    return learned
