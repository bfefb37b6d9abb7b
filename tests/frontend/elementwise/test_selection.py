"""Choosing, clipping and the parts of complex numbers keep NumPy's bits."""

import numpy as np
import pytest

from lazyjit.frontend import elementwise
from lazyjit.ir.casts import DTYPES
from tests.frontend.elementwise.accuracy import (
    applied,
    assert_none,
    differs,
    every_pair,
    special_values,
)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_where_copies_the_chosen_value(dtype):
    arrays = every_pair(np.array([False, True]), *[special_values(dtype)] * 2)
    (got,) = applied([elementwise.where(dtype)], *arrays)
    assert got.tobytes() == np.where(*arrays).tobytes()


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_clip_has_numpys_values_for_any_bounds(dtype):
    values = special_values(dtype)
    arrays = every_pair(*[values[::4] if dtype.kind == "c" else values] * 3)
    (got,) = applied([elementwise.clip(dtype)], *arrays)
    wanted = np.clip(*arrays)
    assert_none(differs(got, wanted) & (got != wanted), *arrays, got, wanted)


@pytest.mark.parametrize("dtype", [np.dtype("c8"), np.dtype("c16")], ids=str)
def test_a_complex_number_survives_being_taken_apart(dtype):
    z = special_values(dtype)
    real, imag = applied([elementwise.real(dtype), elementwise.imag(dtype)], z)
    assert (real.tobytes(), imag.tobytes()) == (z.real.tobytes(), z.imag.tobytes())
    assert applied([elementwise.make_complex(dtype)], real, imag)[0].tobytes() == z.tobytes()
