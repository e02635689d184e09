"""Seeds of random tests: a few for every run, and the others among the slow tests."""

import pytest


def seeds(quick, in_all):
    return [*range(quick), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(quick, in_all))]
