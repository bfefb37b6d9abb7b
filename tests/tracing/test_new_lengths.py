"""A function whose every call has another length is soon left to NumPy, and no other is."""

import numpy as np

import lazyjit
from tests.tracing.helpers import assert_same, data


def smoothed(y):
    for _ in range(100):
        y = (y + np.roll(y, 1)) % 7
    return y


def run(lengths, function=smoothed):
    traced = lazyjit.trace(function, backend="numpy")
    with lazyjit.metrics.scope() as counted:
        for n in lengths:
            assert_same(traced(data(n)), function(data(n)))
    return counted


def test_lengths_that_creep_are_given_up_after_a_few_plans():
    counted = run(range(5000, 5040))
    assert counted["Trace"] <= 6 and counted["EagerCall"] >= 34


def test_lengths_that_are_far_apart_or_used_again_keep_their_kernels():
    assert not run([5000, 9000, 6000, 12000, 7000, 14000, 8000, 11000])["EagerCall"]
    assert not run([n for n in range(5000, 5008) for _ in range(2)])["EagerCall"]


def test_a_growing_sequence_compiles_few_kernels():
    def attend(query, keys):
        scores = keys @ query / 8
        weights = np.exp(scores - scores.max())
        return (weights / weights.sum()) @ keys

    traced, keys = lazyjit.trace(attend), np.random.default_rng(0).normal(size=(1500, 64))
    with lazyjit.metrics.scope() as counted:
        first = [traced(keys[0], keys[:n]) for n in range(1, len(keys))]
    assert counted["KernelCompile"] <= 10 and traced.cache_info().misses <= 12
    for n in range(1, 30):
        np.testing.assert_allclose(first[n - 1], attend(keys[0], keys[:n]), atol=1e-12)
        np.testing.assert_array_equal(traced(keys[0], keys[:n]), first[n - 1])
