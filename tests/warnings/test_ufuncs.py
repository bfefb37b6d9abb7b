"""Each compiled ufunc and cast warns of just the operands that NumPy's does."""

import itertools
import platform

import numpy as np
import pytest

import lazyjit
from lazyjit.frontend.elementwise import RULES
from lazyjit.ir import detectors
from lazyjit.ir.casts import DTYPES
from tests.platforms import needs_glibc
from tests.warnings.hearing import heard

LENGTH = 37  # whole vectors and a tail
UFUNCS = sorted({rule.ufunc for rules in RULES.values() for rule in rules}, key=repr)

# Microsoft's C library raises needless flags in these, for some huge or infinite operands and NaNs.
BY_C_LIBRARY = "hypot-d hypot-f log-D log2-D log10-D tanh-D power-D float_power-D".split()


def samples(dtype):
    """None of the ordinary values is one that the detectors were made from."""
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        return np.array([3, 0, max(-1, limits.min), limits.min, limits.max], dtype)
    large = np.finfo(dtype).max / 1.3
    parts = [
        0.7,
        -3.25,
        0,
        1,
        -1,
        large,
        -large,
        np.finfo(dtype).tiny / 64,
        np.inf,
        -np.inf,
        np.nan,
    ]
    if dtype.kind == "f":
        return np.array(parts, dtype)
    few = [0.7, 0, np.inf, np.nan]
    return np.array([*itertools.starmap(complex, itertools.product(few, few)), 1, -1, large], dtype)


def assert_warns_alike(function, *dtypes, choices=samples, may_omit=False, places=LENGTH):
    """With `may_omit`, an operand that is not finite need not give all of NumPy's warnings."""
    traced = lazyjit.trace(function, strict=True)
    different = []
    for number, chosen in enumerate(itertools.product(*map(choices, dtypes))):
        operands = [np.full(LENGTH, 3, dtype) for dtype in dtypes]
        if heard(function, *operands)[1]:
            operands = [np.full(LENGTH, 0.5, dtype) for dtype in dtypes]
        for operand, value in zip(operands, chosen, strict=True):
            operand[number * 5 % places] = value
        want, got = heard(function, *operands)[1], heard(traced, *operands)[1]
        if may_omit and not np.isfinite(chosen).all():
            want = [warning for warning in want if warning in got]
        if got != want:
            different.append((chosen, [w[1] for w in want], [w[1] for w in got]))
    assert different == []


def cases():
    for ufunc, char in itertools.product(UFUNCS, "dfeDiB"):
        dtypes = (np.dtype(char),) * ufunc.nin
        if f"{char * ufunc.nin}->" in " ".join(ufunc.types) and (ufunc, char) != (np.power, "i"):
            loop = ufunc.resolve_dtypes(dtypes + (None,) * ufunc.nout)
            formula = lazyjit.frontend.elementwise.formula(ufunc, loop)
            if formula and detectors.of_formula(formula):
                name = f"{formula.name}-{char}"
                marks = needs_glibc("its flags") if name in BY_C_LIBRARY else ()
                yield pytest.param(ufunc, dtypes, id=name, marks=marks)


@pytest.mark.parametrize(("ufunc", "dtypes"), list(cases()))
def test_a_ufunc_warns_as_numpys_does(ufunc, dtypes):
    def applied(*operands):
        return ufunc(*operands)

    is_complex_power = "power" in ufunc.__name__ and dtypes[0].kind == "c"
    assert_warns_alike(applied, *dtypes, may_omit=is_complex_power)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=repr)
def test_numpy_says_nothing_of_a_function_that_has_no_detector(ufunc):
    for dtype in map(np.dtype, "dfeDiB"):
        if f"{dtype.char * ufunc.nin}->" not in " ".join(ufunc.types):
            continue
        loop = ufunc.resolve_dtypes((dtype,) * ufunc.nin + (None,) * ufunc.nout)
        formula = lazyjit.frontend.elementwise.formula(ufunc, loop)
        if formula and not detectors.of_formula(formula):
            grids = np.meshgrid(*[samples(dtype)] * ufunc.nin)
            assert heard(formula.reference, *grids)[1] == [], dtype


@pytest.mark.parametrize("exponent", [2, 3, -1, -2, 1.5, 0.3])
def test_a_power_with_a_constant_exponent_has_the_name_that_numpy_gives_it(exponent):
    assert_warns_alike(lambda x: x**exponent, np.dtype("f8"))


@pytest.mark.parametrize("source", list(map(np.dtype, "dfe")), ids=str)
@pytest.mark.parametrize("target", [t for t in DTYPES if t not in map(np.dtype, "?bHI")], ids=str)
def test_a_cast_warns_as_numpys_does(source, target):
    def choices(dtype):
        edges = [2.0**31 - 128, 2.0**31, -(2.0**31), 2.0**63, -(2.0**63), 2.0**64]
        return [*samples(dtype), *(edges if dtype.itemsize > 2 else ())]

    # On Arm, NumPy converts an array's last few elements by other instructions, with other flags.
    places = 32 if platform.machine() in ("aarch64", "arm64") else LENGTH
    assert_warns_alike(lambda x: x.astype(target), source, choices=choices, places=places)


@pytest.mark.parametrize("dtype", list(map(np.dtype, "bBlL")), ids=str)
def test_operators_on_integer_scalars_report_wrapping(dtype):
    def arithmetic(x, y):
        a, b = x.sum(dtype=dtype), y.sum(dtype=dtype)
        return (
            a + b,
            a - b,
            a * b,
            -a,
            abs(a),
            a // b,
            a % b,
            np.add(a, b),
            (a > 0) - b,
            np.dot(a, b),
        )

    traced, limits = lazyjit.trace(arithmetic, strict=True), np.iinfo(dtype)
    root = int(limits.max**0.5)
    numbers = [*samples(dtype), limits.max // 2, limits.max // 2 + 1, 2, root - 1, root + 1]
    for a, b in itertools.product(numbers, repeat=2):
        x, y = np.array([a, 0], dtype), np.array([0, b], dtype)
        assert heard(traced, x, y) == heard(arithmetic, x, y), (a, b)


@pytest.mark.parametrize("dtype", "dfe")
def test_divmod_warns_of_its_quotient_when_only_the_remainder_is_used(dtype):
    def remainder(x):
        return np.divmod(x, 0.25)[1]

    x = np.full(40_000, np.finfo(dtype).max)
    got, want = (heard(function, x)[1] for function in (lazyjit.trace(remainder), remainder))
    assert got == want
    assert "overflow" in want[0][1]
