"""Rehearse the branches that a small call has not taken, before it is promised kernels.

Once a replay has had an effect, only a trace can finish a call that leaves it. If that path can
have no replay, every call that takes it costs a hundred times what NumPy would.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from lazyjit.events import Site
from lazyjit.replay.builder import Obstacle, ScriptBuilder
from lazyjit.tracing.state.attempt import Attempt, Engine

_MOST_SCOUTS = 16  # each takes a few milliseconds


class Scout(Attempt):
    """A dry run that goes the other way at one branch, and ends at its first obstacle."""

    def __init__(self, turn: int, *rest: Any) -> None:
        super().__init__(*rest)
        self._turn, self.is_dry = turn, True

    def branch(self, truth: bool) -> bool:
        count = self.late_branches
        return super().branch(truth) != (count == self._turn < self.late_branches)

    def forbid(self, reason: str, remedy: str = "", site: Site | None = None) -> None:
        if self.late_branches > self._turn:
            ScriptBuilder.forbid(self, reason, remedy, site)
        self.restart(Engine.PLAIN)

    def choose_kernels(self) -> None:
        self.restart(Engine.PLAIN)


def obstacle_on_other_paths(
    attempt: Attempt, trace: Callable[[Callable[..., Attempt]], Obstacle | None]
) -> Obstacle | None:
    """`trace` makes the same call with such attempts, and gives the obstacle that it meets."""
    turns = () if type(attempt) is Scout else range(min(attempt.late_branches, _MOST_SCOUTS))
    return next(filter(None, (trace(partial(Scout, turn)) for turn in turns)), None)
