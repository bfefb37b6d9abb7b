"""Turn the nodes that some outputs need into a graph: ordered, free of values, and hashable."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any

from lazyjit.ir.nodes import Data, Node, Op, Param, Shape
from lazyjit.ir.scalar import DType, Numeric
from lazyjit.structs import TupleStruct


class Output(TupleStruct):
    """A value to compute, and where it goes.

    With a `target`, a data node of the same shape and dtype, it overwrites that array, which must
    overlap neither itself nor other data of the graph. No other data is ever written, and
    if the node only writes to the target, nor is any element that those writes skip. Without
    one it is a new array, handed back as if by `.transpose(axes)` but owning its memory.
    """

    node: Node
    target: Node | None = None
    axes: tuple[int, ...] | None = None


class Entry(TupleStruct):
    """A node without its value, whose operands are the positions of earlier entries."""

    kind: type  # operations are tuples, so two kinds could otherwise compare equal
    op: Op
    operands: tuple[int, ...]
    shape: Shape
    dtype: DType


class Result(TupleStruct):
    """An `Output`, by positions."""

    position: int
    target: int | None
    axes: tuple[int, ...] | None


class Graph(TupleStruct):
    """Equal graphs share a plan. Data and parameters are numbered in order of position."""

    entries: tuple[Entry, ...]
    results: tuple[Result, ...]


class Capture(TupleStruct):
    """A graph, with the nodes at its positions and the values to run it on."""

    graph: Graph
    nodes: list[Node]
    arrays: list[Any]
    scalars: list[Numeric]


def post_order(roots: Iterable[Node], seen: set[Node] | None = None) -> list[Node]:
    """Every node that the roots need, once, after its operands. Those `seen` are left out."""
    order: list[Node] = []
    seen = set() if seen is None else seen
    stack: list[tuple[Node | None, Iterator[Node]]] = [(None, iter(roots))]
    while stack:
        for operand in stack[-1][1]:
            if operand not in seen:
                seen.add(operand)
                if operand.operands:
                    stack.append((operand, iter(operand.operands)))
                    break
                order.append(operand)
        else:
            node = stack.pop()[0]
            if node is not None:
                order.append(node)
    return order


def capture(outputs: Sequence[Output]) -> Capture:
    roots = [node for output in outputs for node in output[:2] if node is not None]
    # Among the valid orders, the program's own lets the most writes happen in place.
    nodes = sorted(post_order(roots), key=attrgetter("serial"))
    position = {node: i for i, node in enumerate(nodes)}.__getitem__
    new = tuple.__new__  # a third of the time of Entry(...), on the path of every traced call
    entries = [
        new(Entry, (type(op), op, tuple(map(position, operands)), shape, dtype))
        for op, operands, shape, dtype, _, _, _ in nodes
    ]
    results = [
        Result(position(node), None if target is None else position(target), axes)
        for node, target, axes in outputs
    ]
    arrays = [node.value for node in nodes if type(node.op) is Data]
    scalars = [node.value for node in nodes if type(node.op) is Param]
    return Capture(Graph(tuple(entries), tuple(results)), nodes, arrays, scalars)
