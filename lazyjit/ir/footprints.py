"""Work out which bytes a launch touches, as its grid's first axis advances."""

from __future__ import annotations

from functools import lru_cache
from itertools import chain

from lazyjit.ir.loops import Amount, Kernel, Load, Loop, Size, Store, walk
from lazyjit.ir.plan import Launch
from lazyjit.structs import TupleStruct


class Access(TupleStruct):
    """At position `i`, bytes of a slot from `low + i * step` up to `high + i * step`."""

    slot: int
    writes: bool
    step: int
    low: int
    high: int
    looks_up: bool  # so that it may be anywhere in the slot


def accesses_of(launch: Launch) -> list[Access]:
    accesses = []
    for pointer, writes, step, low, high, looks_up in _pattern(launch.kernel, launch.sizes):
        slot, offset = launch.pointers[pointer]
        accesses.append(Access(slot, writes, step, low + offset, high + offset, looks_up))
    return accesses


@lru_cache(256)  # a time loop repeats its kernels at other addresses
def _pattern(kernel: Kernel, sizes: tuple[int, ...]) -> list[Access]:
    """Accesses that are counted from the kernel's pointers instead of slots."""

    def value(amount: Amount) -> int:
        return sizes[amount.number] if isinstance(amount, Size) else amount

    statements = list(walk(chain(*kernel.levels)))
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
