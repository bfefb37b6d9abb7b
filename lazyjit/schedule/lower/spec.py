"""A kernel spec: all that lowering needs of a group, apart from the memory that it runs on.

The steps of a time loop give equal specs, which are lowered once.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from lazyjit.ir.faults import Detector
from lazyjit.ir.formula import Reducer
from lazyjit.ir.graph import Entry
from lazyjit.ir.nodes import (
    Const,
    Data,
    Gather,
    IndexMap,
    Node,
    Param,
    Scatter,
    Shape,
    Update,
    View,
    watch_of,
)
from lazyjit.ir.plan import SCATTERED, FaultCheck
from lazyjit.ir.scalar import DType
from lazyjit.schedule import limits
from lazyjit.schedule.analysis.affine import Affine, Index, dot, identity, remembered, through
from lazyjit.schedule.analysis.dag import WRITES, Box
from lazyjit.schedule.analysis.regions import extents
from lazyjit.schedule.fuse import roots
from lazyjit.schedule.fuse.group import Group, Root
from lazyjit.schedule.fuse.nest import Axis, Nest


class MemRef(NamedTuple):
    """A strided array in a numbered piece of memory. Its strides and offset count elements."""

    memory: int
    strides: tuple[int, ...]
    offset: int = 0

    def viewed(self, view: View | Update, shape: Shape) -> MemRef:
        strides, offset = _viewed(view[0], shape, self.strides)
        return MemRef(self.memory, strides, self.offset + offset)

    def from_corner(self, box: Box) -> MemRef:
        corner = sum(start * stride for (start, _), stride in zip(box, self.strides, strict=True))
        return MemRef(self.memory, self.strides, self.offset + corner)


@remembered
def _viewed(view: IndexMap, shape: Shape, strides: Shape) -> tuple[Shape, int]:
    place = dot(through(view, identity(shape)), strides)
    return tuple(map(place.step, range(len(shape)))), place.offset


class Write(NamedTuple):
    """A store of an entry, at each trip of `index`."""

    position: int
    index: Index  # type: ignore[assignment]
    place: Affine
    destination: int  # the write whose destination `place` counts from
    lookups: tuple[tuple[int, int], ...] = ()  # a scatter's index entries, and their strides
    reducer: Reducer | None = None
    detector: Detector | None = None  # for what the reducer makes
    mask: int | None = None  # the entry that says which elements are stored
    part: int | None = None  # the only part of each that is
    may_collide: bool = False  # whether two trips may store to one place


class KernelSpec(NamedTuple):
    entries: tuple[Entry, ...]  # whatever is in memory is data here
    axes: tuple[Axis, ...]
    reduced: tuple[tuple[int, tuple[int, ...]], ...]  # each reduction, and its axes
    writes: tuple[Write, ...]
    needs_unrolling: bool
    staged: tuple[tuple[int, int, int], ...] = ()  # an entry, its loop, and its data elsewhere


class SpecArgs(NamedTuple):
    """What a spec runs on: memory for each write and data entry, and its parameters' numbers."""

    destinations: list[MemRef]
    sources: dict[int, MemRef]
    parameters: dict[int, int]
    watched: dict[int, tuple[int, ...]]  # the graph's positions for each entry that is watched

    def checks(self, lowered: Sequence[tuple[int, Detector, int]]) -> tuple[FaultCheck, ...]:
        return tuple(FaultCheck(value, detector, self.watched[k]) for value, detector, k in lowered)


def describe(
    group: Group, destinations: Sequence[MemRef], memref_of: Callable[[Node], MemRef]
) -> tuple[KernelSpec, SpecArgs]:
    """The group's spec. A destination has the shape of its root's domain, or a scatter's base."""
    builder = _SpecBuilder(group, SpecArgs(list(destinations), {}, {}, {}), memref_of)
    for node in reversed(group.members):
        builder.compute(node)
    for node, _ in group.roots:
        if isinstance(node.op, Scatter) and node.op.watch:
            builder.args.watched[SCATTERED] = tuple(node.value)
    writes = tuple(_writes(group.roots, destinations, builder.position))
    reduced = tuple((builder.position(node), axes) for node, axes in group.members.items() if axes)
    entries, axes, staged = tuple(builder.entries), tuple(group.nest.axes), tuple(builder.staged)
    spec = KernelSpec(entries, axes, reduced, writes, group.needs_unrolling, staged)
    return spec, builder.args


class _SpecBuilder:
    """Lists a group's nodes as entries, and binds those that are data or parameters."""

    def __init__(self, group: Group, args: SpecArgs, memref_of: Callable[[Node], MemRef]) -> None:
        self.group, self.args, self.memref_of = group, args, memref_of
        self.entries: list[Entry] = []
        self.staged: list[tuple[int, int, int]] = []
        self.positions: dict[Node, int] = {}
        self.rows: dict[tuple[Node, Box], int] = {}
        self.loaded = {node for node, _ in group.reads}

    def add(self, entry: Entry) -> int:
        self.entries.append(entry)
        return len(self.entries) - 1

    def data(self, node: Node, box: Box | None = None) -> int:
        memref, shape = self.memref_of(node), node.shape
        if box is not None:
            memref, shape = memref.from_corner(box), extents(box)
        self.args.sources[len(self.entries)] = memref
        return self.add(Entry(Data, Data(memref.strides), (), shape, node.dtype))

    def position(self, node: Node) -> int:
        if node not in self.positions:
            # A part of a concatenation that no index reaches was never computed.
            unread = Entry(Const, Const(b""), (), node.shape, node.dtype)
            self.positions[node] = self.data(node) if node in self.loaded else self.add(unread)
        return self.positions[node]

    def row_of(self, source: Node, view: IndexMap) -> tuple[View, int] | None:
        """The view with its row's offset moved into the pointer, so that all rows share a spec."""
        rows = zip(source.shape, view.steps, strict=True)
        fixed = [extent > limits.TINY and not any(steps) for extent, steps in rows]
        if not any(fixed) or source not in self.loaded or source in self.group.staged:
            return None
        spans = zip(fixed, view.offsets, source.shape, strict=True)
        box = tuple((at, at + 1) if is_fixed else (0, extent) for is_fixed, at, extent in spans)
        if (source, box) not in self.rows:
            self.rows[source, box] = self.data(source, box)
        offsets = tuple(at - start for at, (start, _) in zip(view.offsets, box, strict=True))
        return View(IndexMap(offsets, view.steps)), self.rows[source, box]

    def compute(self, node: Node) -> None:
        op = node.op
        if isinstance(op, View) and (row := self.row_of(node.operands[0], op[0])):
            op, *operands = row
        else:
            operands = [
                self.data(operand) if isinstance(op, Gather) and not k else self.position(operand)
                for k, operand in enumerate(node.operands)
            ]
        if node in self.group.staged:
            self.staged.append((len(self.entries) + 1, self.group.staged[node], self.data(node)))
        if isinstance(op, Param):
            self.args.parameters[len(self.entries)] = node.value
        if watch_of(op):
            self.args.watched[len(self.entries)] = tuple(node.value)
        entry = Entry(type(op), op, tuple(operands), node.shape, node.dtype)
        self.positions[node] = self.add(entry)


def _writes(
    stored: Sequence[Root], destinations: Sequence[MemRef], position: Callable[[Node], int]
) -> Iterator[Write]:
    streams: dict[tuple[object, ...], int] = {}
    for number, ((node, index), memref) in enumerate(zip(stored, destinations, strict=True)):
        if isinstance(node.op, Scatter):
            yield _scattered(node, index, memref.strides, number, position)
            continue
        value = node.operands[1] if isinstance(node.op, WRITES) else node
        place = dot(index, memref.strides)
        # Writes that interleave share a destination, so that a backend can store them together.
        first = streams.setdefault((memref.memory, place.terms), number)
        gap = memref.offset - destinations[first].offset
        if abs(gap) >= min([limits.TINY, *(abs(step) for _, step in place.terms)]):
            first, gap = number, 0
        write = Write(position(value), index, place.shifted(gap), first)
        if isinstance(node.op, Update):
            mask = position(node.operands[2]) if node.op.is_masked else None
            write = write._replace(mask=mask, part=node.op.part)
        yield write


def _scattered(
    node: Node, index: Index, strides: Shape, destination: int, position: Callable[[Node], int]
) -> Write:
    assert isinstance(node.op, Scatter)
    reducer, watch, region, is_masked = node.op[:4]
    value, *indices = node.operands[1:]
    mask = position(indices.pop()) if is_masked else None
    offset = 0
    if region is not None:
        strides, offset = _viewed(region, (2,) * len(region.steps[0]), strides)
    place = dot(index[len(indices[0].shape) :], strides[len(indices) :], offset)
    lookups = tuple(zip(map(position, indices), strides, strict=False))
    write = Write(position(value), index, place, destination, lookups, reducer, mask=mask)
    return write._replace(detector=watch and watch.detector, may_collide=roots.may_collide(node))


def copying(
    shape: Shape, dtype: DType, source: MemRef, target: MemRef
) -> tuple[KernelSpec, SpecArgs]:
    args = SpecArgs([target], {0: source}, {}, {})
    return _copy(shape, dtype, source.strides, target.strides), args


@remembered
def _copy(shape: Shape, dtype: DType, source: Shape, target: Shape) -> KernelSpec:
    nest, op = Nest(), Data(source)
    index = roots.in_new_nest(nest, Node(op, (), shape, dtype, 0, None))
    write = Write(0, index, dot(index, target), 0)
    return KernelSpec((Entry(Data, op, (), shape, dtype),), tuple(nest.axes), (), (write,), False)
