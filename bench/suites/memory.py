"""Peak memory of a call, results and pooled buffers included."""

import sys
import tracemalloc
from collections.abc import Callable
from statistics import fmean
from typing import Any

from bench.engines import ENGINES
from bench.measure import check
from bench.report import Report, Row, Settings, ratio, table
from bench.workloads import everyday, fields
from bench.workloads.spec import Workload
from lazyjit.backends.cpu.native import runtime


def peaks(settings: Settings) -> Report:
    """Peak memory of the large workloads, by tracemalloc."""
    large = [w for w in everyday.WORKLOADS + fields.WORKLOADS if w.kind != "small"]
    rows = settings.rows(large, lambda workload: _peaks(workload, settings.scale))
    shares = [row["lazyjit"] / row["numpy"] for row in rows]
    lines = [
        [row["name"], f"{row['numpy'] / 1e6:.1f}", f"{row['lazyjit'] / 1e6:.1f}", ratio(share)]
        for row, share in zip(rows, shares, strict=True)
    ]
    if rows:  # a geometric mean would be ruled by the calls that allocate next to nothing
        lines.append(["**arithmetic mean**", "", "", ratio(fmean(shares))])
    caption = "Peak MB of a steady call: results, temporaries and idle pooled buffers."
    return Report(table(caption, ["workload", "NumPy", "lazyjit", "share"], lines), rows)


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
