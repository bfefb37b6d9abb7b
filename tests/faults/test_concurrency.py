import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import lazyjit
from lazyjit.backends.cpu import compiler
from tests.faults.functions import affine
from tests.platforms import needs_posix

THREADS = 8
PATIENCE_S = 120


def together(work):
    """Run `work(k)` on each thread, all starting at once and switching often."""
    barrier, interval = threading.Barrier(THREADS), sys.getswitchinterval()

    def run(k):
        barrier.wait()
        work(k)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(THREADS) as pool:
            list(pool.map(run, range(THREADS)))
    finally:
        sys.setswitchinterval(interval)


def check(traced, x):
    np.testing.assert_array_equal(traced(x), affine(x), strict=True)


def test_threads_on_one_cold_function_compile_it_once(cold):
    traced = lazyjit.trace(affine)
    together(lambda k: check(traced, np.arange(5000.0) + k))
    assert lazyjit.metrics.counter_value("UncachedCompile") == 1
    assert lazyjit.metrics.counter_value("KernelCompile") == 1


def test_threads_stay_right_while_their_graphs_are_evicted_and_cleared(cold):
    traced = lazyjit.trace(affine, cache_size=3, strict=True)

    def work(k):
        for turn in range(40):
            check(traced, np.arange(100.0 + (k + turn) % 5) + k)
            if turn % 13 == k:
                traced.cache_clear()

    together(work)
    assert lazyjit.metrics.counter_value("CacheEviction") > 0


@needs_posix("fork")
@pytest.mark.filterwarnings("ignore:.*fork.*")
def test_a_child_forked_while_another_thread_compiles_can_compile(cold, monkeypatch):
    traced, compiling, forking = lazyjit.trace(affine), threading.Event(), threading.Event()
    object_code = compiler.object_code

    def held_up(*arguments):
        with compiler.global_compiler_lock:
            compiling.set()
            forking.wait(PATIENCE_S)
            return object_code(*arguments)

    monkeypatch.setattr(compiler, "object_code", held_up)
    with ThreadPoolExecutor(1) as pool:
        other = pool.submit(check, traced, np.arange(5000.0))
        assert compiling.wait(PATIENCE_S)
        forking.set()
        if not (child := os.fork()):
            status = 1
            try:
                signal.alarm(PATIENCE_S)
                check(traced, np.arange(5000, dtype=np.int16))
                status = 0
            finally:
                os._exit(status)
        other.result()
    assert os.waitpid(child, 0)[1] == 0
