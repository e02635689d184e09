"""The views of a state row are bounded, and the kernels stay inside them."""

import numpy as np
import pytest

from stream_blr.model import header
from stream_blr.model.adaptive import model as adaptive_model
from stream_blr.model.adaptive import state as at
from stream_blr.model.exact import model as exact_model
from tests.model.support import adaptive, eventful, exact


@pytest.mark.parametrize("columns", [2, 5])
def test_the_views_of_a_bank_cover_its_row_exactly_once(columns):
    row = np.zeros(at.row_width(columns))
    records = [at.fields_of(row, columns), *(at.head_of(row, columns, member) for member in range(at.MEMBERS))]
    records += [at.comparison_of(row, columns), at.trial_of(row, columns), at.pool_of(row, columns)]
    arrays = [at.pooled_x_of(row, columns)]
    arrays += [*at.static_fit_of(row, columns), *header.ranges_of(row, columns), *at.inputs_of(row, columns)]
    arrays += [values for member in range(at.MEMBERS) for values in at.member_of(row, columns, member)]
    arrays += [at.trial_pair(row, columns, index) for index in range(at.TRIAL_PAIRS)]
    for record in records:
        for name in record.dtype.names:
            record[name] += 1
    for values in arrays:
        values += 1
    assert (row[: header.RANGES] == 0).all()
    assert (row[header.RANGES :] == 1).all()


@pytest.mark.parametrize(
    ("new", "module", "kernel"), [(adaptive, adaptive_model, "step_adaptive"), (exact, exact_model, "step_exact")]
)
def test_python_which_checks_every_index_gives_the_compiled_numbers(new, module, kernel, monkeypatch):
    stream = eventful(200, seed=1)
    compiled = new().step(*stream)
    monkeypatch.setattr(module, kernel, getattr(module, kernel).py_func)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(new().step(*stream), compiled, rtol=1e-9)
