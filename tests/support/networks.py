"""A seeded network of hourly sensors whose errors are mostly common to all sites."""

import numpy as np

HOUR, START = 3600, 1_772_002_800
ON = {"input": {"site": "place"}, "model": {"network": True}}
OFF = {"input": {"site": "place"}}
COLOCATED_HOURS = 100


def network(hours=300, stations=("a", "b", "c"), field="field", seed=0, shared=1.0, **labels):
    """Each hour's events, the stations' first. The field unit's y ends after its co-location, and `truth` goes on."""
    random, events = np.random.default_rng(seed), []
    sensors = [*stations, field]
    errors = random.normal(size=len(sensors) + 1)
    for hour in range(hours):
        errors = 0.9 * errors + np.sqrt(1 - 0.9**2) * random.normal(size=len(errors))
        for sensor, own in zip(sensors, errors, strict=False):
            x = random.uniform(5, 30)
            y = 2 + 0.8 * x + 3 * (shared * errors[-1] + (1 - shared) * own) + 0.3 * random.normal()
            event = {"sensor": sensor, "place": f"at {sensor}", "time": START + hour * HOUR, "x": x, "truth": y}
            events.append(event | labels | ({"y": y} if sensor != field or hour < COLOCATED_HOURS else {}))
    return events


def hour_of(event):
    return (event["time"] - START) // HOUR


def field_rmse(events, predictions, since=COLOCATED_HOURS + 24, field="field"):
    """The events and their predictions are in the same order."""
    both = zip(events, predictions, strict=True)
    errors = [
        each["truth"] - found["mean"] for each, found in both if each["sensor"] == field and hour_of(each) >= since
    ]
    return np.sqrt(np.mean(np.square(errors)))
