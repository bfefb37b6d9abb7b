"""A sparse selection that has to become an array is computed from its own rows alone."""

import tracemalloc

import numpy as np
import pytest

import lazyjit
from lazyjit.backends.cpu.native import runtime
from tests.tracing.helpers import assert_same
from tests.warnings.hearing import heard

RNG = np.random.default_rng(0)


def of_rows(x, key, weights):
    return np.sqrt(x[key[:, 0] < 1] + weights) * 2


def of_elements(x, key, weights):
    return np.sqrt(x[key < 1]) / weights[0]


def of_earlier_work(x, key, weights):
    return (np.sqrt(x) * weights)[key < 1] + 1


def of_row_sums(x, key, weights):
    rows = x[key[:, 0] < 1]
    return np.sqrt(rows / rows.max(axis=1, keepdims=True))


def of_a_choice(x, key, weights):
    chosen = key < 1
    return np.sqrt(np.where(chosen, 4.0, -1.0))[chosen], np.where(chosen, weights, x)[chosen] * 2


def before_a_write(x, key, weights):
    kept = np.sqrt(x[key < 1])
    x += 1
    return kept, np.sqrt(x[key < 1])


@pytest.mark.parametrize(
    "function", [of_rows, of_elements, of_earlier_work, of_row_sums, of_a_choice, before_a_write]
)
def test_it_has_numpys_values_and_warnings_at_any_density(function):
    traced, weights = lazyjit.trace(function), RNG.random(41)
    for share in (0.1, 0.1001, 0.02, 1e-9, 0.9, 0.1):
        key = RNG.random((1000, 41)) / share
        key[5], key[6] = 0 if share > 1e-9 else 2, 2
        for spoiled in (None, 5, 6):
            x = RNG.uniform(1, 2, key.shape)
            x[spoiled or 0, 3] = -5 if spoiled else 1
            assert_same(heard(traced, x.copy(), key, weights), heard(function, x, key, weights))


def test_it_takes_memory_for_the_selected_rows_only():
    x, key, weights = RNG.random((20_000, 100)), RNG.random((20_000, 1)) * 20, RNG.random(100)
    traced = lazyjit.trace(of_rows)
    traced(x, key, weights)
    runtime().release_pooled()
    tracemalloc.start()
    try:
        result = traced(x, key, weights)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.flags.owndata
    assert peak < 3 * result.nbytes
