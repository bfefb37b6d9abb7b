"""The pool of freed results holds little, and gives that back when it is not wanted."""

import sys
import time

import numpy as np
import pytest

from lazyjit.backends.cpu.native import allocator, runtime
from tests.backends.cpu.kernels import python

MB = 2**20
SETUP = """
import os, time
import numpy as np
from lazyjit.backends.cpu.native import runtime
def block(size=2**20):
    return runtime().pooling.copy().run(np.ones, size, "u1")
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE") >> 20
def comes_true(test):
    for _ in range(3000):
        if test():
            return True
        time.sleep(0.01)
    return False
def empties():
    return runtime().pooled_bytes() > 0 and comes_true(lambda: not runtime().pooled_bytes())
"""
linux = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc and forks")


def block(size):
    return runtime().pooling.copy().run(np.empty, size, "u1")


@linux
def test_idle_blocks_go_back_to_the_system_each_time_and_leave_no_thread():
    source = """
block(8 << 20)
runtime().release_pooled()  # the C library now serves such blocks from its heap
time.sleep(0.1)
tasks = len(os.listdir("/proc/self/task"))
for _ in range(2):
    blocks, pin = [block(4 << 20) for _ in range(20)], np.ones(1 << 16)
    full = resident()
    del blocks
    print(empties(), comes_true(lambda: resident() < full - 70))
print(comes_true(lambda: len(os.listdir("/proc/self/task")) <= tasks))
"""
    assert python(SETUP + source).split() == ["True"] * 5


def test_an_unwanted_block_goes_while_another_is_in_steady_use():
    runtime().release_pooled()
    wanted, unwanted = block(MB), block(4 * MB)
    del wanted, unwanted
    assert runtime().pooled_bytes() == 5 * MB
    for _ in range(3000):
        block(MB)
        if runtime().pooled_bytes() <= MB:
            break
        time.sleep(0.01)
    assert runtime().pooled_bytes() <= MB


def test_blocks_that_never_fit_again_do_not_pile_up():
    runtime().release_pooled()
    sizes = range(10 * MB, 40 * MB, MB)
    for size in sizes:
        block(size)
    assert runtime().pooled_bytes() <= 1.25 * sizes[-1] + allocator.SPARE_BYTES < sum(sizes) / 5


@linux
def test_a_child_and_its_parent_each_give_back_their_own_and_an_exit_does_not_wait():
    source = """
inherited = block()
block()
if not (child := os.fork()):
    was_empty = not runtime().pooled_bytes()
    del inherited
    os._exit(0 if was_empty and empties() else 1)
block()
print(empties(), os.waitpid(child, 0)[1])
block()
"""
    assert python(SETUP + source) == "True 0"
