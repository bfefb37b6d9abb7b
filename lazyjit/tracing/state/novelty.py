"""Tell, from counts alone, when a function has come to need a new plan for every call."""

from __future__ import annotations

from collections.abc import Collection
from math import prod

from lazyjit.ir.plan import Launch
from lazyjit.runtime.cache import Cached

# So many calls in a row, each with a new graph, are more than a program's usual shapes.
MOST_NOVEL_CALLS = 32
# Sizes that creep, as a growing sequence's do, show it sooner: after this many calls, once they
# have planned this many nodes, which takes about a fifth of a second.
FEWEST_CREEPING_CALLS, MOST_WASTED_NODES = 4, 1500
# Lowering a plan's step, and compiling a kernel, take as long as planning this many nodes.
_NODES_PER_STEP, _NODES_PER_KERNEL = 8, 300
_NEAR = 0.1  # of a size


class Novelty:
    """The latest run of a function's traces in which each has planned a graph."""

    def __init__(self) -> None:
        self._calls = self._planned = 0  # how many, and the nodes of the last
        self._creeping = self._wasted = 0  # the same of those whose sizes creep, and of them all
        self._volume = self._growth = 0  # the elements of the last one's nodes, and their change
        self._kernels: set[str] = set()

    @property
    def planned(self) -> int:
        """The nodes that a call can be expected to plan. It is 0 until that is the rule."""
        creeps = self._creeping >= FEWEST_CREEPING_CALLS and self._wasted >= MOST_WASTED_NODES
        return self._planned if creeps or self._calls >= MOST_NOVEL_CALLS else 0

    def note(self, graphs: Collection[Cached], *, follows_a_replay: bool) -> None:
        """Count a trace with these new graphs. The last one's replay may have been used since."""
        plans = filter(None, (cached.program.plan for cached in graphs))
        steps = [step for plan in plans for step in plan.steps]
        self._planned = sum(len(cached.sites) for cached in graphs) + _NODES_PER_STEP * len(steps)
        self._calls = self._calls + 1 if graphs else 0
        volume = sum(prod(entry.shape) for cached in graphs for entry in cached.graph.entries)
        growth = volume - self._volume
        is_near = growth == self._growth or abs(growth) <= _NEAR * volume
        self._volume, self._growth = volume, growth
        if follows_a_replay or not graphs:
            self._creeping = self._wasted = 0
            self._kernels.clear()
        # Equal sizes mean that something else changes, which may well come round again.
        self._creeping = self._creeping + 1 if is_near and growth else 1
        if self._wasted < MOST_WASTED_NODES:
            kernels = {step.kernel.digest for step in steps if type(step) is Launch}
            self._wasted += self._planned + _NODES_PER_KERNEL * len(kernels - self._kernels)
            self._kernels |= kernels
