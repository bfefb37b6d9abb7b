"""Kernels on a device find the faults that NumPy warns of."""

import numpy as np
import pytest

import lazyjit
from tests.warnings.hearing import heard, heard_on_own_lines
from tests.warnings.programs import PROGRAMS, tables


@pytest.mark.parametrize("function", PROGRAMS, ids=lambda function: function.__name__)
def test_a_program_warns_as_it_does_in_numpy(function):
    traced = lazyjit.trace(function)
    for x in list(tables((9, 18)))[::2]:
        assert heard(traced, x.copy())[1] == heard_on_own_lines(function, x), x[-1, -1]


def test_products_keep_numpys_order():
    def products(x):
        return x.prod(), x.cumprod(), x.reshape(2, -1).prod(axis=1)

    x = np.tile(np.float32([2.0**100, 2.0**-100]), 150)
    np.testing.assert_equal(lazyjit.trace(products)(x), products(x))
