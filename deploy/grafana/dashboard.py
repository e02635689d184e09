"""Writes dashboard.json. After a change, run `make dashboard`."""

from pathlib import Path
from typing import Any

from grafana_foundation_sdk.builders.dashboard import Dashboard, DatasourceVariable, QueryVariable, Row
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import DashboardCursorSync, VariableOption, VariableRefresh, VariableSort

from deploy.grafana.panels import SOURCE, Column, figure, fixed, graph, metric, properties, ranking

JSON_FILE = Path(__file__).with_name("dashboard.json")

_UID = "stream-blr"
_RANKED_SENSORS = 50


def _rate(name: str, *matchers: str) -> str:
    return f"rate({metric(name, *matchers)}[$__rate_interval])"


def _quantiles(histogram: str) -> dict[str, str]:
    buckets = f"sum by (le) ({_rate(f'{histogram}_bucket')})"
    return {"median": f"histogram_quantile(0.5, {buckets})", "99th percentile": f"histogram_quantile(0.99, {buckets})"}


def _fleet(name: str, percentile: int) -> str:
    return metric(f"fleet_{name}", f'percentile="{percentile}"')


def _chosen(name: str) -> str:
    """Without the instance, so that a line carries on when the sensor moves to another replica."""
    return "max(" + metric(name, 'sensor="$sensor"') + ")"


def _ranked_table() -> Any:
    most_uncertain = f"topk({_RANKED_SENSORS}, max by (sensor) ({metric('epistemic_std')}))"

    def ranked(name: str) -> str:
        return f"(max by (sensor) ({metric(name)}) and on (sensor) {most_uncertain})"

    columns = [
        Column("epistemic std", most_uncertain),
        Column("uncertainty ratio", ranked("uncertainty_ratio")),
        Column("RMSE", ranked("recent_rmse")),
        Column("coverage", ranked("recent_coverage_ratio"), "percentunit"),
        Column("reference age", f"time() - {ranked('last_reference_timestamp_seconds')}", "s"),
        Column("reading age", f"time() - {ranked('last_reading_timestamp_seconds')}", "s"),
        Column("pairs", ranked("calibration_pairs"), "short"),
    ]
    kept = "${datasource:queryparam}&${job:queryparam}&${__url_time_range}"
    link = f"/d/{_UID}?var-sensor=${{__value.raw:percentencode}}&{kept}"
    description = f"The {_RANKED_SENSORS} most uncertain sensors. Click a name to see it below."
    return ranking("Which sensors need a reference next?", description, columns, link)


def _fleet_panels() -> list[Any]:
    whole = "Over every sensor, with series of its own or not."
    spread = {"highest": 100, "90th percentile": 90, "median": 50}
    return [
        figure("Highest epistemic std", f"In the units of y. {whole}", f"max({_fleet('epistemic_std', 100)})", "none"),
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
        figure("Sensors", "Those with a calibration.", f"sum({metric('sensors')})"),
        _ranked_table(),
        graph(
            "Epistemic std across the fleet",
            "Each replica finds the percentiles of its own sensors, and the highest is shown.",
            {name: f"max({_fleet('epistemic_std', percentile)})" for name, percentile in spread.items()},
            height=10,
        ).min(0),
    ]


def _sensor_panels() -> list[Any]:
    is_fresh = f"{_chosen('last_reference_timestamp_seconds')} > time() - $__interval_ms / 1000 - 60"
    edge = {"color": fixed("blue"), "custom_lineWidth": 0}
    dots = {"custom_drawStyle": "points", "custom_showPoints": "always", "custom_pointSize": 4}
    return [
        graph(
            "Prediction, interval and reference",
            "As of each scrape. A reference is drawn only while it is fresh, and may belong to an earlier reading.",
            {
                "prediction": _chosen("prediction"),
                "upper": _chosen("prediction_upper"),
                "lower": _chosen("prediction_lower"),
                "reference": f"{_chosen('reference_value')} and {is_fresh}",
            },
            width=14,
            height=10,
        )
        .override_by_name("prediction", properties(color=fixed("blue")))
        .override_by_name("upper", properties(**edge, custom_fillBelowTo="lower", custom_fillOpacity=25))
        .override_by_name("lower", properties(**edge))
        .override_by_name("reference", properties(color=fixed("orange"), **dots)),
        graph(
            "Epistemic against aleatoric",
            "Standard deviations. References shrink the epistemic part; the aleatoric part is the sensor's noise.",
            {"epistemic": _chosen("epistemic_std"), "aleatoric": _chosen("aleatoric_std")},
            width=10,
            height=10,
        ).min(0),
        graph(
            "Coverage",
            "The share of recent references inside their interval.",
            {"actual": _chosen("recent_coverage_ratio"), "stated": f"max({metric('stated_coverage_ratio')})"},
            "percentunit",
        ).max(1),
        graph("Error", "Against recent references.", {"RMSE": _chosen("recent_rmse")}).min(0),
        graph(
            "Outliers and shifts",
            "Counted since the calibration began.",
            {"outliers": _chosen("calibration_outliers"), "shifts": _chosen("calibration_shifts")},
            "short",
        ).min(0),
    ]


def _pipeline_panels() -> list[Any]:
    incidents = ("checkpoint_failures", "interruptions", "restores", "rebalances")
    graphs = [
        graph(
            "Events", "Committed, by outcome.", {"{{outcome}}": f"sum by (outcome) ({_rate('events_total')})"}, "ops"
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
    instance = _label_variable("instance", 'stream_blr_ready{job=~"$job"}').multi(True).include_all(True)
    board = (
        Dashboard("stream-blr")
        .uid(_UID)
        .description("Sensor calibration: uncertainty first, then the pipeline.")
        .tags(["stream-blr"])
        .time("now-15m", "now")
        .refresh("5s")
        .tooltip(DashboardCursorSync.CROSSHAIR)
        .with_variable(DatasourceVariable("datasource").label("Data source").type("prometheus"))
        # One job at a time, since two may calibrate different quantities under the same sensor names.
        .with_variable(_label_variable("job", "stream_blr_ready"))
        .with_variable(instance.all_value(".+").current(VariableOption(text="All", value="$__all")))
        .with_variable(_label_variable("sensor", metric("calibration_pairs")))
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
