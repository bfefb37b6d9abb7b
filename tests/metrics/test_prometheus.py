from http.client import HTTPConnection

import pytest
from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.parser import text_string_to_metric_families

from lazyjit import metrics
from lazyjit.metrics.prometheus import Collector

AWKWARD = 'a"} 1\nforged{b="\\'


def scrape(registry):
    server, thread = start_http_server(0, "127.0.0.1", registry)
    connection = HTTPConnection("127.0.0.1", server.server_port)
    try:
        connection.request("GET", "/metrics")
        text = connection.getresponse().read().decode()
    finally:
        connection.close()
        server.shutdown()
        server.server_close()
        thread.join()
    return {
        (sample.name, *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def test_a_scrape_gives_counters_fallbacks_and_summaries_with_names_as_text():
    registry = CollectorRegistry()
    registry.register(Collector())
    metrics.clear_all()
    metrics.counter("CachedCompile").add(4)
    metrics.counter("numpy::unique").add(2)
    metrics.counter(AWKWARD).add()
    for nanoseconds in (1e9, 2e9, 6e9):
        metrics.metric("CompileTime", "ns").add(nanoseconds)
    samples = scrape(registry)
    assert samples["lazyjit_counter_total", "CachedCompile"] == 4
    assert samples["lazyjit_fallback_total", "unique"] == 2
    assert samples["lazyjit_counter_total", AWKWARD] == 1
    assert samples["lazyjit_time_seconds_count", "CompileTime"] == 3
    assert samples["lazyjit_time_seconds_sum", "CompileTime"] == pytest.approx(9)
    assert samples["lazyjit_time_seconds", "CompileTime", "0.5"] == pytest.approx(2)
    assert all(name.startswith("lazyjit_") for name, *_ in samples)
