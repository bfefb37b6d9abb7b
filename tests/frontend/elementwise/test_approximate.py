"""Every approximate ufunc keeps its bound, and is right at its special values."""

from fractions import Fraction
from pathlib import Path

import mpmath
import numpy as np
import pytest
import scipy.special

from lazyjit.frontend.elementwise import formula
from lazyjit.frontend.elementwise.approximate import ELEMENTARY_ULPS
from tests.backends.cpu.kernels import pytest_on
from tests.frontend.elementwise import accuracy
from tests.frontend.elementwise.accuracy import assert_none, compiled, differs, eager
from tests.frontend.elementwise.emulation import emulated
from tests.platforms import needs_glibc

needs_long_double = pytest.mark.skipif(not accuracy.HAS_LONG_DOUBLE, reason="needs a wider type")
CASES = accuracy.cases(exact=False)
REAL = [name for name, (_, loop) in CASES.items() if loop[0].kind == "f"]
COMPLEX = [name for name in CASES if name not in REAL]
VALIDATED = [
    f"{path.stem.split('-')[-1]}-{dtype}"
    for path in sorted(accuracy.VECTORS.glob("umath-validation-set-*.csv"))
    for dtype in ("float32", "float64")
]


def has_avx512_formula(case):
    rule, loop = CASES[case]
    routine = formula(rule.ufunc, (*loop, loop[0])).routine
    return loop[0] != np.float16 and routine.code != routine.extended_code


def judged(cases):
    """Where `long double` is a double, nothing is accurate enough to judge doubles by."""
    is_double = {case: np.finfo(CASES[case][1][0]).bits == 64 for case in cases}
    return [pytest.param(c, marks=needs_long_double if is_double[c] else ()) for c in is_double]


@pytest.mark.parametrize("case", judged(CASES))
def test_the_error_is_within_the_bound(case):
    rule, loop = CASES[case]
    count = 600 if accuracy.needs_mpmath(rule, loop[0]) else 10_000
    arrays = accuracy.operands(rule, loop, np.random.default_rng(0), count)
    got = compiled(rule.ufunc, *arrays)
    errors = accuracy.errors(rule, arrays, got)
    assert_none(errors > rule.ulps, *arrays, got, errors)


@pytest.mark.parametrize("case", judged(filter(has_avx512_formula, REAL)))
def test_the_avx512_formula_is_within_the_bound(case):
    rule, loop = CASES[case]
    count = 600 if accuracy.needs_mpmath(rule, loop[0]) else 10_000
    samples = accuracy.operands(rule, loop, np.random.default_rng(0), count)
    specials = accuracy.every_pair(*map(accuracy.special_values, loop))
    arrays = [np.concatenate(parts) for parts in zip(samples, specials, strict=True)]
    got, wanted = emulated(rule.ufunc, *arrays), compiled(rule.ufunc, *arrays)
    errors = accuracy.errors(rule, arrays, got)
    assert_none(errors > rule.ulps, *arrays, got, errors)
    assert_none((got == wanted) & differs(got, wanted), *arrays, got, wanted)


@pytest.mark.parametrize("case", VALIDATED)
def test_every_row_of_numpys_validation_vectors_is_met(case):
    rule, (dtype,) = CASES[case]
    x, wanted, limits = accuracy.validation_vectors(rule.name, dtype)
    assert rule.ulps <= limits.min()
    for compute in [compiled, emulated] if has_avx512_formula(case) else [compiled]:
        got = compute(rule.ufunc, x)
        for limit in set(limits):
            np.testing.assert_array_max_ulp(got[limits == limit], wanted[limits == limit], limit)


@needs_long_double
@pytest.mark.parametrize(
    ("names", "share"),
    [
        ("exp exp2 expm1 log log2 log10 log1p power arccos arctan arctan2 arcsinh", 0.01),
        ("sin cos tan arcsin sinh cosh", 0.04),
    ],
)
def test_float64_results_are_nearly_always_correctly_rounded(names, share):
    samples = np.random.default_rng(0).uniform(0, 4, (2, 20_000))
    for name in names.split():
        ufunc = getattr(np, name)
        arrays = samples[: ufunc.nin] / (4 if name in ("arcsin", "arccos") else 1)
        wanted = ufunc(*arrays.astype(np.longdouble)).astype(float)
        assert np.mean(compiled(ufunc, *arrays) != wanted) < share, name


@needs_long_double
def test_float64_exp_rounds_subnormal_results_once():
    x = np.random.default_rng(0).uniform(-746, -707, 20_000)
    rule, _ = CASES["exp-float64"]
    for got in compiled(np.exp, x), emulated(np.exp, x):
        assert_none(accuracy.errors(rule, [x], got) > 0.55, x, got)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_gammaln_is_infinite_where_scipys_is(dtype):
    info = np.finfo(dtype)
    largest = min(2.556348e305, float(info.max) / 2)
    edges = np.array([info.smallest_subnormal * 2, info.tiny / 4, largest], dtype)
    x = np.concatenate([edges, np.nextafter(edges, 0), np.nextafter(edges, np.inf)])
    x = np.concatenate([x, -x])
    np.testing.assert_allclose(compiled(scipy.special.gammaln, x), scipy.special.gammaln(x), 1e-6)


def test_the_docs_state_every_bound():
    page = (Path(__file__).parents[3] / "docs/accuracy.md").read_text("utf-8")
    rows = [line.split(" | ") for line in page.splitlines() if line.startswith("| `")]
    stated = {(row[0], bound) for row in rows for bound in row[1:] if bound.startswith("≤")}
    bounds = {(f"| `{accuracy.label(rule)}`", f"≤ {rule.ulps}") for rule, _ in CASES.values()}
    assert bounds - stated == set()


def is_special(x):
    return (x == 0) | ~np.isfinite(x)


@pytest.mark.parametrize("case", judged(REAL))
def test_real_zeros_infinities_and_nans_are_right(case):
    rule, loop = CASES[case]
    arrays = accuracy.every_pair(*map(accuracy.special_values, loop))
    got = compiled(rule.ufunc, *arrays)
    wanted = eager(accuracy.true_values(rule, arrays).astype, got.dtype)
    assert_none(differs(got, wanted) & (is_special(got) | is_special(wanted)), *arrays, got, wanted)
    assert_none(accuracy.errors(rule, arrays, got) > rule.ulps, *arrays, got, wanted)


@needs_glibc("complex functions that follow the C standard")
@pytest.mark.parametrize("case", COMPLEX)
def test_complex_zeros_infinities_and_nans_are_numpys(case):
    rule, loop = CASES[case]
    arrays = accuracy.every_pair(*map(accuracy.special_values, loop))
    got, wanted = compiled(rule.ufunc, *arrays), eager(rule.ufunc, *arrays)
    for ours, theirs, other in [
        (got.real, wanted.real, wanted.imag),
        (got.imag, wanted.imag, wanted.real),
    ]:
        # C leaves the sign open beside a NaN.
        ours, theirs = (np.where(np.isnan(other), abs(x), x) for x in (ours, theirs))
        is_close = np.isclose(ours, theirs, rtol=1e-5, atol=1e-6, equal_nan=True)
        wrong_zero = (ours == theirs) & differs(ours, theirs)
        assert_none(~is_close | wrong_zero, *arrays, got, wanted)


@pytest.mark.parametrize("dtype", ["c8", "c16"])
@pytest.mark.parametrize("ufunc", [np.divide, np.reciprocal])
def test_complex_division_overflows_and_underflows_as_numpys_does(ufunc, dtype):
    arrays = accuracy.specials_and_samples([np.dtype(dtype)] * ufunc.nin, 10_000)
    got, wanted = compiled(ufunc, *arrays), eager(ufunc, *arrays)
    errors = accuracy.ulp_errors(got, wanted.astype(np.clongdouble))
    assert_none(errors > ELEMENTARY_ULPS, *arrays, got, wanted)


@pytest.mark.parametrize("compute", [compiled, emulated], ids=["native", "avx512"])
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_round_numbers_come_out_exactly(dtype, compute):
    info = np.finfo(dtype)
    n = np.arange(info.minexp - info.nmant, info.maxexp).astype(dtype)
    twos, small = np.ldexp(np.ones_like(n), n.astype(int)), np.arange(1, 11, dtype=dtype)
    sides = np.arange(1, 200, dtype=dtype)
    zero, one = np.zeros(1, dtype), np.ones(1, dtype)
    for ufunc, arrays, wanted in [
        (np.exp2, [n], twos),
        (np.log2, [twos], n),
        (np.power, [np.full_like(n, 2), n], twos),
        (np.log10, [(10.0 ** small.astype(float)).astype(dtype)], small),
        (np.power, [np.full_like(small, 10), small], 10.0 ** small.astype(float)),
        (np.power, [sides, np.full_like(sides, 3)], sides * sides * sides),
        (np.power, [sides, np.full_like(sides, 2)], sides * sides),
        (np.power, [sides * sides, np.full_like(sides, 0.5)], sides),
        (np.cbrt, [sides * sides * sides], sides),
        (np.hypot, [3 * sides, 4 * sides], 5 * sides),
        (np.hypot, [twos, 0 * twos], twos),
        (np.exp, [zero], one),
        (np.cos, [zero], one),
        (np.cosh, [zero], one),
        (np.sin, [one * (np.pi / 2)], one),
        (np.cos, [one * np.pi], -one),
        (np.arcsin, [one], one * (np.pi / 2)),
        (np.arccos, [-one], one * np.pi),
        (np.arctan, [one], one * (np.pi / 4)),
        (np.logaddexp, [zero, zero], one * np.log(2).astype(dtype)),
        (scipy.special.ndtr, [zero], one / 2),
        (scipy.special.expit, [zero], one / 2),
        (scipy.special.erfc, [zero], one),
    ]:
        got = compute(ufunc, *arrays)
        assert_none(got != wanted, np.full(got.shape, ufunc.__name__), *arrays, got)


@pytest.mark.parametrize("compute", [compiled, emulated], ids=["native", "avx512"])
def test_every_decade_has_its_exact_logarithm(compute):
    k = np.arange(-307.0, 309)
    decades = np.array([float(f"1e{n:.0f}") for n in k])
    assert_none(compute(np.log10, decades) != k, decades)
    usual = abs(k) <= 22
    assert_none(compute(np.power, np.full(45, 10.0), k[usual]) != decades[usual], k[usual])
    if accuracy.HAS_LONG_DOUBLE:  # so `np.log(x) / ln10` has its floor as in NumPy
        nearest = np.log(decades[usual].astype(np.longdouble)).astype(float)
        assert_none(compute(np.log, decades[usual]) != nearest, k[usual])


@pytest.mark.parametrize("ufunc", [np.sin, np.cos, np.tan])
def test_the_float32_nearest_to_each_multiple_of_half_pi_keeps_the_bound(ufunc):
    x = (np.arange(100_000) * (np.pi / 2)).astype(np.float32)
    got, bound = compiled(ufunc, x), CASES[f"{ufunc.__name__}-float32"][0].ulps
    assert_none(accuracy.ulp_errors(got, ufunc(x.astype(float))) > bound, x, got)


@pytest.mark.parametrize("name", ["sin", "cos", "tan"])
def test_the_float64s_that_cancel_most_against_half_pi_keep_the_bound(name):
    """The convergents of a continued fraction give the nearest multiple in each binade."""
    with mpmath.workdps(80):
        ratios = (Fraction(str(mpmath.pi / 2)) * 2 ** (52 - binade) for binade in range(40))
        counts = [r.limit_denominator(2**binade).denominator for binade, r in enumerate(ratios)]
        x = np.array([float(count * mpmath.pi / 2) for count in counts])
        wanted = [float(getattr(mpmath, name)(angle)) for angle in x]
    for compute in compiled, emulated:
        np.testing.assert_array_max_ulp(compute(getattr(np, name), x), np.array(wanted), 1)


@pytest.mark.parametrize("name", "exp log sqrt sin cos tan sinh cosh tanh arctan arcsinh".split())
def test_a_tiny_imaginary_part_keeps_its_digits(name):
    """Differentiation by a complex step depends on it."""
    z, ufunc = np.random.default_rng(0).uniform(0.1, 3, 1000) + 1e-100j, getattr(np, name)
    np.testing.assert_allclose(compiled(ufunc, z).imag, ufunc(z).imag, rtol=4e-15)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_bounded_functions_stay_in_their_range(dtype):
    """Or else `arccos(cos(x))` and `sqrt(1 - tanh(x)**2)` would give NaN."""
    rng = np.random.default_rng(0)
    peaks = rng.integers(-99, 99, 50_000) * (np.pi / 2)
    near = peaks + rng.normal(size=peaks.size) * 10 ** rng.uniform(-9, -2, peaks.size)
    x = np.concatenate([near, rng.uniform(-40, 40, 50_000)]).astype(dtype)
    special = scipy.special
    for ufunc in np.sin, np.cos, np.tanh, special.erf, special.ndtr, special.expit:
        got = compiled(ufunc, x)
        assert_none(abs(got) > 1, np.full(got.shape, ufunc.__name__), x, got)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_odd_and_even_functions_are_symmetric(dtype):
    x = accuracy.samples(np.random.default_rng(0), np.dtype(dtype), 5000)
    odd = "sin tan arcsin arctan sinh tanh arcsinh arctanh cbrt".split()
    for name in [*odd, "cos", "cosh"]:
        right, left = (compiled(getattr(np, name), side) for side in (x, -x))
        mirrored = -right if name in odd else right
        assert_none(differs(left, mirrored), np.full(x.shape, name), x, right, left)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_a_value_does_not_depend_on_its_place_in_a_vector(dtype):
    def functions(x):
        return np.exp(x), np.log(x), np.sin(x), x**-0.5

    x = np.random.default_rng(0).uniform(0, 9, 99).astype(dtype)
    whole = compiled(functions, x)
    for part in np.s_[5, ...], np.s_[3:6], np.s_[1:], np.s_[::7]:
        for got, wanted in zip(compiled(functions, x[part]), whole, strict=True):
            assert got.tolist() == wanted[part].tolist()


@pytest.mark.parametrize(("cpu", "register_bytes"), [("generic", 16), ("haswell", 32)])
def test_real_functions_and_casts_keep_their_promises_on_older_processors(cpu, register_bytes):
    """They use other formulas than AVX-512 does, and the oldest have no fused multiply-add."""
    files = __file__, "tests/ir/test_casts.py"
    chosen = "(approximate and not (older or complex or float16 or avx512)) or (casts and float16)"
    assert "passed" in pytest_on(cpu, register_bytes, "-k", chosen, *files)
