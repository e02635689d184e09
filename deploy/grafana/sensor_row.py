"""The dashboard's second row: the sensor that the user has chosen."""

from typing import Any

from grafana_foundation_sdk.models.common import LineInterpolation

from deploy.grafana.panels import DATE, figure, figures, fixed, graph, metric, of_channel, properties

_LONGEST_OUTAGE = "1d"  # After a longer gap in the metrics, a sensor's last check is drawn once more.
# Grafana escapes no double quote, and PromQL's raw strings need no escapes.
_THE_SENSOR = "sensor=`${sensor:raw}`"
_NOT_IN_LEGEND = {"legend": True, "tooltip": False, "viz": False}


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


def _dots(color: str, size: int = 6) -> Any:
    return properties(color=fixed(color), custom_drawStyle="points", custom_showPoints="always", custom_pointSize=size)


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


def sensor_panels() -> list[Any]:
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
