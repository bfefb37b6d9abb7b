"""Products and the work around them, which go through a block of rows at a time."""

import warnings

import numpy as np
import pytest

import lazyjit
from lazyjit.backends import threads
from lazyjit.backends.cpu import pipelines, target
from lazyjit.runtime import cache
from tests.schedule.plans import normal

pytestmark = pytest.mark.skipif(
    not (target.host().is_x86 and target.host().has_fma), reason="products are left to BLAS"
)


def ratios(x, w):
    return (np.cos(x @ w) / 2) @ w.T


def layers(x, w):
    for _ in range(3):
        x = np.tanh(np.maximum(x @ w, 0) @ w.T / 99)
    return x - x.max(1, keepdims=True)


def kept_for_later(x, w):
    hidden = np.abs(x @ w)
    return hidden @ w.T + hidden[::-1, :20], hidden.sum(0)


def neighbours(x, w):
    hidden = x @ w
    hidden = hidden + np.roll(hidden, 1, 0)
    return np.sin(hidden) @ w.T


def in_place(x, w):
    x += np.sin(x @ w) @ w.T
    x *= 0.5


@pytest.fixture
def found(monkeypatch):
    """The pipelines that are made, with the thresholds lowered."""
    made, start = [], pipelines._Joiner.starting_at
    monkeypatch.setattr(pipelines, "FEWEST_BYTES", 1)
    monkeypatch.setattr(threads, "available", lambda: 2)
    monkeypatch.setattr(
        pipelines._Joiner, "starting_at", lambda *args: made.append(start(*args)) or made[-1]
    )
    cache.clear()
    yield made
    cache.clear()


@pytest.mark.parametrize("function", [ratios, layers, kept_for_later, neighbours, in_place])
def test_a_pipeline_gives_the_bits_of_its_steps_in_turn(function, found):
    def outcome(run):
        x = normal(1003, 20)
        result = run(x, normal(20, 70))
        parts = result if isinstance(result, tuple) else [] if result is None else [result]
        return np.concatenate([x, *parts], None)

    traced = lazyjit.trace(function)
    with lazyjit.profile():  # which times the steps one by one
        in_turn = outcome(traced)
    np.testing.assert_allclose(in_turn, outcome(function), atol=1e-9)
    for count in (1, 3):
        with lazyjit.options(threads=count):
            np.testing.assert_array_equal(outcome(traced), in_turn)
    assert any(found) == (function is not neighbours)


def test_only_what_nothing_else_reads_is_private(found):
    for function, is_private in ((ratios, True), (kept_for_later, False)):
        found.clear()
        lazyjit.trace(function)(normal(1003, 20), normal(20, 70))
        assert any(x.private for x in found if x) == is_private


@pytest.mark.parametrize("shapes", [((1003, 20), (20, 70)), ((99, 7, 7), (99, 7, 7))])
def test_a_products_own_screen_finds_an_overflow(shapes, found):
    a, b = map(np.ones, shapes)
    traced = lazyjit.trace(lambda a, b: np.minimum(a @ b, 1))
    with warnings.catch_warnings(action="error"):
        traced(a, b)
        a.reshape(-1)[-1] = b.reshape(-1)[-1] = 1e200
        with pytest.raises(RuntimeWarning, match="overflow encountered in matmul"):
            traced(a, b)
