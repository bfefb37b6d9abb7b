"""What rewritten code calls at a loop: it counts turns, and has the loop compiled once it is hot.

for x in site.start(ended := [], items, leaves, closure):
    ...
else:
    if not ended: ...  # the loop's own `else`
    elif site.has_returned(ended): return ended.pop()
"""

from __future__ import annotations

import builtins
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations, islice, permutations, product
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from lazyjit import events
from lazyjit.loops.collecting import Collector
from lazyjit.loops.source import LoopSource, Outline

if TYPE_CHECKING:
    from lazyjit.loops.running import HotLoop

# A loop is compiled once it has had this many turns, in all calls. That takes Python about 10 ms.
HOT_TURNS = 10_000
# A process's first loop waits for this many more, which take as long as importing the compiler.
IMPORT_TURNS = 50_000
_LONGEST_REST = 32  # times that: how long a loop that has not paid waits for another try
_NODES_IN_A_TURN = 40  # of syntax; a longer turn counts as several
_TURNS_BETWEEN_ASKING = 16
_GUESSED_TURNS = 32  # of each inner loop
# Python gets through this many nodes of syntax in the time that machine code takes to start.
FEWEST_NODES = 10_000
_SIZED = frozenset({range, np.ndarray, list, tuple})
# Machine code takes the items of these from their iterators, which run none of the user's code.
_CONTAINERS = frozenset(
    {str, bytes, dict, set, frozenset, deque, defaultdict, Counter, OrderedDict}
    | {type({}.keys()), type({}.values()), type({}.items())}
)
_INERT = _SIZED | _CONTAINERS | {int, product, combinations, permutations}
_VISITS_UNWATCHED = 64  # after an iterator has ended too soon to be worth counting its items
_LONGEST_RANGE = 2**61
# Row loops spend their time in NumPy's overhead, which a count of syntax understates.
_NS_IN_A_TURN, _LONGEST_TURN_NS = 4000, 200_000
_BROKE, _RETURNED, _RAISED = range(3)
_NO_UFUNCS: frozenset[str] = frozenset()

Ended = list[Any]  # empty, unless machine code has left the loop before its end


class Payoff:
    """What the sites of all functions have gained and cost, in steps of plain Python."""

    def __init__(self) -> None:
        self.gained = self.spent = 0
        self.traces = 0  # of loops: a new kind of call may pay where the others did not
        self.has_compiler = False

    @property
    def hot_turns(self) -> int:
        return HOT_TURNS if self.has_compiler else HOT_TURNS + IMPORT_TURNS


LEDGER = Payoff()
VISIT_COST = 30  # of asking a site, or of looking for a helper's copy


class LoopSite:
    """One `for` or `while` of a function's rewritten code."""

    def __init__(
        self, place: events.Site, outline: Outline, source: Callable[[], LoopSource]
    ) -> None:
        self.place, self._outline, self._source = place, outline, source
        self._weight = _GUESSED_TURNS**outline.depth * max(outline.size // _NODES_IN_A_TURN, 1)
        self._fewest = FEWEST_NODES // (outline.size * _GUESSED_TURNS**outline.depth)
        self.enclosing: list[LoopSite] = []
        self._heat, self._rest, self._unwatched = 0, 1, 0
        self._hot: dict[bool, HotLoop] = {}  # by whether it takes its items from an iterator
        self.is_counting = False  # whether the present turns should be told to `takes_over`
        self._why = ""  # it was last left to Python

    def report(self, how: events.LoopMode, reason: str = "") -> None:
        events.emit(events.LoopRan(self.place, how, reason))

    def _length(self, leaves: Sequence[Any]) -> int | None:
        """The number of turns, if the items can be had by their positions."""
        length = _LONGEST_RANGE
        for operation, leaf in zip(self._outline.leaves, leaves, strict=True):
            kind = type(leaf)
            if operation == "first_count":
                if kind is not int:
                    return None
            elif (
                kind not in _SIZED
                or (kind is list and operation == "backwards")
                or (kind is range and max(abs(leaf.start), abs(leaf.stop)) >= _LONGEST_RANGE)
            ):
                return None
            else:
                length = min(length, len(leaf))
        return length

    def _has_usual_adapters(self, closure: FunctionType) -> bool:
        found = closure.__globals__.get
        return all(found(x, usual := getattr(builtins, x)) is usual for x in self._outline.adapters)

    def _is_due(self, turns: int) -> bool:
        if turns > self._fewest:
            self._heat += turns * self._weight
            LEDGER.spent += VISIT_COST * bool(self._why)
            if self._heat >= LEDGER.hot_turns:
                return True
        else:
            LEDGER.spent += VISIT_COST
        if events.listeners:
            self.report("left to Python", self._why or "it has few turns")
        return False

    def _run(
        self,
        ended: Ended,
        closure: FunctionType,
        leaves: Sequence[Any],
        taken: int,
        ours: frozenset[str],
        stream: Iterator[Any] | None = None,
        is_inert: bool = False,
    ) -> int | None:
        """Gives None if the loop is over, and otherwise how many items it has now taken."""
        from lazyjit.loops import flow, running, spelling  # only a hot loop needs these

        LEDGER.has_compiler = True
        if (hot := self._hot.get(is_stream := stream is not None)) is None:
            source = running.streamed(self._source()) if is_stream else self._source()
            hot = self._hot[is_stream] = running.HotLoop(source)
        if stream is None:
            leaves = running.prepared(self._outline.leaves, leaves)
        else:
            leaves = [(spelling.InertStream if is_inert else spelling.Stream)(stream)]
        outcome = hot.run(closure, leaves, taken, ours)
        LEDGER.gained += max(outcome.gain, 0)
        LEDGER.spent += max(-outcome.gain, 0)
        self._heat = HOT_TURNS
        for outer in self.enclosing:
            outer._heat = outer._heat if outer._why else HOT_TURNS
        if outcome.why:
            self._heat, self._why = HOT_TURNS * (1 - self._rest), outcome.why
            self._rest = min(2 * self._rest, _LONGEST_REST)
        if events.wanted():
            if outcome.has_run:
                self.report("compiled")
            if outcome.ending is None:
                self.report("left to Python", outcome.why)
        if outcome.ending is flow.Ending.RETURNED:
            ended += _RETURNED, outcome.result
        elif outcome.ending is flow.Ending.BROKE:
            ended.append(_BROKE)
        return None if outcome.ending else outcome.turns

    def start(
        self,
        ended: Ended,
        items: Iterable[Any],
        leaves: Sequence[Any],
        closure: FunctionType,
        ours: frozenset[str] = _NO_UFUNCS,
        *_: None,
    ) -> Iterable[Any]:
        """The items of a `for` loop that are left for plain Python."""
        self.is_counting = False
        if type(items) is range:  # the usual case of a short inner loop, at the least cost
            if not (items[self._fewest :] or events.listeners):
                LEDGER.spent += VISIT_COST
                return items
        elif type(items) is np.ndarray and not items.ndim:
            return items
        if (length := self._length(leaves)) is None:
            return self._streamed(ended, items, leaves, closure, ours)
        if not (self._is_due(length) and self._has_usual_adapters(closure)):
            return items
        taken = self._run(ended, closure, leaves, 0, ours)
        return () if taken is None else islice(items, taken, None) if taken else items

    def _streamed(
        self,
        ended: Ended,
        items: Iterable[Any],
        leaves: Sequence[Any],
        closure: FunctionType,
        ours: frozenset[str],
    ) -> Iterable[Any]:
        """For items that only an iterator can give. With no length, they have to be counted."""
        if not (lengths := [len(leaf) for leaf in leaves if type(leaf) in _CONTAINERS]):
            self._unwatched -= 1
            self.is_counting = self._unwatched <= 0
        elif self._is_due(min(lengths)):
            items, is_inert = iter(items), self.is_inert(leaves, closure)
            return () if self._run(ended, closure, (), 0, ours, items, is_inert) is None else items
        return items

    def is_inert(self, leaves: Sequence[Any], closure: FunctionType) -> bool:
        """Whether taking the loop's items runs none of the user's code."""
        return _INERT.issuperset(map(type, leaves)) and self._has_usual_adapters(closure)

    def takes_over(
        self,
        ended: Ended,
        items: Iterator[Any],
        closure: FunctionType,
        ours: frozenset[str],
        turns: int,
        *,
        is_inert: bool,
    ) -> bool:
        """Count an iterator's turns, and compile the rest if it is time. True if they are over."""
        if turns <= self._fewest or not self._is_due(turns):
            return False
        try:
            return self._run(ended, closure, (), 0, ours, items, is_inert) is None
        except StopIteration as error:  # the user's, which a generator cannot pass on
            ended += _RAISED, error
            return True

    def note_end(self, turns: int) -> None:
        """An iterator has ended in a stretch of so many turns."""
        self._unwatched = _VISITS_UNWATCHED * (turns <= self._fewest)
        self._is_due(0)

    def warm(self, plain_ns: int, turns: int) -> None:
        """Count the time that plain Python has taken over some turns."""
        if plain_ns < turns * _LONGEST_TURN_NS and not self._why:
            self._heat += plain_ns // _NS_IN_A_TURN

    @staticmethod
    def collector(callee: object) -> Collector:
        """For a comprehension that is this function's only argument."""
        return Collector(callee)

    def resume(
        self,
        ended: Ended,
        items: Iterable[Any],
        closure: FunctionType,
        real_leaves: Callable[[], tuple[Sequence[Any], frozenset[str]] | None],
    ) -> Iterator[Any]:
        """The items of a traced loop, until `real_leaves` says that the trace has bailed out."""
        items, taken, self.is_counting = iter(items), 0, False
        while (real := real_leaves()) is None:
            try:
                item = [next(items)]
            except StopIteration:
                return
            taken += 1
            yield item.pop()  # a reference from here would keep an array pending
        if (length := self._length(real[0])) is None:
            self.is_counting = True
        elif self._is_due(length - taken) and self._has_usual_adapters(closure):
            try:
                now = self._run(ended, closure, real[0], taken, real[1])
            except StopIteration as error:  # the user's, which a generator cannot pass on
                now = None
                ended += _RAISED, error
            if now is None:
                return
            items = islice(items, now - taken, None)
        yield from items

    def patience(
        self, ended: Ended, closure: FunctionType, ours: frozenset[str] = _NO_UFUNCS
    ) -> int:
        """How many turns of a `while` loop plain Python is to take next; 0 if the loop is over.

        It is first asked after a few turns, so that a short loop costs next to nothing.
        """
        self._heat += _TURNS_BETWEEN_ASKING * self._weight
        if self._heat < LEDGER.hot_turns:
            LEDGER.spent += VISIT_COST * bool(self._why)
            return _TURNS_BETWEEN_ASKING
        return 0 if self._run(ended, closure, (), 0, ours) is None else _TURNS_BETWEEN_ASKING

    def first_turns(self) -> int:
        """One more than the turns of a `while` loop before it first asks."""
        LEDGER.spent += VISIT_COST
        if self._heat < LEDGER.hot_turns and events.listeners:
            self.report("left to Python", self._why or "it had few turns so far")
        return 1 + min(self._fewest, _TURNS_BETWEEN_ASKING)

    @staticmethod
    def has_returned(ended: Ended) -> bool:
        if ended[0] == _RAISED:
            raise ended.pop()
        return bool(ended[0] == _RETURNED)
