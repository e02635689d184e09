"""The interval of a period's mean, which is for the reference's mean over that period.

A reading's error has three parts. What lasts is the same for all readings, what fades loses its correlation as
exp(−Δt/τ), and the noise is the same for a time and then independent. A reference that is learned settles the
errors up to its own time: later estimates have taken them into account, and share nothing with them.

All of that is worked out from the means of a few values of each estimate, so the order of the readings does not matter.
"""

from typing import NamedTuple

import numpy as np

from stream_blr.model.adaptive.members import OFFSET_SHARE
from stream_blr.model.contract import Estimates, Floats
from stream_blr.model.factors import OVERFLOW
from stream_blr.model.tails import HEAVIEST, half_widths
from stream_blr.model.timing import period_rows, weights


class Values(NamedTuple):
    """What is averaged over a period, with an entry for each estimate or each period. They are stored in this order."""

    estimate: Floats
    lasting_std: Floats
    fading_std: Floats
    fading_seconds: Floats  # τ
    noise: Floats  # σ²
    shared_noise: Floats  # σ² times the seconds for which it is the same
    tail_weight: Floats  # 1/ν
    unsettled_seconds: Floats  # how far back the readings lie whose errors this one shares


class PeriodMeans(NamedTuple):
    """One entry per period. NaN for a period that nothing covers, and never infinite."""

    mean: Floats
    epistemic_variance: Floats
    aleatoric_variance: Floats
    std: Floats
    lower: Floats
    upper: Floats
    readings: Floats
    completeness: Floats


def values_of(estimates: Estimates, period_seconds: float) -> Floats:
    """Return a row of `Values` for each estimate. It is not finite for one that cannot be averaged."""
    with np.errstate(all="ignore"):
        # A model that knows nothing of how errors persist is taken to keep them.
        since_reference = np.maximum(estimates.reference_age - estimates.noise_seconds / 2, 0.0)
        unsettled = np.where(estimates.noise_seconds > 0, np.fmin(since_reference, period_seconds), period_seconds)
        values = Values(
            estimate=np.where(estimates.mean**2 < OVERFLOW, estimates.mean, np.nan),
            lasting_std=np.sqrt(np.maximum(estimates.epistemic_variance - estimates.fading_variance, 0.0)),
            fading_std=np.sqrt(estimates.fading_variance),
            fading_seconds=estimates.fading_seconds,
            noise=estimates.aleatoric_variance,
            shared_noise=np.minimum(estimates.aleatoric_variance * estimates.noise_seconds, OVERFLOW),
            tail_weight=estimates.tail_weight,
            unsettled_seconds=unsettled,
        )
    return np.column_stack(values)


def summarise(summaries: Floats, period_seconds: Floats, coverage: float) -> tuple[PeriodMeans, Floats]:
    """Return each period's mean and its interval, from the summaries that `weights.weigh` writes.

    Also return two rows of tail weights, which `tails.probability_above` takes.
    """
    completeness, longest_gap = summaries[:, weights.COMPLETENESS], summaries[:, weights.LONGEST_GAP]
    mean_rows = summaries[:, weights.COVERAGE_WIDTH :]
    of = Values._make(mean_rows[:, period_rows.VALUES :].T)
    with np.errstate(all="ignore"):
        is_covered = summaries[:, weights.EFFECTIVE_READINGS] > 0
        count = np.where(is_covered, summaries[:, weights.EFFECTIVE_READINGS], np.nan)
        seen_seconds = np.maximum(completeness * period_seconds, 1e-9)

        # aleatoric = σ²·(the time for which the noise is the same)/(the time seen), kept between σ²/n and σ²
        aleatoric = np.clip(of.shared_noise / seen_seconds, of.noise / count, of.noise)
        # The slopes' share of the error changes with x, and so averages out as the noise does.
        averaged = np.nan_to_num(aleatoric / of.noise, nan=1.0)
        calibration = _calibration_variance(of, count, seen_seconds) * (OFFSET_SHARE + (1 - OFFSET_SHARE) * averaged)

        # Readings that are missed here and there are a sample. One long stretch differs as a random walk would.
        missed = 1 - seen_seconds / period_seconds
        stretch = np.clip(longest_gap / period_seconds, 0.0, missed)
        unseen = mean_rows[:, period_rows.SCATTER] * (missed / count + 2 * stretch**2 / (1 - stretch))
        epistemic = calibration + np.minimum(np.nan_to_num(unseen), OVERFLOW)

        # Readings that share one error pass their tails on to the mean. Over n independent blocks the tails may be as
        # light as 1/n of that, so each quantile is the wider of the two.
        heavy = of.tail_weight.clip(0.0, HEAVIEST)
        tail_weights = np.array([heavy, heavy * np.fmin(_block_share(of, count, seen_seconds), 1.0)])
        mean, std = np.where(is_covered, of.estimate, np.nan), np.sqrt(epistemic + aleatoric)
        reach = std * half_widths(coverage, tail_weights).max(axis=0)
    readings = mean_rows[:, period_rows.READINGS]
    found = PeriodMeans(mean, epistemic, aleatoric, std, mean - reach, mean + reach, readings, completeness)
    return found, tail_weights


def _block_share(of: Values, count: Floats, seen_seconds: Floats) -> Floats:
    """Return the share of a period that one block takes up. References cut it into blocks with independent errors."""
    block_seconds = np.minimum(2 * of.unsettled_seconds, seen_seconds)  # A reading lies half a block into its own.
    share: Floats = np.maximum(block_seconds / seen_seconds, 1 / count)
    return share


def _calibration_variance(of: Values, count: Floats, seen_seconds: Floats) -> Floats:
    """Return the variance of the mean of the calibration's errors."""
    lasting_share = _block_share(of, count, seen_seconds)
    # Within a block, n readings whose neighbours have the correlation r = exp(−Δt/τ) have, over every two of them,
    # the mean correlation (1 + r)/(n·(1 − r)) − 2r·(1 − rⁿ)/(n·(1 − r))².
    n, decay = lasting_share * count, np.maximum(seen_seconds / count / of.fading_seconds, 1e-6)
    r, one_less_r = np.exp(-decay), -np.expm1(-decay)
    correlation = (1 + r) / (n * one_less_r) + 2 * r * np.expm1(-n * decay) / (n * one_less_r) ** 2
    variance: Floats = lasting_share * (of.lasting_std**2 + np.nan_to_num(correlation, nan=1.0) * of.fading_std**2)
    return variance
