"""The dashboard's last row: the daemon's own work."""

from typing import Any

from deploy.grafana.panels import COUNTED_FLAGS, graph, metric


def _rate(name: str, *matchers: str) -> str:
    return f"rate({metric(name, *matchers)}[$__rate_interval])"


def _quantiles(histogram: str) -> dict[str, str]:
    buckets = f"sum by (le) ({_rate(f'{histogram}_bucket')})"
    return {"median": f"histogram_quantile(0.5, {buckets})", "99th percentile": f"histogram_quantile(0.99, {buckets})"}


def pipeline_panels() -> list[Any]:
    learned, others = 'outcome="learned"', 'outcome!="learned"'
    counted_flags = f'flag=~"{"|".join(COUNTED_FLAGS)}"'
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
