"""Finds ambiguities: input that is valid, but that may be misread for want of a setting.

Files, frames and topics all pass through one `AmbiguityFinder` for each source. It only reports: its caller either
stops or warns, and no event is changed. Each message names the column, the setting that mends it, and the way to say
that nothing is wrong. What is read rightly must never be reported, so a name alone decides nothing: the values do.

    finder           shows each run of events to the modules below, for as long as they need
    ambiguity        what they report
    unused_time      a time that no setting names
    unused_sensor    a sensor or site that no setting names, or whose column is empty
    unused_zone      a zone that no setting names
    unused_columns   what those three share
    number_dates     a date or a clock that is written as a number
    markers          a value such as -9999 that `missing` does not list
    in_step          whether the other side of a row shows that such a value is real
    second_series    two series of references for one site
    column_names     the names by which those columns are known
"""
