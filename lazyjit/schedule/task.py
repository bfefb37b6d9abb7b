"""A task: all that lowering needs of a group, without saying which arrays it runs on.

The steps of a time loop give equal tasks, which are lowered once.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from lazyjit.ir.formula import Reducer
from lazyjit.ir.graph import Entry
from lazyjit.ir.nodes import Const, Data, Gather, Node, Param, Scatter, Shape, Update, View
from lazyjit.ir.scalar import DType
from lazyjit.schedule import roots
from lazyjit.schedule.affine import Affine, Index, dot, identity, through
from lazyjit.schedule.group import Group, Root
from lazyjit.schedule.nest import Axis, Nest
from lazyjit.schedule.program import WRITES
from lazyjit.schedule.regions import Box


class Layout(NamedTuple):
    """Where an array's elements are in a piece of memory. It counts in elements."""

    memory: int
    strides: tuple[int, ...]
    offset: int = 0

    def viewed(self, view: View | Update, shape: Shape) -> Layout:
        place = dot(through(view[0], identity(shape)), self.strides, self.offset)
        return Layout(self.memory, tuple(map(place.step, range(len(shape)))), place.offset)

    def from_corner(self, box: Box) -> Layout:
        corner = dot([Affine(start) for start, _ in box], self.strides, self.offset)
        return self._replace(offset=corner.offset)


class Write(NamedTuple):
    """Store an entry, at each trip of `index`."""

    position: int
    index: Index
    place: Affine
    lookups: tuple[tuple[int, int], ...] = ()  # a scatter's index entries, and their strides
    reducer: Reducer | None = None


class Task(NamedTuple):
    entries: tuple[Entry, ...]  # whatever is in memory is data here
    axes: tuple[Axis, ...]
    reduced: tuple[tuple[int, tuple[int, ...]], ...]  # each reduction, and its axes
    writes: tuple[Write, ...]
    needs_unrolling: bool


class Binding(NamedTuple):
    """What a task runs on: a layout for each write and data entry, and its parameters' numbers."""

    destinations: list[Layout]
    sources: dict[int, Layout]
    parameters: dict[int, int]


def describe(
    group: Group, destinations: Sequence[Layout], layout_of: Callable[[Node], Layout]
) -> tuple[Task, Binding]:
    """The group's task. A destination has the shape of its root's domain, or a scatter's base."""
    entries: list[Entry] = []
    positions: dict[Node, int] = {}
    binding = Binding(list(destinations), {}, {})
    loaded = {node for node, _ in group.reads}

    def add(entry: Entry) -> int:
        entries.append(entry)
        return len(entries) - 1

    def data(node: Node) -> int:
        layout = binding.sources[len(entries)] = layout_of(node)
        return add(Entry(Data, Data(layout.strides), (), node.shape, node.dtype))

    def position(node: Node) -> int:
        if node not in positions:
            # A part of a concatenation that no index reaches was never computed.
            unread = Entry(Const, Const(b""), (), node.shape, node.dtype)
            positions[node] = data(node) if node in loaded else add(unread)
        return positions[node]

    for node in reversed(group.members):
        operands = [
            data(operand) if isinstance(node.op, Gather) and not k else position(operand)
            for k, operand in enumerate(node.operands)
        ]
        if isinstance(node.op, Param):
            binding.parameters[len(entries)] = node.value
        positions[node] = add(
            Entry(type(node.op), node.op, tuple(operands), node.shape, node.dtype)
        )

    def write(root: Root, layout: Layout) -> Write:
        node, index = root
        if isinstance(node.op, Scatter):
            value, *indices = node.operands[1:]
            place = dot(index[len(indices[0].shape) :], layout.strides[len(indices) :])
            lookups = tuple(zip(map(position, indices), layout.strides, strict=False))
            return Write(position(value), index, place, lookups, node.op.reducer)
        value = node.operands[1] if isinstance(node.op, WRITES) else node
        return Write(position(value), index, dot(index, layout.strides))

    writes = tuple(map(write, group.roots, destinations))
    reduced = tuple((positions[node], axes) for node, axes in group.members.items() if axes)
    task = Task(tuple(entries), tuple(group.nest.axes), reduced, writes, group.needs_unrolling)
    return task, binding


def copying(shape: Shape, dtype: DType, source: Layout, target: Layout) -> tuple[Task, Binding]:
    nest, op = Nest(), Data(source.strides)
    index = roots.in_new_nest(nest, Node(op, (), shape, dtype, 0, None))
    write = Write(0, index, dot(index, target.strides))
    task = Task((Entry(Data, op, (), shape, dtype),), tuple(nest.axes), (), (write,), False)
    return task, Binding([target], {0: source}, {})
