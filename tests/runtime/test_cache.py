import gc
import os
import threading
import time
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lazyjit
from lazyjit import events, metrics, runtime
from lazyjit.backends.interface import CompileError
from lazyjit.backends.numpy import BACKEND as REFERENCE
from lazyjit.ir import builder
from lazyjit.ir.graph import Output, capture
from lazyjit.runtime import cache
from lazyjit.runtime.records import Executed
from tests.runtime.graphs import apply, replace_backend


@pytest.fixture(autouse=True)
def _quick_cpu(monkeypatch):
    replace_backend(monkeypatch, "cpu", REFERENCE.prepare)


def negated(length, line=1):
    x = np.arange(float(length))
    (result,) = runtime.sync([Output(apply(np.negative, builder.data(x), line=line))])
    np.testing.assert_array_equal(result, -x)


def counts(*names):
    return tuple(map(metrics.counter_value, names))


def test_an_equal_graph_is_a_hit_and_another_shape_or_backend_a_miss():
    for length in (3, 3, 4, 3):
        negated(length)
    with lazyjit.options(backend="numpy"):
        negated(3)
    assert counts("UncachedCompile", "CachedCompile", "Sync") == (3, 2, 5)
    assert metrics.metric_data("CompileTime").total_samples == 3
    assert metrics.metric_data("ExecuteTime").total_samples == 5
    assert metrics.metric_data("GraphSize")[:2] == (3, 6)


def test_the_least_recently_used_graph_is_evicted():
    with lazyjit.options(cache_size=2):
        for length in (1, 2, 1, 3, 1):
            negated(length)
        assert counts("UncachedCompile", "CachedCompile", "CacheEviction") == (3, 2, 1)
        negated(2)
        assert counts("UncachedCompile", "CacheEviction") == (4, 2)


def test_a_cache_of_size_zero_keeps_nothing():
    with lazyjit.options(cache_size=0):
        negated(1), negated(1)
    assert counts("UncachedCompile", "CachedCompile", "CacheEviction") == (2, 0, 2)


def test_the_cache_is_bounded_by_nodes_too(monkeypatch):
    monkeypatch.setattr(cache, "MOST_NODES", 5)
    for length in (1, 2, 3, 4, 4, 3):
        negated(length)
    assert counts("UncachedCompile", "CachedCompile", "CacheEviction") == (4, 2, 2)


def test_the_cache_keeps_no_array_alive():
    x = np.ones(3)
    compiled = runtime.compile(capture([Output(apply(np.negative, builder.data(x)))]))
    (result,) = compiled.run([x], [])
    references = weakref.ref(x), weakref.ref(result)
    del x, result
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_a_shared_program_reports_the_lines_of_each_capture():
    heard = []
    with events.listening(heard.append):
        negated(3, line=10), negated(3, line=20)
    assert [e.sites[-1].line for e in heard if isinstance(e, Executed)] == [10, 20]
    assert counts("CachedCompile") == (1,)


def test_eight_threads_on_one_cold_graph_compile_it_once(monkeypatch):
    barrier = threading.Barrier(8)

    def slowly(graph, schedule):
        time.sleep(0.05)
        return REFERENCE.prepare(graph, schedule)

    def work(_):
        barrier.wait()
        for _ in range(50):
            negated(3)

    replace_backend(monkeypatch, "cpu", slowly)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))
    assert counts("UncachedCompile", "CachedCompile", "Sync") == (1, 399, 400)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_child_forked_during_a_compile_can_compile(monkeypatch):
    started = threading.Event()

    def slowly(graph, schedule):
        started.set()
        time.sleep(0.1)
        return REFERENCE.prepare(graph, schedule)

    replace_backend(monkeypatch, "cpu", slowly)
    compiler = threading.Thread(target=negated, args=(3,))
    compiler.start()
    started.wait()
    if not (child := os.fork()):
        worker = threading.Thread(target=negated, args=(4,))
        worker.start()
        worker.join(20)
        os._exit(metrics.counter_value("CompileFailure") + metrics.counter_value("UncachedCompile"))
    compiler.join()
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 2


def failing(error):
    def prepare(graph, schedule):
        raise error

    return prepare


@pytest.mark.parametrize("error", [CompileError("no code"), AssertionError("no code")])
def test_a_graph_that_fails_to_compile_runs_in_numpy_and_warns_once(monkeypatch, error):
    replace_backend(monkeypatch, "cpu", failing(error))
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        negated(3, line=7), negated(3)
    assert [(w.category, w.filename, w.lineno) for w in caught] == [
        (lazyjit.CompileWarning, "user.py", 7)
    ]
    assert "no code" in str(caught[0].message)
    assert counts("CompileFailure", "Sync") == (1, 2)
    with lazyjit.options(strict=True), pytest.raises(CompileError, match="no code"):
        negated(3)


def test_many_graphs_that_fail_alike_at_one_line_warn_once(monkeypatch):
    replace_backend(monkeypatch, "cpu", failing(CompileError("no code")))
    with pytest.warns(lazyjit.CompileWarning) as caught:
        for length in range(1, 6):
            negated(length)
    assert (len(caught), *counts("CompileFailure")) == (1, 5)


@pytest.mark.parametrize(
    ("error", "backend", "strict"),
    [
        (CompileError, "cpu", True),
        (CompileError, "cuda", False),
        (MemoryError, "cpu", False),
        (KeyboardInterrupt, "cpu", False),
    ],
)
def test_other_failures_are_raised_and_not_cached(monkeypatch, error, backend, strict):
    with lazyjit.options(backend=backend, strict=strict):
        replace_backend(monkeypatch, backend, failing(error()))
        with pytest.raises(error):
            negated(3)
        replace_backend(monkeypatch, backend, REFERENCE.prepare)
        negated(3)
    assert counts("UncachedCompile", "Sync") == (2, 1)
