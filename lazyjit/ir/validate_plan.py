"""Check that a plan fits its graph, and that its steps touch only memory that is theirs."""

from __future__ import annotations

from collections.abc import Iterator

from lazyjit.ir.footprints import accesses_of
from lazyjit.ir.formula import part_types
from lazyjit.ir.graph import Graph
from lazyjit.ir.nodes import Data
from lazyjit.ir.plan import LibraryCall, Plan, Step, slot_reaches
from lazyjit.ir.strides import reach_of
from lazyjit.ir.validate_kernel import validate_kernel
from lazyjit.ir.validation import located, require

Touch = tuple[int, bool, int, int]  # a slot, whether it is written, and from which byte to which


def validate_plan(plan: Plan, graph: Graph) -> None:
    data = [k for k, entry in enumerate(graph.entries) if entry.kind is Data]
    require(plan.inputs == len(data), "the plan has other inputs than its graph")
    require(len(plan.results) == len(graph.results), "the plan has other results than its graph")
    buffers, slots = dict(enumerate(plan.buffers, plan.inputs)), slot_reaches(graph, plan)
    for slot, (position, target, axes) in zip(plan.results, graph.results, strict=True):
        if target is not None:
            require(slot == data.index(target), "a result is not in its target")
            continue
        require(slot in buffers and plan.results.count(slot) == 1, "a result has no buffer")
        *_, shape, dtype = graph.entries[position]
        shape = tuple(shape[k] for k in axes) if axes else shape
        require((buffers[slot].shape, buffers[slot].dtype) == (shape, dtype), "unlike its buffer")
        require(buffers[slot].last_step is None, "a result is freed")
    filled = set(range(plan.inputs))
    for number, step in enumerate(plan.steps):
        with located(f"step {number}"):
            touches = list(_touches(step, plan))
            filled.update(slot for slot, writes, _, _ in touches if writes)
            for slot, writes, low, high in touches:
                require(0 <= slot < len(slots), f"there is no slot {slot}")
                is_inside = slots[slot].low <= low and high <= slots[slot].high
                require(is_inside or low == high, f"it reaches outside slot {slot}")
                require(slot in filled or low == high, f"it reads slot {slot} before any write")
                if buffer := buffers.get(slot):
                    last = number if buffer.last_step is None else buffer.last_step
                    require(buffer.first_step <= number <= last, f"slot {slot} is not alive")
                elif writes:
                    require(slot in plan.results, f"it writes slot {slot}, which is no target")


def _touches(step: Step, plan: Plan) -> Iterator[Touch]:
    if isinstance(step, LibraryCall):
        for window in (step.out, *step.operands):
            low, high = reach_of(window.shape, window.strides, window.dtype.itemsize)
            yield window.slot, window is step.out, window.offset + low, window.offset + high
        return
    kernel = step.kernel
    validate_kernel(kernel)
    given = len(step.pointers), len(step.sizes)
    require(given == (len(kernel.pointers), kernel.sizes), "its arguments are not its kernel's")
    parts = (part_types(plan.parameters[number])[part] for number, part in step.scalars)
    require(tuple(parts) == kernel.scalars, "its scalars have other types than its kernel's")
    require(not step.checks, "its checks were never added to its kernel")
    extents = [step.sizes[size.number] for size in kernel.grid] or [1]
    for slot, writes, stride, low, high, looks_up in accesses_of(step):
        reach = stride * (extents[0] - 1)
        if looks_up or 0 in extents:  # only its slot is known, or it touches nothing
            low = high = reach = 0
        yield slot, writes, low + min(reach, 0), high + max(reach, 0)
