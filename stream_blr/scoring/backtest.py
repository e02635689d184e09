"""A backtest: all that is measured of one channel while a run's predictions are compared with its references.

`gather` sets up one for each channel. Give it every batch of results with `add`, and call `finish`. Then read its
scores, verdict, agreement, judgement and warnings, and close it.
"""

import json
import re
from collections.abc import Callable, Iterable
from functools import cached_property

import numpy as np

from stream_blr.engine.engine import Engine
from stream_blr.engine.results import Results
from stream_blr.engine.snapshot import Snapshot
from stream_blr.errors import UsageError
from stream_blr.model.contract import Flag
from stream_blr.scoring.delays import Delays, DelaySearch
from stream_blr.scoring.judging import Judge, Judgement
from stream_blr.scoring.period_means import Agreement, PeriodMeanTable
from stream_blr.scoring.scores import Scored, Scorer
from stream_blr.scoring.shifts import CLEARLY_BETTER, Shift, ShiftSearch
from stream_blr.scoring.targets import TARGETS
from stream_blr.scoring.trial import Trial
from stream_blr.scoring.verdict import Verdict, reach_verdict
from stream_blr.settings.fields import spell_duration
from stream_blr.settings.schema import Settings

_Channels = list[str | None]  # The only channel of settings without `channels` is named None.
_NEAR_AN_HOUR = 15 * 60  # seconds


class Backtest:
    def __init__(
        self,
        snapshot: Snapshot,
        channel: str | None,
        unit: str | None,
        scorer: Scorer,
        targets: str | None,
        in_detail: bool,
        is_hindsight: bool,
    ) -> None:
        settings = snapshot.settings
        self.snapshot = snapshot
        self.channel, self.unit = channel, unit
        self.scorer = scorer
        self.targets = TARGETS[targets] if targets else None
        period = self.targets.period if self.targets else "1h"
        self.period_means = PeriodMeanTable(period, settings, by_site=True) if in_detail else None
        self._by_sensor = in_detail or scorer.only_hidden
        self.trial = Trial(settings, scorer, is_hindsight) if self._by_sensor else None
        self._judge = Judge(self.targets, settings, scorer) if self.targets else None
        self._shifts = ShiftSearch(settings.reference.period_seconds) if settings.reference else None
        self._delays = DelaySearch(settings)

    def close(self) -> None:
        """Delete the temporary files."""
        self.scorer.close()
        if self.trial:
            self.trial.close()
        if self.period_means:
            self.period_means.close()
        if self._judge:
            self._judge.close()

    def add(self, results: Results) -> list[Scored]:
        """Take in one batch of this channel's results, and return the predictions that were scored."""
        results = results.without_only_predicted()
        scored = self.scorer.add(results, self._by_sensor)
        if self.period_means and not self.period_means.is_off:
            # Agreement needs no reference, so every settled estimate counts.
            predictions = results.predictions
            settled = predictions[~np.isnan(predictions.estimates.mean) & ~predictions.flagged(Flag.WARMING_UP)]
            self.period_means.add(settled.steps, settled.estimates.mean, self.scorer.raw_values(settled.steps))
        if self._judge:
            self._judge.add(results)
        if self.trial:
            self.trial.add(results)
        if self._shifts:
            self._shifts.add(results.pair_predictions)
        self._delays.add(results)
        return scored

    def finish(self, take: Callable[[Scored], None] = lambda scored: None) -> None:
        """Score the predictions that had to wait for the end of the run, and hand them to `take`."""
        for scored in self.scorer.finish(self._by_sensor):
            take(scored)

    @cached_property
    def verdict(self) -> Verdict | None:
        """Return the comparison with the raw value and a static fit, or None if there is none."""
        return reach_verdict(self.trial, self.scorer) if self.trial else None

    @cached_property
    def agreement(self) -> list[Agreement]:
        """Say how well the units agree, for each site that has several."""
        return self.period_means.agreement() if self.period_means else []

    @cached_property
    def judgement(self) -> Judgement:
        """Return the comparison with the published targets, which is empty if none were asked for."""
        return self._judge.judgement() if self._judge else Judgement([], [], "")

    @cached_property
    def warnings(self) -> list[str]:
        """Return a warning if the references seem to be stamped at the wrong time, or features to act late."""
        shift, delays = self._shifts.best() if self._shifts else None, self._delays.best()
        if delays and (shift is None or delays.share_of_error < CLEARLY_BETTER * shift.share_of_error):
            return [self._about_delays(delays)]
        if shift is None:
            return []
        warning = self._about_shift(shift)
        # References that are stamped too late look just like a dead time.
        if delays and shift.seconds < 0:
            warning += f". If the times are right, this is a dead time: {self._setting_for(delays)}"
        return [warning]

    def _about_shift(self, shift: Shift) -> str:
        whose = f" of {self.channel}" if self.channel else ""
        direction = "later" if shift.seconds > 0 else "earlier"
        return (
            f"the references{whose} fit clearly better {abs(shift.seconds) / 3600:g} h {direction} than their times "
            f"say, with {shift.share_of_error:.0%} of the error: "
            "check reference.stamp and reference.timezone, and input.stamp and input.timezone"
        )

    def _about_delays(self, delays: Delays) -> str:
        whose = f" of {self.channel}" if self.channel else ""
        found = " and ".join(f"{name!r} {spell_duration(seconds)} earlier" for name, seconds in delays.seconds.items())
        return (
            f"y{whose} fits clearly better to {found}, with {delays.share_of_error:.0%} of the error. "
            f"{self._about_zones(delays)}If the clocks agree, this is a dead time: {self._setting_for(delays)}"
        )

    def _about_zones(self, delays: Delays) -> str:
        """Name the time zones if they may be the cause. Only references that come apart have a zone of their own."""
        source, reference = self.snapshot.settings.input, self.snapshot.settings.reference
        if reference is None:
            return ""
        is_near_hours = any(
            abs(seconds - 3600 * max(1, round(seconds / 3600))) <= _NEAR_AN_HOUR for seconds in delays.seconds.values()
        )
        if not is_near_hours and (source.timezone == "UTC") == (reference.timezone == "UTC"):
            return ""
        return (
            "First check the time zones, as a wrong one looks the same: "
            f"input.timezone is {source.timezone}, and reference.timezone is {reference.timezone}. "
        )

    def _setting_for(self, delays: Delays) -> str:
        """Spell the whole setting as YAML, with the delays that it has already."""
        setting = f"channels.{self.channel}.delay" if self.channel else "input.delay"
        wanted = self.snapshot.settings.input.delay | delays.seconds
        members = ", ".join(f"{_as_key(name)}: {spell_duration(seconds)}" for name, seconds in wanted.items())
        return f"set {setting}: {{{members}}}"


def _as_key(name: str) -> str:
    """Quote a name unless YAML surely reads it as the same text. `NO` is a gas, and also a word for false."""
    is_plain = re.fullmatch(r"(?!(yes|no|on|off|true|false|null)$)[a-z_][\w.]*", name, re.IGNORECASE)
    return name if is_plain else json.dumps(name, ensure_ascii=False)


def gather(
    settings: Settings,
    engine: Engine,
    only_hidden: bool,
    raw: Iterable[str],
    targets: Iterable[str],
    in_detail: bool,
    is_hindsight: bool = False,
) -> list[Backtest]:
    """Set up a backtest for each of the engine's channels.

    `raw` and `targets` are the values of `--raw` and `--targets`, and each may be written CHANNEL=VALUE. With
    `only_hidden`, only references that were hidden from the model are scored. `in_detail` adds each sensor's own
    score, the verdict and the agreement between units, which take time and space. `only_hidden` adds
    the first two as well.
    """
    raw_names = _by_channel(raw, settings, _channels_with_feature)
    target_names = _by_channel(targets, settings, _channels_for_targets)
    for name in target_names.values():
        if name not in TARGETS:
            raise UsageError(f"--targets takes {' or '.join(TARGETS)}, not {name!r}")

    backtests = []
    for channel, snapshot in engine.snapshots.items():
        scorer = Scorer(snapshot.settings, only_hidden, raw_names.get(channel))
        unit = settings.unit(channel)
        backtests.append(Backtest(snapshot, channel, unit, scorer, target_names.get(channel), in_detail, is_hindsight))
    return backtests


def _by_channel(
    values: Iterable[str], settings: Settings, find_channels: Callable[[str, Settings], _Channels]
) -> dict[str | None, str]:
    """Assign an option's values to channels. `find_channels` places a value that is not written CHANNEL=VALUE."""
    assigned: dict[str | None, str] = {}
    for value in values:
        channel, _, own_value = value.partition("=")
        if own_value and channel in settings.by_channel():
            assigned[channel] = own_value
        else:
            assigned |= dict.fromkeys(find_channels(value, settings), value)
    return assigned


def _channels_with_feature(feature: str, settings: Settings) -> _Channels:
    """Return the channels that have this feature, or that may have it because their settings list none."""
    channels = [
        name for name, own in settings.by_channel().items() if not own.input.features or feature in own.input.features
    ]
    if not channels:
        raise UsageError(f"--raw names {feature!r}, which is not a feature")
    return channels


def _channels_for_targets(targets: str, settings: Settings) -> _Channels:
    """Return the only channel, or else those named after the targets' pollutant, such as pm25 for epa-pm2.5."""
    channels = list(settings.by_channel())
    if len(channels) == 1:
        return channels
    pollutant = _letters_and_digits(targets.removeprefix("epa"))
    matching = [name for name in channels if _letters_and_digits(str(name)) == pollutant]
    if not matching:
        raise UsageError(f"say which channel {targets} is for, as in --targets {channels[0]}={targets}")
    return matching


def _letters_and_digits(text: str) -> str:
    return "".join(filter(str.isalnum, text.lower()))
