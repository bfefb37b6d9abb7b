"""Inputs, true values and errors in ulps, for the tests and for `scripts/ulp`."""

from functools import partial
from pathlib import Path

import mpmath
import numpy as np
import scipy.special

import lazyjit
from lazyjit import runtime
from lazyjit.frontend import elementwise
from lazyjit.ir import builder
from lazyjit.ir.graph import Output

RULES = [rule for rules in elementwise.RULES.values() for rule in rules]
VECTORS = Path(np.__file__).parent / "_core/tests/data"
HAS_LONG_DOUBLE = np.finfo(np.longdouble).nmant > np.finfo(np.float64).nmant


def label(rule):
    return rule.name if rule.module == "numpy" else f"special.{rule.name}"


def loops(rule):
    """The input dtypes of each of the ufunc's loops that the rule serves."""
    inputs = (tuple(map(np.dtype, types.split("->")[0])) for types in rule.ufunc.types)
    return [loop for loop in dict.fromkeys(inputs) if loop[0] in rule.dtypes and _numeric(loop)]


def _numeric(dtypes):
    return all(dtype.kind in "biufc" for dtype in dtypes)


def cases(*, exact):
    """Each rule with each of its loops, by a name such as `hypot-float32`."""
    return {
        "-".join([label(rule), *dict.fromkeys(dtype.name for dtype in loop)]): (rule, loop)
        for rule in RULES
        if (rule.ulps == 0) == exact
        for loop in loops(rule)
    }


def compiled(function, *arrays):
    """The function's result or results, from CPU kernels. A fallback to NumPy raises."""
    with lazyjit.options(backend="cpu", strict=True):
        result = function(*map(lazyjit.lazy, arrays))
        if not isinstance(result, tuple):
            return np.asarray(result)
        lazyjit.sync(*result)
        return tuple(map(np.asarray, result))


def applied(formulas, *arrays):
    """Each formula of the same arrays, from CPU kernels. Several to a kernel compile faster."""
    data = tuple(map(builder.data, arrays))
    return computed([builder.mapped(formula, data, arrays[0].shape) for formula in formulas])


def computed(nodes):
    with lazyjit.options(backend="cpu", strict=True):
        return runtime.sync([Output(node) for node in nodes])


def eager(function, *arrays):
    with np.errstate(all="ignore"):
        return function(*arrays)


def _parts(x):
    return [x.real, x.imag] if x.dtype.kind == "c" else [x]


def differs(got, wanted):
    """Where the bits differ. All NaNs are alike."""
    assert got.dtype == wanted.dtype
    return np.logical_or.reduce(
        [
            ((a != b) | (np.signbit(a) != np.signbit(b))) & ((a == a) | (b == b))
            for a, b in zip(_parts(got), _parts(wanted), strict=True)
        ]
    )


def assert_none(wrong, *arrays):
    """Fail with the elements of these arrays at the first few places that are wrong."""
    rows = [tuple(array[i] for array in arrays) for i in np.flatnonzero(wrong)[:8]]
    assert not rows, "\n".join([f"{wrong.sum()} wrong:", *(" ".join(map(str, r)) for r in rows)])


def from_parts(real, imag):
    return np.stack([real, imag], axis=-1).view(f"c{2 * real.itemsize}")[..., 0]


def special_values(dtype):
    """The values at which functions have special cases."""
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind == "c":
        parts = [0, 0.5, 1, 2, np.inf]
        parts = np.array([*parts, *np.negative(parts, dtype=float), np.nan], np.finfo(dtype).dtype)
        return from_parts(*every_pair(parts, parts))
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        sizes = [0, 1, 2, 3, 7, 12, info.bits - 1, info.bits, info.bits + 1, info.max // 2 + 1]
        values = [*sizes, info.max - 1, info.max, info.min, info.min + 1, *(-n for n in sizes)]
        return np.unique(np.array([n for n in values if n >= info.min], dtype))
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, 0.1, 0.5, 1, 1.5, 2, 3, 1e3, info.max, np.inf]
    sizes = np.array(sizes, dtype)
    return np.concatenate([sizes, -sizes, np.array([np.nan], dtype)])


def every_pair(*axes):
    return [grid.ravel() for grid in np.meshgrid(*axes, indexing="ij")]


def every_half():
    values = np.arange(1 << 16, dtype=np.uint16).view(np.float16)
    return values[~np.isnan(values)]


def specials_and_samples(loop, count=2000):
    rng = np.random.default_rng(0)
    specials = every_pair(*map(special_values, loop))
    return [np.concatenate([x, samples(rng, x.dtype, count)]) for x in specials]


def random_bits(rng, dtype, count):
    """Every magnitude is as likely as any other."""
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    values = np.frombuffer(rng.bytes(count * dtype.itemsize), dtype)
    if dtype.kind in "iu":
        return values >> rng.integers(0, 8 * dtype.itemsize, count).astype(dtype)
    return np.where(np.isnan(values), np.nan, values)  # only quiet NaNs


def real_samples(rng, dtype, count):
    """Ordinary values, extreme ones, and those close to branch points, zeros and overflow."""
    info, n = np.finfo(dtype), count // 10

    def signs():
        return rng.choice([-1.0, 1.0], n)

    def close_to(points):
        return rng.choice(points, n) * signs() * (1 + signs() * info.eps ** rng.random(n))

    logs = np.array([info.max, info.tiny, info.smallest_subnormal], float)
    edges = np.abs([*np.log(logs), *np.log2(logs), *np.sqrt(np.abs(2 * np.log(logs)))])
    with np.errstate(all="ignore"):
        groups = [
            random_bits(rng, dtype, n),
            rng.uniform(-1, 1, n),
            rng.uniform(-3, 3, n),
            rng.uniform(-40, 40, n),
            rng.uniform(-1.1, 1.1, n) * edges.max(),
            signs() * 2 ** rng.uniform(-60, 60, n),
            signs() * float(info.tiny) * 2 ** rng.uniform(-info.nmant, 4, n),
            close_to([0.5, 1, 1, 2, 0.5**0.5, 2**0.5, 2**0.5 - 1, np.log(2) / 2, np.log(2) / 4]),
            close_to([*edges, np.pi / 16, np.pi / 4, 8]),
            signs() * np.rint(2 ** rng.uniform(0, 42, n)) * (np.pi / 2),
        ]
        return rng.permutation(np.concatenate([group.astype(dtype) for group in groups]))


def samples(rng, dtype, count):
    if dtype.kind == "c":
        return from_parts(*(real_samples(rng, np.finfo(dtype).dtype, count) for _ in "xy"))
    return (real_samples if dtype.kind == "f" else random_bits)(rng, dtype, count // 10 * 10)


def operands(rule, loop, rng, count):
    """Inputs on which the rule's bound is promised."""
    if loop == (np.float16,):
        return [every_half()]
    arrays = [samples(rng, dtype, count) for dtype in loop]
    if len(loop) == 1 and loop[0].kind == "f":
        return [np.concatenate([*arrays, validation_vectors(rule.name, loop[0])[0]])]
    with np.errstate(all="ignore"):
        if loop[0].kind == "c" and rule.name in MODERATE_ONLY:
            return [_moderate(rng, array, MODERATE_ONLY[rule.name]) for array in arrays]
        if rule.name in ("power", "float_power") and loop[0].kind == "f":
            # Random exponents mostly overflow, so half are aimed across the range of results.
            aimed = rng.uniform(-1.05, 1.05, len(arrays[0])) * np.finfo(loop[0]).maxexp
            aimed /= np.log2(np.abs(arrays[0]))
            arrays[1][::2] = np.where(arrays[0] < 0, np.rint(aimed), aimed)[::2]
    return arrays


# Complex functions that overflow midway, or magnify a rounding, in NumPy as they do here: the
# bounds on the moduli of the operands for which their error is measured.
MODERATE_ONLY = {
    "multiply": (1e-15, 1e15),
    "square": (1e-15, 1e15),
    "divide": (1e-15, 1e15),
    "reciprocal": (1e-30, 1e30),
    "exp2": (1e-30, 4),
    "expm1": (1e-30, 4),
    "power": (0.25, 1.5),
    "float_power": (0.25, 1.5),
}


def _moderate(rng, like, bounds):
    size = np.exp(rng.uniform(*np.log(bounds), len(like)))
    size[::2] = rng.uniform(bounds[0], min(bounds[1], 4), len(like))[::2]
    return (size * np.exp(2j * np.pi * rng.random(len(like)))).astype(like.dtype)


def validation_vectors(name, dtype):
    """The inputs, outputs and limits with which NumPy tests its own function of this name."""
    path = VECTORS / f"umath-validation-set-{name}.csv"
    rows = [line.split(",") for line in path.read_text().splitlines()] if path.exists() else []
    rows = [row for row in rows if row[0] == f"np.{dtype}"]
    bits = (np.array([int(row[k], 16) for row in rows], f"u{dtype.itemsize}") for k in (1, 2))
    return *(column.view(dtype) for column in bits), np.array([int(row[3]) for row in rows])


def _erfcx(x):
    return mpmath.hyperu(0.5, 0.5, x * x) / mpmath.sqrt(mpmath.pi) if x > 10 else _scaled_erfc(x)


def _scaled_erfc(x):
    return mpmath.exp(x * x) * mpmath.erfc(x) if x > -30 else mpmath.inf


def _log_ndtr(x):
    if x > 0:
        return mpmath.log1p(-mpmath.ncdf(-min(x, 50)))
    return mpmath.log(_erfcx(-x / mpmath.sqrt(2)) / 2) - x * x / 2


def _erfcinv(y):
    """By Newton's method on the logarithm, from SciPy's value."""
    if y > 1:
        return -_erfcinv(2 - y)
    x = mpmath.mpf(-scipy.special.ndtri_exp(float(mpmath.log(y / 2))) / 2**0.5)
    for _ in range(2):
        x += mpmath.log(mpmath.erfc(x) / y) * _erfcx(x) * mpmath.sqrt(mpmath.pi) / 2
    return x


def _scaled_bessel(order, x):
    if abs(x) > 1e20:
        return mpmath.sign(x) ** order / mpmath.sqrt(2 * mpmath.pi * abs(x))
    return mpmath.besseli(order, x) * mpmath.exp(-abs(x))


def _digamma(x):
    if x > 0:
        return mpmath.digamma(x)
    return mpmath.digamma(1 - x) - mpmath.pi * mpmath.cospi(x) / mpmath.sinpi(x)


def _log_ratio(x, y):
    return np.where(abs(x - y) < y / 2, np.log1p((x - y) / y), np.log(x / y))


def _divergence(ufunc, usual):
    return lambda x, y: np.where((x > 0) & (y > 0), usual(x, y), ufunc(*np.float64([x, y])))


# What long double lacks. The arguments are finite.
_MPMATH = {
    "erf": mpmath.erf,
    "erfc": lambda x: mpmath.erfc(min(x, 50)),
    "erfcx": _erfcx,
    "ndtr": lambda x: mpmath.ncdf(max(min(x, 50), -50)),
    "log_ndtr": _log_ndtr,
    "gammaln": lambda x: mpmath.inf if x <= 0 and x % 1 == 0 else mpmath.loggamma(x).real,
    "gamma": mpmath.gamma,
    "psi": _digamma,
    "erfinv": mpmath.erfinv,
    "erfcinv": _erfcinv,
    "ndtri": lambda p: -mpmath.sqrt(2) * _erfcinv(2 * p),
    "exprel": lambda x: mpmath.expm1(x) / x,
    **{f"i{n}": partial(mpmath.besseli, n) for n in (0, 1)},
    **{f"i{n}e": partial(_scaled_bessel, n) for n in (0, 1)},
    **{f"j{n}": partial(mpmath.besselj, n) for n in (0, 1)},
}
_ROUGH_IN_SCIPY = ("j0", "j1")  # which rounds the phase of a large argument
# What SciPy or NumPy does not compute, or not accurately, in a wider type.
_WIDE = {
    "xlogy": lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log(y)),
    "xlog1py": lambda x, y: np.where((x == 0) & (y == y), 0, x * np.log1p(y)),
    "entr": lambda x: np.where(x < 0, -np.inf, np.where(x == 0, 0, -x * np.log(x))),
    "rel_entr": _divergence(scipy.special.rel_entr, lambda x, y: x * _log_ratio(x, y)),
    "kl_div": _divergence(scipy.special.kl_div, lambda x, y: x * _log_ratio(x, y) - x + y),
    "huber": lambda d, r: np.select(
        [d < 0, abs(r) <= d], [np.inf, r * r / 2], d * (abs(r) - d / 2)
    ),
    "i1": lambda x: np.where(abs(x) < 1e-20, x / 2 + 0, scipy.special.i1(x)),
    "i1e": lambda x: np.where(abs(x) < 1e-20, x / 2 + 0, scipy.special.i1e(x)),
    "logit": lambda p: np.where(p < 0.25, np.log(p / (1 - p)), 2 * np.arctanh(2 * p - 1)),
}


def _through_mpmath(function, ufunc, x):
    """Where SciPy gives an infinity, that stands."""
    result = ufunc(x).astype(np.longdouble)
    with mpmath.workdps(30):
        for i in np.flatnonzero(np.isfinite(x) & (x != 0) & np.isfinite(result)):
            value = function(mpmath.mpf(float(x[i])))
            fraction, exponent = mpmath.frexp(value) if mpmath.isfinite(value) else (value, 0)
            size = np.ldexp(np.longdouble(str(fraction).lstrip("+")), max(exponent, -9999))
            result[i] = size if value else np.copysign(0, result[i])
    return result


def _complex_log1p(z):
    small = 0.5 * np.log1p(z.real * (2 + z.real) + z.imag**2)
    usual = np.log1p(z)
    return from_parts(np.where(abs(z) < 0.25, small, usual.real), usual.imag)


def needs_mpmath(rule, dtype):
    return rule.name in (_MPMATH if dtype == np.float64 else _ROUGH_IN_SCIPY)


def true_values(rule, arrays):
    """The function's values, with eleven or more bits to spare."""
    dtype = arrays[0].dtype
    is_double = np.finfo(dtype).bits == 64
    wide = np.result_type(dtype, np.longdouble if is_double else np.float64)
    with np.errstate(all="ignore"):
        if needs_mpmath(rule, dtype):
            return _through_mpmath(_MPMATH[rule.name], rule.ufunc, *arrays)
        function = _WIDE.get(rule.name) or getattr(np, rule.name, None)
        function = rule.ufunc if function in (None, np.i0) else function
        if (rule.name, dtype.kind) == ("log1p", "c"):
            function = _complex_log1p
        return function(*(array.astype(wide) for array in arrays))


def ulp_errors(got, true, scale=None):
    """Errors in units of the last place of `scale`, by default the true value's magnitude.

    Infinity counts as the float after the largest, and a wrong NaN as an infinite error.
    """
    info = np.finfo(got.dtype)
    wide = true.real.dtype.type
    beyond = np.ldexp(wide(1), info.maxexp)
    with np.errstate(all="ignore"):
        gaps = []
        for pair in zip(_parts(got), _parts(true), strict=True):
            ours, theirs = (np.clip(x.astype(wide), -beyond, beyond) for x in pair)
            wrong_nan = np.where(np.isnan(ours) == np.isnan(theirs), 0, np.inf)
            gaps.append(np.where(np.isnan(ours - theirs), wrong_nan, abs(ours - theirs)))
        size = np.nan_to_num(abs(true) if scale is None else scale)
        _, exponent = np.frexp(np.clip(size, info.tiny, info.max))
        gap = np.hypot(*gaps) if len(gaps) == 2 else gaps[0]
        return (gap / np.ldexp(wide(1), exponent - 1 - info.nmant)).astype(float)


# The size of the terms that cancel near the zeros of some functions, as they do in SciPy's.
_TERMS = {
    "psi": lambda x: np.where(x < 0, np.log(3 - x), 0),
    "kl_div": lambda x, y: np.fmax(x * np.fmax(1, abs(np.log(x / y))), y),
    **dict.fromkeys(("j0", "j1"), lambda x: np.where(abs(x) > 2, abs(x) ** -0.5, 0)),
}


def errors(rule, arrays, got):
    true = true_values(rule, arrays)
    if rule.name.startswith("logaddexp"):  # a sum, whose terms may cancel
        peak = np.maximum(*arrays)
        with np.errstate(invalid="ignore"):
            return ulp_errors(got, true, np.fmax.reduce(np.abs([true, peak, true - peak])))
    if rule.name in _TERMS:
        with np.errstate(all="ignore"):
            terms = _TERMS[rule.name](*(x.astype(true.dtype) for x in arrays))
            return ulp_errors(got, true, np.fmax(abs(true), terms))
    return ulp_errors(got, true)
