"""Render the loads and stores of a block, moving those that are neighbours together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from lazyjit.backends.cpu.access import Rows
from lazyjit.backends.cpu.builder import WORD, Value
from lazyjit.backends.cpu.flags import FlagRenderer
from lazyjit.backends.cpu.frame import Frame
from lazyjit.backends.cpu.primitives import each_lane, element_of, lane_of
from lazyjit.ir.loops import Address, Load, Statement, Store

# A load may have to wait for the addresses of earlier stores, so some lanes' are read first.
_SCATTERED_TOGETHER = 4


def _row(address: Address) -> Address:
    return replace(address, offset=0)


class AccessRenderer:
    """Renders a block's accesses. Stores are batched, so `flush` before a loop and at the end."""

    def __init__(self, frame: Frame, block: Sequence[Statement], flags: FlagRenderer) -> None:
        self._frame, self._flags = frame, flags
        self._wanted: dict[Address, set[int]] = defaultdict(set)  # offsets, by row
        for statement in block:
            if isinstance(statement, Load):
                self._wanted[_row(statement.address)].add(statement.address.offset)
        self._loaded: dict[Address, dict[int, Value]] = defaultdict(dict)
        self._waiting: list[Store] = []

    def load(self, load: Load) -> Value:
        address, row = load.address, _row(load.address)
        if any(store.address.pointer == address.pointer for store in self._waiting):
            self.flush()
        if address.offset not in self._loaded[row]:
            self._loaded[row] |= self._columns(address, element_of(load.dtype))
        return self._frame.arithmetic.from_memory(self._loaded[row][address.offset], load.dtype)

    def store(self, store: Store) -> None:
        if store.address.lookups or self._frame.stride(store.address.terms) not in (0, 1):
            self._waiting.append(store)
        else:
            self._write([store])

    def flush(self) -> None:
        self._write(self._waiting)
        self._waiting = []

    def _locate(self, address: Address, element: str) -> Rows:
        frame = self._frame
        code, lanes = frame.code, frame.lanes
        first = frame.place(address, element)
        distances = []
        for number, amount in address.lookups:
            index, step = frame.values[number], frame.amount(amount)
            if index.lanes == 1:
                first = first.at(index * step, element)
            elif isinstance(step, int):
                distances.append(index * step)
            else:
                distances.append(index * frame.arithmetic.widen(step, lanes.width))
        rows = Rows(first, frame.stride(address.terms), element, lanes, frame.arithmetic.target)
        rows = replace(rows, has_one_tail=len(frame.positions) == 1)
        if not distances and not (lanes.offsets and rows.stride != 0):
            return rows
        if rows.stride != 0:
            distances.append(frame.across_lanes(rows.stride))
        total = sum(distances[1:], distances[0])
        if lanes.count:
            safe = code.splat(code.shuffle([0], total), lanes.width)
            total = code.select(lanes.exist(WORD), total, safe)
        return replace(rows, distances=total)

    def _columns(self, address: Address, element: str) -> dict[int, Value]:
        rows, wanted = self._locate(address, element), self._wanted[_row(address)]
        place = rows.first.at(address.offset, element)
        if rows.distances and len(wanted) == 1:
            return {address.offset: self._frame.arithmetic.gather(place, rows.distances, element)}
        if not rows.distances and rows.stride == 0:
            return {address.offset: place.load(element)}
        return rows.load(address.offset, wanted)

    def _write(self, stores: Sequence[Store]) -> None:
        frame = self._frame
        self._loaded.clear()
        groups: dict[Address, tuple[Rows, dict[int, Value]]] = {}
        masked: dict[tuple[Address, int], tuple[Rows, dict[int, Value]]] = {}
        scattered: list[tuple[Store, Value, list[Value]]] = []
        for store in stores:
            address, parts = store.address, [frame.stored(k) for k in store.values]
            rows = self._locate(address, parts[0].element)
            first, distances = rows.first, rows.distances
            offsets = range(address.offset, address.offset + len(parts))
            mask = [] if store.mask is None else [frame.stored(store.mask)]
            if frame.lanes.width == 1:
                self._write_element(store, first, parts + mask)
            elif store.mask is not None and rows.can_store_some():
                _, columns = masked.setdefault((_row(address), store.mask), (rows, {}))
                columns.update(zip(offsets, parts, strict=True))
            elif mask:
                places = distances or frame.across_lanes(rows.stride)
                scattered.append((store, first, [places, *parts, *mask]))
            elif distances or (address.lookups and rows.stride == 0):
                scattered.append((store, first, [distances or frame.across_lanes(0), *parts]))
            elif store.combine:
                earlier = [rows.load(offset, offsets)[offset] for offset in offsets]
                rows.store(dict(zip(offsets, self._combined(store, earlier, parts), strict=True)))
            else:
                _, columns = groups.setdefault(_row(address), (rows, {}))
                columns.update(zip(offsets, parts, strict=True))
        for rows, columns in groups.values():
            rows.store(columns)
        for (_, number), (rows, columns) in masked.items():
            truth = frame.arithmetic.widen(frame.values[number], frame.lanes.width)
            rows.store_some(columns, frame.arithmetic.condition(truth))
        if scattered:
            self._scatter(scattered)

    def _scatter(self, scattered: Sequence[tuple[Store, Value, list[Value]]]) -> None:
        """Lane by lane, since lanes may meet at one place and must do so in order."""
        vectors = [vector for _, _, operands in scattered for vector in operands]
        lanes = self._frame.lanes
        together = 1 if lanes.count or len(vectors) > _SCATTERED_TOGETHER else _SCATTERED_TOGETHER
        together = min(together, lanes.width)
        with each_lane(vectors, lanes.valid, step=together) as (lane, elements):
            elements += [lane_of(x, lane + k) for k in range(1, together) for x in vectors]
            remaining = iter(elements)
            for store, first, operands in [*scattered] * together:
                distance, *parts = (next(remaining) for _ in operands)
                self._write_element(store, first.at(distance, parts[0].element), parts)

    def _write_element(self, store: Store, row: Value, parts: list[Value]) -> None:
        element, code = parts[0].element, self._frame.code
        first = row.at(store.address.offset, element)
        if store.mask is not None:  # what is not chosen goes to the stack, which needs no branch
            *parts, chosen = parts
            first = code.select(chosen.differs(0), first, code.stack(element, len(parts)))
        places = [first.at(k, element) for k in range(len(parts))]
        if store.combine:
            parts = self._combined(store, [place.load(element) for place in places], parts)
        for place, part in zip(places, parts, strict=True):
            place.store(part)

    def _combined(self, store: Store, earlier: list[Value], later: list[Value]) -> list[Value]:
        assert store.combine is not None
        arithmetic, routine = self._frame.arithmetic, store.combine
        operands = list(map(arithmetic.from_memory, earlier + later, routine.inputs))
        results = arithmetic.apply(routine, operands)
        if store.flag:
            self._flags.flag_combined(store.flag, operands + results)
        return list(map(arithmetic.to_memory, results, routine.outputs))
