"""Judge a call against NumPy, from its own times and an estimate of NumPy's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from math import inf, prod
from typing import Literal, NamedTuple

from lazyjit.ir import nodes
from lazyjit.ir.graph import Entry, Graph
from lazyjit.quantities import duration
from lazyjit.runtime.records import Executed

Pace = Literal["faster", "slower", "about the same"]

# NumPy's costs in seconds, which on current servers are right to within a factor of two or so.
_OPERATION = 0.7e-6
_ADDITION = 0.13e-9  # a formula's cost is counted in these
_CACHED_BYTE, _BYTE = 0.015e-9, 0.09e-9
_CACHE_BYTES = 1 << 21
# What a replay spends on a call or a graph when nobody listens. With a listener, it is far more.
_REPLAY = 1.5e-6
_LISTENING, _TIMING = 150e-6, 3e-6  # what a listener adds to a graph, and to a kernel
_MARGIN = 1.25  # a ratio nearer to 1 says nothing
_FREE = (nodes.View, nodes.Reshape, nodes.Call)
# The phases whose work NumPy would do in just the same way.
_UNCHANGED = ("fallbacks", "foreign calls", "library calls", "eager calls")


class Verdict(NamedTuple):
    """How later calls like this one are likely to compare with the undecorated function."""

    pace: Pace
    reason: str


def _bytes(entry: Entry) -> int:
    return prod(entry.shape) * entry.dtype.itemsize


def _operation_seconds(graph: Graph, entry: Entry) -> float:
    """NumPy reads each operand and writes the result. A broadcast is read as its source is."""
    operands = [graph.entries[position] for position in entry.operands]
    elements = max(prod(x.shape) for x in (entry, *operands))
    if entry.kind in (nodes.Update, nodes.Scatter):  # it writes a part in place
        moved, elements = 2 * sum(map(_bytes, operands[1:])), 0
    elif entry.kind is nodes.Gather:
        moved, elements = 3 * _bytes(entry), prod(entry.shape)
    else:
        sources = (graph.entries[x.operands[0]] if x.kind is nodes.View else x for x in operands)
        moved = _bytes(entry) + sum(map(min, map(_bytes, operands), map(_bytes, sources)))
    cost = entry.op.formula.routine.cost if isinstance(entry.op, nodes.Map) else 1
    return moved * (_BYTE if moved > _CACHE_BYTES else _CACHED_BYTE) + elements * cost * _ADDITION


def numpy_seconds(runs: Iterable[Executed]) -> float:
    """Roughly how long NumPy would take for the work that these graphs gave to kernels."""
    total, seconds = 0.0, Counter[int]()
    for run in runs:
        if run.plan is not None and id(run.graph) not in seconds:
            graph = run.graph
            computed = (x for x in graph.entries if x.operands and x.kind not in _FREE)
            operations = len({id(site) for site in run.sites if site})
            time = sum(_operation_seconds(graph, entry) for entry in computed)
            seconds[id(graph)] = round(1e9 * (time + operations * _OPERATION))
        total += seconds[id(run.graph)] / 1e9
    return total


def undisturbed(phases: Mapping[str, float], used: float) -> dict[str, float]:
    """The phases as on a quiet machine: none of ours is longer than the processor time `used`."""
    most = used or inf  # a coarse clock may not have ticked
    return {name: x if name in _UNCHANGED else min(x, most) for name, x in phases.items()}


def overhead(phases: Mapping[str, float], graphs: int, is_replayable: bool) -> float:
    """What a later call will spend on tracing or replaying, and on launching its graphs."""
    if is_replayable:
        return _REPLAY * (1 + graphs)
    return phases.get("tracing", 0) + max(phases.get("launching", 0) - _LISTENING * graphs, 0)


def judge(phases: Mapping[str, float], launches: int, extra: float, in_numpy: float) -> Verdict:
    """Compare the kernels and the `extra` overhead with NumPy's time for the same work."""
    unchanged = sum(phases.get(phase, 0) for phase in _UNCHANGED)
    unchanged += max(phases.get("replaying", 0) - _LISTENING, 0)
    timed = phases.get("kernels", 0)
    kernels = max(timed - launches * _TIMING, timed / 20)
    ours, theirs = unchanged + kernels + extra, unchanged + in_numpy
    needs = f"NumPy needs roughly {duration(float(f'{in_numpy:.1g}'))} for what is fused"
    if theirs > _MARGIN * ours:
        is_measurable = timed < 2 * kernels
        return Verdict(
            "faster", needs + f", and the kernels take {duration(timed)}" * is_measurable
        )
    if ours > _MARGIN * theirs:
        cost = "the kernels take" if kernels > extra else "each call spends"
        where = "" if kernels > extra else " before and between its kernels"
        tail = needs if in_numpy else "nothing is fused"
        return Verdict("slower", f"{cost} {duration(max(kernels, extra))}{where}, and {tail}")
    if unchanged > kernels + extra:
        return Verdict("about the same", f"{unchanged / ours:.0%} of its time is not in kernels")
    return Verdict("about the same", f"{needs}, and lazyjit takes {duration(kernels + extra)}")
