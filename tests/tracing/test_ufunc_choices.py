"""Within a call, a ufunc gives one result for one operand, however that is held or read."""

import numpy as np
import pytest

import lazyjit
from lazyjit.frontend.elementwise import RULES
from tests.tracing.helpers import N, untraceable

X = np.random.default_rng(0).uniform(0.1, 0.9, N)


def differing(function, x=X, count=4):
    """Operands for which NumPy's result is not the kernels'."""
    found = x[lazyjit.trace(lambda x: function(x))(x) != function(x)]  # noqa: PLW0108
    if not len(found):
        pytest.skip("this machine's NumPy gives the kernels' bits")
    return found[:count]


def in_a_helper(value):
    return np.tan(value)


def after_giving_up(x, value):
    assert np.tan(x).max() > 0
    for i in range(1000):
        direct, helped = np.tan(value * x[i] ** 0), in_a_helper(np.array([value]))[0]
    return direct if direct == helped == np.tan(value) else None


def masked(x, value):
    out = np.full(3, value)
    np.tan(out, out=out, where=np.array([True, False, True]), order="F")
    return out[0] if out[1] == value else None


WAYS = {
    "an argument": lambda x, value: np.tan(value),
    "a NumPy scalar": lambda x, value: np.tan(np.float64(value)),
    "a constant": lambda x, value: np.tan(float(repr(value))),
    "a list": lambda x, value: np.tan([float(repr(value))] * 2)[1],
    "a folded element": lambda x, value: float(np.tan(np.array([float(repr(value))]))[0]) + 0,
    "an element": lambda x, value: np.tan(x[0]),
    "an element that was read": lambda x, value: np.tan(float(x[0])),
    "a small array": lambda x, value: np.tan(x[:3])[0],
    "a fallback": lambda x, value: np.tan(x[:3], order="F")[0],
    "a fallback in place": masked,
    "an array with no proxy": lambda x, value: np.tan(x[:3].astype(">f8"))[0],
    "a helper": lambda x, value: in_a_helper(value),
    "map": lambda x, value: next(iter([*map(np.tan, [value])])),
    "after giving up": after_giving_up,
}


@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_hold_an_operand_gives_the_elements_result(way):
    traced = lazyjit.trace(lambda x, value: (np.tan(x)[0], WAYS[way](x, value)))
    for value in differing(np.tan).tolist() * 2:
        element, other = traced(np.full(N, value), value)
        assert element == other != np.tan(value)


def test_powers_and_warnings_after_giving_up():
    @lazyjit.trace
    def f(x):
        first = (x**0.37).max() + 0.0
        assert first > 0
        for i in range(1000):
            last, again, python = x[i] ** 0.37, x[i], float(x[i]) ** 0.37
            again **= 0.37
            undefined = (-x[i]) ** 0.37 if i == 999 else None
        return first, last, again, python, undefined

    value = differing(lambda x: x**0.37)[0]
    with pytest.warns(RuntimeWarning, match="invalid value") as heard:
        first, last, again, python, undefined = f(np.full(N, value))
    assert first == last == again
    assert (python, bool(np.isnan(undefined))) == (float(value) ** 0.37, True)
    assert [w.lineno for w in heard] == [f.__code__.co_firstlineno + 7]


def test_what_is_pending_when_a_call_gives_up_agrees_with_what_kernels_gave():
    @lazyjit.trace
    def f(x):
        first = float(np.tan(x).max()) + 0
        pending = np.tan(x[:3] * 1)
        for _ in range(30_000):
            pass
        return first, pending[0]

    first, later = f(np.full(N, differing(np.tan)[0]))
    assert first == later


def test_a_ufunc_that_numpy_began_before_the_arrays_grew_stays_numpys():
    @lazyjit.trace
    def f(value):
        untraceable()
        return np.tan(value), np.tan(np.full(N, value))[0]

    for value in [*differing(np.tan).tolist(), 0.0]:
        with lazyjit.metrics.scope() as counted:
            scalar, element = f(value)
        assert scalar == element
        assert counted["numpy::tan"] == (value != 0)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64, np.complex128])
def test_scalars_match_elements_for_each_approximated_ufunc(dtype):
    names = ["exp", "log", "sin", "arctan", "power", "absolute", "multiply", "divide"]
    assert all(any(rule.ulps for rule in RULES[name]) for name in names)
    ufuncs = [getattr(np, name) for name in names]

    @lazyjit.trace
    def f(x, value):
        return [(u(*[x] * u.nin)[0], u(*[value] * u.nin)) for u in ufuncs]

    for value in (X[:40] + 1j * X[40:80] if dtype is np.complex128 else X[:40]).astype(dtype):
        for element, scalar in f(np.full(50, value), value):
            assert (type(scalar), scalar) == (type(element), element)
    assert f.cache_info().misses == 1


@pytest.mark.parametrize("exponent", [3, 2.5, 0.37])
def test_a_power_of_a_numpy_scalar_is_the_ufuncs_and_of_a_float_is_pythons(exponent):
    f = lazyjit.trace(
        lambda x, s, t: ((x**exponent)[0], s**exponent, pow(s, exponent), t**exponent)
    )
    for value in [*differing(lambda x: x**exponent), *X[:4]]:
        element, operator, builtin, python = f(np.full(50, value), value, float(value))
        assert element == operator == builtin
        assert (type(python), python) == (float, float(value) ** exponent)


def test_functions_made_of_ufuncs_give_a_number_the_elements_result():
    f = lazyjit.trace(lambda x, value: (np.sinc(x)[0], np.sinc(value)))
    for value in differing(np.sinc).tolist():
        element, scalar = f(np.full(50, value), value)
        assert (type(scalar), scalar) == (np.float64, element)


def test_an_outer_product_that_falls_back_matches():
    f = lazyjit.trace(
        lambda x: (np.arctan2(x, 2.0)[0], np.arctan2.outer(x[:2], [2.0], casting="safe"))
    )
    element, table = f(np.full(N, differing(lambda x: np.arctan2(x, 2.0))[0]))
    assert table.tolist() == [[element]] * 2


def test_a_replay_refuses_an_integer_that_numpy_refuses():
    f = lazyjit.trace(lambda x, n: x * np.log(n))
    f(X, 3)
    with pytest.raises(TypeError):
        f(X, 10**30)
