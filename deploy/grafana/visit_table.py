"""The table that ranks the sensors to visit."""

from typing import Any

from deploy.grafana.panels import DATE, UID, Column, in_words, label, of_channel, ranking
from stream_blr.engine.visits import REASONS as VISIT_REASONS

_RANKED_SENSORS = 50
_BEYOND_ANY_TIME = "1e12"  # in seconds, so that a time divided by it stays below 0.5


def visit_table() -> Any:
    def each(name: str, *matchers: str) -> str:
        return f"max by (sensor) ({of_channel(name, *matchers)})"

    zero = f"0 * {each('calibration_pairs')}"  # Every listed sensor has this series.
    has = {reason: f"({each('needs_visit', label('reason', reason))} or {zero})" for reason in VISIT_REASONS}
    # Each reason outranks all that follow it. Among equals the earliest due leads, and then the longest unchecked.
    weighted = [f"{2**rank} * {has[reason]}" for rank, reason in enumerate(reversed(VISIT_REASONS))]
    by_due = f"1 - {each('reference_due_timestamp_seconds')} / {_BEYOND_ANY_TIME}"
    by_last_check = f"0.5 - ({each('last_reference_timestamp_seconds')} or {zero}) / {_BEYOND_ANY_TIME}"
    first = f"topk({_RANKED_SENSORS}, {' + '.join(weighted)} + ({by_due} or {by_last_check}))"

    def ranked(query: str) -> str:
        return f"({query} and on (sensor) {first})"

    last_check = f"({each('scored_timestamp_seconds')} or {each('last_reference_timestamp_seconds')})"
    columns = [
        Column("priority", first),
        *(Column(in_words(reason), ranked(has[reason]), is_flag=True) for reason in VISIT_REASONS),
        Column("check due", f"1000 * {ranked(each('reference_due_timestamp_seconds'))}", DATE),
        Column("since check", f"time() - {ranked(last_check)}", "s"),
        Column("since reading", f"time() - {ranked(each('last_reading_timestamp_seconds'))}", "s"),
        Column("epistemic std", ranked(each("epistemic_std"))),
        Column("RMSE", ranked(each("recent_rmse"))),
        Column("coverage", ranked(each("recent_coverage_ratio")), "percentunit"),
        Column("pairs", ranked(each("calibration_pairs")), "short"),
    ]
    kept = "&".join(f"${{{name}:queryparam}}" for name in ("datasource", "job", "namespace", "group", "channel"))
    link = f"/d/{UID}?var-sensor=${{__value.raw:percentencode}}&{kept}&${{__url_time_range}}"
    description = (
        "The reasons are those of `stream-blr status`, the gravest on the left. Among equals the earliest due comes "
        "first. A check is due when the interval's half-width passes output.tolerance, so the date needs that setting. "
        f"It lists {_RANKED_SENSORS}. Click a name to see it below."
    )
    return ranking("Which units do I visit next, and why?", description, columns, link)
