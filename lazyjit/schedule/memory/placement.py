"""Give each stored value its memory, in place where that is safe, and list the plan's steps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from math import prod

from lazyjit.ir.nodes import Call, Data, Node, Reshape, Scatter, Shape, Update, View
from lazyjit.ir.plan import Launch, LibraryCall, Machine, Step, Window
from lazyjit.ir.scalar import DType
from lazyjit.ir.strides import dense_strides, is_dense
from lazyjit.schedule import limits
from lazyjit.schedule.analysis.affine import through
from lazyjit.schedule.analysis.dag import WRITES, Box, Dag, owner, size
from lazyjit.schedule.analysis.regions import everything, extents, filled_box, replace_all, without
from lazyjit.schedule.fuse.group import Group, Root
from lazyjit.schedule.fuse.lifetimes import last_reads
from lazyjit.schedule.lower.lowering import lower
from lazyjit.schedule.lower.spec import KernelSpec, MemRef, SpecArgs, copying, describe
from lazyjit.schedule.memory.hazards import can_overwrite


@dataclass
class Placement:
    """Steps over numbered memories: the graph's inputs, and then one for each temporary."""

    inputs: int
    memories: list[tuple[Shape, DType]]
    steps: list[Step]
    results: list[int]


def place(dag: Dag, groups: list[Group], machine: Machine) -> Placement:
    placer = _Placer(dag, groups, machine)
    for time, group in enumerate(groups):
        placer.run(time, group)
    results = [placer.deliver(node, target) for node, target in dag.results]
    return Placement(placer.inputs, placer.memories, placer.steps, results)


def _destined(dag: Dag) -> dict[Node, Node | None]:
    """The target that each result, and each version that leads up to it, belongs in."""
    destined = {owner(node): target for node, target in dag.results}
    for version, target in list(destined.items()):
        earlier = version
        while isinstance(earlier.op, WRITES):
            earlier = owner(earlier.operands[0])
            if earlier in destined:
                break
            destined[earlier] = target
    for version, (target, _) in dag.fenced.items():
        destined[version] = destined[target] = target
    return destined


class _Placer:
    def __init__(self, dag: Dag, groups: list[Group], machine: Machine) -> None:
        self.machine = machine
        data = [(x, x.op.strides) for x in dag.nodes if isinstance(x.op, Data)]
        self.inputs = len(data)
        self.memories = [(node.shape, node.dtype) for node, _ in data]
        self.memrefs = {node: MemRef(node.value, strides) for node, strides in data}
        self.homes = dict(self.memrefs)  # data moves out if it has to outlive a write
        self.fenced = dag.fenced
        self.unwritten = {target.value: boxes for target, boxes in dag.fenced.values()}
        self.contents = {node.value: node for node, _ in data}
        self.destined = _destined(dag)
        self.reshaped = {owner(x) for x in dag.nodes if isinstance(x.op, Reshape)}
        self.steps: list[Step] = []
        self.last_read = last_reads(dag, groups)
        self.taken: set[int] = set()  # by the group at hand
        self.time = 0

    def memref(self, node: Node) -> MemRef:
        if isinstance(node.op, View):
            return self.memref(node.operands[0]).viewed(node.op, node.shape)
        if isinstance(node.op, Reshape):
            return MemRef(self.memrefs[owner(node)].memory, dense_strides(node.shape))
        return self.memrefs[node] if size(node) or node in self.memrefs else self.settle(node)

    def temporary(self, shape: Shape, dtype: DType) -> MemRef:
        self.memories.append((shape, dtype))
        return MemRef(len(self.memories) - 1, dense_strides(shape))

    def settle(self, node: Node, memref: MemRef | None = None) -> MemRef:
        memref = self.memrefs[node] = memref or self.temporary(node.shape, node.dtype)
        self.contents[memref.memory] = node
        self.taken.add(memref.memory)
        return memref

    def run(self, time: int, group: Group) -> None:
        self.time, self.taken, first = time, set(), len(self.steps)
        node = group.roots[0].node
        if isinstance(node.op, Call):
            windows = tuple(self.window(x, self.memref(x)) for x in node.operands)
            reused = self.dying_operand(group, node) if node.op.in_place else None
            out = self.window(node, self.settle(node, reused))
            watched = tuple(node.value) if node.op.watch else ()
            self.steps.append(LibraryCall(node.op, out, windows, (node.serial,), watched))
            return
        destinations: dict[Node, MemRef] = {}
        afterwards: list[Callable[[], None]] = []
        for root in reversed(group.roots):
            if isinstance(root.node.op, WRITES) and root.node not in destinations:
                chain = [root, *group.updates_after(root.node)]
                destinations.update(self.place_writes(group, chain, afterwards))
        for root in group.roots:
            if root.node not in destinations:
                destinations[root.node] = self.settle(root.node, self.reusable(group, root))
        if all(size(x.operands[1]) for x, _ in group.roots if isinstance(x.op, WRITES)):
            self.compute(group, [destinations[node] for node, _ in group.roots])
        for copy_back in afterwards:
            copy_back()
        if any(memory < self.inputs for memory in self.taken):
            self.steps[first:-1] = [_continuing(step) for step in self.steps[first:-1]]

    def window(self, node: Node, memref: MemRef) -> Window:
        width = node.dtype.itemsize
        strides = tuple(stride * width for stride in memref.strides)
        return Window(memref.memory, memref.offset * width, node.shape, strides, node.dtype)

    def is_spare(self, memory: int, group: Group, writers: int) -> bool:
        """Whether the memory's contents are dead after this group, with at most `writers` on it."""
        old = self.contents[memory]
        bases = (x.operands[0] for x, _ in group.roots if isinstance(x.op, WRITES))
        return (
            memory not in self.taken
            and self.last_read.get(old, -1) <= self.time
            and sum(owner(base) is old for base in bases) <= writers
        )

    def in_target(self, node: Node) -> MemRef | None:
        """The node's place in the target that it is destined for, if it can lie there."""
        target = self.destined.get(node)
        if target is None:
            return None
        memref = self.homes[target]
        if is_dense(target.shape, memref.strides):
            return MemRef(memref.memory, dense_strides(node.shape))
        return memref if node.shape == target.shape and node not in self.reshaped else None

    def reusable(self, group: Group, root: Root) -> MemRef | None:
        """The root's target, or a temporary that the group reads for the last time."""
        node, index = root
        if node in group.staged:
            return None
        options = [memref] if (memref := self.in_target(node)) else []
        for read, _ in group.reads:
            if (read.shape, read.dtype) == (node.shape, node.dtype) and read not in group.staged:
                memory = self.memref(read).memory
                if memory >= self.inputs:
                    options.append(MemRef(memory, dense_strides(node.shape)))
        for memref in options:
            old = self.contents[memref.memory]
            is_spare = self.is_spare(memref.memory, group, writers=0)
            if is_spare and can_overwrite(group, old, node.shape, [index]):
                return memref
        return None

    def dying_operand(self, group: Group, call: Node) -> MemRef | None:
        """The memory of a call's first operand, if the result may take it over."""
        operand, target = call.operands[0], self.in_target(call)
        old = self.memref(operand)
        is_whole = not old.offset and size(operand) == prod(self.memories[old.memory][0])
        if not (is_whole and is_dense(call.shape, old.strides)):
            return None
        new = MemRef(old.memory, dense_strides(call.shape))
        may_write = old.memory >= self.inputs or new == target
        return new if may_write and self.is_spare(old.memory, group, writers=0) else None

    def place_writes(
        self, group: Group, chain: list[Root], afterwards: list[Callable[[], None]]
    ) -> dict[Node, MemRef]:
        """Place writes to one base, which touch different elements, and give their destinations."""
        base, last = chain[0].node.operands[0], chain[-1].node
        if owner(base) not in self.memrefs and size(base):  # it is overwritten unread
            return _destinations(chain, self.elsewhere(group, last))
        old = self.memref(base)
        if last in self.fenced and self.fenced[last][1] is None:
            return self.in_place(group, chain, afterwards)
        target = self.destined.get(last)
        writable = old.memory >= self.inputs or (target is not None and target.value == old.memory)
        fits = last not in self.reshaped or is_dense(base.shape, old.strides)
        may_stay = writable and fits and self.is_spare(old.memory, group, writers=1)
        if may_stay and self.can_write_in_place(group, base, chain):
            return _destinations(chain, self.settle(last, old))
        replaces_all = replace_all([node for node, _ in chain])
        if may_stay and _are_total(chain) and not (replaces_all or _fill_most(chain)):
            return self.by_way_of_temporaries(chain, self.settle(last, old), afterwards)
        new = self.elsewhere(group, last)
        if not replaces_all:
            self.copy_unwritten(chain, old, new)
        return _destinations(chain, new)

    def in_place(
        self, group: Group, chain: list[Root], afterwards: list[Callable[[], None]]
    ) -> dict[Node, MemRef]:
        """Make writes in their target. Whatever still needs the old contents gets a copy."""
        base, last = chain[0].node.operands[0], chain[-1].node
        memref, old = self.memref(base), owner(base)
        assert memref.memory == self.fenced[last][0].value, "an earlier version left its target"
        if self.is_spare(memref.memory, group, writers=1):
            if self.can_write_in_place(group, base, chain):
                return _destinations(chain, self.settle(last, memref))
            if _are_total(chain):
                return self.by_way_of_temporaries(chain, self.settle(last, memref), afterwards)
        self.copy(last, old.shape, self.memrefs[old], self.settle(old))
        return _destinations(chain, self.settle(last, memref))

    def elsewhere(self, group: Group, node: Node) -> MemRef:
        """Settle the node in memory that the group does not read: its target, or a temporary."""
        new = self.in_target(node)
        if new and not (self.is_spare(new.memory, group, writers=0) and self.is_unread(new, group)):
            new = None
        return self.settle(node, new)

    def is_unread(self, memref: MemRef, group: Group) -> bool:
        return all(owner(node) is not self.contents[memref.memory] for node, _ in group.reads)

    def can_write_in_place(self, group: Group, base: Node, chain: list[Root]) -> bool:
        if not size(chain[0].node.operands[1]):
            return True
        places = [through(x.op.region, at) for x, at in chain if isinstance(x.op, Update)]
        if isinstance(scatter := chain[0].node.op, Scatter):
            return scatter.is_direct or self.is_unread(self.memref(base), group)
        return can_overwrite(group, base, base.shape, places)

    def by_way_of_temporaries(
        self, chain: list[Root], memref: MemRef, afterwards: list[Callable[[], None]]
    ) -> dict[Node, MemRef]:
        destinations = {}
        for node, region in _destinations(chain, memref).items():
            shape = node.operands[1].shape
            destinations[node] = self.temporary(shape, node.dtype)
            afterwards.append(partial(self.copy, node, shape, destinations[node], region))
        return destinations

    def copy_unwritten(self, chain: list[Root], old: MemRef, new: MemRef) -> None:
        node = chain[-1].node
        boxes = [everything(node.shape)]
        for hole in filter(None, (filled_box(x) for x, _ in chain)) if _fill_most(chain) else ():
            boxes = [rest for box in boxes for rest in without(box, hole)]
        self.copy_boxes(node, boxes, old, new)

    def copy_boxes(self, node: Node, boxes: list[Box], old: MemRef, new: MemRef) -> None:
        """Copy the boxes, apart from a target's fenced elements, which must not be stored to."""
        for hole in self.unwritten.get(new.memory) or ():
            boxes = [rest for box in boxes for rest in without(box, hole)]
        for box in boxes:
            self.copy(node, extents(box), old.from_corner(box), new.from_corner(box))

    def compute(self, group: Group, destinations: list[MemRef]) -> None:
        origins = tuple(sorted({x.serial for x in (*group.members, *(x for x, _ in group.roots))}))
        spec, args = describe(group, destinations, self.memref)
        for position, dimension in lower(spec, self.machine).wanted_last:
            spec = self.pack(spec, args, position, dimension)
        self.launch(spec, args, origins)

    def pack(self, spec: KernelSpec, args: SpecArgs, position: int, last: int) -> KernelSpec:
        """Copy an operand so that this dimension is contiguous, and read the copy instead."""
        entry, source = spec.entries[position], args.sources[position]
        order = [*(k for k in range(len(entry.shape)) if k != last), last]
        shape = tuple(entry.shape[k] for k in order)
        row = -(-shape[-1] // limits.TINY) * limits.TINY  # so that each starts on a cache line
        packed = self.temporary((*shape[:-1], row), entry.dtype)
        source = source._replace(strides=tuple(source.strides[k] for k in order))
        self.launch(*copying(shape, entry.dtype, source, packed), ())
        strides = tuple(packed.strides[order.index(k)] for k in range(len(order)))
        args.sources[position] = packed._replace(strides=strides)
        entries = list(spec.entries)
        entries[position] = entry._replace(op=Data(strides))
        return spec._replace(entries=tuple(entries))

    def copy(self, node: Node, shape: Shape, source: MemRef, target: MemRef) -> None:
        if prod(shape):
            self.launch(*copying(shape, node.dtype, source, target), (node.serial,))

    def launch(self, spec: KernelSpec, args: SpecArgs, origins: tuple[int, ...]) -> None:
        for lowered in lower(spec, self.machine).launches:
            kernel, pointers, sizes, scalars, work, traffic, checks = lowered
            bound = []
            for is_destination, number, offset in pointers:
                memref = (args.destinations if is_destination else args.sources)[number]
                position = spec.writes[number].position if is_destination else number
                offset += memref.offset * spec.entries[position].dtype.itemsize
                bound.append((memref.memory, offset))
            parts = tuple((args.parameters[position], part) for position, part in scalars)
            fields = kernel, tuple(bound), sizes, parts, work, traffic, origins
            self.steps.append(Launch(*fields, checks=args.checks(checks)))

    def deliver(self, node: Node, target: Node | None) -> int:
        """Put a result where it belongs, if it is not there yet, and give that memory."""
        memref = self.memref(node)
        if target is None:
            return memref.memory
        if memref.memory != target.value:
            first = len(self.steps)
            self.copy_boxes(node, [everything(node.shape)], memref, self.homes[target])
            self.steps[first:-1] = map(_continuing, self.steps[first:-1])
        return int(target.value)


def _continuing(step: Step) -> Step:
    return replace(step, continues=True) if isinstance(step, Launch) else step


def _destinations(chain: list[Root], memref: MemRef) -> dict[Node, MemRef]:
    return {
        node: memref.viewed(node.op, node.operands[1].shape)
        if isinstance(node.op, Update)
        else memref
        for node, _ in chain
    }


def _are_total(chain: list[Root]) -> bool:
    return all(isinstance(node.op, Update) and node.op.is_total for node, _ in chain)


def _fill_most(chain: list[Root]) -> bool:
    filled = sum(size(node.operands[1]) for node, _ in chain if filled_box(node) is not None)
    return 2 * filled > size(chain[0].node)
