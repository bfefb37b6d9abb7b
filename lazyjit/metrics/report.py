"""Read the registry: samples, the change over a block, and reports in torch_xla's layout."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from lazyjit.metrics import registry
from lazyjit.metrics.registry import METRICS, Metric, Unit
from lazyjit.structs import TupleStruct

FALLBACK_PREFIX = "numpy::"
_PERCENTILES = (1, 5, 10, 20, 50, 80, 90, 95, 99)
_SHORT_COUNTERS = ("CachedCompile", "UncachedCompile", "KernelCompile", "Sync")
_SHORT_METRICS = ("CompileTime", "ExecuteTime", "TransferToDeviceTime", "TransferFromDeviceTime")
_TIME_UNITS = (("d", 86400e6), ("h", 3600e6), ("m", 60e6), ("s", 1e6), ("ms", 1e3))


class MetricData(TupleStruct):
    total_samples: int
    accumulator: float
    samples: list[tuple[float, float]]  # the latest, as (seconds since the epoch, value)


def metric_data(name: str) -> MetricData | None:
    """A metric's samples, or None if it has none. Times are in nanoseconds."""
    series = METRICS.get(name)
    if series is None or not series.count:
        return None
    epoch = time.time_ns() - time.perf_counter_ns()
    samples = [((epoch + when) / 1e9, value) for when, value in series.samples.copy()]
    return MetricData(series.count, series.total, samples)


def executed_fallback_ops() -> list[str]:
    """The names of the `numpy::` counters."""
    return [name for name in registry.counter_names() if name.startswith(FALLBACK_PREFIX)]


class _Reading(TupleStruct):
    counters: dict[str, int]
    metrics: dict[str, tuple[int, float]]

    @classmethod
    def now(cls) -> _Reading:
        return cls(
            {name: registry.counter_value(name) for name in registry.counter_names()},
            {name: (METRICS[name].count, METRICS[name].total) for name in registry.metric_names()},
        )


class CounterChanges(Mapping[str, int]):
    """How much each counter has changed in a block, on all threads. Others read 0."""

    def __init__(self) -> None:
        self._start = _Reading.now()
        self._end: _Reading | None = None

    def _changes(self) -> dict[str, int]:
        before, after = self._start.counters, (self._end or _Reading.now()).counters
        changes = {name: value - before.get(name, 0) for name, value in after.items()}
        return {name: change for name, change in changes.items() if change}

    def metric_totals(self, name: str) -> tuple[int, float]:
        """How many samples a metric gained, and their sum."""
        before = self._start.metrics.get(name, (0, 0))
        after = (self._end or _Reading.now()).metrics.get(name, before)
        return after[0] - before[0], after[1] - before[1]

    def __getitem__(self, name: str) -> int:
        return self._changes().get(name, 0)

    def __contains__(self, name: object) -> bool:
        return name in self._changes()

    def __iter__(self) -> Iterator[str]:
        return iter(self._changes())

    def __len__(self) -> int:
        return len(self._changes())

    def __repr__(self) -> str:
        return repr(self._changes())

    counter_value = __getitem__


@contextmanager
def scope() -> Iterator[CounterChanges]:
    """The change in every counter over a block: `with scope() as s: ...`, then `s["Sync"]`."""
    change = CounterChanges()
    try:
        yield change
    finally:
        change._end = _Reading.now()


def percentiles(series: Metric) -> dict[int, float]:
    values = sorted(value for _, value in series.samples.copy())
    return {p: values[len(values) * p // 100] for p in _PERCENTILES} if values else {}


def _formatted(value: float, unit: Unit) -> str:
    if unit == "ns":
        text, rest = "", value / 1e3
        for suffix, microseconds in _TIME_UNITS:
            whole, rest = divmod(rest, microseconds)
            if whole or text:
                text += f"{whole:0{len(suffix) + 1}.0f}{suffix}"
        return f"{text}{rest:07.3f}us"
    if unit == "bytes":
        power = min(max(int(value).bit_length() - 1, 0) // 10, 4)
        return f"{value / 1024**power:.2f}{('B', 'KB', 'MB', 'GB', 'TB')[power]}"
    return f"{value:.2f}"


def _metric_lines(name: str) -> Iterator[str]:
    series = METRICS[name]
    samples = list(series.samples)
    yield f"Metric: {name}"
    yield f"  TotalSamples: {series.count}"
    yield f"  Accumulator: {_formatted(series.total, series.unit)}"
    if samples and (seconds := (samples[-1][0] - samples[0][0]) / 1e9) > 0:
        rate = sum(value for _, value in samples) / seconds
        yield f"  ValueRate: {_formatted(rate, series.unit)} / second"
        yield f"  Rate: {len(samples) / seconds:.6g} / second"
    shown = (f"{p}%={_formatted(v, series.unit)}" for p, v in percentiles(series).items())
    yield f"  Percentiles: {'; '.join(shown)}"


def _report(counters: Iterable[str], metrics: Iterable[str]) -> str:
    sampled = registry.metric_names()
    lines = [line for name in metrics if name in sampled for line in _metric_lines(name)]
    for name in counters:
        if value := registry.counter_value(name):
            lines += [f"Counter: {name}", f"  Value: {value}"]
    return "".join(f"{line}\n" for line in lines)


def metrics_report() -> str:
    """Every metric, then every counter."""
    return _report(registry.counter_names(), registry.metric_names())


def short_metrics_report(
    counter_names: Iterable[str] | None = None, metric_names: Iterable[str] | None = None
) -> str:
    """The named counters and metrics (by default, compiles and times), and every fallback."""
    counters = _SHORT_COUNTERS if counter_names is None else counter_names
    metrics = _SHORT_METRICS if metric_names is None else metric_names
    return _report(dict.fromkeys([*counters, *executed_fallback_ops()]), metrics)
