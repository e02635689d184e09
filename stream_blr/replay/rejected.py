"""Where `replay` puts its rejections, so that a program gets them all and a person only a few of each reason.

| Standard error is | It gets |
|---|---|
| A terminal, or anything with `--rejections FILE` | The first few of each reason, as text. The file gets all, as JSON |
| A file or a pipe | Every unusable event as JSON, since programs read them there, and the first few unused references |

A reference that was read without fault is still whole in its own file, and one gap can leave thousands unused.
"""

import sys
from collections import Counter
from collections.abc import Iterator

from stream_blr.events.rejections import REFERENCE_REASONS, Rejection
from stream_blr.observe.logs import printable
from stream_blr.observe.rejection_text import example_lines
from stream_blr.outputs.table import as_json_lines
from stream_blr.replay.output_files import Write

_EXAMPLES_PER_REASON = 3


class RejectionReport:
    def __init__(self, to_file: Write | None, is_terminal: bool) -> None:
        self._to_file = to_file
        self._is_for_a_person = is_terminal or to_file is not None
        self._counts = Counter[str]()
        self._not_shown = 0

    def add(self, rejections: list[Rejection]) -> None:
        """Report one batch's rejections. Even none replace the file of an earlier run."""
        if self._to_file:
            self._to_file(rejections)
        shown = list(self._to_show(rejections))
        self._not_shown += len(rejections) - len(shown)
        if self._is_for_a_person:
            lines = (line for each in shown for line in example_lines(each, _place_of(each)))
            sys.stderr.write("".join(f"{printable(line)}\n" for line in lines))
        else:
            sys.stderr.write(as_json_lines(shown).decode())

    def _to_show(self, rejections: list[Rejection]) -> Iterator[Rejection]:
        for rejection in rejections:
            self._counts[rejection.reason] += 1
            is_promised = not self._is_for_a_person and rejection.reason not in REFERENCE_REASONS
            if is_promised or self._counts[rejection.reason] <= _EXAMPLES_PER_REASON:
                yield rejection

    def closing_lines(self) -> list[str]:
        """Say how to get the rejections that were only counted, unless the user has them already."""
        if not self._not_shown or self._to_file:
            return []
        return [f"{self._not_shown:,} more rejection(s) were only counted: --rejections FILE writes them all"]


def _place_of(rejection: Rejection) -> str:
    place = f"{rejection.source.topic} offset {rejection.source.offset}"
    if rejection.sensor is not None:
        place += f", sensor {rejection.sensor!r}"
    return f"{place} in {rejection.channel}" if rejection.channel else place
