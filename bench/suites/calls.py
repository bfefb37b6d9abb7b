"""Small functions whose scalars change on every call, as solvers and optimisers call them."""

from statistics import geometric_mean
from typing import Any

import numpy as np
from scipy.integrate import solve_ivp

import lazyjit
from bench.engines.porting import Function
from bench.measure import check, race
from bench.report import Report, Settings, ratio, table
from bench.workloads.everyday import adam_step, lorenz96_rhs, quaternion_product
from bench.workloads.spec import Array
from lazyjit.quantities import duration

CALLS = 500
STATE = np.random.default_rng(0).normal(2, 3, 40)
TIMES = np.linspace(0, 1, CALLS)
TURNS = list(np.random.default_rng(1).standard_normal((CALLS, 4)))


def lorenz63_rhs(t: float, state: Array, rho: float) -> Array:
    """So little work that the cost of the call is nearly all that is measured."""
    x, y, z = state
    return np.array([10 * (y - x), x * (rho - z) - y, x * y - 8 / 3 * z])


def runge_kutta_step(state: Array, t: float, h: float) -> Array:
    k1 = lorenz63_rhs(t, state, 28.0)
    k2 = lorenz63_rhs(t + h / 2, state + h / 2 * k1, 28.0)
    k3 = lorenz63_rhs(t + h / 2, state + h / 2 * k2, 28.0)
    k4 = lorenz63_rhs(t + h, state + h * k3, 28.0)
    return state + h / 6 * (k1 + 2 * k2 + 2 * k3 + k4)


def new_parameters(rhs: Function) -> Any:
    state = STATE[:3]
    return [rhs(t, state, 28 + t) for t in TIMES.tolist()]


def growing_steps(step: Function) -> Any:
    state = STATE[:3]
    for t in TIMES.tolist():
        state = step(state, t, t / 500)
    return state


def python_times(rhs: Function) -> Any:
    return [rhs(t, STATE, 8.0) for t in TIMES.tolist()]


def numpy_times(rhs: Function) -> Any:
    return [rhs(t, STATE, 8.0) for t in TIMES]


def new_rotations(product: Function) -> Any:
    return [product(turn, TURNS[0]) for turn in TURNS]


def decaying_rate(step: Function) -> Any:
    param, m, v = np.ones(40), np.zeros(40), np.zeros(40)
    for count in range(1, CALLS + 1):
        step(param, STATE, m, v, count, 0.01 / count)
    return param


def integrated(rhs: Function) -> Any:
    return solve_ivp(rhs, (0, 1), STATE, args=(8.0,), rtol=1e-10, atol=1e-10).y[:, -1]


DRIVERS = {
    "lorenz96_rhs, `t` a new float": (python_times, lorenz96_rhs),
    "lorenz96_rhs, `t` a new `np.float64`": (numpy_times, lorenz96_rhs),
    "quaternion_product, new arrays": (new_rotations, quaternion_product),
    "lorenz63_rhs, new `t` and `rho`": (new_parameters, lorenz63_rhs),
    "runge_kutta_step on lorenz63_rhs, new `t` and `h`": (growing_steps, runge_kutta_step),
    "adam_step on 40 values, new `step` and `lr`": (decaying_rate, adam_step),
}


def changing_scalars(settings: Settings) -> Report:
    """Small functions with new scalars on each call, and SciPy's ODE solver."""
    rows = [_drive(name, *pair) for name, pair in DRIVERS.items()]
    solver = _drive("`solve_ivp` on lorenz96_rhs, the whole solve", integrated, lorenz96_rhs)

    def line(row: dict[str, Any], calls: int) -> list[str]:
        times = (duration(row[engine] / calls) for engine in ("numpy", "lazyjit"))
        return [row["name"], *times, ratio(row["numpy"] / row["lazyjit"])]

    mean = geometric_mean(row["numpy"] / row["lazyjit"] for row in rows)
    lines = [line(row, CALLS) for row in rows]
    lines += [["**geometric mean**", "", "", ratio(mean)], line(solver, 1)]
    header = ["function", "NumPy", "lazyjit", "speed-up"]
    return Report(table("Time for each call.", header, lines), [*rows, solver])


def _drive(name: str, driver: Function, fn: Function) -> dict[str, Any]:
    traced = lazyjit.trace(fn)
    check(name, driver(traced), driver(fn))
    return {"name": name} | race({"numpy": lambda: driver(fn), "lazyjit": lambda: driver(traced)})
