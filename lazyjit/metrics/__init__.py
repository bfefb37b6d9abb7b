"""Counters and timed metrics: one registry for the compiler, its backends and its users."""

from lazyjit.metrics.registry import (
    clear_all,
    clear_counters,
    clear_metrics,
    counter,
    counter_names,
    counter_value,
    metric,
    metric_names,
    timed,
)
from lazyjit.metrics.report import (
    executed_fallback_ops,
    metric_data,
    metrics_report,
    scope,
    short_metrics_report,
)

__all__ = [
    "clear_all",
    "clear_counters",
    "clear_metrics",
    "counter",
    "counter_names",
    "counter_value",
    "executed_fallback_ops",
    "metric",
    "metric_data",
    "metric_names",
    "metrics_report",
    "scope",
    "short_metrics_report",
    "timed",
]
