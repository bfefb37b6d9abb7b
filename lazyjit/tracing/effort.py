"""Decide, from counts alone, whether tracing a call can pay for itself."""

from __future__ import annotations

from lazyjit.frontend import Recorder, sites
from lazyjit.tracing.tape import Obstacle, Tape

# Tracing an operation takes about as long as NumPy needs for this many elements.
PAYING_ELEMENTS = 4096
# A turn of a loop under hooks costs about a quarter of a traced operation.
_TURNS_PER_OPERATION = 4
_OPERATIONS_PER_PLANNED_NODE = 20
# Loops are judged this often: every few milliseconds of tracing.
_TURNS_BETWEEN_VERDICTS = 16
# Without a replay, small arrays lose on every operation. This many lose a few milliseconds.
_MOST_UNREPLAYED = 400
# Scalar code of up to this many operations is straight-line code that compiles quickly.
_MOST_SCALAR_OPERATIONS = 400
# A loop of plain Python runs at a twentieth of its speed under hooks.
_MOST_IDLE_TURNS = 20_000
# Planning takes about 100 µs a node, so small arrays get a few seconds of it.
_MOST_PLANNED_NODES = 50_000
# Tracing this many takes some seconds, which a replay has to win back.
_MOST_OPERATIONS = 300_000

_VECTORISE = "write the loop as operations on whole arrays"


class Effort:
    def __init__(self, recorder: Recorder, tape: Tape, may_give_up: bool) -> None:
        self._recorder, self._tape = recorder, tape
        self.may_give_up = may_give_up
        self.turns = 0
        self.scalars = 0  # operations on single elements

    def is_small(self, planned: int = 0) -> bool:
        """Whether NumPy is quicker than tracing the work so far, and planning so many nodes."""
        elements = self._recorder.elements + sum(array.size for _, array in self._tape.inputs)
        cost = self._recorder.operations + self.turns // _TURNS_PER_OPERATION
        cost += planned * _OPERATIONS_PER_PLANNED_NODE
        return elements < PAYING_ELEMENTS * max(cost, 1)

    def turn(self) -> Obstacle | None:
        """Count a turn of a loop, or a call of a helper, and say if it is time to give up."""
        self.turns += 1
        return None if self.turns % _TURNS_BETWEEN_VERDICTS else self.verdict()

    def verdict(self) -> Obstacle | None:
        """Why it is time to give up, if it is."""
        reason = self._reason() if self.may_give_up else None
        if reason is None or not self.is_small():
            return None
        return Obstacle(sites.site_of("loop"), *reason)

    def _reason(self) -> tuple[str, str] | None:
        operations, obstacle = self._recorder.operations, self._tape.obstacle
        if self.scalars > max(_MOST_SCALAR_OPERATIONS, operations // 2):
            return "a loop works on one element at a time", _VECTORISE
        if self.turns > max(_MOST_IDLE_TURNS, _TURNS_PER_OPERATION * operations):
            return "a loop is mostly plain Python", _VECTORISE
        if obstacle and operations + self.turns > _MOST_UNREPLAYED:
            reason = f"a loop over small arrays cannot be replayed: {obstacle.reason}"
            return reason, obstacle.remedy
        graphs = {compiled.cached for compiled in self._tape.graphs}
        planned = sum(len(cached.sites) for cached in graphs)
        if planned > _MOST_PLANNED_NODES or operations > _MOST_OPERATIONS:
            return "a loop over small arrays is too long to unroll", "trace the loop's body instead"
        return None
