"""Indices that move from call to call share a replay, and keep NumPy's meaning."""

import itertools
import types
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import lazyjit
from lazyjit.tracing import dispatch
from tests.tracing.helpers import assert_same, attempt, data
from tests.writes import pages_stored

# Positions on an axis of 20, from either end.
MOVES = [3, 5, 0, -7, 11, 3, np.int64(2), np.int64(9), -20]
ORDERS = {
    "C": lambda x: x,
    "F": np.asfortranarray,
    "strided": lambda x: np.repeat(x, 2, axis=0)[::-2],
}


def masked_row(x, i):
    row = x[i]
    row[row > 25] = 0


def kept_view(x, i):
    row, before = x[i], x[i].copy()
    x *= 2
    row[1:] += before[:-1]
    return row.sum(), before


def swap(x, i):
    x[[i, 1]] = x[[1, i]]


def made_within(x, i):
    y = np.zeros_like(x)
    y[i] = x[0]
    y[:, i] += 1
    return y, (x * 2)[i] + y[3]


def turns(x, i):
    for t in (i % 8, i % 8 + 1, i % 8 + 2):
        x[t + 1, 1:-1] = x[t, 2:] - x[t, :-2]


def written_twice(x, i):
    x[i] = x[3] + 1
    old = x[5] * 2
    x[5] = x[i] + x[:, 0][i]
    return old


def scattered_row(x, i):
    x[i, np.array([4, 1, 4])] = x[0, :3]
    np.add.at(x[i], np.array([2, 2, 7]), 1.0)


def into_out(x, i):
    np.add(x[i], 1, out=x[i + 1], where=x[0] > 20)


def fill_element(x, i):
    x[i, -1 - i] = x[i + 1, i] + 1


PROGRAMS = {
    "row": lambda x, i: x[i] * 2,
    "column": lambda x, i: x[:, i].sum(),
    "element": lambda x, i: x[i, i + 1] + x[..., i][2],
    "new axes": lambda x, i: x[None, ..., i, None] + 1,
    "window": lambda x, i: x[i : i + 4].sum(axis=0),
    "backwards": lambda x, i: x[i + 6 : i : -2, ::3] + 1,
    "tile": lambda x, i: x[i : i + 3, i + 1 : i + 5].ravel() + 1,
    "reshaped": lambda x, i: x.reshape(-1)[i : i + 6].reshape(2, 3).T + 1,
    "slice object": lambda x, i: x[np.s_[i : i + 2, 1]] + 1,
    "with an array": lambda x, i: x[i, np.array([3, 0])] + x[np.array([1, 2]), i],
    "with a mask": lambda x, i: x[i, x[0] > 25].sum(),
    "constant": lambda x, i: np.arange(20)[i : i + 5] + np.zeros(20)[i] + np.array(20 * [2])[i],
    "product": lambda x, i: x[i : i + 4] @ x,
    "sorted": lambda x, i: np.sort(x[:, i]),
    "roll": lambda x, i: np.roll(x, i, axis=0) - np.roll(x, (1, -i), axis=(0, 1)),
    "flat roll": lambda x, i: np.roll(x, 100 * i),
    "slice call": lambda x, i: x[slice(i, i + 2), slice(3)] + 1,
    "divmod": lambda x, i: x[divmod(7 * i + 1, 20)] + x[0],
    "arange": lambda x, i: x[np.arange(i, i + 3)] * np.arange(i, i + 20),
    "take": lambda x, i: np.take(x, i, axis=1) + x.take([i, 2], 0) + x.take(i),
    **{f.__name__: f for f in (masked_row, kept_view, swap, made_within, turns)},
    **{f.__name__: f for f in (written_twice, scattered_row, into_out, fill_element)},
}


def compare(function, calls, make=lambda: data((20, 20)), **options):
    """Give the traces that these calls take, which must all do what NumPy does."""
    traced = lazyjit.trace(function, **options)
    for call in calls:
        ours, theirs = make(), make()
        assert_same(attempt(traced, ours, *call), attempt(function, theirs, *call), str(call))
        assert_same(ours, theirs, f"{call}: the argument")
    return traced.cache_info().misses


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("name", PROGRAMS)
def test_every_position_shares_a_replay(name, order):
    def make():
        return ORDERS[order](data((20, 20)))

    backend = "cpu" if order == "C" else "numpy"
    assert compare(PROGRAMS[name], [(i,) for i in (3, 5, 0, 9, 7, 3)], make, backend=backend) <= 3
    compare(PROGRAMS[name], [(i,) for i in (*MOVES, 19, 20, -21)], make, backend="numpy")


def pivoted(x):
    best = np.argmax(x[:, 0])
    x[[0, int(best)]] = x[[int(best), 0]]
    x[best] -= x[0] * 2 + x[1] * 3


COMPUTED = {
    "row": lambda x: x[np.argmax(x[0])] * 2 + x[0] * 3,
    "int": lambda x: x[:, int(x[0, 0]) % 20] * 2 + x[0] * 3,
    "window": lambda x: x[(k := x[0].argmin() // 2) : k + 4] * 2 + x[0] * 3 - 1,
    "roll": lambda x: np.roll(x, -x[0].argmax(), 1) + np.roll(x, x[0, 0].astype(np.uint8)),
    "pivoted": pivoted,
}


@pytest.mark.parametrize("name", COMPUTED)
def test_an_index_that_the_call_computes_is_replayed(name):
    seeds = itertools.count()
    assert compare(COMPUTED[name], [()] * 6, lambda: data((20, 20), next(seeds) // 2)) == 1


def test_a_computed_index_picks_an_item_that_may_alias_an_argument():
    def f(arrays, x):
        x += 1
        return arrays[int(x[0]) % 3] * 2 + x * [0.5, 1.5, 2.5][x.argmax()]

    def run(function):
        arrays = [data(3, seed) for seed in range(3)]
        return [function(arrays, x) for x in (data(3), data(3), *arrays, *arrays)]

    assert_same(run(lazyjit.trace(f, backend="numpy", strict=True)), run(f))


def test_negative_indices_share_the_replay_of_the_others():
    assert compare(lambda x, i: x[i] + 1, [(i,) for i in range(-20, 20)], backend="numpy") == 3


def test_an_index_out_of_range_raises_numpys_error_after_earlier_writes():
    @lazyjit.trace(backend="numpy")
    def f(x, i):
        x[0] += 1
        x[i] = 0

    x = np.ones((4, 3))
    f(x, 1), f(x, 2), f(x, 3)
    with pytest.raises(IndexError, match="index 4 is out of bounds for axis 0 with size 4"):
        f(x, 4)
    assert x[0, 0] == 5


def test_slices_that_are_clipped_alike_share_a_replay():
    calls = [(a, b) for a in (15, -5) for b in range(20, 60)]
    assert compare(lambda x, a, b: x[a:b] + 1, calls, backend="numpy") <= 3
    assert compare(lambda x, n: x[:n] + 1, [(n,) for n in range(21, 60)], backend="numpy") == 1


def test_a_mask_from_a_slice_that_has_run_off_the_end_picks_nothing():
    compare(lambda x, i: x[0][x[1, i : i + 20] > 3].sum(), [(0,), (20,), (1,)], backend="numpy")


def test_a_row_that_is_assigned_to_itself_is_not_stored():
    def f(x, i, j):
        x[i] = x[j]

    traced = lazyjit.trace(f)
    for i, j in [(0, 1), (1, 2), (2, 2), (3, -1), (2, 1)]:
        (got,), (want,) = (
            pages_stored(lambda x: g(x, i, j), [data((4, 3))])[1]  # noqa: B023
            for g in (traced, f)
        )
        assert_same(got, want)
    assert compare(f, list(itertools.product(range(1, 5), repeat=2)), backend="numpy") <= 6


def test_a_returned_view_is_a_view_of_the_moved_place():
    f = lazyjit.trace(lambda x, i: (x[i, 1:], x[:, i : i + 2].T, x.sum()))
    x = data((9, 9))
    for i in range(7):
        for got, want in zip(f(x, i), (x[i, 1:], x[:, i : i + 2].T), strict=False):
            assert got.__array_interface__ == want.__array_interface__ and got.base is x
    assert f.cache_info().misses == 2


def test_a_slice_argument_moves():
    calls = [(slice(i, i + 3),) for i in range(15)]
    assert compare(lambda x, s: (x[s].sum(axis=0), s, s.stop), calls, backend="numpy") == 2


def test_arguments_that_alias_a_moving_row_stay_right():
    def f(x, row, i):
        x[i] += 1
        row *= 2
        return x[i] + row

    traced = lazyjit.trace(f, backend="numpy")
    ours, theirs = data((5, 4)), data((5, 4))
    for i, j in itertools.product(range(4), repeat=2):
        assert_same([traced(ours, ours[j], i), ours], [f(theirs, theirs[j], i), theirs])


@pytest.mark.parametrize("make", [lambda: np.zeros((4, 6)), lambda: [np.zeros(6)] * 4, dict])
def test_a_ring_buffer_on_an_object_is_replayed(make):
    def push(self, v):
        self.n += 1
        self.buffer[self.n % 4] = v * 2
        return self.buffer[self.n % 4].sum()

    traced = lazyjit.trace(push)
    ours, theirs = (types.SimpleNamespace(n=0, buffer=make()) for _ in range(2))
    for seed in range(12):
        assert_same(traced(ours, data(6, seed)), push(theirs, data(6, seed)))
        assert_same(vars(ours), vars(theirs))
    assert traced.cache_info().misses <= 2


@pytest.mark.parametrize("kind", [list, tuple, lambda items: dict(enumerate(items))])
def test_an_item_at_a_moving_index_is_an_input(kind):
    def f(arrays, i):
        arrays[i][1:] += arrays[i - 1][:-1]
        return arrays[i]

    def make():
        return kind(data(5, seed) for seed in range(9))

    assert compare(f, [(i,) for i in range(1, 9)], make) == 1
    compare(f, [(i,) for i in (0, 1, -1, 9, -9)], make, backend="numpy")
    compare(f, [(1,), (2,)], lambda: kind([data(5)] * 3), backend="numpy")


def test_a_moving_slice_of_a_list_is_replayed():
    def make():
        return [data(5, seed) for seed in range(9)]

    def f(frames, i):
        return sum(frames[i : i + 3])

    assert compare(f, [(i,) for i in range(7)], make, backend="numpy") == 1
    compare(f, [(i,) for i in range(-10, 11)], make, backend="numpy")


def test_a_read_after_a_store_at_a_moving_index_sees_it():
    def f(items, i, j):
        items[i] = items[0] + 1
        return items[j] * 2, items[1], len(items)

    calls = list(itertools.product((0, 1, -1, 2, 3), repeat=3))[::3]
    compare(
        f, [call[1:] for call in calls], lambda: [data(3, k) for k in range(3)], backend="numpy"
    )


def test_an_index_that_stays_is_compiled_in_beside_one_that_moves():
    def f(x, i, k):
        return x[i, k:-k] * x[i, k]

    def graph(function, *args):
        function(*args)
        (run,) = (s for s in function._dispatcher._replays[0].script.body if hasattr(s, "graph"))
        return run.graph.cached.graph

    x, traced = data((20, 20)), lazyjit.trace(f)
    assert graph(traced, x, 1, 2) == graph(lazyjit.trace(lambda x: x[1, 2:-2] * x[1, 2]), x)
    moving = lazyjit.trace(lambda x, i: x[i, 2:-2] * x[i, 2])
    moving(x, 1)
    assert graph(traced, x, 5, 2) == graph(moving, x, 5)


def test_equal_calls_run_the_same_graphs_whatever_came_between():
    f = lazyjit.trace(lambda x, i, j: x[i].sum() + x[:, j].sum(), backend="numpy")
    x, calls = data((4, 5)), list(itertools.product(range(3), repeat=2))

    def graphs(call):
        with lazyjit.events.listening((heard := []).append):
            f(x, *call)
        return [event.graph for event in heard if hasattr(event, "graph")]

    first = {call: graphs(call) for call in calls}
    assert len({tuple(ran) for ran in first.values()}) == 3
    f._dispatcher._keep([])
    assert {call: graphs(call) for call in reversed(calls)} == first


def test_a_write_to_a_row_moves_one_row():
    @lazyjit.trace
    def step(u, t):
        u[t + 1, 1:-1] = u[t, 2:] - u[t, :-2]
        u[t + 2] += u[t + 1]

    u = np.zeros((1000, 100))
    step(u, 0)
    with lazyjit.events.listening((heard := []).append):
        step(u, 7)
    (plan,) = [event.plan for event in heard if hasattr(event, "plan")]
    assert sum(launch.traffic for launch in plan.steps) <= 12 * u[0].nbytes
    assert not any(launch.kernel.ordered for launch in plan.steps)


def make_world(jit):
    """A function of many indices, and the ways in which they can change between its calls."""
    state = types.SimpleNamespace(n=0, grid=data((6, 6)), part=slice(1, 3), shift=1)
    state.frames, state.rates = [data(6, seed) for seed in range(3)], {0: 1.0, 1: 2.0, 2: 4.0}
    given = {"i": 0, "width": 2}

    @jit
    def function(i, width):
        frame = state.frames[i % 3]
        state.grid[state.n % 6] = np.roll(frame, state.shift) * state.rates[i % 3] % 7
        state.frames[state.n % 3] = state.grid[:, i] + frame % 5
        state.n += 1
        return state.grid[state.part, i : i + width] + 0, state.frames[state.shift % 3] + 0

    changes = {
        "index": lambda v: given.update(i=v),
        "index's type": lambda v: given.update(i=np.int8(v)),
        "width": lambda v: given.update(width=v),
        "counter": lambda v: setattr(state, "n", v),
        "shift": lambda v: setattr(state, "shift", v),
        "slice": lambda v: setattr(state, "part", slice(v, v + 2)),
        "step": lambda v: setattr(state, "part", slice(4, 1, v)),
        "item": lambda v: state.frames.__setitem__(v % 3, data(6, abs(v))),
        "item is a row": lambda v: state.frames.__setitem__(v % 3, state.grid[v % 6]),
        "item's dtype": lambda v: state.frames.__setitem__(v % 3, data(6, dtype=np.int16)),
        "list's length": lambda v: state.frames.pop() if v < 0 else state.frames.append(data(6)),
        "dict's value": lambda v: state.rates.update({v % 3: v / 2}),
        "dict's key": lambda v: state.rates.pop(v % 3),
        "order": lambda v: setattr(state, "grid", state.grid.T),
    }

    def call():
        return attempt(function, *given.values()), state.grid.copy(), [+x for x in state.frames]

    return call, changes


def run_world(jit, steps):
    call, changes = make_world(jit)
    seen = [call() for _ in range(4)]
    for name, value in steps:
        attempt(changes[name], value)
        seen += [call(), call()]
    return seen


CHANGES = st.sampled_from(sorted(make_world(lambda f: f)[1]))


@pytest.mark.parametrize("backend", ["numpy", "cpu"])
@settings(max_examples=20)
@given(steps=st.lists(st.tuples(CHANGES, st.integers(-7, 7)), min_size=2, max_size=8))
def test_no_sequence_of_moves_gives_a_stale_result(backend, steps):
    with mock.patch.object(dispatch, "CALLS_BEFORE_ENTRY", 1), lazyjit.options(backend=backend):
        assert_same(run_world(lazyjit.trace, steps), run_world(lambda f: f, steps))


def added_window(x, i, j):
    x[i : i + 3000] += x[j : j + 3000]


def added_fixed_window(x, i, j):
    x[i : i + 3000] = x[j : j + 3000][::-1] * 2 + x[2000:5000]


def added_twin(x, i, j):
    y, twin = x * 2, x * 2
    y[i : i + 3000] = twin[j : j + 3000] + 1
    return y


@pytest.mark.parametrize("function", [added_window, added_fixed_window, added_twin])
def test_a_write_is_made_in_place_only_while_it_misses_what_it_reads(function):
    starts = [5500, 5000, 4999, 2001, 2000, 1999]
    calls = [(7, 9), *itertools.product(starts, repeat=2), (2000, 5000), (8001, 5001)]
    assert compare(function, calls, lambda: data(11_001)) <= 4


def test_a_large_row_is_updated_in_one_pass():
    @lazyjit.trace
    def step(u, t):
        u[t + 1, 1:-1] = u[t, 2:] - u[t, :-2]
        u[t] *= u[t].max()

    u = np.zeros((9, 5000))
    step(u, 0)
    with lazyjit.events.listening((heard := []).append):
        step(u, 7)
    (plan,) = [event.plan for event in heard if hasattr(event, "plan")]
    assert all(np.prod(buffer.shape) < 1000 for buffer in plan.buffers)


@pytest.mark.parametrize("order", ORDERS)
def test_a_long_axis_rolls_by_a_moving_shift(order):
    calls = [(k,) for k in (1, 0, -1, 199, 200, 10**20)]
    x = ORDERS[order](data((200, 200), dtype=np.uint8))
    assert compare(lambda x, k: np.roll(x, (k, 2 * k), (0, 1)), calls, lambda: x) <= 3
