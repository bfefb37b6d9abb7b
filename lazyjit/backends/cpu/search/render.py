"""Render the kernel that searches a sorted table."""

from __future__ import annotations

from functools import partial
from itertools import count

from lazyjit.backends.cpu.builder import WORD, Module, Value
from lazyjit.backends.cpu.primitives import Arithmetic, element_of
from lazyjit.backends.cpu.search import KEYS_PER_UNIT, LANES, SearchLoop
from lazyjit.backends.cpu.target import Target
from lazyjit.ir.formula import routine_of
from lazyjit.ir.scalar import BOOL
from lazyjit.ir.table_search import precedes

_WIDEST_COUNTED = 40  # entries of a window that keys meet one by one, and not by halving
_SLACK = 4  # entries of a window, beyond twice those that the last keys covered


def render(loop: SearchLoop, target: Target) -> str:
    module = Module()
    _SearchRenderer(loop, target, module).render()
    module.define_strip(1)
    return str(module)


class _SearchRenderer:
    def __init__(self, loop: SearchLoop, target: Target, module: Module) -> None:
        code = self.code = module.function("kernel", "void", "ptr", "ptr", WORD, WORD)
        self.arithmetic = Arithmetic(code, target, loop.dtype.itemsize)
        self.element, self.place = element_of(loop.dtype), element_of(loop.place_dtype)
        test = partial(precedes, side=loop.side, is_float=loop.dtype.kind == "f")
        self.routine = routine_of(f"precedes({loop.side})", (loop.dtype,) * 2, (BOOL,), test)
        arguments, cells, *_ = code.parameters
        words = (arguments.at(k).load() for k in count())
        self.count, self.length = next(words), next(words)
        self.out, self.table, self.keys = (
            cells.at(next(words)).load("ptr").at(next(words), "i8") for _ in range(3)
        )

    def render(self) -> None:
        code = self.code
        with code.loop(code.parameters[2], code.parameters[3]) as unit:
            first = unit * KEYS_PER_UNIT
            low, high = code.variable(0), code.variable(self.length)
            with code.loop(first, code.minimum(first + KEYS_PER_UNIT, self.count), LANES) as turn:
                start = code.minimum(turn, self.count - LANES)  # the last takes some keys again
                keys = self.keys.at(start, self.element).load(self.element, LANES)
                places = self.search(keys, *self.window(keys, low.get(), high.get()))
                self.out.at(start, self.place).store(self.arithmetic.resized(places, self.place))
                earlier, last = code.shuffle([0], places), code.shuffle([LANES - 1], places)
                ahead = last + (last - earlier) * 2
                low.set(code.maximum(code.select(last < earlier, ahead - _SLACK, last - 1), 0))
                high.set(code.minimum(code.maximum(ahead, last) + _SLACK, self.length))
        code.leave()

    def after(self, place: Value, keys: Value) -> Value:
        """Whether each key belongs after the entry at a place."""
        entries = self.arithmetic.gather(self.table, place, self.element)
        return self.arithmetic.apply(self.routine, [entries, keys])[0]

    def window(self, keys: Value, low: Value, high: Value) -> tuple[Value, Value]:
        """These ends, if all the keys belong between them, and otherwise the table's."""
        code, arithmetic = self.code, self.arithmetic
        below = arithmetic.any(arithmetic.negated(self.after(code.maximum(low - 1, 0), keys)))
        above = arithmetic.any(self.after(code.minimum(high, self.length - 1), keys))
        misses = (below & (low > 0)) | (above & (high < self.length))
        ends = code.variable(low), code.variable(high)
        # With a branch, the search of keys in no order need not wait for the one before.
        with code.when(misses):
            ends[0].set(0)
            ends[1].set(self.length)
        return ends[0].get(), ends[1].get()

    def search(self, keys: Value, low: Value, high: Value) -> Value:
        code, arithmetic = self.code, self.arithmetic
        places = code.variable(code.splat(low, LANES))

        def advance(is_after: Value, step: Value) -> None:
            old = places.get()
            places.set(old + (arithmetic.resized(is_after, WORD) & code.splat(step, LANES)))

        with code.when(high - low <= _WIDEST_COUNTED), code.loop(low, high) as place:
            places.set(places.get() - arithmetic.resized(self.after(place, keys), WORD))
        with code.when(high - low > _WIDEST_COUNTED):
            remaining = code.variable(high - low + 1)  # of the places where a key may belong
            with code.forever() as leave_if:
                half = remaining.get() // 2
                leave_if(half.equals(0))
                advance(self.after(places.get() + code.splat(half - 1, LANES), keys), half)
                remaining.set(remaining.get() - half)
        return places.get()
