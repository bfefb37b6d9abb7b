"""Each reducer has a true identity, and reduces as NumPy does."""

import numpy as np
import pytest
import scipy.special

from lazyjit.ir import builder, reducers
from lazyjit.ir.casts import DTYPES
from tests.frontend.elementwise.accuracy import computed, eager, every_pair, special_values

UFUNCS = sorted({x for x in vars(np).values() if isinstance(x, np.ufunc)}, key=str)


def rows(dtype):
    """Each pair of special values, as a row."""
    return np.stack(every_pair(*[special_values(dtype)] * 2), axis=1)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_reduction_agrees_with_numpy(dtype):
    x = rows(dtype)
    known = [reducer for ufunc in UFUNCS if (reducer := reducers.of_ufunc(ufunc, dtype))]
    assert {np.add, np.multiply, np.maximum, np.minimum} <= {reducer.ufunc for reducer in known}
    results = computed([builder.reduce(reducer, (builder.data(x),), (1,)) for reducer in known])
    for reducer, got in zip(known, results, strict=True):
        wanted = eager(reducer.ufunc, *x.T)
        if reducer.name.startswith("logaddexp"):
            np.testing.assert_allclose(got[:, 0], wanted, atol=0, rtol=16 * np.finfo(dtype).eps)
        else:
            np.testing.assert_array_equal(got[:, 0], wanted, reducer.name, strict=True)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_the_identity_changes_nothing(dtype):
    x = special_values(dtype)
    if dtype.kind == "c":
        x = x[np.isfinite(x)]  # 1 * inf has a NaN part, in NumPy too
    for reducer in filter(None, (reducers.of_ufunc(ufunc, dtype) for ufunc in UFUNCS)):
        combined = eager(reducer.ufunc, reducer.identity[0], x)
        np.testing.assert_array_equal(combined, x, reducer.name)
        if reducer.ufunc is np.add:
            assert combined.tobytes() == x.tobytes()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_arg_finds_the_first_nan_or_the_first_extreme(dtype):
    x = np.random.default_rng(0).choice(special_values(dtype), (2000, 3))
    operands = builder.data(x), builder.data(np.tile(np.arange(3), (len(x), 1)))
    searches = [reducers.arg(ufunc, dtype) for ufunc in (np.maximum, np.minimum)]
    highest, lowest = computed([builder.reduce(search, operands, (1,), 1) for search in searches])
    assert highest[:, 0].tolist() == x.argmax(1).tolist()
    assert lowest[:, 0].tolist() == x.argmin(1).tolist()


@pytest.mark.parametrize("ufunc", [np.subtract, np.divide, np.power, scipy.special.xlogy])
def test_a_ufunc_whose_order_matters_has_no_reducer(ufunc):
    assert reducers.of_ufunc(ufunc, np.dtype("f8")) is None
