"""Looks for programs that lose to NumPy, among thousands that nobody has tuned."""

import math
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import lazyjit
from bench.measure import race
from bench.report import Report, Row, Settings, ratio, table
from bench.workloads import generated
from bench.workloads.generated import Case
from lazyjit.quantities import duration

SIZES = (100, 10_000, 1_000_000)
LOSING = 0.8
ALLOWANCE_S = 1e-6  # of each call
_WARMING_CALLS = 300  # after which a function has its direct entry
_WARMING_S = 0.02
_ROUNDS = 3
_ROUND_S = 0.002
# A case that NumPy would need more for, by its growth so far, is left out at the larger sizes.
_MOST_BYTES = 2**29
_MOST_S = 1.0
_MOST_LINEAR_BYTES = 400  # for each element; more are taken to grow as the square


def operations(settings: Settings) -> Report:
    """Each use of an operation by itself, at three sizes and in three layouts."""
    return _sweep(list(generated.operations()), list(generated.LAYOUTS), settings)


def random_programs(settings: Settings) -> Report:
    """The fuzzer's programs, at three sizes."""
    return _sweep(list(generated.random_programs()), ["its own"], settings)


def _sweep(cases: Sequence[Case], layouts: Sequence[str], settings: Settings) -> Report:
    """A keyword may also name a layout, as `(F)` does."""
    sizes = [max(round(size * settings.scale), SIZES[0]) for size in SIZES]
    laid_out = [
        case._replace(name=f"{case.name} ({layout})", arguments=partial(_in, case, layout))
        for layout in layouts
        for case in cases
    ]
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(record=True):
        warnings.simplefilter("default")
        rows = settings.rows(laid_out, partial(_row, sizes, Path(folder)))
    return Report(_summary(rows, sizes) + _losses(rows), rows)


def _in(case: Case, layout: str, scope: dict[str, Any], elements: int) -> tuple[Any, ...]:
    return case.arguments(scope, elements, layout)


def _row(sizes: Sequence[int], folder: Path, case: Case) -> Row:
    path = folder / f"case_{abs(hash(case.name))}.py"  # tracing reads a function's source
    path.write_text(case.source)
    return {"name": case.name, "times": list(_times(case, path, sizes))}


def _times(case: Case, path: Path, sizes: Sequence[int]) -> Iterator[Row]:
    known, seconds, used = 1, 0.0, 0
    for size in sizes:
        is_slow = seconds * size / known > _MOST_S / 10  # and its time may grow as the square
        for step in (size // 10, size) if is_slow else (size,):
            if not _is_affordable(known, seconds, used, step):
                return
            try:
                plain = _bound(case, path, step, lambda fn: fn)
                known, seconds, used = step, *_needs(plain)
            except Exception:  # it does not suit arrays of this size
                return
        traced = _bound(case, path, size, lazyjit.trace)
        traced()
        deadline = time.perf_counter() + _WARMING_S
        for _ in range(_WARMING_CALLS):
            traced()
            if time.perf_counter() > deadline:
                break
        rounds = [(_seconds(plain), _seconds(traced)) for _ in range(_ROUNDS)]
        best = dict(zip(("numpy", "lazyjit"), map(min, zip(*rounds, strict=True)), strict=True))
        if loses(best):  # quick rounds suffer from noise, and from BLAS's threads, which spin on
            again = race({"numpy": plain, "lazyjit": traced})
            best = {engine: min(seconds, again[engine]) for engine, seconds in best.items()}
        yield {"elements": size, **best}


def _bound(case: Case, path: Path, size: int, wrap: Callable[[Any], Any]) -> Callable[[], Any]:
    scope: dict[str, Any] = {"__name__": path.stem}
    exec(compile(case.source, path, "exec"), scope)
    return partial(wrap(scope["program"]), *case.arguments(scope, size))


def _needs(run: Callable[[], Any]) -> tuple[float, int]:
    run()
    tracemalloc.start()
    try:
        start = time.thread_time()
        run()
        return time.thread_time() - start, tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def _is_affordable(known: int, seconds: float, used: int, size: int) -> bool:
    """Whether NumPy can do at this size what took so many seconds and bytes at a known one."""
    growth = size / known
    is_square = used > _MOST_LINEAR_BYTES * known
    return used * growth ** (1 + is_square) <= _MOST_BYTES and seconds * growth <= _MOST_S


def _seconds(run: Callable[[], Any]) -> float:
    best, batch = math.inf, 1
    deadline = time.perf_counter() + _ROUND_S
    while (start := time.perf_counter()) < deadline:
        for _ in range(batch):
            run()
        best = min(best, (time.perf_counter() - start) / batch)
        batch = 1 + int(_ROUND_S / 20 / best)
    return best


def loses(times: Row) -> bool:
    return bool(times["numpy"] < LOSING * (times["lazyjit"] - ALLOWANCE_S))


def _summary(rows: Sequence[Row], sizes: Sequence[int]) -> str:
    lines = []
    for size in dict.fromkeys(sizes):
        if found := [x for row in rows for x in row["times"] if x["elements"] == size]:
            mean = geometric_mean(x["numpy"] / x["lazyjit"] for x in found)
            lines.append([f"{size:,}", len(found), ratio(mean), sum(map(loses, found))])
    caption = f"A case loses if it is under {ratio(LOSING)} NumPy, beyond a microsecond a call."
    return table(caption, ["elements", "cases", "speed-up, geometric mean", "lose"], lines)


def _losses(rows: Sequence[Row]) -> str:
    lost = [(row["name"], x) for row in rows for x in row["times"] if loses(x)]
    lost.sort(key=lambda pair: (-pair[1]["elements"], pair[1]["numpy"] / pair[1]["lazyjit"]))
    lines = [
        [f"`{name}`".replace("|", "\\|"), f"{x['elements']:,}"]
        + [duration(x["numpy"]), duration(x["lazyjit"]), ratio(x["numpy"] / x["lazyjit"])]
        for name, x in lost
    ]
    header = ["case", "elements", "NumPy", "lazyjit", "speed-up"]
    return table("Those that lose.", header, lines) if lines else ""
