"""Each family's fleet prior as people read it. The types here are the layout of `inspect --fleet --json`.

A prior is not stored. It is derived here from the calibrations of all partitions, as a running daemon derives it.
"""

from collections import defaultdict
from collections.abc import Iterable

from msgspec import Struct

from stream_blr.engine.engine import Engine
from stream_blr.engine.priors import Board, FamilyKey, Prior, Summary


class PriorCoefficient(Struct):
    value: float
    spread: float  # the standard deviation between the units


class FamilyPrior(Struct, omit_defaults=True):
    family: str | None
    coefficients: dict[str, PriorCoefficient]
    noise_std: float
    qualified: int  # how many units have enough pairs; a large fleet uses a sample of them
    sites: list[str]
    units: list[str]  # the sensors that the prior is derived from
    left_out: list[str]  # those that seem to be broken
    channel: str | None = None
    raw: str | None = None  # the feature that is used as it stands, if that serves the sites better than a fit


def describe_priors(partitions: Iterable[Engine], only: str | None = None) -> list[FamilyPrior]:
    """Describe the fleet prior of each family, in every channel or `only` in one."""
    summaries = defaultdict[str | None, dict[int, Summary]](dict)  # by channel and partition
    boards: dict[str | None, Board] = {}
    for number, engine in enumerate(partitions):
        for channel, summary in engine.post_summaries().items():
            if only in (None, channel):
                summaries[channel][number] = summary
                boards[channel] = Board(engine.snapshots[channel].settings.input.raw)
    described = []
    for channel, by_partition in summaries.items():
        board = boards[channel]
        board.post(by_partition)
        # A family's name may be None, which cannot be compared with text.
        described += [_describe(key, board.priors[key], channel) for key in sorted(board.priors, key=repr)]
    return described


def _describe(key: FamilyKey, prior: Prior, channel: str | None) -> FamilyPrior:
    terms, family = key
    coefficients = map(PriorCoefficient, prior.numbers.coefficients.tolist(), prior.numbers.spread.tolist())
    return FamilyPrior(
        family=family,
        coefficients=dict(zip(terms, coefficients, strict=True)),
        noise_std=prior.numbers.noise_std,
        qualified=prior.qualified,
        sites=sorted({member.site for member in prior.kept}),
        units=sorted(member.sensor for member in prior.kept),
        left_out=sorted(member.sensor for member in prior.left_out),
        channel=channel,
        raw=None if prior.numbers.raw_column is None else terms[prior.numbers.raw_column],
    )
