"""Rewrite a graph into the form that fusion expects.

Equal entries become one node, long reductions become two, and whatever must lie in memory is a
node that can.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from lazyjit.ir import casts, marks
from lazyjit.ir.detectors import of_formula
from lazyjit.ir.graph import Entry, Graph
from lazyjit.ir.nodes import (
    Call,
    Concat,
    Const,
    Data,
    Gather,
    IndexMap,
    Map,
    Node,
    Op,
    Param,
    Reduce,
    Reshape,
    Scatter,
    Shape,
    Update,
    View,
)
from lazyjit.ir.peepholes import combined
from lazyjit.ir.plan import Machine
from lazyjit.ir.scalar import DType
from lazyjit.ir.short_circuit import short_circuits
from lazyjit.ir.strides import dense_strides
from lazyjit.schedule import limits
from lazyjit.schedule.analysis.affine import (
    dot,
    identity,
    through,
    unit_steps,
    with_item,
)
from lazyjit.schedule.analysis.blocks import in_blocks, is_columnwise
from lazyjit.schedule.analysis.dag import (
    FREE,
    IN_MEMORY,
    WRITES,
    Dag,
    bytes_of,
    owner,
    size,
    viewed,
)
from lazyjit.schedule.rewrite.blanks import sparse_zeros
from lazyjit.schedule.rewrite.excerpts import overwritten_excerpts
from lazyjit.schedule.rewrite.fences import fences
from lazyjit.schedule.rewrite.reshapes import reshaped_inside
from lazyjit.schedule.rewrite.store_forwarding import StoreForwarder

_EXCERPT = "it is a small part of a large array, which is gone before it is read"
_LARGEST_CONE = 64  # nodes to search, which keeps the time for a graph linear


def prepare(graph: Graph, machine: Machine, excerpts: Mapping[int, Sequence[int]]) -> Dag:
    """`excerpts` lists, for some entries, the views of them to copy as soon as they exist."""
    dag = Dag()
    uses = Counter(operand for entry in graph.entries for operand in entry.operands)
    uses.update(result.position for result in graph.results)
    rewriter = _Rewriter(dag, StoreForwarder(dag), uses, machine)
    numbers: Counter[type] = Counter()
    entries = list(_with_peepholes(graph, uses))
    blanks = sparse_zeros(graph) if machine.clear else {}
    fenced = fences(graph)
    targets = {k: target for target, fence in fenced.items() for k in fence.versions}
    excerpts = {**excerpts, **overwritten_excerpts(graph)}
    nodes: dict[int, Node] = {}

    def node_at(position: int) -> Node:
        if position not in nodes:
            kind, op, places, shape, dtype = entries[position]
            operands = tuple(map(node_at, places))
            dag.position = position
            if kind in (Data, Param):
                nodes[position] = dag.fresh(op, (), shape, dtype, numbers[kind])
                numbers[kind] += 1
            elif position in targets and kind in WRITES:
                nodes[position] = rewriter.in_place(op, operands)
                target = targets[position]
                dag.fenced[nodes[position]] = nodes[target], fenced[target].unwritten
            elif position in blanks and kind in WRITES:
                nodes[position] = rewriter.on_blank(op, operands, blanks[position])
            else:
                nodes[position] = rewriter.rewrite(op, operands, shape, dtype)
        return nodes[position]

    for position in range(len(entries)):
        node_at(position)
        for view in excerpts.get(position, ()):
            nodes[view] = rewriter.in_memory(rewriter.copy(node_at(view)), _EXCERPT)
    taken: set[Node] = set()
    for dag.position, target, _ in graph.results:
        node = nodes[dag.position]
        if target is None and isinstance(node.op, View) and dag.position in blanks:
            node = rewriter.blank(node)
        if target not in fenced and _memory_of(node) in dag.fenced:
            node = rewriter.copy(node)  # that version is in its target, until the next write
        node = rewriter.result(node, taken)
        dag.results.append((node, None if target is None else nodes[target]))
    return dag


def _with_peepholes(graph: Graph, uses: Counter[int]) -> Iterator[Entry]:
    """The entries, with two formulas as one where nothing else sees the value between them."""
    for entry in graph.entries:
        if isinstance(entry.op, Map) and len(entry.operands) == 1 == uses[entry.operands[0]]:
            inner = graph.entries[entry.operands[0]]
            if isinstance(inner.op, Map) and (both := combined(entry.op.formula, inner.op.formula)):
                watch = entry.op.watch and entry.op.watch._replace(detector=of_formula(both))
                entry = entry._replace(op=Map(both, watch), operands=inner.operands)
        yield entry


class _Rewriter:
    def __init__(
        self, dag: Dag, forwarder: StoreForwarder, uses: Counter[int], machine: Machine
    ) -> None:
        self.uses = uses
        self.dag, self.forwarder, self.machine = dag, forwarder, machine
        self.fresh, self.shared = dag.fresh, dag.shared
        self.view = self.forwarder.view

    def copy(self, node: Node) -> Node:
        return self.fresh(Map(casts.cast(node.dtype, node.dtype)), (node,), node.shape, node.dtype)

    def blank(self, zeros: Node) -> Node:
        assert self.machine.clear
        return self.fresh(self.machine.clear, (), zeros.shape, zeros.dtype)

    def on_blank(self, op: Op, operands: tuple[Node, ...], is_returned: bool) -> Node:
        """Rewrite a write to sparse zeros: as a patchwork, or else onto unused pages."""
        zeros, value, *_ = operands
        match op:
            case Update(region) if op.is_total and not is_returned:
                if done := self.forwarder.write(zeros, value, region):
                    return done
        return self.rewrite(op, (self.blank(zeros), *operands[1:]), zeros.shape, zeros.dtype)

    def in_memory(self, node: Node, reason: str | None) -> Node:
        if isinstance(node.op, FREE):
            node = self.copy(node)
        if not isinstance(node.op, IN_MEMORY):
            self.dag.stored.setdefault(node, reason)
        return node

    def strided(self, node: Node, reason: str) -> Node:
        """The node as a view of memory."""
        source = viewed(node)
        if isinstance(source.op, FREE) or 2 * size(node) < size(source):
            return node if isinstance(source.op, IN_MEMORY) else self.in_memory(node, reason)
        self.in_memory(source, reason)
        return node

    def gathered(self, node: Node) -> Node:
        """A gather's source as a view of memory. Windows that overlap are never stored as such."""
        source, reason = viewed(node), "an index array reads it"
        if isinstance(source.op, FREE) and size(node) > size(source):
            return self.shared(node.op, (self.in_memory(source, reason),), node.shape, node.dtype)
        return self.strided(node, reason)

    def in_place(self, op: Op, operands: tuple[Node, ...]) -> Node:
        """Rewrite a write in memory. Storing a small scatter's operands saves copying its base."""
        base, *given = self.whole(operands[0]), *operands[1:]
        is_small = 4 * bytes_of(given[0]) <= bytes_of(base)
        if isinstance(op, Scatter) and (op.region or is_small) and not op.is_direct:
            reason = "it reads the array that it is scattered into"
            given = [self.in_memory(x, reason) if self.may_read(x, base) else x for x in given]
        return self.shared(op, (base, *given), base.shape, base.dtype)

    def may_read(self, node: Node, base: Node) -> bool:
        """Whether a kernel that computes the node may load from the base's memory."""
        cone = [node]
        for member in cone:
            if owner(member) is owner(base) or len(cone) > _LARGEST_CONE:
                return True
            if not isinstance(member.op, IN_MEMORY) and member not in self.dag.stored:
                cone += [x for x in member.operands if x not in cone]
        return False

    def whole(self, node: Node, reason: str = "a part of it is written") -> Node:
        """The node in memory. An array that is there under another shape need not be copied."""
        source = _memory_of(node)
        is_kept = isinstance(source.op, (Data, *WRITES)) and not self.dag.has_gaps(source)
        if is_kept and _only_reshapes(node):
            return self.shared(Reshape(), node.operands, node.shape, node.dtype)
        return self.in_memory(node, reason)

    def result(self, node: Node, taken: set[Node]) -> Node:
        if _only_reshapes(node) and not isinstance(owner(node.operands[0]).op, (Data, *FREE)):
            node = self.shared(Reshape(), node.operands, node.shape, node.dtype)
        if isinstance(owner(node).op, (Data, *FREE)) or owner(node) in taken:
            node = self.copy(node)
        taken.add(owner(node))
        self.dag.stored[owner(node)] = None
        return node

    def rewrite(self, op: Op, operands: tuple[Node, ...], shape: Shape, dtype: DType) -> Node:
        match op:
            case Map(formula) if formula is marks.label(dtype):
                return operands[0]
            case Map(formula) if formula is marks.once(dtype):
                return self.strided(operands[0], "a gradient keeps it for its backward pass")
            case Map():
                pass
            case View(index):
                return self.view(operands[0], index, shape)
            case Reshape():
                (source,) = operands
                is_computed = isinstance(source.op, Map)
                if is_computed and (moved := reshaped_inside(self.dag, source, shape, self.uses)):
                    return moved
                if self.dag.has_gaps(source):
                    source = self.copy(source)
                operands = (self.whole(source, "a reshape merges its axes"),)
            case Call():
                operands = tuple(self.strided(x, f"{op.primitive.name} reads it") for x in operands)
            case Gather():
                operands = (self.gathered(operands[0]), *operands[1:])
            case Update(region) if op.is_total and (
                done := self.forwarder.write(operands[0], operands[1], region)
            ):
                return done
            case Scatter() if op.region:
                return self.in_place(op, operands)
            case Update() | Scatter():
                operands = (self.whole(operands[0]), *operands[1:])
            case Concat(axis) if len(operands) > limits.TINY:
                return self.piecemeal(operands, axis, shape, dtype)
            case Concat(axis):
                operands = tuple(self.like_siblings(x, operands, axis) for x in operands)
            case Reduce():
                return self.reduction(op, operands, shape)
        return self.shared(op, operands, shape, dtype)

    def piecemeal(self, parts: tuple[Node, ...], axis: int, shape: Shape, dtype: DType) -> Node:
        """Join many parts by writing each in turn, which takes time in proportion to them."""
        rank = len(shape)
        zero = self.shared(Const(bytes(dtype.itemsize)), (), (), dtype)
        blank = self.view(zero, IndexMap((), ()), shape)
        joined, start = self.in_memory(blank, None), 0
        for part in parts:
            offsets = tuple(start * (k == axis) for k in range(rank))
            region = IndexMap(offsets, unit_steps(rank))
            joined = self.fresh(Update(region), (joined, part), shape, dtype)
            start += part.shape[axis]
        return joined

    def like_siblings(self, part: Node, parts: tuple[Node, ...], axis: int) -> Node:
        """Give a slice of length 1 the step of a longer one, so that both peel to one kernel."""
        if part.shape[axis] != 1 or not isinstance(part.op, View):
            return part
        for other in parts:
            if other.shape[axis] > 1 and other is part.operands[0]:
                steps = unit_steps(len(other.shape))
            elif other.shape[axis] > 1 and isinstance(other.op, View):
                if other.operands != part.operands:
                    continue
                steps = other.op.index.steps
            else:
                continue
            offsets, own = part.op.index
            rows = zip(own, steps, strict=True)
            index = IndexMap(offsets, tuple(with_item(a, axis, b[axis]) for a, b in rows))
            return self.shared(View(index), part.operands, part.shape, part.dtype)
        return part

    def is_one_search(self, op: Reduce, terms: Node) -> bool:
        """Whether it looks along bools in memory. In blocks, each would need its own find."""
        if not (self.machine.exits_early and short_circuits(op.reducer.routine)):
            return False
        source = viewed(terms).op
        if not isinstance(source, Data) or is_columnwise(terms.shape, op.axes):
            return False
        is_flat = terms.op is source and source.strides == dense_strides(terms.shape)
        return len(op.axes) == 1 or is_flat or not op.reducer.finds_position

    def reduction(self, op: Reduce, operands: tuple[Node, ...], shape: Shape) -> Node:
        source, dtypes = operands[0].shape, op.reducer.dtypes
        op = op._replace(axes=tuple(sorted(op.axes)))
        is_serial = op.reducer.is_ordered or self.is_one_search(op, operands[0])
        if not is_serial and (blocks := in_blocks(source, op.axes, self.machine)):
            first, block = blocks
            inner = tuple(axis for axis in op.axes if axis >= first)
            kept = tuple(1 if k in inner else extent for k, extent in enumerate(source))
            kept = with_item(kept, first, -(-source[first] // block))
            operands = tuple(
                self.shared(
                    Reduce(op.reducer, inner, which, block, op.watch), operands, kept, dtype
                )
                for which, dtype in enumerate(dtypes)
            )
            self.dag.stored.update(dict.fromkeys(operands))
        return self.shared(op, operands, shape, dtypes[op.which])


def _memory_of(node: Node) -> Node:
    return owner(node.operands[0] if _only_reshapes(node) else node)


def _only_reshapes(node: Node) -> bool:
    if not isinstance(node.op, View) or size(node) != size(node.operands[0]):
        return False
    index = identity(node.shape)
    place = dot(through(node.op.index, index), dense_strides(node.operands[0].shape))
    return place == dot(index, dense_strides(node.shape))
