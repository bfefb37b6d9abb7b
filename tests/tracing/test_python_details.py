"""Corners of Python and NumPy in which a trace could show."""

import threading
import warnings
from types import SimpleNamespace

import numpy as np
import pytest

import lazyjit
from lazyjit import events
from lazyjit.tracing import dispatch
from tests.tracing.helpers import N, attempt, data, like_plain, repeat

SHARED = 0.0


def heard(function, *calls):
    """For each call, its warnings."""
    found = []
    for args in calls:
        with warnings.catch_warnings(record=True, action="always") as caught:
            function(*args)
        found.append([(w.category, str(w.message), w.filename, w.lineno) for w in caught])
    return found


def with_a_branch(x, k):
    y = x * np.log(k)
    return y if x.max() > 0 else x


def ignoring(x, k):
    with np.errstate(divide="ignore"):
        return x + np.log(k)


def caught(x, k):
    try:
        return x + np.log(k)
    except RuntimeWarning:
        return x


WARNING = {
    "a constant": lambda x, k: x + np.log(0.0),
    "a list": lambda x, k: x[:2] + np.log([1.0, 0.0]),
    "an argument": lambda x, k: x + np.log(k),
    "an exact ufunc": lambda x, k: x + np.sqrt(k - 1),
    "an operator": lambda x, k: x + 1 / np.float64(k),
    "an integer": lambda x, k: x + np.int8(100) * np.int8(2 - k),
    "a comparison": lambda x, k: x + (np.log(k) > 0),
    "a cast": lambda x, k: x + float(np.complex128(k)),
    "a reduction": lambda x, k: x + np.mean([]),
    "a branch": with_a_branch,
    "ignored": ignoring,
    "caught": caught,
}


@pytest.mark.parametrize("size", [5, N])
@pytest.mark.parametrize("name", WARNING)
def test_plain_values_warn_once_a_call_on_their_line(name, size, backend, monkeypatch):
    monkeypatch.setattr(dispatch, "CALLS_BEFORE_ENTRY", 2)
    calls = [(data(size), k) for k in (1.0, 1.0, 1.0, 1.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0)]
    want = heard(WARNING[name], *calls)
    assert heard(lazyjit.trace(WARNING[name], backend=backend), *calls) == want
    assert any(want) or name == "ignored"


@pytest.fixture(params=["numpy", "cpu"])
def backend(request):
    return request.param


def test_a_constant_that_warns_is_replayed():
    f = lazyjit.trace(WARNING["a constant"], backend="numpy")
    heard(f, *[(data(), 0.0)] * 3)
    assert f.cache_info().hits == 2


@pytest.mark.parametrize("size", [5, N])
def test_a_scalars_warning_reaches_a_handler(size):
    f = lazyjit.trace(caught, backend="numpy")
    with warnings.catch_warnings(action="error"):
        assert [f(data(size), k)[0] for k in (1.0, 0.0, 0.0)] == [data()[0]] * 3


@pytest.mark.parametrize("size", [5, N])
def test_stacklevel_two_names_the_caller(size, monkeypatch):
    monkeypatch.setattr(dispatch, "CALLS_BEFORE_ENTRY", 2)

    def deprecated(x):
        y = x * 2
        warnings.warn("old", DeprecationWarning, stacklevel=2)
        return y

    calls = [(data(size),)] * 5
    assert heard(lazyjit.trace(deprecated, backend="numpy"), *calls) == heard(deprecated, *calls)


@like_plain
def test_a_converted_nan_is_one_object(jit):
    @jit
    def f(x):
        losses = [float(np.sqrt(x - offset).mean()) for offset in (9, 0.5)]
        first = losses[0]
        return losses.index(min(losses)), first in losses, losses == [*losses], {first: 1}[first]

    return repeat(f, data())


@like_plain
def test_a_dict_that_changes_while_it_is_iterated(jit):
    def renamed(x, table):
        seen = []
        for key in table:
            seen.append(key)
            if key == "a":
                del table[key]
                table["z"] = x * 2
        return seen

    def grown(x, table):
        for key in table:
            table[key * 2] = x * 2

    def undone(x, table):
        for key, value in table.items():
            table["extra"] = x * value
            del table["extra"]
            table[key] = x + 1
        return table

    return [
        attempt(jit(caller), data(), function, dict.fromkeys(keys, 1))
        for function in (renamed, grown, undone)
        for keys in ("a", "abc", "cba")
        for caller in (lambda x, f, table: f(x, table), lambda x, f, table: f(x, {**table}))
    ]


@like_plain
def test_a_list_or_tuple_that_comes_back_unchanged_is_the_same_object(jit):
    @jit
    def f(x, pair, items):
        mine = [x + 1, x]
        same = pair * 1, pair + (), pair[:], np.diff(items, n=0), np.diff(mine, n=0)
        return x * 2, same, mine

    pair, items = (1, 2), [3, 4]
    return [
        (y, [a is b for a, b in zip(same, (pair, pair, pair, items, mine), strict=True)])
        for y, same, mine in repeat(f, data(), pair, items)
    ]


@like_plain
def test_a_replay_sees_a_change_to_legacy_printing(jit):
    ways = [repr, lambda s: f"{s!r}", lambda s: "%r" % (s,), lambda s: str([s])]  # noqa: UP031
    f, found = jit(lambda x, show, s: (x * 2, show(s))), []
    for legacy in (False, "1.25", False):
        with np.printoptions(legacy=legacy):
            found += [f(data(), show, np.float64(1.5)) for show in ways]
    return found


def test_a_global_or_a_closure_variable_never_holds_a_lazy_value():
    kept, seen, thread = 0.0, set(), threading.get_ident()

    @lazyjit.trace(backend="numpy")
    def f(x):
        global SHARED, NEW  # noqa: PLW0603
        nonlocal kept
        SHARED, kept = x * 2, x + 1
        NEW = (SHARED := SHARED + kept) * 2
        for kept in (x - 1, x - 2):  # noqa: B007
            SHARED += NEW
        return SHARED + kept

    def look(event):
        if isinstance(event, events.Recorded) and threading.get_ident() == thread:
            seen.update(map(type, (SHARED, kept, globals().get("NEW", 0.0))))

    globals().pop("NEW", None)
    with events.listening(look):
        result = f(data())
    assert seen <= {float, np.ndarray}
    assert seen
    np.testing.assert_array_equal(result, 16 * data() + 3)
    np.testing.assert_array_equal(kept, data() - 2)


def with_one_name(x, state):
    levels = np.unique(x * 2)
    levels.resize(60)
    return levels


def with_two_names(x, state):
    first = second = x * 2
    first.resize(3)
    return second


def with_a_view(x, state):
    whole = x * 2
    head = whole[:3]
    whole.resize(20)
    return head


def of_an_argument(x, state):
    x.resize(3)


def of_an_attribute(x, state):
    state.buffer.resize(len(state.buffer) + 1)


def in_a_helper(x, state):
    state.buffer += x[0]
    before = state.buffer.sum() + x.sum()
    of_an_attribute(x, state)
    state.buffer += 1
    return before, with_one_name(x, state), attempt(with_a_view, x, state)


def unchecked(x, state):
    y = x * 2
    y.resize(5, refcheck=False)
    z = np.unique(x + np.arange(N))
    z.resize(7, refcheck=False)
    return y, z


@pytest.mark.parametrize(
    "function",
    [with_one_name, with_two_names, with_a_view, of_an_argument, of_an_attribute],
)
def test_resize_accepts_and_refuses_what_numpy_does(function):
    def program(jit):
        x, state = data(), SimpleNamespace(buffer=data())
        return [attempt(jit(function), x, state) for _ in range(2)], state.buffer

    like_plain(program, EagerCall=2)()


@like_plain
def test_a_trace_goes_on_around_a_helper_that_resizes(jit):
    state = SimpleNamespace(buffer=data())
    return [repeat(jit(f), data(), state) for f in (in_a_helper, unchecked)], state.buffer


def test_resize_never_cuts_a_view_off_from_its_array():
    def reshaped(x):
        y = x * 2
        tail = y[1:]
        y.resize((2, len(x) // 2), refcheck=False)
        y[-1] = 0
        return tail[-1]

    def grown(x):
        y = x * 2
        tail = y[1:]
        _ = y.resize(2 * len(x))
        return tail

    assert lazyjit.trace(reshaped)(np.ones(40_000)) == 0
    with pytest.raises(ValueError, match="cannot resize"):
        lazyjit.trace(grown)(np.ones(40_000))


@like_plain(Trace=1, Replay=2)
def test_a_numpy_scalar_is_subscripted_as_its_array_is(jit):
    @jit
    def f(x, scale):
        column = scale[..., None]
        column += 1  # a new array each time, so neither the scalar nor the next call sees it
        return x * column, scale[()], scale[...], scale[None, None], np.True_[None]

    return [f(data(N), np.float32(scale)) for scale in (2, 3, 4)]


@like_plain
def test_a_numpy_scalar_has_no_first_item(jit):
    f = jit(lambda x, scale, key: x.sum() + scale[key])
    keys = (0, slice(1), "name", 1.5, None, True)
    return [attempt(f, data(N), np.float64(2), key) for key in keys]


@pytest.mark.parametrize(
    ("shape", "index_shape", "dtype"),
    [(4, 2, "f8"), (4, 2, "f4"), (4, (1, 2), "f8"), ((4, 3), 2, "f8")],
    ids=["a vector", "a cast", "a table of values", "rows"],
)
def test_a_scatter_warns_under_the_name_that_numpy_gives_it(shape, index_shape, dtype):
    def scatter(index, values):
        totals = np.full(shape, np.inf)
        np.add.at(totals, index, values)
        return totals

    index = np.zeros(index_shape, int)
    args = index, np.full(np.empty(shape)[index].shape, -np.inf, dtype)
    assert heard(lazyjit.trace(scatter, strict=True), args) == heard(scatter, args) != [[]]
