"""C's types under each of their names. Which of them are equal depends on the platform."""

import numpy as np
import pytest

import lazyjit
from lazyjit import metrics

LENGTH = 50_000  # long enough for kernels to be chosen over NumPy


def scaled(x, factor):
    return x * factor + x, (x * x).max()


@pytest.mark.parametrize(
    ("rare", "usual"),
    [
        (np.longdouble, np.float64),
        (np.clongdouble, np.complex128),
        (np.longlong, np.int64),
        (np.ulonglong, np.uint64),
    ],
)
def test_a_type_that_may_equal_another_never_takes_its_place(rare, usual):
    first, second = lazyjit.trace(scaled), lazyjit.trace(scaled)
    for function, kind in [(first, rare), (second, usual), (first, usual), (second, rare)] * 2:
        for array_type in (kind, usual):
            arguments = np.arange(LENGTH + 17).astype(array_type), kind(3)
            for got, wanted in zip(function(*arguments), scaled(*arguments), strict=True):
                assert got.dtype.type is wanted.dtype.type
                assert np.array_equal(got, wanted)


@pytest.mark.parametrize("name", ["int32", "uint32", "intc", "uintc", "long", "ulong"])
def test_c_integers_compile_and_replay(name):
    kind = getattr(np, name)

    def shifted(x):
        return (x + kind(5)).astype(name) * kind(3)

    compiled, x = lazyjit.trace(shifted, strict=True), np.arange(LENGTH, dtype=kind)
    for _ in range(3):
        got = compiled(x)
    assert got.dtype == kind
    assert np.array_equal(got, shifted(x))
    assert metrics.counter("Replay").value == 2


def test_intc_never_takes_the_place_of_int32():
    def mixed(x):
        exponents = np.frexp(x.astype("f4"))[1]
        return x + 1, exponents, x.astype("i2") + x.astype("u2"), np.maximum(x, exponents).max()

    compiled = lazyjit.trace(mixed, strict=True)
    for kind in (np.intc, np.int32):
        x = np.arange(LENGTH + 19, dtype=kind)
        for got, wanted in zip(compiled(x), mixed(x), strict=True):
            assert got.dtype.type is np.int32
            assert np.array_equal(got, wanted)
