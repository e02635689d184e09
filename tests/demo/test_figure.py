from itertools import pairwise

import numpy as np

from stream_blr.demo.figure import GRID, growing_fits, true_curve
from tests.support.product import stream_blr

INSIDE = np.abs(GRID) <= 1


def test_the_band_narrows_everywhere_with_more_data():
    fits = growing_fits()
    assert len(fits) == 4 and all(np.abs(fit.x).max() <= 1 for fit in fits)
    for fewer, more in pairwise(fits):
        assert np.array_equal(more.x[: len(fewer.x)], fewer.x)
        assert np.all(more.epistemic_std < fewer.epistemic_std)
    assert fits[-1].epistemic_std[INSIDE].mean() < fits[0].epistemic_std[INSIDE].mean() / 4


def test_the_band_flares_outside_the_training_range():
    assert (GRID[0], GRID[-1]) == (-1.5, 1.5)
    for fit in growing_fits():
        assert np.all(np.diff(fit.epistemic_std[GRID > 1]) > 0) and np.all(np.diff(fit.epistemic_std[GRID < -1]) < 0)
        assert min(fit.epistemic_std[[0, -1]]) > 3 * np.median(fit.epistemic_std[INSIDE])


def test_the_band_is_wide_enough_for_the_truth():
    for fit in growing_fits():
        assert np.all(np.abs(fit.mean - true_curve(GRID)) < 3 * fit.epistemic_std)


def test_the_command_draws_a_png_or_says_why_not(tmp_path):
    stream_blr("demo", "--figure", tmp_path / "figure.png")
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")
    assert "cannot write" in stream_blr("demo", "--figure", tmp_path / "absent" / "figure.png", status=2).stderr
