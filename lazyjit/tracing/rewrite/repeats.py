"""The site of a `for` or `while` whose turns can be repeated, and the timing of its plain turns.

Repeats that start from plain Python give NumPy's very bits, so a clock may decide on them.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from functools import cached_property, partial
from itertools import chain, islice
from operator import length_hint
from time import perf_counter_ns
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from lazyjit import events
from lazyjit.loops.sites import LEDGER, Ended, LoopSite
from lazyjit.loops.source import LoopSource, Outline
from lazyjit.structs import TupleStruct

if TYPE_CHECKING:
    from lazyjit.tracing.rewrite.outlining import LoopBody

# Plain turns are worth tracing once they have taken this long, or are about to take much longer.
HOT_NS, _FORESEEN_NS = 100_000_000, 1_000_000_000
SHORTEST_TURN_NS = 3_000  # a replay takes about as long
FEWEST_TURNS = 16
_FIRST_STRETCHES, _LONGEST_STRETCH = (1, 4), 4096
_VISITS_AT_REST = 256
_NS_IN_A_STEP = 1000  # so little that only the loops which may be repeated keep a copy in use
_SIZED = frozenset({range, np.ndarray, list, tuple})
_NO_UFUNCS: frozenset[str] = frozenset()

# Gives the repeater of the traced function whose call is under way.
REPEATER: ContextVar[Callable[[], Any] | None] = ContextVar("lazyjit repeater", default=None)


class RestOfLoop(TupleStruct):
    """The turns that a loop has yet to take, on real values."""

    site: RepeatSite
    closure: Any  # a function over its variables
    items: Iterator[Any] | None = None  # None for a `while`
    indices: range | None = None  # what the items are the end of, if that is a range
    collected: list[Any] | None = None  # a traced comprehension's result so far


class Departure(TupleStruct):
    """How repeated turns have left their loop before its end."""

    has_returned: bool = False
    error: StopIteration | None = None  # the user's, which a generator cannot pass on


class RepeatSite(LoopSite):
    def __init__(
        self,
        place: events.Site,
        outline: Outline,
        source: Callable[[], LoopSource],
        body: Callable[[], LoopBody],
    ) -> None:
        super().__init__(place, outline, source)
        self._find_body, self.leaf_operations = body, outline.leaves
        self._plain_ns = self._visits_at_rest = self._last_asked = self._turns_asked = 0
        self._reluctance = 1

    @cached_property
    def body(self) -> LoopBody:
        return self._find_body()

    def start(
        self,
        ended: Ended,
        items: Iterable[Any],
        leaves: Sequence[Any],
        closure: FunctionType,
        ours: frozenset[str] = _NO_UFUNCS,
        *_: None,
    ) -> Iterable[Any]:
        rest = LoopSite.start(self, ended, items, leaves, closure, ours)
        if type(rest) is range:
            if not rest[FEWEST_TURNS:]:
                return rest
        elif type(rest) in _SIZED and length_hint(rest) < FEWEST_TURNS:
            return rest
        if self.is_counting:
            self._visits_at_rest -= 1
            is_inert = self.is_inert(leaves, closure)
            return chain.from_iterable(
                self._stretches(ended, iter(rest), items, closure, ours, is_inert=is_inert)
            )
        return self.timed(ended, rest, items, closure, ours)

    def timed(
        self, ended: Ended, rest: Iterable[Any], whole: object, closure: FunctionType, ours: Any
    ) -> Iterable[Any]:
        """The items that are left for plain Python, until the loop proves worth repeating."""
        self._visits_at_rest -= 1
        if self._visits_at_rest > 0:
            return rest
        return chain.from_iterable(self._stretches(ended, iter(rest), whole, closure, ours))

    def _stretches(
        self,
        ended: Ended,
        rest: Iterator[Any],
        whole: Any,
        closure: FunctionType,
        ours: Any,
        *,
        is_inert: bool = False,
    ) -> Iterator[Iterator[Any]]:
        is_over: list[bool] = []
        items = chain(rest, iter(partial(is_over.append, True), None))
        left = length_hint(whole) if type(whole) in _SIZED - {range} else 0
        indices = whole if type(whole) is range else None
        left = left if indices is None else len(indices[: 2**40])
        yield islice(items, _FIRST_STRETCHES[0])  # the first turn often sets things up
        turns = _FIRST_STRETCHES[1]
        # Machine code and repeats take over only here, so never both at once.
        is_counting = self.is_counting
        while not is_over and (is_counting or self._visits_at_rest <= 0):
            start = perf_counter_ns()
            yield islice(items, turns)
            spent, left = perf_counter_ns() - start, left - turns
            loop = RestOfLoop(self, closure, items, indices)
            if is_over:
                break
            if is_counting and self.takes_over(
                ended, rest, closure, ours, turns, is_inert=is_inert
            ):
                return
            if self._visits_at_rest <= 0 and self._races(ended, loop, ours, spent, turns, left):
                return
            turns = min(2 * turns, _LONGEST_STRETCH)
        if is_counting:
            self.note_end(turns)
        yield items

    def first_turns(self) -> int:
        self._last_asked = 0
        return LoopSite.first_turns(self)

    def patience(
        self, ended: Ended, closure: FunctionType, ours: frozenset[str] = _NO_UFUNCS
    ) -> int:
        self._visits_at_rest -= 1
        if self._visits_at_rest <= 0 and self._last_asked:
            spent, loop = perf_counter_ns() - self._last_asked, RestOfLoop(self, closure)
            if self._races(ended, loop, ours, spent, self._turns_asked or 1, 0):
                return 0
        self._turns_asked = turns = LoopSite.patience(self, ended, closure, ours)
        self._last_asked = 0 if self._visits_at_rest > 0 else perf_counter_ns()
        return turns

    def _races(
        self, ended: Ended, loop: RestOfLoop, ours: Any, spent: int, turns: int, left: int
    ) -> bool:
        """Count some plain turns, and repeat the rest if it is time. True if the loop is over."""
        turn_ns, repeater = spent // turns + 1, REPEATER.get()
        if turn_ns < SHORTEST_TURN_NS or repeater is None:
            self._visits_at_rest = _VISITS_AT_REST
            return False
        self.warm(spent, turns)
        self._plain_ns += spent
        LEDGER.gained += spent // _NS_IN_A_STEP
        is_hot = self._plain_ns >= HOT_NS * self._reluctance
        if not (is_hot or (self._reluctance == 1 and turn_ns * left >= _FORESEEN_NS)):
            return False
        self._plain_ns = max(self._plain_ns, HOT_NS)
        start = perf_counter_ns()
        why = repeater().race(ended, loop, ours, turn_ns)
        LEDGER.gained += (perf_counter_ns() - start) // _NS_IN_A_STEP
        if why:
            self._plain_ns, self._reluctance = 0, 16 * self._reluctance
            self._visits_at_rest = _VISITS_AT_REST
        return not why

    @staticmethod
    def has_returned(ended: Ended) -> bool:
        if type(first := ended[0]) is not Departure:
            return LoopSite.has_returned(ended)
        if first.error:
            raise first.error
        return first.has_returned
