"""`input.raw`: how channels inherit it, and that scores compare with it."""

import pandas as pd
import pytest

from stream_blr import Calibrator
from stream_blr.errors import UsageError
from stream_blr.settings.loading import settings_from

FRAME = pd.DataFrame({"a": [n % 7 for n in range(40)], "b": range(40), "y": [n + 2.0 for n in range(40)]})


def test_it_is_the_default_of_the_raw_value_in_scores():
    named, plain = Calibrator({"input": {"x": ["a", "b"], "raw": "b"}}), Calibrator({"input": {"x": ["a", "b"]}})
    named.process(FRAME)
    plain.process(FRAME)
    assert named.scores() == plain.scores(raw="b") != plain.scores()
    assert named.scores(raw="a")["sensors"] == plain.scores()["sensors"]


def test_a_channel_inherits_it_if_it_has_that_feature_and_may_override_it():
    channels = {"has": {"x": ["a", "b"]}, "lacks": {"x": ["a"]}, "own": {"x": ["a", "b"], "raw": "a"}}
    by_channel = settings_from({"input": {"raw": "b"}, "channels": channels}).by_channel()
    assert {name: own.input.raw for name, own in by_channel.items()} == {"has": "b", "lacks": None, "own": "a"}


@pytest.mark.parametrize(
    "settings",
    [
        {"input": {"x": ["a", "b"], "raw": "c"}},
        {"channels": {"one": {"x": ["a", "b"], "raw": "c"}}},
        {"input": {"raw": "c"}, "channels": {"one": {"x": ["a", "b"]}}},
    ],
)
def test_a_name_that_is_no_feature_is_refused(settings):
    with pytest.raises(UsageError, match="raw names 'c'"):
        Calibrator(settings)


def test_a_name_that_the_events_lack_is_reported_with_the_scores():
    calibrator = Calibrator({"input": {"x": "a", "raw": "c"}})
    calibrator.process(FRAME)
    with pytest.raises(UsageError, match=r"input\.raw names 'c'"):
        calibrator.scores()
