"""How a long reduction is cut into blocks, which run in parallel and are then combined."""

from __future__ import annotations

from math import prod

from lazyjit.ir.nodes import Shape
from lazyjit.ir.plan import Machine
from lazyjit.schedule import limits


def is_columnwise(shape: Shape, axes: tuple[int, ...]) -> bool:
    """Whether the last long axis of a reduction's operand is one that it keeps."""
    long = [axis for axis, extent in enumerate(shape) if extent > limits.TINY]
    return bool(long) and long[-1] not in axes and any(axis in axes for axis in long)


def in_blocks(shape: Shape, axes: tuple[int, ...], machine: Machine) -> tuple[int, int] | None:
    """The axis to cut and the length of a block, unless the reduction is best left whole."""
    long = [axis for axis in axes if shape[axis] > limits.TINY]
    for axis in long:
        length = _block_length(shape, axes, axis, machine)
        if not length:
            break
        few_long_rows = length == 1 and prod(shape[: axis + 1]) < machine.busy_grid
        if axis == long[-1] or not few_long_rows:
            return axis, length
    return None


def _block_length(shape: Shape, axes: tuple[int, ...], axis: int, machine: Machine) -> int:
    """How much of `axis` to reduce at a time, or 0 for all of it."""
    length = shape[axis]
    results = prod(extent for k, extent in enumerate(shape) if k not in axes)
    if not prod(shape):
        return 0
    if is_columnwise(shape, axes):
        busy = results >= limits.SHORTEST_VECTOR * machine.busy_grid
        if length <= limits.TALLEST_STRIP and (busy or prod(shape) <= machine.block_elements):
            return 0
        if busy and results >= limits.MOST_PARTIAL_RESULTS // 2:
            return 0
        block = max(limits.FEWEST_BLOCK_ROWS, length * results // limits.MOST_PARTIAL_RESULTS)
    else:
        rows = prod(extent for k, extent in enumerate(shape[:axis]) if k not in axes)
        short = prod(shape) // results <= machine.block_elements
        if rows > 1 and (rows >= machine.busy_grid or short):
            return 0
        # Tiny axes do not count, so that sums over (n,) and over (n, 3) can share a kernel.
        width = prod(extent for extent in shape[axis + 1 :] if extent > limits.TINY)
        block = max(1, _block_elements(length * width, machine) // width)
    return min(block, -(-length // 2))  # always two blocks, so short arrays need no other kernel


def _block_elements(elements: int, machine: Machine) -> int:
    """Few elements still get many blocks, for each may stand for a whole row's work."""
    share = 1 << (elements // machine.busy_grid).bit_length()
    return min(machine.block_elements, max(share, limits.FEWEST_BLOCK_ELEMENTS))
