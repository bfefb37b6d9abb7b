"""Calls whose indices move or whose lengths grow, and calls that are given very long lists."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

import lazyjit
from bench.engines.porting import Function
from bench.measure import check, race
from bench.report import Report, Settings, ratio, table
from bench.workloads.spec import Array
from lazyjit.quantities import duration

CALLS = 400
# Makes fresh data for a function, and gives what calls it `CALLS` times, or else once.
Driver = Callable[[Function], Callable[[], Any]]


def _random(*shape: int) -> Array:
    return np.random.default_rng(0).random(shape)


def logistic_step(weights: Array, inputs: Array, labels: Array, start: int) -> None:
    batch = inputs[start : start + 64]
    odds = np.exp(-batch @ weights)
    weights += 0.001 * (labels[start : start + 64] - 1 / (1 + odds)) @ batch


def epoch(step: Function) -> Callable[[], Any]:
    inputs = _random(64 * CALLS, 30)
    labels = np.round(inputs[:, 0])

    def run() -> Array:
        weights = np.zeros(30)
        for start in range(0, len(inputs), 64):
            step(weights, inputs, labels, start)
        return weights

    return run


def running_spread(state: Any, reading: Array) -> Any:
    state.window[state.count % len(state.window)] = reading
    state.count += 1
    return state.window.std(axis=0).max()


def stream(push: Function) -> Callable[[], Any]:
    readings = list(_random(CALLS, 40))

    def run() -> list[Any]:
        state = SimpleNamespace(window=np.zeros((50, 40)), count=0)
        return [push(state, reading) for reading in readings]

    return run


def next_row(history: Array, t: int) -> None:
    now = history[t]
    history[t + 1, 1:-1] = now[1:-1] + 0.2 * (now[2:] - 2 * now[1:-1] + now[:-2])


def march(step: Function) -> Callable[[], Any]:
    history = _random(CALLS + 1, 5000)

    def run() -> Array:
        for t in range(CALLS):
            step(history, t)
        return history[-1].copy()

    return run


def mismatch(signal: Array, lag: int) -> Any:
    return np.abs(signal - np.roll(signal, lag)).mean()


def lags(score: Function) -> Callable[[], Any]:
    signal = _random(2000)
    return lambda: [score(signal, lag) for lag in range(CALLS)]


def motion(frames: list[Array], k: int) -> Any:
    return np.square(frames[k + 1] - frames[k]).mean()


def film(score: Function) -> Callable[[], Any]:
    frames = list(_random(CALLS + 1, 40, 40))
    return lambda: [score(frames, k) for k in range(CALLS)]


def log_mean_exp(samples: Array) -> Any:
    top = samples.max(axis=0)
    return top + np.log(np.exp(samples - top).mean(axis=0))


def accumulating(estimate: Function) -> Callable[[], Any]:
    samples = _random(CALLS + 500, 20)
    return lambda: [estimate(samples[: 500 + k]) for k in range(CALLS)]


def stacked_range(traces: list[Array]) -> Array:
    return np.ptp(np.stack(traces), axis=0)


def centred_table(rows: list[list[float]]) -> Array:
    values = np.array(rows)
    return np.asarray(values - values.mean(axis=0))


def _once(make: Callable[[], Any]) -> Driver:
    def driver(function: Function) -> Callable[[], Any]:
        given = make()
        return lambda: function(given)

    return driver


CASES: dict[str, tuple[Function, Driver, int]] = {
    "A minibatch step on `x[i:i + 64]`": (logistic_step, epoch, CALLS),
    "A ring buffer with a counter on an object": (running_spread, stream, CALLS),
    "`u[t + 1]` from `u[t]`, 5,000 wide": (next_row, march, CALLS),
    "`np.roll(x, lag)` of 2,000": (mismatch, lags, CALLS),
    "`frames[k]` of a list": (motion, film, CALLS),
    "One more row at each call": (log_mean_exp, accumulating, CALLS),
    "`np.stack` of 10,000 vectors": (stacked_range, _once(lambda: list(_random(10_000, 80))), 1),
    "`np.array` of 30,000 lists": (centred_table, _once(lambda: _random(30_000, 4).tolist()), 1),
}


def moving_indices(settings: Settings) -> Report:
    """Indices that move, lengths that grow, and long lists."""
    rows, lines = [], []
    for name, (function, driver, calls) in CASES.items():
        runs = {"numpy": driver(function), "lazyjit": driver(lazyjit.trace(function))}
        check(name, runs["lazyjit"](), runs["numpy"]())
        times = race(runs)
        rows.append({"name": name} | times)
        each = (duration(times[engine] / calls) for engine in runs)
        lines.append([name, *each, ratio(times["numpy"] / times["lazyjit"])])
    return Report(
        table("Time for each call.", ["call", "NumPy", "lazyjit", "speed-up"], lines), rows
    )
