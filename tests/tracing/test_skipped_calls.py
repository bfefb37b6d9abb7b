"""What a replay skips or does early must come out as it would in its turn."""

import functools
import warnings

import numpy as np
import pytest

import lazyjit
from tests.tracing.helpers import N, data, like_plain


@like_plain(backends=("numpy",), Replay=3)
def test_a_cached_function_draws_in_its_turn(jit):
    rng = np.random.default_rng(0)

    @functools.cache
    def weights(layer):
        return rng.integers(0, 9, N)

    @jit
    def f(x, layer):
        noise = rng.integers(0, 9, N)
        return x * weights(layer) + noise

    return [f(data(), layer) for layer in (1, 1, 1, 2, 1)]


@like_plain(backends=("numpy",), Replay=2)
def test_a_cached_function_is_not_called_for_a_path_that_is_not_taken(jit):
    made = []

    @functools.lru_cache(typed=True)
    def factor(*, step):
        made.append(step)
        return step * 2.0

    @jit
    def f(x, step):
        return x * factor(step=step) if x.sum() > 0 else x - 1

    calls = (1, 1), (1, 1), (-1, 2), (-1, 3)
    return [f(sign * data(), step) for sign, step in calls], made


@like_plain(backends=("numpy",), Replay=4)
def test_a_cached_function_is_replayed_with_new_keys_between_branches(jit):
    made = []

    @functools.cache
    def table(step):
        made.append(step)
        return np.full(N, step)

    @jit
    def f(x, out, step):
        if x[0] == 0:
            raise ValueError
        out += (row := table(step))
        return row * (2 if x.sum() > 0 else 3)

    out, signs = np.zeros(N), (1, 1, -1, -1, 1, -1)
    return [f(sign * data(), out, step) for step, sign in enumerate(signs)], out, made


def by_a_call(x):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return 1 / (x - 3)


def by_an_argument(x):
    with warnings.catch_warnings(action="ignore"):
        return 1 / (x - 3)


@pytest.mark.parametrize("function", [by_a_call, by_an_argument])
def test_a_filter_that_the_first_caller_had_too_holds_for_the_next(function):
    traced = lazyjit.trace(function, backend="numpy")
    with warnings.catch_warnings(action="ignore"):
        traced(data())
    with warnings.catch_warnings(record=True, action="always") as heard:
        assert traced(data()).max() == np.inf
    assert (heard, traced.cache_info().hits) == ([], 1)
