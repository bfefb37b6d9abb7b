"""A long list from outside becomes an array in one step of a replay, as NumPy would make it."""

import numpy as np
import pytest

import lazyjit
from lazyjit.tracing.hooks.long_lists import FEWEST_ARRAYS
from tests.tracing.helpers import assert_same, attempt, data, like_plain

LISTS = {
    "floats": lambda seed: data(300, seed).tolist(),
    "ints": lambda seed: tuple(data(300, seed, int).tolist()),
    "records": lambda seed: list(map(tuple, data((100, 3), seed).tolist())),
    "mixed records": lambda seed: [[k, np.float32(seed), True] for k in range(100)],
    "vectors": lambda seed: list(data((FEWEST_ARRAYS, 3), seed)),
    "matrices": lambda seed: list(data((FEWEST_ARRAYS, 3, 2), seed).transpose(0, 2, 1)),
}
USES = {
    "array": np.array,
    "options": lambda items: np.asarray(items, np.int16, order="F"),
    "stack": np.stack,
    "stack along": lambda items: np.stack(items, axis=-1),
    "hstack": np.hstack,
    "sum": lambda items: np.sum(items, axis=0, keepdims=True),
    "ufunc": lambda items: np.maximum(items, 7),
}


@pytest.mark.parametrize("use", USES)
@pytest.mark.parametrize("kind", LISTS)
def test_new_contents_are_replayed_with_no_guard_for_each_item(kind, use):
    def f(items):
        table = USES[use](items)
        return table, (table * 2 + 1).sum() - table.max()

    traced = lazyjit.trace(f, backend="numpy")
    for seed in range(3):
        got, want = traced(LISTS[kind](seed)), f(LISTS[kind](seed))
        assert_same(got, want)
        assert (got[0].strides, got[0].base is None) == (want[0].strides, want[0].base is None)
    assert traced.cache_info()[:2] == (2, 1)
    assert traced._dispatcher.dump().count("\n") < 80


class Noisy:
    def __init__(self, log):
        self.log = log

    def __float__(self):
        self.log.append("read")
        return 1.0


@pytest.mark.parametrize("kind", ["floats", "records", "vectors"])
def test_a_change_to_one_item_is_seen(kind):
    def f(items):
        return (np.array(items) * 2 + 1).sum(axis=0), np.array(items, float)[-1] + 1

    def run(function):
        seen = []
        for odd in (None, 1j, 2**70, "1", (1, 2), (1, 2, 3), np.ones(3, "f"), Noisy(seen), 5):
            items = LISTS[kind](0)
            seen.append(function(items))
            items[-1] = odd
            seen.append(attempt(function, items))
            seen.append(function(items[:-1]))
        return seen

    assert_same(run(lazyjit.trace(f, backend="numpy")), run(f))


def test_it_sees_earlier_writes_and_stores_and_no_later_ones():
    def f(arrays, target, numbers):
        target += 1
        before = np.stack(arrays)
        target *= 2
        numbers[3] = 0.5
        return before.sum(axis=0) * 2, np.stack(arrays).sum(axis=0), np.array(numbers) + 1

    def run(function):
        arrays, numbers = LISTS["vectors"](0), LISTS["floats"](0)
        return [function(arrays, target, numbers) for target in (np.ones(3), *arrays[:3])]

    assert_same(run(lazyjit.trace(f, backend="numpy")), run(f))


def test_a_long_list_is_an_index_or_an_assigned_value():
    def f(x, rows, values):
        x[:, 0] = values
        return (x[rows] * 2).sum(axis=0) + x[rows, 1].sum()

    traced = lazyjit.trace(f, backend="numpy")
    for seed, least in enumerate([0, 0, -40, 10, 0, 200]):
        given = (data(40, seed, int) + least).tolist(), (data(50, seed, int) + least).tolist()
        ours, theirs = (data((50, 2), dtype=np.int8) for _ in range(2))
        assert_same([attempt(traced, ours, *given), ours], [attempt(f, theirs, *given), theirs])
        assert seed > 2 or traced.cache_info().misses == 1


@like_plain(backends=("numpy",))
def test_a_list_may_come_to_hold_other_things_after_a_write(jit):
    @jit
    def f(values, out):
        out += 1
        return len(np.asarray(values) + np.asarray(values)), out.max()

    out = np.zeros(40_000)
    return [f([item] * 50, out) for item in (1.0, 2.0, "a", np.ones(2), 3.0)]
