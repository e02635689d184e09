"""A simulated fleet with planted faults, of which `status` should name each and little else."""

import numpy as np

from stream_blr.engine.visits import REASONS
from stream_blr.events.readings import Events, Layout, Readings

START, HOUR, DAY = 1_735_689_600, 3600, 86400
DAYS, FAULTS_OF_EACH_KIND = 30, 10
SETTINGS = {"input": {"raw": "raw"}, "output": {"tolerance": 5}}
LAYOUT = Layout("object", ("raw", "rh"))

_HOURS = np.arange(24.0 * DAYS)
SCHEDULES = [
    _HOURS[::2],
    _HOURS[::6],
    _HOURS[(_HOURS % 24 >= 8) & (_HOURS % 24 < 17)],  # by day only
    _HOURS[(_HOURS % 24 >= 8) & (_HOURS % 24 < 17) & (_HOURS // 24 % 7 < 5)],  # and not at weekends
    (_HOURS[::12, None] + np.arange(4) / 60).ravel(),  # in bursts
]


def as_events(sensor, time, raw, rh, y):
    columns = {"sensor": np.array(sensor, object), "time": np.array(time, float), "y": np.array(y, float)}
    return Events.of_readings(Readings.of(len(time), layouts=[LAYOUT], x=np.column_stack([raw, rh]), **columns))


def _sensor(draw, hours, fault):
    """Any sensor loses 3% of its readings, has a spike in 0.3%, and has had no reference for up to a week."""
    hours = hours[draw.random(len(hours)) > 0.03]
    days, count = hours / 24, len(hours)
    truth = 25 + 8 * np.sin(2 * np.pi * days + draw.uniform(0, 7)) + draw.normal(0, 4, count)
    rh = draw.uniform(30, 80, count)
    raw = draw.normal(1, 0.03) * truth + draw.normal(0, 0.5) + 0.02 * (rh - 55) + draw.normal(0, 0.5, count)
    raw += 40 * (draw.random(count) < 0.003)
    y = np.where((days < DAYS - draw.uniform(0, 7)) & (draw.random(count) < 0.7), truth, np.nan)
    is_sent = np.ones(count, bool)
    match fault:
        case "stuck":
            raw[days > 20], y[days > 20] = 21.5, np.nan
        case "silent":
            is_sent = days < 22
        case "disputed":
            y[np.flatnonzero(~np.isnan(y))[-1]] += 10
        case "unverified":
            y[days > 10] = np.nan
        case "out_of_tolerance":
            raw += 10
        case "overdue":  # It wanders by 2 in a day, and was last checked 12 days ago.
            raw += np.cumsum(draw.normal(0, 2 * np.sqrt(np.diff(days, prepend=0))))
            y[days > 18] = np.nan
    return np.array([START + HOUR * hours + draw.uniform(0, 600), raw, rh, y])[:, is_sent]


def _sensor_with_monthly_checks(draw, fault):
    """It reads once a day for 18 months, drifts slowly, and is checked at three points about once a month."""
    checks = draw.uniform(0, 30) + 30.4 * np.arange(18) + draw.uniform(-3, 3, 18)
    end = 530 if fault == "silent" else 540
    checks = checks[(checks > 0) & (checks < {"unverified": 240, "overdue": 400}.get(fault, end))]
    points = (checks[:, None] + np.arange(3) / 144).ravel()
    days = np.sort(np.concatenate([points, np.arange(draw.uniform(), end)]))
    truth, rh = draw.uniform(10, 40, len(days)), draw.uniform(30, 80, len(days))
    raw = draw.normal(1, 0.03) * truth + draw.normal(0, 0.5) + 0.02 * (rh - 55) + draw.normal(0, 0.5, len(days))
    raw += np.cumsum(draw.normal(0, (0.5 if fault == "overdue" else 0.02) * np.sqrt(np.diff(days, prepend=0))))
    y = np.where(np.isin(days, points), truth, np.nan)
    match fault:
        case "stuck":
            raw[days > 500], y[days > 500] = 21.5, np.nan
        case "disputed":
            y[days == points[-1]] += 10
        case "out_of_tolerance":
            raw += 10
    return np.array([START + DAY * days, raw, rh, y])


def planted_fleet(size=1000, seed=0, monthly=False):
    """The events in the order of their time, and each faulty sensor's fault. Two others end with a wrong clock."""
    draw = np.random.default_rng(seed)
    faults = {f"s{number}": fault for number, fault in enumerate(np.repeat(REASONS, FAULTS_OF_EACH_KIND).tolist())}
    if monthly:
        parts = [_sensor_with_monthly_checks(draw, faults.get(f"s{number}")) for number in range(size)]
    else:
        parts = [_sensor(draw, SCHEDULES[number % len(SCHEDULES)], faults.get(f"s{number}")) for number in range(size)]
    order = np.argsort(np.concatenate([part[0] for part in parts]), kind="stable")
    parts[-1][0, -5:] += 365 * DAY
    parts[-2][0, -5:] -= START
    sensors = np.repeat([f"s{number}" for number in range(size)], [part.shape[1] for part in parts])
    return as_events(sensors[order].tolist(), *np.hstack(parts)[:, order]), faults


def real_faults(faults, predictions):
    """Leave out a sensor that was meant to be overdue, but whose last published intervals are within the tolerance."""

    def is_too_wide(sensor):
        found = predictions[predictions.steps.sensor == sensor].estimates
        return np.median((found.upper - found.lower)[-10:]) / 2 > SETTINGS["output"]["tolerance"]

    return {sensor: fault for sensor, fault in faults.items() if fault != "overdue" or is_too_wide(sensor)}
