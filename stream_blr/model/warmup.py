"""Compiles every kernel ahead of time, so that a fresh install or an image starts quickly."""

import numpy as np

from stream_blr.model.adaptive import AdaptiveModel
from stream_blr.model.exact import ExactModel
from stream_blr.model.regression import BayesianLinearRegression


def compile_kernels() -> None:
    """Fill numba's cache, or load from it."""
    design, values = np.ones((1, 1)), np.ones(1)
    exact = ExactModel(1, intercept=True, coverage=0.95, prior_variance=None, noise_variance=None, forgetting=1)
    for model in (exact, AdaptiveModel(1, intercept=True, coverage=0.95)):
        model.step(model.initial_state()[np.newaxis], np.zeros(1, np.int64), design, values, values, values)
    regression = BayesianLinearRegression(n_features=1)
    regression.predict(values)
    regression.learn(values, 1.0)
    regression.learn_many(design, values)
