"""Adds the network's terms to estimates, and takes them out again."""

import numpy as np

from stream_blr.model.contract import Estimates, Floats


def with_terms(estimates: Estimates, term: Floats, variance: Floats) -> Estimates:
    """Move each estimate by its term, and add to its epistemic variance. The interval keeps its tails.

    A term passes, so it counts towards `correction`. An estimate whose term is 0 stays the same, bit for bit.
    """
    rows = np.flatnonzero(term)
    if not len(rows):
        return estimates
    old = Estimates._make(column[rows] for column in estimates)
    mean, epistemic = old.mean + term[rows], np.maximum(old.epistemic_variance + variance[rows], 0.0)
    std = np.sqrt(epistemic + old.aleatoric_variance)
    reach = (old.upper - old.mean) * _ratio(std, old.std)
    changed = {
        "mean": mean,
        "epistemic_variance": epistemic,
        "std": std,
        "lower": mean - reach,
        "upper": mean + reach,
        "fading_variance": old.fading_variance * _ratio(epistemic, old.epistemic_variance),
        "correction": old.correction + term[rows],
    }
    columns = {name: getattr(estimates, name).copy() for name in changed}
    for name, values in changed.items():
        columns[name][rows] = values
    return estimates._replace(**columns)


def _ratio(new: Floats, old: Floats) -> Floats:
    ratio: Floats = np.divide(new, old, out=np.ones(len(old)), where=old > 0)
    return ratio


def share_in_hindsight(estimates: Estimates) -> Floats:
    """Return how much of its live term each estimate of hindsight still needs: none beside a reference of its own."""
    with np.errstate(all="ignore"):
        share: Floats = np.nan_to_num(-np.expm1(-estimates.reference_age / estimates.fading_seconds), nan=1.0)
    return share
