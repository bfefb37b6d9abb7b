"""A plan: the flat list of kernel launches and library calls that computes a graph."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from lazyjit.ir.faults import Detector, Found, logged
from lazyjit.ir.graph import Graph
from lazyjit.ir.loops import Kernel
from lazyjit.ir.nodes import Call, Data, Shape
from lazyjit.ir.scalar import DType
from lazyjit.ir.strides import Reach, reach_of
from lazyjit.structs import TupleStruct, struct


@struct()
class Machine:
    """What the scheduler needs to know of a backend."""

    longest_kept_row: int  # `Keep` is used in loops up to this extent; 0 for never
    block_elements: int  # a long reduction is split into blocks of about this many elements
    busy_grid: int  # a reduction with fewer results than this is split, to occupy the device
    loops_in_lanes: bool = False  # a vector loop may hold other loops
    exits_early: bool = False  # a loop stops once its folds are decided, as `any` can
    lists_masks: bool = False  # a loop computes only the positions that a sparse mask selects
    clear: Call | None = None  # zeroes an array and leaves its pages unused


@struct(slots=True)
class Buffer:
    """Memory that a run allocates before `first_step`, and may free after `last_step`.

    One that holds a result has that result's shape, dtype and byte strides, and no last step.
    """

    shape: Shape
    dtype: DType
    strides: tuple[int, ...]
    first_step: int
    last_step: int | None


@struct(slots=True)
class Window:
    """A strided array, in bytes from the first element of a slot."""

    slot: int
    offset: int
    shape: Shape
    strides: tuple[int, ...]
    dtype: DType


SCATTERED = -1  # stands for the value that a store makes by combining


class FaultCheck(TupleStruct):
    """A detector to apply to a value of a kernel, and the graph entries that it reports for."""

    value: int
    detector: Detector
    positions: tuple[int, ...]


class Chain(TupleStruct):
    """The identity of some operations that one test screens for faults, within a kernel."""

    kernel: str
    number: int


@struct(slots=True)
class Launch:
    kernel: Kernel
    pointers: tuple[tuple[int, int], ...]  # a slot, and bytes from its first element
    sizes: tuple[int, ...]
    scalars: tuple[tuple[int, int], ...]  # a graph parameter's number, and which of its parts
    work: int  # roughly, in additions of one element
    traffic: int  # bytes read and written
    origins: tuple[int, ...]  # positions of the graph entries that it computes
    continues: bool = False  # the next step is part of the same write: do not stop in between
    checks: tuple[FaultCheck, ...] = ()  # still to be added to the kernel; a finished plan has none


@struct(slots=True)
class LibraryCall:
    call: Call
    out: Window
    operands: tuple[Window, ...]
    origins: tuple[int, ...]
    watched: tuple[int, ...] = ()  # positions of the entries whose faults are this call's
    screens: int = 0  # so many launches follow, only to flag a result that is not finite

    def run(self, arrays: Sequence[np.ndarray]) -> list[Found]:
        """Call it on its windows. Gives its faults, unless nobody or a detector looks for them."""
        with logged() as log:
            self.call.primitive.function(*arrays, *self.call.settings)
        if self.call.watch is None or self.call.watch.detector:
            return []
        return [Found(position, kind, name) for position in self.watched for kind, name in log]


Step = Launch | LibraryCall


@struct(slots=True)
class FusionRefusal:
    """Why the entry at a position of the graph was stored instead of fused into its readers."""

    position: int
    reason: str


@struct()
class Plan:
    """Slots number the graph's `inputs` data arrays, then the `buffers`, and then the `flags`.

    Those are bytes, zero at first. Each means some faults, or that a chain may have one: then the
    graph has to run again, by a plan that does not screen that chain.
    """

    inputs: int
    parameters: tuple[DType, ...]
    buffers: tuple[Buffer, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]  # the slot of each; a result with a target is in that input's
    refusals: tuple[FusionRefusal, ...]
    flags: tuple[tuple[Found, ...] | Chain, ...] = ()

    def uninterruptible(self) -> Iterator[range]:
        """The numbers of the steps, in runs that must not be stopped halfway."""
        first = 0
        for number, step in enumerate(self.steps, 1):
            if number == len(self.steps) or not (isinstance(step, Launch) and step.continues):
                yield range(first, number)
                first = number


def slot_reaches(graph: Graph, plan: Plan) -> list[Reach]:
    """The bytes that each slot covers."""
    inputs = [
        reach_of(shape, [stride * dtype.itemsize for stride in op.strides], dtype.itemsize)
        for _, op, _, shape, dtype in graph.entries
        if isinstance(op, Data)
    ]
    buffers = [reach_of(x.shape, x.strides, x.dtype.itemsize) for x in plan.buffers]
    return [*inputs, *buffers, Reach(0, len(plan.flags))]
