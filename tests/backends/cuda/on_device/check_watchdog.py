"""Long kernels on a GPU that drives a display."""

from dataclasses import replace

import numpy as np
import pytest

import lazyjit
from lazyjit.backends.cuda import program, steps
from tests.backends.cuda.helpers import assert_exact, integers


@pytest.mark.parametrize(("rows", "on_host"), [(11, 0), (19, 1)])
def test_a_product_that_a_watchdog_might_stop_runs_on_the_host(device, monkeypatch, rows, on_host):
    monkeypatch.setattr(device, "geometry", replace(device.geometry, has_watchdog=True))
    monkeypatch.setattr(program, "MOST_WATCHED_WORK", 2 * 11 * 41 * 43)
    monkeypatch.setattr(steps, "_has_cublas", lambda: False)
    assert_exact(np.matmul, integers((rows, 41), "f8"), integers((41, 43), "f8", seed=1))
    assert lazyjit.metrics.counter_value("numpy::matmul") == on_host
