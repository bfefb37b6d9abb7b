"""Decide which values are stored and which kernel computes each, from the results backwards.

When a node's turn comes, all its readers have a group and an index. It is inlined into them
unless that is impossible or wasteful. Otherwise it is stored: by a group that runs no later than
its first reader, or by one that is moved or made to run before all the others. So no cycle can
arise.
"""

from __future__ import annotations

from collections import defaultdict
from itertools import chain
from operator import attrgetter
from typing import NamedTuple

from lazyjit.ir.nodes import Call, Data, Node, Reshape, Scan, Scatter, Update
from lazyjit.ir.plan import FusionRefusal, Machine
from lazyjit.schedule import limits
from lazyjit.schedule.analysis.affine import Index, axes_of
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
from lazyjit.schedule.analysis.regions import are_apart, replace_all, written
from lazyjit.schedule.fuse import roots
from lazyjit.schedule.fuse.estimates import estimate, is_expanded, is_narrow_mask, is_worth_storing
from lazyjit.schedule.fuse.group import TOO_LARGE, Group, Root, Use
from lazyjit.schedule.fuse.nest import Nest

# How far back a stored node looks for a kernel to share.
_NEIGHBOURS = 6
_MANY_KERNELS = 3
_SLIGHT_SHARE = 0.25

Shares = dict[Index, float]


class Fusion(NamedTuple):
    groups: list[Group]  # in the order that they run
    refusals: tuple[FusionRefusal, ...]


def fuse(dag: Dag, machine: Machine, *, is_frugal: bool = False) -> Fusion:
    """Group the nodes. `is_frugal` delays no work long, so operands die about as in NumPy."""
    fuser = _Fuser(dag, machine, is_frugal)
    for node in reversed(dag.nodes):
        fuser.visit(node)
    return Fusion(fuser.groups[::-1], tuple(reversed(fuser.refusals)))


class _Fuser:
    def __init__(self, dag: Dag, machine: Machine, is_frugal: bool) -> None:
        self.dag, self.machine, self.is_frugal = dag, machine, is_frugal
        self.estimates = estimate(dag)
        self.results = {owner(node) for node, _ in dag.results}
        self.overwrites = {owner(node) for node, target in dag.results if target is not None}
        self.groups: list[Group] = []
        self.refusals: list[FusionRefusal] = []
        self.uses: dict[Node, dict[Group, Shares]] = defaultdict(dict)
        self.needed_by: dict[Node, list[Group]] = defaultdict(list)  # read whole from memory
        self.stored: set[Node] = set()
        self.writers: dict[Node, list[Group]] = defaultdict(list)  # those that update a base
        # Joining a group that runs after a write would keep the old contents alive across it.
        self.barrier = 0
        self.stored_bytes = 0
        self.not_before: dict[Group, int] = {}  # those of the bytes that it or a later one stores

    def visit(self, node: Node) -> None:
        uses = self.uses.pop(node, {})
        pinned = node in self.results or node in self.needed_by or node in self.writers
        if not uses and not pinned:
            return
        if isinstance(node.op, Data | Reshape):
            self.load(node, uses)
            if isinstance(node.op, Reshape):
                readers = [*uses, *self.writers.get(node, ()), *self.needed_by.get(node, ())]
                self.needed_by[node.operands[0]] += readers
            return
        if not uses and not isinstance(node.op, IN_MEMORY) and self.is_overwritten(node):
            return
        reason = self.dag.stored.get(node)
        if not pinned and not isinstance(node.op, IN_MEMORY) and node not in self.dag.stored:
            reason = None if isinstance(node.op, FREE) else self.reason_to_store(node, uses)
            if reason is None:
                for group, shares in uses.items():
                    self.inline(node, group, shares)
                return
        self.store(node, uses, reason)

    def load(self, node: Node, uses: dict[Group, Shares]) -> None:
        for group, shares in uses.items():
            group.reads.extend((node, index) for index in shares)

    def inline(self, node: Node, group: Group, shares: Shares) -> None:
        if not isinstance(node.op, FREE):
            group.size += group.growth(node, group.distinct(node, shares)[1])
        gathers = len(group.reads)
        for index, share in shares.items():
            for use in group.inline(node, index):
                self.use(group, use, share)
        for source, _ in group.reads[gathers:]:
            self.needed_by[source].append(group)

    def use(self, group: Group, use: Use, share: float = 1.0) -> None:
        shares = self.uses[use.node].setdefault(group, {})
        shares[use.index] = max(shares.get(use.index, 0.0), share * use.share)

    def reason_to_store(self, node: Node, uses: dict[Group, Shares]) -> str | None:
        evaluations = 0.0
        for group, shares in uses.items():
            elements, statements = group.distinct(node, shares)
            evaluations += elements
            is_wide = statements >= limits.MANY_COPIES and group.needs_unrolling
            room = limits.LARGEST_UNROLLED_KERNEL if is_wide else limits.LARGEST_KERNEL
            if group.size + group.growth(node, statements) > room:
                return TOO_LARGE
            if self.is_too_late(node, group):
                return "its reader runs much later, and its operands would stay in memory till then"
            if obstacle := group.obstacle(node, list(shares), self.machine):
                return obstacle
            if self.estimates[node].merges_pieces and any(_accumulates(group, i) for i in shares):
                return "a reduction reads it, and its edges must be peeled"
        known = self.estimates[node]
        if is_worth_storing(node, known, evaluations) and not self.is_slight(
            node, uses, evaluations
        ):
            if len(uses) > 1:
                return f"{len(uses)} kernels read it, and it costs too much to compute in each"
            return f"each element is read about {evaluations / size(node):.0f} times"
        if len(uses) >= _MANY_KERNELS and is_narrow_mask(node):
            return f"it is a mask, which {len(uses)} kernels can read in place of its operands"
        if min(group.number for group in uses) < self.deadline(node):
            return "an array that it reads is written before it is used"
        return None

    def is_slight(self, node: Node, uses: dict[Group, Shares], evaluations: float) -> bool:
        """Whether it is masked work that adds little to its readers, which may skip nearly all."""
        known, readers = self.estimates[node], len(uses)
        is_skipped = known.is_masked and self.machine.lists_masks
        is_small = readers * known.cost <= _SLIGHT_SHARE * sum(group.size for group in uses)
        return is_skipped and is_small and evaluations < (readers + 1) * size(node)

    def is_too_late(self, node: Node, group: Group) -> bool:
        """Whether too much is stored between the node's place in the program and this group."""
        if not self.is_frugal or is_expanded(node, known := self.estimates[node]):
            return False
        between = self.stored_bytes - self.not_before[group]
        return between > limits.SPARE_BYTES + known.footprint * node.dtype.itemsize

    def deadline(self, node: Node) -> int:
        """The last group that can compute this node and spare a copy of a larger array."""
        deadline = 0
        for operand in node.operands:
            source = viewed(operand)
            if size(node) < size(source):
                for writer in self.writers.get(source, ()):
                    write = writer.roots[0].node.op
                    may_read = not writer.closed or (isinstance(write, Scatter) and write.is_direct)
                    deadline = max(deadline, writer.number + (not may_read))
        return deadline

    def latest_home(self, node: Node) -> int:
        return max(self.barrier, self.deadline(node))

    def store(self, node: Node, uses: dict[Group, Shares], reason: str | None) -> None:
        if not size(node):
            self.load(node, uses)
            return
        if reason is not None:
            self.refusals.append(FusionRefusal(node.serial, reason))
        group, index = self.stage(node, uses) or self.home(node, uses) or self.new_home(node)
        group.roots.append(Root(node, index))
        self.stored.add(node)
        self.not_before[group] += bytes_of(node)
        self.stored_bytes += bytes_of(node)
        group.piecewise |= self.is_piecewise(node)
        if self.writes(node) and not self.is_summary(node):
            self.barrier = max(self.barrier, group.number)
        if isinstance(node.op, Call):
            for operand in node.operands:
                group.reads.append((viewed(operand), None))
                self.needed_by[viewed(operand)].append(group)
        elif isinstance(node.op, WRITES):
            self.writers[node.operands[0]].append(group)
            if size(node.operands[1]):
                for operand in node.operands[1:]:
                    self.use(group, Use(operand, index[: len(operand.shape)]))
        elif node in group.staged:
            self.inline(node, group, {index: 1.0})
        else:
            self.inline(node, group, uses.pop(group, {}) | {index: 1.0})
        self.load(node, uses)

    def is_summary(self, node: Node) -> bool:
        """Whether the node is a scatter into far fewer elements than it reads, as a histogram."""
        return isinstance(node.op, Scatter) and limits.TINY * size(node) < size(node.operands[1])

    def is_piecewise(self, node: Node) -> bool:
        computed = node.operands[1] if isinstance(node.op, WRITES) else node
        return self.estimates[computed].pieces is not None

    def next_number(self) -> int:
        return self.groups[-1].number + 1 if self.groups else 0

    def new_home(self, node: Node) -> tuple[Group, Index]:
        group = Group(self.next_number(), closed=isinstance(node.op, Call | Scatter))
        self.groups.append(group)
        self.not_before[group] = self.stored_bytes
        if isinstance(node.op, Call) or 0 in roots.domain(node):
            group.closed = True
            return group, ()
        return group, roots.in_new_nest(group.nest, node)

    def stage(self, node: Node, uses: dict[Group, Shares]) -> tuple[Group, Index] | None:
        """A home for a sum along rows in its first reader, if that sums the same rows' columns."""
        if not self.machine.loops_in_lanes or not uses or isinstance(node.op, IN_MEMORY):
            return None
        group = max(uses, key=attrgetter("number"))
        if not group.serial_columns or self.estimates[node].footprint <= limits.TINY * size(node):
            return None
        if node in self.needed_by or node in self.writers or node in self.overwrites:
            return None
        if group.number < self.latest_home(node):
            return None
        before, read = list(group.nest.axes), list(uses[group])
        index = roots.as_read(group, node, read) is None and roots.staged(group, node, read)
        if index and self.fits(node, group, index, []):
            group.staged[node] = group.nest.scope(index)
            return group, index
        group.nest = Nest(before)
        return None

    def home(self, node: Node, uses: dict[Group, Shares]) -> tuple[Group, Index] | None:
        """An existing group that can store the node, and the index at which it does."""
        if isinstance(node.op, Call | Scatter) or 0 in roots.domain(node):
            return None
        followers = list(self.needed_by.get(node, ()))  # groups that must run after the home
        if isinstance(node.op, WRITES):
            followers += uses  # what a write computes is not what its readers see
        writers = self.writers.get(node, ())
        followers += (x for x in writers if uses or not self.continues(node, x))
        last = max([self.latest_home(node), *(x.number for x in (*uses, *writers))])
        last = max([last, *(group.number + 1 for group in followers)])
        near = self.groups[-_NEIGHBOURS:]
        movable = (x for x in near if x.number < last and x not in followers and self.can_lead(x))
        for group in chain((x for x in near if x.number >= last), movable):
            if group.closed or len(group.roots) >= limits.MOST_STORES:
                continue
            before = list(group.nest.axes)
            read = list(uses.get(group, ()))
            if read:
                index = roots.as_read(group, node, read)
            elif self.crosses(node, group):
                index = roots.crosswise(group, node) if self.suits_blocks(node) else None
            else:
                index = roots.beside(group, node, self.machine)
            if index is not None and self.fits(node, group, index, read):
                if group.number < last:
                    group.number = self.next_number()
                    self.not_before[group] = self.stored_bytes
                    self.groups[-len(near) :] = sorted(near, key=attrgetter("number"))
                return group, index
            group.nest = Nest(before)
        return None

    def crosses(self, node: Node, group: Group) -> bool:
        """Whether one of them reduces the rows of an array, and the other its columns."""
        own = self.estimates[node]
        elements = size(own.table) if own.table else 0

        def reduces_it(other: Node) -> bool:
            return (
                self.estimates[other].table is own.table and limits.TINY * size(other) <= elements
            )

        return (elements >= limits.SMALLEST_CROSSED_TABLE and reduces_it(node)) and all(
            reduces_it(root) and self.estimates[root].runs_down != own.runs_down
            for root, _ in group.roots
        )

    def suits_blocks(self, node: Node) -> bool:
        return self.machine.loops_in_lanes and not isinstance(node.op, IN_MEMORY)

    def can_lead(self, group: Group) -> bool:
        """Whether the group may run before all the others: it needs none, and writes nothing."""
        # A group that passed a write would hold its results for as long as a time loop lasts.
        if group.number < self.barrier or any(self.writes(node) for node, _ in group.roots):
            return False
        return not any(owner(node) in self.stored for node, _ in group.reads)

    def writes(self, node: Node) -> bool:
        return isinstance(node.op, WRITES) or node in self.overwrites

    def continues(self, node: Node, writer: Group) -> bool:
        """Whether the node is a write that the writer's own, to other places, directly follow."""
        if not isinstance(node.op, Update) or len(self.writers[node]) > 1 or node in self.results:
            return False
        if node in self.needed_by or writer.closed:
            return False
        places = written(node)
        return all(are_apart(*places, *written(x)) for x, _ in writer.updates_after(node))

    def is_overwritten(self, node: Node) -> bool:
        """Whether all that uses the node is one kernel, which replaces every element."""
        writers = self.writers.get(node, ())
        if len(writers) != 1 or node in self.results or node in self.needed_by:
            return False
        return replace_all([update for update, _ in writers[0].updates_after(node)])

    def fits(self, node: Node, group: Group, index: Index, read: list[Index]) -> bool:
        if self.is_too_late(node, group):
            return False
        nest, axes = group.nest, axes_of(index)
        # A newcomer that the group does not read must leave room for what it inlines in turn.
        room = limits.LARGEST_KERNEL // (1 if read else 2)
        statements = group.distinct(node, dict.fromkeys(read, 1.0))[1] if read else 0
        if group.size + group.growth(node, max(statements, nest.copies(index))) > room:
            return False
        if any(axis.cuts and k not in axes for k, axis in enumerate(nest.axes)):
            return False  # each peeled launch would store it again
        scope = nest.scope(index)
        piecewise = group.piecewise or self.is_piecewise(node)
        if piecewise and not all(nest[k].whole for k in nest.children(scope)):
            return False
        if self.is_piecewise(node) and _accumulates(group, index):
            return False
        if not group.can_be_serial(scope, self.machine) and nest.children(scope):
            return False
        if isinstance(node.op, Scan) and not read and not _accumulates(group, index):
            return False  # it would make the others serial
        return group.obstacle(node, [*read, index], self.machine) is None


def _accumulates(group: Group, index: Index) -> bool:
    return any(group.nest[axis].whole for axis in axes_of(index))
