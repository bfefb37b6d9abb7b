"""Choose how a traced loop goes on, from the counts of its turns so far."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from enum import Enum, auto

from lazyjit.structs import TupleStruct
from lazyjit.tracing.state import budget, costs
from lazyjit.tracing.state.costs import Work

# Unrolling so many operations delays the first call by a few tenths of a second.
MOST_UNROLLED = 1000
_MOST_UNEVEN = 2500  # turns that differ cannot be repeated, so they get longer
FEW_TURNS = 16  # as do fewer, for each call of a repeated loop traces one or two
# Plain Python repeats no loop of so few turns, nor turns of more operations than this.
MOST_RACED = 300
# Tracing a library's checks and wrappers takes so long that a replay of it all is worth more.
_MOST_AMONG_LIBRARIES = 6000
MOST_TRIED = 100  # if each call may have to trace them, and the arrays are large
# Kernels get through this many elements in about 0.1 s.
MOST_OUT_OF_TOUCH = 200_000_000
# Array code of this many elements pays for tracing each call around a loop that Python runs.
HEAVY_ELEMENTS = 4_000_000
_UNFORESEEN = 4  # times fewer, if a loop is only seen to be long once it has been unrolled so far
SURELY_LONG = 200  # turns
_MOST_LENGTHS = 1024
_MOST_GRAPHS = 50  # of a loop that is unrolled to learn its length
_GUESSED_OPERATIONS = 20 * MOST_UNROLLED  # of a loop that is only known to be long
_MOST_SAMPLED = 4  # turns that all differ
_LONG_TURN = 200  # operations; one such turn is sample enough
_LEAST_ROW = 32  # times fewer elements than take NumPy as long as starting an operation does
_LEAST_SPEED_UP = 3
_LEAST_GAIN = 8  # a loop's cost in NumPy, against that of tracing the call around it
# A trace is as nothing beside operations of this many times the size that pays for one. Exact turns
# of any smaller ones are better repeated from plain Python, with no trace around them.
_VAST = 8
_CALL_OPERATIONS, _ENTRY_OPERATIONS = 24, 6  # the cost of any trace, and of a start of repeats

_VECTORISE = "write the loop as operations on whole arrays"


class Way(Enum):
    UNROLLED = auto()
    IN_STRETCHES = auto()  # unrolled, with a graph for every so many turns
    REPEATED = auto()
    PYTHON = auto()  # where it may be compiled, or repeated with NumPy's bits


class Choice(TupleStruct):
    way: Way
    reason: str = ""
    remedy: str = ""


class Situation(TupleStruct):
    left: int | None  # the turns to come, if that is certain
    is_watched: bool  # whether its turns test or set anything that other code can see
    obstacle: str  # to a replay of the call
    operations: int  # of the whole call
    entries: int  # how often the loops around it will run it, at least
    may_bail_out: bool
    is_exact: Callable[[], bool]  # whether all the work so far has NumPy's bits
    library_calls: Callable[[], int]  # in a turn
    has_shown: bool  # whether the call has had an effect, and so cannot start again
    is_known_long: bool = False
    has_library: bool = False  # whether a replay would skip a library's Python too


def suits_kernels(turn: Work, library_calls: Callable[[], int] = int) -> bool:
    """Whether such turns are better off repeated than in a compiled loop, which may refuse them."""
    if turn.density >= costs.OPERATION or turn.density * _LEAST_ROW < costs.OPERATION:
        return turn.density >= costs.OPERATION
    return costs.in_numpy(turn) >= _LEAST_SPEED_UP * costs.repeating(turn, library_calls())


def is_promising(turn: Work, library_calls: int, turns: int) -> bool:
    """Whether a loop of so many turns like this one will be repeated."""
    operations = _CALL_OPERATIONS + _ENTRY_OPERATIONS + 3 * turn.operations
    is_long = turns * costs.in_numpy(turn) >= 2 * _LEAST_GAIN * costs.tracing(operations)
    return (
        is_long
        and 2 * turn.scalars < turn.operations
        and suits_kernels(turn, lambda: library_calls)
    )


class Lengths(dict[Hashable, bool]):
    """Which loops of unknown length are taken to be long. No answer ever changes."""

    def settle(self, key: Hashable, is_long: bool) -> bool:
        return self.setdefault(key, is_long) if len(self) < _MOST_LENGTHS else self.get(key, False)


_UNROLL = Choice(Way.UNROLLED)


class LoopMeter:
    """The counts of one execution of a loop."""

    def __init__(self, now: Work) -> None:
        self.before = self._top = now
        self.turns, self.last, self.spent = 0, Work(), Work()
        self._kinds: set[tuple[int, int]] = set()
        self._is_steady = False
        self._growth = self._creeping = 0  # of a turn's elements; the turns in a row with that

    def count(self, now: Work) -> None:
        """Note that a turn has ended."""
        self.turns += 1
        earlier = self.last.elements
        self.last, self.spent, self._top = now.since(self._top), now.since(self.before), now
        growth = self.last.elements - earlier
        self._creeping = self._creeping + 1 if growth and growth == self._growth else 0
        self._growth = growth
        kind = self.last.operations, self.last.elements
        is_sample_enough = self.turns == 1 and self.last.operations >= _LONG_TURN
        self._is_steady = kind in self._kinds or is_sample_enough
        if len(self._kinds) < MOST_UNROLLED:
            self._kinds.add(kind)

    def reach(self, left: int) -> int:
        """The elements that all its turns will touch. Turns that have grown are taken to go on."""
        turns, last = self.turns + left, self.last
        grows = not self._is_steady and last.elements * self.turns > self.spent.elements
        growth = max(turns // (2 * self.turns), 1) if grows else 1
        return max(last.elements, last.operations) * turns * growth

    @property
    def is_over_arrays(self) -> bool:
        """Whether its turns are alike, with enough to fuse that a replay cannot lose."""
        last = self.last
        fused = last.operations - last.scalars
        pays = costs.in_numpy(Work(fused)) >= costs.repeating(last) + costs.OPERATION
        return self._is_steady and fused > last.scalars and pays

    @property
    def is_worth_remembering(self) -> bool:
        """Whether it would gain by being known to be long."""
        is_vast = self.last.density >= costs.tracing(_VAST)
        return self._is_steady and suits_kernels(self.last) and not is_vast

    @property
    def has_proved_long(self) -> bool:
        is_large = self.spent.elements > MOST_OUT_OF_TOUCH // _UNFORESEEN
        return is_large or self.spent.operations > MOST_UNROLLED or self.spent.breaks > _MOST_GRAPHS

    def choice(self, situation: Situation) -> Choice:
        left, spent, last = situation.left, self.spent, self.last
        if situation.is_known_long:
            left = _GUESSED_OPERATIONS // last.operations + 2
        elif left is None and self._creeping >= _MOST_SAMPLED:
            left = last.elements // abs(self._growth)  # until its arrays are gone, or have doubled
        is_sampled = self._is_steady or self.turns >= _MOST_SAMPLED
        if not is_sampled or (left is not None and left < 2):
            return _UNROLL
        sample, turns = (last, 1) if self._is_steady and last.operations else (spent, self.turns)
        coming = Work(*(count * (left or 0) // turns for count in sample))
        density = sample.density
        if situation.may_bail_out and (why := self._is_no_array_loop(coming, density)):
            return Choice(Way.PYTHON, why, _VECTORISE)
        if not (sample.operations and self._is_long(situation, coming, density)):
            return _UNROLL
        traced = costs.tracing()
        if not self._is_steady:
            if spent.elements >= costs.planning(spent):
                return Choice(Way.IN_STRETCHES, "its turns differ in shape")
            if not situation.may_bail_out:
                return _UNROLL
            return Choice(Way.PYTHON, "a loop's turns differ in shape, and are too many to unroll")
        shared = (situation.operations + _CALL_OPERATIONS) // situation.entries
        overhead = costs.tracing(shared + _ENTRY_OPERATIONS)
        is_worthwhile = costs.in_numpy(coming) >= _LEAST_GAIN * overhead
        is_worthwhile = is_worthwhile and suits_kernels(last, situation.library_calls)
        # A nest over short rows is compiled whole, where repeats would start anew in each turn.
        if situation.entries > 1 and density < costs.OPERATION:
            is_worthwhile = False
        if density >= _VAST * traced or not situation.may_bail_out:
            return Choice(Way.REPEATED)
        may_race = last.operations <= MOST_RACED and self.turns + (left or FEW_TURNS) >= FEW_TURNS
        if (is_worthwhile or density >= traced) and not (may_race and situation.is_exact()):
            return Choice(Way.REPEATED)
        if situation.obstacle and not (is_worthwhile or density >= traced):
            reason = f"a loop over small arrays cannot be replayed: {situation.obstacle}"
            return Choice(Way.PYTHON, reason)
        return Choice(Way.PYTHON, "a loop is too long to unroll")

    def without_repeats(self, situation: Situation, why: str) -> Choice:
        """The choice for a loop that would be repeated if it could."""
        pays = self.last.elements >= costs.tracing(2 * self.last.operations)
        if pays or not situation.may_bail_out:
            return Choice(Way.IN_STRETCHES, why)
        return Choice(Way.PYTHON, f"a long loop cannot be repeated, because {why}")

    def _is_no_array_loop(self, coming: Work, density: int) -> str:
        spent = self.spent
        if density >= costs.recording():
            return ""
        scalars, operations = spent.scalars + coming.scalars, spent.operations + coming.operations
        if scalars > max(budget.MOST_SCALAR_OPERATIONS, operations // 2):
            return "a loop works on one element at a time"
        is_idle = (
            spent.turns + coming.turns > budget.MOST_IDLE_TURNS
            or coming.numbers > budget.MOST_NUMBERS
        )
        return "a loop is mostly plain Python" if is_idle and not spent.operations else ""

    def _is_long(self, situation: Situation, coming: Work, density: int) -> bool:
        elements = self.spent.elements + coming.elements
        most_elements = MOST_OUT_OF_TOUCH // (_UNFORESEEN if situation.left is None else 1)
        if situation.is_watched and elements > most_elements:
            return True
        # Each of its turns needs a plan, and so would those of any call with other data.
        is_ragged = len(self._kinds) > _MOST_SAMPLED and self.spent.breaks >= self.turns
        if is_ragged and situation.left is None and not self._is_steady:
            return True
        is_few = self.turns + (situation.left or 0) < FEW_TURNS and density >= costs.recording()
        is_usual = situation.left is None or (self._is_steady and not is_few)
        most = MOST_UNROLLED if is_usual else _MOST_UNEVEN
        if situation.obstacle:
            most = budget.MOST_UNREPLAYED
        is_traced_anyway = situation.obstacle or (situation.left is None and situation.has_shown)
        if is_traced_anyway and self._is_steady and density >= costs.tracing():
            most = MOST_TRIED
        if situation.has_library:
            most = _MOST_AMONG_LIBRARIES
        return self.spent.operations + coming.operations > most
