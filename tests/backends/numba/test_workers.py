"""Threads: their number, concurrent callers, forks, the GIL and Ctrl-C."""

import signal
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

import lazyjit
from lazyjit.backends.numba import segments, workers
from tests.backends.cpu.kernels import python
from tests.faults import test_interruptions
from tests.faults.functions import affine
from tests.platforms import needs_posix

SETUP = """
import os, threading
import numpy as np
from threadpoolctl import threadpool_limits
import lazyjit
from tests.faults.functions import affine
x, traced = np.arange(2_000_001.0), lazyjit.trace(affine, backend="numba")
want = affine(x)
def is_right(**options):
    with lazyjit.options(**options):
        return bool((traced(x) == want).all())
def workers():
    return sum(thread.name.startswith("lazyjit-") for thread in threading.enumerate())
"""


def increment(x):
    x += 1


def test_the_thread_count_changes_no_bit():
    def statistics(x):
        y = np.exp(x)
        return y, y.sum(), y.sum(axis=0), y.sum(axis=1)

    x, outcomes = np.random.default_rng(0).normal(size=(1501, 1003)).astype(np.float32), set()
    for threads in (1, 2, 7):
        results = lazyjit.trace(statistics, threads=threads, strict=True)(x)
        outcomes.add(b"".join(result.tobytes() for result in results))
    assert len(outcomes) == 1


def test_concurrent_callers_each_get_their_own_result():
    traced = lazyjit.trace(affine, backend="numba", threads=5, strict=True)

    def call(seed):
        x = np.arange(400_001.0) * seed
        want = affine(x)
        return all((traced(x) == want).all() for _ in range(30))

    with ThreadPoolExecutor(6) as pool:
        assert all(pool.map(call, range(6)))


def test_a_worker_can_do_a_whole_segment_but_not_before_its_caller_has_come(monkeypatch):
    tasks, x = [], np.zeros(1_000_000)
    traced = lazyjit.trace(increment, threads=2, strict=True)

    def interrupted(number, task):
        tasks.append(task)
        raise KeyboardInterrupt

    monkeypatch.setattr(workers, "summons", interrupted)
    with pytest.raises(KeyboardInterrupt):
        traced(x)
    before = x.copy()
    tasks[0]()
    np.testing.assert_array_equal(x, before)
    _, _, progress, _ = tasks[0].args
    progress[0] = 1
    tasks[0]()
    np.testing.assert_array_equal(x, before + 1)


def test_a_late_worker_neither_repeats_work_nor_keeps_an_array_alive(monkeypatch):
    tasks, x = [], np.zeros(1_000_000)
    monkeypatch.setattr(workers, "summons", lambda number, task: tasks.append(task) or [])
    lazyjit.trace(increment, threads=2, strict=True)(x)
    (task,) = tasks
    task()
    assert set(x) == {1}
    alive = weakref.ref(x)
    del x
    assert alive() is None


def test_another_thread_runs_during_a_kernel(monkeypatch):
    traced, x = lazyjit.trace(affine, threads=1), np.zeros(4_000_000)
    ticks, seen, done = count(), [], threading.Event()
    run = segments.Segment.run

    def counted(self, cells):
        first = next(ticks)
        run(self, cells)
        seen.append(next(ticks) - first)

    def tick():
        while not done.wait(1e-4):
            next(ticks)

    monkeypatch.setattr(segments.Segment, "run", counted)
    other, interval = threading.Thread(target=tick), sys.getswitchinterval()
    sys.setswitchinterval(1000)  # so that only a release of the GIL lets it in
    other.start()
    try:
        for _ in range(200):
            traced(x)
            if max(seen) > 1:
                break
    finally:
        done.set()
        sys.setswitchinterval(interval)
        other.join()
    assert max(seen) > 1


@needs_posix("fork")
def test_workers_follow_the_limits_survive_forks_and_do_not_hold_up_the_exit():
    source = """
with threadpool_limits(1):
    print(is_right(), workers())
with threadpool_limits(3):
    print(is_right(), workers(), is_right(threads=4), workers())
def forever():
    while True:
        is_right(threads=3)
threading.Thread(target=forever, daemon=True).start()
def fork():
    if not (child := os.fork()):
        os._exit(0 if is_right(threads=3) and workers() == 2 else 1)
    return os.waitpid(child, 0)[1]
print({fork() for _ in range(10)})
"""
    assert python(SETUP + source).splitlines() == ["True 0", "True 2 True 3", "{0}"]


def test_a_thread_that_cannot_start_only_costs_time(monkeypatch):
    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(workers, "_started", {})
    monkeypatch.setattr(threading.Thread, "start", refuse)
    x = np.arange(1_000_000.0)
    np.testing.assert_array_equal(lazyjit.trace(affine, threads=3)(x), affine(x))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_an_interruption_at_any_moment_of_a_replay_leaves_whole_writes():
    test_interruptions.test_an_interruption_at_any_moment_leaves_whole_writes_and_a_usable_process(
        KeyboardInterrupt, "replay", 50
    )


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs POSIX: setitimer")
def test_ctrl_c_is_heard_promptly_during_a_plan_of_many_seconds():
    test_interruptions.test_ctrl_c_is_heard_promptly_during_a_plan_of_many_seconds()


def test_a_long_launch_is_sliced_unless_it_writes_to_an_input(monkeypatch):
    monkeypatch.setattr(segments, "SEGMENT_NS", 20_000)
    x, runs, run = np.arange(1_000_003.0), [], segments.Segment.run
    monkeypatch.setattr(segments.Segment, "run", lambda *given: runs.append(run(*given)))
    np.testing.assert_array_equal(lazyjit.trace(affine)(x), affine(x))
    assert len(runs) > 5
    runs.clear()
    lazyjit.trace(increment)(x)
    assert (len(runs), x[-1]) == (1, x.size)
