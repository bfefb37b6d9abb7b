"""Join matrix products and the launches around them into *pipelines* over blocks of rows.

In `f(a @ b) @ c`, a row of each step needs only that row of the one before. So a thread takes a
block of rows through all the steps while it is in cache. A value that nothing else reads is
*private*: successive blocks keep it in the same memory, so most of its pages are never touched.
Every element is computed as it would be by the steps in turn.
"""

from __future__ import annotations

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from lazyjit.backends.cpu import loader
from lazyjit.backends.cpu.loaded_steps import LoadedStep, Pipeline
from lazyjit.backends.cpu.machine import WORD
from lazyjit.backends.cpu.native.driver import Job
from lazyjit.backends.cpu.tiling import Room
from lazyjit.ir.footprints import accesses_of
from lazyjit.ir.plan import Launch, LibraryCall, Plan
from lazyjit.structs import TupleStruct

BLOCK_BYTES = 2**20  # of all the rows in a block
FEWEST_BYTES = 2**21  # less stays in cache from step to step anyway
FEWEST_ROWS = 48  # in a block, for each of which a product copies its right matrix
FEWEST_BLOCKS = 8
_MOST_STEPS = 32


class _Use(TupleStruct):
    slot: int
    writes: bool
    pitch: int  # the bytes in a row, if each row keeps to its own; otherwise 0


def _uses(step: LoadedStep, planned: Launch | LibraryCall, rows: int) -> list[_Use] | None:
    """How a step touches memory, if it can run on any stretch of so many rows."""
    if not step.units:
        return []
    if isinstance(planned, LibraryCall):
        if _rows(step, planned) != rows:
            return None
        out, (left, right) = planned.out, planned.operands
        uses = [_Use(right.slot, False, 0)]
        for window in (left, out):
            end, pitch = window.offset + window.shape[1] * window.strides[1], window.strides[0]
            uses.append(
                _Use(window.slot, window is out, pitch * (window.offset >= 0 and end <= pitch))
            )
        return uses
    grid = planned.kernel.grid
    points, rest = divmod(planned.sizes[grid[0].number], rows) if grid else (0, 1)
    if rest or planned.kernel.ordered or planned.continues:
        return None
    return [
        _Use(x.slot, x.writes, x.step * points * (0 <= x.low < x.high <= x.step and not x.looks_up))
        for x in accesses_of(planned)
    ]


def _rows(step: LoadedStep | LibraryCall, planned: Launch | LibraryCall) -> int:
    """The rows of a product that runs as a kernel, and 0 for any other step."""
    if isinstance(step, LibraryCall) or isinstance(planned, Launch):
        return 0
    shape = planned.out.shape
    return shape[0] if planned.call.primitive.is_matmul and len(shape) == 2 else 0


class _Joiner:
    def __init__(
        self, steps: Sequence[LoadedStep | LibraryCall], plan: Plan, rooms: Mapping[int, Room]
    ) -> None:
        self.steps, self.plan, self.rooms = steps, plan, rooms
        self.touching: dict[int, list[int]] = defaultdict(list)  # the steps, by slot
        for number, step in enumerate(steps):
            if isinstance(step, LibraryCall):
                slots = {window.slot for window in (step.out, *step.operands)}
            else:
                slots = {slot for slot, _ in step.pointers if step.units}
            for slot in slots:
                self.touching[slot].append(number)

    def longest(self, first: int, rows: int) -> tuple[int, list[_Use]]:
        """The end of the longest run of steps from this one, and how it touches memory."""
        end, uses = first, list[_Use]()
        while end < min(len(self.steps), first + _MOST_STEPS):
            step = self.steps[end]
            more = _uses(step, self.plan.steps[end], rows) if isinstance(step, LoadedStep) else None
            if more is None or not self.keeps_rows_apart({*uses, *more}):
                break
            end, uses = end + 1, uses + more
        return end, uses

    def keeps_rows_apart(self, uses: set[_Use]) -> bool:
        for written in (use for use in uses if use.writes):
            own = self.rooms[written.slot]
            for slot, _, pitch in uses:
                owner, start, end = self.rooms[slot]
                if slot == written.slot:
                    if not pitch or pitch != written.pitch:
                        return False
                elif owner == own.owner and start < own.end and own.start < end:
                    return False
        return True

    def is_replaced(self, slot: int, number: int) -> bool:
        """Whether a step fills a slot anew."""
        step = self.plan.steps[number]
        if isinstance(step, Launch):
            return False
        return step.out.slot == slot and all(window.slot != slot for window in step.operands)

    def is_private(self, slot: int, first: int, end: int) -> bool:
        if slot < self.plan.inputs:
            return False
        numbers = self.touching[slot]
        own, later = bisect(numbers, first - 1), bisect(numbers, end - 1)
        if own and not self.is_replaced(slot, numbers[own]):
            return False
        if later < len(numbers):
            return self.is_replaced(slot, numbers[later])
        return slot not in self.plan.results

    def starting_at(self, first: int, rows: int, threads: int) -> Pipeline | None:
        end, uses = self.longest(first, rows)
        steps = [x for x in self.steps[first:end] if isinstance(x, LoadedStep)]
        written = {use.slot: use.pitch for use in uses if use.writes}
        passed = {use.slot for use in uses if not use.writes} & written.keys()
        has_product = any(map(_rows, steps, self.plan.steps[first:end]))
        if not has_product or rows * sum(map(written.__getitem__, passed)) < FEWEST_BYTES:
            return None
        from lazyjit.backends.cpu import product  # most plans have none

        pitch = sum({use.slot: use.pitch for use in uses}.values())
        blocks = -(-max(rows * pitch // BLOCK_BYTES, FEWEST_BLOCKS) // threads) * threads
        block = max(-(-rows // (blocks * product.ROW_MULTIPLE)) * product.ROW_MULTIPLE, FEWEST_ROWS)
        if rows < block * threads * 2:
            return None
        private = {slot: written[slot] for slot in passed if self.is_private(slot, first, end)}
        return Pipeline(steps, rows, block, private)


def joined(
    steps: Sequence[LoadedStep | LibraryCall], plan: Plan, rooms: Mapping[int, Room], threads: int
) -> Iterator[LoadedStep | LibraryCall]:
    """The steps, with each pipeline as one."""
    heights = list(map(_rows, steps, plan.steps))
    joiner, number = _Joiner(steps, plan, rooms) if any(heights) else None, 0
    while number < len(steps):
        rows = next(filter(None, heights[number : number + 2]), 0)
        if joiner and rows and (found := joiner.starting_at(number, rows, threads)):
            time, kernel = (
                sum(x.nanoseconds for x in found.steps),
                loader.load_named("pipeline", _source),
            )
            yield LoadedStep(kernel, -(-rows // found.block), time, (), (), pipeline=found)
            number += len(found.steps)
        else:
            yield steps[number]
            number += 1


def arguments(pipeline: Pipeline, jobs: Sequence[Job], cells: int) -> list[int]:
    """The table of a pipeline's kernel, from its steps' own jobs, which use so many cells.

    Each private slot gets a further cell, which moves back by a block at each turn.
    """
    from lazyjit.backends.cpu import product

    _, rows, block, private = pipeline
    sources: dict[int, int] = {}  # the cell that each private slot is in
    calls: list[int] = []
    for step, job in zip(pipeline.steps, jobs, strict=True):
        if not step.units:
            continue
        words, pointers = list(job.arguments), len(step.sizes)
        for place, (slot, _) in enumerate(step.pointers):
            if slot in private:
                sources[slot] = words[pointers + 2 * place]
                words[pointers + 2 * place] = cells + list(private).index(slot)
        if step.launch is None:
            words[:pointers], stride = product.in_blocks(step.sizes, block)
            units = -(-rows // block) * stride
        else:
            first, *others = step.launch.kernel.grid
            words[-1], units = 1, step.units if others else step.sizes[first.number]
            stride = units // rows * block
        calls += job.kernel, stride, units, len(words), *words
    moves = [word for slot, pitch in private.items() for word in (sources[slot], pitch * block)]
    return [cells, len(private), sum(x.units > 0 for x in pipeline.steps), *moves, *calls]


def _source() -> str:
    """The kernel, whose units are blocks. It keeps private values in its first block's rows."""
    from lazyjit.backends.cpu.builder import Module  # a warm start never needs it

    module = Module()
    code = module.function("kernel", "void", "ptr", "ptr", WORD, WORD)
    table, given, begin, end = code.parameters
    shared, private, steps = (table.at(k).load() for k in range(3))
    cells, moves = code.stack(WORD, shared + private), table.at(3)
    with code.loop(0, shared) as k:
        cells.at(k).store(given.at(k).load())
    with code.loop(begin, end) as block:
        with code.loop(0, private) as k:
            source, length = (moves.at(k * 2 + n).load() for n in range(2))
            cells.at(shared + k).store(given.at(source).load() - (block - begin) * length)
        cursor = code.variable(moves.at(private * 2))
        with code.loop(0, steps):
            call = cursor.get()
            stride, units, words = (call.at(n).load() for n in (1, 2, 3))
            stop = code.minimum((block + 1) * stride, units)
            code.call(call.load("ptr"), "void", call.at(4), cells, block * stride, stop)
            cursor.set(call.at(words + 4))
    code.leave()
    module.define_strip(1)
    return str(module)
