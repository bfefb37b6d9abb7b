"""Fuse a replay's opening checks on its data, such as `if np.any(x < 0): raise`, with its work.

The work is then done before the checks are read, so it must write to no input. It must also hold
no float sum, whose order could change with what is fused beside it.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import getitem
from typing import NamedTuple

import numpy as np

from lazyjit.ir import nodes, reducers
from lazyjit.ir.graph import Entry, Graph, Result
from lazyjit.replay import ir
from lazyjit.replay.ir import Computed, Infix, Literal, Local, Ref
from lazyjit.runtime import Compiled, cache
from lazyjit.runtime.records import Sites
from lazyjit.settings import Options

_MOST_ENTRIES = 2000
_ORDERLESS = (np.maximum, np.minimum, np.fmax, np.fmin)


class FusedChecks(NamedTuple):
    graph: Compiled
    body: list[ir.ReplayStep]  # its first step is a fork that runs the graph


def _may_run_early(entry: Entry) -> bool:
    match entry.op:
        case nodes.Call():
            return False
        case nodes.Map(formula):  # a user's loop might never end on the data that a check refuses
            return all(x.op not in ("extern", "loop") for x in formula.routine.code.instructions)
        case nodes.Reduce(reducer) | nodes.Scan(reducer) if entry.dtype.kind in "fc":
            return any(reducer is reducers.of_ufunc(x, entry.dtype) for x in _ORDERLESS)
    return True


def _is_check(step: ir.ReplayStep) -> bool:
    """Whether it is a fork that only tests, and that no call has been seen to leave."""
    if type(step) is not ir.Fork or step.exit is None:
        return False
    junction = step.exit.junction.value
    is_untaken = not (junction.paths or junction.bail_out)
    return is_untaken and all(type(test) is ir.Holds for test in step.steps)


def fuse_checks(
    body: Sequence[ir.ReplayStep], options: Options, on_failure: Callable[[], None]
) -> FusedChecks | None:
    """One graph for the first few. If a check fails or it finds a fault, the call is a miss."""
    views: list[ir.Let] = []
    runs: list[ir.RunGraph] = []
    tests: list[ir.Expression] = []
    results: set[Local] = set()
    end = nodes_seen = 0
    for step in body:
        if type(step) is ir.RunGraph:
            graph = step.graph.cached.graph
            nodes_seen += len(graph.entries)
            is_fit = None not in step.targets and all(map(_may_run_early, graph.entries))
            if not is_fit or nodes_seen > _MOST_ENTRIES or results.intersection(ir.used_by(step)):
                break
            runs.append(step)
            results.update(ir.defined_by(step))
        elif type(step) is ir.Let and results.isdisjoint(ir.used_by(step)):
            views.append(step)
        elif type(step) is ir.Fork and _is_check(step):
            tests += (test.condition for test in step.steps if type(test) is ir.Holds)
        elif type(step) is not ir.Release:
            break
        end += 1
    if len(runs) < 2 or not tests:
        return None
    graph, sites, operands = _merged(runs)
    compiled = Compiled(cache.lookup(graph, sites, options), sites, verify=False)
    if compiled.brief.direct is None:
        return None
    out, failed = Local(), Computed(Literal(on_failure))
    targets = [target for run in runs for target in ir.defined_by(run)]
    is_clean = Infix("==", (Computed(Literal(len), (out,)), Literal(len(targets))))
    opening: tuple[ir.Let | ir.Holds, ...] = (
        *views,
        ir.Let(out, Computed(Literal(compiled.brief.direct), operands)),
        *(ir.Let(x, Computed(Literal(getitem), (out, Literal(n)))) for n, x in enumerate(targets)),
        *(ir.Holds(Infix("or", (test, failed))) for test in (is_clean, *tests)),
    )
    return FusedChecks(compiled, [ir.Fork(opening, None), ir.Release((out,)), *body[end:]])


def _merged(runs: Sequence[ir.RunGraph]) -> tuple[Graph, Sites, tuple[Ref, ...]]:
    """The graphs side by side, with one entry for each array that several of them read."""
    entries: list[Entry] = []
    results, arrays, scalars, sites = list[Result](), list[Ref](), list[Ref](), []
    read: dict[Ref, int] = {}
    for run in runs:
        graph, given, moved = run.graph.cached.graph, iter(run.arrays), list[int]()
        for entry, site in zip(graph.entries, run.graph.sites, strict=True):
            if entry.kind is nodes.Data:
                if (array := next(given)) in read and entries[read[array]] == entry:
                    moved.append(read[array])
                    continue
                read[array] = len(entries)
                arrays.append(array)
            moved.append(len(entries))
            entries.append(entry._replace(operands=tuple(moved[x] for x in entry.operands)))
            sites.append(site)
        scalars += run.scalars
        results += (x._replace(position=moved[x.position]) for x in graph.results)
    return Graph(tuple(entries), tuple(results)), sites, (*arrays, *scalars)
