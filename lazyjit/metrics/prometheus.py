"""Offer the registry to Prometheus. Needs the `prometheus` extra."""

from __future__ import annotations

from collections.abc import Iterator

from lazyjit.metrics import registry
from lazyjit.metrics.report import FALLBACK_PREFIX, percentiles

try:
    from prometheus_client.core import CounterMetricFamily, Metric, SummaryMetricFamily
    from prometheus_client.registry import Collector as _Collector
except ImportError as error:
    raise ImportError("Prometheus needs an extra: pip install 'lazyjit[prometheus]'") from error

# For each unit: the family, its help, and the factor to Prometheus's base unit.
_SUMMARIES = {
    "ns": ("lazyjit_time_seconds", "Timed metrics.", 1e-9),
    "bytes": ("lazyjit_size_bytes", "Metrics of bytes.", 1),
    "": ("lazyjit_sampled", "Other metrics.", 1),
}


class Collector(_Collector):
    """Use as `prometheus_client.REGISTRY.register(Collector())`.

    Names go in labels, where any text is valid and two names cannot collide.
    """

    def collect(self) -> Iterator[Metric]:
        counters = CounterMetricFamily("lazyjit_counter", "Counters.", labels=["name"])
        fallbacks = CounterMetricFamily(
            "lazyjit_fallback", "Operations left to NumPy.", labels=["operation"]
        )
        for name in registry.counter_names():
            family = fallbacks if name.startswith(FALLBACK_PREFIX) else counters
            family.add_metric([name.removeprefix(FALLBACK_PREFIX)], registry.counter_value(name))
        yield from (counters, fallbacks)
        for unit, (title, help_text, factor) in _SUMMARIES.items():
            summary = SummaryMetricFamily(title, help_text, labels=["name"])
            for name in registry.metric_names():
                series = registry.METRICS[name]
                if series.unit != unit:
                    continue
                summary.add_metric([name], series.count, series.total * factor)
                for percent, value in percentiles(series).items():
                    labels = {"name": name, "quantile": str(percent / 100)}
                    summary.add_sample(title, labels, value * factor)
            yield summary
