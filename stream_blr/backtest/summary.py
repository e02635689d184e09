"""What `replay` says at its end."""

from collections.abc import Iterator

from stream_blr.backtest.replay import ReplayJob
from stream_blr.backtest.scores import SCORED_AFTER_PAIRS, Scorer
from stream_blr.events.rejections import brief


def describe_counts(job: ReplayJob) -> Iterator[str]:
    events, periods = job.tally.events, job.tally.periods
    predictions, pairs = events["learned"] + events["predicted"], events["learned"] + periods["learned"]
    yield (
        f"{predictions:,} predictions, {pairs:,} pairs learned, {events['rejected']:,} rejected, "
        f"{events['filtered']:,} filtered; {len(job.engine.fleet.sensors):,} sensor(s) calibrated"
    )
    if job.bookmark.skipped:
        yield f"skipped {job.bookmark.skipped:,} rows that the state has already seen"
    for title, counts in (("rejected", job.tally.rejections), ("reference periods", periods)):
        if +counts:
            yield f"{title}: " + ", ".join(f"{count:,} {name}" for name, count in (+counts).most_common())
    if job.engine.join and predictions and not periods["learned"]:
        waiting = brief(tuple(job.engine.join.tracks)) or "any sensor"
        yield f"no period of {waiting} met a reference: check reference.sites, reference.where and both time zones"


def describe_score(scorer: Scorer) -> str:
    score, kind = scorer.total, "hidden references" if scorer.only_hidden else "references"
    if not score.size:
        hint = "; without a time column, --windows counts each row as a second" if scorer.only_hidden else ""
        return f"nothing to score: this run had no {kind} after a sensor's first {SCORED_AFTER_PAIRS} pairs{hint}"
    return (
        f"against {score.size:,.0f} {kind}: RMSE {score.rmse:.4g}, bias {score.bias:+.3g}, "
        f"coverage {score.coverage:.1%} (stated {100 * scorer.stated_coverage:g}%), "
        f"interval score {score.interval_score:.4g}"
    )
