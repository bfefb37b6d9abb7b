"""Reuse device memory: allocating it is slow, and freeing it waits for every kernel."""

from __future__ import annotations

import _thread
import gc
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import TypeVar

from lazyjit import metrics
from lazyjit.backends.cuda.device import Device

SMALLEST_BLOCK = 512
# Sizes are rounded up to this many leading bits, which wastes less than an eighth.
SIZE_BITS = 4
# Idle memory is kept from other libraries on the same GPU.
IDLE_SHARE = 0.25
# A block that nobody has wanted for this long, or twice as long, goes back to the driver.
IDLE_SECONDS = 0.75

Made = TypeVar("Made")

_ALLOCATIONS = metrics.counter("DeviceAllocation")


def block_size(size: int) -> int:
    unit = 1 << max(0, size.bit_length() - SIZE_BITS)
    return max(SMALLEST_BLOCK, -(-size // unit) * unit)


class Block:
    """Device memory, which goes back to its pool with the last reference."""

    __slots__ = ("__weakref__", "address", "size")

    def __init__(self, pool: Pool, size: int, owner: object, address: int) -> None:
        self.size, self.address = size, address
        # If the block held the owner and died in a cycle, the collector would free the memory too.
        weakref.finalize(self, pool.give, size, owner, address).atexit = False


class Pool:
    """A device's idle blocks. It takes no lock, for the collector may return one at any moment."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._most_idle = device.capacity * IDLE_SHARE
        self._idle: dict[int, list[tuple[object, int]]] = {}
        self._stale: dict[int, list[tuple[object, int]]] = {}  # idle since before the reaper's tick
        self._is_reaping = _thread.allocate_lock()  # a flag, which nobody waits for

    def take(self, size: int) -> Block:
        size = block_size(size)
        for blocks in (self._idle, self._stale):
            with suppress(LookupError):
                return Block(self, size, *blocks[size].pop())
        _ALLOCATIONS.add()
        return Block(self, size, *self.making_room(lambda: self._device.allocate(size)))

    def making_room(self, allocate: Callable[[], Made]) -> Made:
        """If an allocation fails, whoever makes it, free all that is unused and try once more."""
        try:
            return allocate()
        except MemoryError:
            gc.collect()
            self._idle, self._stale = {}, {}
        return allocate()

    def give(self, size: int, owner: object, address: int) -> None:
        if size > self._most_idle:
            return
        if self.idle_bytes() + size > self._most_idle:
            self._idle, self._stale = {}, {}  # what is still in use will come back
        self._idle.setdefault(size, []).append((owner, address))
        if self._is_reaping.acquire(blocking=False):
            try:  # `threading` takes locks, which the collector may have interrupted
                _thread.start_new_thread(self._reap, ())
            except RuntimeError:  # the interpreter is exiting, or has no thread to spare
                self._idle, self._stale = {}, {}
                self._is_reaping.release()

    def _reap(self) -> None:
        while True:
            time.sleep(IDLE_SECONDS)
            self._idle, self._stale = {}, self._idle
            if not self.idle_bytes():
                self._is_reaping.release()
                # A block that came just now found the reaper still at work.
                if not (self.idle_bytes() and self._is_reaping.acquire(blocking=False)):
                    return

    def idle_bytes(self) -> int:
        sizes = [*self._idle.copy().items(), *self._stale.copy().items()]
        return sum(size * len(blocks) for size, blocks in sizes)


@cache
def pool_of(device: Device) -> Pool:
    return Pool(device)
