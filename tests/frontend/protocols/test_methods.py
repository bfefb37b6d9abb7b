"""Lazy values have all of NumPy's interface, found by walking NumPy and not from a list."""

import copy
import operator
import pickle
import warnings
from collections import deque
from collections.abc import Iterable, Iterator

import numpy as np
import pytest
from numpy.testing.overrides import get_overridable_numpy_array_functions

import lazyjit
from lazyjit import frontend
from lazyjit.frontend.protocols.methods import HIDDEN
from tests.frontend.harness import assert_same, real

pytestmark = pytest.mark.usefixtures("on_numpy")

# Their results tell of the object or its address, or they reach outside the process.
UNCOMPARABLE = {
    "__class__", "__class_getitem__", "__dir__", "__doc__", "__getattribute__", "__getstate__",
    "__init__", "__init_subclass__", "__new__", "__reduce__", "__reduce_ex__", "__sizeof__",
    "__subclasshook__", "__setattr__", "__delattr__", "dump", "tofile", "resize",
}  # fmt: skip
NOT_DETERMINED = {"empty_like", "save", "savez", "savez_compressed", "savetxt", "empty"}


def square():
    return np.array([[4, 1, 0], [1, 3, 1], [0, 1, 2]])


def attempts(make):
    """Argument lists, of which most functions accept at least one."""
    yield from ((), (1,), (0, 1), ([0, 2],), ("f4",), (make(),), (make(), 1), (make(), make()))


def outcome(function, *args):
    try:
        with warnings.catch_warnings(action="ignore"):
            return real(function(*args))
    except Exception as error:
        return error


def assert_alike(got, want):
    numbers = isinstance(want, np.ndarray | np.generic) and want.dtype.kind in "biufc"
    if isinstance(want, list | tuple):
        assert type(got) is type(want)
        for pair in zip(got, want, strict=True):
            assert_alike(*pair)
    elif numbers or isinstance(want, Exception | int | float | complex | str | bytes | None):
        assert_same(got, want)
    elif isinstance(want, Iterator):
        assert_alike(real(list(got)), list(want))
    elif type(want).__name__ == "flagsobj":
        assert got == want
    else:
        assert type(got) is type(want)


def assert_members_agree(name, make):
    def use(value, *args):
        member = getattr(value, name)
        return member(*args) if callable(member) else member

    def lazily():
        return make(lazyjit.lazy(square()))

    def eagerly():
        return make(square())

    for mine, theirs in zip(attempts(lazily), attempts(eagerly), strict=True):
        lazy, plain = lazily(), eagerly()
        want, got = outcome(use, plain, *theirs), outcome(use, lazy, *mine)
        if want is NotImplemented:  # the operator as a whole must refuse too
            assert isinstance(got, TypeError)
        elif name == "__ipow__" and len(theirs) == 2:
            continue  # no statement passes a modulus
        elif not (isinstance(want, TypeError) and name.startswith("__")):
            assert_alike(got, want)
            assert isinstance(want, Exception) or np.array_equal(real(lazy), plain)


@pytest.mark.parametrize("name", sorted(set(dir(np.ndarray)) - UNCOMPARABLE - set(HIDDEN)))
def test_an_array_has_each_member_of_ndarray(name):
    assert_members_agree(name, lambda a: a * 2)


@pytest.mark.parametrize(
    "name", sorted(n for n in dir(np.float64) if n[0] != "_" and n not in UNCOMPARABLE)
)
def test_a_scalar_has_each_member_of_a_numpy_scalar(name):
    assert_members_agree(name, lambda a: a.mean())


def overridable():
    functions = get_overridable_numpy_array_functions()
    public = [f for f in functions if f.__module__ in ("numpy", "numpy.linalg", "numpy.fft")]
    dispatching = [
        f for f in public if type(f) is type(np.sum) and f.__name__ not in NOT_DETERMINED
    ]
    found = [
        f for f in dispatching if getattr(eval(f.__module__, {"numpy": np}), f.__name__, 0) is f
    ]
    return sorted(found, key=lambda f: (f.__module__, f.__name__))


@pytest.mark.parametrize("function", overridable(), ids=lambda f: f"{f.__module__}.{f.__name__}")
def test_each_overridable_function_takes_lazy_arrays(function):
    for first in (lambda a: a * 1.5, lambda a: a[0] // 2, lambda a: [a[0], a[1]]):

        def lazily(first=first):
            return first(lazyjit.lazy(square()))

        def eagerly(first=first):
            return first(square())

        for mine, theirs in zip(attempts(lazily), attempts(eagerly), strict=True):
            want, got = outcome(function, eagerly(), *theirs), outcome(function, lazily(), *mine)
            assert_alike(got, want)


def test_lazy_values_pass_for_numpys():
    array = lazyjit.lazy(square()) * 0.5
    total = array.sum()
    assert isinstance(array, np.ndarray)
    assert isinstance(total, float)
    assert np.isscalar(total)
    assert not isinstance(total, np.ndarray | Iterable)
    assert not hasattr(array, "columns")
    assert {total: "found"}[6.5] == "found"


@pytest.mark.parametrize(
    "clone", [copy.copy, copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))]
)
def test_a_clone_keeps_its_values_when_the_original_changes(clone):
    array = lazyjit.lazy(square()) + 1
    kept = clone(array)
    array += 1
    np.testing.assert_array_equal(real(kept), square() + 1)


def test_an_operand_that_opts_out_of_ufuncs_gets_its_turn_with_a_real_array():
    class Unit:
        __array_ufunc__ = None

        def __rmul__(self, other):
            return type(other)

    assert lazyjit.lazy(square()) * Unit() is np.ndarray


def test_a_subclass_keeps_its_own_arithmetic():
    masked = np.ma.masked_equal(square(), 0)
    result = operator.add(lazyjit.lazy(square()), masked)
    assert result.tolist() == (square() + masked).tolist()


def test_lazy_arrays_in_any_container_reach_numpy():
    class Rows:
        def __init__(self, rows):
            self.rows = rows

        def __len__(self):
            return len(self.rows)

        def __getitem__(self, k):
            return self.rows[k]

    rows = list(lazyjit.lazy(square()) + 0)
    for container in (deque, Rows):
        result = np.concatenate(container(rows))
        assert isinstance(result, frontend.Lazy)
        np.testing.assert_array_equal(real(result), square().ravel())
