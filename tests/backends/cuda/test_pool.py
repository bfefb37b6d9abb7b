"""Idle device memory is reused for a while, and then goes back to the driver."""

import gc
import time
import weakref

from lazyjit.backends.cuda import pool


class Owner:
    pass


class Device:
    capacity = 2**20

    def __init__(self):
        self.allocations, self.owners = 0, weakref.WeakSet()

    def allocate(self, size):
        self.allocations += 1
        self.owners.add(owner := Owner())
        return owner, self.allocations


def test_a_block_is_reused_at_once_and_freed_once_it_has_been_idle():
    device = Device()
    blocks = pool.Pool(device)
    held = blocks.take(1000)
    for turn in range(2):
        addresses = {blocks.take(1000).address for _ in range(3)}
        assert addresses == {held.address + turn + 1}
        assert len(device.owners) == 2
        for _ in range(3000):
            if len(device.owners) == 1:
                break
            time.sleep(0.01)
        assert (len(device.owners), blocks.idle_bytes()) == (1, 0)


def test_a_block_that_dies_in_a_cycle_is_not_both_freed_and_reused():
    device = Device()
    blocks = pool.Pool(device)
    cycle = [blocks.take(1000)]
    cycle.append(cycle)
    del cycle
    gc.collect()
    _again = blocks.take(1000)
    assert len(device.owners) == 1
