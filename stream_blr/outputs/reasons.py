"""Every reason that a rejection can give, with a sentence that says what to do about it.

Users count and alert on the reasons, so a reason keeps its name. A rejection's message says what is wrong with its own
event, and the sentence here holds for all that share the reason. docs/events.md has the same table.
"""

# Why a reference that was read without fault teaches nothing. No reading is rejected for one of these.
_FOR_REFERENCES = {
    "expired_reference": "Look for a gap or for rejected readings at that time. If there is neither, check "
    "reference.sites and both time zones, or raise reference.wait if readings come late.",
    "expired_period": "Look for a gap or for rejected readings at that time. If there is neither, raise "
    "reference.wait. Readings already let go do not come back, so replay the files to learn from them.",
    "incomplete": "Lower reference.min_share to accept fewer readings, or set input.hold if the sensor reports only "
    "changes.",
    "revised": "Raise history.pairs to let the last value stand, or set reference.where if the two are different "
    "quantities.",
    "retracted": "Do nothing, unless the retraction was a mistake. To lift it, run stream-blr reset for the sensor, "
    "and import a backup from before it.",
    "unusable": "Check that the readings have the calibration's features, that the values are of the usual size, and "
    "that checkpoint.max_state_bytes leaves room.",
}

WHAT_TO_DO = {
    "empty": "Stop the sender from sending empty messages or rows, or ignore them.",
    "invalid_json": "Have the sender write JSON objects in UTF-8, or set input.format to what it does write.",
    "bad_row": "Mend the row's delimiters and quotes, so that it has one cell for each column.",
    "bad_body": "Check that input.format and the schema are those that the sender writes with.",
    "unknown_schema": "Check that schema_registry.url names the sender's registry, or give input.schema_file.",
    "bad_schema": "Have the sender register a valid schema, of the kind that input.format names.",
    "too_large": "Have the sender split its data into smaller messages and batches.",
    "too_deep": "Have the sender nest its fields less deeply.",
    "name_too_long": "Shorten the name, or check that the settings take it from the right field.",
    "transform_failed": "Try the transform on this payload with jq, and mend it or have it skip such messages.",
    "missing_field": "For a stale tag, have it sent sooner or lengthen its input.hold. Otherwise check that the "
    "settings spell the field as the events do, or leave such events out with input.where.",
    "bad_time": "Set input.time_format, input.date_order or input.timezone to match the stamps, or mend the clock.",
    "out_of_range": "Check the instrument, or widen input.ranges if such values are real.",
    "bad_value": "List the value in input.missing if it stands for no data, and otherwise check the instrument.",
    "too_many_features": "Name fewer features in input.x, or lower model.degree.",
    "unknown_feature": "Spell the feature in the model's settings as it is in input.x.",
    "features_changed": "Send the features that the sensor was calibrated on, or run stream-blr reset if the change is "
    "meant.",
    "no_past_value": "Do nothing just after a start or a gap. If it goes on, check input.delay and input.hold.",
    "state_full": "Check that input.sensor names a sensor and not an event, and then raise checkpoint.max_state_bytes.",
    "unkeyed": "Have the sender key its messages by sensor, or set input.repartition.",
    "unknown_channel": "Put the channel back in the settings, or do nothing if it was meant to go.",
    "misaligned_reference": "Check reference.period_seconds and reference.timezone, or set reference.stamp to instant "
    "for spot samples.",
    **_FOR_REFERENCES,
}

REASONS = tuple(WHAT_TO_DO)
REFERENCE_REASONS = tuple(_FOR_REFERENCES)
