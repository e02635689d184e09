"""Puts the variables and rows together, and writes dashboard.json. After a change, run `make dashboard`."""

from pathlib import Path

from grafana_foundation_sdk.builders.dashboard import Dashboard, DatasourceVariable, QueryVariable, Row
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.models.dashboard import (
    DashboardCursorSync,
    VariableHide,
    VariableOption,
    VariableRefresh,
    VariableSort,
)

from deploy.grafana.fleet_row import fleet_panels
from deploy.grafana.panels import SOURCE, UID, metric, of_channel
from deploy.grafana.pipeline_row import pipeline_panels
from deploy.grafana.sensor_row import sensor_panels

JSON_FILE = Path(__file__).with_name("dashboard.json")


def _label_variable(name: str, selector: str) -> QueryVariable:
    variable = QueryVariable(name).label(name.title()).datasource(SOURCE).query(f"label_values({selector}, {name})")
    return variable.refresh(VariableRefresh.ON_TIME_RANGE_CHANGED).sort(VariableSort.NATURAL_ASC)


def generate() -> str:
    # Several deployments may share a job. "All" has no value of its own, so it lists only this one's replicas.
    build = 'stream_blr_build_info{job=~"$job", namespace="$namespace"'
    instance = _label_variable("instance", build + ', group="$group"}').multi(True).include_all(True)
    board = (
        Dashboard("stream-blr")
        .uid(UID)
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
    rows = {"Fleet": fleet_panels(), "Sensor $sensor": sensor_panels(), "Pipeline": pipeline_panels()}
    number = 0
    for title, panels in rows.items():
        board.with_row(Row(title).id(number := number + 1))
        for panel in panels:
            board.with_panel(panel.id(number := number + 1))
    return JSONEncoder(sort_keys=True, indent=1).encode(board.build()) + "\n"


if __name__ == "__main__":
    JSON_FILE.write_text(generate())
