"""Detectors follow a NumPy that warns as it does on Windows or on Arm."""

from dataclasses import replace

import numpy as np

from lazyjit.frontend import elementwise
from lazyjit.ir import casts, detectors
from lazyjit.ir.faults import Fault
from lazyjit.ir.formula import Formula
from tests.frontend.elementwise.accuracy import applied


def formula(ufunc, dtype):
    return elementwise.formula(ufunc, (np.dtype(dtype),) * (ufunc.nin + 1))


def faults_found(usual, reference, *operands):
    """Those of each element, if NumPy's function were the reference."""
    detector = detectors.of_formula(replace(usual, name=f"other {usual.name}", reference=reference))
    tests = [
        Formula(
            f"fault {k} of {usual.name} to {usual.output}",
            usual.inputs,
            np.dtype(bool),
            lambda *x, k=k: detector.body(*x, usual.body(*x))[k],
            None,
        )
        for k in range(len(detector.kinds))
    ]
    found = applied(tests, *operands)
    return sum(truths * int(kind) for kind, truths in zip(detector.kinds, found, strict=True))


def test_a_remainder_warns_of_its_quotient_if_numpy_computes_that():
    def remainder(a, b):
        return np.remainder(a, b) + 0 * np.isnan(np.divmod(a, np.where(b == 0, 1, b))[0])

    a, b = np.array([[0.7, 0.7, 0.7, np.inf], [0.25, 1e-310, 0, 1]])
    wanted = [0, Fault.OVERFLOW | Fault.INVALID, Fault.INVALID, Fault.INVALID]
    assert faults_found(formula(np.remainder, "d"), remainder, a, b).tolist() == wanted


def test_a_complex_overflow_is_heard_though_numpys_imaginary_part_is_nan():
    def exp(z):
        size, result = np.exp(z.real), np.empty_like(z)
        result.real, result.imag = size * np.cos(z.imag), size * np.sin(z.imag)
        return result

    found = faults_found(formula(np.exp, "D"), exp, np.array([1, 1e308], complex))
    assert found.tolist() == [0, Fault.OVERFLOW | Fault.INVALID]


def test_a_negative_is_invalid_for_an_unsigned_type_if_it_is_to_numpy():
    cast = casts.cast(np.dtype("f8"), np.dtype("u8"))
    x = np.array([-3.25, -0.5, 7, 2.0**64])
    found = faults_found(cast, lambda x: np.where(x <= -1, np.nan, x).astype("u8"), x)
    assert found.tolist() == [Fault.INVALID, 0, 0, Fault.INVALID]


def test_a_narrow_cast_is_valid_as_far_as_numpy_takes_it():
    cast = casts.cast(np.dtype("f8"), np.dtype("i4"))
    found = faults_found(cast, lambda x: x.astype("i8").astype("i4"), np.array([2.0**31, 2.0**63]))
    assert found.tolist() == [0, Fault.INVALID]
