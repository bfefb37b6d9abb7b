"""Choose which symbolic indices are compiled in, and which stay run-time values.

An index that is compiled in fuses best, so each is, at the first position that it is met with.
Every other position shares one replay. The two may add in different orders, so a rule is never
changed, and that replay refuses the first position: equal calls always run the same graphs.
"""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from typing import Any

from lazyjit.events import Site
from lazyjit.frontend import IndexChoices, Lazy, LazyScalar, Symbolic, current_value
from lazyjit.frontend.concrete import sites
from lazyjit.ir import builder
from lazyjit.ir.nodes import Node
from lazyjit.replay import ir
from lazyjit.replay.builder import ScalarInput, ScriptBuilder
from lazyjit.replay.ir import Computed, Infix, Literal, Local, Ref
from lazyjit.tracing.state.symbols import symbol_of

MOST_RULES = 4096  # of one function. Any further index is a run-time value from the start.

# A line, how many indices the call has met there before, and the lengths involved.
Use = tuple[Site, int, tuple[int, ...]]


class IndexHistory:
    """The position at which each of a function's indices is compiled in."""

    def __init__(self) -> None:
        self._first: dict[Use, int | None] = {}  # None once it has been seen to move
        self._rules: dict[tuple[tuple[Use, ...], Use], int | None] = {}

    def fixed_position(self, use: Use, position: int, departures: tuple[Use, ...]) -> int | None:
        """That position, if there is one, in calls whose earlier indices have so left theirs.

        A new rule fixes no index that is known to move, so `n` indices need about `n` replays.
        """
        if (departures, use) not in self._rules:
            if len(self._rules) >= MOST_RULES:
                return None
            is_still = self._first.setdefault(use, position) == position
            self._rules.setdefault((departures, use), position if is_still else None)
        if (fixed := self._rules[departures, use]) != position:
            self._first[use] = None
        return fixed


def operand(value: object) -> Ref:
    """How a script refers to a symbol or a constant."""
    return value.variable if isinstance(value, ScalarInput) else Literal(value)


@lru_cache(MOST_RULES)  # so that the sources of two traces compare equal
def _positions(length: int) -> Literal:
    return Literal(range(length))


class RunTimeIndices(IndexChoices):
    """The choices of one attempt, and their guards."""

    def __init__(self, history: IndexHistory) -> None:
        self._history = history
        self._chosen: dict[Hashable, Node | None] = {}
        self._met: Counter[Site] = Counter()
        self._departures: tuple[Use, ...] = ()
        self._moving: set[Local] = set()
        self._steps_read = 0

    def presume_moving(self, variable: Local) -> None:
        """Never compile in an index that is computed from this variable, such as a loop's."""
        self._moving.add(variable)

    def position(self, index: Symbolic, length: int) -> Node | None:
        assert isinstance(index, ScalarInput)
        if not -length <= index.value < length:
            return super().position(index, length)

        def define() -> Local:
            complaint = f"is out of bounds for an axis of size {length}"
            fits = Infix("<=", (Literal(-length), index.variable, Literal(length - 1)))
            index.builder.require(ir.Holds(fits, complaint, index.variable))
            source = Computed(Literal(operator.getitem), (_positions(length), index.variable))
            return index.builder.define(source, index.variable)

        position = range(length)[index.value]
        return self._choose([index], (length,), length, position, define, index.specialise)

    def moves(self, start: ScalarInput, length: int) -> bool:
        """Whether the start of a range of this length stays a run-time value."""
        chosen = self._choose(
            [start], (0, length), 2, start.value, lambda: start.variable, start.specialise
        )
        return chosen is not None

    def computed(self, scalar: Lazy) -> Symbolic | int:
        assert type(scalar) is LazyScalar
        number: Symbolic | int = symbol_of(scalar, operator.index)
        return number

    def shift(self, distance: Symbolic, length: int) -> Node | None:
        assert isinstance(distance, ScalarInput)
        script, shown = distance.builder, distance.variable

        def define() -> Local:
            exact = Computed(Literal(operator.index), (shown,))
            return script.define(Infix("%", (exact, Literal(length))), shown)

        position = operator.index(distance.value) % length

        def fix() -> None:
            script.require_value(define(), position)

        return self._choose([distance], (-length,), length, position, define, fix)

    def lowest_position(self, bounds: slice, length: int) -> Node | None:
        ends = bounds.start, bounds.stop
        symbols = [end for end in ends if isinstance(end, ScalarInput)]
        if not symbols:
            return None
        script, shown = symbols[0].builder, symbols[-1].variable
        picked = range(length)[current_value(ends[0]) : current_value(ends[1]) : bounds.step]

        def define() -> Local:
            key = Computed(Literal(slice), (*map(operand, ends), Literal(bounds.step)))
            found = script.define(
                Computed(Literal(operator.getitem), (_positions(length), key)), shown
            )
            is_as_long = Infix("==", (Computed(Literal(len), (found,)), Literal(len(picked))))
            script.require(ir.Holds(is_as_long, "gives a slice of another length", shown))
            if not picked:
                return found
            end = Literal(0 if picked.step > 0 else -1)
            return script.define(Computed(Literal(operator.getitem), (found, end)), shown)

        position = min(picked[0], picked[-1]) if picked else 0

        def fix() -> None:
            if all(-length <= symbol.value <= length for symbol in symbols):
                IndexChoices.lowest_position(self, bounds, length)
                return
            variable = define()  # it is clipped, so other bounds give the same slice
            if picked:
                script.require_value(variable, position)

        # With one end fixed, or every element taken, only a change of shape could move it.
        is_free = picked and len(symbols) == 2
        places = length - abs(picked[-1] - picked[0]) if is_free else 1
        lengths = length, len(picked), picked.step
        return self._choose(ends, lengths, places, position, define, fix)

    def is_within(self, terms: Sequence[tuple[Symbolic | int, int]], bounds: range) -> bool:
        outcome = sum(current_value(position) * factor for position, factor in terms) in bounds
        if symbols := [x for x, _ in terms if isinstance(x, ScalarInput)]:
            products = (Infix("*", (operand(x), Literal(factor))) for x, factor in terms)
            total = Infix("+", (Literal(0), *products))
            test = Infix("<=", (Literal(bounds.start), total, Literal(bounds.stop - 1)))
            complaint = "is at another distance from a place that is written"
            condition = test if outcome else Infix("not", (test,))
            symbols[0].builder.require(ir.Holds(condition, complaint, symbols[0].variable))
        return outcome

    def _choose(
        self,
        given: Sequence[Any],
        lengths: tuple[int, ...],
        places: int,
        position: int,
        define: Callable[[], Local],
        fix: Callable[[], object],
    ) -> Node | None:
        """The parameter of a position among so many places, which `define` adds to the script.

        Otherwise `fix` guards that it stays.
        """
        symbols = [value for value in given if isinstance(value, ScalarInput)]
        script = symbols[0].builder
        if not script.replayable:
            return None
        key = (*(x.variable if isinstance(x, ScalarInput) else x for x in given), lengths)
        if key in self._chosen:
            return self._chosen[key]
        fixed: int | None = position
        if places > 1 and self._is_presumed_moving(script, symbols):
            fixed = None
        elif places > 1:
            site = sites.site_of("index")
            self._met[site] += 1
            use = site, self._met[site], lengths
            fixed = self._history.fixed_position(use, position, self._departures)
            if fixed not in (None, position):
                self._departures += (use,)
        node = None
        if fixed == position:
            fix()
        else:
            variable, node = define(), builder.param(position, builder.INDEX)
            script.symbols[node] = ScalarInput(script, variable, position)
            if fixed is not None:
                has_left = Infix("!=", (variable, Literal(fixed)))
                script.require(ir.Holds(has_left, "is back where it first was", variable))
        self._chosen[key] = node
        return node

    def _is_presumed_moving(self, script: ScriptBuilder, symbols: Sequence[ScalarInput]) -> bool:
        moving = self._moving
        if moving:
            for step in script.prologue[self._steps_read :]:
                if type(step) is ir.Let and not moving.isdisjoint(ir.variables_in(step.source)):
                    moving.add(step.target)
            self._steps_read = len(script.prologue)
        # What a call draws or computes is seldom the same twice.
        return any(x.variable in moving or x.variable in script.body.late for x in symbols)
