"""Loops over elements and rows, beside NumPy and beside `numba.njit` on the same source."""

import warnings
from functools import partial
from typing import Any

import numba

import lazyjit
from bench.measure import check, race, timed
from bench.report import Report, Settings, ratio, table
from bench.workloads import textbook_plain
from bench.workloads.spec import Workload
from bench.workloads.textbook import WORKLOADS
from lazyjit.quantities import duration


def textbook_loops(settings: Settings) -> Report:
    """Twenty loops as textbooks give them, beside `numba.njit`."""
    rows = settings.rows(WORKLOADS, partial(_row, settings.scale))
    lines = [
        [row["name"], row["kind"], duration(row["numpy"]), duration(row["first call"])]
        + [ratio(row["numpy"] / row[engine]) for engine in ("lazyjit", "njit")]
        + [ratio(row["njit"] / row["lazyjit"]), "yes" if row["compiled"] else "no"]
        for row in rows
    ]
    header = ["program", "kind", "NumPy", "first call", "lazyjit", "njit", "over njit", "compiled"]
    return Report(table("Speed-up over NumPy, once warm.", header, lines), rows)


def uncompiled_loops(settings: Settings) -> Report:
    """Loops that are short, or mostly work on Python's objects, and must lose next to nothing."""
    rows = settings.rows(textbook_plain.WORKLOADS, partial(_plain_row, settings.scale))
    lines = [
        [row["name"], duration(row["numpy"]), ratio(row["numpy"] / row["lazyjit"])] for row in rows
    ]
    return Report(
        table("Speed against NumPy, once warm.", ["program", "NumPy", "lazyjit"], lines), rows
    )


def _plain_row(scale: float, workload: Workload) -> dict[str, Any]:
    args, traced = workload.arguments(scale), lazyjit.trace(workload.fn)
    check(workload.name, traced(*args), workload.fn(*args))
    runs = {"numpy": partial(workload.fn, *args), "lazyjit": partial(traced, *args)}
    return {"name": workload.name} | race(runs)


def _row(scale: float, workload: Workload) -> dict[str, Any]:
    args = workload.arguments(scale)
    traced, jitted = lazyjit.trace(workload.fn), numba.njit(workload.fn)
    first, result = timed(partial(traced, *args))
    check(workload.name, result, workload.fn(*args))
    with warnings.catch_warnings(action="ignore", category=numba.NumbaWarning):
        jitted(*args)
    before = lazyjit.metrics.counter_value("LoopRun")
    check(workload.name, traced(*args), result)
    compiled = lazyjit.metrics.counter_value("LoopRun") > before
    runs = {"numpy": workload.fn, "lazyjit": traced, "njit": jitted}
    row = {"name": workload.name, "kind": workload.kind, "first call": first, "compiled": compiled}
    return row | race({engine: partial(run, *args) for engine, run in runs.items()})
