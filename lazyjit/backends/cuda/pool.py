"""Reuse device memory: allocating it is slow, and freeing it waits for every kernel."""

from __future__ import annotations

import gc
from collections.abc import Callable
from functools import cache
from typing import Any, TypeVar

from lazyjit import metrics
from lazyjit.backends.cuda.device import Device

SMALLEST_BLOCK = 512
# Sizes are rounded up to this many leading bits, which wastes less than an eighth.
SIZE_BITS = 4
# Idle memory is kept from other libraries on the same GPU.
IDLE_SHARE = 0.25

Made = TypeVar("Made")

_ALLOCATIONS = metrics.counter("DeviceAllocation")


def block_size(size: int) -> int:
    unit = 1 << max(0, size.bit_length() - SIZE_BITS)
    return max(SMALLEST_BLOCK, -(-size // unit) * unit)


class Block:
    """Device memory, which goes back to its pool with the last reference."""

    __slots__ = ("_owner", "_pool", "address", "size")

    def __init__(self, pool: Pool, size: int, owner: Any, address: int) -> None:
        self._pool, self.size, self._owner, self.address = pool, size, owner, address

    def __del__(self) -> None:
        self._pool.give(self.size, self._owner, self.address)


class Pool:
    """It takes no lock, for a block may come back from the garbage collector at any moment."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._most_idle = device.capacity * IDLE_SHARE
        self._idle: dict[int, list[tuple[Any, int]]] = {}

    def take(self, size: int) -> Block:
        size = block_size(size)
        try:
            return Block(self, size, *self._idle[size].pop())
        except LookupError:
            _ALLOCATIONS.add()
        return Block(self, size, *self.making_room(lambda: self._device.allocate(size)))

    def making_room(self, allocate: Callable[[], Made]) -> Made:
        """If an allocation fails, whoever makes it, free all that is unused and try once more."""
        try:
            return allocate()
        except MemoryError:
            gc.collect()
            self._idle.clear()
        return allocate()

    def give(self, size: int, owner: Any, address: int) -> None:
        if size > self._most_idle:
            return
        if self.idle_bytes() + size > self._most_idle:
            self._idle.clear()  # what is still in use will come back, and stale sizes will not
        self._idle.setdefault(size, []).append((owner, address))

    def idle_bytes(self) -> int:
        return sum(size * len(blocks) for size, blocks in self._idle.copy().items())


@cache
def pool_of(device: Device) -> Pool:
    return Pool(device)
