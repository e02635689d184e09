"""How well a fouling probe is calibrated across its cleanings. Run `python -m tests.benchmarks.fouling`."""

import numpy as np

from stream_blr import Calibrator
from tests.support.fouling import MODE, fouling_probe, rmse_in_noises

SEEDS = 30
PLAIN, SERVICED = {"input": {"x": ["raw"]}}, {"input": {"x": ["raw"], "mode": MODE}}
WITH_PRODUCT = SERVICED | {"model": {"products": [["raw", "days_since_service"]]}}
CASES = [
    ("offset", "no setting", PLAIN),
    ("offset", "serviced", SERVICED),
    ("gain", "no setting", PLAIN),
    ("gain", "serviced", SERVICED),
    ("gain", "serviced, with the product", WITH_PRODUCT),
]


def measure(fouls, settings, seed):
    probe = fouling_probe(seed, fouls)
    found = Calibrator(settings).process(probe.drop(columns="truth"))
    is_covered = ((found["lower"] <= probe["truth"]) & (probe["truth"] <= found["upper"]))[24 * 150 :]
    jumps = sum(bool({"implausible", "shifted"} & set(flags)) for flags in found["flags"])
    return rmse_in_noises(probe["raw"], probe), rmse_in_noises(found["mean"], probe), is_covered.mean(), jumps


if __name__ == "__main__":
    print("RMSE in days 150 to 210, as a multiple of the noise")
    for fouls, name, settings in CASES:
        raw, rmse, coverage, jumps = np.array([measure(fouls, settings, seed) for seed in range(SEEDS)]).T
        print(
            f"{fouls}, {name}: raw {np.median(raw):.1f}, median {np.median(rmse):.2f}, worst {rmse.max():.2f}, "
            f"coverage {coverage.mean():.0%}, implausible or shifted {jumps.sum():.0f}"
        )
