"""Count a traced call's work, and ask the cost model whether tracing it can pay."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from lazyjit.frontend import Recorder
from lazyjit.frontend.concrete import sites
from lazyjit.replay.builder import Obstacle, ScriptBuilder
from lazyjit.runtime.cache import Cached
from lazyjit.tracing.state import costs
from lazyjit.tracing.state.costs import Work

_SURE = 4  # times what a trace costs
_BUSY_TURNS = 4  # for each operation; a loop with more is mostly plain Python
# Loops are judged this often: every few milliseconds of tracing.
_TURNS_BETWEEN_VERDICTS = 16
# Without a replay, small arrays lose on every operation. This many lose a few milliseconds.
MOST_UNREPLAYED = 400
# Scalar code of up to this many operations is straight-line code that compiles quickly.
MOST_SCALAR_OPERATIONS = 400
# So many small operations in a row are not made up for by the large ones before them.
_MOST_SMALL_IN_A_ROW = 1000
# A loop of plain Python runs at a twentieth of its speed under hooks.
MOST_IDLE_TURNS = 5000
# Arithmetic on Python's own numbers becomes steps of the replay, each at 30 µs or so.
MOST_NUMBERS = 5000
# Tracing and planning this many takes about a second.
MOST_OPERATIONS = 5000
_GRAPHS_BETWEEN_SWEEPS = _MOST_KINDS = 64

_VECTORISE = "write the loop as operations on whole arrays"


def large_operation(*, is_wary: bool) -> int:
    """The elements of an operation that makes a call large, so that it needs no rehearsal.

    Exact work can be left to NumPy later, once its counts are known, so it is given a try.
    """
    return costs.tracing(2) if is_wary else costs.recording(2)


def is_heavy(largest: int, work: Work) -> bool:
    """Whether the start of a call is sure to repay tracing it each time, however it goes on."""
    is_vast = largest >= _SURE * large_operation(is_wary=True)
    return is_vast or work.elements >= _SURE * costs.whole_trace(work)


class GraphLog:
    """The graphs that a call has run, and the elements that its operations have read."""

    def __init__(self) -> None:
        self.elements_read = 0
        self.elements_weighed = 0  # the same, where those of `exp` and the like count for more
        self.runs = 0
        self.cached: set[Cached] = set()  # all of them, but for most that have been evicted

    def note(self, cached: Cached) -> None:
        self.runs += 1
        if cached not in self.cached:
            if not len(self.cached) % _GRAPHS_BETWEEN_SWEEPS:
                self.cached = {old for old in self.cached if not old.evicted}
            self.cached.add(cached)


class Budget:
    """What tracing a call has cost so far, against the work that it has recorded."""

    def __init__(
        self, recorder: Recorder, builder: ScriptBuilder, log: GraphLog, may_bail_out: bool
    ) -> None:
        self._recorder, self._builder, self._log = recorder, builder, log
        self.may_bail_out = may_bail_out
        self.turns = 0
        self.scalars = 0  # operations on single elements
        self.loops: list[Any] = []  # those under way, the outermost first
        self.repeated: dict[Hashable, int] = {}  # the cost of a turn, by the kind of its loop
        self._judged = self._paid = (
            0,
            0,
        )  # effort and elements at the last verdict, and when it last paid

    def is_in_long_loop(self) -> bool:
        return any(loop.may_be_long for loop in self.loops)

    def note_repeats(self, kind: Hashable, turns: int, turn_cost: int) -> None:
        """Count the work of a loop's repeated turns, which no hook has seen."""
        if len(self.repeated) < _MOST_KINDS:
            self.repeated[kind] = turn_cost
        self._log.elements_read += turns * turn_cost

    def _elements(self) -> int:
        """Those that the work has touched."""
        return max(int(self._recorder.elements), self._log.elements_read)

    def work(self) -> Work:
        recorder, builder, log = self._recorder, self._builder, self._log
        counts = recorder.operations, log.elements_read, self.scalars, len(builder.prologue)
        return Work(*counts, log.runs, builder.body.host_calls, self.turns)

    def is_small(self) -> bool:
        """Whether NumPy would have done the work so far in far less time than it took to trace."""
        return self._elements() < costs.recording(self.work().effort)

    def _has_stalled(self) -> bool:
        """Whether the latest operations have all been small, however large the arrays are."""
        now = effort, work = self.work().effort, self._recorder.elements + self._log.elements_read
        if work - self._judged[1] >= costs.recording(max(effort - self._judged[0], 1)):
            self._paid = now
        self._judged = now
        return effort - self._paid[0] > _MOST_SMALL_IN_A_ROW

    def replay_loses(self) -> bool:
        """Whether NumPy is quicker than a replay of a call that has come to its end."""
        results = (storage.node for storage in self._recorder.live())
        work = self.work()._replace(elements=self._log.elements_weighed)
        return costs.replay_saving(work, results, writes=bool(self._recorder.writes.written)) < 0

    def is_losing(self, planned: int = 0) -> bool:
        """Whether NumPy is quicker than tracing like this and planning so many nodes."""
        return self._elements() < costs.whole_trace(self.work(), planned)

    def may_be_losing(self) -> bool:
        """Whether the work is too light to be sure to repay tracing it on every call."""
        weighed = max(self._elements(), self._log.elements_weighed)
        return weighed < _SURE * costs.whole_trace(self.work())

    def turn(self) -> Obstacle | None:
        """Count a turn of a loop, or a call of a helper, and say if it is time to bail out."""
        self.turns += 1
        return None if self.turns % _TURNS_BETWEEN_VERDICTS else self.verdict()

    def verdict(self) -> Obstacle | None:
        """Why it is time to bail out, if it is."""
        reason = self._reason() if self.may_bail_out and not self._recorder.tapes else None
        is_hopeless = self._builder.obstacle and self.work().effort > MOST_UNREPLAYED
        is_slow = self._has_stalled() or (self.is_losing() if is_hopeless else self.is_small())
        if reason is None or not is_slow:
            return None
        return Obstacle(sites.site_of("loop"), *reason)

    def _reason(self) -> tuple[str, str] | None:
        operations, obstacle = self._recorder.operations, self._builder.obstacle
        if self.scalars > max(MOST_SCALAR_OPERATIONS, operations // 2):
            return "a loop works on one element at a time", _VECTORISE
        busy, numbers = _BUSY_TURNS * operations, len(self._builder.prologue)
        if self.turns > max(MOST_IDLE_TURNS, busy) or numbers > max(MOST_NUMBERS, busy):
            return "a loop is mostly plain Python", _VECTORISE
        if obstacle and operations + self.turns > MOST_UNREPLAYED:
            reason = f"a loop over small arrays cannot be replayed: {obstacle.reason}"
            return reason, obstacle.remedy
        if operations > MOST_OPERATIONS:
            return "a loop over small arrays is too long to unroll", _VECTORISE
        return None
