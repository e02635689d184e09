"""Writes dashboard.json. After a change, run `make dashboard`."""

from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders.dashboard import Dashboard, DatasourceVariable, QueryVariable, Row
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.common import LineInterpolation
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    VariableHide,
    VariableOption,
    VariableRefresh,
    VariableSort,
)

from deploy.grafana.panels import SOURCE, Column, figure, fixed, graph, metric, of_channel, properties, ranking

JSON_FILE = Path(__file__).with_name("dashboard.json")

_UID = "stream-blr"
_RANKED_SENSORS = 50


def _rate(name: str, *matchers: str) -> str:
    return f"rate({metric(name, *matchers)}[$__rate_interval])"


def _quantiles(histogram: str) -> dict[str, str]:
    buckets = f"sum by (le) ({_rate(f'{histogram}_bucket')})"
    return {"median": f"histogram_quantile(0.5, {buckets})", "99th percentile": f"histogram_quantile(0.99, {buckets})"}


def _fleet(name: str, percentile: int) -> str:
    return of_channel(f"fleet_{name}", f'percentile="{percentile}"')


def _chosen(name: str) -> str:
    """Without the instance, so that a line carries on when the sensor moves to another replica."""
    # Grafana escapes no double quote, and PromQL's raw strings need no escapes.
    return "max(" + of_channel(name, "sensor=`${sensor:raw}`") + ")"


def _ranked_table() -> Any:
    def each(name: str) -> str:
        return f"max by (sensor) ({of_channel(name)})"

    # The flags outrank each other, and the uncertainty ratio orders the sensors that have the same.
    doubt = f"(1 - 1 / (1 + {each('uncertainty_ratio')}) or 0 * {each('stuck')} + 0.99)"
    first = f"topk({_RANKED_SENSORS}, 4 * {each('stuck')} + 2 * {each('disputed')} + {each('unverified')} + {doubt})"

    def ranked(name: str) -> str:
        return f"({each(name)} and on (sensor) {first})"

    columns = [
        Column("priority", first),
        *(Column(flag, ranked(flag), is_flag=True) for flag in ("stuck", "disputed", "unverified")),
        Column("epistemic std", ranked("epistemic_std")),
        Column("uncertainty ratio", ranked("uncertainty_ratio")),
        Column("RMSE", ranked("recent_rmse")),
        Column("coverage", ranked("recent_coverage_ratio"), "percentunit"),
        Column("reference age", f"time() - {ranked('last_reference_timestamp_seconds')}", "s"),
        Column("reading age", f"time() - {ranked('last_reading_timestamp_seconds')}", "s"),
        Column("pairs", ranked("calibration_pairs"), "short"),
    ]
    kept = "&".join(f"${{{name}:queryparam}}" for name in ("datasource", "job", "namespace", "group", "channel"))
    link = f"/d/{_UID}?var-sensor=${{__value.raw:percentencode}}&{kept}&${{__url_time_range}}"
    description = (
        "Stuck sensors come first, then disputed ones, then unverified ones, and among equals the more uncertain. "
        f"It lists {_RANKED_SENSORS}. Click a name to see it below."
    )
    return ranking("Which units do I visit next, and why?", description, columns, link)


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
        _ranked_table(),
        graph(
            "Flagged sensors",
            whole,
            {"{{flag}}": f"sum by (flag) ({of_channel('flagged_sensors')})"},
            "short",
            width=12,
        ).min(0),
        graph(
            "Epistemic std across the fleet $unit",
            "Each replica finds the percentiles of its own sensors, and the highest is shown.",
            {name: f"max({_fleet('epistemic_std', percentile)})" for name, percentile in spread.items()},
            width=12,
        ).min(0),
    ]


def _sensor_panels() -> list[Any]:
    reference = _chosen("scored_reference")
    # Each reference is drawn once, where it first shows.
    is_new = f"{reference} unless {reference} == {reference[:-1]} offset $__interval)"
    edge = {"color": fixed("blue"), "custom_lineWidth": 0}
    dots = {"custom_drawStyle": "points", "custom_showPoints": "always", "custom_pointSize": 4}
    return [
        graph(
            "References against their predictions $unit",
            "Each dot is a reference, in the interval that was predicted for it before it was learned. "
            "A late reference is drawn when it arrives, against the prediction for its period.",
            {
                "prediction": _chosen("scored_prediction"),
                "upper": _chosen("scored_upper"),
                "lower": _chosen("scored_lower"),
                "reference": is_new,
            },
            width=12,
            height=10,
        )
        .line_interpolation(LineInterpolation.STEP_AFTER)
        .override_by_name("prediction", properties(color=fixed("blue")))
        .override_by_name("upper", properties(**edge, custom_fillBelowTo="lower", custom_fillOpacity=25))
        .override_by_name("lower", properties(**edge))
        .override_by_name("reference", properties(color=fixed("orange"), **dots)),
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
            "Standard deviations. References shrink the epistemic part; the aleatoric part is the sensor's noise.",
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
        graph("Error $unit", "Against recent references.", {"RMSE": _chosen("recent_rmse")}, width=6).min(0),
        graph(
            "Outliers and shifts",
            "Counted since the calibration began.",
            {"outliers": _chosen("calibration_outliers"), "shifts": _chosen("calibration_shifts")},
            "short",
            width=6,
        ).min(0),
    ]


def _pipeline_panels() -> list[Any]:
    learned, others = 'outcome="learned"', 'outcome!="learned"'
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
            "Committed, by reason. The rejected topic has each event.",
            {
                "all": f"sum({_rate('rejections_total')})",
                "{{reason}}": f"sum by (reason) ({_rate('rejections_total')}) > 0",
            },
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
