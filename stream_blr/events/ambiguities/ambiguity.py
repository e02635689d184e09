"""What an `AmbiguityFinder` reports. Users alert on the kinds, so a kind keeps its name."""

from collections.abc import Callable
from typing import Literal, NamedTuple, get_args

from stream_blr.errors import UsageError

Kind = Literal["unused_time", "unused_sensor", "unused_zone", "number_as_date", "unlisted_marker", "second_series"]
KINDS: tuple[str, ...] = get_args(Kind)


class Ambiguity(NamedTuple):
    kind: Kind
    subject: str  # tells it from the others of its kind, as a column's name does
    problem: str
    source: str = ""  # the name of the file, frame or topic

    def __str__(self) -> str:
        return f"{'standard input' if self.source == '-' else self.source}: {self.problem}"


Report = Callable[[Ambiguity], None]


def refuse(ambiguity: Ambiguity) -> None:
    """Stop the work, as is right wherever the user can mend the settings and start again."""
    raise UsageError(str(ambiguity))
