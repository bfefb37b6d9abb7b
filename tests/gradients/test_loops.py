"""Gradients through long loops: their values, their memory, and the graphs that they share."""

import tracemalloc

import numpy as np
import pytest

import lazyjit
from lazyjit.gradients import segments
from tests.gradients.differences import along_a_direction, assert_slope


def diffusion(floats, steps, buffer=None, tests=False):
    k, clock = 0.1 * np.exp(0.1 * floats["k"][1:-1]), np.zeros(len(floats["k"]) - 2)
    u = floats["u"].copy() if buffer is None else buffer
    u[:] = floats["u"]
    total = 0.0
    for _ in range(steps):
        clock += 0.1
        u[1:-1] += k * np.sin(clock) ** 2 * (u[2:] + u[:-2] - 2 * np.tanh(u[1:-1]))
        total += u[3] ** 2
        if tests and abs(u).max() > 1e6:
            break
    return (u**2).mean() + total


def start(length):
    return dict(zip("ku", np.random.default_rng(0).normal(size=(2, length)), strict=True))


@pytest.fixture
def short_stretches(monkeypatch):
    monkeypatch.setattr(segments, "SPARE_BYTES", 0)
    monkeypatch.setattr(segments, "_STRETCH_OPERATIONS", 20)


@pytest.mark.usefixtures("short_stretches")
@pytest.mark.parametrize("options", [{}, {"buffer": np.zeros(9)}, {"tests": True}], ids=str)
def test_recomputing_from_checkpoints_gives_the_gradient(options):
    assert_slope(lambda floats: diffusion(floats, 50, **options), start(9))


@pytest.mark.usefixtures("short_stretches")
def test_a_long_loop_has_second_derivatives():
    point = start(6)
    assert_slope(along_a_direction(lambda floats: diffusion(floats, 26), point), point)


@pytest.mark.usefixtures("short_stretches")
def test_an_array_that_numpy_has_changed_is_not_computed_again():
    def loss(floats):
        x = floats["u"]
        for turn in range(12):
            weights, x = np.arange(9.0) + turn, np.sin(x)
            if x[0] < 2:
                np.negative.at(weights, [0, 4])
            x = x + np.sin(x + weights) / 4
        return x.sum()

    assert_slope(loss, start(9), tolerance=1e-5)


def test_equal_stretches_share_their_graphs_and_the_call_replays(monkeypatch):
    monkeypatch.setattr(segments, "_STRETCH_OPERATIONS", 20)
    planned = []
    for steps in (44, 84):
        slope = lazyjit.grad(diffusion)
        with lazyjit.metrics.scope() as counters:
            first, again = (slope(start(steps + 1), steps) for _ in range(2))
        np.testing.assert_array_equal(first["k"], again["k"])
        assert slope.cache_info()[:2] == (1, 1)
        planned.append(counters["UncachedCompile"])
    assert 2 < planned[1] <= planned[0] <= 8


@pytest.mark.usefixtures("short_stretches")
def test_memory_grows_as_the_square_root_of_the_turns():
    def loss(x, steps):
        for _ in range(steps):
            x = np.sin(x) * 1.01
        return x.sum()

    x, slope, peaks = np.ones(10_000), lazyjit.grad(loss), {}
    for steps in (24, 216):
        for call in ("traced", "replayed"):
            tracemalloc.start()
            slope(x, steps)
            peaks[steps, call] = tracemalloc.get_traced_memory()[1] / x.nbytes
            tracemalloc.stop()
    assert peaks[216, "traced"] < 3 * peaks[24, "traced"]
    assert peaks[216, "replayed"] < min(3 * peaks[24, "replayed"], 2.5 * 216**0.5)
