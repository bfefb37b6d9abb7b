"""Steady time and first call, beside NumPy and the peers."""

from collections.abc import Sequence
from dataclasses import asdict
from statistics import geometric_mean, median

import numpy as np

from bench.engines import ON_CPU, ON_NUMBA
from bench.measure import Measurement, TooSlow, WrongResultError, load, measure
from bench.report import Report, Settings, ratio, table
from bench.workloads import everyday, fields, loops
from bench.workloads.spec import Args, Array, Rng, Workload
from lazyjit.quantities import duration

LARGE = [workload for workload in everyday.WORKLOADS if workload.kind != "small"]
SIZES = [10**power for power in range(1, 9)]


def everyday_workloads(settings: Settings) -> Report:
    """The 18 large everyday workloads."""
    return _compare(LARGE, settings, ON_CPU, settings.peers)


def on_numba(settings: Settings) -> Report:
    """The 18 large everyday workloads with `backend="numba"`, beside the default backend."""
    return _compare(LARGE, settings, [*ON_NUMBA, "lazyjit"], [])


def field_workloads(settings: Settings) -> Report:
    """Ten programs from ten more fields."""
    return _compare(fields.WORKLOADS, settings, ON_CPU, settings.peers)


def small_workloads(settings: Settings) -> Report:
    """Functions of a few dozen elements."""
    small = [w for w in everyday.WORKLOADS if w.kind == "small"]
    return _compare(small, settings, ["lazyjit"], settings.peers)


def loop_workloads(settings: Settings) -> Report:
    """Loop-heavy and BLAS-bound programs."""
    return _compare(loops.WORKLOADS, settings, ["lazyjit"], [])


def labelled_workloads(settings: Settings) -> Report:
    """Programs on pandas and xarray objects."""
    from bench.workloads import labelled  # no other suite needs those libraries

    return _compare(labelled.WORKLOADS, settings, ["lazyjit"], [])


def routine_workloads(settings: Settings) -> Report:
    """Programs around SciPy's routines and sparse matrices, and on records and datetimes."""
    from bench.workloads import routines

    return _compare(routines.WORKLOADS, settings, ["lazyjit"], [])


def library_workloads(settings: Settings) -> Report:
    """Calls into SciPy and scikit-learn, whose Python code the trace enters."""
    from bench.workloads import libraries

    return _compare(libraries.WORKLOADS, settings, ["lazyjit"], [])


def damped_wave(t: Array, decay: float) -> Array:
    return np.exp(-decay * t) * np.cos(3 * t) + 0.5 * t


def mean_square_step(t: Array, decay: float) -> float:
    return ((t[1:] - decay * t[:-1]) ** 2).mean()


def sizes(settings: Settings) -> Report:
    """A compute-bound and a memory-bound float32 function, from 10 to 100 million elements."""

    def at(fn, size: int) -> Workload:
        def make_args(rng: Rng, scale: float) -> Args:
            return rng.random(size, dtype=np.float32), 0.3

        return Workload(f"{fn.__name__}, {size:,}", "sizes", fn, make_args)

    reached = [size for size in SIZES if size <= SIZES[-1] * settings.scale]
    workloads = [at(fn, size) for fn in (damped_wave, mean_square_step) for size in reached]
    return _compare(workloads, settings, ON_CPU, settings.peers)


def _compare(
    workloads: Sequence[Workload], settings: Settings, ours: Sequence[str], peers: Sequence[str]
) -> Report:
    engines = [*ours, *peers]
    load(engines)
    saved = settings.rows(
        workloads, lambda w: asdict(measure(w, engines, settings.scale, settings.patience))
    )
    rows = [Measurement(**row) for row in saved]
    markdown = _speedups(rows, engines, peers) + _details(rows, engines) if rows else ""
    return Report(markdown, saved)


def _excuse(row: Measurement, peer: str) -> str:
    kind, _, message = row.faults[peer].partition(": ")
    return {WrongResultError.__name__: "wrong", TooSlow.__name__: message}.get(kind, "-")


def _speedups(rows: list[Measurement], engines: list[str], peers: Sequence[str]) -> str:
    def cell(row: Measurement, engine: str) -> str:
        return _excuse(row, engine) if engine in row.faults else ratio(row.speedup(engine))

    header = ["workload", "NumPy", *engines]
    lines = [[r.name, duration(r.seconds["numpy"]), *(cell(r, e) for e in engines)] for r in rows]
    means = (geometric_mean(row.speedup(engine) for row in rows) for engine in engines)
    lines.append(["**geometric mean**", "", *map(ratio, means)])
    caption = "Speed-up over NumPy."
    if "1 thread" in engines:
        caption += ' "1 thread" is lazyjit with `threads=1`.'
    if peers:
        leads = [row.speedup("lazyjit") / row.speedup("numpy", *peers) for row in rows]
        header.append("lazyjit over the best other")
        for line, lead in zip(lines, [*leads, geometric_mean(leads)], strict=True):
            line.append(ratio(lead))
        caption += (
            " A peer counts as NumPy where it cannot run a workload (-), gets it wrong, or was"
            " stopped while compiling (over so many seconds)."
        )
    return table(caption, header, lines)


def _details(rows: list[Measurement], engines: Sequence[str]) -> str:
    def fallbacks(row: Measurement) -> str:
        if row.counters.get("EagerCall"):
            return "the whole call"
        prefix = "numpy::"
        return ", ".join(n.removeprefix(prefix) for n in row.counters if n.startswith(prefix))

    compilers = [x for x in engines if x not in ("1 thread", "numba, 1 thread", "numexpr")]
    lines = [
        [
            row.name,
            *(
                duration(row.first_call[e]) if e in row.first_call else _excuse(row, e)
                for e in compilers
            ),
            row.counters.get("Sync", 0),
            row.counters.get("KernelLaunch", 0),
            fallbacks(row),
        ]
        for row in rows
    ]
    firsts = ([r.first_call[e] for r in rows if e in r.first_call] for e in compilers)
    lines.append(["**median**", *(duration(median(f)) if f else "-" for f in firsts), "", "", ""])
    caption = "First call, with the compiler loaded and an empty cache; then lazyjit's steady call."
    return table(caption, ["workload", *compilers, "graphs", "launches", "left to NumPy"], lines)
