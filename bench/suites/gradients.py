"""Values with their gradients, beside NumPy's value alone, JAX and autograd."""

from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from statistics import geometric_mean
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

import lazyjit
from bench.engines.porting import Function
from bench.measure import WrongResultError, race, timed
from bench.report import Report, Settings, ratio, table
from bench.workloads.spec import Array
from lazyjit.quantities import duration

STEPS = 200


class Library(NamedTuple):
    """What a peer's form of an objective needs. Neither peer allows writes or masks."""

    np: Any
    gammaln: Function
    repeat: Callable[[Function, Any], Any]  # a function of a state, `STEPS` times


def peaks_misfit(parameters: Array, x: Array, y: Array, np: Any = np) -> Any:
    height, centre, width = parameters.reshape(3, -1)
    model = (height * np.exp(-0.5 * ((x[:, None] - centre) / np.exp(width)) ** 2)).sum(axis=1)
    return np.mean((model - y) ** 2)


def count_loglik(effects: Array, group: Array, exposure: Array, counts: Array) -> Any:
    rate = np.exp(effects[group]) * exposure
    seen = counts > 0
    total = (counts[seen] * np.log(rate[seen]) - gammaln(counts[seen] + 1)).sum()
    return total - rate.sum() - 0.5 * effects @ effects


def _counts_for(peer: Library, effects: Array, group: Array, exposure: Array, counts: Array) -> Any:
    rate = peer.np.exp(effects[group]) * exposure
    total = peer.np.where(counts > 0, counts * peer.np.log(rate) - peer.gammaln(counts + 1.0), 0)
    return total.sum() - rate.sum() - 0.5 * effects @ effects


def network_loss(weights: Array, x: Array, labels: Array) -> Any:
    first, second = weights[: 32 * 64].reshape(32, 64), weights[32 * 64 :].reshape(64, 10)
    scores = np.tanh(x @ first) @ second
    scores -= scores.max(axis=1, keepdims=True)
    return np.mean(np.log(np.exp(scores).sum(axis=1)) - scores[np.arange(len(x)), labels])


def _network_for(peer: Library, weights: Array, x: Array, labels: Array) -> Any:
    first, second = weights[: 32 * 64].reshape(32, 64), weights[32 * 64 :].reshape(64, 10)
    scores = peer.np.tanh(x @ first) @ second
    scores = scores - scores.max(axis=1, keepdims=True)
    chosen = scores[peer.np.arange(len(x)), labels]
    return peer.np.mean(peer.np.log(peer.np.exp(scores).sum(axis=1)) - chosen)


def conductivity_misfit(log_k: Array, start: Array, observed: Array) -> Any:
    u, k = start.copy(), 0.1 * np.exp(log_k[1:-1, 1:-1])
    for _ in range(STEPS):
        inner = u[1:-1, 1:-1]
        inner += k * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * inner)
    return ((u - observed) ** 2).sum()


def _conductivity_for(peer: Library, log_k: Array, start: Array, observed: Array) -> Any:
    k = 0.1 * peer.np.exp(log_k[1:-1, 1:-1])

    def step(u: Array) -> Any:
        around = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]
        return u + peer.np.pad(k * (around - 4 * u[1:-1, 1:-1]), 1, mode="constant")

    return ((peer.repeat(step, start) - observed) ** 2).sum()


def _objectives(scale: float) -> list[tuple[Function, Function, tuple[Array, ...]]]:
    """Each objective, its form for a peer, and its arguments."""
    rng = np.random.default_rng(0)
    points, samples, rows = (max(int(n * scale), 50) for n in (300_000, 1_000_000, 20_000))
    grid = (max(int(200 * scale**0.5), 8),) * 2
    counts = rng.integers(0, 500, samples), rng.random(samples) + 1, rng.poisson(2, samples)
    batch = rng.random((rows, 32)), rng.integers(0, 10, rows)
    return [
        (
            peaks_misfit,
            lambda peer, *args: peaks_misfit(*args, np=peer.np),
            (rng.normal(size=24), rng.normal(size=points), rng.random(points)),
        ),
        (count_loglik, _counts_for, (rng.normal(size=500), *counts)),
        (network_loss, _network_for, (rng.normal(0, 0.2, 42 * 64), *batch)),
        (
            conductivity_misfit,
            _conductivity_for,
            (rng.normal(0, 0.1, grid), *rng.random((2, *grid))),
        ),
    ]


def _on_jax(objective: Function, args: tuple[Array, ...]) -> Callable[[], Any]:
    import jax
    import jax.scipy.special

    jax.config.update("jax_enable_x64", True)

    def repeat(step: Function, state: Any) -> Any:
        return jax.lax.fori_loop(0, STEPS, lambda _, u: step(u), state)

    peer = Library(jax.numpy, jax.scipy.special.gammaln, repeat)
    both, resident = jax.jit(jax.value_and_grad(partial(objective, peer))), jax.device_put(args)
    return lambda: jax.block_until_ready(both(*resident))


def _on_autograd(objective: Function, args: tuple[Array, ...]) -> Callable[[], Any]:
    import autograd
    import autograd.numpy

    def repeat(step: Function, state: Any) -> Any:
        for _ in range(STEPS):
            state = step(state)
        return state

    peer = Library(autograd.numpy, gammaln, repeat)
    return partial(autograd.value_and_grad(partial(objective, peer)), *args)


def value_and_gradient(settings: Settings) -> Report:
    """`value_and_grad` of unmodified NumPy, beside JAX and autograd on rewritten forms."""
    peers = {"jax": _on_jax} if "jax" in settings.peers else {}
    peers |= {"autograd": _on_autograd} if find_spec("autograd") else {}
    rows = [_row(*objective, peers) for objective in _objectives(settings.scale)]
    engines = ["lazyjit", "1 thread", *peers]
    lines = [
        [row["name"], duration(row["numpy"]), *(ratio(row["numpy"] / row[x]) for x in engines)]
        for row in rows
    ]
    means = (geometric_mean(row["numpy"] / row[x] for row in rows) for x in engines)
    lines.append(["geometric mean", "", *map(ratio, means)])
    caption = "NumPy's time for the value alone, over each engine's for the value and gradient."
    firsts = [[row["name"], *map(duration, row["first_call"].values())] for row in rows]
    markdown = table(caption, ["objective", "NumPy", *engines], lines)
    return Report(markdown + table("First calls.", ["objective", "lazyjit", *peers], firsts), rows)


def _row(
    objective: Function, rewritten: Function, args: tuple[Array, ...], peers: dict[str, Any]
) -> dict[str, Any]:
    name, runs = objective.__name__, {"lazyjit": partial(lazyjit.value_and_grad(objective), *args)}
    runs |= {peer: prepare(rewritten, args) for peer, prepare in peers.items()}
    x, *rest = args
    way = np.random.default_rng(1).normal(size=x.shape)
    slope = (objective(x + 1e-6 * way, *rest) - objective(x - 1e-6 * way, *rest)) / 2e-6
    first_call = {}
    for engine, run in runs.items():
        first_call[engine], (value, gradient) = timed(run)
        is_near = abs((gradient * way).sum() - slope) < 1e-4 * np.linalg.norm(gradient)
        if not (is_near and np.isclose(value, objective(*args), rtol=1e-9)):
            raise WrongResultError(f"{name}: {engine} disagrees with finite differences")
    runs["1 thread"] = partial(lazyjit.value_and_grad(lazyjit.trace(objective, threads=1)), *args)
    seconds = race({"numpy": partial(objective, *args), **runs})
    return {"name": name, "first_call": first_call} | seconds
