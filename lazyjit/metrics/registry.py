"""The process's counters and sampled metrics.

Updates take no lock. CPython switches threads only at calls and backward jumps, so
`counter.value += 1` is exact under threads, and a `fork` can leave nothing locked.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import perf_counter_ns
from typing import Literal

KEPT_SAMPLES = 1024  # percentiles describe the latest samples; totals cover them all

Unit = Literal["ns", "bytes", ""]


class Counter:
    """A count. Hot paths write `counter.value += n`, which saves the call."""

    __slots__ = ("value",)

    def __init__(self) -> None:
        self.value = 0

    def add(self, amount: int = 1) -> None:
        self.value += amount


class Metric:
    """A series of values: their number, their sum, and the latest with their `perf_counter_ns`."""

    __slots__ = ("count", "samples", "total", "unit")

    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.count = 0
        self.total: float = 0
        self.samples: deque[tuple[int, float]] = deque(maxlen=KEPT_SAMPLES)

    def add(self, value: float, now: int = 0) -> None:
        self.total += value
        self.count += 1
        self.samples.append((now or perf_counter_ns(), value))

    def clear(self) -> None:
        self.count = self.total = 0
        self.samples.clear()


COUNTERS: dict[str, Counter] = {}
METRICS: dict[str, Metric] = {}
BEFORE_READING: list[Callable[[], None]] = []  # for hot paths that keep a tally of their own


def _counters() -> dict[str, Counter]:
    for bring_up_to_date in BEFORE_READING:
        bring_up_to_date()
    return COUNTERS


def _check(name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"a counter's or metric's name is a string, not {name!r}")


def counter(name: str) -> Counter:
    """The counter of that name, made on first use. It stays valid across `clear_all`."""
    _check(name)
    return COUNTERS.get(name) or COUNTERS.setdefault(name, Counter())


def metric(name: str, unit: Unit = "") -> Metric:
    """The metric of that name, made on first use. It stays valid across `clear_all`."""
    _check(name)
    found = METRICS.get(name) or METRICS.setdefault(name, Metric(unit))
    if unit and unit != found.unit:
        raise ValueError(f"metric {name!r} has the unit {found.unit!r}, not {unit!r}")
    return found


@contextmanager
def timed(name: str) -> Iterator[None]:
    """Add the time that a block, or each call of a decorated function, takes to a metric."""
    series = metric(name, "ns")
    start = perf_counter_ns()
    try:
        yield
    finally:
        series.add(perf_counter_ns() - start)


def counter_value(name: str) -> int:
    """The count, or 0 if there is no such counter."""
    return COUNTERS[name].value if name in _counters() else 0


def counter_names() -> list[str]:
    """The counters that are not zero."""
    return sorted(name for name, found in _counters().copy().items() if found.value)


def metric_names() -> list[str]:
    """The metrics that have samples."""
    return sorted(name for name, found in METRICS.copy().items() if found.count)


def clear_counters() -> None:
    for found in _counters().copy().values():
        found.value = 0


def clear_metrics() -> None:
    for found in METRICS.copy().values():
        found.clear()


def clear_all() -> None:
    clear_counters()
    clear_metrics()
