"""Work out which bytes a launch touches, as its grid's first axis advances."""

from __future__ import annotations

from itertools import chain
from typing import NamedTuple

from lazyjit.ir.loops import Amount, Kernel, Load, Loop, Size, Store, walk
from lazyjit.ir.plan import Launch


class Access(NamedTuple):
    """At position `i`, bytes of a slot from `low + i * step` up to `high + i * step`."""

    slot: int
    writes: bool
    step: int
    low: int
    high: int
    looks_up: bool  # so that it may be anywhere in the slot


class Footprints:
    """Remembers each kernel's pattern, which a time loop repeats at other addresses."""

    def __init__(self) -> None:
        self._patterns: dict[tuple[str, tuple[int, ...]], list[Access]] = {}

    def of(self, launch: Launch) -> list[Access]:
        key = launch.kernel.digest, launch.sizes
        if key not in self._patterns:
            self._patterns[key] = _pattern(launch.kernel, launch.sizes)
        accesses = []
        for pointer, writes, step, low, high, looks_up in self._patterns[key]:
            slot, offset = launch.pointers[pointer]
            accesses.append(Access(slot, writes, step, low + offset, high + offset, looks_up))
        return accesses


def _pattern(kernel: Kernel, sizes: tuple[int, ...]) -> list[Access]:
    """Accesses that are counted from the kernel's pointers instead of slots."""

    def value(amount: Amount) -> int:
        return sizes[amount.number] if isinstance(amount, Size) else amount

    statements = list(walk(list(chain.from_iterable(kernel.levels))))
    extents = dict(enumerate(map(value, kernel.grid)))
    for loop in statements:
        if isinstance(loop, Loop):
            extents[loop.axis] = max(extents.get(loop.axis, 0), value(loop.extent))
    accesses = []
    for statement in statements:
        if isinstance(statement, Load | Store):
            address, writes = statement.address, isinstance(statement, Store)
            length = len(statement.values) if isinstance(statement, Store) else 1
            step, low, high = 0, address.offset, address.offset + length
            for axis, amount in address.terms:
                if axis == 0 and kernel.grid:
                    step += value(amount)
                else:
                    reach = value(amount) * max(extents[axis] - 1, 0)
                    low, high = low + min(reach, 0), high + max(reach, 0)
            size, looks_up = kernel.pointers[address.pointer].itemsize, bool(address.lookups)
            accesses.append(
                Access(address.pointer, writes, step * size, low * size, high * size, looks_up)
            )
    return accesses
