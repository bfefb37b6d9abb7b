"""Compare what a Numba function does to lazy arrays with what it does to real ones."""

import warnings

import numpy as np

import lazyjit

BACKENDS = ("cpu", "numba", "numpy")
LENGTH = 1003  # leaves a tail at every vector width


def operand(code, seed=0, *, is_wild=False):
    """Small numbers of either sign, with extremes among them if it is wild."""
    dtype, random = np.dtype(code), np.random.default_rng(seed)
    if dtype.kind == "c":
        parts = [operand(code.lower(), seed + k, is_wild=is_wild) for k in (10, 20)]
        return np.stack(parts, -1).view(dtype).ravel()
    values = (random.normal(size=LENGTH) * (2 if dtype.kind == "f" else 20)).astype(float)
    values = (values if dtype.kind == "f" else values.astype(np.int64)).astype(dtype)
    if is_wild and dtype.kind != "b":
        limits = (np.finfo if dtype.kind == "f" else np.iinfo)(dtype)
        extremes = [0, limits.min, limits.max]
        extremes += [-0.0, np.inf, -np.inf, np.nan] if dtype.kind == "f" else []
        values[::5] = random.choice(np.array(extremes, dtype), len(values[::5]))
    return values


def bits(value):
    """What is the same exactly if the types and the bits are, but for those of a NaN."""
    if isinstance(value, tuple | list):
        return type(value), [bits(item) for item in value]
    if not isinstance(value, np.ndarray):
        return type(value), repr(value)
    canonical = np.where(value == value, value, np.nan) if value.dtype.kind in "fc" else value
    return value.dtype, value.shape, value.strides, canonical.tobytes()


def outcome(function, *args):
    """A call's result or error, its warnings with their lines, and its arguments afterwards."""
    args = [x.copy("K") if isinstance(x, np.ndarray) else x for x in args]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", RuntimeWarning)
        try:
            result = bits(function(*args))
        except (ArithmeticError, AssertionError, LookupError, TypeError, ValueError) as error:
            result = type(error), error.args
    return result, [str(x.message) for x in caught if x.category is RuntimeWarning], bits(args)


def lazily(function):
    """The function on lazy arrays, with a real result."""

    def call(*args):
        return np.asarray(function(*(lazyjit.lazy(x) if np.ndim(x) else x for x in args)))

    return call


def assert_fuses(function, *args, backend="cpu"):
    """Gives the warnings."""
    with lazyjit.options(backend=backend, strict=True):
        got = outcome(lazily(function), *args)
    assert got == outcome(function, *args)
    return got[1]
