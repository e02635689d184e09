"""Warnings about input that is accepted, but that suggests a missing setting.

Such input causes no rejection, so without a warning the only sign would be poor calibrations or odd sensor names.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterable
from itertools import pairwise

from stream_blr.events.ambiguities.ambiguity import Ambiguity, refuse
from stream_blr.events.readings import References
from stream_blr.events.rejections import brief
from stream_blr.settings.fields import ReferenceSettings

log = logging.getLogger(__name__)

_FEWEST_GAPS = 3  # One or two long gaps may be just missing references.
# How a key begins if it is a JSON string, a JSON object, or in a schema registry's framing.
_ENCODED_STARTS = ('"', '{"', "\0")


class StopOrWarn:
    """Stops at an ambiguity while the user can still start again. Otherwise it is counted, and logged once."""

    def __init__(self, counts: Counter[str], is_too_late: Callable[[], bool] = lambda: True) -> None:
        """`is_too_late` says whether rows have gone out that a second run would lose or double, as on a topic."""
        self._counts, self._is_too_late = counts, is_too_late
        self._logged: set[tuple[str, str, str]] = set()

    def __call__(self, ambiguity: Ambiguity) -> None:
        if not self._is_too_late():
            refuse(ambiguity)
        self._counts[ambiguity.kind] += 1
        identity = ambiguity.source, ambiguity.kind, ambiguity.subject
        if identity not in self._logged:
            self._logged.add(identity)
            log.warning("%s", ambiguity)


class ReferenceSpacing:
    """Warns once if the first references are further apart than `reference.period_seconds`.

    A day's mean that is stamped at midnight also fits an hourly period, and would be learned as that hour's.
    """

    def __init__(self, settings: ReferenceSettings) -> None:
        self._period_seconds = settings.period_seconds
        self._starts: set[float] = set()
        self._is_done = settings.stamp == "instant"  # An instant covers no period.

    def note(self, references: References) -> None:
        """Take in more references, and decide as soon as there are enough."""
        if self._is_done:
            return
        self._starts.update(references.time.tolist())
        gaps = Counter(later - earlier for earlier, later in pairwise(sorted(self._starts)))
        self._is_done = gaps.total() >= _FEWEST_GAPS
        if self._is_done and min(gaps) > 1.5 * self._period_seconds:
            usual_gap, _ = gaps.most_common(1)[0]
            log.warning(
                "the references are mostly %g seconds apart, yet each is learned as the mean of %g: "
                "set reference.period_seconds to the time that one covers",
                usual_gap,
                self._period_seconds,
            )


def warn_of_encoded_names(sensors: Iterable[str]) -> bool:
    """Warn if a sensor's name looks like a key that was not decoded, and say whether one does.

    Kafka Connect and the registry's serializers encode keys as they do values.
    """
    encoded = next((name for name in sensors if name.startswith(_ENCODED_STARTS)), None)
    if encoded:
        log.warning(
            "the sensor %s looks like an encoded key: set input.key_format to json or registry", brief((encoded,))
        )
    return bool(encoded)
