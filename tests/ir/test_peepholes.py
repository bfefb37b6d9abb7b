"""A shortcut computes what its two formulas do."""

import numpy as np
import pytest

from lazyjit.frontend import elementwise
from lazyjit.frontend.elementwise.approximate import ELEMENTARY_ULPS
from lazyjit.ir.peepholes import combined
from tests.frontend.elementwise import accuracy


def formula(ufunc, dtype):
    return elementwise.formula(ufunc, ufunc.resolve_dtypes((np.dtype(dtype), None)))


@pytest.mark.parametrize(("dtype", "real"), [("c8", "f4"), ("c16", "f8")])
def test_a_squared_modulus_needs_no_root(dtype, real):
    modulus = formula(np.absolute, dtype)
    shortcut = combined(formula(np.square, real), modulus)
    squaring = elementwise.with_scalar(np.power, (np.dtype(real),) * 3, 2)
    assert combined(squaring, modulus) is shortcut
    assert "sqrt" not in {step.op for step in shortcut.routine.code.instructions}
    (z,) = accuracy.specials_and_samples([np.dtype(dtype)])
    (got,) = accuracy.applied([shortcut], z)
    errors = accuracy.ulp_errors(got, accuracy.eager(shortcut.reference, z.astype(np.clongdouble)))
    accuracy.assert_none(errors > ELEMENTARY_ULPS, z, got, errors)


def test_other_pairs_have_no_shortcut():
    assert combined(formula(np.square, "f8"), formula(np.absolute, "f8")) is None
    assert combined(formula(np.sqrt, "f8"), formula(np.absolute, "c16")) is None
