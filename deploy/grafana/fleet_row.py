"""The dashboard's first row: all the sensors together."""

from typing import Any

from grafana_foundation_sdk.builders.common import ScaleDistributionConfig, StackingConfig
from grafana_foundation_sdk.models.common import LineInterpolation, ScaleDistribution, StackingMode

from deploy.grafana.panels import COUNTED_FLAGS, figure, figures, graph, in_words, label, metric, of_channel
from deploy.grafana.visit_table import visit_table
from stream_blr.engine.visits import REASONS as VISIT_REASONS


def _fleet(name: str, percentile: int) -> str:
    return of_channel(f"fleet_{name}", f'percentile="{percentile}"')


def _flagged_in_range(flag: str) -> str:
    return f"round(sum(increase({metric('flagged_predictions_total', label('flag', flag))}[$__range])))"


def fleet_panels() -> list[Any]:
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
                in_words(reason): f"sum({of_channel('flagged_sensors', label('flag', reason))})"
                for reason in VISIT_REASONS
            },
        ),
        figures(
            "Predictions flagged in this time range",
            "Of all sensors and channels. Prometheus estimates the counts from its scrapes.",
            {in_words(flag): _flagged_in_range(flag) for flag in COUNTED_FLAGS},
            "short",
        ),
        visit_table(),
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
