"""A made-up pH probe that fouls by 20 times its noise between cleanings three weeks apart."""

import numpy as np
import pandas as pd

START, DAY, NOISE, FOULING = 1_772_002_800, 86400, 0.01, 0.2
MODE = {"serviced": "cleaned", "query": "what-if"}
_CYCLE_HOURS, _DAYS = 21 * 24, 210


def fouling_probe(seed, fouls="offset", sampled_every=120, last_cleaning_by=_DAYS):
    """Hourly readings for 210 days. The seed also sets where the cycle and the samples stand at the start.

    Fouling of the `offset` adds to the reading. Fouling of the `gain` flattens its slope about pH 7, as much at pH 9.
    """
    draw, hours = np.random.default_rng(seed), np.arange(24 * _DAYS)
    phase = draw.integers(1, _CYCLE_HOURS)
    is_cleaned = ((hours + phase) % _CYCLE_HOURS == 0) & (hours < 24 * last_cleaning_by)
    fouling = FOULING * (hours - np.maximum.accumulate(np.where(is_cleaned, hours, -phase))) / _CYCLE_HOURS
    truth = 9 + 0.6 * np.sin(hours / 37 + seed) + 0.3 * np.sin(hours / 211)
    raw = truth + (fouling if fouls == "offset" else -fouling * (truth - 7) / 2) + draw.normal(0, NOISE, len(hours))
    is_sampled = (hours + draw.integers(sampled_every)) % sampled_every == 0
    y = np.where(is_sampled, truth + draw.normal(0, NOISE / 2, len(hours)), np.nan)
    state = np.where(is_cleaned, "cleaned", "run")
    return pd.DataFrame({"time": START + 3600 * hours, "raw": raw, "y": y, "state": state, "truth": truth})


def rmse_in_noises(estimates, probe, since_day=150, until_day=_DAYS):
    """The error against the true value, as a multiple of the noise."""
    errors = (estimates - probe["truth"]).iloc[24 * since_day : 24 * until_day]
    return float(np.sqrt(np.mean(errors.to_numpy() ** 2))) / NOISE
