"""Estimate what each value would cost to recompute, before fusion decides anything."""

from __future__ import annotations

from collections import defaultdict
from math import prod
from operator import attrgetter
from typing import NamedTuple

from lazyjit.ir.choices import chooses
from lazyjit.ir.nodes import Concat, Const, Gather, Map, Node, Reduce, Scan, View
from lazyjit.ir.scalar import BOOL
from lazyjit.schedule import limits
from lazyjit.schedule.analysis.blocks import is_columnwise
from lazyjit.schedule.analysis.dag import IN_MEMORY, Dag, bytes_of, size, viewed

# Such a value, as `2 * bias`, is not worth a kernel of its own however often it is read.
_TRIVIAL_COST = limits.LOAD_COST + 2

# A value this many times larger than its sources, as an all-pairs table, is far dearer to store.
_EXPANSION = 16
_EXPANDED_PREMIUM = 6
_SMALLEST_EXPANDED = 1 << 18

# Slices that overlap a little, or shares that round up, are not reuse.
_ONCE = 1.25


class Estimate(NamedTuple):
    cost: float  # of one element, from memory
    footprint: int  # elements of the largest array that it reads
    pieces: Node | None = None  # the latest long concatenation that it would inline
    merges_pieces: bool = False  # two such concatenations meet in it
    table: Node | None = None  # that largest array
    runs_down: bool = False  # it reduces that array's columns
    is_masked: bool = False  # it is a constant where some mask is false, so may seldom be computed


def is_expanded(node: Node, estimate: Estimate) -> bool:
    return size(node) >= _EXPANSION * estimate.footprint


def is_narrow_mask(node: Node) -> bool:
    """Whether it is a comparison of a large array, which takes several times its memory."""
    sources = (viewed(operand) for operand in node.operands)
    is_large = size(node) >= _SMALLEST_EXPANDED and isinstance(node.op, Map)
    return is_large and node.dtype == BOOL and any(bytes_of(x) >= 4 * size(node) for x in sources)


def is_worth_storing(node: Node, estimate: Estimate, evaluations: float) -> bool:
    """Whether storing the node beats computing `evaluations` of its elements where needed."""
    elements = size(node)
    if evaluations <= _ONCE * elements or estimate.cost <= _TRIVIAL_COST:
        return False
    expanded = elements >= _SMALLEST_EXPANDED and is_expanded(node, estimate)
    allowance = limits.ROUND_TRIP_COST * (_EXPANDED_PREMIUM if expanded else 1)
    return (evaluations - elements) * estimate.cost > allowance * elements


def estimate(dag: Dag) -> dict[Node, Estimate]:
    reads = _elements_read(dag.nodes)
    own: dict[Node, Estimate] = {}
    seen: dict[Node, Estimate] = {}  # by its readers: a load, if it is likely to be stored
    for node in dag.nodes:
        loaded = Estimate(limits.LOAD_COST if size(node) > 1 else 0, size(node), table=node)
        own[node] = seen[node] = loaded if isinstance(node.op, IN_MEMORY) else _own(node, seen)
        if own[node] is not loaded and node.operands:
            largest = max((seen[x] for x in node.operands), key=attrgetter("footprint"))
            op, source = node.op, node.operands[0].shape
            runs_down = largest.runs_down or (
                isinstance(op, Reduce) and is_columnwise(source, op.axes)
            )
            own[node] = seen[node] = own[node]._replace(table=largest.table, runs_down=runs_down)
        if node in dag.stored or is_worth_storing(node, own[node], reads[node]):
            seen[node] = loaded
        if isinstance(node.op, Reduce) and node.op.block:  # its reader only finishes its work
            seen[node] = loaded._replace(table=own[node].table, runs_down=own[node].runs_down)
    return own


def _elements_read(nodes: list[Node]) -> dict[Node, int]:
    readers: dict[Node, set[Node]] = defaultdict(set)
    joins = []
    for node in nodes:
        if isinstance(node.op, Concat):
            joins.append(node)
        elif not isinstance(node.op, View):
            for operand in node.operands:
                readers[viewed(operand)].add(operand)
    reads = defaultdict(int, {node: sum(map(size, views)) for node, views in readers.items()})
    # A padded copy of what others read too is better left out: its readers read the source.
    transparent: set[Node] = set()
    for node in joins:
        bulk = viewed(max(node.operands, key=size))
        if bulk in transparent or (reads[bulk] >= size(bulk) and 2 * size(bulk) > size(node)):
            transparent.add(node)
    for node in reversed(joins):
        times = max(1, round(reads[node] / max(size(node), 1))) if node in transparent else 1
        for part in set(node.operands):
            reads[viewed(part)] += times * size(part)
    return reads


def _own(node: Node, seen: dict[Node, Estimate]) -> Estimate:
    operands = [seen[x] for x in dict.fromkeys(node.operands) if x.shape or not node.shape]
    cost = sum(x.cost for x in operands)
    footprint = max((x.footprint for x in operands), default=1)
    pieces = {x.pieces for x in operands if x.pieces is not None}
    latest = max(pieces, key=lambda piece: piece.serial, default=None)
    match node.op:
        case Map(formula):
            pads = chooses(formula.routine) and isinstance(node.operands[-1].op, Const)
            is_masked = pads or (bool(operands) and all(x.is_masked for x in operands))
            cost += formula.routine.cost
            return Estimate(cost, footprint, latest, len(pieces) > 1, is_masked=is_masked)
        case View() if size(node) > size(node.operands[0]):
            # What is broadcast is hoisted out of the loop or stored.
            return Estimate(min(cost, 1), footprint)
        case Concat(axis):
            cost = sum(seen[x].cost * x.shape[axis] for x in node.operands) / node.shape[axis]
            return Estimate(cost, footprint, node if node.shape[axis] > limits.TINY else latest)
        case Reduce(reducer, axes):
            count = prod(node.operands[0].shape[axis] for axis in axes)
            return Estimate((cost + reducer.routine.cost) * count, footprint)
        case Scan(reducer):
            return Estimate(cost + reducer.routine.cost, footprint)
        case Gather():
            return Estimate(cost + 2 * limits.LOAD_COST, footprint, latest)
    return Estimate(cost, footprint, latest)
