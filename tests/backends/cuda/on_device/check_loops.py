"""Long loops, whose arrays stay on the device between turns."""

import numpy as np
import pytest

import lazyjit
from lazyjit import metrics
from lazyjit.backends.cuda import to_host
from lazyjit.tracing.hooks import loops
from lazyjit.tracing.state import loop_choice
from tests.backends.cuda.helpers import Exporter, integers, transferred


@pytest.fixture(autouse=True)
def short_limits(monkeypatch):
    monkeypatch.setattr(loop_choice, "MOST_UNROLLED", 10)
    monkeypatch.setattr(loops, "STRETCH", 6)


def advance(u, steps):
    v = np.zeros_like(u)
    for t in range(steps):
        v = v * 0.5 + u
        u = u[::-1] - t
    return v


def test_a_loop_over_device_arrays_is_repeated_there():
    start = integers(40, np.float64)
    given = Exporter(start)
    metrics.clear_all()
    result = lazyjit.trace(advance)(given, 12)
    assert metrics.counter_value("RepeatedTurn") == 10
    assert transferred("Outbound") == transferred("Inbound") == 0
    np.testing.assert_array_equal(to_host(result), advance(start, 12))


def test_a_loop_over_numpys_arrays_moves_them_once_and_shares_its_plans():
    start = integers(40, np.float64)
    np.testing.assert_array_equal(lazyjit.trace(advance)(start, 16), advance(start, 16))
    assert transferred("Outbound") == transferred("Inbound") == start.nbytes
    assert metrics.counter_value("Sync") > 5 >= metrics.counter_value("UncachedCompile")
