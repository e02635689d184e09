"""The lines that `replay` prints when it ends: what became of the rows, and how well the predictions scored."""

from collections.abc import Iterator

from stream_blr.engine.results import SERVICE
from stream_blr.events.rejections import brief
from stream_blr.replay.job import ReplayJob
from stream_blr.scoring.backtest import Backtest
from stream_blr.scoring.judging import Judgement
from stream_blr.scoring.targets import DISCLAIMER
from stream_blr.scoring.verdict_words import NO_VERDICT, in_words

# This outcome reads like a loss, and is usual wherever the reference is away or takes spot samples.
_GLOSSES = {("reference periods", "expired_period"): " (readings without a reference)"}


def describe_counts(job: ReplayJob) -> Iterator[str]:
    """Give the lines that count what the run did. The report shows them too."""
    tally = job.run.tally
    events, periods = tally.events, tally.periods
    predictions = events["learned"] + events["predicted"]
    pairs = events["learned"] + periods["learned"]
    yield (
        f"{predictions:,} predictions, {pairs:,} pairs learned, {events['rejected']:,} rejected, "
        f"{events['filtered']:,} filtered; {job.engine.sensor_count:,} sensor(s) calibrated"
    )
    if events[SERVICE]:
        yield f"{events[SERVICE]:,} service event(s) without a reading"
    if job.bookmark.skipped:
        yield f"skipped {job.bookmark.skipped:,} rows that the state has already seen"
    for title, counts in (
        ("rejected", tally.rejections),
        ("readings in no period", tally.unplaced),
        ("reference periods", periods),
        ("period means", tally.means),
    ):
        occurred = [
            f"{count:,} {name}{_GLOSSES.get((title, name), '')}" for name, count in counts.most_common() if count > 0
        ]
        if occurred:
            yield f"{title}: {', '.join(occurred)}"
    if predictions:
        yield from _describe_unmet_references(job)


def _describe_unmet_references(job: ReplayJob) -> Iterator[str]:
    """Give advice for each channel that expects references, and whose readings have never met one."""
    for channel, snapshot in job.engine.snapshots.items():
        progress = snapshot.join_progress()
        if snapshot.settings.reference and all(each.last_over is None for each in progress.values()):
            waiting = brief(tuple(progress)) or "any sensor"
            if channel:
                waiting += f" in {channel}"
            yield (
                f"no period of {waiting} met a reference: check reference.site, reference.sites, reference.where and "
                "both time zones. `stream-blr check` shows which references are read, and for which sensors"
            )


def describe_scores(backtest: Backtest) -> Iterator[str]:
    """Give one channel's warnings, how it compares with the targets, its scores over all sensors, and its verdict."""
    scorer, score = backtest.scorer, backtest.scorer.total
    label = f"{backtest.channel}: " if backtest.channel else ""
    kind = "hidden references" if scorer.only_hidden else "references"
    yield from (f"warning: {warning}" for warning in backtest.warnings)
    if targets := backtest.targets:
        yield f"{label}targets of the {targets.title}, on {targets.period} means in {targets.unit}"
        yield from (f"  {line}" for line in _describe_judgement(backtest.judgement))
    for reason, sensors in scorer.unscored().items():
        yield f"{label}not scored: {brief(tuple(sensors))}: {reason}"
    if not score.size:
        hint = "; without a time column, --windows counts each row as a second" if scorer.only_hidden else ""
        yield f"{label}nothing to score: this run had no {kind} with an estimate after a sensor's warm-up{hint}"
        return
    unit = f" {backtest.unit}" if backtest.unit else ""
    yield (
        f"{label}against {score.size:,.0f} {kind}: RMSE {score.rmse:.4g}{unit}, bias {score.bias:+.3g}{unit}, "
        f"coverage {score.coverage:.1%} (stated {100 * scorer.stated_coverage:g}%), "
        f"interval score {score.interval_score:.4g}"
    )
    if backtest.verdict:
        words = in_words(backtest.verdict, backtest.unit)
        yield f"{label}verdict: {words.headline}"
        yield from (f"  {line}" for line in words.findings + words.notes)
    elif backtest.trial:
        yield f"{label}{NO_VERDICT}"
    else:
        yield f"{label}for a verdict against the raw value and a static fit, add --report, --scores or --windows"


def _describe_judgement(judgement: Judgement) -> Iterator[str]:
    yield judgement.method
    for row in judgement.comparisons:
        calibrated, raw = (
            f"{each.value:.3g} {'pass' if each.passes else 'fail'}" for each in (row.calibrated, row.raw)
        )
        yield f"{row.subject} {row.metric} ({row.target}): calibrated {calibrated}, raw {raw}"
    for sensor, reason in judgement.unjudged:
        yield f"{sensor} is not judged: {reason}"
    yield DISCLAIMER
