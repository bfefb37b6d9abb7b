"""Plans in the disk cache."""

import warnings

import numpy as np
import pytest

import lazyjit
from lazyjit import runtime, schedule
from lazyjit.backends.cpu import loader
from lazyjit.ir import validation
from lazyjit.runtime import stored_plans

X = np.random.default_rng(0).random((300, 40))


def work(x, order="stable"):
    y = np.sort(np.log(x), axis=1, kind=order) @ x[:40]
    return np.exp(y - y.max(axis=1, keepdims=True)).sum(axis=0), np.fft.rfft(x).real.cumsum()


@pytest.fixture
def planned(monkeypatch, tmp_path):
    """The graphs that reach the scheduler."""
    graphs, plan = [], schedule.plan
    monkeypatch.setattr(validation, "enabled", False)
    monkeypatch.setattr(stored_plans, "MOST_WRITES", 10**9)
    monkeypatch.setattr(schedule, "plan", lambda *args: graphs.append(args[0]) or plan(*args))
    lazyjit.set_option("cache_dir", str(tmp_path))
    yield graphs
    runtime.clear()


def afresh(function, *args, **options):
    runtime.clear()
    loader.clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        results = lazyjit.trace(function, **options)(*args)
    return [result.tobytes() for result in results], [str(w.message) for w in caught]


@pytest.mark.parametrize("backend", ["cpu", "numba"])
def test_a_stored_plan_gives_the_same_bits_and_warnings(planned, backend):
    x = X.copy()
    x[0, 0] = 0
    function = work if backend == "cpu" else lambda x: [np.sin(np.log(x))]
    first = afresh(function, x, backend=backend)
    count = len(planned)
    assert afresh(function, x, backend=backend) == first
    assert len(planned) == count > 0
    assert "divide by zero encountered in log" in first[1]


def test_a_stored_plan_compiles_its_kernels_again_if_they_have_gone(planned, tmp_path):
    first = afresh(work, X)
    for path in tmp_path.iterdir():
        if b"lazyjit.ir.plan" not in path.read_bytes():
            path.unlink()
    with lazyjit.metrics.scope() as counted:
        assert afresh(work, X) == first
    assert len(planned) == 1 <= counted["KernelCompile"]


def test_another_shape_setting_error_state_or_source_is_planned_anew(planned, monkeypatch):
    afresh(work, X)
    afresh(work, X[1:])
    afresh(lambda x: [np.fft.rfft(x, norm="ortho")], X, strict=True)
    afresh(lambda x: [np.fft.rfft(x, norm="forward")], X, strict=True)
    with np.errstate(all="ignore"):
        afresh(work, X)
    monkeypatch.setattr(stored_plans, "_source_stamp", list)
    afresh(work, X)
    assert len(planned) == 6


def test_a_damaged_plan_is_a_miss(planned, tmp_path):
    first = afresh(work, X)
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    assert (afresh(work, X), len(planned)) == (first, 2)
