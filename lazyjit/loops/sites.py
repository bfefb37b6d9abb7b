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
from functools import partial
from itertools import chain, combinations, islice, permutations, product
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
_COMBINATORS = frozenset({product, combinations, permutations})
_STREAMED = _CONTAINERS | _COMBINATORS
_FIRST_STRETCH = 2048  # turns over items whose number is unknown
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


LEDGER = Payoff()
VISIT_COST = 30  # of asking a site, or of looking for a helper's copy


def _after_a_stretch(
    items: Iterator[Any], rest: Callable[[], Iterable[Any]]
) -> Iterator[Iterable[Any]]:
    is_over: list[bool] = []
    yield islice(chain(items, iter(partial(is_over.append, True), None)), _FIRST_STRETCH)
    if not is_over:
        yield rest()


class LoopSite:
    """One `for` or `while` of a function's rewritten code."""

    def __init__(
        self, place: events.Site, outline: Outline, source: Callable[[], LoopSource]
    ) -> None:
        self.place, self._outline, self._source = place, outline, source
        self._weight = _GUESSED_TURNS**outline.depth * max(outline.size // _NODES_IN_A_TURN, 1)
        self._fewest = FEWEST_NODES // (outline.size * _GUESSED_TURNS**outline.depth)
        self.enclosing: list[LoopSite] = []
        self._heat, self._rest = 0, 1
        self._hot: dict[bool, HotLoop] = {}  # by whether it takes its items from an iterator
        self._why = ""  # it was last left to Python

    def report(self, how: events.LoopMode, reason: str = "") -> None:
        events.emit(events.LoopRan(self.place, how, reason))

    def _length(self, leaves: Sequence[Any]) -> int | None:
        """The number of turns, or some of them, if machine code can take the items."""
        length = _LONGEST_RANGE
        for operation, leaf in zip(self._outline.leaves, leaves, strict=True):
            kind = type(leaf)
            if operation == "first_count":
                if kind is not int:
                    return None
            elif kind in _STREAMED:
                length = min(length, len(leaf) if kind in _CONTAINERS else HOT_TURNS + 1)
            elif (
                kind not in _SIZED
                or (kind is list and operation == "backwards")
                or (kind is range and max(abs(leaf.start), abs(leaf.stop)) >= _LONGEST_RANGE)
            ):
                return None
            else:
                length = min(length, len(leaf))
        return length

    def _is_due(self, leaves: Sequence[Any], closure: FunctionType, taken: int = 0) -> bool:
        length = self._length(leaves)
        if length is not None and length - taken > self._fewest:
            self._heat += (length - taken) * self._weight
            LEDGER.spent += VISIT_COST * bool(self._why)
            namespace = closure.__globals__
            if self._heat >= HOT_TURNS and not any(
                namespace.get(name, usual := getattr(builtins, name)) is not usual
                for name in self._outline.adapters
            ):
                return True
        else:
            LEDGER.spent += VISIT_COST
        if events.listeners:
            why = "it iterates over something other than a range, an array or a container"
            self.report(
                "left to Python", why if length is None else self._why or "it has few turns"
            )
        return False

    def _run(
        self,
        ended: Ended,
        closure: FunctionType,
        leaves: Sequence[Any],
        taken: int,
        ours: frozenset[str],
        stream: Iterator[Any] | None = None,
    ) -> int | None:
        """Gives None if the loop is over, and otherwise how many items it has now taken."""
        from lazyjit.loops import flow, running, spelling  # only a hot loop needs these

        if (hot := self._hot.get(is_stream := stream is not None)) is None:
            source = running.streamed(self._source()) if is_stream else self._source()
            hot = self._hot[is_stream] = running.HotLoop(source)
        if stream is None:
            leaves = running.prepared(self._outline.leaves, leaves)
        else:
            leaves = [spelling.InertStream(stream)]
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
        if type(items) is range:  # the usual case of a short inner loop, at the least cost
            if not (items[self._fewest :] or events.listeners):
                LEDGER.spent += VISIT_COST
                return items
        elif type(items) is np.ndarray and not items.ndim:
            return items
        if not _STREAMED.isdisjoint(kinds := tuple(map(type, leaves))):
            rest = partial(self._streamed, ended, items, leaves, closure, ours)
            if _COMBINATORS.isdisjoint(kinds):
                return rest()
            return chain.from_iterable(_after_a_stretch(iter(items), rest))
        if not self._is_due(leaves, closure):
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
        if not self._is_due(leaves, closure):
            return items
        items = iter(items)
        try:
            return () if self._run(ended, closure, (), 0, ours, items) is None else items
        except StopIteration as error:  # the user's, which a generator cannot pass on
            ended += _RAISED, error
            return ()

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
        items, taken = iter(items), 0
        while (real := real_leaves()) is None:
            try:
                item = [next(items)]
            except StopIteration:
                return
            taken += 1
            yield item.pop()  # a reference from here would keep an array pending
        if _STREAMED.isdisjoint(map(type, real[0])) and self._is_due(real[0], closure, taken):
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
        if self._heat < HOT_TURNS:
            LEDGER.spent += VISIT_COST * bool(self._why)
            return _TURNS_BETWEEN_ASKING
        return 0 if self._run(ended, closure, (), 0, ours) is None else _TURNS_BETWEEN_ASKING

    def first_turns(self) -> int:
        """One more than the turns of a `while` loop before it first asks."""
        LEDGER.spent += VISIT_COST
        if self._heat < HOT_TURNS and events.listeners:
            self.report("left to Python", self._why or "it had few turns so far")
        return 1 + min(self._fewest, _TURNS_BETWEEN_ASKING)

    @staticmethod
    def has_returned(ended: Ended) -> bool:
        if ended[0] == _RAISED:
            raise ended.pop()
        return bool(ended[0] == _RETURNED)
