"""Programs that call their own Numba functions, beside the same programs without the decorator."""

import math
import warnings
from functools import partial
from typing import Any

import numba
import numpy as np

import lazyjit
from bench.engines.porting import Function
from bench.measure import check, race
from bench.report import Report, Settings, ratio, table
from bench.workloads.spec import Array
from lazyjit.quantities import duration

ELEMENTS = 2_000_000


@numba.vectorize
def huber(error: float, delta: float) -> float:
    return 0.5 * error * error if abs(error) <= delta else delta * (abs(error) - 0.5 * delta)


@numba.vectorize
def softplus(x: float) -> float:
    return x if x > 30 else math.log1p(math.exp(x))


@numba.vectorize
def escape_time(real: float, imag: float) -> int:
    z = 0j
    for turn in range(100):
        z = z * z + complex(real, imag)
        if z.real * z.real + z.imag * z.imag > 4:
            return turn
    return 100


@numba.njit
def spring(stretch: float) -> float:
    return -stretch - 0.1 * stretch**3 if abs(stretch) < 2 else -2.8 * np.sign(stretch)


def robust_loss(x: Array, y: Array) -> Any:
    return huber(1.5 * x + 0.25 - y, 1.0).mean()


def damping(x: Array, y: Array) -> None:
    x += 0.1 * (y - x) - 0.01 * huber(x - y, 0.5)


def activation(x: Array, y: Array) -> Any:
    return softplus(x * y + 1) - x


def mandelbrot(x: Array, y: Array) -> Any:
    side = math.isqrt(x.size) // 2
    return escape_time(np.linspace(-2, 1, side)[:, None], np.linspace(-1.2, 1.2, side)) / 100


def chain_forces(x: Array, y: Array) -> Any:
    forces = np.zeros(20)
    for i in range(20):
        forces[i] = spring(x[i + 1] - x[i]) - 0.1 * y[i]
    return forces


PROGRAMS: dict[str, tuple[Function, float]] = {  # with the share of NaN in their data
    "robust_loss": (robust_loss, 0),
    "robust_loss, 3% NaN": (robust_loss, 0.03),
    "damping, in place": (damping, 0),
    "activation, which calls the C library": (activation, 0),
    "mandelbrot, which loops": (mandelbrot, 0),
    "chain_forces, 20 njit calls": (chain_forces, 0),
}


def own_numba_code(settings: Settings) -> Report:
    """Programs with their own `numba.vectorize` and `numba.njit` functions."""
    rows = [_row(name, *program, settings.scale) for name, program in PROGRAMS.items()]
    lines = [
        [row["name"], duration(row["plain"])]
        + [ratio(row["plain"] / row[engine]) for engine in ("lazyjit", "1 thread")]
        for row in rows
    ]
    header = ["program", "NumPy and Numba", "lazyjit", "1 thread"]
    return Report(table("Speed-up over the undecorated program.", header, lines), rows)


def _row(name: str, fn: Function, gaps: float, scale: float) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, max(int(ELEMENTS * scale), 100)))
    y[rng.random(y.size) < gaps] = np.nan
    traced, alone = lazyjit.trace(fn), lazyjit.trace(fn, threads=1)

    def outcome(function: Function) -> Any:
        with warnings.catch_warnings(
            record=True, action="always", category=RuntimeWarning
        ) as heard:
            result = function(written := x.copy(), y)
        return result, written, [str(x.message) for x in heard if x.category is RuntimeWarning]

    check(name, outcome(traced), outcome(fn))
    runs = {"plain": fn, "lazyjit": traced, "1 thread": alone}
    with warnings.catch_warnings(record=True, action="default"):
        return {"name": name} | race({k: partial(run, x, y) for k, run in runs.items()})
