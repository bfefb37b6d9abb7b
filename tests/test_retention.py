"""No cache keeps a user's array alive, and idle memory needs no garbage collection to go."""

import gc
import warnings
import weakref
from contextlib import suppress

import numpy as np
import pytest

import lazyjit

LENGTH = 70_000


class Holder:
    pass


def computed(x, table, holder):
    return np.sort(np.exp(x) * table[0]).reshape(-1, 10).sum(axis=0) @ np.eye(10)


def with_a_constant(x, table, holder):
    return x * 2 + (np.mgrid[0:1:6j] + np.r_[1:7]).max()


def written(x, table, holder):
    x[x > 0.5] = 0
    x[[1, 2]] += holder.scale[:2]
    holder.last = x[::2] * 2
    return x[1:]


def searched(x, table, holder):
    return np.interp(x, table, holder.scale) + np.bincount((x * 3).astype(int))[0]


def branching(x, table, holder):
    noise = np.random.default_rng(0).random(x.size)
    return np.unique(x[noise > 0.5]) if x.max() > 0 else table


def warning(x, table, holder):
    return np.log(x * 0) + table


def failing(x, table, holder):
    x += 1
    return table[(x * 1e9).astype(int)]


@pytest.fixture
def no_collector():
    gc.collect()
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("length", [40, LENGTH])
@pytest.mark.parametrize(
    "function", [computed, with_a_constant, written, searched, branching, warning, failing]
)
def test_arrays_die_with_the_callers_last_reference(function, length, no_collector):
    traced = lazyjit.trace(function)
    for _ in range(3):
        x, table, holder = np.linspace(0, 1, length), np.arange(float(length)), Holder()
        holder.scale = np.ones(length)
        watched = [weakref.ref(array) for array in (x, table, holder.scale)]
        with warnings.catch_warnings(action="ignore"), suppress(IndexError):
            watched.append(weakref.ref(traced(x, table, holder)))
        del x, table, holder
        if function is failing:  # a traceback's frames may be in a cycle
            gc.collect()
        assert [reference() is None for reference in watched] == [True] * len(watched)
