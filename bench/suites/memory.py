"""Peak memory of a call, results and pooled buffers included."""

import ctypes
import sys
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import lazyjit
from bench.engines import ENGINES
from bench.measure import check
from bench.report import Report, Row, Settings, ratio, table
from bench.workloads import everyday, fields, frugal
from bench.workloads.spec import Args, Rng, Workload, workload
from lazyjit.backends.cpu.native import runtime

TURNS = (15, 150)
IDLE_SECONDS = 2


def peaks(settings: Settings) -> Report:
    """Peak memory of the large workloads, by tracemalloc."""
    large = [w for w in everyday.WORKLOADS + fields.WORKLOADS if w.kind != "small"]
    rows = settings.rows(large, lambda each: _peaks(each, settings.scale))
    shares = [row["lazyjit"] / row["numpy"] for row in rows]
    lines = [
        [row["name"], f"{row['numpy'] / 1e6:.1f}", f"{row['lazyjit'] / 1e6:.1f}", ratio(share)]
        for row, share in zip(rows, shares, strict=True)
    ]
    if rows:  # a geometric mean would be ruled by the calls that allocate next to nothing
        lines.append(["**arithmetic mean**", "", "", ratio(fmean(shares))])
    caption = "Peak MB of a steady call: results, temporaries and idle pooled buffers."
    return Report(table(caption, ["workload", "NumPy", "lazyjit", "share"], lines), rows)


def growth(settings: Settings) -> Report:
    """Resident memory of loops that NumPy runs in little, as their turns grow. Linux only."""
    loops = [workload("memory", program, _vector) for program in frugal.PROGRAMS]
    rows = settings.rows(loops * (sys.platform == "linux"), partial(_growth, settings.scale))
    columns = [f"{engine}, {turns} turns" for turns in TURNS for engine in ("numpy", "lazyjit")]
    keys = [*columns, "idle"]
    lines = [[row["name"], *(f"{row[key] / 1e6:.0f}" for key in keys)] for row in rows]
    caption = (
        "MB that a second call adds to the peak of resident memory, "
        f"and that the pool still holds {IDLE_SECONDS} s later."
    )
    return Report(table(caption, ["loop", *keys], lines), rows)


def _vector(rng: Rng, scale: float) -> Args:
    return (rng.random(1000 * max(round(500 * scale), 400)),)


def _growth(scale: float, workload: Workload) -> Row:
    row: Row = {"name": workload.name}
    (u,) = workload.arguments(scale)
    for turns in TURNS:
        outcomes = []
        for engine, function in ("numpy", workload.fn), ("lazyjit", lazyjit.trace(workload.fn)):
            outcomes.append(function(u, turns))
            row[f"{engine}, {turns} turns"] = resident_peak(partial(function, u, turns))
        check(workload.name, *reversed(outcomes))
    time.sleep(IDLE_SECONDS)
    return row | {"idle": runtime().pooled_bytes()}


def resident_peak(run: Callable[[], Any]) -> int:
    def status(field: str) -> int:
        lines = Path("/proc/self/status").read_text(encoding="utf-8").splitlines()
        return next(1024 * int(line.split()[1]) for line in lines if line.startswith(field))

    runtime().release_pooled()
    ctypes.CDLL(None).malloc_trim(0)  # or the call would reuse pages that are counted already
    Path("/proc/self/clear_refs").write_text("5", encoding="utf-8")  # forgets the peak so far
    before = status("VmRSS")
    run()
    return status("VmHWM") - before


def _peaks(workload: Workload, scale: float) -> Row:
    row: Row = {"name": workload.name}
    outcomes = []
    for engine in ("lazyjit", "numpy"):
        run, observe = ENGINES[engine](workload.fn, workload.arguments(scale))
        run()
        row[engine] = peak(run)
        outcomes.append(observe(run()))
    check(workload.name, *outcomes)
    return row


def peak(run: Callable[[], Any]) -> int:
    """The most bytes held during a second call, with what the first left behind.

    tracemalloc takes a block in lazyjit's pool as freed, so the pool is read at every call and
    return, and added. A block that moves between two readings is in tracemalloc's peak.
    """
    pooled_bytes = runtime().pooled_bytes
    most = idle = 0

    def read(*event: object) -> None:
        nonlocal most, idle
        before, idle = idle, pooled_bytes()
        most = max(most, tracemalloc.get_traced_memory()[1] + min(before, idle))
        tracemalloc.reset_peak()

    runtime().release_pooled()
    tracemalloc.start()
    try:
        run()
        tracemalloc.reset_peak()
        idle = pooled_bytes()
        sys.setprofile(read)
        run()
    finally:
        sys.setprofile(None)
        tracemalloc.stop()
    return most
