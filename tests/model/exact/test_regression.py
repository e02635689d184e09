"""The public Python class."""

import doctest
import pickle
import subprocess
import sys

import numpy as np
import pytest

from stream_blr import BayesianLinearRegression
from stream_blr.model import features
from stream_blr.model.exact import regression


@pytest.mark.parametrize("module", [regression, features])
def test_the_examples_in_docstrings_hold(module):
    result = doctest.testmod(module)
    assert result.attempted > 0
    assert result.failed == 0


def test_importing_the_package_loads_nothing_heavy():
    code = "import sys, stream_blr; sys.exit(bool({'numpy', 'numba'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_one_pair_gives_the_same_posterior_both_ways():
    single, batch = (BayesianLinearRegression(1, prior_variance=100, noise_variance=1) for _ in range(2))
    single.learn([1], 1)
    batch.learn_many([[1]], [1])
    assert single.mean == batch.mean == pytest.approx(100 / 101, rel=1e-14)


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 8, 9, 40])
def test_learn_many_returns_the_prediction_before_each_row(size):
    random = np.random.default_rng(size)
    design, y = random.normal(size=(30, size)), random.normal(size=30)
    single, batch = BayesianLinearRegression(size, 2.0, 0.5), BayesianLinearRegression(size, 2.0, 0.5)
    expected = []
    for x, target in zip(design, y, strict=True):
        expected.append(single.predict(x))
        single.learn(x, target)
    np.testing.assert_array_equal(np.transpose(batch.learn_many(design, y)), expected)
    np.testing.assert_array_equal(batch.covariance, single.covariance)


def test_the_posterior_is_handed_out_as_a_copy_and_survives_pickling():
    model = BayesianLinearRegression(2)
    model.learn([1, 2], 3)
    model.mean[:] = model.covariance[:] = 0
    assert model.learn_many([], []).mean.shape == (0,)
    assert pickle.loads(pickle.dumps(model)).predict([1, 2]).mean == pytest.approx(2.5)


BAD_CALLS = [
    ("learn", ([1.0], 1.0), "shape"),
    ("learn", ([[1.0, 2.0]], 1.0), "shape"),
    ("learn", ([1.0, np.nan], 1.0), "finite"),
    ("learn", ([1.0, None], 1.0), "finite"),
    ("learn", ([1.0, 1e200], 1.0), "finite"),
    ("learn", ([1.0, "wet"], 1.0), "numbers"),
    ("learn", ({"raw": 1.0}, 1.0), "numbers"),
    ("learn", ([1.0, 2.0], np.nan), "finite"),
    ("learn", ([1.0, 2.0], 1e308), "finite"),
    ("learn", ([1.0, 2.0], None), "y must be a number"),
    ("predict", ([1.0, np.inf],), "finite"),
    ("predict", ([1.0, 2.0, 3.0],), "shape"),
    ("predict", (1.0,), "shape"),
    ("learn_many", ([[1, 2], [3, 4]], [1.0]), "shape"),
    ("learn_many", ([[1, 2]], 1.0), "shape"),
    ("learn_many", ([[1, 2], [3]], [1.0, 2.0]), "numbers"),
    ("learn_many", ([[1, 2], [3, 4]], [1.0, np.nan]), "row 1"),
]


@pytest.mark.parametrize(("method", "arguments", "message"), BAD_CALLS)
def test_bad_input_is_named_and_changes_nothing(method, arguments, message):
    model = BayesianLinearRegression(2)
    model.learn([1, 2], 3)
    mean, covariance = model.mean, model.covariance
    with pytest.raises(ValueError, match=message):
        getattr(model, method)(*arguments)
    np.testing.assert_array_equal(model.mean, mean)
    np.testing.assert_array_equal(model.covariance, covariance)


@pytest.mark.parametrize("name", ["n_features", "prior_variance", "noise_variance"])
@pytest.mark.parametrize("value", [0, -1, np.nan, np.inf, "1", None])
def test_a_bad_setting_is_named(name, value):
    with pytest.raises(ValueError, match=name):
        BayesianLinearRegression(**{"n_features": 1, name: value})
