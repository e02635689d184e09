"""Writes dashboard.json. After a change, run `make dashboard`."""

from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders.common import ScaleDistributionConfig, StackingConfig
from grafana_foundation_sdk.builders.dashboard import Dashboard, DatasourceVariable, QueryVariable, Row
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import LineInterpolation, ScaleDistribution, StackingMode
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    VariableHide,
    VariableOption,
    VariableRefresh,
    VariableSort,
)

from deploy.grafana.panels import (
    DATE,
    SOURCE,
    Column,
    figure,
    figures,
    fixed,
    graph,
    metric,
    of_channel,
    properties,
    ranking,
)
from stream_blr.engine.visits import REASONS as VISIT_REASONS

JSON_FILE = Path(__file__).with_name("dashboard.json")

_UID = "stream-blr"
_RANKED_SENSORS = 50
_BEYOND_ANY_TIME = "1e12"  # in seconds, so that a time divided by it stays below 0.5
_COUNTED_FLAGS = ("duplicate", "implausible", "out_of_tolerance", "network", "maintenance", "query")
_LONGEST_OUTAGE = "1d"  # After a longer gap in the metrics, a sensor's last check is drawn once more.
# Grafana escapes no double quote, and PromQL's raw strings need no escapes.
_THE_SENSOR = "sensor=`${sensor:raw}`"
_NOT_IN_LEGEND = {"legend": True, "tooltip": False, "viz": False}


def _rate(name: str, *matchers: str) -> str:
    return f"rate({metric(name, *matchers)}[$__rate_interval])"


def _quantiles(histogram: str) -> dict[str, str]:
    buckets = f"sum by (le) ({_rate(f'{histogram}_bucket')})"
    return {"median": f"histogram_quantile(0.5, {buckets})", "99th percentile": f"histogram_quantile(0.99, {buckets})"}


def _fleet(name: str, percentile: int) -> str:
    return of_channel(f"fleet_{name}", f'percentile="{percentile}"')


def _label(name: str, value: str) -> str:
    return f'{name}="{value}"'


def _chosen(name: str) -> str:
    """Without the instance, so that a line carries on when the sensor moves to another replica."""
    return f"max({of_channel(name, _THE_SENSOR)})"


def _at_checks(query: str) -> str:
    """Keep a value only at the step where a new check first shows.

    A check is known by its time, since a standard gives the same value every month.
    """
    times = of_channel("scored_timestamp_seconds", _THE_SENSOR)
    before = f"max(last_over_time({times}[{_LONGEST_OUTAGE}] offset $__interval))"
    return f"({query}) unless (max({times}) == {before})"


def _in_words(name: str) -> str:
    return name.replace("_", " ")


def _ranked_table() -> Any:
    def each(name: str, *matchers: str) -> str:
        return f"max by (sensor) ({of_channel(name, *matchers)})"

    zero = f"0 * {each('calibration_pairs')}"  # Every listed sensor has this series.
    has = {reason: f"({each('needs_visit', _label('reason', reason))} or {zero})" for reason in VISIT_REASONS}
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
        *(Column(_in_words(reason), ranked(has[reason]), is_flag=True) for reason in VISIT_REASONS),
        Column("check due", f"1000 * {ranked(each('reference_due_timestamp_seconds'))}", DATE),
        Column("since check", f"time() - {ranked(last_check)}", "s"),
        Column("since reading", f"time() - {ranked(each('last_reading_timestamp_seconds'))}", "s"),
        Column("epistemic std", ranked(each("epistemic_std"))),
        Column("RMSE", ranked(each("recent_rmse"))),
        Column("coverage", ranked(each("recent_coverage_ratio")), "percentunit"),
        Column("pairs", ranked(each("calibration_pairs")), "short"),
    ]
    kept = "&".join(f"${{{name}:queryparam}}" for name in ("datasource", "job", "namespace", "group", "channel"))
    link = f"/d/{_UID}?var-sensor=${{__value.raw:percentencode}}&{kept}&${{__url_time_range}}"
    description = (
        "The reasons are those of `stream-blr status`, the gravest on the left. Among equals the earliest due comes "
        "first. A check is due when the interval's half-width passes output.tolerance, so the date needs that setting. "
        f"It lists {_RANKED_SENSORS}. Click a name to see it below."
    )
    return ranking("Which units do I visit next, and why?", description, columns, link)


def _flagged_in_range(flag: str) -> str:
    return f"round(sum(increase({metric('flagged_predictions_total', _label('flag', flag))}[$__range])))"


def _fleet_panels() -> list[Any]:
    whole = "Over every sensor, with series of its own or not."
    spread = {"highest": 100, "90th percentile": 90, "median": 50}
    return [
        figure("Highest epistemic std", f"In the unit of y. {whole}", f"max({_fleet('epistemic_std', 100)})", "none"),
        figure(
            "Highest uncertainty ratio",
            f"Epistemic std as a multiple of the sensor's usual error. {whole}",
            f"max({_fleet('uncertainty_ratio', 100)})",
            "none",
            warn_above=3,
        ),
        figure("Lowest coverage", whole, f"min({_fleet('recent_coverage_ratio', 0)})", "percentunit"),
        figure("Oldest reference", whole, f"time() - min({_fleet('last_reference_timestamp_seconds', 0)})", "s"),
        figure("Longest silence", whole, f"time() - min({_fleet('last_reading_timestamp_seconds', 0)})", "s"),
        figure("Calibrated sensors", "Those with a calibration of their own.", f"sum({metric('sensors')})"),
        figures(
            "Sensors to visit",
            f"A sensor may have several reasons. {whole}",
            {
                _in_words(reason): f"sum({of_channel('flagged_sensors', _label('flag', reason))})"
                for reason in VISIT_REASONS
            },
        ),
        figures(
            "Predictions flagged in this time range",
            "Of all sensors and channels. Prometheus estimates the counts from its scrapes.",
            {_in_words(flag): _flagged_in_range(flag) for flag in _COUNTED_FLAGS},
            "short",
        ),
        _ranked_table(),
        graph(
            "Flagged sensors",
            f"Stacked, so a sensor with two reasons counts twice. {whole}",
            {"{{flag}}": f"sum by (flag) ({of_channel('flagged_sensors')})"},
            "short",
            width=12,
        )
        .stacking(StackingConfig().mode(StackingMode.NORMAL))  # Equal counts would hide each other.
        .line_interpolation(LineInterpolation.STEP_AFTER)
        .fill_opacity(60)
        .line_width(0)
        .decimals(0)
        .min(0),
        graph(
            "Epistemic std across the fleet $unit",
            "Each replica finds the percentiles of its own sensors, and the highest is shown. "
            "The scale is logarithmic, since one wild reading can be a thousand times as uncertain as the rest.",
            {name: f"max({_fleet('epistemic_std', percentile)})" for name, percentile in spread.items()},
            width=12,
        ).scale_distribution(ScaleDistributionConfig().type(ScaleDistribution.LOG).log(10)),
    ]


def _check_panels() -> list[Any]:
    """The chosen sensor's checks. The figures show the last one whatever the time range, however long ago it was."""
    reference, predicted, lower, upper = (
        _chosen(f"scored_{name}") for name in ("reference", "prediction", "lower", "upper")
    )
    since = f"time() - ({_chosen('scored_timestamp_seconds')} or {_chosen('last_reference_timestamp_seconds')})"
    error = f"{reference} - {predicted}"
    is_outside = f"({reference} < {lower} or {reference} > {upper})"
    bar = {"color": fixed("blue"), "custom_drawStyle": "bars", "custom_fillOpacity": 50, "custom_barMaxWidth": 8}
    return [
        figure("Since the last check", "A check is any reference that met a reading.", since, "s", empty="never"),
        figure(
            "Next check due",
            "When the interval's half-width passes output.tolerance. It needs that setting.",
            f"1000 * {_chosen('reference_due_timestamp_seconds')}",
            DATE,
            empty="no date",
        ),
        figures(
            "The last check $unit",
            "The reference, and what was predicted for it before it was learned.",
            {"reference": reference, "predicted": predicted, "interval from": lower, "interval to": upper},
        ).span(16),
        graph(
            "Each check against its interval $unit",
            "Each dot is a reference minus its prediction, and the bar is the interval that was predicted. Of several "
            "checks within one step of the graph, the last is drawn. For monthly checks, choose a range of months.",
            {
                "interval": _at_checks(f"{upper} - {predicted}"),
                "interval below": _at_checks(f"{lower} - {predicted}"),
                "inside": _at_checks(f"{error} unless {is_outside}"),
                "outside": _at_checks(f"{error} and {is_outside}"),
            },
            width=12,
            height=9,
        )
        .no_value("No check in this time range")
        .axis_centered_zero(True)
        .axis_label("reference − prediction")
        .override_by_name("interval", properties(**bar))
        .override_by_name("interval below", properties(**bar, custom_hideFrom=_NOT_IN_LEGEND))
        .override_by_name("inside", _dots("green"))
        .override_by_name("outside", _dots("red")),
        graph(
            "Days since the last check",
            "It falls to zero at each check, or to the delay with which a late reference comes.",
            {"days": f"({since}) / 86400"},
            width=12,
            height=9,
        )
        .no_value("Never checked")
        .axis_soft_max(1)
        .min(0),
    ]


def _dots(color: str, size: int = 6) -> Any:
    return properties(color=fixed(color), custom_drawStyle="points", custom_showPoints="always", custom_pointSize=size)


def _sensor_panels() -> list[Any]:
    edge = {"color": fixed("blue"), "custom_lineWidth": 0}
    return [
        *_check_panels(),
        graph(
            "References against their predictions $unit",
            "Each dot is a reference, in the interval that was predicted for it before it was learned. "
            "A late reference is drawn when it arrives, against the prediction for its period.",
            {
                "prediction": _chosen("scored_prediction"),
                "upper": _chosen("scored_upper"),
                "lower": _chosen("scored_lower"),
                "reference": _at_checks(_chosen("scored_reference")),
            },
            width=12,
            height=10,
        )
        .line_interpolation(LineInterpolation.STEP_AFTER)
        .override_by_name("prediction", properties(color=fixed("blue")))
        .override_by_name("upper", properties(**edge, custom_fillBelowTo="lower", custom_fillOpacity=25))
        .override_by_name("lower", properties(**edge))
        .override_by_name("reference", _dots("orange", 5)),
        graph(
            "Latest prediction and interval $unit",
            "Of the last reading before each scrape, with a reference or without.",
            {
                "prediction": _chosen("prediction"),
                "upper": _chosen("prediction_upper"),
                "lower": _chosen("prediction_lower"),
            },
            width=12,
            height=10,
        )
        .override_by_name("prediction", properties(color=fixed("blue")))
        .override_by_name("upper", properties(**edge, custom_fillBelowTo="lower", custom_fillOpacity=25))
        .override_by_name("lower", properties(**edge)),
        graph(
            "Epistemic against aleatoric $unit",
            "Standard deviations. References shrink the epistemic part. The aleatoric part is the sensor's "
            "short-term noise, not its field error.",
            {"epistemic": _chosen("epistemic_std"), "aleatoric": _chosen("aleatoric_std")},
            width=6,
        ).min(0),
        graph(
            "Coverage",
            "The share of recent references inside their interval.",
            {"actual": _chosen("recent_coverage_ratio"), "stated": f"max({metric('stated_coverage_ratio')})"},
            "percentunit",
            width=6,
        ).max(1),
        graph(
            "Error at recent checks $unit",
            "Each check is scored before it is learned. With frequent checks this is smaller than the field error, "
            "which a backtest gives.",
            {"RMSE": _chosen("recent_rmse")},
            width=6,
        ).min(0),
        graph(
            "Outliers and shifts",
            "Counted since the calibration began.",
            {"outliers": _chosen("calibration_outliers"), "shifts": _chosen("calibration_shifts")},
            "short",
            width=6,
        )
        .min(0)
        .axis_soft_max(5)
        .decimals(0),
    ]


def _pipeline_panels() -> list[Any]:
    learned, others = 'outcome="learned"', 'outcome!="learned"'
    counted_flags = f'flag=~"{"|".join(_COUNTED_FLAGS)}"'
    incidents = ("checkpoint_failures", "interruptions", "restores", "rebalances")
    graphs = [
        graph(
            "Events",
            "Committed, by outcome. What is learned counts the pairs in events and those of a late reference.",
            {
                "learned": f"sum({_rate('events_total', learned)}) + sum({_rate('reference_periods_total', learned)})",
                "{{outcome}}": f"sum by (outcome) ({_rate('events_total', others)})",
            },
            "ops",
        ),
        graph(
            "Rejections",
            "Committed, by reason. The rejected topic has each event, and says what to do.",
            {
                "all": f"sum({_rate('rejections_total')})",
                "{{reason}}": f"sum by (reason) ({_rate('rejections_total')}) > 0",
            },
            "ops",
        ),
        graph(
            "Flagged predictions",
            "Committed, by flag, for all sensors and channels.",
            {"{{flag}}": f"sum by (flag) ({_rate('flagged_predictions_total', counted_flags)})"},
            "ops",
        ),
        graph(
            "Lag",
            "Records not yet checkpointed.",
            {"{{topic}}": f"sum by (topic) ({metric('consumer_lag_records')})"},
            "short",
        ),
        graph("Latency", "From a record's Kafka timestamp to its commit.", _quantiles("event_latency_seconds"), "s"),
        graph("Checkpoint time", "One Kafka transaction each.", _quantiles("checkpoint_duration_seconds"), "s"),
        graph("Checkpoint size", "Outputs and changed state.", _quantiles("checkpoint_size_bytes"), "bytes"),
        graph(
            "Replicas",
            "A replica is ready while it is in the group with every partition restored.",
            {"running": f"count({metric('ready')})", "ready": f"sum({metric('ready')})"},
            "short",
        ),
        graph(
            "Failures, restores and rebalances",
            "All are zero in a steady deployment.",
            {
                name.replace("_", " "): f"sum(increase({metric(f'{name}_total')}[$__rate_interval]))"
                for name in incidents
            },
            "short",
        ),
        graph(
            "Memory",
            "Of the largest replica.",
            {"process": f"max({metric('process_resident_memory_bytes')})", "state": f"max({metric('state_bytes')})"},
            "bytes",
        ),
    ]
    return [each.min(0) for each in graphs]


def _label_variable(name: str, selector: str) -> QueryVariable:
    variable = QueryVariable(name).label(name.title()).datasource(SOURCE).query(f"label_values({selector}, {name})")
    return variable.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED).sort(VariableSort.NATURAL_ASC)


def generate() -> str:
    # Several deployments may share a job. "All" has no value of its own, so it lists only this one's replicas.
    build = 'stream_blr_build_info{job=~"$job", namespace="$namespace"'
    instance = _label_variable("instance", build + ', group="$group"}').multi(True).include_all(True)
    board = (
        Dashboard("stream-blr")
        .uid(_UID)
        .description("Sensor calibration: uncertainty first, then the pipeline.")
        .tags(["stream-blr"])
        .time("now-15m", "now")
        .refresh("5s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(DatasourceVariable("datasource").label("Data source").type("prometheus"))
        .with_variable(_label_variable("job", "stream_blr_ready"))
        .with_variable(_label_variable("namespace", 'stream_blr_ready{job=~"$job"}'))
        .with_variable(_label_variable("group", build + "}"))
        .with_variable(instance.current(VariableOption(text="All", value="$__all")))
        .with_variable(_label_variable("channel", metric("channel_info")))
        .with_variable(_label_variable("unit", of_channel("channel_info")).hide(VariableHide.HIDE_VARIABLE))
        .with_variable(_label_variable("sensor", of_channel("calibration_pairs")))
    )
    rows = {"Fleet": _fleet_panels(), "Sensor $sensor": _sensor_panels(), "Pipeline": _pipeline_panels()}
    number = 0
    for title, panels in rows.items():
        board.with_row(Row(title).id(number := number + 1))
        for panel in panels:
            board.with_panel(panel.id(number := number + 1))
    return JSONEncoder(sort_keys=True, indent=1).encode(board.build()) + "\n"


if __name__ == "__main__":
    JSON_FILE.write_text(generate())
