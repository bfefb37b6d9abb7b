"""Run a snippet on real arrays and on lazy ones, and compare all that can be observed."""

import warnings
from functools import cache, partial
from types import ModuleType

import numpy as np
import pytest

import lazyjit
from lazyjit import frontend
from lazyjit.frontend.concrete.ndarrays import is_writeable
from lazyjit.frontend.concrete.nesting import leaves, map_leaves

LAYOUTS = {
    "C": lambda x: x,
    "F": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, -1)[..., ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "permuted": lambda x: np.moveaxis(np.moveaxis(x, 0, -1).copy(), -1, 0),
    "broadcast": lambda x: np.broadcast_to(x[:1], x.shape),
}
# Which functions return a view of their own temporary varies, and rules follow this version.
IS_OLDER = np.lib.NumpyVersion(np.__version__) < "2.4.0"
TOLERANCES = {2: 2e-2, 4: 1e-4, 8: 1e-11}


class Routed:
    """NumPy, with its calls sent to the frontend as the tracer's hooks send them."""

    def __init__(self, source=np):
        self.source = source

    def __getattr__(self, name):
        value = getattr(self.source, name)
        if isinstance(value, ModuleType | np.ufunc) or frontend.handles_subscript(value):
            return Routed(value)
        return partial(_call, value) if frontend.handles(value) else value

    def __call__(self, *args, **kwargs):
        return _call(self.source, *args, **kwargs)

    def __getitem__(self, key):
        return frontend.subscript(self.source, key)


def _call(function, /, *args, **kwargs):
    return frontend.call(function, args, kwargs)


def operands(dtype="f8", layout="C"):
    """A maker for each array that snippets name."""
    return {name: partial(_laid_out, layout, array) for name, array in _drawn(dtype).items()}


def _laid_out(layout, array):
    return LAYOUTS[layout](array.copy())


@cache
def _drawn(dtype):
    rng, dtype = np.random.default_rng(0), np.dtype(dtype)

    def draw(*shape):
        parts = rng.uniform(0 if dtype.kind == "u" else -4, 6, (2, *shape))
        numbers = parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]
        return numbers > 1 if dtype.kind == "b" else numbers.astype(dtype)

    arrays = {"a": draw(5, 6), "b": draw(5, 6), "t": draw(4, 5, 6), "s": draw(5, 5)}
    arrays |= {"v": draw(6), "w": draw(6), "p": draw(7, 3), "big": draw(30, 40), "n": draw(5, 6)}
    if dtype.kind in "fc":
        arrays["n"][[0, 1, 3, 4], [0, 2, 2, 5]] = np.nan, np.nan, np.nan, np.inf
    arrays["m"] = rng.random((5, 6)) > 0.4
    arrays["i"] = np.array([0, 3, -1, 3, 2])
    arrays["k"] = rng.integers(0, 5, (5, 6))
    return arrays


@cache
def _compiled(source):
    *statements, last = source.split("; ")
    return compile("\n".join([*statements, f"result = {last}"]), "<snippet>", "exec")


def real(value):
    """Nested results with their lazy values made real, by one sync."""
    lazies = [leaf for leaf in leaves(value) if isinstance(leaf, frontend.Lazy)]
    frontend.hand_over(lazies, "the test compares it", final=True)
    return map_leaves(value, lambda x: x._real if isinstance(x, frontend.Lazy) else x)


def _evaluate(source, names):
    exec(_compiled(source), names)
    return names["result"]


def eager(source, arrays):
    try:
        return _evaluate(source, {"np": np, **arrays})
    except Exception as error:
        return error


class Repeatable(frontend.Listener):
    def unrepeatable(self, reason, site):
        pytest.fail(f"a replay is ruled out: {reason}")


def lazily(source, arrays, listener):
    with frontend.Recorder(listener):
        try:
            proxies = {name: lazyjit.lazy(array) for name, array in arrays.items()}
            return real(_evaluate(source, {"np": Routed(), **proxies}))
        except Exception as error:
            lazyjit.sync()
            return error


def _sized_type(value):
    """On Windows lazyjit gives `int32` for NumPy's equal `intc`. Elsewhere they are one type."""
    return {np.intc: np.int32, np.uintc: np.uint32}.get(type(value))


def assert_same_values(got, want, exact=False):
    assert type(got) in (type(want), _sized_type(want))
    assert (got.dtype, got.shape) == (want.dtype, want.shape)
    if got.tobytes() == want.tobytes():
        return
    if want.dtype.kind not in "fc" or exact:
        np.testing.assert_array_equal(got, want)
        if want.dtype.kind == "f":
            np.testing.assert_array_equal(
                np.signbit(got) | np.isnan(got), np.signbit(want) | np.isnan(want)
            )
        return
    tolerance = TOLERANCES[want.real.dtype.itemsize]
    scale = float(np.abs(np.asarray(want)[np.isfinite(want)]).max(initial=1))
    np.testing.assert_allclose(got, want, rtol=0, atol=tolerance * scale)


def used_strides(array):
    """The strides that tell where elements are."""
    return [s for s, n in zip(array.strides, array.shape, strict=True) if n > 1 and array.size]


def assert_same(got, want, arrays=({}, {}), exact=False):
    """Types, values, memory order, writeability, ownership, and which operands share memory."""
    if isinstance(got, Exception) and not isinstance(want, Exception):
        raise got
    assert type(got) in (type(want), _sized_type(want)), f"{got!r} is not like {want!r}"
    if isinstance(want, list | tuple):
        for pair in zip(got, want, strict=True):
            assert_same(*pair, arrays, exact)
    elif isinstance(want, np.ndarray):
        assert_same_values(got, want, exact)
        assert used_strides(got) == used_strides(want), f"strides {got.strides}, not {want.strides}"
        assert is_writeable(got) == is_writeable(want), "the writeable flags differ"
        assert got.flags.owndata == want.flags.owndata or IS_OLDER, "only one is a view"
        relations = [
            {name: (result is x, np.shares_memory(result, x)) for name, x in own.items()}
            for result, own in zip((got, want), arrays, strict=True)
        ]
        assert relations[0] == relations[1], "other memory is shared"
    elif isinstance(want, np.generic | float | complex):
        assert_same_values(np.asarray(got), np.asarray(want), exact)
    elif not isinstance(want, Exception):
        assert got == want


def check(source, makers=None, exact=False, listener=None):
    """Assert that a snippet does the same lazily. Returns the counters, and NumPy's outcome."""
    makers, names = makers or operands(), _compiled(source).co_names
    mine, theirs = ({n: make() for n, make in makers.items() if n in names} for _ in range(2))
    with warnings.catch_warnings(action="ignore"), lazyjit.metrics.scope() as counters:
        want, got = eager(source, theirs), lazily(source, mine, listener)
    assert_same(got, want, (mine, theirs), exact)
    for name in theirs:
        assert_same_values(mine[name], theirs[name], exact)
    return counters, want


def fallbacks(counters):
    return sorted(name for name in counters if name.startswith("numpy::"))
