"""Find an array's *versions*: the values that it holds after each write to it."""

from __future__ import annotations

from math import prod

from lazyjit.ir import builder
from lazyjit.ir.graph import Graph
from lazyjit.ir.nodes import Op, Reshape, Scatter, Shape, Update, View
from lazyjit.ir.strides import dense_strides


def continues(op: Op, shape: Shape, source: Shape) -> bool:
    """Whether an operation gives a later version of its first operand, perhaps in a new shape."""
    if not isinstance(op, View):
        return isinstance(op, Update | Scatter | Reshape)
    if prod(shape) != prod(source) or 0 in shape:
        return False
    return op.index == builder.locate(source, shape, dense_strides(shape), 0)


def partly_written(graph: Graph) -> dict[int, list[int]]:
    """For each target that a result only writes to, the positions of its versions, in order.

    A run must store to no element of such a target that those writes leave alone.
    """
    entries, found = graph.entries, {}
    for last, target, _ in graph.results:
        versions, position = [], last
        while target is not None and (entry := entries[position]).operands:
            if not continues(entry.op, entry.shape, entries[entry.operands[0]].shape):
                break
            versions.append(position)
            position = entry.operands[0]
        if position == target and any(entries[k].kind in (Update, Scatter) for k in versions):
            found[position] = versions[::-1]
    return found


def can_run_again(graph: Graph) -> bool:
    """Whether a second run gives the same values, since none depends on what the first replaces."""
    entries, written = graph.entries, partly_written(graph)
    targets = {result.target for result in graph.results} - {None}
    successors: dict[int | None, int] = {}  # of each version but the last
    for target, versions in written.items():
        successors |= zip([target, *versions], versions, strict=False)
    replaced = targets | successors.keys()
    if any(result.position in replaced for result in graph.results):
        return False
    for position, (_, op, operands, _, _) in enumerate(entries):
        is_next = bool(operands) and successors.get(operands[0]) == position
        combines = isinstance(op, Scatter) and op.reducer is not None
        if not replaced.isdisjoint(operands[is_next and not combines :]):
            return False
    return True
