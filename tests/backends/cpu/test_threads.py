"""The thread pool: its size, concurrent callers, forks and exit."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from threadpoolctl import threadpool_limits

import lazyjit
from lazyjit.backends import threads
from tests.backends.cpu.kernels import incrementer, python

linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and sets the affinity")
SETUP = """
import os, threading, time
import numpy as np
import lazyjit
from lazyjit.backends.cpu.native import runtime
from tests.backends.cpu.kernels import incrementer
x = np.arange(300_001.0)
add_one = incrementer(x.size)
def is_right(threads=3):
    with lazyjit.options(threads=threads):
        return bool((add_one(x) == x + 1).all())
def tasks():
    runtime().release_pooled()  # which ends the thread that would do so
    time.sleep(0.05)
    return len(os.listdir("/proc/self/task"))
"""


def test_concurrent_callers_each_get_their_own_result():
    add_one = incrementer(50_001)

    def call(seed):
        x = np.arange(50_001.0) * seed
        with lazyjit.options(threads=16):
            return all((add_one(x) == x + 1).all() for _ in range(60))

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(call, range(8)))


@linux
def test_workers_start_only_when_needed_and_do_not_hold_up_the_exit():
    source = """
before = tasks()
with lazyjit.options(threads=8):
    incrementer(10, work=10)(x)
print(is_right(1), tasks() - before, is_right(4), is_right(2), tasks() - before)
kept = add_one(x)
def forever():
    while True:
        is_right()
threading.Thread(target=forever, daemon=True).start()
"""
    assert python(SETUP + source) == "True 0 True True 3"


@linux
def test_a_child_gets_its_own_workers_even_if_forked_during_a_kernel():
    source = """
def fork():
    if not (child := os.fork()):
        before = tasks()
        os._exit(0 if is_right() and tasks() == before + 2 else 1)
    return os.waitpid(child, 0)[1]
statuses = [fork()]
assert is_right()
statuses.append(fork())
stop = threading.Event()
def keep_busy():
    with lazyjit.options(threads=3):
        while not stop.is_set():
            add_one(x)
busy = threading.Thread(target=keep_busy)
busy.start()
statuses += [fork() for _ in range(20)]
stop.set()
print(set(statuses), is_right())
"""
    assert python(SETUP + source) == "{0} True"


def test_a_spawned_process_runs_kernels():
    source = f"""
import multiprocessing
assert is_right()
context = multiprocessing.get_context("spawn")
child = context.Process(target=exec, args=({SETUP + "assert is_right()"!r}, {{}}))
child.start()
child.join()
print(child.exitcode)
"""
    assert python(SETUP + source) == "0"


def test_the_option_outranks_threadpoolctl_which_outranks_the_default():
    default = threads.count()
    with threadpool_limits(default + 1):
        assert threads.count() == default + 1
        with lazyjit.options(threads=default + 2):
            assert threads.count() == default + 2
    assert threads.count() == default


@linux
def test_the_default_follows_the_affinity():
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cores)])
    try:
        assert threads.count() == 1
    finally:
        os.sched_setaffinity(0, cores)


def test_the_default_follows_the_limit_that_dask_and_joblib_set():
    source = "from lazyjit.backends import threads; print(threads.count())"
    assert python(source, OMP_NUM_THREADS="1") == "1"


def test_a_limit_that_is_set_for_children_does_not_bind_the_parent(monkeypatch):
    default = threads.count()
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    threads._allowance.cache_clear()
    assert threads.count() == default


@pytest.mark.parametrize(
    ("own", "files", "cores"),
    [
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/a/b", {"a/cpu.max": "400000 100000", "a/b/cpu.max": "max 100000"}, 4),
        ("0::/a", {"a/cpu.max": "1000 100000"}, 1),
        ("3:cpu:/docker", {"cpu/cpu.cfs_quota_us": "200", "cpu/cpu.cfs_period_us": "100"}, 2),
        ("3:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100"}, 256),
        ("nonsense", {}, 256),
    ],
)
def test_the_quota_is_the_tightest_of_the_enclosing_groups(tmp_path, own, files, cores):
    for name, text in {"own": own, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert threads.quota(tmp_path, tmp_path / "own") == cores


@linux
def test_short_launches_get_workers_once_they_add_up():
    source = """
before, short = tasks(), incrementer(x.size, work=10**6)
with lazyjit.options(threads=2):
    short(x)
    print(tasks() - before, all((short(x) == x + 1).all() for _ in range(50)), tasks() - before)
"""
    assert python(SETUP + source) == "0 True 1"


@pytest.mark.parametrize(("known", "cores"), [({b"hw.perflevel0.logicalcpu": 6}, 6), ({}, 0)])
def test_a_mac_is_asked_for_its_performance_cores(known, cores):
    def sysctlbyname(name, answer, size, new, new_size):
        if name not in known or size[0] != 4:
            return -1
        answer[0] = known[name]
        return 0

    assert threads.performance_cores(SimpleNamespace(sysctlbyname=sysctlbyname)) == cores
