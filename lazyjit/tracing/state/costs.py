"""The cost model: what NumPy, a trace and a replay each take for some work, from its counts alone.

Costs are in elements: what NumPy gets through in the same time, at under a nanosecond each.
"""

from __future__ import annotations

from collections.abc import Iterable
from math import prod

from lazyjit.ir import nodes
from lazyjit.ir.graph import post_order
from lazyjit.ir.nodes import Node
from lazyjit.structs import TupleStruct

ELEMENTARY = 8  # for an element of `exp` or the like
OPERATION = 1024  # to start one in NumPy. The other prices are multiples of this.

# In plain Python: an operation on single elements, and a turn of a loop or a call of a helper.
_SCALAR, _TURN = 1 / 8, 1 / 4
# In a trace: recording an operation, that with its hooks, a graph, and the call.
_RECORDED, _TRACED, _TRACED_GRAPH, _TRACED_CALL = 4, 16, 160, 600
_PLANNED_NODE, _PLANNED_OPERATION, _PLANNED_GRAPH = 80, 128, 3000
# In a replay: a graph before the last, a draw or a print, and a library call in a plan.
_GRAPH, _HOST_CALL, LIBRARY_CALL = 1, 1 / 3, 15
# Its guards. With no graph to run, it has none in machine code.
_GUARDS, _PYTHON_GUARDS = 1 / 16, 2
_REPEATED_GRAPH = 3  # in a loop's turn, with the handing on of its variables
_FEWEST_SHARED = 1 << 17  # elements, for which threads gain even on a copy

_MOVING = frozenset({nodes.Data, nodes.Const, nodes.Param, nodes.View, nodes.Reshape, nodes.Concat})


class Work(TupleStruct):
    """What a trace has recorded."""

    operations: int = 0
    elements: int = 0
    scalars: int = 0  # operations on single elements
    numbers: int = 0  # steps of the replay's prologue
    graphs: int = 0  # that have run
    host_calls: int = 0  # draws, prints and fallbacks between them
    turns: int = 0  # of any loop, and calls of helpers

    def since(self, before: Work) -> Work:
        return Work(*(now - then for now, then in zip(self, before, strict=True)))

    @property
    def breaks(self) -> int:
        return self.graphs + self.host_calls

    @property
    def density(self) -> int:
        """The elements of an operation."""
        return self.elements // max(self.operations, 1)

    @property
    def effort(self) -> int:
        """The operations that take as long to trace."""
        return max(self.operations + int(self.turns * _TURN), 1)


def in_numpy(work: Work) -> int:
    starts = work.operations - work.scalars + work.scalars * _SCALAR
    return work.elements + int(starts * OPERATION)


def recording(operations: int = 1) -> int:
    return operations * _RECORDED * OPERATION


def tracing(operations: int = 1) -> int:
    return operations * _TRACED * OPERATION


def whole_trace(work: Work, planned: int = 0) -> int:
    """Tracing a call, and planning so many nodes."""
    others = _TRACED_CALL + (work.graphs + 1) * _TRACED_GRAPH + planned * _PLANNED_NODE
    return tracing(work.effort) + others * OPERATION


def planning(work: Work) -> int:
    """Planning the work, if none of its graphs is like an earlier one."""
    return (work.operations * _PLANNED_OPERATION + work.graphs * _PLANNED_GRAPH) * OPERATION


def repeating(turn: Work, library_calls: int = 0) -> int:
    """What a replay of a loop's turn takes beside its kernels."""
    return ((turn.breaks + 1) * _REPEATED_GRAPH + library_calls * LIBRARY_CALL) * OPERATION


def library_calls(pending: Iterable[Node]) -> list[Node]:
    """Those that a plan needs Python for."""
    return [x for x in pending if type(x.op) is nodes.Call and not x.op.primitive.has_kernel]


def replay_saving(work: Work, results: Iterable[Node], *, writes: bool) -> int:
    """How much less than NumPy a replay takes, if these nodes are still to be computed.

    Kernels are taken to halve the time of the elements that they fuse.
    """
    pending = post_order(results := list(results))
    is_moving = not (work.graphs or writes) and _MOVING.issuperset(type(x.op) for x in pending)
    spared = work.turns * _TURN - work.graphs * _GRAPH - work.host_calls * _HOST_CALL
    copies = any(x.shape for x in results) and any(type(x.op) is nodes.Data for x in pending)
    if is_moving and not copies:  # it takes views or single elements, or fills arrays
        return int((spared - _PYTHON_GUARDS) * OPERATION)
    calls = library_calls(pending)
    unfused = sum(map(_unshared_elements, calls))
    fused = max(work.elements - unfused, 0)
    if is_moving and fused < _FEWEST_SHARED and OPERATION:  # the C library copies faster
        fused = -fused // 2
    spared -= _GUARDS + len(calls) * LIBRARY_CALL
    return in_numpy(work._replace(elements=fused // 2)) + int(spared * OPERATION)


def _unshared_elements(call: Node) -> int:
    is_shared = type(call.op) is nodes.Call and call.op.primitive.uses_threads
    return 0 if is_shared else max((prod(x.shape) for x in call.operands), default=0)
