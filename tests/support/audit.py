"""Works published values out again from audit records, by the rules in docs/audit.md and with none of our code."""

import math


def features_of(prediction):
    x = prediction["x"]
    if isinstance(x, list):
        return {f"x[{place}]": value for place, value in enumerate(x)}
    return x if isinstance(x, dict) else {"x": x}


def term_value(term, features, record):
    """A term such as raw^2*rh, from the prediction's own x. Only the terms of a service come from the record."""
    if term == "intercept":
        return 1.0
    if term in ("days_since_service", "first_cycle"):
        return record["estimate"]["terms"][term]
    factors = (factor.partition("^") for factor in term.split("*"))
    return math.prod(features[name] ** int(power or 1) for name, _, power in factors)


def recomputed(prediction, record):
    """The value, and the size of the numbers that were added to get it."""
    features = features_of(prediction)
    parts = [each["value"] * term_value(term, features, record) for term, each in record["coefficients"].items()]
    parts.append((record["estimate"] or {}).get("network", 0.0))
    value, (lowest, highest) = math.fsum(parts), record["bounds"] or (None, None)
    value = value if lowest is None else max(value, lowest)
    return value if highest is None else min(value, highest), sum(map(abs, parts))


def _id_of(record):
    return record["sensor"], record.get("channel"), record["calibration"]


def records_by_id(records):
    return {_id_of(record): record for record in records}


def is_explained(prediction, by_id):
    """Whether the record that a prediction names is there, and gives its estimate."""
    if prediction["calibration"] is None:
        return prediction["mean"] is None
    if (record := by_id.get(_id_of(prediction))) is None:
        return False
    if record["coefficients"] is None or prediction["mean"] is None:
        return record["coefficients"] is prediction["mean"]
    value, size = recomputed(prediction, record)
    return abs(value - prediction["mean"]) <= 1e-8 * size + 1e-9 * prediction["std"]


def assert_explained(predictions, records):
    """Every estimate follows from the record that it names, an id names one thing, and no chain is broken."""
    by_id = records_by_id(records)
    for record in records:
        assert by_id[_id_of(record)] == record
        assert record["previous"] is None or _id_of(record | {"calibration": record["previous"]}) in by_id
    for prediction in predictions:
        assert is_explained(prediction, by_id), (prediction, by_id.get(_id_of(prediction)))
