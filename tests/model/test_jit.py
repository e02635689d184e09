"""Each function is compiled once, and what `jit.py` does in numba's place gives Python's results."""

import gc

import numpy as np
import pytest
from numba import njit, types

from stream_blr.model import jit
from stream_blr.model.contract import Floats
from stream_blr.model.jit import Matrix, helper, hot, inlined, load, optional
from tests.support.compiled import functions_in


def uncached(function):
    return njit(pipeline_class=jit.KernelCompiler, **jit._OPTIONS)(function)


@helper
def doubled(value):
    return 2 * value


@inlined
def redoubled(value):
    return doubled(doubled(value))


def test_a_helper_is_compiled_again_for_another_type_but_not_for_a_constant_or_a_caller():
    def count(kernel):
        return sum(name.endswith(".doubled") for name, _ in functions_in(kernel))

    search = types.Function.get_call_type
    same, mixed = (
        uncached(lambda n: doubled(1) + doubled(2) + redoubled(n)),
        uncached(lambda n: doubled(n) + doubled(0.5)),
    )
    assert (same(3), count(same)) == (18, 1)
    assert (mixed(3), count(mixed)) == (7, 2)
    assert gc.isenabled() and types.Function.get_call_type is search


@hot
def shuffle(table, row, column):
    line = table[row]
    table[row, column] = line[-1] + 10 * table[-2, np.uint64(1)] + 100 * line[column]
    line[column - 1] = column
    table[0, -1] = row < 0


@pytest.mark.parametrize("order", "CF")
def test_compiled_indices_mean_what_they_do_in_python(order):
    kernel = uncached(lambda table, row, column: shuffle(table, row, column))
    for row, column in np.ndindex(6, 7):
        compiled, plain = (np.arange(12.0).reshape(3, 4).copy(order) for _ in range(2))
        kernel(compiled, row - 3, column - 3)
        shuffle(plain, row - 3, column - 3)
        np.testing.assert_array_equal(compiled, plain)


def test_an_optional_function_must_be_loaded_before_a_kernel_calls_it(monkeypatch):
    monkeypatch.setattr(jit, "entry_point", uncached)

    @optional
    def corners(table: Matrix, line: Floats, scales: tuple[int, float]) -> tuple[float, bool]:
        return scales[0] * table[-1, 0] + scales[1] * line[-1], scales[0] > 1

    kernel = uncached(lambda table, wanted: corners(table, table[0], (2, 0.5)) if wanted else (0.0, False))
    table = np.arange(6.0).reshape(2, 3)
    assert kernel(table, False) == (0.0, False)
    with pytest.raises(RuntimeError, match="corners is called before it is loaded"):
        kernel(table, True)
    load(corners)
    assert kernel(table, True) == (7.0, True)
