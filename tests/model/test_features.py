"""Powers and products of named features."""

import numpy as np
import pytest

from stream_blr.model.features import FeatureMap


def test_powers_and_products_are_named_and_duplicates_merged():
    products = [["raw", "rh"], ["rh", "raw"], ["raw", "raw"], ["raw", "rh", "raw"]]
    features = FeatureMap(["raw", "rh"], intercept=True, degree=2, products=products)
    design = features.expand(np.asfortranarray([[2.0, 3.0], [1.0, 1.0]]))
    expected = {"intercept": 1, "raw": 2, "rh": 3, "raw^2": 4, "rh^2": 9, "raw*rh": 6, "raw^2*rh": 12}
    assert list(zip(features.columns, design[0], strict=True)) == list(expected.items())
    assert design.flags.c_contiguous


def test_without_terms_the_design_is_the_reading():
    features = FeatureMap(["a", "b"], intercept=False, degree=1, products=[])
    assert features.columns == ("a", "b")
    assert features.expand(np.array([[2.0, 3.0]])).tolist() == [[2, 3]]


def test_a_product_of_an_unknown_feature_is_named():
    with pytest.raises(ValueError, match="'humidity'"):
        FeatureMap(["raw", "rh"], intercept=True, degree=1, products=[["raw", "humidity"]])


@pytest.mark.filterwarnings("error")
def test_a_power_that_overflows_is_left_to_be_refused():
    assert np.isinf(FeatureMap(["a"], intercept=False, degree=4, products=[]).expand(np.array([[1e100]]))[0, 3])
