import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from lazyjit import metrics
from lazyjit.metrics.registry import KEPT_SAMPLES


@pytest.fixture(autouse=True)
def _empty():
    metrics.clear_all()


def test_an_absent_counter_reads_zero_and_an_absent_metric_none():
    assert metrics.counter_value("Nothing") == 0
    assert metrics.metric_data("Nothing") is None
    assert metrics.counter_names() == metrics.metric_names() == []


def test_counters_vanish_when_cleared_but_stay_usable():
    rows = metrics.counter("Rows")
    rows.add(3)
    assert (metrics.counter_names(), metrics.counter_value("Rows")) == (["Rows"], 3)
    metrics.clear_all()
    assert metrics.counter_names() == []
    rows.add()
    assert metrics.counter_value("Rows") == 1


def test_counts_are_exact_when_threads_switch_constantly():
    def work(_):
        for _ in range(10_000):
            metrics.counter("Shared").value += 1
            metrics.metric("Series").add(2)

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(8) as pool:
            running = pool.map(work, range(8))
            reports = [metrics.metrics_report() for _ in range(20)]
            list(running)
    finally:
        sys.setswitchinterval(interval)
    assert "Shared" in reports[-1]
    assert metrics.counter_value("Shared") == 80_000
    assert metrics.metric_data("Series")[:2] == (80_000, 160_000)


def test_totals_cover_every_sample_and_only_the_latest_are_kept():
    for value in range(3000):
        metrics.metric("Series").add(value)
    count, total, samples = metrics.metric_data("Series")
    assert (count, total) == (3000, sum(range(3000)))
    assert [value for _, value in samples] == list(range(3000 - KEPT_SAMPLES, 3000))
    assert samples[-1][0] == pytest.approx(time.time(), abs=600)


def test_timed_samples_blocks_and_calls_even_when_they_raise():
    @metrics.timed("Load")
    def load():
        time.sleep(0.001)

    load()
    with pytest.raises(KeyError), metrics.timed("Load"):
        raise KeyError
    count, total, _ = metrics.metric_data("Load")
    assert count == 2
    assert total >= 1e6


def test_a_metric_keeps_its_unit_and_a_name_is_a_string():
    with pytest.raises(ValueError, match="has the unit 'ns'"):
        metrics.metric("Wait", "ns"), metrics.metric("Wait", "bytes")
    with pytest.raises(TypeError, match="a string"):
        metrics.counter(3)


def test_a_scope_gives_the_change_over_its_block():
    metrics.counter("Before").add(5)
    metrics.counter("Both").add(5)
    metrics.metric("Series").add(1)
    with metrics.scope() as change:
        metrics.counter("Both").add(2)
        metrics.metric("Series").add(10)
        assert change["Both"] == 2
        metrics.counter("Both").add(1)
    metrics.counter("Both").add(100)
    assert dict(change) == {"Both": 3}
    assert change["Before"] == change.counter_value("Nothing") == 0
    assert "Before" not in change
    assert change.metric_totals("Series") == (1, 10)


def test_the_report_has_torch_xlas_layout():
    metrics.counter("Hits").add(9)
    metrics.metric("Wait", "ns").add(1_000_000_000, now=10**9)
    metrics.metric("Wait", "ns").add(20_300_000, now=3 * 10**9)
    metrics.metric("Sent", "bytes").add(3 << 20)
    low = [f"{p}%=020ms300.000us" for p in (1, 5, 10, 20)]
    high = [f"{p}%=01s000ms000.000us" for p in (50, 80, 90, 95, 99)]
    assert metrics.metrics_report().splitlines() == [
        "Metric: Sent",
        "  TotalSamples: 1",
        "  Accumulator: 3.00MB",
        "  Percentiles: " + "; ".join(f"{p}%=3.00MB" for p in (1, 5, 10, 20, 50, 80, 90, 95, 99)),
        "Metric: Wait",
        "  TotalSamples: 2",
        "  Accumulator: 01s020ms300.000us",
        "  ValueRate: 510ms150.000us / second",
        "  Rate: 1 / second",
        "  Percentiles: " + "; ".join(low + high),
        "Counter: Hits",
        "  Value: 9",
    ]


def test_the_short_report_has_the_chosen_names_and_every_fallback():
    for name in ("CachedCompile", "Other", "numpy::unique"):
        metrics.counter(name).add()

    def names(report):
        return [line.split()[1] for line in report.splitlines() if line.startswith("Counter")]

    assert names(metrics.short_metrics_report()) == ["CachedCompile", "numpy::unique"]
    assert names(metrics.short_metrics_report(["Other"], [])) == ["Other", "numpy::unique"]


def test_a_tally_kept_elsewhere_is_added_before_reading_and_clearing(monkeypatch):
    tally = []

    def bring_up_to_date():
        metrics.counter("Tallied").add(len(tally))
        tally.clear()

    monkeypatch.setattr("lazyjit.metrics.registry.BEFORE_READING", [bring_up_to_date])
    tally.append("before clearing")
    metrics.clear_all()
    with metrics.scope() as counted:
        tally.append("in the scope")
    tally.append("after it")
    assert (counted["Tallied"], metrics.counter_value("Tallied")) == (1, 2)
