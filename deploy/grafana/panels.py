"""The dashboard's building blocks."""

from string import ascii_uppercase
from typing import Any, NamedTuple

from grafana_foundation_sdk.builders import common, dashboard, prometheus, stat, table, timeseries
from grafana_foundation_sdk.models import common as look
from grafana_foundation_sdk.models.dashboard import DataTransformerConfig, DynamicConfigValue, Threshold
from grafana_foundation_sdk.models.prometheus import PromQueryFormat

UID = "stream-blr"
COUNTED_FLAGS = ("duplicate", "implausible", "out_of_tolerance", "network", "maintenance", "query")
SOURCE = look.DataSourceRef(type_val="prometheus", uid="${datasource}")
DATE = "time:YYYY-MM-DD"  # a unit, for milliseconds since 1970
_FLAG = {
    "mappings": [{"type": "value", "options": {"0": {"text": "·"}, "1": {"text": "yes", "color": "orange"}}}],
    "color": {"mode": "fixed", "fixedColor": "text"},
    "custom_cellOptions": {"type": "color-text"},
}


class Column(NamedTuple):
    title: str
    query: str
    unit: str = "none"
    is_flag: bool = False


def metric(name: str, *matchers: str) -> str:
    return f"stream_blr_{name}{{" + ", ".join(['job=~"$job"', 'instance=~"$instance"', *matchers]) + "}"


def of_channel(name: str, *matchers: str) -> str:
    """Without channels the variable is empty, which matches series that lack the label."""
    return metric(name, 'channel="$channel"', *matchers)


def label(name: str, value: str) -> str:
    return f'{name}="{value}"'


def in_words(name: str) -> str:
    return name.replace("_", " ")


def properties(**values: object) -> list[DynamicConfigValue]:
    """`custom_lineWidth` gives custom.lineWidth."""
    return [DynamicConfigValue(name.replace("_", "."), value) for name, value in values.items()]


def fixed(color: str) -> dict[str, str]:
    return {"mode": "fixed", "fixedColor": color}


def _query(place: int, expression: str) -> prometheus.Dataquery:
    return prometheus.Dataquery().datasource(SOURCE).ref_id(ascii_uppercase[place]).expr(expression)


def _described(panel: Any, title: str, description: str, unit: str, width: int, height: int) -> Any:
    return panel.title(title).description(description).unit(unit).datasource(SOURCE).span(width).height(height)


def figure(
    title: str, description: str, query: str, unit: str = "short", warn_above: float | None = None, empty: str = "none"
) -> stat.Panel:
    """One number as it is now. `empty` stands in its place while there is none."""
    steps = [Threshold(color="text"), *([] if warn_above is None else [Threshold(value=warn_above, color="orange")])]
    return (
        _described(stat.Panel(), title, description, unit, 4, 3)
        .with_target(_query(0, query).instant())
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().steps(steps))
        .no_value(empty)
    )


def figures(title: str, description: str, queries: dict[str, str], unit: str = "none") -> stat.Panel:
    """Several numbers side by side, each under its name."""
    return (
        _described(stat.Panel(), title, description, unit, 12, 3)
        .targets([_query(place, queries[name]).legend_format(name).instant() for place, name in enumerate(queries)])
        .reduce_options(common.ReduceDataOptions().calcs(["lastNotNull"]))
        .thresholds(dashboard.ThresholdsConfig().steps([Threshold(color="text")]))
        .text_mode(look.BigValueTextMode.VALUE_AND_NAME)
        .orientation(look.VizOrientation.VERTICAL)
        .wide_layout(False)
        .justify_mode(look.BigValueJustifyMode.CENTER)
        .text(common.VizTextDisplayOptions().title_size(12).value_size(30))
        .no_value("none")
    )


def graph(
    title: str, description: str, queries: dict[str, str], unit: str = "none", width: int = 8, height: int = 8
) -> timeseries.Panel:
    """`queries` are by legend."""
    legend = common.VizLegendOptions().show_legend(True).display_mode(look.LegendDisplayMode.LIST)
    return (
        _described(timeseries.Panel(), title, description, unit, width, height)
        .targets([_query(place, queries[name]).legend_format(name).range() for place, name in enumerate(queries)])
        .legend(legend.placement(look.LegendPlacement.BOTTOM))
        .tooltip(common.VizTooltipOptions().mode(look.TooltipDisplayMode.MULTI))
        .show_points(look.VisibilityMode.NEVER)
    )


def ranking(title: str, description: str, columns: list[Column], link: str) -> table.Panel:
    """A row for each sensor, in falling order of the first column, which is not shown."""
    queries = [_query(at, column.query).instant().format(PromQueryFormat.TABLE) for at, column in enumerate(columns)]
    titles = {f"Value #{letter}": column.title for letter, column in zip(ascii_uppercase, columns, strict=False)}
    order = {"sort": [{"field": "Value #A", "desc": True}]}
    tidying = {"excludeByName": {"Time": True, "Value #A": True}, "renameByName": titles}
    panel = (
        _described(table.Panel(), title, description, "none", 24, 10)
        .targets(queries)
        .with_transformation(DataTransformerConfig(id_val="merge", options={}))
        .with_transformation(DataTransformerConfig(id_val="sortBy", options=order))
        .with_transformation(DataTransformerConfig(id_val="organize", options=tidying))
        .min_width(90)
        .override_by_name("sensor", properties(links=[{"title": "Show this sensor", "url": link}]))
    )
    for column in columns[1:]:
        own = _FLAG if column.is_flag else {"unit": column.unit}
        width = max(7 * len(column.title) + 32, 104 if column.unit in ("s", DATE) else 0)
        panel.override_by_name(column.title, properties(**own, custom_width=width))
    return panel
