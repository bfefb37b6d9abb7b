"""A function's bail-outs: guards that send a kind of call to NumPy, untraced and for good.

Equal calls must give equal bits. So a bail-out is never forgotten, is tested before any replay, and
excludes every call that has been given kernels. Those are remembered as *promises*: sets of facts
about their inputs.
"""

from __future__ import annotations

import threading
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any

from lazyjit.replay import ir
from lazyjit.replay.builder import Obstacle
from lazyjit.replay.entries import Replay
from lazyjit.replay.ir import Infix, Literal
from lazyjit.replay.objects import EAGER, MISS
from lazyjit.settings import Options
from lazyjit.structs import TupleStruct
from lazyjit.tracing.facts import Fact, FactKey, InputSummary
from lazyjit.tracing.state.indices import IndexHistory

GROWTH = 2  # a bail-out takes in calls until an array or an integer has grown this much
MOST_BAIL_OUTS = 64  # each takes in twice the sizes of the last, and costs a call 0.2 µs
# With more promises than the first, new ones are vaguer, so that they coincide.
_MOST_FINE_PROMISES, _MOST_PROMISES = 512, 1024

Promise = frozenset[tuple[FactKey, Hashable]]
Exclusions = dict[FactKey, set[Hashable]]


def _exclusions(facts: dict[FactKey, Fact], promises: Iterable[Promise]) -> Exclusions | None:
    """Choose a few facts, and the values to refuse of each, that rule out every promise."""
    left = []
    for promise in promises:
        differing = {k: value for k, value in promise if k in facts and facts[k].value != value}
        if not differing:
            return None
        left.append(differing)
    chosen = {}
    while left:
        # Ties go to the finest fact, which excludes the fewest other calls.
        counts = Counter(key for differing in left for key in sorted(differing))
        key = max(counts, key=lambda key: (counts[key], facts[key].is_fine))
        chosen[key] = {differing[key] for differing in left if key in differing}
        left = [differing for differing in left if key not in differing]
    return chosen


def _guards(
    summaries: Sequence[InputSummary], excluded: Exclusions, with_flags: bool, growth: int
) -> list[ir.ReplayStep]:
    """A bail-out's prologue: it passes calls like the summarised one, less the excluded values."""
    prologue, limited, excluded = [], set[str](), dict(excluded)
    for summary in summaries:
        is_first, limits = summary is summaries[0], summary.size_limits(growth)
        guards = [guard for path, guard in limits.items() if path not in limited]
        limited |= limits.keys()
        for key, (x, aspect, _, _) in summary.facts().items():
            if values := excluded.pop(key, None):
                differs = Infix("not in", (aspect.of(x), Literal(frozenset(values))))
                guards.append(ir.Holds(differs, "has had kernels", x))
        prologue += summary.prologue_for(
            guards, with_arguments=is_first, with_flags=is_first and with_flags
        )
    return prologue


class CallArguments(TupleStruct):
    options: Options
    args: tuple[Any, ...]
    kwargs: dict[str, Any]


class BailOuts:
    """One function's bail-outs, and the promises that new ones must keep."""

    def __init__(self) -> None:
        self.replays: tuple[Replay, ...] = ()
        self._added: tuple[Replay, ...] = ()  # the same, in the order of their making
        self._unreplayable: tuple[Replay, ...] = ()  # for calls that are traced with no replay
        self._promises: Counter[Promise] = Counter()
        self._is_closed = False  # too many promises to keep, so no new bail-out is safe
        self._lock = threading.RLock()
        self.indices = IndexHistory()  # it too must last, for equal calls to give equal bits

    def promise(
        self, summaries: Sequence[InputSummary], of_replay: bool, call: CallArguments, seen: int
    ) -> Promise | None:
        """Note that a call gets kernels, and give the promise.

        Gives None if another thread has just added a bail-out for it, past the `seen` oldest.
        """
        is_fine = len(self._promises) < _MOST_FINE_PROMISES
        promise = frozenset(
            (key, fact.value)
            for key, fact in _merged(summaries, of_replay).items()
            if is_fine or not fact.is_fine
        )
        with self._lock:
            newer = self._added[seen:]
            if any(replay.run(*call) is not MISS for replay in newer):
                return None
            if promise in self._promises or len(self._promises) < _MOST_PROMISES:
                self._promises[promise] += 1
            else:
                self._is_closed = True
        return promise

    def withdraw(self, promise: Promise) -> None:
        """Forget a promise, because the call's kernels gave NumPy's very bits."""
        with self._lock:
            self._promises[promise] -= 1
            if self._promises[promise] <= 0:
                del self._promises[promise]

    def add(
        self,
        summaries: Sequence[InputSummary],
        call: CallArguments,
        why: Obstacle,
        way: object = EAGER,
        *,
        growth: int = GROWTH,
    ) -> bool:
        """Leave calls like this one to NumPy, unless one of them has been given kernels."""
        with self._lock:
            if new := self._test_for(summaries, call, why, way, len(self.replays), growth):
                self._added += (new,)
                # The newest takes in the most. But a call must keep the way that it was first sent.
                is_mixed = any(x.script.body != new.script.body for x in self.replays)
                self.replays = (*self.replays, new) if is_mixed else (new, *self.replays)
        return new is not None

    def note_unreplayable(
        self, summaries: Sequence[InputSummary], call: CallArguments, why: Obstacle
    ) -> None:
        """Spare calls like this one the search for their obstacle."""
        with self._lock:
            if new := self._test_for(summaries, call, why, EAGER, len(self._unreplayable), GROWTH):
                self._unreplayable = (new, *self._unreplayable)

    def known_obstacle(self, call: CallArguments) -> Obstacle | None:
        return next((x.obstacle for x in self._unreplayable if x.run(*call) is not MISS), None)

    def _test_for(
        self,
        summaries: Sequence[InputSummary],
        call: CallArguments,
        why: Obstacle,
        way: object,
        count: int,
        growth: int,
    ) -> Replay | None:
        """A script that gives `way` for calls like this one, and for none that has a promise."""
        if self._is_closed or count >= MOST_BAIL_OUTS:
            return None
        excluded = _exclusions(_merged(summaries, False), reversed(self._promises))
        if excluded is None:
            return None
        # A flag that the call has itself changed, as one that sets things up does, must not
        # send the same arguments another way next time.
        for with_flags in (True, False):
            guards = _guards(summaries, excluded, with_flags, growth)
            new = Replay(ir.Script(guards, [ir.Return(Literal(way))]), call.options, why)
            if new.run(*call) is not MISS:
                break
        return new


def _merged(summaries: Sequence[InputSummary], of_replay: bool) -> dict[FactKey, Fact]:
    """The facts of all the tries. The first one's prevail, for it came before any effect."""
    return {k: f for r in reversed(summaries) for k, f in r.facts(of_replay=of_replay).items()}
