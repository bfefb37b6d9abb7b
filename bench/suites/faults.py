"""What NumPy's floating-point warnings cost, on clean data and on data that gives them."""

import warnings
from typing import Any

import numpy as np

import lazyjit
from bench.engines.porting import Function
from bench.measure import check, race
from bench.report import Report, Settings, ratio, table
from bench.workloads.spec import Array
from lazyjit.quantities import duration

ELEMENTS = 2_000_000


def log_ratio(x: Array, y: Array) -> Array:
    return np.log(x / y) * (x + y)


def relax(x: Array, y: Array) -> None:
    """In place, so that its plan cannot run again to look closer."""
    x += 0.5 * (np.sqrt(y) / y - x)


def _spoiled(share: float, value: float) -> Function:
    return lambda y, rng: np.where(rng.random(y.size) < share, value, y)


DATA = {
    "clean": lambda y, _: y,
    "one zero": lambda y, _: np.append(y[1:], 0.0),
    "3% NaN, which is no fault": _spoiled(0.03, np.nan),
    "half negative": _spoiled(0.5, -1.0),
}


def cost_of_warnings(settings: Settings) -> Report:
    """Clean and troubled data under the default warning filters, and with errors ignored."""
    rows = [_row(fn, name, settings.scale) for fn in (log_ratio, relax) for name in DATA]
    lines = [
        [row["name"], duration(row["numpy"])]
        + [ratio(row["numpy"] / row[engine]) for engine in ("lazyjit", "ignoring")]
        for row in rows
    ]
    header = ["function and data", "NumPy", "lazyjit", 'under `np.errstate(all="ignore")`']
    return Report(table("Speed-up over NumPy.", header, lines), rows)


def _row(fn: Function, data: str, scale: float) -> dict[str, Any]:
    rng = np.random.default_rng(0)
    x, y = rng.random((2, max(int(ELEMENTS * scale), 100))) + 0.5
    y, traced = DATA[data](y, rng), lazyjit.trace(fn)

    def outcome(function: Function) -> Any:
        with warnings.catch_warnings(record=True, action="always") as heard:
            result = function(written := x.copy(), y)
        return result, written, [str(warning.message) for warning in heard]

    check(f"{fn.__name__}, {data}", outcome(traced), outcome(fn))
    runs = {
        "numpy": lambda: fn(x, y),
        "lazyjit": lambda: traced(x, y),
        "ignoring": np.errstate(all="ignore")(lambda: traced(x, y)),
    }
    with warnings.catch_warnings(record=True, action="default"):
        times = race(runs)
    traced.cache_clear()  # the next data starts from a screened plan again
    return {"name": f"{fn.__name__}, {data}"} | times
