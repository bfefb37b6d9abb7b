"""Render a kernel as an LLVM function: `kernel(arguments, cells, begin, end)`.

The grid is flattened into *units*, which are points, or strips of `@strip` points along a vector
axis. A call runs the units from `begin` to `end`. `arguments` holds the launch's sizes, then a cell
number and a byte offset for each pointer, then a cell number for each scalar. A cell is an address,
a double or an integer.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from itertools import takewhile

import numpy as np

from lazyjit.backends.cpu import width
from lazyjit.backends.cpu.access import Lanes, Rows
from lazyjit.backends.cpu.builder import BYTES, WORD, Module, Value, Variable
from lazyjit.backends.cpu.folds import STEPS_BETWEEN_FLUSHES, Accumulator, CompensatedSum
from lazyjit.backends.cpu.primitives import Arithmetic, each_lane, element_of, gather
from lazyjit.backends.cpu.target import Target
from lazyjit.ir import loops
from lazyjit.ir.loops import Address, Amount, Kernel, Loop, Size, Statement, Store
from lazyjit.ir.scalar import DType

LONGEST_KEPT_ROW = 4096  # a few such rows stay in the first-level cache
# A loop down the rows of a table defeats the hardware's prefetcher, so it asks this far ahead.
_PREFETCHED_ROWS = 8
_CACHE_LINE = 64


def render(kernel: Kernel, target: Target) -> str:
    module = Module()
    _Renderer(kernel, target, module).grid()
    return str(module)


class _Renderer:
    def __init__(self, kernel: Kernel, target: Target, module: Module) -> None:
        self.kernel = kernel
        self.target = target
        self.code = module.function("kernel", "void", "ptr", "ptr", WORD, WORD)
        self.width = width.choose(kernel.levels[-1], len(kernel.grid) - 1, target)
        self.arithmetic = Arithmetic(self.code, target, self.width.element_bytes)
        self.is_vector = kernel.vector and bool(kernel.grid)
        strip = self.width.main if self.is_vector else 1
        # Writable, so that the loader reserves a page where it can also list libm's addresses.
        module.definitions["@strip"] = f"@strip = global i64 {strip}"

        arguments, cells, _, _ = self.code.parameters
        count = kernel.sizes + 2 * len(kernel.pointers) + len(kernel.scalars)
        words = iter([arguments.at(k).load() for k in range(count)])
        self.sizes = [next(words) for _ in range(kernel.sizes)]
        self.pointers = [
            cells.at(next(words)).load("ptr").at(next(words), "i8") for _ in kernel.pointers
        ]
        self.scalars = [self._scalar(cells.at(next(words)), dtype) for dtype in kernel.scalars]

        self.values: dict[int, Value] = {}
        self.dtypes: dict[int, DType] = {}
        self.positions: dict[int, Value] = {}  # of lane 0, by axis
        self.lanes = Lanes()
        self.inner: tuple[Loop, Value] | None = None  # the innermost loop and its first position
        self.rows: dict[tuple[int, int], Value] = {}
        self.carried: dict[tuple[int, int], list[Variable]] = {}

    def _scalar(self, cell: Value, dtype: DType) -> Value:
        wide = np.dtype(np.float64 if dtype.kind == "f" else np.int64)
        return self.arithmetic.cast(cell.load(element_of(wide)), wide, dtype)

    def _amount(self, amount: Amount) -> Value | int:
        return self.sizes[amount.number] if isinstance(amount, Size) else amount

    # Loops

    def grid(self) -> None:
        _, _, begin, end = self.code.parameters
        self._level(0, begin, end)
        self.code.leave()

    def _level(self, axis: int, begin: Value, end: Value) -> None:
        """Run units `begin` to `end`, counted from the current positions of the outer axes."""
        code, kernel = self.code, self.kernel
        self._block(kernel.levels[axis])
        extents = [self.sizes[size.number] for size in kernel.grid[axis:]]
        if not extents:
            return
        strip = self.width.main if self.is_vector else 1
        if len(extents) == 1 and self.is_vector:
            stop = code.minimum(end * strip, extents[0])
            self._vector_loop(axis, begin * strip, stop, self.width, kernel.levels[-1], ())
        elif len(extents) == 1:
            with code.loop(begin, end) as self.positions[axis]:
                self._block(kernel.levels[-1])
        else:
            span = (extents[-1] + (strip - 1)) // strip
            for extent in extents[1:-1]:
                span *= extent
            with code.loop(begin // span, (end - 1) // span + 1) as position:
                self.positions[axis] = position
                done = position * span
                first, last = code.maximum(begin - done, 0), code.minimum(end - done, span)
                self._level(axis + 1, first, last)

    def _loop(self, loop: Loop) -> None:
        code = self.code
        start, stop = code.constant(0), self.sizes[loop.extent.number]
        if loop.block:
            length = self.sizes[loop.block[1].number]
            start = self.positions[loop.block[0]] * length
            stop = code.minimum(start + length, stop)
        outer, self.inner = self.inner, (loop, start)
        if loop.vector:
            chosen = width.choose([loop], loop.axis, self.target)
            totals = self._vector_loop(loop.axis, start, stop, chosen, loop.body, loop.folds)
        else:
            totals = self._totals(loop.folds, self.lanes.width)

            def step(position: Value) -> None:
                self.positions[loop.axis] = position
                self._block(loop.body)

            self._fold(totals, start, stop, 1, self.lanes.width, step)
        self.inner = outer
        for total in totals:
            fold = total.fold
            self._define(fold.outs, total.narrowed(self.lanes.width), fold.combine.outputs)

    def _totals(self, folds: Sequence[loops.Fold], lanes: int) -> list[Accumulator]:
        kinds = [CompensatedSum if fold.is_float_sum else Accumulator for fold in folds]
        return [kind(fold, lanes, self.arithmetic) for kind, fold in zip(kinds, folds, strict=True)]

    def _fold(
        self,
        totals: Sequence[Accumulator],
        start: Value,
        stop: Value,
        stride: int,
        lanes: int,
        step: Callable[[Value], None],
    ) -> None:
        """Run `step` at each position, and combine what it computes into the totals."""
        code = self.code

        def run(first: Value, last: Value, accumulators: Sequence[Accumulator]) -> None:
            with code.loop(first, last, stride) as position:
                step(position)
                exist = None
                if stride > 1 and self.lanes.count and accumulators:
                    exist = self.lanes.exist(f"i{8 * self.width.element_bytes}")
                for accumulator in accumulators:
                    accumulator.add([self.values[k] for k in accumulator.fold.operands], exist)

        def partial(total: Accumulator) -> Accumulator:
            is_direct = total.lanes == lanes and not total.fold.is_float_sum
            return total if is_direct else Accumulator(total.fold, lanes, self.arithmetic)

        def flush(partials: Sequence[Accumulator], *, sums: bool) -> None:
            for total, part in zip(totals, partials, strict=True):
                if part is not total and total.fold.is_float_sum == sums:
                    total.add(part.narrowed(total.lanes))

        partials = [total if total.fold.is_float_sum else partial(total) for total in totals]
        if any(total.fold.is_float_sum for total in totals):
            run_length = STEPS_BETWEEN_FLUSHES * stride
            with code.loop(start, stop, run_length) as first:
                fresh = [partial(part) if part.fold.is_float_sum else part for part in partials]
                run(first, code.minimum(first + run_length, stop), fresh)
                flush(fresh, sums=True)
        else:
            run(start, stop, partials)
        flush(partials, sums=False)

    def _vector_loop(
        self,
        axis: int,
        start: Value,
        stop: Value,
        chosen: width.Width,
        body: Sequence[Statement],
        folds: Sequence[loops.Fold],
    ) -> list[Accumulator]:
        code = self.code
        totals = self._totals(folds, chosen.tail)

        def step(position: Value, lanes: int, count: Value | None) -> None:
            self.positions[axis], self.lanes = position, Lanes(axis, lanes, count)
            self._block(body)

        def whole(position: Value) -> None:
            step(position, chosen.main, None)

        def partial(position: Value) -> None:
            step(position, chosen.tail, code.minimum(stop - position, chosen.tail))

        middle = start + (code.maximum(stop - start, 0) & -chosen.main)
        self._fold(totals, start, middle, chosen.main, chosen.main, whole)
        self._fold(totals, middle, stop, chosen.tail, chosen.tail, partial)
        self.lanes = Lanes()
        return totals

    # Statements

    def _define(self, outs: Sequence[int], values: Sequence[Value], types: Sequence[DType]) -> None:
        self.values.update(zip(outs, values, strict=True))
        self.dtypes.update(zip(outs, types, strict=True))

    def _stored(self, number: int) -> Value:
        """A value as it is in memory, in every lane."""
        value = self.arithmetic.to_memory(self.values[number], self.dtypes[number])
        return self.arithmetic.widen(value, self.lanes.width)

    def _block(self, statements: Sequence[Statement]) -> None:
        arithmetic = self.arithmetic
        loaded: dict[Address, Value] = {}  # columns that came with another
        waiting: list[Store] = []  # stores that later ones may join
        for index, statement in enumerate(statements):
            if waiting and _must_follow(statement, waiting):
                self._store_all(waiting)
                loaded.clear()
            match statement:
                case loops.Constant(out, dtype, bits):
                    self._define([out], [arithmetic.constant(dtype, bits)], [dtype])
                case loops.Argument(out, dtype, number):
                    self._define([out], [self.scalars[number]], [dtype])
                case loops.Position(out, terms, offset):
                    self._define([out], [self._position(terms, offset)], [np.dtype(np.int64)])
                case loops.Load(out, dtype, address):
                    if address not in loaded:
                        loaded |= self._load(address, element_of(dtype), statements[index:])
                    self._define([out], [arithmetic.from_memory(loaded[address], dtype)], [dtype])
                case loops.Apply(outs, routine, operands):
                    results = arithmetic.apply(routine, [self.values[k] for k in operands])
                    self._define(outs, results, routine.outputs)
                case loops.Store(address):
                    waiting.append(statement)
                    if not address.lookups and self._stride(address.terms) in (0, 1):
                        self._store_all([waiting.pop()])
                        loaded.clear()
                case loops.Keep(row, number):
                    value = self._stored(number)
                    self._kept(row, value.element).store(value)
                case loops.Recall(out, dtype, row):
                    element = element_of(dtype)
                    value = self._kept(row, element).load(element, self.lanes.width)
                    self._define([out], [arithmetic.from_memory(value, dtype)], [dtype])
                case loops.Carry():
                    self._define(statement.outs, self._carry(statement), statement.combine.outputs)
                case Loop():
                    self._loop(statement)
                    loaded.clear()
        self._store_all(waiting)

    def _kept(self, row: int, element: str) -> Value:
        """The current place in a row on the stack. A tail may run past the row's end."""
        assert self.inner is not None
        loop, start = self.inner
        per_position = self.lanes.width if self.is_vector else 1
        if (row, per_position) not in self.rows:
            length = LONGEST_KEPT_ROW * per_position + self.target.register_bytes
            self.rows[row, per_position] = self.code.stack(element, length)
        position = (self.positions[loop.axis] - start) * per_position
        return self.rows[row, per_position].at(position, element)

    def _carry(self, carry: loops.Carry) -> list[Value]:
        assert self.inner is not None
        code, arithmetic, dtypes = self.code, self.arithmetic, carry.combine.outputs
        loop, start = self.inner
        lanes = 1 if loop.vector else self.lanes.width
        key = carry.outs[0], lanes
        if key not in self.carried:
            zeros = [arithmetic.constant(dtype, bytes(dtype.itemsize)) for dtype in dtypes]
            settled = map(arithmetic.settled, zeros, dtypes, [lanes] * len(dtypes))
            self.carried[key] = [
                code.variable(code.constant(0, x.element, lanes), at_entry=True) for x in settled
            ]
        state = self.carried[key]

        def advance(position: Value, operands: list[Value]) -> list[Value]:
            combined = arithmetic.apply(carry.combine, [x.get() for x in state] + operands)
            for variable, dtype, *choices in zip(state, dtypes, operands, combined, strict=True):
                first, later = (arithmetic.settled(x, dtype, lanes) for x in choices)
                variable.set(code.select(position.equals(start), first, later))
            return [variable.get() for variable in state]

        position = self.positions[loop.axis]
        if not loop.vector:
            return advance(position, [self.values[k] for k in carry.operands])
        vectors = [self._stored(k) for k in carry.operands]
        places = [code.stack(vector.element, vector.lanes) for vector in vectors]
        with each_lane(vectors, self.lanes.valid) as (lane, elements):
            results = advance(position + lane, list(map(arithmetic.from_memory, elements, dtypes)))
            for place, result in zip(
                places, map(arithmetic.to_memory, results, dtypes), strict=True
            ):
                place.at(lane, result.element).store(result)
        scanned = [place.load(x.element, x.lanes) for place, x in zip(places, vectors, strict=True)]
        return list(map(arithmetic.from_memory, scanned, dtypes))

    # Addresses

    def _stride(self, terms: loops.Terms) -> Value | int:
        """The step from one lane to the next."""
        amounts = [self._amount(amount) for axis, amount in terms if axis == self.lanes.axis]
        return sum(amounts[1:], amounts[0]) if amounts else 0

    def _products(self, terms: loops.Terms) -> list[Value]:
        """Outermost first, so that their partial sums move out of the inner loops."""
        products = [self.positions[axis] * self._amount(amount) for axis, amount in terms]
        return sorted(products, key=lambda product: product.scope.depth)

    def _across_lanes(self, stride: Value | int) -> Value:
        numbers = self.code.sequence(range(self.lanes.width))
        if isinstance(stride, int):
            return self.code.sequence(lane * stride for lane in range(self.lanes.width))
        return numbers * self.code.splat(stride, numbers.lanes)

    def _position(self, terms: loops.Terms, offset: Amount) -> Value:
        first = sum(self._products(terms), self.code.value(self._amount(offset)))
        if (stride := self._stride(terms)) == 0:
            return first
        return self.arithmetic.widen(first, self.lanes.width) + self._across_lanes(stride)

    def _locate(self, address: Address, element: str) -> tuple[Value, Value | None]:
        """Lane 0's row, and if the lanes look up different places, the distance of each."""
        code, arithmetic, lanes = self.code, self.arithmetic, self.lanes
        first = self.pointers[address.pointer]
        for product in self._products(address.terms):
            first = first.at(product, element)
        distances = []
        for number, amount in address.lookups:
            index, step = self.values[number], code.value(self._amount(amount))
            if index.lanes == 1:
                first = first.at(index * step, element)
            else:
                distances.append(index * arithmetic.widen(step, lanes.width))
        if not distances:
            return first, None
        if (stride := self._stride(address.terms)) != 0:
            distances.append(self._across_lanes(stride))
        total = sum(distances[1:], distances[0])
        if lanes.count:
            safe = code.splat(code.shuffle([0], total), lanes.width)
            total = code.select(lanes.exist(WORD), total, safe)
        return first, total

    def _load(
        self, address: Address, element: str, ahead: Sequence[Statement]
    ) -> dict[Address, Value]:
        first, distances = self._locate(address, element)
        stride = self._stride(address.terms)
        if distances is not None:
            return {address: gather(first.at(address.offset, element), distances, element)}
        if stride == 0:
            return {address: first.at(address.offset, element).load(element)}
        if stride == 1:
            self._prefetch(first.at(address.offset, element), address, element)
        siblings = {
            other.address.offset: other.address
            for other in takewhile(lambda statement: not isinstance(statement, Loop), ahead)
            if isinstance(other, loops.Load) and _row_of(other.address) == _row_of(address)
        }
        rows = Rows(first, stride, element, self.lanes, self.target)
        return {siblings[k]: column for k, column in rows.load(address.offset, siblings).items()}

    def _prefetch(self, place: Value, address: Address, element: str) -> None:
        if self.inner is None or self.inner[0].vector or self.lanes.count:
            return
        step = dict(address.terms).get(self.inner[0].axis)
        if isinstance(step, Size):
            ahead = place.at(self.sizes[step.number] * _PREFETCHED_ROWS, element)
            read, keep, data = (self.code.constant(k, "i32") for k in (0, 3, 1))
            for byte in range(0, self.lanes.width * BYTES[element] + 1, _CACHE_LINE):
                self.code.call("llvm.prefetch.p0", "void", ahead.at(byte, "i8"), read, keep, data)

    def _store_all(self, stores: list[Store]) -> None:
        """Write the stores and empty the list."""
        columns: dict[tuple[object, ...], tuple[Value, Value | int, dict[int, Value]]] = {}
        scattered: list[tuple[Store, Value, Value]] = []
        for store in stores:
            address = store.address
            element = element_of(self.dtypes[store.values[0]])
            first, distances = self._locate(address, element)
            stride = self._stride(address.terms)
            parts = [self._stored(k) for k in store.values]
            if self.lanes.width == 1:
                self._store_element(store, first, parts)
            elif distances or (address.lookups and stride == 0):
                scattered.append((store, first, distances or self._across_lanes(0)))
            else:
                offsets = range(address.offset, address.offset + len(parts))
                if store.combine:
                    rows = Rows(first, stride, element, self.lanes, self.target)
                    parts = self._combined(
                        store, [rows.load(k, offsets)[k] for k in offsets], parts
                    )
                    rows.store(dict(zip(offsets, parts, strict=True)))
                else:
                    row = columns.setdefault(_row_of(address), (first, stride, {}))
                    row[2].update(zip(offsets, parts, strict=True))
        for first, stride, group in columns.values():
            element = next(iter(group.values())).element
            Rows(first, stride, element, self.lanes, self.target).store(group)
        if scattered:
            vectors = [x for s, _, far in scattered for x in (far, *map(self._stored, s.values))]
            with each_lane(vectors, self.lanes.valid) as (_, elements):
                remaining = iter(elements)
                for store, first, _ in scattered:
                    distance, parts = next(remaining), [next(remaining) for _ in store.values]
                    self._store_element(store, first.at(distance, parts[0].element), parts)
        stores.clear()

    def _combined(self, store: Store, earlier: list[Value], later: list[Value]) -> list[Value]:
        assert store.combine is not None
        arithmetic, routine = self.arithmetic, store.combine
        operands = list(map(arithmetic.from_memory, earlier + later, routine.inputs))
        return list(map(arithmetic.to_memory, arithmetic.apply(routine, operands), routine.outputs))

    def _store_element(self, store: Store, row: Value, parts: list[Value]) -> None:
        element = parts[0].element
        places = [row.at(store.address.offset + k, element) for k in range(len(parts))]
        if store.combine:
            parts = self._combined(store, [place.load(element) for place in places], parts)
        for place, part in zip(places, parts, strict=True):
            place.store(part)


def _row_of(address: Address) -> tuple[object, ...]:
    return address.pointer, address.terms, address.lookups


def _must_follow(statement: Statement, stores: Sequence[Store]) -> bool:
    if isinstance(statement, loops.Load):
        return any(store.address.pointer == statement.address.pointer for store in stores)
    return isinstance(statement, Loop)
